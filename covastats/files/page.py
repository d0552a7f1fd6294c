"""Finding the table on a page that a person laid out, with its title, blank rows, totals and notes.

A row that could be data is never dropped: it is kept, or else the caller is asked.
"""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import islice, takewhile

import numpy as np
import pandas as pd

from covastats.errors import DataError, listing
from covastats.files.cells import clean, likeness, marks_that_fit, parse_number, usual_mark
from covastats.files.request import Grid, Request

# The header must be among this many first rows.
HEAD_ROWS = 100
# The cleaned cells of a file's first rows, by row number.
Head = dict[int, list[str]]
# How a comment above the header starts.
COMMENT = "# "
# How a footnote starts.
_MARKED = r"^\s*([*†©#]|```|(notes?|sources?|quelle|fuente)\b[^:]{0,12}:)"
_SENTENCE = r"^((\S+ ){3,}\S+\.$|(\S+ ){7})"
_WORD = r"[a-z]{3}"
_TOTAL = r"^\s*((\S+ ){0,2}(sub-?)?total[es]?( \(.*\))?|sum|summe|(ins)?gesamt|totaal|итого|合计|合計)[\s:]*$"
_ALL = r"\b(totals?|all|overall|sum|combined)\b"
_MEAN = r"^\s*(mean|average)[\s:]*$"
# Notes and totals are looked for in this many rows at either end, so that a long table is not searched in vain.
_END_ROWS = 200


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

    def data(self, cells: pd.DataFrame, request: Request) -> pd.DataFrame:
        """The rows of data among the cells below the header, whose columns are numbered from 0."""
        cells = request.skip(cells, {"{rows} as asked": request.skip_rows})
        blank, repeats = _blank(cells), _repeats(cells, self.names)
        others = {
            "blank {rows}": blank,
            "{rows} repeating the header": repeats,
            "{rows} of notes below the table": _notes(cells, {*blank, *repeats}, self, request),
        }
        cells = request.skip(cells, others)
        cells = request.skip(cells, {"{rows} of totals": _totals(cells, self, request)})
        _check_last_row(cells, self, request)
        return cells

    def grid(self, data: pd.DataFrame) -> Grid:
        """The wanted columns, by name."""
        return Grid({name: data[at] for name, at in self.positions.items()}, data.index, self.mark)


def header_row(head: Head, request: Request) -> int:
    """The number of the first full row among those that hold most of the named columns."""
    rows = {number: cells for number, cells in head.items() if any(cells) and number not in request.skip_rows}
    if not rows:
        raise DataError("The file holds no table.")
    if request.header_row in rows:
        return request.header_row
    if request.header_row is not None:
        raise DataError(f"The header cannot be in a row that is empty, skipped, or below row {HEAD_ROWS}.")
    rows = _without_comments(rows)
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
    if not most and not numbers:
        # Among words alone, only a value that comes again tells a row of data from a header.
        above = filled.get(row - 1, 0)
        if above > 1 and 2 * above > usual and not rows[row - 1][0].startswith("#"):
            if _is_data(row, rows):
                return row - 1
            if not _heads_numbers(row, rows):
                raise _two_headers(row - 1, row, request)
        below = [n for n in rows if n > row][:2]
        is_set_apart = len(below) == 2 and row + 1 < below[0] == below[1] - 1
        if is_set_apart and filled[below[0]] >= filled[row] > 1 and not _is_data(below[0], rows):
            raise _two_headers(row, below[0], request)
    # Whole numbers that rise, such as years, are often names.
    are_names = all(map(str.isdecimal, numbers)) and numbers == sorted(set(numbers), key=int)
    if not most and (not are_names or (len(numbers) == filled[row] and row > min(rows))):
        fault = f"Row {row} holds numbers ({listing(numbers, 3)}) where column names should be"
        raise request.doubt(fault, header_row=(row, "if these are the names"))
    return row


def _without_comments(rows: Head) -> Head:
    """The rows less the comments that start the file. The last may be the header, unless it is too wide."""
    comments = list(takewhile(lambda n: rows[n][0].startswith(COMMENT), rows))
    rest = {n: cells for n, cells in rows.items() if n not in comments}
    if not comments or not rest:
        return rows
    last = rows[comments[-1]]
    is_too_wide = sum(map(bool, last)) > max(sum(map(bool, cells)) for cells in rest.values())
    return rest if is_too_wide and not _is_data(min(rest), rest) else {comments[-1]: last, **rest}


