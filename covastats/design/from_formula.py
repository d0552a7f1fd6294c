"""A dataset from a formula and a table."""

import builtins
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from covastats.design.algebra import Terms
from covastats.design.columns import Labels, Values, as_labels, read_column, settle_levels
from covastats.design.context import capture
from covastats.design.dataset import Dataset, formula_fields
from covastats.design.expressions import Expression, Source, compile_expression
from covastats.design.factors import Sample, evaluate, stated_levels
from covastats.design.formula_encoder import FormulaEncoder, check_all_finite
from covastats.design.parsing import parse_response, parse_terms, split_formula, subtracted_columns
from covastats.design.rows import KeptRows, read_classes, select_rows, take
from covastats.design.tables import Table, unknown_column
from covastats.design.vocabulary import LIBRARY, is_library
from covastats.errors import DataError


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
    classes = response_values(response, Sample(values, rows.index), scope.captured([response]))
    labels, codes = read_classes(name, classes, rows)
    used = dict.fromkeys(column for expression in expressions for column in expression.columns)
    sample = Sample({column: settle_levels(values[column]) for column in used}, rows.index, rows.freq_weights)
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


def response_values(response: Expression, sample: Sample, context: Mapping[str, Any]) -> Values:
    first, *others = evaluate(response, sample, context, {}).values()
    if others:
        raise DataError(f"The response {response.text} must be one column of class labels.")
    levels = stated_levels(response, context)
    return first if levels is None else Labels(as_labels(first).recode(levels, response.text), levels)
