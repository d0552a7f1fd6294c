"""Fits a problem: sorts its stages into batches, and turns the estimates into stage fits."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from covastats.arrays import Array
from covastats.errors import TooLargeError
from covastats.linalg import check_matrices, cholesky, inverse
from covastats.rows import Rows
from covastats.solver.aliasing import Rank, conditioning_basis, find_ranks, rebased, ridge_basis, tied_rank
from covastats.solver.estimators import Method, ProblemFit, likelihood_estimates, ridge_estimates
from covastats.solver.firth_limit import refuse_early
from covastats.solver.likelihood import Likelihood
from covastats.solver.objective import Penalised, Ridge
from covastats.solver.outliers import ordinary_max_abs
from covastats.solver.solution import Problem, Solution, StageFit
from covastats.solver.stage import LOGIT, Branching
from covastats.threads import single_threaded_blas


def solve(
    rows: Rows,
    problem: Problem,
    method: Method = "auto",
    ridge: Ridge | None = None,
    start: Solution | None = None,
) -> Solution:
    """Fit every stage. A ``ridge`` replaces the checks for aliasing and separation.

    ``start`` is a finite solution of a problem with the same stages, near the one sought.
    """
    try:
        with single_threaded_blas():
            if problem.shared is not None:
                return _solve_tied(rows, problem, method, ridge)
            return _solve_apart(rows, problem, method, ridge, start)
    except MemoryError as error:
        raise TooLargeError(
            f"There is not enough memory to fit {rows.n_columns:,} columns ({error}). "
            "Use fewer columns, levels or classes."
        ) from None


def _solve_apart(
    rows: Rows, problem: Problem, method: Method, ridge: Ridge | None, start: Solution | None
) -> Solution:
    fits: dict[int, StageFit] = {}
    for stages, likelihood in batches(rows, problem):
        first = None if start is None else np.array([start.fits[s].coef.ravel() for s in stages])
        found = _solve_batch(likelihood, problem.allowed[stages], method, ridge, first)
        fits.update(zip(stages, found, strict=True))
    ordered = tuple(fits[s] for s in range(len(fits)))
    return Solution(ordered, sum(len(fit.coef) * int(fit.estimated.sum()) for fit in ordered))


def batches(rows: Rows, problem: Problem) -> Iterator[tuple[list[int], Likelihood]]:
    """The stages of each branching, which can share their passes."""
    alike: dict[Branching, list[int]] = {}
    for index, stage in enumerate(problem.stages):
        alike.setdefault(stage.branching, []).append(index)
    for branching, stages in alike.items():
        yield stages, Likelihood(rows, branching, problem.table[stages])


def with_inverses(rows: Rows, problem: Problem, solution: Solution, ridge: Ridge | None) -> Solution:
    """The solution with the information that its fit put off."""
    fits = list(solution.fits)
    with single_threaded_blas():
        for stages, likelihood in batches(rows, problem):
            pending = np.array([fits[s].inverse is None for s in stages])
            if not pending.any():
                continue
            theta = np.array([fits[s].coef.ravel() for s in stages])
            free = np.array([np.tile(fits[s].estimated, len(fits[s].coef)) for s in stages])[pending]
            information = (
                Penalised(likelihood, (ridge,) if ridge else ()).evaluate(theta, pending, pending).curvature
            )
            for s, lower, its_free in zip(
                np.array(stages)[pending], cholesky(information, free).lower, free, strict=True
            ):
                fits[s] = replace(fits[s], inverse=inverse(lower, its_free))
    return replace(solution, fits=tuple(fits))


def _estimate(
    likelihood: Likelihood, free: Array, method: Method, ridge: Ridge | None, start: Array | None
) -> list[ProblemFit]:
    start = None if start is None else start * free
    if ridge is None:
        return likelihood_estimates(likelihood, free, method, start)
    return ridge_estimates(likelihood, free, ridge, start)


def _solve_batch(
    likelihood: Likelihood, allowed: Array, method: Method, ridge: Ridge | None, start: Array | None
) -> list[StageFit]:
    rows, n_free = likelihood.rows, likelihood.branching.n_free
    if ridge is None:
        check_matrices(likelihood.shape[1], "The covariance", len(allowed))
        if method == "auto":
            refuse_early(likelihood, allowed)
        ranks = find_ranks(rows, likelihood.table >= 0, allowed)
    else:
        ranks = [
            Rank(columns, np.empty((0, len(columns))), ridge_basis(rows, table >= 0, columns, ridge))
            for table, columns in zip(likelihood.table, allowed, strict=True)
        ]
    estimates = {
        s: _whitened(likelihood.part([s]), rank, method, ridge)
        for s, rank in enumerate(ranks)
        if rank.basis is not None
    }
    if plain := [s for s in range(len(ranks)) if s not in estimates]:
        free = np.tile([ranks[s].estimated for s in plain], n_free)
        first = None if start is None else start[plain]
        estimates.update(
            zip(plain, _estimate(likelihood.part(plain), free, method, ridge, first), strict=True)
        )
    return [_stage_fit(estimates[s], rank, rows) for s, rank in enumerate(ranks)]


def _whitened(likelihood: Likelihood, rank: Rank, method: Method, ridge: Ridge | None) -> ProblemFit:
    """Fit one stage on the orthonormal columns that its rank's basis makes."""
    assert rank.basis is not None
    basis = np.eye(len(rank.estimated))
    basis[:, rank.estimated] = rank.basis
    weight, n_free = float(likelihood.rows.totals.weight @ likelihood.seen), likelihood.branching.n_free
    whitened = replace(likelihood, rows=rebased(likelihood.rows, basis * rank.estimated, weight**-0.5))
    free, back = np.tile(rank.estimated, (1, n_free)), np.kron(np.eye(n_free), basis)
    if ridge is not None:
        ridge = Ridge(basis.T @ ridge.matrix @ basis, ridge.strength)
    return replace(_in_basis(whitened, free, back, method, ridge), basis=basis)


