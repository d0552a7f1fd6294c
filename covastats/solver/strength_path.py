"""Tries strengths for leveraged heads on held-out rows, from strong to weak."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.special import stdtrit

from covastats.arrays import Array
from covastats.rows import Block, Rows
from covastats.sample.means import variance_of_mean
from covastats.solver.heads import Head, HeadFitter
from covastats.solver.likelihood import Pooled

_TOLERANCE = 0.1
# The strength per observation below which the tolerance shrinks.
_SLACK = 2e-3
# Passes between looks at the held-out rows. Overfitting shows long before a weakly held head converges.
_ROUNDS = (10, 15, 25, 50, 100)
# Gains that differ by less than this many standard errors count as the same.
_STEADY = 0.1
_WEAKEST = 0.1
_CONFIDENCE = 0.975
# In nats per observation. It keeps a gain of mere rounding, whose error is as small, from counting as clear.
_NEGLIGIBLE = 1e-7


@dataclass(frozen=True, eq=False)
class Trial:
    """A strength's held-out ``gain``: the fall in the model's log-loss per observation from the start's.

    ``moves`` holds the head that each fold gave.
    """

    strength: float
    gain: float
    std_err: float
    is_clear: bool
    moves: list[Array]


def strength_grid(weight: float) -> list[float]:
    """..., 30, 10, 3, 1, 0.3, 0.1, from about a tenth of the rows' total ``weight``."""
    grid = [float(f"{digit}e{power}") for power in range(17, -2, -1) for digit in (3, 1)]
    return [value for value in grid if _WEAKEST <= value <= max(weight / 10, 10)]


@dataclass(frozen=True, eq=False)
class StrengthPath:
    """For each fold, the ``fitters`` of its kept rows, whose start has not seen its ``held`` rows."""

    heads: Sequence[Head]
    fitters: Sequence[HeadFitter]
    held: Sequence[Rows]

    def best_trials(self) -> list[Trial]:
        """Each head's best finite strength. Each fit starts from the one before, until it plainly overfits."""
        paths: list[list[Trial]] = [[] for _ in self.heads]
        going = list(range(len(self.heads)))
        for strength in strength_grid(self.fitters[0].rows.totals.weight.sum()):
            # A strong penalty draws the copies of a vector together, so they are jittered afresh each time.
            moves = {
                s: [
                    fitter.jittered(self.heads[s], paths[s][-1].moves[fold] if paths[s] else None)
                    for fold, fitter in enumerate(self.fitters)
                ]
                for s in going
            }
            for s, trial in self._settle(strength, moves, paths).items():
                paths[s].append(trial)
            if not (going := [s for s in going if not _overfits(paths[s][-1], paths[s][:-1])]):
                break
        return [_best(path) for path in paths]

    def _settle(
        self, strength: float, moves: dict[int, list[Array]], paths: list[list[Trial]]
    ) -> dict[int, Trial]:
        """Climb in rounds, until each head has converged, or its gain is steady, or it overfits."""
        trials: dict[int, Trial] = {}
        for n_passes in _ROUNDS:
            latest, converged = self._round(strength, moves, n_passes)
            going = {}
            for s, trial, done in zip(moves, latest, converged, strict=True):
                is_steady = s in trials and abs(trial.gain - trials[s].gain) < _STEADY * trial.std_err
                if not (done or is_steady or _overfits(trial, paths[s])):
                    going[s] = trial.moves
                trials[s] = trial
            if not (moves := going):
                break
        return trials

    def _tolerance(self, strength: float) -> float:
        """Tighter where short steps may hide a long way: under a weak penalty, or with copies yet to part."""
        per_observation = strength / self.fitters[0].rows.totals.weight.sum()
        return _TOLERANCE * min(1, per_observation / _SLACK) ** 0.5 / self.heads[0].width

    def _round(
        self, strength: float, moves: dict[int, list[Array]], n_passes: int
    ) -> tuple[list[Trial], Array]:
        heads, strengths = [self.heads[s] for s in moves], np.full(len(moves), strength)
        tolerance = self._tolerance(strength)
        by_fold, sums, units = [], np.zeros((2, len(heads))), 0.0
        for fold, (fitter, held) in enumerate(zip(self.fitters, self.held, strict=True)):
            fitted = fitter.climb(
                heads, strengths, [each[fold] for each in moves.values()], tolerance, n_passes
            )
            before = np.concatenate([fitter.start[head.classes] for head in heads])
            after = np.concatenate([result.coef for result in fitted])
            its_sums, its_units = _gains(
                held, Pooled.of_stages([head.stage for head in heads]), before, after
            )
            by_fold.append(fitted)
            sums, units = sums + its_sums, units + its_units
        weight = sum(held.totals.weight.sum() for held in self.held)
        gains, squares = sums[0] / weight, np.maximum(sums[1] - sums[0] ** 2 / max(units, 1), 0)
        errors = np.sqrt(variance_of_mean(squares, weight, units))
        clear = gains > _NEGLIGIBLE + stdtrit(max(units - 1, 1), _CONFIDENCE) * errors
        trials = [
            Trial(
                strength,
                float(gains[h]),
                float(errors[h]),
                bool(clear[h]),
                [fold[h].moves for fold in by_fold],
            )
            for h in range(len(heads))
        ]
        return trials, np.all([[result.converged for result in fold] for fold in by_fold], axis=0)


def _best(path: Sequence[Trial]) -> Trial:
    """The strongest of the trials that do about as well as any; a clear gain comes first."""
    top = max(path, key=lambda trial: (trial.is_clear, trial.gain))
    return next(
        trial
        for trial in path
        if trial.is_clear == top.is_clear and trial.gain >= top.gain - _STEADY * top.std_err
    )


def _overfits(trial: Trial, earlier: Sequence[Trial]) -> bool:
    """Whether it falls short of a clear gain, or is plainly worse than the start and getting worse."""
    if not earlier:
        return False
    best = _best(earlier)
    has_fallen = trial.gain < best.gain - trial.std_err / 2
    return has_fallen and (best.is_clear or trial.gain < -3 * trial.std_err)


def _gains(held: Rows, heads: Pooled, before: Array, after: Array) -> tuple[Array, float]:
    """For each head, the sum and sum of squares of the observations' (or clusters') gains; and their number."""
    sums, parts = held.total(partial(_gain_pass, heads, before, after))
    if not parts:
        return sums, float(held.totals.nobs.sum())
    _, by_cluster = _by_group(*(np.concatenate(field, axis=-1) for field in zip(*parts, strict=True)))
    return np.array([sums[0], np.sum(by_cluster**2, axis=1)]), by_cluster.shape[1]


def _by_group(groups: Array, gains: Array) -> tuple[Array, Array]:
    distinct, codes = np.unique(groups, return_inverse=True)
    return distinct, np.array([np.bincount(codes, row) for row in gains])


def _gain_pass(
    heads: Pooled, before: Array, after: Array, blocks: Iterator[Block]
) -> tuple[Array, list[tuple[Array, Array]]]:
    sums, parts = np.zeros((2, len(heads.sizes))), []
    for block in blocks:
        old, new = heads.terms(before, block), heads.terms(after, block)
        gains = np.zeros((len(heads.sizes), len(block.codes)))
        gains[new.stages] = (new.loglik - old.loglik) * block.weights
        sums[0] += gains.sum(axis=1)
        sums[1] += np.sum(gains**2 / (1 if block.counts is None else block.counts), axis=1)
        if block.groups is not None:
            parts.append(_by_group(block.groups, gains))
    return sums, parts
