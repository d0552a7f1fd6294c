"""What a kind of covariance is, and the model-based one.

An estimate solves some equations, each a sum of the rows' scores. To first order its error is B times that sum,
where B is the bread. A kind of covariance is a way to estimate the variance of the sum.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import inf
from typing import Any, ClassVar, Protocol, TypeAlias

from covastats.arrays import Array
from covastats.errors import CovastatsError
from covastats.rows import Block, Rows
from covastats.sample.survey import ReplicateSummary, StrataSummary

Residuals: TypeAlias = Callable[[Block], tuple[Array, Array]]


class Sampling(Protocol):
    """What a kind of covariance may ask of a sample."""

    @property
    def has_sampling_weights(self) -> bool: ...

    @property
    def cluster_name(self) -> str | None: ...

    @property
    def n_clusters(self) -> int | None: ...

    @property
    def strata(self) -> StrataSummary | None: ...

    @property
    def replicates(self) -> ReplicateSummary | None: ...


@dataclass(frozen=True, eq=False)
class Equations:
    """Estimating equations over some ``rows``, in sets that each have a bread and so many vectors (``sizes``).

    A row's score in a vector is r z, with r its weighted residual. ``residuals`` takes a block, and returns
    the vectors that it touches (a mask) and their residuals. A vector with a basis has the score r z basis.
    A bread is a matrix, or anything else that can multiply one with ``@``.
    """

    rows: Rows
    residuals: Residuals
    bases: Sequence[Array | None]
    sizes: Sequence[int]
    breads: Sequence[Any]


@dataclass(frozen=True)
class Variance(ABC):
    """A kind of covariance, for a sample of this ``sampling``. It refuses one that it does not suit."""

    sampling: Sampling

    # The value of ``cov_type`` that asks for it.
    name: ClassVar[str]
    # Whether the likelihood is taken at its word, so that its ratios are chi-square.
    trusts_likelihood: ClassVar[bool] = False
    uses_clusters: ClassVar[bool] = False
    # Whether it is a survey design's own kind, which the design chooses and ``cov_type`` cannot.
    follows_design: ClassVar[bool] = False

    def __post_init__(self) -> None:
        if self.follows_design:
            return
        if self.uses_clusters != (self.sampling.n_clusters is not None):
            raise CovastatsError(
                "cov_type='cluster' and groups= (a column name, or one id for each row) go together."
            )
        if self.trusts_likelihood and self.sampling.has_sampling_weights:
            raise CovastatsError(
                "Sampling weights need a sandwich: use cov_type='HC0' or 'cluster', or leave it out."
            )

    @abstractmethod
    def covariances(self, equations: Equations) -> list[Array]:
        """The covariance of the estimates of each set of equations."""

    @property
    def df(self) -> float:
        """The degrees of freedom of the t law behind intervals and p-values; infinite for the normal law."""
        return inf

    @property
    def joint_df(self) -> int | None:
        """For joint tests: the degrees of freedom on which it is estimated, if they may be few."""
        return None

    @property
    def label(self) -> str:
        """Its name in a summary."""
        return self.name

    @property
    def description(self) -> str:
        """The words that complete "Standard errors are ..." in a report."""
        return f"of type {self.name}"

    @property
    def notes(self) -> list[str]:
        """What a reader must know about it, in sentences."""
        return []


class ModelBased(Variance):
    """The variance of the scores is the information, so the covariance is the bread itself."""

    name = "nonrobust"
    trusts_likelihood = True

    def covariances(self, equations: Equations) -> list[Array]:
        return list(equations.breads)

    @property
    def description(self) -> str:
        return "model-based"
