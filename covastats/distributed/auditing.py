"""An audit of Dask collections, from sums over their partitions."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial, reduce
from operator import add
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from covastats.arrays import Array
from covastats.distributed.clusters import by_cluster, cluster_keys
from covastats.distributed.inputs import Part, align, join_rows, take_rows
from covastats.errors import DataError, TooLargeError
from covastats.limits import MAX_CLASSES
from covastats.loss.auditing import AuditSums, audit_sums
from covastats.loss.labels import locate
from covastats.loss.tables import ClassTable, shared_index

_TABLES = ("q", "baseline")
# The arguments that have a value for each row, by name.
Frames: TypeAlias = Mapping[str, Any]


def streamed_sums(
    y: Any,
    q: Any,
    tree: Any,
    *,
    baseline: Any,
    classes: Iterable[Hashable] | None,
    log: bool,
    freq_weights: Any,
    sampling_weights: Any,
    groups: Any,
    bins: int,
) -> AuditSums:
    """As ``audit_sums``. One pass settles the tree, as a partition may lack classes, and the next adds up."""
    given = {"q": q, "y": y, "baseline": baseline, "groups": groups}
    given |= {"freq_weights": freq_weights, "sampling_weights": sampling_weights}
    if names := [name for name, value in given.items() if isinstance(value, str)]:
        raise DataError(f"{names[0]} must hold one value per row, such as data[{given[names[0]]!r}].")
    parts = align({name: value for name, value in given.items() if value is not None})
    labels, heads = parts.map(_glimpse).reduce(_merge_glimpses)
    tables = [_stand_in(name, head, len(labels)) for name, head in heads.items()]
    tree, labelled, _ = locate(labels, tables, tree, classes)
    columns = {table.name: table.labels for table in labelled}
    frames = parts.map(partial(_as_frames, columns))
    if groups is not None:
        frames = by_cluster(frames.map(_with_keys), _keys, _take).map(_join)
    return frames.map(partial(_sums, tree, columns, log, bins)).reduce(partial(reduce, add))


def _glimpse(part: Part) -> tuple[pd.Series, dict[str, Any]]:
    """The distinct labels, and the tables without their rows."""
    if np.ndim(part["y"]) != 1:
        raise DataError(f"y must hold one value per row, but has shape {np.shape(part['y'])}.")
    heads = {name: take_rows(part[name], slice(0)).copy() for name in _TABLES if name in part.arguments}
    return _distinct(pd.Series(part["y"]).dropna()), heads


def _merge_glimpses(glimpses: Sequence[tuple[pd.Series, Any]]) -> tuple[pd.Series, Any]:
    found = [labels for labels, _ in glimpses if len(labels)] or [glimpses[0][0]]
    return _distinct(join_rows(found)), glimpses[0][1]


def _distinct(labels: pd.Series) -> pd.Series:
    distinct = labels.drop_duplicates().reset_index(drop=True)
    if len(distinct) > MAX_CLASSES:
        raise TooLargeError(f"y has over {MAX_CLASSES:,} distinct values, which is the limit on classes.")
    return distinct


def _stand_in(name: str, head: Any, n_rows: int) -> ClassTable:
    table = ClassTable.read(name, head, False)
    return replace(table, values=np.broadcast_to(0.0, (n_rows, table.values.shape[1])), index=None)


def _as_frames(columns: Mapping[str, Any], part: Part) -> Frames:
    """Every argument as a pandas object, so that a row keeps its label wherever it goes."""
    frames = dict(part.arguments)
    index = shared_index(frames | {name: ClassTable.read(name, frames[name], False) for name in columns})
    index = part.positions(len(part["y"])) if index is None else index
    for name, item in part.arguments.items():
        if name in columns and not isinstance(item, pd.DataFrame):
            frames[name] = pd.DataFrame(item, index, _header(columns[name]), copy=False)
        elif not isinstance(item, pd.DataFrame | pd.Series):
            frames[name] = pd.Series(item, index)
    return frames


def _header(labels: Sequence[Any]) -> pd.Index:
    return pd.Index(labels, tupleize_cols=False)


def _with_keys(frames: Frames) -> Frames:
    """With each cluster's key in place of its id, which other partitions may hold as another type."""
    ids = frames["groups"]
    keys = pd.arrays.IntegerArray(cluster_keys(ids), ids.isna().to_numpy())
    return {**frames, "groups": pd.Series(keys, ids.index, name=ids.name)}


def _keys(frames: Frames) -> Array:
    """Rows without a cluster are spread over the partitions, which will drop them, lest one get them all."""
    keys = frames["groups"]
    return np.where(keys.isna(), np.arange(len(keys), dtype=np.uint64), keys.to_numpy(np.uint64, na_value=0))


def _take(frames: Frames, rows: Array) -> Frames:
    return {name: item.iloc[rows] for name, item in frames.items()}


def _join(pieces: Sequence[Frames]) -> Frames | None:
    return {name: join_rows([piece[name] for piece in pieces]) for name in pieces[0]} if pieces else None


def _sums(tree: Any, columns: Mapping[str, Any], log: bool, bins: int, frames: Frames | None) -> AuditSums:
    if frames is None:
        frames = {"y": [], **{name: pd.DataFrame(columns=_header(own)) for name, own in columns.items()}}
    return audit_sums(**frames, tree=tree, log=log, bins=bins)
