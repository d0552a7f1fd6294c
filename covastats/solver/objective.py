"""What the optimiser climbs: a likelihood, less any quadratic penalties."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from covastats.arrays import Array
from covastats.limits import MAX_JOINT_PARAMETERS
from covastats.rows import pilot_sample
from covastats.solver.likelihood import Evaluation, Likelihood
from covastats.solver.spread import Preconditioner, as_matrix


@dataclass(frozen=True, eq=False)
class Ridge:
    """strength / 2 times the sum, over a stage's vectors b, of (b - centre)' metric (b - centre).

    ``metric`` is a matrix over the design's columns, or its diagonal. ``strength`` is one number or
    one for each problem. A multinomial stage is penalised on all of its vectors, reference included,
    shifted to sum to zero, so that no branch is special.
    """

    metric: Array
    strength: Array | float
    centre: Array | float = 0.0

    @property
    def matrix(self) -> Array:
        """The metric as a matrix."""
        return as_matrix(self.metric)

    def gradient(self, likelihood: Likelihood, theta: Array) -> Array:
        """The penalty's gradient."""
        if likelihood.ties is not None:
            return (theta - self.centre) @ self.hessian(likelihood) * self.strength
        vectors = likelihood.expand(theta - self.centre)
        if _is_multinomial(likelihood):
            vectors = vectors - vectors.sum(axis=1, keepdims=True) / len(likelihood.branching.vectors)
        pulled = vectors * self.metric if self.metric.ndim == 1 else vectors @ self.metric
        return pulled.reshape(theta.shape) * np.reshape(self.strength, (-1, 1))

    def hessian(self, likelihood: Likelihood) -> Array:
        """One problem's Hessian at unit strength."""
        if likelihood.ties is not None:
            return np.diag(np.diagonal(self.matrix)[likelihood.column_of_parameter])
        if likelihood.branching.n_free == 1:
            return self.matrix
        coupling = np.eye(likelihood.branching.n_free)
        if _is_multinomial(likelihood):
            coupling -= 1 / len(likelihood.branching.vectors)
        return np.kron(coupling, self.matrix)

    def part(self, problems: Array | list[int]) -> "Ridge":
        """The penalty of some of the problems."""
        strength, centre = (
            x[problems] if isinstance(x, np.ndarray) else x for x in (self.strength, self.centre)
        )
        return Ridge(self.metric, strength, centre)


def _is_multinomial(likelihood: Likelihood) -> bool:
    return likelihood.branching.reference == 0


@dataclass(frozen=True, eq=False)
class Penalised:
    """The log-likelihood less the ``ridges``. The first of them is the one that shapes the rough curvature.

    ``known_preconditioner`` saves computing ``spread`` again, for the same rows and metric.
    """

    likelihood: Likelihood
    ridges: tuple[Ridge, ...] = ()
    known_preconditioner: Preconditioner | None = None
    curvature_is_exact: bool = field(default=True, init=False)

    @cached_property
    def max_abs(self) -> Array:
        """The largest size of each parameter's column."""
        return self.likelihood.rows.columns.max_abs[self.likelihood.column_of_parameter]

    @cached_property
    def curvature_cost(self) -> float:
        """The time of a pass with curvature, in plain passes, from counts of operations fitted to timings."""
        likelihood = self.likelihood
        if likelihood.ties is not None:
            return 1.0
        if likelihood.shape[1] > MAX_JOINT_PARAMETERS:
            return np.inf
        rows, (n_problems, p), n_free = likelihood.rows, likelihood.shape, likelihood.branching.n_free
        n = ((likelihood.table >= 0) @ rows.totals.rows).sum() * n_free
        entries = rows.entries_per_row
        slowness = 1 if entries > 0.5 * rows.n_columns else 12
        plain = n * (8 * slowness * entries + 300) + 6e6
        return float(
            1 + (n * slowness * (entries + 8) * entries * (n_free + 1) / 2 + n_problems * p**3) / plain
        )

    def part(self, problems: Array | list[int]) -> "Penalised":
        """Some of the problems."""
        return Penalised(self.likelihood.part(problems), tuple(ridge.part(problems) for ridge in self.ridges))

    def penalty(self, theta: Array) -> Array:
        """What the ridges take from each problem's log-likelihood."""
        terms = (
            np.vecdot(theta - ridge.centre, ridge.gradient(self.likelihood, theta)) for ridge in self.ridges
        )
        return sum(terms, np.zeros(len(theta))) / 2

    def evaluate(self, theta: Array, active: Array, curved: Array) -> Evaluation:
        """See ``Likelihood.evaluate``."""
        value, gradient, working_weight, curvature = self.likelihood.evaluate(theta, active, curved)
        for ridge in self.ridges:
            pull = ridge.gradient(self.likelihood, theta)
            value -= np.vecdot(theta - ridge.centre, pull) / 2
            gradient -= pull
            if curved.any():
                strength = np.broadcast_to(ridge.strength, curved.shape)[curved]
                curvature += strength[:, None, None] * ridge.hessian(self.likelihood)
        return Evaluation(value, gradient, working_weight, curvature)

    @cached_property
    def spread(self) -> Preconditioner:
        """The columns' spread over the rows of all the stages."""
        metric = self.ridges[0].metric if self.ridges else None
        return self.known_preconditioner or Preconditioner(self.likelihood.rows, self.likelihood.seen, metric)

    def precondition(self, gradient: Array, working_weight: Array, problems: Array) -> Array:
        """Solve each vector as if every row had the same curvature: (working_weight G + ridge)^-1 gradient."""
        vectors = self.likelihood.expand(gradient)
        if _is_multinomial(self.likelihood):
            vectors = np.concatenate([-vectors.sum(axis=1, keepdims=True), vectors], axis=1)
            working_weight = working_weight * vectors.shape[1] / (vectors.shape[1] - 1)
        strength = np.broadcast_to(self.ridges[0].strength if self.ridges else 0.0, problems.shape)[problems]
        solved = self.spread.solve(
            vectors.reshape(working_weight.size, -1),
            np.maximum(working_weight, 1e-12).reshape(-1, 1),
            np.repeat(strength, vectors.shape[1])[:, None],
        ).reshape(vectors.shape)
        if _is_multinomial(self.likelihood):
            solved = solved[:, 1:] - solved[:, :1]
        return solved.reshape(gradient.shape)

    def on_sample(self, start: Array) -> "Penalised | None":
        """The same objective on the pilot sample, held near ``start`` with the weight of one of its rows."""
        sample = pilot_sample(self.likelihood.rows)
        if sample is self.likelihood.rows:
            return None
        member = self.likelihood.table >= 0
        row_weight = (member @ sample.totals.weight) / np.maximum(member @ sample.totals.rows, 1)
        if self.likelihood.ties is not None:
            row_weight = row_weight.mean(keepdims=True)
        anchor = Ridge(self.spread.gram, row_weight, start)
        return Penalised(replace(self.likelihood, rows=sample), (*self.ridges, anchor), self.spread)
