"""Nearly dependent columns give the estimates and errors of an orthogonal basis of the same space."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import covastats as cs
from support.data import frame, survey, unequal_spreads
from support.fits import TREE, every_model, quietly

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


def test_a_dummy_that_separates_is_found_beside_raw_powers():
    results = FITS["separated"]("y ~ x + " + " + ".join(RAW))
    assert set(results.stage_table()["separation"]) == {"quasi"}


def test_a_statsmodels_stage_refuses_the_errors_that_it_would_lose():
    quadratic, quartic = (FITS["chain"]("y ~ " + " + ".join(RAW[:degree])).stages[0] for degree in (2, 4))
    expected = FITS["chain"]("y ~ poly(year, 2)").stages[0].get_prediction().se
    assert_allclose(quadratic.get_prediction().se, expected, rtol=1e-4)
    with pytest.raises(cs.errors.NotAvailableError, match="nearly dependent"):
        quartic.get_prediction()


def test_lcova_on_a_cubic_in_the_year_has_the_errors_of_the_centred_cubic():
    y, x = unequal_spreads(1000)
    year = np.round(2005 + 5 * x[:, 1])
    designs = [np.column_stack([np.vander(t, 4, increasing=True), x[:, 2]]) for t in (year, year - 2005)]
    raw, centred = (cs.LCOVA(y, design).fit(strength=10) for design in designs)
    np.testing.assert_allclose(raw.predict(designs[0]), centred.predict(designs[1]), atol=1e-7)
    # The cube and the other column have the same coefficients in both designs.
    np.testing.assert_allclose(raw.bse.iloc[-2:], centred.bse.iloc[-2:], rtol=1e-6)


@every_model
@pytest.mark.parametrize("cov_type", ["nonrobust", "HC0"])
@pytest.mark.parametrize("degree", [2, 3])
def test_powers_of_a_year(kind, cov_type, degree):
    data = frame(400, 3).assign(year=lambda d: np.round(2005 + 6 * d.x), t=lambda d: d.year - 2005)
    raw, centred = (
        kind.from_formula("y ~ " + " + ".join(f"I({v}**{k + 1})" for k in range(degree)), data).fit(
            cov_type=cov_type
        )
        for v in ("year", "t")
    )
    np.testing.assert_allclose(raw.params.iloc[-1], centred.params.iloc[-1], rtol=1e-6)
    np.testing.assert_allclose(raw.bse.iloc[-1], centred.bse.iloc[-1], rtol=1e-6)
    assert raw.llf == pytest.approx(centred.llf, rel=1e-10)


@pytest.mark.parametrize("method", ["ml", "firth"])
def test_a_year_and_its_square_with_shared_slopes(method):
    data = frame(60, 3).assign(t=lambda d: d.id % 5 - 2.0, year=lambda d: d.t + 2002)
    raw, centred = (
        cs.COVA.from_formula(f"y ~ {v} + I({v}**2) + x", data, parallel=[v, f"I({v}**2)"]).fit(method=method)
        for v in ("year", "t")
    )
    np.testing.assert_allclose(raw.tvalues.iloc[2:], centred.tvalues.iloc[2:], rtol=1e-7)
    np.testing.assert_allclose(
        raw.stage_table().penalized_llf, centred.stage_table().penalized_llf, rtol=1e-9
    )
