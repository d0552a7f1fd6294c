"""Requests too large for memory are refused before anything of that size is built."""

from unittest import mock

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import covastats as cs
from covastats.errors import TooLargeError
from covastats.solver import solve
from support.data import simulate


def wide(n_classes, n_columns, n=1000):
    return np.arange(n) % n_classes, np.random.default_rng(0).normal(size=(n, n_columns))


@pytest.mark.parametrize(
    "term", ["poly(x, 100000)", "poly(x, degree=2000)", "bs(x, df=100000)", "cr(x, 5000)"]
)
def test_a_huge_basis_is_refused(term):
    y, x = wide(3, 1)
    with pytest.raises(TooLargeError, match=r"The term .* too many columns.*limit is 1,000"):
        cs.COVA.from_formula(f"y ~ {term}", pd.DataFrame({"y": y, "x": x[:, 0]}))


@pytest.mark.parametrize(("n_classes", "n_columns", "width"), [(3, 2, 10**4), (3, 2, 10**9), (500, 100, 1)])
def test_huge_heads_are_refused(n_classes, n_columns, width):
    with pytest.raises(TooLargeError, match=r"LCOVA at width .* limits are 5,000 and 10,000,000"):
        cs.LCOVA(*wide(n_classes, n_columns), width=width)


@pytest.mark.parametrize("model", [cs.Softmax, cs.LCOVA])
def test_one_stage_of_too_many_parameters_is_refused(model):
    with pytest.raises(TooLargeError, match=r"99,000 parameters.*limit is 3.2 GB"):
        model(*wide(100, 1000)).fit()


def test_too_many_unshared_slopes_are_refused():
    with pytest.raises(TooLargeError, match=r"29,602 parameters.*limit is 3.2 GB"):
        cs.COVA(*wide(300, 100), parallel=["x1"]).fit()


def pixels():
    """Each class inks some columns that no other does."""
    y = np.arange(1000) % 10
    ink = np.random.default_rng(0).poisson(1.0, (1000, 800)) * (np.arange(800) % 40 != y[:, None])
    return y, np.column_stack([np.ones(1000), ink])


def wide_noise():
    return np.arange(900) % 3, np.random.default_rng(0).normal(size=(900, 1500))


def identifiers():
    rows = np.arange(8000)
    return np.random.default_rng(0).integers(3, size=8000), sparse.csr_array(
        (np.ones(8000), (rows, rows // 2))
    )


@pytest.mark.parametrize("model", [cs.COVA, cs.OVA, cs.Softmax, cs.LCOVA])
@pytest.mark.parametrize("data", [pixels, wide_noise, identifiers])
def test_minutes_of_firth_are_refused_before_any_matrix_is_made(model, data):
    unfitted = model(*data())
    with mock.patch.object(solve, "find_ranks") as find_ranks, pytest.raises(TooLargeError, match='l2="cv"'):
        unfitted.fit()
    find_ranks.assert_not_called()


def test_the_limit_on_firth_spares_unseparated_data_and_the_method_when_named(monkeypatch):
    y, x = simulate(300, 3, 4)
    monkeypatch.setattr("covastats.penalties.firth.MAX_FIRTH_WORK", 0)
    assert cs.COVA(y, x).fit().converged
    hidden = np.column_stack([x, x[:, 1] + ((y == 0) & (x[:, 2] > 1))])
    with pytest.raises(TooLargeError):
        cs.COVA(y, hidden).fit()
    assert cs.COVA(y, hidden).fit(method="firth").converged


def test_a_lack_of_memory_is_a_refusal():
    with (
        mock.patch.object(solve, "find_ranks", side_effect=MemoryError),
        pytest.raises(TooLargeError, match="not enough memory"),
    ):
        cs.COVA(*simulate(100, 3, 2)).fit()
