"""The tables and vectors that users pass, found by name and lined up by row."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from difflib import get_close_matches
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from covastats.arrays import Array
from covastats.errors import DataError, listing
from covastats.lazy import refuse_lazy


@dataclass(frozen=True)
class Table:
    """Columns by the text of their names. ``labelled`` says that the index is the user's own.

    If it is not, the ``guide`` is the index of a Series that was given beside the table, which others must match.
    """

    data: pd.DataFrame | Mapping[Any, Any]
    index: pd.Index
    labelled: bool
    guide: pd.Index | None = None

    @classmethod
    def of(cls, data: Any) -> "Table":
        """From a DataFrame, a dict of columns or scalars, a list of dicts, or a Series as one row."""
        if isinstance(data, pd.DataFrame):
            return cls(data, data.index, True)
        if isinstance(data, pd.Series):
            index = pd.RangeIndex(1) if data.name is None else pd.Index([data.name])
            return cls(_one_row(data.items()), index, False)
        if isinstance(data, Mapping) and all(pd.api.types.is_scalar(value) for value in data.values()):
            return cls(_one_row(data.items()), pd.RangeIndex(1), False)
        refuse_lazy(data, "The data")
        records = isinstance(data, list | tuple) and all(isinstance(row, Mapping) for row in data)
        if not (records or isinstance(data, Mapping) or (isinstance(data, np.ndarray) and data.dtype.names)):
            raise DataError(
                "A formula needs named columns: a pandas DataFrame, a dict of columns or a list of dicts, "
                f"not {type(data).__name__}."
            )
        has_series = isinstance(data, Mapping) and _check_columns(data)
        try:
            frame = pd.DataFrame(data)
        except (ValueError, TypeError) as error:
            raise DataError(f"The columns do not form a table: {error}.") from error
        return cls(frame, frame.index, has_series or not isinstance(frame.index, pd.RangeIndex))

    @cached_property
    def _keys(self) -> dict[str, list[Any]]:
        keys: dict[str, list[Any]] = {}
        for key in self.data.columns.tolist() if isinstance(self.data, pd.DataFrame) else self.data:
            keys.setdefault(str(key), []).append(key)
        return keys

    @cached_property
    def names(self) -> tuple[str, ...]:
        return tuple(self._keys)

    def _key(self, name: str) -> Any:
        if name not in self._keys:
            raise unknown_column(name, self.names)
        if len(self._keys[name]) > 1:
            raise DataError(f"The data has more than one column named {name!r}. Rename all but one.")
        return self._keys[name][0]

    def __getitem__(self, name: str) -> Any:
        return self.data[self._key(name)]

    def columns(self, names: Iterable[str]) -> Mapping[str, Any]:
        """Several columns. A lone row is read across, which takes a fraction of the time of a Series for each."""
        if len(self.index) != 1 or not isinstance(self.data, pd.DataFrame):
            return {name: self[name] for name in names}
        row = dict(zip(self.data.columns.tolist(), self.data.to_numpy(dtype=object)[0], strict=True))
        return _one_row((name, row[self._key(name)]) for name in names)

    def snapshot(self) -> "Table":
        """A table that keeps its columns if the user adds, drops or replaces some."""
        data = self.data.copy(deep=False) if isinstance(self.data, pd.DataFrame) else self.data
        return replace(self, data=data)

    def beside(self, *vectors: Any) -> "Table":
        """The table with a ``guide``, if it has no labels for its rows and one of the vectors has."""
        if self.labelled or self.guide is not None:
            return self
        indexes = (item.index for item in vectors if isinstance(item, pd.Series | pd.DataFrame))
        return replace(self, guide=next(indexes, None))

    def vector(self, spec: Any, purpose: str) -> tuple[str, Any]:
        """The name and values of a column given by name, or as one value for each row."""
        if isinstance(spec, str):
            if not self.names:
                raise DataError(f"Give {purpose} as an array: there is no table to find {spec!r} in.")
            return spec, self[spec]
        vector = as_vector(spec, purpose)
        if len(vector) != len(self.index):
            raise DataError(
                f"{purpose} has {len(vector):,} values, but the data has {len(self.index):,} rows."
            )
        if self.labelled and isinstance(vector, pd.Series):
            check_same_index(vector.index, self.index, f"{purpose} and the data")
        elif self.guide is not None and isinstance(vector, pd.Series):
            check_same_index(vector.index, self.guide, f"{purpose} and another Series beside the data")
        return vector_name(vector, purpose), vector


def _check_columns(columns: Mapping[Any, Any]) -> bool:
    """Whether a dict has Series among its columns. pandas aligns those, but cannot align an array with them."""
    for name, column in columns.items():
        refuse_lazy(column, f"Column {name!r}")
    series = {name: column for name, column in columns.items() if isinstance(column, pd.Series)}
    others = [column for column in columns.values() if not isinstance(column, pd.Series | Mapping)]
    if any(map(pd.api.types.is_list_like, others)):
        for first, second in pairwise(series):
            check_same_index(series[first].index, series[second].index, f"Columns {first!r} and {second!r}")
    return bool(series)


def _one_row(items: Iterable[tuple[Any, Any]]) -> dict[Any, Array]:
    row = {}
    for name, value in items:
        if isinstance(value, pd.Timestamp | pd.Timedelta):
            row[name] = pd.array([value])
        elif isinstance(value, int | float):
            row[name] = np.array([value])
        else:
            row[name] = np.fromiter([value], dtype=object)
    return row


def as_vector(values: Any, purpose: str) -> Any:
    """A Series or a 1-D array, from either of them, a list or a table of one column."""
    if isinstance(values, pd.DataFrame) and values.shape[1] == 1:
        return values.iloc[:, 0]
    if isinstance(values, pd.Series | pd.api.extensions.ExtensionArray):
        return values
    if isinstance(values, pd.Index):
        return values.array
    if np.ma.isMaskedArray(values):
        values = values.tolist()
    refuse_lazy(values, purpose)
    # As objects, so that a list of text and NaN does not become all text.
    array = np.asarray(values, dtype=object if isinstance(values, list | tuple) else None)
    if array.ndim == 2 and array.shape[1] == 1:
        return array[:, 0]
    if array.ndim != 1:
        raise DataError(f"{purpose} must have one value for each row, but has shape {array.shape}.")
    return array


def vector_name(vector: Any, default: str) -> str:
    return str(vector.name) if isinstance(vector, pd.Series) and vector.name is not None else default


def check_same_index(first: pd.Index, second: pd.Index, both: str) -> None:
    """Refuse to pair by position rows whose labels differ."""
    if first.equals(second):
        return
    if len(first) != len(second):
        raise DataError(f"{both} must be the same rows, but have {len(first):,} and {len(second):,}.")
    pairs = enumerate(zip(first, second, strict=True))
    row, pair = next(((row, pair) for row, pair in pairs if str(pair[0]) != str(pair[1])), (0, None))
    labels = listing(pair or (first[0], second[0]))
    raise DataError(
        f"{both} have different indexes: at position {row} the row labels are {labels}. "
        "Align them, or pass .to_numpy() to pair rows by position."
    )


def unknown_column(name: str, names: Iterable[str]) -> DataError:
    """The error for a column that is not there, with the nearest names."""
    folded = {known.casefold(): known for known in names}
    near = [folded[match] for match in get_close_matches(name.casefold(), folded)]
    hint = f"Did you mean {listing(near)}?" if near else f"It has {listing(folded.values(), 20) or 'none'}."
    return DataError(f"The data has no column {name!r}. {hint}")
