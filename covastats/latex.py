"""Users' text, spelt so that LaTeX sets it as typed."""

import unicodedata
from functools import cache

from pylatexenc.latexencode import get_builtin_uni2latex_dict

_ASCII = (
    {mark: "\\" + mark for mark in "&%$#_{}"}
    # A bracket or star that opens a row would be read as an argument of the line break before it.
    | {mark: "{" + mark + "}" for mark in "[]*"}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "`": r"\textasciigrave{}",
        # Of LaTeX's default fonts, only the typewriter has a straight quotation mark.
        '"': r"\texttt{\char34}",
    }
)
# The command for each combining accent, for the letters that pylatexenc does not list, such as ș and ệ.
_ACCENTS = dict(
    zip(
        "\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0323\u0326\u0327\u0328\u0331",
        [*"`'^~=u.\"rHvd", "textcommabelow", *"ckb"],
        strict=True,
    )
)
# pylatexenc spells these with commands that neither LaTeX nor the AMS packages define in text.
_UNDEFINED = "ŉƕƞəɛɸʔʞΐϒℋℐℒℛℬℰℱℳ⅓⅔⅕⅖⅗⅘⅙⅚⅛⅜⅝⅞↜↝⇅⇵∟∯∰∱∻∾≆≋≌≙≛≸≹⊧⊨⊫⊶⊷⊹⊾⋘⋙⋨⋰⌆⌕♩♭♮♯⨏⨖"
# Cyrillic needs fonts of its own, and a document that has them takes the letters as typed.
_CYRILLIC = range(0x400, 0x530)
_FIRST_STYLED_LETTER = 0x1D400


def escape_latex(text: str) -> str:
    """Text that LaTeX sets as typed, with symbols, Greek and accented letters spelt as commands.

    Other scripts, such as Cyrillic and Chinese, have no commands and are kept.
    """
    return "".join(map(_spelling, unicodedata.normalize("NFC", text))).replace("--", "-{}-{}")


@cache
def _spelling(character: str) -> str:
    category = unicodedata.category(character)
    if category in ("Cc", "Zl", "Zp"):
        return " "
    if character.isascii():
        return _ASCII.get(character, character)
    code = ord(character)
    if code in _CYRILLIC:
        return character
    command = get_builtin_uni2latex_dict().get(code)
    if command is not None and character not in _UNDEFINED and code < _FIRST_STYLED_LETTER:
        return "{" + command + "}"
    if character in "\u200b\u200e\u200f\ufeff":
        return ""
    if character == "\ufffd":
        return "?"
    return _from_parts(character)


def _from_parts(character: str) -> str:
    """A character as the plainer ones that it is made of, such as ⅓ or ệ; itself if LaTeX lacks those too."""
    parts = unicodedata.normalize("NFKD", character)
    if parts == character:
        return character
    letter, marks = parts[0], parts[1:]
    if letter.isascii() and marks and all(mark in _ACCENTS for mark in marks):
        # An accent above must touch its letter, so those below go on last.
        for mark in sorted(marks, key=unicodedata.combining, reverse=True):
            letter = "\\" + _ACCENTS[mark] + "{" + letter + "}"
        return letter
    spelt = "".join(map(_spelling, parts))
    return spelt if spelt.isascii() else character
