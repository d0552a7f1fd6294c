"""Wald tests: (L b - value)' (L V L')^-1 (L b - value), over the coefficients of some stages.

Restrictions that repeat others, or that shared slopes make true, are not counted.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import block_diag, qr, solve_triangular

from covastats.arrays import Array
from covastats.errors import CovastatsError, NotAvailableError
from covastats.inference.covariance import Covariance
from covastats.inference.fit import Fit, Training, sizes
from covastats.inference.hypotheses.outcome import WALD, ChiSquare
from covastats.inference.hypotheses.units import fitted_problems
from covastats.linalg import cholesky

# Between directions of length one, in units of each column's size, a smaller product is rounding.
ORTHOGONAL = 1e-7
_REDUNDANT = 1e-10
_SINGULAR = 1e-12


class UntestableError(NotAvailableError):
    """A hypothesis has no Wald statistic, for a short ``reason``."""

    def __init__(self, reason: str, df: int, advice: str) -> None:
        super().__init__(f"There is no Wald test of {df} restrictions here: {reason}. {advice}")
        self.reason, self.df = reason, df


@dataclass(frozen=True, eq=False)
class Wald:
    """Tests on the coefficients of the ``stages``, end to end. With shared slopes, these must be all the stages."""

    fit: Fit
    covariance: Covariance
    training: Training | None
    stages: Sequence[int]

    @cached_property
    def vectors(self) -> Array:
        """The positions of the stages' vectors among the fit's."""
        return np.flatnonzero(np.isin(self.fit.stage_of_vector, self.stages))

    @cached_property
    def scale(self) -> Array:
        """The size of each coefficient's column."""
        return np.tile(sizes(self.fit.columns.max_abs), len(self.vectors))

    @cached_property
    def null_space(self) -> Array:
        """Directions that change no logit on the training rows."""
        fits = [self.fit.solution.fits[s] for s in self.stages]
        if self.fit.problem.shared is None or not self.fit.solution.aliased_stages:
            return block_diag(*(np.kron(np.eye(len(each.coef)), each.null_space) for each in fits))
        if self.training is None:
            raise NotAvailableError(
                "With shared slopes and aliasing, this test needs the rows of the fit: cs.load(path, data=table)."
            )
        (problem,) = fitted_problems(self.fit, self.training.rows)
        return problem.rank.null_space[:, problem.parameters]

    @cached_property
    def _infinite_directions(self) -> Array:
        """Directions along which maximum likelihood runs off, each within one stage."""
        fits = [self.fit.solution.fits[s] for s in self.stages]
        return block_diag(
            *(
                (each.coef[:0] if each.infinite_directions is None else each.infinite_directions).reshape(
                    -1, each.coef.size
                )
                for each in fits
            )
        )

    def test(self, restrictions: Array, value: Array | float = 0.0, *, estimable_part: bool) -> ChiSquare:
        """Test restrictions on the raw coefficients.

        With ``estimable_part``, only their combinations that do not depend on aliased coefficients count.
        """
        rows, values = _independent(self._folded(restrictions), np.broadcast_to(value, len(restrictions)))
        coordinates = self.fit.columns.coordinates
        if coordinates.intercept is not None:
            by_vector = rows.reshape(len(rows), len(self.vectors), len(coordinates.centre))
            shift = by_vector[..., [coordinates.intercept]] * (coordinates.centre / coordinates.level)
            rows = (by_vector - shift).reshape(rows.shape)
        return self.test_working(rows, values, estimable_part=estimable_part)

    def test_working(self, rows: Array, values: Array, *, estimable_part: bool = False) -> ChiSquare:
        """Test independent restrictions on the working coefficients."""
        used = np.flatnonzero(rows.any(axis=0))
        # Orthonormal restrictions say the same, and their covariance keeps its digits.
        basis, triangle = np.linalg.qr((rows[:, used] / self.scale[used]).T)
        values = solve_triangular(triangle, values, trans="T")
        if estimable_part and len(self.null_space) and len(rows):
            turn, loads, _ = np.linalg.svd((self._unit_rows(self.null_space)[:, used] @ basis).T)
            kept = turn[:, np.count_nonzero(loads > ORTHOGONAL) :]
            basis, values = basis @ kept, values @ kept
        if not (df := len(values)):
            return ChiSquare(0.0, 0, WALD)
        self._check(basis, used)
        rows = np.zeros((df, len(self.scale)))
        rows[:, used] = basis.T * self.scale[used]
        gap = rows @ self.fit.solution.coef[self.vectors].ravel() - values
        matrix, gap = self._covariance(rows, gap)
        lower, pivots = cholesky(matrix[None], np.ones((1, df), bool), _SINGULAR)
        if not pivots.min() > _SINGULAR:
            raise UntestableError(
                "singular covariance",
                df,
                "A stage may have too few clusters, or columns may be almost collinear. "
                "Test fewer restrictions, or centre the variables.",
            )
        statistic = float(np.sum(solve_triangular(lower[0], gap, lower=True) ** 2))
        return ChiSquare.wald(statistic, df, self.fit.sample.n_clusters)

    def _check(self, basis: Array, used: Array) -> None:
        df, n_clusters = basis.shape[1], self.fit.sample.n_clusters
        if (np.abs(self._unit_rows(self._infinite_directions)[:, used] @ basis) > ORTHOGONAL).any():
            raise UntestableError(
                "infinite coefficient", df, 'Fit with method="auto", which keeps them finite.'
            )
        if n_clusters is not None and df >= n_clusters:
            raise UntestableError(
                "too few clusters", df, f"{n_clusters} clusters can support at most {n_clusters - 1}."
            )

    def _unit_rows(self, directions: Array) -> Array:
        scaled = directions * self.scale
        return scaled / sizes(np.linalg.norm(scaled, axis=1, keepdims=True))

    def _folded(self, restrictions: Array) -> Array:
        """The restrictions, with all the weight of a shared slope on its copy in the first stage."""
        if (shared := self.fit.problem.shared) is None:
            return restrictions
        folded = restrictions.reshape(len(restrictions), len(self.vectors), len(shared)).copy()
        sums, bound = folded.sum(axis=1), np.abs(folded).sum(axis=1)
        folded[..., shared] = 0.0
        folded[:, 0, shared] = np.where(np.abs(sums) > _REDUNDANT * bound, sums, 0.0)[:, shared]
        return folded.reshape(restrictions.shape)

    def _covariance(self, rows: Array, gap: Array) -> tuple[Array, Array]:
        """The covariance of some combinations of the restrictions, and the same combinations of their ``gap``.

        Within one stage, it is the covariance behind that stage's errors.
        """
        by_vector = rows.reshape(len(rows), len(self.vectors), -1)
        stage_of = self.fit.stage_of_vector[self.vectors]
        stages = np.unique(stage_of[by_vector.any(axis=(0, 2))])
        if len(stages) > 1 and (joint := self.covariance.joint) is not None:
            everywhere = np.zeros((len(rows), *self.fit.solution.coef.shape))
            everywhere[:, self.vectors] = by_vector
            parts = [(joint, everywhere)]
        else:
            parts = [(self.covariance.blocks[s], by_vector[:, stage_of == s]) for s in stages]
        turned = [covariance.times_factor(own.reshape(len(rows), -1)) for covariance, own in parts]
        if any(basis is not None for covariance, _ in parts for basis in covariance.bases):
            # The factor has made the restrictions nearly dependent, as the columns were.
            orthonormal, triangle = np.linalg.qr(np.hstack(turned).T)
            gap = solve_triangular(triangle, gap, trans="T")
            turned = np.split(orthonormal.T, np.cumsum([each.shape[1] for each in turned])[:-1], axis=1)
        matrix = np.zeros((len(rows), len(rows)))
        for (covariance, _), own in zip(parts, turned, strict=True):
            used = np.flatnonzero(own.any(axis=0))
            matrix += own[:, used] @ covariance.core[np.ix_(used, used)] @ own[:, used].T
        return matrix, gap


def _independent(rows: Array, values: Array) -> tuple[Array, Array]:
    """Restrictions without those that follow from the others."""
    scaled = rows[:, rows.any(axis=0)]
    scaled = scaled / np.abs(scaled).max(axis=0, initial=0)
    length = sizes(np.linalg.norm(scaled, axis=1))
    triangle, order = qr(scaled.T / length, mode="r", pivoting=True)
    rank = np.count_nonzero(np.abs(np.diagonal(triangle)) > _REDUNDANT)
    given = (values / length)[order]
    implied = given[:rank] @ solve_triangular(triangle[:rank, :rank], triangle[:rank, rank:])
    if (np.abs(implied - given[rank:]) > 1e-8 * np.abs(given).max(initial=0)).any():
        raise CovastatsError(
            "The restrictions contradict each other, or ask a shared slope to differ between stages."
        )
    kept = np.sort(order[:rank])
    return rows[kept], values[kept]
