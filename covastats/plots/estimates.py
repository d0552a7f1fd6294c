"""Plots of coefficients and marginal effects."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import CenteredNorm

from covastats.plots import canvas, fonts, inputs, labels
from covastats.plots.forest import forest

_INTERVAL = ["estimate", "conf_low", "conf_high"]
_ROW = ["group", "label", "series"]
_INTERCEPTS = ["Intercept", "const"]
_ROWS_ON_A_PAGE = 40


def coefficients(result: Any, *, terms: Any = None, stages: Any = None, ax: Axes | None = None) -> Axes:
    """Each term's coefficient at each stage, with its interval, from a fit or its ``tidy()`` table.

    ``terms`` and ``stages`` (names or positions) choose rows. The intercept is left out unless it is
    asked for or alone. Infinite and aliased coefficients are marked as such.
    """
    frame = inputs.summary_frame(result, "tidy")
    names = _stage_labels(frame, result)
    many_way = frame["contrast"] != frame["stage"]
    frame = frame.assign(
        label=[
            names[stage].removesuffix(str(stage)) + str(contrast).removeprefix(f"{stage}: ")
            if split
            else names[stage]
            for stage, contrast, split in zip(frame["stage"], frame["contrast"], many_way, strict=True)
        ],
        group=frame["term"].map(str),
    )
    frame = inputs.select(inputs.select(frame, "stage", stages, among=names), "term", terms)
    slopes = ~frame["term"].isin(_INTERCEPTS)
    if terms is None and slopes.any():
        frame = frame[slopes]
    return forest(ax, frame[["group", "label", *_INTERVAL]], "Coefficient (log odds), with interval")


def marginal_effects(
    result: Any, *, variables: Any = None, classes: Any = None, ax: Axes | None = None
) -> Axes:
    """Each variable's effect on each class probability, from a fit or its ``get_margeff()``.

    Several ``at`` values stand side by side under a legend or, above seven, under headings of their own.
    """
    frame = inputs.in_reading_order(inputs.summary_frame(result, "get_margeff"), "class", result)
    frame = inputs.select(inputs.select(frame, "variable", variables), "class", classes)
    frame, shared = inputs.scenarios(frame, ["variable", "level", "class"])
    rows = _by_scenario(frame.assign(group=_changes(frame), label=frame["class"].map(str)))
    return forest(ax, rows[[*_ROW, *_INTERVAL]], f"Effect on the probability{shared}, with interval")


def effect_by_stage(
    result: Any, variable: Any = None, *, targets: Any = None, ax: Axes | None = None
) -> Axes:
    """A variable's effect split by stage, from a fit and the variable, or from ``decompose_effect``.

    ``targets`` chooses classes. Stages that cannot affect a class are left out. When the rows would
    not fit a page, the estimates of several targets are drawn as a heat map, without intervals,
    in which grey means not estimable. Several ``at`` values are drawn as by ``marginal_effects``.
    """
    frame = inputs.in_reading_order(
        inputs.summary_frame(result, "decompose_effect", variable), "target", result
    )
    total = frame["stage"] == "total"
    names = {**_stage_labels(frame[~total], result), "total": "Total"}
    frame = frame.assign(label=frame["stage"].map(names), total=total)
    frame = inputs.select(frame, "target", targets)
    frame, shared = inputs.scenarios(frame, ["variable", "level", "target", "stage"])
    changes, several = _changes(frame), frame["level"].nunique() > 1
    frame = frame.assign(
        group=[
            f"{target} ({change})" if several else str(target)
            for target, change in zip(frame["target"], changes, strict=True)
        ]
    )
    acts = frame["total"] | (frame[_INTERVAL] != 0).any(axis=1)
    acting = frame[acts.groupby([frame["group"], frame["label"]]).transform("any")]
    title = f"Effect of {frame['variable'].iloc[0] if several else changes[0]}{shared}"
    if len(acting) > _ROWS_ON_A_PAGE and frame["group"].nunique() > 1:
        return _heat_map(ax, _under_headings(frame), list(names.values()), title)
    rows = _by_scenario(acting)[[*_ROW, "total", *_INTERVAL]]
    return forest(ax, rows, f"{title}, with interval", bars=True)


def _by_scenario(rows: pd.DataFrame) -> pd.DataFrame:
    """The rows with each scenario as a ``series``, while there are colours enough."""
    if rows["scenario"].nunique() <= len(canvas.COLOURS):
        return rows.assign(series=rows["scenario"])
    return _under_headings(rows).assign(series="")


def _under_headings(rows: pd.DataFrame) -> pd.DataFrame:
    """The rows with their scenario in their ``group``'s name, and each group's scenarios next to each other."""
    rows = rows.iloc[np.argsort(pd.factorize(rows["group"])[0], kind="stable")]
    pairs = zip(rows["group"], rows["scenario"], strict=True)
    return rows.assign(group=[f"{group}, at {scenario}" if scenario else group for group, scenario in pairs])


def _stage_labels(frame: pd.DataFrame, result: Any) -> dict[Any, str]:
    """Numbered names. A table of only some stages can keep their numbers in a ``stage_number`` column."""
    if "stage_number" not in frame:
        return labels.stage_labels(frame["stage"], result)
    pairs = zip(frame["stage"], frame["stage_number"], strict=True)
    return {name: f"[{number:.0f}] {name}" for name, number in pairs}


def _changes(frame: pd.DataFrame) -> list[str]:
    """What each row's effect is of: a variable, or a level of one."""
    pairs = zip(frame["variable"], frame["level"], strict=True)
    return [str(variable) if pd.isna(level) else f"{variable} = {level}" for variable, level in pairs]


def _heat_map(ax: Axes | None, frame: pd.DataFrame, stages: list[str], title: str) -> Axes:
    groups = list(dict.fromkeys(frame["group"]))
    cells = (
        frame.set_index(["group", "label"])["estimate"]
        .unstack(fill_value=0)
        .reindex(groups, columns=stages, fill_value=0)
    )
    texts = labels.wrap_all(groups, 36)
    heights = labels.row_heights(texts)
    edges = np.concatenate([[0], np.cumsum(heights)])
    ax = canvas.prepare(ax, edges[-1], grid=None)
    values = np.ma.masked_invalid(cells.to_numpy(dtype=float))
    columns = np.arange(len(stages) + 1) - 0.5
    mesh = ax.pcolormesh(
        columns,
        edges,
        values,
        cmap=colormaps["RdBu"].with_extremes(bad=canvas.GREY),
        norm=CenteredNorm(),
        lw=0,
    )
    last = len(stages) - 1
    step = -(-last // 7)
    shown = range(0, last - step + 1, step)
    ax.set_xticks([*shown, last], [*(f"[{stage}]" for stage in shown), "Total"])
    ax.axvline(last - 0.5, color=canvas.GREY, linewidth=0.8)
    ax.set_yticks(edges[1:] - heights / 2, texts, **labels.LITERAL)
    ax.set_ylim(edges[-1], 0)
    labels.name_axes(ax, "Stage")
    scale = ax.figure.colorbar(mesh, cax=ax.inset_axes((1.03, 0.2, 0.03, 0.6)))
    scale.set_label(labels.wrap(title, 50, 2), **labels.LITERAL)
    scale.ax.tick_params(labelsize=canvas.FONT_SIZE)
    assert scale.solids is not None
    scale.solids.set(rasterized=False, edgecolor="face", linewidth=1)
    return fonts.add_fallbacks(ax)
