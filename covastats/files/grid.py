"""Finding the table that the caller asks for among a file's cells.

That is its header, the wanted columns, and its rows of data: those that are not blank, repeated headers,
footnotes or totals. Every format's reader takes a ``Request`` and returns a ``Grid``.
"""

import re
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from difflib import get_close_matches
from enum import Enum, auto
from typing import Any

import numpy as np
import pandas as pd

from covastats.errors import DataError, listing
from covastats.files.cells import clean, likeness, marks_that_fit, parse_number, usual_mark

# The header must be among this many first rows.
HEAD_ROWS = 100
# The cleaned cells of a file's first rows, by row number.
Head = Mapping[int, Sequence[str]]
RowText = Callable[[int], Sequence[str]]
_FOOTNOTE = re.compile(r"(notes?|sources?|quelle|fuente)\b.*[: ]|[*†©]|# |```|\(\d+ rows", re.IGNORECASE)
_TOTAL = re.compile(
    r"((grand|sub)[ -]?)?totals?|.+ total|total \(.*\)|sum|summe|(ins)?gesamt|totale|totaal|итого|合计|合計"
    r"|mean|average",
    re.IGNORECASE,
)
# The name of a row of totals stands in one of the first columns, and the row among the last.
_EDGE = 3
_MOST_FOOTNOTES = 50


class Role(Enum):
    """How a column is to be read."""

    INFER = auto()
    NUMBER = auto()
    LABEL = auto()
    FACTOR = auto()
    COPY = auto()

    @property
    def may_be_number(self) -> bool:
        return self in (Role.INFER, Role.NUMBER)


@dataclass(frozen=True)
class Request:
    """The arguments of ``read_table``, which describes them. ``others`` is the role of unnamed columns."""

    roles: Mapping[str, Role]
    others: Role | None
    levels: Mapping[str, Sequence[Hashable]]
    classes: frozenset[str]
    text: frozenset[str]
    missing: frozenset[str]
    keep_na: bool
    decimal: str | None
    delimiter: str | None
    encoding: str | None
    sheet: str | int | None
    header_row: int | None
    skip_rows: frozenset[int]
    keep_rows: frozenset[int]
    notify: Callable[[str], None]
    spell: Callable[[str, object], str]

    def role(self, name: str) -> Role:
        """The role of a column that is being read."""
        return self.roles.get(name) or self.others or Role.COPY


@dataclass(frozen=True)
class Grid:
    """What each format's reader hands on.

    ``cells`` holds the rows below the header, indexed by their number in the file, with columns
    numbered from 0 and empty cells missing. ``positions`` says where the wanted columns are.
    ``mark`` is the file's decimal mark, if it shows one. ``value_labels`` maps the codes of a
    column to their labels, in order. Formats in which people lay out a page, with totals and
    footnotes, also give their ``header`` and ``row_text``, the cleaned cells of a numbered row.
    """

    cells: pd.DataFrame
    positions: Mapping[str, int]
    mark: str | None = "."
    value_labels: Mapping[int, Mapping[Any, str]] = field(default_factory=dict)
    header: Sequence[str] = ()
    row_text: Callable[[int], Sequence[str]] | None = None


def find_header(head: Head, request: Request) -> int:
    """The number of the row that holds most of the named columns, or else of the first full row."""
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
    found = {number: len(wanted.intersection(map(likeness, cells))) for number, cells in rows.items()}
    most = max(found.values())
    return _first_full_row({n: cells for n, cells in rows.items() if found[n] == most}, bool(most), request)


def _first_full_row(rows: Head, named: bool, request: Request) -> int:
    filled = {number: sum(map(bool, cells)) for number, cells in rows.items()}
    usual = max(Counter(filled.values()).items(), key=lambda item: item[::-1])[0]
    # R and pandas leave the column of row names without a name.
    number = next(n for n, cells in rows.items() if filled[n] + (not cells[0] and filled[n] > 1) >= usual)
    cells = [cell for cell in rows[number] if cell]
    if filled.get(number - 1) == usual - 1 > 1 and any(map(marks_that_fit, cells)):
        # R's write.table does not even leave a gap for that name, so the first full row is data.
        return number - 1
    if not named and all(map(marks_that_fit, cells)) and not all(map(str.isdigit, cells)):
        raise DataError(
            f"Row {number} holds numbers ({listing(cells, 3)}) where column names should be. Add a header, "
            f"or pass {request.spell('header_row', number)} if these are the names."
        )
    return number


