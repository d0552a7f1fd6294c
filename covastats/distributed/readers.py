"""What a formula, or a pair of arrays, means for one partition, and for the evidence from all of them."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from covastats.arrays import Array, Matrix
from covastats.design.arrays import array_encoder, find_missing, line_up
from covastats.design.dataset import response_values
from covastats.design.encoder import Encoder, FormulaEncoder, check_all_finite, is_sparse
from covastats.design.expressions import Expression
from covastats.design.factors import ModelFrame
from covastats.design.formula import Terms
from covastats.distributed.clusters import cluster_keys
from covastats.distributed.inputs import Part, join_rows
from covastats.distributed.partitions import Partitions
from covastats.distributed.transforms import learn_transforms
from covastats.distributed.witnesses import class_witnesses, level_witnesses
from covastats.linalg import dense
from covastats.sample.sample import Sample
from covastats.tables import Table, Values, as_labels, read_column, settle_levels, take, to_pandas


@dataclass(frozen=True, eq=False)
class Kept:
    """The rows of a partition that a fit uses: ``values`` by name, and for arrays the ``matrix``."""

    table: Table
    sample: Sample
    values: Mapping[str, Values]
    matrix: Matrix = None
    keys: Array | None = None

    def __len__(self) -> int:
        return len(self.sample.index)

    def without(self, mask: Array, missing: Mapping[str, int]) -> "Kept":
        """Less the masked rows, which lack values in the columns that ``missing`` counts."""
        if not mask.any():
            return self
        left = np.flatnonzero(~mask)
        values = {name: column[left] for name, column in self.values.items()}
        return Kept(self.table, self.sample.without(mask, missing), values, take(self.matrix, left))


class Reader(ABC):
    """Evidence is what the encoder and the classes are learned from; its size does not grow with the rows."""

    response_name: str

    def keep(self, part: Part) -> Kept:
        """The partition's complete rows of positive weight, with their clusters if it has any."""
        kept = self._complete(part)
        if part["groups"] is None:
            return kept
        name, vector = kept.table.vector(part["groups"], "groups")
        ids = take(pd.Series(vector).array, kept.sample.positions)
        lacking = np.asarray(pd.isna(ids))
        return replace(kept.without(lacking, {name: int(lacking.sum())}), keys=cluster_keys(ids[~lacking]))

    def codes(self, labels: tuple[Any, ...], kept: Kept) -> Array:
        """Each kept row's position among the ``labels``."""
        return as_labels(self.response(kept.values, kept.sample.index)).recode(labels, self.response_name)

    @abstractmethod
    def _complete(self, part: Part) -> Kept: ...

    @abstractmethod
    def response(self, values: Mapping[str, Values], index: pd.Index) -> Values:
        """Each row's label."""

    @abstractmethod
    def evidence(self, kept: Kept) -> Any:
        """The evidence of a partition that has kept rows."""

    @abstractmethod
    def merge(self, evidence: Sequence[Any]) -> Any:
        """The evidence of several partitions together."""

    @abstractmethod
    def learn(self, evidence: Any, kept: Partitions) -> tuple[Values, Encoder]:
        """A response with every label in it, and the encoder of all the rows."""

    @abstractmethod
    def matrix(self, encoder: Any, n_rows: int, kept: Kept) -> Matrix:
        """The design of a partition that has kept rows, stored as that of all ``n_rows`` would be."""


def _select(table: Table, columns: Mapping[str, Any], part: Part) -> Kept:
    read = {name: read_column(name, column) for name, column in columns.items()}
    missing = {name: mask for name, (_, mask) in read.items()}
    rows = Sample.read(table, missing, part["freq_weights"], part["sampling_weights"])
    return Kept(table, rows, {name: take(values, rows.positions) for name, (values, _) in read.items()})


def _frame(kept: Kept, rows: Array) -> pd.DataFrame:
    columns = {name: to_pandas(values[rows]) for name, values in kept.values.items()}
    return pd.DataFrame(columns, index=kept.sample.index[rows])


def _sample(frame: pd.DataFrame) -> ModelFrame:
    values = {str(name): read_column(str(name), column)[0] for name, column in frame.items()}
    return ModelFrame(values, frame.index, is_whole=False)


