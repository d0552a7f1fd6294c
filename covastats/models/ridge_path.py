"""Chooses the strength of a ridge by held-out log-loss."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from covastats.arrays import Array
from covastats.errors import DataError
from covastats.inference.fit import Training
from covastats.inference.link import NormalisedLink
from covastats.inference.probabilities import class_loglik
from covastats.models.options import ridge_for
from covastats.progress import progress_bar
from covastats.rows import Rows
from covastats.solver.holdout import Fold, folds
from covastats.solver.likelihood import Likelihood
from covastats.solver.objective import Penalised, Ridge
from covastats.solver.optimiser import maximise
from covastats.solver.solution import Problem
from covastats.solver.solve import batches
from covastats.solver.spread import Preconditioner
from covastats.solver.stage import LOGIT
from covastats.threads import single_threaded_blas

_TOLERANCE = 1e-2
# The path ends after this many steps in a row that gain less than _NEGLIGIBLE nats per observation.
_PATIENCE = 2
_NEGLIGIBLE = 1e-6
# The first steps shrink nearly everything, so they may gain nothing whatever comes later.
_FEWEST_STEPS = 5


class _Path:
    """One fold's fits, each started from the one before."""

    def __init__(self, fold: Fold, problem: Problem, is_ova: bool) -> None:
        self.problem, self.held, self.is_ova = problem, fold.held, is_ova
        self.parts = list(_likelihoods(fold.kept, problem))
        self.thetas = [likelihood.null_fit() * free for likelihood, free in self.parts]
        self.spreads: dict[int, Preconditioner] = {}

    def held_out_loglik(self, ridge: Ridge) -> float:
        """Move to the optimum under ``ridge``, and judge it."""
        total = 0.0
        for part, (likelihood, free) in enumerate(self.parts):
            objective = Penalised(likelihood, (ridge,), self.spreads.get(part))
            self.spreads[part] = objective.spread
            theta = maximise(objective, self.thetas[part], free, end_exact=False, tolerance=_TOLERANCE).theta
            self.thetas[part] = theta
            if self.is_ova:
                total += class_loglik(self.held, NormalisedLink(self.problem.stages), theta)
            else:
                total += replace(likelihood, rows=self.held).values(theta).sum()
        return total


def _likelihoods(rows: Rows, problem: Problem) -> Iterator[tuple[Likelihood, Array]]:
    """Each batch of stages, with its free parameters."""
    ties = problem.ties(rows.columns.coordinates.intercept)
    if ties is not None:
        likelihood = Likelihood(rows, LOGIT, problem.table, ties)
        yield likelihood, likelihood.collect(problem.allowed.astype(float)) > 0
        return
    for stages, likelihood in batches(rows, problem):
        yield likelihood, np.tile(problem.allowed[stages], likelihood.branching.n_free)


def _strengths(rows: Rows, standardize: bool) -> Array:
    """From where every column is shrunk to almost nothing, down to where none is shrunk at all."""
    columns = rows.columns
    metric = ridge_for(columns, 1.0, standardize).metric
    varying = (metric > 0) & (columns.variance > 0)
    scales = columns.variance[varying] / metric[varying] if varying.any() else np.ones(1)
    top = np.ceil(2 * np.log10(rows.totals.weight.sum() * scales.max()) + 2)
    bottom = np.floor(2 * np.log10(1e-3 * np.median(scales)))
    return 10 ** (np.arange(top, bottom - 1, -1) / 2)


def choose_l2(problem: Problem, training: Training, standardize: bool, seed: int, *, is_ova: bool) -> float:
    """The strength with the least held-out log-loss, along a falling path in steps of sqrt(10).

    Clusters are held out whole. One strength serves all the stages.
    """
    rows = training.rows
    with single_threaded_blas():
        paths = [_Path(fold, problem, is_ova) for fold in folds(rows, training.groups, seed)]
        if not paths:
            raise DataError("There are too few rows or clusters to hold any out. Give l2 as a number.")
        weight = sum(path.held.totals.weight.sum() for path in paths)
        strengths, stalled = _strengths(rows, standardize), 0
        losses: list[float] = []
        with progress_bar("Choosing l2", len(strengths)) as bar:
            for strength in strengths:
                ridge = ridge_for(rows.columns, strength, standardize)
                loss = -sum(path.held_out_loglik(ridge) for path in paths) / weight
                stalled = stalled + 1 if loss > min(losses, default=np.inf) - _NEGLIGIBLE else 0
                losses.append(loss)
                bar.update()
                if stalled >= _PATIENCE and len(losses) > _FEWEST_STEPS:
                    break
    return float(strengths[np.argmin(losses)])
