"""Users' text on a plot is literal, and is neither cut off nor overprinted."""

from itertools import combinations

import matplotlib as mpl
import numpy as np
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg

from covastats import Tree
from covastats.plots.labels import spread, wrap, wrap_all
from support.data import HOSTILE
from support.figures import PLOTS, SMALL, TREES, texts


@pytest.mark.parametrize("size", TREES)
@pytest.mark.parametrize("name", PLOTS)
def test_no_label_overlaps_another_or_is_cut_off(name, size, ax):
    assert PLOTS[name](TREES[size], ax) is ax
    renderer = FigureCanvasAgg(ax.figure).get_renderer()
    ax.figure.make_room()
    ax.figure.draw_without_rendering()
    boxes = [(text.get_text(), text.get_window_extent(renderer).padded(-0.5)) for text in texts(ax)]
    assert [text for text, box in boxes if ax.figure.bbox.count_contains(box.corners()) < 4] == []
    assert [(a, b) for (a, one), (b, other) in combinations(boxes, 2) if one.overlaps(other)] == []
    assert ax.bbox.width / ax.figure.dpi >= 1.59
    assert ax.figure.get_figheight() < 10.5


@pytest.mark.parametrize("name", ["tree", "ova_bound", "curves", "marginal_effects", "effect_by_stage"])
def test_hostile_labels_are_literal_whatever_the_settings(name, ax):
    with mpl.rc_context({"text.usetex": True}):
        PLOTS[name](Tree.chain(HOSTILE), ax)
    shown = {text.get_text(): text for text in texts(ax)}
    assert set(HOSTILE) <= set(shown)
    assert not any(shown[label].get_parse_math() or shown[label].get_usetex() for label in HOSTILE)


def test_legend_keeps_names_that_start_with_an_underscore(ax):
    entries = PLOTS["decomposition"](SMALL, ax).get_legend().get_texts()
    assert [entry.get_text() for entry in entries] == ["_first", "$5_a$"]
    assert not any(entry.get_parse_math() for entry in entries)


def test_shortened_labels_keep_their_ends_and_stay_distinct():
    short = wrap("first " + "x" * 80 + " 7 vs second " + "y" * 80 + " 9", 30, 2).replace("\n", " ")
    assert short.startswith("first") and "7 vs second" in short and short.endswith("9")
    assert len(set(wrap_all(["a" * 200 + middle + "b" * 200 for middle in "12"], 20))) == 2


def test_spread_separates_labels_and_keeps_their_order():
    wanted, sizes = np.array([0.99, 0.5, 0.5, 0.02, 0.98]), np.full(5, 0.1)
    places = spread(wanted, sizes)[np.argsort(wanted, kind="stable")]
    assert np.diff(places).min() > 0.1 - 1e-12
    assert places[0] >= 0.05 and places[-1] <= 0.95 + 1e-12


@pytest.mark.parametrize("size", [(3, 6), (4.5, 3.5), (12, 4)])
@pytest.mark.parametrize("name", ["curves", "calibration"])
def test_panel_titles_fit_a_callers_axes(name, size):
    figure = mpl.figure.Figure(figsize=size, layout="constrained")
    tree = Tree.chain(f"{letter} MANUFACTURE OF WOMEN'S WORKWEAR" for letter in "ABCDEFGHIJKL")
    ax, renderer = PLOTS[name](tree, figure.add_subplot()), FigureCanvasAgg(figure).get_renderer()
    figure.draw_without_rendering()
    boxes = [text.get_window_extent(renderer) for text in ax.texts]
    assert not any(one.overlaps(other) for one, other in combinations(boxes, 2))
    assert all(figure.bbox.count_contains(box.corners()) == 4 for box in boxes)
