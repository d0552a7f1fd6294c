"""From a Softmax start to fitted heads: choose the strengths that are open, then fit to all the rows."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from math import inf, nan

import numpy as np

from covastats.inference.fit import Fit, Training
from covastats.inference.leverage import Leverage
from covastats.models.lcova.start import class_vectors, fold_start
from covastats.progress import progress_bar
from covastats.solver.heads.fitting import Head, HeadFit, HeadFitter
from covastats.solver.heads.objective import Whitening
from covastats.solver.heads.strength_path import StrengthPath, Trial
from covastats.solver.holdout import folds
from covastats.solver.solution import Solution, StageFit
from covastats.threads import single_threaded_blas

_UNTRIED = Trial(nan, nan, nan, False, [])
# On the summed loss a strength acts as a prior, whose best value hardly moves with more rows than these.
_TUNING_ROWS, _LEAST_SHARE = 200_000, 0.05


def fit_heads(
    heads: Sequence[Head], given: Sequence[float | None], start: Fit, training: Training, seed: int
) -> tuple[Solution, Leverage]:
    """Each head at its ``given`` strength. For None, that is infinite unless a finite one clearly gains."""
    (origin,) = start.solution.fits
    with single_threaded_blas(), progress_bar("Fitting LCOVA", unit="pass") as bar:
        whitening = Whitening.of(training.rows, origin.estimated, training.ridge)
        fitter = HeadFitter(
            training.rows, class_vectors(start.problem, start.solution), whitening, seed, bar.update
        )
        open_heads = {s: heads[s] for s, value in enumerate(given) if value is None}
        tried = _try_strengths(open_heads, start, training, fitter)
        trials = [tried.get(s, _UNTRIED) for s in range(len(heads))]
        strengths = [
            trial.strength if trial.is_clear else inf if value is None else value
            for trial, value in zip(trials, given, strict=True)
        ]
        # The loss is not convex, so the last climb starts from the optimum that the held-out rows judged.
        moves = [
            trial.moves[0] if trial.is_clear else fitter.parted(head)
            for trial, head in zip(trials, heads, strict=True)
        ]
        fitted = fitter.fit(heads, np.array(strengths), moves)
    fits = tuple(_stage_fit(origin, *pair) for pair in zip(fitted, strengths, strict=True))
    record = Leverage(
        heads[0].width,
        seed,
        tuple(strengths),
        tuple(value is None for value in given),
        tuple(trial.strength for trial in trials),
        tuple(trial.gain for trial in trials),
        tuple(trial.std_err for trial in trials),
    )
    return Solution(fits, sum(len(fit.coef) for fit in fits) * int(origin.estimated.sum())), record


def _try_strengths(
    heads: Mapping[int, Head], start: Fit, training: Training, whole: HeadFitter
) -> dict[int, Trial]:
    """The best finite strength of each stage's head, unless the rows are too few to hold any out."""
    share = max(_TUNING_ROWS / training.rows.totals.rows.sum(), _LEAST_SHARE)
    if not heads or not (parts := folds(training.rows, training.groups, whole.seed, share)):
        return {}
    fitters = [
        replace(whole, rows=part.kept, start=fold_start(start, part.kept, training.ridge, whole.whitening))
        for part in parts
    ]
    path = StrengthPath(list(heads.values()), fitters, [part.held for part in parts])
    return dict(zip(heads, path.best_trials(), strict=True))


def _stage_fit(origin: StageFit, head: HeadFit, strength: float) -> StageFit:
    estimator = "leveraged" if strength < inf else "softmax"
    return StageFit(
        head.coef,
        estimator if origin.estimator == "ml" else f"{estimator}, {origin.estimator} start",
        head.loglik,
        origin.estimated,
        origin.null_space,
        head.converged,
        head.passes,
        None,
        head.penalized_loglik,
    )
