"""The estimators of a batch of problems: maximum likelihood, its limit under separation, Firth and ridge."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Literal, TypeAlias

import numpy as np

from covastats.arrays import Array
from covastats.errors import DataError
from covastats.linalg import inverse
from covastats.rows import pilot_sample
from covastats.solver.firth import Firth, settled, stabilised
from covastats.solver.firth_limit import check_firth_work
from covastats.solver.likelihood import Likelihood
from covastats.solver.objective import Penalised, Ridge
from covastats.solver.optimiser import LARGE_TOLERANCE, MOST_PASSES, TOLERANCE, Optimum, maximise
from covastats.solver.outliers import capped, ordinary_max_abs, plateau
from covastats.solver.separation import Separation, find_separation, is_certainly_finite

Method: TypeAlias = Literal["auto", "ml", "firth"]

# Information that costs more than this many passes waits until errors are asked for.
_COSTLY = 30.0
_PASSES_BEFORE_CHECK = 300
# A ridge fit so wide that no Newton step will ever polish it stops here, within about 1e-12 of its objective.
_WIDE, _WIDE_TOLERANCE = 80.0, 1e-6
# An optimum whose information has a smaller pivot than this may be a point on the way to infinity.
_SOUND_PIVOT = 1e-9
# Problems up to this many multiplications a pass try Firth from a second start.
_AFFORDS_RESTART = 1e7


@dataclass(frozen=True, eq=False)
class ProblemFit:
    """One problem's answer. ``inverse`` is that of the (penalised) information, or None if it was put off.

    With a ``basis``, see ``StageFit``.
    """

    theta: Array
    estimator: str
    loglik: float
    converged: bool
    passes: int
    inverse: Array | None
    separation: Separation | None = None
    penalized_loglik: float | None = None
    basis: Array | None = None


def climb(
    objective: Penalised,
    free: Array,
    start: Array | None = None,
    *,
    end_exact: bool = True,
    tolerance: float = TOLERANCE,
    max_passes: int = MOST_PASSES,
) -> Optimum:
    """Maximise, with a first climb on the pilot sample to supply the start and the curvature."""
    warm = start is not None
    start = objective.likelihood.null_fit() * free if start is None else start
    steered = objective.on_sample(start)
    if steered is None:
        return maximise(
            objective, start, free, end_exact=end_exact, tolerance=tolerance, max_passes=max_passes
        )
    # The sample's curvature pays only if it costs less than a few passes over all the rows.
    share = steered.likelihood.rows.totals.rows.sum() / objective.likelihood.rows.totals.rows.sum()
    guided = steered.curvature_cost * share < 10
    rough = maximise(
        steered, start, free, end_exact=guided, tolerance=np.inf if warm else 0.05, max_passes=50
    )
    guide = rough.factors if rough.exact.all() else None
    if end_exact:
        # The information feels an error in the coefficients less, the more columns it is spread over.
        tolerance = max(tolerance, min(LARGE_TOLERANCE, TOLERANCE * objective.likelihood.rows.n_columns / 7))
    start = start if warm else rough.theta
    return maximise(
        objective, start, free, guide=guide, end_exact=end_exact, tolerance=tolerance, max_passes=max_passes
    )


def _estimates(optimum: Optimum, free: Array, estimator: str, logliks: Array) -> list[ProblemFit]:
    return [
        ProblemFit(
            optimum.theta[s],
            estimator,
            float(logliks[s]),
            bool(optimum.converged[s] | optimum.plateaued[s]),
            int(optimum.passes[s]),
            inverse(optimum.factors.lower[s], free[s]) if optimum.factors and optimum.exact[s] else None,
            penalized_loglik=None if estimator == "ml" else float(optimum.value[s]),
        )
        for s in range(len(free))
    ]


def ridge_estimates(
    likelihood: Likelihood, free: Array, ridge: Ridge, start: Array | None = None
) -> list[ProblemFit]:
    """The penalised optimum, which is finite and unique whatever the rows."""
    objective = Penalised(likelihood, (ridge,))
    cost = objective.curvature_cost
    tolerance = _WIDE_TOLERANCE if cost > _WIDE else TOLERANCE
    optimum = climb(objective, free, start, end_exact=cost < 4, tolerance=tolerance)
    return _estimates(optimum, free, "ridge", optimum.value + objective.penalty(optimum.theta))


def likelihood_estimates(
    likelihood: Likelihood, free: Array, method: Method, start: Array | None = None
) -> list[ProblemFit]:
    """Maximum likelihood, replaced by Firth everywhere (``"firth"``) or where separated (``"auto"``)."""
    estimates = _suprema(likelihood, free, start, method)
    n_directions = np.array([len(each.separation.span) if each.separation else 0 for each in estimates])
    separated = np.array([estimate.separation is not None for estimate in estimates])
    if method == "auto" and separated.any():
        check_firth_work(likelihood, n_directions)
    if method == "ml":
        for s in np.flatnonzero(separated).tolist():
            estimates[s] = _limit(likelihood.part([s]), free[s], estimates[s])
    elif len(chosen := np.flatnonzero(separated | (method == "firth"))):
        replaced = _firth(likelihood.part(chosen), free[chosen], [estimates[s] for s in chosen])
        for s, estimate in zip(chosen.tolist(), replaced, strict=True):
            estimates[s] = estimate
    return estimates


def _suprema(likelihood: Likelihood, free: Array, start: Array | None, method: Method) -> list[ProblemFit]:
    """Climb as far as the likelihood goes. Only a problem that ends unsoundly pays for the separation check."""
    objective = Penalised(likelihood)
    # On all the rows, a logit's proof of finiteness would cost as much as its information.
    can_wait = likelihood.branching.n_free > 1 or pilot_sample(likelihood.rows) is not likelihood.rows
    ascend = partial(climb, objective, free, end_exact=objective.curvature_cost < _COSTLY or not can_wait)
    if method == "auto" and objective.curvature_cost > _COSTLY and likelihood.branching.n_free > 1:
        # The way to a supremum is long here, so see first whether Firth could follow it.
        optimum = ascend(start, max_passes=_PASSES_BEFORE_CHECK)
        if (unfinished := ~optimum.converged).any():
            check_firth_work(likelihood, unfinished & ~is_certainly_finite(likelihood, optimum.theta, free))
            optimum = ascend(optimum.theta)
    else:
        optimum = ascend(start)
    estimates = _estimates(optimum, free, "ml", optimum.value)
    sound = optimum.converged.copy()
    if optimum.factors is not None:
        sound &= ~optimum.exact | (optimum.factors.pivots.min(axis=1) > _SOUND_PIVOT)
    if len(unproved := np.flatnonzero(sound & ~optimum.exact)):
        on_sample = replace(likelihood.part(unproved), rows=pilot_sample(likelihood.rows))
        sound[unproved] = is_certainly_finite(on_sample, optimum.theta[unproved], free[unproved])
    for s in np.flatnonzero(~sound).tolist():
        estimates[s] = _examined(likelihood.part([s]), free[s], estimates[s])
    return estimates


def _examined(likelihood: Likelihood, free: Array, doubtful: ProblemFit) -> ProblemFit:
    """One problem whose climb ended unsoundly: at its supremum, with any separation."""
    if not (patience := plateau(likelihood.rows)):
        separation = find_separation(likelihood, doubtful.theta, free, stalled=not doubtful.converged)
        return replace(doubtful, separation=separation)
    scaled = replace(likelihood, rows=capped(likelihood.rows))
    top = maximise(Penalised(scaled), scaled.null_fit() * free, free[None])
    separation = find_separation(scaled, top.theta[0], free, stalled=not (top.converged | top.plateaued)[0])
    # Where the other rows' fit predicts the outliers well, it is beyond the plateau already.
    start = top.theta if likelihood.values(top.theta)[0] > doubtful.loglik else doubtful.theta[None]
    optimum = maximise(Penalised(likelihood), start, free[None], patience=0 if separation else patience)
    return replace(_estimates(optimum, free[None], "ml", optimum.value)[0], separation=separation)


def _limit(likelihood: Likelihood, free: Array, supremum: ProblemFit) -> ProblemFit:
    """The finite coefficients at their limits: go so far along the separating direction that it saturates."""
    separation = supremum.separation
    assert separation is not None
    if not separation.is_proven:
        raise DataError(
            "Some rows are predicted perfectly, but rounding error hides which coefficients are infinite. "
            'Use method="auto", a ridge (l2="cv") or fewer columns.'
        )
    far = supremum.theta + 30 * separation.direction
    finite = (free & ~separation.diverging)[None]
    optimum = maximise(Penalised(likelihood), far[None], finite, patience=plateau(likelihood.rows))
    loglik = optimum.value if separation.kind == "quasi" else np.zeros(1)
    return replace(_estimates(optimum, finite, "ml", loglik)[0], separation=separation)


def _firth(likelihood: Likelihood, free: Array, suprema: list[ProblemFit]) -> list[ProblemFit]:
    """The penalised likelihood can have several maxima, so a small separated problem is climbed from two sides."""
    separated = np.array([estimate.separation is not None for estimate in suprema])
    theta = np.array([estimate.theta for estimate in suprema])

    def from_start(problems: Array, start: Array) -> list[ProblemFit]:
        part = likelihood.part(problems)
        optimum = Firth(part, free[problems]).climb(start[problems])
        return _estimates(optimum, free[problems], "firth", part.values(optimum.theta))

    null, start = likelihood.null_fit() * free, theta.copy()
    if separated.any():
        max_abs = ordinary_max_abs(likelihood.rows)[likelihood.column_of_parameter]
        moved = [np.abs(each.separation.span * max_abs) for each in suprema if each.separation]
        runs_off = [(span > 1e-8 * span.max(axis=1, keepdims=True)).any(axis=0) for span in moved]
        centre = np.where(runs_off, null[separated], theta[separated])
        steady = stabilised(likelihood.part(np.flatnonzero(separated)), centre)
        # The penalty also has a maximum where an outlier's slope is all but zero. That one is shunned.
        origin = centre if plateau(likelihood.rows) else null[separated]
        start[separated] = settled(steady, likelihood.rows, origin, free[separated])
    estimates = from_start(np.arange(len(free)), start)
    if separated.any() and likelihood.rows.totals.rows.sum() * likelihood.shape[1] ** 2 < _AFFORDS_RESTART:
        again = np.flatnonzero(separated)
        for s, rival in zip(again, from_start(again, start + (theta - start) / 8), strict=True):
            if (
                rival.converged
                and (rival.penalized_loglik or 0.0) > (estimates[s].penalized_loglik or 0.0) + 1e-6
            ):
                estimates[s] = rival
    return [replace(new, separation=old.separation) for new, old in zip(estimates, suprema, strict=True)]
