"""Fits random intercepts, from the plain fit: how many nodes are enough, and which variances are zero."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from covastats.arrays import Array
from covastats.intercepts import RandomIntercepts
from covastats.linalg import CholeskyFactors
from covastats.rows import Block, Columns
from covastats.solver.marginal import Integral, MarginalLikelihood
from covastats.solver.quadrature import between, chunks
from covastats.solver.solve import Solution
from covastats.structure import consecutive
from covastats.threads import single_threaded_blas

# The numbers of points that the default tries, while a grid of them has at most so many nodes.
_LADDER = (3, 5, 7, 11, 15, 21, 29, 41, 57, 81)
_MOST_NODES = 15_000
MOST_DIMENSIONS = 4
# The estimates have stopped moving when more points would move no logit by more than this,
_STILL = 1e-5
# or, where they would make a grid dearer than this, move the estimates by this many standard errors.
_DEAR_NODES, _STILL_ENOUGH = 1000, 0.01
_FIRST_SD = 0.7
_ROUGH, _TOLERANCE = 0.03, 2e-6
# A loading below this is zero, and so are all those of a fit that gains less than this on the plain one.
_ZERO, _NO_GAIN = 1e-5, 1e-8
_WHITENED_SIZE = 5.0


class Posterior(NamedTuple):
    """What some groups' rows say of their intercepts. Groups run along the last axis.

    modes        by vector: the most probable intercept
    covariances  vectors by vectors, from the curvature there
    slopes       vectors by parameters: the gradient of the mode, if it was asked for
    """

    modes: Array
    covariances: Array
    slopes: Array


@dataclass(frozen=True, eq=False)
class MixedProblem:
    """The estimate of some ``stages`` that are maximised together, on columns that each vector's basis gives.

    ``drift`` is how many standard errors more points would move it, if the default ran out of them.
    """

    stages: range
    likelihood: MarginalLikelihood
    bases: tuple[Array | None, ...]
    theta: Array
    free: Array
    loglik: float = np.nan
    converged: bool = True
    passes: int = 0
    drift: float = 0.0

    @property
    def is_loading(self) -> Array:
        """Which parameters are loadings."""
        return np.arange(len(self.theta)) >= len(self.likelihood.column_sizes)

    @cached_property
    def coefficient_places(self) -> Array:
        """Vectors by columns: the parameter behind each coefficient."""
        return np.concatenate([integral.coefficients for integral in self.likelihood.integrals])

    @property
    def coef(self) -> Array:
        """Vectors by columns, in working coordinates."""
        pairs = zip(self.theta[self.coefficient_places], self.bases, strict=True)
        return np.array([own if basis is None else basis @ own for own, basis in pairs])

    def loadings(self, dimensions: int) -> Array:
        """Vectors by so many dimensions."""
        found = np.concatenate([integral.expand(self.theta)[1] for integral in self.likelihood.integrals])
        return np.pad(found, ((0, 0), (0, dimensions - found.shape[1])))

    def stage_logliks(self) -> list[float]:
        """Each stage's log-likelihood, or NaN where their intercepts are integrated out together."""
        likelihood = self.likelihood
        if len(self.stages) == 1:
            return [self.loglik]
        if len(likelihood.integrals) == 1:
            return [np.nan] * len(self.stages)
        return [
            float(replace(likelihood, integrals=[each]).at(self.theta).value[0])
            for each in likelihood.integrals
        ]

    def posterior(self, groups: Array, *, with_slopes: bool = False) -> Posterior:
        """For groups of these codes, in order. One that never reaches a block of stages has their prior there."""
        n_vectors, integrals = len(self.bases), self.likelihood.integrals
        shapes = (), (n_vectors,), ((len(self.theta) + 1) * with_slopes,)
        modes, covariances, slopes = (np.zeros((n_vectors, *shape, len(groups))) for shape in shapes)
        for integral, own in zip(
            integrals, consecutive([len(each.loadings) for each in integrals]), strict=True
        ):
            coef, loadings = integral.expand(self.theta)
            covariances[own, own] = (loadings @ loadings.T)[..., None]
            for chunk in integral.chunks:
                _, wanted, inside = np.intersect1d(
                    groups, chunk.groups, assume_unique=True, return_indices=True
                )
                if not len(wanted):
                    continue
                at = chunk.modes(chunk.logits(coef), loadings)
                modes[own, wanted] = loadings @ at.normals[:, inside]
                covariances[own, own, wanted] = between(loadings, at.covariances[..., inside])
                if with_slopes:
                    found = chunk.intercept_slopes(loadings, at)
                    for places, each in zip((integral.coefficients, integral.loadings), found, strict=True):
                        np.add.at(slopes[own], np.s_[:, places[..., None], wanted], each[..., inside])  # type: ignore[arg-type]
        return Posterior(modes, covariances, slopes[:, :-1])

    @cached_property
    def inverse(self) -> Array:
        """The inverse of the observed information. A loading at zero has no part in it, by symmetry."""
        return self.likelihood.inverse_information(
            self.theta, self.free & ~(self.is_loading & (self.theta == 0))
        )

    def climbed(self, points: int, guide: CholeskyFactors, tolerance: float = _TOLERANCE) -> "MixedProblem":
        """The maximum by a rule of so many points, from here."""
        likelihood = self.likelihood.with_points(points)
        optimum = likelihood.climb(self.theta, self.free, guide, tolerance)
        return replace(
            self,
            likelihood=likelihood,
            theta=optimum.theta[0],
            loglik=float(optimum.value[0]),
            converged=bool(optimum.converged[0] | optimum.plateaued[0]),
            passes=self.passes + int(optimum.passes[0]),
        )

    def guide(self) -> CholeskyFactors:
        """A rough curvature here."""
        return self.likelihood.guide(self.theta, self.free)


