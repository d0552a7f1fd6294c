"""From scikit-learn's conventions to ours."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.utils import assert_all_finite, column_or_1d
from sklearn.utils.multiclass import check_classification_targets

from covastats.arrays import Array, Matrix
from covastats.sample.sample import read_weights
from covastats.tables import Table
from covastats.tree.tree import numbered_apart

# From here on every float is a whole number, whatever it was meant to be.
_LARGEST_COUNT = 2.0**53


@dataclass(frozen=True, eq=False)
class Target:
    """``y`` as an array of ``labels``, and as a ``response`` in which a Categorical keeps its order.

    ``sample_weight`` is either ``counts``, if all are whole, or else ``relative`` weights with a mean of 1
    over the rows that have any. Penalties are set against a sum of losses, so its scale would matter.
    """

    labels: Array
    response: Any
    counts: Array | None = None
    relative: Array | None = None

    @classmethod
    def read(cls, y: Any, sample_weight: Any) -> "Target":
        """Rows pair by position, as everywhere in scikit-learn. One weight stands for every row."""
        labels = column_or_1d(y, warn=True)
        assert_all_finite(labels, input_name="y")
        # Sorting every row's text is slow. Labels that never repeat would draw a warning.
        check_classification_targets(np.repeat(pd.unique(labels), 3))
        is_categorical = isinstance(getattr(y, "dtype", None), pd.CategoricalDtype)
        response = pd.Categorical(y) if is_categorical else labels
        if sample_weight is None:
            return cls(labels, response)
        weights = _read_weights(sample_weight, len(labels))
        if not (weights % 1).any() and weights.max(initial=0) < _LARGEST_COUNT:
            return cls(labels, response, counts=weights)
        weights /= weights.max()  # so that their sum cannot overflow
        return cls(labels, response, relative=weights / weights[weights > 0].mean())

    @property
    def weight_keywords(self) -> dict[str, Any]:
        """The weights, as a model takes them."""
        return {"freq_weights": self.counts, "sampling_weights": self.relative}

    @property
    def weights(self) -> Array | None:
        """The weights, of whichever kind."""
        return self.relative if self.counts is None else self.counts

    def rows_to_keep_whole(self) -> Array | None:
        """A cluster for each row, for choosing a penalty, if the counts have a common factor.

        That factor is a scale, and no count of separate observations. Dealt to the folds one by one, a
        row's copies would vouch for each other, and the penalty would come out far too weak.
        """
        is_scaled = self.counts is not None and np.gcd.reduce(self.counts.astype(np.int64)) > 1
        return np.arange(len(self.labels)) if is_scaled else None

    def distinct(self, *, weighted: bool = False) -> list[Any]:
        """The labels that occur, as Python values: in any row, or if ``weighted``, in those of positive weight."""
        rows = self.weights > 0 if weighted and self.weights is not None else slice(None)
        return pd.Index(pd.unique(self.labels[rows])).tolist()


def _read_weights(sample_weight: Any, n_rows: int) -> Array:
    given = np.asarray(sample_weight)
    rows = Table({}, pd.RangeIndex(n_rows), labelled=False)
    weights = read_weights(rows, given if given.ndim else np.full(n_rows, given), "sample_weight")
    assert weights is not None
    return weights


def with_constant(x: Matrix) -> Matrix:
    """A column of ones, then ``x``, as sparse and as precise as it was."""
    ones = np.ones((x.shape[0], 1), dtype=x.dtype)
    if sparse.issparse(x):
        return sparse.hstack([sparse.csr_array(ones), x], format="csr")
    return np.concatenate([ones, x], axis=1)


def as_design(x: Matrix, names: Sequence[str] | None) -> Any:
    """``with_constant``, under the features' names if it is dense and they have any."""
    matrix = with_constant(x)
    if names is None or sparse.issparse(matrix):
        return matrix
    return pd.DataFrame(matrix, columns=numbered_apart(["const", *names]), copy=False)
