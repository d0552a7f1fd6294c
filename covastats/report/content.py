"""What a report holds, apart from any format. Every string is plain text, never markup."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, TypeAlias

import pandas as pd

from covastats.errors import CovastatsError, check_option, listing
from covastats.formatting import Format, format_column, holds_numbers

_DEEPEST_HEADING = 4


@dataclass(frozen=True)
class Heading:
    """The start of a section. Levels run from 1 to 4, and the contents list the first two."""

    text: str
    level: int = 1

    def __post_init__(self) -> None:
        check_option("level", self.level, tuple(range(1, _DEEPEST_HEADING + 1)))


@dataclass(frozen=True)
class Paragraph:
    """Running text."""

    text: str


@dataclass(frozen=True)
class Bullets:
    """A list of short statements."""

    items: Sequence[str]

    def __post_init__(self) -> None:
        if isinstance(self.items, str):
            raise CovastatsError("Bullets takes a list of strings, not one string.")
        object.__setattr__(self, "items", tuple(map(str, self.items)))


@dataclass(frozen=True)
class Note:
    """Text set apart: a remark on how to read the report, or a warning."""

    text: str
    kind: Literal["note", "warning"] = "note"

    def __post_init__(self) -> None:
        check_option("kind", self.kind, ("note", "warning"))


@dataclass(frozen=True)
class Export:
    """A table that only ``write_tables`` computes, since it is more than a document has time or room for."""

    compute: Callable[[], pd.DataFrame]


@dataclass(frozen=True)
class Table:
    """Formatted cells under a header. Columns marked ``numeric`` are aligned right and never wrap.

    ``groups`` puts each row under a heading. ``data`` holds what is exported: all the rows, unrounded.
    """

    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    numeric: Sequence[bool]
    caption: str = ""
    groups: Sequence[str] = ()
    data: pd.DataFrame | Export | None = field(default=None, compare=False, repr=False)

    def __post_init__(self) -> None:
        if len(self.groups) not in (0, len(self.rows)):
            raise CovastatsError("A table's groups must name one group for each row.")
        if not self.header or any(len(row) != len(self.header) for row in (self.numeric, *self.rows)):
            raise CovastatsError("A table needs a header, and one cell in each row for each of its columns.")
        object.__setattr__(self, "header", tuple(map(str, self.header)))
        object.__setattr__(self, "rows", tuple(tuple(map(str, row)) for row in self.rows))
        object.__setattr__(self, "numeric", tuple(map(bool, self.numeric)))
        object.__setattr__(self, "groups", tuple(map(str, self.groups)))

    @classmethod
    def from_frame(
        cls,
        frame: pd.DataFrame,
        caption: str = "",
        *,
        columns: Mapping[Any, str] | None = None,
        formats: Mapping[Any, Format] | None = None,
        max_rows: int = 300,
    ) -> "Table":
        """A DataFrame as a table. Its index is shown if it has a name or is not made of integers.

        ``columns`` chooses columns and gives their headers. ``formats`` gives some a format such as
        ``".1%"``, or a function; other numbers share decimals down their column. The caption says
        so when rows beyond ``max_rows`` are left out.
        """
        if unknown := [name for name in (*(columns or ()), *(formats or ())) if name not in frame]:
            raise CovastatsError(
                f"The table has no column {listing(unknown)}; it has {listing(frame.columns)}."
            )
        data = frame
        if len(frame) > max_rows:
            caption = f"{caption} The first {max_rows:,} of {len(frame):,} rows are shown.".strip()
            frame = frame.iloc[:max_rows]
        header, cells, numeric = [], [], []
        if any(frame.index.names) or not pd.api.types.is_integer_dtype(frame.index):
            for level, name in enumerate(frame.index.names):
                header.append("" if name is None else str(name))
                cells.append([str(label) for label in frame.index.get_level_values(level)])
                numeric.append(False)
        for name, values in (frame if columns is None else frame[list(columns)]).items():
            plain = " ".join(map(str, name)) if isinstance(name, tuple) else str(name)
            header.append(plain if columns is None else columns[name])
            cells.append(format_column(values, (formats or {}).get(name)))
            numeric.append(holds_numbers(values))
        return cls(header, list(zip(*cells, strict=True)), numeric, caption, data=data)


@dataclass(frozen=True)
class Figure:
    """A vector drawing. Make one with ``Figure.draw`` or ``Figure.from_matplotlib``."""

    svg: str
    caption: str = ""

    @classmethod
    def draw(cls, plot: Callable[..., object], caption: str = "") -> "Figure":
        """What ``plot(ax=ax)`` draws, in the report's own style and without pyplot.

        For instance ``Figure.draw(lambda ax: cs.plots.tree(result, ax=ax), "The tree.")``.
        """
        from covastats.report import svg

        return cls(svg.draw(plot), caption)

    @classmethod
    def from_matplotlib(cls, figure: Any, caption: str = "") -> "Figure":
        """A finished matplotlib figure, for instance one of several panels. 6.6 inches fill the page."""
        from covastats.report import svg

        return cls(svg.save(figure), caption)


Block: TypeAlias = Heading | Paragraph | Bullets | Note | Table | Figure | Export


@dataclass(frozen=True)
class Document:
    """A title and the blocks under it."""

    title: str
    blocks: Sequence[Block]
    subtitle: str = ""

    def __post_init__(self) -> None:
        object.__setattr__(self, "blocks", tuple(self.blocks))
        if strays := [type(block).__name__ for block in self.blocks if not isinstance(block, Block)]:
            raise CovastatsError(
                f"A document holds blocks, such as Paragraph, Table and Figure, not {listing(strays)}."
            )

    def as_section(self) -> list[Block]:
        """The document as part of another: its title becomes a heading, above its own headings."""
        lead = [Paragraph(self.subtitle)] if self.subtitle else []
        return [Heading(self.title), *lead, *_demoted(self.blocks)]


def _demoted(blocks: Iterable[Block]) -> Iterator[Block]:
    for block in blocks:
        if isinstance(block, Heading):
            yield replace(block, level=min(block.level + 1, _DEEPEST_HEADING))
        else:
            yield block
