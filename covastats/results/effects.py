"""Marginal effects, their split by stage, and curves of average probabilities, as labelled tables."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import isfinite
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from covastats.arrays import Array
from covastats.design.dataset import Dataset, MemoryDataset, Response
from covastats.design.encoder import Encoder
from covastats.errors import CovastatsError, CovastatsWarning, DataError, listing, warn
from covastats.formatting import as_typed, plain_table
from covastats.frames import Frame, as_pandas, is_frame
from covastats.inference.effects.at_risk import AtRisk
from covastats.inference.effects.averages import Averager, Averages, Estimand
from covastats.inference.effects.cases import (
    At,
    Cases,
    CaseSource,
    as_list,
    check_variables,
    extents,
    is_number,
    scenarios,
    table_of,
)
from covastats.inference.effects.decomposition import coefficient_times_weight, decompose
from covastats.inference.estimability import Estimability, Nonestimable, check_nonestimable
from covastats.inference.estimates import Estimates
from covastats.inference.fit import Fitted
from covastats.inference.targets import Of, target_labels, targets_of
from covastats.tables import is_lazy, row_labels
from covastats.threads import single_threaded_blas

_GRID_POINTS = 41
_ROWS_SHOWN = 60
_TARGET_WORDS = {
    "class": "each class probability",
    "group": "the probability of each group of classes",
    "stage": "each stage's conditional probability",
}


# What one row of estimates is about: the position of its scenario, its variable and its level.
Key = tuple[int, str, Any]


class EffectTable:
    """Effects on probabilities, as ``get_margeff`` and ``decompose_effect`` return them.

    An effect with gradient g in the coefficients has the standard error sqrt(g' V g). Printing the table shows
    up to 60 rows.

    Attributes
    ----------
    description : str
        What was averaged, and how.

    Examples
    --------
    >>> import covastats as cs
    >>> res = cs.COVA.from_formula("party ~ ideology + age", cs.datasets.anes96()).fit()
    >>> res.get_margeff(variables="age").description
    'Effects on each class probability, averaged over the rows.'
    """

    def __init__(
        self,
        description: str,
        labels: Mapping[str, Any],
        estimates: Estimates,
        extras: Mapping[str, Any] | None = None,
    ) -> None:
        self.description = description
        self._labels, self._estimates, self._extras = labels, estimates, extras or {}

    def summary_frame(self, alpha: float = 0.05) -> pd.DataFrame:
        """The effects as a long table.

        Parameters
        ----------
        alpha : float
            The intervals' level is 1 - alpha.

        Returns
        -------
        pandas.DataFrame
            A row for each effect. Its labels are ``variable``, ``level`` (None for a derivative), ``class`` or
            ``target``, any ``stage``, and ``at_x`` for each x named in ``at``. Then come ``estimate``, ``std_err``,
            ``statistic``, ``pvalue`` (NaN under a ridge) and Wald's limits, ``conf_low`` and ``conf_high``.

        Examples
        --------
        >>> import covastats as cs
        >>> res = cs.COVA.from_formula("party ~ ideology + age", cs.datasets.anes96()).fit()
        >>> effects = res.get_margeff(variables="ideology").summary_frame(alpha=0.1)
        >>> effects[["estimate", "conf_low", "conf_high"]].iloc[0].round(3).tolist()
        [-0.103, -0.116, -0.09]
        """
        return pd.DataFrame({**self._labels, **self._estimates.table(alpha), **self._extras})

    def summary(self, alpha: float = 0.05) -> str:
        """The whole table as text, less the stages that have no part in their target.

        Parameters
        ----------
        alpha : float
            The intervals' level is 1 - alpha.

        Returns
        -------
        str
            The description, then a line for each effect.

        Examples
        --------
        >>> import covastats as cs
        >>> res = cs.COVA.from_formula("vote ~ age", cs.datasets.anes96()).fit()
        >>> print(res.get_margeff().summary())
        Effects on each class probability, averaged over the rows. Intervals are 95%.
                           estimate    std_err  pvalue    conf_low  conf_high
        variable class
        age      Clinton  -0.001603  0.0009680   0.098   -0.003501  0.0002940
                 Dole      0.001603  0.0009680   0.098  -0.0002940   0.003501
        """
        return self._text(alpha, None)

    def __repr__(self) -> str:
        return self._text(0.05, _ROWS_SHOWN)

    def _text(self, alpha: float, max_rows: int | None) -> str:
        frame = self.summary_frame(alpha).drop(columns="statistic")
        if "stage" in self._labels:
            frame = frame[(frame["estimate"] != 0) | (frame["std_err"] != 0) | (frame["stage"] == "total")]
        frame["level"] = ["" if level is None else str(level) for level in frame["level"]]
        unused = [] if self._estimates.has_pvalues else ["pvalue"]
        unused += [] if any(frame["level"]) else ["level"]
        unused += [name for name in self._extras if frame[name].isna().all()]
        frame = frame.drop(columns=unused).set_index([name for name in self._labels if name not in unused])
        level = as_typed(100 * (1 - alpha))
        return f"{self.description} Intervals are {level}%.\n{plain_table(frame, max_rows=max_rows)}"


@dataclass(frozen=True, eq=False)
class EffectRequest:
    """The keywords that effects and curves have in common; ``Results.get_margeff`` describes them."""

    fitted: Fitted
    data: Any
    weights: Any
    at: At
    nonestimable: Nonestimable
    of: Of = "class"
    common_rows: bool = False

    def __post_init__(self) -> None:
        check_nonestimable(self.nonestimable)
        if self.data is None and self.weights is not None:
            raise CovastatsError("weights are for the rows of data; the rows of the fit have their own.")

    @property
    def by_stage(self) -> bool:
        """Whether each stage has rows of its own to average over."""
        return (
            self.of == "stage" and not self.common_rows and bool((self.fitted.fit.structure.table < 0).any())
        )

    @cached_property
    def averagers(self) -> list[Averager]:
        """One for each combination of the values in ``at``."""
        fit = self.fitted.fit
        targets = targets_of(fit.structure, self.of)
        at_risk = AtRisk(fit, modelled=self.has_unknown_labels) if self.by_stage else None
        estimand = Estimand(fit, targets, Estimability(fit, self.nonestimable), at_risk)
        at = (
            {key: as_pandas(held) for key, held in self.at.items()}
            if isinstance(self.at, Mapping)
            else self.at
        )
        combinations = scenarios(fit.encoder, lambda: self.source, at)
        return [
            Averager(estimand, self.fitted.covariance, lambda: self.source, held) for held in combinations
        ]

    def labels(self, keys: Sequence[Key], level: str, cells: Mapping[str, pd.Index]) -> dict[str, Any]:
        """Label columns for each key crossed with each cell, and a column ``at_x`` for each x named in ``at``."""
        n_cells = len(next(iter(cells.values())))
        key, cell = np.divmod(np.arange(len(keys) * n_cells), n_cells)
        places, names, levels = zip(*keys, strict=True)
        labels = {
            "variable": pd.Index(names).take(key),
            level: pd.Series(np.fromiter(levels, dtype=object, count=len(keys))[key], dtype=object),
            **{column: values.take(cell) for column, values in cells.items()},
        }
        for name in self.averagers[0].held if isinstance(self.at, Mapping) else ():
            held = pd.Index([averager.held[name] for averager in self.averagers])
            labels[f"at_{name}"] = held.take(np.array(places)[key])
        return labels

    def words(self, n_free: int) -> str:
        """In words, what the rows were, given how many variables ``at`` could have set."""
        at, averaged = self.at, "averaged over the rows" + " that reach the stage" * self.by_stage
        if isinstance(at, Mapping) and at:
            where = f"at the given {', '.join(map(str, at))}"
            return where if len(at) >= n_free else f"{where} and otherwise {averaged}"
        if at == "mean":
            return f"with numbers at their means and any factors {averaged}"
        return "with numbers at their means and factors at their commonest levels" if at else averaged

    def joined(self, parts: Sequence[Averages], what: str) -> Averages:
        """Averages in one piece, with a warning for each reason that some are NaN."""
        averages, at_risk = Averages.join(parts), self.averagers[0].estimand.at_risk
        averages.warn(self.fitted.fit, what)
        self.fitted.covariance.warn_if_unseen(averages.variance[~averages.undetermined.any(axis=-1)], what)
        self.fitted.covariance.degrees_of_freedom.warn_if_approximate()
        # An infinite slope spoils the root too, so any other NaN is that of a stage without rows.
        unexplained = np.isnan(averages.value) & ~averages.undetermined.any(axis=-1)
        if at_risk is not None and (empty := (unexplained & ~unexplained[:, :1]).any(axis=0)).any():
            names = listing(
                at_risk.fit.stages[stage].name for stage in np.unique(at_risk.stage_of_target[empty])
            )
            warn(f"No row of data reaches stage {names}, so its averages are NaN.", CovastatsWarning)
        return averages

    @cached_property
    def source(self) -> CaseSource:
        """The rows to average over, which are read on first use, since ``at`` may make them needless."""
        if self.data is None:
            return cases_of(self.fitted.require_training("An average without data=").dataset)
        fit = self.fitted.fit
        sample, response = fit.sample, None
        if self.by_stage and fit.response not in fit.encoder.variables:
            response = Response.find(fit.encoder.formula, fit.response, fit.structure.labels, self._columns)
        if self.weights is not None:
            return self._read([] if self.weights is False else [self.weights], response)
        found = [name for name in sample.weight_columns.values() if name in self._columns]
        cases = self._read(found, response)
        if len(found) == len(sample.weight_names):
            return cases
        if (
            len(sample.weight_columns) < len(sample.weight_names)
            and (own := self._as_fitted(cases)) is not None
        ):
            return own
        if not isinstance(cases, Cases) or len(cases) > 1:
            lacking = listing(name for name in sample.weight_names.values() if name not in found)
            warn(
                f"The fit is weighted by {lacking}, which data lacks, so this average is not. "
                "Give weights=, or weights=False if the rows are meant to count equally.",
                CovastatsWarning,
            )
        return cases

    def _read(self, weights: Sequence[Any], response: Response | None) -> CaseSource:
        """The rows of ``data``. A polars or Arrow table is read once, and only as far as it is needed."""
        encoder, data = self.fitted.fit.encoder, self.data
        if is_frame(data):
            wanted = [*encoder.variables, *(spec for spec in weights if isinstance(spec, str))]
            wanted += response.expression.columns if response else ()
            wanted += set(encoder.names).intersection(self._columns)  # the constant of an array
            data = as_pandas(data, wanted).reset_index(drop=True)
            # Its rows have no labels, so they take any that the weights have.
            if (labels := row_labels(self.weights)) is not None and len(labels) == len(data):
                data = data.set_axis(labels)
        return _kind(is_lazy(data)).of_table(encoder, data, weights, response)

    @cached_property
    def has_unknown_labels(self) -> bool:
        """Whether some row of ``data`` lacks its response."""
        return self.data is not None and bool(self.source.total(_unknown_pass)[0])

    @cached_property
    def _columns(self) -> tuple[str, ...]:
        if is_lazy(self.data):
            return tuple(map(str, getattr(self.data, "columns", ())))
        if is_frame(self.data):
            return tuple(Frame(self.data))
        table = table_of(self.fitted.fit.encoder, self.data)
        return () if table is None else table.names

    def _as_fitted(self, cases: CaseSource) -> Cases | None:
        """The cases with the weights that they had, if their labels and values show them to be rows of the fit."""
        training = self.fitted.training
        if (
            training is None
            or not isinstance(cases, Cases)
            or not isinstance(training.dataset, MemoryDataset)
        ):
            return None
        dataset = training.dataset
        if cases.index.equals(dataset.sample.index):
            positions = np.arange(len(cases))
        elif dataset.sample.index.is_unique and cases.index.isin(dataset.table.index).all():
            positions = dataset.sample.index.get_indexer(cases.index)
        else:
            return None
        used = np.flatnonzero(positions >= 0)
        cases, x = cases.take(used), dataset.matrix[positions[used]]
        if not len(used) or abs(cases.x - x).max() > 1e-12 * abs(x).max():
            return None
        return replace(cases, weights=dataset.sample.weights[positions[used]])


def marginal_effects(request: EffectRequest, variables: Any, between: Any, *, dummy: bool) -> EffectTable:
    """See ``Results.get_margeff``."""
    fitted, encoder, averagers = request.fitted, request.fitted.fit.encoder, request.averagers
    compared = _comparisons(encoder, variables, between)
    if dummy:
        numbers = [name for name, values in compared.items() if values is None]
        compared |= {
            name: [0, 1] for name, extent in extents(request.source, numbers).items() if extent.is_dummy
        }
    keys: list[Key] = []
    found = []
    with single_threaded_blas():
        for place, averager in enumerate(averagers):
            slopes = averager.slopes([name for name, values in compared.items() if values is None])
            for name, values in compared.items():
                keys += [(place, name, level) for level in (values[1:] if values else [None])]
                found.append(averager.changes(name, values) if values else slopes[name])
    averages = request.joined(found, "effects")
    return EffectTable(
        f"Effects on {_TARGET_WORDS[request.of]}, {request.words(len(encoder.variables))}.{_base_words(compared)}",
        request.labels(keys, "level", target_labels(fitted.fit.structure, request.of)),
        fitted.estimates.with_variances(
            averages.value.ravel(), averages.variance.ravel(), averages.df.ravel()
        ),
    )


def effect_by_stage(request: EffectRequest, variable: str, scores: Any, between: Any) -> EffectTable:
    """See ``Results.decompose_effect``."""
    fit = request.fitted.fit
    name, averagers = _one_variable(fit.encoder, variable), request.averagers
    compared = _comparisons(fit.encoder, name, None if between is None else {name: between})
    values, numbers = compared[name], None if scores is None else _scores(fit.classes, scores)
    with single_threaded_blas():
        found = [decompose(averager, name, values, numbers) for averager in averagers]
        factors = [
            {} if values else coefficient_times_weight(averager, name, pieces)
            for averager, pieces in zip(averagers, found, strict=True)
        ]
    averages = request.joined(found, "pieces")
    stages = pd.Index([*(stage.name for stage in fit.stages), "total"])
    targets = fit.structure.class_index if scores is None else pd.Index(["score"])

    def by_target(array: Array) -> Array:
        return array.reshape(-1, len(stages), len(targets)).swapaxes(1, 2).ravel()

    levels = values[1:] if values else [None]
    keys = [(place, name, level) for place in range(len(averagers)) for level in levels]
    cells = {
        "target": targets.repeat(len(stages)),
        "stage": stages[np.tile(np.arange(len(stages)), len(targets))],
    }
    labels = request.labels(keys, "level", cells)
    extras = {key: by_target(np.concatenate([each[key] for each in factors])) for key in factors[0]}
    for key in extras.keys() & labels.keys():
        raise CovastatsError(
            f"Rename the variable {key.removeprefix('at_')!r}: {key} is a column of this table."
        )
    target = _TARGET_WORDS["class"] if scores is None else "the expected score"
    averaging = request.words(len(fit.encoder.variables))
    return EffectTable(
        f"The effect of {name} on {target}, by stage, {averaging}.{_base_words(compared)}",
        labels,
        request.fitted.estimates.with_variances(*map(by_target, averages[:3])),
        extras,
    )


def curve(request: EffectRequest, variable: str, values: Any, alpha: float) -> pd.DataFrame:
    """See ``Results.get_curve``."""
    return curve_frame(average_probabilities(request, variable, values), alpha)


def default_grid(request: EffectRequest, variable: str) -> list[Any]:
    """The values that a curve runs over, unless it is given others."""
    encoder = request.fitted.fit.encoder
    return _grid(encoder, _one_variable(encoder, variable), lambda: request.source)


def average_probabilities(request: EffectRequest, variable: str, values: Any) -> EffectTable:
    """The points of a curve."""
    fit = request.fitted.fit
    name = _one_variable(fit.encoder, variable)
    if isinstance(request.at, Mapping) and name in request.at:
        raise CovastatsError(f"Give the values of {name!r} as the second argument, not in at.")
    averagers = request.averagers
    grid = default_grid(request, name) if values is None else as_list(as_pandas(values), "values")
    with single_threaded_blas():
        found = [averager.probabilities(name, grid) for averager in averagers]
    averages = request.joined(found, "average probabilities")
    keys = [(place, name, value) for place in range(len(averagers)) for value in grid]
    labels = request.labels(keys, "value", target_labels(fit.structure, request.of))
    labels["value"] = labels["value"].infer_objects()
    prob = request.fitted.estimates.with_variances(
        np.minimum(averages.value.ravel(), 1), averages.variance.ravel(), averages.df.ravel()
    )
    averaging = request.words(len(fit.encoder.variables) - 1)
    return EffectTable(f"{_TARGET_WORDS[request.of].capitalize()} by {name}, {averaging}.", labels, prob)


def curve_frame(points: EffectTable, alpha: float) -> pd.DataFrame:
    """Average probabilities as a long table, with intervals that are symmetric in the logit."""
    labels, prob = contents_of(points)
    positive = np.maximum(prob.value, np.finfo(float).tiny)
    low, high = prob.with_errors(np.log(positive), prob.std_err / positive).probability_limits(alpha)
    frame = pd.DataFrame(
        {**labels, "estimate": prob.value, "std_err": prob.std_err, "conf_low": low, "conf_high": high}
        | prob.df_column
    )
    frame.attrs["description"] = points.description
    return frame


def contents_of(table: EffectTable) -> tuple[Mapping[str, Any], Estimates]:
    """A table's label columns, and its estimates."""
    return table._labels, table._estimates


def cases_of(dataset: Dataset) -> CaseSource:
    """The rows of a fit, with their weights, wherever they are held."""
    return _kind(not isinstance(dataset, MemoryDataset)).of_dataset(dataset)


def _one_variable(encoder: Encoder, variable: Any) -> str:
    name, *others = check_variables(encoder, variable)
    if others:
        raise CovastatsError(f"Give one variable, not {listing([name, *others])}.")
    return name


def _comparisons(encoder: Encoder, variables: Any, between: Any) -> dict[str, list[Any] | None]:
    """For each variable, the values to compare with the first, or None for a derivative."""
    if not isinstance(between, Mapping | None):
        raise CovastatsError(f'between must be a dict such as {{"age": (30, 60)}}, not {between!r}.')
    given = {
        _one_variable(encoder, key): as_list(as_pandas(values), "between")
        for key, values in (between or {}).items()
    }
    names = list(encoder.variables) if variables is None else check_variables(encoder, as_pandas(variables))
    compared: dict[str, list[Any] | None] = {}
    for name in dict.fromkeys([*names, *given]):
        values = given.get(name, list(encoder.variables[name].levels or ()))
        if len(values) > 1 or (not values and is_number(encoder, name)):
            compared[name] = values or None
        elif variables is not None or name in given:
            raise CovastatsError(f"The effect of {name!r} needs two or more values to compare, in between.")
    if not compared:
        raise CovastatsError(
            "The model has no variable with an effect: no number, and no factor that varies."
        )
    return compared


def _grid(encoder: Encoder, name: str, source: Callable[[], CaseSource]) -> list[Any]:
    if levels := encoder.variables[name].levels:
        return list(levels)
    if not is_number(encoder, name):
        raise CovastatsError(f"Give the values of {name!r}, which is neither a number nor a factor.")
    extent = extents(source(), [name])[name]
    return np.unique(np.linspace(extent.low, extent.high, 2 if extent.is_dummy else _GRID_POINTS)).tolist()


def _scores(classes: Sequence[Any], scores: Any) -> Array:
    given = as_pandas(scores)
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


def _base_words(compared: Mapping[str, list[Any] | None]) -> str:
    """A sentence on the values from which changes are measured, if there are any."""
    bases = [f"{name} = {values[0]}" for name, values in compared.items() if values]
    return f" Changes are from {', '.join(bases[:8])}{', ...' * (len(bases) > 8)}." if bases else ""


def _kind(lazy: bool) -> Any:
    if not lazy:
        return Cases
    from covastats.distributed.predicting import DaskCases

    return DaskCases


def _unknown_pass(blocks: Iterator[Cases]) -> tuple[int]:
    return (sum(int(np.count_nonzero(cases.codes == -1)) for cases in blocks),)
