"""Small, awkward data sets against one full linear programme and a general-purpose optimiser."""

from functools import partial
from unittest import mock

import numpy as np
import pytest
from scipy.linalg import qr
from scipy.optimize import linprog, minimize

import covastats as cs
from covastats.errors import DataError, SeparationWarning
from covastats.kernels.linalg import factorise
from covastats.linalg import cholesky
from covastats.solver import optimiser, separation
from support.data import awkward
from support.fits import quietly
from support.oracles import jacobian, loglik


def fit(y, x, method):
    return quietly(cs.Softmax(y, x), method=method)


def basis(n_classes):
    """Each class's logit in terms of the free vectors; a two-way stage models its first branch."""
    return np.eye(2)[:, :1] if n_classes == 2 else np.eye(n_classes)[:, 1:]


def separable_pairs(y, x):
    """The constraints, and which of them some direction makes positive while none goes negative."""
    contrast = basis(y.max() + 1)
    rows = np.array(
        [
            np.kron(contrast[k] - contrast[b], z)
            for k, z in zip(y, x, strict=True)
            for b in range(len(contrast))
            if b != k
        ]
    )
    n, p = rows.shape
    solved = linprog(
        np.r_[np.zeros(p), -np.ones(n)],
        np.c_[-rows, np.eye(n)],
        np.zeros(n),
        bounds=[(None, None)] * p + [(0, 1)] * n,
    )
    return rows, solved.x[p:] > 0.5


SEEDS = range(60)


@pytest.mark.parametrize("seed", SEEDS)
def test_separation_agrees_with_the_full_linear_programme(seed):
    y, x = awkward(seed)
    results = fit(y, x, "ml")
    estimated = results.params.notna().all(axis=1).to_numpy()
    assert estimated.sum() == np.linalg.matrix_rank(x)
    rows, separable = separable_pairs(y, x[:, estimated])
    kind = "complete" if separable.all() else "quasi" if separable.any() else "none"
    assert results.stage_table()["separation"].item() == kind
    assert results.converged == (kind == "none")
    # A coefficient stays finite exactly if the pairs that cannot be separated determine it.
    held = rows[~separable]
    span = (
        qr(held.T, mode="full", pivoting=True)[0][:, np.linalg.matrix_rank(held) :]
        if len(held)
        else np.eye(rows.shape[1])
    )
    np.testing.assert_array_equal(
        np.isinf(results.params[estimated].T).to_numpy().ravel(), np.abs(span).sum(axis=1) > 1e-8
    )
    event = y == 0 if y.max() == 1 else y
    best = minimize(
        lambda theta: -loglik(x[:, estimated], event, theta, False), np.zeros(rows.shape[1]), tol=1e-9
    )
    assert -best.fun - 1e-7 <= results.llf <= -best.fun + 1e-3


@pytest.mark.parametrize("seed", SEEDS)
def test_firth_is_a_maximum_of_the_penalised_likelihood(seed):
    y, x = awkward(seed)
    results = quietly(cs.Softmax(y, x), method="firth")
    params = results.params.dropna()
    x, theta = x[:, results.params.notna().all(axis=1)], params.T.to_numpy().ravel()
    assert results.converged
    objective = partial(loglik, x, y == 0 if y.max() == 1 else y, firth=True)
    assert results.stage_table()["penalized_llf"].item() == pytest.approx(objective(theta), abs=1e-7)
    np.testing.assert_allclose(jacobian(objective, theta), 0, atol=1e-5)


@pytest.mark.parametrize("seed", [0, 3])
def test_many_separated_classes_stop_at_the_supremum(seed):
    rng, y = np.random.default_rng(seed), np.repeat(np.arange(24), 25)
    numbers = rng.normal(size=(24, 4))[y] * 3 + rng.normal(size=(600, 4)) * rng.uniform(0.1, 1.5, (24, 4))[y]
    model = cs.Softmax(y, np.column_stack([np.ones(600), numbers, y % 2]))
    with (
        mock.patch.object(optimiser, "plan_steps", wraps=optimiser.plan_steps) as planned,
        pytest.warns(SeparationWarning),
    ):
        results = model.fit(method="ml")
    assert planned.call_count < 300
    assert results.llf >= model.fit(l2=1e-4).llf


@pytest.mark.parametrize(
    ("seed", "n", "df"), [(30, 100, 15), (27, 100, 20), (61, 100, 15), (3, 40, 40), (1, 200, 60)]
)
@pytest.mark.parametrize("model", [cs.COVA, cs.Softmax])
def test_a_rich_spline_on_few_rows_ends_at_firths_estimates(model, seed, n, df):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=n)
    data = {"x": x, "y": np.digitize(2 * x + rng.logistic(size=n), [-1, 1, 3, 4])}
    with pytest.warns(SeparationWarning):
        results = model.from_formula(f"y ~ bs(x, df={df})", data).fit()
    assert results.converged and results.llf > results.llnull
    np.testing.assert_allclose(results.predict(nonestimable="zero").sum(axis=1, skipna=False), 1)


def test_a_failed_search_for_separating_directions_is_firth_by_default_and_refused_under_ml():
    y, x = next(case for case in map(awkward, SEEDS) if np.isinf(fit(*case, "ml").params).any(axis=None))
    expected = fit(y, x, "auto")
    with mock.patch.object(separation, "_survey", wraps=separation._survey) as survey:
        survey.side_effect = lambda *args: mock.Mock(violated=[None], pull=np.ones(len(args[1])), n_pairs=1)
        with mock.patch.object(separation, "_best_direction", return_value=None):
            np.testing.assert_allclose(fit(y, x, "auto").params, expected.params, atol=1e-6)
            with pytest.raises(DataError, match="rounding error hides"):
                fit(y, x, "ml")


def test_a_large_singular_matrix_is_factored_as_the_kernel_would():
    x = np.random.default_rng(0).normal(size=(400, 300))
    x[:, [5, 140, 299]] = x[:, [0, 1, 130]] - x[:, [2, 129, 200]]
    gram, pivots = (x.T @ x)[None], np.empty((1, 300))
    found = cholesky(gram, np.ones((1, 300), dtype=bool), 1e-10)
    factorise(gram, np.diagonal(gram, axis1=1, axis2=2).copy(), 1e-10, pivots)
    assert np.flatnonzero(found.pivots <= 1e-10).tolist() == [5, 140, 299]
    np.testing.assert_allclose(found.lower, gram, atol=1e-8)
