"""Giving a column of a file its type: numbers, labels, a known factor or plain text."""

import re
from collections import Counter
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd

from covastats.arrays import Array
from covastats.errors import DataError, listing
from covastats.files.cells import NO_NUMBER, as_typed, clean, likeness, marks_that_fit, parse_number
from covastats.files.request import Grid, Request, Role

_TRUTH = {"true": True, "false": False}
_INTEGER = re.compile(r"(0|-?[1-9][0-9]{0,17})(\.0+)?")
_DATE_OR_TIME = re.compile(
    r"(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.](\d\d){1,2}|\d\d?[- ]?[^\W\d]{3,9}[- ]?(\d\d){1,2}"
    r"|[^\W\d]{3,9} \d\d?, \d{4})([ T]\d\d?:.*)?|(-?\d+ days?,? \+?)?\d\d?:[0-5]\d(:\d\d\S*)?( ?[AaPp][Mm])?"
)
# Such as $5, 5% and (5).
_DRESSED = re.compile(r"[-+($€£¥₹\s]*\d[\d.,\s']*[)%$€£¥₹*\s]*")
_WITH_UNIT = re.compile(r"-?\d[\d.,]*\s*([^\d\s.,]\D{0,9})")
_COUNT_OR_BAND = re.compile(r"([<>≤≥]=? ?)?\d+( ?\+| ?[-\u2013] ?\d+| (or|and) [a-z]+)?")
_CELL_ERROR = re.compile(r"#(DIV/0!|NAME\?|NUM!|REF!|VALUE!|SPILL!|CALC!)")
# Surveys keep codes such as 97, 98 and 999 for the kinds of non-response.
_RESERVED_CODE = re.compile(r"9+[6-9]")
# Up to this many doses or bands, such as "10 mg" or "3+", are the levels of a factor.
_FEW = 10
# This many distinct values show what kind of column it is.
_MANY = 1000


@dataclass(frozen=True)
class Column:
    """A column by its distinct ``values``, so that each is judged once.

    Row ``rows[i]`` holds ``values[codes[i]]``. ``texts`` has the label or text of each code that is not missing.
    """

    name: str
    rows: pd.Index
    codes: Array
    values: list[Any]
    texts: dict[int, str]
    value_labels: Mapping[Any, str]
    mark: str | None
    request: Request

    def without(self, is_absent: Callable[[str], bool]) -> "Column":
        """The column with more of its texts missing."""
        return replace(self, texts={code: text for code, text in self.texts.items() if not is_absent(text)})

    def where(self, holds: Callable[[str], Any]) -> list[int]:
        """The codes of the texts that pass a test."""
        return [code for code, text in self.texts.items() if holds(text)]

    def mostly(self, holds: Callable[[str], Any]) -> bool:
        """Whether half of the distinct values, or of the filled cells, pass a test."""
        found = self.where(holds)
        if not found or 2 * len(found) >= len(self.texts):
            return bool(found)
        return bool(2 * np.isin(self.codes, found).sum() >= np.isin(self.codes, list(self.texts)).sum())

    def spread(self, by_code: Mapping[int, Any], fill: Any, dtype: Any) -> Array:
        """An entry for each row, with ``fill`` for the codes that have none."""
        table = np.full(len(self.values) + 1, fill, dtype)
        table[list(by_code)] = list(by_code.values())
        return table.take(self.codes)

    def factor(self, by_code: Mapping[int, int], levels: Sequence[Hashable]) -> pd.Categorical:
        """The rows as a factor, given each code's position among the levels."""
        smallest = np.min_scalar_type(-len(levels) - 1)
        is_same = by_code == {code: code for code in range(len(self.values))}
        codes = self.codes if is_same else self.spread(by_code, -1, smallest)
        return pd.Categorical.from_codes(codes.astype(smallest), list(levels), validate=False)

    def first_row(self, code: int) -> int:
        return int(self.rows[np.argmax(self.codes == code)])

    def cite(self, code: int) -> str:
        """A value and where it first stands, for a message."""
        return f"{self.texts[code][:80]!r} in row {self.first_row(code)}"

    def error(self, fault: str, **options: Any) -> DataError:
        """The error for a fault in the column, with the options that would each settle it."""
        ways = [f"{self.request.spell(name, value)} {when}" for name, (value, when) in options.items()]
        return DataError(f"Column {self.name!r} {fault}. Correct it, or pass {', or '.join(ways)}.")


