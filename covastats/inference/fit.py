"""What a fit consists of: its own record, which holds no rows, and the rows that it was trained on."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, TypeAlias

import numpy as np
from scipy.special import xlogy

from covastats.arrays import Array
from covastats.design import Dataset, Encoder
from covastats.inference.link import Link, NormalisedLink, TreeLink
from covastats.rows import Columns, LabelTotals, Rows
from covastats.solver.estimators import Method
from covastats.solver.objective import Ridge
from covastats.solver.solution import Problem, Solution
from covastats.solver.stage import Stage
from covastats.tree import Tree
from covastats.tree.tree import find_stage, numbered_apart

CovType: TypeAlias = Literal["nonrobust", "HC0", "cluster"]


@dataclass(frozen=True)
class Options:
    """How a model was fitted. ``l2`` is the strength used, and ``l2_by_cv`` whether held-out loss chose it."""

    method: Method = "auto"
    l2: float = 0.0
    l2_by_cv: bool = False
    standardize: bool = True
    cov_type: CovType = "nonrobust"


@dataclass(frozen=True, eq=False)
class SampleSummary:
    """A description of the rows used. The ``totals`` runs over ``labels``: the classes, and any groups."""

    response: str
    labels: tuple[Any, ...]
    totals: LabelTotals
    n_rows: int
    n_dropped: int
    n_zero_weight: int
    missing: Mapping[str, int]
    has_counts: bool
    has_sampling_weights: bool
    clusters: str | None = None
    n_clusters: int | None = None
    weight_names: Mapping[str, str] = field(default_factory=dict)
    weight_columns: Mapping[str, str] = field(default_factory=dict)

    @property
    def nobs(self) -> float:
        """The number of observations: rows, or the sum of their counts."""
        return float(self.totals.nobs.sum())


@dataclass(frozen=True, eq=False)
class Fit:
    """A fitted model. ``tree`` is None for one-vs-all; ``searched`` says that the data chose it."""

    kind: str
    classes: tuple[Any, ...]
    tree: Tree | None
    encoder: Encoder
    columns: Columns
    problem: Problem
    solution: Solution
    options: Options
    sample: SampleSummary
    loglik: float
    searched: bool = False

    @property
    def stages(self) -> tuple[Stage, ...]:
        """The stages, depth first from the root or in class order."""
        return self.problem.stages

    @cached_property
    def link(self) -> Link:
        """How the stages' logits give class probabilities."""
        return (
            NormalisedLink(self.stages)
            if self.tree is None
            else TreeLink(self.stages, self.tree, self.classes)
        )

    @cached_property
    def contrasts(self) -> tuple[str, ...]:
        """A name for each coefficient vector, which states the log-odds that it models."""
        return numbered_apart([name for stage in self.stages for name in _contrasts(stage)])

    @cached_property
    def stage_of_vector(self) -> Array:
        """The stage that each coefficient vector belongs to."""
        return np.repeat(np.arange(len(self.stages)), [stage.branching.n_free for stage in self.stages])

    @cached_property
    def branch_weights(self) -> tuple[Array, ...]:
        """For each stage, the total weight of the rows in each branch."""
        weight = self.sample.totals.weight
        return tuple(
            np.bincount(row + 1, weight, len(stage.branch_names) + 1)[1:]
            for row, stage in zip(self.problem.table, self.stages, strict=True)
        )

    def stage_index(self, key: Any) -> int:
        """The position of a stage, given its position, its name, its node's name or (one-vs-all) its class."""
        aliases = (
            [str(label) for label in self.classes]
            if self.tree is None
            else [node.name for node in self.tree.nodes]
        )
        return find_stage(key, [stage.name for stage in self.stages], aliases)


def sizes(max_abs: Array) -> Array:
    """Scales that make comparisons between columns indifferent to their units."""
    return np.where(max_abs > 0, max_abs, 1.0)


def null_loglik(weights: Array) -> float:
    """The log-likelihood of outcomes with these total weights, at their own frequencies."""
    return float(xlogy(weights, weights / max(weights.sum(), 1e-300)).sum())


def _contrasts(stage: Stage) -> list[str]:
    names, branching = stage.branch_names, stage.branching
    if branching.reference is None:
        return [f"{stage.name}: {vector}" for vector in stage.vector_names]
    if len(names) == 2:
        return [stage.name]
    return [f"{name} vs {names[0]}" for name in names[1:]]


@dataclass(frozen=True, eq=False)
class Training:
    """The rows behind a fit, with its penalty and, for ``Rows.clustered``, its clusters."""

    dataset: Dataset
    rows: Rows
    ridge: Ridge | None = None
    groups: Any = None
