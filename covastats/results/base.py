"""What every result holds, and the figures that describe the whole fit."""

from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from covastats.arrays import Array, as_count, as_counts
from covastats.errors import NotAvailableError
from covastats.inference.covariance import Covariance
from covastats.inference.fit import Fit, Training, null_loglik
from covastats.results import notes
from covastats.results.separated import SeparatedInference
from covastats.tree import Tree


class BaseResults:
    """A ``fit`` with its ``covariance``. A loaded result has no ``training`` rows and no ``model``.

    ``file_notes`` say what else its file left out.
    """

    def __init__(self, fit: Fit, covariance: Covariance, training: Training | None, model: Any) -> None:
        self.fit = fit
        self.covariance = covariance
        self.training = training
        self.model = model
        self.file_notes: list[str] = []
        self.separated = SeparatedInference.of(fit, training)

    def __repr__(self) -> str:
        fit = self.fit
        shape = f"{len(fit.classes)} classes, {len(fit.stages)} stage{'s' * (len(fit.stages) > 1)}"
        return f"<{fit.kind} results: {shape}, {self.nobs:,.0f} observations>"

    def require_training(self, purpose: str) -> Training:
        """The training rows, or an error that says how to supply them."""
        if self.training is None:
            raise NotAvailableError(
                f"{purpose} needs the rows of the fit, which a saved model does not hold. "
                "Load it with them: cs.load(path, data=table)."
            )
        return self.training

    @property
    def classes(self) -> list[Any]:
        """The classes, in the response's category order, else sorted."""
        return list(self.fit.classes)

    @property
    def tree(self) -> Tree | None:
        """The class tree: flat for Softmax, None for OVA."""
        return self.fit.tree

    @property
    def cov_type(self) -> str:
        """``"nonrobust"``, ``"HC0"`` or ``"cluster"``."""
        return self.fit.options.cov_type

    @property
    def l2(self) -> float:
        """The strength of the ridge, as given or as chosen."""
        return self.fit.options.l2

    @property
    def nobs(self) -> float:
        """The number of observations used: rows, or the sum of the frequency weights."""
        return as_count(self.fit.sample.nobs)

    @property
    def n_dropped(self) -> int:
        """The number of rows dropped for missing values."""
        return self.fit.sample.n_dropped

    @property
    def n_params(self) -> int:
        """The number of coefficients, counting shared ones once, infinite ones, and no aliased ones."""
        return self.fit.solution.n_params

    @property
    def converged(self) -> bool:
        """Whether every stage reached a finite optimum."""
        return all(fit.converged and fit.infinite_directions is None for fit in self.fit.solution.fits)

    @property
    def llf(self) -> float:
        """The log-likelihood, without any penalty. For OVA, that of the normalised probabilities."""
        return self.fit.loglik

    @cached_property
    def _stage_llnull(self) -> Array:
        return np.array([null_loglik(weights) for weights in self.fit.branch_weights])

    @property
    def llnull(self) -> float:
        """The log-likelihood of the class frequencies alone."""
        if self.tree is None:
            return null_loglik(self.fit.sample.totals.weight)
        return float(self._stage_llnull.sum())

    @property
    def deviance(self) -> float:
        """-2 ``llf``."""
        return -2 * self.llf

    @property
    def prsquared(self) -> float:
        """McFadden's pseudo-R2, 1 - ``llf`` / ``llnull``. ``stage_table`` has it for each stage."""
        return 1 - self.llf / self.llnull

    @property
    def aic(self) -> float:
        """``deviance`` + 2 k, with k the number of coefficients (under a ridge, the effective number)."""
        return self._criterion("AIC", 2.0)

    @property
    def bic(self) -> float:
        """``deviance`` + k log ``nobs``."""
        return self._criterion("BIC", np.log(self.nobs))

    def _criterion(self, name: str, price: float) -> float:
        if self.tree is None:
            raise NotAvailableError(
                f"OVA has no {name}: its logits share their rows and maximise no joint likelihood. Use cs.compare."
            )
        if self.fit.sample.has_sampling_weights:
            raise NotAvailableError(
                f"There is no {name} under sampling weights, which give a pseudo-likelihood. Use cs.compare."
            )
        return float(self.deviance + price * self.covariance.effective_params)

    @property
    def notes(self) -> list[str]:
        """What a reader must know about this fit, in sentences: dropped rows, separation, aliasing, penalties."""
        return [*notes.all_notes(self.fit, self.separated.notes), *self.file_notes]

    def stage_table(self) -> pd.DataFrame:
        """One row for each stage: its event in words, rows, fit and estimator.

        ``log_loss`` is the mean over the stage's own rows.
        """
        fit, fits = self.fit, self.fit.solution.fits
        loglik = np.array([stage.loglik for stage in fits])
        with np.errstate(divide="ignore", invalid="ignore"):
            log_loss = -loglik / np.array([weight.sum() for weight in fit.branch_weights])
            pseudo_r2 = 1 - loglik / self._stage_llnull
        rows = (fit.problem.table >= 0) @ fit.sample.totals.nobs
        return pd.DataFrame(
            {
                "event": [notes.event(fit, stage) for stage in range(len(fits))],
                "rows": as_counts(rows),
                "n_params": [len(stage.coef) * int(stage.estimated.sum()) for stage in fits],
                "llf": loglik,
                "log_loss": log_loss,
                "pseudo_r2": pseudo_r2,
                "estimator": [stage.estimator for stage in fits],
                "penalized_llf": np.array([stage.penalized_loglik for stage in fits], dtype=float),
                "separation": [stage.separation for stage in fits],
                "converged": [stage.converged and stage.infinite_directions is None for stage in fits],
            },
            index=pd.Index([stage.name for stage in fit.stages], name="stage"),
        )
