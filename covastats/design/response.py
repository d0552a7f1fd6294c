"""A fit's response, read from new rows if they have it."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from covastats.arrays import Array
from covastats.design.dataset import response_values
from covastats.design.expressions import Expression, Source, compile_expression
from covastats.design.factors import ModelFrame
from covastats.design.formula import parse_response
from covastats.tables import Table, as_labels, read_column


@dataclass(frozen=True)
class Response:
    """An ``expression`` over some columns, whose values are among the ``labels``."""

    expression: Expression
    labels: tuple[Any, ...]

    @classmethod
    def find(
        cls, formula: str | None, name: str, labels: tuple[Any, ...], columns: tuple[str, ...]
    ) -> "Response | None":
        """The response of a ``formula``, or the column ``name``; None unless these ``columns`` can give it."""
        source = Source(name, False) if formula is None else parse_response(formula)
        expression = compile_expression(source, frozenset(columns) if source.is_code else None)
        # The caller's own functions and variables are gone, and a file's may not be run.
        is_computable = expression.unlisted is None and set(expression.columns) <= set(columns)
        return cls(expression, labels) if is_computable and expression.columns else None

    def codes(self, table: Table, rows: Array) -> Array:
        """For the ``rows`` (a mask), each one's position among the labels, or -1 if its response is missing."""
        columns = {name: read_column(name, table[name]) for name in self.expression.columns}
        known = rows.copy()
        for _, missing in columns.values():
            if missing is not None:
                known &= ~missing
        codes = np.full(len(rows), -1)
        if known.any():
            sample = ModelFrame(
                {name: values[known] for name, (values, _) in columns.items()}, table.index[known]
            )
            found = as_labels(response_values(self.expression, sample, {}))
            codes[known] = found.recode(self.labels, self.expression.text)
        return codes[rows]
