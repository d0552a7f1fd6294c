"""The sandwich B M B', whose meat M is a sum of squares of the scores of independent units: rows, or clusters."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import accumulate

import numpy as np
from scipy import sparse

from covastats.arrays import Array, Matrix
from covastats.linalg import (
    PAIRS_AT_ONCE,
    add_grams,
    block_matrix,
    check_matrices,
    dense,
    pair_products,
    pairs,
    symmetrise,
)
from covastats.rows import Block, MemoryRows, Rows
from covastats.sample.variance import Equations, Residuals, Variance, squares_by_set
from covastats.threads import row_slices


class Robust(Variance):
    """Each observation is a unit, and there is no small-sample factor."""

    name = "HC0"

    def covariances(self, equations: Equations) -> list[Array]:
        check_matrices(
            max(equations.sizes) * equations.rows.n_columns, "A robust covariance", len(equations.sizes)
        )
        meats = self.meats(equations)
        return [bread @ (bread @ meat).T for bread, meat in zip(equations.breads, meats, strict=True)]

    def meats(self, equations: Equations) -> list[Array]:
        """The meat of each set of equations."""
        if any(basis is not None for basis in equations.bases):
            # Scores must change basis before they are squared, as clusters' scores do.
            return unit_meats(equations.rows.mapped(_as_own_units), equations)
        return _row_meats(equations)

    def covariance_of_totals(self, rows: MemoryRows, ids: Array, scores: Array) -> Array:
        if rows.clusters is not None:
            totals = totals_by(rows.clusters[ids], scores)
            return totals @ totals.T
        totals = totals_by(ids, scores, len(rows.whole.ids))
        if rows.whole.counts is not None:  # a row with a count stands for that many units
            totals[:, rows.whole.ids] /= np.sqrt(rows.whole.counts)
        return totals @ totals.T

    @property
    def description(self) -> str:
        return f"robust (the {self.name} sandwich)"


def small_sample_factor(n_units: float) -> float:
    """G / (G - 1), which makes up for scores that sum to zero at the estimate."""
    return n_units / (n_units - 1)


def cluster_summation(groups: Array, weights: Array) -> Matrix:
    """The sparse matrix, clusters by rows, whose product gives weighted sums over runs of equal ``groups``."""
    n = len(groups)
    bounds = np.concatenate([[0], np.flatnonzero(groups[1:] != groups[:-1]) + 1, [n]])
    return sparse.csr_array((weights, np.arange(n), bounds), shape=(len(bounds) - 1, n))


def summation(owners: Array, n_owners: int) -> sparse.csc_array:
    """The matrix, owners by items, whose product gives each owner's sum over its items."""
    n = len(owners)
    return sparse.csc_array((np.ones(n), owners, np.arange(n + 1)), shape=(n_owners, n))


def totals_by(owners: Array, values: Array, n_owners: int = 0) -> Array:
    """Quantities by owners, of which there are at least so many, from quantities by items."""
    return np.array([np.bincount(owners, each, n_owners) for each in values])


def _row_meats(equations: Equations) -> list[Array]:
    """A Gram matrix for each pair of vectors, which keeps a sparse design sparse."""
    sizes, d = equations.sizes, equations.rows.n_columns
    starts = accumulate(sizes, initial=0)
    first, second = np.hstack(
        [np.add(pairs(size), start) for size, start in zip(sizes, starts, strict=False)]
    )
    (grams,) = equations.rows.total(partial(_row_pass, equations.residuals, first, second, d))
    parts = np.split(symmetrise(grams), np.cumsum([size * (size + 1) // 2 for size in sizes])[:-1])
    return list(map(block_matrix, parts, sizes))


def _row_pass(
    residuals_of: Residuals, first: Array, second: Array, d: int, blocks: Iterator[Block]
) -> tuple[Array]:
    grams = np.zeros((len(first), d, d))
    for block in blocks:
        touched, residuals = residuals_of(block)
        if block.counts is not None:  # a row with a count stands for that many units
            residuals /= np.sqrt(block.counts)
        place = np.cumsum(touched) - 1
        needed = np.flatnonzero(touched[first] & touched[second])
        for some in row_slices(len(needed), PAIRS_AT_ONCE):
            slots = needed[some]
            add_grams(
                block.z, pair_products(residuals, place[first[slots]], place[second[slots]]), slots, grams
            )
    return (grams,)


def _as_own_units(block: Block) -> Block:
    weights = block.weights if block.counts is None else block.weights / np.sqrt(block.counts)
    return replace(block, weights=weights, groups=block.ids)


def unit_meats(units: Rows, equations: Equations) -> list[Array]:
    """The meats of rows whose ``groups`` are the units."""
    work = partial(_unit_pass, equations.residuals, equations.bases, equations.sizes, units.n_columns)
    return list(units.total(work))


def _unit_pass(
    residuals_of: Residuals,
    bases: Sequence[Array | None],
    sizes: Sequence[int],
    d: int,
    blocks: Iterator[Block],
) -> tuple[Array, ...]:
    meats = tuple(np.zeros((size * d, size * d)) for size in sizes)
    for scores in _unit_scores(residuals_of, (len(bases), d), blocks):
        for vector, basis in enumerate(bases):
            if basis is not None:
                scores[:, vector] = scores[:, vector] @ basis
        table = scores.reshape(len(scores), len(bases) * d)
        for meat, own in zip(meats, squares_by_set(np.multiply(sizes, d), table), strict=True):
            meat += own
    return meats


def _unit_scores(residuals_of: Residuals, shape: tuple[int, int], blocks: Iterator[Block]) -> Iterator[Array]:
    """Units by vectors by columns, a few units at a time. A block's last unit waits, as it may run on."""
    waiting, waiting_group = np.zeros((0, *shape)), None
    for block in blocks:
        assert block.groups is not None
        summing = cluster_summation(block.groups, block.weights)
        touched, residuals = residuals_of(block)
        scores = np.zeros((summing.shape[0], *shape))
        for vector, own in zip(np.flatnonzero(touched), residuals, strict=True):
            summing.data = own
            scores[:, vector] = dense(summing @ block.z)
        if block.groups[0] == waiting_group:
            scores[0] += waiting[0]
        else:
            yield waiting
        yield scores[:-1]
        waiting, waiting_group = scores[-1:], block.groups[-1]
    yield waiting
