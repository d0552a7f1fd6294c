"""Refuses, within seconds, a default fit that would need minutes of Firth's penalty.

Proving separation in general takes a climb to the supremum, which on such a problem is itself slow. Two
common kinds show sooner: a column that parts a branch from the others alone, and complete separation.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np

from covastats.arrays import Array
from covastats.errors import TooLargeError
from covastats.limits import MAX_FIRTH_WORK
from covastats.linalg import combine
from covastats.rows import Block, Rows, pilot_sample
from covastats.solver.likelihood import Likelihood
from covastats.solver.objective import Penalised
from covastats.solver.optimiser import maximise
from covastats.solver.separation import separates_completely
from covastats.solver.spread import Preconditioner

_FEWEST_PASSES = 50
_PROBE_PASSES = 200
# Complete separation is looked for where a problem has fewer rows than this for each parameter.
_FEW_ROWS = 10
# A multiplication with a stored entry of a sparse design costs about this many dense ones.
_SPARSE_COST = 10


def pass_work(likelihood: Likelihood) -> Array:
    """For each problem, the multiplications in one evaluation of Firth's objective."""
    rows, n_parameters = likelihood.rows, likelihood.shape[1]
    per_row = (
        likelihood.branching.n_free**2
        * rows.n_columns
        * min(rows.n_columns, _SPARSE_COST * rows.entries_per_row)
    )
    return _row_counts(likelihood) * per_row + float(n_parameters) ** 3


def firth_work(likelihood: Likelihood, n_directions: Array) -> float:
    """The multiplications in fitting the problems that have some separating directions, given their numbers."""
    rows = likelihood.rows
    # Directions among dense columns interact, and each takes about half a pass to settle. Dummies do not.
    passes = _FEWEST_PASSES + n_directions / 2 * min(rows.entries_per_row / rows.n_columns, 1)
    return float(pass_work(likelihood) @ (passes * (n_directions > 0)))


def check_firth_work(likelihood: Likelihood, n_directions: Array) -> None:
    """Refuse problems whose separating directions are this many, if Firth would take too long."""
    if (work := firth_work(likelihood, n_directions)) > MAX_FIRTH_WORK:
        raise TooLargeError(
            f"The classes are separated, and Firth's estimates of {likelihood.shape[1]:,} coefficients in a stage "
            f"would take minutes or more ({work:.0e} multiplications; the limit is {MAX_FIRTH_WORK:.0e}). "
            'Use a ridge, l2="cv", which is quick and predicts better, or fewer columns. method="firth" has no limit.'
        )


def refuse_early(likelihood: Likelihood, allowed: Array) -> None:
    """``check_firth_work``, for the separation that is quick to see in stages with these ``allowed`` columns."""
    n_free = likelihood.branching.n_free
    most = np.minimum(allowed.sum(axis=1), _row_counts(likelihood)).astype(int) * n_free
    if firth_work(likelihood, most) <= MAX_FIRTH_WORK:
        return
    # A column that does not separate a sample does not separate all the rows.
    sample = pilot_sample(likelihood.rows)
    found = _separating_columns(sample, likelihood.table, allowed)
    if sample is not likelihood.rows and firth_work(likelihood, found) > MAX_FIRTH_WORK:
        found = _separating_columns(likelihood.rows, likelihood.table, allowed)
    check_firth_work(likelihood, found)
    if len(wide := np.flatnonzero(_row_counts(likelihood) < _FEW_ROWS * most)):
        complete = wide[_is_completely_separated(likelihood.part(wide), np.tile(allowed[wide], n_free))]
        found[complete] = most[complete]
        check_firth_work(likelihood, found)


def _row_counts(likelihood: Likelihood) -> Array:
    by_stage = (likelihood.table >= 0) @ likelihood.rows.totals.rows
    return by_stage if likelihood.ties is None else by_stage.sum(keepdims=True)


def _separating_columns(rows: Rows, table: Array, allowed: Array) -> Array:
    """For each stage, the pairs of a branch and a column whose sign alone tells that branch from the others."""
    (signs,) = rows.total(partial(_sign_pass, len(rows.totals.rows), rows.n_columns))
    counts = np.zeros(len(table), dtype=int)
    for stage, branch_of_code in enumerate(table):
        member = branch_of_code == np.arange(branch_of_code.max() + 1)[:, None]
        own = member.astype(float) @ signs
        others = own.sum(axis=1, keepdims=True) - own
        # Rows that a direction along the column would move the right way, by its sign.
        helped = own + others[::-1]
        separating = (helped[0] > 0) != (helped[1] > 0)
        counts[stage] = np.count_nonzero(separating[int(len(member) == 2) :] & allowed[stage])
    return counts


def _sign_pass(n_codes: int, d: int, blocks: Iterator[Block]) -> tuple[Array]:
    """Positive and negative values, counted by code and column."""
    signs = np.zeros((2, n_codes, d))
    for block in blocks:
        member = (block.codes == block.present[:, None]).astype(float)
        for count, mask in zip(signs, (block.z > 0, block.z < 0), strict=True):
            count[block.present] += combine(mask.astype(float), member)
    return (signs,)


class _GradientOnly(Penalised):
    """The likelihood, climbed without any matrix of columns by columns."""

    curvature_cost = np.inf


def _is_completely_separated(likelihood: Likelihood, free: Array) -> Array:
    """Whether a short climb finds coefficients that put every row in its own branch."""
    spread = Preconditioner(likelihood.rows, likelihood.seen, uncorrelated=True)
    start = likelihood.null_fit() * free
    objective = _GradientOnly(likelihood, known_preconditioner=spread)
    optimum = maximise(objective, start, free, end_exact=False, tolerance=0.1, max_passes=_PROBE_PASSES)
    return np.array(
        [separates_completely(likelihood.part([s]), theta) for s, theta in enumerate(optimum.theta)]
    )
