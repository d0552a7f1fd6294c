"""Which effects a model's report shows: of which variables, between which values, and which are the largest."""

from dataclasses import dataclass
from math import comb
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import stdtr

from covastats.arrays import Array
from covastats.design.encoder import Encoder
from covastats.errors import DataError, NotAvailableError, TooLargeError
from covastats.inference.fit import Fit
from covastats.intercepts import AveragedStructure
from covastats.linalg import dense
from covastats.report import common
from covastats.report.model.analysis import Analysis
from covastats.report.model.coefficients import centred_coefficients, column_sizes
from covastats.results.results import Results

_MOST_VARIABLES = 10
_MOST_LEVELS = 6
_GRID_POINTS = 31
_ROWS_ON_A_BASIS = 100
_ROWS_SHUFFLED = 1_000
_FEWEST_ROWS, _MOST_ROWS = 200, 5_000
# For each row and value, a gradient has an entry for each class, logit on its path and column.
_GRADIENTS = 2e7
# An average over random intercepts may take so many nodes before it counts as dearer.
_NODES_IN_BUDGET = 5
_LARGEST_GRADIENT = 2e6
# Sizes that agree to so many decimals are ties, which rounding error must not decide.
TIE_DECIMALS = 9


@dataclass(frozen=True)
class Variable:
    """How a variable is moved. Tables compare its ``values`` with the first, and curves run over ``grid``.

    ``candidates`` are the values that findings may compare, in an order that owes nothing to a factor's own.
    """

    values: list[Any]
    candidates: list[Any]
    grid: list[Any]
    is_factor: bool = False
    at_quartiles: bool = False


@dataclass(frozen=True)
class EffectPlan:
    """The ``variables`` that a report covers, out of ``n_variables``; and the keywords for its ``n_rows`` rows."""

    variables: dict[str, Variable]
    n_variables: int
    rows: dict[str, Any]
    n_rows: int


def plan_effects(analysis: Analysis) -> EffectPlan:
    """The variables that move the logits most: numbers between their quartiles, factors between levels."""
    fit, encoder = analysis.fit, analysis.fit.encoder
    names = [name for name in analysis.variables if analysis.exposure in (None, name)]
    if not names:
        raise NotAvailableError("The model has no variable with an effect.")
    analysis.require_joint_covariance("The errors of effects", "get_margeff()")
    data, weights = analysis.random_cases(_affordable_rows(analysis.fitted.predictive.fit))
    ranking = _ranking(fit, names, data, weights)
    variables = {}
    for name in ranking.index[common.largest(ranking, _MOST_VARIABLES)]:
        known = encoder.variables[name]
        column = data[name] if isinstance(data, pd.DataFrame) else dense(data[:, [known.own_column]]).ravel()
        variable = _factor(known.levels, column, weights) if known.levels else _number(column, weights)
        if variable.values[0] != variable.values[-1]:
            variables[name] = variable
    if not variables:
        raise NotAvailableError("No variable varies among the rows, so none has an effect.")
    # Only the fit's own rows know their classes, and so which stages they reach.
    rows = {} if len(weights) >= analysis.n_rows else analysis.as_keywords(data, weights)
    return EffectPlan(variables, len(names), rows, len(weights))


def _affordable_rows(fit: Fit) -> int:
    structure = fit.structure
    on_paths = (structure.table >= 0)[structure.stage_of_vector].sum()
    gradient = on_paths * len(fit.encoder.names)
    if gradient > _LARGEST_GRADIENT:
        raise TooLargeError("The effects of so large a model are too slow for a report. Call get_margeff().")
    if isinstance(structure, AveragedStructure):
        gradient *= max(len(structure.rule.weights) / _NODES_IN_BUDGET, 1)
    return int(np.clip(_GRADIENTS / gradient, _FEWEST_ROWS, _MOST_ROWS))


def _factor(levels: tuple[Any, ...], column: Any, weights: Array) -> Variable:
    candidates = _commonest(levels, column, weights)
    reference, *others = levels
    values = [reference, *(level for level in others if level in candidates)]
    return Variable(values, candidates, values, is_factor=True)


def _number(column: Any, weights: Array) -> Variable:
    numbers = np.asarray(column, dtype=float)
    distinct = np.unique(numbers)
    quartiles = np.quantile(numbers, [0.25, 0.75], weights=weights, method="inverted_cdf")
    at_quartiles = len(distinct) > 2 and bool(quartiles[0] < quartiles[1])
    values = (quartiles if at_quartiles else distinct[[0, -1]]).tolist()
    # A number with few values may enter as a factor, which takes no others.
    grid = distinct
    if len(distinct) > _GRID_POINTS:
        grid = np.quantile(distinct, np.linspace(0, 1, _GRID_POINTS), method="nearest")
    return Variable(values, values, grid.tolist(), at_quartiles=at_quartiles)


