"""Every plot draws the numbers of a result's own tables, legibly, and leaves matplotlib's settings alone."""

from itertools import combinations

import matplotlib as mpl
import numpy as np
import pandas as pd
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg

import covastats as cs
from covastats import Tree, audit, plots
from covastats.errors import CovastatsError, CovastatsWarning, NotAvailableError, TooLargeError, silenced
from covastats.plots.labels import spread, wrap, wrap_all
from support.data import HOSTILE
from support.figures import (
    INTERVAL,
    PLOTS,
    SHORT,
    SMALL,
    TREES,
    assert_drawn,
    audit_on,
    band,
    bayes_loss_on,
    bound_on,
    comparison_on,
    fit_on,
    numbered,
    regret_on,
    separated_fit,
    simulated,
    texts,
    two_errors,
    words,
)


def leaders(ax):
    """For each label in the right margin that a line leads to, the height at which that line leaves the axes."""
    starts = {
        line.get_ydata()[-1]: line.get_ydata()[0] for line in ax.lines if line.get_transform() == ax.transAxes
    }
    return {
        text.get_text(): starts[text.get_position()[1]] * ax.get_ylim()[1]
        for text in ax.texts
        if text.get_position()[1] in starts
    }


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
    plots.coefficients(fit_on(SMALL), ax=figure.add_subplot())
    assert tuple(figure.get_size_inches()) == (9, 4)


def test_coefficients_are_those_of_tidy(ax):
    tidy = fit_on(SMALL).tidy().query("term != 'Intercept'")
    by_term = pd.concat(rows for _, rows in tidy.groupby("term", sort=False))
    assert_drawn(plots.coefficients(fit_on(SMALL), ax=ax), numbered(SMALL) * 3, by_term[INTERVAL])
    assert [label.get_text() for label in ax.get_yticklabels()[::3]] == list(tidy["term"][:3])


def test_a_separated_coefficient_has_its_profile_interval(ax):
    own = separated_fit().tidy().query("term == 's'")[:1]
    assert not np.allclose(own["conf_high"] - own["estimate"], own["estimate"] - own["conf_low"], rtol=0.1)
    assert_drawn(plots.coefficients(separated_fit(), terms="s", ax=ax), numbered(SMALL)[:1], own[INTERVAL])


def test_effects_are_those_of_get_margeff_at_any_level(ax):
    effects = fit_on(SMALL).get_margeff().summary_frame(alpha=0.5)
    assert_drawn(plots.marginal_effects(effects, ax=ax), SHORT * 3, effects[INTERVAL])
    headings = [label.get_text() for label in ax.get_yticklabels()[::4]]
    assert headings == ["$x_1$", "_g = $5_a$", "_g = #set"]


def test_an_effect_by_stage_leaves_out_only_the_stages_off_a_classs_path(ax):
    pieces = fit_on(SMALL).decompose_effect("$x_1$").summary_frame().drop(index=1)
    first, second = numbered(SMALL)
    labels = [first, "Total", *[first, second, "Total"] * 2]
    assert_drawn(plots.effect_by_stage(fit_on(SMALL), "$x_1$", ax=ax), labels, pieces[INTERVAL])


@pytest.mark.parametrize("result_on", [regret_on, audit_on])
def test_contributions_have_bars_of_two_standard_errors(result_on, ax):
    stages = result_on(SMALL).stages
    plots.decomposition(result_on(SMALL), ax=ax)
    assert_drawn(ax, numbered(SMALL), two_errors(stages["contribution"], stages["std_err"]))
    np.testing.assert_allclose([bar.get_width() for bar in ax.patches], stages["contribution"])


def test_an_audit_is_set_against_its_baseline(ax):
    stages = audit_on(SMALL).stages
    plots.differences(audit_on(SMALL), ax=ax)
    assert_drawn(ax, numbered(SMALL), two_errors(stages["difference"], stages["difference_std_err"]))


def test_models_are_set_against_the_best(ax):
    table = comparison_on(SMALL).table
    plots.comparison(comparison_on(SMALL), ax=ax)
    assert_drawn(ax, table.index, two_errors(table["difference"], table["difference_std_err"]))


def test_a_tree_has_each_stages_rows_and_loss(ax):
    stages = fit_on(SMALL).stage_table()
    notes = [label.get_text() for label in plots.tree(fit_on(SMALL), ax=ax).get_yticklabels()]
    assert notes == [
        f"[{stage}] n = {row.rows}, log-loss {row.log_loss:.3f}"
        for stage, row in enumerate(stages.itertuples())
    ]
    assert [text.get_text() for text in ax.texts] == SHORT


def test_convergence_follows_the_trace(ax):
    trace = bayes_loss_on(SMALL).trace
    plots.convergence(bayes_loss_on(SMALL), ax=ax)
    np.testing.assert_array_equal(ax.lines[0].get_xydata(), trace[["draws", "estimate"]])
    np.testing.assert_allclose(
        band(ax.collections[0]), two_errors(trace["estimate"], trace["std_err"])[:, 1:]
    )