def convert(name: str, grid: Grid, request: Request) -> Any:
    """A column's values, in its role."""
    try:
        return _convert(name, grid, request)
    except DataError as error:
        if request.names(name) or not grid.is_typed:
            raise
        request.notify(f"{error} Until then it is left as it is stored.")
        cells, labels = grid.cells[name], grid.value_labels[name]
        return _labels(_column(name, grid, request)) if labels else cells.array


def _convert(name: str, grid: Grid, request: Request) -> Any:
    role, cells = request.role(name), grid.cells[name]
    if role.may_be_number and cells.dtype.kind in "iuf" and not grid.value_labels.get(name):
        return _checked(name, np.require(cells.array, requirements="W"), grid.rows, grid.mark, request)
    if role is Role.COPY:
        labels = grid.value_labels.get(name, {})
        as_text = (lambda cell: labels.get(cell, as_typed(cell))) if labels else as_typed
        return cells.astype(object).map(as_text, na_action="ignore").fillna("").to_numpy(object)
    column = _column(name, grid, request)
    if role is Role.FACTOR:
        return _known_factor(column, request.levels[name])
    return {Role.LABEL: _labels, Role.NUMBER: _numbers, Role.INFER: _infer}[role](column)


def _column(name: str, grid: Grid, request: Request) -> Column:
    """The column less its missing values. A value label is never missing for its spelling alone."""
    try:
        codes, distinct = _factorize(grid.cells[name])
    except (TypeError, NotImplementedError) as error:
        raise DataError(f"Column {name!r} holds lists or records. Keep one value in each cell.") from error
    values, labels, missing = distinct.tolist(), grid.value_labels.get(name, {}), request.missing
    known = {clean(level) for level in request.levels.get(name, ())}
    known |= request.classes if request.role(name) is Role.LABEL else set()
    absent = {"", "#N/A", "#NULL!", "" if request.keep_na else "NA"} - known
    texts = {
        code: labels.get(value, text)
        for code, (value, text) in enumerate(zip(values, map(clean, values), strict=True))
        if (text not in absent or value in labels)
        and text not in missing
        and labels.get(value) not in missing
    }
    return Column(name, grid.rows, codes, values, texts, labels, grid.mark, request)


def _factorize(cells: pd.Series) -> tuple[Array, pd.Index]:
    """Categories serve as they are, if the first rows show that none is unused."""
    if isinstance(cells.dtype, pd.CategoricalDtype) and cells.iloc[:_MANY].nunique() == len(
        cells.cat.categories
    ):
        return cells.array.codes, cells.cat.categories
    return pd.factorize(cells)


def _is_no_number(text: str) -> bool:
    return text.lower() in NO_NUMBER


def _infer(column: Column) -> Any:
    if column.value_labels:
        return _infer_labelled(column)
    if column.texts and all(text.lower() in _TRUTH for text in column.texts.values()):
        truth = column.spread(
            {code: _TRUTH[text.lower()] for code, text in column.texts.items()}, np.nan, float
        )
        return pd.array(truth, dtype="boolean") if np.isnan(truth).any() else truth.astype(bool)
    filled = replace(column, texts=dict(islice(column.texts.items(), _MANY))).without(_is_no_number)
    texts = filled.texts.values()
    if filled.mostly(_DATE_OR_TIME.fullmatch):
        if not column.request.names(column.name):
            return _labels(column)
        raise column.error(
            f"holds dates or times, such as {filled.cite(min(filled.texts))}, where a model needs numbers, "
            "such as days since a start",
            text=([column.name], "to make each a level"),
        )
    if len(texts) <= _FEW and all(map(_COUNT_OR_BAND.fullmatch, texts)) and not all(map(str.isdigit, texts)):
        return _labels(column)
    units = Counter(found[1] for found in map(_WITH_UNIT.fullmatch, texts) if found)
    has_unit = max(units.values(), default=0) > max(_FEW, len(texts) / 2)
    if not texts or has_unit or filled.mostly(lambda text: _DRESSED.fullmatch(text) or marks_that_fit(text)):
        return _numbers(column)
    return _labels(column)


