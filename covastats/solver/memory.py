"""Rows held in memory, sorted by class so that a block concerns few stages."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from itertools import chain, pairwise
from typing import Any

import numpy as np

from covastats.arrays import Array, Matrix
from covastats.kernels.arrange import place_rows, sorted_places
from covastats.solver.columns import Columns, Coordinates
from covastats.solver.rows import Block, Census, Rows, Work, add_up
from covastats.threads import map_shares, row_slices

# About two megabytes of design: it stays in cache through a pass, and Python's share of the time is small.
_BLOCK_ENTRIES = 2**18
_FEWEST_ROWS, _MOST_ROWS = 1024, 8192


def block_rows(entries_per_row: float) -> int:
    """How many rows a block should hold."""
    return int(min(max(_BLOCK_ENTRIES / max(entries_per_row, 1), _FEWEST_ROWS), _MOST_ROWS))


class MemoryRows(Rows):
    """Blocks that are views of ``whole``, which is sorted by code."""

    def __init__(self, whole: Block, columns: Columns, n_codes: int) -> None:
        self.whole = whole
        self.columns = columns
        self.census = Census(*Census.tally(n_codes, [whole])[0])
        self.entries_per_row = whole.z.size / max(len(whole.codes), 1)
        self.blocks = [whole.take(rows) for rows in _cut(self.census.rows, block_rows(self.entries_per_row))]

    @classmethod
    def arrange(
        cls,
        x: Matrix,
        codes: Array,
        n_codes: int,
        coordinates: Coordinates,
        counts: Array | None = None,
        sampling_weights: Array | None = None,
    ) -> "MemoryRows":
        """Make the one copy of a design. A value that is not finite shows in ``columns.mean_square``."""
        n = len(codes)
        codes = np.array(codes, dtype=np.int32)
        sizes = np.bincount(codes, minlength=n_codes)
        places, ids = np.empty(n, dtype=np.intp), np.empty(n, dtype=np.intp)
        sorted_places(codes, np.cumsum(sizes) - sizes, places)
        ids[places] = np.arange(n)
        weights = np.ones(n)
        for factor in (counts, sampling_weights):
            if factor is not None:
                weights *= factor
        if isinstance(x, np.ndarray):
            z, stats = _place_dense(x, coordinates.centre, places, weights)
        else:
            z, stats = _place_sparse(coordinates.shift(x), ids, weights)
        columns = Columns(coordinates, stats[0] / weights.sum(), stats[1] / weights.sum(), stats[2])
        whole = Block(
            z,
            np.repeat(np.arange(n_codes, dtype=np.int32), sizes),
            weights if counts is None and sampling_weights is None else weights[ids],
            None if counts is None else counts[ids],
            ids,
        )
        return cls(whole, columns, n_codes)

    @classmethod
    def gather(cls, blocks: Sequence[Block], columns: Columns, n_codes: int) -> "MemoryRows":
        """Join blocks, in an order that does not depend on how they were cut."""
        blocks = sorted(blocks, key=lambda block: (*block.codes[:1], *block.ids[:1]))
        if isinstance(blocks[0].z, np.ndarray):
            z = np.concatenate([block.z for block in blocks])
        else:
            from scipy import sparse

            z = sparse.vstack([block.z for block in blocks], format="csr")

        def join(name: str) -> Any:
            parts = [getattr(block, name) for block in blocks]
            return None if parts[0] is None else np.concatenate(parts)

        whole = Block(z, join("codes"), join("weights"), join("counts"), join("ids"), join("groups"))
        order = np.lexsort((whole.ids, whole.codes))
        return cls(whole if (np.diff(order) == 1).all() else whole.take(order), columns, n_codes)

    def total(self, work: Work, codes: Array | None = None) -> tuple[Any, ...]:
        blocks = self.blocks
        if len(blocks) > 1 and codes is not None and not codes.all():
            blocks = [block for block in blocks if codes[block.present].any()]
        return add_up(map_shares(work, blocks))

    def clustered(self, groups: Array) -> Rows:
        """``groups`` holds a whole number for each row, in the order of the rows' ids."""
        return _ClusteredRows(self, groups)

    def __reduce__(self) -> tuple[Any, ...]:
        return MemoryRows, (self.whole, self.columns, len(self.census.rows))


