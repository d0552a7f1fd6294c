"""The rows that effects are averaged over, with their weights and labels."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from covastats.design import Dataset
from covastats.design.response import Response
from covastats.errors import CovastatsError, CovastatsWarning, listing, warn
from covastats.inference.effects.cases import Cases, CaseSource, table_of
from covastats.results.base import BaseResults
from covastats.tables import is_lazy


@dataclass(frozen=True, eq=False)
class EffectRows:
    """The rows of the fit, or of ``data``. They are read on first use, since ``at`` may make them needless.

    ``weights`` is a column name or one number for each row of ``data``; False for none; None for the fit's.
    """

    results: BaseResults
    data: Any
    weights: Any
    with_labels: bool

    def __post_init__(self) -> None:
        if self.data is None and self.weights is not None:
            raise CovastatsError("weights are for the rows of data; the rows of the fit have their own.")

    @cached_property
    def source(self) -> CaseSource:
        """The cases."""
        if self.data is None:
            dataset = self.results.require_training("An average without data=").dataset
            return _kind(not isinstance(dataset, Dataset)).of_dataset(dataset)
        fit, kind = self.results.fit, _kind(is_lazy(self.data))
        sample, response = fit.sample, None
        if self.with_labels and sample.response not in fit.encoder.variables:
            response = Response.find(fit.encoder.formula, sample.response, sample.labels, self._columns)
        if self.weights is not None:
            return kind.of_table(
                fit.encoder, self.data, [] if self.weights is False else [self.weights], response
            )
        found = [name for name in sample.weight_columns.values() if name in self._columns]
        cases = kind.of_table(fit.encoder, self.data, found, response)
        if len(found) == len(sample.weight_names):
            return cases
        if (
            len(sample.weight_columns) < len(sample.weight_names)
            and (own := self._as_fitted(cases)) is not None
        ):
            return own
        if not isinstance(cases, Cases) or len(cases) > 1:
            lacking = listing(name for name in sample.weight_names.values() if name not in found)
            warn(
                f"The fit is weighted by {lacking}, which data lacks, so this average is not. "
                "Give weights=, or weights=False if the rows are meant to count equally.",
                CovastatsWarning,
            )
        return cases

    @cached_property
    def has_unknown_labels(self) -> bool:
        """Whether some row of ``data`` lacks its response."""
        return self.data is not None and bool(self.source.total(_unknown_pass)[0])

    @cached_property
    def _columns(self) -> tuple[str, ...]:
        if is_lazy(self.data):
            return tuple(map(str, getattr(self.data, "columns", ())))
        table = table_of(self.results.fit.encoder, self.data)
        return () if table is None else table.names

    def _as_fitted(self, cases: CaseSource) -> Cases | None:
        """The cases with the weights that they had, if their labels and values show them to be rows of the fit."""
        training = self.results.training
        if training is None or not isinstance(cases, Cases) or not isinstance(training.dataset, Dataset):
            return None
        dataset = training.dataset
        if cases.index.equals(dataset.index):
            positions = np.arange(len(cases))
        elif dataset.index.is_unique and cases.index.isin(dataset.table.index).all():
            positions = dataset.index.get_indexer(cases.index)
        else:
            return None
        used = np.flatnonzero(positions >= 0)
        cases, x = cases.take(used), dataset.matrix[positions[used]]
        if not len(used) or abs(cases.x - x).max() > 1e-12 * abs(x).max():
            return None
        return replace(cases, weights=dataset.weights()[positions[used]])


def _kind(lazy: bool) -> Any:
    if not lazy:
        return Cases
    from covastats.distributed.cases import DaskCases

    return DaskCases


def _unknown_pass(blocks: Iterator[Cases]) -> tuple[int]:
    return (sum(int(np.count_nonzero(cases.codes == -1)) for cases in blocks),)
