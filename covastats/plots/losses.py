"""Plots of regret and log-loss. Error bars reach two standard errors each way."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from covastats.errors import CovastatsError, NotAvailableError
from covastats.formatting import as_typed, count
from covastats.plots import canvas, fonts, inputs, labels
from covastats.plots.forest import forest, two_errors

_SPLIT = "the result of regret() or audit()"


def decomposition(results: Any, *, stages: Any = None, ax: Axes | None = None) -> Axes:
    """Each stage's contribution to a regret or to an audit's log-loss.

    A dict of results on one tree, or a population's regrets of several models, puts them side by side.
    ``stages`` chooses rows, by name or position.
    """
    several = results if hasattr(results, "stages") else getattr(results, "models", results)
    named = several if isinstance(several, Mapping) else {"": results}
    tables = {name: inputs.table(result, "stages", "weight", _SPLIT) for name, result in named.items()}
    kinds = {(_measure(table), tuple(table.index)) for table in tables.values()}
    if len(kinds) != 1:
        raise CovastatsError("Results drawn side by side must be all regrets or all audits, on one tree.")
    rows = pd.concat(
        _stage_rows(table.index, table["contribution"], table["std_err"], stages, str(name))
        for name, table in tables.items()
    )
    return forest(ax, rows, f"Contribution to {kinds.pop()[0]} (nats, ± 2 s.e.)", bars=True)


def differences(result: Any, *, stages: Any = None, ax: Axes | None = None) -> Axes:
    """Log-loss by stage, less that of an audit's baseline or of a comparison's best model."""
    table = inputs.table(result, "stages", "difference", "a comparison, or an audit with a baseline")
    if "model" in table:
        names, series, reference = table["stage"], table["model"].map(str), "the best model's"
    else:
        names, series, reference = table.index, "", "the baseline's"
    rows = _stage_rows(names, table["difference"], table["difference_std_err"], stages, series)
    return forest(ax, rows, f"Log-loss minus {reference} (nats, ± 2 s.e.)")


def stage_weights(result: Any, *, stages: Any = None, ax: Axes | None = None) -> Axes:
    """Weight against conditional regret (or an audit's log-loss): a bar's area is its contribution."""
    table = inputs.table(result, "stages", "weight", _SPLIT)
    measure, names = _measure(table), labels.stage_labels(table.index)
    table = inputs.select(table.assign(stage=table.index), "stage", stages, among=names)
    weight = table["weight"].to_numpy(dtype=float)
    loss = table[measure.replace("-", "_")].to_numpy(dtype=float)
    lines = 1 if len(table) > 16 else 2
    texts = [
        labels.wrap(names[name], 42, lines) + (" (infinite)" if value == np.inf else "")
        for name, value in zip(table.index, loss, strict=True)
    ]
    height = float(
        np.clip(1.5 * labels.row_heights(texts).sum(), 2.0, max(canvas.PAGE_HEIGHT, 0.2 * len(texts)))
    )
    ax = canvas.prepare(ax, height, grid="x")
    centres, reach = np.cumsum(weight) - weight / 2, weight.sum() or 1.0
    shades = [canvas.COLOURS[5 * (row % 2)] for row in range(len(table))]
    ax.barh(centres, np.where(np.isfinite(loss), loss, 0), weight, color=shades, alpha=0.6, linewidth=0)
    ax.set_ylim(reach, 0)
    ax.locator_params(nbins=5)
    across = ax.get_yaxis_transform()
    ax.hlines(centres, 0, 1, transform=across, colors=shades, linewidth=0.6, linestyle=":", zorder=0)
    labels.label_right(ax, texts, 1 - centres / reach, shades, height)
    labels.name_axes(ax, f"Conditional {measure} (nats)", "Weight, stacked")
    return fonts.add_fallbacks(ax)


def ova_bound(result: Any, *, classes: Any = None, ax: Axes | None = None) -> Axes:
    """The binary regrets of one-versus-all, their sum, and the regret that the sum bounds."""
    binary = inputs.table(result, "binary", "regret", "a bound on one-versus-all regret")
    binary = inputs.select(binary.assign(**{"class": binary.index}), "class", classes)
    parts = {"group": "Each class against the rest", "label": binary.index.map(str), "total": False}
    totals = {
        "group": "All classes",
        "label": ["Bound: sum of binary regrets", "Regret of OVA"],
        "total": True,
    }
    rows = [
        pd.DataFrame(parts | two_errors(binary["regret"], binary["std_err"])),
        pd.DataFrame(
            totals | two_errors([result.bound, result.regret], [result.bound_std_err, result.regret_std_err])
        ),
    ]
    return forest(ax, pd.concat(rows), "Regret (nats, ± 2 s.e.)", bars=True)


def comparison(result: Any, *, ax: Axes | None = None) -> Axes:
    """Each model's held-out log-loss less the best model's, with the error of that paired difference.

    A population's regrets of several models are drawn against the first of them.
    """
    table = inputs.table(result, "table", "difference", "the result of compare()")
    rows = {"label": table.index.map(str)} | two_errors(table["difference"], table["difference_std_err"])
    gap = "Regret minus the first model's" if "regret" in table else "Log-loss minus the best model's"
    return forest(ax, pd.DataFrame(rows), f"{gap} (nats, ± 2 s.e.)")


def convergence(result: Any, *, ax: Axes | None = None) -> Axes:
    """A Monte-Carlo estimate against the number of draws, in a band of two standard errors."""
    trace = inputs.part(result, "trace", "a Monte-Carlo estimate")
    if trace is None:
        raise NotAvailableError("This result was not estimated by Monte Carlo, so it has no trace to draw.")
    draws, band = trace["draws"].to_numpy(), two_errors(trace["estimate"], trace["std_err"])
    ax = canvas.prepare(ax, 2.2, grid="y")
    ax.fill_between(
        draws, band["conf_low"], band["conf_high"], color=canvas.colour(0), alpha=0.2, linewidth=0
    )
    ax.plot(draws, band["estimate"], color=canvas.colour(0), marker="o", markersize=2.5, linewidth=1.3)
    if np.isfinite(band["estimate"][-1]):
        ax.axhline(band["estimate"][-1], color=canvas.GREY, linewidth=0.8, linestyle="--")
    ax.set_xscale("log")
    ax.minorticks_off()
    if draws[-1] < 100 * draws[0]:
        # Too short a range to hold two powers of ten.
        ax.set_xticks(np.unique([float(as_typed(tick, 1)) for tick in np.geomspace(draws[0], draws[-1], 4)]))
    ax.xaxis.set_major_formatter(lambda tick, _: count(tick))
    labels.name_axes(ax, "Draws", "Estimate (nats, ± 2 s.e.)")
    return ax


def _measure(stages: pd.DataFrame) -> str:
    """Regret needs the true probabilities, so an audit's numbers must not carry its name."""
    return "regret" if "regret" in stages else "log-loss"


def _stage_rows(names: Any, estimate: Any, std_err: Any, stages: Any, series: Any) -> pd.DataFrame:
    numbered = labels.stage_labels(names)
    rows = pd.DataFrame({"stage": list(names), **two_errors(estimate, std_err)})
    rows = rows.assign(label=rows["stage"].map(numbered), series=np.broadcast_to(series, len(rows)))
    return inputs.select(rows, "stage", stages, among=numbered)