def locate_columns(header: Sequence[str], request: Request) -> dict[str, int]:
    """The position of each column to read, in the file's order, under the name that the caller uses."""
    positions = {name: _position(name, header, request) for name in request.roles}
    if request.others is not None:
        taken = set(positions.values())
        for position, name in enumerate(header):
            if name and position not in taken:
                positions[name if name not in positions else f"{name} [{position + 1}]"] = position
    return dict(sorted(positions.items(), key=lambda item: item[1]))


def _position(name: str, header: Sequence[str], request: Request) -> int:
    text = clean(name)
    matches = [index for index, cell in enumerate(header) if cell == text] or [
        index for index, cell in enumerate(header) if likeness(cell) == likeness(text)
    ]
    if len(matches) > 1:
        raise DataError(
            f"Columns {listing(index + 1 for index in matches)} are all named {name!r}. Rename all but one."
        )
    if matches:
        return matches[0]
    names = [cell for cell in header if cell]
    close = get_close_matches(text, names, n=1)
    hint = f" Did you mean {close[0]!r}?" if close else ""
    if len(names) == 1:
        hint += f" If that is several names, give their separator, as in {request.spell('delimiter', ';')}."
    raise DataError(f"There is no column {name!r}. The columns are {listing(names, 20)}.{hint}")


def decimal_mark(
    head: Head, header_row: int, positions: Mapping[str, int], request: Request, default: str | None
) -> str | None:
    """The decimal mark of the file as a whole, as far as the first rows of its number columns show one."""
    wanted = [position for name, position in positions.items() if request.role(name).may_be_number]
    rows = [cells for number, cells in head.items() if number > header_row]
    texts = (cells[position] for cells in rows for position in wanted if position < len(cells))
    return request.decimal or usual_mark(texts, default)


def note_title(head: Head, header_row: int, request: Request) -> None:
    """Tell the caller what stood above the header."""
    above = [cells for number, cells in head.items() if number < header_row and any(cells)]
    if above:
        start = next(filter(None, above[0]))[:60]
        request.notify(f"The header is row {header_row}; skipped {len(above)} above it, starting {start!r}.")


def data_rows(grid: Grid, request: Request) -> pd.DataFrame:
    """The grid's cells without the rows that are not data, each kind counted in a note."""
    cells = _without(grid.cells, sorted(request.skip_rows), "as asked", request)
    if grid.row_text is not None:
        for reason, find in (
            ("blank", _blank),
            ("repeating the header", _repeated_headers),
            ("of notes below the table", _footnotes),
        ):
            found = [row for row in find(cells, grid.header, grid.row_text) if row not in request.keep_rows]
            cells = _without(cells, found, reason, request)
        cells = _without(cells, _totals(cells, grid, grid.row_text, request), "of totals", request)
    if len(cells) == 0:
        raise DataError("The table has a header but no rows of data.")
    return cells


def _without(cells: pd.DataFrame, rows: Sequence[int], reason: str, request: Request) -> pd.DataFrame:
    rows = [row for row in rows if row in cells.index]
    if not rows:
        return cells
    noun = "row" if len(rows) == 1 else "rows"
    kind = f"blank {noun}" if reason == "blank" else f"{noun} {reason}"
    request.notify(f"Skipped {len(rows):,} {kind}: {noun} {listing(rows)}.")
    return cells.drop(index=rows)


def _blank(cells: pd.DataFrame, header: Sequence[str], row_text: RowText) -> list[int]:
    # A row of spaces or tabs has them in its first cell, so that cell cannot rule a row out.
    rows = cells.index
    for position in cells.columns[:0:-1] if len(header) > 1 else cells.columns:
        rows = rows[cells[position].loc[rows].isna().to_numpy()] if len(rows) else rows
    return [row for row in rows if not any(row_text(row))]


