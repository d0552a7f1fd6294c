"""Rows with their weights and clusters, cut into blocks whose sums add up."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import reduce
from itertools import pairwise
from operator import add
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from covastats.arrays import Array
from covastats.errors import DataError
from covastats.loss.moments import Moments
from covastats.loss.tables import as_floats, row_name, shared_index
from covastats.threads import map_items

Sums = TypeVar("Sums")

_BLOCK_CELLS = 2**17
_MIN_BLOCK_ROWS = 512
# Blocks are added in this many fixed runs, so that no bit of a sum depends on the thread count.
_RUNS = 16


@dataclass(frozen=True)
class UnitBlock:
    """Whole units, each a row or a cluster.

    Per row: its position in the input, its ``unit``, its ``scale`` in that unit's total, its full
    ``weight`` and its ``freq``. Per unit: its weight and how many ``copies`` of it there are.
    """

    rows: Array
    unit: Array
    scale: Array
    weight: Array
    freq: Array
    unit_weight: Array
    copies: Array

    @classmethod
    def plain(cls, start: int, stop: int) -> "UnitBlock":
        """Consecutive rows without weights or clusters."""
        ones = np.ones(stop - start)
        return cls(np.arange(start, stop), np.arange(stop - start), ones, ones, ones, ones, ones)

    def totals(self, values: Array) -> Array:
        """Quantities by units, from quantities by rows."""
        starts = np.flatnonzero(np.diff(self.unit, prepend=-1))
        return np.add.reduceat(values * self.scale, starts, axis=1)

    def moments(self, totals: Array) -> Moments:
        return Moments.of(totals, self.unit_weight, self.copies)


@dataclass(frozen=True)
class Observations:
    """The rows of positive weight, cluster by cluster. All arrays are None for plain rows.

    As in a fit, a row without a cluster id is left out, and counts in ``n_dropped`` unless its weight is zero.
    """

    n_rows: int
    positions: Array | None = None
    freq: Array | None = None
    sampling: Array | None = None
    cluster: Array | None = None
    n_dropped: int = 0

    @classmethod
    def read(
        cls,
        data: Mapping[str, Any],
        n_rows: int,
        *,
        weights: Any = None,
        freq_weights: Any = None,
        sampling_weights: Any = None,
        groups: Any = None,
    ) -> "Observations":
        """Check the weights and clusters, and that they and ``data`` describe the same rows."""
        design = {"freq_weights": freq_weights, "sampling_weights": sampling_weights, "groups": groups}
        index = shared_index({**data, "weights": weights, **design})
        sampled = [name for name, value in design.items() if value is not None]
        if weights is None and not sampled:
            return cls(n_rows)
        if weights is not None and sampled:
            raise DataError(
                f"weights= makes the rows the whole population, and {sampled[0]}= a sample. Give only one."
            )
        freq = _read_weights("freq_weights", freq_weights, n_rows, index)
        if weights is None:
            sampling = _read_weights("sampling_weights", sampling_weights, n_rows, index)
        else:
            sampling = _read_weights("weights", weights, n_rows, index)
        kept = np.flatnonzero((freq > 0) & (sampling > 0))
        if groups is None:
            return cls(len(kept), kept, freq, sampling)
        codes = pd.factorize(pd.Series(groups))[0]
        lacking = codes[kept] < 0
        kept = kept[~lacking]
        kept = kept[np.argsort(codes[kept], kind="stable")]
        cluster = np.cumsum(np.diff(codes[kept], prepend=-1) > 0)
        return cls(len(kept), kept, freq, sampling, cluster, int(lacking.sum()))

    @property
    def nobs(self) -> float:
        """The number of rows, each counted as often as it occurs."""
        return self.n_rows if self.freq is None else self.freq[self.positions].sum()

    def add_up(self, work: Callable[[UnitBlock], Sums], width: int) -> Sums:
        """The sum of ``work`` over blocks sized for ``width`` numbers a row, on all threads."""
        if not self.n_rows:
            raise no_rows(self.n_dropped)
        starts = np.arange(0, self.n_rows, max(_BLOCK_CELLS // width, _MIN_BLOCK_ROWS))
        if self.cluster is not None:
            starts = np.unique(np.searchsorted(self.cluster, self.cluster[starts]))
        spans = list(pairwise([*starts.tolist(), self.n_rows]))

        def run(first: int) -> Sums:
            return reduce(add, (work(self._block(*span)) for span in spans[first::_RUNS]))

        return run(0) if len(spans) == 1 else reduce(add, map_items(run, range(min(len(spans), _RUNS))))

    def _block(self, start: int, stop: int) -> UnitBlock:
        if self.positions is None or self.freq is None or self.sampling is None:
            return UnitBlock.plain(start, stop)
        rows = self.positions[start:stop]
        freq, sampling = self.freq[rows], self.sampling[rows]
        weight = freq * sampling
        if self.cluster is None:
            return UnitBlock(rows, np.arange(len(rows)), sampling, weight, freq, sampling, freq)
        unit = self.cluster[start:stop] - self.cluster[start]
        return UnitBlock(rows, unit, weight, weight, freq, np.bincount(unit, weight), np.ones(unit[-1] + 1))


def no_rows(n_dropped: int) -> DataError:
    """The error for a sample of which nothing is left."""
    if n_dropped:
        return DataError(f"No rows are left: groups is missing in {n_dropped:,}.")
    return DataError("There are no rows, or none of positive weight.")


def _read_weights(name: str, source: Any, n_rows: int, index: pd.Index | None) -> Array:
    if source is None:
        return np.ones(n_rows)
    values = as_floats(name, source).astype(float, copy=False)
    if len(bad := np.flatnonzero(~(np.isfinite(values) & (values >= 0)))):
        raise DataError(
            f"{name} is {values[bad[0]]} in row {row_name(index, bad[0])}. "
            "Weights must be finite and not negative."
        )
    return values
