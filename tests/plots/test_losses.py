"""Plots of regret, log-loss and calibration draw the numbers of the results' own tables."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from covastats import Tree, audit, plots
from support.figures import (
    SHORT,
    SMALL,
    assert_drawn,
    audit_on,
    band,
    bayes_loss_on,
    bound_on,
    comparison_on,
    numbered,
    regret_on,
    words,
)


def two_errors(estimate, std_err):
    return np.asarray(estimate)[:, None] + np.outer(std_err, [0, -2, 2])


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


@pytest.mark.parametrize("plot", [plots.tree, plots.decomposition, plots.stage_weights, plots.differences])
def test_an_audit_is_never_called_regret(plot, ax):
    shown = " ".join(words(plot(audit_on(SMALL), ax=ax))).lower()
    assert "log-loss" in shown
    assert "regret" not in shown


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


def test_calibration_bars_follow_t_with_few_clusters(ax):
    rng = np.random.default_rng(0)
    found = audit(rng.integers(0, 2, 4000), np.full((4000, 2), 0.5), groups=np.arange(4000) % 4)
    ((low, high),) = plots.calibration(found, ax=ax).collections[-1].get_segments()
    errors = (high[1] - low[1]) / 2 / found.calibration["std_err"].iloc[0]
    assert errors == pytest.approx(stats.t.isf(stats.norm.sf(2), found.df))
