"""Any classifier's log-loss on observed labels, split exactly by stage."""

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import partial, reduce
from operator import add
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import entr

from covastats.arrays import Array, as_count, as_counts
from covastats.errors import DataError
from covastats.kernels.divergence import split_log_loss
from covastats.loss.blocks import Observations, UnitBlock, no_rows
from covastats.loss.calibration import calibration_error, calibration_table, confidence_table, empty_bins
from covastats.loss.labels import locate
from covastats.loss.moments import Moments, conditional
from covastats.loss.results import Audit, stage_table
from covastats.loss.tables import ClassTable, shared_index
from covastats.loss.vertices import Vertices
from covastats.tables import is_lazy
from covastats.tree import Tree

_MAX_BINS = 1_000


def audit(
    y: Any,
    q: Any,
    tree: Any = None,
    *,
    baseline: Any = None,
    classes: Iterable[Hashable] | None = None,
    log: bool = False,
    freq_weights: Any = None,
    sampling_weights: Any = None,
    groups: Any = None,
    bins: int = 10,
) -> Audit:
    """The mean of -log q[y] in nats, split by stage, with information gain and calibration.

    A row loses -log Q(branch | node) at each node on the path to its label. A label may name an inner
    node, and then counts only in the stages above it. ``q`` and ``baseline`` are rows by classes, or
    their logs with ``log=True``. DataFrames align by label; a bare array's columns are ``classes``,
    else the sorted labels. No tree means the chain in class order. ``groups`` gives clustered
    errors, and a row without one is dropped. ``bins`` is the number of equal intervals of probability
    used for calibration. Dask collections are streamed.

    >>> round(audit(["a", "c"], [[0.5, 0.25, 0.25]] * 2, ("a", ("b", "c"))).total, 4)
    1.0397
    """
    rows = {
        "q": q,
        "y": y,
        "baseline": baseline,
        "groups": groups,
        "freq_weights": freq_weights,
        "sampling_weights": sampling_weights,
    }
    if not is_lazy(y, q, baseline):
        return audit_sums(**rows, tree=tree, classes=classes, log=log, bins=bins).result()
    from covastats.loss.partitioned import audit_partitions

    tree, partitions = audit_partitions(rows, tree, classes)
    sums = partitions.map(partial(_partition_sums, tree, log, bins))
    return sums.reduce(partial(reduce, add)).result()


def _partition_sums(tree: Tree, log: bool, bins: int, rows: Mapping[str, Any]) -> "AuditSums":
    return audit_sums(**rows, tree=tree, log=log, bins=bins)


def audit_sums(
    y: Any,
    q: Any,
    tree: Any = None,
    *,
    baseline: Any = None,
    classes: Iterable[Hashable] | None = None,
    log: bool = False,
    freq_weights: Any = None,
    sampling_weights: Any = None,
    groups: Any = None,
    bins: int = 10,
) -> "AuditSums":
    """``audit`` for one partition of the rows: add the partitions' sums, then call ``result()``.

    Their size does not depend on the number of rows. A cluster must lie within one partition.
    """
    if not isinstance(bins, int | np.integer) or not 1 <= bins <= _MAX_BINS:
        raise DataError(f"bins must be a whole number from 1 to {_MAX_BINS:,}, not {bins!r}.")
    tables = [
        ClassTable.read("q", q, log),
        *([] if baseline is None else [ClassTable.read("baseline", baseline, log)]),
    ]
    tree, tables, labels = locate(y, tables, tree, classes)
    rows = Observations.read(
        {"y": y, **{table.name: table for table in tables}},
        len(labels),
        freq_weights=freq_weights,
        sampling_weights=sampling_weights,
        groups=groups,
    )
    vertices = Vertices.of(tree)
    model, *rivals = (_LogLoss(table, tree, vertices, labels) for table in tables)

    def block_sums(block: UnitBlock) -> AuditSums:
        totals, binned = model.split(block, bins)
        for rival in rivals:
            theirs = rival.split(block)[0]
            with np.errstate(invalid="ignore"):
                totals = np.concatenate([totals, theirs, totals - theirs])
        seen, size = labels[block.rows], len(vertices.parent)
        counts = np.array([np.bincount(seen, weights, size) for weights in (block.freq, block.weight)])
        return AuditSums(tree, block.moments(totals), counts, binned)

    sums = rows.add_up(block_sums, len(tree.leaves)) if rows.n_rows else block_sums(UnitBlock.plain(0, 0))
    return replace(sums, n_dropped=rows.n_dropped)


