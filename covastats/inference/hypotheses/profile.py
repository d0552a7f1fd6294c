"""Profile-likelihood intervals.

The limits of a coefficient c'theta are the t at which r(t) = sqrt(2 (l* - l(t))) reaches the normal
quantile, where l* is the maximum of the (penalised) log-likelihood and l(t) that subject to c'theta = t.
r is nearly linear, and l'(t) is the score in t at the constrained maximum, so Newton's method needs few steps.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.special import chdtrc, ndtri

from covastats.arrays import Array
from covastats.errors import ConvergenceWarning, NotAvailableError, warn
from covastats.inference.fit import Fit, Training
from covastats.inference.hypotheses.constrained import Reparameterised
from covastats.inference.hypotheses.outcome import has_sandwich, require_unshrunken
from covastats.inference.hypotheses.units import FittedProblem, fitted_problems, objective, reclimb
from covastats.limits import MAX_PROFILE_WORK
from covastats.linalg import CholeskyFactors, cholesky, inverse
from covastats.progress import progress_bar
from covastats.solver.firth import Firth, settled, stabilised
from covastats.solver.firth_limit import pass_work
from covastats.solver.likelihood import Likelihood
from covastats.threads import row_slices, single_threaded_blas

# Newton's last step, from an r this close, leaves an error of about its square.
_CLOSE = 1e-5
# A profile that loses less than this at zero is level throughout: the coefficient can run off either way.
_LEVEL = 1e-7
_MOST_STEPS = 80
# The constrained climbs behind one coefficient's p-value and limits, and a pass's fixed cost in multiplications.
_CLIMBS, _PASS_OVERHEAD = 10, 2e6


def plan_profiles(fit: Fit, training: Training) -> tuple[Array, Array]:
    """Which coefficients of separated Firth stages have profile inference by default, and which can afford it.

    All of them do, unless that is too slow. Then only the separating ones do, since the others are
    determined by rows that are not separated, and Wald's intervals serve them.
    """
    problem, fits, shape = fit.problem, fit.solution.fits, fit.solution.coef.shape
    separated = np.array([own.separation != "none" for own in fits])
    everything, separating, work = np.zeros(shape, dtype=bool), np.zeros(shape, dtype=bool), np.zeros(shape)
    for stage, (own, vectors) in enumerate(zip(fits, fit.link.vectors, strict=True)):
        likelihood = Likelihood(training.rows, fit.stages[stage].branching, problem.table[[stage]])
        work[vectors] = (pass_work(likelihood)[0] + _PASS_OVERHEAD) * _CLIMBS * (own.passes / 2 + 5)
        everything[vectors] = own.estimated & (separated[stage] or problem.shared is not None)
        if own.infinite is not None:
            separating[vectors] = (own.infinite != 0) & own.estimated
    if problem.shared is not None:  # every climb is of all the stages, and a shared slope is profiled once
        work = work.sum(axis=0) / np.where(problem.shared, len(fits), 1) * np.ones(shape)
    for wanted in (everything, separating):
        if work[wanted].sum() <= MAX_PROFILE_WORK:
            return wanted, wanted
    return separating, np.zeros(shape, dtype=bool)


def profile_limits(fit: Fit, training: Training, alpha: float, wanted: Array | None = None) -> Array:
    """Lower and upper limits, vectors by raw columns, of all the coefficients or of those ``wanted``.

    A limit is infinite on a side to which its coefficient runs off.
    """
    require_unshrunken(fit, "A profile interval")
    if has_sandwich(fit):
        raise NotAvailableError(
            f"A profile interval trusts the likelihood, which cov_type={fit.options.cov_type!r} does not. "
            'Use method="wald".'
        )

    def both_sides(problem: FittedProblem, weights: Array, runs_off: Array) -> Array:
        sides = np.outer([-1, 1], np.ones(len(weights)))
        return np.array(
            [_search(_Profiles(problem, weights, -ndtri(alpha / 2)), side, runs_off) for side in sides]
        )

    return _by_coefficient(fit, training, wanted, both_sides, 2)


def profile_pvalues(fit: Fit, training: Training, wanted: Array) -> Array:
    """Vectors by raw columns: the likelihood-ratio test that each ``wanted`` coefficient is zero."""

    def at_zero(problem: FittedProblem, weights: Array, _: Array) -> Array:
        loss = _Profiles(problem, weights, np.inf).loss_at_zero()
        return chdtrc(1, 2 * np.maximum(loss, 0))[None]

    return _by_coefficient(fit, training, wanted, at_zero, 1)[0]


def _by_coefficient(
    fit: Fit,
    training: Training,
    wanted: Array | None,
    find: Callable[[FittedProblem, Array, Array], Array],
    count: int,
) -> Array:
    """``count`` numbers for each wanted coefficient, and NaN for the others.

    ``find`` takes a problem, the weights of some coefficients on its parameters, and the signs in which they run off.
    """
    wanted = np.ones(fit.solution.coef.shape, dtype=bool) if wanted is None else wanted
    out = np.full((count, *wanted.shape), np.nan)
    with single_threaded_blas(), progress_bar("Profiling", wanted.sum(), "coefficient") as bar:
        for problem in fitted_problems(fit, training.rows) if wanted.any() else ():
            vectors = np.isin(fit.stage_of_vector, problem.stages)
            parameters = np.unique(problem.parameters[wanted[vectors].ravel()])
            parameters = parameters[problem.estimated[parameters]]
            sound, _, back = problem.conditioned()
            weights, runs_off = _raw_coefficients(fit, problem)
            found = np.full((count, len(problem.theta)), np.nan)
            for batch in row_slices(len(parameters), sound.batch_size):
                some = parameters[batch]
                found[:, some] = find(sound, weights[some] @ back, runs_off[some])
                bar.update(len(some))
            out[:, vectors] = found[:, problem.parameters].reshape(count, -1, wanted.shape[1])
    return out


def _raw_coefficients(fit: Fit, problem: FittedProblem) -> tuple[Array, Array]:
    """For each parameter: the weights c that give its raw coefficient, and the sign in which that runs off."""
    coordinates, d = fit.columns.coordinates, len(fit.encoder.names)
    weights, signs = np.eye(len(problem.theta)), np.zeros(len(problem.theta))
    if coordinates.intercept is not None:
        for own in problem.parameters.reshape(-1, d):
            weights[own[coordinates.intercept], own] -= coordinates.centre / coordinates.level
    for stage, own in zip(problem.stages, problem.parameters.reshape(len(problem.stages), -1), strict=True):
        if problem.unbounded and (infinite := fit.solution.fits[stage].infinite) is not None:
            signs[own] = infinite.ravel()
    return weights * problem.estimated, signs


class _Profiles:
    """Copies of a problem, in each of which c'theta takes the place of the parameter that it loads on most."""

    def __init__(self, problem: FittedProblem, weights: Array, quantile: float) -> None:
        n, p = weights.shape
        self.quantile = quantile
        self.problem, self.copies = problem, np.arange(n)
        self.pinned = self.copies, np.abs(weights / problem.scale).argmax(axis=1)
        self.maps = np.tile(np.eye(p), (n, 1, 1))
        self.maps[self.pinned] = -weights / weights[self.pinned][:, None]
        self.maps[*self.pinned, self.pinned[1]] = 1 / weights[self.pinned]
        self.free = np.tile(problem.estimated, (n, 1))
        self.free[self.pinned] = False
        self.guide = cholesky(self.maps.mT @ problem.information @ self.maps, self.free)
        factors = cholesky(problem.information[None], problem.estimated[None])
        covariances = weights @ inverse(factors.lower[0], problem.estimated)
        variance = np.vecdot(covariances, weights)
        self.estimate, self.error = weights @ problem.theta, np.sqrt(variance)
        # How the other parameters follow t in the quadratic approximation.
        self.path = covariances / variance[:, None]
        self.path[self.pinned] = 1.0
        self.point = np.tile(problem.anchor, (n, 1))
        self.point[self.pinned] = weights @ problem.anchor

    def loss_at_zero(self) -> Array:
        """l* - l(0) for a Firth problem. Zero can be far off, so it is climbed to with care, and from two starts."""
        problems, rows = [self.problem] * len(self.copies), self.problem.likelihood.rows
        firth = objective(problems)
        assert isinstance(firth, Firth)
        start = self.point - self.path * self.point[self.pinned][:, None]
        steady = Reparameterised(
            [stabilised(firth.likelihood, (self.maps @ start[:, :, None])[:, :, 0])], [self.maps]
        )
        values = [
            reclimb(
                problems,
                Reparameterised([firth], [self.maps]),
                settled(steady, rows, each, self.free),
                self.free,
                self.guide,
            ).value
            for each in (start, np.zeros(start.shape))
        ]
        return self.problem.top - np.fmax(*values)

    def loss(self, t: Array, chosen: Array) -> tuple[Array, Array]:
        """l* - l(t) and its derivative, for the ``chosen`` copies (a mask)."""
        start = (self.point + self.path * (t - self.point[self.pinned])[:, None])[chosen]
        goal = Reparameterised([objective([self.problem] * len(start))], [self.maps[chosen]])
        guide = CholeskyFactors(self.guide.lower[chosen], self.guide.pivots[chosen])
        optimum = reclimb([self.problem], goal, start, self.free[chosen], guide)
        loss = self.problem.top - optimum.value
        if not self.problem.unbounded:
            # Firth's objective can have several ridges; points inside the interval keep to the estimate's own.
            kept = (2 * loss < self.quantile**2) | (not self.problem.firth)
            self.point[self.copies[chosen][kept]] = optimum.theta[kept]
        everyone = np.ones(len(start), dtype=bool)
        score = goal.evaluate(optimum.theta, everyone, ~everyone).gradient
        return loss, -score[np.arange(len(start)), self.pinned[1][chosen]]


