"""The likelihood of some problems under many sets of weights, all from one pass over the rows."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from covastats.arrays import Array
from covastats.rows import Block, Work, add_up
from covastats.sample.reweighting import Reweighting
from covastats.solver.likelihood import Likelihood, LogitSums
from covastats.structure import LOGIT
from covastats.threads import row_slices

# Fewer logits at a time would suit the cache better, but leave more of the time to Python.
_LOGITS_AT_ONCE = 2**18
_FEWEST_ROWS = 256


@dataclass(frozen=True, eq=False)
class Replicated(Likelihood):
    """A copy of the ``original`` problems for each replicate of a ``reweighting``, replicate after replicate.

    It is only for evaluating: the rows' totals are still the full sample's.
    """

    original: Likelihood
    reweighting: Reweighting

    @classmethod
    def under(cls, original: Likelihood, reweighting: Reweighting) -> "Replicated":
        """The problems of a likelihood, under each replicate's weights."""
        table = np.tile(original.table, (len(reweighting), 1))
        return cls(original.rows, table, original.layout, original, reweighting)

    @property
    def work(self) -> Callable[[Array, Array, Array, Iterator[Block]], tuple[Array, ...]]:
        if self.branching == LOGIT:
            return partial(_side_by_side_pass, self.reweighting)
        return partial(_in_turn_pass, self.original.work, self.reweighting)


def _side_by_side_pass(
    reweighting: Reweighting, table: Array, coef: Array, slots: Array, blocks: Iterator[Block]
) -> tuple[Array, ...]:
    """Logits are cheap enough that their products with the design count, so all replicates share each one."""
    sums = LogitSums(table, coef, slots)
    replicate_of_stage = np.repeat(np.arange(len(reweighting)), len(table) // len(reweighting))
    n_rows = max(_LOGITS_AT_ONCE // len(table), _FEWEST_ROWS)
    for block in blocks:
        for part in map(block.take, row_slices(len(block.codes), n_rows)):
            sums.add_weighted(part, reweighting.weights(part), replicate_of_stage)
    return sums.totals()


def _in_turn_pass(
    work: Callable[[Array, Array, Array, Iterator[Block]], tuple[Array, ...]],
    reweighting: Reweighting,
    table: Array,
    coef: Array,
    slots: Array,
    blocks: Iterator[Block],
) -> tuple[Array, ...]:
    """The ordinary ``work``, for one replicate after another while a block is in the cache."""
    n = len(reweighting)
    curved = (slots >= 0).reshape(n, -1)
    own_slots = curved.cumsum(axis=1) * curved - 1
    parts = zip(np.split(table, n), np.split(coef, n), own_slots, strict=True)
    works: list[Work] = [partial(work, *own) for own in parts]
    totals = [own(iter(())) for own in works]
    active = np.flatnonzero((table >= 0).reshape(n, -1).any(axis=1)).tolist()
    for block in blocks:
        for replicate in active:
            if len((own := reweighting.block(replicate, block)).codes):
                totals[replicate] = add_up([totals[replicate], works[replicate](iter([own]))])
    return tuple(map(np.concatenate, zip(*totals, strict=True)))
