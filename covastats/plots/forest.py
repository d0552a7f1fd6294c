"""Estimates with intervals, one labelled row each: the drawing behind most plots."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import Locator, LogLocator, MaxNLocator, NullLocator, StrMethodFormatter
from scipy.special import ndtr

from covastats.arrays import Array
from covastats.errors import CovastatsError, TooLargeError
from covastats.formatting import count
from covastats.inference.estimates import Diagonal, Estimates, critical_value
from covastats.plots import canvas, labels

MAX_ROWS = 400
LABEL_WIDTH = 46
_BEYOND_TWO_ERRORS = 2 * ndtr(-2)


def two_errors(estimate: Any, std_err: Any, df: float = np.inf) -> dict[str, Array]:
    """The columns that ``forest`` needs, for two standard errors each way, or as many as t needs to cover as much."""
    value, error = np.asarray(estimate, dtype=float), np.asarray(std_err, dtype=float)
    error = np.where(np.isfinite(error), error, np.nan)
    low, high = Estimates(value, Diagonal(error), df).conf_int(_BEYOND_TWO_ERRORS)
    return {"estimate": value, "conf_low": low, "conf_high": high}


def bar_length(df: float) -> str:
    """How an axis names those bars."""
    return f"± {critical_value(_BEYOND_TWO_ERRORS, df):.2g} s.e."


def forest(ax: Axes | None, rows: pd.DataFrame, title: str, *, bars: bool = False, log: bool = False) -> Axes:
    """Draw ``label``, ``estimate``, ``conf_low`` and ``conf_high``.

    Optional columns: ``group`` puts rows under headings, ``series`` puts several estimates side by
    side in a row, and ``total`` marks a row that sums others. A ``log`` axis is for ratios.
    """
    rows = pd.DataFrame({"group": "", "series": "", "total": False, **rows.reset_index(drop=True)})
    series = list(dict.fromkeys(rows["series"]))
    keys = list(zip(rows["group"], rows["label"], strict=True))
    slots = _slots(keys)
    names = [group if label is None else label for group, label in slots]
    # Long labels may fill a little under half a page, so that two figures can share one.
    texts = labels.wrap_all(names, LABEL_WIDTH, rows=round(2.2 * len(slots)))
    # An estimate that is not finite is written out, which takes a line's height in each series.
    roomy = len(slots) < 13 or (len(series) > 1 and not np.isfinite(rows["estimate"].astype(float)).all())
    heights = labels.row_heights(texts, least=max(0.2, (0.13 if roomy else 0.07) * (len(series) + 1)))
    centres = np.cumsum(heights) - heights / 2
    ax = canvas.prepare(ax, heights.sum(), grid="x")
    _draw_scale(ax, log=log)
    _draw_rows(ax, texts, centres, heights, [label is None for _, label in slots])

    centre_of = dict(zip(slots, centres, strict=True))
    rows["y"] = [centre_of[key] for key in keys]
    step = min(heights.min() / (len(series) + (0.4 if bars else 1)), 0.16)
    handles = []
    for index, name in enumerate(series):
        own = rows[rows["series"] == name]
        y = own["y"].to_numpy() + step * (index - (len(series) - 1) / 2)
        handles.append(_draw_series(ax, own, y, index, step if bars else 0))
    if log:
        _mark_ratios(ax)
    if len(series) > 1:
        labels.legend(ax, handles, series)
    labels.name_axes(ax, title)
    return labels.add_fallbacks(ax)


def _slots(keys: list[tuple[str, str]]) -> list[tuple[str, str | None]]:
    """The rows from top to bottom as (group, label), where no label means the group's heading."""
    groups: dict[str, list[str | None]] = {}
    for group, label in dict.fromkeys(keys):
        groups.setdefault(group, [None] if group else []).append(label)
    slots = [(group, label) for group, members in groups.items() for label in members]
    if not slots:
        raise CovastatsError("There is nothing to draw: the table has no rows.")
    if len(slots) > MAX_ROWS:
        raise TooLargeError(
            f"This plot would have {count(len(slots))} rows; the limit is {MAX_ROWS}. "
            "Choose some of them with the plot's keywords, such as stages= or terms=."
        )
    return slots


