"""The arguments of an audit as Dask partitions, each of which can be audited by itself."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from covastats.distributed.clusters import Frames, frames_by_cluster
from covastats.distributed.inputs import Part, align, join_rows, take_rows
from covastats.distributed.partitions import Partitions
from covastats.errors import DataError, TooLargeError
from covastats.frames import as_pandas, collected, is_frame, is_series
from covastats.limits import MAX_CLASSES
from covastats.loss.tables import ClassTable, as_floats, locate_labels, shared_index
from covastats.tree import Tree

_TABLES = ("q", "baseline")


def audit_partitions(
    arguments: Mapping[str, Any], tree: Any, classes: Iterable[Hashable] | None
) -> tuple[Tree, Partitions]:
    """The matched tree, and each partition's share of the ``arguments``, labelled and with its clusters whole.

    It takes a pass to settle the tree, since a partition may lack classes.
    """
    given = {name: collected(value) for name, value in arguments.items() if value is not None}
    if names := [name for name, value in given.items() if isinstance(value, str)]:
        raise DataError(f"{names[0]} must hold one value per row, such as data[{given[names[0]]!r}].")
    parts = align(given)
    labels, heads = parts.map(_labels_and_heads).reduce(_merge_labels)
    tables = [_stand_in(name, head, len(labels)) for name, head in heads.items()]
    tree, labelled, _ = locate_labels(labels, tables, tree, classes)
    columns: dict[str, Any] = {table.name: table.labels for table in labelled}
    frames = parts.map(partial(_as_frames, columns))
    if "groups" not in given:
        return tree, frames
    no_rows = {name: pd.DataFrame(columns=_header(own)) for name, own in columns.items()}
    return tree, frames_by_cluster(frames, {"y": [], **no_rows})


def _labels_and_heads(part: Part) -> tuple[pd.Series, dict[str, Any]]:
    """The distinct labels, and the tables without their rows."""
    y = as_pandas(part["y"])
    if np.ndim(y) != 1:
        raise DataError(f"y must hold one value per row, but has shape {np.shape(y)}.")
    heads = {name: _head(part[name]) for name in _TABLES if name in part.arguments}
    return _distinct(pd.Series(y).dropna()), heads


def _head(table: Any) -> Any:
    """A table without its rows, and with no view of them."""
    head = take_rows(table, slice(0))
    return head if is_frame(head) else head.copy()


def _merge_labels(parts: Sequence[tuple[pd.Series, Any]]) -> tuple[pd.Series, Any]:
    found = [labels for labels, _ in parts if len(labels)] or [parts[0][0]]
    return _distinct(join_rows(found)), parts[0][1]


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
            frames[name] = pd.DataFrame(as_floats(name, item), index, _header(columns[name]), copy=False)
        elif not isinstance(item, pd.DataFrame | pd.Series):
            frames[name] = pd.Series(as_pandas(item).array if is_series(item) else item, index)
    return frames


def _header(labels: Sequence[Any]) -> pd.Index:
    return pd.Index(labels, tupleize_cols=False)
