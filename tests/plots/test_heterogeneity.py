"""The caterpillar plot and that of sensitivity. Panels have scales of their own, so positions are compared linearly."""

import numpy as np
import pytest
from matplotlib.collections import PathCollection
from numpy.testing import assert_allclose

import covastats as cs
from covastats.errors import CovastatsError
from support.figures import texts
from support.mixed import grouped


def on_scale(ax, heights):
    """The values that the ticks beside the first row of panels give to some heights."""
    labels = [float(label.get_text().replace("−", "-")) for label in ax.get_yticklabels()]
    return np.polyval(np.polyfit(ax.get_yticks(), labels, 1), heights)


def test_each_stages_groups_are_drawn_in_order_and_named():
    data = grouped(12, 20).assign(g=lambda d: d["g"].map("$s_{}$".format))
    res = cs.COVA.from_formula("y ~ x + (1 | g)", data).fit()
    ax = cs.plots.random_effects(res)
    points = [each.get_offsets()[:, 1] for each in ax.collections if isinstance(each, PathCollection)]
    for drawn, (_, rows) in zip(points, res.random_effects.groupby("stage"), strict=True):
        assert_allclose(on_scale(ax, drawn), np.sort(rows["estimate"]), atol=1e-9)
    assert set(data["g"]) <= {text.get_text() for text in texts(ax)}


def test_many_groups_are_thinned_and_a_shared_intercept_is_drawn_once():
    ax = cs.plots.random_effects(
        cs.COVA.from_formula("y ~ x + (1 | g)", grouped(200, 3), random="shared").fit()
    )
    (points,) = (each for each in ax.collections if isinstance(each, PathCollection))
    assert len(points.get_offsets()) == 150 and ax.get_xlabel().startswith("150 of the 200 groups")


def test_sensitivity_has_a_line_for_each_stage_and_correlation():
    plain = cs.COVA.from_formula("y ~ x", grouped()).fit()
    found = cs.sensitivity(plain, "x", sd=[2, 0], corr=[0, 0.5])
    ax = cs.plots.sensitivity(found)
    expected = found.summary_frame().query("term == 'x'").sort_values(["stage", "corr", "sd"])["estimate"]
    assert_allclose(
        on_scale(ax, np.concatenate([line.get_ydata() for line in ax.lines])), expected, atol=1e-9
    )
    for plot in (cs.plots.sensitivity, cs.plots.random_effects):
        with pytest.raises(CovastatsError, match="This plot takes"):
            plot(plain)
