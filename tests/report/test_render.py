"""One document, read back from a browser and from the PDF."""

import numpy as np
import pandas as pd
import pytest
from pypdf import PdfReader

from covastats import Tree, write_report
from covastats.report import Bullets, Document, Figure, Heading, Note, Paragraph, Table
from support.data import HOSTILE, long_labels
from support.documents import DESKTOP, PHONE, assert_sound, pdf_pages, pdf_text, visit
from support.figures import PLOTS

MARKUP = [*HOSTILE, "<script>x()</script>", "{{ 7 * 7 }}", "*a* _b_ @c", "a--b...", "office", "\\n &amp;"]
LONG_WORD = "W" * 150


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    tree, folder = Tree.chain(HOSTILE), tmp_path_factory.mktemp("report")
    wide = pd.DataFrame(np.arange(60).reshape(2, 30) + 7000, [LONG_WORD, "short"], long_labels(30))
    tall = pd.DataFrame({"Tall header": np.arange(120)})
    document = Document(
        "<i>Title</i> #1",
        [
            Heading("Labels"),
            Bullets([f"bullet {label} end" for label in MARKUP]),
            Table(["name", "n"], [[f"cell {label} end", 1] for label in MARKUP], [False, True]),
            Heading("$a$ = <u>b</u>", level=2),
            Paragraph(LONG_WORD),
            Note("Mind the gap.", kind="warning"),
            Figure.draw(lambda ax: PLOTS["tree"](tree, ax), "First."),
            Figure.draw(lambda ax: PLOTS["ova_bound"](tree, ax), "Second."),
            Heading("Tables"),
            Table.from_frame(wide, "Wide."),
            Table.from_frame(tall, "Tall."),
            Table.from_frame(tall[:0], "Empty."),
        ],
    )
    return {suffix: write_report(document, folder / f"report.{suffix}") for suffix in ("html", "pdf")}


@pytest.mark.parametrize("width", [PHONE, DESKTOP])
def test_the_page_is_offline_silent_and_no_wider_than_the_screen(browser, written, width):
    assert_sound(visit(browser, written["html"], width))


def test_the_browser_check_notices_faults(browser, tmp_path):
    page = tmp_path / "bad.html"
    page.write_text(
        '<p id=a style="width: 900px"><a id=a href="#b">x</a><img src="lost.png"><script>x()</script>'
    )
    seen = visit(browser, page)
    assert seen.errors and seen.requests and seen.sideways_scroll > 0
    assert (seen.ids, seen.broken_links) == (["a", "a"], ["b"])


def test_labels_appear_as_typed_in_the_page(browser, written):
    seen = visit(browser, written["html"])
    assert [x for x in MARKUP if f"bullet {x} end" not in seen.text or f"cell {x} end" not in seen.text] == []
    assert [label for label in HOSTILE if seen.figure_text.count(label) != 2] == []
    assert "<i>Title</i> #1" in seen.text
    assert seen.text.count("$a$ = <u>b</u>") == 2


def test_labels_appear_as_typed_in_the_pdf(written):
    text = pdf_text(written["pdf"])
    assert [x for x in MARKUP if f"bullet {x} end" not in text or f"cell {x} end" not in text] == []
    figures = text[text.index("Mind the gap.") : text.index("Second.")]
    assert [label for label in HOSTILE if figures.count(label) != 2] == []
    assert "<i>Title</i> #1" in text
    assert text.count("$a$ = <u>b</u>") == 2


def test_the_pdf_has_page_numbers_repeated_headers_and_vector_figures(written):
    pages = pdf_pages(written["pdf"])
    assert all(f"Page {index + 1} of {len(pages)}" in page for index, page in enumerate(pages))
    assert sum("Tall header" in page for page in pages) >= 3
    assert not any(page.images for page in PdfReader(written["pdf"]).pages)


def test_the_pdf_breaks_long_words_and_keeps_every_column_of_a_wide_table(written):
    text = pdf_text(written["pdf"])
    assert "W" * 70 not in text
    assert LONG_WORD in text.replace(" ", "")
    assert all(f"{value:,}" in text for value in range(7000, 7060))
    assert "Table 2, continued" in text
