"""Learns transforms from rows, without their labels: scales, knots and centres.

Knots and centres are averages of several rows, so that a saved model holds no row.
"""

import numpy as np
from scipy.linalg import solve_triangular

from covastats.arrays import Array
from covastats.bases.transforms import Linear, Radial, Ramps

FEWEST_AVERAGED = 3
_MOST_RAMPS, _MOST_KNOTS, _ROWS_PER_KNOT = 1200, 16, 20
_ROWS_FOR_CENTRES = 6000
# Keeps the kernel's matrix positive definite where centres all but coincide.
_JITTER = 1e-7


def ramps_of(x: Array, weights: Array) -> Ramps:
    """Ramps between the means of equal shares of each sorted column, which stand in for its quantiles."""
    n_knots = int(np.clip(min(_MOST_RAMPS // x.shape[1] + 1, len(x) // _ROWS_PER_KNOT), 3, _MOST_KNOTS))
    columns, lows, highs = [], [], []
    for column, values in enumerate(x.T):
        order = np.argsort(values)
        shares = np.cumsum(weights[order]) - weights[order] / 2
        starts = np.searchsorted(shares, np.arange(n_knots) * weights.sum() / n_knots)
        starts = _spaced(starts, len(x))
        sums = np.add.reduceat((values * weights)[order], starts)
        knots = sums / np.add.reduceat(weights[order], starts)
        knots = knots[np.diff(knots, prepend=-np.inf) > 1e-9]
        if values[order[0]] < values[order[-1]] and len(knots) == 3 and _has_two_values(values):
            knots = knots[::2]
        columns += [column] * (len(knots) - 1)
        lows.append(knots[:-1])
        highs.append(knots[1:])
    return Ramps(np.array(columns, dtype=np.intp), np.concatenate(lows), np.concatenate(highs))


def _has_two_values(values: Array) -> bool:
    return bool(((values == values.min()) | (values == values.max())).all())


def _spaced(starts: Array, n_rows: int) -> list[int]:
    """Those starts that leave enough rows in every run."""
    kept = [0]
    for start in starts.tolist():
        if kept[-1] + FEWEST_AVERAGED <= start <= n_rows - FEWEST_AVERAGED:
            kept.append(start)
    return kept


def centres_of(x: Array, most: int, rng: np.random.Generator) -> Array:
    """The means of disjoint sets of near neighbours, each of at least three distinct rows."""
    x = np.unique(x[rng.permutation(len(x))[:_ROWS_FOR_CENTRES]], axis=0)
    if len(x) < FEWEST_AVERAGED:
        return x.mean(axis=0, keepdims=True) if len(x) > 1 else np.zeros(x.shape)
    x = x[rng.permutation(len(x))]
    is_free, lengths = np.ones(len(x), dtype=bool), np.vecdot(x, x)
    centres: list[Array] = []
    wanted = min(most, len(x) // FEWEST_AVERAGED)
    for first in range(0, len(x), 256):
        for row, distances in enumerate(lengths - 2 * x[first : first + 256] @ x.T, first):
            if len(centres) == wanted:
                return np.array(centres)
            if is_free[row]:
                nearest = np.argpartition(np.where(is_free, distances, np.inf), FEWEST_AVERAGED - 1)
                is_free[nearest[:FEWEST_AVERAGED]] = False
                centres.append(x[nearest[:FEWEST_AVERAGED]].mean(axis=0))
    return np.array(centres)


def nystrom(centres: Array, bandwidth: float) -> tuple[Radial, Linear]:
    """Features whose products approximate the kernel, so that a ridge on them is the kernel's own norm."""
    radial = Radial(centres, np.array(bandwidth))
    lower = np.linalg.cholesky(radial(centres) + _JITTER * np.eye(len(centres)))
    return radial, Linear(solve_triangular(lower, np.eye(len(centres)), lower=True).T, np.zeros(len(centres)))
