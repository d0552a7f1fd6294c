"""Weighted means over a sample, and their standard errors, from sums that add across blocks of rows.

A mean m solves the equation sum w (x - m) = 0, so its variance is a sandwich whose bread is 1 / sum w. As in a
fit, the meat is a sum of squares over independent units: observations, or clusters.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import reduce
from itertools import pairwise
from math import inf
from typing import Any

import numpy as np

from covastats.arrays import Array
from covastats.kernels.divergence import unit_moments
from covastats.rows import add_up
from covastats.sample.sample import Sample, SampleSummary
from covastats.sample.sandwich import cluster_summation, small_sample_factor
from covastats.threads import map_items

_BLOCK_CELLS = 2**17
_MIN_BLOCK_ROWS = 512
# Blocks are added in this many fixed runs, so that no bit of a sum depends on the thread count.
_RUNS = 16


def variance_of_mean(squares: Array, weight: Array | float, n_units: float) -> Array:
    """The variance of weighted means, from the ``squares`` of their units' scores and their total ``weight``.

    It is infinite for an infinite mean, and for a single unit, which says nothing about spread.
    """
    if n_units <= 1:
        return np.full_like(squares, np.inf)
    variance = small_sample_factor(n_units) * squares / weight / weight
    return np.where(np.isnan(variance), np.inf, variance)


def paired_gain(
    gains: Array, weights: Array, counts: Array | None, clusters: Array | None
) -> tuple[Array, Array]:
    """The weighted mean of the rows' ``gains``, which run along the last axis, and its standard error."""
    mean = gains @ weights / weights.sum()
    scores = (gains - mean[..., None]) * weights
    if clusters is None:
        counts = np.ones(len(weights)) if counts is None else counts
        squares, n_units = np.sum(scores**2 / counts, axis=-1), counts.sum()
    else:
        distinct, codes = np.unique(clusters, return_inverse=True)
        sums = np.apply_along_axis(lambda row: np.bincount(codes, row), -1, scores)
        squares, n_units = np.sum(sums**2, axis=-1), len(distinct)
    return mean, np.sqrt(variance_of_mean(squares, weights.sum(), n_units))


@dataclass(frozen=True)
class Moments:
    """Sums over independent units, for several quantities at once.

    A unit has weight w and weighted total u, and occurs f times. With G = sum f, the mean is
    m = sum f u / sum f w, and its variance is G / (G - 1) sum f (u - m w)^2 / (sum f w)^2.
    Squares are kept about the block's own ``centre``, since raw squares cancel when values hardly vary.
    """

    n_units: float
    weight: float
    squared_weight: float
    cubed_weight: float
    total: Array
    centre: Array
    spread: Array

    def __add__(self, other: "Moments") -> "Moments":
        squared = self.squared_weight + other.squared_weight
        share = other.squared_weight / squared if squared else 0.0
        with np.errstate(invalid="ignore", over="ignore"):
            gap = other.centre - self.centre
            return Moments(
                self.n_units + other.n_units,
                self.weight + other.weight,
                squared,
                self.cubed_weight + other.cubed_weight,
                self.total + other.total,
                self.centre + share * gap,
                self.spread + other.spread + self.squared_weight * share * gap**2,
            )

    def __getitem__(self, quantities: slice) -> "Moments":
        return replace(
            self, total=self.total[quantities], centre=self.centre[quantities], spread=self.spread[quantities]
        )

    def reweighted(self, factor: float) -> "Moments":
        """The sums with every weight multiplied by a positive ``factor``."""
        return replace(
            self,
            weight=self.weight * factor,
            squared_weight=self.squared_weight * factor**2,
            cubed_weight=self.cubed_weight * factor**3,
            total=self.total * factor,
            spread=self.spread * factor * factor,
        )

    @property
    def mean(self) -> Array:
        """The weighted mean of each quantity."""
        return self.total / self.weight

    @property
    def variance(self) -> Array:
        """The sampling variance of each mean."""
        with np.errstate(invalid="ignore", over="ignore"):
            squares = self.spread + self.squared_weight * (self.centre - self.mean) ** 2
        return variance_of_mean(squares, self.weight, self.n_units)

    def df(self, sample: SampleSummary) -> float:
        """Satterthwaite's degrees of freedom of those variances, as a fit has them: infinite without clusters."""
        if sample.n_clusters is None or self.n_units <= 1:
            return inf
        squares, cubes = self.squared_weight / self.weight**2, self.cubed_weight / self.weight**3
        return max((1 - squares) ** 2 / max(squares - 2 * cubes + squares**2, 1e-300), 1.0)


