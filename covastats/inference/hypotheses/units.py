"""A fit as the problems that were maximised apart: each stage, or all of them if they share slopes.

Tests and profiles climb these again under constraints.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from covastats.arrays import Array
from covastats.errors import ConvergenceWarning, warn
from covastats.inference.fit import Fit, sizes
from covastats.linalg import CholeskyFactors
from covastats.rows import Rows
from covastats.solver.aliasing import Rank, find_ranks, rebased, tied_rank
from covastats.solver.firth import Firth
from covastats.solver.likelihood import Likelihood
from covastats.solver.objective import Penalised
from covastats.solver.optimiser import TOLERANCE, Objective, Optimum, maximise
from covastats.solver.stage import LOGIT

# Constrained problems climb together, up to this many and this many entries of their information.
_MOST_AT_ONCE, _MOST_ENTRIES = 64, 4_000_000


@dataclass(frozen=True, eq=False)
class FittedProblem:
    """One problem at its estimate ``theta``. Its ``rank`` describes one of its vectors.

    It is ``unbounded`` if it was left at the supremum of a separated likelihood.
    """

    stages: tuple[int, ...]
    likelihood: Likelihood
    theta: Array
    rank: Rank
    firth: bool
    unbounded: bool

    @property
    def n_vectors(self) -> int:
        """The number of coefficient vectors in ``theta``."""
        return self.likelihood.branching.n_free

    @cached_property
    def estimated(self) -> Array:
        """The parameters that are neither aliased nor outside the stage's formula."""
        return np.tile(self.rank.estimated, self.n_vectors)

    @cached_property
    def parameters(self) -> Array:
        """The parameter behind each coefficient, with the stages' vectors end to end."""
        return self.likelihood.expand(np.arange(len(self.theta))[None]).ravel()

    @cached_property
    def scale(self) -> Array:
        """The size of each parameter's column."""
        return sizes(self.likelihood.rows.columns.max_abs)[self.likelihood.column_of_parameter]

    @cached_property
    def anchor(self) -> Array:
        """The centre of the quadratic approximation that starts a climb. At infinity there is none."""
        return np.zeros(len(self.theta)) if self.unbounded else self.theta

    @cached_property
    def information(self) -> Array:
        """The information at the ``anchor``."""
        one = np.ones(1, dtype=bool)
        return self.likelihood.evaluate(self.anchor[None], one, one).curvature[0]

    @cached_property
    def top(self) -> float:
        """The objective at the estimate."""
        one = np.ones(1, dtype=bool)
        return float(objective([self]).evaluate(self.theta[None], one, ~one).value[0])

    @cached_property
    def weight(self) -> float:
        """The total weight of the rows."""
        return float(((self.likelihood.table >= 0) @ self.likelihood.rows.totals.weight).sum())

    @property
    def batch_size(self) -> int:
        """How many problems like this one should share their passes."""
        if self.likelihood.ties is not None:
            return 1
        return int(np.clip(_MOST_ENTRIES // len(self.theta) ** 2, 1, _MOST_AT_ONCE))

    @cached_property
    def _loadings(self) -> Array:
        """The design's columns, aliased ones included, as combinations of the orthonormal ones."""
        basis = self.rank.basis
        assert basis is not None
        scale = self.scale[: len(basis)]
        directions = np.column_stack([basis, self.rank.null_space.T]) * scale[:, None]
        used = directions.any(axis=1)
        loadings = np.zeros(basis.T.shape)
        loadings[:, used] = np.linalg.inv(directions[used])[: len(loadings)] * scale[used]
        return loadings

    def conditioned(self, columns: Array | None = None) -> tuple["FittedProblem", Array, Array]:
        """The problem in coordinates that keep their digits, and the maps of parameters into them and back.

        Nearly collinear ``columns`` are replaced, in that order, by orthonormal ones.
        """
        if self.rank.basis is None:
            same = np.eye(len(self.theta))
            return self, same, same
        turn = np.linalg.qr(self._loadings[:, self.rank.estimated if columns is None else columns])[0]
        basis, each = self.rank.basis @ turn, np.eye(self.n_vectors)
        into, width = np.kron(each, turn.T @ self._loadings), basis.shape[1]
        problem = replace(
            self,
            likelihood=replace(self.likelihood, rows=rebased(self.likelihood.rows, basis, self.weight**-0.5)),
            theta=into @ self.theta,
            rank=Rank(np.ones(width, dtype=bool), np.empty((0, width))),
        )
        return problem, into, np.kron(each, basis)


def fitted_problems(fit: Fit, rows: Rows) -> list[FittedProblem]:
    """The problems of a fit without a ridge."""
    problem, fits = fit.problem, fit.solution.fits
    ties = problem.ties(fit.columns.coordinates.intercept)
    if ties is not None:
        likelihood = Likelihood(rows, LOGIT, problem.table, ties)
        rank = tied_rank(likelihood, likelihood.collect(problem.allowed.astype(float))[0] > 0)
        theta = np.zeros(likelihood.shape[1])
        theta[ties] = fit.solution.coef
        unbounded = any(each.infinite_directions is not None for each in fits)
        return [
            FittedProblem(
                tuple(range(len(fits))), likelihood, theta, rank, fits[0].estimator == "firth", unbounded
            )
        ]
    ranks = find_ranks(rows, problem.table >= 0, problem.allowed)
    return [
        FittedProblem(
            (s,),
            Likelihood(rows, stage.branching, problem.table[[s]]),
            each.coef.ravel(),
            rank,
            each.estimator == "firth",
            each.infinite_directions is not None,
        )
        for s, (stage, each, rank) in enumerate(zip(problem.stages, fits, ranks, strict=True))
    ]


def objective(problems: Sequence[FittedProblem], penalised: Array | None = None) -> Objective:
    """What like problems maximise, as one batch. Firth's penalty covers the ``penalised`` parameters."""
    likelihood = replace(
        problems[0].likelihood, table=np.concatenate([problem.likelihood.table for problem in problems])
    )
    if not problems[0].firth:
        return Penalised(likelihood)
    return Firth(
        likelihood, np.array([problem.estimated for problem in problems]) if penalised is None else penalised
    )


def reclimb(
    problems: Sequence[FittedProblem], goal: Objective, start: Array, free: Array, guide: CholeskyFactors
) -> Optimum:
    """Maximise for the value, which is then good to about 1e-9, or NaN if the climb failed.

    That needs no exact curvature, except to tell a supremum from slow progress.
    """
    tolerance = max(3e-5 / np.sqrt(max(10.0, *(problem.weight for problem in problems))), TOLERANCE)
    optimum = maximise(
        goal,
        start,
        free,
        guide=CholeskyFactors(guide.lower.copy(), guide.pivots.copy()),
        end_exact=any(problem.unbounded for problem in problems),
        tolerance=tolerance,
    )
    if (failed := ~(optimum.converged | optimum.plateaued)).any():
        warn("A constrained fit did not converge, so what depends on it is NaN.", ConvergenceWarning)
        optimum.value[failed] = np.nan
    return optimum
