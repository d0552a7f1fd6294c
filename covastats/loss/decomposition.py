"""Regret against known probabilities, split by stage with the chain rule of KL."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from covastats.arrays import Array, as_count
from covastats.kernels.divergence import split_divergence
from covastats.loss.blocks import Observations, UnitBlock
from covastats.loss.moments import Moments, conditional
from covastats.loss.results import Regret, stage_table
from covastats.loss.tables import ClassTable, align
from covastats.loss.vertices import Vertices
from covastats.tree import Tree


def regret(
    p: Any,
    q: Any,
    tree: Any = None,
    *,
    classes: Iterable[Hashable] | None = None,
    log: bool = False,
    weights: Any = None,
    freq_weights: Any = None,
    sampling_weights: Any = None,
    groups: Any = None,
) -> Regret:
    """The mean over rows of KL(p || q) in nats, split exactly by the stages of a tree.

    Stage n contributes the mean of sum_b P(b) log(P(b | n) / Q(b | n)) over its branches b. A zero
    in ``q`` where ``p`` is positive makes that infinite at the first stage that rules the class out.

    ``p`` (the truth) and ``q`` are rows by classes, or their logs with ``log=True``. DataFrames align
    by label; a bare array's columns are ``classes``, else the sorted labels. No tree means the chain
    in class order. The rows are a sample of x, with optional ``freq_weights``, ``sampling_weights``
    and clusters ``groups``; with ``weights`` they are every value of x, and standard errors are 0.

    >>> round(regret([[0.5, 0.25, 0.25]], [[0.25, 0.25, 0.5]]).total, 4)
    0.1733
    """
    tables = [ClassTable.read("p", p, log), ClassTable.read("q", q, log)]
    tree, _, (truth, model) = align(tables, tree, classes)
    rows = Observations.read(
        {"p": truth, "q": model},
        len(truth.values),
        weights=weights,
        freq_weights=freq_weights,
        sampling_weights=sampling_weights,
        groups=groups,
    )
    divergence = Divergence(truth, model, tree, Vertices.of(tree))
    sums = rows.add_up(lambda block: RegretSums.of(block, *divergence.split(block)), len(tree.leaves))
    return sums.result(tree, rows.nobs, exact=weights is not None, n_dropped=rows.n_dropped)


class Divergence:
    """KL between two labelled tables, both of probabilities or both of logs."""

    def __init__(self, p: ClassTable, q: ClassTable, tree: Tree, vertices: Vertices) -> None:
        self._p, self._q, self._vertices = p, q, vertices
        self._cells = p.cells(tree), q.cells(tree)

    def split(self, block: UnitBlock) -> tuple[Array, Array]:
        """Each unit's KL by stage and then in total, and the block's weighted P of reaching each stage."""
        p, vertices = self._p, self._vertices
        totals, reach = np.zeros((vertices.n_stages + 1, len(block.copies))), np.zeros(vertices.n_stages)
        walk = (bool(p.in_logs), p.tolerance, vertices.first, vertices.child)
        rows = (block.rows, block.unit, block.scale, block.weight)
        bad = split_divergence(*self._cells, *walk, *rows, totals, reach)
        if bad >= 0:
            p.normalised_logs(np.array([bad]))  # raises if the fault is p's
            raise self._q.error_at(bad)
        return totals, reach


@dataclass(frozen=True)
class RegretSums:
    """What a block of rows adds to a ``Regret``."""

    moments: Moments
    reach: Array

    @classmethod
    def of(cls, block: UnitBlock, totals: Array, reach: Array) -> "RegretSums":
        """From what ``Divergence.split`` gives."""
        return cls(block.moments(totals), reach)

    def __add__(self, other: "RegretSums") -> "RegretSums":
        return RegretSums(self.moments + other.moments, self.reach + other.reach)

    def result(
        self,
        tree: Tree,
        nobs: float,
        *,
        exact: bool = False,
        trace: pd.DataFrame | None = None,
        n_dropped: int = 0,
    ) -> Regret:
        mean = self.moments.mean
        std_err = np.zeros_like(mean) if exact else self.moments.std_err
        weight = self.reach / self.reach[0]
        columns = {
            "weight": weight,
            "regret": conditional(mean[:-1], weight),
            "contribution": mean[:-1],
            "std_err": std_err[:-1],
        }
        stages = stage_table(tree, columns)
        return Regret(float(mean[-1]), float(std_err[-1]), tree, as_count(nobs), stages, trace, n_dropped)
