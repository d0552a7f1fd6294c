"""The Softmax fit that LCOVA's heads start from and are shrunk toward."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from covastats.arrays import Array
from covastats.errors import CovastatsError, DataError
from covastats.inference.covariance import FittedCovariance
from covastats.inference.fit import Fit, Options, SampleSummary, Training
from covastats.models.model import Model
from covastats.models.softmax import Softmax
from covastats.models.tree_stages import tree_stages
from covastats.results import Results
from covastats.rows import Block, Rows
from covastats.solver.heads.objective import Whitening
from covastats.solver.objective import Ridge
from covastats.solver.solution import Problem, Solution
from covastats.solver.solve import solve
from covastats.solver.stage import Stage
from covastats.tree import Tree

# Too weak to matter, except that it keeps a start finite on a fold that has lost a class or a level.
_FOLD_STRENGTH = 0.1


def start_stage(classes: Sequence[Any], labels: Sequence[Any]) -> Stage:
    """Softmax on the rows whose label is a class."""
    (stage,) = tree_stages(Tree.flat(classes), classes, classes)
    position = {label: index for index, label in enumerate(classes)}
    branch_of_code = np.array([position.get(label, -1) for label in labels], dtype=np.int16)
    return replace(stage, branch_of_code=branch_of_code)


def start_problem(model: Model) -> Problem:
    """The ``start_stage``, on the columns of ``model``."""
    return Problem((start_stage(model.classes, model.dataset.labels),), model.problem.allowed[:1])


def softmax_on(model: Model) -> Softmax:
    """Softmax on the columns of ``model``, and on those of its rows whose label is a class."""
    softmax = Softmax.__new__(Softmax)
    softmax.dataset, softmax.rows, softmax.classes = model.dataset, model.rows, model.classes
    softmax.tree, softmax.problem = Tree.flat(model.classes), start_problem(model)
    if not (known := softmax.problem.table[0] >= 0).all():
        softmax.rows = model.rows.mapped(partial(_with_codes, known))
    return softmax


def fit_start(model: Model, options: Options, sample: SampleSummary, training: Training) -> Results:
    """The results of ``softmax_on`` the model."""
    softmax = softmax_on(model)
    if softmax.rows is not model.rows:
        sample, training = replace(sample, totals=softmax.rows.totals), replace(training, rows=softmax.rows)
    solution = solve(softmax.rows, softmax.problem, options.method, training.ridge)
    if not solution.n_params:
        raise DataError("Every column of the design is zero on the rows used, so there is nothing to fit.")
    if solution.fits[0].infinite_directions is not None:
        raise CovastatsError(
            "The classes are separated, so the Softmax start has no finite maximum-likelihood estimate for "
            'the heads to be shrunk toward. Use method="auto", or a ridge (l2=).'
        )
    fit = softmax._record(softmax.problem, solution, options, sample)
    return Results(fit, FittedCovariance(fit, training), training, softmax)


def _with_codes(wanted: Array, block: Block) -> Block:
    return block.take(np.flatnonzero(wanted[block.codes]))


def class_vectors(problem: Problem, solution: Solution) -> Array:
    """Classes by columns: Softmax's coefficients, with the reference's zeros put in."""
    return problem.stages[0].branching.scores(solution.coef)


def fold_start(start: Fit, kept: Rows, ridge: Ridge | None, whitening: Whitening) -> Array:
    """The class vectors of the start, fitted again to the ``kept`` rows alone."""
    estimated = start.solution.fits[0].estimated
    ridge = ridge or Ridge(whitening.dual @ whitening.dual.T + np.diag(~estimated), _FOLD_STRENGTH)
    problem = replace(start.problem, allowed=estimated[None])
    return class_vectors(problem, solve(kept, problem, ridge=ridge, start=start.solution))
