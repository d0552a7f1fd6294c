"""Every plot draws the numbers it was given, legibly, and leaves matplotlib's settings alone."""

from itertools import combinations

import matplotlib as mpl
import numpy as np
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg

from covastats import Tree, audit, plots
from covastats.errors import CovastatsError, NotAvailableError, TooLargeError
from covastats.plots.canvas import Sheet
from covastats.plots.labels import spread, wrap, wrap_all
from support_plots import (
    HOSTILE,
    PLOTS,
    SHORT,
    TREES,
    made_up_audit,
    made_up_bound,
    made_up_comparison,
    made_up_fit,
    made_up_regret,
)

SMALL = TREES["3 classes"]


@pytest.fixture
def ax():
    return Sheet().ax


def texts(ax):
    """Every label that is drawn."""
    found = [*ax.texts, ax.xaxis.label, ax.yaxis.label]
    for axis in (ax.xaxis, ax.yaxis):
        low, high = sorted(axis.get_view_interval())
        found += [
            t for t, at in zip(axis.get_ticklabels(), axis.get_ticklocs(), strict=True) if low <= at <= high
        ]
    if ax.get_legend():
        found += ax.get_legend().get_texts()
    return [text for text in found if text.get_text()]


def words(ax):
    return [text.get_text() for text in texts(ax)]


def points(ax):
    """The x of each marker, from the top row down."""
    marked = [xy for line in ax.lines if line.get_marker() != "None" for xy in line.get_xydata()]
    return [x for x, _ in sorted(marked, key=lambda xy: xy[1])]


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


def test_without_axes_a_pyplot_figure_is_made_and_no_setting_changes():
    import matplotlib.pyplot as plt

    plt.switch_backend("agg")
    before = dict(mpl.rcParams)
    ax = plots.tree(SMALL)
    assert ax.figure is plt.gcf()
    plt.close(ax.figure)
    assert dict(mpl.rcParams) == before


def test_a_callers_figure_keeps_its_size():
    figure = mpl.figure.Figure(figsize=(9, 4))
    plots.coefficients(made_up_fit(SMALL), ax=figure.add_subplot())
    assert tuple(figure.get_size_inches()) == (9, 4)


def test_contributions_and_their_errors_are_drawn_as_given(ax):
    result = made_up_regret(SMALL)
    plots.decomposition(result, ax=ax)
    assert points(ax) == list(result.stages.contribution)
    reach = [end[0] - start[0] for start, end in ax.collections[-1].get_segments()]
    np.testing.assert_allclose(reach, 4 * result.stages.std_err)


def test_the_area_of_a_weighted_bar_is_its_contribution(ax):
    result = made_up_regret(SMALL)
    bars = plots.stage_weights(result, ax=ax).patches
    np.testing.assert_allclose(
        [bar.get_width() * bar.get_height() for bar in bars], result.stages.contribution
    )


def test_the_bound_and_the_regret_follow_the_classes(ax):
    result = made_up_bound(SMALL)
    assert points(plots.ova_bound(result, ax=ax)) == [*result.binary.regret, result.bound, result.regret]


def test_models_stand_side_by_side_within_each_stage(ax):
    result = made_up_comparison(SMALL)
    expected = result.stages.difference.to_numpy().reshape(3, 2).T.ravel()
    assert points(plots.differences(result, ax=ax)) == list(expected)


def test_each_curve_is_its_own_class(ax):
    curve = made_up_fit(SMALL).get_curve("x")
    plots.probabilities(curve, classes=["fulltime"], ax=ax)
    own = curve[curve["class"] == "fulltime"]
    np.testing.assert_array_equal(ax.lines[0].get_xydata(), own[["value", "estimate"]].astype(float))
    assert [text.get_text() for text in ax.texts] == ["fulltime"]


def test_calibration_shows_the_first_branch_of_a_two_way_stage(ax):
    result = made_up_audit(SMALL)
    plots.calibration(result, stages=1, ax=ax)
    own = result.calibration.query("branch == 'parttime'")
    np.testing.assert_array_equal(ax.lines[0].get_xydata(), own[["predicted", "observed"]])


def test_infinite_and_aliased_coefficients_are_marked(ax):
    shown = words(plots.coefficients(made_up_fit(SMALL), ax=ax))
    assert {"+∞ →", "not estimable"} <= set(shown)
    assert "Intercept" not in shown
    assert len(points(ax)) == 2


def test_a_many_way_stage_has_a_row_for_each_contrast(ax):
    shown = words(plots.coefficients(made_up_fit(Tree.flat(SHORT)), terms="Intercept", ax=ax))
    assert {"[0] parttime vs not.work", "[0] fulltime vs not.work"} <= set(shown)


def test_a_tall_tree_has_notes_of_one_line(ax):
    tall = Tree([{f"genus {i}": (2 * i, 2 * i + 1)} for i in range(16)])
    notes = [label.get_text() for label in plots.tree(made_up_audit(tall), ax=ax).get_yticklabels()]
    assert notes[1].startswith("[1] genus 0: n = ") and not any("\n" in note for note in notes)


