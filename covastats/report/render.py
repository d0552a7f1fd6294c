"""A document as an HTML page or as a PDF. Both come from one outline, each through its own template.

Users' text reaches the templates as data, never as markup.
"""

import json
import re
from collections import Counter
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import jinja2
import matplotlib
import numpy as np

from covastats.arrays import Array
from covastats.plots.labels import text_width
from covastats.report import svg
from covastats.report.content import Document, Export, Figure, Heading, Table
from covastats.version import __version__

_FEWEST_IN_CONTENTS = 2
_LONGEST_BESIDE_NUMBERS = 70
# In points, as in the template: the text's width, a table's typical character, a cell's padding.
_TEXT_WIDTH = 476.0
_CHARACTER = 4.7
_PADDING = 9.0
_NARROWEST_TEXT = 20


def _outline(document: Document) -> dict[str, Any]:
    """The title, the blocks, each with its ``type``, and the headings that the contents list."""
    blocks: list[dict[str, Any]] = []
    section: list[int] = []
    seen: Counter[str] = Counter()
    for block in document.blocks:
        if isinstance(block, Export):
            continue
        kind = type(block).__name__
        data = {**vars(block), "type": kind.lower()}
        if isinstance(block, Heading):
            # A heading can be only one level below the one before it.
            level = min(block.level, len(section) + 1)
            section = [*section, 0][:level]
            section[-1] += 1
            data |= {"level": level, "number": ".".join(map(str, section))}
        elif isinstance(block, Table | Figure):
            seen[kind] += 1
            data["number"] = f"{kind} {seen[kind]}"
        if isinstance(block, Table):
            del data["data"]
            data |= {"own_line": _own_lines(block), "opens": _openings(block)}
        blocks.append(data)
    contents = [block for block in blocks if block["type"] == "heading" and block["level"] <= 2]
    return {
        "title": document.title,
        "subtitle": document.subtitle,
        "footer": f"covastats {__version__}",
        "contents": contents if len(contents) >= _FEWEST_IN_CONTENTS else [],
        "blocks": blocks,
    }


def _own_lines(table: Table) -> list[bool]:
    """Which rows have so long a name that it goes above their numbers, across the whole table."""
    crowded = not table.numeric[0] and sum(table.numeric) >= 3
    return [crowded and len(row[0]) > _LONGEST_BESIDE_NUMBERS for row in table.rows]


def _openings(table: Table) -> list[str]:
    """For each row, the heading of the group that it opens, if it opens one."""
    groups = table.groups or [""] * len(table.rows)
    return [group if group != before else "" for before, group in pairwise(["", *groups])]


def as_html(document: Document) -> str:
    """One HTML file that needs no network and no script."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("covastats.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["inline_svg"] = _inline_svg
    return environment.get_template("report.html.jinja").render(_outline(document))


def _inline_svg(source: str, name: str) -> str:
    """An SVG fit to stand in a page beside others: its ids start with ``name``, and it styles nothing else."""
    root, prefix = svg.parse(source), name.lower().replace(" ", "-") + "-"
    for element in root.iter():
        element[:] = [child for child in element if child.tag not in ("style", "metadata")]
    svg.rename(root, {old: prefix + old for old in svg.ids(root)})
    # The page's text is larger than the PDF's, so figures grow to match.
    width = float(root.attrib["viewBox"].split()[2]) * 1.6
    root.set("style", f"max-width: {width:.0f}px")
    return ElementTree.tostring(root, encoding="unicode")


def as_pdf(document: Document) -> bytes:
    """The PDF, which typst sets from the outline as JSON."""
    import typst  # a page does not need it

    data = _outline(document)
    for block in data["blocks"]:
        if block["type"] == "table":
            block["parts"] = list(_parts(block))
        elif block["type"] == "figure":
            block |= _drawing(block["svg"])
    pdf = typst.compile(
        Path(__file__).parent / "templates" / "report.typ",
        # Figures were laid out in matplotlib's own font, which the system may lack.
        font_paths=[Path(matplotlib.get_data_path(), "fonts", "ttf")],
        sys_inputs={"document": json.dumps(data, default=str)},
    )
    assert isinstance(pdf, bytes)
    return pdf


def _drawing(source: str) -> dict[str, Any]:
    """A figure's ``size`` and ``svg``, less the ``labels`` that need several fonts.

    typst garbles those inside an SVG, so the template sets them over it, as it sets any other text.
    """
    root, labels = svg.parse(source), []
    for group in root.findall(f".//text[@class='{svg.OTHER_SCRIPT}']/.."):
        for line in group.findall(f"text[@class='{svg.OTHER_SCRIPT}']"):
            group.remove(line)
            labels.append(_label(line))
    size = [float(length) for length in root.attrib["viewBox"].split()[2:]]
    return {"size": size, "svg": svg.serialise(root) if labels else source, "labels": labels}


def _label(line: ElementTree.Element) -> dict[str, Any]:
    given = line.attrib
    angle, x, y = map(float, given["transform"].removeprefix("rotate(").removesuffix(")").split())
    return {
        "text": line.text,
        "x": x,
        "y": y,
        "angle": angle,
        "anchor": given["text-anchor"],
        "fill": given["fill"],
        "fonts": re.findall("'(.*?)'", given["font-family"]),
        "size": float(given["font-size"]),
        "style": given["font-style"],
        "weight": int(given["font-weight"]),
    }


def _parts(table: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """Columns and their widths. A table too wide for the page goes on in parts, which repeat its labels."""
    least, wanted = _widths(table)
    labels = [*table["numeric"], True].index(True)
    repeated = [column for column in range(labels) if least[: column + 1].sum() < _TEXT_WIDTH * 0.6]
    columns = list(repeated)
    for column in range(len(repeated), len(least)):
        if least[[*columns, column]].sum() > _TEXT_WIDTH and columns != repeated:
            yield _filled(columns, least, wanted)
            columns = list(repeated)
        columns.append(column)
    yield _filled(columns, least, wanted)


def _widths(table: dict[str, Any]) -> tuple[Array, Array]:
    """For each column the least width that reads well, and the width at which nothing wraps."""
    least, wanted = [], []
    for column, (header, numeric) in enumerate(zip(table["header"], table["numeric"], strict=True)):
        rows = zip(table["rows"], table["own_line"], strict=True)
        cell = max((text_width(row[column]) for row, own_line in rows if column or not own_line), default=1)
        word = min(max(map(len, header.split()), default=0) * 1.05 + 1, _NARROWEST_TEXT)
        least.append(max(word, cell if numeric else min(cell + 1, _NARROWEST_TEXT)))
        wanted.append(max(least[-1], cell + 1, 0 if numeric else len(header)))
    return np.array(least) * _CHARACTER + _PADDING, np.array(wanted) * _CHARACTER + _PADDING


def _filled(columns: list[int], least: Array, wanted: Array) -> dict[str, Any]:
    """Spare room goes first to the columns that would wrap, then to all alike."""
    short = (wanted - least)[columns]
    widths = least[columns] + short * np.clip(
        (_TEXT_WIDTH - least[columns].sum()) / max(short.sum(), 1), 0, 1
    )
    widths += (_TEXT_WIDTH - widths.sum()) / len(columns)
    return {"columns": columns, "widths": widths.tolist()}
