"""Sections and phrases that several reports share."""

import platform
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import partial
from importlib.metadata import version
from typing import Any

import numpy as np
import pandas as pd

from covastats import plots
from covastats.formatting import Format, count, percent
from covastats.plots.forest import LABEL_WIDTH
from covastats.report.content import Block, Figure, Heading, Note, Paragraph, Table
from covastats.tree import Tree
from covastats.version import __version__

# What fits one page: rows of a figure, and leaves of a tree.
FIGURE_ROWS = 30
TREE_LEAVES = 40
TABLE_ROWS = 100
_LINES_IN_A_PART = 18
_LONGEST_NAME_IN_PROSE = 80

CALIBRATION = (
    "Observed against predicted frequency of each two-way stage's first branch, and of every branch of a wider "
    "stage and its most probable one. Points on the diagonal are calibrated; hollow ones rest on fewer than ten rows."
)


def figure(plot: Callable[..., object], result: Any, caption: str, **options: Any) -> Figure:
    """The figure of ``plot(result, **options)``."""
    return Figure.draw(partial(plot, result, **options), caption)


def figures(
    plot: Callable[..., Any], rows: pd.DataFrame, by: str, names: pd.Series, caption: str, *, one_scale: bool
) -> list[Figure]:
    """A plot of estimates, cut between the groups in column ``by`` into figures that share pages well.

    Rows take room as their ``names`` wrap. Groups that need not be on ``one_scale`` share a figure only if small.
    """
    heights = (names.map(str).str.len() // LABEL_WIDTH + 1).groupby(rows[by], sort=False).sum() + 1
    most = _LINES_IN_A_PART if one_scale else _LINES_IN_A_PART // 2
    batches: list[list[Any]] = []
    for group, height in heights.items():
        if not batches or heights.loc[batches[-1]].sum() + height > most:
            batches.append([])
        batches[-1].append(group)
    ends = rows[["estimate", "conf_low", "conf_high"]].to_numpy(dtype=float)

    def draw(batch: list[Any], ax: Any) -> None:
        plot(rows[rows[by].isin(batch)], ax=ax)
        if one_scale:
            ax.update_datalim([(end, 0) for end in ends[np.isfinite(ends)]], updatey=False)
            ax.autoscale_view(scaley=False)

    later = f"The figure before, continued on {'the same' if one_scale else 'another'} scale."
    return [Figure.draw(partial(draw, batch), later if i else caption) for i, batch in enumerate(batches)]


def largest(sizes: pd.Series, most: int) -> list[int]:
    """The positions of the ``most`` largest sizes, in their own order."""
    return sorted(np.argsort(-sizes.to_numpy(dtype=float), kind="stable")[:most].tolist())


def stage_figure(plot: Callable[..., object], result: Any, caption: str, sizes: pd.Series) -> Figure:
    """A plot by stage. If there are too many, it shows those of the largest ``sizes``, and says so."""
    stages = list(sizes.index[largest(sizes, FIGURE_ROWS)])
    return figure(plot, result, caption + left_out(len(stages), len(sizes), "stages"), stages=stages)


def stage_table(stages: pd.DataFrame, caption: str, columns: Mapping[str, str], sizes: pd.Series) -> Table:
    """Columns of a table by stage, with the stages numbered as in the figures and cut as by ``sizes``."""
    shown = largest(sizes, TABLE_ROWS)
    names = pd.Index([f"[{stage}] {stages.index[stage]}" for stage in shown], name="Stage")
    caption += left_out(len(shown), len(stages), "stages")
    return replace(
        Table.from_frame(stages.iloc[shown].set_axis(names), caption, columns=columns), data=stages
    )


def model_table(
    models: pd.DataFrame, caption: str, columns: Mapping[str, str], form: Format | None = None
) -> Table:
    """Columns of a table with a row for each model, all in one ``form`` if it is given."""
    formats = None if form is None else dict.fromkeys(columns, form)
    table = Table.from_frame(models.rename_axis("Model"), caption, columns=columns, formats=formats)
    return replace(table, data=models)


def left_out(shown: int, total: int, things: str) -> str:
    """The sentence that ends a caption when only some rows are shown."""
    return "" if shown == total else f" Of {total:,} {things}, the {shown} that weigh most here are shown."


def tree_section(result: Any, caption: str) -> list[Block]:
    """The drawing of a result's tree, if it fits a page."""
    leaves = len(result.tree.leaves)
    if leaves > TREE_LEAVES:
        return [Heading("Tree"), Note(f"With {leaves:,} classes the tree is too large to draw here.")]
    return [Heading("Tree"), figure(plots.tree, result, caption)]


def shape(tree: Tree) -> str:
    """The size of a tree, such as "3 classes in 2 stages"."""
    return f"{count(len(tree.leaves), 'class', 'classes')} in {count(len(tree.nodes), 'stage')}"


def stage_name(stages: pd.DataFrame, position: int) -> str:
    """The stage in a row of a table, as a sentence names it."""
    return stage_in_prose(position, stages.index[position])


def stage_in_prose(position: int, name: str) -> str:
    """A stage's number and name. A name that would swamp the sentence is left to the tree and the tables."""
    return f"stage [{position}]" + f", “{name}”" * fits_in_prose(name)


def fits_in_prose(name: str) -> bool:
    """Whether a name is short enough to stand in a sentence."""
    return len(name) <= _LONGEST_NAME_IN_PROSE


def largest_share(stages: pd.DataFrame, measure: str) -> list[str]:
    """The finding about where a regret or a log-loss arises, if there is one to make."""
    parts = stages["contribution"].to_numpy()
    top, infinite = int(np.argmax(parts)), int(np.isinf(parts).sum())
    if infinite:
        others = f", and at {count(infinite - 1, 'other stage')}" if infinite > 1 else ""
        return [
            f"The {measure} is infinite because a branch that occurs was given probability 0 at "
            f"{stage_name(stages, top)}{others}."
        ]
    if len(parts) == 1 or not parts.sum() > 1e-12:
        return []
    return [
        f"The largest share of it, {percent(parts[top] / parts.sum(), 0)}, arises at {stage_name(stages, top)}."
    ]


def methods_section(paragraphs: Iterable[str], libraries: Iterable[str] = ("numpy", "pandas")) -> list[Block]:
    """How the numbers were made, and with which versions."""
    versions = ", ".join(f"{name} {version(name)}" for name in libraries)
    software = f"Written by covastats {__version__} on Python {platform.python_version()}, with {versions}."
    return [Heading("Methods"), *map(Paragraph, paragraphs), Paragraph(software)]
