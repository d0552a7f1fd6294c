"""Class probabilities against a variable."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from covastats.arrays import Array
from covastats.formatting import as_typed
from covastats.plots import canvas, inputs
from covastats.plots import labels as lettering
from covastats.plots.inputs import INTERVAL
from covastats.plots.wording import Wording
from covastats.results.effect_request import SCORE


@dataclass(frozen=True)
class _Curve:
    """One class in one scenario. ``band`` has a row each for the estimates, the lower and the upper limits."""

    label: str
    scenario: str
    x: Array
    band: Array

    @property
    def name(self) -> str:
        """The class and the scenario."""
        name = f"{self.label}, at {self.scenario}" if self.scenario else self.label
        if self.label == SCORE and self.scenario:
            name = self.scenario
        if self.estimable.all():
            return name if np.isfinite(self.band[1]).all() else f"{name} ({self._lack})"
        return f"{name} ({'partly ' if self.estimable.any() else ''}not estimable)"

    @property
    def _lack(self) -> str:
        return "gaps: no error can be estimated" if np.isfinite(self.band[1]).any() else "no interval"

    @property
    def estimable(self) -> Array:
        """Which of its points have an estimate."""
        return np.isfinite(self.band[0])


def probabilities(
    result: Any, variable: Any = None, *, classes: Any = None, labels: Any = None, ax: Axes | None = None
) -> Axes:
    """Each class's average probability against a variable, with its interval.

    A number gives curves in bands, and a factor gives points at its levels. There is a curve for each class, subgroup
    and combination of ``at`` values. Up to seven share the axes, each named where it ends; more are dealt into
    panels. A curve has gaps where it is not estimable, and its name says so.

    Parameters
    ----------
    result : Results or pandas.DataFrame
        A fit, whose intervals are 95%, or what its ``get_curve`` returned.
    variable : str, optional
        With a fit, the column of the data to put on the x axis.
    classes : label or list, optional
        The classes to draw. By default, all.
    labels : dict, optional
        Readable names, as in ``covastats.table``. Variables otherwise have the labels of the data.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, on a new pyplot figure of the size that the plot needs.

    Returns
    -------
    matplotlib.axes.Axes
        The axes.

    Examples
    --------
    >>> import covastats as cs
    >>> data = cs.datasets.anes96()
    >>> res = cs.COVA.from_formula("party ~ ideology + age", data, cs.datasets.anes96_tree()).fit()
    >>> ax = cs.plots.probabilities(res, "ideology", classes=["strong Democrat", "independent"])
    >>> [label.get_text() for label in ax.texts]
    ['strong Democrat', 'independent']
    """
    frame = inputs.summary_frame(result, "get_curve", ["variable", "value", "class"], variable)
    frame = inputs.in_reading_order(frame, "class", result)
    frame = Wording.of(result, labels).of_effects(inputs.select(frame, "class", classes))
    frame, shared = inputs.scenarios(frame, ["value", "class"])
    numeric = pd.api.types.infer_dtype(frame["value"]) in ("floating", "integer", "mixed-integer-float")
    positions, levels = (frame["value"], []) if numeric else pd.factorize(frame["value"])
    curves = _curves(frame.assign(x=np.asarray(positions, dtype=float)))
    draw = _together if len(curves) <= len(canvas.COLOURS) else _apart
    ax = draw(ax, curves, list(levels), *_y_range(frame))
    target = inputs.target_words(frame).capitalize()
    lettering.name_axes(ax, f"{frame['variable'].iloc[0]}{shared}", f"{target}, with interval")
    return lettering.add_fallbacks(ax)


def _y_range(frame: pd.DataFrame) -> tuple[float, float]:
    """Round numbers that hold every interval. Probabilities start at zero."""
    locator, bands = MaxNLocator(4, steps=[1, 2, 5]), frame[INTERVAL]
    lowest, highest = bands.min(axis=None), bands.max(axis=None)
    if inputs.target_words(frame) == SCORE and np.isfinite(highest):
        ticks = locator.tick_values(*((lowest, highest) if lowest < highest else (lowest - 1, highest + 1)))
        return ticks[0], ticks[-1]
    return 0.0, min(locator.tick_values(0, highest if highest > 0 else 1)[-1], 1.0)


def _curves(frame: pd.DataFrame) -> list[_Curve]:
    curves = []
    for label, own in frame.groupby("class", sort=False, observed=True):
        for scenario, rows in own.groupby("scenario", sort=False):
            points = rows.sort_values("x")
            band = points[INTERVAL].to_numpy(dtype=float).T
            curves.append(_Curve(str(label), scenario, points["x"].to_numpy(), band))
    return curves


def _places(names: list[str]) -> list[int]:
    """Each name's position among the distinct ones."""
    distinct = list(dict.fromkeys(names))
    return [distinct.index(name) for name in names]


