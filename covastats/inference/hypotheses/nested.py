"""Tests of a model against a larger one, in the way that the larger fit makes valid."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag

from covastats.arrays import Array
from covastats.errors import CovastatsError, NotAvailableError
from covastats.inference.covariance import Covariance, FittedCovariance
from covastats.inference.fit import Fit, Training
from covastats.inference.hypotheses.constrained import Reparameterised
from covastats.inference.hypotheses.nesting import check_comparable, embeddings
from covastats.inference.hypotheses.outcome import ChiSquare, has_sandwich
from covastats.inference.hypotheses.units import FittedProblem, fitted_problems, objective, reclimb
from covastats.inference.hypotheses.wald import Wald
from covastats.linalg import cholesky
from covastats.solver.firth import settled, stabilised
from covastats.solver.solve import solve
from covastats.threads import single_threaded_blas


class Fitted(NamedTuple):
    """A fit with all that a test may need."""

    fit: Fit
    covariance: Covariance
    training: Training


def nested_test(first: Fitted, second: Fitted) -> ChiSquare:
    """Test whichever has fewer parameters against the other."""
    smaller, larger = sorted((first, second), key=lambda each: each.fit.solution.n_params)
    if larger.fit.tree is None or smaller.fit.tree is None:
        raise NotAvailableError(
            "OVA's logits share their rows and have no joint likelihood. Use anova(), wald_test() or cs.compare."
        )
    kinds = [(each.fit.options.cov_type, each.fit.sample.n_clusters) for each in (first, second)]
    if kinds[0] != kinds[1]:
        raise CovastatsError("The fits have different covariance types or clusters. Fit both the same way.")
    check_comparable(larger.fit, larger.training.rows, smaller.fit, smaller.training.rows)
    with single_threaded_blas():
        problems = fitted_problems(larger.fit, larger.training.rows)
        return _test(
            larger,
            problems,
            smaller.fit,
            embeddings(larger.fit, problems, smaller.fit, smaller.training.rows),
        )


def shared_slopes_test(given: Fitted) -> ChiSquare:
    """Test the fit's shared slopes against free ones; if it shares none, all that every stage has."""
    fit, training = given.fit, given.training
    if fit.tree is None or not fit.tree.is_binary or len(fit.stages) < 2:
        raise NotAvailableError(
            "Slopes can be shared only by the stages of a binary tree of 3 or more classes."
        )
    shared = None
    if fit.problem.shared is None:
        slopes = [column for term in fit.encoder.terms.values() for column in term.columns]
        shared = np.isin(np.arange(len(fit.encoder.names)), slopes) & fit.problem.allowed.all(axis=0)
        if not shared.any():
            raise NotAvailableError("The stages have no slope in common.")
    problem = replace(fit.problem, shared=shared)
    solution = solve(training.rows, problem, fit.options.method)
    rival = replace(fit, problem=problem, solution=solution, loglik=solution.loglik)
    free, tied = (
        (Fitted(rival, FittedCovariance(rival, training), training), fit)
        if shared is None
        else (given, rival)
    )
    with single_threaded_blas():
        problems = fitted_problems(free.fit, training.rows)
        return _test(free, problems, tied, [np.eye(len(fit.encoder.names))] * len(problems))


def _test(larger: Fitted, problems: list[FittedProblem], smaller: Fit, maps: list[Array]) -> ChiSquare:
    """``maps`` take the smaller fit's coefficients, in each problem's stages, to that problem's parameters."""
    solutions = larger.fit.solution, smaller.solution
    df = solutions[0].n_params - solutions[1].n_params
    if not has_sandwich(larger.fit) and all(each.estimator == "ml" for s in solutions for each in s.fits):
        return ChiSquare.ratio(solutions[0].loglik - solutions[1].loglik, df, penalised=False)
    spans, owners = _spans(problems, smaller, maps)
    if has_sandwich(larger.fit):
        return _wald(larger, problems, spans, df)
    penalised = any(problem.firth for problem in problems)
    if smaller.problem.shared is not None or len(problems) == 1:
        return ChiSquare.ratio(_gain(problems, spans), df, penalised=penalised)
    gains = (
        _gain([problem], [span[:, owners == s]])
        for s, (problem, span) in enumerate(zip(problems, spans, strict=True))
    )
    return ChiSquare.ratio(sum(gains), df, penalised=penalised)


