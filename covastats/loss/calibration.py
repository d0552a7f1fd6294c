"""Calibration of each stage, from the binned sums of ``split_log_loss``.

A curve is observed frequency against predicted probability. Each branch has one, and a many-way stage has
one more, of confidence: that of whichever branch is the most probable in each row.
"""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from covastats.arrays import Array, as_counts
from covastats.kernels.divergence import (
    HITS,
    N_BIN_SUMS,
    PREDICTED,
    ROWS,
    SUM_HH,
    SUM_WH,
    SUM_WW,
    UNITS,
    WEIGHT,
)
from covastats.loss.moments import conditional
from covastats.loss.vertices import Vertices
from covastats.tree import Tree


def empty_bins(vertices: Vertices, n_bins: int) -> Array:
    """Curves by bins by sums: the curve of each vertex, then each stage's curve of confidence."""
    return np.zeros((len(vertices.parent) + vertices.n_stages, n_bins, N_BIN_SUMS))


def calibration_error(bins: Array, vertices: Vertices) -> Array:
    """By stage, the largest over its curves of the mean over rows of |observed - predicted| in the row's bin.

    A mean over the branches would vanish as they grow, since most are then improbable in any one row, and a
    sum would gather the noise of them all. Confidence alone would miss a bias toward one branch.
    """
    gap = np.abs(bins[..., HITS] - bins[..., PREDICTED]).sum(axis=1)
    error = conditional(gap, bins[..., WEIGHT].sum(axis=1))
    worst_branch = np.maximum.reduceat(error[vertices.child], vertices.first[:-1])
    return np.maximum(worst_branch, error[-vertices.n_stages :])


def calibration_table(bins: Array, vertices: Vertices, tree: Tree, n_units: float) -> pd.DataFrame:
    """One row for each occupied bin of each branch's curve."""
    names = [name for stage in range(vertices.n_stages) for name in tree.branch_names(stage)]
    stages = [tree.stage_names[stage] for stage in vertices.parent[vertices.child]]
    return _occupied_bins(bins[vertices.child], {"stage": stages, "branch": names}, n_units)


def confidence_table(bins: Array, tree: Tree, n_units: float) -> pd.DataFrame:
    """One row for each occupied bin of each many-way stage's curve of confidence."""
    return _occupied_bins(bins[-len(tree.nodes) :], {"stage": tree.stage_names}, n_units)


def _occupied_bins(bins: Array, names: Mapping[str, Sequence[str]], n_units: float) -> pd.DataFrame:
    """``names`` has columns that label the curves. ``std_err`` is that of ``observed``; one unit has none."""
    curve, cell = np.nonzero(bins[..., WEIGHT])
    sums = bins[curve, cell].T
    observed = sums[HITS] / sums[WEIGHT]
    squares = np.maximum(sums[SUM_HH] - 2 * observed * sums[SUM_WH] + observed**2 * sums[SUM_WW], 0.0)
    factor = n_units / (n_units - 1) if n_units > 1 else np.nan
    return pd.DataFrame(
        {
            **{column: [labels[position] for position in curve.tolist()] for column, labels in names.items()},
            "bin": cell,
            "rows": as_counts(sums[ROWS]),
            "predicted": sums[PREDICTED] / sums[WEIGHT],
            "observed": observed,
            "std_err": np.where(sums[UNITS] > 1, np.sqrt(factor * squares) / sums[WEIGHT], np.nan),
        }
    )
