"""At each finite limit, a plain constrained maximiser must lose exactly the chi-square quantile."""

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import minimize
from scipy.special import log_expit
from scipy.stats import chi2

import covastats as cs
from covastats.errors import NotAvailableError
from covastats.results.results import fitted_of
from support.data import frame
from support.fits import quietly
from support.oracles import loglik, maximum
from support.reference import assert_matches


def check(limits, objective, top=None):
    unit = np.eye(len(limits))
    top = maximum(objective, unit) if top is None else top
    for parameter, side in zip(*np.nonzero(np.isfinite(limits)), strict=True):
        held = maximum(
            objective, np.delete(unit, parameter, axis=1), unit[parameter] * limits[parameter, side]
        )
        assert_matches(2 * (top - held), chi2.ppf(0.95, 1), rtol=1e-5)
    assert (limits[:, 0] < limits[:, 1]).all()


def profile(results):
    return results.conf_int(method="profile").to_numpy()


@pytest.mark.parametrize("method", ["ml", "firth"])
@pytest.mark.parametrize("n_classes", [2, 3])
def test_a_stage_whose_intercept_is_centred(n_classes, method):
    data = frame(50, n_classes).assign(x=lambda d: d["x"] + 9)
    results = cs.Softmax.from_formula("y ~ x", data).fit(method=method)
    assert fitted_of(results).fit.columns.coordinates.centre.any()
    x, y = fitted_of(results).model.dataset.matrix, data["y"].to_numpy()
    limits = profile(results)
    assert np.isfinite(limits).all()
    check(limits, lambda theta: loglik(x, y if n_classes > 2 else y == 0, theta, method == "firth"))


@pytest.mark.parametrize("method", ["ml", "firth"])
def test_shared_slopes(method):
    data = frame(80, 3).assign(x=lambda d: d["x"] + 9)
    limits = profile(cs.COVA.from_formula("y ~ x", data, parallel=True).fit(method=method))
    assert (limits[1] == limits[3]).all()
    stacked = pd.concat([data.assign(s=0), data[data["y"] > 0].assign(s=1)])
    x = np.column_stack([1 - stacked["s"], stacked["x"], stacked["s"]])
    y = (stacked["y"] == stacked["s"]).to_numpy()
    check(limits[:3], lambda theta: loglik(x, y, theta, method == "firth"))


@pytest.mark.parametrize("method", ["ml", "auto"])
def test_quasi_separation(method):
    data = frame(60, 2).assign(d=lambda d: 1.0 * ((d["y"] == 0) & (d["id"] < 9)))
    results = quietly(cs.COVA.from_formula("y ~ x + d", data), method=method)
    limits = profile(results)
    assert np.isfinite(limits).sum() == 6 - (method == "ml")
    assert (limits[2, 1] == np.inf) == (method == "ml")
    x, y = fitted_of(results).model.dataset.matrix, (data["y"] == 0).to_numpy()
    check(limits, lambda theta: loglik(x, y, theta, method == "auto"))


def test_complete_separation_bounds_only_the_slope_that_causes_it():
    data = frame(30, 2).assign(y=lambda d: 1 * (d["x"] > 0), x=lambda d: d["x"] + np.sign(d["x"]))
    results = quietly(cs.COVA.from_formula("y ~ x + w", data), method="ml")
    limits = profile(results)
    assert np.isfinite(limits).tolist() == [[False, False], [False, True], [False, False]]
    x, y = fitted_of(results).model.dataset.matrix, (data["y"] == 0).to_numpy()
    check(limits, lambda theta: loglik(x, y, theta, False), top=0.0)


@pytest.mark.parametrize("method", ["ml", "firth"])
@pytest.mark.parametrize("parallel", [False, True])
def test_units_collinearity_and_aliasing(method, parallel):
    data = frame(300, 3).assign(year=lambda d: 2000.0 + d["id"] % 6, tiny=lambda d: 1e-8 * d["x"])
    raw, calm = (
        profile(cs.COVA.from_formula(formula, data, parallel=parallel).fit(method=method))
        for formula in ("y ~ tiny + year + I(year**2) + x", "y ~ x + I(year - 2002) + I((year - 2002)**2)")
    )
    assert_matches(raw[[1, 6]] * 1e-8, calm[[1, 5]])
    assert_matches(raw[[3, 8]], calm[[3, 7]])
    assert np.isnan(raw).any(axis=1).tolist() == [False, False, False, False, True] * 2


@pytest.mark.parametrize(("options", "message"), [({"l2": 1.0}, "ridge"), ({"cov_type": "HC0"}, "HC0")])
def test_refusals(options, message):
    with pytest.raises(NotAvailableError, match=message):
        profile(cs.COVA.from_formula("y ~ x", frame(50, 2)).fit(**options))


@pytest.mark.parametrize(("seed", "n", "column"), [(3, 20, 1), (15, 20, 1), (20, 80, 2)])
def test_under_complete_separation_no_other_ridge_reaches_past_the_limit(seed, n, column):
    rng = np.random.default_rng(seed)
    x = np.column_stack([np.ones(n), rng.normal(size=(n, 2))])
    sign = np.sign(x @ [0.3, 1, 0.5])
    table = quietly(cs.COVA(-sign, x)).tidy()

    def penalised(coef):
        weights = np.exp((log_expit(x @ coef) + log_expit(-x @ coef)) / 2)
        return (
            log_expit(sign * (x @ coef)).sum()
            + np.log(np.linalg.svdvals(x * weights[:, None]) + 1e-300).sum()
        )

    estimate, limit = table["estimate"].to_numpy(), table["conf_high"][column]
    starts = np.delete(estimate, column) * limit / estimate[column] + 3 * rng.normal(size=(15, 2))
    heights = [
        -minimize(lambda free: -penalised(np.insert(free, column, limit)), start, method="Nelder-Mead").fun
        for start in starts
    ]
    assert 2 * (penalised(estimate) - max(heights)) == pytest.approx(chi2.ppf(0.95, 1), abs=1e-3)
