"""Covariances for clustered rows, and their degrees of freedom.

With A_g a cluster's share of the information and v a whitened contrast, the estimated variance is a sum of squares
over the clusters. Under the model its moments come from the matrix B, with v_g = v or (I - A_g)^(-1/2) v and

    B_gh = [g = h] v_g' A_g v_g - (A_g v_g)' (A_h v_h).

Satterthwaite's degrees of freedom are tr(B)^2 / |B|^2. Those of a joint test match the total variance of a Wishart
law in the same way (HTZ; Pustejovsky and Tipton 2018).
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import ClassVar, NamedTuple

import numpy as np

from covastats.arrays import Array
from covastats.errors import TooLargeError
from covastats.linalg import check_matrices, nonzero
from covastats.sample.leverage import Information, Problem, Shares
from covastats.sample.sandwich import Robust, small_sample_factor, unit_meats
from covastats.sample.variance import DegreesOfFreedom, Equations
from covastats.threads import row_slices

# Multiplications for one set of contrasts, which limit how many clusters are treated exactly.
_WORK = 2e9
# For a quick answer: at most so many, and only those with a share of this much in some direction.
_QUICK_CLUSTERS, _QUICK_SHARE = 32, 0.02
_ENTRIES_AT_ONCE = 2**17


class _FewUnits(Robust):
    """A sandwich that allows for its units being few. If it ``is_adjusted``, their scores are corrected too."""

    is_adjusted: ClassVar[bool] = True

    def covariances(self, equations: Equations) -> list[Array]:
        if not self.is_adjusted:
            return super().covariances(equations)
        information, sizes = equations.information, np.multiply(equations.sizes, equations.rows.n_columns)
        check_matrices(max(sizes), "A robust covariance", len(sizes))
        if not information.is_affordable:
            raise TooLargeError(
                f"{self.name} errors for {max(len(each.bread) for each in information.problems):,} coefficients at "
                f"once would take many minutes. Use cov_type={'cluster' if self.uses_clusters else 'HC0'!r}."
            )
        return list(information.influences(partial(_sums_of_squares, sizes)))

    def unseen(self, equations: Equations) -> list[Array] | None:
        unseen = equations.information.unseen()
        return unseen if any(map(np.any, unseen)) else None

    def degrees_of_freedom(self, equations: Equations) -> DegreesOfFreedom:
        most = np.full(len(equations.bases), equations.information.n_clusters - 1.0)
        return Satterthwaite(most, equations.information, self.is_adjusted)

    @property
    def label(self) -> str:
        clusters = (
            f" ({self.sampling.n_clusters:,} of {self.sampling.cluster_name})" if self.uses_clusters else ""
        )
        return self.name + clusters

    @property
    def description(self) -> str:
        return (
            f"{'cluster-' * self.uses_clusters}robust ({self.name}), with Satterthwaite's degrees of freedom"
        )


class LeverageAdjusted(_FewUnits):
    """HC2, which is CR2 with each observation as a cluster."""

    name = "HC2"


class BiasReduced(_FewUnits):
    """CR2: each cluster's score is multiplied by (I - A_g)^(-1/2), which undoes the fit's pull toward it."""

    name = "CR2"
    uses_clusters = True


class Clustered(_FewUnits):
    """CR1: the scores of the G clusters are left as they are, and the meat has the factor G / (G - 1)."""

    name = "cluster"
    uses_clusters = True
    is_adjusted = False

    def meats(self, equations: Equations) -> list[Array]:
        factor = small_sample_factor(equations.information.n_clusters)
        return [meat * factor for meat in unit_meats(equations.rows.by_cluster(), equations)]

    @property
    def description(self) -> str:
        return super().description.replace(f"({self.name})", "(CR1)")


def _sums_of_squares(sizes: Array, tables: Iterator[Array]) -> tuple[Array, ...]:
    sums = tuple(np.zeros((size, size)) for size in sizes)
    for table in tables:
        for total, own in zip(sums, np.split(table, np.cumsum(sizes)[:-1], axis=1), strict=True):
            total += own.T @ own
    return sums


class _Part(NamedTuple):
    """A problem's exact clusters, as in ``Shares``, with the ``factors`` that give v_g along each axis.

    ``concentration`` stands for the rest: for each coefficient, the sum of the squares of their parts over the square
    of their sum.
    """

    keys: Array
    copies: Array
    values: Array
    factors: Array
    axes: Array
    concentration: Array


@dataclass(frozen=True, eq=False)
class Satterthwaite(DegreesOfFreedom):
    """Each contrast has its own. They are exact if the clusters are all heavy, and few enough.

    Each of the other clusters adds only to the diagonal of B, which is right to within a share of 1 / G.
    """

    information: Information
    is_adjusted: bool
    _parts: dict[tuple[int, int, float], _Part] = field(default_factory=dict)

    by_contrast = True

    def of_sets(self, gradients: Array, vectors: Array, *, quick: bool = False) -> Array:
        n_sets, q = gradients.shape[:2]
        contrasts = dict(self._contrasts(gradients, vectors))
        if not contrasts:
            return np.full(n_sets, np.inf)
        if q > 1:
            contrasts = self._orthonormal(contrasts)
        rank = sum(self.information.problems[p].root.shape[1] for p in contrasts)
        work = _WORK / (q**2 * max(rank, 1))
        n_exact = 2 ** int(np.log2(max(np.sqrt(work), work / max(rank, 1) if q == 1 else 1)))
        limits = (min(n_exact, _QUICK_CLUSTERS), _QUICK_SHARE) if quick else (n_exact, 0.0)
        parts = [self._part(p, *limits) for p in contrasts]
        problems = [self.information.problems[p] for p in contrasts]
        keys = np.unique(np.concatenate([part.keys for part in parts]))
        size = max(_ENTRIES_AT_ONCE // (q**2 * max(len(keys), 1) * max(rank, 1)), 1)
        return np.concatenate(
            [
                _wishart_df(keys, problems, parts, [each[sets] for each in contrasts.values()])
                for sets in row_slices(n_sets, size)
            ]
        )

    def _contrasts(self, gradients: Array, vectors: Array) -> Iterator[tuple[int, Array]]:
        """Each problem that the gradients touch, with their parts on its coefficients, in its basis."""
        for p, problem in enumerate(self.information.problems):
            start, stop = problem.vectors.start, problem.vectors.stop
            inside = np.flatnonzero((start <= vectors) & (vectors < stop))
            if len(inside):
                own = np.zeros((*gradients.shape[:2], stop - start, gradients.shape[3]))
                own[:, :, vectors[inside] - start] = gradients[:, :, inside]
                yield p, (own if problem.basis is None else own @ problem.basis).reshape(*own.shape[:2], -1)

    def _orthonormal(self, contrasts: dict[int, Array]) -> dict[int, Array]:
        """Combinations that test the same, and keep their digits where the columns are nearly dependent."""
        whitened = [each @ self.information.problems[p].root for p, each in contrasts.items()]
        triangle = np.asarray(np.linalg.qr(np.concatenate(whitened, axis=2).mT, mode="r"))
        turn = np.linalg.pinv(triangle.mT)
        return (
            {p: turn @ each for p, each in contrasts.items()} if turn.shape[1] == turn.shape[2] else contrasts
        )

    def _part(self, p: int, n_exact: int, least: float) -> _Part:
        if (key := (p, n_exact, least)) not in self._parts:
            shares = self.information.shares[p]
            largest = shares.values.max(axis=1, initial=0)
            exact = (np.argsort(np.argsort(-largest, kind="stable")) < n_exact) & (largest >= least)
            self._parts[key] = self._with_exact(self.information.problems[p], shares, exact)
        return self._parts[key]

    def _with_exact(self, problem: Problem, shares: Shares, exact: Array) -> _Part:
        squares = shares.light_squares + shares.copies[~exact] @ shares.parts[~exact] ** 2
        rest = np.diagonal(problem.bread) - shares.copies[exact] @ shares.parts[exact]
        factors = shares.inverse_roots if self.is_adjusted else ~shares.is_singular
        concentration = np.minimum(squares / nonzero(rest**2), 1)
        return _Part(
            shares.keys[exact],
            shares.copies[exact],
            shares.values[exact],
            factors[exact],
            shares.axes[exact],
            concentration,
        )


def _wishart_df(
    keys: Array, problems: Sequence[Problem], parts: Sequence[_Part], contrasts: Sequence[Array]
) -> Array:
    """For each set of q contrasts: q (q + 1) over the total variance of their estimated covariance, scaled to I."""
    n_sets, q = contrasts[0].shape[:2]
    own, rest = np.zeros((n_sets, len(keys), q, q)), np.zeros((n_sets, q, q))
    copies = np.ones((len(keys), 1, 1))
    pulls, concentration, loading = [], np.zeros(n_sets), np.zeros(n_sets)
    for problem, part, contrast in zip(problems, parts, contrasts, strict=True):
        whitened, places = contrast @ problem.root, np.searchsorted(keys, part.keys)
        n_exact, rank = part.values.shape
        copies[places, 0, 0] = part.copies
        along = (whitened.reshape(n_sets * q, rank) @ part.axes).reshape(n_exact, n_sets, q, rank)
        values, adjusted = part.values[:, None, None], along * part.factors[:, None, None]
        own[:, places] += _squares(adjusted * np.sqrt(values)).swapaxes(0, 1)
        pull = np.zeros((n_sets, len(keys), q, rank))
        pulled = (adjusted * values).reshape(n_exact, n_sets * q, rank) @ part.axes.mT
        pull[:, places] = pulled.reshape(along.shape).swapaxes(0, 1)
        pulls.append(pull)
        if part.concentration.any():
            rest += _squares(whitened) - np.tensordot(part.copies, _squares(along * np.sqrt(values)), 1)
            loadings = np.sum(contrast**2, axis=1) * np.diagonal(problem.bread)
            concentration, loading = (
                concentration + loadings @ part.concentration,
                loading + loadings.sum(axis=1),
            )
    pull = np.concatenate(pulls, axis=3)
    cross = _squares(pull)
    expected = np.sum(copies * (own - cross), axis=1) + rest
    sizes, axes = np.linalg.eigh(expected) if q > 1 else (expected[:, 0], np.ones_like(expected))
    is_regular = sizes[:, 0] > 1e-12 * sizes[:, -1]
    turn = axes / np.sqrt(np.where(is_regular[:, None], sizes, 1.0))[:, None]
    # Products of matrices of order one are slow.
    times = np.multiply if q == 1 else np.matmul
    own, cross = (times(times(turn.mT[:, None], each), turn[:, None]) for each in (own, cross))
    rest = times(times(turn.mT, rest), turn)
    variance = _moment(own, own - 2 * cross) @ copies.ravel()
    variance += _cross_moment(times(turn.mT[:, None] * np.sqrt(copies), pull))
    variance += _moment(rest, rest) * concentration / nonzero(loading)
    with np.errstate(divide="ignore"):
        return np.where(is_regular, q * (q + 1) / np.maximum(variance, 0), np.nan)


def _squares(rows: Array) -> Array:
    """X X', over the last two axes."""
    return np.vecdot(rows, rows)[..., None] if rows.shape[-2] == 1 else rows @ rows.mT


def _moment(first: Array, second: Array) -> Array:
    """tr(X Y) + tr(X) tr(Y), for symmetric matrices."""
    return np.sum(first * second, axis=(-2, -1)) + np.linalg.trace(first) * np.linalg.trace(second)


def _cross_moment(pull: Array) -> Array:
    """Over all pairs of clusters, tr(Q Q) + tr(Q)^2 with Q = U_g U_h'. It is summed along the longer axis first."""
    n_sets, n_clusters, q, rank = pull.shape
    by_cluster = n_clusters <= rank
    n = min(n_clusters, rank)
    flat = (pull if by_cluster else pull.swapaxes(1, 3)).reshape(n_sets, n * q, max(n_clusters, rank))
    products = (flat @ flat.mT).reshape(n_sets, n, q, n, q)
    swapped = np.einsum("misjt,mitjs->m", products, products)
    if q == 1:
        return 2 * swapped
    traces = np.einsum("misjs->mij", products) if by_cluster else products
    return swapped + np.sum(traces.reshape(n_sets, -1) ** 2, axis=1)
