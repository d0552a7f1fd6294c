"""Cholesky factors of many matrices at once, which carry on past a dependent column."""

import math

from covastats.arrays import Array
from covastats.kernels.jit import kernel


@kernel
def factorise(matrices: Array, diagonals: Array, floor: float, pivots: Array) -> None:
    """Overwrite each symmetric matrix with its lower factor, and fill ``pivots``.

    A pivot is the share of an entry of ``diagonals`` that the earlier columns leave unexplained (1 - R^2 for a
    Gram matrix). One at or below ``floor`` is raised to it, and its column explains no later one.
    """
    for s in range(matrices.shape[0]):
        lower = matrices[s]
        for a in range(len(lower)):
            for b in range(a + 1):
                left = lower[a, b]
                for k in range(b):
                    left -= lower[a, k] * lower[b, k]
                if b < a:
                    lower[a, b] = left / lower[b, b] if pivots[s, b] > floor else 0.0
                    lower[b, a] = 0.0
                else:
                    pivots[s, a] = left / diagonals[s, a] if diagonals[s, a] > 0.0 else 0.0
                    lower[a, a] = math.sqrt(max(left, floor * diagonals[s, a], 1e-100))


@kernel
def substitute(factors: Array, chosen: Array, vectors: Array) -> None:
    """Overwrite vectors[s] with (L L')^-1 vectors[s] wherever chosen[s]."""
    for s in range(len(vectors)):
        if chosen[s]:
            lower, x = factors[s], vectors[s]
            for a in range(len(x)):
                left = x[a]
                for k in range(a):
                    left -= lower[a, k] * x[k]
                x[a] = left / lower[a, a]
            for a in range(len(x) - 1, -1, -1):
                x[a] = value = x[a] / lower[a, a]
                for k in range(a):
                    x[k] -= lower[a, k] * value
