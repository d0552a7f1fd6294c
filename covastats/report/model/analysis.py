"""The fit that a report is about, and what work on it would cost.

Costs count operations, not seconds, so a report is the same on any machine.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from math import ceil
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from covastats.arrays import Array
from covastats.errors import TooLargeError
from covastats.formatting import count
from covastats.inference.effects.cases import Cases
from covastats.inference.fit import Fit, Fitted
from covastats.results.effects import cases_of
from covastats.results.results import Results, fitted_of
from covastats.tables import to_pandas

# Multiplications that a report may spend on the covariance between stages.
_JOINT_COVARIANCE = 1.5e11
# What a row costs a stage besides its products.
_ROW = 400
# Separation, or a penalty on the information, makes a fit about so many times slower.
_SLOW = 30


@dataclass(frozen=True, eq=False)
class Analysis:
    """Some ``results`` for their tables, with the record of the ``fit`` and all that is ``fitted`` behind them."""

    results: Results
    fitted: Fitted
    fit: Fit

    @classmethod
    def of(cls, results: Results) -> "Analysis":
        """The analysis that gave these results."""
        fitted = fitted_of(results)
        return cls(results, fitted, fitted.fit)

    @property
    def n_rows(self) -> float:
        """The rows that a pass visits."""
        return float(self.fit.totals.rows.sum())

    @property
    def uses_t(self) -> bool:
        """Whether the coefficients' errors have finite degrees of freedom."""
        return bool(self.fitted.coefficients.df_column)

    @property
    def slow_stages(self) -> Array:
        """Which stages are separated, or have a penalty that needs their information."""
        slow = [name for name, penalty in self.fit.estimators.items() if penalty.needs_information]
        return np.array(
            [stage.estimator in slow or stage.separation != "none" for stage in self.fit.solution.fits]
        )

    def pass_cost(self) -> tuple[float, float]:
        """Multiplications in one of a fit's several passes: for each row, and for factoring the matrices."""
        fit = self.fit
        shares = (fit.structure.table >= 0) @ fit.totals.rows / self.n_rows
        sizes = np.array([stage.coef.size for stage in fit.solution.fits], dtype=float)
        return float(shares @ row_cost(sizes, slow=self.slow_stages)), float((sizes**3).sum())

    @property
    def has_slow_covariance(self) -> bool:
        """Whether the covariance between stages would take a long pass over all the rows."""
        fit, size = self.fit, self.fit.solution.coef.size
        if self.fitted.training is None or (
            fit.structure.has_joint_likelihood and fit.variance.trusts_likelihood
        ):
            return False
        return size**2 * (self.n_rows + size) > _JOINT_COVARIANCE

    def require_joint_covariance(self, what: str, call: str) -> None:
        """Refuse what combines stages, if their covariance is slow."""
        if self.has_slow_covariance:
            size = count(self.fit.solution.coef.size, "coefficient")
            raise TooLargeError(
                f"{what} need the joint covariance of {size} over {count(self.n_rows, 'row')}, which "
                f"is too slow for a report. Call {call} for them."
            )

    def random_cases(self, size: int) -> tuple[Any, Array]:
        """The predictors of about ``size`` random rows, as the model takes new ones, and their weights."""
        source = cases_of(self.fitted.require_training("Averaging effects").dataset)
        (pieces,) = source.total(partial(_draw, min(size / self.n_rows, 1.0)))
        tables, weights = zip(*pieces, strict=True)
        if isinstance(tables[0], pd.DataFrame):
            return pd.concat(tables, ignore_index=True), np.concatenate(weights)
        stack = np.vstack if isinstance(tables[0], np.ndarray) else partial(sparse.vstack, format="csr")
        return stack(tables), np.concatenate(weights)

    def as_keywords(self, data: Any, weights: Array) -> dict[str, Any]:
        """The keywords by which effects are averaged over some `random_cases`."""
        return {"data": data, "weights": weights}


def row_cost(n_coefficients: Any, *, slow: Any) -> Any:
    """Multiplications for each row of a stage, or of each of several."""
    return (n_coefficients**2 + _ROW) * np.where(slow, _SLOW, 1)


def _draw(share: float, blocks: Iterator[Cases]) -> tuple[list[tuple[Any, Array]]]:
    """Each block gives its share of rows, weighted to stand for the whole block."""
    pieces = []
    for block in filter(len, blocks):
        rows = np.random.default_rng(0).choice(len(block), ceil(share * len(block)), replace=False)
        cases = block.take(np.sort(rows))
        columns = {name: to_pandas(values) for name, values in cases.values.items()}
        pieces.append(
            (pd.DataFrame(columns) if columns else cases.x, cases.weights * (len(block) / len(rows)))
        )
    return (pieces,)
