"""The look of a report's figures, set on each figure's own artists.

Matplotlib's settings belong to the whole process, so changing them even briefly would restyle whatever another
thread is drawing. A figure is therefore drawn under the user's settings, and what it took from them is replaced.
"""

from typing import Any, cast

import matplotlib
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.colors import same_color
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.lines import Line2D
from matplotlib.text import Text
from matplotlib.ticker import ScalarFormatter

from covastats.plots.canvas import COLOURS
from covastats.plots.labels import DEFAULT_FAMILY, FONT_SIZE

_TITLE_SIZE = 1.2 * FONT_SIZE
_RULE = 0.8
# For each kind of artist: a property, and the setting that it is taken from unless a plot gives it.
_INHERITED: dict[type, dict[str, Any]] = {
    Text: {"fontweight": "font.weight", "fontstyle": "font.style"},
    Line2D: {
        "markeredgewidth": "lines.markeredgewidth",
        "solid_capstyle": "lines.solid_capstyle",
        "dash_capstyle": "lines.dash_capstyle",
    },
}


class _Numbers(ScalarFormatter):
    """Tick labels in plain text, with true minus signs."""

    def __init__(self) -> None:
        super().__init__(useOffset=True, useMathText=False, useLocale=False)
        self.set_usetex(False)
        self.set_powerlimits((-5, 6))

    @staticmethod
    def fix_minus(s: str) -> str:
        return s.replace("-", "−")


def prepare(ax: Axes) -> None:
    """Style empty axes, so that a plot can still change any of it."""
    _frame(ax)
    ax.set_prop_cycle(color=COLOURS)
    ax.margins(0.05)
    ax.spines[:].set_visible(True)
    ax.spines[["top", "right"]].set_visible(False)
    ax.tick_params(bottom=True, left=True, top=False, right=False)
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_formatter(_Numbers())


def _frame(ax: Axes) -> None:
    ax.set_facecolor("white")
    ax.set_axisbelow(True)
    ax.minorticks_off()
    ax.grid(color="#b0b0b0", linestyle="-", linewidth=_RULE, alpha=1)
    ax.grid(False)
    ax.spines[:].set(edgecolor="black", linewidth=_RULE)
    ax.tick_params(colors="black", labelsize=FONT_SIZE, length=3.5, width=_RULE, pad=3.5, direction="out")
    for axis in (ax.xaxis, ax.yaxis):
        axis.label.set(color="black", fontsize=FONT_SIZE)
        axis.labelpad = 4.0


def finish(figure: Figure) -> None:
    """Replace what a plot's artists took from the user's settings."""
    for inset in figure.axes[0].child_axes:
        _frame(cast(Axes, inset))
    for artist in figure.findobj():
        _restore_defaults(artist)
        if isinstance(artist, Text):
            _restyle(artist)


def _restore_defaults(artist: Artist) -> None:
    for kind, properties in _INHERITED.items():
        for name, key in properties.items() if isinstance(artist, kind) else ():
            if getattr(artist, f"get_{name}")() == matplotlib.rcParams[key]:
                artist.set(**{name: matplotlib.rcParamsDefault[key]})


def _restyle(text: Text) -> None:
    settings = matplotlib.rcParams
    text.set_usetex(False)
    if text.get_fontfamily()[: len(settings["font.family"])] == settings["font.family"]:
        text.set_fontfamily(DEFAULT_FAMILY)
    if same_color(text.get_color(), settings["text.color"]):
        text.set_color("black")
    title_size = FontProperties(size=settings["axes.titlesize"]).get_size()
    if text.axes is not None and text is text.axes.title and text.get_fontsize() == title_size:
        text.set_fontsize(_TITLE_SIZE)
    elif text.get_fontsize() == settings["font.size"]:
        text.set_fontsize(FONT_SIZE)