class Unsorted:
    """The design in its own columns and order, read back from the sorted copy as its rows are asked for."""

    def __init__(self, rows: MemoryRows) -> None:
        self.rows, self.shape, self.size = rows, rows.whole.z.shape, rows.whole.z.size

    @cached_property
    def _places(self) -> Array:
        places = np.empty(self.shape[0], dtype=np.intp)
        places[self.rows.whole.ids] = np.arange(len(places))
        return places

    def __getitem__(self, rows: slice | Array) -> Matrix:
        coordinates = self.rows.columns.coordinates
        return replace(coordinates, centre=-coordinates.centre).shift(self.rows.whole.z[self._places[rows]])


class _ClusteredRows(Rows):
    """Blocks gathered in cluster order as they are read, so that the design is not copied whole."""

    def __init__(self, source: MemoryRows, groups: Array) -> None:
        self.source = source
        self.columns, self.census, self.entries_per_row = (
            source.columns,
            source.census,
            source.entries_per_row,
        )
        self.whole = replace(source.whole, groups=groups[source.whole.ids])
        self.order = np.argsort(groups[source.whole.ids], kind="stable")
        self.size = block_rows(source.entries_per_row)
        in_order = groups[source.whole.ids[self.order]]
        cuts = np.unique(np.searchsorted(in_order, in_order[:: self.size]))
        self.runs = [self.order[start:stop] for start, stop in pairwise([*cuts, len(in_order)])]

    def total(self, work: Work, codes: Array | None = None) -> tuple[Any, ...]:
        return add_up(map_shares(lambda runs: work(chain.from_iterable(map(self._read, runs))), self.runs))

    def _read(self, run: Array) -> Iterator[Block]:
        n_blocks = max(len(run) // self.size, 1)
        return map(self.whole.take, np.array_split(run, n_blocks))

    def clustered(self, groups: Array) -> Rows:
        return self.source.clustered(groups)


def _cut(sizes: Array, most: int) -> list[slice]:
    """Blocks that end where a class ends, except that small classes share one."""
    ends = np.cumsum(sizes).astype(int).tolist()
    fewest = ends[-1] if ends[-1] <= 2 * _FEWEST_ROWS else _FEWEST_ROWS // 2
    cuts = [0]
    for end in ends:
        length = end - cuts[-1]
        if length >= fewest or end == ends[-1]:
            pieces = -(-length // most)
            cuts += [end - length * left // pieces for left in reversed(range(pieces))]
    return [slice(start, stop) for start, stop in pairwise(cuts)]


def _place_dense(x: Array, centre: Array, places: Array, weights: Array) -> tuple[Array, Array]:
    z = np.empty(x.shape)
    shares = map_shares(partial(_place, x, centre, places, weights, z), _spans(*x.shape))
    stats = np.sum(shares, axis=0)
    stats[2] = np.max(shares, axis=0)[2]
    return z, stats


def _spans(n: int, d: int) -> list[list[slice]]:
    """Long runs of blocks, so that two threads seldom first touch the same page of the copy."""
    blocks = row_slices(n, block_rows(d))
    length = max(len(blocks) // 8, 1)
    return [blocks[start : start + length] for start in range(0, len(blocks), length)]


def _place(
    x: Array, centre: Array, places: Array, weights: Array, z: Array, spans: Iterator[list[slice]]
) -> Array:
    stats = np.zeros((3, x.shape[1]))
    for rows in chain.from_iterable(spans):
        part = np.ascontiguousarray(x[rows], dtype=float).view()
        part.flags.writeable = False  # one array type, so one compilation
        place_rows(part, centre, places[rows], weights[rows], z, stats)
    return stats


def _place_sparse(z: Matrix, ids: Array, weights: Array) -> tuple[Matrix, Array]:
    reach = np.zeros(z.shape[1])
    np.maximum.at(reach, z.indices, np.abs(z.data))
    placed = z[ids]
    placed.sort_indices()
    return placed, np.array([weights @ z, weights @ z.power(2), reach])
