"""The class tree, annotated."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection

from covastats.errors import NotAvailableError, TooLargeError
from covastats.formatting import count, number
from covastats.plots import canvas, inputs, labels
from covastats.plots.forest import MAX_ROWS
from covastats.tree import Tree

_FACTS: dict[str, tuple[str, Callable[[float], str]]] = {
    "rows": ("n =", count),
    "weight": ("weight", number),
    "log_loss": ("log-loss", number),
    "regret": ("regret", number),
}
# A page holds no more rows of two lines.
_MOST_TALL_ROWS = 24


def tree(result: Any, *, ax: Axes | None = None) -> Axes:
    """The class tree, with each stage's rows (or weight) and loss if a result has them.

    Parameters
    ----------
    result : Tree, Results, Regret, Audit, Comparison or Search
        A tree, or a result that has one. A fit of OVA has none.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, on a new pyplot figure of the size that the plot needs.

    Returns
    -------
    matplotlib.axes.Axes
        The axes, with stage i marked ``[i]`` as in ``Tree.draw``.

    Examples
    --------
    >>> import covastats as cs
    >>> data = cs.datasets.anes96()
    >>> res = cs.COVA.from_formula("party ~ ideology + age", data, cs.datasets.anes96_tree()).fit()
    >>> print(cs.plots.tree(res).get_yticklabels()[1].get_text())
    [1] partisan
    n = 705, log-loss 0.442
    """
    shape = _tree_of(result)
    leaves = labels.wrap_all(shape.leaves, 32)
    notes = _notes(shape, result)
    pitch = labels.row_heights([*leaves, *notes], least=0.4 if len(leaves) < 9 else 0.24).max()
    ax = canvas.prepare(ax, pitch * len(leaves), grid=None)
    # Each gap between neighbouring leaves belongs to one node, so a node drawn in a gap of its own
    # has that line to itself for its note, however deep the tree.
    y = np.array([node.bounds[len(node.bounds) // 2] - 0.5 for node in shape.nodes])
    x = np.array([node.depth + 0.0 for node in shape.nodes])
    x = (x + 0.3) / (x.max() + 1.3) * 0.9 + 0.04
    edges = [
        [(x[stage], y[stage]), (x[stage], start), (1, start)]
        if child < 0
        else [(x[stage], y[stage]), (x[stage], y[child]), (x[child], y[child])]
        for stage, node in enumerate(shape.nodes)
        for start, child in zip(node.bounds, node.children, strict=False)
    ]
    ax.add_collection(LineCollection(edges, colors=canvas.colour(0), linewidths=1.1))
    ax.hlines(y, 0, x, color=canvas.GREY, linewidth=0.6, linestyle=":", zorder=0)
    ax.plot(x, y, "o", color=canvas.colour(0), markersize=5)
    for row, text in enumerate(leaves):
        ax.annotate(text, (1, row), (4, 0), textcoords="offset points", va="center", **labels.LITERAL)
    ax.set_yticks(y, notes, **labels.LITERAL)
    ax.set(xlim=(0, 1), ylim=(len(leaves) - 0.5, -0.5), xticks=[])
    ax.tick_params(length=0)
    ax.spines[:].set_visible(False)
    return labels.add_fallbacks(ax)


def _tree_of(result: Any) -> Tree:
    shape = (
        result
        if isinstance(result, Tree)
        else inputs.attribute(result, "tree", "a Tree or a result that has one")
    )
    if shape is None:
        raise NotAvailableError("A one-versus-all model has no tree. Draw its coefficients instead.")
    if len(shape.leaves) > MAX_ROWS:
        raise TooLargeError(
            f"The tree has {count(len(shape.leaves))} classes; a plot holds {MAX_ROWS}. Use print(tree) instead."
        )
    return shape


def _notes(shape: Tree, result: Any) -> list[str]:
    """For each stage its number, its name if it has one, and two facts about it."""
    table = result.stage_table() if hasattr(result, "stage_table") else getattr(result, "stages", None)
    facts = [name for name in _FACTS if isinstance(table, pd.DataFrame) and name in table]
    if "rows" in facts and "weight" in facts:
        facts.remove("weight")
    notes = []
    for stage, node in enumerate(shape.nodes):
        values = [(*_FACTS[name], table[name].iloc[stage]) for name in facts if table is not None]
        text = ", ".join(f"{label} {write(value)}" for label, write, value in values if pd.notna(value))
        head = f"[{stage}] "
        if node.name is not None and len(shape.leaves) > _MOST_TALL_ROWS:
            head = labels.wrap(head + node.name, 20, 1) + ": " * bool(text)
        elif node.name is not None:
            head = labels.wrap(head + node.name, 32, 2 if len(shape.nodes) < 16 else 1) + "\n"
        notes.append((head + text).strip())
    return notes
