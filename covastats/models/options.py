"""Checks the keywords of ``fit``, and turns them into what the solver and inference take."""

from numbers import Real
from typing import Any

import numpy as np

from covastats.errors import CovastatsError, check_option
from covastats.inference.fit import CovType, Options
from covastats.rows import Columns
from covastats.solver.estimators import Method
from covastats.solver.objective import Ridge


def check_options(
    method: Method, l2: Any, standardize: bool, cov_type: CovType | None, *, clustered: bool, sampled: bool
) -> Options:
    """The options in force. With no ``cov_type``, clusters or sampling weights imply their sandwich."""
    check_option("method", method, ("auto", "ml", "firth"))
    by_cv = isinstance(l2, str) and l2 == "cv"
    l2 = 0.0 if l2 is None or by_cv else l2
    if isinstance(l2, bool) or not isinstance(l2, Real) or not 0 <= float(l2) < np.inf:
        raise CovastatsError(f"l2 must be a finite strength of 0 or more, or 'cv', not {l2!r}.")
    if (by_cv or l2) and method == "firth":
        raise CovastatsError("Choose one penalty: method='firth' or l2, not both.")
    if cov_type is None:
        cov_type = "cluster" if clustered else "HC0" if sampled else "nonrobust"
    check_option("cov_type", cov_type, ("nonrobust", "HC0", "cluster"))
    if clustered != (cov_type == "cluster"):
        raise CovastatsError(
            "cov_type='cluster' and groups= (a column name, or one id for each row) go together."
        )
    if sampled and cov_type == "nonrobust":
        raise CovastatsError(
            "Sampling weights need a sandwich: use cov_type='HC0' or 'cluster', or leave it out."
        )
    return Options(method, float(l2), by_cv, bool(standardize), cov_type)


def ridge_for(columns: Columns, strength: float, standardize: bool) -> Ridge:
    """The penalty on every column but the intercept: in units of its standard deviation, or its own."""
    variance = columns.variance
    metric = np.where(variance > 0, variance, 1.0) if standardize else np.ones(len(variance))
    if columns.coordinates.intercept is not None:
        metric[columns.coordinates.intercept] = 0.0
    return Ridge(metric, strength)
