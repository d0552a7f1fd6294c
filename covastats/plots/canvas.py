"""Axes of the right size, whole or cut into panels, and the look that all plots share."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from matplotlib.axes import Axes
from matplotlib.backend_bases import RendererBase
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

from covastats.arrays import Array
from covastats.errors import TooLargeError
from covastats.formatting import count
from covastats.plots import labels
from covastats.plots.labels import FONT_SIZE, LINE_HEIGHT, PAGE_HEIGHT

# Lengths are in inches. A figure of this width fits an A4 page unscaled.
WIDTH = 6.6

# Okabe and Ito's palette, without the yellow that is lost on white.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#444444")
GREY = "#808080"
FAINT = "#8080802E"
_MARKERS = "osD^vPXph"
_DASHES = ("-", "--", "-.", ":", (0, (6, 1.5, 1, 1.5, 1, 1.5)))

MAX_PANELS = 100
_GAP = 0.2
_NARROWEST = 0.8
_TITLE_SIZE = 7.5
_SQUARE = np.array([(0, 0), (1, 0), (1, 1), (0, 1), (0, 0)])


class AutoSizedFigure(Figure):
    """A figure of one axes, outside pyplot, which takes its height from the plot drawn on it."""

    def __init__(self) -> None:
        super().__init__(figsize=(WIDTH, 2.8), dpi=72, facecolor="white", edgecolor="white")
        self.set_layout_engine("none")
        self.ax = self.add_axes((0, 0, 1, 1))

    def make_room(self, renderer: RendererBase | None = None) -> None:
        """Add margins for the labels. One measurement does, where a layout engine draws thrice."""
        inner, outer = self.ax.bbox.frozen(), self.ax.get_tightbbox(renderer)
        assert outer is not None
        left, bottom = np.subtract(inner.min, outer.min) / self.dpi + 0.08
        right, top = np.subtract(outer.max, inner.max) / self.dpi + 0.08
        width, height = max(WIDTH - left - right, 1.6), self.get_figheight()
        # Narrowed axes may no longer span the label that is centred under them.
        overhang = (self.ax.xaxis.label.get_window_extent(renderer).width / self.dpi - width) / 2 + 0.08
        left, right = max(left, overhang), max(right, overhang)
        across, up = left + width + right, bottom + height + top
        self.set_size_inches(across, up)
        self.ax.set_position((left / across, bottom / up, width / across, height / up))


def _space(ax: Axes | None) -> tuple[float, float | None]:
    """The inches across that a plot may fill and, on a caller's figure, which keeps its size, those up."""
    if ax is None or isinstance(ax.figure, AutoSizedFigure):
        return WIDTH - 0.7, None
    return ax.bbox.width / ax.figure.dpi, ax.bbox.height / ax.figure.dpi


def prepare(ax: Axes | None, height: float, grid: Literal["x", "y"] | None) -> Axes:
    """The axes to draw on, styled. ``height`` is what the plot needs; a caller's figure keeps its size."""
    if ax is None:
        import matplotlib.pyplot as plt

        ax = plt.figure(figsize=(WIDTH + 0.6, height + 0.9), layout="constrained").add_subplot()
    elif isinstance(ax.figure, AutoSizedFigure):
        ax.figure.set_figheight(height)
    ax.spines[["top", "right"]].set_visible(False)
    ax.spines[["left", "bottom"]].set_color(GREY)
    ax.tick_params(labelsize=FONT_SIZE, color=GREY, length=3)
    ax.set_axisbelow(True)
    ax.grid(False)
    if grid is not None:
        ax.grid(True, axis=grid, color=GREY, alpha=0.2, linewidth=0.6)
    return ax


def colour(series: int) -> str:
    """The colour of a series. Colours repeat, each time with another marker and dash."""
    return COLOURS[series % len(COLOURS)]


def marker(series: int) -> str:
    """The marker of a series."""
    return _MARKERS[series % len(_MARKERS)]


def dash(series: int) -> str | tuple[int, tuple[float, ...]]:
    """The line style of a series."""
    return _DASHES[series % len(_DASHES)]


@dataclass(frozen=True)
class Panels:
    """Small multiples inside one axes, which costs a fraction of as many subplots.

    Panel ``i`` is the unit square of ``ax`` whose lower left corner is ``corners[i]``.
    """

    ax: Axes
    corners: Array
    columns: int

    def mark_x(self, at: Sequence[float], texts: Sequence[str], rotation: float = 0) -> None:
        """Put the same ticks under each column."""
        starts = self.corners[: self.columns, 0]
        ticks = np.add.outer(starts, at).ravel()
        self.ax.set_xticks(ticks, [*texts] * len(starts), rotation=rotation, **labels.LITERAL)

    def mark_y(self, at: Sequence[float], texts: Sequence[str]) -> None:
        """Put the same ticks beside each row."""
        starts = self.corners[:: self.columns, 1]
        self.ax.set_yticks(np.add.outer(starts, at).ravel(), [*texts] * len(starts), **labels.LITERAL)


def panels(ax: Axes | None, titles: Sequence[object], most_columns: int = 5) -> Panels:
    """A framed panel under each title."""
    if len(titles) > MAX_PANELS:
        raise TooLargeError(
            f"This plot would have {count(len(titles))} panels; the limit is {MAX_PANELS}. "
            "Choose some of them with stages= or classes=."
        )
    across, fixed_height = _space(ax)
    wanted = 3 if len(titles) <= 9 else 4 if len(titles) <= 16 else 5
    columns = max(min(len(titles), most_columns, wanted, int(across / _NARROWEST)), 1)
    rows = -(-len(titles) // columns)
    span = columns * (1 + _GAP) - _GAP
    width, row_height = across / span, (fixed_height or PAGE_HEIGHT) / rows
    lines = int(np.clip(row_height * 0.4 / LINE_HEIGHT, 1 if fixed_height else 2, 5))
    texts = labels.wrap_to_inches(titles, width * (1 + _GAP / 3), lines, _TITLE_SIZE)
    headroom = labels.row_heights(texts).max() + 0.1
    if fixed_height:
        height = max(row_height - headroom, row_height / 3)
        headroom = row_height - height
    else:
        height = float(np.clip(row_height - headroom, 0.7, min(width, 2.4 if len(titles) > 1 else 4)))
    pitch = 1 + headroom / height
    ax = prepare(ax, rows * pitch * height, grid=None)
    row, column = np.divmod(np.arange(len(titles)), columns)
    corners = np.column_stack([column * (1 + _GAP), -row * pitch])
    frames = [corner + _SQUARE for corner in corners]
    ax.add_collection(LineCollection(frames, colors=GREY, linewidths=0.5, zorder=1))
    for (x, y), text in zip(corners, texts, strict=True):
        ax.text(x, y + 1.03, text, va="bottom", in_layout=False, **labels.LITERAL).set_fontsize(_TITLE_SIZE)
    ax.set(xlim=(-0.03, span + 0.08), ylim=(corners[-1, 1] - 0.03, pitch - 0.03))
    ax.spines[:].set_visible(False)
    return Panels(ax, corners, columns)
