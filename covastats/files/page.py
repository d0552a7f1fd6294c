"""Finding the table on a page that a person laid out, with its title, blank rows, totals and notes.

A row that could be data is never dropped: it is kept, or else the caller is asked.
"""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

from covastats.errors import DataError, listing
from covastats.files.cells import clean, likeness, marks_that_fit, parse_number, usual_mark
from covastats.files.request import Grid, Request

# The header must be among this many first rows.
HEAD_ROWS = 100
# The cleaned cells of a file's first rows, by row number.
Head = Mapping[int, Sequence[str]]
# How a footnote starts.
_MARKED = r"\s*([*†©#]|```|(notes?|sources?|quelle|fuente)\b[^:]{0,12}:)"
_SENTENCE = r"(\S+ ){3,}\S+\.$|(\S+ ){7}"
_WORD = r".*[a-z]{3}"
_TOTAL = r"\s*((\S+ ){0,2}(sub-?)?total[es]?( \(.*\))?|sum|summe|(ins)?gesamt|totaal|итого|合计|合計)[\s:]*$"
_MEAN = ("mean", "average")
_MOST_NOTES = 50


@dataclass(frozen=True)
class Header:
    """The ``row`` of column ``names``, the ``positions`` of those wanted, and the file's decimal ``mark``."""

    row: int
    names: Sequence[str]
    positions: Mapping[str, int]
    mark: str | None

    @classmethod
    def at(cls, row: int, head: Head, request: Request, default_mark: str | None) -> "Header":
        """The header in that row. A note says what stood above it."""
        if above := [cells for number, cells in head.items() if number < row and any(cells)]:
            start = next(filter(None, above[0]))[:60]
            request.notify(f"The header is row {row}; skipped {len(above)} above it, starting {start!r}.")
        positions = request.locate(head[row])
        numeric = [at for name, at in positions.items() if request.role(name).may_be_number]
        texts = (cells[at] for number, cells in head.items() if number > row for at in numeric)
        return cls(row, head[row], positions, request.decimal or usual_mark(texts, default_mark))

    def table(self, cells: pd.DataFrame, request: Request) -> Grid:
        """The data among the cells below the header, whose columns are numbered from 0."""
        cells = request.skip(cells, request.skip_rows, "{rows} as asked")
        cells = request.skip(cells, _blank(cells), "blank {rows}")
        cells = request.skip(cells, _repeats(cells, self.names), "{rows} repeating the header")
        cells = request.skip(cells, _notes(cells, self, request), "{rows} of notes below the table")
        cells = request.skip(cells, _totals(cells, self, request), "{rows} of totals")
        return Grid({name: cells[at] for name, at in self.positions.items()}, cells.index, self.mark)


def header_row(head: Head, request: Request) -> int:
    """The number of the first full row among those that hold most of the named columns."""
    rows = {number: cells for number, cells in head.items() if any(cells) and number not in request.skip_rows}
    if not rows:
        raise DataError("The file holds no table.")
    if request.header_row is not None:
        if request.header_row not in rows:
            raise DataError(
                f"Row {request.header_row} cannot be the header: it is empty, skipped, or not among "
                f"the first {HEAD_ROWS}."
            )
        return request.header_row
    wanted = {likeness(clean(name)) for name in request.roles}
    found = {n: len(wanted.intersection(map(likeness, cells))) if wanted else 0 for n, cells in rows.items()}
    most = max(found.values())
    filled = {number: sum(map(bool, cells)) for number, cells in rows.items() if found[number] == most}
    # Titles and notes fill one cell, so they say nothing of the table's width.
    widths = Counter(count for count in filled.values() if count > 1)
    usual = max(widths, key=lambda count: (widths[count], count), default=1)
    # A header may leave some columns without a name, as R and pandas do that of the row names.
    row = next(
        n
        for n, count in filled.items()
        if 2 * count >= usual + bool(rows[n][0]) and any(rows[n][usual - 1 :])
    )
    numbers = [cell for cell in rows[row] if marks_that_fit(cell)]
    if numbers and filled.get(row - 1) == usual - 1 > 1:
        return row - 1
    # Whole numbers that rise, such as years, are often names.
    are_names = all(map(str.isdecimal, numbers)) and numbers == sorted(set(numbers), key=int)
    if not most and (not are_names or (len(numbers) == filled[row] and row > min(rows))):
        raise DataError(
            f"Row {row} holds numbers ({listing(numbers, 3)}) where column names should be. Add a header, "
            f"or pass {request.spell('header_row', row)} if these are the names."
        )
    return row


def matching(column: pd.Series, pattern: str) -> dict[int, str]:
    """By row, the cells of text that start with the pattern, in any letter case."""
    if column.dtype.kind != "O":
        return {}
    if isinstance(column.dtype, pd.CategoricalDtype):
        found = [
            level for level in column.dtype.categories.tolist() if re.match(pattern, level, re.IGNORECASE)
        ]
    else:
        found = column[column.astype("string").str.match(pattern, case=False, na=False)]
    return column[column.isin(found)].to_dict() if len(found) else {}


def _blank(cells: pd.DataFrame) -> list[int]:
    # A row of spaces has them in its first cell, so that cell cannot rule a row out.
    is_empty = np.ones(len(cells), dtype=bool)
    for at in cells.columns[1:]:
        is_empty &= cells[at].array.isna()
        if not is_empty.any():
            return []
    return [row for row, cell in cells[0][is_empty].items() if not clean(cell)]


