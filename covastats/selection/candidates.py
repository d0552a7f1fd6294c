"""The models that are compared or searched, and the rows that they share."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import numpy as np
import pandas as pd

from covastats.arrays import Array
from covastats.design.dataset import MemoryDataset
from covastats.errors import CovastatsError, DataError, listing
from covastats.inference.fit import Fitted
from covastats.models import Model
from covastats.results.results import Results, fitted_of
from covastats.sample.sample import Sample, refuse_groups
from covastats.selection.rivals import Rival
from covastats.tables import Table, row_labels, vector_name


@dataclass(frozen=True, eq=False)
class Candidate:
    """A model, with the ``fitted`` one whose options it keeps and a cluster code for each row (-1 for none).

    A ``rival`` is fitted in the model's place, on its rows less any that are ``excluded`` (a mask).
    """

    model: Model
    fitted: Fitted | None = None
    clusters: Array | None = None
    rival: Rival | None = None
    excluded: Array | None = None

    @classmethod
    def of(cls, given: Any, purpose: str) -> "Candidate":
        """From a model or a fitted result."""
        if isinstance(given, Results):
            fitted = fitted_of(given)
            sample = fitted.require_training(purpose).dataset.sample
            candidate = cls(fitted.model, fitted, sample.clusters if isinstance(sample, Sample) else None)
        else:
            candidate = cls(given)
        if not isinstance(candidate.model, Model):
            raise CovastatsError(
                f"{purpose} takes a model of covastats or its fitted result, not {type(given).__name__}."
            )
        if not isinstance(candidate.model.dataset, MemoryDataset):
            raise CovastatsError(f"{purpose} needs the rows in memory. Build the model on a table in memory.")
        sample = candidate.dataset.sample
        is_in_model = sample.survey is not None or sample.has_random_intercepts
        return replace(candidate, clusters=sample.clusters) if is_in_model else candidate

    @property
    def dataset(self) -> MemoryDataset:
        """The model's rows."""
        return self.model.dataset.in_memory()

    def cluster_codes(self, groups: Any) -> Array | None:
        """The clusters that ``groups`` gives, or else those of the fit or of the survey design."""
        refuse_groups(self.dataset.sample, groups)
        if groups is None:
            return self.clusters
        return pd.factorize(self.dataset.column(groups, "groups")[1])[0]

    def without(self, lacking: Array, groups: Any) -> "Candidate":
        """As a fit has it: the rows that lack a cluster are dropped and counted, and the classes found afresh."""
        name = groups if isinstance(groups, str) else vector_name(groups, "groups")
        dataset = self.dataset.without(lacking, {name: int(lacking.sum())})
        clusters, excluded = (
            None if each is None else each[~lacking] for each in (self.clusters, self.excluded)
        )
        return replace(
            self, model=self.model.with_training(dataset.arrange()), clusters=clusters, excluded=excluded
        )


def common_rows(candidates: Mapping[Any, Candidate]) -> dict[Any, Array]:
    """For each candidate, the positions in its dataset of the rows that all use, in the first one's order."""
    keys = _row_keys([candidate.dataset for candidate in candidates.values()])
    usable = (
        key if each.excluded is None else key[~each.excluded]
        for key, each in zip(keys, candidates.values(), strict=True)
    )
    shared = reduce(lambda kept, key: kept[kept.isin(key)], usable)
    if not len(shared):
        raise DataError("The models have no rows in common. Build them on the same table.")
    rows = {name: key.get_indexer(shared) for name, key in zip(candidates, keys, strict=True)}
    first, *others = candidates
    for name in others:
        pair = f"Models {listing([first])} and {listing([name])}"
        _check_alike(candidates[first].model, rows[first], candidates[name].model, rows[name], pair)
    return rows


def common_clusters(
    candidates: Mapping[Any, Candidate], rows: Mapping[Any, Array], groups: Any
) -> Array | None:
    """A code for each common row: from ``groups``, or else from the fits that had clusters."""
    for candidate in candidates.values():
        refuse_groups(candidate.dataset.sample, groups)
    if groups is not None:
        readers = (name for name, each in candidates.items() if _can_look_up(each.dataset.table, groups))
        reader = next(readers, next(iter(candidates)))
        candidates = {reader: candidates[reader]}
    codes = {
        name: own[rows[name]]
        for name, candidate in candidates.items()
        if (own := candidate.cluster_codes(groups)) is not None
    }
    if len({pd.factorize(own)[0].tobytes() for own in codes.values()}) > 1:
        has_design = any(each.dataset.sample.survey is not None for each in candidates.values())
        advice = "Give them one survey design." if has_design else "Say which to hold out with groups=."
        raise DataError(f"Models {listing(codes)} were fitted with different clusters. {advice}")
    return next(iter(codes.values()), None)


def _can_look_up(table: Table, groups: Any) -> bool:
    """A column's name means something only to a table that has it, and a Series' index to one with row labels."""
    return (
        groups in table.names
        if isinstance(groups, str)
        else table.labelled and row_labels(groups) is not None
    )


def without_rows(
    candidates: Mapping[Any, Candidate], rows: Mapping[Any, Array], groups: Any
) -> dict[Any, Candidate]:
    """The candidates, each without its ``rows``, which lack a cluster."""
    return {
        name: candidate.without(np.isin(np.arange(len(candidate.dataset.codes)), rows[name]), groups)
        for name, candidate in candidates.items()
    }


def _row_keys(datasets: Sequence[MemoryDataset]) -> list[pd.Index]:
    """Rows of one table pair by position, and rows of different tables by their labels."""
    tables = [dataset.table for dataset in datasets]
    labelled = [table.index for table in tables if table.labelled]
    if len({len(table.index) for table in tables}) == 1 and all(labelled[0].equals(i) for i in labelled):
        return [
            pd.RangeIndex(d.sample.n_rows) if d.sample.positions is None else pd.Index(d.sample.positions)
            for d in datasets
        ]
    if not all(table.labelled and table.index.is_unique for table in tables):
        raise DataError(
            "The models were built on different tables, without distinct row labels by which to pair "
            "their rows. Build them on the same table."
        )
    return [dataset.sample.index for dataset in datasets]


def _check_alike(first: Model, rows: Array, second: Model, its_rows: Array, pair: str) -> None:
    if odd := set(first.classes) ^ set(second.classes):
        raise DataError(
            f"{pair} have different classes: only one has {listing(sorted(odd, key=str))}. "
            "Log-losses compare only for the same response."
        )
    ours, theirs = first.dataset.in_memory(), second.dataset.in_memory()
    position = {label: code for code, label in enumerate(ours.labels)}
    recoded = np.array([position.get(label, -1) for label in theirs.labels])[theirs.codes]
    columns = {
        "responses": (ours.codes, recoded),
        "freq_weights": (ours.sample.freq_weights, theirs.sample.freq_weights),
        "sampling_weights": (ours.sample.sampling_weights, theirs.sample.sampling_weights),
    }
    for what, (one, other) in columns.items():
        differs = (1 if one is None else one[rows]) != (1 if other is None else other[its_rows])
        if np.any(differs):
            row = listing([ours.sample.index[rows[np.argmax(differs)]]])
            raise DataError(f"{pair} have different {what} in row {row}. Build them on the same rows.")
