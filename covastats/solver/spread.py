"""The rough curvature: as if every row had the same, so that a vector's is stiffness times the mean z z'."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import eigh

from covastats.arrays import Array
from covastats.solver.grams import pooled_gram
from covastats.solver.products import combine, project
from covastats.solver.rows import Rows
from covastats.solver.sampling import steering_rows

_ROUNDING = 1e-11


@dataclass(frozen=True, eq=False)
class Spread:
    """The columns on the rows whose code is ``seen``, beside the ``metric`` of a ridge, if there is one.

    Columns taken as ``uncorrelated`` need no matrix.
    """

    rows: Rows
    seen: Array
    metric: Array | None = None
    uncorrelated: bool = False

    @cached_property
    def gram(self) -> Array:
        """The mean of z z', from the steering sample."""
        sample = steering_rows(self.rows)
        return pooled_gram(sample, self.seen) / max(sample.census.weight @ self.seen, 1e-300)

    def solve(self, vectors: Array, stiffness: Array, strength: Array) -> Array:
        """(stiffness gram + strength metric)^-1 times each row of ``vectors``; the others are columns."""
        rows = self.rows
        if self.uncorrelated:
            variance = rows.columns.variance
            return self._solve_diagonal(vectors, stiffness * np.where(variance > 0, variance, 1.0), stiffness)
        # With more entries in the matrix than in the data, using it would cost more than the passes it saves.
        too_wide = rows.n_columns**2 > max(2 * rows.census.rows.sum() * rows.entries_per_row, 1e5)
        if too_wide and self.metric is not None and self.metric.ndim == 1:
            bend = stiffness * rows.columns.variance + strength * self.metric
            return self._solve_diagonal(vectors, bend, stiffness)
        axes, spread, share = self._axes
        return combine(axes, project(axes, vectors) / (stiffness * spread + strength * share))

    def _solve_diagonal(self, vectors: Array, bend: Array, stiffness: Array) -> Array:
        """Take the centred columns as uncorrelated."""
        columns = self.rows.columns
        if (intercept := columns.coordinates.intercept) is None:
            return vectors / (bend + stiffness * columns.mean**2)
        shift = columns.mean / columns.coordinates.level
        shift[intercept], bend[:, intercept] = 0.0, stiffness[:, 0] * columns.coordinates.level**2
        solved = (vectors - vectors[:, [intercept]] * shift) / bend
        solved[:, intercept] -= solved @ shift
        return solved

    @cached_property
    def _axes(self) -> tuple[Array, Array, Array]:
        """Axes (as rows) along which the Gram matrix and the metric are both diagonal, and those diagonals."""
        metric = np.zeros(self.gram.shape) if self.metric is None else as_matrix(self.metric)
        # A column that is zero on every row never leaves zero, and images have many such.
        used = np.flatnonzero((np.diagonal(self.gram + metric) > 0) & (self.rows.columns.reach > 0))
        gram, metric = self.gram[np.ix_(used, used)], metric[np.ix_(used, used)]
        size = np.diagonal(gram + metric)
        if self.metric is None:
            spread, vectors = np.linalg.eigh(gram / np.sqrt(np.outer(size, size)))
            vectors, spread = (
                vectors[:, spread > _ROUNDING] / np.sqrt(size)[:, None],
                spread[spread > _ROUNDING],
            )
            share = np.zeros(len(spread))
        else:
            share, vectors = eigh(metric, gram + metric + np.diag(_ROUNDING * size), check_finite=False)
            spread, share = np.maximum(1 - share, 0), np.maximum(share, 0)
        axes = np.zeros((len(spread), len(self.gram)))
        axes[:, used] = vectors.T
        return axes, spread, share


def as_matrix(metric: Array) -> Array:
    """A metric given as a matrix or as its diagonal."""
    return np.diag(metric) if metric.ndim == 1 else metric
