"""System fonts for the scripts that a plot's own font lacks, such as Chinese, Thai or Devanagari."""

import threading
from collections.abc import Iterator
from contextlib import suppress
from functools import cache, lru_cache
from itertools import groupby
from pathlib import Path

import matplotlib
from matplotlib import font_manager
from matplotlib.axes import Axes
from matplotlib.font_manager import FontEntry, FontProperties
from matplotlib.ft2font import FT2Font
from matplotlib.text import Text
from matplotlib.textpath import text_to_path

DEFAULT_FAMILY = "DejaVu Sans"
_REGULAR_WEIGHT = 400
_searching = threading.Lock()


def add_fallbacks(ax: Axes) -> Axes:
    """The axes, with each text given the further fonts that its characters need."""
    for text in ax.findobj(Text):
        if others := _fallbacks(text.get_text(), text.get_fontproperties()):
            text.set_fontfamily([*text.get_fontfamily(), *others])
    return ax


def families(text: str, font: FontProperties) -> list[str]:
    """The installed family that matplotlib takes for ``font``, then any others that the text needs."""
    return [font_manager.get_font(font_manager.findfont(font)).family_name, *_fallbacks(text, font)]


def weight_number(weight: int | str) -> int:
    """A font's weight on the scale from 100 to 900, given that number or a name such as "bold"."""
    return font_manager.weight_dict[weight] if isinstance(weight, str) else weight


def measure(text: str, font: FontProperties) -> tuple[float, float, float]:
    """Width, height and descent in points. A character that no font here has counts as a wide letter."""
    fallbacks = _fallbacks(text, font)
    unknown = lacking(text, font).difference(*fallbacks.values())
    extended = font.copy()
    extended.set_family([*font.get_family(), *fallbacks])
    known = "".join("M" if character in unknown else character for character in text)
    return text_to_path.get_text_width_height_descent(known, extended, False)


def lacking(text: str, font: FontProperties) -> frozenset[str]:
    """The characters of the text for which ``font`` has no glyph."""
    if text.isascii():
        return frozenset()
    return frozenset(text) - _characters(font_manager.findfont(font)) - {"\n"}


def _fallbacks(text: str, font: FontProperties) -> dict[str, frozenset[str]]:
    """Families for the characters that the font lacks, each with those that it supplies."""
    if not (missing := lacking(text, font)):
        return {}
    with _searching:
        return _cover(missing)


@lru_cache(maxsize=4096)
def _cover(missing: frozenset[str]) -> dict[str, frozenset[str]]:
    """The family with the most characters goes first, so that a label is not a patchwork of styles."""
    installed, chosen = _system_families(), {}
    while missing and installed:
        supplies = {name: missing & _characters(files[0].fname) for name, files in installed.items()}
        best = max(supplies, key=lambda name: len(supplies[name]))
        if not supplies[best]:
            break
        _register(installed[best])
        chosen[best] = supplies[best]
        missing -= supplies[best]
    return chosen


@cache
def _characters(path: str) -> frozenset[str]:
    return frozenset(map(chr, FT2Font(path).get_charmap()))


@cache
def _system_families() -> dict[str, list[FontEntry]]:
    """Each family's files, the regular one first. Sans-serif families lead, as they match the default font."""
    entries = sorted(
        _system_fonts(),
        key=lambda entry: (
            "Sans" not in entry.name,
            entry.name,
            entry.style != "normal",
            entry.stretch != "normal",
            abs(weight_number(entry.weight) - _REGULAR_WEIGHT),
            entry.fname,
        ),
    )
    return {name: list(files) for name, files in groupby(entries, lambda entry: entry.name)}


def _system_fonts() -> Iterator[FontEntry]:
    """The files are read afresh, since matplotlib's list omits fonts installed after its first run."""
    added = {entry.fname for entry in font_manager.fontManager.ttflist}
    for path in added | set(font_manager.findSystemFonts()):
        # Matplotlib's own fonts are for mathematics, or draw a box for every character.
        if not Path(path).is_relative_to(matplotlib.get_data_path()):
            # A damaged file, or a font of bitmaps, is of no use.
            with suppress(OSError, RuntimeError, ValueError):
                yield font_manager.ttfFontProperty(FT2Font(path))


def _register(files: list[FontEntry]) -> None:
    known = {entry.fname for entry in font_manager.fontManager.ttflist}
    for entry in files:
        if entry.fname not in known:
            font_manager.fontManager.addfont(entry.fname)