def _draw_scale(ax: Axes, *, log: bool) -> None:
    """The x axis, with a line where there is no effect."""
    if log:
        ax.set_xscale("log")
    else:
        ax.locator_params(axis="x", nbins=4)
        ax.ticklabel_format(axis="x", scilimits=(-5, 5))
    ax.axvline(1 if log else 0, color=canvas.GREY, linewidth=0.8, zorder=1.5)


def _mark_ratios(ax: Axes) -> None:
    """Round numbers in plain digits. matplotlib's own are powers of ten, which most ratios lie between."""
    low, high = ax.get_xlim()
    locator: Locator = MaxNLocator(5, steps=[1, 2, 5])
    if high > 5 * low:
        locator = LogLocator(subs=(1, 2, 5) if high < 200 * low else (1,), numticks=7)
    ax.xaxis.set_major_locator(locator)
    ax.xaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
    ax.xaxis.set_minor_locator(NullLocator())


def _draw_rows(ax: Axes, texts: list[str], centres: Array, heights: Array, headings: list[bool]) -> None:
    ax.set_yticks(centres, texts, **labels.LITERAL)
    ax.set_ylim(heights.sum(), 0)
    ax.tick_params(axis="y", length=0)
    ax.spines["left"].set_visible(False)
    across = ax.get_yaxis_transform()
    ax.hlines(centres[np.logical_not(headings)], 0, 1, transform=across, color=canvas.FAINT, lw=0.5, zorder=0)
    for row in np.flatnonzero(headings):
        ax.yaxis.get_major_ticks()[row].label1.set_fontweight("bold")
    tops = (centres - heights / 2)[headings]
    ax.hlines(tops, 0, 1, transform=across, color=canvas.GREY, linewidth=0.6, clip_on=False)


def _draw_series(ax: Axes, rows: pd.DataFrame, y: Array, index: int, thickness: float) -> Line2D:
    estimate, low, high = (rows[name].to_numpy(dtype=float) for name in ("estimate", "conf_low", "conf_high"))
    shade, finite = canvas.colour(index), np.isfinite(estimate)
    total = rows["total"].to_numpy(dtype=bool)
    if thickness:
        fills = np.where(total & (rows["series"] == "").to_numpy(), canvas.GREY, shade)[finite]
        ax.barh(y[finite], estimate[finite], thickness * 0.9, color=list(fills), alpha=0.35, linewidth=0)
    bounded = finite & np.isfinite(low) & np.isfinite(high)
    ax.hlines(y[bounded], low[bounded], high[bounded], color=shade, linewidth=1.2)
    style: dict[str, Any] = {"color": shade, "marker": canvas.marker(index), "linestyle": "none"}
    (points,) = ax.plot(estimate[finite & ~total], y[finite & ~total], markersize=3.5, **style)
    ax.plot(estimate[finite & total], y[finite & total], markersize=5, markeredgecolor="black", **style)
    for value, place in zip(estimate[~finite], y[~finite], strict=True):
        _write_out(ax, value, place, shade)
    return points


def _write_out(ax: Axes, value: float, y: float, shade: str) -> None:
    """An estimate that is not finite, in words at the edge of its row."""
    if value < 0:
        text, x, side = "← −∞", 0, "left"
    else:
        text, x, side = "+∞ →" if value > 0 else "not estimable", 1, "right"
    backing = {"facecolor": ax.get_facecolor(), "linewidth": 0, "pad": 0.5}
    across = ax.get_yaxis_transform()
    ax.text(x, y, text, transform=across, ha=side, va="center", color=shade, bbox=backing, **labels.LITERAL)
