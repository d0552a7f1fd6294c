"""How much work a report may do. Bounds count operations, not seconds, so a report is the same on any machine."""

from collections.abc import Iterator
from functools import partial
from math import ceil
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from covastats.arrays import Array
from covastats.design.dataset import MemoryDataset
from covastats.errors import TooLargeError
from covastats.inference.effects.cases import Cases
from covastats.results.effects import cases_of
from covastats.results.results import Results, fitted_of
from covastats.tables import to_pandas

# Multiplications in one pass for the information matrices; a fit takes several such passes.
ONE_FIT = 1e10
ALL_TESTS = 3e10
_JOINT_COVARIANCE = 1.5e11
# What a row costs a stage besides its products, and Firth's penalty beside a plain fit.
_ROW = 400
_FIRTH = 30


def n_rows(results: Results) -> float:
    """The rows that a pass visits."""
    return float(fitted_of(results).fit.totals.rows.sum())


def row_cost(n_coefficients: Any, *, firth: Any = False) -> Any:
    """Multiplications for each row of a stage."""
    return (n_coefficients**2 + _ROW) * np.where(firth, _FIRTH, 1)


def fit_cost(results: Results) -> tuple[float, float]:
    """Multiplications in a pass of a fit's own stages: for each row, and for the matrices' factors."""
    fit = fitted_of(results).fit
    reach = (fit.structure.table >= 0) @ fit.totals.rows / n_rows(results)
    sizes = np.array([stage.coef.size for stage in fit.solution.fits], dtype=float)
    separated = [stage.estimator == "firth" or stage.separation != "none" for stage in fit.solution.fits]
    return float(reach @ row_cost(sizes, firth=separated)), float((sizes**3).sum())


def has_slow_covariance(results: Results) -> bool:
    """Whether the covariance between stages would take a long pass over all the rows."""
    fit = fitted_of(results).fit
    size = fit.solution.coef.size
    is_joint = fit.structure.tree is None or (not fit.variance.trusts_likelihood)
    return (
        is_joint
        and fitted_of(results).training is not None
        and size**2 * (n_rows(results) + size) > _JOINT_COVARIANCE
    )


def require_joint_covariance(results: Results, what: str, call: str) -> None:
    """Refuse what combines stages, if their covariance is slow."""
    if has_slow_covariance(results):
        size = fitted_of(results).fit.solution.coef.size
        raise TooLargeError(
            f"{what} need the joint covariance of {size:,} coefficients over {n_rows(results):,.0f} rows, which "
            f"is too slow for a report. Call {call} for them."
        )


def some_rows(dataset: MemoryDataset, size: int) -> Array:
    """The positions of about ``size`` rows drawn at random, among them a row of every label."""
    n = len(dataset.codes)
    if size >= n:
        return np.arange(n)
    rows = np.sort(np.random.default_rng(0).choice(n, size, replace=False))
    lacking = np.flatnonzero(np.bincount(dataset.codes[rows], minlength=len(dataset.labels)) == 0)
    return np.union1d(rows, np.array([np.argmax(dataset.codes == code) for code in lacking], dtype=int))


def some_cases(results: Results, size: int) -> tuple[Any, Array]:
    """The predictors of about ``size`` random rows, as the model takes new ones, and their weights."""
    source = cases_of(fitted_of(results).require_training("Averaging effects").dataset)
    (pieces,) = source.total(partial(_draw, min(size / n_rows(results), 1.0)))
    tables, weights = zip(*pieces, strict=True)
    if isinstance(tables[0], pd.DataFrame):
        return pd.concat(tables, ignore_index=True), np.concatenate(weights)
    stack = np.vstack if isinstance(tables[0], np.ndarray) else partial(sparse.vstack, format="csr")
    return stack(tables), np.concatenate(weights)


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