def _heads_numbers(row: int, rows: Head) -> bool:
    """Whether most of the filled cells below the row are numbers, in some column."""
    columns = zip(*(cells for n, cells in rows.items() if n > row), strict=False)
    return any(2 * sum(map(bool, map(marks_that_fit, cells))) > sum(map(bool, cells)) for cells in columns)


def _is_data(row: int, rows: Head) -> bool:
    """Whether the row holds a number, or a value that comes again in its column."""
    below = (cells for n, cells in rows.items() if n > row and cells != rows[row])
    pairs = (pair for cells in below for pair in zip(rows[row], cells, strict=False))
    return any(map(marks_that_fit, rows[row])) or any(cell and cell == other for cell, other in pairs)


def _two_headers(first: int, second: int, request: Request) -> DataError:
    ways = f"for the first, or {request.spell('header_row', second)} for the second"
    return request.doubt(f"Row {first} or row {second} could be the header", header_row=(first, ways))


def matching(column: pd.Series, pattern: str) -> dict[int, str]:
    """By row, the cells of text in which the pattern is found, in any letter case."""
    search = re.compile(pattern, re.IGNORECASE).search
    cells = column.unique().tolist() if column.dtype.kind in "OU" else []
    found = [cell for cell in cells if isinstance(cell, str) and search(cell)]
    return column[column.isin(found)].to_dict() if found else {}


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
    if len(named) < 2 or any(cells[at].dtype.kind not in "OU" for at in named):
        return []
    suspects = cells[named[-1]].astype("string").str.contains(names[named[-1]], regex=False, na=False)
    rows = cells[suspects].itertuples()
    return [row for row, *values in rows if list(map(clean, values))[: len(names)] == names]


def _notes(cells: pd.DataFrame, gaps: set[int], header: Header, request: Request) -> list[int]:
    """Of the last rows that hold one text, which no other row has, those from the first that is set apart."""
    rows = list(islice((row for row in reversed(cells.index) if row not in gaps), _END_ROWS))
    lone: dict[int, tuple[int, str]] = {}
    for row in rows[:-1] if sum(map(bool, header.names)) > 1 else ():
        filled = [(at, text) for at, text in enumerate(map(clean, cells.loc[row])) if text]
        at, text = filled[0] if filled else (0, "NA")
        if row in request.keep_rows or marks_that_fit(text) or text in {"NA", *request.classes}:
            break
        if len(filled) > 1 and _is_unlike(text, cells[at], rows[len(lone) + 1 :], [_MARKED]):
            raise _doubt(row, text, "a note", request)
        if len(filled) > 1 or cells[at].eq(cells.at[row, at]).sum() > 1:
            break
        lone[row] = (at, text)
    above = rows[len(lone) :]
    is_double_spaced = len(above) > 1 and all(row - 1 in gaps for row in above[:-1])
    for row, (at, text) in reversed(lone.items()):
        if (row - 1 in gaps and not is_double_spaced) or _is_unlike(text, cells[at], above, [_MARKED]):
            return [number for number in lone if number >= row]
        # A single word could be an id, and a text further along the row a remark.
        starts_row = not any(header.names[:at])
        if " " in text and starts_row and _is_unlike(text, cells[at], above, [_SENTENCE, _WORD]):
            raise _doubt(row, text, "a note", request)
    return []


def _is_unlike(text: str, column: pd.Series, rows: list[int], forms: list[str]) -> bool:
    """Whether the text has one of the forms, and the column's cells in those rows do not."""
    return any(
        re.search(form, text, re.IGNORECASE) and not matching(column.loc[rows], form) for form in forms
    )


def _doubt(row: int, text: str, kind: str, request: Request) -> DataError:
    fault = f"Row {row} ({text!r}) looks like {kind}"
    return request.doubt(fault, skip_rows=([row], "to leave it out"), keep_rows=([row], "if it is data"))


