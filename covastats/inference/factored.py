"""A covariance kept as F C F', and never multiplied out for the delta method.

On nearly dependent columns, such as powers of a year, the entries of the matrix V are enormous and cancel,
so g' V g has no correct digit. The factor F turns g into orthonormal columns first, where the core C is
well conditioned. F has one block for each vector, so a gradient that is zero in most vectors stays so.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from covastats.arrays import Array, Matrix
from covastats.linalg import dense, logit_covariances
from covastats.rows import Coordinates


@dataclass(frozen=True, eq=False)
class Factored:
    """The covariance of some coefficient vectors, end to end.

    ``bases`` has each vector's block of F (columns by columns), or None for the identity.
    """

    core: Array
    bases: tuple[Array | None, ...]

    @cached_property
    def _n_columns(self) -> int:
        return len(self.core) // len(self.bases)

    @cached_property
    def _is_plain(self) -> bool:
        return all(basis is None for basis in self.bases)

    def part(self, vectors: slice | Array) -> "Factored":
        """The covariance of some of the vectors."""
        d = self._n_columns
        if isinstance(vectors, slice):
            places = slice(vectors.start * d, vectors.stop * d)
            return Factored(self.core[places, places], self.bases[vectors])
        chosen = (vectors[:, None] * d + np.arange(d)).ravel()
        return Factored(self.core[np.ix_(chosen, chosen)], tuple(self.bases[v] for v in vectors))

    def times_factor(self, gradients: Array) -> Array:
        """g F, for each row g of ``gradients``."""
        if self._is_plain:
            return gradients
        out = gradients.reshape(len(gradients), len(self.bases), self._n_columns).copy()
        for vector, basis in enumerate(self.bases):
            if basis is not None:
                out[:, vector] = out[:, vector] @ basis
        return out.reshape(gradients.shape)

    def variances(self, gradients: Array) -> Array:
        """g' V g, for each row g of ``gradients``."""
        turned = self.times_factor(gradients)
        return np.vecdot(turned @ self.core, turned)

    def of_logits(self, z: Matrix) -> Array:
        """Vectors by vectors by rows: the covariance of the logits of each row of z."""
        if self._is_plain:
            return logit_covariances(z, self.core)
        if all(basis is self.bases[0] for basis in self.bases):
            return logit_covariances(z @ self.bases[0], self.core)
        n_vectors, d = len(self.bases), self._n_columns
        turned = self.times_factor(np.tile(dense(z), n_vectors)).reshape(-1, n_vectors, d)
        halves = turned.swapaxes(0, 1) @ self.core.reshape(n_vectors, d, -1)
        return np.einsum("anbd,nbd->abn", halves.reshape(n_vectors, -1, n_vectors, d), turned)

    def matrix(self, coordinates: Coordinates) -> Array:
        """V itself, for showing: the covariance of the coefficients of the design's own columns."""
        if self._is_plain:
            return coordinates.covariance_to_raw(self.core)
        unit = np.eye(self._n_columns)
        blocks = tuple(coordinates.to_raw(unit if basis is None else basis.T) for basis in self.bases)
        transposed = Factored(self.core, blocks)
        return transposed.times_factor(transposed.times_factor(self.core).T)
