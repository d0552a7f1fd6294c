"""Gives loaded results their rows again, having checked that they are the rows of the fit."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, NoReturn, TypeVar

import numpy as np

from covastats.design.dataset import Dataset, Training
from covastats.errors import DataError, listing
from covastats.inference.covariance import CoefficientCovariance
from covastats.inference.fit import Fit, Fitted
from covastats.inference.leverage import LeveragedFitted, StackedCovariance
from covastats.models import COVA, LCOVA, OVA, Model, Softmax
from covastats.rows import Rows
from covastats.solver.likelihood import batches
from covastats.solver.solve import solve
from covastats.storage.covariance import StoredCovariance
from covastats.storage.dataset import saved_dataset
from covastats.threads import single_threaded_blas

# Sums differ by rounding when the rows come in another order, and the solver's last step is extrapolated.
_TOLERANCE = 1e-8

AnyFitted = TypeVar("AnyFitted", bound=Fitted)


def attach(loaded: Fitted, data: Any, given: Mapping[str, Any]) -> Fitted:
    """A loaded fit with its training rows and model. ``given`` has weights and groups, by keyword."""
    fit = loaded.fit
    training = saved_dataset(fit, data, given).arrange(fit.columns.coordinates)
    _check_totals(fit, training)
    _check_values(fit, training.rows)
    training = replace(
        training, dataset=replace(training.dataset, stage_keys=_own_stages(fit, training.dataset))
    )
    if not isinstance(loaded, LeveragedFitted):
        return _with_model(loaded, _model(fit, training))
    model = LCOVA(training, None, fit.structure.tree, width=loaded.leverage.width)
    start = _with_model(loaded.start, model.start_model())
    stacked = partial(StackedCovariance, model.structure, fit, training.rows, loaded.leverage, start)
    return replace(_with_model(loaded, model, stacked), start=start)


def _refuse(fault: str) -> NoReturn:
    raise DataError(f"These are not the rows that the model was fitted to: {fault}.")


def _check_totals(fit: Fit, training: Training) -> None:
    dataset, rows, labels = training.dataset, training.rows, fit.structure.labels
    if dataset.labels != labels:
        _refuse(f"their classes are {listing(dataset.labels)}, but the model's are {listing(labels)}")
    for what, found, saved in (
        ("rows", rows.totals.rows, fit.totals.rows),
        ("observations", rows.totals.nobs, fit.totals.nobs),
        ("in weight", rows.totals.weight, fit.totals.weight),
    ):
        for code in np.flatnonzero(np.abs(found - saved) > _TOLERANCE * saved):
            label = listing([labels[code]])
            _refuse(f"class {label} has {found[code]:,.10g} {what}, but had {saved[code]:,.10g}")
    if dataset.sample.n_clusters != fit.sample.n_clusters:
        _refuse(
            f"they have {dataset.sample.n_clusters:,} clusters, but the fit had {fit.sample.n_clusters:,}"
        )


def _check_values(fit: Fit, rows: Rows) -> None:
    found, saved = rows.columns, fit.columns
    differs = np.abs(found.mean - saved.mean) > _TOLERANCE * np.sqrt(saved.mean_square)
    differs |= np.abs(found.mean_square - saved.mean_square) > _TOLERANCE * saved.mean_square
    if differs.any():
        _refuse(f"the values of {listing(np.array(fit.encoder.names)[differs])} differ")
    fits = fit.solution.fits
    with single_threaded_blas():
        for _, stages, likelihood in batches(rows, fit.structure.with_columns(fit.structure.allowed)):
            logliks = likelihood.values(np.array([fits[s].coef.ravel() for s in stages]))
            for s, loglik in zip(stages, logliks, strict=True):
                if not abs(loglik - fits[s].loglik) <= 1e-6 + _TOLERANCE * abs(loglik):
                    name = fit.stages[s].name
                    _refuse(f"stage {name!r} has log-likelihood {loglik:,.6f}, but had {fits[s].loglik:,.6f}")


def _model(fit: Fit, training: Training) -> Model:
    """The model that gave a fit, so that it can be fitted again or compared with others."""
    if fit.kind != "COVA":
        return (OVA if fit.kind == "OVA" else Softmax)(training, None)
    shared = [
        name for name, term in fit.encoder.terms.items() if fit.structure.shared[list(term.columns)].any()
    ]
    return COVA(training, None, fit.structure.tree, parallel=shared)


def _own_stages(fit: Fit, dataset: Dataset) -> tuple[int, ...]:
    """For each stage formula, a stage that has its columns."""
    stages: list[int] = []
    for columns in dataset.stage_columns[1:]:
        mask = np.isin(np.arange(len(fit.encoder.names)), columns)
        stages += [
            s for s, own in enumerate(fit.structure.allowed) if s not in stages and (own == mask).all()
        ][:1]
    if len(stages) < len(dataset.stage_columns) - 1:
        raise DataError("The saved model has a stage formula that none of its stages uses.")
    return tuple(stages)


def _with_model(
    loaded: AnyFitted, model: Model, recompute: Callable[[], CoefficientCovariance] | None = None
) -> AnyFitted:
    """With the rows at hand, any covariance that the file left out can be computed."""
    assert isinstance(loaded.covariance, StoredCovariance)
    covariance = replace(loaded.covariance, recompute=recompute or partial(_refitted, loaded.fit, model.rows))
    return replace(loaded, covariance=covariance, training=model.training, model=model, file_notes=())


def _refitted(fit: Fit, rows: Rows) -> CoefficientCovariance:
    """The file keeps no inverse information. Only the solver knows it under separation or shared slopes."""
    return replace(fit, solution=solve(rows, fit.structure, fit.penalty)).covariance(rows)