def test_the_area_of_a_weighted_bar_is_its_contribution(ax):
    result = regret_on(SMALL)
    bars = plots.stage_weights(result, ax=ax).patches
    np.testing.assert_allclose(
        [bar.get_width() * bar.get_height() for bar in bars], result.stages.contribution
    )


def test_the_bound_and_the_regret_follow_the_classes(ax):
    result = bound_on(SMALL)
    estimates = [*result.binary["regret"], result.bound, result.regret]
    errors = [*result.binary["std_err"], result.bound_std_err, result.regret_std_err]
    labels = [*SHORT, "Bound: sum of binary regrets", "Regret of OVA"]
    assert_drawn(plots.ova_bound(result, ax=ax), labels, two_errors(estimates, errors))


def test_models_stand_side_by_side_within_each_stage(ax):
    result = comparison_on(SMALL)
    stages = pd.concat(rows for _, rows in result.stages.groupby("stage", sort=False))
    plots.differences(result, ax=ax)
    assert_drawn(
        ax, np.repeat(numbered(SMALL), 3), two_errors(stages["difference"], stages["difference_std_err"])
    )
    assert [text.get_text() for text in ax.get_legend().get_texts()] == list(result.table.index)


def test_each_curve_is_its_own_class_in_its_own_band_and_ends_at_its_name(ax):
    curve = fit_on(SMALL).get_curve("$x_1$")
    plots.probabilities(fit_on(SMALL), "$x_1$", classes=SHORT[1:], ax=ax)
    for label, line, filled in zip(SHORT[1:], ax.lines, ax.collections, strict=False):
        own = curve[curve["class"] == label]
        np.testing.assert_array_equal(line.get_xydata(), own[["value", "estimate"]])
        np.testing.assert_allclose(band(filled), own[["conf_low", "conf_high"]])
    assert leaders(ax) == pytest.approx(dict(zip(SHORT[1:], curve["estimate"][-2:], strict=True)))


def test_a_curve_that_is_nowhere_estimable_has_a_label_that_points_at_nothing(ax):
    with silenced(CovastatsWarning):
        curve = separated_fit().get_curve("x")
    plots.probabilities(curve, ax=ax)
    assert [text.get_text() for text in ax.texts] == [
        SHORT[0],
        *(f"{name} (not estimable)" for name in SHORT[1:]),
    ]
    assert leaders(ax) == pytest.approx({SHORT[0]: curve["estimate"].iloc[-3]})


@pytest.mark.parametrize("as_factor", [False, True])
def test_a_label_leads_back_to_the_last_estimable_point_and_that_point_shows(as_factor, ax):
    with silenced(CovastatsWarning):
        curve = separated_fit().get_curve("s")
    plots.probabilities(curve.astype({"value": str}) if as_factor else curve, ax=ax)
    ends = {name.replace("\n", " "): height for name, height in leaders(ax).items()}
    points = {y: x for line in ax.lines if line.get_marker() != "None" for x, y in line.get_xydata()}
    guides = [lines.get_segments()[0] for lines in ax.collections if lines.get_linestyle()[0][1]]
    for label, estimate in zip(SHORT[1:], curve["estimate"][1:3], strict=True):
        assert ends[f"{label} (partly not estimable)"] == pytest.approx(estimate)
        assert abs(points[estimate]) < 0.2
        to_the_edge = [(points[estimate], estimate), (ax.get_xlim()[1], estimate)]
        assert any(np.allclose(guide, to_the_edge) for guide in guides)


def test_calibration_shows_the_first_branch_of_a_two_way_stage(ax):
    result = audit_on(SMALL)
    plots.calibration(result, stages=1, ax=ax)
    own = result.calibration.query("branch == 'parttime'")
    filled, hollow = ax.lines
    np.testing.assert_array_equal(filled.get_xydata(), own.query("rows >= 10")[["predicted", "observed"]])
    np.testing.assert_array_equal(hollow.get_xydata(), own.query("rows < 10")[["predicted", "observed"]])
    bars = np.array(ax.collections[-1].get_segments())[:, :, 1]
    np.testing.assert_allclose(
        bars, two_errors(own["observed"], own["std_err"])[:, 1:].clip(0, 1), atol=1e-12
    )


def test_infinite_and_aliased_coefficients_are_marked(ax):
    results = separated_fit(method="ml")
    plots.coefficients(results, ax=ax)
    assert [text.get_text() for text in ax.texts] == ["+∞ →", "not estimable"]
    assert [text.get_position()[1] for text in ax.texts] == list(ax.get_yticks()[-2:])
    assert_drawn(ax, numbered(SMALL), results.tidy().query("term == 'x'")[INTERVAL])


def test_a_many_way_stage_has_a_row_for_each_contrast(ax):
    shown = words(plots.coefficients(fit_on(Tree.flat(SHORT)), terms="Intercept", ax=ax))
    assert {"[0] parttime vs not.work", "[0] fulltime vs not.work"} <= set(shown)


