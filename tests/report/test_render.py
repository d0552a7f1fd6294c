"""One document, read back from a browser and from the PDF."""

import matplotlib as mpl
import numpy as np
import pandas as pd
import pytest
from pypdf import PdfReader

from covastats import Tree, formatting, write_report
from covastats.errors import CovastatsError
from covastats.formatting import format_column, percent, with_error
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


def test_figures_ignore_and_preserve_the_users_style():
    def draw():
        return Figure.draw(lambda ax: PLOTS["tree"](Tree.chain(["日本語", "b\x00", "c"]), ax)).svg

    plain = draw()
    with mpl.rc_context({"text.color": "red", "text.usetex": True, "savefig.bbox": "tight"}):
        before = mpl.rcParams.copy()
        assert draw() == plain
        assert dict.items(mpl.rcParams) == dict.items(before)
    assert "日本語" in plain and "\x00" not in plain


def test_a_finished_matplotlib_figure_can_be_included(tmp_path):
    figure = mpl.figure.Figure()
    figure.subplots(1, 2)[1].set_title("Right panel")
    assert "Right panel" in pdf_text(write_report(Figure.from_matplotlib(figure), tmp_path / "a.pdf"))


def test_a_failure_leaves_the_earlier_file(tmp_path):
    path = tmp_path / "report.html"
    path.write_text("earlier")
    for results, message in (([Paragraph("a"), 3], "no report for type int"), ([], "nothing to report")):
        with pytest.raises(CovastatsError, match=message):
            write_report(results, path)
    with pytest.raises(CovastatsError, match=r"\.html or \.pdf"):
        write_report(Paragraph("a"), tmp_path / "report.docx")
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("report.html", "earlier")]


def test_a_frame_becomes_cells():
    frame = pd.DataFrame({"p": [0.25, np.nan, 1], "n": [1200, 3, 4]}, pd.Index([10, 20, 30], name="class"))
    table = Table.from_frame(
        frame, "All.", columns={"n": "Rows", "p": "Share"}, formats={"p": ".0%"}, max_rows=2
    )
    assert table.header == ("class", "Rows", "Share")
    assert table.rows == (("10", "1,200", "25%"), ("20", "3", "–"))
    assert table.numeric == (False, True, True)
    assert table.caption == "All. The first 2 of 3 rows are shown."


def test_numbers_are_never_rounded_to_a_false_zero():
    cells = format_column(pd.Series([0.5, -0.25, 0.75, 2e-9, 0.0, -np.inf]))
    assert cells == ["0.500", "−0.250", "0.750", "2.00e−09", "0.000", "−∞"]
    assert with_error(1.23456, 0.0123) == "1.235 nats (standard error 0.012)"


def test_numbers_of_any_size_keep_three_digits():
    values = [sign * 1.23456 * 10.0**power for power in range(-15, 16) for sign in (1, -1)]
    cells = format_column(pd.Series(values))
    np.testing.assert_allclose(
        [float(c.replace("−", "-").replace(",", "")) for c in cells], values, rtol=4e-3
    )
    assert with_error(0.00123456, 0.05) == "0.00123 nats (standard error 0.050)"
    assert with_error(1.23456e-8, 4.56e-10) == "1.23e−08 nats (standard error 4.6e−10)"
    assert [percent(share) for share in (0.283, 0.000123456, 0)] == ["28.3%", "0.0123%", "0.0%"]


@pytest.mark.parametrize(
    ("write", "arguments", "text"),
    [
        (formatting.fixed, (-1234.5, 2), "−1,234.50"),
        (formatting.fixed, (0.00049, 4), "0.000490"),
        (formatting.fixed, (2.5e6, 4), "2,500,000"),
        (formatting.rounded, (-1e-17, 3), "0.000"),
        (formatting.count, (1204,), "1,204"),
        (formatting.count, (1, "class", "classes"), "1 class"),
        (formatting.count, (12.5, "row"), "12.50 rows"),
        (formatting.p_value, (3.21e-12,), "< 0.001"),
        (formatting.plain_p_value, (3.21e-12,), "3.2e-12"),
        (formatting.plain_p_value, (0.0456,), "0.046"),
        (formatting.odds_ratio, (1.000234,), "1.00023"),
        (formatting.from_to, (1996.0, 2004.0), "from 1996 to 2004"),
        (formatting.from_to, (100.012, 100.047), "from 100.012 to 100.047"),
    ],
)
def test_each_kind_of_number(write, arguments, text):
    assert write(*arguments) == text


def test_a_plain_table_is_ascii_that_reads_back_and_leaves_labels_alone():
    values = [-1234567.8, 1.23456e-9, -np.inf, np.nan, 0.5]
    frame = pd.DataFrame({"x": values, "pvalue": [3.2e-12, 0, 1, np.nan, 0.25]}, ["−a,∞", *"bcde"])
    _, *lines = formatting.plain_table(frame).splitlines()
    labels, *cells = zip(*map(str.split, lines), strict=True)
    assert list(labels) == list(frame.index)
    np.testing.assert_allclose([list(map(float, column)) for column in cells], frame.T, rtol=5e-4)
