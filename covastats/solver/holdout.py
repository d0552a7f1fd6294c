"""Folds of rows, for choosing a penalty.

A row's fold is a hash of the seed and of its id, or of its cluster's code, so it does not depend on
how the rows are sorted or partitioned. The observations behind a count are dealt out one by one.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from scipy.special import betainc

from covastats.arrays import Array
from covastats.errors import CovastatsError
from covastats.rows import Block, MemoryRows, Rows

N_FOLDS = 5
# Every fold is held out in turn while that takes no more than this many entries of the design in all.
_AFFORDABLE_ENTRIES = 2.5e6


@dataclass(frozen=True, eq=False)
class Fold:
    """The rows to fit on, and the rows to judge that fit by."""

    kept: Rows
    held: Rows


def seed_from(rng: Any) -> int:
    """A whole number that stands for ``rng``: a seed, a ``Generator``, or None for a fresh one."""
    if isinstance(rng, int | np.integer) and 0 <= rng < 2**63:
        return int(rng)
    try:
        return int(np.random.default_rng(rng).integers(2**63))
    except (TypeError, ValueError):
        raise CovastatsError(f"rng must be a seed of 0 or more, or a NumPy Generator, not {rng!r}.") from None


def folds(rows: Rows, groups: Any, seed: int, share: float = 1.0) -> list[Fold]:
    """All five folds of small data, and fewer, down to one, of large. ``groups`` keeps clusters whole.

    A fold with nothing on one side is passed over, so a handful of rows or clusters may give none.
    Only a random ``share`` of the rows, or of the clusters, takes part.
    """
    wanted = np.clip(_AFFORDABLE_ENTRIES // (rows.totals.rows.sum() * rows.n_columns), 1, N_FOLDS)
    found: list[Fold] = []
    for fold in range(N_FOLDS):
        sides = (partial(_thinned, seed, share, partial(side, seed, fold)) for side in (kept_rows, held_rows))
        kept, held = (_view(rows, groups, side) for side in sides)
        if kept is not None and held is not None:
            found.append(Fold(kept, held))
        if len(found) == wanted:
            break
    return found


def _view(rows: Rows, groups: Any, change: partial[Block]) -> Rows | None:
    if isinstance(rows, MemoryRows):  # copied once, as a path reads them hundreds of times
        whole = change(rows.whole if groups is None else replace(rows.whole, groups=groups[rows.whole.ids]))
        return MemoryRows(whole, rows.columns, len(rows.totals.rows)) if len(whole.codes) else None
    view = (rows if groups is None else rows.clustered(groups)).mapped(change)
    return view if view.totals.rows.any() else None


def _thinned(seed: int, share: float, side: partial[Block], block: Block) -> Block:
    if share < 1:
        block = block.take(np.flatnonzero(hashed_uniform(_units(block), seed, N_FOLDS + 1) < share))
    return side(block)


def _units(block: Block) -> Array:
    return block.ids if block.groups is None else block.groups


def held_rows(seed: int, fold: int, block: Block) -> Block:
    """The part of a block that is in the fold."""
    return _with_counts(block, _held_counts(seed, fold, block))


def kept_rows(seed: int, fold: int, block: Block) -> Block:
    """The part of a block that is in the other folds."""
    return _with_counts(
        block, (1 if block.counts is None else block.counts) - _held_counts(seed, fold, block)
    )


def _with_counts(block: Block, counts: Array) -> Block:
    if block.counts is not None:
        block = replace(block, weights=block.weights * (counts / block.counts), counts=counts)
    return block.take(np.flatnonzero(counts > 0))


def _held_counts(seed: int, fold: int, block: Block) -> Array:
    """How many of each row's observations are in the fold."""
    inside = np.floor(hashed_uniform(_units(block), seed, 0) * N_FOLDS) == fold
    if block.counts is None:
        return inside.astype(float)
    if block.groups is not None:
        return block.counts * inside
    # The last observation (or fraction of one) follows the row; the others are multinomial over the folds.
    left = np.ceil(block.counts) - 1
    last = block.counts - left
    for each in range(fold + 1):
        dealt = _binomial(left, 1 / (N_FOLDS - each), hashed_uniform(block.ids, seed, each + 1))
        left = left - dealt
    return np.where(inside & (dealt == block.counts - last), block.counts, dealt + last * inside)


def hashed_uniform(keys: Array, seed: int, stream: int) -> Array:
    """A number in [0, 1) for each key: the output function of SplitMix64."""
    offset = np.random.SeedSequence([seed, stream]).generate_state(1, np.uint64)
    bits = keys.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15) + offset
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits = (bits ^ (bits >> np.uint64(shift))) * np.uint64(factor)
    return ((bits ^ (bits >> np.uint64(31))) >> np.uint64(11)) * 2.0**-53


def _binomial(trials: Array, chance: float, uniform: Array) -> Array:
    """Binomial quantiles, by bisection on the distribution function."""
    low, high = np.zeros(len(trials)), trials.copy()
    for _ in range(int(trials.max(initial=0)).bit_length()):
        rows = np.flatnonzero(low < high)
        middle = (low[rows] + high[rows]) // 2
        enough = betainc(trials[rows] - middle, middle + 1, 1 - chance) > uniform[rows]
        high[rows[enough]], low[rows[~enough]] = middle[enough], middle[~enough] + 1
    return low
