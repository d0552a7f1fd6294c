"""The slope of a variable, through whatever terms it enters."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import covastats as cs
from covastats.errors import CovastatsWarning
from covastats.results.results import fitted_of
from support.data import survey
from support.fits import TREE, numbers
from support.oracles import slope_of_predictions

pytestmark = pytest.mark.filterwarnings("error::covastats.errors.CovastatsWarning")


def softplus(x):
    return np.logaddexp(0, x)


@pytest.mark.parametrize(
    "terms",
    [
        "bs(x, df=5)",
        "bs(x, df=4):g",
        "cr(x, df=4) - 1",
        "poly(x, 3)",
        "scale(x) * u",
        "I(x * u) + x:np.exp(x)",
        "softplus(x)",
        "np.abs(x)",
    ],
)
def test_one_effect_for_each_variable_through_its_terms(terms):
    results = cs.COVA.from_formula(f"y ~ {terms}", survey(), tree=TREE).fit()
    found = numbers(results.get_margeff(variables="x"))
    assert_allclose(found[:, 0], slope_of_predictions(results, survey(), "x"), atol=1e-8)


def test_a_spline_that_refuses_to_extrapolate():
    fits = [
        cs.COVA.from_formula(f"y ~ bs(x, df=4, extrapolation='{how}')", survey()).fit()
        for how in ("raise", "extend")
    ]
    assert_allclose(*(numbers(results.get_margeff()) for results in fits), rtol=1e-6)


@pytest.mark.parametrize(
    ("term", "values", "slopes"),
    [
        ("np.log(size)", [1e-9, 1e-3, 1, 1e6], [1e9, 1e3, 1, 1e-6]),
        ("np.exp(-size)", [1e-17, 0, 2], [-1, -1, -np.exp(-2)]),
        ("I(size**1.5)", [0, 4], [0, 3]),
        ("I(size**2)", [0, 1e-3, 4], [0, 2e-3, 8]),
        ("np.maximum(size - 1, 0)", [0, 0.999, 1, 3], [0, 0, 0.5, 1]),
    ],
)
def test_slopes_at_awkward_values(term, values, slopes):
    data = survey()
    results = cs.COVA.from_formula(f"y ~ {term}", data).fit()
    plain = cs.COVA(data["y"], fitted_of(results).fit.encoder.encode(data).matrix).fit()
    rows = pd.DataFrame({"size": values})
    each = [
        numbers(plain.get_margeff(row))[:, 0] for row in fitted_of(results).fit.encoder.encode(rows).matrix
    ]
    for row, slope in enumerate(slopes):
        # The other rows set the scale of the first step, and have next to no weight.
        found = results.get_margeff(rows, weights=np.where(rows.index == row, 1, 1e-300))
        assert_allclose(numbers(found)[:, 0], each[row] * slope, rtol=1e-6, atol=1e-9)


def test_an_infinite_slope_is_missing():
    results = cs.COVA.from_formula("y ~ np.sqrt(size)", survey()).fit()
    with pytest.warns(CovastatsWarning, match="infinite slope"):
        assert np.isnan(numbers(results.get_margeff({"size": [0, 1]}))).all()


@pytest.mark.parametrize("term", ["I(n > 2)", "C(n > 2)", "np.floor(n / 3)"])
def test_steps_have_changes_but_no_slope(term):
    results = cs.COVA.from_formula(f"y ~ {term}", survey()).fit()
    with pytest.warns(CovastatsWarning, match="only by steps"):
        assert np.isnan(numbers(results.get_margeff())).all()
    change = results.get_margeff(between={"n": (2, 3)}).summary_frame()
    assert_allclose(change["estimate"], results.predict({"n": [2, 3]}).diff().iloc[1])
    assert set(change["level"]) == {3}
    mixed = cs.COVA.from_formula(f"y ~ n + {term}", survey()).fit()
    with pytest.warns(CovastatsWarning, match="leaves out any steps"):
        found = numbers(mixed.get_margeff())
    by_column = cs.COVA.from_formula("y ~ n + top", survey().assign(top=survey()["n"] > 2)).fit()
    assert_allclose(found, numbers(by_column.get_margeff(variables="n")), rtol=1e-6)


@pytest.mark.parametrize(("shift", "scale"), [(2000, 10), (1e4, 1), (0, 1e-8), (0, 1e6)])
def test_units_and_origins_do_not_matter(shift, scale):
    def effects(x):
        return numbers(cs.COVA.from_formula("y ~ x + I(x**2)", survey().assign(x=x)).fit().get_margeff())

    assert_allclose(effects(shift + scale * survey()["x"]) * scale, effects(survey()["x"]), rtol=1e-5)
