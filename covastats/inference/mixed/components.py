"""The standard deviations of random intercepts with their errors and intervals, and their correlations."""

from dataclasses import replace

import numpy as np

from covastats.arrays import Array
from covastats.inference.estimates import Estimates, critical_value
from covastats.inference.mixed.fit import MixedFitted
from covastats.linalg import nonzero
from covastats.progress import progress_bar
from covastats.solver.mixed import MixedProblem
from covastats.threads import single_threaded_blas

# The variance of the logistic law, which is the rows' own on the scale of the logit.
_ROW_VARIANCE = np.pi**2 / 3
# So many standard errors from zero, the log of a standard deviation has a profile that is as good as a parabola.
_FAR_FROM_ZERO = 6.0
_FARTHEST_LIMIT = 50.0
# The fewest and the most points, by dimensions. A small variance took few, which would not do at its upper limit.
_PROFILE_POINTS = {1: (11, 81), 2: (9, 15), 3: (5, 7), 4: (3, 3)}
_OFF_LEVEL = 0.1


def standard_deviations(fitted: MixedFitted) -> Estimates:
    """One for each vector. That of zero is on the boundary, and has no standard error."""
    structure, constant = fitted.structure, fitted.fit.columns.coordinates
    sd, (rows, columns) = np.linalg.norm(fitted.loadings, axis=1), structure.loading_places
    jacobian = np.zeros((len(sd), *fitted.averaged.fit.solution.coef.shape))
    slopes = fitted.loadings[rows, columns] / nonzero(sd)[rows] * constant.level
    jacobian[rows, structure.loading_vectors, constant.intercept] = slopes
    std_err = np.full(len(sd), np.nan)
    if sd.any():
        std_err[sd > 0] = fitted.averaged.estimates.map(
            sd[sd > 0], jacobian.reshape(len(sd), -1)[sd > 0]
        ).std_err
    return fitted.estimates.with_errors(sd, std_err)


def intraclass_correlations(sd: Array) -> Array:
    """The share of the variance of each latent log-odds that lies between groups."""
    return sd**2 / (sd**2 + _ROW_VARIANCE)


def correlations(fitted: MixedFitted) -> Array:
    """Vectors by vectors. An intercept of no variance has NaN with those that it is estimated with."""
    covariance = fitted.intercepts.covariance(fitted.loadings)
    sd = np.sqrt(np.diagonal(covariance))
    with np.errstate(invalid="ignore"):
        found = np.where(fitted.intercepts.are_joined, covariance / np.outer(sd, sd), 0.0)
    # Rounding alone can keep a correlation on its boundary from being exactly 1.
    is_perfect = (
        (np.abs(found) > 1 - 1e-12) | (fitted.intercepts.kind == "shared") | np.eye(len(sd), dtype=bool)
    )
    return np.where(is_perfect, np.where(found < 0, -1.0, 1.0), found)


def sd_limits(fitted: MixedFitted, alpha: float) -> Array:
    """The lower and upper limits of the standard deviations, stacked: by profile, or far from zero on the log scale."""
    if alpha in fitted.sd_limits:
        return fitted.sd_limits[alpha]
    sd, quantile = standard_deviations(fitted), critical_value(alpha)
    with np.errstate(over="ignore"):
        limits = sd.value * np.exp(np.outer([-quantile, quantile], 1 / sd.statistic))
    near_zero = np.flatnonzero(~(sd.statistic > _FAR_FROM_ZERO))
    is_shared = fitted.intercepts.kind == "shared"
    profiled = near_zero[:1] if is_shared else near_zero
    with progress_bar("Profiling variances", len(profiled), "variance") as bar, single_threaded_blas():
        for vector in profiled:
            problem, own = _problem_to_profile(fitted, vector)
            low, high = _profile_limits(problem, own, quantile)
            limits[:, slice(None) if is_shared else [vector]] = [
                [min(low, sd.value[vector])],
                [max(high, sd.value[vector])],
            ]
            bar.update()
    fitted.sd_limits[alpha] = limits
    return limits


def _problem_to_profile(fitted: MixedFitted, vector: int) -> tuple[MixedProblem, int]:
    """A vector's problem, and its place there. A limit needs three digits, so it has a rule of its own."""
    problems = fitted.require_problems(
        "The interval of a variance, at a level other than the 95% that was saved,"
    )
    problem = next(each for each in problems if fitted.fit.structure.stage_of_vector[vector] in each.stages)
    used, dimensions = problem.likelihood.points, problem.likelihood.dimensions
    if fitted.quadrature.asked is None and dimensions in _PROFILE_POINTS:
        points = int(np.clip(used, *_PROFILE_POINTS[dimensions]))
        problem = problem if points == used else problem.climbed(points, problem.guide(), 1e-3)
    return problem, vector - fitted.intercepts.vectors(problem.stages).start


def _profile_limits(problem: MixedProblem, vector: int, quantile: float) -> tuple[float, float]:
    """The standard deviations of one vector at which twice the loss of log-likelihood is the squared ``quantile``."""
    from scipy.optimize import brentq

    problem, place = _with_sd_as_parameter(problem, vector)
    estimate, free = abs(problem.theta[place]), problem.free & (np.arange(len(problem.free)) != place)

    found = {estimate: problem}

    def excess(sd: float) -> float:
        if sd not in found:
            theta = found[min(found, key=lambda known: abs(known - sd))].theta.copy()
            theta[place] = np.copysign(sd, problem.theta[place])
            held = replace(problem, theta=_off_level(problem, theta, place), free=free)
            found[sd] = held.climbed(problem.likelihood.points, held.guide(), 1e-2)
        return float(np.sqrt(2 * max(problem.loglik - found[sd].loglik, 0)) - quantile)

    low = brentq(excess, 0.0, estimate, xtol=1e-5, rtol=1e-3) if estimate and excess(0.0) > 0 else 0.0
    inside, outside = estimate, 1.5 * estimate + 0.3
    while not excess(outside) > 0:
        if outside > _FARTHEST_LIMIT:
            return low, np.inf
        inside, outside = outside, 2 * outside
    return low, brentq(excess, inside, outside, xtol=1e-5, rtol=1e-3)


def _with_sd_as_parameter(problem: MixedProblem, vector: int) -> tuple[MixedProblem, int]:
    """The same fit with that vector's loadings first in their triangle, where they are one number; and its place."""
    integrals, theta = list(problem.likelihood.integrals), problem.theta.copy()
    owners = [(number, row) for number, each in enumerate(integrals) for row in range(len(each.loadings))]
    number, row = owners[vector]
    pattern, loadings = integrals[number].loadings, integrals[number].expand(theta)[1]
    if pattern.shape[1] > 1:
        order = np.r_[row, np.delete(np.arange(len(pattern)), row)]
        theta[pattern[pattern >= 0]] = np.transpose(np.linalg.qr(loadings[order].T, mode="r"))[pattern >= 0]
        integrals[number] = integrals[number]._replace(loadings=pattern[order.argsort()])
    likelihood = replace(problem.likelihood, integrals=integrals)
    return replace(problem, theta=theta, likelihood=likelihood), int(pattern[0, 0])


def _off_level(problem: MixedProblem, theta: Array, held: int) -> Array:
    """The likelihood is level where a column of loadings is zero, so a climb must start a little way from there."""
    diagonal = np.concatenate([np.diagonal(each.loadings) for each in problem.likelihood.integrals])
    theta[diagonal[(np.abs(theta[diagonal]) < _OFF_LEVEL) & (diagonal != held)]] = _OFF_LEVEL
    return theta
