"""The text of a single cell."""

import datetime
import re
import unicodedata

# A spreadsheet runs a cell that starts with one of these signs, unless an apostrophe comes first.
# Text that already has apostrophes there gets one more, so that reading undoes writing exactly.
_FORMULA = re.compile(r"'*\s*[=+\-@]")
_NEGATIVE_NUMBER = re.compile(r"-\d+(\.\d+)?", re.ASCII)
_INVISIBLE = dict.fromkeys(map(ord, "\ufeff\u200b"))


def guard(text: str) -> str:
    """The text in a form that a spreadsheet will not run as a formula."""
    return f"'{text}" if _FORMULA.match(text) and not _NEGATIVE_NUMBER.fullmatch(text) else text


def as_typed(cell: object) -> str:
    """A cell of any type as the text that its author saw, less the apostrophe of ``guard``."""
    if isinstance(cell, str):
        return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell
    if isinstance(cell, float):
        return str(cell).removesuffix(".0")
    if isinstance(cell, datetime.datetime):
        return str(cell).removesuffix(" 00:00:00")
    return str(cell)


def clean(cell: object) -> str:
    """A cell's text without the differences that nobody can see: outer spaces, and how accents are coded."""
    text = as_typed(cell)
    return (text if text.isascii() else unicodedata.normalize("NFC", text.translate(_INVISIBLE))).strip()


def likeness(text: str) -> str:
    """A key shared by texts that differ only in case, letter width, spacing or a final full stop."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().removesuffix(".").split())
