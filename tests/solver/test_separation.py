"""Separation in small, awkward data sets, against one full linear programme and a general-purpose optimiser."""

from unittest import mock

import numpy as np
import pandas as pd
import pytest
from scipy.linalg import qr
from scipy.optimize import linprog, minimize

import covastats as cs
from covastats.errors import DataError, SeparationWarning
from covastats.solver import optimiser, separation
from support.data import awkward
from support.fits import quietly
from support.oracles import loglik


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


def test_a_failed_search_for_separating_directions_is_firth_by_default_and_refused_under_ml():
    y, x = next(case for case in map(awkward, SEEDS) if np.isinf(fit(*case, "ml").params).any(axis=None))
    expected = fit(y, x, "auto")
    with mock.patch.object(separation, "_margins", wraps=separation._margins) as survey:
        survey.side_effect = lambda *args: mock.Mock(violated=[None], pull=np.ones(len(args[1])), n_pairs=1)
        with mock.patch.object(separation, "_best_direction", return_value=None):
            np.testing.assert_allclose(fit(y, x, "auto").params, expected.params, atol=1e-6)
            with pytest.raises(DataError, match="rounding error hides"):
                fit(y, x, "ml")


@pytest.mark.filterwarnings("ignore::covastats.errors.SeparationWarning")
def test_separation_is_found_among_nearly_dependent_columns():
    t = [-2.2, 0.8, 1.4, -0.5, -0.4, 0.0, 0.5, 0.9, 1.0, 1.2, -1.9, -0.7, 0.3]
    data = pd.DataFrame({"y": list("1121211212221"), "t": t, "g": list("aaabbbbbbbccc")})
    near, plain = (cs.COVA.from_formula(f, data).fit() for f in ("y ~ I(100 + t / 100) * g", "y ~ t * g"))
    assert near.stage_table().separation.item() == plain.stage_table().separation.item() == "quasi"
    np.testing.assert_allclose(near.predict(data), plain.predict(data), rtol=1e-6)
