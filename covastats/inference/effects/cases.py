"""Rows to average over, and the values at which their variables are held.

Cases keep their original variables, so that those can be set or varied.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from numbers import Real
from typing import Any, Literal, Protocol, TypeAlias

import numpy as np
import pandas as pd
from scipy import sparse

from covastats.arrays import Array, Matrix
from covastats.design.arrays import ArrayEncoder
from covastats.design.dataset import MemoryDataset, Response
from covastats.design.encoder import Encoder, FormulaEncoder
from covastats.design.factors import ModelFrame
from covastats.errors import CovastatsError, DataError, listing
from covastats.linalg import dense
from covastats.rows import add_up, block_rows
from covastats.sample.vectors import read_weights
from covastats.tables import Labels, Table, Values, as_labels, read_column, take
from covastats.threads import map_shares, row_slices

# For each variable, one value for all rows or one for each, as ``setting`` gives them.
Settings: TypeAlias = Mapping[str, Values]
Work: TypeAlias = Callable[[Iterator["Cases"]], tuple[Any, ...]]
At: TypeAlias = Literal["mean", "typical"] | Mapping[str, Any] | None


class CaseSource(Protocol):
    """Where cases come from. Partitions can each run ``Cases.total``, and ``add_up`` the results."""

    def total(self, work: Work, width: int = 1) -> tuple[Any, ...]:
        """Run ``work``, which is picklable and holds about ``width`` numbers a row, and add up its results."""


@dataclass(frozen=True, eq=False)
class Cases:
    """Complete rows: the design ``x`` in its own columns and, for a formula, the ``values`` behind it.

    ``codes`` has each row's position among the fit's labels, or -1 if that is unknown. It is None for
    the one row that stands for all when every variable is set.
    """

    encoder: Encoder
    x: Matrix
    values: Mapping[str, Values]
    index: pd.Index
    weights: Array
    codes: Array | None = None

    @classmethod
    def of_dataset(cls, dataset: MemoryDataset) -> "Cases":
        """The rows of a fit, with their frequency and sampling weights."""
        return cls(
            dataset.encoder,
            dataset.matrix,
            dataset.values,
            dataset.sample.index,
            dataset.sample.weights,
            dataset.codes,
        )

    @classmethod
    def of_table(
        cls, encoder: Encoder, data: Any, weights: Sequence[Any] = (), response: Response | None = None
    ) -> "Cases":
        """The complete rows of new data that have weight, with their labels if a ``response`` is given.

        The ``weights`` are multiplied. Each is a column name, or one number for each row.
        """
        encoded, values = encoder.encode(data), {}
        table = table_of(encoder, data) or Table({}, encoded.index, isinstance(data, pd.Series))
        weight = np.ones(len(encoded.index))
        for spec in weights:
            if (factor := read_weights(table, spec, "weights")) is not None:
                weight *= factor
        index = encoded.index[encoded.complete]
        if isinstance(encoder, FormulaEncoder) and len(index):
            for name, column in encoder.types.items():
                values[name] = column.conform(
                    name, read_column(name, table[name])[0][encoded.complete], index
                )
        cases = cls(encoder, encoded.matrix, values, index, weight[encoded.complete], np.full(len(index), -1))
        cases = cases if cases.weights.all() else cases.take(np.flatnonzero(cases.weights))
        if response is None:
            return cases
        return replace(cases, codes=response.codes(table, encoded.complete & (weight > 0)))

    @classmethod
    def of_settings(cls, encoder: Encoder, settings: Settings) -> "Cases":
        """One row, given a value for every variable."""
        x = np.zeros((1, len(encoder.names)))
        if isinstance(encoder, ArrayEncoder) and encoder.constant:
            x[0, encoder.constant[0]] = encoder.constant[1]
        return cls(encoder, x, {}, pd.RangeIndex(1), np.ones(1)).fix(settings)

    def __len__(self) -> int:
        return len(self.weights)

    def total(self, work: Work, width: int = 1) -> tuple[Any, ...]:
        """See ``CaseSource``."""
        size = min(block_rows(self.x.size / max(len(self), 1)), max(2**16 // width, 256))
        return add_up(map_shares(lambda share: work(map(self.take, share)), row_slices(len(self), size)))

    def take(self, rows: slice | Array) -> "Cases":
        """Some of the rows."""
        values = {name: column[rows] for name, column in self.values.items()}
        return Cases(
            self.encoder, self.x[rows], values, self.index[rows], self.weights[rows], take(self.codes, rows)
        )

    def numbers(self, names: Sequence[str]) -> Array:
        """Rows by some numeric variables."""
        if isinstance(self.encoder, FormulaEncoder):
            return np.array([self.values[name] for name in names], dtype=float).reshape(-1, len(self)).T
        return dense(self.x[:, [self.encoder.variables[name].own_column for name in names]]).astype(float)

    def fix(self, settings: Settings) -> "Cases":
        """The same rows with some variables set."""
        if not settings:
            return self
        rows = np.arange(len(self))
        fixed = {name: value[rows % len(value)] for name, value in settings.items()}
        if isinstance(self.encoder, FormulaEncoder):
            values = {**self.values, **fixed}
            return replace(self, values=values, x=self.encoder.matrix(ModelFrame(values, self.index)))
        columns = [self.encoder.variables[name].own_column for name in fixed]
        return replace(self, x=_with_columns(self.x, columns, np.column_stack(list(fixed.values()))))


def table_of(encoder: Encoder, data: Any) -> Table | None:
    """New data as a table, unless it is a bare matrix."""
    return Table.of(data) if isinstance(encoder, FormulaEncoder) or isinstance(data, pd.DataFrame) else None


def _with_columns(x: Matrix, columns: list[Any], values: Array) -> Matrix:
    if isinstance(x, np.ndarray):
        x = x.astype(float)
        x[:, columns] = values
        return x
    kept = np.ones(x.shape[1])
    kept[columns] = 0.0
    places = sparse.eye_array(x.shape[1], format="csr")[columns]
    return x @ sparse.diags_array(kept, format="csr") + sparse.csr_array(values) @ places


def is_number(encoder: Encoder, name: str) -> bool:
    """Whether a variable is numeric: no factor, and no date."""
    is_time = isinstance(encoder, FormulaEncoder) and encoder.types[name].kind == "time"
    return encoder.variables[name].levels is None and not is_time


def setting(encoder: Encoder, name: str, given: Sequence[Any]) -> Values:
    """Values that the user gave for a variable, checked, and of the type that the variable had in the fit."""
    levels = encoder.variables[name].levels
    if is_number(encoder, name):
        if bad := [value for value in given if not (isinstance(value, Real) and np.isfinite(float(value)))]:
            raise DataError(f"{name!r} can only be set to finite numbers, not {listing(bad)}.")
        return np.array(given, dtype=float)
    assert isinstance(encoder, FormulaEncoder)
    column = encoder.types[name]
    if levels is not None:
        Labels(np.arange(len(given)), tuple(given)).recode(levels, name)
    if column.kind == "labels":
        # A formula may state levels that its rows lack.
        column = replace(column, levels=tuple(dict.fromkeys([*column.levels, *given])))
    series = pd.Series(list(given))
    return column.conform(name, read_column(name, series)[0], series.index)


def check_weight(weight: float) -> None:
    """Refuse to average over nothing."""
    if not weight:
        raise DataError("There is no row to average over: each one is incomplete or has zero weight.")


@dataclass(frozen=True)
class Extent:
    """A numeric variable's weighted mean and range, and whether it holds only 0 and 1."""

    mean: float
    low: float
    high: float
    is_dummy: bool


