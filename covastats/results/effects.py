"""Marginal effects, their split by stage, and curves of average probabilities."""

from collections.abc import Callable, Mapping, Sequence
from math import isfinite
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from covastats.arrays import Array
from covastats.errors import CovastatsError, CovastatsWarning, DataError, listing, warn
from covastats.inference.delta import independent_parts, logit_interval
from covastats.inference.doubts import Estimability
from covastats.inference.effects.at_risk import AtRisk
from covastats.inference.effects.averages import Estimand
from covastats.inference.effects.cases import CaseSource, is_number
from covastats.inference.effects.decomposition import decompose, reading
from covastats.inference.effects.estimates import Averager, Estimates
from covastats.inference.effects.scenarios import At, as_list, check_variables, extents, scenarios
from covastats.inference.probabilities import Nonestimable, check_nonestimable
from covastats.inference.targets import Of, targets_of
from covastats.results.coefficients import Coefficients, normal_quantile
from covastats.results.effect_labels import TARGET_WORDS, Key, averaging_words, base_words, label_columns
from covastats.results.effect_rows import EffectRows
from covastats.results.effect_table import EffectTable
from covastats.results.target_labels import target_labels
from covastats.threads import single_threaded_blas

_GRID_POINTS = 41


def _warn_of_empty_stages(averager: Averager, estimates: Estimates) -> None:
    """An infinite slope aside, which spoils the root too, a NaN that no doubt explains is that of an empty stage."""
    if (at_risk := averager.estimand.at_risk) is None:
        return
    unexplained = np.isnan(estimates.value) & ~estimates.doubtful.any(axis=-1)
    if (empty := (unexplained & ~unexplained[:, :1]).any(axis=0)).any():
        names = listing(at_risk.fit.stages[stage].name for stage in np.unique(at_risk.stage_of_target[empty]))
        warn(f"No row of data reaches stage {names}, so its averages are NaN.", CovastatsWarning)


