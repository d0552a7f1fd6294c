"""Other weights for the same rows, one set for each replicate, and what refitting a model under them gives."""

from dataclasses import dataclass, replace
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from covastats.arrays import Array
from covastats.rows import Block

Cause: TypeAlias = Literal["empty", "aliased", "infinite", "failed"]


@dataclass(frozen=True, eq=False)
class Reweighting:
    """Replicate r multiplies the weights of unit u's rows by ``factors[u, r]``, which is zero or more.

    ``units`` has each row's unit, in the order of the rows' ids. Without it, every row is its own.
    """

    factors: Array
    units: Array | None = None

    def __len__(self) -> int:
        return self.factors.shape[1]

    def take(self, replicates: slice) -> "Reweighting":
        """Some of the replicates."""
        return replace(self, factors=self.factors[:, replicates])

    def weights(self, block: Block) -> Array:
        """Replicates by rows: the weights of a block."""
        return np.multiply(self.factors[self._units_of(block)].T, block.weights, order="C")

    def block(self, replicate: int, block: Block) -> Block:
        """A block as one replicate has it, without the rows to which that gives no weight."""
        weights = self.factors[self._units_of(block), replicate] * block.weights
        reweighted = replace(block, weights=weights)
        return reweighted if weights.all() else reweighted.take(np.flatnonzero(weights))

    def _units_of(self, block: Block) -> Array:
        return block.ids if self.units is None else self.units[block.ids]


class Undetermined(NamedTuple):
    """Directions that the full sample determines and one ``replicate`` does not, and the ``cause``.

    They lie in the coefficients of one ``problem``: directions by (its vectors by columns, end to end).
    """

    replicate: int
    problem: int
    cause: Cause
    directions: Array


@dataclass(frozen=True, eq=False)
class Refits:
    """Each replicate's estimate less the full sample's, in the coordinates of the covariance's core.

    deviations    replicates by (vectors by columns, end to end). Along a direction that is ``undetermined`` in
                  some replicates, theirs are zero and the others' are larger, as if those had been left out
    kept_finite   replicates by problems: where only a penalty kept a separated replicate's estimate finite,
                  though the full sample needed none
    """

    deviations: Array
    undetermined: tuple[Undetermined, ...]
    kept_finite: Array
