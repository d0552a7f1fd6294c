"""Other weights for the same rows, one set for each replicate, and what refitting a model under them gives."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple, TypeAlias

import numpy as np
from scipy.linalg import orth

from covastats.arrays import Array
from covastats.linalg import nonzero
from covastats.rows import Block

Cause: TypeAlias = Literal["empty", "aliased", "infinite", "failed"]

_SETBACKS = {
    "empty": "had no rows",
    "aliased": "had coefficients that could not be estimated (aliased)",
    "infinite": "had infinite coefficients",
    "failed": "did not converge",
    "kept finite": "was separated, and had Firth's estimates",
}
# With this much variance along a direction, whatever owes it a thousandth of its own has NaN for its error.
_UNKNOWN = 100.0
_ROUNDING = 1e-12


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

    def notes(self, problems: Sequence[str], replicates: str) -> list[str]:
        """A sentence for each setback of each of the named ``problems``, with a word for the ``replicates``."""
        counts: Counter[tuple[int, str]] = Counter((each.problem, each.cause) for each in self.undetermined)
        counts.update((problem, "kept finite") for problem in np.nonzero(self.kept_finite)[1].tolist())
        return [
            f"In {count:,} of {len(self.deviations):,} {replicates}, {problems[problem]} {_SETBACKS[cause]}."
            for (problem, cause), count in sorted(counts.items())
        ]


@dataclass(frozen=True)
class RefitReport:
    """What a reader must know of any refits behind a covariance: some ``notes``, and why errors may be NaN.

    The ``unseen_cause`` is the start of a sentence, which the quantities complete.
    """

    notes: tuple[str, ...] = ()
    unseen_cause: str = "One cluster alone determines"


def unknown_variance(directions: Sequence[Array], covariance: Array, bread: Array) -> Array:
    """A covariance along some directions alone, so large that it marks whatever depends on them.

    With N the directions and S the sum of the other two matrices, it is a multiple of N (N' S^-1 N)^-1 N'.
    """
    if not directions:
        return np.zeros(bread.shape)
    scale = nonzero(np.sqrt(np.diagonal(covariance + bread)))
    sizes, axes = np.linalg.eigh((covariance + bread) / np.outer(scale, scale))
    roots, axes = np.sqrt(sizes[sizes > _ROUNDING]), axes[:, sizes > _ROUNDING]
    whitened = np.divide(directions, scale) @ axes / roots
    span = orth(whitened.T / nonzero(np.linalg.norm(whitened, axis=1)), np.sqrt(_ROUNDING))
    factor = scale[:, None] * (axes * roots) @ span
    return _UNKNOWN * factor @ factor.T