@dataclass(frozen=True)
class Units:
    """A block of whole units, each a row or a cluster.

    For each row: its position in the input (``rows``), its ``unit``, its ``scale`` in that unit's total, its full
    ``weight`` and its frequency ``counts``. For each unit: its weight, and how many ``copies`` of it there are.
    """

    rows: Array
    unit: Array
    scale: Array
    weight: Array
    counts: Array
    unit_weight: Array
    copies: Array

    @classmethod
    def unweighted(cls, n_rows: int) -> "Units":
        """So many independent rows, each of which counts once."""
        rows, ones = np.arange(n_rows), np.ones(n_rows)
        return cls(rows, rows, ones, ones, ones, ones, ones)

    def __len__(self) -> int:
        return len(self.copies)

    def totals(self, values: Array) -> Array:
        """Quantities by units, from quantities by rows."""
        if len(self) == len(self.rows):
            return values * self.scale
        return (cluster_summation(self.unit, self.scale) @ values.T).T

    def moments(self, totals: Array) -> Moments:
        """The sums that give the means of these quantities by units."""
        mass = self.copies * self.unit_weight
        squared = float((mass * self.unit_weight).sum())
        sums = unit_moments(np.ascontiguousarray(totals), self.unit_weight, self.copies, squared)
        cubed = float((mass * self.unit_weight) @ self.unit_weight)
        return Moments(float(self.copies.sum()), float(mass.sum()), squared, cubed, *sums)


def sum_over_units(sample: Sample, work: Callable[[Units], tuple[Any, ...]], width: int) -> tuple[Any, ...]:
    """Run ``work`` on blocks sized for ``width`` numbers a row, on all threads, and add up its results.

    Sampling weights are relative to the sample's ``weight_scale``, so that their squares stay within range.
    """
    if not len(sample):
        return work(Units.unweighted(0))
    blocks = _blocks(sample, max(_BLOCK_CELLS // width, _MIN_BLOCK_ROWS))
    scale = sample.weight_scale

    def run(first: int) -> tuple[Any, ...]:
        sums = (work(_units(sample, scale, rows)) for rows in blocks[first::_RUNS])
        return reduce(lambda total, more: add_up([total, more]), sums)

    return run(0) if len(blocks) == 1 else add_up(map_items(run, range(min(len(blocks), _RUNS))))


def _blocks(sample: Sample, size: int) -> list[range] | list[Array]:
    """The sample's rows, about ``size`` at a time, with each cluster unbroken in one block."""
    n_rows = len(sample)
    if sample.clusters is None:
        return [range(start, min(start + size, n_rows)) for start in range(0, n_rows, size)]
    order = np.argsort(sample.clusters, kind="stable")
    in_order = sample.clusters[order]
    starts = np.unique(np.searchsorted(in_order, in_order[::size]))
    return [order[start:stop] for start, stop in pairwise([*starts, n_rows])]


def _units(sample: Sample, weight_scale: float, block: range | Array) -> Units:
    rows = np.arange(block.start, block.stop) if isinstance(block, range) else block
    positions = rows if sample.positions is None else sample.positions[rows]
    ones = np.ones(len(rows))
    counts = ones if sample.freq_weights is None else sample.freq_weights[rows]
    sampling = ones if sample.sampling_weights is None else sample.sampling_weights[rows] / weight_scale
    weight = counts if sample.sampling_weights is None else counts * sampling
    if sample.clusters is None:
        return Units(positions, np.arange(len(rows)), sampling, weight, counts, sampling, counts)
    clusters = sample.clusters[rows]
    unit = np.cumsum(np.diff(clusters, prepend=clusters[0]) != 0)
    return Units(positions, unit, weight, weight, counts, np.bincount(unit, weight), np.ones(unit[-1] + 1))