def _together(ax: Axes | None, curves: list[_Curve], levels: list[Any], bottom: float, top: float) -> Axes:
    texts = lettering.wrap_all([curve.name for curve in curves], 28)
    height = max(lettering.row_heights(texts).sum(), 2.6)
    ax = canvas.prepare(ax, height, grid="y")
    by_class = _places([curve.label for curve in curves])
    by_scenario = _places([curve.scenario for curve in curves])
    # Colour tells the classes apart and the line's pattern the scenarios. Where only one varies, it has both.
    shades = [canvas.colour(place) for place in (by_class if max(by_class) else by_scenario)]
    patterns = by_scenario if max(by_scenario) else by_class
    values = np.concatenate([curve.x for curve in curves])
    edge = len(levels) - 0.5 if levels else values.max()
    ends = np.full(len(curves), np.nan)
    for index, (curve, shade, pattern) in enumerate(zip(curves, shades, patterns, strict=True)):
        x = curve.x + (_dodge(index, len(curves)) if levels else 0)
        if curve.estimable.any():
            last = np.flatnonzero(curve.estimable)[-1]
            ends[index] = curve.band[0, last]
            if x[last] < edge:
                # A dotted line leads on to the label. Across a gap it is grey, lest it pass for an estimate.
                guide = shade if curve.estimable[-1] else canvas.GREY
                ax.hlines(ends[index], x[last], edge, color=guide, lw=0.6, linestyle=":")
        _draw_curve(ax, x, curve.band, shade, pattern, as_points=bool(levels))
    if levels:
        _name_levels(ax, levels)
    else:
        ax.update_datalim([(values.min(), 0), (edge, 0)])
        ax.margins(x=0)
        ax.locator_params(axis="x", nbins=6)
    ax.set_ylim(bottom, top)
    lettering.label_right(ax, texts, (ends - bottom) / (top - bottom), shades, height)
    return ax


def _dodge(index: int, total: int) -> float:
    """A shift along x that keeps the intervals of several curves at one level apart."""
    return 0.4 * ((index + 0.5) / total - 0.5)


def _panels_and_series(curves: list[_Curve]) -> tuple[list[str], list[str]]:
    """For each curve, the title of its panel and its name within it. A panel holds up to seven."""
    classes, scenarios = [curve.label for curve in curves], [curve.scenario for curve in curves]
    if 1 < len(set(scenarios)) <= len(canvas.COLOURS):
        return classes, scenarios
    if 1 < len(set(classes)) <= len(canvas.COLOURS):
        return scenarios, classes
    return [curve.name for curve in curves], [""] * len(curves)


def _apart(ax: Axes | None, curves: list[_Curve], levels: list[Any], bottom: float, top: float) -> Axes:
    titles, names = _panels_and_series(curves)
    panels = canvas.panels(ax, list(dict.fromkeys(titles)), most_columns=max(1, 32 // max(len(levels), 1)))
    start, stop = (-0.5, len(levels) - 0.5) if levels else (curves[0].x.min(), curves[0].x.max())
    span = stop - start or 1.0
    lines = {}
    for curve, name, panel, series in zip(curves, names, _places(titles), _places(names), strict=True):
        left, floor = panels.corners[panel]
        x = curve.x + (_dodge(series, len(set(names))) if levels else 0)
        x, band = left + (x - start) / span, floor + (curve.band - bottom) / (top - bottom)
        lines[name] = _draw_curve(panels.ax, x, band, canvas.colour(series), series, as_points=bool(levels))
        if name and not curve.estimable.any():
            height = floor + 0.9 - 0.12 * series
            panels.ax.text(
                left + 0.03, height, "not estimable", color=canvas.colour(series), **lettering.LITERAL
            )
    if len(lines) > 1:
        lettering.legend(panels.ax, list(lines.values()), list(lines))
    if levels:
        places = [(level + 0.5) / span for level in range(len(levels))]
        panels.mark_x(places, [lettering.wrap(level, 24, 1) for level in levels], rotation=90)
    else:
        inside = [tick for tick in MaxNLocator(3).tick_values(start, stop) if start <= tick <= stop]
        texts = [as_typed(tick, 7) for tick in inside]
        turn = 90 if sum(map(len, texts)) > 10 else 0
        panels.mark_x([(tick - start) / span for tick in inside], texts, rotation=turn)
    panels.mark_y([0, 1], [as_typed(bottom), as_typed(top)])
    return panels.ax


def _draw_curve(ax: Axes, x: Array, band: Array, shade: str, pattern: int, *, as_points: bool) -> Line2D:
    estimate, low, high = band
    points: dict[str, Any] = {"color": shade, "marker": canvas.marker(pattern), "markersize": 3.5}
    if as_points:
        ax.vlines(x, low, high, color=shade, linewidth=1.2)
        return ax.plot(x, estimate, lw=0.6, **points)[0]
    ax.fill_between(x, low, high, color=shade, alpha=0.18, linewidth=0)
    (line,) = ax.plot(x, estimate, color=shade, linestyle=canvas.dash(pattern), linewidth=1.4)
    # A line and a band need two neighbours, so an estimate without one would not show.
    known = np.pad(np.isfinite(estimate), 1)
    if (alone := known[1:-1] & ~known[:-2] & ~known[2:]).any():
        over_the_frame: dict[str, Any] = {"clip_on": False, "zorder": 3}
        ax.vlines(x[alone], low[alone], high[alone], color=shade, linewidth=1.2, **over_the_frame)
        ax.plot(x[alone], estimate[alone], linestyle="none", **points, **over_the_frame)
    return line


def _name_levels(ax: Axes, levels: list[Any]) -> None:
    width = 48 // len(levels)
    if (
        all(lettering.text_width(word) <= width for level in levels for word in str(level).split())
        and width >= 3
    ):
        ax.set_xticks(range(len(levels)), lettering.wrap_all(levels, width), **lettering.LITERAL)
    else:
        texts = [lettering.wrap(level, 26, 2 if len(levels) <= 12 else 1) for level in levels]
        ax.set_xticks(range(len(levels)), texts, rotation=90, **lettering.LITERAL)
    ax.set_xlim(-0.5, len(levels) - 0.5)
