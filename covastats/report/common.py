"""Sections, figures, tables and phrases that several reports share."""

import platform
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from importlib.metadata import version
from typing import Any

import numpy as np
import pandas as pd

from covastats import plots
from covastats.formatting import Format, count, in_words, p_value, percent, shared_format
from covastats.plots.forest import LABEL_WIDTH, two_errors
from covastats.report.content import Block, Export, Figure, Heading, Note, Paragraph, Table
from covastats.tree import Tree
from covastats.version import __version__

# What fits one page: rows of a figure, and leaves of a tree.
FIGURE_ROWS = 30
TREE_LEAVES = 40
TABLE_ROWS = 100
# Of every test and interval in a model's report.
ALPHA = 0.05
_ON_ONE_SCALE = ("estimate", "std_err", "conf_low", "conf_high")
_LINES_IN_A_PART = 18
_LONGEST_NAME_IN_PROSE = 80

CALIBRATION = (
    "Observed against predicted frequency of each two-way stage's first branch, and of every branch of a wider "
    "stage and its most probable one. Points on the diagonal are calibrated; hollow ones rest on fewer than ten rows."
)


@dataclass(frozen=True)
class Section:
    """A section's ``blocks``, and what it adds to the report's opening and closing."""

    blocks: Sequence[Block]
    findings: Sequence[str] = ()
    methods: Sequence[str] = ()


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


def grouped_table(
    data: pd.DataFrame | Export,
    shown: pd.DataFrame,
    caption: str,
    columns: Mapping[str, str],
    formats: Mapping[Any, Format] | None = None,
) -> Table:
    """The rows ``shown``, under the headings in their ``group`` column. All of ``data`` is exported.

    Columns with nothing in them, such as the p-values of a shrunken fit, are left out.
    """
    filled = {name: header for name, header in columns.items() if shown[name].notna().any()}
    usual: dict[Any, Format] = {"pvalue": p_value} if "pvalue" in filled else {}
    if scale := [name for name in _ON_ONE_SCALE if name in filled]:
        usual |= dict.fromkeys(scale, shared_format(shown[scale].to_numpy(dtype=float)))
    table = Table.from_frame(
        shown.reset_index(drop=True),
        caption,
        columns=filled,
        formats=usual | dict(formats or {}),
        max_rows=len(shown),
    )
    return replace(table, groups=list(shown["group"]), data=data)


def left_out(shown: int, total: int, things: str) -> str:
    """The sentence that ends a caption when only some rows are shown."""
    return (
        "" if shown == total else f" Of {count(total)} {things}, the {shown} that weigh most here are shown."
    )


def tree_section(result: Any, caption: str) -> list[Block]:
    """The drawing of a result's tree, if it fits a page."""
    leaves = len(result.tree.leaves)
    if leaves > TREE_LEAVES:
        return [Heading("Tree"), Note(f"With {count(leaves)} classes the tree is too large to draw here.")]
    return [Heading("Tree"), figure(plots.tree, result, caption)]


def shape(n_classes: int, n_stages: int) -> str:
    """The size of a model, such as "3 classes in 2 stages"."""
    return f"{count(n_classes, 'class', 'classes')} in {count(n_stages, 'stage')}"


def tree_shape(tree: Tree) -> str:
    """The same for a tree."""
    return shape(len(tree.leaves), len(tree.nodes))


def observations(nobs: float, n_clusters: int | None) -> str:
    """The size of a sample, such as "944 observations in 60 clusters"."""
    return count(nobs, "observation") + ("" if n_clusters is None else f" in {count(n_clusters, 'cluster')}")


def is_clear(difference: Any, std_err: Any, df: float = np.inf) -> Any:
    """Whether a difference, or each of several, is infinite or has a bar in the figures that misses zero."""
    bar = two_errors(difference, std_err, df)
    return np.isinf(bar["estimate"]) | (bar["conf_low"] > 0) | (bar["conf_high"] < 0)


def stage_list(positions: Iterable[int]) -> str:
    """Some stages by number, such as "[0] and [2]"."""
    return in_words([f"[{position}]" for position in positions])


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
    contributions = stages["contribution"].to_numpy()
    top, infinite = int(np.argmax(contributions)), int(np.isinf(contributions).sum())
    if infinite:
        others = f", and at {count(infinite - 1, 'other stage')}" if infinite > 1 else ""
        return [
            f"The {measure} is infinite because a branch that occurs was given probability 0 at "
            f"{stage_name(stages, top)}{others}."
        ]
    if len(contributions) == 1 or not contributions.sum() > 1e-12:
        return []
    share = percent(contributions[top] / contributions.sum(), 0)
    return [f"The largest share of it, {share}, arises at {stage_name(stages, top)}."]


def methods_section(paragraphs: Iterable[str], libraries: Iterable[str] = ("numpy", "pandas")) -> list[Block]:
    """How the numbers were made, and with which versions."""
    versions = ", ".join(f"{name} {version(name)}" for name in libraries)
    software = f"Written by covastats {__version__} on Python {platform.python_version()}, with {versions}."
    return [Heading("Methods"), *map(Paragraph, paragraphs), Paragraph(software)]
