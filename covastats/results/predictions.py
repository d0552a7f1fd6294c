"""Predictions for new rows."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from covastats.design import Dataset, Encoded
from covastats.inference.fit import Fit
from covastats.inference.probabilities import Nonestimable, check_nonestimable, class_probabilities
from covastats.results.base import BaseResults
from covastats.results.prediction_table import Prediction, in_place, most_probable
from covastats.tables import is_lazy


def _probabilities(
    fit: Fit, classes: pd.Index, nonestimable: Nonestimable, log: bool, encoded: Encoded
) -> pd.DataFrame:
    values = in_place(class_probabilities(fit, encoded.matrix, nonestimable, log=log), encoded)
    return pd.DataFrame(values, index=encoded.index, columns=classes, copy=False)


def _classes(fit: Fit, classes: pd.Index, nonestimable: Nonestimable, encoded: Encoded) -> pd.Series:
    return most_probable(_probabilities(fit, classes, nonestimable, False, encoded), fit.sample.response)


class Predictions(BaseResults):
    """Each method takes new rows as the model took its own; with none, it uses the rows of the fit.

    For rows in a Dask collection, ``predict``, ``predict_log`` and ``predict_class`` return a lazy one.
    """

    @cached_property
    def _class_index(self) -> pd.Index:
        return pd.Index(self.classes, tupleize_cols=False)

    def _encode(self, new: Any) -> Encoded:
        if new is not None:
            return self.fit.encoder.encode(new)
        dataset = self.require_training("Predicting without new rows").dataset
        return Encoded(dataset.matrix, np.ones(len(dataset.index), dtype=bool), dataset.index)

    def _tabulate(self, new: Any, table: Callable[[Encoded], Any]) -> Any:
        """``table`` of the encoded rows: at once, or lazily if they are in Dask partitions."""
        source = self.require_training("Predicting without new rows").dataset if new is None else new
        if is_lazy(source) or (new is None and not isinstance(source, Dataset)):
            from covastats.distributed.predicting import lazy_table

            return lazy_table(table, self.fit.encoder, source)
        return table(self._encode(new))

    def _predict(self, new: Any, nonestimable: Nonestimable, *, log: bool) -> pd.DataFrame:
        return self._tabulate(new, partial(_probabilities, self.fit, self._class_index, nonestimable, log))

    def predict(self, new: Any = None, *, nonestimable: Nonestimable = "nan") -> pd.DataFrame:
        """Class probabilities: one row for each input row, NaN if it is incomplete; one column for each class.

        A probability that depends on an aliased coefficient is NaN, unless ``nonestimable="zero"``.
        """
        return self._predict(new, nonestimable, log=False)

    def predict_log(self, new: Any = None, *, nonestimable: Nonestimable = "nan") -> pd.DataFrame:
        """The logarithm of ``predict``, accurate however small the probability."""
        return self._predict(new, nonestimable, log=True)

    def predict_class(self, new: Any = None, *, nonestimable: Nonestimable = "nan") -> pd.Series:
        """The most probable class, which need not lie down the most probable branch; missing if unknown."""
        return self._tabulate(new, partial(_classes, self.fit, self._class_index, nonestimable))

    def get_prediction(self, new: Any = None, *, nonestimable: Nonestimable = "nan") -> Prediction:
        """``predict`` with errors and intervals, and the same for the tree's groups and for each stage."""
        check_nonestimable(nonestimable)
        encoded = self._encode(new)
        if new is not None and self.fit.encoder.formula is None:
            # Errors are computed later, by when the user may have changed the array.
            encoded = replace(encoded, matrix=encoded.matrix.copy())
        return Prediction(self.fit, self.covariance, encoded, nonestimable)
