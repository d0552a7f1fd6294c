"""What a report holds, apart from any format. Every string is plain text, never markup."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, TypeAlias

import pandas as pd

from covastats.errors import CovastatsError, check_option, listing
from covastats.formatting import Format, count, format_column, holds_numbers
from covastats.frames import as_pandas

_DEEPEST_HEADING = 4


@dataclass(frozen=True)
class Heading:
    """The start of a section. Sections are numbered, and the contents list the first two levels.

    Parameters
    ----------
    text : str
        The section's name.
    level : int
        Its depth, from 1 to 4.

    Examples
    --------
    >>> from covastats.report import Heading
    >>> Heading("Sensitivity", level=2)
    Heading(text='Sensitivity', level=2)
    """

    text: str
    level: int = 1

    def __post_init__(self) -> None:
        check_option("level", self.level, tuple(range(1, _DEEPEST_HEADING + 1)))


@dataclass(frozen=True)
class Paragraph:
    """Running text.

    Parameters
    ----------
    text : str
        It appears as typed: HTML, Markdown and LaTeX have no meaning in it.

    Examples
    --------
    >>> import covastats as cs
    >>> from covastats.report import Paragraph
    >>> "1 &lt; 2" in cs.write_report(Paragraph("1 < 2"), "text.html").read_text("utf-8")
    True
    """

    text: str


@dataclass(frozen=True)
class Bullets:
    """A list of short statements.

    Parameters
    ----------
    items : sequence of str
        One for each bullet.

    Examples
    --------
    >>> from covastats.report import Bullets
    >>> Bullets(["Age matters.", "Income does not."]).items
    ('Age matters.', 'Income does not.')
    """

    items: Sequence[str]

    def __post_init__(self) -> None:
        if isinstance(self.items, str):
            raise CovastatsError("Bullets takes a list of strings, not one string.")
        object.__setattr__(self, "items", tuple(map(str, self.items)))


@dataclass(frozen=True)
class Note:
    """Text set apart in a box.

    Parameters
    ----------
    text : str
        What the box says.
    kind : {"note", "warning"}
        A remark on how to read the report, or a warning, which stands out more.

    Examples
    --------
    >>> from covastats.report import Note
    >>> Note("Only 12 clusters.", kind="warning").kind
    'warning'
    """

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
    """Formatted cells under a header. Most are made with `from_frame`.

    Parameters
    ----------
    header : sequence of str
        The columns' names.
    rows : sequence of sequences of str
        A cell for each column, in each row.
    numeric : sequence of bool
        Which columns are aligned right and never wrap.
    caption : str
        The text after the table's number.
    groups : sequence of str, optional
        For each row, the heading that it stands under.
    data : pandas.DataFrame, optional
        What `write_tables` writes in place of the cells: all the rows, unrounded.

    Examples
    --------
    >>> from covastats.report import Table
    >>> Table(["Wave", "Rows"], [["First", 944], ["Second", 870]], [False, True], "The samples.").rows
    (('First', '944'), ('Second', '870'))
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
        frame: Any,
        caption: str = "",
        *,
        columns: Mapping[Any, str] | None = None,
        formats: Mapping[Any, Format] | None = None,
        max_rows: int = 300,
    ) -> "Table":
        """A DataFrame as a table.

        Parameters
        ----------
        frame : pandas, polars or Arrow table
            Its index is shown if it has a name or is not made of integers.
        caption : str
            The text after the table's number.
        columns : dict, optional
            The columns to show, each with its header. By default, all under their own names.
        formats : dict, optional
            For some columns, a format such as ``".1%"``, or a function. Other numbers share decimals down
            their column.
        max_rows : int
            Later rows are left out, and the caption says so.

        Returns
        -------
        Table
            It keeps the whole frame as its ``data``.

        Examples
        --------
        >>> import pandas as pd
        >>> from covastats.report import Table
        >>> frame = pd.DataFrame({"n": [1204, 87], "share": [0.933, 0.067]}, ["yes", "no"])
        >>> Table.from_frame(frame, "Answers.", formats={"share": ".0%"}).rows
        (('yes', '1,204', '93%'), ('no', '87', '7%'))
        """
        frame = as_pandas(frame)
        if unknown := [name for name in (*(columns or ()), *(formats or ())) if name not in frame]:
            raise CovastatsError(
                f"The table has no column {listing(unknown)}; it has {listing(frame.columns)}."
            )
        data = frame
        if len(frame) > max_rows:
            caption = f"{caption} The first {count(max_rows)} of {count(len(frame))} rows are shown.".strip()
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
    """A vector drawing. Make one with `draw` or `from_matplotlib`.

    Parameters
    ----------
    svg : str
        The drawing, as SVG with a ``viewBox`` in points.
    caption : str
        The text after the figure's number.

    Examples
    --------
    >>> from covastats.report import Figure
    >>> Figure.draw(lambda ax: ax.plot([1, 4, 9]), "Squares.").svg[:4]
    '<svg'
    """

    svg: str
    caption: str = ""

    @classmethod
    def draw(cls, plot: Callable[..., object], caption: str = "") -> "Figure":
        """A plot, drawn in the report's own style and without pyplot.

        Parameters
        ----------
        plot : callable
            It is called as ``plot(ax=ax)``.
        caption : str
            The text after the figure's number.

        Returns
        -------
        Figure
            As wide as the page's text.

        Examples
        --------
        >>> import covastats as cs
        >>> from covastats.report import Figure
        >>> tree = cs.datasets.anes96_tree()
        >>> "strong Democrat" in Figure.draw(lambda ax: cs.plots.tree(tree, ax=ax), "The tree.").svg
        True
        """
        from covastats.report import svg

        return cls(svg.draw(plot), caption)

    @classmethod
    def from_matplotlib(cls, figure: Any, caption: str = "") -> "Figure":
        """A finished matplotlib figure, such as one of several panels, in its own style.

        Parameters
        ----------
        figure : matplotlib.figure.Figure
            A width of 6.6 inches fills the page.
        caption : str
            The text after the figure's number.

        Returns
        -------
        Figure
            The figure as it is now.

        Examples
        --------
        >>> import matplotlib.figure
        >>> from covastats.report import Figure
        >>> panels = matplotlib.figure.Figure(figsize=(6.6, 2.5))
        >>> title = panels.subplots(1, 2)[1].set_title("Second wave")
        >>> "Second wave" in Figure.from_matplotlib(panels).svg
        True
        """
        from covastats.report import svg

        return cls(svg.save(figure), caption)


