"""The rows, classes and matrix that a model is fitted to, read from arrays or from a formula and a table."""

import builtins
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from covastats.arrays import Array, Matrix
from covastats.design.arrays import (
    array_encoder,
    find_missing,
    line_up,
)
from covastats.design.encoder import Encoder, FormulaEncoder, check_all_finite
from covastats.design.expressions import Expression, Source, capture, compile_expression
from covastats.design.factors import ModelFrame, evaluate, stated_levels
from covastats.design.formula import Terms, parse_response, parse_terms, split_formula, subtracted_columns
from covastats.design.rows import KeptRows, check_some_rows, read_classes, read_weights, select_rows, take
from covastats.design.vocabulary import LIBRARY, is_library
from covastats.errors import DataError
from covastats.tables import (
    Labels,
    Table,
    Values,
    as_labels,
    as_vector,
    read_column,
    settle_levels,
    to_pandas,
    unknown_column,
    vector_name,
)


@dataclass(frozen=True, eq=False, repr=False)
class Dataset(KeptRows):
    """The kept rows: row i has predictors ``matrix[i]`` and class ``labels[codes[i]]``.

    Only take rows of the matrix, which a model reads back from its sorted copy. ``stage_columns`` holds the matrix
    columns of the main formula, then of each stage formula. ``table`` is the input, and ``values`` the
    kept rows of the columns that a formula uses.
    """

    matrix: Matrix
    labels: tuple[Any, ...]
    codes: Array
    response_name: str
    encoder: Encoder
    stage_columns: tuple[Array, ...]
    table: Table
    values: Mapping[str, Values]

    def __repr__(self) -> str:
        rows, columns = self.matrix.shape
        return f"<Dataset: {rows:,} rows, {columns:,} columns, {len(self.labels):,} classes>"

    @cached_property
    def frame(self) -> pd.DataFrame | None:
        """The variables on the right of the formula, for the kept rows; None for arrays."""
        if self.encoder.formula is None:
            return None
        return pd.DataFrame(
            {name: to_pandas(column) for name, column in self.values.items()}, index=self.index
        )

    def column(self, spec: Any, purpose: str) -> tuple[str, pd.Series]:
        """The name and kept rows of a column of the data, or of one value for each input or kept row."""
        if not isinstance(spec, str):
            spec = as_vector(spec, purpose)
        if isinstance(spec, str) or len(spec) == self.n_rows or len(spec) != len(self.index):
            (name, vector), positions = self.table.vector(spec, purpose), self.positions
        else:
            (name, vector), positions = Table({}, self.index, self.table.labelled).vector(spec, purpose), None
        kept = take(vector.array if isinstance(vector, pd.Series) else vector, positions)
        return name, pd.Series(kept, index=self.index, name=name, copy=True)

    def subset(self, rows: Any, *, freq_weights: Any = None) -> "Dataset":
        """Some kept rows, by position, with transforms refitted but the same levels, columns and labels.

        ``freq_weights`` gives a new count for each of ``rows``; those that count zero are left out.
        """
        rows = np.arange(len(self.codes))[rows]
        counts = take(self.freq_weights, rows)
        if freq_weights is not None:
            counts = read_weights(Table({}, self.index[rows], False), freq_weights, "freq_weights")
            assert counts is not None
            rows, counts = rows[counts > 0], counts[counts > 0]
        check_some_rows(len(rows), 0, {})
        part = replace(self._take(rows), freq_weights=counts)
        if not (isinstance(self.encoder, FormulaEncoder) and self.encoder.has_learned_transforms):
            return part
        sample = ModelFrame(part.values, part.index, counts)
        encoder = self.encoder.refit(sample)
        return replace(part, encoder=encoder, matrix=encoder.matrix(sample))

    def without(self, mask: Any) -> "Dataset":
        """As if the masked kept rows had a missing value: levels and labels are learned afresh."""
        rows = np.flatnonzero(~np.asarray(mask, dtype=bool).reshape(len(self.codes)))
        if len(rows) == len(self.codes):
            return self
        check_some_rows(len(rows), self.n_zero_weight, self.missing)
        part = self._take(rows)
        labels, codes = read_classes(self.response_name, Labels(part.codes, self.labels), part)
        part = replace(
            part, labels=labels, codes=codes, n_dropped=self.n_dropped + len(self.codes) - len(rows)
        )
        if not isinstance(self.encoder, FormulaEncoder):
            return part
        values = {name: settle_levels(column) for name, column in part.values.items()}
        sample = ModelFrame(values, part.index, part.freq_weights)
        return replace(part, **formula_fields(self.encoder.relearn(sample), sample))

    def without_nonfinite(self) -> "Dataset":
        """Without the rows of the matrix that hold NaN. An infinite value is an error."""
        incomplete, missing = find_missing(self.matrix, self.encoder.names, self.index)
        if not missing:
            return self
        return replace(self, missing=dict(Counter(self.missing) + Counter(missing))).without(incomplete)

    def _take(self, rows: Array) -> "Dataset":
        return replace(
            self,
            matrix=self.matrix[rows],
            codes=self.codes[rows],
            index=self.index[rows],
            positions=rows if self.positions is None else self.positions[rows],
            freq_weights=take(self.freq_weights, rows),
            sampling_weights=take(self.sampling_weights, rows),
            values={name: column[rows] for name, column in self.values.items()},
        )


