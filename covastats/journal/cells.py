"""One estimate as a cell: with its interval or its standard error, and perhaps with stars."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from covastats.errors import CovastatsError
from covastats.formatting import MISSING, as_typed, number, odds_ratio, rounded
from covastats.inference.estimates import critical_value

_STARS = (0.05, 0.01, 0.001)
_MOST_FIXED, _MOST_DECIMALS = 6, 12
_SMALLEST_FIXED, _LARGEST_FIXED = 1e-5, 1e5


class Entry(NamedTuple):
    """The numbers of a cell, on the scale that is shown, and any ``mark`` that points to a note."""

    estimate: float
    std_err: float
    conf_low: float
    conf_high: float
    pvalue: float
    mark: str = ""

    def exponentiated(self) -> "Entry":
        """An odds ratio from its logarithm. Its error is by the delta method."""
        with np.errstate(over="ignore", invalid="ignore"):
            ratio, low, high = np.exp([self.estimate, self.conf_low, self.conf_high])
            return Entry(ratio, ratio * self.std_err, low, high, self.pvalue, self.mark)

    def times(self, factor: float) -> "Entry":
        """In other units."""
        estimate, std_err, low, high = np.multiply(self[:4], factor)
        return Entry(estimate, std_err, low, high, self.pvalue, self.mark)


@dataclass(frozen=True)
class CellStyle:
    """What a cell shows beside its estimate. Without ``digits``, its precision decides its decimals."""

    alpha: float
    intervals: bool
    stars: bool
    digits: int | None = None

    def __post_init__(self) -> None:
        critical_value(self.alpha)  # refuses a bad alpha
        check_digits(self.digits)

    @property
    def in_brackets(self) -> str:
        """The words for what follows each estimate."""
        return (
            f"{as_typed(100 * (1 - self.alpha))}% confidence intervals"
            if self.intervals
            else "standard errors"
        )

    @property
    def star_note(self) -> str:
        """What the stars mean."""
        return ", ".join(f"{'*' * (n + 1)} p < {level}" for n, level in enumerate(_STARS)) + "."

    def write(self, entry: Entry, *, is_ratio: bool, least_decimals: int) -> str:
        """Such as "1.52 (1.10, 2.09)" or "0.418* (0.164)". A dash stands for what could not be estimated."""
        if math.isnan(entry.estimate):
            return MISSING
        spread = entry.conf_high - entry.conf_low if self.intervals else entry.std_err
        decimals = decimals_for(spread, least_decimals) if self.digits is None else self.digits

        def written(value: float) -> str:
            if self.digits is None and is_ratio and not (0.1 <= value < 100 or value == 0):
                return odds_ratio(value) if value > 1 else number(value, 2)
            if abs(value) >= _LARGEST_FIXED or (decimals > _MOST_FIXED and abs(value) < _SMALLEST_FIXED):
                return number(value)
            return rounded(value, decimals)

        stars = "*" * sum(entry.pvalue < level for level in _STARS) if self.stars else ""
        text = written(entry.estimate) + stars + entry.mark
        beside = [entry.conf_low, entry.conf_high] if self.intervals else [entry.std_err]
        if np.isnan(beside).all():
            return text
        return f"{text} ({pair(*map(written, beside))})"


def pair(*texts: str) -> str:
    """Two limits, between a comma unless they hold commas of their own."""
    return (" to " if "," in "".join(texts) else ", ").join(texts)


def decimals_for(spread: float, least: int) -> int:
    """The decimals that show two digits of an error, of an interval's length or of a standard deviation."""
    if not 0 < spread < math.inf:
        return least
    return min(max(1 - math.floor(math.log10(spread)), least), _MOST_DECIMALS)


def check_digits(digits: object) -> None:
    """Refuse what is no number of decimals."""
    if digits is not None and (type(digits) is not int or not 0 <= digits <= _MOST_DECIMALS):
        raise CovastatsError(f"digits must be a whole number from 0 to {_MOST_DECIMALS}, not {digits!r}.")
