"""Whether two fits use the same rows, and how the smaller model lies within the larger.

Columns are compared by what they span, so ``x`` is nested in ``poly(x, 2)``. Each design is reduced to a
sketch: a few sums of its rows with pseudo-random weights that depend on the row alone. Columns that
are related in the rows are related alike in the sketch, and others almost surely are not.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np
from scipy import sparse
from scipy.linalg import block_diag

from covastats.arrays import Array
from covastats.errors import CovastatsError
from covastats.inference.fit import Fit, sizes
from covastats.inference.hypotheses.units import FittedProblem
from covastats.linalg import dense
from covastats.rows import Block, Rows
from covastats.solver.holdout import hashed_uniform

_SUMS_PER_ROW = 4
_OUTSIDE = 1e-8


def check_comparable(fit: Fit, rows: Rows, other: Fit, other_rows: Rows) -> None:
    """Refuse fits whose likelihoods are not of the same events."""
    samples = fit.sample, other.sample
    if samples[0].nobs != samples[1].nobs:
        raise CovastatsError(
            f"The fits use different rows: {samples[0].nobs:,.0f} and {samples[1].nobs:,.0f} observations. "
            "If a variable has missing values, drop its incomplete rows before both fits."
        )
    if samples[0].labels != samples[1].labels or not np.allclose(
        _signature(rows), _signature(other_rows), rtol=1e-11, atol=0
    ):
        raise CovastatsError("The fits differ in their response, their weights, or the order of their rows.")
    if not np.array_equal(fit.problem.table, other.problem.table):
        raise CovastatsError(
            "The fits have different trees, so neither is nested in the other. Use their AIC, or cs.compare."
        )


def embeddings(larger: Fit, problems: list[FittedProblem], smaller: Fit, rows: Rows) -> list[Array]:
    """For each problem of the larger fit, the map from the smaller's coefficients in those stages to its parameters."""
    length = 2 * (len(larger.encoder.names) + len(smaller.encoder.names)) + 16
    maps = []
    for problem in problems:
        members = problem.likelihood.table >= 0
        outer = np.zeros((len(members), length, len(problem.rank.estimated)))
        for sketch, codes, own in zip(
            outer, members, problem.parameters.reshape(len(members), -1), strict=True
        ):
            sketch[:, own[: len(larger.encoder.names)]] = _sketch(problem.likelihood.rows, codes, length)
        inner = block_diag(
            *(
                _sketch(rows, codes, length) * smaller.problem.allowed[stage]
                for stage, codes in zip(problem.stages, members, strict=True)
            )
        )
        if len(members) > 1 and (shared := smaller.problem.shared) is not None:
            # A shared slope moves its column in every stage at once: give all of that to the first stage's copy.
            by_stage = inner.reshape(len(inner), len(members), -1)
            by_stage[:, 0, shared] = by_stage[..., shared].sum(axis=1)
            by_stage[:, 1:, shared] = 0.0
        combination = np.zeros((outer.shape[2], inner.shape[1]))
        combination[problem.rank.estimated] = _combination(
            np.concatenate(outer)[:, problem.rank.estimated], inner
        )
        maps.append(np.kron(np.eye(problem.n_vectors), combination))
    return maps


def _combination(outer: Array, inner: Array) -> Array:
    """The ``inner`` columns as combinations of the ``outer`` ones."""
    scale = sizes(np.linalg.norm(outer, axis=0))
    combination = np.linalg.lstsq(outer / scale, inner, rcond=1e-15)[0] / scale[:, None]
    if (np.linalg.norm(inner - outer @ combination, axis=0) > _OUTSIDE * np.linalg.norm(inner, axis=0)).any():
        raise CovastatsError(
            "The fits are not nested: the one with fewer parameters has a term, or a slope of its own in a "
            "stage, that the other cannot reproduce. Use their AIC, or cs.compare."
        )
    return combination


def _uniforms(ids: Array, count: int) -> Array:
    """Rows by ``count`` numbers in [0, 1)."""
    return hashed_uniform(ids[:, None] * count + np.arange(count), 0, 0)


def _signature(rows: Rows) -> Array:
    """For each label, a sum that changes with the position or weight of any of its rows."""
    return rows.total(partial(_signature_pass, len(rows.totals.rows)))[0]


def _signature_pass(n_codes: int, blocks: Iterator[Block]) -> tuple[Array]:
    sums = np.zeros(n_codes)
    for block in blocks:
        sums += np.bincount(block.codes, block.weights * _uniforms(block.ids, 1)[:, 0], n_codes)
    return (sums,)


def _sketch(rows: Rows, codes: Array, length: int) -> Array:
    return rows.total(partial(_sketch_pass, codes, length, rows.n_columns), codes)[0]


def _sketch_pass(codes: Array, length: int, d: int, blocks: Iterator[Block]) -> tuple[Array]:
    sketch = np.zeros((length, d))
    for block in blocks:
        places, weights = np.divmod(_uniforms(block.ids, _SUMS_PER_ROW) * length, 1)
        weights = (weights - 0.5) * codes[block.codes][:, None]
        starts = np.arange(0, weights.size + 1, _SUMS_PER_ROW)
        summing = sparse.csc_array(
            (weights.ravel(), places.ravel().astype(int), starts), (length, len(weights))
        )
        sketch += dense(summing @ block.z)
    return (sketch,)
