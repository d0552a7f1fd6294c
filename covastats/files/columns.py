"""Giving a column of a file its type: numbers, labels, a known factor or plain text.

A column is held as its distinct values, so that each is judged once.
"""

import math
import re
from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from covastats.arrays import Array
from covastats.errors import DataError, listing
from covastats.files.cells import (
    NO_NUMBER,
    as_typed,
    clean,
    is_date,
    likeness,
    parse_number,
    resembles_number,
    unit_of,
)
from covastats.files.grid import Request, Role

_INTEGER = re.compile(r"(0|-?[1-9][0-9]{0,17})(\.0+)?")
_TRUTH = {"true": True, "false": False}
# Up to this many amounts with one unit, such as "10 mg" and "20 mg", are taken for levels.
_MOST_DOSES = 10
# Surveys keep codes such as 97, 98 and 999 for the kinds of non-response.
_RESERVED_CODE = re.compile(r"9+[6-9]")


@dataclass(frozen=True)
class Column:
    """Row ``rows[i]`` of the file holds ``values[codes[i]]``, or nothing where the code is -1."""

    name: str
    rows: pd.Index
    codes: Array
    values: list[Any]
    value_labels: Mapping[Any, str]

    @classmethod
    def of(cls, name: str, cells: pd.Series, value_labels: Mapping[Any, str]) -> "Column":
        codes, values = pd.factorize(cells)
        return cls(name, cells.index, codes, values.tolist(), value_labels)

    @cached_property
    def texts(self) -> list[str]:
        """Each distinct value as clean text."""
        return [clean(value) for value in self.values]

    @cached_property
    def labels(self) -> list[str]:
        """Each distinct value's label if it has one, else its text."""
        if not self.value_labels:
            return self.texts
        return [clean(self.value_labels.get(value, value)) for value in self.values]

    def without(self, absent: Iterable[bool]) -> "Column":
        """The column with the flagged values made missing."""
        kept = ~np.fromiter(absent, bool)
        if kept.all():
            return self
        codes = self.spread(np.where(kept, np.cumsum(kept) - 1, -1), -1)
        values = [value for value, keep in zip(self.values, kept, strict=True) if keep]
        return Column(self.name, self.rows, codes, values, self.value_labels)

    def spread(self, per_value: Any, fill: Any) -> Array:
        """An entry for each row, given one for each distinct value and ``fill`` for missing cells."""
        return np.append(per_value, [fill])[self.codes]

    def first_row(self, index: int) -> int:
        """The number of the first row that holds a distinct value."""
        return int(self.rows[np.argmax(self.codes == index)])

    def cite(self, index: int) -> str:
        """A distinct value and where it first stands, for a message."""
        return f"{self.labels[index][:80]!r} in row {self.first_row(index)}"


def convert(
    name: str, cells: pd.Series, labels: Mapping[Any, str], mark: str | None, request: Request
) -> Any:
    """A column's values in its role, given its value labels and the file's decimal mark."""
    role = request.role(name)
    if role.may_be_number and cells.dtype.kind in "iuf" and not labels:
        absent = [parse_number(token, mark or ".") for token in request.missing]
        return _checked(
            name, (cells.mask(cells.isin(absent)) if absent else cells).to_numpy(), cells.index, request
        )
    column = Column.of(name, cells, labels)
    if role is Role.COPY:
        typed = [as_typed(labels.get(value, value)) for value in column.values]
        return column.spread(np.array(typed, dtype=object), "")
    column = _without_missing(column, request)
    if role is Role.FACTOR:
        return _known_factor(column, request.levels[name], mark, request)
    if role is Role.LABEL:
        return _labels(column, request)
    return _numbers(column, mark, request) if role is Role.NUMBER else _infer(column, mark, request)


def _without_missing(column: Column, request: Request) -> Column:
    known = {clean(level) for level in request.levels.get(column.name, ())}
    if request.role(column.name) is Role.LABEL:
        known |= request.classes
    tokens = ({"#N/A"} if request.keep_na else {"NA", "#N/A"}) - known | {""} | request.missing
    return column.without(
        label in tokens or text in request.missing
        for text, label in zip(column.texts, column.labels, strict=True)
    )


def _infer(column: Column, mark: str | None, request: Request) -> Any:
    if column.value_labels:
        return _infer_labelled(column, mark, request)
    if column.values and all(text.lower() in _TRUTH for text in column.texts):
        truth = column.spread([float(_TRUTH[text.lower()]) for text in column.texts], np.nan)
        return pd.array(truth, dtype="boolean") if np.isnan(truth).any() else truth.astype(bool)
    filled = _without_no_number(column)
    if _mostly(filled, [is_date(text) for text in filled.texts]):
        if column.name not in request.roles:
            return _labels(column, request)
        raise DataError(
            f"Column {column.name!r} holds dates, such as {filled.cite(0)}. Turn them into a number, such as "
            f"days since a start, or pass {request.spell('text', [column.name])} to make each date a level."
        )
    units = Counter(map(unit_of, filled.texts))
    measured = any(unit and count > max(_MOST_DOSES, len(filled.texts) / 2) for unit, count in units.items())
    if not filled.values or measured or _mostly(filled, list(map(resembles_number, filled.texts))):
        return _numbers(column, mark, request)
    return _labels(column, request)