def _spans(problems: list[FittedProblem], smaller: Fit, maps: list[Array]) -> tuple[list[Array], Array]:
    """For each problem, the map from the smaller fit's estimated parameters; and a stage that has each of those."""
    estimated = np.array([smaller.solution.fits[s].estimated for s in smaller.stage_of_vector])
    ties = smaller.problem.ties(smaller.columns.coordinates.intercept)
    parameter = np.arange(estimated.size).reshape(estimated.shape) if ties is None else ties
    distinct, first = np.unique(parameter[estimated], return_index=True)
    spans = [
        each @ (parameter[np.isin(smaller.stage_of_vector, problem.stages)].reshape(-1, 1) == distinct)
        for problem, each in zip(problems, maps, strict=True)
    ]
    return spans, smaller.stage_of_vector[np.nonzero(estimated)[0][first]]


def _gain(problems: Sequence[FittedProblem], spans: Sequence[Array]) -> float:
    """What the problems' objectives, penalties and all, lose when their parameters are confined to the spans."""
    sound, into, _ = zip(*(problem.conditioned() for problem in problems), strict=True)
    maps = [change @ span for change, span in zip(into, spans, strict=True)]
    # Orthonormal in the problems' own scales, so that the smaller model's collinearity does no harm.
    scale = np.concatenate([problem.scale for problem in sound])[:, None]
    stacked = np.linalg.qr(np.concatenate(maps) * scale)[0] / scale
    maps = np.split(stacked, np.cumsum([len(each) for each in maps])[:-1])
    goal = Reparameterised([objective([problem]) for problem in sound], [each[None] for each in maps])
    free = np.ones((1, stacked.shape[1]), dtype=bool)
    pulls = [each.T @ problem.information for problem, each in zip(sound, maps, strict=True)]
    guide = cholesky(
        np.sum([pull @ each for pull, each in zip(pulls, maps, strict=True)], axis=0)[None], free
    )
    start = np.sum([pull @ problem.anchor for pull, problem in zip(pulls, sound, strict=True)], axis=0)[None]
    guide.solve(start, np.ones(1, dtype=bool))
    steady = Reparameterised(
        [stabilised(problem.likelihood, problem.anchor[None]) for problem in sound], goal.maps
    )
    starts = [settled(steady, sound[0].likelihood.rows, each, free) for each in (start, 0 * start)]
    best = np.fmax(*(reclimb(sound, goal, each, free, guide).value[0] for each in starts))
    return sum(problem.top for problem in sound) - best


def _wald(larger: Fitted, problems: list[FittedProblem], spans: list[Array], df: int) -> ChiSquare:
    """The restrictions are the estimable combinations that vanish throughout the smaller model."""
    null = block_diag(*(np.kron(np.eye(problem.n_vectors), problem.rank.null_space) for problem in problems))
    scale = np.concatenate([problem.scale for problem in problems])
    used = np.concatenate([problem.estimated for problem in problems]) | null.any(axis=0)
    directions = (np.column_stack([np.concatenate(spans), null.T]) * scale[:, None])[used]
    rows = np.zeros((df, len(scale)))
    rows[:, used] = np.linalg.qr(directions, mode="complete")[0][:, len(directions) - df :].T * scale[used]
    if larger.fit.problem.shared is not None:
        # Each parameter's weight is spread over the coefficients that are copies of it.
        parameters = problems[0].parameters
        rows = (rows / np.bincount(parameters))[:, parameters]
    return Wald(*larger, range(len(larger.fit.stages))).test_working(rows, np.zeros(df))
