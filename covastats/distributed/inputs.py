"""The arguments of one call, cut into partitions that hold the same rows."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate, chain, pairwise
from typing import Any

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
from scipy import sparse

from covastats.distributed.partitions import Partitions
from covastats.errors import DataError, listing
from covastats.tables import is_lazy


@dataclass(frozen=True, eq=False)
class Part:
    """Each argument's share of the rows, of which the first is at position ``start``."""

    arguments: Mapping[str, Any]
    start: int

    def __getitem__(self, name: str) -> Any:
        return self.arguments[name]

    def positions(self, n_rows: int) -> pd.Index:
        """Labels for rows that have none of their own."""
        return pd.RangeIndex(self.start, self.start + n_rows)


def align(arguments: Mapping[str, Any]) -> Partitions:
    """A ``Part`` for each partition of the first Dask collection; the other arguments are cut to match.

    Rows pair by position, and keep their labels so that a part's reader can refuse any that differ.
    None and column names are handed to every part as they are.
    """
    constants = {name: value for name, value in arguments.items() if value is None or isinstance(value, str)}
    sources = {name: _source(name, value) for name, value in arguments.items() if is_lazy(value)}
    local = {
        name: value for name, value in arguments.items() if name not in constants and name not in sources
    }
    leader = next(iter(sources))
    if len(sources) == 1 and not local and not isinstance(arguments[leader], da.Array):
        # A frame has its own row labels and nothing to match, so its rows need not be counted.
        return replace(sources[leader].map(partial(_lone_part, constants, leader)), numbered=True)
    bounds = {name: _bounds(arguments[name], source) for name, source in sources.items()}
    lengths = {name: ends[-1] for name, ends in bounds.items()}
    _check_lengths(lengths | {name: _length(value) for name, value in local.items()})
    inputs, steps = [], []
    for start, stop in pairwise(bounds[leader]):
        cuts = [(name, *cut) for name in sources for cut in _overlaps(bounds[name], start, stop)]
        own = constants | {name: take_rows(value, slice(start, stop)) for name, value in local.items()}
        inputs.append([sources[name].inputs[number][0] for name, number, _ in cuts])
        steps.append(partial(_joined_part, own, start, [(name, rows) for name, _, rows in cuts]))
    graph = {key: task for source in sources.values() for key, task in source.graph.items()}
    return Partitions(graph, inputs, steps, numbered=True)


def take_rows(value: Any, rows: Any) -> Any:
    """Some rows, by position, of a pandas object, an array or a list."""
    return value.iloc[rows] if isinstance(value, pd.DataFrame | pd.Series) else value[rows]


def join_rows(pieces: Sequence[Any]) -> Any:
    """Pieces end to end, with their categories united as ``compute()`` unites them."""
    if len(pieces) == 1:
        return pieces[0]
    if isinstance(pieces[0], pd.Series):
        return _join_series(pieces)
    if isinstance(pieces[0], pd.DataFrame):
        if all(piece.dtypes.equals(pieces[0].dtypes) for piece in pieces):
            return pd.concat(pieces)
        places = range(pieces[0].shape[1])
        columns = [_join_series([piece.iloc[:, place] for piece in pieces]) for place in places]
        frame = pd.DataFrame({place: column.array for place, column in enumerate(columns)}, columns[0].index)
        return frame.set_axis(pieces[0].columns, axis=1)
    if sparse.issparse(pieces[0]):
        return sparse.vstack(pieces, format="csr")
    return (np.ma.concatenate if np.ma.isMaskedArray(pieces[0]) else np.concatenate)(pieces)


def _join_series(pieces: Sequence[pd.Series]) -> pd.Series:
    """Where pandas would fall back on objects, categories absorb text, and times keep one zone."""
    dtypes = [piece.dtype for piece in pieces]
    if all(dtype == dtypes[0] for dtype in dtypes):
        return pd.concat(pieces)
    uncoded = [piece for piece in pieces if not isinstance(piece.dtype, pd.CategoricalDtype)]
    has_numbers = any(piece.dtype.kind != "O" and piece.notna().any() for piece in uncoded)
    if len(uncoded) < len(pieces) and not has_numbers:
        common = _united_categories(pieces)
        return pd.concat([piece.astype(object).astype(common) for piece in pieces])
    if all(isinstance(dtype, pd.DatetimeTZDtype) for dtype in dtypes):
        return pd.concat([piece.dt.tz_convert(dtypes[0].tz) for piece in pieces])
    return pd.concat(pieces)


