"""Linearised errors under a survey design: a sandwich whose meat is the spread of PSUs' totals within strata.

With t the total score of a PSU, m their mean in a stratum and c its factor, the meat is the sum of c (t - m)(t - m)'.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
from scipy import sparse

from covastats.arrays import Array
from covastats.formatting import count
from covastats.linalg import dense
from covastats.rows import Block
from covastats.sample.sandwich import Robust, unit_meats
from covastats.sample.survey import Strata, StrataSummary
from covastats.sample.variance import Equations, Residuals

# Up to this many numbers, each share of a pass holds the totals of all the PSUs, and the rows need no sorting.
_MOST_TOTALS = 2**21
_LONELY = {"adjust": "measured from the grand mean", "certainty": "taken to add no variance"}


class Linearized(Robust):
    """The design-based covariance of a sample of strata and PSUs."""

    name = "linearized"
    follows_design = True

    def meats(self, equations: Equations) -> list[Array]:
        strata: Strata = equations.rows.survey
        width = len(equations.bases) * equations.rows.n_columns
        if strata.has_psus and len(strata.of_cell) * width <= _MOST_TOTALS:
            return _squares(_psu_deviations(equations, strata), equations.sizes)
        # The sum of c t t', less n c m m' for each stratum, needs no list of the PSUs' totals.
        scale = partial(_scaled, np.sqrt(strata.factors)[strata.of_cell])
        scaled = replace(equations, rows=equations.rows.mapped(scale))
        about_zero = (
            unit_meats(scaled.rows.by_cluster(), scaled) if strata.has_psus else super().meats(scaled)
        )
        means = _means(_totals(equations, strata.of_cell), strata)
        of_means = _squares(means * np.sqrt(strata.sizes * strata.factors)[:, None, None], equations.sizes)
        return list(map(np.subtract, about_zero, of_means))

    @property
    def _design(self) -> StrataSummary:
        assert self.sampling.strata is not None
        return self.sampling.strata

    @property
    def description(self) -> str:
        return "linearised under the survey design"

    @property
    def notes(self) -> list[str]:
        design = self._design
        if not design.n_lonely:
            return []
        strata = count(design.n_lonely, "stratum", "strata")
        return [f"In {strata} there is only one PSU, which is {_LONELY[design.lonely]}."]


def _psu_deviations(equations: Equations, strata: Strata) -> Array:
    """PSUs by vectors by columns: sqrt(c) (t - m)."""
    totals = _totals(equations, np.arange(len(strata.of_cell)))
    by_stratum = _summation(strata.of_cell, len(strata.sizes)) @ totals.reshape(len(totals), -1)
    totals -= _means(by_stratum.reshape(-1, *totals.shape[1:]), strata)[strata.of_cell]
    return totals * np.sqrt(strata.factors)[strata.of_cell, None, None]


def _means(totals: Array, strata: Strata) -> Array:
    """Each stratum's m, from its total. A lonely PSU is measured from zero, the mean of all the scores."""
    return totals * ((strata.sizes > 1) / strata.sizes)[:, None, None]


def _squares(scores: Array, sizes: Sequence[int]) -> list[Array]:
    """The sum of squares of units by vectors by columns, for each set of so many vectors."""
    parts = (part.reshape(len(part), -1) for part in np.split(scores, np.cumsum(sizes)[:-1], axis=1))
    return [part.T @ part for part in parts]


def _scaled(by_cell: Array, block: Block) -> Block:
    return replace(block, weights=block.weights * by_cell[block.cells])


def _summation(owners: Array, n_owners: int) -> sparse.csc_array:
    """The matrix, owners by items, whose product gives each owner's sum over its items."""
    n = len(owners)
    return sparse.csc_array((np.ones(n), owners, np.arange(n + 1)), shape=(n_owners, n))


def _totals(equations: Equations, owner_of_cell: Array) -> Array:
    """Owners by vectors by columns: the total scores of some groups of cells."""
    shape = (int(owner_of_cell.max()) + 1, len(equations.bases), equations.rows.n_columns)
    (totals,) = equations.rows.total(partial(_totals_pass, equations.residuals, owner_of_cell, shape))
    for vector, basis in enumerate(equations.bases):
        if basis is not None:
            totals[:, vector] = totals[:, vector] @ basis
    return totals


def _totals_pass(
    residuals_of: Residuals, owner_of_cell: Array, shape: tuple[int, int, int], blocks: Iterator[Block]
) -> tuple[Array]:
    totals = np.zeros(shape)
    for block in blocks:
        places, owners = pd.factorize(owner_of_cell[block.cells])
        summing = _summation(places, len(owners))
        touched, residuals = residuals_of(block)
        for vector, own in zip(np.flatnonzero(touched), residuals, strict=True):
            summing.data = own
            totals[owners, vector] += dense(summing @ block.z)
    return (totals,)