def _in_basis(
    whitened: Likelihood, free: Array, back: Array, method: Method, ridge: Ridge | None
) -> ProblemFit:
    """Fit one problem, and give the parameters ``back`` times its own. The inverse stays in its own."""
    (estimate,) = _estimate(whitened, free, method, ridge, None)
    if (covariance := estimate.inverse) is None:
        one = np.ones(1, dtype=bool)
        objective = Penalised(whitened, (ridge,) if ridge else ())
        information = objective.evaluate(estimate.theta[None], one, one).curvature
        covariance = inverse(cholesky(information, free).lower[0], free[0])
    if separation := estimate.separation:
        separation = replace(separation, direction=back @ separation.direction, span=separation.span @ back.T)
    penalized = estimate.penalized_loglik
    if penalized is not None and estimate.estimator == "firth":
        penalized -= np.linalg.slogdet(back[np.ix_(free[0], free[0])])[1]
    return replace(
        estimate,
        theta=back @ estimate.theta,
        inverse=covariance,
        separation=separation,
        penalized_loglik=penalized,
    )


def _stage_fit(estimate: ProblemFit, rank: Rank, rows: Rows) -> StageFit:
    d, columns = len(rank.estimated), rows.columns
    fit = StageFit(
        estimate.theta.reshape(-1, d),
        estimate.estimator,
        estimate.loglik,
        rank.estimated,
        _without_rounding(rank.null_space, columns.max_abs),
        estimate.converged,
        estimate.passes,
        estimate.inverse,
        estimate.penalized_loglik,
        basis=estimate.basis,
    )
    if (separation := estimate.separation) is None:
        return fit
    span = _without_rounding(separation.span, np.tile(ordinary_max_abs(rows), len(fit.coef))).reshape(
        -1, *fit.coef.shape
    )
    if not span.any():  # with shared slopes, the separation may leave this stage alone
        return fit
    coordinates = columns.coordinates
    # The intercept's loading is a sum of terms that may cancel.
    size = np.abs(span)
    if coordinates.intercept is not None:
        size[..., coordinates.intercept] += size @ np.abs(coordinates.centre / coordinates.level)
    moves = (np.abs(coordinates.to_raw(span)) > 1e-8 * size).any(axis=0)
    signs = np.where(coordinates.to_raw(separation.direction.reshape(-1, d)) < 0, -1, 1)
    return replace(fit, separation=separation.kind, infinite=moves * signs, separating=span)


def _without_rounding(directions: Array, max_abs: Array) -> Array:
    """The directions, with the entries that are only rounding error set to zero."""
    if not len(directions):
        return directions
    effect = np.abs(directions * np.where(max_abs > 0, max_abs, 1.0))
    return np.where(effect > 1e-8 * effect.max(axis=1, keepdims=True), directions, 0.0)


def _tied_estimate(
    likelihood: Likelihood, ties: Array, free: Array, method: Method, ridge: Ridge | None
) -> ProblemFit:
    # A shared column may be regressed on free ones without untying it, but not the other way round.
    is_shared = (ties == ties[0]).all(axis=0)
    order = np.lexsort((ties[0], is_shared))
    basis = None if ridge else conditioning_basis(likelihood.rows, np.all(free[ties], axis=0), order)
    if basis is None:
        return _estimate(likelihood, free[None], method, ridge, None)[0]
    back = np.zeros((len(free), len(free)))
    back[ties[:, :, None], ties[:, None, :]] = basis
    whitened = replace(likelihood, rows=rebased(likelihood.rows, basis))
    return replace(_in_basis(whitened, free[None], back, method, None), basis=basis)


def _solve_tied(rows: Rows, problem: Problem, method: Method, ridge: Ridge | None) -> Solution:
    ties = problem.ties(rows.columns.coordinates.intercept)
    assert ties is not None
    likelihood = Likelihood(rows, LOGIT, problem.table, ties)
    check_matrices(likelihood.shape[1], "The information matrix")
    allowed = likelihood.collect(problem.allowed.astype(float))[0] > 0
    rank = tied_rank(likelihood, allowed) if ridge is None else Rank(allowed, np.empty((0, len(allowed))))
    estimate = _tied_estimate(likelihood, ties, rank.estimated, method, ridge)
    assert estimate.inverse is not None
    max_abs = rows.columns.max_abs[likelihood.column_of_parameter]
    null_space = _without_rounding(rank.null_space, max_abs)
    logliks = replace(likelihood, ties=None).values(estimate.theta[ties])
    fits = []
    for own, loglik in zip(ties, logliks, strict=True):
        if separation := estimate.separation:
            span = _without_rounding(separation.span, ordinary_max_abs(rows)[likelihood.column_of_parameter])[
                :, own
            ]
            separation = replace(separation, direction=separation.direction[own], span=span)
        part = replace(
            estimate,
            theta=estimate.theta[own],
            loglik=float(loglik),
            inverse=estimate.inverse[np.ix_(own, own)],
            separation=separation,
        )
        its_null_space = null_space[null_space[:, own].any(axis=1)][:, own]
        fits.append(_stage_fit(part, Rank(rank.estimated[own], its_null_space), rows))
    return Solution(tuple(fits), int(rank.estimated.sum()), (estimate.inverse, ties.ravel()))
