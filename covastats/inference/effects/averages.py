"""Averages over cases of probabilities, their slopes and their changes, with their variances.

Each ``add_`` function adds one block to the sums, so memory does not grow with the rows, and sums from
threads or partitions simply add up. A gradient is held by entry of the targets' Jacobian, and by column.
"""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from covastats.arrays import Array, Matrix
from covastats.design.encoder import Encoder, FormulaEncoder
from covastats.errors import CovastatsWarning, TooLargeError, warn
from covastats.inference.covariance import CoefficientCovariance, Piece, gradient_df, gradient_variances
from covastats.inference.effects.at_risk import AtRisk, TargetWeights
from covastats.inference.effects.cases import Cases, CaseSource, Settings, check_weight, setting
from covastats.inference.effects.slopes import design_slope
from covastats.inference.estimability import ALIASED, INFINITE, Estimability, warn_infinite, warn_nonestimable
from covastats.inference.fit import Fit
from covastats.inference.targets import Targets, TargetValues
from covastats.linalg import combine, dense, project
from covastats.tables import Values

# Gradients of one pass, in numbers: what is aimed at, and what is refused. Each thread holds a copy.
_COMFORTABLE, _MOST = 2**23, 2**27
_STEPS = re.compile(r"[<>%]|[=!]=|//|\b(floor|ceil|trunc|rint|round|sign|mod|digitize|isin)\(")


class Sums(NamedTuple):
    """For each of some quantities: its value by target, its gradient, and its undetermined rows by kind and stage."""

    value: Array
    gradient: Array
    undetermined: Array

    def mixed(self, weights: Array) -> "Sums":
        """Linear combinations of the quantities, one for each row of ``weights``."""
        factors = (weights, weights, np.abs(weights))
        return Sums(*(np.tensordot(factor, field, 1) for factor, field in zip(factors, self, strict=True)))


