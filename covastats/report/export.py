"""A report's tables as files of their own."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal

import pandas as pd

from covastats.errors import (
    CovastatsError,
    CovastatsWarning,
    NotAvailableError,
    TooLargeError,
    check_option,
    warn,
)
from covastats.files.atomic import write_atomically
from covastats.files.writer import to_latex_text, write_table
from covastats.report.content import Document, Export, Heading, Table
from covastats.report.write import assemble

# Enough significant digits to restore any double.
_ALL_DIGITS = 17


def write_tables(
    results: Any,
    folder: str | os.PathLike[str],
    *,
    format: Literal["csv", "tex"] = "csv",
    digits: int = _ALL_DIGITS,
) -> list[Path]:
    """Write each table of the report of ``results`` into a folder, and return the paths.

    Files are named by number and section, as in ``table-04-coefficients.csv``. They are unrounded and
    complete: what the report shortens, samples or leaves out for its size is computed here in full.
    ``digits`` gives LaTeX fewer significant digits.
    """
    check_option("format", format, ("csv", "tex"))
    check_option("digits", digits, tuple(range(1, _ALL_DIGITS + 1)))
    frames = {}
    for number, (section, frame) in enumerate(_tables(assemble(results)), 1):
        name = "-".join(re.findall("[a-z0-9]+", f"table {number:02} {section[:40].lower()}"))
        frames[Path(folder, f"{name}.{format}")] = frame
    try:
        Path(folder).mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise CovastatsError(f"Cannot make the folder {folder}: {error.strerror}.") from error
    for path, frame in frames.items():
        if format == "csv":
            write_table(frame, path)
        else:
            write_atomically(path, to_latex_text(frame, digits=int(digits)))
    return list(frames)


def _tables(document: Document) -> Iterator[tuple[str, pd.DataFrame]]:
    """Each table in full, with the heading that it stands under."""
    section = ""
    for block in document.blocks:
        if isinstance(block, Heading):
            section = block.text
        elif isinstance(block, Table | Export):
            try:
                yield section, _in_full(block)
            except (NotAvailableError, TooLargeError) as reason:
                warn(f"A table of the section {section!r} is not written. {reason}", CovastatsWarning)


def _in_full(block: Table | Export) -> pd.DataFrame:
    if isinstance(block, Export):
        return block.compute()
    if isinstance(block.data, Export):
        return block.data.compute()
    return pd.DataFrame(block.rows, columns=block.header) if block.data is None else block.data