def stage_losses(
    y: Any, q: Any, tree: Any = None, *, classes: Iterable[Hashable] | None = None, log: bool = False
) -> pd.DataFrame:
    """Rows by stages: each row's log-loss at each stage, 0 off its path. A row sums to -log q[y]."""
    tree, (table,), labels = locate(y, [ClassTable.read("q", q, log)], tree, classes)
    totals = _LogLoss(table, tree, Vertices.of(tree), labels).split(UnitBlock.plain(0, len(labels)))[0]
    columns = pd.Index(tree.stage_names, name="stage")
    return pd.DataFrame(totals[:-1].T, shared_index({"y": y, "q": table}), columns, copy=False)


class _LogLoss:
    """The log-loss of a labelled table, at the given vertex of each row."""

    def __init__(self, table: ClassTable, tree: Tree, vertices: Vertices, labels: Array) -> None:
        self._table, self._cells, self._vertices, self._labels = table, table.cells(tree), vertices, labels

    def split(self, block: UnitBlock, n_bins: int = 0) -> tuple[Array, Array]:
        """Each unit's loss by stage and then in total, and the block's calibration sums."""
        table, vertices = self._table, self._vertices
        totals = np.zeros((vertices.n_stages + 1, len(block.copies)))
        bins = empty_bins(vertices, n_bins)
        walk = (bool(table.in_logs), table.tolerance, vertices.first, vertices.child, vertices.parent)
        rows = (self._labels[block.rows], block.rows, block.unit, block.scale, block.freq, block.copies)
        bad = split_log_loss(self._cells, *walk, *rows, totals, bins)
        if bad >= 0:
            raise table.error_at(bad)
        return totals, bins


@dataclass(frozen=True, eq=False)
class AuditSums:
    """What some rows add to an ``Audit``.

    ``moments`` covers the stages and their total for q, then for any baseline, then for the
    difference. ``counts`` holds the rows, and the weight, labelled with each vertex.
    """

    tree: Tree
    moments: Moments
    counts: Array
    bins: Array
    n_dropped: int = 0

    def __add__(self, other: "AuditSums") -> "AuditSums":
        alike = self.bins.shape == other.bins.shape and len(self.moments.total) == len(other.moments.total)
        if not alike or (self.tree is not other.tree and self.tree != other.tree):
            raise DataError(
                "Audits add up only if all have the same tree and bins, and all or none a baseline."
            )
        return AuditSums(
            self.tree,
            self.moments + other.moments,
            self.counts + other.counts,
            self.bins + other.bins,
            self.n_dropped + other.n_dropped,
        )

    def result(self) -> Audit:
        """The audit of all the rows added."""
        if not self.moments.weight:
            raise no_rows(self.n_dropped)
        vertices = Vertices.of(self.tree)
        mean, std_err = (
            v.reshape(-1, vertices.n_stages + 1) for v in (self.moments.mean, self.moments.std_err)
        )
        share = vertices.branch_totals(self.counts[1]) / self.moments.weight
        weight = vertices.by_stage(share)
        entropy = vertices.by_stage(entr(share)) - entr(weight)
        columns = {
            "weight": weight,
            "rows": as_counts(vertices.by_stage(vertices.branch_totals(self.counts[0]))),
            "log_loss": conditional(mean[0, :-1], weight),
            "contribution": mean[0, :-1],
            "std_err": std_err[0, :-1],
            "information_gain": conditional(entropy - mean[0, :-1], weight),
            "calibration_error": calibration_error(self.bins, vertices),
        }
        paired = len(mean) > 1
        if paired:
            columns["baseline_log_loss"] = conditional(mean[1, :-1], weight)
            columns["difference"] = mean[2, :-1]
            columns["difference_std_err"] = std_err[2, :-1]
        return Audit(
            total=float(mean[0, -1]),
            std_err=float(std_err[0, -1]),
            tree=self.tree,
            nobs=as_count(self.counts[0].sum()),
            stages=stage_table(self.tree, columns),
            calibration=calibration_table(self.bins, vertices, self.tree, self.moments.n_units),
            confidence=confidence_table(self.bins, self.tree, self.moments.n_units),
            difference=float(mean[2, -1]) if paired else None,
            difference_std_err=float(std_err[2, -1]) if paired else None,
            n_dropped=self.n_dropped,
        )
