"""Probabilities of some rows, with errors that are computed on first use."""

from functools import cached_property

import numpy as np
import pandas as pd

from covastats.arrays import Array
from covastats.design import Encoded
from covastats.inference.covariance import Covariance
from covastats.inference.delta import independent_parts, log_errors, log_probabilities, logit_interval
from covastats.inference.fit import Fit
from covastats.inference.probabilities import Nonestimable, warn_nonestimable
from covastats.inference.targets import Of, targets_of
from covastats.results.coefficients import normal_quantile
from covastats.results.target_labels import target_labels

_TITLES = {"class": "Class", "group": "Group", "stage": "Conditional"}


def in_place(values: Array, encoded: Encoded) -> Array:
    """Values for the complete rows, with a row of NaN put in for each incomplete one."""
    if len(values) == len(encoded.complete):
        return values
    out = np.full((len(encoded.complete), *values.shape[1:]), np.nan)
    out[encoded.complete] = values
    return out


def most_probable(frame: pd.DataFrame, name: str) -> pd.Series:
    """For each row of class probabilities, the label of the largest; missing if that is unknown."""
    prob = np.nan_to_num(frame.to_numpy())
    # Classes without an estimate share what is left, so the leader stands if it has at least that.
    known = prob.max(axis=1, initial=0) >= 1 - prob.sum(axis=1)
    labels = pd.Categorical.from_codes(np.where(known, prob.argmax(axis=1), -1), frame.columns)
    return pd.Series(labels, index=frame.index, name=name)


class ProbabilityTable:
    """Probabilities of one kind: one row for each input row, and one column for each event."""

    def __init__(
        self, fit: Fit, covariance: Covariance, encoded: Encoded, nonestimable: Nonestimable, of: Of = "class"
    ) -> None:
        self._fit, self._covariance, self._encoded = fit, covariance, encoded
        self._nonestimable, self._of = nonestimable, of
        self._targets, self._labels = targets_of(fit.link, of), target_labels(fit, of)
        self._log_prob = log_probabilities(fit, self._targets, encoded.matrix, nonestimable)
        if fit.solution.aliased_stages and (n_rows := np.isnan(self._log_prob).any(axis=0).sum()):
            warn_nonestimable(fit, f"Some probabilities of {n_rows:,} of the rows")

    def __repr__(self) -> str:
        return f"{_TITLES[self._of]} probabilities; see .se, .conf_int() and .summary_frame().\n{self.prob!r}"

    @cached_property
    def _log_error(self) -> Array:
        parts = independent_parts(self._fit, self._covariance, within_stages=self._of == "stage")
        return log_errors(self._fit, self._targets, parts, self._encoded.matrix)

    def _wide(self, values: Array) -> pd.DataFrame:
        values = in_place(values.T, self._encoded)
        return pd.DataFrame(values, index=self._encoded.index, columns=self._labels["class"], copy=False)

    @cached_property
    def prob(self) -> pd.DataFrame:
        """The probabilities."""
        return self._wide(np.exp(self._log_prob))

    @cached_property
    def se(self) -> pd.DataFrame:
        """Their standard errors, by the delta method."""
        return self._wide(np.exp(self._log_prob) * self._log_error)

    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        """1 - alpha intervals, symmetric in the logit. ``["conf_low"]`` and ``["conf_high"]`` are like ``prob``."""
        quantile = normal_quantile(alpha)
        low, high = logit_interval(self._log_prob, self._log_error, quantile)
        return pd.concat({"conf_low": self._wide(low), "conf_high": self._wide(high)}, axis=1)

    def summary_frame(self, alpha: float = 0.05) -> pd.DataFrame:
        """One row for each input ``row`` and event, with its estimate, error and interval."""
        limits = self.conf_int(alpha)
        wide = {
            "estimate": self.prob,
            "std_err": self.se,
            **{key: limits[key] for key in ("conf_low", "conf_high")},
        }
        row, event = np.divmod(np.arange(self.prob.size), len(self._targets))
        return pd.DataFrame(
            {
                "row": self._encoded.index.to_flat_index().take(row),
                **{name: labels.take(event) for name, labels in self._labels.items()},
                **{name: frame.to_numpy().ravel() for name, frame in wide.items()},
            },
            copy=False,
        )


class Prediction(ProbabilityTable):
    """What ``get_prediction`` returns: the class probabilities, and the other kinds on request."""

    def _other(self, of: Of) -> ProbabilityTable:
        return ProbabilityTable(self._fit, self._covariance, self._encoded, self._nonestimable, of)

    @cached_property
    def groups(self) -> ProbabilityTable:
        """The probability of each inner node below the root: the sum over its classes."""
        return self._other("group")

    @cached_property
    def stages(self) -> ProbabilityTable:
        """Each stage's P(branch | node); for one-vs-all, each logit's own probability before normalising."""
        return self._other("stage")

    @cached_property
    def most_probable(self) -> pd.Series:
        """The most probable class, as ``predict_class`` gives it."""
        return most_probable(self.prob, self._fit.sample.response)