def test_a_tall_tree_has_notes_of_one_line(ax):
    tall = Tree([{f"genus {i}": (2 * i, 2 * i + 1)} for i in range(16)])
    notes = [label.get_text() for label in plots.tree(audit_on(tall), ax=ax).get_yticklabels()]
    assert notes[1].startswith("[1] genus 0: n = ") and not any("\n" in note for note in notes)


def test_one_contrast_of_a_many_way_stage_keeps_its_own_name(ax):
    tidy = fit_on(Tree.flat(SHORT)).tidy()
    shown = words(plots.coefficients(tidy[tidy["contrast"] == "parttime vs not.work"], ax=ax))
    assert any(word.endswith("parttime vs not.work") for word in shown)


def test_a_chosen_stage_keeps_its_number(ax):
    own = fit_on(SMALL).tidy().query("term == '$x_1$'")[1:]
    plots.coefficients(fit_on(SMALL), terms="$x_1$", stages=1, ax=ax)
    assert_drawn(ax, ["[1] parttime vs fulltime"], own[INTERVAL])


@pytest.mark.parametrize("plot", [plots.tree, plots.decomposition, plots.stage_weights, plots.differences])
def test_an_audit_is_never_called_regret(plot, ax):
    shown = " ".join(words(plot(audit_on(SMALL), ax=ax))).lower()
    assert "log-loss" in shown
    assert "regret" not in shown


def test_bad_requests_say_what_would_do(ax):
    fit, regret = fit_on(SMALL), regret_on(SMALL)
    with pytest.raises(CovastatsError, match=r"no term 'age'.*'Intercept'"):
        plots.coefficients(fit, terms="age", ax=ax)
    with pytest.raises(CovastatsError, match="audit with a baseline"):
        plots.differences(regret, ax=ax)
    with pytest.raises(CovastatsError, match="all regrets or all audits"):
        plots.decomposition({"a": regret, "b": audit_on(SMALL)}, ax=ax)
    with pytest.raises(TooLargeError, match="stages="):
        plots.decomposition(cs.regret(*np.full((2, 1, 500), 0.002)), ax=ax)
    with pytest.raises(NotAvailableError, match="no tree"):
        plots.tree(cs.OVA.from_formula("y ~ 1", simulated(SMALL)[0]).fit(), ax=ax)
    with pytest.raises(CovastatsError, match="name of a variable"):
        plots.probabilities(fit, ax=ax)
    with pytest.raises(CovastatsError, match=r"get_margeff\(\), but this table has no column 'variable'"):
        plots.marginal_effects(fit.tidy(), ax=ax)
    with pytest.raises(CovastatsError, match="no rows"):
        plots.probabilities(fit.get_curve("_g")[:0], ax=ax)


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
    result = audit_on(Tree(("a", ("b", "c", "d"))))
    plots.calibration(result, ax=ax)
    corners = {text.get_text(): np.subtract(text.get_position(), (0, 1.03)) for text in ax.texts[:4]}
    assert list(corners) == ["[0] a vs {b, c, d}", "[1] b", "[1] c", "[1] d"]
    points = np.vstack([line.get_xydata() for line in ax.lines])
    for branch, corner in zip("abcd", corners.values(), strict=True):
        inside = (abs(points - corner - 0.5) < 0.5 + 1e-9).all(axis=1)
        own = result.calibration[result.calibration["branch"] == branch][["predicted", "observed"]]
        np.testing.assert_allclose(sorted((points[inside] - corner).tolist()), own, atol=1e-12)


def test_a_many_way_stage_also_has_the_curve_of_its_most_probable_branch(ax):
    sure_of_the_first = np.tile([0.9, 0.05, 0.05], (60, 1))
    plots.calibration(audit([0, 0, 0, 1, 1, 2] * 10, sure_of_the_first, Tree.flat(range(3))), ax=ax)
    title = ax.texts[-1]
    assert title.get_text().replace("\n", " ") == "[0] the most probable branch"
    corner = np.subtract(title.get_position(), (0, 1.03))
    np.testing.assert_allclose(ax.lines[0].get_xydata()[-1] - corner, [0.9, 0.5])


def test_too_many_branches_share_a_panel_and_thin_bins_are_hollow(ax):
    rng = np.random.default_rng(0)
    q = rng.dirichlet(np.full(40, 0.1), 400)
    result = audit(rng.multinomial(1, q).argmax(axis=1), q, Tree.flat(range(40)))
    plots.calibration(result, ax=ax)
    assert ax.texts[0].get_text().replace("\n", " ") == "[0] within all classes: all 40 branches"
    thin = sum((table["rows"] < 10).sum() for table in (result.calibration, result.confidence))
    assert (len(ax.lines[1].get_xdata()), ax.lines[1].get_markerfacecolor()) == (thin, "white")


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
    fit = cs.COVA.from_formula("y ~ `$x_1$`", simulated(Tree.chain(classes))[0], Tree.chain("cab")).fit()
    effects = fit.get_margeff().summary_frame().set_index("class")
    assert_drawn(plots.marginal_effects(fit, ax=ax), shown, effects.loc[list(shown), INTERVAL])
