"""Pooled predictions and effects."""

import numpy as np
import pandas as pd
import pytest

import covastats as cs
from covastats.errors import CovastatsError, DataError
from support.imputed import SLID, assert_pooled, completed, fits_of, slid
from support.reference import assert_matches

NEW = pd.DataFrame({"x": [49.0, 51.0], "u": [0.0, 1.0], "g": ["p", "r"]}, index=["one", "two"])
TABLES = {
    "classes": lambda fit: fit.get_prediction(NEW).summary_frame(),
    "stages": lambda fit: fit.get_prediction(NEW).stages.summary_frame(),
    "own rows": lambda fit: fit.get_prediction().summary_frame(),
    "effects": lambda fit: fit.get_margeff().summary_frame(),
    "at means": lambda fit: fit.get_margeff(at={"x": "mean"}, of="stage").summary_frame(),
    "pieces": lambda fit: fit.decompose_effect("x", scores=range(4)).summary_frame(),
    "curve": lambda fit: fit.get_curve("x", [49, 50]),
}


def test_effects_match_r():
    expected = SLID["effect"]
    ours = slid().get_margeff(variables=expected["variable"]).summary_frame()
    for name, key in {
        "estimate": "estimate",
        "std_err": "se",
        "df": "df",
        "fmi": "fmi",
        "pvalue": "p",
    }.items():
        assert_matches(ours[name], expected[key])


@pytest.mark.parametrize("options", [{}, {"groups": "school"}, {"kind": cs.OVA}], ids=["tree", "CR2", "OVA"])
@pytest.mark.parametrize("name", TABLES)
def test_each_quantity_is_computed_in_every_set_and_then_pooled(name, options):
    fits = fits_of(completed(), **options)
    assert_pooled(TABLES[name](cs.pool(fits)), [TABLES[name](fit) for fit in fits])


def test_probabilities_are_the_mean_of_the_sets():
    sets = completed()
    fits = fits_of(sets)
    pooled, new = cs.pool(fits), NEW.reindex(["one", "lacking", "two"])
    mean = sum(fit.predict(new) for fit in fits) / len(fits)
    pd.testing.assert_frame_equal(pooled.predict(new), mean)
    pd.testing.assert_frame_equal(pooled.get_prediction(new).prob, mean)
    pd.testing.assert_frame_equal(np.exp(pooled.predict_log(new)), mean)
    assert pooled.predict_class(NEW).tolist() == mean.dropna().idxmax(axis=1).tolist()
    pd.testing.assert_frame_equal(pooled.predict(), pooled.predict(sets))
    np.testing.assert_allclose(pooled.get_prediction(NEW).groups.prob.sum(axis=1), 1)
    far = pooled.get_prediction(NEW.assign(x=5000.0))
    assert np.isfinite(far.conf_int()).all(axis=None)
    assert np.isfinite(pooled.predict_log(NEW.assign(x=5000.0))).all(axis=None)


def test_dask_rows_are_predicted_lazily():
    dask = pytest.importorskip("dask.dataframe")
    sets = completed()
    pooled = cs.pool(fits_of(sets))
    lazy = pooled.predict(dask.from_pandas(sets[0], npartitions=3))
    np.testing.assert_allclose(lazy.compute(), pooled.predict(sets[0]))


def test_each_set_may_have_rows_of_its_own():
    sets = completed()
    pooled = cs.pool(fits_of(sets))
    given = pooled.get_margeff(sets, weights=[np.ones(len(rows)) for rows in sets])
    pd.testing.assert_frame_equal(given.summary_frame(), pooled.get_margeff().summary_frame())
    with pytest.raises(DataError, match="one for each of the 4 imputations, not 2"):
        pooled.get_margeff(sets[:2])
    with pytest.raises(DataError, match="same rows in the same order"):
        pooled.predict([sets[0][::-1], *sets[1:]])


def test_a_curve_spans_all_the_sets():
    sets = completed()
    pooled, x = cs.pool(fits_of(sets)), pd.concat(sets)["x"]
    assert pooled.get_curve("x")["value"].agg(["min", "max"]).tolist() == [x.min(), x.max()]
    assert pooled.get_curve("g")["value"].unique().tolist() == ["p", "q", "r"]
    held = pooled.get_margeff(at={"x": "mean"}).summary_frame()["at_x"]
    np.testing.assert_allclose(held, x.mean())


def test_a_slope_is_not_pooled_with_a_change():
    sets = [rows.assign(u=(rows["u"] > 0) * 1.0) for rows in completed(2)]
    sets[1].loc[0, "u"] = 0.4
    with pytest.raises(CovastatsError, match="0 or 1 in only some"):
        cs.pool(fits_of(sets)).get_margeff(dummy=True)


def test_what_no_set_lets_act_is_exactly_zero():
    pooled = cs.pool(fits_of(completed(), model={"stage_formulas": {1: "u"}}))
    effects = pooled.get_margeff(variables="x", of="stage").summary_frame()
    assert (effects.loc[effects["stage"] == "a vs b", ["estimate", "std_err", "conf_low", "fmi"]] == 0).all(
        axis=None
    )
