"""Figures as SVG in the report's own look, with text that is still text.

Matplotlib's settings belong to the whole process, so changing them even briefly would restyle whatever another
thread is drawing. A figure is therefore drawn under the user's settings, and what it took from them is replaced.
"""

import io
import re
import threading
from collections.abc import Callable
from typing import Any, cast
from xml.etree import ElementTree

import matplotlib
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.backend_bases import GraphicsContextBase
from matplotlib.backends.backend_mixed import MixedModeRenderer
from matplotlib.backends.backend_svg import RendererSVG
from matplotlib.colors import to_hex, to_rgba
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.lines import Line2D
from matplotlib.text import Text
from matplotlib.ticker import ScalarFormatter

from covastats.plots import labels
from covastats.plots.canvas import COLOURS, AutoSizedFigure
from covastats.plots.labels import DEFAULT_FAMILY, FONT_SIZE

# The class of a line of text with characters that its first font lacks.
OTHER_SCRIPT = "other-script"
_POINTS_PER_INCH = 72
_IMAGE_DPI = 200
_NO_METADATA = dict.fromkeys(("Creator", "Date", "Format", "Type"))
_ANCHORS = {"left": "start", "center": "middle", "right": "end"}
# Matplotlib ends the ids of shared shapes with a hash, which it salts at random.
_HASHED = re.compile(r".*[0-9a-f]{10}")
_REFERENCES = {"id": re.compile(".+"), "href": re.compile("(?<=^#).+")}
_URL = re.compile(r"(?<=url\(#)[^)]+")
# Matplotlib's parser of mathematics serves one thread at a time, and a figure may be saved from several.
_rendering = threading.RLock()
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


def draw(plot: Callable[..., object]) -> str:
    """The SVG of ``plot(ax=ax)``, in the report's style."""
    figure = AutoSizedFigure()
    _style_axes(figure.ax)
    plot(ax=figure.ax)
    with _rendering:
        _replace_user_style(figure)
        figure.make_room(_Renderer(figure, io.StringIO()))
        return save(figure)


def save(figure: Figure) -> str:
    """The SVG of a finished figure. The same figure gives the same bytes."""
    stream = io.StringIO()
    with _rendering:
        dpi, figure.dpi = figure.dpi, _POINTS_PER_INCH
        try:
            vectors = _Renderer(figure, stream)
            width, height = figure.get_size_inches()
            renderer: Any = MixedModeRenderer(figure, width, height, _IMAGE_DPI, vectors)
            figure.draw(renderer)
            vectors.finalize()
        finally:
            figure.dpi = dpi
    root = parse(stream.getvalue())
    hashed = [name for name in ids(root) if _HASHED.fullmatch(name)]
    rename(root, {name: f"shape{number}" for number, name in enumerate(hashed)})
    return serialise(root)


def parse(svg: str) -> ElementTree.Element:
    """An SVG's elements, without their XML namespaces. A search of its text could also match a user's label."""
    root = ElementTree.fromstring(svg)
    for element in root.iter():
        element.tag = _local(element.tag)
        element.attrib = {_local(key): value for key, value in element.items()}
    return root


def serialise(root: ElementTree.Element) -> str:
    """What ``parse`` returned, as an SVG again."""
    root.set("xmlns", "http://www.w3.org/2000/svg")
    return ElementTree.tostring(root, encoding="unicode")


def ids(root: ElementTree.Element) -> list[str]:
    """The ids of the elements, in order."""
    return [element.attrib["id"] for element in root.iter() if "id" in element.attrib]


def rename(root: ElementTree.Element, names: dict[str, str]) -> None:
    """Change some ids, and every reference to them."""

    def renamed(found: re.Match[str]) -> str:
        return names.get(found[0], found[0])

    for element in root.iter():
        for key, value in element.items():
            if key == "id" or "#" in value:
                element.set(key, _REFERENCES.get(key, _URL).sub(renamed, value))


def _local(name: str) -> str:
    return name.rpartition("}")[2]


class _Renderer(RendererSVG):
    """Writes text as text, which matplotlib does only under a global setting."""

    def __init__(self, figure: Figure, stream: io.StringIO) -> None:
        width, height = figure.get_size_inches() * _POINTS_PER_INCH
        super().__init__(width, height, stream, image_dpi=_IMAGE_DPI, metadata=_NO_METADATA)

    def get_text_width_height_descent(self, s: str, prop: FontProperties, ismath: Any) -> Any:
        return super().get_text_width_height_descent(s, prop, ismath) if ismath else labels.measure(s, prop)

    def draw_text(
        self,
        gc: GraphicsContextBase,
        x: float,
        y: float,
        s: str,
        prop: FontProperties,
        angle: float,
        ismath: Any = False,
        mtext: Text | None = None,
    ) -> None:
        if ismath or gc.get_clip_rectangle() is not None:
            super().draw_text(gc, x, y, s, prop, angle, ismath, mtext)
            return
        # Anchored where it is aligned, a line keeps its place in a viewer whose fonts have other widths.
        side = "left" if mtext is None or angle else mtext.get_horizontalalignment()
        x += labels.measure(s, prop)[0] * list(_ANCHORS).index(side) / 2
        attributes = {
            "x": f"{x:.2f}",
            "y": f"{y:.2f}",
            "transform": f"rotate({0 - angle:g} {x:.2f} {y:.2f})",
            "text-anchor": _ANCHORS[side],
            "fill": to_hex(gc.get_rgb(), keep_alpha=gc.get_rgb()[3] < 1),
            "font-family": ", ".join([*map(repr, labels.families(s, prop)), "Verdana, Arial, sans-serif"]),
            "font-size": f"{prop.get_size():g}",
            "font-style": prop.get_style(),
            "font-weight": str(labels.weight_number(prop.get_weight())),
        }
        if labels.lacking(s, prop):
            attributes["class"] = OTHER_SCRIPT
        self.writer.element("text", s, attrib=attributes)


class _TickFormatter(ScalarFormatter):
    """Tick labels in plain text, with true minus signs."""

    def __init__(self) -> None:
        super().__init__(useOffset=True, useMathText=False, useLocale=False)
        self.set_usetex(False)
        self.set_powerlimits((-5, 6))

    @staticmethod
    def fix_minus(s: str) -> str:
        return s.replace("-", "−")


def _style_axes(ax: Axes) -> None:
    """Style empty axes, so that a plot can still change any of it."""
    _frame(ax)
    ax.set_prop_cycle(color=COLOURS)
    ax.margins(0.05)
    ax.spines[:].set_visible(True)
    ax.spines[["top", "right"]].set_visible(False)
    ax.tick_params(bottom=True, left=True, top=False, right=False)
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_formatter(_TickFormatter())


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


def _replace_user_style(figure: Figure) -> None:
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
            setting, default = matplotlib.rcParams[key], matplotlib.rcParamsDefault[key]
            if setting != default and getattr(artist, f"get_{name}")() == setting:
                artist.set(**{name: default})


def _restyle(text: Text) -> None:
    settings = matplotlib.rcParams
    text.set_usetex(False)
    if text.get_fontfamily()[: len(settings["font.family"])] == settings["font.family"]:
        text.set_fontfamily(DEFAULT_FAMILY)
    if to_rgba(text.get_color()) == to_rgba(settings["text.color"]):
        text.set_color("black")
    is_title = text.axes is not None and text is text.axes.title
    if is_title and text.get_fontsize() == FontProperties(size=settings["axes.titlesize"]).get_size():
        text.set_fontsize(_TITLE_SIZE)
    elif text.get_fontsize() == settings["font.size"]:
        text.set_fontsize(FONT_SIZE)