def _united_categories(pieces: Sequence[pd.Series]) -> pd.CategoricalDtype:
    """The categories in order of appearance, with the values of any piece that has none."""
    declared = [piece.dtype for piece in pieces if isinstance(piece.dtype, pd.CategoricalDtype)]
    uncoded = [
        piece.dropna().unique() for piece in pieces if not isinstance(piece.dtype, pd.CategoricalDtype)
    ]
    ranks = [list(dtype.categories) for dtype in declared if dtype.ordered]
    known = list(dict.fromkeys(chain.from_iterable(dtype.categories for dtype in declared)))
    levels = list(dict.fromkeys(chain(known, *uncoded)))
    if ranks:
        return pd.CategoricalDtype(_one_ranking(pieces[0].name, ranks, levels), ordered=True)
    # Categories in sorted order were most likely inferred from their own partition's values.
    with suppress(TypeError):
        if len(levels) > len(known) and known == sorted(known):
            levels = sorted(levels)
    return pd.CategoricalDtype(levels)


def _one_ranking(name: Any, ranks: Sequence[list[Any]], levels: Sequence[Any]) -> list[Any]:
    """The longest of the ordered categories, which must hold all levels and agree with the others."""
    longest = max(ranks, key=len)
    place = {level: number for number, level in enumerate(longest)}
    if len(longest) < len(levels) or any(rank != sorted(rank, key=place.__getitem__) for rank in ranks):
        raise DataError(
            f"The partitions disagree on the order of the categories of {name!r}: {listing(levels)}. "
            "Give the column one CategoricalDtype with .astype()."
        )
    return longest


def join_lists(lists: Sequence[list[Any]]) -> list[Any]:
    """Lists end to end."""
    return list(chain.from_iterable(lists))


def _source(name: str, collection: Any) -> Partitions:
    if not isinstance(collection, dd.DataFrame | dd.Series | da.Array) or not collection.ndim:
        raise DataError(
            f"{name} must be a Dask DataFrame, Series or array of rows, not {type(collection).__name__}."
        )
    return Partitions.of(collection)


def _bounds(collection: Any, source: Partitions) -> list[int]:
    """Where each partition starts, and the last ends. Only an array may know without a pass."""
    if isinstance(collection, da.Array) and not np.isnan(collection.shape[0]):
        return list(accumulate(collection.chunks[0], initial=0))
    return list(accumulate(source.map(_lengths).reduce(join_lists), initial=0))


def _length(value: Any) -> int:
    return (np.shape(value) or (1,))[0]


def _lengths(value: Any) -> list[int]:
    return [_length(value)]


def _check_lengths(lengths: Mapping[str, int]) -> None:
    if len(set(lengths.values())) > 1:
        sizes = ", ".join(f"{name} has {length:,}" for name, length in lengths.items())
        raise DataError(f"The arguments must have the same number of rows, but {sizes}.")


def _overlaps(bounds: list[int], start: int, stop: int) -> list[tuple[int, slice]]:
    """The partitions that hold these rows, and which of theirs. No rows still take one, for its types."""
    first = min(int(np.searchsorted(bounds, start, side="right")), len(bounds) - 1) - 1
    last = max(int(np.searchsorted(bounds, stop)), first + 1)
    return [(at, slice(max(start - bounds[at], 0), stop - bounds[at])) for at in range(first, last)]


def _lone_part(constants: Mapping[str, Any], name: str, value: Any) -> Part:
    return Part({**constants, name: value}, 0)


def _joined_part(own: Mapping[str, Any], start: int, cuts: Sequence[tuple[str, slice]], *values: Any) -> Part:
    pieces: dict[str, list[Any]] = {}
    for (name, rows), value in zip(cuts, values, strict=True):
        pieces.setdefault(name, []).append(take_rows(value, rows))
    return Part({**own, **{name: join_rows(found) for name, found in pieces.items()}}, start)
