"""Calibration curves: observed frequency against predicted probability, in bins of the latter.

Each branch has one, and a many-way stage has one more, of confidence: that of whichever branch is the most
probable in each row.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from covastats.arrays import Array, as_counts
from covastats.kernels.divergence import HITS, PREDICTED, ROWS, SUM_HH, SUM_WH, SUM_WW, UNITS, WEIGHT
from covastats.loss.stages import Vertices, conditional
from covastats.sample.means import variance_of_mean
from covastats.tree.tree import Tree


@dataclass(frozen=True, eq=False)
class CalibrationCurves:
    """The sums in each curve's ``bins``, over so many independent units."""

    bins: Array
    vertices: Vertices
    tree: Tree
    n_units: float

    def errors(self) -> Array:
        """By stage, the largest over its curves of the mean over rows of |observed - predicted| in the row's bin.

        A mean over the branches would vanish as they grow, since most are then improbable in any one row, and a
        sum would gather the noise of them all. Confidence alone would miss a bias toward one branch.
        """
        bins, vertices = self.bins, self.vertices
        gap = np.abs(bins[..., HITS] - bins[..., PREDICTED]).sum(axis=1)
        error = conditional(gap, bins[..., WEIGHT].sum(axis=1))
        worst_branch = np.maximum.reduceat(error[vertices.child], vertices.first[:-1])
        return np.maximum(worst_branch, error[-vertices.n_stages :])

    def of_branches(self) -> pd.DataFrame:
        """One row for each occupied bin of each branch's curve."""
        tree, vertices = self.tree, self.vertices
        names = [name for stage in range(vertices.n_stages) for name in tree.branch_names(stage)]
        stages = [tree.stage_names[stage] for stage in vertices.parent[vertices.child]]
        return self._table(self.bins[vertices.child], {"stage": stages, "branch": names})

    def of_confidence(self) -> pd.DataFrame:
        """One row for each occupied bin of each many-way stage's curve of confidence."""
        return self._table(self.bins[-len(self.tree.nodes) :], {"stage": self.tree.stage_names})

    def _table(self, bins: Array, names: Mapping[str, Sequence[str]]) -> pd.DataFrame:
        """``names`` has columns that label the curves. ``std_err`` is that of ``observed``; one unit has none."""
        curve, cell = np.nonzero(bins[..., WEIGHT])
        sums = bins[curve, cell].T
        observed = sums[HITS] / sums[WEIGHT]
        squares = np.maximum(sums[SUM_HH] - 2 * observed * sums[SUM_WH] + observed**2 * sums[SUM_WW], 0.0)
        variance = variance_of_mean(squares, sums[WEIGHT], self.n_units)
        columns = {
            **{column: [labels[position] for position in curve.tolist()] for column, labels in names.items()},
            "bin": cell,
            "rows": as_counts(sums[ROWS]),
            "predicted": sums[PREDICTED] / sums[WEIGHT],
            "observed": observed,
            "std_err": np.where(sums[UNITS] > 1, np.sqrt(variance), np.nan),
        }
        return pd.DataFrame(columns, copy=False)
