"""Transforms that learn from the rows of all partitions.

Those of ``design.moments`` need only sums, and all terms share the passes. Any other transform that learns,
such as a spline with knots at quantiles, is refused.
"""

from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from covastats.arrays import Array
from covastats.design.encoder import FormulaEncoder
from covastats.design.expressions import Expression
from covastats.design.factors import Factor, ModelFrame, moment_learner
from covastats.design.functions import LIBRARY
from covastats.design.transforms import Learner, Summand, is_summable, next_summand
from covastats.distributed.partitions import Partitions
from covastats.errors import DataError

_SPLINES = [LIBRARY[name] for name in ("bs", "cr", "cs", "cc")]


def learn_transforms(encoder: FormulaEncoder, few: ModelFrame, samples: Partitions) -> FormulaEncoder:
    """The encoder of the ``few`` rows, with its transforms learned from all ``samples`` (or None) instead."""
    factors = {source: replace(item, state=deepcopy(item.state)) for source, item in encoder.factors.items()}
    learners = [_learn(factor, encoder.context, few) for factor in factors.values()]
    asked = {learner: summand for learner in learners if (summand := next(learner, None))}
    while asked:
        sums = samples.map(partial(_sum_all, list(asked.values()))).reduce(sum)
        answered = [(learner, next_summand(learner, own)) for learner, own in zip(asked, sums, strict=True)]
        asked = {learner: summand for learner, summand in answered if summand}
    return replace(encoder, factors=factors)


def _learn(factor: Factor, context: Mapping[str, Any], few: ModelFrame) -> Learner:
    """Correct the factor's state in place. Calls are numbered from the inside out, so in the order needed."""
    expression = factor.expression
    calls: dict[int, Any] = {}
    expression.evaluate(few.values, context, factor.state, calls=calls)
    for number, state in sorted(factor.state.items()):
        function, arguments, options = calls[number]
        if not state or (function in _SPLINES and _is_fixed(options)):
            continue
        if factor.coding or not is_summable(function, arguments):
            raise _refusal(expression, function)
        yield from moment_learner(expression, context, factor.state, number, function)


def _sum_all(summands: Sequence[Summand], sample: ModelFrame | None) -> Array:
    if sample is None:
        return np.zeros((len(summands), 2))
    return np.array([summand(sample.values, sample.counts) for summand in summands])


def _is_fixed(options: Mapping[str, Any]) -> bool:
    stated = all(options.get(name) is not None for name in ("knots", "lower_bound", "upper_bound"))
    return stated and not isinstance(options.get("constraints"), str)


def _refusal(expression: Expression, function: Any) -> DataError:
    advice = (
        "State knots=, lower_bound= and upper_bound=, as in bs(x, knots=[1, 2], lower_bound=0, upper_bound=3)."
        if function in _SPLINES
        else "Compute it as a column first."
    )
    return DataError(
        f"The term {expression.text} learns from all the rows in a way that cannot be summed over the "
        f"partitions of a Dask collection. {advice}"
    )