def _infer_labelled(column: Column) -> Any:
    """A factor if every value has a label. A few labels, as on the ends of a scale, leave it a number."""
    name, request = column.name, column.request
    labelled = [code for code in column.texts if column.values[code] in column.value_labels]
    if any(isinstance(value, str) for value in column.values):
        return _labels(column)
    if len(labelled) == len(column.texts):
        request.notify(
            f"Column {name!r} has value labels and is read as a factor; "
            f"pass {request.spell('numbers', [name])} for its codes."
        )
        return _labels(column)
    amounts = sorted(column.values[code] for code in column.texts.keys() - labelled)
    if off_scale := [code for code in labelled if _is_off_scale(column.values[code], amounts)]:
        raise column.error(
            f"has {column.cite(off_scale[0])}, whose code {clean(column.values[off_scale[0]])} lies off the "
            "scale of its numbers",
            missing=([column.texts[code] for code in off_scale], "if that means no answer"),
            numbers=([name], "if the codes are amounts"),
        )
    if labels := [column.texts[code] for code in labelled]:
        request.notify(
            f"Column {name!r} is read as numbers, including the codes labelled {listing(labels)}. "
            f"If one means no answer, name it, as in {request.spell('missing', labels[-1:])}."
        )
    return _numbers(column)


def _is_off_scale(code: float, amounts: Sequence[float]) -> bool:
    """Whether a labelled code looks like one for no answer, such as 99 or -1, rather than a scale's end."""
    low, high = amounts[0], amounts[-1]
    step = np.diff(amounts).max(initial=1)
    if code < 0 <= low or (code > high and _RESERVED_CODE.fullmatch(clean(code))):
        return True
    # A labelled zero is an amount, however far below the others it lies.
    return code != 0 and not low - step <= code <= high + step


def _numbers(column: Column) -> Array:
    """The column under the one decimal mark that suits all of its cells."""
    column, request = column if column.value_labels else column.without(_is_no_number), column.request
    codes = np.array(list(column.texts), dtype=np.intp)
    point, comma = (np.array([parse_number(column.values[code], mark) for code in codes]) for mark in ".,")
    not_point, not_comma = codes[np.isnan(point)], codes[np.isnan(comma)]
    if len(strays := np.intersect1d(not_point, not_comma)):
        as_factor = {"text": ([column.name], "if the column is a factor")}
        raise column.error(
            f"should hold numbers, but {column.cite(strays[0])} is not a plain number",
            missing=([column.texts[code][:80] for code in strays[:3]], "if that means no value"),
            skip_rows=([column.first_row(strays[0])], "if the row is not data"),
            **(as_factor if request.role(column.name) is Role.INFER else {}),
        )
    if len(not_point) and len(not_comma):
        raise DataError(
            f"Column {column.name!r} mixes decimal marks: {column.cite(not_comma[0])} and "
            f"{column.cite(not_point[0])}. Use one mark throughout the column."
        )
    mark = "," if len(not_point) else "." if len(not_comma) else request.decimal
    for at in np.flatnonzero(point != comma) if mark is None else ():
        # The file's habit may confirm a decimal mark, but only the user may call it a thousands mark.
        if column.mark is None or column.mark not in column.texts[codes[at]]:
            raise column.error(
                f"has {column.cite(codes[at])}, which could be {point[at]:g} or {comma[at]:g}",
                decimal=(".", f"for the first, or {request.spell('decimal', ',')} for the second"),
            )
    numbers = dict(zip(codes, comma if (mark or column.mark) == "," else point, strict=True))
    return _checked(column.name, column.spread(numbers, np.nan, float), column.rows, column.mark, request)


