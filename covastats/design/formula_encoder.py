"""The encoder of a formula."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from covastats.arrays import Matrix
from covastats.design.algebra import Terms
from covastats.design.columns import ColumnType, Values, check_finite, kind_of, read_column
from covastats.design.encoder import Encoded, Encoder, Term, Variable
from covastats.design.expressions import Expression, Source
from covastats.design.factors import Factor, Sample, learn_factor
from covastats.design.layout import Layout, assemble, check_design_fits, check_width, lay_out
from covastats.design.plain import pack
from covastats.design.tables import Table
from covastats.errors import ModelFileError, listing


@dataclass(frozen=True, eq=False)
class FormulaEncoder(Encoder):
    """``formulas`` holds the terms of the main formula, then of each stage's own.

    ``context`` holds the caller's variables and functions that they use, and no others.
    """

    formula: str
    formulas: tuple[Terms, ...]
    types: dict[str, ColumnType]
    factors: dict[Source, Factor]
    context: dict[str, Any]
    layout: Layout

    @classmethod
    def learn(
        cls,
        formula: str,
        formulas: tuple[Terms, ...],
        expressions: Sequence[Expression],
        context: dict[str, Any],
        sample: Sample,
    ) -> "FormulaEncoder":
        """Learn levels and transforms from complete, finite rows."""
        types = {name: ColumnType.of(values) for name, values in sample.values.items()}
        factors = {}
        fewest_columns = 1
        for expression in expressions:
            factor = factors[expression.source] = learn_factor(expression, sample, context)
            # However the terms combine the factors, they have this many. The rest need not be computed.
            fewest_columns += max(len(factor.names(factor.spans_intercept)) - 1, 0)
            check_width(fewest_columns, expression.text)
        layout = lay_out(formulas, factors)
        # The solver arranges a copy of its own.
        check_design_fits(layout, factors, len(sample.index), copies=2)
        return cls(formula, formulas, types, factors, context, layout)

    def relearn(self, sample: Sample) -> "FormulaEncoder":
        """The same formulas, with levels and transforms learned afresh."""
        expressions = [factor.expression for factor in self.factors.values()]
        return self.learn(self.formula, self.formulas, expressions, self.context, sample)

    def refit(self, sample: Sample) -> "FormulaEncoder":
        """The same levels and columns, with transforms learned afresh."""
        factors = {source: factor.refit(sample, self.context) for source, factor in self.factors.items()}
        return replace(self, factors=factors)

    @property
    def names(self) -> tuple[str, ...]:
        return self.layout.names

    @property
    def terms(self) -> dict[str, Term]:
        return self.layout.terms

    @property
    def has_learned_transforms(self) -> bool:
        return any(any(factor.state.values()) for factor in self.factors.values())

    @cached_property
    def variables(self) -> dict[str, Variable]:
        levels = {name: _levels(column) for name, column in self.types.items()}
        for factor in reversed(self.factors.values()):
            if factor.coding and factor.expression.is_column:
                levels[factor.expression.columns[0]] = factor.coding.reference_first
        columns: dict[str, list[int]] = {name: [] for name in self.types}
        alone = {}
        for block in self.layout.blocks:
            expressions = [self.factors[source].expression for source, _ in block.product]
            for name in {name for expression in expressions for name in expression.columns}:
                columns[name] += block.columns
                if len(expressions) == 1 and expressions[0].is_column and levels[name] is None:
                    alone[name] = block.columns.start
        return {
            name: Variable(levels[name], tuple(used), alone.get(name) if len(used) == 1 else None)
            for name, used in columns.items()
        }

    def matrix(self, sample: Sample) -> Matrix:
        """The columns for complete, finite rows that have this encoder's types."""
        check_design_fits(self.layout, self.factors, len(sample.index), copies=1)
        computed = {source: factor.compute(sample, self.context) for source, factor in self.factors.items()}
        return assemble(self.layout, self.factors, computed, len(sample.index))

    def encode(self, new: Any) -> Encoded:
        table = Table.of(new)
        complete = np.ones(len(table.index), dtype=bool)
        values = {}
        for name, column in table.columns(self.types).items():
            values[name], missing = read_column(name, column)
            if missing is not None:
                complete &= ~missing
        if not complete.any():
            return Encoded(np.empty((0, len(self.names))), complete, table.index)
        index = table.index
        if not complete.all():
            index, values = index[complete], {name: column[complete] for name, column in values.items()}
        values = {name: self.types[name].conform(name, column, index) for name, column in values.items()}
        check_all_finite(values, index)
        return Encoded(self.matrix(Sample(values, index)), complete, table.index)

    def _describe(self) -> dict[str, Any]:
        position = {source: place for place, source in enumerate(self.factors)}
        return {
            "kind": "formula",
            "formula": self.formula,
            "columns": [
                {"name": name, "kind": item.kind, "levels": pack(item.levels, name), "ordered": item.ordered}
                for name, item in self.types.items()
            ],
            "factors": [self._describe_factor(factor) for factor in self.factors.values()],
            "terms": [[[position[source] for source in term] for term in terms] for terms in self.formulas],
        }

    def _describe_factor(self, factor: Factor) -> dict[str, Any]:
        expression = factor.expression
        if not expression.is_listed(self.context):
            own = sorted((expression.names | expression.functions).intersection(self.context))
            cause = f"your own {listing(own)}" if own else expression.unlisted
            raise ModelFileError(
                f"The model cannot be saved: the term {expression.text} uses {cause}, which a model file "
                "cannot restore. Compute the term as a column, or write the values out in the formula."
            )
        described = {
            "text": expression.text,
            "is_code": expression.source.is_code,
            "state": pack(factor.state, expression.text),
            "levels": pack(factor.coding.levels, expression.text) if factor.coding else None,
            "fields": list(factor.fields),
            "spans_intercept": factor.spans_intercept,
        }
        if expression.source.computed_as is not None:
            described["computed_as"] = expression.source.computed_as
        return described


def _levels(column: ColumnType) -> tuple[Any, ...] | None:
    return {"labels": column.levels, "bool": (False, True)}.get(column.kind)


def check_all_finite(values: Mapping[str, Values], index: Any) -> None:
    for name, column in values.items():
        if kind_of(column) == "number":
            check_finite(f"Column {name!r}", column, index)
