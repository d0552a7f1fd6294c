"""What the solver is asked, and what it returns."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from covastats.arrays import Array
from covastats.linalg import check_matrices
from covastats.solver.stage import Stage


@dataclass(frozen=True, eq=False)
class Problem:
    """Stages, with the columns that each may use (stages by columns), and the columns that all share."""

    stages: tuple[Stage, ...]
    allowed: Array
    shared: Array | None = None

    @cached_property
    def table(self) -> Array:
        """Stages by codes: each label's branch, or -1."""
        return np.array([stage.branch_of_code for stage in self.stages], dtype=np.int16)

    def ties(self, intercept: int | None) -> Array | None:
        """Stages by columns: the parameter of each coefficient, if any are shared. Intercepts come first."""
        if self.shared is None:
            return None
        n_stages, d = self.allowed.shape
        order = np.argsort(np.arange(d) != intercept, kind="stable")
        widths = np.where(self.shared[order], 1, n_stages)
        first = np.empty(d, dtype=np.intp)
        first[order] = np.cumsum(widths) - widths
        return first + np.arange(n_stages)[:, None] * ~self.shared


@dataclass(frozen=True, eq=False)
class StageFit:
    """One stage's estimate, in working coordinates.

    coef        vectors by columns; zero where not estimated, and merely very large where infinite
    estimated   by column: allowed and not aliased
    null_space  directions over the columns that change no logit on the stage's rows; a logit at z is
                estimable if z is orthogonal to them all
    infinite    vectors by raw columns: the sign with which maximum likelihood runs off, else 0
    separating  the directions (vectors by columns) along which it does so
    inverse     of the information plus any ridge, over the vectors end to end; None if put off
    basis       where columns are nearly dependent, the matrix that makes the estimated ones orthonormal and
                leaves the others alone; ``inverse`` then refers to the columns z times it
    """

    coef: Array
    estimator: str
    loglik: float
    estimated: Array
    null_space: Array
    converged: bool
    passes: int
    inverse: Array | None
    penalized_loglik: float | None = None
    separation: Literal["none", "quasi", "complete"] = "none"
    infinite: Array | None = None
    separating: Array | None = None
    basis: Array | None = None

    @property
    def infinite_directions(self) -> Array | None:
        """The directions along which this estimate is itself infinite."""
        return self.separating if self.estimator == "ml" else None


@dataclass(frozen=True, eq=False)
class Solution:
    """The fits of a problem's stages.

    With shared columns, ``tied`` holds the inverse information of the distinct parameters and the
    parameter of each coefficient, and a Firth or ridge fit's ``penalized_loglik`` is that of the whole model.
    """

    fits: tuple[StageFit, ...]
    n_params: int
    tied: tuple[Array, Array] | None = None

    @cached_property
    def joint_inverse(self) -> Array | None:
        """With shared columns, the inverse information over all the stages' coefficients."""
        if self.tied is None:
            return None
        inverse, ties = self.tied
        check_matrices(len(ties), "A joint covariance")
        return inverse[np.ix_(ties, ties)]

    @cached_property
    def coef(self) -> Array:
        """All the stages' vectors, by columns."""
        return np.concatenate([fit.coef for fit in self.fits])

    @cached_property
    def aliased_stages(self) -> tuple[int, ...]:
        """The stages in which some logits cannot be estimated."""
        return tuple(stage for stage, fit in enumerate(self.fits) if len(fit.null_space))

    @property
    def loglik(self) -> float:
        """The sum of the stages' log-likelihoods."""
        return sum(fit.loglik for fit in self.fits)
