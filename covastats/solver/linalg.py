"""Linear algebra on stacks of symmetric matrices that may be singular."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack, solve_triangular

from covastats.arrays import Array
from covastats.kernels.cholesky import factorise, substitute
from covastats.solver.products import symmetrise
from covastats.threads import map_items, row_slices

# From this order on, LAPACK's blocked factorisation is worth trying before the kernel.
_LARGE = 128
_ROUNDING = 1e-13


class Factors(NamedTuple):
    """Lower Cholesky factors, and each column's pivot as a share of its diagonal entry."""

    lower: Array
    pivots: Array

    def solve(self, vectors: Array, chosen: Array) -> None:
        """Apply the inverses in place to the ``chosen`` rows of ``vectors``."""
        substitute(self.lower, chosen, vectors)

    def log_determinants(self) -> Array:
        """The log-determinant of each matrix."""
        return 2 * np.log(np.diagonal(self.lower, axis1=1, axis2=2)).sum(axis=1)


def cholesky(matrices: Array, free: Array, floor: float = _ROUNDING) -> Factors:
    """Factor each matrix on its ``free`` coordinates; the others get the identity.

    A column whose pivot is at most ``floor`` depends on the earlier ones, and is passed over.
    """
    lower = np.array(matrices, order="C")
    if not free.all():
        lower *= free[:, :, None] & free[:, None, :]
        which, fixed = np.nonzero(~free)
        lower[which, fixed, fixed] = 1.0
    pivots = np.empty(free.shape)
    if free.shape[1] < _LARGE:
        factorise(lower, np.diagonal(lower, axis1=1, axis2=2).copy(), floor, pivots)
    else:
        map_items(lambda s: _factorise_large(lower[s : s + 1], floor, pivots[s : s + 1]), range(len(lower)))
    return Factors(lower, pivots)


def _factorise_large(matrix: Array, floor: float, pivots: Array) -> None:
    try:
        lower = np.linalg.cholesky(matrix[0])
        pivots[0] = np.diagonal(lower) ** 2 / np.diagonal(matrix[0])
    except np.linalg.LinAlgError:
        pivots[0] = 0.0
    if pivots.min() > floor:
        matrix[0] = lower
    else:
        _factorise_in_panels(matrix[0], floor, pivots[0])


def _factorise_in_panels(matrix: Array, floor: float, pivots: Array) -> None:
    """The kernel on each diagonal block, and BLAS for the rest, which is nearly all the work."""
    diagonal = np.diagonal(matrix).copy()
    for panel in row_slices(len(matrix), _LARGE):
        start, stop = panel.start, panel.stop
        matrix[start:, panel] -= matrix[start:, :start] @ matrix[panel, :start].T
        block = matrix[None, panel, panel].copy()
        factorise(block, diagonal[None, panel], floor, pivots[None, panel])
        independent = pivots[panel] > floor
        below = solve_triangular(
            block[0], (matrix[stop:, panel] * independent).T, lower=True, check_finite=False
        )
        matrix[stop:, panel] = below.T * independent
        matrix[panel, panel], matrix[panel, stop:] = block[0], 0.0


def inverse(lower: Array, free: Array) -> Array:
    """The inverse of one factored matrix, with zero rows and columns where not ``free``."""
    upper = np.ascontiguousarray(lapack.dpotri(lower, lower=True)[0].T)
    symmetrise(upper[None])
    return upper if free.all() else upper * np.outer(free, free)


def dependencies(lower: Array, dependent: Array) -> Array:
    """For each ``dependent`` column, the direction that is 1 there, less its regression on earlier columns."""
    unit = lower.copy()
    unit[dependent, dependent] = 1.0
    return solve_triangular(
        unit, np.eye(len(unit))[:, dependent], lower=True, trans="T", check_finite=False
    ).T
