"""A head's likelihood, gradient and Hessian, against plain NumPy and finite differences."""

import numpy as np
import pytest
from scipy.special import logsumexp

import covastats as cs
from covastats.solver.heads import HeadLikelihood, HeadObjective
from covastats.solver.likelihood import Likelihood, Pooled
from covastats.solver.objective import Quadratic
from covastats.solver.whitening import Whitening
from support.data import unequal_spreads
from support.oracles import jacobian

ONE = np.ones(1, dtype=bool)


def chain_head_loglik(coef, stage, y, x, width=1):
    """Each row's log P(branch) in a head of the chain; zero for rows outside it."""
    logits = x @ coef.T
    own = np.where(y == stage, logsumexp(logits[:, :width], axis=1), logsumexp(logits[:, width:], axis=1))
    return np.where(y >= stage, own - logsumexp(logits, axis=1), 0.0)


@pytest.mark.parametrize("scale", [1.0, 1000.0])
@pytest.mark.parametrize("width", [1, 2])
def test_loglik_is_that_of_the_branch_label(width, scale):
    y, x = unequal_spreads(300)
    rng = np.random.default_rng(0)
    counts = rng.integers(1, 4, len(y))
    model = cs.LCOVA(y, x, width=width, freq_weights=counts)
    coefs = [scale * rng.normal(size=(stage.branching.n_free, 4)) for stage in model.structure.stages]
    z = model.rows.columns.coordinates.shift(x)
    expected = [chain_head_loglik(coef, s, y, z, width) @ counts for s, coef in enumerate(coefs)]
    whole = model.rows.whole
    found = (
        Pooled.of_stages(model.structure.stages).terms(np.concatenate(coefs), whole).loglik @ whole.weights
    )
    np.testing.assert_allclose(found, expected, rtol=1e-12)


@pytest.mark.parametrize("tree", [None, ((0, 3), (1, 2)), (0, (1, 3), 2)])
@pytest.mark.parametrize("width", [1, 2])
def test_gradients_and_hessians_match_finite_differences(tree, width):
    y, x = unequal_spreads(200)
    rng = np.random.default_rng(1)
    model = cs.LCOVA(y, x, tree, width=width, sampling_weights=rng.uniform(0.5, 2, len(y)))
    basis = Whitening.of(model.rows, np.ones(4, dtype=bool), np.arange(4)).directions
    for stage in model.structure.stages:
        theta = rng.normal(size=(1, stage.branching.n_free * 4))
        centre = rng.normal(size=(1, stage.branching.n_free, 4))
        objective = HeadObjective(
            HeadLikelihood.about(model.rows, [stage], centre, basis),
            Quadratic(np.ones(4), np.array([3.0])),
            lambda: None,
        )
        likelihood = Likelihood.of(model.rows, stage.branching, stage.branch_of_code[None])
        for each in (objective, likelihood):
            slope = jacobian(lambda at, each=each: each.evaluate(at, ONE, ~ONE).value, theta)
            np.testing.assert_allclose(each.evaluate(theta, ONE, ~ONE).gradient, slope, atol=1e-6)
        bend = jacobian(lambda at, each=likelihood: -each.evaluate(at, ONE, ~ONE).gradient, theta)
        np.testing.assert_allclose(likelihood.evaluate(theta, ONE, ONE).curvature, bend, atol=1e-6)


def test_fit_is_a_stationary_point_of_the_stated_objective():
    y, x = unequal_spreads(800)
    results = cs.LCOVA(y, x).fit(strength=4.0)
    start = np.vstack([np.zeros(4), cs.Softmax(y, x).fit().params.T])
    metric, total = x.T @ x / len(x), 0.0
    for stage, head in enumerate(results.stages):
        coef = head.params.to_numpy().T

        def objective(b, stage=stage):
            move = b - start[stage:]
            return chain_head_loglik(b, stage, y, x).sum() - 2.0 * np.sum(move @ metric * move)

        assert np.abs(jacobian(objective, coef)).max() < 1e-5
        assert objective(coef) > objective(start[stage:])
        total += chain_head_loglik(coef, stage, y, x).sum()
    assert results.llf == pytest.approx(total, rel=1e-10)