def _repeats(cells: pd.DataFrame, names: Sequence[str]) -> list[int]:
    named = [at for at, name in enumerate(names) if name and not marks_that_fit(name)]
    if len(named) < 2 or any(cells[at].dtype.kind != "O" for at in named):
        return []
    rows = matching(cells[named[-1]], rf"\s*{re.escape(names[named[-1]])}\s*$")
    return [row for row in rows if list(map(clean, cells.loc[row]))[: len(names)] == list(names)]


def _notes(cells: pd.DataFrame, header: Header, request: Request) -> list[int]:
    """The last rows of one cell, from the first that is set apart from the rows above."""
    lone = _lone_cells(cells, request) if sum(map(bool, header.names)) > 1 else {}
    above = cells.iloc[: len(cells) - len(lone)]
    for row, (at, text) in lone.items():
        is_after_gap = row - 1 not in cells.index and row - 1 not in request.skip_rows
        is_double_spaced = above.index[-1] - above.index[0] >= max(2 * len(above) - 2, 1)
        if (is_after_gap and not is_double_spaced) or _is_unlike(text, above[at]):
            return [number for number in lone if number >= row]
    return []


def _lone_cells(cells: pd.DataFrame, request: Request) -> dict[int, tuple[int, str]]:
    """By row, the column and text of the last rows that hold one text, which no other row has."""
    lone: dict[int, tuple[int, str]] = {}
    for row in cells.index[:0:-1][:_MOST_NOTES]:
        filled = [(at, text) for at, text in enumerate(map(clean, cells.loc[row])) if text]
        if not filled or row in request.keep_rows:
            break
        at, text = filled[0]
        if marks_that_fit(text) or text in {"NA", *request.classes}:
            break
        is_marked = re.match(_MARKED, text, re.IGNORECASE)
        if len(filled) > 1 and is_marked and len(matching(cells[at], _MARKED)) <= len(lone) + 1:
            raise _doubt(row, text, "a note", request)
        if len(filled) > 1 or cells[at].eq(cells.at[row, at]).sum() > 1:
            break
        lone = {row: (at, text), **lone}
    return lone


def _is_unlike(text: str, column: pd.Series) -> bool:
    """Whether the text has a form that no cell of the column has. A single word could be an id."""
    forms = [_MARKED, _SENTENCE, _WORD] if " " in text else [_MARKED]
    return any(re.match(form, text, re.IGNORECASE) and not matching(column, form) for form in forms)


def _doubt(row: int, text: str, kind: str, request: Request) -> DataError:
    return DataError(
        f"Row {row} ({text!r}) looks like {kind}. Pass {request.spell('skip_rows', [row])} to leave it out, "
        f"or {request.spell('keep_rows', [row])} if it is data."
    )


def _totals(cells: pd.DataFrame, header: Header, request: Request) -> list[int]:
    """The rows that are named as totals, and add up. Any other summary at the foot is the caller's to settle."""
    known = request.classes.union(clean(level) for levels in request.levels.values() for level in levels)
    words = {
        row: clean(cell).rstrip(":")
        for at in sorted({*cells.columns[:3], *header.positions.values()})
        for row, cell in matching(cells[at], rf"{_TOTAL}|\s*({'|'.join(_MEAN)})[\s:]*$").items()
        if row not in request.keep_rows and clean(cell) not in known
    }
    if not words:
        return []
    uses = Counter(words.values())
    at_foot = [row for row in cells.index[-3:] if row in words and uses[words[row]] == 1]
    totals = sorted(row for row, word in words.items() if word.lower() not in _MEAN)
    numbers = cells.apply(partial(_numbers, mark=header.mark or "."))
    data = numbers.drop(index=[*totals, *at_foot])
    proven = totals if _add_up(numbers.loc[totals], data) else []
    last = [row for row in at_foot if row in totals]
    if not proven and _add_up(numbers.loc[last], numbers.drop(index=at_foot)):
        proven = last
    for row in at_foot:
        if row not in proven and (row in totals or _is_mean(numbers.loc[row], data)):
            raise _doubt(row, words[row], "a summary of other rows", request)
    if unproven := [row for row in totals if row not in proven]:
        request.notify(
            f"Row {listing(unproven)} ({words[unproven[0]]!r}) is no sum of others, so it is data."
        )
    return proven


def _numbers(column: pd.Series, mark: str) -> pd.Series:
    return (column if column.dtype.kind in "iuf" else column.map(partial(parse_number, mark=mark))).astype(
        float
    )


def _add_up(totals: pd.DataFrame, data: pd.DataFrame) -> bool:
    """Whether, in most of their columns, the totals are sums of several rows: those since the last, or all."""
    blocks = data.groupby(totals.index.searchsorted(data.index)).sum().reindex(range(len(totals)))
    agree = np.isclose(totals, blocks, rtol=1e-6) | np.isclose(totals, data.sum(), rtol=1e-6)
    adds_up = agree.all(axis=0) & (data.abs().gt(0).sum() > len(totals) + 1)
    return adds_up[totals.notna().any()].mean() > 0.5


def _is_mean(row: pd.Series, data: pd.DataFrame) -> bool:
    """Whether each number in the row is its column's mean, rounded to some number of places."""
    agrees = np.any([np.isclose(row, data.mean().round(places)) for places in range(7)], axis=0)
    return bool(agrees.any() and agrees[row.notna()].all())