def _checked(name: str, values: Array, rows: pd.Index, mark: str | None, request: Request) -> Array:
    """Finite numbers less the missing codes, as integers if all are whole, so that every format gives one type."""
    if request.missing:
        absent = np.isin(values, [parse_number(token, mark or ".") for token in request.missing])
        values = np.where(absent, np.nan, values) if absent.any() else values
    if values.dtype.kind != "f":
        return values.astype(np.int64, copy=False) if np.can_cast(values.dtype, np.int64) else values
    with np.errstate(invalid="ignore"):
        if values[0].is_integer() and ((whole := values.astype(np.int64)) == values).all():
            return whole
    if np.isinf(values).any():
        row = int(rows[np.isinf(values).argmax()])
        raise DataError(
            f"Column {name!r} is infinite in row {row}. Correct it, or pass {request.spell('skip_rows', [row])}."
        )
    return values.astype(np.float64, copy=False)


def _labels(column: Column) -> pd.Categorical:
    """Labels in the order of their codes if they have any, else sorted; plain integers are numbers."""
    request, texts = column.request, column.texts
    keys: dict[int, Any] = _told_apart(column) if column.value_labels else texts
    if all(map(_INTEGER.fullmatch, keys.values())) and not any(
        "." in text for text in request.classes.intersection(keys.values())
    ):
        keys = {code: int(text.partition(".")[0]) for code, text in keys.items()}
    elif request.names(column.name) and column.name not in request.text and not column.value_labels:
        _check_spellings(column)
    levels = (
        list(dict.fromkeys(keys.values())) if column.value_labels else sorted(dict.fromkeys(keys.values()))
    )
    position = {level: at for at, level in enumerate(levels)}
    return column.factor({code: position[key] for code, key in keys.items()}, levels)


def _told_apart(column: Column) -> dict[int, str]:
    """The labels in the order of their codes. One that several codes share is followed by the code."""
    values, labels = column.values, column.value_labels
    rank = {value: at for at, value in enumerate(labels)}
    is_whole = all(values[code] in rank for code in column.texts)
    uses = Counter([*labels.values(), *(clean(value) for value in values if value not in rank)])
    order = sorted(
        column.texts.items(), key=lambda item: rank[values[item[0]]] if is_whole else values[item[0]]
    )
    return {code: f"{text} ({clean(values[code])})" if uses[text] > 1 else text for code, text in order}


def _check_spellings(column: Column) -> None:
    for code in column.where(_CELL_ERROR.fullmatch):
        raise column.error(
            f"has the spreadsheet's error {column.cite(code)}",
            missing=([column.texts[code]], "if it means no value"),
        )
    seen: dict[str, int] = {}
    for code, text in column.texts.items():
        other = seen.setdefault(likeness(text), code)
        if column.texts[other] != text and not {text, column.texts[other]} <= column.request.classes:
            raise column.error(
                f"has {column.cite(other)} and {column.cite(code)}, which differ only in case, spacing or a "
                "full stop",
                text=([column.name], "to keep them apart"),
            )


def _known_factor(column: Column, levels: Sequence[Hashable]) -> pd.Categorical:
    """The column matched to given levels by label or text, and to numbers and truth values by value."""
    by_text = {clean(level): at for at, level in enumerate(levels)}
    by_value = {level: at for at, level in enumerate(levels) if not isinstance(level, str)}
    if len(by_value) == len(levels):
        column = column.without(_is_no_number)
    found = {}
    for code, label in (_told_apart(column) if column.value_labels else column.texts).items():
        text = clean(column.values[code])
        value = _TRUTH.get(text.lower(), parse_number(column.values[code], column.mark or "."))
        at = by_text.get(label, by_text.get(column.texts[code], by_text.get(text, by_value.get(value))))
        if at is None:
            raise column.error(
                f"has {column.cite(code)}, which is not one of its levels ({listing(levels)})",
                missing=([column.texts[code]], "if it means no value"),
            )
        found[code] = at
    return column.factor(found, levels)
