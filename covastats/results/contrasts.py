"""Which rows of a table of effects are compared, with what weights, and in which families of tests."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from covastats.arrays import Array, Matrix
from covastats.errors import CovastatsError, listing
from covastats.frames import as_pandas

_COMPARABLE = ("by_", "at_")


@dataclass(frozen=True, eq=False)
class Labelling:
    """The label columns of a table, as they are ``shown``.

    Rows are matched on the values that ``at`` ``asked`` for, since each subgroup has a mean of its own.
    ``levels`` has the order of the values in each column of subgroups.
    """

    shown: Mapping[str, Any]
    asked: Mapping[str, Any]
    levels: Mapping[str, list[Any]]

    def keys(self, column: str) -> pd.Series:
        """The values by which rows are matched in a column."""
        return pd.Series(self.asked.get(column, self.shown[column]))

    def groups(self, apart_from: Iterable[str]) -> Array:
        """A number for each row, which it shares with those that agree in all but some columns."""
        columns = [column for column in self.shown if column not in apart_from]
        codes = np.column_stack([pd.factorize(self.keys(column))[0] for column in columns])
        return pd.factorize(np.unique(codes, axis=0, return_inverse=True)[1].ravel())[0]

    def compared_column(self, given: Any) -> str:
        """The ``by_`` or ``at_`` column that is meant, with or without its prefix, or else the only one."""
        columns = [
            column
            for column in self.shown
            if column.startswith(_COMPARABLE) and f"reference_{column}" not in self.shown
        ]
        if not columns:
            raise CovastatsError(
                "These effects have nothing to contrast. Ask for them with by= or at= first."
            )
        meant = [column for column in columns if given is None or str(given) in (column, column[3:])]
        if len(meant) != 1:
            instead = "" if given is None else f", not {given!r}"
            raise CovastatsError(f"Name the column to contrast, one of {listing(columns)}{instead}.")
        return meant[0]


def differences(labels: Labelling, column: str, reference: Any, *, pairs: bool) -> tuple[Labelling, Matrix]:
    """The labels and the weights of differences between rows that differ only in a column."""
    keys = labels.keys(column)
    values = labels.levels.get(column, keys.drop_duplicates().tolist())
    value = pd.Index(values, dtype=object, tupleize_cols=False).get_indexer(pd.Index(keys, dtype=object))
    if len(values) < 2:
        raise CovastatsError(
            f"A contrast needs two or more values of {column}, which has only {listing(values)}."
        )
    compared = _compared(column, values, reference, pairs=pairs)
    group = labels.groups([column])
    rows = np.full((len(values), group.max() + 1), -1)
    rows[value, group] = np.arange(len(value))
    first, second = (rows[side].ravel() for side in np.transpose(compared))
    # Where several columns make the subgroups, some combinations may have no rows.
    present = (first >= 0) & (second >= 0)
    if not present.any():
        raise CovastatsError(f"No two subgroups differ in {column} alone, so there is nothing to contrast.")
    first, second = first[present], second[present]
    effect = labels.groups([name for name in labels.shown if name not in ("variable", "level", "reference")])
    order = np.argsort(effect[second], kind="stable")
    first, second = first[order], second[order]
    picking = sparse.eye_array(len(value), format="csr")
    return _of_differences(labels, column, first, second), picking[second] - picking[first]


def _compared(column: str, values: list[Any], reference: Any, *, pairs: bool) -> list[tuple[int, int]]:
    """The positions of each reference, and of the value that is compared with it."""
    if reference is None:
        start = 0
    elif pairs:
        raise CovastatsError("With pairs=True every value is a reference in turn. Leave out reference=.")
    elif np.ndim(reference) == 0 and reference in values:
        start = values.index(reference)
    else:
        raise CovastatsError(f"{column} has no value {reference!r}. It has {listing(values)}.")
    places = range(len(values))
    return list(combinations(places, 2)) if pairs else [(start, place) for place in places if place != start]


def _of_differences(labels: Labelling, column: str, first: Array, second: Array) -> Labelling:
    """The labels of the ``second`` rows, with the ``first`` rows' value in the column as their reference."""

    def take(values: Any, rows: Array) -> pd.Series:
        return pd.Series(values).iloc[rows].reset_index(drop=True)

    shown, asked = {}, {name: take(values, second) for name, values in labels.asked.items()}
    for name, values in labels.shown.items():
        shown[name] = take(values, second)
        if name == column:
            shown[f"reference_{name}"] = take(values, first)
            asked[f"reference_{name}"] = take(labels.keys(name), first)
        elif name in asked and not shown[name].equals(take(values, first)):
            shown[name] = asked[name]
    return Labelling(shown, asked, labels.levels)


def read_weights(weights: Any, n_rows: int) -> tuple[Matrix, pd.Index]:
    """The user's weights on the rows of a table, as a sparse matrix, and a name for each combination."""
    weights, names = as_pandas(weights), None
    if isinstance(weights, Mapping):
        names, rows = pd.Index(list(weights)), [_in_row_order(row, n_rows) for row in weights.values()]
    elif isinstance(weights, pd.DataFrame):
        names, rows = weights.index, [_in_row_order(row, n_rows) for _, row in weights.iterrows()]
    else:
        rows = _in_row_order(weights, n_rows)
    wanted = f"one finite weight for each of the {n_rows:,} rows of summary_frame()"
    try:
        matrix = np.atleast_2d(np.asarray_chkfinite(rows, dtype=float))
    except (TypeError, ValueError) as error:
        raise CovastatsError(f"Each combination needs {wanted}.") from error
    if matrix.ndim != 2 or matrix.shape[1] != n_rows or not len(matrix):
        raise CovastatsError(f"Each combination needs {wanted}, but the weights' shape is {np.shape(rows)}.")
    if not matrix.any(axis=1).all():
        raise CovastatsError("A combination has no weight on any effect.")
    return sparse.csr_array(matrix), pd.RangeIndex(len(matrix)) if names is None else names


def _in_row_order(weights: Any, n_rows: int) -> Any:
    """A Series that was made from a sorted copy of the table goes back to the table's own order."""
    is_by_row = isinstance(weights, pd.Series) and set(weights.index) == set(range(n_rows))
    return weights.sort_index() if is_by_row else as_pandas(weights)


def holm(pvalues: Array, families: Array) -> Array:
    """Holm's adjusted p-values, within each family. One that is NaN is no test, and is not counted."""
    ordered = pd.Series(pvalues).dropna().sort_values(kind="stable")
    family = families[ordered.index]
    remaining = ordered.groupby(family).cumcount(ascending=False) + 1
    adjusted = (ordered * remaining).groupby(family).cummax().clip(upper=1)
    return adjusted.reindex(range(len(pvalues))).to_numpy()
