"""Figures as SVG whose text is still text, made without changing matplotlib's settings."""

import io
import re
import threading
from collections.abc import Callable
from typing import Any
from xml.etree import ElementTree

from matplotlib.backend_bases import GraphicsContextBase
from matplotlib.backends.backend_mixed import MixedModeRenderer
from matplotlib.backends.backend_svg import RendererSVG
from matplotlib.colors import to_hex
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.text import Text

from covastats.plots import labels
from covastats.plots.canvas import AutoSizedFigure
from covastats.report import style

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


def draw(plot: Callable[..., object]) -> str:
    """The SVG of ``plot(ax=ax)``, in the report's style."""
    figure = AutoSizedFigure()
    style.prepare(figure.ax)
    plot(ax=figure.ax)
    with _rendering:
        style.finish(figure)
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
