"""The problems of a fit, climbed again under linear constraints, as tests and profiles need.

A problem is a stage, or all of them if they share slopes.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from covastats.arrays import Array
from covastats.errors import ConvergenceWarning, warn
from covastats.inference.fit import Fit
from covastats.linalg import CholeskyFactors, nonzero
from covastats.rows import Rows
from covastats.solver.aliasing import Rank, find_ranks
from covastats.solver.likelihood import Evaluation, Likelihood, batches
from covastats.solver.objective import Objective, Penalty
from covastats.solver.optimiser import TOLERANCE, Maximand, Optimum, maximise
from covastats.solver.solve import MaximumLikelihood, parameters_of
from covastats.solver.whitening import whitened

# Constrained problems climb together, up to this many and this many entries of their information.
_MOST_AT_ONCE, _MOST_ENTRIES = 64, 4_000_000


@dataclass(frozen=True, eq=False)
class FittedProblem:
    """One problem at its estimate ``theta``. Its ``rank`` describes one of its vectors.

    It is ``unbounded`` if it was left at the supremum of a separated likelihood.
    """

    stages: range
    likelihood: Likelihood
    theta: Array
    rank: Rank
    penalty: Penalty
    unbounded: bool
    completely_separated: bool

    @property
    def is_penalised(self) -> bool:
        """Whether its objective is more than the likelihood."""
        return not isinstance(self.penalty, MaximumLikelihood)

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
        return self.likelihood.layout.expand(np.arange(len(self.theta))[None]).ravel()

    @cached_property
    def scale(self) -> Array:
        """The size of each parameter's column."""
        return nonzero(self.likelihood.max_abs)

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
        if self.likelihood.layout.is_tied:
            return 1
        return int(np.clip(_MOST_ENTRIES // len(self.theta) ** 2, 1, _MOST_AT_ONCE))

    @cached_property
    def _loadings(self) -> Array:
        """The design's columns, aliased ones included, as combinations of the orthonormal ones."""
        assert self.rank.whitening is not None
        basis = self.rank.whitening.directions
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
        if self.rank.whitening is None:
            same = np.eye(len(self.theta))
            return self, same, same
        turn = np.linalg.qr(self._loadings[:, self.rank.estimated if columns is None else columns])[0]
        basis, each = self.rank.whitening.directions @ turn, np.eye(self.n_vectors)
        into, width = np.kron(each, turn.T @ self._loadings), basis.shape[1]
        problem = replace(
            self,
            likelihood=Likelihood.of(
                whitened(self.likelihood.rows, self.rank.whitening, turn),
                self.likelihood.branching,
                self.likelihood.table,
            ),
            theta=into @ self.theta,
            penalty=self.penalty.in_basis(basis),
            rank=Rank.full(np.ones(width, dtype=bool)),
        )
        return problem, into, np.kron(each, basis)


def fitted_problems(fit: Fit, rows: Rows) -> list[FittedProblem]:
    """The problems of a fit without a ridge, in order."""
    structure, found = fit.structure, {}
    for batch in batches(rows, structure):
        ranks = find_ranks(batch.likelihood, structure.allowed[batch.stages])
        thetas = parameters_of(fit.solution, batch)
        for place, (index, rank, theta) in enumerate(zip(batch.problems, ranks, thetas, strict=True)):
            stages = structure.problems[index]
            own = [fit.solution.fits[s] for s in stages]
            found[index] = FittedProblem(
                stages,
                batch.likelihood.part([place]),
                theta,
                # Constraints turn the whitened columns, which would untie shared slopes.
                rank if len(stages) == 1 else replace(rank, whitening=None),
                penalty=fit.estimators[own[0].estimator],
                unbounded=any(each.infinite_directions is not None for each in own),
                completely_separated=own[0].separation == "complete",
            )
    return [found[index] for index in sorted(found)]


def objective(problems: Sequence[FittedProblem], penalised: Array | None = None) -> Objective:
    """What like problems maximise, as one batch. Any penalty covers the ``penalised`` parameters."""
    table = np.concatenate([problem.likelihood.table for problem in problems])
    likelihood = replace(problems[0].likelihood, table=table)
    if not problems[0].is_penalised:
        return Objective(likelihood)
    estimated = np.array([problem.estimated for problem in problems]) if penalised is None else penalised
    return Objective(likelihood, (problems[0].penalty.covering(estimated),))


def reclimb(
    problems: Sequence[FittedProblem], goal: Maximand, start: Array, free: Array, guide: CholeskyFactors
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


@dataclass(frozen=True, eq=False)
class Reparameterised:
    """The sum of the ``parts``, each at theta = M phi, with M from its ``maps`` (problems by theta by phi)."""

    parts: Sequence[Maximand]
    maps: Sequence[Array]

    @cached_property
    def max_abs(self) -> Array:
        """The most that each new parameter moves a logit through any one old parameter."""
        return np.max(
            [(np.abs(m) * part.max_abs[:, None]).max(axis=1) for part, m in self._pairs],
            axis=0,
        )

    @property
    def curvature_cost(self) -> float:
        """That of the dearest part."""
        return max(part.curvature_cost for part in self.parts)

    @property
    def curvature_is_exact(self) -> bool:
        """Whether every part's is."""
        return all(part.curvature_is_exact for part in self.parts)

    @cached_property
    def _pairs(self) -> list[tuple[Maximand, Array]]:
        return list(zip(self.parts, self.maps, strict=True))

    def evaluate(self, theta: Array, active: Array, curved: Array) -> Evaluation:
        """See ``Likelihood.evaluate``."""
        n, p = theta.shape
        value, gradient, working_weight = np.zeros(n), np.zeros((n, p)), np.zeros((n, 1))
        curvature = np.zeros((np.count_nonzero(curved), p, p))
        for part, m in self._pairs:
            at = part.evaluate((m @ theta[:, :, None])[:, :, 0], active, curved)
            value += at.value
            gradient += (at.gradient[:, None] @ m)[:, 0]
            working_weight += at.working_weight.mean(axis=1, keepdims=True)
            if curved.any():
                curvature += m[curved].mT @ at.curvature @ m[curved]
        return Evaluation(value, gradient, working_weight, curvature)

    def precondition(self, gradient: Array, working_weight: Array, problems: Array) -> Array:
        """Solve as if the columns were orthogonal, and everywhere as large as their max_abs."""
        return gradient / np.maximum(working_weight * self.max_abs[problems] ** 2, 1e-300)
