"""The values at which variables are held: those that the user gives, and those that describe the rows."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import Any, Literal, TypeAlias

import numpy as np
import pandas as pd

from covastats.arrays import Array
from covastats.design import Encoder
from covastats.errors import CovastatsError, DataError, listing
from covastats.inference.effects.averages import check_weight
from covastats.inference.effects.cases import Cases, CaseSource, is_number
from covastats.tables import as_labels

At: TypeAlias = Literal["mean", "typical"] | Mapping[str, Any] | None


@dataclass(frozen=True)
class Extent:
    """A numeric variable's weighted mean and range, and whether it holds only 0 and 1."""

    mean: float
    low: float
    high: float
    is_dummy: bool


def check_variables(encoder: Encoder, names: Any) -> list[str]:
    """One name or several, as a list of the model's variables."""
    names = [str(name) for name in as_list(names, "variables")]
    if unknown := [name for name in names if name not in encoder.variables]:
        raise DataError(
            f"The model has no variable {listing(unknown)}. Its variables, which are columns of the data "
            f"and not terms, are {listing(encoder.variables, 20) or 'none'}."
        )
    return list(dict.fromkeys(names))


def as_list(given: Any, what: str) -> list[Any]:
    """One value or several, as a list that is not empty."""
    values = list(given) if pd.api.types.is_list_like(given) else [given]
    if not values or not all(map(pd.api.types.is_scalar, values)):
        raise CovastatsError(f"Give one value or a flat list of them for {what}, not {given!r}.")
    return [value.item() if isinstance(value, np.number | np.bool_ | np.str_) else value for value in values]


def scenarios(encoder: Encoder, source: Callable[[], CaseSource], at: At) -> list[dict[str, Any]]:
    """Each combination of the values that ``at`` asks for."""
    if at is None:
        return [{}]
    if isinstance(at, str) and at in ("mean", "typical"):
        numbers = [name for name in encoder.variables if is_number(encoder, name)]
        held: dict[str, Any] = {name: each.mean for name, each in extents(source(), numbers).items()}
        if at == "typical":
            factors = {name: each.levels for name, each in encoder.variables.items() if each.levels}
            weights = source().total(partial(_level_pass, factors))
            held |= {
                name: factors[name][weight.argmax()] for name, weight in zip(factors, weights, strict=True)
            }
        return [held]
    if not isinstance(at, Mapping):
        raise CovastatsError(
            f'at must be "mean", "typical" or a dict such as {{"age": [30, 60]}}, not {at!r}.'
        )
    given = {check_variables(encoder, key)[0]: as_list(value, repr(key)) for key, value in at.items()}
    if at_mean := [name for name, values in given.items() if is_number(encoder, name) and "mean" in values]:
        for name, extent in extents(source(), at_mean).items():
            given[name] = [extent.mean if value == "mean" else value for value in given[name]]
    return [dict(zip(given, values, strict=True)) for values in product(*given.values())]


def extents(source: CaseSource, names: Sequence[str]) -> dict[str, Extent]:
    """A description of some numeric variables."""
    weight, sums, others, lows, highs = source.total(partial(_extent_pass, names))
    check_weight(weight)
    fields = sums / weight, np.min(lows, axis=0), np.max(highs, axis=0), others == 0
    return {
        name: Extent(*row) for name, *row in zip(names, *(field.tolist() for field in fields), strict=True)
    }


def _extent_pass(names: Sequence[str], blocks: Iterator[Cases]) -> tuple[Any, ...]:
    weight, sums, others = 0.0, np.zeros(len(names)), np.zeros(len(names))
    low, high = np.full(len(names), np.inf), np.full(len(names), -np.inf)
    for cases in blocks:
        x = cases.numbers(names)
        weight += cases.weights.sum()
        sums += cases.weights @ x
        others += ((x != 0) & (x != 1)).sum(axis=0)
        low, high = np.minimum(low, x.min(axis=0)), np.maximum(high, x.max(axis=0))
    return weight, sums, others, [low], [high]


def _level_pass(factors: Mapping[str, tuple[Any, ...]], blocks: Iterator[Cases]) -> tuple[Array, ...]:
    totals = tuple(np.zeros(len(levels)) for levels in factors.values())
    for cases in blocks:
        for total, (name, levels) in zip(totals, factors.items(), strict=True):
            total += np.bincount(
                as_labels(cases.values[name]).recode(levels, name), cases.weights, len(levels)
            )
    return totals
