"""Reports: one content model, written as an offline HTML page or as a PDF.

``write_report`` takes results. A study mixes them with blocks of its own:

    write_report([Paragraph("..."), Table.from_frame(frame, "Caption"), result], "study.pdf", title="Study")
"""

from covastats.report.content import Block, Bullets, Document, Figure, Heading, Note, Paragraph, Table
from covastats.report.write import describe, write_report, write_tables

__all__ = [
    "Block",
    "Bullets",
    "Document",
    "Figure",
    "Heading",
    "Note",
    "Paragraph",
    "Table",
    "describe",
    "write_report",
    "write_tables",
]
