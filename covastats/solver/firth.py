"""Firth's penalised likelihood: the log-likelihood plus half the log-determinant of the information.

With S the covariance of a row's logits and p their probabilities, the penalty's derivative in logit a is
p_a (S_aa - sum_b p_b S_bb - 2 (S p)_a + 2 p'S p) / 2, which for a logit is p (1 - p) (1/2 - p) S.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from covastats.arrays import Array
from covastats.linalg import cholesky, combine, inverse, logit_covariances, project
from covastats.rows import Block, Rows
from covastats.solver.likelihood import Evaluation, Likelihood, stage_rows, stages_in
from covastats.solver.objective import Penalised, Ridge
from covastats.solver.optimiser import MOST_PASSES, Objective, Optimum, maximise
from covastats.solver.outliers import ordinary_max_abs
from covastats.solver.stage import Branching

# With fewer observations than this, the likelihood cannot gain enough in one step to hide a rare column's loss.
_HEAVY = 500.0
# A ridge that stops a separating column near a logit of 4, and hardly moves one that the data determine.
_SETTLING = 0.01
_NEGLIGIBLE_GAIN = 1e-6
# Several times what a climb needs even under complete separation.
_PASSES, _PASSES_PER_PARAMETER = 300, 3


@dataclass(frozen=True, eq=False)
class Firth:
    """The objective, with the information of the ``estimated`` parameters in the penalty.

    A test or a profile holds some of those parameters still, and keeps them in the penalty.
    """

    likelihood: Likelihood
    estimated: Array
    curvature_cost: float = field(default=1.0, init=False)
    curvature_is_exact: bool = field(default=False, init=False)

    @property
    def max_abs(self) -> Array:
        """The largest size of each parameter's column."""
        return self.likelihood.rows.columns.max_abs[self.likelihood.column_of_parameter]

    def evaluate(self, theta: Array, active: Array, curved: Array) -> Evaluation:
        """See ``Likelihood.evaluate``. The curvature is the likelihood's own, and is always computed."""
        value, gradient, working_weight, information = self.likelihood.evaluate(theta, active, active)
        part, estimated = self.likelihood.part(active), self.estimated[active]
        factors = cholesky(information, estimated)
        covariance = np.array([inverse(*pair) for pair in zip(factors.lower, estimated, strict=True)])
        work = partial(
            _adjustment_pass,
            part.branching,
            part.table,
            part.expand(theta[active]),
            part.expand_matrices(covariance),
        )
        value[active] += factors.log_determinants() / 2
        gradient[active] += part.collect(part.rows.total(work, part.seen)[0])
        return Evaluation(value, gradient, working_weight, information[curved[active]])

    def climb(self, start: Array) -> Optimum:
        """Maximise, and check the stop: where information has vanished, steps can be short far from the top."""
        most = min(_PASSES + _PASSES_PER_PARAMETER * start.shape[1], MOST_PASSES)
        optimum = maximise(self, start, self.estimated, max_passes=most)
        everyone = np.ones(len(start), dtype=bool)
        at = self.evaluate(optimum.theta, everyone, everyone)
        gradient = at.gradient * self.estimated
        cholesky(at.curvature, self.estimated).solve(step := gradient.copy(), everyone)
        at_top = np.vecdot(step, gradient) < _NEGLIGIBLE_GAIN
        return replace(optimum, converged=optimum.converged & at_top, plateaued=optimum.plateaued & at_top)

    def precondition(self, gradient: Array, working_weight: Array, problems: Array) -> Array:
        """The likelihood's own rough curvature."""
        return Penalised(self.likelihood).precondition(gradient, working_weight, problems)


def stabilised(likelihood: Likelihood, centre: Array) -> Penalised:
    """The likelihood under a light ridge, whose curvature never vanishes.

    Even that would drag a heavy-tailed column far, so the ``centre`` should hold what is already known.
    """
    return Penalised(likelihood, (Ridge(ordinary_max_abs(likelihood.rows) ** 2, _SETTLING, centre),))


def settled(steady: Objective, rows: Rows, start: Array, free: Array) -> Array:
    """A start from which Firth's objective is safe to climb: the top of its ``stabilised`` likelihood.

    Far from the top, what a step gains on most rows hides what it loses on a rare column's few. That
    coefficient is then thrown out to where its information vanishes, and the penalty cannot be computed.
    """
    if rows.totals.weight.sum() < _HEAVY:
        return start
    return maximise(steady, start, free, end_exact=False, tolerance=1e-3).theta


def _adjustment_pass(
    branching: Branching, table: Array, coef: Array, covariances: Array, blocks: Iterator[Block]
) -> tuple[Array]:
    adjustment = np.zeros(coef.shape)
    for block in blocks:
        for stage in stages_in(block, table):
            _, weights = stage_rows(block, table[stage])
            prob = branching.probabilities(project(block.z, coef[stage])).vector
            spread = logit_covariances(block.z, covariances[stage])
            terms = np.einsum("aai->ai", spread) - 2 * np.einsum("abi,bi->ai", spread, prob)
            terms -= (prob * terms).sum(axis=0)
            adjustment[stage] += combine(block.z, prob * terms * (weights / 2))
    return (adjustment,)
