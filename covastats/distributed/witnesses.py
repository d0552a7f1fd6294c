"""A few rows that between them show every class and every level.

Levels are then learned from these rows by the rules that apply in memory. Witnesses of witnesses are
witnesses, so they can be merged in a tree, and their number depends on the levels alone.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from covastats.arrays import Array
from covastats.design.expressions import Expression
from covastats.design.factors import ModelFrame, evaluate
from covastats.design.functions import LIBRARY, learns
from covastats.errors import TooLargeError
from covastats.limits import MAX_CLASSES, MAX_COLUMNS
from covastats.tables import Labels, Values, kind_of

# Enough distinct numbers for a transform to find its columns, and to show that it works row by row.
_DISTINCT_NUMBERS = 64


def class_witnesses(name: str, response: Values) -> Array:
    """The first row of each class."""
    rows = _firsts(response)
    if len(rows) > MAX_CLASSES:
        raise TooLargeError(
            f"The response {name!r} has over {MAX_CLASSES:,} distinct values, which is the limit, like an "
            "identifier or a continuous measurement. Choose a column of class labels, or group the values."
        )
    return rows


def level_witnesses(
    expressions: Sequence[Expression], context: Mapping[str, Any], sample: ModelFrame
) -> Iterator[Array]:
    """The first row of each level of each column and factor, and some that span each transformed number."""
    transformed = {name for item in expressions if not item.is_column for name in item.columns}
    for name in dict.fromkeys(name for item in expressions for name in item.columns):
        values = sample.values[name]
        if isinstance(values, Labels):
            yield _levels(name, values)
        elif name in transformed:
            yield np.array([*_firsts(values)[:_DISTINCT_NUMBERS], values.argmin(), values.argmax()])
    for item in expressions:
        if not any(learns(context.get(name, LIBRARY.get(name))) for name in item.functions):
            for values in evaluate(item, sample, context, {}).values():
                if item.coding is not None or (kind_of(values) == "labels" and not item.is_column):
                    yield _levels(item.text, values)


def _levels(name: str, values: Values) -> Array:
    rows = _firsts(values)
    if len(rows) > MAX_COLUMNS:
        raise TooLargeError(
            f"The factor {name} has over {MAX_COLUMNS:,} levels, which is the limit, like an identifier. "
            "Leave it out, group its levels, or convert it to numbers if that is what it holds."
        )
    return rows


def _firsts(values: Values) -> Array:
    return np.flatnonzero(~pd.Index(values.codes if isinstance(values, Labels) else values).duplicated())
