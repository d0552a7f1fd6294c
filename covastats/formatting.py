"""Numbers as a reader wants them, in tables and in sentences."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from covastats.arrays import Array

Format: TypeAlias = str | Callable[[Any], str]

MISSING = "–"
_DIGITS = 3
# Outside these sizes, fixed notation runs to too many zeros or digits.
_SMALLEST_FIXED, _LARGEST_FIXED = 1e-5, 1e12


def holds_numbers(values: pd.Series) -> bool:
    """Whether a column is one of quantities."""
    return pd.api.types.is_numeric_dtype(values) and not pd.api.types.is_bool_dtype(values)


def format_column(values: pd.Series, how: Format | None = None) -> list[str]:
    """Cells for a column. Numbers share their decimals, enough for three digits of a typical one."""
    if how is None and holds_numbers(values):
        numbers = values.to_numpy(dtype=float, na_value=np.nan)
        return list(map(shared_format(numbers), numbers))
    write = (lambda value: format(value, how)) if isinstance(how, str) else how or str
    return [MISSING if pd.isna(value) is True else write(value) for value in values]


def shared_format(numbers: Array) -> Callable[[float], str]:
    """One format for some numbers: the decimals for three digits of a typical one, and more for smaller ones."""
    sizes = np.abs(numbers[np.isfinite(numbers) & (numbers != 0)])
    if (sizes == sizes.round()).all():
        return partial(_written, decimals=0)
    return at_least(_decimals(max(float(np.median(sizes)), _SMALLEST_FIXED), _DIGITS))


def at_least(decimals: int) -> Callable[[float], str]:
    """A format with so many decimals, or as many more as three significant digits take."""
    return lambda value: _written(value, max(decimals, _decimals(value, _DIGITS)))


def number(value: float, digits: int = _DIGITS) -> str:
    """A number to so many significant digits."""
    return _written(value, _decimals(value, digits), digits)


def percentage(share: float, decimals: int = 1) -> str:
    """100 times a share, with so many decimals; below 1, with three significant digits."""
    return number(100 * share) if 0 < abs(share) < 0.01 else _written(100 * share, decimals)


def percent(share: float, decimals: int = 1) -> str:
    """Such as "28.3%" or "0.0125%"."""
    return f"{percentage(share, decimals)}%"


def with_error(estimate: float, std_err: float, unit: str = "nats") -> str:
    """An estimate to three digits, or to the more that its standard error supports; then that error, to two."""
    if not (math.isfinite(estimate) and 0 < std_err < math.inf):
        return f"{number(estimate)} {unit}".strip()
    shown = at_least(_decimals(max(std_err, _SMALLEST_FIXED), 2))(estimate)
    return f"{shown} {unit}".strip() + f" (standard error {number(std_err, 2)})"


def p_value(value: float) -> str:
    """A p-value to three decimals."""
    return "< 0.001" if value < 0.001 else f"{value:.3f}"


def count(amount: float, noun: str, plural: str | None = None) -> str:
    """A count with its noun, such as "1 stage" or "1,204 rows"."""
    return f"{amount:,.0f} {noun if amount == 1 else plural or noun + 's'}"


def _decimals(value: float, digits: int) -> int:
    if value == 0 or not math.isfinite(value):
        return 0
    return max(0, digits - 1 - math.floor(math.log10(abs(value))))


def _written(value: float, decimals: int, digits: int = _DIGITS) -> str:
    """Fixed notation with ``decimals``, or for a tiny or huge number, scientific notation with ``digits``."""
    if math.isnan(value):
        return MISSING
    if math.isinf(value):
        return "∞" if value > 0 else "−∞"
    fits = value == 0 or _SMALLEST_FIXED <= abs(value) < _LARGEST_FIXED
    return (f"{value + 0.0:,.{decimals}f}" if fits else f"{value:.{digits - 1}e}").replace("-", "−")