def _search(profiles: _Profiles, side: Array, runs_off: Array) -> Array:
    """The limit on each ``side`` (-1 or 1), at a distance u from the estimate, or from zero if that is infinite."""
    finite, quantile = runs_off == 0, profiles.quantile
    origin = np.where(finite, profiles.estimate, 0.0)
    bracket = _Bracket(
        np.where(finite, quantile * profiles.error, 0.0),
        np.where(finite, 0.0, -np.inf),
        np.full(len(side), np.inf),
        profiles.error,
    )
    distance = np.where(runs_off == side, np.inf, np.nan)
    pending = runs_off != side
    for step in range(_MOST_STEPS):
        if not pending.any():
            break
        loss, slope = np.full((2, len(side)), np.nan)
        loss[pending], slope[pending] = profiles.loss(origin + side * bracket.at, pending)
        root = np.sqrt(2 * np.maximum(loss, 0))
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            newton = bracket.at + (quantile - root) * root / (side * slope)
        close = np.abs(root - quantile) < _CLOSE * quantile
        level = ~finite & (loss < _LEVEL) & (step == 0)
        distance[close], distance[level] = newton[close], np.inf
        pending &= ~(close | level | np.isnan(loss))
        bracket.advance(newton, root < quantile, pending)
    if pending.any():
        warn(f"{pending.sum()} profile limits were not found, and are NaN.", ConvergenceWarning)
    return origin + side * distance


@dataclass(eq=False)
class _Bracket:
    """Safeguards Newton's method: roots lie between ``low`` and ``high``, and ``stride`` sizes the first steps."""

    at: Array
    low: Array
    high: Array
    stride: Array

    def advance(self, newton: Array, short: Array, moving: Array) -> None:
        """Take Newton's point if it lies inside; else bisect, or stride out where there is no bound yet."""
        self.low, self.high = np.where(short, self.at, self.low), np.where(short, self.high, self.at)
        # A bound that the slope contradicts from close by was found on a lower ridge.
        self.high[short & (newton > self.at + 100 * (self.high - self.at)) & (newton < np.inf)] = np.inf
        stride = 2 * (np.abs(self.at) + self.stride)
        low, high = np.maximum(self.low, self.at - stride), np.minimum(self.high, self.at + stride)
        inside = (low < newton) & (newton < high)
        self.at = np.where(moving, np.where(inside, newton, (low + high) / 2), self.at)
