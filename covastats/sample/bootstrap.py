"""The cluster bootstrap: the covariance of refits to samples of whole clusters, drawn with replacement."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any, Self

import numpy as np

from covastats.arrays import Array
from covastats.errors import CovastatsError
from covastats.limits import MAX_DRAWS, check_draws
from covastats.rows import MemoryRows, Rows
from covastats.sample.clusters import Clustered
from covastats.sample.folds import seed_from
from covastats.sample.reweighting import RefitReport, Reweighting, Undetermined, unknown_variance
from covastats.sample.variance import DegreesOfFreedom, Equations


@dataclass(frozen=True)
class Bootstrap(Clustered):
    """To first order it is the clustered sandwich, and so has its degrees of freedom and its blind spots.

    A draw that lacks the rows to estimate some direction is left out for that direction alone.
    """

    draws: int = 999
    seed: int = 0

    name = "bootstrap"
    needs_refits = True

    def __post_init__(self) -> None:
        super().__post_init__()
        is_whole = isinstance(self.draws, Integral) and not isinstance(self.draws, bool)
        if not (is_whole and 2 <= self.draws <= MAX_DRAWS):
            raise CovastatsError(f"draws must be a whole number from 2 to {MAX_DRAWS:,}, not {self.draws!r}.")

    def with_draws(self, draws: Any, rng: Any) -> Self:
        drawn = replace(self, draws=self.draws if draws is None else draws, seed=seed_from(rng))
        check_draws(drawn.draws, self.sampling.n_clusters or 0)
        return replace(drawn, draws=int(drawn.draws))

    def reweighting(self, rows: Rows) -> Reweighting:
        assert isinstance(rows, MemoryRows) and rows.clusters is not None
        distinct, units = np.unique(rows.clusters, return_inverse=True)
        n, rng = len(distinct), np.random.default_rng(self.seed)
        # The chance that a cluster is drawn over 255 times is below 1e-500.
        copies = np.empty((n, self.draws), dtype=np.uint8)
        for draw in range(self.draws):
            copies[:, draw] = np.bincount(rng.integers(n, size=n), minlength=n)
        return Reweighting(copies, units)

    def covariances(self, equations: Equations) -> list[Array]:
        deviations = equations.refits().deviations
        return equations.sums_of_squares((deviations - deviations.mean(axis=0)) / np.sqrt(self.draws - 1))

    def unseen(self, equations: Equations) -> list[Array] | None:
        """What one cluster alone determines, and what has no finite estimate in some draw."""
        unseen = super().unseen(equations)
        lost: list[list[Array]] = [[] for _ in equations.sizes]
        for each in _unbounded(equations):
            lost[each.problem].extend(each.directions)
        if not any(lost):
            return unseen
        unknown = list(map(unknown_variance, lost, self.covariances(equations), equations.breads))
        return unknown if unseen is None else list(map(np.add, unseen, unknown))

    def degrees_of_freedom(self, equations: Equations) -> DegreesOfFreedom:
        law = super().degrees_of_freedom(equations)
        return _AtMost(np.minimum(law.by_vector, self.draws - 1), law, self.draws - 1)

    def refit_report(self, equations: Equations, problems: Sequence[str]) -> RefitReport:
        report = RefitReport(tuple(equations.refits().notes(problems, "draws")))
        return replace(report, unseen_cause="Some draws cannot estimate") if _unbounded(equations) else report

    @property
    def description(self) -> str:
        return f"from a cluster bootstrap of {self.draws:,} draws, with Satterthwaite's degrees of freedom"

    @property
    def notes(self) -> list[str]:
        return [f"Errors come from {self.draws:,} bootstrap draws of whole clusters, with seed {self.seed}."]


def _unbounded(equations: Equations) -> list[Undetermined]:
    """Leaving out the draws with the most extreme estimates would make errors too small."""
    return [each for each in equations.refits().undetermined if each.cause in ("infinite", "failed")]


@dataclass(frozen=True, eq=False)
class _AtMost(DegreesOfFreedom):
    """Those of another ``law``, up to the ``most`` that the number of draws allows."""

    law: DegreesOfFreedom
    most: int

    by_contrast = True

    def of_sets(self, gradients: Array, vectors: Array, *, quick: bool = False) -> Array:
        return np.minimum(self.law.of_sets(gradients, vectors, quick=quick), self.most)
