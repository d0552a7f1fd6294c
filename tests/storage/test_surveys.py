"""A fit to a survey saves nothing by stratum or PSU, and finds its design again in the data."""

import json

import pandas as pd
import pytest

import covastats as cs
from covastats.errors import DataError, NotAvailableError
from support.surveys import survey_model, survey_references, survey_table


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.json"


@pytest.mark.parametrize(("name", "position"), survey_references())
def test_round_trip(name, position, path):
    data, results = survey_table(name), survey_model(name, position).fit()
    results.save(path)
    loaded, full = cs.load(path), cs.load(path, data.sample(frac=1, random_state=0))
    assert str(loaded.summary()) == str(results.summary())
    pd.testing.assert_frame_equal(loaded.anova(), results.anova())
    pd.testing.assert_frame_equal(*(each.get_prediction(data[:3]).conf_int() for each in (loaded, results)))
    pd.testing.assert_frame_equal(full.tidy(design_effects=True), results.tidy(design_effects=True))
    pd.testing.assert_frame_equal(*(each.get_margeff().summary_frame() for each in (full, results)))
    assert full.parallel_test()["pvalue"] == pytest.approx(results.parallel_test()["pvalue"])
    with pytest.raises(NotAvailableError, match="needs the rows"):
        loaded.tidy(design_effects=True)


def test_the_file_has_only_the_size_of_the_design(path):
    survey_model("nhanes").fit().save(path)
    assert json.loads(path.read_text())["model"]["sample"]["strata"] == {
        "columns": {"strata": "stratum", "psu": "psu"},
        "n_strata": 15,
        "n_psus": 31,
        "lonely": "error",
        "n_lonely": 0,
        "n_census": 0,
    }


def test_what_was_no_column_must_be_given_again(path):
    data = survey_table("nhanes_replicates")
    design, adult = cs.SurveyDesign("wt", strata="stratum", psu=data["psu"] + 1), data["age"] >= 18
    results = cs.OVA.from_formula("race ~ age", data, survey=design, subset=adult).fit()
    results.save(path)
    with pytest.raises(DataError, match=r"survey=\.\.\."):
        cs.load(path, data, subset=adult)
    with pytest.raises(DataError, match=r"subset=\.\.\."):
        cs.load(path, data, survey=design)
    with pytest.raises(DataError, match=r"their design has 2 PSUs .* but the fit's had 30 PSUs"):
        cs.load(path, data, survey=cs.SurveyDesign("wt", psu="psu"), subset=adult)
    assert cs.load(path, data, survey=design, subset=adult).predict().equals(results.predict())
