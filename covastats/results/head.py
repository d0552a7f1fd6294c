"""One leveraged head, in the manner of a statsmodels result.

It is no ``MNLogit`` subclass, since that class's scores, residuals and tests belong to the class label's
likelihood, and a head's is the branch label's.
"""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from covastats.errors import NotAvailableError
from covastats.inference.leverage import NO_COUNT
from covastats.inference.probabilities import Nonestimable, check_nonestimable, logits_at
from covastats.results.coefficients import normal_quantile
from covastats.results.prediction_table import in_place

if TYPE_CHECKING:
    from statsmodels.iolib.summary import Summary

    from covastats.results.lcova import LCOVAResults


def _refused(name: str) -> property:
    def refuse(_: object) -> None:
        raise NotAvailableError(f"A head has no {name}: {NO_COUNT}. See results.leverage, or use cs.compare.")

    return property(refuse, doc="Refused, with the reason.")


class HeadResults:
    """Tables are terms by vectors, with a vector (or ``width`` of them) for each class below the node.

    Only differences between a head's vectors bear on its probabilities.
    """

    aic, bic, df_model, df_resid = map(_refused, ("aic", "bic", "df_model", "df_resid"))
    llr, llr_pvalue, wald_test, f_test = map(_refused, ("llr", "llr_pvalue", "wald_test", "f_test"))

    def __init__(self, results: "LCOVAResults", index: int) -> None:
        fit = results.fit
        self._results, self._index, self._stage = results, index, fit.stages[index]
        self.name = self._stage.name
        self.strength = results.record.strength[index]
        self.llf = fit.solution.fits[index].loglik
        self.converged = fit.solution.fits[index].converged
        self.nobs = float(fit.sample.totals.nobs @ (self._stage.branch_of_code >= 0))

    def __repr__(self) -> str:
        return (
            f"<LCOVA head {self.name!r}: {len(self._stage.vector_names)} vectors, strength {self.strength:g}>"
        )

    def _own(self, table: pd.DataFrame) -> pd.DataFrame:
        own = table.iloc[:, self._results.fit.link.vectors[self._index]]
        return own.set_axis(pd.Index(self._stage.vector_names, name="vector"), axis=1)

    @property
    def params(self) -> pd.DataFrame:
        """The coefficients."""
        return self._own(self._results.params)

    @property
    def bse(self) -> pd.DataFrame:
        """Standard errors, which allow for the start having been estimated."""
        return self._own(self._results.bse)

    @property
    def tvalues(self) -> pd.DataFrame:
        """z statistics."""
        return self._own(self._results.tvalues)

    @property
    def pvalues(self) -> pd.DataFrame:
        """Two-sided Wald p-values, for the coefficients of the shrunken model."""
        return self._own(self._results.pvalues)

    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        """1 - alpha intervals, indexed by (vector, term)."""
        estimates, margins = self.params.unstack(), normal_quantile(alpha) * self.bse.unstack()
        return pd.DataFrame({"conf_low": estimates - margins, "conf_high": estimates + margins})

    def cov_params(self) -> pd.DataFrame:
        """The covariance, indexed by (vector, term), with NaN for aliased coefficients."""
        results, estimates = self._results, self.params.unstack()
        matrix = results.covariance.blocks[self._index].matrix(results.fit.columns.coordinates)
        known = estimates.notna().to_numpy()
        return pd.DataFrame(
            np.where(np.outer(known, known), matrix, np.nan), estimates.index, estimates.index
        )

    @property
    def start(self) -> Any:
        """The whole model's Softmax fit as statsmodels' ``MNLogit`` result (with two classes, a GLM's)."""
        return self._results.start.stages[0]

    def predict(self, new: Any = None, *, nonestimable: Nonestimable = "nan") -> pd.DataFrame:
        """P(branch | node), for rows as the model's own ``predict`` takes them."""
        check_nonestimable(nonestimable)
        fit, encoded = self._results.fit, self._results._encode(new)
        logits = logits_at(fit, fit.columns.coordinates.shift(encoded.matrix[:]), nonestimable)
        prob = self._stage.branching.probabilities(logits[fit.link.vectors[self._index]]).branch
        return pd.DataFrame(in_place(prob.T, encoded), encoded.index, list(self._stage.branch_names))

    def summary(self, alpha: float = 0.05) -> "Summary":
        """The head's strength and held-out gain, each vector's coefficients, and the model's notes."""
        from covastats.results.summary import summarise_stage

        extra = {title: table.iloc[[self._index]] for title, table in self._results._summary_tables().items()}
        return summarise_stage(self._results, self._index, alpha, extra)