def solve_mixed(
    rows: Block, columns: Columns, intercepts: RandomIntercepts, plain: Solution, points: Sequence[int | None]
) -> list[MixedProblem]:
    """Fit each problem to ``rows`` that have groups. A stage whose ``points`` are None takes what it needs."""
    assert rows.groups is not None
    order = np.argsort(rows.groups, kind="stable")
    build = partial(unfitted, rows, order, columns, intercepts, plain)
    with single_threaded_blas():
        return [estimate(build(stages), points[stages[0]]) for stages in intercepts.problems]


def unfitted(
    rows: Block, order: Array, columns: Columns, intercepts: RandomIntercepts, plain: Solution, stages: range
) -> MixedProblem:
    """The problem of some stages at the ``plain`` fit, where all its loadings are zero.

    The coefficients that run off in a separated stage are held where they are.
    """
    structure, vectors = intercepts.structure, intercepts.vectors(stages)
    if structure.is_separable:
        fits = [plain.problems[s] for s in stages]
        whitenings = [fit.whitening for fit in fits]
        places = np.arange(plain.coef[vectors].size).reshape(-1, len(columns.max_abs))
    else:
        fits, whitenings = list(plain.problems), [plain.problems[0].whitening] * len(stages)
        places = structure.parameter_index(columns.coordinates.intercept)
    theta = np.concatenate([fit.theta for fit in fits])
    free = np.concatenate(
        [f.free if f.separation is None else f.free & ~f.separation.diverging for f in fits]
    )
    by_vector = [whitenings[stage - stages[0]] for stage in structure.stage_of_vector[vectors]]
    sizes = np.empty(len(theta))
    sizes[places] = [
        columns.max_abs if each is None else 0 * columns.max_abs + _WHITENED_SIZE for each in by_vector
    ]

    pattern = intercepts.pattern[vectors]
    pattern = np.where(pattern >= 0, pattern - pattern[0, 0] + len(theta), -1)
    integrals = []
    for block in (block for block in intercepts.blocks if block[0] in stages):
        within = np.isin(structure.stage_of_vector[vectors], block)
        own_stages, own_whitenings = zip(
            *((structure.stages[s], whitenings[s - stages[0]]) for s in block), strict=True
        )
        groups = chunks(rows, own_stages, own_whitenings, order)
        integrals.append(Integral(groups, places[within], pattern[within, : intercepts.dimensions(block)]))
    n_loadings = pattern.max() + 1 - len(theta)
    return MixedProblem(
        stages,
        MarginalLikelihood(integrals, sizes, 1),
        tuple(None if each is None else each.basis for each in by_vector),
        np.append(theta, np.zeros(n_loadings)),
        np.append(free, np.ones(n_loadings, dtype=bool)),
        float(plain.logliks[stages].sum()),
    )


def estimate(plain: MixedProblem, points: int | None) -> MixedProblem:
    """The maximum, which is the ``plain`` fit itself unless some variance gains on that."""
    start = plain.theta.copy()
    for integral in plain.likelihood.integrals:
        start[np.diagonal(integral.loadings)] = _FIRST_SD
    problem = climb(replace(plain, theta=start), points)
    if problem.loglik <= plain.loglik + _NO_GAIN * np.sqrt(1 + abs(plain.loglik)):
        return replace(plain, likelihood=problem.likelihood, passes=problem.passes)
    return replace(
        problem, theta=np.where(problem.is_loading & (np.abs(problem.theta) < _ZERO), 0.0, problem.theta)
    )


def climb(problem: MixedProblem, points: int | None) -> MixedProblem:
    """The maximum by a rule of so many ``points``, or else by the first rule that a larger one agrees with."""
    dimensions = problem.likelihood.dimensions
    if points is None and dimensions > MOST_DIMENSIONS:
        points = 1
    ladder = [points] if points else [each for each in _LADDER if each**dimensions <= _MOST_NODES]
    if dimensions == 1 and len(ladder) > 1:  # there a few more points cost less than trying fewer
        ladder = ladder[_LADDER.index(7) :]
    problem = problem.climbed(min(ladder[0], _LADDER[0]), problem.guide(), _ROUGH)
    guide, climbed_with = problem.guide(), None
    while True:
        ladder, drift = _enough_points(problem, ladder, guide)
        if ladder[0] == climbed_with:
            return problem
        before, climbed_with = problem.theta, ladder[0]
        problem = replace(problem.climbed(climbed_with, guide), drift=drift)
        if (np.abs(problem.theta - before) * problem.likelihood.max_abs).max() < 10 * _ROUGH:
            return problem


def _enough_points(
    problem: MixedProblem, ladder: list[int], guide: CholeskyFactors
) -> tuple[list[int], float]:
    """The ``ladder`` from its first rule that is enough at this point; and the drift, if only its last is left."""
    if len(ladder) == 1:
        return ladder, 0.0
    likelihood = problem.likelihood
    coarse = likelihood.with_points(ladder[0]).at(problem.theta)
    for rung, points in enumerate(ladder[1:]):
        fine = likelihood.with_points(points).at(problem.theta)
        pull = (fine.gradient - coarse.gradient) * problem.free
        step = pull.copy()
        guide.solve(step, np.ones(1, dtype=bool))
        drift = float(np.sqrt(np.sum(step * pull)))
        is_still = np.max(np.abs(step) * likelihood.max_abs) < _STILL
        is_level = abs(fine.value - coarse.value)[0] < 2 * _STILL + 1e-8 * abs(fine.value)[0]
        if (is_still and is_level) or (points**likelihood.dimensions > _DEAR_NODES and drift < _STILL_ENOUGH):
            return ladder[rung:], 0.0
        coarse = fine
    return ladder[-1:], drift
