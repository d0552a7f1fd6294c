"""Plots of effects at several ``at`` values draw each value once, under its name."""

import numpy as np
import pandas as pd
import pytest

import covastats as cs
from covastats import plots
from covastats.datasets import anes96
from covastats.errors import CovastatsError
from covastats.plots.canvas import AutoSizedFigure

VOTES = {"vote": ["Clinton", "Dole"]}
FOUR = VOTES | {"age": [30, 60]}
EIGHT = VOTES | {"age": [20, 40, 60, 80]}


@pytest.fixture(scope="module")
def results():
    data = anes96()
    return cs.COVA.from_formula(
        "side ~ ideology * vote + age", data.assign(side=data.party.str.split().str[-1])
    ).fit()


def named(frame):
    """Each row's scenario, as a plot must name it."""
    held = [column for column in ("at_vote", "at_age") if column in frame]
    return [", ".join(f"{column[3:]} = {row[column]}" for column in held) for _, row in frame.iterrows()]


def unwrapped(texts):
    return [text.get_text().replace("\n", " ") for text in texts]


def test_a_few_curves_share_the_axes_and_each_ends_at_its_name(results, ax):
    curve = results.get_curve("ideology", [7, 1, 4], at=VOTES)
    plots.probabilities(curve, ax=ax)
    lines = [line for line in ax.lines if line.get_transform() == ax.transData]
    drawn = {name: list(line.get_ydata()) for name, line in zip(unwrapped(ax.texts), lines, strict=True)}
    assert drawn == {
        f"{label}, at vote = {vote}": list(rows.sort_values("value")["estimate"])
        for (label, vote), rows in curve.groupby(["class", "at_vote"])
    }
    assert len({(line.get_color(), line.get_linestyle()) for line in lines}) == 6


@pytest.mark.parametrize(("at", "in_panels"), [(FOUR, "class"), (EIGHT, "scenario")])
def test_many_curves_are_found_by_panel_and_legend(results, at, in_panels, ax):
    curve = results.get_curve("ideology", [1, 4, 7], at=at)
    plots.probabilities(curve, ax=ax)
    legend = ax.get_legend()
    colours = dict(
        zip(unwrapped(legend.get_texts()), (line.get_color() for line in legend.get_lines()), strict=True)
    )
    corners = {
        name: np.subtract(text.get_position(), (0, 1.03))
        for name, text in zip(unwrapped(ax.texts), ax.texts, strict=True)
    }
    in_legend = "scenario" if in_panels == "class" else "class"
    expected = curve.assign(scenario=named(curve)).groupby([in_panels, in_legend])
    assert len(ax.lines) == expected.ngroups
    for (panel, series), rows in expected:
        points = corners[panel] + np.column_stack([[0, 0.5, 1], rows["estimate"]])
        (line,) = [line for line in ax.lines if np.allclose(line.get_xydata(), points)]
        assert line.get_color() == colours[series]


@pytest.mark.parametrize("of", ["class", "group", "stage"])
def test_effects_stand_side_by_side_under_a_legend(results, of, ax):
    frame = results.get_margeff(variables="ideology", at=FOUR, of=of).summary_frame()
    plots.marginal_effects(frame, ax=ax)
    series = [line for line in ax.lines if line.get_marker() != "None" and len(line.get_xdata())]
    drawn = dict(
        zip(unwrapped(ax.get_legend().get_texts()), (list(line.get_xdata()) for line in series), strict=True)
    )
    assert drawn == frame.groupby(np.array(named(frame)))["estimate"].agg(list).to_dict()
    heights = np.concatenate([line.get_ydata() for line in series])
    assert len(set(heights)) == len(frame)


def test_more_scenarios_than_colours_get_headings(results, ax):
    frame = results.get_margeff(variables="ideology", at=EIGHT).summary_frame()
    rows = unwrapped(plots.marginal_effects(frame, ax=ax).get_yticklabels())
    assert rows[::4] == [f"ideology, at {name}" for name in named(frame)[::3]]
    assert list(ax.lines[1].get_xdata()) == list(frame["estimate"])


def test_a_split_by_stage_has_a_series_or_a_row_of_the_heat_map_for_each_value(results):
    few = plots.effect_by_stage(results.decompose_effect("ideology", at=VOTES), ax=AutoSizedFigure().ax)
    assert unwrapped(few.get_legend().get_texts()) == ["vote = Clinton", "vote = Dole"]
    frame = results.decompose_effect("ideology", at=EIGHT).summary_frame()
    many = plots.effect_by_stage(frame, ax=AutoSizedFigure().ax)
    totals = dict(zip(unwrapped(many.get_yticklabels()), many.collections[0].get_array()[:, -1], strict=True))
    frame = frame[frame["stage"] == "total"]
    names = [f"{target}, at {name}" for target, name in zip(frame["target"], named(frame), strict=True)]
    assert totals == dict(zip(names, frame["estimate"], strict=True))


def test_close_values_stay_distinct_and_a_shared_one_is_named_once(results, ax):
    effects = results.get_margeff(variables="ideology", at={"age": [30, 30.0000001, 30], "vote": "Dole"})
    plots.marginal_effects(effects, ax=ax)
    assert unwrapped(ax.get_legend().get_texts()) == ["age = 30", "age = 30.0000001"]
    assert "at vote = Dole" in ax.get_xlabel()


def test_estimates_that_nothing_tells_apart_are_refused(results, ax):
    curves = pd.concat(results.get_curve("ideology", [1, 7], at={"age": age}) for age in (30, 60))
    with pytest.raises(CovastatsError, match="overprint"):
        plots.probabilities(curves.drop(columns="at_age"), ax=ax)


def test_ratios_by_subgroup_stand_on_a_log_axis(results, ax):
    effects = results.get_margeff(
        between={"age": (30, 50, 70)}, variables="age", by="vote", comparison="ratio", pairs=True
    )
    plots.marginal_effects(effects, ax=ax)
    assert (ax.get_xscale(), ax.get_xlabel()) == ("log", "Probability ratio, with interval")
    assert unwrapped(ax.get_yticklabels())[::4] == ["age = 50 vs 30", "age = 70 vs 30", "age = 70 vs 50"]
    assert unwrapped(ax.get_legend().get_texts()) == ["vote = Clinton", "vote = Dole"]
    drawn = [x for line in ax.lines if line.get_transform() == ax.transData for x in line.get_xdata()]
    assert sorted(drawn) == sorted(effects.summary_frame()["estimate"])


def test_a_contrast_says_what_it_compares(results, ax):
    plots.marginal_effects(results.get_margeff(variables="age", by="vote").contrast(), ax=ax)
    assert unwrapped([ax.xaxis.label]) == [
        "Difference in the effect on the probability, at vote = Dole vs Clinton, with interval"
    ]


def test_the_axis_of_a_score_holds_its_bands(results, ax):
    curve = results.get_curve("ideology", [1, 4, 7], by="vote", scores=[-5, 5, 0])
    plots.probabilities(curve, ax=ax)
    low, high = ax.get_ylim()
    assert low <= curve["conf_low"].min() < 0 < 1 < curve["conf_high"].max() <= high
    assert sorted(unwrapped(ax.texts)) == ["vote = Clinton", "vote = Dole"]
