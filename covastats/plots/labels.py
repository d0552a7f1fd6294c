"""Users' text on a plot: literal, wrapped, and kept from overlapping."""

import re
import textwrap
import unicodedata
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.font_manager import FontProperties
from matplotlib.lines import Line2D

from covastats.arrays import Array
from covastats.plots import fonts
from covastats.plots.canvas import FONT_SIZE, LINE_HEIGHT, PAGE_HEIGHT
from covastats.tree.tree import numbered_apart

# Set on each text, so that "$5_a$" is not mathematics whatever the user's rcParams say.
LITERAL: dict[str, Any] = {"parse_math": False, "usetex": False, "fontsize": FONT_SIZE}
# These have no glyph, and SVG cannot hold most of them.
_CONTROL = re.compile("[\x00-\x08\x0e-\x1f\x7f\ufffe\uffff]")


def span(text: str) -> int:
    """The width of a text in Latin letters, of which a Chinese, Japanese or Korean character takes two."""
    return len(text) + sum(unicodedata.east_asian_width(character) in "WF" for character in text)


def wrap(label: object, width: int, lines: int) -> str:
    """The label on at most ``lines`` lines, shortened if it must be.

    Names are told apart by their ends, so they lose their middle; in a stage's name each side does.
    """
    text = _CONTROL.sub("\ufffd", str(label))
    if span(text) > len(text):
        width = max(width * len(text) // span(text), 2)
    sides = text.split(" vs ", 2)
    for keep in range(width * lines, 3, -2):
        parts = textwrap.wrap(" vs ".join(_shortened(side, keep) for side in sides), width)
        if len(parts) <= lines:
            return "\n".join(parts)
    return _shortened(text, width)


def _shortened(text: str, length: int) -> str:
    tail = length // 3
    return text if len(text) <= length else f"{text[: length - tail - 1]}…{text[len(text) - tail :]}"


def wrap_all(labels: Sequence[object], width: int, rows: int | None = None) -> list[str]:
    """Labels on as many lines as a page allows each of ``rows`` rows, and still distinct."""
    return _wrap_apart(labels, width, int(np.clip(PAGE_HEIGHT / LINE_HEIGHT / (rows or len(labels)), 2, 5)))


def wrap_to_inches(labels: Sequence[object], inches: float, lines: int, size: float) -> list[str]:
    """Distinct labels that are no wider than ``inches`` in type of that ``size``, however wide their letters."""
    font, most = (
        FontProperties(family=[fonts.DEFAULT_FAMILY], style="normal", weight="normal", size=size),
        inches * 72,
    )
    for width in range(max(int(most / size / 0.55), 4), 3, -1):
        texts = _wrap_apart(labels, width, lines)
        # Measuring is slow, and no letter is much wider than its size.
        doubtful = (line for text in texts for line in text.split("\n") if len(line) * size > most)
        if all(fonts.measure(line, font)[0] <= most for line in doubtful):
            break
    return texts


def _wrap_apart(labels: Sequence[object], width: int, lines: int) -> list[str]:
    distinct = list(dict.fromkeys(map(str, labels)))
    short = dict(zip(distinct, numbered_apart([wrap(text, width, lines) for text in distinct]), strict=True))
    return [short[str(label)] for label in labels]


def row_heights(labels: Sequence[str], least: float = 0.2) -> Array:
    """The height in inches that each wrapped label needs."""
    return np.array([max((label.count("\n") + 1) * LINE_HEIGHT + 0.04, least) for label in labels])


def stage_labels(names: Sequence[Any], result: Any = None) -> dict[Any, str]:
    """Each stage's name after its number: its place in the result's tree, or else among ``names``."""
    tree = getattr(result, "tree", None)
    stages = dict.fromkeys(names) if tree is None else tree.stage_names
    numbered = {name: f"[{index}] {name}" for index, name in enumerate(stages)}
    return numbered | {name: str(name) for name in names if name not in numbered}


def name_axes(ax: Axes, x: object, y: object = "") -> None:
    """Label both axes."""
    ax.set_xlabel(wrap(x, 52, 3), **LITERAL)
    ax.set_ylabel(wrap(y, 44, 3), **LITERAL)


def legend(ax: Axes, handles: Sequence[Artist], labels: Sequence[object]) -> None:
    """A legend above the axes, where it hides no data."""
    texts = _wrap_apart(labels, 64, 2)
    columns = max(1, 64 // (min(max(map(span, texts)), 64) + 6))
    # Matplotlib drops labels that start with "_", so they go in afterwards.
    box = ax.legend(
        handles,
        [""] * len(texts),
        loc="lower right",
        bbox_to_anchor=(1, 1),
        ncols=columns,
        frameon=False,
        fontsize=FONT_SIZE,
        borderaxespad=0.2,
        columnspacing=1.2,
        handletextpad=0.4,
        handlelength=2,
        borderpad=0.4,
        labelspacing=0.5,
        numpoints=1,
    )
    for entry, text in zip(box.get_texts(), texts, strict=True):
        entry.set(text=text, **LITERAL)


def label_right(ax: Axes, labels: Sequence[str], at: Array, colours: Sequence[str], height: float) -> None:
    """Labels in the right margin, each joined to its place ``at``, a fraction of the axes' ``height``."""
    places = spread(at, row_heights(labels, least=0) / height)
    for label, start, place, shade in zip(labels, at, places, colours, strict=True):
        leader = Line2D([1, 1.01, 1.08, 1.09], [start, start, place, place], color=shade, linewidth=0.7)
        leader.set(transform=ax.transAxes, clip_on=False, in_layout=False)
        ax.add_artist(leader)
        ax.text(1.1, place, label, transform=ax.transAxes, va="center", **LITERAL)


def spread(wanted: Array, sizes: Array) -> Array:
    """Centres in [0, 1], in the order of ``wanted`` and near it, for boxes that must not overlap."""
    order = np.argsort(wanted, kind="stable")
    packed = np.cumsum(sizes[order]) - sizes[order] / 2
    # Boxes are apart exactly when their lifts above the packed stack never decrease.
    lift = wanted[order] - packed
    lift = (np.maximum.accumulate(lift) + np.minimum.accumulate(lift[::-1])[::-1]) / 2
    places = np.empty(len(wanted))
    places[order] = packed + np.clip(lift, 0, max(1 - sizes.sum(), 0))
    return places
