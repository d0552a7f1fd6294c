"""Calibration, stage by stage."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection

from covastats.plots import canvas, fonts, inputs, labels
from covastats.plots.forest import two_errors
from covastats.plots.panels import Panels, lay_out

_PANELS_ON_A_PAGE = 30
_FEW_ROWS = 10


def calibration(result: Any, *, stages: Any = None, ax: Axes | None = None) -> Axes:
    """An audit's observed against predicted branch frequencies, in small panels.

    Points on the diagonal are calibrated. Bars reach two standard errors, which mislead in bins of under
    ten rows; those are hollow. A two-way stage shows its first branch, since the second mirrors it.
    A many-way stage has a panel for each branch or, if a page has no room for that, one for them all; and
    one for whichever branch is the most probable in each row.
    """
    frame = inputs.table(result, "calibration", "observed", "the result of audit()")
    names = labels.stage_labels(result.stages.index)
    chosen = inputs.select(frame, "stage", stages, among=names).groupby("stage", sort=False)
    numbers = {name: number for number, name in enumerate(names)}
    tables: dict[str, pd.DataFrame] = {}
    confidence = getattr(result, "confidence", frame.iloc[:0])
    most_probable = {stage: curve for stage, curve in confidence.groupby("stage") if stage in chosen.groups}
    room = _PANELS_ON_A_PAGE - chosen.ngroups - len(most_probable)
    for stage, table in chosen:
        branches = list(table.groupby("branch", sort=False))
        if len(branches) <= 2:
            tables[names[stage]] = branches[0][1]
        elif len(branches) - 1 <= room:
            room -= len(branches) - 1
            tables |= {f"[{numbers[stage]}] {branch}": own for branch, own in branches}
        else:
            tables[f"{names[stage]}: all {len(branches):,} branches"] = table
        if stage in most_probable:
            tables[f"[{numbers[stage]}] the most probable branch"] = most_probable[stage]
    panels = lay_out(ax, list(tables))
    diagonals = [np.array([corner, corner + 1]) for corner in panels.corners]
    panels.ax.add_collection(LineCollection(diagonals, colors=canvas.GREY, linewidths=0.5, zorder=1))
    _draw_points(panels, list(tables.values()))
    panels.mark_x([0, 0.5, 1], ["0", "0.5", "1"])
    panels.mark_y([0, 0.5, 1], ["0", "0.5", "1"])
    labels.name_axes(panels.ax, "Predicted probability of the branch", "Observed frequency (± 2 s.e.)")
    return fonts.add_fallbacks(panels.ax)


def _draw_points(panels: Panels, tables: list[pd.DataFrame]) -> None:
    points, shade = pd.concat(tables), canvas.colour(0)
    left, floor = np.repeat(panels.corners, [len(table) for table in tables], axis=0).T
    band = two_errors(points["observed"], points["std_err"])
    x, y = left + points["predicted"].to_numpy(), floor + band["estimate"]
    low, high = (floor + band[end].clip(0, 1) for end in ("conf_low", "conf_high"))
    panels.ax.vlines(x, low, high, color=shade, linewidth=0.8)
    few = points["rows"].to_numpy() < _FEW_ROWS
    for shown, fill in ((~few, shade), (few, "white")):
        panels.ax.plot(x[shown], y[shown], "o", color=shade, ms=2.8, markerfacecolor=fill, mew=0.7)
