"""Each curve of probabilities is that of ``get_curve``, and ends at its name."""

import numpy as np
import pytest

from covastats import plots
from covastats.errors import CovastatsWarning, silenced
from support.figures import SHORT, SMALL, band, fit_on, separated_fit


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
