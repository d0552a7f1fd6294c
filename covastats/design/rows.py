"""The one row mask, the weights and the classes of the rows that it keeps."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from covastats.arrays import Array
from covastats.errors import DataError, TooLargeError, listing
from covastats.limits import MAX_CLASSES
from covastats.tables import (
    Table,
    Values,
    as_labels,
    check_finite,
    kind_of,
    read_column,
    row_label,
    vector_name,
    whole_as_ints,
)

# With fewer classes than this, a row for each can be a small example rather than an identifier.
_FEWEST_IDENTIFIERS = 20


@dataclass(frozen=True, eq=False)
class KeptRows:
    """The rows of the input that a fit uses.

    ``positions`` is None if all are kept. A row of zero weight counts in ``n_zero_weight`` only; the others
    with a missing value count in ``n_dropped``, and in ``missing`` under each column that lacks one.
    ``weight_columns`` holds those of the ``weight_names`` that are columns of the table.
    """

    n_rows: int
    n_dropped: int
    n_zero_weight: int
    missing: dict[str, int]
    index: pd.Index
    positions: Array | None
    freq_weights: Array | None
    sampling_weights: Array | None
    weight_names: dict[str, str] = field(default_factory=dict, kw_only=True)
    weight_columns: dict[str, str] = field(default_factory=dict, kw_only=True)

    def weights(self) -> Array:
        """Each row's frequency times its sampling weight."""
        weights = np.ones(len(self.index))
        for factor in (self.freq_weights, self.sampling_weights):
            if factor is not None:
                weights *= factor
        return weights


def select_rows(
    table: Table, missing: Mapping[str, Array | None], freq_weights: Any, sampling_weights: Any
) -> KeptRows:
    """As ``find_rows``, but there must be some."""
    rows = find_rows(table, missing, freq_weights, sampling_weights)
    check_some_rows(len(rows.index), rows.n_zero_weight, rows.missing)
    return rows


def find_rows(
    table: Table, missing: Mapping[str, Array | None], freq_weights: Any, sampling_weights: Any
) -> KeptRows:
    """The rows that have positive weights and are in none of the ``missing`` masks."""
    weights = [
        read_weights(table, freq_weights, "freq_weights"),
        read_weights(table, sampling_weights, "sampling_weights"),
    ]
    n_rows = len(table.index)
    kept = np.ones(n_rows, dtype=bool)
    for weight in weights:
        if weight is not None:
            kept &= weight > 0
    n_weighted = int(np.count_nonzero(kept))
    masks = {name: mask & kept for name, mask in missing.items() if mask is not None}
    counts = {name: int(np.count_nonzero(mask)) for name, mask in masks.items() if mask.any()}
    for mask in masks.values():
        kept &= ~mask
    n_kept = int(np.count_nonzero(kept))
    positions = None if n_kept == n_rows else np.flatnonzero(kept)
    index, freq, sampling = (take(item, positions) for item in (table.index, *weights))
    tallies = n_rows, n_weighted - n_kept, n_rows - n_weighted, counts
    specs = {"freq_weights": freq_weights, "sampling_weights": sampling_weights}
    names = name_weights(specs)
    columns = {purpose: name for purpose, name in names.items() if _is_column(table, name, specs[purpose])}
    return KeptRows(*tallies, index, positions, freq, sampling, weight_names=names, weight_columns=columns)


def _is_column(table: Table, name: str, spec: Any) -> bool:
    """A Series keeps its name through arithmetic, as in ``1 / data["p"]``, so the name alone proves nothing."""
    if isinstance(spec, str):
        return True
    return isinstance(spec, pd.Series) and name in table.names and spec.equals(table[name])


def name_weights(specs: Mapping[str, Any]) -> dict[str, str]:
    """For each kind of weight that is given, its column's name, or the keyword if it has none."""
    return {
        purpose: spec if isinstance(spec, str) else vector_name(spec, purpose)
        for purpose in ("freq_weights", "sampling_weights")
        if (spec := specs.get(purpose)) is not None
    }


def take(values: Any, positions: Array | slice | None) -> Any:
    return values if values is None or positions is None else values[positions]


def check_some_rows(n_kept: int, n_zero_weight: int, missing: Mapping[str, int]) -> None:
    if n_kept:
        return
    causes = [f"{name!r} is missing in {count:,}" for name, count in missing.items()][:8]
    causes += [f"the weight is zero in {n_zero_weight:,}"] if n_zero_weight else []
    raise DataError(f"No rows are left to fit: {', '.join(causes) or 'the data is empty'}.")


def read_weights(table: Table, spec: Any, purpose: str) -> Array | None:
    """Finite weights, zero or more, for every row of the table."""
    if spec is None:
        return None
    name, column = table.vector(spec, purpose)
    what = purpose if name == purpose else f"Column {name!r} ({purpose})"
    values, missing = read_column(name, column)
    if kind_of(values) not in ("number", "bool"):
        raise DataError(f"{what} must hold numbers, but has {listing(np.asarray(column, dtype=object)[:1])}.")
    weights = values.astype(np.float64)
    if missing is not None:
        weights[missing] = np.nan
    advice = "Weights must be finite, and zero or more; zero leaves a row out."
    check_finite(what, weights, table.index, advice)
    if (weights < 0).any():
        row = (weights < 0).argmax()
        raise DataError(
            f"{what} is negative ({weights[row]:g}) in row {row_label(table.index, row)}. {advice}"
        )
    return weights


def read_classes(name: str, values: Values, rows: KeptRows) -> tuple[tuple[Any, ...], Array]:
    """The labels that a complete response takes, and each row's position among them."""
    if kind_of(values) == "number":
        check_finite(f"The response {name!r}", values, rows.index)
    coded = as_labels(values)
    if coded is values:
        coded = coded.keep(coded.present())
    count = len(coded.levels)
    if count < 2:
        raise DataError(
            f"The response {name!r} has only one class, {listing(coded.levels)}, in the rows used. "
            "A model needs two or more."
        )
    size = max(len(coded), 0 if rows.freq_weights is None else rows.freq_weights.sum())
    fractional = any(isinstance(level, float) and not level.is_integer() for level in coded.levels)
    if count > MAX_CLASSES or (count >= _FEWEST_IDENTIFIERS and count > (0.25 if fractional else 0.9) * size):
        raise TooLargeError(
            f"The response {name!r} has {count:,} distinct values in {len(coded):,} rows, like an "
            f"identifier or a continuous measurement. The limit is {MAX_CLASSES:,} classes, and classes "
            "must repeat. Choose a column of class labels, or group the values."
        )
    return whole_as_ints(coded.levels), coded.codes.astype(np.int32)