@dataclass(frozen=True, eq=False)
class FormulaReader(Reader):
    """Reads a part's ``data``. Its evidence is a frame of witnesses."""

    formula: str
    formulas: tuple[Terms, ...]
    outcome: Expression
    outcome_context: dict[str, Any]
    expressions: Sequence[Expression]
    context: dict[str, Any]
    response_name: str

    @cached_property
    def predictors(self) -> list[str]:
        """The columns that the terms use."""
        return list(dict.fromkeys(name for item in self.expressions for name in item.columns))

    @cached_property
    def columns(self) -> list[str]:
        """The columns that the formula uses."""
        return list(dict.fromkeys([*self.outcome.columns, *self.predictors]))

    def _complete(self, part: Part) -> Kept:
        table = Table.of(part["data"])
        kept = _select(table, {name: table[name] for name in self.columns}, part)
        check_all_finite(kept.values, kept.sample.index)
        return kept

    def response(self, values: Mapping[str, Values], index: pd.Index) -> Values:
        return response_values(self.outcome, ModelFrame(values, index), self.outcome_context)

    def evidence(self, kept: Kept) -> pd.DataFrame:
        return _frame(kept, self._witnesses(ModelFrame(kept.values, kept.sample.index)))

    def merge(self, evidence: Sequence[pd.DataFrame]) -> pd.DataFrame:
        frame = join_rows(evidence)
        return frame.iloc[self._witnesses(_sample(frame))]

    def _witnesses(self, sample: ModelFrame) -> Array:
        classes = class_witnesses(self.response_name, self.response(sample.values, sample.index))
        return np.unique(np.concatenate([classes, *level_witnesses(self.expressions, self.context, sample)]))

    def learn(self, evidence: pd.DataFrame, kept: Partitions) -> tuple[Values, Encoder]:
        sample = _sample(evidence)
        few = replace(sample, values={name: settle_levels(sample.values[name]) for name in self.predictors})
        encoder = FormulaEncoder.learn(self.formula, self.formulas, self.expressions, self.context, few)
        encoder = learn_transforms(encoder, few, kept.map(partial(_sample_if_any, encoder)))
        return self.response(sample.values, sample.index), encoder

    def matrix(self, encoder: FormulaEncoder, n_rows: int, kept: Kept) -> Matrix:
        matrix = encoder.matrix(conformed(encoder, kept))
        return sparse.csr_array(matrix) if is_sparse(encoder.layout, encoder.factors, n_rows) else matrix


def _sample_if_any(encoder: FormulaEncoder, kept: Kept) -> ModelFrame | None:
    return conformed(encoder, kept) if len(kept) else None


def conformed(encoder: FormulaEncoder, kept: Kept) -> ModelFrame:
    """A partition's kept rows, with the types and levels of all partitions."""
    index = kept.sample.index
    values = {name: kind.conform(name, kept.values[name], index) for name, kind in encoder.types.items()}
    return ModelFrame(values, index, kept.sample.freq_weights)


def by_position(n_columns: int) -> list[str]:
    """Names for an array's columns while it is not yet known which of them is the constant."""
    return [f"exog[:, {place}]" for place in range(n_columns)]


@dataclass(frozen=True, eq=False)
class _ArrayEvidence:
    """A row of each class, each column's lowest and highest value, and the columns' labels if they have any."""

    classes: pd.DataFrame
    bounds: Array
    header: pd.DataFrame | None


@dataclass(frozen=True, eq=False)
class ArrayReader(Reader):
    """Reads a part's ``endog`` and ``exog``."""

    response_name: str

    def _complete(self, part: Part) -> Kept:
        response, matrix, table = line_up(part["endog"], part["exog"])
        if not table.labelled:
            table = replace(table, index=part.positions(len(response)))
        table = table.beside(part["freq_weights"], part["sampling_weights"])
        kept = _select(table, {self.response_name: response}, part)
        kept = replace(kept, matrix=take(matrix, kept.sample.positions))
        names = table.names or by_position(matrix.shape[1])
        return kept.without(*find_missing(kept.matrix, names, kept.sample.index))

    def response(self, values: Mapping[str, Values], index: pd.Index) -> Values:
        return values[self.response_name]

    def evidence(self, kept: Kept) -> _ArrayEvidence:
        classes = _frame(kept, class_witnesses(self.response_name, kept.values[self.response_name]))
        bounds = [dense(kept.matrix.min(axis=0)).ravel(), dense(kept.matrix.max(axis=0)).ravel()]
        header = pd.DataFrame(columns=kept.table.names) if kept.table.names else None
        return _ArrayEvidence(classes, np.array(bounds), header)

    def merge(self, evidence: Sequence[_ArrayEvidence]) -> _ArrayEvidence:
        classes = join_rows([item.classes for item in evidence])
        rows = class_witnesses(self.response_name, _sample(classes).values[self.response_name])
        bounds = np.concatenate([item.bounds for item in evidence])
        return _ArrayEvidence(
            classes.iloc[rows], np.array([bounds.min(0), bounds.max(0)]), evidence[0].header
        )

    def learn(self, evidence: _ArrayEvidence, kept: Partitions) -> tuple[Values, Encoder]:
        response = _sample(evidence.classes).values[self.response_name]
        return response, array_encoder(evidence.bounds, evidence.header)

    def matrix(self, encoder: Encoder, n_rows: int, kept: Kept) -> Matrix:
        return kept.matrix
