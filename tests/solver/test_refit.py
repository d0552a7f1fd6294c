"""Refits under many weights, against separate fits to each replicate's rows."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import sparse

import covastats as cs
from covastats.sample.reweighting import Reweighting
from covastats.solver.refit import refit
from support.data import frame, simulate
from support.fits import quietly

MODELS = {
    "chain": cs.COVA.from_formula,
    "many-way": lambda *given, **options: cs.COVA.from_formula(*given, (0, (1, 2, 3)), **options),
    "shared": lambda *given, **options: cs.COVA.from_formula(*given, parallel=["x"], **options),
    "own": lambda *given, **options: cs.COVA.from_formula(*given, stage_formulas={1: "w"}, **options),
    "softmax": cs.Softmax.from_formula,
    "ova": cs.OVA.from_formula,
}
PENALTIES = {"auto": {}, "ml": {"method": "ml"}, "firth": {"method": "firth"}}
PENALTIES["ridge"] = {"l2": 3.0, "standardize": False}


def refitted(model, factors, **options):
    """The refits, and each replicate's coefficients: replicates by vectors by the design's own columns."""
    fit = quietly(model, **options)._fit
    refits = refit(model.rows, fit.structure, fit.penalty, fit.solution, Reweighting(factors))
    return refits, in_own_columns(fit, refits.deviations) + fit.columns.coordinates.to_raw(fit.solution.coef)


def in_own_columns(fit, deviations):
    deviations = deviations.reshape(len(deviations), *fit.solution.coef.shape).copy()
    for stages, problem in zip(fit.structure.problems, fit.solution.problems, strict=True):
        if problem.whitening is not None:
            vectors = np.isin(fit.structure.stage_of_vector, stages)
            deviations[:, vectors] = deviations[:, vectors] @ problem.whitening.basis.T
    return fit.columns.coordinates.to_raw(deviations)


def causes(refits):
    return {(each.replicate, each.problem, each.cause) for each in refits.undetermined}


def coded(n=400):
    data = frame(n, 4)
    return data.assign(y=pd.factorize(data["y"], sort=True)[0])


@pytest.mark.parametrize("penalty", PENALTIES)
@pytest.mark.parametrize("kind", MODELS)
def test_each_replicate_is_the_fit_under_its_weights(kind, penalty):
    data, options = coded(), PENALTIES[penalty]
    factors = np.random.default_rng(0).poisson(1.0, (len(data), 3)) + np.array([0.0, 0.0, 0.3])
    refits, params = refitted(MODELS[kind]("y ~ x + w + g", data), factors, **options)
    assert not refits.undetermined
    for own, weights in zip(params, factors.T, strict=True):
        alone = quietly(MODELS[kind]("y ~ x + w + g", data, freq_weights=weights), **options)
        np.testing.assert_allclose(own, alone.params.fillna(0).T, atol=1e-7)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_many_rows_and_replicates_match_statsmodels(form):
    y, x = simulate(30_000, 3, 12, strength=0.5)
    factors = np.random.default_rng(0).poisson(1.0, (len(y), 260 if form is np.asarray else 2))
    _, params = refitted(cs.COVA(y, form(x)), factors)
    for replicate in (0, -1):
        logit = sm.GLM(
            y[y > 0] == 1, x[y > 0], sm.families.Binomial(), freq_weights=factors[y > 0, replicate]
        )
        np.testing.assert_allclose(params[replicate, 1], logit.fit(tol=1e-12).params, atol=1e-8)


@pytest.mark.parametrize("penalty", ["auto", "firth"])
def test_nearly_dependent_columns_keep_their_digits(penalty):
    data = coded()
    factors = np.random.default_rng(0).poisson(1.0, (len(data), 3))
    formula = "y ~ x + I(x**2) + I(x**3)"
    far = cs.COVA.from_formula(formula, data.assign(x=data["x"] + 300))
    assert quietly(far)._fit.solution.problems[0].whitening is not None
    cubic = [
        refitted(model, factors, **PENALTIES[penalty])[1][..., 3]
        for model in (far, cs.COVA.from_formula(formula, data))
    ]
    np.testing.assert_allclose(*cubic, atol=1e-6)


@pytest.fixture(scope="module")
def troubled():
    """Replicates that are ordinary, lack a dummy, are separated by it, lack the last stage, and lack a class."""
    data = coded().assign(rare=lambda table: (table.index % 6 == 0) * 1.0)
    y, rare = data["y"], data["rare"] == 1
    kept = [data.index % 7 > 0, ~rare, ~(rare & (y == 2)), y < 2, y < 3]
    return data, np.array(kept, dtype=float).T


def test_troubled_replicates_say_what_they_cannot_determine(troubled):
    data, factors = troubled
    refits, params = refitted(cs.COVA.from_formula("y ~ x + rare", data), factors, method="ml")
    assert causes(refits) == {
        *((1, stage, "aliased") for stage in range(3)),
        (2, 2, "infinite"),
        (3, 1, "infinite"),
        (3, 2, "empty"),
        (4, 2, "infinite"),
    }
    without = quietly(cs.COVA.from_formula("y ~ x", data[data["rare"] == 0]))
    np.testing.assert_allclose(params[1, 0, :2], without.params.iloc[:, 0], atol=1e-7)


def test_a_separated_replicate_gets_firths_estimate_by_default(troubled):
    data, factors = troubled
    refits, params = refitted(cs.COVA.from_formula("y ~ x + rare", data), factors[:, [0, 2]])
    assert refits.kept_finite.tolist() == [[False] * 3, [False, False, True]]
    alone = quietly(cs.COVA.from_formula("y ~ x + rare", data, freq_weights=factors[:, 2]))
    np.testing.assert_allclose(params[1], alone.params.T, atol=1e-6)


def test_a_ridge_does_not_bound_the_intercept_of_an_empty_branch(troubled):
    data, factors = troubled
    refits, _ = refitted(cs.COVA.from_formula("y ~ x + rare", data), factors, l2=1.0)
    assert causes(refits) == {(3, 1, "infinite"), (3, 2, "empty"), (4, 2, "infinite")}


@pytest.mark.parametrize("penalty", PENALTIES)
@pytest.mark.parametrize("kind", MODELS)
def test_no_trouble_leaves_a_number_that_is_not_finite(troubled, kind, penalty):
    data, factors = troubled
    factors = np.column_stack([factors, np.zeros(len(data)), data.index == 0])
    refits, params = refitted(MODELS[kind]("y ~ x + rare", data), factors, **PENALTIES[penalty])
    assert np.isfinite(params).all()
    assert {cause for replicate, _, cause in causes(refits) if replicate == 5} == {"empty"}
    assert 0 not in {each.replicate for each in refits.undetermined}


def test_replicates_that_lack_a_direction_count_as_left_out(troubled):
    data, factors = troubled
    model = cs.COVA.from_formula("y ~ x", data)
    some, _ = refitted(model, factors[:, [0, 1, 2]])
    every, _ = refitted(model, factors[:, [0, 1, 2, 3]])
    np.testing.assert_allclose(*(np.mean(each.deviations[:, -2:] ** 2, axis=0) for each in (some, every)))


def test_finite_coefficients_of_an_infinite_fit_are_refitted_at_their_limits(troubled):
    data, kept = troubled
    data = data[kept[:, 2] > 0]
    factors = np.random.default_rng(0).uniform(0.5, 1.5, (len(data), 2))
    refits, params = refitted(cs.COVA.from_formula("y ~ x + rare", data), factors, method="ml")
    assert not refits.undetermined
    alone = quietly(cs.COVA.from_formula("y ~ x + rare", data, freq_weights=factors[:, 1]), method="ml")
    np.testing.assert_allclose(params[1, 2, :2], alone.params.iloc[:2, 2], atol=1e-7)
