"""Tables as CSV and LaTeX, in which users' text stays text."""

import numpy as np
import pandas as pd
import pytest

import covastats as cs
from covastats.errors import CovastatsError
from covastats.files.atomic import write_atomically
from covastats.files.writer import to_csv_text, to_latex_text
from covastats.latex import escape_latex
from support.data import HOSTILE
from support.documents import compile_latex

CELLS = [*HOSTILE, "'=1", "-a", "+1", "@x", 'say "a"', "λ"]


def test_formulas_are_guarded_and_numbers_are_not():
    frame = pd.DataFrame({"=h": pd.Categorical(["=1+1", "-1"]), "x": [-1.5, np.nan], "m": ["@a", -2]})
    assert to_csv_text(frame) == "'=h,x,m\n'=1+1,-1.5,'@a\n-1,,-2\n"


def test_formulas_are_guarded_in_a_column_of_arrow_text():
    text = pd.ArrowDtype(pytest.importorskip("pyarrow").string())
    assert to_csv_text(pd.DataFrame({"a": ["=1+1"]}, dtype=text)) == "a\n'=1+1\n"


@pytest.mark.parametrize("suffix", ["csv", "tsv"])
def test_hostile_labels_read_back(tmp_path, suffix):
    frame = pd.DataFrame({"=y": CELLS, "x": np.arange(len(CELLS)) - 2.5})
    cs.write_table(frame, tmp_path / f"a.{suffix}")
    back = cs.read_table(tmp_path / f"a.{suffix}", ["x"], labels=["=y"])
    assert back.to_dict("list") == frame.to_dict("list")


def test_a_meaningful_index_is_written():
    frame = pd.DataFrame({"x": [1]}, pd.MultiIndex.from_tuples([("=a", "b")], names=["stage", "x"]))
    assert to_csv_text(frame) == "stage,x,x\n'=a,b,1\n"
    assert to_csv_text(frame, index=False) == "x\n1\n"


def test_latex_is_escaped():
    frame = pd.DataFrame({"a_b": ["$5 & 10%", "[\\x]", None], "p": [-0.123456, 2e-9, np.inf]})
    assert to_latex_text(frame).splitlines()[2:7] == [
        r"a\_b & p \\",
        r"\midrule",
        r"\$5 \& 10\% & $-0.1235$ \\",
        r"{[}\textbackslash{}x{]} & $2 \times 10^{-9}$ \\",
        r" & $\infty$ \\",
    ]


SYMBOLS = [
    "age ≥ 65",
    "β ± σ²",
    "χ² ≠ ∞",
    "18–24 — “a”",
    "café Łódź",
    "Iași Việt",
    "⅓ µg/m³ °C €",
    "a\tb\x00",
]


def test_latex_spells_symbols_and_keeps_other_scripts():
    assert all(escape_latex(text).isascii() for text in SYMBOLS)
    assert escape_latex("β≥ệ") == r"{\ensuremath{\beta}}{\ensuremath{\geq}}\d{\^{e}}"
    assert escape_latex("e\u0301") == escape_latex("é")
    assert escape_latex("й 日本が 한글") == "й 日本が 한글"


def test_pdflatex_sets_common_symbols_with_booktabs_alone(tmp_path):
    labels = [*SYMBOLS, *(label for label in CELLS if label.isascii() or label == "λ")]
    text = compile_latex(to_latex_text(pd.DataFrame({"α": labels, "x": 1e-9})), tmp_path)
    assert all(piece in text.replace(" ", "") for piece in ("age≥65", "β±σ", "18–24", "<b>x</b>"))


def test_every_command_that_is_written_exists(tmp_path):
    characters = map(chr, [*range(0x3100), *range(0xFB00, 0x10000), *range(0x1D400, 0x1D800)])
    spelt = [text for text in map(escape_latex, characters) if text.isascii()]
    packages = r"\usepackage[T1]{fontenc}\usepackage{amsmath,amssymb}"
    assert len(spelt) > 2000
    # Set in a box that is never printed, which spares making the fonts' bitmaps.
    body = "".join(rf"\sbox0{{x{text}x}}%" + "\n" for text in spelt)
    assert "done" in compile_latex(body + r"\fontencoding{OT1}\selectfont done", tmp_path, packages)


def test_bad_targets(tmp_path):
    with pytest.raises(CovastatsError, match="suffix must be"):
        cs.write_table(pd.DataFrame({"x": [1]}), tmp_path / "a.doc")
    with pytest.raises(CovastatsError, match="folder does not exist"):
        write_atomically(tmp_path / "absent" / "a", "x")
    with pytest.raises(CovastatsError, match="Cannot write"):
        write_atomically(tmp_path, "x")
