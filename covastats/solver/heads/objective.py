"""Leveraged heads, as an objective for the optimiser.

A head's vectors are b = centre + move W'. The centre is the Softmax start, and the columns of W are
orthonormal over the rows, so |move|^2 is the mean square change of a logit, whatever the units of the
design. A head maximises its branch log-likelihood less (strength / 2) |move|^2, summed over its vectors.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial

import numpy as np
from scipy.linalg import solve_triangular

from covastats.arrays import Array
from covastats.kernels.likelihood import head_terms
from covastats.linalg import combine, project
from covastats.rows import Block, Rows, pooled_gram
from covastats.solver.aliasing import conditioning_basis, rebased
from covastats.solver.likelihood import Evaluation, stages_in
from covastats.solver.objective import Ridge
from covastats.solver.stage import Stage

# Keeps the metric positive where a very weak ridge is all that tells columns apart.
_JITTER = 1e-12
_PASSES_PER_REFRESH = 25


@dataclass(frozen=True, eq=False)
class Whitening:
    """A ``basis`` W (columns by directions), and the ``dual`` that takes coefficients b to a with b = a W'."""

    basis: Array
    dual: Array

    @classmethod
    def of(cls, rows: Rows, estimated: Array, ridge: Ridge | None) -> "Whitening":
        """Directions in the ``estimated`` columns, orthonormal in the mean. A ``ridge`` counts as further rows.

        Gram-Schmidt with the intercept first gives the same directions after any shift or rescaling.
        """
        first = None if ridge else conditioning_basis(rows, estimated)
        source = rows if first is None else rebased(rows, first)
        first = np.eye(rows.n_columns) if first is None else first
        gram = pooled_gram(source, np.ones(len(rows.totals.rows), dtype=bool))
        if ridge is not None:
            gram = gram + ridge.strength * ridge.matrix
        order = np.argsort(np.arange(len(gram)) != rows.columns.coordinates.intercept, kind="stable")
        order = order[estimated[order]]
        metric = gram[np.ix_(order, order)] / rows.totals.weight.sum()
        lower = np.linalg.cholesky(metric + np.diag(_JITTER * np.diagonal(metric)))
        basis = solve_triangular(lower, first.T[order], lower=True).T
        return cls(basis, solve_triangular(first, np.eye(len(gram))[:, order] @ lower, trans="T"))


@dataclass(frozen=True, eq=False)
class Heads:
    """Heads evaluated side by side, with their vectors end to end.

    ``table`` is heads by codes, ``sizes`` counts each head's vectors, and ``sides`` gives each vector's branch.
    """

    table: Array
    sizes: Array
    sides: Array

    @classmethod
    def of(cls, stages: Sequence[Stage]) -> "Heads":
        """The heads of some stages."""
        return cls(
            np.array([stage.branch_of_code for stage in stages], dtype=np.int16),
            np.array([stage.branching.n_free for stage in stages]),
            np.concatenate([stage.branching.branch_of_free for stage in stages]).astype(float),
        )

    def terms(self, coef: Array, block: Block) -> "_Terms":
        """The likelihood of a block, in the heads that see any of it."""
        heads = stages_in(block, self.table)
        seen = np.zeros(len(self.sizes), dtype=bool)
        seen[heads] = True
        vectors = np.repeat(seen, self.sizes)
        starts = np.concatenate([[0], np.cumsum(self.sizes[heads])])
        logits, loglik = project(block.z, coef[vectors]), np.empty((len(heads), len(block.codes)))
        head_terms(logits, starts, self.sides[vectors], self.table[heads], block.codes, block.weights, loglik)
        return _Terms(heads, vectors, starts, loglik, logits)

    def logliks(self, rows: Rows, coef: Array) -> Array:
        """Each head's log-likelihood."""
        return rows.total(partial(_loglik_pass, self, coef))[0]


@dataclass(frozen=True, eq=False)
class _Terms:
    heads: Array
    vectors: Array
    starts: Array
    loglik: Array
    residuals: Array


def _loglik_pass(heads: Heads, coef: Array, blocks: Iterator[Block]) -> tuple[Array]:
    value = np.zeros(len(heads.sizes))
    for block in blocks:
        terms = heads.terms(coef, block)
        value[terms.heads] += terms.loglik @ block.weights
    return (value,)


