"""The rows of the input that an analysis uses, with their weights and clusters."""

from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, fields, replace
from math import frexp, ldexp
from typing import Any, Self

import numpy as np
import pandas as pd

from covastats.arrays import Array
from covastats.errors import DataError, check_option, listing
from covastats.sample.sandwich import Clustered, Robust
from covastats.sample.variance import ModelBased, Variance
from covastats.tables import Table, check_finite, kind_of, read_column, row_label, take, vector_name

COV_TYPES: dict[str, type[Variance]] = {kind.name: kind for kind in (ModelBased, Robust, Clustered)}


@dataclass(frozen=True, eq=False)
class SampleSummary:
    """What is known of a sample without its rows, as in a saved model or on Dask.

    Of the ``n_rows`` given, one of zero weight counts in ``n_zero_weight`` only. The others with a missing
    value count in ``n_dropped``, and in ``missing`` under each column that lacks one. ``weight_names`` has a
    name for each kind of weight in use, and ``weight_columns`` those that are columns of the table.
    """

    n_rows: int
    n_dropped: int
    n_zero_weight: int
    missing: Mapping[str, int]
    weight_names: Mapping[str, str]
    weight_columns: Mapping[str, str]
    cluster_name: str | None = None
    n_clusters: int | None = None

    def __add__(self, other: "SampleSummary") -> "SampleSummary":
        """Two parts of one sample together. No cluster may have rows in both."""
        clusters = [part.n_clusters for part in (self, other) if part.n_clusters is not None]
        return SampleSummary(
            n_rows=self.n_rows + other.n_rows,
            n_dropped=self.n_dropped + other.n_dropped,
            n_zero_weight=self.n_zero_weight + other.n_zero_weight,
            missing=dict(Counter(self.missing) + Counter(other.missing)),
            weight_names={**other.weight_names, **self.weight_names},
            weight_columns={**other.weight_columns, **self.weight_columns},
            cluster_name=self.cluster_name or other.cluster_name,
            n_clusters=sum(clusters) if clusters else None,
        )

    @property
    def has_counts(self) -> bool:
        """Whether there are frequency weights."""
        return "freq_weights" in self.weight_names

    @property
    def has_sampling_weights(self) -> bool:
        """Whether there are sampling weights, which give a pseudo-likelihood."""
        return "sampling_weights" in self.weight_names

    @property
    def summary(self) -> "SampleSummary":
        """This sample without any rows."""
        return SampleSummary(*(getattr(self, each.name) for each in fields(SampleSummary)))

    def variance(self, cov_type: str | None = None, *, sandwich: bool = False) -> Variance:
        """The kind of covariance of that name, or else the one that the sample calls for.

        A ``sandwich`` is the default for equations that are not a likelihood's, as under sampling weights.
        """
        if cov_type is None:
            unclustered = Robust if sandwich or self.has_sampling_weights else ModelBased
            cov_type = (unclustered if self.n_clusters is None else Clustered).name
        check_option("cov_type", cov_type, tuple(COV_TYPES))
        return COV_TYPES[cov_type](self.summary)

    def counting_clusters(self, name: str, count: int) -> Self:
        """The sample with so many clusters, of which there must be enough."""
        if count < 2:
            raise DataError(f"Clustered errors need two or more clusters, but {name!r} has {count}.")
        return replace(self, cluster_name=name, n_clusters=count)

    def check_not_empty(self, purpose: str = "fit") -> None:
        """Refuse a sample of which nothing is left."""
        if self.n_rows > self.n_dropped + self.n_zero_weight:
            return
        causes = [f"{name!r} is missing in {count:,}" for name, count in self.missing.items()][:8]
        if self.n_zero_weight:
            causes.append(f"the weight is zero in {self.n_zero_weight:,}")
        raise DataError(f"No rows are left to {purpose}: {', '.join(causes) or 'the data is empty'}.")


