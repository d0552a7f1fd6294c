"""A table as the lines that every format prints, and how its columns fit a page.

Widths are in digits: a page of 100 holds a row of 100 digits in the table's type.
"""

import re
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from covastats.arrays import Array
from covastats.formatting import in_words

Align: TypeAlias = Literal["left", "center", "right"]
Measure: TypeAlias = Callable[[str], float]

# The space between two columns, and before a row that stands under a heading.
GAP = 2.0
INDENT = 2.0
# Text may wrap once it is wider than this.
_NARROWEST_TEXT, _SQUEEZED_TEXT = 16.0, 12.0
# A longer word may break.
_LONGEST_WORD = 22.0
# The share of a page that the labels may take, if they are repeated in each part of a table.
_MOST_REPEATED = 0.6
_BOLD = 1.1
_NARROW_SIGNS = re.compile(r"[ .,:;()\[\]'fijlrt]")
_WIDE_SIGNS = re.compile(r"[A-HK-Zmw%−∞×…]")
# Word refuses these, and they could move a terminal's cursor.
_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")
_LINE_BREAK = re.compile("\r\n|[\t\n\r\u2028\u2029]")


def printable(text: str) -> str:
    """Text on one line, with a replacement character for each one that has no glyph."""
    return _CONTROL.sub("\ufffd", _LINE_BREAK.sub(" ", text))


def console_width(text: str) -> int:
    """The cells that a text takes on a console: two for a Chinese character, and none for an accent."""
    if text.isascii():
        return len(text)
    signs = [sign for sign in text if not unicodedata.combining(sign)]
    return len(signs) + sum(unicodedata.east_asian_width(sign) in "WF" for sign in signs)


def printed_width(text: str) -> float:
    """About how many digits are as wide as this text, in a proportional font."""
    return (
        console_width(text) - 0.35 * len(_NARROW_SIGNS.findall(text)) + 0.5 * len(_WIDE_SIGNS.findall(text))
    )


class Line(NamedTuple):
    """A heading has one cell, which spans the table. A footer stands below a rule."""

    kind: Literal["heading", "row", "indented", "footer"]
    cells: tuple[str, ...]


@dataclass(frozen=True)
class Grid:
    """Printable text. Adjacent columns with the same entry in ``spanners`` stand under it together."""

    header: tuple[str, ...]
    spanners: tuple[str, ...]
    aligns: tuple[Align, ...]
    lines: tuple[Line, ...]

    @property
    def spans(self) -> list[tuple[str, int]]:
        """Each spanner with its number of columns; nothing if there are no spanners."""
        if not any(self.spanners):
            return []
        return [(text, len(list(run))) for text, run in groupby(self.spanners)]

    @cached_property
    def first_footer(self) -> int | None:
        """The position of the line that has a rule above it."""
        return next((place for place, line in enumerate(self.lines) if line.kind == "footer"), None)

    @property
    def continued(self) -> str:
        """What stands above a later part of a table that has no number to go by."""
        texts = []
        for spanner, run in groupby(zip(self.spanners, self.header, strict=True), lambda pair: pair[0]):
            names = [name for _, name in run if name]
            texts += [f"{spanner} ({in_words(names, 3)})"] if spanner else names
        return f"Table continued, with the columns of {in_words(texts, 3)}"

    def flat_header(self) -> list[str]:
        """Each column's spanner and name as one text, for formats with one row of names."""
        return [": ".join(filter(None, pair)) for pair in zip(self.spanners, self.header, strict=True)]

    def flat_rows(self) -> list[tuple[str, ...]]:
        """The lines with a cell for every column."""
        return [(*line.cells, *[""] * (len(self.header) - len(line.cells))) for line in self.lines]

    def take(self, columns: Sequence[int]) -> "Grid":
        """Some of the columns."""

        def chosen(cells: tuple) -> tuple:
            return tuple(cells[column] for column in columns)

        lines = [
            line if line.kind == "heading" else Line(line.kind, chosen(line.cells)) for line in self.lines
        ]
        return Grid(chosen(self.header), chosen(self.spanners), chosen(self.aligns), tuple(lines))

    def stacked(self) -> "Grid":
        """With each interval or error on a line of its own, under its estimate."""

        def stack(line: Line) -> Line:
            pairs = zip(line.cells, self.aligns, strict=False)
            cells = [cell.replace(" (", "\n(", 1) if align == "center" else cell for cell, align in pairs]
            return Line(line.kind, tuple(cells))

        return replace(
            self, lines=tuple(line if line.kind == "heading" else stack(line) for line in self.lines)
        )


class Part(NamedTuple):
    """Columns that fit across a page, and their widths, each with its ``GAP``."""

    grid: Grid
    widths: Array