def formula_fields(encoder: FormulaEncoder, sample: ModelFrame) -> dict[str, Any]:
    """The fields of a dataset that follow from its formula."""
    matrix = encoder.matrix(sample)
    values = {}
    # The values must outlive changes to the user's table. A plain column has its copy in the matrix.
    for name, column in sample.values.items():
        plain = encoder.variables[name].own_column
        shared = plain is not None and isinstance(matrix, np.ndarray) and column.dtype == matrix.dtype
        values[name] = matrix[:, plain] if shared else column.copy()
    stage_columns = tuple(np.array(columns, dtype=np.intp) for columns in encoder.layout.formula_columns)
    return {"encoder": encoder, "matrix": matrix, "values": values, "stage_columns": stage_columns}


def dataset_from_arrays(
    endog: Any, exog: Any, *, freq_weights: Any = None, sampling_weights: Any = None
) -> Dataset:
    """No constant is added, and the matrix is not searched for NaN: see ``Dataset.without_nonfinite``."""
    response, matrix, table = line_up(endog, exog)
    table = table.beside(freq_weights, sampling_weights)
    name = vector_name(response, "y")
    values, missing = read_column(name, response)
    rows = select_rows(table, {name: missing}, freq_weights, sampling_weights)
    labels, codes = read_classes(name, take(values, rows.positions), rows)
    matrix = take(matrix, rows.positions)
    return Dataset(
        **vars(rows),
        matrix=matrix,
        labels=labels,
        codes=codes,
        response_name=name,
        encoder=array_encoder(matrix, table.data),
        stage_columns=(np.arange(matrix.shape[1]),),
        table=table,
        values={},
    )


def dataset_from_formula(
    formula: str,
    data: Any,
    *,
    freq_weights: Any = None,
    sampling_weights: Any = None,
    context: Mapping[str, Any] | None = None,
    stage_formulas: Sequence[str] = (),
) -> Dataset:
    """The matrix has the columns of ``formula`` and of the right-hand sides in ``stage_formulas``."""
    scope = Scope(Table.of(data), {} if context is None else context)
    response, formulas, expressions = scope.compile_model(
        formula, stage_formulas, (freq_weights, sampling_weights)
    )
    table, rows, values = scope.read([response, *expressions], freq_weights, sampling_weights)
    name = response.columns[0] if response.is_column else response.text
    classes = response_values(response, ModelFrame(values, rows.index), scope.captured([response]))
    labels, codes = read_classes(name, classes, rows)
    used = dict.fromkeys(column for expression in expressions for column in expression.columns)
    sample = ModelFrame(
        {column: settle_levels(values[column]) for column in used}, rows.index, rows.freq_weights
    )
    encoder = FormulaEncoder.learn(formula, formulas, expressions, scope.captured(expressions), sample)
    return Dataset(
        **vars(rows),
        **formula_fields(encoder, sample),
        labels=labels,
        codes=codes,
        response_name=name,
        table=table.snapshot(),
    )