def check_variables(encoder: Encoder, names: Any) -> list[str]:
    """One name or several, as a list of the model's variables."""
    names = [str(name) for name in as_list(names, "variables")]
    if unknown := [name for name in names if name not in encoder.variables]:
        raise DataError(
            f"The model has no variable {listing(unknown)}. Its variables, which are columns of the data "
            f"and not terms, are {listing(encoder.variables, 20) or 'none'}."
        )
    return list(dict.fromkeys(names))


def as_list(given: Any, what: str) -> list[Any]:
    """One value or several, as a list that is not empty."""
    values = list(given) if pd.api.types.is_list_like(given) else [given]
    if not values or not all(map(pd.api.types.is_scalar, values)):
        raise CovastatsError(f"Give one value or a flat list of them for {what}, not {given!r}.")
    return [value.item() if isinstance(value, np.number | np.bool_ | np.str_) else value for value in values]


def scenarios(encoder: Encoder, source: Callable[[], CaseSource], at: At) -> list[dict[str, Any]]:
    """Each combination of the values that ``at`` asks for."""
    if at is None:
        return [{}]
    if isinstance(at, str) and at in ("mean", "typical"):
        numbers = [name for name in encoder.variables if is_number(encoder, name)]
        held: dict[str, Any] = {name: each.mean for name, each in extents(source(), numbers).items()}
        if at == "typical":
            factors = {name: each.levels for name, each in encoder.variables.items() if each.levels}
            weights = source().total(partial(_level_pass, factors))
            held |= {
                name: factors[name][weight.argmax()] for name, weight in zip(factors, weights, strict=True)
            }
        return [held]
    if not isinstance(at, Mapping):
        raise CovastatsError(
            f'at must be "mean", "typical" or a dict such as {{"age": [30, 60]}}, not {at!r}.'
        )
    given = {check_variables(encoder, key)[0]: as_list(value, repr(key)) for key, value in at.items()}
    if at_mean := [name for name, values in given.items() if is_number(encoder, name) and "mean" in values]:
        for name, extent in extents(source(), at_mean).items():
            given[name] = [extent.mean if value == "mean" else value for value in given[name]]
    return [dict(zip(given, values, strict=True)) for values in product(*given.values())]


def extents(source: CaseSource, names: Sequence[str]) -> dict[str, Extent]:
    """A description of some numeric variables."""
    weight, sums, others, lows, highs = source.total(partial(_extent_pass, names))
    check_weight(weight)
    fields = sums / weight, np.min(lows, axis=0), np.max(highs, axis=0), others == 0
    return {
        name: Extent(*row) for name, *row in zip(names, *(field.tolist() for field in fields), strict=True)
    }


def _extent_pass(names: Sequence[str], blocks: Iterator[Cases]) -> tuple[Any, ...]:
    weight, sums, others = 0.0, np.zeros(len(names)), np.zeros(len(names))
    low, high = np.full(len(names), np.inf), np.full(len(names), -np.inf)
    for cases in blocks:
        x = cases.numbers(names)
        weight += cases.weights.sum()
        sums += cases.weights @ x
        others += ((x != 0) & (x != 1)).sum(axis=0)
        low, high = np.minimum(low, x.min(axis=0)), np.maximum(high, x.max(axis=0))
    return weight, sums, others, [low], [high]


def _level_pass(factors: Mapping[str, tuple[Any, ...]], blocks: Iterator[Cases]) -> tuple[Array, ...]:
    totals = tuple(np.zeros(len(levels)) for levels in factors.values())
    for cases in blocks:
        for total, (name, levels) in zip(totals, factors.items(), strict=True):
            total += np.bincount(
                as_labels(cases.values[name]).recode(levels, name), cases.weights, len(levels)
            )
    return totals
