"""A plot leaves matplotlib's settings, and the caller's figure, as they were."""

import matplotlib as mpl

from covastats import plots
from support.figures import SMALL, fit_on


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
