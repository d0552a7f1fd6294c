"""The text of a single cell: cleaned, kept from running as a formula, or read as a number as people write it."""

import datetime
import math
import re
import unicodedata
from collections.abc import Iterable

# A spreadsheet runs a cell that starts with one of these signs, unless an apostrophe comes first.
# Text that already has apostrophes there gets one more, so that reading undoes writing exactly.
_FORMULA = re.compile(r"'*\s*[=+\-@]")
_NEGATIVE_NUMBER = re.compile(r"-\d+(\.\d+)?", re.ASCII)
_INVISIBLE = dict.fromkeys(map(ord, "\ufeff\u200b"))
# What programs write where a number is absent. A dash is not here, since it often means zero.
NO_NUMBER = frozenset({"", ".", "na", "n/a", "n.a.", "#n/a", "<na>", "nan", "null"})
_PLAIN_SIGNS = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)} | str.maketrans(
    "\u2212\u2013\u00a0\u202f\u2009\u2019", "--   '"
)
_SWAP_MARKS = str.maketrans(".,", ",.")
_NO_GROUPING = str.maketrans("", "", ", '")
_NUMBER = re.compile(
    r"[+-]?((\d+|[1-9]\d{0,2}(?P<group>[, '])\d{3}((?P=group)\d{3})*)(\.\d*)?|\.\d+)([eE][+-]?\d+)?", re.ASCII
)
_DECORATED = re.compile(r"[-+(<>~≤≥$€£¥₹\s]*\d[\d.,\s']*[-)%$€£¥₹*\s]*")
_WITH_UNIT = re.compile(r"-?\d[\d.,]*\s*([^\d\s.,][^\d]{0,9})")
_DATE = re.compile(
    r"(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.](\d\d){1,2}|\d\d?[- ][^\W\d]{3,9}[- ](\d\d){1,2}"
    r"|[^\W\d]{3,9} \d\d?, \d{4})([ T]\d\d?:.*)?"
)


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


def parse_number(text: str, mark: str) -> float:
    """The number that ``text`` spells if ``mark`` is the decimal mark, or NaN."""
    plain = text if text.isascii() else text.translate(_PLAIN_SIGNS)
    if mark == ",":
        plain = plain.translate(_SWAP_MARKS)
    return float(plain.translate(_NO_GROUPING)) if _NUMBER.fullmatch(plain) else math.nan


def marks_that_fit(text: str) -> list[str]:
    """The decimal marks under which ``text`` is a number."""
    return [mark for mark in ".," if not math.isnan(parse_number(text, mark))]


def usual_mark(texts: Iterable[str], default: str | None) -> str | None:
    """The decimal mark that some of the texts prove and none contradicts; ``default`` if none proves one."""
    proven = {marks[0] for marks in map(marks_that_fit, set(texts)) if len(marks) == 1}
    if not proven:
        return default
    return proven.pop() if len(proven) == 1 else None


def resembles_number(text: str) -> bool:
    """Whether the text is a number, perhaps dressed up as in ``$5``, ``5%``, ``(5)`` or ``<5``."""
    return bool(_DECORATED.fullmatch(text) or marks_that_fit(text))


def unit_of(text: str) -> str | None:
    """The unit of a text such as ``12 kg``."""
    found = _WITH_UNIT.fullmatch(text)
    return found[1] if found else None


def is_date(text: str) -> bool:
    """Whether the text has one of the usual forms of a date."""
    return bool(_DATE.fullmatch(text))