def _mostly(column: Column, flags: Sequence[bool]) -> bool:
    """Whether the flagged values are at least half of the distinct values or of the filled cells."""
    if not any(flags):
        return False
    return 2 * sum(flags) >= len(flags) or 2 * column.spread(flags, False).sum() >= (column.codes >= 0).sum()


def _infer_labelled(column: Column, mark: str | None, request: Request) -> Any:
    """A factor if every value has a label. A few labels, as on the ends of a scale, leave it a number."""
    labelled = [
        label
        for value, label in zip(column.values, column.labels, strict=True)
        if value in column.value_labels
    ]
    if any(isinstance(value, str) for value in column.values):
        return _labels(column, request)
    if len(labelled) == len(column.values):
        request.notify(
            f"Column {column.name!r} has value labels and is read as a factor; "
            f"pass {request.spell('numbers', [column.name])} for its codes."
        )
        return _labels(column, request)
    if off_scale := _off_scale(column):
        doubt = (
            f"Column {column.name!r} has {column.cite(off_scale[0])}, whose code {column.texts[off_scale[0]]} "
            f"lies off the scale of its numbers. Pass "
            f"{request.spell('missing', [column.labels[at] for at in off_scale])} if that means no answer, or "
            f"{request.spell('numbers', [column.name])} if the codes are amounts."
        )
        if column.name in request.roles:
            raise DataError(doubt)
        request.notify(f"{doubt} Until then it is read as a factor.")
        return _labels(column, request)
    if labelled:
        request.notify(
            f"Column {column.name!r} is read as numbers, including the codes labelled {listing(labelled)}. "
            f"If one means no answer, name it, as in {request.spell('missing', labelled[-1:])}."
        )
    return _numbers(column, mark, request)


def _off_scale(column: Column) -> list[int]:
    """The labelled values that look like codes for no answer, such as 99 or -1, rather than a scale's ends."""
    amounts = sorted(value for value in column.values if value not in column.value_labels)
    low, high = amounts[0], amounts[-1]
    step = max(1, np.median(np.diff(amounts))) if len(amounts) > 1 else 1

    def is_off(code: Any, text: str) -> bool:
        if code < 0 <= low or (code > high and _RESERVED_CODE.fullmatch(text)):
            return True
        # A labelled zero is an amount, however far below the others it lies.
        return code != 0 and not low - step <= code <= high + step

    pairs = enumerate(zip(column.values, column.texts, strict=True))
    return [at for at, (code, text) in pairs if code in column.value_labels and is_off(code, text)]


def _without_no_number(column: Column) -> Column:
    return column.without(text.lower() in NO_NUMBER for text in column.texts)


def _numbers(column: Column, mark: str | None, request: Request) -> Array:
    """The column under the one decimal mark that suits all of its cells."""
    column = _without_no_number(column)
    point, comma = (np.array(_readings(column, each), dtype=float) for each in ".,")
    not_point, not_comma = np.isnan(point), np.isnan(comma)
    if (not_point & not_comma).any():
        raise _not_a_number(column, np.flatnonzero(not_point & not_comma), request)
    if not_point.any() and not_comma.any():
        raise DataError(
            f"Column {column.name!r} mixes decimal marks: {column.cite(int(not_comma.argmax()))} and "
            f"{column.cite(int(not_point.argmax()))}. Use one mark throughout the column."
        )
    use_comma = not_point.any()
    if not use_comma and not not_comma.any() and (point != comma).any():
        use_comma = mark == ","
        # The file's habit may confirm a decimal mark, but only the user may call it a thousands mark.
        doubtful = [
            at for at in np.flatnonzero(point != comma) if mark is None or mark not in column.texts[at]
        ]
        if doubtful and request.decimal is None:
            at = int(doubtful[0])
            raise DataError(
                f"Column {column.name!r} has {column.cite(at)}, which could be {point[at]:g} or "
                f"{comma[at]:g}. Pass {request.spell('decimal', '.')} for the first or "
                f"{request.spell('decimal', ',')} for the second."
            )
    values = comma if use_comma else point
    values[np.isin(values, [parse_number(token, mark or ".") for token in request.missing])] = np.nan
    return _checked(column.name, column.spread(values, np.nan), column.rows, request)


