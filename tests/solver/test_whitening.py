"""Nearly dependent columns give the errors of an orthogonal basis of the same space."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import covastats as cs
from support.data import simulate, survey
from support.fits import TREE, quietly
from support.oracles import brute_errors

RAW = ["year", "I(year**2)", "I(year**3)", "I(year**4)"]


FITS = {
    "chain": lambda formula: cs.COVA.from_formula(formula, survey()).fit(),
    "counts and HC0": lambda formula: cs.COVA.from_formula(formula, survey(), TREE, freq_weights="n").fit(
        cov_type="HC0"
    ),
    "clusters": lambda formula: cs.COVA.from_formula(formula, survey(), TREE).fit(groups="id"),
    "one plain stage": lambda formula: cs.COVA.from_formula(formula, survey(), stage_formulas={1: "x"}).fit(
        groups="id"
    ),
    "separated": lambda formula: quietly(cs.OVA.from_formula(formula + " + only_a", survey())),
    "Softmax": lambda formula: cs.Softmax.from_formula(formula, survey()).fit(),
    "LCOVA": lambda formula: cs.LCOVA.from_formula(formula, survey(), TREE).fit(
        strength={0: 30, 1: 30, 2: np.inf}
    ),
    "unmoved LCOVA": lambda formula: cs.LCOVA.from_formula(formula, survey()).fit(strength=np.inf),
    "weak ridge": lambda formula: cs.COVA.from_formula(formula, survey()).fit(l2=1e-22),
    "shared slope": lambda formula: cs.COVA.from_formula(formula, survey(), parallel=["x"]).fit(groups="id"),
}


@pytest.mark.parametrize("name", FITS)
def test_raw_powers_give_the_errors_of_poly(name, tmp_path):
    degree = 3 if name == "shared slope" else 4
    raw, orthogonal = (
        FITS[name](f"y ~ x + {terms}") for terms in (" + ".join(RAW[:degree]), f"poly(year, {degree})")
    )
    raw.save(tmp_path / "model.json")
    for results in (raw, cs.load(tmp_path / "model.json")):
        assert_allclose(
            results.get_prediction(survey()).se, orthogonal.get_prediction(survey()).se, rtol=1e-4
        )
        found, expected = (
            each.get_curve("year", [1995, 2020], data=survey()) for each in (results, orthogonal)
        )
        assert_allclose(found["std_err"], expected["std_err"], rtol=1e-4)
        assert_allclose(results.bse.loc["x"], orthogonal.bse.loc["x"], rtol=1e-4)


@pytest.mark.parametrize("name", ["chain", "clusters", "Softmax"])
def test_raw_powers_give_the_joint_test_of_poly(name):
    found = FITS[name]("y ~ x + " + " + ".join(RAW)).wald_test(RAW)
    expected = FITS[name]("y ~ x + poly(year, 4)").wald_test("poly(year, 4)")
    assert found["statistic"] == pytest.approx(expected["statistic"], rel=1e-4)


def test_the_intercept_of_two_all_but_equal_columns_keeps_its_error():
    data = survey().assign(a=1000 + survey()["x"], b=lambda d: d["a"] + 1e-7 * d["u"])
    found, expected = (cs.COVA.from_formula(f"y ~ a + {b}", data).fit().bse for b in ("b", "u"))
    assert_allclose(found.loc["Intercept"], expected.loc["Intercept"], rtol=1e-4)


def test_a_joint_covariance_cut_down_for_neighbouring_classes_gives_the_same_errors():
    y, x = simulate(4000, 130, 2, strength=0.3)
    results = cs.COVA(y, x, cs.Tree.balanced(range(130))).fit(cov_type="HC0")
    expected = brute_errors(results, lambda each: each.predict(x[:2]))
    assert_allclose(results.get_prediction(x[:2]).se.to_numpy().ravel(), expected, rtol=1e-5)
    curve = results.get_curve("x1", x[:2, 1])
    assert_allclose(curve["std_err"], expected, rtol=1e-5)


def test_a_dummy_that_separates_is_found_beside_raw_powers():
    results = FITS["separated"]("y ~ x + " + " + ".join(RAW))
    assert set(results.stage_table()["separation"]) == {"quasi"}


def test_a_statsmodels_stage_refuses_the_errors_that_it_would_lose():
    quadratic, quartic = (FITS["chain"]("y ~ " + " + ".join(RAW[:degree])).stages[0] for degree in (2, 4))
    expected = FITS["chain"]("y ~ poly(year, 2)").stages[0].get_prediction().se
    assert_allclose(quadratic.get_prediction().se, expected, rtol=1e-4)
    with pytest.raises(cs.errors.NotAvailableError, match="nearly dependent"):
        quartic.get_prediction()
