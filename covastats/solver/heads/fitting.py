"""Fits leveraged heads about a Softmax start."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from covastats.arrays import Array
from covastats.rows import Rows
from covastats.solver.heads.objective import HeadObjective, Heads, Whitening
from covastats.solver.optimiser import TOLERANCE, maximise
from covastats.solver.stage import Stage

_HEADS_AT_ONCE = 16
_MOST_PASSES = 2000
# Each further digit takes a head some fifteen passes. Where a pass costs this many multiplications, heads stop
# at a step that moves logits by a small fraction of their standard errors.
_DEAR_PASS = 1e8
_DEAR_TOLERANCE = 2e-3
_UNIDENTIFIED_TOLERANCE = 5e-2
# The root mean square change of a logit that sets the copies of a class's vector apart.
_NOISE = 0.2


@dataclass(frozen=True, eq=False)
class Head:
    """A stage, and the class of each of its vectors. A class has ``width`` of them."""

    stage: Stage
    classes: Array
    width: int


class HeadFit(NamedTuple):
    """Where a head ended: its vectors by columns, and the same as whitened moves from the start."""

    coef: Array
    moves: Array
    loglik: float
    penalized_loglik: float
    converged: bool
    passes: int


@dataclass(frozen=True, eq=False)
class HeadFitter:
    """What heads are fitted on: ``rows``, and the ``start`` that Softmax found on them (classes by columns).

    ``on_pass`` is called after each pass over the rows.
    """

    rows: Rows
    start: Array
    whitening: Whitening
    seed: int
    on_pass: Callable[[], object]

    def fit(self, heads: Sequence[Head], strengths: Array, moves: Sequence[Array]) -> list[HeadFit]:
        """Each head at an optimum near its ``moves``; at infinite strength, at the start."""
        finite = np.flatnonzero(strengths < np.inf).tolist()
        some, warm = [heads[s] for s in finite], [moves[s] for s in finite]
        fitted = self.climb(some, strengths[finite], warm, self._tolerance(some), _MOST_PASSES)
        found = dict(zip(finite, fitted, strict=True))
        if staying := [s for s in range(len(heads)) if s not in found]:
            centres = [self.start[heads[s].classes] for s in staying]
            logliks = Heads.of([heads[s].stage for s in staying]).logliks(self.rows, np.concatenate(centres))
            for s, centre, loglik in zip(staying, centres, logliks.tolist(), strict=True):
                found[s] = HeadFit(centre, np.zeros(moves[s].shape), loglik, loglik, True, 1)
        return [found[s] for s in range(len(heads))]

    def _tolerance(self, heads: Sequence[Head]) -> float:
        sizes = self.rows.totals.rows
        logits = sum(len(head.classes) * sizes[head.stage.branch_of_code >= 0].sum() for head in heads)
        if logits * self.rows.n_columns < _DEAR_PASS:
            return TOLERANCE
        return _DEAR_TOLERANCE if heads[0].width == 1 else _UNIDENTIFIED_TOLERANCE

    def climb(
        self,
        heads: Sequence[Head],
        strengths: Array,
        moves: Sequence[Array],
        tolerance: float,
        max_passes: int,
    ) -> list[HeadFit]:
        """Improve each head at its finite strength. Heads of like size share their passes."""
        found: dict[int, HeadFit] = {}
        by_size = np.argsort([len(head.classes) for head in heads], kind="stable").tolist()
        for first in range(0, len(heads), _HEADS_AT_ONCE):
            batch = by_size[first : first + _HEADS_AT_ONCE]
            centre = _padded([self.start[heads[s].classes] for s in batch])
            stages, basis = [heads[s].stage for s in batch], self.whitening.basis
            objective = HeadObjective(self.rows, stages, centre, basis, strengths[batch], self.on_pass)
            fitted = _climb(objective, _padded([moves[s] for s in batch]), tolerance, max_passes)
            found.update(zip(batch, fitted, strict=True))
        return [found[s] for s in range(len(heads))]

    def parted(self, head: Head, moves: Array | None = None) -> Array:
        """The ``moves`` (by default none), with noise on any class whose copies all but coincide.

        Identical copies would stay so. The noise leaves their mean alone, and so is zero at width 1.
        """
        shape = len(head.classes) // head.width, head.width, len(self._signs)
        copies = np.zeros(shape) if moves is None else moves.reshape(shape)
        draws = np.random.default_rng([self.seed, shape[0]]).normal(0, _NOISE / np.sqrt(shape[2]), shape)
        noise = (draws - draws.mean(axis=1, keepdims=True)) * self._signs
        close = copies.var(axis=1).sum(axis=1) < _NOISE**2
        return (copies + noise * close[:, None, None]).reshape(-1, shape[2])

    @cached_property
    def _signs(self) -> Array:
        """Orients the whitened directions by the start, so that negating a column changes nothing."""
        whitened = (self.start[-1] - self.start[0]) @ self.whitening.dual
        return np.where(whitened < 0, -1.0, 1.0)


def _padded(matrices: Sequence[Array]) -> Array:
    out = np.zeros((len(matrices), max(map(len, matrices)), matrices[0].shape[1]))
    for slot, matrix in zip(out, matrices, strict=True):
        slot[: len(matrix)] = matrix
    return out


def _climb(objective: HeadObjective, moves: Array, tolerance: float, max_passes: int) -> list[HeadFit]:
    theta = moves.reshape(len(moves), -1)
    free = np.ones(theta.shape, dtype=bool)
    optimum = maximise(objective, theta, free, end_exact=False, tolerance=tolerance, max_passes=max_passes)
    coef, moves = objective.coef(optimum.theta), optimum.theta.reshape(moves.shape)
    logliks = optimum.value + objective.strength * np.vecdot(optimum.theta, optimum.theta) / 2
    done = optimum.converged | optimum.plateaued
    return [
        HeadFit(
            coef[s, real],
            moves[s, real],
            float(logliks[s]),
            float(optimum.value[s]),
            bool(done[s]),
            int(optimum.passes[s]),
        )
        for s, real in enumerate(objective.real)
    ]