def _score_pass(heads: Heads, coef: Array, size: int, blocks: Iterator[Block]) -> tuple[Array, ...]:
    """Log-likelihoods, scores and, unless ``size`` is 0, each head's working_weight padded to that size."""
    n_heads = len(heads.sizes)
    value, gradient, working_weight = np.zeros(n_heads), np.zeros(coef.shape), np.zeros((n_heads, size, size))
    for block in blocks:
        terms = heads.terms(coef, block)
        value[terms.heads] += terms.loglik @ block.weights
        gradient[terms.vectors] += combine(block.z, terms.residuals)
        if size:
            parts = np.split(terms.residuals / np.sqrt(block.weights), terms.starts[1:-1])
            for head, part in zip(terms.heads, parts, strict=True):
                working_weight[head, : len(part), : len(part)] += part @ part.T
    return value, gradient, working_weight


@dataclass(eq=False)
class HeadObjective:
    """One problem for each head, whose parameters are its moves, padded to the size of the largest.

    ``centre`` is heads by vectors by columns, padded likewise. The loss is not convex, so its Hessian is
    no guide. Steps are shaped by its working_weight, the sum of w r r' over the rows' residuals r: one
    combination of a head's vectors acts as a logit, and is far stiffer than the others.
    """

    rows: Rows
    stages: Sequence[Stage]
    centre: Array
    basis: Array
    strength: Array
    on_pass: Callable[[], object]
    curvature_cost: float = np.inf
    curvature_is_exact: bool = True
    _passes: int = field(default=0, init=False)
    _inverse: Array = field(init=False)

    @cached_property
    def _heads(self) -> Heads:
        return Heads.of(self.stages)

    @cached_property
    def real(self) -> Array:
        """Heads by vectors: which are not padding."""
        return np.arange(self.centre.shape[1]) < self._heads.sizes[:, None]

    @cached_property
    def max_abs(self) -> Array:
        """A row's typical length in whitened coordinates, so that a step's size bounds its effect on a logit."""
        return np.array(np.sqrt(self.basis.shape[1]))

    def coef(self, theta: Array) -> Array:
        """Heads by vectors by columns, from the moves."""
        return self.centre + theta.reshape(*self.real.shape, -1) @ self.basis.T

    def evaluate(self, theta: Array, active: Array, curved: Array) -> Evaluation:
        """The ``active`` heads at ``theta``."""
        real, heads = self.real & active[:, None], self._heads
        moves = theta.reshape(*real.shape, -1)
        part = Heads(heads.table[active], heads.sizes[active], heads.sides[real[self.real]])
        coef = self.centre[real] + moves[real] @ self.basis.T
        size = 0 if self._passes % _PASSES_PER_REFRESH else real.shape[1]
        seen = np.any(part.table >= 0, axis=0)
        loglik, score, working_weight = self.rows.total(partial(_score_pass, part, coef, size), seen)
        if size:
            self._invert(working_weight, active)
        self._passes += 1
        self.on_pass()
        value, gradient = -self.strength * np.vecdot(theta, theta) / 2, -self.strength[:, None, None] * moves
        value[active] += loglik
        gradient[real] += score @ self.basis
        return Evaluation(value, gradient.reshape(theta.shape), np.empty((len(theta), 0)), np.empty(0))

    def _invert(self, working_weight: Array, active: Array) -> None:
        # Moving all the vectors alike changes nothing, so at strength 0 the matrix needs a floor.
        floor = 1e-4 * np.trace(working_weight, axis1=1, axis2=2) + 1e-12
        ridge = (self.strength[active] + floor)[:, None, None] * np.eye(working_weight.shape[1])
        self._inverse = np.zeros((len(active), *working_weight.shape[1:]))
        self._inverse[active] = np.linalg.inv(working_weight + ridge)

    def precondition(self, gradient: Array, working_weight: Array, problems: Array) -> Array:
        """Solve as if every row had the same curvature in its logits."""
        by_vector = gradient.reshape(len(gradient), self.centre.shape[1], -1)
        return (self._inverse[problems] @ by_vector).reshape(gradient.shape)
