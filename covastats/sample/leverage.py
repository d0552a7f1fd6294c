"""Each cluster's share of the information, which is its leverage on the estimates.

Coordinates are whitened, so that a problem's information is I, and cluster g's share is a matrix A_g with
eigenvalues between 0 and 1. A *heavy* cluster's is formed and diagonalised. If the clusters are many, most shares
are small, and those of the *light* ones are only ever multiplied by a vector, a row at a time.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial, reduce
from typing import NamedTuple

import numpy as np
from scipy import sparse

from covastats.arrays import Array, Matrix
from covastats.limits import MAX_LEVERAGE_WORK
from covastats.linalg import add_grams, block_matrix, dense, nonzero, pairs, symmetrise
from covastats.rows import Block, Rows
from covastats.threads import row_slices

# Within this of 1, an eigenvalue is 1: the cluster alone determines that direction.
_SINGULAR = 1e-5
# Every cluster is heavy while they are so few, and diagonalising them takes about a second.
_FEW_CLUSTERS, _EXACT_WORK, _WORK_OF_A_CALL = 3000, 3e8, 5000
# Otherwise one is heavy above a trace in this range, which is higher for a wider problem.
_LEAST_TRACE, _MOST_TRACE = 0.02, 0.5
# A head's share is of its expected information, and its bread of the observed, so an eigenvalue could pass 1.
_MOST_IN_A_HEAD = 0.9
_SERIES_TOLERANCE = 1e-8
_ENTRIES_AT_ONCE = 2**18
# For a block: the vectors that it touches (a mask), their weighted residuals, and their probabilities.
Terms = Callable[[Block], tuple[Array, Array, Array]]


@dataclass(frozen=True, eq=False)
class Problem:
    """Stages that are estimated together: the vectors of each, the ``basis`` of their columns, and their bread.

    A head pools its vectors into branches, which ``sides`` gives.
    """

    stages: Sequence[slice]
    basis: Array | None
    bread: Array
    sides: Array | None = None

    @cached_property
    def vectors(self) -> slice:
        return slice(self.stages[0].start, self.stages[-1].stop)

    @cached_property
    def root(self) -> Array:
        """Coefficients by whitened coordinates: L, where the bread is L L'."""
        scale = nonzero(np.sqrt(np.maximum(np.diagonal(self.bread), 0)))
        values, axes = np.linalg.eigh(self.bread / np.outer(scale, scale))
        kept = values > 1e-14 * len(values)
        return scale[:, None] * axes[:, kept] * np.sqrt(values[kept])

    @cached_property
    def positive_bread(self) -> Array:
        """L L'. A head's own may have negative eigenvalues, which would hide a large share from its trace."""
        return self.root @ self.root.T

    def coefficients(self, stage: slice) -> slice:
        """Where a stage's coefficients are among the problem's."""
        d = len(self.bread) // (self.vectors.stop - self.vectors.start)
        return slice((stage.start - self.vectors.start) * d, (stage.stop - self.vectors.start) * d)


class Shares(NamedTuple):
    """A problem's heavy clusters: ``keys`` in order, ``copies``, and the eigenvalues and ``axes`` of their shares.

    ``parts`` is those clusters by coefficients: v'A_g v, with v the coefficient's whitened contrast.
    ``light_squares`` is the sum of its squares over the other clusters.
    """

    keys: Array
    copies: Array
    values: Array
    axes: Array
    parts: Array
    light_squares: Array

    @property
    def is_singular(self) -> Array:
        """Like ``values``: whether the cluster alone determines that direction."""
        if self.copies.sum() == 1 and not self.light_squares.any():
            return self.values > _SINGULAR  # even if a ridge has some share
        return self.values > 1 - _SINGULAR

    @property
    def inverse_roots(self) -> Array:
        """The eigenvalues of (I - A_g)^(-1/2), with zero where there is none."""
        return np.where(self.is_singular, 0.0, np.maximum(1 - self.values, _SINGULAR) ** -0.5)