@dataclass(frozen=True)
class Scope:
    """Where a formula's names are found: among the table's columns, then the caller's variables."""

    table: Table
    context: Mapping[str, Any]

    @cached_property
    def _known(self) -> frozenset[str]:
        return frozenset(self.table.names)

    def compile(self, source: Source) -> Expression:
        if not source.is_code:
            return compile_expression(source, None)
        known = self._known
        expression = compile_expression(source, known)
        if vectors := {name for name in expression.names if self._is_vector(name)}:
            expression = compile_expression(source, known | vectors)
        for name in sorted(expression.names):
            if (
                name not in self.context
                and name not in LIBRARY
                and not (expression.columns and hasattr(builtins, name))
            ):
                raise unknown_column(name, self.table.names)
        for name in sorted(expression.functions):
            if name not in self.context and name not in LIBRARY and not hasattr(builtins, name):
                hint = " Write C() for a factor." if name in ("factor", "relevel") else ""
                raise DataError(
                    f"The term {source.text} calls {name}(), which is not a known function.{hint}"
                )
        if not expression.columns:
            raise DataError(f"The term {source.text} uses no column of the data.")
        return expression

    def compile_model(
        self, formula: str, stage_formulas: Sequence[str], weights: Sequence[Any]
    ) -> tuple[Expression, tuple[Terms, ...], list[Expression]]:
        """The response, each formula's terms, and their distinct factors.

        ``.`` leaves out the response and the columns named as ``weights``.
        """
        response = self.compile(parse_response(formula))
        reserved = [*response.columns, *(spec for spec in weights if isinstance(spec, str))]
        others = tuple(name for name in self.table.names if name not in reserved)
        formulas = tuple(self._terms(text, others) for text in (formula, *stage_formulas))
        sources = dict.fromkeys(source for terms in formulas for term in terms for source in term)
        expressions = [self.compile(source) for source in sources]
        _check_roles(response, expressions, stage_formulas)
        return response, formulas, expressions

    def _terms(self, formula: str, others: tuple[str, ...]) -> Terms:
        for name in subtracted_columns(formula):
            if name not in self._known and not self._is_vector(name):
                raise unknown_column(name, self.table.names)
        return parse_terms(formula, others)

    def _is_vector(self, name: str) -> bool:
        """A variable with a value for each row counts as a column, and new data must then supply it."""
        value = self.context.get(name, ())
        is_array = isinstance(value, np.ndarray | pd.Series | pd.Categorical)
        return is_array and np.shape(value) == (len(self.table.index),)

    def read(
        self, expressions: Sequence[Expression], freq_weights: Any, sampling_weights: Any
    ) -> tuple[Table, KeptRows, dict[str, Values]]:
        """The table beside its vectors, the rows to keep, and their values in the columns that are used."""
        names = dict.fromkeys(name for expression in expressions for name in expression.columns)
        outside = {
            name: self.context[name] for name in names if name not in self._known and self._is_vector(name)
        }
        table = self.table.beside(*outside.values(), freq_weights, sampling_weights)
        values, missing = {}, {}
        for name in names:
            values[name], missing[name] = read_column(name, table.vector(outside.get(name, name), name)[1])
        rows = select_rows(table, missing, freq_weights, sampling_weights)
        values = {name: take(column, rows.positions) for name, column in values.items()}
        check_all_finite(values, rows.index)
        return table, rows, values

    def captured(self, expressions: Sequence[Expression]) -> dict[str, Any]:
        """The caller's variables and functions that the expressions use."""
        names = {name for item in expressions for name in item.names if name in self.context}
        names |= {
            name
            for item in expressions
            for name in item.functions
            if name != "I" and callable(self.context.get(name))
        }
        return {
            name: capture(self.context[name])
            for name in sorted(names)
            if not is_library(name, self.context[name])
        }


def _check_roles(
    response: Expression, expressions: Sequence[Expression], stage_formulas: Sequence[str]
) -> None:
    if response.is_column and any(response.columns[0] in item.columns for item in expressions):
        raise DataError(
            f"The response {response.columns[0]!r} is also among the predictors. Remove it there."
        )
    for text in stage_formulas:
        if split_formula(text)[0] and parse_response(text) != response.source:
            raise DataError(f"A stage's formula has no response of its own: write '~ a + b', not {text!r}.")


def response_values(response: Expression, sample: ModelFrame, context: Mapping[str, Any]) -> Values:
    first, *others = evaluate(response, sample, context, {}).values()
    if others:
        raise DataError(f"The response {response.text} must be one column of class labels.")
    levels = stated_levels(response, context)
    return first if levels is None else Labels(as_labels(first).recode(levels, response.text), levels)
