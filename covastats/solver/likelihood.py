"""The log-likelihood of a batch of stages, with its score and information, from one pass over the rows."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from covastats.arrays import Array
from covastats.kernels.likelihood import add_narrow_logits, logit_terms
from covastats.linalg import (
    PAIRS_AT_ONCE,
    add_grams,
    block_matrix,
    check_matrices,
    combine,
    pairs,
    project,
    symmetrise,
)
from covastats.rows import Block, Rows
from covastats.solver.stage import LOGIT, Branching, Probabilities

# Up to this many columns, one kernel does all of a logit's work on a block.
_NARROW = 24


class Evaluation(NamedTuple):
    """An objective at one point; the first axis runs over its problems.

    ``working_weight`` is the sum of w p (1 - p) for each vector, the reference's included unless the stage
    is a logit. ``curvature`` is minus the Hessian, for just the problems that asked for it.
    """

    value: Array
    gradient: Array
    working_weight: Array
    curvature: Array


@dataclass(frozen=True, eq=False)
class Likelihood:
    """Stages of one ``branching``; ``table[s, code]`` is the branch of that label in stage s, or -1.

    Each stage is a problem of its own, whose parameters are its vectors end to end. With ``ties``,
    logits form one problem instead: ``ties[s, j]`` is the parameter that column j takes in stage s.
    """

    rows: Rows
    branching: Branching
    table: Array
    ties: Array | None = None

    @cached_property
    def shape(self) -> tuple[int, int]:
        """Problems by parameters."""
        if self.ties is None:
            return len(self.table), self.branching.n_free * self.rows.n_columns
        return 1, int(self.ties.max()) + 1

    @cached_property
    def column_of_parameter(self) -> Array:
        """The design column that each parameter multiplies."""
        columns = np.arange(self.shape[1]) % self.rows.n_columns
        if self.ties is not None:
            columns[self.ties] = np.arange(self.rows.n_columns)
        return columns

    @cached_property
    def seen(self) -> Array:
        """The codes whose rows some stage sees."""
        return np.any(self.table >= 0, axis=0)

    def part(self, problems: Array | list[int]) -> "Likelihood":
        """Some of the problems."""
        return self if self.ties is not None else replace(self, table=self.table[problems])

    def expand(self, theta: Array) -> Array:
        """Stages by vectors by columns, from parameters."""
        values = theta if self.ties is None else theta[0, self.ties]
        return values.reshape(len(values), self.branching.n_free, -1)

    def expand_matrices(self, matrices: Array) -> Array:
        """Each stage's block of the problems' covariance matrices."""
        return matrices if self.ties is None else matrices[0, self.ties[:, :, None], self.ties[:, None, :]]

    def collect(self, by_stage: Array) -> Array:
        """Derivatives in the parameters, from those in each stage's coefficients."""
        if self.ties is None:
            return by_stage.reshape(len(by_stage), -1)
        return np.bincount(self.ties.ravel(), by_stage.ravel())[None]

    def collect_grams(self, grams: Array) -> Array:
        """Matrices in the parameters, from each stage's Gram matrices for its pairs of vectors."""
        n_free, d = self.branching.n_free, self.rows.n_columns
        symmetrise(grams)
        if self.ties is not None:
            out = np.zeros((1, self.shape[1], self.shape[1]))
            np.add.at(out[0], (self.ties[:, :, None], self.ties[:, None, :]), grams)
            return out
        if n_free == 1:
            return grams
        by_stage = grams.reshape(-1, n_free * (n_free + 1) // 2, d, d)
        return np.array([block_matrix(stage, n_free) for stage in by_stage])

    def evaluate(self, theta: Array, active: Array, curved: Array) -> Evaluation:
        """The ``active`` problems at ``theta``, with the information of the ``curved`` ones among them."""
        n_curved = int(np.count_nonzero(curved))
        check_matrices(self.shape[1], "The information matrix", n_curved)
        if self.ties is not None:
            active, curved = (np.repeat(mask, len(self.table)) for mask in (active, curved))
        slots = curved.cumsum() * curved - 1
        table, seen = self.table, self.seen
        if np.count_nonzero(active) < len(active):
            table = np.where(active[:, None], table, np.int16(-1))
            seen = table.max(axis=0) >= 0
        work = _logit_pass if self.branching == LOGIT else partial(_softmax_pass, self.branching)
        value, gradient, working_weight, grams = self.rows.total(
            partial(work, table, self.expand(theta), slots), seen
        )
        if self.ties is not None:
            value, working_weight = value.sum(keepdims=True), working_weight.sum(axis=0, keepdims=True)
        return Evaluation(
            value, self.collect(gradient), working_weight, self.collect_grams(grams) if n_curved else grams
        )

    def values(self, theta: Array) -> Array:
        """Each problem's log-likelihood."""
        everyone = np.ones(len(theta), dtype=bool)
        return self.evaluate(theta, everyone, ~everyone).value

    def null_fit(self) -> Array:
        """Parameters that give every row the branches' overall frequencies, if there is an intercept."""
        coef = np.zeros((len(self.table), self.branching.n_free, self.rows.n_columns))
        coordinates = self.rows.columns.coordinates
        theta = np.zeros(self.shape)
        if coordinates.intercept is None or self.branching.reference is None:
            return theta
        weight = self.rows.totals.weight
        # The small addition keeps the start finite where a held-out fold has emptied a branch.
        totals = [(self.table == branch) @ weight for branch in range(len(self.branching.vectors))]
        logs = np.log(np.array(totals) + 1e-3 * weight[weight > 0].min())
        odds = logs[self.branching.free] - logs[self.branching.reference]
        coef[:, :, coordinates.intercept] = odds.T / coordinates.level
        if self.ties is None:
            return self.collect(coef)
        theta[0, self.ties] = coef[:, 0]
        return theta


def stages_in(block: Block, table: Array) -> Array:
    """The stages that see any of a block's rows."""
    return np.flatnonzero(table[:, block.present].max(axis=1) >= 0)


def stage_rows(block: Block, branch_of_code: Array) -> tuple[Array, Array]:
    """Each row's branch, and its weight, which is zero for a row outside the stage."""
    branch = branch_of_code[block.codes]
    return branch, block.weights * (branch >= 0)


def add_curvatures(
    block: Block, branching: Branching, at: Probabilities, branch: Array, weights: Array, grams: Array
) -> None:
    """Add a block's information to one stage's Gram matrices, one for each pair of vectors."""
    first, second = pairs(branching.n_free)
    for start in range(0, len(first), PAIRS_AT_ONCE):
        slots = np.arange(start, min(start + PAIRS_AT_ONCE, len(first)))
        curvatures = branching.curvatures(at, branch, first[slots], second[slots])
        curvatures *= weights
        add_grams(block.z, curvatures, slots, grams)


def _logit_pass(table: Array, coef: Array, slots: Array, blocks: Iterator[Block]) -> tuple[Array, ...]:
    n_stages, _, d = coef.shape
    table, coef = np.ascontiguousarray(table, dtype=np.int16), np.ascontiguousarray(coef[:, 0])
    totals = np.zeros((n_stages, 2)), np.zeros((n_stages, d)), np.zeros((slots.max() + 1, d, d))
    for block in blocks:
        if d <= _NARROW and isinstance(block.z, np.ndarray):
            add_narrow_logits(
                np.ascontiguousarray(block.z), block.codes, block.weights, table, coef, slots, totals
            )
        else:
            _add_logits(block, table, coef, slots, *totals)
    sums, gradient, grams = totals
    return sums[:, 0].copy(), gradient, sums[:, 1:].copy(), grams


def _add_logits(
    block: Block, table: Array, coef: Array, slots: Array, sums: Array, gradient: Array, grams: Array
) -> None:
    stages = stages_in(block, table)
    logits = project(block.z, coef[stages])
    curvature, its_sums = np.empty(logits.shape), np.zeros((len(stages), 2))
    logit_terms(logits, table[stages], block.codes, block.weights, curvature, its_sums)
    sums[stages] += its_sums
    gradient[stages] += combine(block.z, logits)
    if (curved := slots[stages] >= 0).any():
        add_grams(block.z, curvature if curved.all() else curvature[curved], slots[stages[curved]], grams)


def _softmax_pass(
    branching: Branching, table: Array, coef: Array, slots: Array, blocks: Iterator[Block]
) -> tuple[Array, ...]:
    n_stages, n_free, d = coef.shape
    value, gradient = np.zeros(n_stages), np.zeros(coef.shape)
    working_weight = np.zeros((n_stages, sum(branching.vectors)))
    grams = np.zeros((slots.max() + 1, n_free * (n_free + 1) // 2, d, d))
    for block in blocks:
        for stage in stages_in(block, table):
            branch, weights = stage_rows(block, table[stage])
            at = branching.probabilities(project(block.z, coef[stage]))
            value[stage] += at.log_branch[branch, np.arange(len(branch))] @ weights
            residuals = branching.residuals(at, branch)
            residuals *= weights
            gradient[stage] += combine(block.z, residuals)
            if at.within is None:
                working_weight[stage] += (at.branch * (1 - at.branch)) @ weights
            if slots[stage] >= 0:
                add_curvatures(block, branching, at, branch, weights, grams[slots[stage]])
    return value, gradient, working_weight, grams.reshape(-1, d, d)
