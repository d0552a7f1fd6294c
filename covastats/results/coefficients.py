"""Coefficients and their errors, in the design's own columns."""

from dataclasses import replace
from functools import cached_property
from typing import Literal, get_args

import numpy as np
import pandas as pd
from scipy.special import ndtr, ndtri

from covastats.arrays import Array
from covastats.errors import CovastatsError, check_option
from covastats.inference.covariance import joint_matrix
from covastats.results.base import BaseResults

Interval = Literal["auto", "wald", "profile"]


def normal_quantile(alpha: float) -> float:
    """The half-width, in standard errors, of a 1 - alpha interval."""
    if not 0 < alpha < 1:
        raise CovastatsError(
            f"alpha must lie between 0 and 1, such as 0.05 for 95% intervals, not {alpha!r}."
        )
    return float(-ndtri(alpha / 2))


def normal_pvalues(statistic: Array) -> Array:
    """Two-sided p-values, accurate in the tails."""
    return 2 * ndtr(-np.abs(statistic))


class Coefficients(BaseResults):
    """Tables of terms by contrasts. An aliased coefficient is NaN, as is one that a stage's formula lacks."""

    @cached_property
    def _estimates(self) -> Array:
        """Vectors by columns."""
        fit = self.fit
        raw = fit.columns.coordinates.to_raw(fit.solution.coef)
        for vectors, stage in zip(fit.link.vectors, fit.solution.fits, strict=True):
            if stage.infinite_directions is not None and stage.infinite is not None:
                raw[vectors] = np.where(
                    stage.infinite != 0, np.copysign(np.inf, stage.infinite), raw[vectors]
                )
            raw[vectors, ~stage.estimated] = np.nan
        return raw

    @cached_property
    def _errors(self) -> Array:
        coordinates = self.fit.columns.coordinates
        variances = np.concatenate(
            [np.diagonal(block.matrix(coordinates)) for block in self.covariance.blocks]
        )
        errors = np.sqrt(np.maximum(variances, 0)).reshape(self._estimates.shape)
        return np.where(np.isfinite(self._estimates), errors, np.nan)

    @property
    def _statistics(self) -> Array:
        with np.errstate(divide="ignore", invalid="ignore"):
            return self._estimates / self._errors

    @property
    def has_pvalues(self) -> bool:
        """Whether z statistics are standard normal under the null. Shrinkage spoils that."""
        return not self.l2

    def _pvalues(self, method: Interval = "auto") -> Array:
        if not self.has_pvalues:
            return np.full(self._estimates.shape, np.nan)
        wald, separated = normal_pvalues(self._statistics), self.separated
        if method == "profile" and (separated.profiled != separated.affordable).any():
            separated = replace(separated, affordable=separated.profiled, known_pvalues=None)
        return wald if method == "wald" else separated.pvalues(wald)

    @cached_property
    def _axes(self) -> tuple[pd.Index, pd.Index]:
        return pd.Index(self.fit.encoder.names, name="term"), pd.Index(self.fit.contrasts, name="stage")

    def _wide(self, values: Array) -> pd.DataFrame:
        terms, contrasts = self._axes
        return pd.DataFrame(values.T, index=terms, columns=contrasts, copy=True)

    @cached_property
    def _long_index(self) -> pd.MultiIndex:
        terms, contrasts = self._axes
        codes = np.divmod(np.arange(len(terms) * len(contrasts)), len(terms))
        return pd.MultiIndex([contrasts, terms], codes, names=["stage", "term"])

    @property
    def params(self) -> pd.DataFrame:
        """Log-odds coefficients. The column ``a vs b`` models log P(a) / P(b)."""
        return self._wide(self._estimates)

    @property
    def bse(self) -> pd.DataFrame:
        """Standard errors."""
        return self._wide(self._errors)

    @property
    def tvalues(self) -> pd.DataFrame:
        """z statistics."""
        return self._wide(self._statistics)

    @property
    def pvalues(self) -> pd.DataFrame:
        """Two-sided p-values: Wald's, or on a separated Firth stage the penalised likelihood ratio's.

        They are NaN under a ridge.
        """
        return self._wide(self._pvalues())

    def cov_params(self) -> pd.DataFrame:
        """The joint covariance, indexed by (stage, term), with NaN for coefficients that are not finite.

        For OVA it is always a sandwich, so under ``"nonrobust"`` its diagonal is not ``bse`` squared.
        """
        matrix = joint_matrix(self.fit, self.covariance)
        finite = np.isfinite(self._estimates).ravel()
        matrix = np.where(np.outer(finite, finite), matrix, np.nan)
        return pd.DataFrame(matrix, index=self._long_index, columns=self._long_index, copy=False)

    def _limits(self, alpha: float, method: Interval) -> Array:
        """The lower and upper limits, stacked."""
        check_option("method", method, get_args(Interval))
        quantile = normal_quantile(alpha)
        if method == "profile":
            from covastats.inference.hypotheses.profile import profile_limits

            return profile_limits(self.fit, self.require_training("A profile interval"), alpha)
        margin = quantile * self._errors
        wald = np.array([self._estimates - margin, self._estimates + margin])
        return wald if method == "wald" else self.separated.limits(alpha, wald)

    def conf_int(self, alpha: float = 0.05, *, method: Interval = "auto") -> pd.DataFrame:
        """1 - alpha intervals, indexed by (stage, term).

        ``"profile"`` inverts the likelihood-ratio test. ``"auto"`` does so on a separated Firth stage, unless
        its errors are a sandwich, and is ``"wald"`` elsewhere.
        """
        low, high = self._limits(alpha, method)
        return pd.DataFrame({"conf_low": low.ravel(), "conf_high": high.ravel()}, index=self._long_index)

    def tidy(
        self, alpha: float = 0.05, *, odds_ratios: bool = False, method: Interval = "auto"
    ) -> pd.DataFrame:
        """One row for each contrast and term of its stage's formula.

        ``odds_ratios`` adds the exponentials of the estimate and its limits. ``method`` is ``conf_int``'s.
        """
        fit = self.fit
        vector, column = np.nonzero(fit.problem.allowed[fit.stage_of_vector])
        stage = fit.stage_of_vector[vector]
        low, high = self._limits(alpha, method)
        numbers = {
            "estimate": self._estimates,
            "std_err": self._errors,
            "statistic": self._statistics,
            "pvalue": self._pvalues(method),
            "conf_low": low,
            "conf_high": high,
        }
        if odds_ratios:
            with np.errstate(over="ignore"):
                numbers |= {
                    "odds_ratio": np.exp(self._estimates),
                    "odds_low": np.exp(low),
                    "odds_high": np.exp(high),
                }
        terms, contrasts = self._axes
        return pd.DataFrame(
            {
                "stage": pd.Index([each.name for each in fit.stages])[stage],
                "contrast": contrasts[vector],
                "term": terms[column],
                **{name: values[vector, column] for name, values in numbers.items()},
                "estimator": pd.Index([each.estimator for each in fit.solution.fits])[stage],
            }
        )
