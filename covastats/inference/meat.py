"""The middle of a sandwich: sums of squares of the rows' scores, or of the clusters'.

A row's score in vector a is r_a z, with r its residual, and zero in the stages that do not see it.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import accumulate
from typing import TypeAlias

import numpy as np
from scipy import sparse

from covastats.arrays import Array
from covastats.linalg import (
    PAIRS_AT_ONCE,
    add_grams,
    block_matrix,
    check_matrices,
    dense,
    pair_products,
    pairs,
    project,
    symmetrise,
)
from covastats.rows import Block, Rows
from covastats.solver.likelihood import stage_rows
from covastats.solver.stage import Stage

# For each vector, the basis in which its score is taken, or None. It may be empty if all are None.
Bases: TypeAlias = Sequence[Array | None]


def meats(
    rows: Rows, stages: Sequence[Stage], coef: Array, bases: Bases, *, joint: bool, clustered: bool
) -> list[Array]:
    """One matrix over all the vectors of ``coef`` if ``joint``, else one for each stage.

    Unclustered, a row with a count stands for that many rows. ``clustered`` needs clustered ``rows``,
    and leaves the small-sample factor to the caller.
    """
    sizes = [len(coef)] if joint else [stage.branching.n_free for stage in stages]
    check_matrices(max(sizes) * rows.n_columns, "A robust covariance", len(sizes))
    if not clustered and any(basis is not None for basis in bases):
        # Scores must change basis before they are squared, as clusters' scores do.
        rows, clustered = rows.mapped(_as_own_clusters), True
    if clustered:
        return list(rows.total(partial(_cluster_pass, stages, coef, bases, sizes)))
    ends = np.cumsum(sizes)
    first, second = np.concatenate(
        [np.add(pairs(n), end - n) for n, end in zip(sizes, ends, strict=True)], axis=1
    )
    grams = symmetrise(rows.total(partial(_row_pass, stages, coef, first, second))[0])
    parts = np.split(grams, np.cumsum([n * (n + 1) // 2 for n in sizes])[:-1])
    return [block_matrix(part, n) for part, n in zip(parts, sizes, strict=True)]


def _as_own_clusters(block: Block) -> Block:
    weights = block.weights if block.counts is None else block.weights / np.sqrt(block.counts)
    return replace(block, weights=weights, groups=block.ids)


def _residuals(stages: Sequence[Stage], coef: Array, block: Block) -> tuple[Array, Array]:
    """Which vectors the block touches, and the weighted residuals of all vectors."""
    touched, out = np.zeros(len(coef), dtype=bool), np.zeros((len(coef), len(block.codes)))
    start = 0
    for stage in stages:
        vectors = slice(start, start := start + stage.branching.n_free)
        if stage.branch_of_code[block.present].max() >= 0:
            branch, weights = stage_rows(block, stage.branch_of_code)
            at = stage.branching.probabilities(project(block.z, coef[vectors]))
            touched[vectors], out[vectors] = True, stage.branching.residuals(at, branch) * weights
    return touched, out


def _row_pass(
    stages: Sequence[Stage], coef: Array, first: Array, second: Array, blocks: Iterator[Block]
) -> tuple[Array]:
    grams = np.zeros((len(first), coef.shape[1], coef.shape[1]))
    for block in blocks:
        touched, residuals = _residuals(stages, coef, block)
        if block.counts is not None:
            residuals /= np.sqrt(block.counts)
        needed = np.flatnonzero(touched[first] & touched[second])
        for start in range(0, len(needed), PAIRS_AT_ONCE):
            slots = needed[start : start + PAIRS_AT_ONCE]
            add_grams(block.z, pair_products(residuals, first[slots], second[slots]), slots, grams)
    return (grams,)


def _cluster_pass(
    stages: Sequence[Stage], coef: Array, bases: Bases, sizes: list[int], blocks: Iterator[Block]
) -> tuple[Array, ...]:
    d = coef.shape[1]
    starts = list(accumulate((n * d for n in sizes), initial=0))
    out = tuple(np.zeros((n * d, n * d)) for n in sizes)
    for sums in _cluster_scores(stages, coef, blocks):
        for vector, basis in enumerate(bases):
            if basis is not None:
                own = slice(vector * d, (vector + 1) * d)
                sums[:, own] = sums[:, own] @ basis
        for meat, start in zip(out, starts, strict=False):
            part = sums[:, start : start + len(meat)]
            meat += part.T @ part
    return out


def _cluster_scores(stages: Sequence[Stage], coef: Array, blocks: Iterator[Block]) -> Iterator[Array]:
    """Clusters by parameters, a few at a time. A block's last cluster waits, as it may run on."""
    waiting, waiting_group = np.zeros((0, coef.size)), None
    for block in blocks:
        assert block.groups is not None
        n = len(block.groups)
        bounds = np.concatenate([[0], np.flatnonzero(block.groups[1:] != block.groups[:-1]) + 1, [n]])
        touched, residuals = _residuals(stages, coef, block)
        sums = np.zeros((len(bounds) - 1, *coef.shape))
        summing = sparse.csr_array((np.ones(n), np.arange(n), bounds))
        for vector in np.flatnonzero(touched):
            summing.data = residuals[vector]
            sums[:, vector] = dense(summing @ block.z)
        flat = sums.reshape(len(sums), -1)
        if block.groups[0] == waiting_group:
            flat[0] += waiting[0]
        else:
            yield waiting
        yield flat[:-1]
        waiting, waiting_group = flat[-1:], block.groups[-1]
    yield waiting