def _repeated_headers(cells: pd.DataFrame, header: Sequence[str], row_text: RowText) -> list[int]:
    named = [at for at, name in enumerate(header) if name and not marks_that_fit(name)]
    if len(header) < 2 or not named or any(cells[at].dtype.kind != "O" for at in named):
        return []
    column = cells[named[-1]]
    spellings = [value for value in column.dropna().unique() if clean(value) == header[named[-1]]]
    return [row for row in cells.index[column.isin(spellings)] if list(row_text(row)) == list(header)]


def _footnotes(cells: pd.DataFrame, header: Sequence[str], row_text: RowText) -> list[int]:
    """The last rows, from the first that reads as a remark, if none of them fills the table's width."""
    width = sum(map(bool, header))
    start = len(cells)
    for index in range(len(cells) - 1, 0, -1)[:_MOST_FOOTNOTES]:
        if cells.iloc[index].count() >= width:
            break
        texts = row_text(cells.index[index])
        filled = [(at, text) for at, text in enumerate(texts) if text]
        if not filled or filled[0][0] >= len(header):
            break
        at, text = filled[0]
        marked = bool(_FOOTNOTE.match(text))
        if not (marked or len(filled) == 1) or marks_that_fit(text) or text == "NA":
            break
        if cells[at].iloc[:index].eq(cells[at].iloc[index]).any():
            break
        after_gap = not any(row_text(cells.index[index] - 1))
        if marked or after_gap or len(text.split()) > 3:
            start = index
    return list(cells.index[start:])


def _totals(cells: pd.DataFrame, grid: Grid, row_text: RowText, request: Request) -> list[int]:
    """Rows named as totals whose sums prove it. One that is only named so is the user's to settle."""
    named = dict(_named_as_totals(cells, grid, row_text, request))
    for row, word in named.items():
        if not _adds_up(cells.drop(index=list(named)), cells.loc[row], grid.mark or "."):
            raise DataError(
                f"Row {row} ({word!r}) looks like a summary of other rows. Pass "
                f"{request.spell('skip_rows', list(named))} to leave such rows out, or "
                f"{request.spell('keep_rows', list(named))} if they are data."
            )
    return sorted(named)


def _named_as_totals(
    cells: pd.DataFrame, grid: Grid, row_text: RowText, request: Request
) -> Iterator[tuple[int, str]]:
    known = request.classes.union(clean(level) for levels in request.levels.values() for level in levels)
    wanted = {at: name for name, at in grid.positions.items()}
    first = [at for at, name in enumerate(grid.header) if name or at == 0][:_EDGE]
    for at in sorted({*first, *wanted}):
        column = cells[at]
        if column.dtype.kind != "O":
            continue
        for value in column.unique().tolist():
            if (
                not isinstance(value, str)
                or not _TOTAL.fullmatch(word := value.strip(" :\t"))
                or word in known
            ):
                continue
            rows = cells.index[column == value].difference(list(request.keep_rows))
            at_end = rows.isin(cells.index[-_EDGE:]).all() and len(rows) == 1
            if at_end or cells.loc[rows].count(axis="columns").lt(cells.count(axis="columns").median()).all():
                yield from ((row, word) for row in rows if at in wanted or not any(row_text(row)[:at]))
            elif at in wanted and "total" in word.lower():
                request.notify(f"Column {wanted[at]!r} has {word!r} in row {listing(rows)}, read as data.")


def _adds_up(others: pd.DataFrame, row: pd.Series, mark: str) -> bool:
    """Whether some column holds in ``row`` the sum of the other rows, and that could hardly be chance."""

    def number(cell: object) -> float:
        return float(cell) if isinstance(cell, int | float | np.number) else parse_number(clean(cell), mark)

    for at, cell in row.dropna().items():
        if np.isfinite(total := number(cell)):
            values = np.array([number(value) for value in others[at].dropna()])
            if np.count_nonzero(values[np.isfinite(values)]) > 2 and np.isclose(
                np.nansum(values), total, rtol=1e-6
            ):
                return True
    return False
