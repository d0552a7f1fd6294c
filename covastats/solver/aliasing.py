"""Which columns a stage's rows can tell apart.

As in R, a column is aliased if it is a linear combination of earlier ones within the stage, with the
intercept counted first. A Gram matrix loses half the digits, so it only names suspects: their residuals are
then computed from the rows themselves. If some are small but real, a QR factorisation of the rows decides.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import sparse
from scipy.linalg import solve_triangular

from covastats.arrays import Array
from covastats.linalg import CholeskyFactors, cholesky, dense, dependencies, project
from covastats.rows import Block, Columns, Coordinates, Rows, in_basis, pilot_sample, pooled_gram, stage_grams
from covastats.solver.likelihood import Likelihood
from covastats.solver.objective import Ridge
from covastats.solver.outliers import capped, plateau

# A column is suspect if earlier ones leave less than this share of its sum of squares.
_SUSPECT = 1e-6
# It is aliased if its residual is below this share of its norm, or is lost in its values' rounding.
_ALIASED = 1e-9
_ROUNDING = 1e-14
# Columns whose correlation matrix has a smaller eigenvalue than this are orthonormalised.
_ILL_CONDITIONED = 1e-9
_ILL_SCALED = 1e-4
# Wider ridge fits avoid matrices of columns by columns.
_MOST_FOR_RIDGE_BASIS = 500
# The stacked design of shared slopes is judged by its Gram matrix alone.
_ALIASED_IN_GRAM = 1e-12


@dataclass(frozen=True, eq=False)
class Rank:
    """One problem's ``estimated`` columns, and a ``null_space`` with a row for each aliased one.

    Where columns are so nearly dependent that the information matrix would lose its digits, ``basis``
    (columns by estimated columns) makes them orthonormal, and the stage is fitted in it.
    """

    estimated: Array
    null_space: Array
    basis: Array | None = None


def find_ranks(rows: Rows, member: Array, allowed: Array) -> list[Rank]:
    """The rank of each stage, given its codes (``member``) and the columns that it may use."""
    sample = pilot_sample(rows)
    grams = stage_grams(sample, member)
    alike = (member == member[0]).all() and (allowed == allowed[0]).all()
    judged = slice(1 if alike else None)
    # Columns that are independent in a sample are independent in all the rows.
    factors = cholesky(grams[judged], allowed[judged], _SUSPECT)
    doubtful = np.flatnonzero(
        (factors.pivots.min(axis=1) <= _SUSPECT)
        | _is_ill_conditioned(factors, allowed[judged])
        | _is_ill_scaled(rows, np.diagonal(grams[judged], axis1=1, axis2=2) * allowed[judged])
    )
    ranks = [Rank(columns, np.empty((0, len(columns)))) for columns in allowed[judged]]
    if len(doubtful):
        rows = capped(rows) if plateau(rows) else rows
        exact = grams[doubtful] if sample is rows else stage_grams(rows, member[doubtful])
        for stage, gram in zip(doubtful, exact, strict=True):
            ranks[stage] = _examine(rows, member[stage], allowed[stage], gram)
    return ranks * len(member) if alike else ranks


def _is_ill_conditioned(factors: CholeskyFactors, used: Array) -> Array:
    """Whether each matrix's ``used`` columns are nearly dependent as a set, which no one pivot need show.

    One step of inverse iteration estimates the least eigenvalue of the correlation matrix.
    """
    # The pivots' product bounds that eigenvalue, and clears most matrices.
    if not (unclear := factors.pivots.prod(axis=1) < _ILL_CONDITIONED).any():
        return unclear
    norms = np.linalg.norm(factors.lower, axis=2) * used
    probe = norms * np.random.default_rng(0).normal(size=used.shape[1])
    factors.solve(probe, unclear)
    return unclear & ~(np.linalg.norm(probe * norms, axis=1) < 1 / _ILL_CONDITIONED)


def _is_ill_scaled(rows: Rows, squares: Array) -> Array:
    """Whether, by a stage's sums of ``squares``, some column is tiny there beside its size elsewhere.

    Steps are measured by a column's size on all the rows, so they would be far too short.
    """
    least = (_ILL_SCALED * rows.columns.max_abs) ** 2 * rows.totals.weight.sum() / rows.totals.rows.sum()
    return np.any((squares > 0) & (squares < least), axis=-1)


def _examine(rows: Rows, codes: Array, allowed: Array, gram: Array) -> Rank:
    coordinates, d = rows.columns.coordinates, len(gram)
    squares, weight = np.diagonal(gram), rows.totals.weight @ codes
    order = np.argsort(np.arange(d) != coordinates.intercept, kind="stable")
    order = order[allowed[order] & (squares[order] > 0)]
    raw_norms = np.sqrt(squares + weight * coordinates.centre**2)[order]

    def negligible(column: Array | int, directions: Array) -> Array:
        """The sum of squares below which the residual of a column, along its direction, counts as zero."""
        return _ALIASED**2 * squares[order[column]] + (_ROUNDING * np.abs(directions) @ raw_norms) ** 2

    def over_all_columns(directions: Array) -> Array:
        out = np.zeros((len(directions), d))
        out[:, order] = directions
        return out

    absent = sparse.eye_array(d, format="csr")[np.flatnonzero(allowed & (squares == 0))].toarray()
    if not len(order):
        return Rank(np.zeros(d, dtype=bool), absent)
    factors = cholesky(gram[np.ix_(order, order)][None], np.ones((1, len(order)), bool), _SUSPECT)
    aliased = factors.pivots[0] <= _SUSPECT
    null_space, basis = dependencies(factors.lower[0], aliased), None
    residuals = _squares_along(rows, codes, over_all_columns(null_space))
    trusted = cholesky(gram[np.ix_(order, order)][None], ~aliased[None]) if aliased.any() else factors
    if (
        (residuals > negligible(aliased, null_space)).any()
        or _is_ill_conditioned(trusted, ~aliased[None])[0]
        or _is_ill_scaled(rows, squares * allowed)
    ):
        aliased, directions = _gram_schmidt(_triangle(rows, codes, order), negligible)
        null_space, basis = directions[aliased], over_all_columns(directions[~aliased]).T
    return Rank(
        np.isin(np.arange(d), order[~aliased]), np.vstack([absent, over_all_columns(null_space)]), basis
    )


def _gram_schmidt(columns: Array, negligible: Callable[[int, Array], Array]) -> tuple[Array, Array]:
    """Which columns are aliased, and for each the combination of columns that leaves its residual.

    The residuals that are not negligible have length one. An aliased column's own weight is one.
    """
    n_columns = columns.shape[1]
    aliased, directions = np.zeros(n_columns, dtype=bool), np.eye(n_columns)
    orthonormal = np.zeros(columns.T.shape)
    for k, residual in enumerate(columns.T.copy()):
        for _ in range(2):  # the second sweep removes what rounding left of the first
            loads = orthonormal[:k] @ residual
            residual -= loads @ orthonormal[:k]
            directions[k] -= loads @ directions[:k]
        length = np.linalg.norm(residual)
        aliased[k] = length**2 <= negligible(k, directions[k])
        if not aliased[k]:
            orthonormal[k] = residual / length
            directions[k] /= length
    return aliased, directions


def _triangle(rows: Rows, codes: Array, columns: Array) -> Array:
    """R in the QR factorisation of some columns, weighted, on the rows whose code is in the mask."""
    (triangles,) = rows.total(partial(_qr_pass, codes, columns), codes)
    return _stacked_triangle(triangles)


def _stacked_triangle(parts: list[Array]) -> Array:
    return np.asarray(np.linalg.qr(np.vstack(parts), mode="r"))


def _qr_pass(codes: Array, columns: Array, blocks: Iterator[Block]) -> tuple[list[Array]]:
    triangle = np.zeros((0, len(columns)))
    for block in blocks:
        inside = block.take(np.flatnonzero(codes[block.codes]))
        weighted = dense(inside.z[:, columns]) * np.sqrt(inside.weights)[:, None]
        triangle = _stacked_triangle([triangle, weighted])
    return ([triangle],)


def _squares_along(rows: Rows, codes: Array, directions: Array) -> Array:
    """The weighted sum of squares of the rows along each direction."""
    return rows.total(partial(_squares_pass, codes, directions), codes)[0]


def _squares_pass(codes: Array, directions: Array, blocks: Iterator[Block]) -> tuple[Array]:
    squares = np.zeros(len(directions))
    for block in blocks:
        squares += project(block.z, directions) ** 2 @ (block.weights * codes[block.codes])
    return (squares,)


def rebased(rows: Rows, basis: Array, scale: float = 1.0) -> Rows:
    """The rows with their design multiplied by ``basis``, whose columns then have about this ``scale``."""
    zero, one = np.zeros(basis.shape[1]), np.ones(basis.shape[1])
    max_abs = 5 * one * scale
    if plateau(rows):  # outliers stay far beyond that scale
        max_abs = np.max(rows.total(partial(_max_abs_pass, basis))[0], axis=0)
    return rows.mapped(
        partial(in_basis, basis), Columns(Coordinates(zero, None), zero, one * scale**2, max_abs)
    )


def _max_abs_pass(basis: Array, blocks: Iterator[Block]) -> tuple[list[Array]]:
    return ([np.abs(block.z @ basis).max(axis=0) for block in blocks],)


def conditioning_basis(rows: Rows, estimated: Array, order: Array | None = None) -> Array | None:
    """None, unless the ``estimated`` columns are nearly dependent over all the rows.

    The basis then replaces each by its standardised residual on those before it in ``order``.
    """
    everyone = np.ones(len(rows.totals.rows), dtype=bool)
    order = np.arange(rows.n_columns) if order is None else order
    order = order[estimated[order]]
    gram = pooled_gram(pilot_sample(rows), everyone)[np.ix_(order, order)]
    if cholesky(gram[None], np.ones((1, len(order)), dtype=bool)).pivots.min(initial=1) > _SUSPECT:
        return None
    basis = np.eye(rows.n_columns)
    basis[np.ix_(order, order)] = _inverse_triangle(
        _triangle(rows, everyone, order) / rows.totals.weight.sum() ** 0.5
    )
    return basis


def ridge_basis(rows: Rows, codes: Array, allowed: Array, ridge: Ridge) -> Array | None:
    """A ``Rank.basis`` for a stage whose ridge is too weak to keep nearly dependent columns apart, else None."""
    if ridge.metric.ndim > 1 or rows.n_columns > _MOST_FOR_RIDGE_BASIS:
        return None
    penalty = ridge.strength * ridge.metric
    squares = rows.totals.weight.sum() * rows.columns.mean_square
    if (penalty >= _ILL_CONDITIONED * squares)[penalty > 0].all():
        return None
    gram = pooled_gram(pilot_sample(rows), codes) + np.diag(penalty)
    if cholesky(gram[None], allowed[None]).pivots.min() > _SUSPECT:
        return None
    columns = np.flatnonzero(allowed)
    augmented = _stacked_triangle([_triangle(rows, codes, columns), np.diag(np.sqrt(penalty[columns]))])
    basis = np.zeros((len(allowed), len(columns)))
    basis[columns] = _inverse_triangle(augmented)
    return basis


def _inverse_triangle(triangle: Array) -> Array:
    """R^-1, once the rows of R have the signs that make its diagonal positive."""
    return solve_triangular(triangle * np.sign(np.diagonal(triangle))[:, None], np.eye(len(triangle)))


def tied_rank(likelihood: Likelihood, allowed: Array) -> Rank:
    """The rank of the stacked design of tied stages, in the problem's parameters."""
    gram = likelihood.collect_grams(np.array(stage_grams(likelihood.rows, likelihood.table >= 0)))
    factors = cholesky(gram, allowed[None], _ALIASED_IN_GRAM)
    aliased = factors.pivots[0] <= _ALIASED_IN_GRAM
    return Rank(allowed & ~aliased, dependencies(factors.lower[0], aliased))