def _ranking(fit: Fit, names: list[str], data: Any, weights: Array) -> pd.Series:
    """The variance that each variable gives the logits, if there are too many variables to cover."""
    if len(names) <= _MOST_VARIABLES:
        return pd.Series(0.0, names)
    if fit.basis:
        return _ranking_by_shuffles(fit, names, data, weights)
    encoder, sizes, coef = fit.encoder, column_sizes(fit), centred_coefficients(fit)

    def size(name: str) -> float:
        if (column := encoder.variables[name].own_column) is not None:
            return float(sizes[column])
        every = -(-len(weights) // _ROWS_SHUFFLED)
        return _shuffled_variance(encoder, coef, name, data.iloc[::every], weights[::every])

    return pd.Series({name: size(name) for name in names})


def _ranking_by_shuffles(fit: Fit, names: list[str], data: Any, weights: Array) -> pd.Series:
    """The same without coefficients: each variable's columns are shuffled among a few rows."""
    every = -(-len(weights) // _ROWS_ON_A_BASIS)
    few = data.iloc[::every] if isinstance(data, pd.DataFrame) else data[::every]
    z = dense(fit.columns.coordinates.shift(fit.encoder.encode(few).matrix[:]))
    donors, before = np.random.default_rng(0).permutation(len(z)), fit.structure.log_class(fit.logits(z))

    def size(name: str) -> float:
        shuffled, columns = z.copy(), list(fit.encoder.variables[name].columns)
        shuffled[:, columns] = z[:, columns][donors]
        return float(np.mean((fit.structure.log_class(fit.logits(shuffled)) - before) ** 2))

    return pd.Series({name: size(name) for name in names})


def _shuffled_variance(encoder: Encoder, coef: Array, name: str, data: pd.DataFrame, weights: Array) -> float:
    """Half the mean squared change of the logits when rows swap a variable's values, which no coding affects."""
    donors = np.random.default_rng(0).permutation(len(data))
    shuffled = data.copy()
    shuffled[name] = data[name].array[donors]
    try:
        change = (encoder.encode(shuffled).matrix - encoder.encode(data).matrix) @ coef.T
    except DataError:
        # Another row's value need not be valid here, as in log(a - b). Nor would the variable's quartiles be.
        return 0.0
    return float(np.average((change**2).sum(axis=1), weights=weights * weights[donors]) / 2)


def _commonest(levels: tuple[Any, ...], column: Any, weights: Array) -> list[Any]:
    """A few levels of most weight. Numbers and booleans are in rising order, other levels by falling weight."""
    totals = pd.Series(weights).groupby(np.asarray(column, dtype=object), sort=False).sum().to_dict()
    commonest = sorted(levels, key=lambda level: (-totals.get(level, 0), str(level)))[:_MOST_LEVELS]
    return sorted(commonest) if all(isinstance(level, Real) for level in levels) else commonest


@dataclass(frozen=True)
class LargestEffect:
    """A ``variable`` going from ``start`` to ``stop``, with its ``effects`` on the classes.

    ``least_pvalue`` is the least of the ``n_comparisons`` that it was chosen from.
    """

    variable: str
    start: Any
    stop: Any
    effects: pd.DataFrame
    least_pvalue: float
    n_comparisons: int

    @property
    def size(self) -> float:
        """The largest change of a class's probability."""
        return float(self.effects["estimate"].abs().max())


def largest_effects(analysis: Analysis, plan: EffectPlan) -> list[LargestEffect]:
    """One for each variable with an estimable effect, the largest first. No order or coding of levels matters."""
    results = analysis.results
    candidates = {name: variable.candidates for name, variable in plan.variables.items()}
    several = {name: values for name, values in candidates.items() if len(values) > 2}
    trials = _effects(results, plan, several)
    pairs = candidates | {name: _furthest_apart(several[name], trials[name]) for name in several}
    effects = _effects(results, plan, pairs)
    found = [
        LargestEffect(
            name,
            start,
            stop,
            effects[name],
            _least_pvalue(pd.concat([effects[name], trials.get(name)])),
            comb(len(candidates[name]), 2) * len(results.classes),
        )
        for name, (start, stop) in pairs.items()
    ]
    estimable = [change for change in found if not np.isnan(change.size)]
    return sorted(estimable, key=lambda change: -round(change.size, TIE_DECIMALS))


def _least_pvalue(effects: pd.DataFrame) -> float:
    """From the statistics, since the table has no p-values under a ridge."""
    return float((2 * stdtr(effects.get("df", np.inf), -effects["statistic"].abs())).min())


def _effects(results: Results, plan: EffectPlan, between: dict[str, list[Any]]) -> dict[str, pd.DataFrame]:
    """For each variable, the changes from its first value to each of the others."""
    if not between:
        return {}
    effects = results.get_margeff(variables=list(between), between=between, **plan.rows)
    return dict(iter(effects.summary_frame().groupby("variable", sort=False)))


def _furthest_apart(levels: list[Any], changes: pd.DataFrame) -> list[Any]:
    """The two levels between which some class's probability differs most, in their given order."""
    from_first = np.nan_to_num(changes["estimate"].to_numpy()).reshape(len(levels) - 1, -1)
    heights = np.vstack([np.zeros(from_first.shape[1]), from_first]).round(TIE_DECIMALS)
    widest = heights[:, np.ptp(heights, axis=0).argmax()]
    start, stop = sorted([widest.argmin(), widest.argmax()])
    return levels[:2] if start == stop else [levels[start], levels[stop]]