# Anything that a document can hold.
Block: TypeAlias = Heading | Paragraph | Bullets | Note | Table | Figure | Export


@dataclass(frozen=True)
class Document:
    """A title and the blocks under it: what `describe` returns, and `write_report` writes.

    Parameters
    ----------
    title : str
        The report's title.
    blocks : sequence of Block
        Headings, paragraphs, bullets, notes, tables and figures, in order.
    subtitle : str
        A line under the title.

    Examples
    --------
    >>> import covastats as cs
    >>> from covastats.report import Document, Heading, Paragraph
    >>> document = Document("A study", [Heading("Aim"), Paragraph("To see.")], "Two waves")
    >>> cs.write_report(document, "study.html").name
    'study.html'
    """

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
        """The document as part of another.

        Returns
        -------
        list of Block
            Its title as a heading, then its subtitle and its blocks, with their headings one level down.

        Examples
        --------
        >>> from covastats.report import Document, Heading
        >>> Document("A study", [Heading("Aim")]).as_section()
        [Heading(text='A study', level=1), Heading(text='Aim', level=2)]
        """
        lead = [Paragraph(self.subtitle)] if self.subtitle else []
        return [Heading(self.title), *lead, *_demoted(self.blocks)]


def _demoted(blocks: Iterable[Block]) -> Iterator[Block]:
    for block in blocks:
        if isinstance(block, Heading):
            yield replace(block, level=min(block.level + 1, _DEEPEST_HEADING))
        else:
            yield block