def fit_to_page(grid: Grid, room: float, measure: Measure = printed_width) -> list[Part]:
    """The table within a width. If stacking its cells is not enough, it goes on in parts that repeat its labels."""
    least, wanted = _widths(grid, measure)
    # An interval goes under its estimate before a label is squeezed onto several lines.
    is_text = np.array(grid.aligns) == "left"
    if np.where(is_text, np.minimum(wanted, 0.3 * room), least).sum() > room:
        grid = grid.stacked()
        least, wanted = _widths(grid, measure)
    # And labels are squeezed a little further, if that keeps the table in one piece.
    squeezed = max(_SQUEEZED_TEXT, _longest_label_word(grid, measure)) + GAP
    if is_text[0] and 0 < (excess := least.sum() - room) <= least[0] - squeezed:
        least[0] -= excess + 1e-9
    return [
        Part(grid.take(columns), _shared_out(room, least[columns], wanted[columns]))
        for columns in _split(grid, least, room)
    ]


def room_for(grid: Grid, rooms: Sequence[float], measure: Measure = printed_width) -> float:
    """The first of some widths that holds the table in one piece or, if none does, the very first."""
    return next((room for room in rooms if len(fit_to_page(grid, room, measure)) == 1), rooms[0])


def _longest_label_word(grid: Grid, measure: Measure) -> float:
    """The width in which no word of the first column breaks, unless it is overlong."""
    sizes = [
        min(measure(word), _LONGEST_WORD) + INDENT * (line.kind == "indented")
        for line in grid.lines
        if line.kind != "heading"
        for word in line.cells[0].split()
    ]
    return max(sizes, default=0)


def _widths(grid: Grid, measure: Measure) -> tuple[Array, Array]:
    """For each column, the least width that reads well, and the width that it could use."""

    def longest_word(text: str) -> float:
        return min(max(map(measure, text.split()), default=0), _LONGEST_WORD)

    weight = 1 if measure is console_width else _BOLD
    spanning = [weight * (longest_word(text) + GAP) / n - GAP for text, n in grid.spans for _ in range(n)]
    rows = [line for line in grid.lines if line.kind != "heading"]
    least, wanted = [], []
    for column, (name, align) in enumerate(zip(grid.header, grid.aligns, strict=True)):
        sizes = [
            measure(text) + INDENT * (line.kind == "indented" and not column)
            for line in rows
            for text in line.cells[column].split("\n")
        ]
        cell = max(sizes, default=1)
        heading = max(weight * longest_word(name), spanning[column] if spanning else 0)
        word = 0 if column else _longest_label_word(grid, measure)
        least.append(max(heading, word, min(cell, _NARROWEST_TEXT) if align == "left" else cell))
        wanted.append(max(least[-1], cell + 1, min(weight * measure(name), 2 * _NARROWEST_TEXT)))
    return np.add(least, GAP), np.add(wanted, GAP)


def _split(grid: Grid, least: Array, room: float) -> list[list[int]]:
    """The columns of each part. There are as few parts as will do, of about one width."""
    if least.sum() <= room:
        return [list(range(len(least)))]
    n_labels = next((place for place, align in enumerate(grid.aligns) if align != "left"), len(least))
    labels = [column for column in range(n_labels) if least[: column + 1].sum() < room * _MOST_REPEATED]
    free = room - least[labels].sum()
    runs = list(_runs(grid, len(labels), least, free))
    ways = [_packed(runs, least, limit) for limit in np.linspace(free / 2, free, 20)]
    return [labels + columns for columns in min(ways, key=len)]


def _runs(grid: Grid, start: int, least: Array, free: float) -> Iterator[list[int]]:
    """Columns that stay together: those under one spanner, if they can and there are several spanners."""
    are_several = sum(bool(text) for text, _ in grid.spans) > 1
    for text, run in groupby(range(start, len(least)), grid.spanners.__getitem__):
        columns = list(run)
        yield from (
            [columns]
            if text and are_several and least[columns].sum() <= free
            else ([each] for each in columns)
        )


def _packed(runs: list[list[int]], least: Array, limit: float) -> list[list[int]]:
    parts: list[list[int]] = [[]]
    for run in runs:
        if parts[-1] and least[parts[-1] + run].sum() > limit:
            parts.append([])
        parts[-1] += run
    return parts


def _shared_out(room: float, least: Array, wanted: Array) -> Array:
    """Spare room goes to the columns that would wrap, and to the labels first."""
    widths = least * min(room / least.sum(), 1)
    widths[0] += min((wanted - least)[0], (room - widths.sum()) * 0.6)
    short = wanted - widths
    return widths + short * np.clip((room - widths.sum()) / max(short.sum(), 1), 0, 1)
