"""Gives loaded results their rows again, having checked that they are the rows of the fit."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, NoReturn

import numpy as np
import pandas as pd

from covastats.design import Dataset
from covastats.errors import DataError, listing
from covastats.inference.covariance import Covariance, FittedCovariance
from covastats.inference.fit import Fit, Training
from covastats.inference.leverage import Leverage, StackedCovariance
from covastats.models import COVA, LCOVA, OVA, Model, Softmax
from covastats.models.arrangement import arrange, first_rows
from covastats.models.lcova.start import softmax_on
from covastats.models.options import ridge_for
from covastats.results import Results
from covastats.results.lcova import LCOVAResults
from covastats.rows import Rows
from covastats.solver.solve import batches, solve
from covastats.storage.covariance import StoredCovariance
from covastats.storage.dataset import saved_dataset
from covastats.threads import single_threaded_blas

# Sums differ by rounding when the rows come in another order, and the solver's last step is extrapolated.
_TOLERANCE = 1e-8


def attach(results: Results, data: Any, given: Mapping[str, Any]) -> Results:
    """``results`` with their training rows and model. ``given`` has weights and groups, by keyword."""
    fit = results.fit
    dataset, clusters = saved_dataset(fit, data, given)
    dataset, rows = arrange(dataset, fit.columns.coordinates)
    _check_census(fit, dataset, rows, clusters)
    _check_values(fit, rows)
    options = fit.options
    ridge = ridge_for(rows.columns, options.l2, options.standardize) if options.l2 else None
    groups = None if clusters is None else first_rows(pd.factorize(clusters)[0])
    training = Training(dataset, rows, ridge, groups)
    model = _model(results, dataset, rows)
    if not isinstance(results, LCOVAResults):
        return _with_rows(results, training, model)
    softmax = softmax_on(model)
    start = _with_rows(results.start, replace(training, rows=softmax.rows), softmax)
    covariance = _or_recomputed(results, partial(_stacked, fit, training, results.record, start))
    return LCOVAResults(fit, covariance, training, model, results.record, start)


def _refuse(fault: str) -> NoReturn:
    raise DataError(f"These are not the rows that the model was fitted to: {fault}.")


def _check_census(fit: Fit, dataset: Dataset, rows: Rows, clusters: pd.Series | None) -> None:
    sample = fit.sample
    if dataset.labels != sample.labels:
        _refuse(f"their classes are {listing(dataset.labels)}, but the model's are {listing(sample.labels)}")
    for what, found, saved in (
        ("rows", rows.totals.rows, sample.totals.rows),
        ("observations", rows.totals.nobs, sample.totals.nobs),
        ("in weight", rows.totals.weight, sample.totals.weight),
    ):
        for code in np.flatnonzero(np.abs(found - saved) > _TOLERANCE * saved):
            label = listing([sample.labels[code]])
            _refuse(f"class {label} has {found[code]:,.10g} {what}, but had {saved[code]:,.10g}")
    if clusters is not None and clusters.nunique() != sample.n_clusters:
        _refuse(f"they have {clusters.nunique():,} clusters, but the fit had {sample.n_clusters:,}")


def _check_values(fit: Fit, rows: Rows) -> None:
    found, saved = rows.columns, fit.columns
    differs = np.abs(found.mean - saved.mean) > _TOLERANCE * np.sqrt(saved.mean_square)
    differs |= np.abs(found.mean_square - saved.mean_square) > _TOLERANCE * saved.mean_square
    if differs.any():
        _refuse(f"the values of {listing(np.array(fit.encoder.names)[differs])} differ")
    fits = fit.solution.fits
    with single_threaded_blas():
        for stages, likelihood in batches(rows, fit.problem):
            logliks = likelihood.values(np.array([fits[s].coef.ravel() for s in stages]))
            for s, loglik in zip(stages, logliks, strict=True):
                if not abs(loglik - fits[s].loglik) <= 1e-6 + _TOLERANCE * abs(loglik):
                    name = fit.stages[s].name
                    _refuse(f"stage {name!r} has log-likelihood {loglik:,.6f}, but had {fits[s].loglik:,.6f}")


def _model(results: Results, dataset: Dataset, rows: Rows) -> Model:
    """The model that gave the results, so that they can be fitted again or compared with others."""
    fit = results.fit
    model: Model
    if isinstance(results, LCOVAResults):
        model = LCOVA.__new__(LCOVA)
        model._configure(fit.tree, results.record.width)
    elif fit.kind == "COVA":
        model = COVA.__new__(COVA)
        model._configure(fit.tree, _shared_terms(fit) or False, _own_stages(fit, dataset))
    else:
        model = object.__new__(OVA if fit.kind == "OVA" else Softmax)
    model.dataset, model.rows = dataset, rows
    model._pose()
    return model


def _shared_terms(fit: Fit) -> list[str]:
    shared = fit.problem.shared
    return [
        name
        for name, term in fit.encoder.terms.items()
        if shared is not None and shared[list(term.columns)].any()
    ]


def _own_stages(fit: Fit, dataset: Dataset) -> tuple[int, ...]:
    """For each stage formula, a stage that has its columns."""
    stages: list[int] = []
    for columns in dataset.stage_columns[1:]:
        mask = np.isin(np.arange(len(fit.encoder.names)), columns)
        stages += [s for s, own in enumerate(fit.problem.allowed) if s not in stages and (own == mask).all()][
            :1
        ]
    if len(stages) < len(dataset.stage_columns) - 1:
        raise DataError("The saved model has a stage formula that none of its stages uses.")
    return tuple(stages)


def _with_rows(results: Results, training: Training, model: Model) -> Results:
    covariance = _or_recomputed(results, partial(_fitted, results.fit, training))
    attached = Results(results.fit, covariance, training, model)
    attached.separated = replace(results.separated, training=training)
    return attached


def _or_recomputed(results: Results, recompute: Callable[[], Covariance]) -> StoredCovariance:
    assert isinstance(results.covariance, StoredCovariance)
    return replace(results.covariance, recompute=recompute)


def _fitted(fit: Fit, training: Training) -> FittedCovariance:
    """The file keeps no inverse information. Only the solver knows it under separation or shared slopes."""
    solution = solve(training.rows, fit.problem, fit.options.method, training.ridge)
    return FittedCovariance(replace(fit, solution=solution), training)


def _stacked(fit: Fit, training: Training, record: Leverage, start: Results) -> StackedCovariance:
    return StackedCovariance(
        fit, training, record, _fitted(start.fit, start.require_training("A covariance"))
    )