class Effects(Coefficients):
    """Effects of the original variables on probabilities. All three methods take:

    data, weights  the rows to average over, and a column name or one weight for each; by default the rows of
                   the fit. Incomplete rows are left out. ``data`` is weighted as the fit was, by the same
                   columns, unless ``weights`` is given or is False
    at             values that every row is given first: a dict of one value, several or ``"mean"`` for each
                   variable named; ``"mean"`` for all numeric variables; or ``"typical"``, which also sets
                   each factor to its commonest level
    nonestimable   ``"zero"`` takes aliased coefficients as zero, where the default gives NaN

    Errors are by the delta method, with the rows taken as fixed.
    """

    def get_margeff(
        self,
        data: Any = None,
        *,
        at: At = None,
        variables: Any = None,
        of: Of = "class",
        between: Mapping[str, Sequence[Any]] | None = None,
        dummy: bool = False,
        weights: Any = None,
        common_rows: bool = False,
        nonestimable: Nonestimable = "nan",
    ) -> EffectTable:
        """The average effect of each variable, through all the terms that use it.

        It is a derivative for a number, and the change from the reference level for a factor.

        of       ``"class"``, ``"group"`` for the tree's inner nodes, or ``"stage"`` for conditional probabilities
                 Each stage's are averaged over the rows that reach it, or with ``common_rows`` over all of them
        between  for some variables, values to compare with the first, as in ``{"age": (30, 60)}``
        dummy    whether a numeric variable that holds only 0 and 1 gets the change from 0 to 1
        """
        encoder = self.fit.encoder
        averagers = self._averagers(data, weights, at, of, nonestimable, common_rows)
        compared = self._comparisons(variables, between)
        if dummy:
            numbers = [name for name, values in compared.items() if values is None]
            described = extents(averagers[0].source(), numbers)
            compared |= {name: [0, 1] for name in numbers if described[name].is_dummy}
        keys: list[Key] = []
        found = []
        with single_threaded_blas():
            for place, averager in enumerate(averagers):
                slopes = averager.slopes([name for name, values in compared.items() if values is None])
                for name, values in compared.items():
                    keys += [(place, name, level) for level in (values[1:] if values else [None])]
                    found.append(averager.changes(name, values) if values else slopes[name])
        estimates = Estimates.join(found)
        estimates.warn(self.fit, "effects")
        _warn_of_empty_stages(averagers[0], estimates)
        labels = label_columns(keys, "level", target_labels(self.fit, of), averagers, at)
        averaging = averaging_words(at, len(encoder.variables), self._is_by_stage(of, common_rows))
        description = f"Effects on {TARGET_WORDS[of]}, {averaging}.{base_words(compared)}"
        return EffectTable(
            description, labels, estimates.value.ravel(), estimates.error.ravel(), self.has_pvalues
        )

    def decompose_effect(
        self,
        variable: str,
        *,
        scores: Any = None,
        data: Any = None,
        at: At = None,
        between: Sequence[Any] | None = None,
        weights: Any = None,
        nonestimable: Nonestimable = "nan",
    ) -> EffectTable:
        """A variable's effect, as ``get_margeff`` gives it, split into one additive piece for each stage.

        scores   a number for each class, by label or in class order: the target is then the expected score
        between  values of the variable to compare with the first

        Where a piece is the stage's ``coefficient`` times a ``weight``, as in Stata's seqlogitdecomp, the
        table also has those, and the weight's factors ``at_risk``, ``variance`` and ``gain``.
        """
        name = self._one_variable(variable)
        averagers = self._averagers(data, weights, at, "class", nonestimable)
        compared = self._comparisons(name, None if between is None else {name: between})
        values, numbers = compared[name], None if scores is None else self._scores(scores)
        with single_threaded_blas():
            found = [decompose(averager, name, values, numbers) for averager in averagers]
            readings = [
                {} if values else reading(a, name, part) for a, part in zip(averagers, found, strict=True)
            ]
        estimates = Estimates.join(found)
        estimates.warn(self.fit, "pieces")
        stages = pd.Index([*(stage.name for stage in self.fit.stages), "total"])
        targets = target_labels(self.fit, "class")["class"] if scores is None else pd.Index(["score"])

        def by_target(array: Array) -> Array:
            return array.reshape(-1, len(stages), len(targets)).swapaxes(1, 2).ravel()

        keys = [
            (place, name, level) for place in range(len(averagers)) for level in (values or [None, None])[1:]
        ]
        cells = {
            "target": targets.repeat(len(stages)),
            "stage": stages[np.tile(np.arange(len(stages)), len(targets))],
        }
        labels = label_columns(keys, "level", cells, averagers, at)
        extras = {key: by_target(np.concatenate([each[key] for each in readings])) for key in readings[0]}
        if clash := [key for key in extras if key in labels]:
            raise CovastatsError(
                f"Rename the variable {clash[0].removeprefix('at_')!r}: {clash[0]} is a column of this table."
            )
        target = TARGET_WORDS["class"] if scores is None else "the expected score"
        averaging = averaging_words(at, len(self.fit.encoder.variables))
        return EffectTable(
            f"The effect of {name} on {target}, by stage, {averaging}.{base_words(compared)}",
            labels,
            by_target(estimates.value),
            by_target(estimates.error),
            self.has_pvalues,
            extras,
        )

    def get_curve(
        self,
        variable: str,
        values: Any = None,
        *,
        data: Any = None,
        at: At = None,
        of: Of = "class",
        alpha: float = 0.05,
        weights: Any = None,
        common_rows: bool = False,
        nonestimable: Nonestimable = "nan",
    ) -> pd.DataFrame:
        """Average probabilities with a variable set, in every row, to each of some ``values``.

        Those are by default a factor's levels, or a grid over a number's range. Intervals lie inside [0, 1].
        ``attrs["description"]`` says what was averaged. ``at="typical"`` takes one row, and so is quicker.
        """
        name, quantile = self._one_variable(variable), normal_quantile(alpha)
        if isinstance(at, Mapping) and name in at:
            raise CovastatsError(f"Give the values of {name!r} as the second argument, not in at.")
        averagers = self._averagers(data, weights, at, of, nonestimable, common_rows)
        grid = self._grid(name, averagers[0].source) if values is None else as_list(values, "values")
        with single_threaded_blas():
            estimates = Estimates.join([averager.probabilities(name, grid) for averager in averagers])
        estimates.warn(self.fit, "average probabilities")
        _warn_of_empty_stages(averagers[0], estimates)
        keys = [(place, name, value) for place in range(len(averagers)) for value in grid]
        labels = label_columns(keys, "value", target_labels(self.fit, of), averagers, at)
        labels["value"] = labels["value"].infer_objects()
        estimate, error = np.minimum(estimates.value.ravel(), 1), estimates.error.ravel()
        positive = np.maximum(estimate, np.finfo(float).tiny)
        low, high = logit_interval(np.log(positive), error / positive, quantile)
        numbers = {"estimate": estimate, "std_err": error, "conf_low": low, "conf_high": high}
        frame = pd.DataFrame({**labels, **numbers})
        averaging = averaging_words(
            at, len(self.fit.encoder.variables) - 1, self._is_by_stage(of, common_rows)
        )
        frame.attrs["description"] = f"{TARGET_WORDS[of].capitalize()} by {name}, {averaging}."
        return frame

    def _averagers(
        self, data: Any, weights: Any, at: At, of: Of, nonestimable: Nonestimable, common_rows: bool = False
    ) -> list[Averager]:
        """One for each combination of the values in ``at``."""
        check_nonestimable(nonestimable)
        fit, by_stage = self.fit, self._is_by_stage(of, common_rows)
        rows = EffectRows(self, data, weights, with_labels=by_stage)
        at_risk = AtRisk(fit, modelled=rows.has_unknown_labels) if by_stage else None
        estimand = Estimand(fit, targets_of(fit.link, of), Estimability(fit, nonestimable), at_risk)
        combinations = scenarios(fit.encoder, lambda: rows.source, at)
        parts = independent_parts(
            fit, self.covariance, within_stages=of == "stage" and not (at_risk and at_risk.modelled)
        )
        return [Averager(estimand, parts, lambda: rows.source, held) for held in combinations]

    def _is_by_stage(self, of: Of, common_rows: bool) -> bool:
        """Whether each stage has rows of its own to average over."""
        return of == "stage" and not common_rows and self.tree is not None and len(self.fit.stages) > 1

    def _one_variable(self, variable: Any) -> str:
        name, *others = check_variables(self.fit.encoder, variable)
        if others:
            raise CovastatsError(f"Give one variable, not {listing([name, *others])}.")
        return name

    def _comparisons(self, variables: Any, between: Any) -> dict[str, list[Any] | None]:
        """For each variable, the values to compare with the first, or None for a derivative."""
        encoder = self.fit.encoder
        if not isinstance(between, Mapping | None):
            raise CovastatsError(f'between must be a dict such as {{"age": (30, 60)}}, not {between!r}.')
        given = {
            self._one_variable(key): as_list(values, "between") for key, values in (between or {}).items()
        }
        names = list(encoder.variables) if variables is None else check_variables(encoder, variables)
        compared: dict[str, list[Any] | None] = {}
        for name in dict.fromkeys([*names, *given]):
            values = given.get(name, list(encoder.variables[name].levels or ()))
            if len(values) > 1 or (not values and is_number(encoder, name)):
                compared[name] = values or None
            elif variables is not None or name in given:
                raise CovastatsError(
                    f"The effect of {name!r} needs two or more values to compare, in between."
                )
        if not compared:
            raise CovastatsError(
                "The model has no variable with an effect: no number, and no factor that varies."
            )
        return compared

    def _grid(self, name: str, source: Callable[[], CaseSource]) -> list[Any]:
        if levels := self.fit.encoder.variables[name].levels:
            return list(levels)
        if not is_number(self.fit.encoder, name):
            raise CovastatsError(f"Give the values of {name!r}, which is neither a number nor a factor.")
        extent = extents(source(), [name])[name]
        return np.unique(
            np.linspace(extent.low, extent.high, 2 if extent.is_dummy else _GRID_POINTS)
        ).tolist()

    def _scores(self, scores: Any) -> Array:
        classes, given = self.classes, scores
        if isinstance(scores, Mapping | pd.Series):
            by_label = dict(scores.items())
            if lacking := [label for label in classes if label not in by_label]:
                raise DataError(
                    f"scores must give one finite number for each class, but lacks {listing(lacking)}."
                )
            given = [by_label[label] for label in classes] if len(by_label) == len(classes) else []
        numbers = np.asarray(given if pd.api.types.is_list_like(given) else [], dtype=object)
        if numbers.shape != (len(classes),) or not all(isinstance(n, Real) and isfinite(n) for n in numbers):
            raise DataError(f"scores must give one finite number for each class: {listing(classes)}.")
        return numbers.astype(float)
