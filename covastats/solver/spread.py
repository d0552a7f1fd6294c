"""The rough curvature: as if every row had the same, so that a vector's is working_weight times the mean z z'."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import eigh

from covastats.arrays import Array
from covastats.linalg import combine, project
from covastats.rows import Rows, pilot_sample, pooled_gram

_ROUNDING = 1e-11


@dataclass(frozen=True, eq=False)
class Preconditioner:
    """The columns on the rows whose code is ``seen``, beside the ``metric`` of a ridge, if there is one.

    Columns taken as ``uncorrelated`` need no matrix.
    """

    rows: Rows
    seen: Array
    metric: Array | None = None
    uncorrelated: bool = False

    @cached_property
    def gram(self) -> Array:
        """The mean of z z', from the pilot sample."""
        sample = pilot_sample(self.rows)
        return pooled_gram(sample, self.seen) / max(sample.totals.weight @ self.seen, 1e-300)

    def solve(self, vectors: Array, working_weight: Array, strength: Array) -> Array:
        """(working_weight gram + strength metric)^-1 times each row of ``vectors``; the others are columns."""
        rows = self.rows
        if self.uncorrelated:
            variance = rows.columns.variance
            return self._solve_diagonal(
                vectors, working_weight * np.where(variance > 0, variance, 1.0), working_weight
            )
        # With more entries in the matrix than in the data, using it would cost more than the passes it saves.
        too_wide = rows.n_columns**2 > max(2 * rows.totals.rows.sum() * rows.entries_per_row, 1e5)
        if too_wide and self.metric is not None and self.metric.ndim == 1:
            bend = working_weight * rows.columns.variance + strength * self.metric
            return self._solve_diagonal(vectors, bend, working_weight)
        axes, spread, share = self._axes
        return combine(axes, project(axes, vectors) / (working_weight * spread + strength * share))

    def _solve_diagonal(self, vectors: Array, bend: Array, working_weight: Array) -> Array:
        """Take the centred columns as uncorrelated."""
        columns = self.rows.columns
        if (intercept := columns.coordinates.intercept) is None:
            return vectors / (bend + working_weight * columns.mean**2)
        shift = columns.mean / columns.coordinates.level
        shift[intercept], bend[:, intercept] = 0.0, working_weight[:, 0] * columns.coordinates.level**2
        solved = (vectors - vectors[:, [intercept]] * shift) / bend
        solved[:, intercept] -= solved @ shift
        return solved

    @cached_property
    def _axes(self) -> tuple[Array, Array, Array]:
        """Axes (as rows) along which the Gram matrix and the metric are both diagonal, and those diagonals."""
        metric = np.zeros(self.gram.shape) if self.metric is None else as_matrix(self.metric)
        # A column that is zero on every row never leaves zero, and images have many such.
        used = np.flatnonzero((np.diagonal(self.gram + metric) > 0) & (self.rows.columns.max_abs > 0))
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
