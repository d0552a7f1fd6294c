"""Pooled coefficients and tests, against R's mitools and mitml and against the formulas written out."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import covastats as cs
from covastats.errors import CovastatsWarning, NotAvailableError
from support.imputed import SLID, assert_pooled, completed, fits_of, slid
from support.reference import assert_matches

MODELS = {
    "tree": {},
    "many-way": {"model": {"tree": ("a", ("b", "c", "d"))}},
    "shared": {"model": {"parallel": ["x"]}},
    "own formula": {"model": {"stage_formulas": {1: "x"}}},
    "Softmax": {"kind": cs.Softmax},
    "OVA": {"kind": cs.OVA, "cov_type": "HC0"},
    "Firth": {"method": "firth"},
    "CR2": {"groups": "school"},
    "survey": {"model": {"survey": cs.SurveyDesign(psu="school")}},
    "bootstrap": {"groups": "school", "cov_type": "bootstrap", "draws": 50, "rng": 0},
    "cluster": {"groups": "school", "cov_type": "cluster"},
}


def test_coefficients_match_r():
    tidy = slid().tidy()
    names = {"coef": "estimate", "se": "std_err", "p": "pvalue"}
    for (_, ours), theirs in zip(tidy.groupby("stage", sort=False), SLID["stages"], strict=True):
        for key in ("coef", "se", "p", "fmi", "conf_low", "conf_high"):
            assert_matches(ours[names.get(key, key)], [theirs[key][term] for term in ours["term"]])
        assert_matches(1 / ours["df"], [1 / theirs["df"][term] for term in ours["term"]])
    saved = SLID["vcov"]
    index = [(slid().params.columns[s], name) for s, name in zip(saved["stage"], saved["name"], strict=True)]
    assert_matches(slid().cov_params().loc[index, index], saved["matrix"])


@pytest.mark.parametrize("expected", SLID["tests"])
def test_joint_tests_match_r(expected):
    stage = "total" if expected["stage"] is None else slid().params.columns[expected["stage"]]
    in_table = slid().anova().set_index(["term", "stage"]).loc[expected["term"], stage]
    for test in (slid().wald_test(expected["term"], stages=expected["stage"]), in_table):
        ours = test[["statistic", "df", "df_denom", "pvalue", "riv"]]
        assert_matches(ours, [expected[key] for key in ("F", "df_num", "df_denom", "p", "riv")])


@pytest.mark.parametrize("name", MODELS)
def test_every_kind_of_fit_is_pooled_in_its_own_coordinates(name):
    fits = fits_of(completed(), **MODELS[name])
    pooled = cs.pool(fits)
    tidy = pooled.tidy()
    assert_pooled(tidy, [fit.tidy() for fit in fits])
    np.testing.assert_allclose(pooled.params, sum(fit.params for fit in fits) / len(fits))
    np.testing.assert_allclose(np.diagonal(pooled.cov_params()), pooled.bse.T.to_numpy().ravel() ** 2)
    for term in ("Intercept", "x"):
        tested = pooled.t_test(term)
        np.testing.assert_allclose(tested, tidy.loc[tidy["term"] == term, list(tested)], rtol=1e-6)


def d1(fits, matrix, value=0.0):
    """The statistic and the relative increase in variance."""
    q = np.array([matrix @ fit.params.T.to_numpy().ravel() - value for fit in fits])
    within = np.mean([matrix @ fit.cov_params().to_numpy() @ matrix.T for fit in fits], axis=0)
    riv = (1 + 1 / len(q)) * np.trace(np.linalg.solve(within, np.atleast_2d(np.cov(q.T)))) / len(matrix)
    return q.mean(axis=0) @ np.linalg.solve(within, q.mean(axis=0)) / len(matrix) / (1 + riv), riv


@pytest.mark.parametrize("name", ["tree", "many-way", "shared", "Softmax", "OVA"])
def test_any_restrictions_are_tested_by_d1(name):
    fits = fits_of(completed(), **MODELS[name])
    matrix = np.random.default_rng(1).normal(size=(3, fits[0].params.size))
    test = cs.pool(fits).wald_test(matrix, [1, 2, 3])
    np.testing.assert_allclose([test["statistic"], test["riv"]], d1(fits, matrix, [1, 2, 3]), rtol=1e-6)
    assert test["pvalue"] == pytest.approx(stats.f.sf(test["statistic"], 3, test["df_denom"]))


def test_a_main_effect_is_tested_given_its_interaction():
    fits = fits_of(completed(), "y ~ u * x")
    pooled = cs.pool(fits)
    terms = pooled.cov_params().index.get_level_values("term")
    own, above = np.eye(len(terms))[terms == "u"], np.eye(len(terms))[terms == "u:x"]
    within = np.mean([fit.cov_params() for fit in fits], axis=0)
    adjusted = own - own @ within @ above.T @ np.linalg.solve(above @ within @ above.T, above)
    test = pooled.anova().set_index(["term", "stage"]).loc["u", "total"]
    np.testing.assert_allclose([test["statistic"], test["riv"]], d1(fits, adjusted), rtol=1e-6)


def test_free_slopes_are_tested_for_equality():
    pooled = cs.pool(fits_of(completed(), "y ~ x + u"))
    assert pooled.parallel_test().equals(pooled.wald_test(["x", "u"], equal=True))
    with pytest.raises(NotAvailableError, match="free slopes"):
        cs.pool(fits_of(completed(), **MODELS["shared"])).parallel_test()


@pytest.mark.parametrize("options", [{"cov_type": "HC0"}, {"groups": "school"}])
def test_identical_fits_give_the_one_fit_with_a_warning(options):
    (fit,) = fits_of(completed(1), **options)
    with pytest.warns(CovastatsWarning, match="identical"):
        pooled = cs.pool([fit, fit, fit])
    pd.testing.assert_frame_equal(pooled.params, fit.params, check_exact=True)
    pd.testing.assert_frame_equal(pooled.bse, fit.bse)
    ours, single = pooled.wald_test("u"), fit.wald_test("u")
    spare = single.get("df_denom", np.inf)
    assert ours["riv"] == 0
    assert ours["df_denom"] == pytest.approx(spare * (1 - 2 / (spare + 3)))
    assert stats.f.sf(ours["statistic"], 3, min(spare, 1e12)) == pytest.approx(single["pvalue"], rel=1e-4)


def test_raw_powers_of_a_large_number_keep_their_digits():
    sets = [rows.assign(year=rows["x"] + 2000, near=rows["x"] - 50) for rows in completed()]
    tests = [
        cs.pool(fits_of(sets, f"y ~ {x} + I({x}**2) + I({x}**3)")).wald_test([x, f"I({x}**2)", f"I({x}**3)"])
        for x in ("year", "near")
    ]
    assert tests[0]["statistic"] == pytest.approx(tests[1]["statistic"], rel=1e-3)


def without_level(rows, level):
    """The rows, with a level absent from the last stage."""
    return rows.assign(g=rows["g"].mask((rows["g"] == level) & rows["y"].isin(["c", "d"]), "q"))


@pytest.mark.parametrize(
    ("level", "lost"),
    [("r", ["g[T.r]"]), ("p", ["Intercept", "g[T.q]", "g[T.r]"])],
    ids=["other", "reference"],
)
def test_what_one_set_cannot_estimate_is_not_pooled(level, lost):
    sets = completed()
    sets[2] = without_level(sets[2], level)
    pooled = cs.pool(fits_of(sets))
    assert pooled.params.index[pooled.params["c vs d"].isna()].tolist() == lost
    assert pooled.bse.isna().equals(pooled.params.isna())
    assert pooled.wald_test("g", stages="c vs d")["df"] == 1
    notes = " ".join(pooled.notes)
    assert "no pooled estimate" in notes
    assert "Imputation 3: In stage 'c vs d'" in notes


def test_what_all_sets_alias_alike_leaves_the_rest():
    fits = fits_of([without_level(rows, "p") for rows in completed()])
    assert cs.pool(fits).params.isna().equals(fits[0].params.isna())


def test_a_coefficient_that_is_infinite_in_one_set_has_no_error():
    sets = completed()
    sets[1] = sets[1].assign(y=sets[1]["y"].mask((sets[1]["g"] == "r") & (sets[1]["y"] == "c"), "d"))
    pooled = cs.pool(fits_of(sets, method="ml"))
    assert pooled.params.loc["g[T.r]", "c vs d"] == -np.inf
    assert pooled.bse.isna().to_numpy().sum() == 1
    assert not pooled.converged
    assert np.isfinite(pooled.wald_test("x")["pvalue"])
    assert "none (infinite coefficient)" in set(pooled.anova()["test"])
    with pytest.raises(NotAvailableError, match="infinite coefficient"):
        pooled.wald_test("g")
    kept_finite = cs.pool(fits_of(sets))
    assert np.isfinite(kept_finite.bse).all(axis=None)
    assert kept_finite.stage_table()["estimator"].tolist() == ["ml", "ml", "firth"]
    assert "profile" not in str(kept_finite.summary())
