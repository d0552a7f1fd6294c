"""The answer of a chi-square test, and the fits for which there is none."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import chdtrc, fdtrc

from covastats.errors import NotAvailableError
from covastats.inference.fit import Fit
from covastats.inference.leverage import NO_COUNT
from covastats.sample.variance import Variance

RATIO, PENALISED_RATIO, WALD = "likelihood ratio", "penalised likelihood ratio", "Wald"
WALD_F = "Wald, F for few clusters"
# With fewer clusters than this for each restriction, a 5% chi-square test rejects 10% of true nulls or more.
_CLUSTERS_PER_RESTRICTION = 10


class ChiSquare(NamedTuple):
    """A statistic that is chi-square on ``df`` degrees of freedom under the null, and the name of its test.

    If its covariance was estimated on few ``error_df``, it has Hotelling's law instead: the statistic
    times (error_df - df + 1) / (error_df * df) is F on df and error_df - df + 1 degrees of freedom.
    """

    statistic: float
    df: int
    test: str
    error_df: int | None = None

    @classmethod
    def wald(cls, statistic: float, df: int, variance: Variance) -> "ChiSquare":
        """A Wald statistic under a kind of covariance. That of one restriction stays the square of the summary's z."""
        if variance.joint_df is None or df < 2 or variance.joint_df + 1 >= _CLUSTERS_PER_RESTRICTION * df:
            return cls(statistic, df, WALD)
        return cls(statistic, df, WALD_F, variance.joint_df)

    @classmethod
    def ratio(cls, gain: float, df: int, *, penalised: bool) -> "ChiSquare":
        """Twice a gain in log-likelihood, which only rounding can make negative."""
        return cls(float(np.maximum(2 * gain, 0)) if df else 0.0, df, PENALISED_RATIO if penalised else RATIO)

    @property
    def pvalue(self) -> float:
        """NaN where there is nothing to test."""
        if self.error_df is not None:
            spare = self.error_df - self.df + 1
            return float(fdtrc(self.df, spare, self.statistic * spare / (self.error_df * self.df)))
        return float(chdtrc(self.df, self.statistic)) if self.df else np.nan


def total(parts: Sequence[ChiSquare]) -> ChiSquare:
    """The sum of likelihood ratios of independent stages."""
    test = RATIO if all(part.test == RATIO for part in parts) else PENALISED_RATIO
    return ChiSquare(sum(part.statistic for part in parts), sum(part.df for part in parts), test)


def require_unshrunken(fit: Fit, purpose: str) -> None:
    """Refuse a fit whose statistics have no chi-square law."""
    if fit.structure.has_heads:
        raise NotAvailableError(
            f"{purpose} is not valid for LCOVA, which has no chi-square tests: {NO_COUNT}. See results.leverage, "
            "compare held-out log-loss with cs.compare, or test in the Softmax fit, results.start."
        )
    if fit.penalty.shrinks:
        raise NotAvailableError(
            f"{purpose} is not valid under a {fit.penalty.name} penalty, which biases the estimates. "
            "Refit without it, or compare models by held-out log-loss, with cs.compare."
        )