def test_one_contrast_of_a_many_way_stage_keeps_its_own_name(ax):
    tidy = made_up_fit(Tree.flat(SHORT)).tidy()
    shown = words(plots.coefficients(tidy[tidy["contrast"] == "parttime vs not.work"], ax=ax))
    assert any(word.endswith("parttime vs not.work") for word in shown)


def test_stages_keep_the_trees_numbers_whatever_the_order_of_the_table(ax):
    fit = made_up_fit(SMALL)
    backwards = fit.tidy()[::-1]
    fit.tidy = lambda: backwards
    assert "[1] parttime vs fulltime" in words(plots.coefficients(fit, stages=1, ax=ax))


@pytest.mark.parametrize("plot", [plots.tree, plots.decomposition, plots.stage_weights, plots.differences])
def test_an_audit_is_never_called_regret(plot, ax):
    shown = " ".join(words(plot(made_up_audit(SMALL), ax=ax))).lower()
    assert "log-loss" in shown
    assert "regret" not in shown


def test_bad_requests_say_what_would_do(ax):
    fit, regret = made_up_fit(SMALL), made_up_regret(SMALL)
    with pytest.raises(CovastatsError, match=r"no term 'age'.*'Intercept'"):
        plots.coefficients(fit, terms="age", ax=ax)
    with pytest.raises(CovastatsError, match="audit with a baseline"):
        plots.differences(regret, ax=ax)
    with pytest.raises(CovastatsError, match="all regrets or all audits"):
        plots.decomposition({"a": regret, "b": made_up_audit(SMALL)}, ax=ax)
    with pytest.raises(TooLargeError, match="stages="):
        plots.decomposition(made_up_regret(Tree.chain(range(500))), ax=ax)
    fit.tree = None
    with pytest.raises(NotAvailableError, match="no tree"):
        plots.tree(fit, ax=ax)


def test_shortened_labels_keep_their_ends_and_stay_distinct():
    short = wrap("first " + "x" * 80 + " 7 vs second " + "y" * 80 + " 9", 30, 2).replace("\n", " ")
    assert short.startswith("first") and "7 vs second" in short and short.endswith("9")
    assert len(set(wrap_all(["a" * 200 + middle + "b" * 200 for middle in "12"], 20))) == 2


def test_spread_separates_labels_and_keeps_their_order():
    wanted, sizes = np.array([0.99, 0.5, 0.5, 0.02, 0.98]), np.full(5, 0.1)
    places = spread(wanted, sizes)[np.argsort(wanted, kind="stable")]
    assert np.diff(places).min() > 0.1 - 1e-12
    assert places[0] >= 0.05 and places[-1] <= 0.95 + 1e-12


def test_each_branch_of_a_many_way_stage_has_a_panel_under_its_name(ax):
    result = made_up_audit(Tree(("a", ("b", "c", "d"))))
    plots.calibration(result, ax=ax)
    assert [text.get_text() for text in ax.texts] == ["[0] a vs {b, c, d}", "[1] b", "[1] c", "[1] d"]
    last = result.calibration.query("branch == 'd'")["predicted"]
    np.testing.assert_allclose(ax.lines[0].get_xdata()[-len(last) :], last)


def test_a_many_way_stage_also_has_the_curve_of_its_most_probable_branch(ax):
    sure_of_the_first = np.tile([0.9, 0.05, 0.05], (60, 1))
    plots.calibration(audit([0, 0, 0, 1, 1, 2] * 10, sure_of_the_first, Tree.flat(range(3))), ax=ax)
    title = ax.texts[-1]
    assert title.get_text().replace("\n", " ") == "[0] the most probable branch"
    corner = np.subtract(title.get_position(), (0, 1.03))
    np.testing.assert_allclose(ax.lines[0].get_xydata()[-1] - corner, [0.9, 0.5])


def test_too_many_branches_share_a_panel_and_thin_bins_are_hollow(ax):
    result = made_up_audit(Tree.flat(range(150)))
    result.calibration["rows"] = np.where(result.calibration["bin"] == 0, 3, 50)
    plots.calibration(result, ax=ax)
    assert [text.get_text() for text in ax.texts] == ["[0] within all classes: all 150 branches"]
    assert (len(ax.lines[1].get_xdata()), ax.lines[1].get_markerfacecolor()) == (150, "white")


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


@pytest.mark.parametrize(("classes", "shown"), [("abc", "cab"), ("bca", "bca")])
def test_alphabetical_classes_take_the_trees_order_and_others_keep_their_own(classes, shown, ax):
    fit = made_up_fit(Tree.chain(classes))
    fit.tree = Tree.chain("cab")
    rows = [label.get_text() for label in plots.marginal_effects(fit, ax=ax).get_yticklabels()]
    assert rows == ["$x_1$", *shown, "_g = b", *shown]
