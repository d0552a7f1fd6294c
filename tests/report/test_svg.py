"""A report's figures leave the process's settings alone, and show every script that the system has a font for."""

import os
import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import matplotlib as mpl
import matplotlib.style
import pytest
from fontTools.fontBuilder import FontBuilder
from fontTools.pens.ttGlyphPen import TTGlyphPen
from pypdf import PdfReader

import covastats as cs
from covastats import Tree
from covastats.report import Figure, describe
from support.data import simulate
from support.documents import pdf_text
from support.figures import PLOTS, TREES

# Letters of Miao, which next to no system has a font for.
RARE = "\U00016f00\U00016f01"


def drawn(name, tree=TREES["3 classes"]):
    return Figure.draw(partial(PLOTS[name], tree)).svg


def test_figures_are_the_same_under_the_users_styles():
    def some():
        heat_map = drawn("effect_by_stage", cs.Tree.chain("abcdefghi"))
        return [drawn("decomposition"), drawn("levels"), heat_map]

    plain = some()
    with matplotlib.style.context(["fivethirtyeight", "dark_background", {"font.family": "serif"}]):
        assert some() == plain


def test_no_setting_is_changed_even_while_a_figure_is_drawn():
    seen = []

    def plot(ax):
        seen.append(mpl.rcParams.copy())
        ax.figure.canvas.mpl_connect("draw_event", lambda _: seen.append(mpl.rcParams.copy()))

    before = mpl.rcParams.copy()
    Figure.draw(plot)
    assert len(seen) == 2 and all(dict.items(each) == dict.items(before) for each in seen)


def test_reports_made_in_threads_equal_a_serial_one():
    results = cs.COVA(*simulate(100, 2, 2)).fit()
    serial, filters = describe(results), list(warnings.filters)
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(describe, [results] * 3)) == [serial] * 3
    assert warnings.filters == filters


def write_font(path):
    """A font with a square for each of the rare letters."""
    pen, names = TTGlyphPen(None), [".notdef", "first", "second"]
    pen.moveTo((100, 0))
    for corner in ((100, 700), (800, 700), (800, 0)):
        pen.lineTo(corner)
    pen.closePath()
    builder = FontBuilder(1000)
    builder.setupGlyphOrder(names)
    builder.setupCharacterMap(dict(zip(map(ord, RARE), names[1:], strict=True)))
    builder.setupGlyf(dict.fromkeys(names, pen.glyph()))
    builder.setupHorizontalMetrics(dict.fromkeys(names, (900, 100)))
    builder.setupHorizontalHeader(ascent=800, descent=-200)
    builder.setupNameTable({"familyName": "A Sans", "styleName": "Regular", "psName": "ASans"})
    builder.setupOS2()
    builder.setupPost()
    path.parent.mkdir(parents=True)
    builder.save(path)


@pytest.mark.skipif(sys.platform != "linux", reason="the font is installed where Linux keeps a user's fonts")
def test_a_newly_installed_font_serves_plots_pages_and_pdfs(tmp_path):
    write_font(tmp_path / ".fonts" / "rare.ttf")
    code = f"""if True:
        import warnings, covastats as cs
        from matplotlib.figure import Figure as Plain
        from covastats.report import Figure
        warnings.filterwarnings("error", "Glyph")
        tree = cs.Tree.chain([{f"a {RARE} b"!a}, "c"])
        cs.plots.tree(tree, ax=Plain().subplots()).figure.savefig("plain.png")
        figure = Figure.draw(lambda ax: cs.plots.tree(tree, ax=ax))
        cs.write_report(figure, "a.html")
        cs.write_report(figure, "a.pdf")
    """
    # Matplotlib's list of fonts is the one made before this font came.
    environment = os.environ | {"HOME": str(tmp_path), "MPLCONFIGDIR": mpl.get_cachedir()}
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, env=environment, check=True)
    assert "'DejaVu Sans', 'A Sans'" in (tmp_path / "a.html").read_text("utf-8")
    used = PdfReader(tmp_path / "a.pdf").pages[0]["/Resources"]["/Font"].values()
    assert any("ASans" in font.get_object()["/BaseFont"] for font in used)
    assert RARE in pdf_text(tmp_path / "a.pdf")


def test_a_character_that_no_font_has_is_kept_without_a_warning():
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert "a\U000e1234" in drawn("tree", cs.Tree.chain(["a\U000e1234", "b", "c"]))


def test_figures_ignore_and_preserve_the_users_style():
    def draw():
        return Figure.draw(lambda ax: PLOTS["tree"](Tree.chain(["日本語", "b\x00", "c"]), ax)).svg

    plain = draw()
    with mpl.rc_context({"text.color": "red", "text.usetex": True, "savefig.bbox": "tight"}):
        before = mpl.rcParams.copy()
        assert draw() == plain
        assert dict.items(mpl.rcParams) == dict.items(before)
    assert "日本語" in plain and "\x00" not in plain