@dataclass(frozen=True, eq=False, kw_only=True)
class Sample(SampleSummary):
    """The rows themselves: their ``index``, their ``positions`` in the input (None if all), and their weights.

    ``clusters`` has a code for each row. Codes rise in order of first appearance, and need not be consecutive.
    """

    index: pd.Index
    positions: Array | None
    freq_weights: Array | None
    sampling_weights: Array | None
    clusters: Array | None = None

    @classmethod
    def read(
        cls, table: Table, missing: Mapping[str, Array | None], freq_weights: Any, sampling_weights: Any
    ) -> "Sample":
        """The rows that have positive weights and are in none of the ``missing`` masks. There may be none."""
        specs = {"freq_weights": freq_weights, "sampling_weights": sampling_weights}
        counts, sampling = (read_weights(table, spec, purpose) for purpose, spec in specs.items())
        kept = np.ones(len(table.index), dtype=bool)
        for weight in (counts, sampling):
            if weight is not None:
                kept &= weight > 0
        n_weighted = int(np.count_nonzero(kept))
        masks = {name: mask & kept for name, mask in missing.items() if mask is not None}
        for mask in masks.values():
            kept &= ~mask
        n_kept = int(np.count_nonzero(kept))
        positions = None if n_kept == len(kept) else np.flatnonzero(kept)
        names = name_weights(specs)
        return cls(
            n_rows=len(kept),
            n_dropped=n_weighted - n_kept,
            n_zero_weight=len(kept) - n_weighted,
            missing={name: int(np.count_nonzero(mask)) for name, mask in masks.items() if mask.any()},
            weight_names=names,
            weight_columns={key: name for key, name in names.items() if _is_column(table, name, specs[key])},
            index=take(table.index, positions),
            positions=positions,
            freq_weights=take(counts, positions),
            sampling_weights=take(sampling, positions),
        )

    def __len__(self) -> int:
        return len(self.index)

    @property
    def counts(self) -> Array:
        """How often each row occurs."""
        return np.ones(len(self)) if self.freq_weights is None else self.freq_weights

    @property
    def nobs(self) -> float:
        """The number of observations."""
        return len(self) if self.freq_weights is None else float(self.freq_weights.sum())

    @property
    def weights(self) -> Array:
        """Each row's count times its sampling weight."""
        return self.counts if self.sampling_weights is None else self.counts * self.sampling_weights

    @property
    def weight_scale(self) -> float:
        """The size of the largest sampling weight, as a power of two, by which they all divide without rounding."""
        if self.sampling_weights is None or not len(self):
            return 1.0
        return ldexp(0.5, frexp(self.sampling_weights.max())[1])

    def take(self, rows: Array) -> "Sample":
        """Some of the rows, by position. Those left out do not count as dropped."""
        clusters = take(self.clusters, rows)
        return replace(
            self,
            index=self.index[rows],
            positions=rows if self.positions is None else self.positions[rows],
            freq_weights=take(self.freq_weights, rows),
            sampling_weights=take(self.sampling_weights, rows),
            clusters=clusters,
            n_clusters=None if clusters is None else len(np.unique(clusters)),
        )

    def without(self, mask: Array, missing: Mapping[str, int]) -> "Sample":
        """Less the masked rows, which lack values in the columns that ``missing`` counts."""
        return replace(
            self.take(np.flatnonzero(~mask)),
            n_dropped=self.n_dropped + int(np.count_nonzero(mask)),
            missing=dict(Counter(self.missing) + Counter(missing)),
        )

    def with_counts(self, counts: Array) -> "Sample":
        """The same rows, each occurring so often."""
        return replace(
            self, freq_weights=counts, weight_names={"freq_weights": "freq_weights", **self.weight_names}
        )

    def with_clusters(self, name: str, ids: Any) -> tuple["Sample", Array]:
        """The rows that have one of the ``ids``, with their clusters; and a mask of those dropped for having none."""
        codes, distinct = pd.factorize(ids)
        lacking = codes < 0
        sample = self.without(lacking, {name: int(lacking.sum())}) if lacking.any() else self
        return replace(sample, clusters=codes[~lacking], cluster_name=name, n_clusters=len(distinct)), lacking

    def without_clusters(self) -> "Sample":
        """The same rows, taken as independent."""
        return (
            self
            if self.clusters is None
            else replace(self, clusters=None, cluster_name=None, n_clusters=None)
        )


def read_weights(table: Table, spec: Any, purpose: str) -> Array | None:
    """Finite weights, zero or more, for every row of the table."""
    if spec is None:
        return None
    name, column = table.vector(_numbers_as_array(spec), purpose)
    what = purpose if name == purpose else f"Column {name!r} ({purpose})"
    values, missing = read_column(name, column)
    if kind_of(values) not in ("number", "bool"):
        raise DataError(f"{what} must hold numbers, but has {listing(np.asarray(column, dtype=object)[:1])}.")
    weights = values.astype(np.float64)
    if missing is not None:
        weights[missing] = np.nan
    advice = "Weights must be finite, and zero or more; zero leaves a row out."
    check_finite(what, weights, table.index, advice)
    if (weights < 0).any():
        row = (weights < 0).argmax()
        raise DataError(
            f"{what} is negative ({weights[row]:g}) in row {row_label(table.index, row)}. {advice}"
        )
    return weights


def _numbers_as_array(spec: Any) -> Any:
    """Any other list is read as objects, which takes ten times as long."""
    if isinstance(spec, list | tuple):
        with suppress(ValueError):
            if (numbers := np.asarray(spec)).dtype.kind in "fiub":
                return numbers
    return spec


def name_weights(specs: Mapping[str, Any]) -> dict[str, str]:
    """For each kind of weight that is given, its column's name, or the keyword if it has none."""
    return {
        purpose: spec if isinstance(spec, str) else vector_name(spec, purpose)
        for purpose in ("freq_weights", "sampling_weights")
        if (spec := specs.get(purpose)) is not None
    }


def _is_column(table: Table, name: str, spec: Any) -> bool:
    """A Series keeps its name through arithmetic, as in ``1 / data["p"]``, so the name alone proves nothing."""
    if isinstance(spec, str):
        return True
    return isinstance(spec, pd.Series) and name in table.names and spec.equals(table[name])
