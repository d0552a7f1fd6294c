"""Linearised errors on Dask equal those in memory, wherever the strata and PSUs are cut."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest

import covastats as cs
from covastats.errors import DataError, NotAvailableError
from covastats.sample import linearized
from support.fits import assert_same_fit, assert_same_table
from support.partitions import from_pieces, partitioned
from support.surveys import NHANES, survey_model, survey_references, survey_table

FORMULA = "race ~ age + sex"


@pytest.fixture
def data():
    return survey_table("nhanes_replicates")


@pytest.mark.parametrize(("name", "position"), survey_references(replicates=False))
def test_the_reference_cases(name, position):
    ours = survey_model(name, position, partitioned(survey_table(name), (0, 1, 40, 90))).fit()
    theirs = survey_model(name, position).fit()
    assert_same_table(ours.tidy(design_effects=True), theirs.tidy(design_effects=True))
    assert_same_table(ours.cov_params(), theirs.cov_params())
    assert str(ours.summary()) == str(theirs.summary())


@pytest.mark.parametrize("design", [NHANES, cs.SurveyDesign("wt", strata="stratum"), None])
@pytest.mark.parametrize(("kind", "options"), [(cs.OVA, {}), (cs.Softmax, {"l2": "cv"})])
def test_other_models_and_designs(data, design, kind, options, monkeypatch):
    monkeypatch.setattr(linearized, "_MOST_TOTALS", 0)
    fits = [
        kind.from_formula(FORMULA, table, survey=design, subset=table["age"] >= 18).fit(**options)
        for table in (partitioned(data), data)
    ]
    assert_same_fit(*fits)
    assert_same_table(*(each.get_margeff().summary_frame() for each in fits))


def test_arrays(data):
    exog = np.column_stack([np.ones(len(data)), data["age"]])
    design = cs.SurveyDesign(
        data["wt"].to_numpy(), strata=data["stratum"].to_numpy(), psu=data["psu"].to_numpy()
    )
    models = [
        cs.OVA(data["race"].to_numpy(), x, survey=design) for x in (da.from_array(exog, (300, 2)), exog)
    ]
    assert_same_table(*(model.fit().tidy() for model in models))


def test_ids_are_the_same_in_any_type(data):
    pieces = [data[:400], data[400:].astype({"stratum": float, "psu": float})]
    fits = [cs.OVA.from_formula(FORMULA, table, survey=NHANES).fit() for table in (from_pieces(pieces), data)]
    pd.testing.assert_frame_equal(*(each.tidy() for each in fits))


def test_bad_designs_are_named(data):
    with pytest.raises(DataError, match="Stratum 99 of 'split' has only one PSU"):
        design = cs.SurveyDesign("wt", strata="split", psu="psu")
        cs.OVA.from_formula(FORMULA, partitioned(survey_table("nhanes")), survey=design)
    with pytest.raises(DataError, match=r"In partition \d: Column 'chol' \(strata\) is missing"):
        cs.OVA.from_formula(FORMULA, partitioned(data), survey=cs.SurveyDesign("wt", strata="chol"))
    with pytest.raises(NotAvailableError, match="Replicate weights need the rows in memory"):
        survey_model("nhanes_replicates", 1, partitioned(data))
