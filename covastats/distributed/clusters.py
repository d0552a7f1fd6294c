"""Brings together the rows of each cluster, wherever they lie, without listing the clusters anywhere."""

import pickle
from collections.abc import Callable, Mapping, Sequence
from datetime import date, timedelta
from decimal import Decimal
from functools import partial
from math import isfinite
from numbers import Real
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa

from covastats.arrays import Array
from covastats.distributed.inputs import join_rows
from covastats.distributed.partitions import Partitions

# Some pandas objects with the same rows, by name.
Frames: TypeAlias = Mapping[str, Any]

_NANOSECONDS = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}


def cluster_keys(ids: Any) -> Array:
    """A 64-bit hash of each id's value, whatever type its partition gives it; 0 where it is missing.

    7 and 7.0 agree, as one gap turns a partition's integers to floats. So do the same instants in any
    unit or time zone, where a date is its midnight and a time without a zone is in UTC.
    """
    codes, distinct = pd.factorize(pd.Series(ids))
    return np.append(_hash(np.asarray(distinct)), np.uint64(0))[codes]


def _hash(values: Array) -> Array:
    if values.dtype.kind in "biu":
        return pd.util.hash_array(values.astype(np.int64))
    if values.dtype.kind == "f":
        keys = pd.util.hash_array(values.astype(np.float64))
        whole = (values == np.rint(values)) & (values >= -(2.0**63)) & (values < 2.0**64)
        keys[whole & (values < 0)] = _hash(values[whole & (values < 0)].astype(np.int64))
        keys[whole & (values >= 0)] = _hash(values[whole & (values >= 0)].astype(np.uint64))
        return keys
    if pd.api.types.infer_dtype(values) == "string":
        return pd.util.hash_array(values.astype(object), categorize=False)
    canonical = np.fromiter(map(_canonical, values), dtype=object, count=len(values))
    keys = np.empty(len(values), dtype=np.uint64)
    for kind, dtype in ((int, np.uint64), (float, np.float64), (str, object)):
        part = np.array([type(value) is kind for value in canonical], dtype=bool)
        if part.any():
            keys[part] = _hash(canonical[part].astype(dtype))
    return keys


def _canonical(value: Any) -> int | float | str:
    """A float, text or an integer's 64 bits, which is the same for equal values of any type."""
    if isinstance(value, date | np.datetime64):
        return f"time {_nanoseconds(pd.Timestamp(value))}"
    if isinstance(value, timedelta | np.timedelta64):
        return f"duration {_nanoseconds(pd.Timedelta(value))}"
    if not isinstance(value, Real | Decimal | np.bool_):
        return str(value)
    number: Any = value.item() if isinstance(value, np.generic) else value
    if not isfinite(number) or number != int(number):
        return float(number)
    return int(number) % 2**64 if -(2**63) <= number < 2**64 else f"integer {int(number)}"


def _nanoseconds(time: pd.Timestamp | pd.Timedelta) -> int:
    """As Python's integer, since 64 bits of nanoseconds span only six centuries."""
    return int(time.asm8.view(np.int64)) * _NANOSECONDS[time.unit]


def by_cluster(
    partitions: Partitions, keys_of: Callable[[Any], Array], take: Callable[..., Any]
) -> Partitions:
    """As many partitions, each a list of pieces ``take(value, rows)``, with every cluster inside one list.

    A value of None has no rows. Pieces travel through Dask's shuffle as opaque cells, so they may be sparse.
    """
    n = len(partitions)
    cells = partitions.map(partial(_deal, keys_of, take, n), range(n)).to_frame(_cells([], 0, []))
    return Partitions.of(cells.set_index("bucket", divisions=list(range(n + 1)))).map(_unpack)


def _cells(buckets: Any, source: int, pieces: list[bytes]) -> pd.DataFrame:
    packed = pd.array(pieces, dtype=pd.ArrowDtype(pa.large_binary()))
    return pd.DataFrame({"bucket": np.asarray(buckets, dtype=np.int64), "source": source, "piece": packed})


def _deal(
    keys_of: Callable[[Any], Array], take: Callable[..., Any], n_buckets: int, value: Any, source: int
) -> pd.DataFrame:
    if value is None:
        return _cells([], source, [])
    bucket = keys_of(value) % np.uint64(n_buckets)
    order = np.argsort(bucket, kind="stable")
    buckets, starts = np.unique(bucket[order], return_index=True)
    return _cells(buckets, source, [pickle.dumps(take(value, rows)) for rows in np.split(order, starts)[1:]])


def _unpack(cells: pd.DataFrame) -> list[Any]:
    # Cells arrive in any order; sorting them makes every run add up alike.
    return [pickle.loads(cells["piece"].iloc[at]) for at in np.argsort(cells["source"].to_numpy())]


def frames_by_cluster(partitions: Partitions, empty: Frames) -> Partitions:
    """The same for ``Frames`` whose cluster ids are ``"groups"``. A partition that gets no rows is ``empty``."""
    return by_cluster(partitions.map(_with_keys), _frame_keys, _take_frames).map(partial(_join_frames, empty))


def _with_keys(frames: Frames) -> Frames:
    """With each cluster's key in place of its id, which other partitions may hold as another type."""
    ids = frames["groups"]
    keys = pd.arrays.IntegerArray(cluster_keys(ids), ids.isna().to_numpy())
    return {**frames, "groups": pd.Series(keys, ids.index, name=ids.name)}


def _frame_keys(frames: Frames) -> Array:
    """Rows without a cluster are spread over the partitions, which will drop them, lest one get them all."""
    keys = frames["groups"]
    return np.where(keys.isna(), np.arange(len(keys), dtype=np.uint64), keys.to_numpy(np.uint64, na_value=0))


def _take_frames(frames: Frames, rows: Array) -> Frames:
    return {name: item.iloc[rows] for name, item in frames.items()}


def _join_frames(empty: Frames, pieces: Sequence[Frames]) -> Frames:
    return {name: join_rows([piece[name] for piece in pieces]) for name in pieces[0]} if pieces else empty
