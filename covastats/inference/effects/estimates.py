"""Average probabilities, slopes and changes, with their errors."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from covastats.arrays import Array
from covastats.design import Encoder, FormulaEncoder
from covastats.errors import CovastatsWarning, warn
from covastats.inference.delta import Parts, gradient_errors
from covastats.inference.doubts import ALIASED, INFINITE, warn_infinite
from covastats.inference.effects import averages
from covastats.inference.effects.averages import Adder, Estimand, Sums
from covastats.inference.effects.cases import Cases, CaseSource, Settings, setting
from covastats.inference.fit import Fit
from covastats.inference.probabilities import warn_nonestimable

_STEPS = re.compile(r"[<>%]|[=!]=|//|\b(floor|ceil|trunc|rint|round|sign|mod|digitize|isin)\(")


class Estimates(NamedTuple):
    """Quantities by targets. ``doubtful`` has a further axis, for the kinds of doubt."""

    value: Array
    error: Array
    doubtful: Array

    @classmethod
    def join(cls, parts: Sequence["Estimates"]) -> "Estimates":
        """The quantities of several, in order."""
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    @classmethod
    def settle(cls, value: Array, error: Array, doubtful: Array, acts: Array) -> "Estimates":
        """With NaN where doubt calls for it, and exact zeros where the model lets nothing act."""
        doubtful = doubtful & acts[..., None]
        value = np.where(doubtful[..., ALIASED], np.nan, np.where(acts, value, 0.0))
        error = np.where(doubtful.any(axis=-1) | np.isnan(value), np.nan, np.where(acts, error, 0.0))
        return cls(value, error, doubtful)

    def warn(self, fit: Fit, what: str) -> None:
        """Give the reasons for any NaN."""
        aliased = self.doubtful[..., ALIASED]
        if aliased.any():
            warn_nonestimable(fit, f"{aliased.sum():,} of the {aliased.size:,} {what}")
        if (self.doubtful[..., INFINITE] & ~aliased).any():
            warn_infinite(fit, f"some {what}")


@dataclass(frozen=True, eq=False)
class Averager:
    """Averages over the rows of ``source()``, with the variables in ``held`` set in each row."""

    estimand: Estimand
    parts: Parts | None
    source: Callable[[], CaseSource]
    held: Mapping[str, Any]

    def rows(self, varied: Mapping[str, Any] | None = None) -> tuple[CaseSource, Settings]:
        """The rows, and what to set in them. If every variable is set, one row stands for all."""
        encoder = self.estimand.fit.encoder
        values = {**self.held, **(varied or {})}
        at = {name: setting(encoder, name, [value]) for name, value in values.items()}
        return (
            (Cases.of_settings(encoder, at), {}) if len(at) == len(encoder.variables) else (self.source(), at)
        )

    def mean(self, add: Adder, count: int, varied: Mapping[str, Any] | None = None) -> Sums:
        """See ``averages.average``."""
        return averages.average(self.estimand, *self.rows(varied), add, count)

    def using(self, name: str) -> Array:
        """The stages whose formula has a variable."""
        fit = self.estimand.fit
        return np.asarray(fit.problem.allowed[:, list(fit.encoder.variables[name].columns)].any(axis=1))

    def finish(self, sums: Sums, acting: Array) -> Estimates:
        """Estimates by target, of quantities that come from the ``acting`` stages (quantities by stages)."""
        targets = self.estimand.targets
        doubtful = (sums.estimability > 0) @ targets.stages.T
        error = gradient_errors(sums.gradient, self.estimand.entries, self.parts)
        return Estimates.settle(sums.value, error, doubtful.swapaxes(1, 2), acting @ targets.stages.T)

    def at_values(self, name: str, values: Sequence[Any], switched: Array) -> Sums:
        """See ``averages.add_values``."""
        add = partial(averages.add_values, name, setting(self.estimand.fit.encoder, name, values), switched)
        return self.mean(add, 1 + (len(values) - 1) * len(switched), {name: values[0]})

    def _in_batches(self, name: str, values: Sequence[Any]) -> Iterator[Sums]:
        """The means at the first value and at some later ones, until all are done."""
        every = np.ones((1, len(self.estimand.fit.solution.coef)), dtype=bool)
        for start in range(1, max(len(values), 2), self.estimand.capacity):
            yield self.at_values(name, [values[0], *values[start : start + self.estimand.capacity]], every)

    def probabilities(self, name: str, values: Sequence[Any]) -> Estimates:
        """The mean targets, with a variable set to each value in turn."""
        every = np.ones((1, len(self.estimand.fit.stages)), dtype=bool)
        found = [self.finish(sums, every) for sums in self._in_batches(name, values)]
        return Estimates.join(
            [found[0], *(Estimates(*(field[1:] for field in later)) for later in found[1:])]
        )

    def changes(self, name: str, values: Sequence[Any]) -> Estimates:
        """The mean change in the targets as a variable goes from its first value to each later one."""
        differences = (
            Sums(value[1:] - value[0], gradient[1:] - gradient[0], estimability[1:] + estimability[0])
            for value, gradient, estimability in self._in_batches(name, values)
        )
        return Estimates.join([self.finish(sums, self.using(name)[None]) for sums in differences])

    def slopes(self, names: Sequence[str]) -> dict[str, Estimates]:
        """The mean derivative of the targets in each numeric variable."""
        fit, found = self.estimand.fit, {}
        plain = {
            name: column for name in names if (column := fit.encoder.variables[name].own_column) is not None
        }
        if plain:
            columns = np.array(list(plain.values()))
            batches = self._plain_slopes(columns)
            joined = Estimates.join(
                [self.finish(sums, fit.problem.allowed[:, part].T) for part, sums in batches]
            )
            found = {name: Estimates(*(field[i : i + 1] for field in joined)) for i, name in enumerate(plain)}
        every = np.ones((1, len(fit.solution.coef)), dtype=bool)
        for name in names:
            if name not in plain:
                found[name] = self.finish(self.slope(name, every), self.using(name)[None])
        return found

    def slope(self, name: str, acting: Array) -> Sums:
        """See ``averages.add_slope``. It is NaN, with a warning, where a derivative would mislead."""
        sums = self.mean(partial(averages.add_slope, name, acting), len(acting))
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

    def _plain_slopes(self, columns: Array) -> Iterator[tuple[Array, Sums]]:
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
                sums = self.mean(partial(averages.add_plain_slopes, part), len(part))
            else:
                sums = by_logit.mixed(estimand.fit.solution.coef[:, part].T)
                sums.estimability[:] = by_logit.estimability[0]
                direct = by_logit.value[estimand.targets.vector, estimand.targets.target]
                sums.gradient[np.arange(len(part)), : len(direct), part] += direct
            sums.estimability[:, estimability.kinds, estimability.stages] += (
                estimability.directions[:, part].T != 0
            )
            yield part, sums

    def _logit_slopes(self) -> Sums:
        targets = self.estimand.targets
        sums = self.mean(averages.add_logit_slopes, targets.sides.shape[1])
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
