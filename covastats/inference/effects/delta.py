"""The delta method for effects: the one place where their gradients meet the covariance of a fit.

Effects keep their gradients, rather than a factor of their covariance, because the degrees of freedom of a
combination depend on its own gradient.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np
from scipy import sparse

from covastats.arrays import Array, Matrix
from covastats.errors import TooLargeError
from covastats.inference.covariance import CoefficientCovariance, Piece, gradient_df, gradient_variances
from covastats.inference.estimates import Estimates
from covastats.linalg import check_matrices

# The most numbers that a table of effects keeps as gradients.
MOST_KEPT = 2**25
# A sum that is so small beside its terms is their rounding error.
_CANCELLED = 1e-11


@dataclass(frozen=True, eq=False)
class DeltaMethod:
    """For gradients whose last axes are entries by columns. ``entries`` (targets by vectors) places them, or is -1."""

    covariance: CoefficientCovariance
    entries: Array

    @cached_property
    def _pieces(self) -> list[Piece] | None:
        return self.covariance.pieces(self.entries >= 0)

    def variances(self, gradient: Array) -> Array:
        """g' V g, with an axis of targets in place of the entries and columns."""
        flat = gradient.reshape(-1, *gradient.shape[-2:])
        return gradient_variances(flat, self.entries, self._pieces).reshape(*gradient.shape[:-2], -1)

    def df(self, gradient: Array) -> Array:
        """Likewise, the degrees of freedom of each variance."""
        flat = gradient.reshape(-1, *gradient.shape[-2:])
        df = gradient_df(flat, self.entries, self.covariance.degrees_of_freedom)
        return df.reshape(*gradient.shape[:-2], -1)

    def matrix(self, gradient: Array) -> Array:
        """The covariance of all the targets, for one quantity's gradient."""
        if not len(gradient):
            return np.zeros((len(self.entries),) * 2)
        jacobian = np.zeros((*self.entries.shape, gradient.shape[1]))
        jacobian[self.entries >= 0] = gradient[self.entries[self.entries >= 0]]
        factored = self.covariance.propagate(jacobian.reshape(len(jacobian), -1))
        matrix = factored.factor @ factored.core @ factored.factor.T
        return (matrix + matrix.T) / 2


@dataclass(frozen=True, eq=False)
class Gradients:
    """Those of some estimates: estimate i is target ``places[i] % T`` of quantity ``places[i] // T``.

    ``values`` is quantities by entries by columns, and ``delta`` has the entries of the T targets.
    """

    delta: DeltaMethod
    values: Array
    places: Array

    def combine(self, weights: Matrix) -> "Gradients":
        """Those of a linear combination for each row of sparse ``weights``, as the targets of one quantity."""
        n_targets, n_vectors = self.delta.entries.shape
        terms = sparse.coo_array(weights)
        quantity, target = np.divmod(self.places[terms.col], n_targets)
        term, vector = np.nonzero((self.delta.entries >= 0)[target])
        sources = quantity[term] * self.values.shape[1] + self.delta.entries[target[term], vector]
        cells, cell = np.unique(terms.row[term].astype(np.intp) * n_vectors + vector, return_inverse=True)
        flat = self.values.reshape(-1, self.values.shape[2])
        summing = sparse.csr_array((terms.data[term], (cell, sources)), shape=(len(cells), len(flat)))
        sums = summing @ flat
        # Effects on all the classes below a stage cancel there, and their sum does not depend on it.
        sizes = abs(summing) @ np.abs(flat).max(axis=1, initial=0)
        kept = np.abs(sums).max(axis=1, initial=0) > _CANCELLED * sizes
        entries = np.full((weights.shape[0], n_vectors), -1, dtype=np.int32)
        entries.flat[cells[kept]] = np.arange(np.count_nonzero(kept))
        return Gradients(
            DeltaMethod(self.delta.covariance, entries), sums[None, kept], np.arange(len(entries))
        )

    def variances_and_df(self) -> tuple[Array, Array]:
        """Those of each estimate."""
        if not self.values.size:
            return np.zeros(len(self.places)), np.full(len(self.places), np.inf)
        variances, df = self.delta.variances(self.values), self.delta.df(self.values)
        return variances.ravel()[self.places], df.ravel()[self.places]


class Combinable(Protocol):
    """A vector of ``estimates`` that knows their covariance."""

    @property
    def estimates(self) -> Estimates: ...

    def combine(self, weights: Matrix) -> "Combinable":
        """A linear combination for each row of ``weights``, which is sparse and stores no zeros."""

    def covariance(self) -> Array:
        """The matrix, with NaN in the row and column of an estimate that has no error."""


@dataclass(frozen=True, eq=False)
class Effects:
    """One fit's ``estimates``, with their ``gradients`` unless those were too many to keep.

    Nothing that depends on an ``undetermined`` estimate has an error.
    """

    estimates: Estimates
    undetermined: Array
    gradients: Gradients | None

    def combine(self, weights: Matrix) -> "Effects":
        """See ``Combinable``. Each combination has the degrees of freedom of its own gradient."""
        gradients = self._gradients_of(weights, ~self.undetermined)
        variances, df = gradients.variances_and_df()
        undetermined = abs(weights) @ self.undetermined > 0
        value = weights @ self.estimates.value
        is_rounding = np.abs(value) <= _CANCELLED * (abs(weights) @ np.abs(self.estimates.value))
        value[is_rounding & (variances == 0)] = 0.0
        covariance = gradients.delta.covariance
        covariance.warn_if_unseen(variances[~undetermined], "contrasts")
        covariance.degrees_of_freedom.warn_if_approximate()
        variances[undetermined] = np.nan
        return Effects(self.estimates.with_variances(value, variances, df), undetermined, gradients)

    def covariance(self) -> Array:
        """See ``Combinable``."""
        known = ~np.isnan(self.estimates.std_err)
        check_matrices(len(known), "The effects' covariance")
        gradients = self._gradients_of(sparse.eye_array(len(known), format="csr"), known)
        return np.where(np.outer(known, known), gradients.delta.matrix(gradients.values[0]), np.nan)

    def _gradients_of(self, weights: Matrix, used: Array) -> Gradients:
        if self.gradients is None:
            raise TooLargeError(
                "These effects are too many for their covariance to be kept. "
                "Ask for fewer at once, with variables=."
            )
        # An effect that the model fixes at zero adds nothing, whatever rounding left in its gradient.
        varying = sparse.diags_array((used & (self.estimates.std_err != 0)).astype(float))
        weights = sparse.csr_array(weights @ varying)
        weights.eliminate_zeros()
        return self.gradients.combine(weights)
