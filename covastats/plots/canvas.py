"""Axes of the right size, and the look that all plots share."""

from typing import Literal

import numpy as np
from matplotlib.axes import Axes
from matplotlib.backend_bases import RendererBase
from matplotlib.figure import Figure

FONT_SIZE = 8
# Lengths are in inches. A figure of this width and plot height fits an A4 page unscaled.
WIDTH = 6.6
PAGE_HEIGHT = 8.2
LINE_HEIGHT = 0.135

# Okabe and Ito's palette, without the yellow that is lost on white.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#444444")
GREY = "#808080"
FAINT = "#8080802E"
_MARKERS = "osD^vPXph"
_DASHES = ("-", "--", "-.", ":", (0, (6, 1.5, 1, 1.5, 1, 1.5)))


class Sheet(Figure):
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


def room(ax: Axes | None) -> tuple[float, float | None]:
    """The inches across that a plot may fill and, on a caller's figure, which keeps its size, those up."""
    if ax is None or isinstance(ax.figure, Sheet):
        return WIDTH - 0.7, None
    return ax.bbox.width / ax.figure.dpi, ax.bbox.height / ax.figure.dpi


def prepare(ax: Axes | None, height: float, grid: Literal["x", "y"] | None) -> Axes:
    """The axes to draw on, styled. ``height`` is what the plot needs; a caller's figure keeps its size."""
    if ax is None:
        import matplotlib.pyplot as plt

        ax = plt.figure(figsize=(WIDTH + 0.6, height + 0.9), layout="constrained").add_subplot()
    elif isinstance(ax.figure, Sheet):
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
