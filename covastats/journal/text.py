"""A table as plain text, as Markdown and as CSV."""

import re
import textwrap
from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise, zip_longest

import pandas as pd

from covastats.files.writer import to_csv_text
from covastats.formatting import plain_cell
from covastats.journal.grid import GAP, INDENT, Align, Grid, Part, console_width, fit_to_page, room_for

_CONSOLE = 110
# A table may be so wide, if that keeps it in one piece.
_WIDE_CONSOLE = 120
_MARKUP = re.compile(r"[\\`*_\[\]<>|&$~#!^@{}]")
# At the start of a paragraph, these would open a list.
_LIST_MARK = re.compile(r"^(\d*)([-+.)=:])")
_RULES = {"left": ":---", "center": ":---:", "right": "---:"}
_NUMBER = re.compile(r"−?\d[\d,]*(\.\d+)?(e[+−]\d+)?", re.ASCII)


def as_text(grid: Grid, caption: str, notes: Sequence[str]) -> str:
    """Aligned columns for a console."""
    room = room_for(grid, range(_CONSOLE, _WIDE_CONSOLE + 1, 5), console_width)
    parts = ["\n".join(_part_lines(part)) for part in fit_to_page(grid, room, console_width)]
    above, below = (
        textwrap.wrap(text, _CONSOLE, break_on_hyphens=False) for text in (caption, " ".join(notes))
    )
    return "\n".join([*above, "\n\n".join(parts), *below])


def _part_lines(part: Part) -> Iterator[str]:
    grid, widths = part.grid, [int(width - GAP + 1e-6) for width in part.widths]
    total = sum(widths) + int(GAP) * (len(widths) - 1)
    yield "=" * total
    if grid.spans:
        texts, counts = zip(*grid.spans, strict=True)
        ends = pairwise(accumulate(counts, initial=0))
        spanned = [sum(widths[start:stop]) + int(GAP) * (stop - start - 1) for start, stop in ends]
        centred: list[Align] = ["center"] * len(texts)
        yield from _row(texts, spanned, centred)
        yield from _row(
            ["-" * w * bool(text) for text, w in zip(texts, spanned, strict=True)], spanned, centred
        )
    yield from _row(grid.header, widths, grid.aligns)
    yield "-" * total
    for place, line in enumerate(grid.lines):
        if place == grid.first_footer:
            yield "-" * total
        if line.kind == "heading":
            yield from textwrap.wrap(line.cells[0], total)
        else:
            indent = int(INDENT) * (line.kind == "indented")
            rows = _row(line.cells, [max(widths[0] - indent, 1), *widths[1:]], grid.aligns)
            yield from (" " * indent + row for row in rows)
    yield "=" * total


def _row(cells: Sequence[str], widths: Sequence[int], aligns: Sequence[Align]) -> Iterator[str]:
    """The lines of one row, whose cells wrap."""
    wrapped = [
        [piece for line in cell.split("\n") for piece in _wrapped(line, width)]
        for cell, width in zip(cells, widths, strict=True)
    ]
    for pieces in zip_longest(*wrapped, fillvalue=""):
        yield (" " * int(GAP)).join(map(_padded, pieces, widths, aligns)).rstrip()


def _wrapped(text: str, width: int) -> list[str]:
    if console_width(text) <= width:
        return [text]
    return textwrap.wrap(text, max(width * len(text) // console_width(text), 1), break_on_hyphens=False)


def _padded(text: str, width: int, align: Align) -> str:
    spare = width - console_width(text)
    before = {"left": 0, "center": spare // 2, "right": spare}[align]
    return " " * before + text + " " * (spare - before)


def as_markdown(grid: Grid, caption: str, notes: Sequence[str]) -> str:
    """A pipe table, as GitHub and pandoc read it."""
    rows = [list(map(_escaped, grid.flat_header())), [_RULES[align] for align in grid.aligns]]
    for line, cells in zip(grid.lines, grid.flat_rows(), strict=True):
        label, *rest = map(_escaped, cells)
        if line.kind == "heading" and label:
            label = f"**{label}**"
        rows.append(["&emsp;" * (line.kind == "indented") + label, *rest])
    table = "\n".join(f"| {' | '.join(row)} |" for row in rows)
    above, below = (_LIST_MARK.sub(r"\1\\\2", _escaped(text)) for text in (caption, " ".join(notes)))
    return "\n\n".join(filter(None, [above, table, below])) + "\n"


def _escaped(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", text.strip())


def as_csv(grid: Grid, caption: str, notes: Sequence[str]) -> str:
    """The cells as they are printed, then the caption and the notes. A cell of one number can be read as such."""
    rows = [
        [
            plain_cell(cell) if align != "left" and _NUMBER.fullmatch(cell) else cell
            for cell, align in zip(cells, grid.aligns, strict=True)
        ]
        for cells in grid.flat_rows()
    ]
    rows += [[text, *[""] * (len(grid.header) - 1)] for text in (caption, *notes) if text]
    return to_csv_text(pd.DataFrame(rows, columns=grid.flat_header(), dtype=object), index=False)