@dataclass(frozen=True, eq=False)
class Information:
    """The information in some ``rows`` of so many clusters, on the coefficients of independent ``problems``.

    If the rows have no clusters, each observation is one, and ``n_clusters`` counts the rows.
    """

    rows: Rows
    terms: Terms
    problems: Sequence[Problem]
    n_clusters: int

    @cached_property
    def _units(self) -> Rows:
        return self.rows.by_cluster()

    @cached_property
    def _ranks(self) -> Array:
        return np.array([problem.root.shape[1] for problem in self.problems], dtype=float)

    @property
    def is_affordable(self) -> bool:
        """Whether the heavy clusters, of which a problem has at most twice its rank, can be diagonalised."""
        return np.minimum(self.n_clusters, self._ranks / _MOST_TRACE) @ self._ranks**3 <= MAX_LEVERAGE_WORK

    @cached_property
    def shares(self) -> list[Shares]:
        """For each problem; a pass. If it is not affordable, every cluster counts as light."""
        work = self.n_clusters * np.sum(self._ranks**3 + _WORK_OF_A_CALL)
        if self.n_clusters <= _FEW_CLUSTERS and work <= _EXACT_WORK:
            least = 0.0
        else:
            least = np.clip(np.sum(self._ranks**4) / _EXACT_WORK, _LEAST_TRACE, _MOST_TRACE)
        least = least if self.is_affordable else np.inf
        (found,) = self._units.total(partial(_share_pass, self.terms, self.problems, least))
        return [_joined([shares[p] for shares in found]) for p in range(len(self.problems))]

    def unseen(self) -> list[Array]:
        """For each problem, the model's covariance along the directions that one cluster alone determines."""
        directions = (
            shares.axes.swapaxes(1, 2)[shares.is_singular] @ problem.root.T
            for problem, shares in zip(self.problems, self.shares, strict=True)
        )
        return [each.T @ each for each in directions]

    def influences(self, work: Callable[[Iterator[Array]], tuple[Array, ...]]) -> tuple[Array, ...]:
        """A pass over tables of clusters by coefficients: L (I - A_g)^(-1/2) L' times each one's score."""
        each = partial(_influence_pass, self.terms, self.problems, self.shares, work)
        return self._units.total(each)


def _as_units(block: Block) -> Block:
    """Rows with ``groups``, in which ``counts`` says how often each one's whole cluster occurs."""
    if block.groups is not None:
        return replace(block, counts=None)
    weights = block.weights if block.counts is None else block.weights / block.counts
    return replace(block, weights=weights, groups=block.ids)


def _joined(parts: Sequence[Shares]) -> Shares:
    *heavy, light_squares = zip(*parts, strict=True)
    keys, copies, values, axes, own = map(np.concatenate, heavy)
    order = np.argsort(keys)
    return Shares(
        keys[order], copies[order], values[order], axes[order], own[order], np.sum(light_squares, axis=0)
    )