def _totals(cells: pd.DataFrame, header: Header, request: Request) -> list[int]:
    """The rows that are named as totals, and add up. Any other summary at the foot is the caller's to settle."""
    known = request.classes.union(clean(level) for levels in request.levels.values() for level in levels)
    summary, ends = f"{_TOTAL}|{_MEAN}", (cells.iloc[:_END_ROWS], cells.iloc[-_END_ROWS:])
    words = {
        row: clean(cell).rstrip(":")
        for at in sorted({*cells.columns[:3], *header.positions.values()})
        if any(matching(end[at], summary) for end in ends)
        for row, cell in matching(cells[at], summary).items()
        if row not in request.keep_rows and clean(cell) not in known
    }
    if not words:
        return []
    uses = Counter(words.values())
    at_foot = [row for row in cells.index[-3:] if row in words and uses[words[row]] == 1]
    totals = sorted(row for row, word in words.items() if not re.match(_MEAN, word, re.IGNORECASE))
    numbers = pd.DataFrame({at: _numbers(cells[at], header.mark or ".") for at in cells})
    data = numbers.drop(index=[*totals, *at_foot])
    do_add_up = _add_up(numbers.loc[totals], data)
    for row in at_foot:
        is_in_doubt = not do_add_up if row in totals else _is_mean(numbers.loc[row], data)
        if is_in_doubt:
            raise _doubt(row, words[row], "a summary of other rows", request)
    if totals and not do_add_up:
        request.notify(f"Row {listing(totals)} ({words[totals[0]]!r}) is no sum of others, so it is data.")
    return totals if do_add_up else []


def _check_last_row(cells: pd.DataFrame, header: Header, request: Request) -> None:
    """Refuse a last row that is the sum of the others under another name, unless that could well be chance."""
    if len(cells) < 4 or (row := cells.index[-1]) in request.keep_rows:
        return
    texts = [clean(cell) for cell in cells.iloc[-1:].astype(object).iloc[0]]
    columns = [at for at, text in enumerate(texts) if marks_that_fit(text)]

    def numbers(part: pd.DataFrame) -> pd.DataFrame:
        return pd.DataFrame({at: _numbers(part[at], header.mark or ".") for at in columns})

    end = numbers(cells.iloc[-_END_ROWS:])
    # In a long table a sum dwarfs the rows above it, so the rest need seldom be read.
    if not columns or (len(cells) > _END_ROWS and not (4 * end.iloc[-1].abs() > end.abs().sum()).any()):
        return
    values = numbers(cells)
    agree = _sums_agree(values.iloc[-1:], values.iloc[:-1])
    label = next((text for text in texts if text and not marks_that_fit(text)), "")
    is_unlabelled = not texts[0] and cells[0].iloc[:-1].notna().all()
    is_beyond_chance = values.iloc[-1][agree].abs().loc[lambda sums: sums >= 20].nunique() > 1
    if agree.mean() > 0.5 and (is_unlabelled or is_beyond_chance or re.search(_ALL, label, re.IGNORECASE)):
        raise _doubt(int(row), label or texts[columns[0]], "the sum of the rows above it", request)


def _numbers(column: pd.Series, mark: str) -> pd.Series:
    if column.dtype.kind not in "iuf":
        column = column.astype("category").map(lambda cell: parse_number(cell, mark), na_action="ignore")
    return column.astype(float)


def _add_up(totals: pd.DataFrame, data: pd.DataFrame) -> bool:
    """Whether, in most of their columns, the totals are sums of several rows: those since the last, or all."""
    return _sums_agree(totals, data)[totals.notna().any()].mean() > 0.5


def _sums_agree(totals: pd.DataFrame, data: pd.DataFrame) -> pd.Series:
    """By column, whether the totals are sums, up to what rounding explains and at most a hundredth."""
    unit = pd.Series(0.0, data.columns)
    for places in range(6, -1, -1):
        unit[(data.round(places).eq(data) | data.isna()).all()] = 10.0**-places
    # Whole numbers are exact, unless they are percentages.
    slack = np.where((unit < 1).to_numpy() | (totals == 100), unit * (data.count() + 1) / 2, 0)
    slack = np.minimum(slack, np.nan_to_num(np.abs(totals.to_numpy())) / 100)
    blocks = data.groupby(totals.index.searchsorted(data.index)).sum().reindex(range(len(totals)))
    agree = np.isclose(totals, blocks, 1e-6, slack + 1e-8) | np.isclose(
        totals, data.sum(), 1e-6, slack + 1e-8
    )
    return (data.abs().gt(0).sum() > len(totals) + 1) & agree.all(axis=0)


def _is_mean(row: pd.Series, data: pd.DataFrame) -> bool:
    """Whether each number in the row is its column's mean, rounded to some number of places."""
    agrees = np.any([np.isclose(row, data.mean().round(places)) for places in range(7)], axis=0)
    return bool(agrees.any() and agrees[row.notna()].all())
