"""A table as a Word document, ruled as journals ask: above, under the header and below."""

import io
from collections.abc import Sequence
from typing import Any

import docx
from docx.enum.section import WD_ORIENT
from docx.enum.table import WD_CELL_VERTICAL_ALIGNMENT, WD_TABLE_ALIGNMENT
from docx.enum.text import WD_ALIGN_PARAGRAPH
from docx.oxml import OxmlElement
from docx.oxml.ns import qn
from docx.shared import Pt
from docx.table import Table as WordTable

from covastats.journal.grid import GAP, INDENT, Align, Grid, Part, fit_to_page

_FONT = "Times New Roman"
# In points. The text fits within the margins of both A4 and Letter, upright or on their side.
_SIZE, _DIGIT = 9, 4.6
_PAPER, _MARGIN = (595, 792), 62
_ALIGNS = {
    "left": WD_ALIGN_PARAGRAPH.LEFT,
    "center": WD_ALIGN_PARAGRAPH.CENTER,
    "right": WD_ALIGN_PARAGRAPH.RIGHT,
}
# In eighths of a point.
_HEAVY, _LIGHT = 8, 4
_LONGEST_KEPT_WHOLE = 18


def as_docx(grid: Grid, caption: str, notes: Sequence[str]) -> bytes:
    """The file's content. The page lies on its side if the table is too wide for an upright one."""
    width, height = _PAPER
    if len(fit_to_page(grid, _room(width))) > 1:
        width, height = height, width
    document = _blank(width, height)
    document.core_properties.title = caption[:255]
    for number, part in enumerate(fit_to_page(grid, _room(width))):
        if caption or number:
            paragraph = document.add_paragraph()
            paragraph.add_run(part.grid.continued if number else caption).bold = True
            paragraph.paragraph_format.keep_with_next = True
            paragraph.paragraph_format.space_before = Pt(14 if number else 0)
            paragraph.paragraph_format.space_after = Pt(5)
        _add_table(document, part)
    document.add_paragraph(" ".join(notes)).paragraph_format.space_before = Pt(5)
    content = io.BytesIO()
    document.save(content)
    return content.getvalue()


def _room(page_width: int) -> float:
    return (page_width - 2 * _MARGIN) / _DIGIT


def _blank(width: int, height: int) -> Any:
    document = docx.Document()
    document.core_properties.author = document.core_properties.comments = ""
    section = document.sections[0]
    section.orientation = WD_ORIENT.LANDSCAPE if width > height else WD_ORIENT.PORTRAIT
    section.page_width, section.page_height = Pt(width), Pt(height)
    section.left_margin = section.right_margin = section.top_margin = section.bottom_margin = Pt(_MARGIN)
    style = document.styles["Normal"]
    style.font.name, style.font.size = _FONT, Pt(_SIZE)
    style.paragraph_format.space_before = style.paragraph_format.space_after = Pt(1.5)
    style.paragraph_format.line_spacing = 1
    return document


def _element(tag: str, *children: Any, **attributes: object) -> Any:
    element = OxmlElement(f"w:{tag}", {qn(f"w:{name}"): str(value) for name, value in attributes.items()})
    element.extend(children)
    return element


def _add_table(document: Any, part: Part) -> None:
    grid = part.grid
    table: WordTable = document.add_table(0, len(grid.header))
    table.alignment, table.autofit = WD_TABLE_ALIGNMENT.CENTER, False
    for column, width in zip(table.columns, part.widths, strict=True):
        column.width = Pt(width * _DIGIT)
    # python-docx has no calls for rules, padding or repeated headers, so those are set in the XML.
    xml = document.element.body.findall(qn("w:tbl"))[-1]
    padding = [_element(side, w=round(GAP / 2 * _DIGIT * 20), type="dxa") for side in ("left", "right")]
    layout = xml.tblPr.find(qn("w:tblLayout"))
    layout.addprevious(_element("tblBorders", _rule("top", _HEAVY), _rule("bottom", _HEAVY)))
    layout.addnext(_element("tblCellMar", *padding))

    if grid.spans:
        texts, counts = zip(*grid.spans, strict=True)
        _add_row(table, xml, texts, ["center"] * len(texts), "spanner", counts)
    _add_row(table, xml, grid.header, grid.aligns, "header")
    for place, line in enumerate(grid.lines):
        if line.kind == "heading":
            _add_row(table, xml, line.cells, ["left"], line.kind, [len(grid.header)])
        else:
            _add_row(
                table, xml, line.cells, grid.aligns, "ruled" if place == grid.first_footer else line.kind
            )
    if len(grid.lines) <= _LONGEST_KEPT_WHOLE:
        for paragraph in xml.iter(qn("w:p")):
            paragraph.get_or_add_pPr().keepNext_val = True


def _rule(side: str, size: int) -> Any:
    return _element(side, val="single", sz=size, space=0, color="000000")


def _add_row(
    table: WordTable,
    xml: Any,
    texts: Sequence[str],
    aligns: Sequence[Align],
    kind: str,
    spans: Sequence[int] = (),
) -> None:
    cells = table.add_row().cells
    row, is_head = xml[-1], kind in ("spanner", "header")
    row.get_or_add_trPr().extend([_element("cantSplit"), *([_element("tblHeader")] if is_head else [])])
    start = 0
    for place, (text, align, span) in enumerate(zip(texts, aligns, spans or [1] * len(texts), strict=True)):
        cell = cells[start].merge(cells[start + span - 1]) if span > 1 else cells[start]
        start += span
        if kind in ("header", "ruled") or (kind == "spanner" and text):
            rule = _rule("bottom" if is_head else "top", _LIGHT)
            row.tc_lst[place].get_or_add_tcPr().append(_element("tcBorders", rule))
        paragraph = cell.paragraphs[0]
        paragraph.alignment = _ALIGNS[align]
        run = paragraph.add_run(text)
        if is_head:
            run.bold, cell.vertical_alignment = True, WD_CELL_VERTICAL_ALIGNMENT.BOTTOM
        if is_head or kind in ("heading", "ruled", "footer"):
            paragraph.paragraph_format.keep_with_next = True
        if kind == "indented" and not place:
            paragraph.paragraph_format.left_indent = Pt(INDENT * _DIGIT)
