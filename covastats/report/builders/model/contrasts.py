"""The effects that a model's report shows: for which variables, between which values, over which rows."""

from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from covastats.arrays import Array
from covastats.design.encoder import Encoder
from covastats.errors import DataError, NotAvailableError, TooLargeError
from covastats.inference.effects.cases import is_number
from covastats.linalg import dense
from covastats.report.builders import parts
from covastats.report.builders.model import budget
from covastats.report.builders.model.coefficients import centred_coefficients, column_sizes
from covastats.results.results import Results, fitted_of

_MOST_VARIABLES = 10
_MOST_LEVELS = 6
_ROWS_SHUFFLED = 1_000
_FEWEST_ROWS, _MOST_ROWS = 200, 5_000
# For each row and value, a gradient has an entry for each class, logit on its path and column.
_GRADIENTS = 2e7
_LARGEST_GRADIENT = 2e6


@dataclass(frozen=True)
class Contrasts:
    """Rows to average over, and for each variable the ``values`` that are compared with the first.

    ``candidates`` are the values that findings may compare, in an order that owes nothing to the factor's own.
    ``quartiled`` names the numbers whose two values are their quartiles, and ``grids`` has values for curves.
    """

    rows: dict[str, Any]
    n_rows: int
    values: dict[str, list[Any]]
    candidates: dict[str, list[Any]]
    quartiled: set[str]
    grids: dict[str, list[Any]]
    n_variables: int


def choose(results: Results) -> Contrasts:
    """The variables that move the logits most: numbers between their quartiles, factors between levels."""
    fit, variables = fitted_of(results).fit, fitted_of(results).fit.encoder.variables
    names = [name for name, each in variables.items() if each.levels or is_number(fit.encoder, name)]
    if not names:
        raise NotAvailableError("The model has no variable with an effect.")
    budget.require_joint_covariance(results, "The errors of effects", "get_margeff()")
    depth = (
        (fit.structure.table >= 0)[fit.structure.stage_of_vector].sum()
        if fit.structure.tree
        else len(fit.classes) ** 2
    )
    gradient = depth * len(fit.encoder.names)
    if gradient > _LARGEST_GRADIENT:
        raise TooLargeError("The effects of so large a model are too slow for a report. Call get_margeff().")
    data, weights = budget.some_cases(results, int(np.clip(_GRADIENTS / gradient, _FEWEST_ROWS, _MOST_ROWS)))
    ranking = _ranking(results, names, data, weights)
    values, candidates, quartiled, grids = {}, {}, set(), {}
    for name in ranking.index[parts.largest(ranking, _MOST_VARIABLES)]:
        each = variables[name]
        column = data[name] if isinstance(data, pd.DataFrame) else dense(data[:, [each.own_column]]).ravel()
        if each.levels:
            candidates[name] = _commonest(each.levels, column, weights)
            reference, *others = each.levels
            values[name] = grids[name] = [
                reference,
                *(level for level in others if level in candidates[name]),
            ]
            continue
        distinct = np.unique(np.asarray(column, dtype=float))
        quartiles = np.quantile(
            np.asarray(column, dtype=float), [0.25, 0.75], weights=weights, method="inverted_cdf"
        )
        if len(distinct) > 2 and quartiles[0] < quartiles[1]:
            quartiled.add(name)
        values[name] = (quartiles if name in quartiled else distinct[[0, -1]]).tolist()
        # A number with few values may enter as a factor, which takes no others.
        grids[name] = (
            distinct
            if len(distinct) <= 31
            else np.quantile(distinct, np.linspace(0, 1, 31), method="nearest")
        ).tolist()
    values = {name: each for name, each in values.items() if each[0] != each[-1]}
    if not values:
        raise NotAvailableError("No variable varies among the rows, so none has an effect.")
    # Only the fit's own rows know their classes, and so which stages they reach.
    rows = {} if len(weights) >= budget.n_rows(results) else {"data": data, "weights": weights}
    candidates = {name: candidates.get(name, each) for name, each in values.items()}
    return Contrasts(rows, len(weights), values, candidates, quartiled, grids, len(names))


def _ranking(results: Results, names: list[str], data: Any, weights: Array) -> pd.Series:
    """The variance that each variable gives the logits, if there are too many variables to cover."""
    if len(names) <= _MOST_VARIABLES:
        return pd.Series(0.0, names)
    encoder, sizes, coef = (
        fitted_of(results).fit.encoder,
        column_sizes(results),
        centred_coefficients(results),
    )

    def size(name: str) -> float:
        if (column := encoder.variables[name].own_column) is not None:
            return float(sizes[column])
        every = -(-len(weights) // _ROWS_SHUFFLED)
        return _shuffled_variance(encoder, coef, name, data.iloc[::every], weights[::every])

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
