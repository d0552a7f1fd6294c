"""The rows, classes and matrix that a model is fitted to."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from covastats.arrays import Array, Matrix
from covastats.design.columns import Labels, Values, settle_levels, to_pandas
from covastats.design.encoder import Encoder
from covastats.design.factors import Sample
from covastats.design.formula_encoder import FormulaEncoder
from covastats.design.matrices import find_missing
from covastats.design.rows import KeptRows, check_some_rows, read_classes, read_weights, take
from covastats.design.tables import Table, as_vector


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
        sample = Sample(part.values, part.index, counts)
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
        sample = Sample(values, part.index, part.freq_weights)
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


def formula_fields(encoder: FormulaEncoder, sample: Sample) -> dict[str, Any]:
    """The fields of a dataset that follow from its formula."""
    matrix = encoder.matrix(sample)
    values = {}
    # The values must outlive changes to the user's table. A plain column has its copy in the matrix.
    for name, column in sample.values.items():
        plain = encoder.variables[name].plain
        shared = plain is not None and isinstance(matrix, np.ndarray) and column.dtype == matrix.dtype
        values[name] = matrix[:, plain] if shared else column.copy()
    stage_columns = tuple(np.array(columns, dtype=np.intp) for columns in encoder.layout.formula_columns)
    return {"encoder": encoder, "matrix": matrix, "values": values, "stage_columns": stage_columns}
