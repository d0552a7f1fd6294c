"""Tests and intervals under random intercepts."""

from functools import cache

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import minimize
from scipy.stats import chi2

import covastats as cs
from covastats.errors import CovastatsError
from covastats.inference.mixed.tests import BoundaryTest
from support.mixed import cholesky_of, grouped, marginal_loglik

pytestmark = pytest.mark.filterwarnings("error")

DATA = grouped(40, 6)


@cache
def fit(terms="x + (1 | g)", quadrature=None, **options):
    return cs.COVA.from_formula(f"y ~ {terms}", DATA, **options).fit(quadrature=quadrature)


def test_a_lone_variance_halves_the_p_value_and_stages_add_up():
    res, plain = fit(), fit("x")
    table = res.heterogeneity_test()
    assert_allclose(table["statistic"][:2], 2 * (res.stage_table()["llf"] - plain.stage_table()["llf"]))
    assert_allclose(table["pvalue"][:2], chi2.sf(table["statistic"][:2], 1) / 2)
    total = table.iloc[-1]
    assert total["pvalue"] == pytest.approx(chi2.sf(total["statistic"], [1, 2]) @ [0.5, 0.25])
    assert res.lr_test(plain).tolist() == plain.lr_test(res).tolist() == total.iloc[1:].tolist()


@pytest.mark.parametrize("statistic", [0.5, 6.0, 40.0])
def test_a_covariance_of_two_has_the_mixture_of_a_right_circular_cone(statistic):
    """Its half-angle is 45 degrees, which gives the weights (1 - sin) / 2, sin / 2, sin / 2 and (1 - sin) / 2."""
    sine = np.sqrt(0.5)
    expected = chi2.sf(statistic, [1, 2, 3]) @ [sine / 2, sine / 2, (1 - sine) / 2]
    assert BoundaryTest(statistic, 0, [2]).pvalue == pytest.approx(expected, rel=0.03)


def test_kinds_of_intercept_are_tested_against_each_other():
    correlated, shared = fit(random="correlated"), fit(random="shared")
    inside = correlated.lr_test(fit())
    assert inside[["df", "test"]].tolist() == [1, "likelihood ratio"]
    assert inside["statistic"] == pytest.approx(2 * (correlated.llf - fit().llf))
    edge = correlated.lr_test(shared)
    assert edge["pvalue"] == pytest.approx(chi2.sf(edge["statistic"], [1, 2]).mean())


def test_fits_that_are_not_nested_are_refused():
    clustered = cs.COVA.from_formula("y ~ x", DATA).fit(groups="g")
    others = {
        "has shared intercepts": fit(random="shared"),
        "other groups": fit("1 + (1 | f)"),
        "which the other lacks": fit("x + w + f"),
        "cannot reproduce": fit("w + f + (1 | g)"),
        "different quadratures": fit("1 + (1 | g)", 1),
        "no groups=": clustered,
    }
    for message, other in others.items():
        with pytest.raises(CovastatsError, match=message):
            fit().lr_test(other)


@pytest.mark.parametrize("options", [{}, {"random": "correlated"}, {"random": "shared", "parallel": ("x",)}])
def test_anova_is_the_ratio_of_refits(options):
    res, additive = fit("x * f + (1 | g)", **options), fit("x + f + (1 | g)", **options)
    table = res.anova().set_index(["term", "stage"])
    assert table.loc[("x:f", "total"), "statistic"] == pytest.approx(2 * (res.llf - additive.llf), abs=1e-3)
    without_f = additive.lr_test(fit("x + (1 | g)", **options))
    assert_allclose(
        table.loc[("f", "total"), ["statistic", "df"]].astype(float), without_f[:2].astype(float), atol=1e-3
    )
    if "parallel" not in options:
        model = cs.COVA.from_formula("y ~ x * f + (1 | g)", DATA, stage_formulas={1: "~ x + f"}, **options)
        assert table.loc[("x:f", "b vs c"), "statistic"] == pytest.approx(
            2 * (res.llf - model.fit().llf), abs=1e-3
        )


def test_anova_adds_points_where_a_dropped_term_leaves_a_large_variance():
    data = grouped(60, 4, np.zeros((2, 2)))
    data["y"] = np.random.default_rng(0).logistic(size=len(data)) < 4 * data["w"]
    full, without = (cs.COVA.from_formula(f"y ~ {terms} + (1 | g)", data).fit() for terms in ("w", "1"))
    assert without.quadrature.item() > 2 * full.quadrature.item()
    assert full.anova()["statistic"].iloc[-1] == pytest.approx(2 * (full.llf - without.llf), abs=1e-3)


def test_compare_can_hold_out_larger_units_than_the_groups():
    data = DATA.assign(district=DATA["g"] // 4)
    models = [cs.COVA.from_formula(f"y ~ x + (1 | {name})", data) for name in ("g", "district")]
    assert cs.compare(models, cv=2, groups="district").n_clusters == 10


def test_shared_slopes_are_tested_from_either_side():
    free, tied = fit(), fit(parallel=True)
    for test in (free.parallel_test(), tied.parallel_test(), free.lr_test(tied)):
        assert (test["statistic"], test["df"]) == (pytest.approx(2 * (free.llf - tied.llf), abs=1e-3), 1)


def test_wald_tests_use_the_covariance_across_stages():
    res, weights = fit(random="correlated"), np.array([0, 1, 0, -1])
    expected = (weights @ res.params.unstack()) ** 2 / (weights @ res.cov_params() @ weights)
    assert res.wald_test("x", equal=True)["statistic"] == pytest.approx(expected)


def test_a_limit_near_zero_is_where_the_profile_has_fallen_by_the_quantile():
    data = grouped(20, 6)
    res = cs.COVA.from_formula("y ~ 1 + (1 | g)", data, random="correlated").fit()
    limit, first = res.variance_components["conf_high"][1], cholesky_of(res)[0, 0]

    def loss(theta):
        loadings = np.array([theta[2:], [limit, 0]])
        return -marginal_loglik(
            np.ones((len(data), 1)), data["y"].cat.codes, data["g"], theta[:2, None], loadings, points=100
        )

    best = -minimize(loss, [*res.params.iloc[0], first / 2, first / 2], tol=1e-2).fun
    assert 2 * (res.llf - best) == pytest.approx(chi2.isf(0.05, 1), abs=0.01)


def test_compare_holds_whole_groups_out_and_averages_over_their_intercepts():
    comparison = cs.compare({"mixed": fit(), "plain": fit("x")}, cv=2)
    assert comparison.n_clusters == 40
    folds, held = comparison.held_out["fold"], comparison.held_out["fold"] == 0
    assert (folds.groupby(DATA["g"]).nunique() == 1).all()
    others = cs.COVA.from_formula("y ~ x + (1 | g)", DATA[~held]).fit()
    assert_allclose(comparison.predict("mixed")[held], others.predict(DATA[held]), atol=1e-6)


def test_compare_survives_a_fold_that_is_separated():
    data = DATA.assign(rare=(DATA.index < 6) | (DATA["g"] == 1) & (DATA["y"] == "b"))
    comparison = cs.compare([cs.COVA.from_formula("y ~ x + rare + (1 | g)", data)], cv=5)
    assert np.isfinite(comparison.table["log_loss"]).all()


def test_diagnose_checks_the_fit_that_has_the_groups_as_clusters():
    expected = cs.COVA.from_formula("y ~ x", DATA).fit(groups="g").diagnose().table
    assert_allclose(fit().diagnose().table["pvalue"], expected["pvalue"])