@dataclass(frozen=True, eq=False)
class _StageRows:
    """The rows that a stage sees, in a block of whole clusters. ``cluster`` numbers those from 0, in order.

    A row's information is W times z z', with W = w (diag p - p p'); in a head, diag p gives way to p p' / P for each
    branch of probability P. ``own`` places the stage's coefficients.
    """

    own: slice
    sides: Array | None
    z: Matrix
    weights: Array
    prob: Array
    residuals: Array
    cluster: Array
    n_clusters: int

    def sums(self, weights: Array, values: Matrix, rows: slice = slice(None)) -> Array:
        """Clusters by columns: the weighted sums of some rows' values."""
        n = len(weights)
        summing = sparse.csc_array((weights, self.cluster[rows], np.arange(n + 1)), (self.n_clusters, n))
        return dense(summing @ values)

    def scores(self, residuals: Array) -> Array:
        """Clusters by coefficients, from vectors by rows."""
        return np.hstack([self.sums(each, self.z) for each in residuals])

    def times_weights(self, logits: Array, rows: slice = slice(None)) -> Array:
        """W times an array that is vectors by rows by anything."""
        prob, weights = self.prob[:, rows, None], self.weights[rows, None]
        if len(prob) == 1:
            return logits * (weights * prob * (1 - prob))
        mean = np.sum(prob * logits, axis=0)
        if self.sides is not None:
            same = 1.0 * (self.sides[:, None] == self.sides)
            logits = np.tensordot(same, prob * logits, 1) / nonzero(np.tensordot(same, prob, 1))
        return (logits - mean) * (weights * prob)

    def times_information(self, directions: Array) -> Array:
        """Each cluster's information times its own row of ``directions``."""
        by_row = directions[self.cluster].reshape(len(self.cluster), len(self.prob), -1)
        logits = np.vecdot(by_row, dense(self.z)[:, None]).T
        return self.scores(self.times_weights(logits[..., None])[..., 0])

    def add_parts(self, bread: Array, traces: Array, parts: Array) -> None:
        """Add to the trace of each cluster's share, and to its ``parts``."""
        n_vectors, d = len(self.prob), self.z.shape[1]
        by_vector = bread[self.own].reshape(n_vectors, d, -1)
        for rows in row_slices(len(self.cluster), max(_ENTRIES_AT_ONCE // by_vector[:, 0].size, 16)):
            z = dense(self.z[rows])
            logits = z @ by_vector
            weighted = self.times_weights(logits, rows)
            own = weighted[..., self.own].reshape(n_vectors, len(z), n_vectors, d)
            traces += np.bincount(self.cluster[rows], np.einsum("vnvd,nd->n", own, z), self.n_clusters)
            parts += self.sums(np.ones(len(z)), np.einsum("vnc,vnc->nc", logits, weighted), rows)

    def informations(self, clusters: Array) -> Array:
        """Those of some clusters, on the stage's coefficients."""
        n_vectors, d = len(self.prob), self.z.shape[1]
        first, second = pairs(n_vectors)
        grams = np.zeros((len(clusters), len(first), d, d))
        starts, stops = np.searchsorted(self.cluster, [clusters, clusters + 1])
        size = max(_ENTRIES_AT_ONCE // n_vectors**2, 256)
        for at in range(starts[0], stops[-1], size):
            rows = slice(at, at + size)
            unit = np.broadcast_to(np.eye(n_vectors)[:, None], (*self.prob[:, rows].shape, n_vectors))
            z, curvatures = self.z[rows], self.times_weights(unit, rows)[first, :, second]
            bounds = np.clip([starts - at, stops - at], 0, size).T.tolist()
            for own, (start, stop) in zip(grams, bounds, strict=True):
                if start < stop:
                    weights = np.ascontiguousarray(curvatures[:, start:stop])
                    add_grams(z[start:stop], weights, np.arange(len(first)), own)
        symmetrise(grams.reshape(-1, d, d))
        return np.array([block_matrix(own, n_vectors) for own in grams]) if n_vectors > 1 else grams[:, 0]


def _whole_clusters(blocks: Iterator[Block]) -> Iterator[Block]:
    """The blocks, joined where a cluster runs on from one to the next."""
    waiting: list[Block] = []
    for block in map(_as_units, blocks):
        groups = block.groups
        assert groups is not None
        if waiting and groups[0] == waiting[-1].groups[-1]:  # type: ignore[index]
            n_running_on = int(np.argmax(groups != groups[0])) or len(groups)
            waiting.append(block.take(slice(n_running_on)))
            if not len((block := block.take(slice(n_running_on, None))).codes):
                continue
        if waiting:
            yield Block.join(waiting)
        waiting = [block]
    if waiting:
        yield Block.join(waiting)


def _by_problem(
    terms: Terms, problems: Sequence[Problem], block: Block
) -> tuple[Array, Array, Iterator[list[_StageRows]]]:
    """The keys and copies of a block's clusters, and each problem's rows by stage."""
    assert block.groups is not None
    is_first = np.append(True, block.groups[1:] != block.groups[:-1])
    keys, cluster = block.groups[is_first], np.cumsum(is_first) - 1
    copies = np.ones(len(keys)) if block.counts is None else block.counts
    touched, residuals, prob = terms(block)
    place = np.cumsum(touched) - 1

    def rows_of(problem: Problem, stage: slice) -> _StageRows:
        vectors = slice(place[stage.start], place[stage.stop - 1] + 1)
        seen = np.flatnonzero(prob[vectors].any(axis=0) | residuals[vectors].any(axis=0))
        z = block.z[seen] if problem.basis is None else block.z[seen] @ problem.basis
        by_row = block.weights[seen], prob[vectors, seen], residuals[vectors, seen], cluster[seen]
        return _StageRows(problem.coefficients(stage), problem.sides, z, *by_row, len(keys))

    return (
        keys,
        copies,
        ([rows_of(each, stage) for stage in each.stages if touched[stage.start]] for each in problems),
    )


def _share_pass(
    terms: Terms, problems: Sequence[Problem], least_trace: float, blocks: Iterator[Block]
) -> tuple[list[list[Shares]]]:
    found = []
    for block in _whole_clusters(blocks):
        keys, copies, by_problem = _by_problem(terms, problems, block)
        found.append(list(map(partial(_shares, keys, copies, least_trace), problems, by_problem)))
    return (found,)


def _shares(
    keys: Array, copies: Array, least_trace: float, problem: Problem, stages: Sequence[_StageRows]
) -> Shares:
    root = problem.root
    traces, parts = np.zeros(len(keys)), np.zeros((len(keys), len(root)))
    for stage in stages:
        if least_trace:
            stage.add_parts(problem.positive_bread, traces, parts)
        else:
            traces[stage.cluster] = 1.0
    heavy = np.flatnonzero(traces > least_trace)
    matrices = np.zeros((len(heavy), root.shape[1], root.shape[1]))
    for stage in stages if len(heavy) else ():
        matrices += root[stage.own].T @ stage.informations(heavy) @ root[stage.own]
    values, axes = np.linalg.eigh(matrices)
    parts[heavy] = 0.0
    own = np.vecdot(root @ matrices, root)
    values = np.clip(values, 0, 1 if problem.sides is None else _MOST_IN_A_HEAD)
    return Shares(keys[heavy], copies[heavy], values, axes, own, copies @ np.square(parts, out=parts))


def _influence_pass(
    terms: Terms,
    problems: Sequence[Problem],
    shares: Sequence[Shares],
    work: Callable[[Iterator[Array]], tuple[Array, ...]],
    blocks: Iterator[Block],
) -> tuple[Array, ...]:
    def table(block: Block) -> Array:
        keys, copies, by_problem = _by_problem(terms, problems, block)
        found = np.hstack(list(map(partial(_influences, keys), problems, shares, by_problem)))
        return found if block.counts is None else found * np.sqrt(copies)[:, None]

    return work(map(table, _whole_clusters(blocks)))


def _influences(keys: Array, problem: Problem, shares: Shares, stages: Sequence[_StageRows]) -> Array:
    root = problem.root
    scores = np.zeros((len(keys), root.shape[1]))
    for stage in stages:
        scores += stage.scores(stage.residuals) @ root[stage.own]
    _, heavy, places = np.intersect1d(keys, shares.keys, assume_unique=True, return_indices=True)
    along_axes = (scores[heavy, None] @ shares.axes[places]) * shares.inverse_roots[places, None]
    scores[heavy] = 0.0
    # For the light clusters, (I - A)^(-1/2) = I + A / 2 + 3 A^2 / 8 + ...
    term, order, size = scores, 0, np.linalg.norm(scores)
    while np.linalg.norm(term) > _SERIES_TOLERANCE * size:
        order += 1
        products = (stage.times_information(term @ root[stage.own].T) @ root[stage.own] for stage in stages)
        term = reduce(np.add, products) * (1 - 0.5 / order)
        scores += term
    scores[heavy] = np.vecdot(shares.axes[places], along_axes)
    return scores @ root.T
