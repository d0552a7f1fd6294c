"""A document as one HTML file that needs no network and no script."""

from xml.etree import ElementTree

import jinja2

from covastats.report.content import Document
from covastats.report.outline import outline
from covastats.report.svg import ids, parse, rename


def render(document: Document) -> str:
    """The page."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("covastats.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["inline_svg"] = inline_svg
    return environment.get_template("report.html.jinja").render(outline(document))


def inline_svg(svg: str, name: str) -> str:
    """An SVG fit to stand in a page beside others: its ids start with ``name``, and it styles nothing else."""
    root, prefix = parse(svg), name.lower().replace(" ", "-") + "-"
    for element in root.iter():
        element[:] = [child for child in element if child.tag not in ("style", "metadata")]
    rename(root, {old: prefix + old for old in ids(root)})
    # The page's text is larger than the PDF's, so figures grow to match.
    width = float(root.attrib["viewBox"].split()[2]) * 1.6
    root.set("style", f"max-width: {width:.0f}px")
    return ElementTree.tostring(root, encoding="unicode")
