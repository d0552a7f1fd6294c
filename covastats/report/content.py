"""What a report holds, apart from any format. Every string is plain text, never markup."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, TypeAlias

import pandas as pd

from covastats.errors import CovastatsError, check_option, listing
from covastats.journal.content import Table as Table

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
    is_folded : bool
        Whether a page shows only the heading, until the reader opens the section.

    Examples
    --------
    >>> from covastats.report import Heading
    >>> Heading("Sensitivity", level=2)
    Heading(text='Sensitivity', level=2)
    """

    text: str
    level: int = 1
    is_folded: bool = field(default=False, repr=False)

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
    has_contents : bool
        Whether a PDF opens with a list of its sections.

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
    has_contents: bool = True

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