def _readings(column: Column, mark: str) -> list[float]:
    return [
        float(value) if isinstance(value, int | float | Decimal) else parse_number(text, mark)
        for value, text in zip(column.values, column.texts, strict=True)
    ]


def _not_a_number(column: Column, strays: Array, request: Request) -> DataError:
    first = int(strays[0])
    more = f" (as are {listing((column.texts[at][:40] for at in strays[1:]), 3)})" if len(strays) > 1 else ""
    ways = [
        f"{request.spell('missing', [column.texts[first][:80]])} if it means no value",
        f"{request.spell('skip_rows', [column.first_row(first)])} if the row is not data",
    ]
    if request.role(column.name) is Role.INFER:
        ways.append(f"{request.spell('text', [column.name])} if the column is a factor")
    return DataError(
        f"Column {column.name!r} should hold numbers, but {column.cite(first)} is not a plain number{more}. "
        f"Correct it, or pass {', or '.join(ways)}."
    )


def _checked(name: str, values: Array, rows: pd.Index, request: Request) -> Array:
    """Finite numbers, as integers if all are whole, so that every format gives the same type."""
    values = values if values.dtype == np.int64 else values.astype(np.float64, copy=False)
    if np.isinf(values).any():
        row = int(rows[np.isinf(values).argmax()])
        raise DataError(
            f"Column {name!r} is infinite in row {row}. "
            f"Correct it, or pass {request.spell('skip_rows', [row])}."
        )
    whole = values.dtype != np.int64 and (values == np.rint(values)).all() and np.abs(values).max() < 2**53
    return values.astype(np.int64) if whole else values


def _labels(column: Column, request: Request) -> pd.Categorical:
    """Labels in the order of their codes if they have any, else sorted; plain integers are numbers."""
    texts = column.labels
    if column.value_labels:
        _check_distinct_labels(column)
    keys: list[Any] = texts
    if all(map(_INTEGER.fullmatch, texts)) and not any(
        "." in text for text in request.classes.intersection(texts)
    ):
        keys = [int(text.partition(".")[0]) for text in texts]
    elif column.name in request.roles and column.name not in request.text and not column.value_labels:
        _check_spellings(column, request)
    levels = (
        list(dict.fromkeys(keys[at] for at in _code_order(column)))
        if column.value_labels
        else sorted(set(keys))
    )
    position = {level: at for at, level in enumerate(levels)}
    return _categorical(column, [position[key] for key in keys], levels)


def _code_order(column: Column) -> list[int]:
    if all(value in column.value_labels for value in column.values):
        rank = {code: at for at, code in enumerate(column.value_labels)}
        return sorted(range(len(column.values)), key=lambda at: rank[column.values[at]])
    return sorted(range(len(column.values)), key=column.values.__getitem__)


def _check_distinct_labels(column: Column) -> None:
    for label, uses in Counter(column.labels).items():
        if uses > 1:
            codes = [text for text, other in zip(column.texts, column.labels, strict=True) if other == label]
            raise DataError(
                f"Column {column.name!r} gives the label {label!r} to the codes {listing(codes)}. "
                "Give each code its own label, or recode them as one."
            )


def _check_spellings(column: Column, request: Request) -> None:
    seen: dict[str, int] = {}
    for at, text in enumerate(column.labels):
        other = seen.setdefault(likeness(text), at)
        if column.labels[other] != text and not {text, column.labels[other]} <= request.classes:
            raise DataError(
                f"Column {column.name!r} has {column.cite(other)} and {column.cite(at)}, which differ only "
                "in case, spacing or a full stop. Spell them alike, or pass "
                f"{request.spell('text', [column.name])} to keep them apart."
            )


def _known_factor(
    column: Column, levels: Sequence[Hashable], mark: str | None, request: Request
) -> pd.Categorical:
    """The column matched to given levels by label or text, and to numbers and truth values by value."""
    by_text = {clean(level): at for at, level in enumerate(levels)}
    by_value = {level: at for at, level in enumerate(levels) if not isinstance(level, str)}
    if len(by_value) == len(levels):
        column = _without_no_number(column)
    found = []
    for index, (label, text) in enumerate(zip(column.labels, column.texts, strict=True)):
        value = _TRUTH.get(text.lower(), parse_number(text, mark or ".") if by_value else math.nan)
        at = by_text.get(label, by_text.get(text, by_value.get(value)))
        if at is None:
            raise DataError(
                f"Column {column.name!r} has {column.cite(index)}, which is not one of its levels "
                f"({listing(levels)}). Correct it, or pass {request.spell('missing', [label])}."
            )
        found.append(at)
    return _categorical(column, found, levels)


def _categorical(column: Column, positions: Sequence[int], levels: Sequence[Hashable]) -> pd.Categorical:
    return pd.Categorical.from_codes(column.spread(np.array(positions, dtype=np.intp), -1), list(levels))