@dataclass(frozen=True, eq=False)
class Estimand:
    """A fit's targets, as functions of the variables.

    With ``at_risk``, each target is averaged over its own rows, and a gradient's last entries are its weights'.
    """

    fit: Fit
    targets: Targets
    estimability: Estimability
    at_risk: AtRisk | None = None

    @cached_property
    def target_of_entry(self) -> Array:
        """The target to which each entry of a gradient belongs."""
        own = self.targets.target
        return own if self.at_risk is None else np.concatenate([own, self.at_risk.entries[0]])

    @cached_property
    def entries(self) -> Array:
        """Targets by vectors: the position of each entry of a gradient, or -1."""
        if self.at_risk is None:
            return self.targets.entries
        table = self.targets.entries.copy()
        table[self.at_risk.entries] = np.arange(len(self.targets.target), len(self.target_of_entry))
        return table

    @property
    def gradient_shape(self) -> tuple[int, int]:
        """Entries by columns."""
        return len(self.target_of_entry), self.fit.solution.coef.shape[1]

    @property
    def capacity(self) -> int:
        """How many quantities one pass should take on."""
        return max(_COMFORTABLE // int(np.prod(self.gradient_shape)), 1)

    def locate(self, cases: Cases) -> tuple[Matrix, Array]:
        """The rows in working coordinates, and their logits."""
        z = self.fit.columns.coordinates.shift(cases.x)
        return z, project(z, self.fit.solution.coef)


@dataclass(frozen=True, eq=False)
class _Tally:
    """Adds one block of cases to the ``sums``. Its weights are by row, or by target and row."""

    estimand: Estimand
    target_weights: TargetWeights
    sums: Sums

    @property
    def weights(self) -> Array:
        return self.target_weights.weights

    def add_values(self, quantity: int, weighted: Array) -> None:
        """Add weighted values (targets by rows), and their gradient through the weights."""
        self.sums.value[quantity] += weighted.sum(axis=1)
        if self.estimand.at_risk and self.target_weights.slopes is not None:
            first = len(self.estimand.targets.target)
            self.sums.gradient[quantity, first:] += self.estimand.at_risk.gradient(
                self.target_weights, weighted
            )

    def undetermined_rows(self, loadings: Array) -> Array:
        """See ``Estimability.count``. A row does not count in a stage in which it has no weight."""
        if not self.estimand.at_risk or self.weights.ndim == 1:
            return self.estimand.estimability.count(loadings)
        _, first_targets = np.unique(self.estimand.at_risk.stage_of_target, return_index=True)
        return self.estimand.estimability.count(loadings, self.weights[first_targets] > 0)


Adder = Callable[[Estimand, Cases, _Tally], None]


def average(estimand: Estimand, source: CaseSource, at: Settings, add: Adder, count: int) -> Sums:
    """The weighted means of ``count`` quantities, with the variables in ``at`` set in every row.

    The means of a target that has no rows are NaN.
    """
    if (size := count * int(np.prod(estimand.gradient_shape))) > _MOST:
        raise TooLargeError(
            f"The gradients of these effects would take {size * 8 / 1e9:,.1f} GB; the limit is "
            f"{_MOST * 8 / 1e9:.1f} GB. Use fewer columns, levels or classes."
        )
    work = partial(_pass, estimand, at, add, count)
    value, gradient, undetermined, weight, weight_gradient = source.total(
        work, len(estimand.fit.solution.coef)
    )
    check_weight(weight.sum())
    weight[weight == 0] = np.nan
    means, target, first = value / weight, estimand.target_of_entry, len(estimand.targets.target)
    gradient[:, first:] -= means[:, target[first:], None] * weight_gradient
    gradient /= weight[target, None]
    return Sums(means, gradient, undetermined)


def _pass(
    estimand: Estimand, at: Settings, add: Adder, count: int, blocks: Iterator[Cases]
) -> tuple[Any, ...]:
    """The sums; and each target's total weight, with its gradient."""
    shapes = (len(estimand.targets),), estimand.gradient_shape, estimand.estimability.shape
    sums, at_risk = Sums(*(np.zeros((count, *shape)) for shape in shapes)), estimand.at_risk
    weight, weight_gradient = np.zeros(shapes[0]), np.zeros(shapes[1])[len(estimand.targets.target) :].copy()
    for cases in blocks:
        target_weights = (
            at_risk.weigh(cases) if at_risk and cases.codes is not None else TargetWeights(cases.weights)
        )
        add(estimand, cases.fix(at), _Tally(estimand, target_weights, sums))
        weight += target_weights.weights.sum(axis=-1)
        if at_risk and target_weights.slopes is not None:
            weight_gradient += at_risk.gradient(target_weights, target_weights.weights)
    return *sums, weight, weight_gradient


@dataclass(frozen=True, eq=False)
class _Move:
    """A change, or rate of change, of some ``columns``: ``amount`` has a row for each case, or one for all."""

    columns: Array
    amount: Matrix

    def logits(self, estimand: Estimand) -> Array:
        return project(self.amount, estimand.fit.solution.coef[:, self.columns])

    def loadings(self, estimand: Estimand) -> Array:
        return estimand.estimability.loadings(self.amount, self.columns)

    def combine(self, weights: Array) -> Array:
        return combine(
            self.amount, weights if self.amount.shape[0] > 1 else weights.sum(axis=1, keepdims=True)
        )


def add_values(
    name: str, values: Values, switched: Array, estimand: Estimand, cases: Cases, tally: _Tally
) -> None:
    """The targets with a variable set to its first value, then to each later one.

    A later value gives one quantity for each row of ``switched``, which marks the vectors that see that
    value; the others still see the first.
    """
    targets, estimability = estimand.targets, estimand.estimability
    cases = cases.fix({name: values[:1]})
    z, logits = estimand.locate(cases)
    loadings = estimability.loadings(z)

    def add(quantity: int, point: TargetValues, move: _Move | None, mask: Array) -> None:
        tally.add_values(quantity, point.prob * tally.weights)
        for entries, slopes in targets.jacobian(point, tally.weights):
            part = combine(z, slopes)
            if move is not None:
                part[:, move.columns] += move.combine(slopes) * mask[targets.vector[entries], None]
            tally.sums.gradient[quantity, entries] += part

    add(0, targets.at(logits), None, switched[0])
    tally.sums.undetermined[0] += tally.undetermined_rows(loadings)
    for place, move in enumerate(_moves(cases, name, values)):
        first, shift = 1 + place * len(switched), move.logits(estimand)
        tally.sums.undetermined[first : first + len(switched)] += tally.undetermined_rows(
            loadings + move.loadings(estimand)
        )
        for quantity, mask in enumerate(switched, first):
            add(quantity, targets.at(logits + shift * mask[:, None]), move, mask)


def _moves(cases: Cases, name: str, values: Values) -> Iterator[_Move]:
    """From the first value, at which the cases stand, to each later one."""
    variables = cases.encoder.variables
    own = set(variables[name].columns)
    columns = np.array(variables[name].columns, dtype=np.intp)
    if all(own.isdisjoint(other.columns) for key, other in variables.items() if key != name):
        # With no interaction, every row moves alike.
        x = dense(cases.take(np.zeros(len(values), dtype=np.intp)).fix({name: values}).x[:, columns])
        for amount in x[1:] - x[0]:
            moved = np.flatnonzero(amount)
            yield _Move(columns[moved], amount[None, moved])
    else:
        for place in range(1, len(values)):
            yield _Move(
                columns, cases.fix({name: values[place : place + 1]}).x[:, columns] - cases.x[:, columns]
            )


def add_slope(name: str, acting: Array, estimand: Estimand, cases: Cases, tally: _Tally) -> None:
    """The targets' derivative in a variable, through the vectors that each row of ``acting`` marks."""
    targets, variable = estimand.targets, cases.encoder.variables[name]
    columns = np.array(variable.columns, dtype=np.intp)
    move = _Move(
        columns, design_slope(cases, name)[:, columns] if variable.own_column is None else np.ones((1, 1))
    )
    z, logits = estimand.locate(cases)
    point, rates = targets.at(logits), move.logits(estimand)
    direct = np.concatenate([move.combine(slopes) for _, slopes in targets.jacobian(point, tally.weights)])
    stages = acting[:, [part.start for part in targets.structure.vectors]]
    tally.sums.undetermined[:] += tally.undetermined_rows(estimand.estimability.loadings(z))
    tally.sums.undetermined[:] += tally.undetermined_rows(move.loadings(estimand)) * stages[:, None]
    for quantity, mask in enumerate(acting):
        entries = np.flatnonzero((targets.stages @ stages[quantity])[targets.target])
        _add_along(targets, point, z, rates * mask[:, None], entries, tally, quantity)
        own = np.flatnonzero(mask[targets.vector])
        tally.sums.gradient[quantity, own[:, None], columns] += direct[own]


def add_column_slopes(columns: Array, estimand: Estimand, cases: Cases, tally: _Tally) -> None:
    """The targets' derivative in each of some columns."""
    targets, coef = estimand.targets, estimand.fit.solution.coef
    z, logits = estimand.locate(cases)
    point, entries = targets.at(logits), np.arange(len(targets.target))
    direct = np.concatenate([slopes.sum(axis=1) for _, slopes in targets.jacobian(point, tally.weights)])
    tally.sums.undetermined[:] += tally.undetermined_rows(estimand.estimability.loadings(z))
    for quantity, column in enumerate(columns):
        _add_along(targets, point, z, coef[:, column, None], entries, tally, quantity)
        tally.sums.gradient[quantity, entries, column] += direct


def add_logit_slopes(estimand: Estimand, cases: Cases, tally: _Tally) -> None:
    """The targets' derivative in each logit. Second derivatives are symmetric, so only half are summed."""
    targets = estimand.targets
    z, logits = estimand.locate(cases)
    point = targets.at(logits)
    tally.sums.undetermined[:] += tally.undetermined_rows(estimand.estimability.loadings(z))
    for vector, unit in enumerate(np.eye(len(logits))):
        entries = np.flatnonzero((targets.vector <= vector) & (targets.sides[targets.target, vector] != 0))
        _add_along(targets, point, z, unit[:, None], entries, tally, vector)


def _add_along(
    targets: Targets,
    point: TargetValues,
    z: Matrix,
    rates: Array,
    entries: Array,
    tally: _Tally,
    quantity: int,
) -> None:
    slope, curvatures = targets.along(point, tally.weights, rates, entries)
    tally.add_values(quantity, slope)
    for part, values in curvatures:
        tally.sums.gradient[quantity, part] += combine(z, values)


class Averages(NamedTuple):
    """Quantities by targets. ``undetermined`` has a further axis, for aliased and infinite."""

    value: Array
    variance: Array
    df: Array
    undetermined: Array

    @classmethod
    def join(cls, parts: Sequence["Averages"]) -> "Averages":
        """The quantities of several, in order."""
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    @classmethod
    def from_sums(
        cls, value: Array, variance: Array, df: Array, undetermined: Array, acts: Array
    ) -> "Averages":
        """With NaN for what is undetermined, and exact zeros where the model lets nothing act."""
        undetermined = undetermined & acts[..., None]
        value = np.where(undetermined[..., ALIASED], np.nan, np.where(acts, value, 0.0))
        variance = np.where(
            undetermined.any(axis=-1) | np.isnan(value), np.nan, np.where(acts, variance, 0.0)
        )
        return cls(value, variance, np.where(acts & (variance != 0), df, np.inf), undetermined)

    def warn(self, fit: Fit, what: str) -> None:
        """Give the reasons for any NaN."""
        aliased = self.undetermined[..., ALIASED]
        if aliased.any():
            warn_nonestimable(fit, f"{aliased.sum():,} of the {aliased.size:,} {what}")
        if (self.undetermined[..., INFINITE] & ~aliased).any():
            warn_infinite(fit, f"some {what}")


@dataclass(frozen=True, eq=False)
class Averager:
    """Averages over the rows of ``source()``, with the variables in ``held`` set in each row."""

    estimand: Estimand
    covariance: CoefficientCovariance
    source: Callable[[], CaseSource]
    held: Mapping[str, Any]

    @cached_property
    def _pieces(self) -> list[Piece] | None:
        return self.covariance.pieces(self.estimand.entries >= 0)

    def rows(self, varied: Mapping[str, Any] | None = None) -> tuple[CaseSource, Settings]:
        """The rows, and what to set in them. If every variable is set, one row stands for all."""
        encoder = self.estimand.fit.encoder
        values = {**self.held, **(varied or {})}
        at = {name: setting(encoder, name, [value]) for name, value in values.items()}
        return (
            (Cases.of_settings(encoder, at), {}) if len(at) == len(encoder.variables) else (self.source(), at)
        )

    def mean(self, add: Adder, count: int, varied: Mapping[str, Any] | None = None) -> Sums:
        """See ``average``."""
        return average(self.estimand, *self.rows(varied), add, count)

    def using(self, name: str) -> Array:
        """The stages whose formula has a variable."""
        fit = self.estimand.fit
        return np.asarray(fit.structure.allowed[:, list(fit.encoder.variables[name].columns)].any(axis=1))

    def finish(self, sums: Sums, acting: Array) -> Averages:
        """Averages by target, of quantities that come from the ``acting`` stages (quantities by stages)."""
        targets = self.estimand.targets
        undetermined = (sums.undetermined > 0) @ targets.stages.T
        variance = gradient_variances(sums.gradient, self.estimand.entries, self._pieces)
        df = gradient_df(sums.gradient, self.estimand.entries, self.covariance.degrees_of_freedom)
        return Averages.from_sums(
            sums.value, variance, df, undetermined.swapaxes(1, 2), acting @ targets.stages.T
        )

    def at_values(self, name: str, values: Sequence[Any], switched: Array) -> Sums:
        """See ``add_values``."""
        add = partial(add_values, name, setting(self.estimand.fit.encoder, name, values), switched)
        return self.mean(add, 1 + (len(values) - 1) * len(switched), {name: values[0]})

    def _in_batches(self, name: str, values: Sequence[Any]) -> Iterator[Sums]:
        """The means at the first value and at some later ones, until all are done."""
        every = np.ones((1, len(self.estimand.fit.solution.coef)), dtype=bool)
        for start in range(1, max(len(values), 2), self.estimand.capacity):
            yield self.at_values(name, [values[0], *values[start : start + self.estimand.capacity]], every)

    def probabilities(self, name: str, values: Sequence[Any]) -> Averages:
        """The mean targets, with a variable set to each value in turn."""
        every = np.ones((1, len(self.estimand.fit.stages)), dtype=bool)
        found = [self.finish(sums, every) for sums in self._in_batches(name, values)]
        return Averages.join([found[0], *(Averages(*(field[1:] for field in later)) for later in found[1:])])

    def changes(self, name: str, values: Sequence[Any]) -> Averages:
        """The mean change in the targets as a variable goes from its first value to each later one."""
        differences = (
            Sums(value[1:] - value[0], gradient[1:] - gradient[0], undetermined[1:] + undetermined[0])
            for value, gradient, undetermined in self._in_batches(name, values)
        )
        return Averages.join([self.finish(sums, self.using(name)[None]) for sums in differences])

    def slopes(self, names: Sequence[str]) -> dict[str, Averages]:
        """The mean derivative of the targets in each numeric variable."""
        fit, found = self.estimand.fit, {}
        linear = {
            name: column for name in names if (column := fit.encoder.variables[name].own_column) is not None
        }
        if linear:
            columns = np.array(list(linear.values()))
            batches = self._column_slopes(columns)
            joined = Averages.join(
                [self.finish(sums, fit.structure.allowed[:, part].T) for part, sums in batches]
            )
            found = {name: Averages(*(field[i : i + 1] for field in joined)) for i, name in enumerate(linear)}
        every = np.ones((1, len(fit.solution.coef)), dtype=bool)
        for name in names:
            if name not in linear:
                found[name] = self.finish(self.slope(name, every), self.using(name)[None])
        return found

    def slope(self, name: str, acting: Array) -> Sums:
        """See ``add_slope``. It is NaN, with a warning, where a derivative would mislead."""
        sums = self.mean(partial(add_slope, name, acting), len(acting))
        has_steps = _has_steps(self.estimand.fit.encoder, name)
        if np.isnan(sums.value[:, 0] if self.estimand.at_risk else sums.value).any():
            finding = "is NaN: one of its terms has an infinite slope in some row"
        elif has_steps and not sums.gradient.any() and name not in self.held:
            finding = "is NaN: it acts only by steps, which have no slope"
            sums.value[:] = np.nan
        elif has_steps:
            finding = "is a derivative, which leaves out any steps in its terms"
        else:
            return sums
        warn(
            f"The effect of {name!r} {finding}. For the change from one value to another, use between=.",
            CovastatsWarning,
        )
        return sums

    def _column_slopes(self, columns: Array) -> Iterator[tuple[Array, Sums]]:
        """Batches of columns with their sums.

        A column's slope is the slopes in the logits times its coefficients. Where there are fewer logits
        than columns, one pass for the logits therefore serves all the columns.
        """
        estimand, estimability = self.estimand, self.estimand.estimability
        n_vectors = len(estimand.fit.solution.coef)
        by_logit = self._logit_slopes() if n_vectors <= min(len(columns), estimand.capacity) else None
        for start in range(0, len(columns), estimand.capacity):
            part = columns[start : start + estimand.capacity]
            if by_logit is None:
                sums = self.mean(partial(add_column_slopes, part), len(part))
            else:
                sums = by_logit.mixed(estimand.fit.solution.coef[:, part].T)
                sums.undetermined[:] = by_logit.undetermined[0]
                direct = by_logit.value[estimand.targets.vector, estimand.targets.target]
                sums.gradient[np.arange(len(part)), : len(direct), part] += direct
            sums.undetermined[:, estimability.kinds, estimability.stages] += (
                estimability.directions[:, part].T != 0
            )
            yield part, sums

    def _logit_slopes(self) -> Sums:
        targets = self.estimand.targets
        sums = self.mean(add_logit_slopes, targets.sides.shape[1])
        for vector, own in enumerate(targets.entries.T):
            later = np.flatnonzero((targets.vector > vector) & (own[targets.target] >= 0))
            sums.gradient[vector, later] = sums.gradient[targets.vector[later], own[targets.target[later]]]
        return sums


def _has_steps(encoder: Encoder, name: str) -> bool:
    """Whether a numeric variable enters a categorical factor, or one written with a comparison or rounding."""
    return isinstance(encoder, FormulaEncoder) and any(
        name in factor.expression.columns and (factor.coding or _STEPS.search(factor.expression.text))
        for factor in encoder.factors.values()
        if not factor.expression.is_column
    )
