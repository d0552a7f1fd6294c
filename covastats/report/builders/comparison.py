"""The report of a comparison. It speaks of differences of held-out log-loss, never of regret."""

from dataclasses import replace
from typing import Any

import pandas as pd

from covastats import plots
from covastats.formatting import at_least, count, with_error
from covastats.report.builders import parts
from covastats.report.builders.dispatch import describe
from covastats.report.content import Block, Bullets, Document, Export, Heading, Note
from covastats.selection import Comparison

_COLUMNS = {
    "log_loss": "Log-loss",
    "std_err": "Standard error",
    "difference": "Difference from the best",
    "difference_std_err": "Its standard error",
}
_METHODS = [
    "The observations were dealt at random into folds, stratified by class, with any clusters kept whole. "
    "Every model was fitted without each fold, its formula's transforms and any searched tree included, and "
    "scored on that fold. Log-loss is the mean of minus the natural log of the probability given to the "
    "observed class. At each stage of the tree, a row loses minus the log of its branch's share of the "
    "stage's probability, so the stages' differences sum exactly to the whole, whatever the models' own trees.",
    "Differences are paired row by row, which makes their errors much smaller than those of the log-losses. "
    "The errors describe the sampling of the rows scored, with the fitted models held fixed. They leave out "
    "the variation between fits and the choice of the best, so a difference near two errors is weak evidence.",
]


@describe.register
def _comparison(result: Comparison) -> Document:
    table = result.table.sort_values("log_loss", kind="stable")
    totals = parts.model_table(table, "In nats for each observation, lowest first.", _COLUMNS, at_least(4))
    blocks: list[Block] = [
        Heading("Findings"),
        Bullets(_findings(result, table)),
        *map(Note, result.notes),
        Heading("Held-out log-loss"),
        replace(totals, data=result.table),
    ]
    if len(table) > 1:
        blocks.append(parts.figure(plots.comparison, result, "Each model's paired difference from the best."))
        blocks += _by_stage(result) if len(result.tree.nodes) > 1 else []
    if len(result.tree.nodes) > 1:
        # The document's tables by stage leave out the best model.
        blocks.append(Export(result.stages.copy))
    clusters = "" if result.n_clusters is None else f" in {count(result.n_clusters, 'cluster')}"
    subtitle = (
        f"{count(len(table), 'model')}; {result.cv} folds; {count(result.nobs, 'observation')}{clusters}"
    )
    return Document("Comparison of models", [*blocks, *parts.methods_section(_METHODS)], subtitle)


def _stages_of(result: Comparison, name: Any) -> pd.DataFrame:
    size = len(result.tree.nodes)
    start = list(result.table.index).index(name) * size
    return result.stages.iloc[start : start + size].set_index("stage")


def _findings(result: Comparison, table: pd.DataFrame) -> list[str]:
    best = with_error(table["log_loss"].iloc[0], table["std_err"].iloc[0])
    findings = [f"“{result.best}” has the lowest held-out log-loss, {best}."]
    rivals = table.iloc[1:]
    clear = (rivals["difference"] > 2 * rivals["difference_std_err"]) | (rivals["difference"] == float("inf"))
    if not clear.all():
        close = ", ".join(f"“{name}”" for name in rivals.index[~clear])
        findings.append(f"Within two standard errors of it, and so not clearly worse: {close}.")
    for name, row in rivals[clear].head(8).iterrows():
        finding = f"“{name}” loses more by {with_error(row['difference'], row['difference_std_err'])}."
        if len(stages := _stages_of(result, name)) > 1:
            finding += (
                f" The largest part arises at {parts.stage_name(stages, stages['difference'].argmax())}."
            )
        findings.append(finding)
    return findings


def _by_stage(result: Comparison) -> list[Block]:
    sizes = result.stages["difference"].abs().groupby(result.stages["stage"], sort=False).max()
    shown = list(sizes.index[parts.largest(sizes, max(parts.FIGURE_ROWS * 3 // 2 // len(result.table), 1))])
    caption = (
        "Each stage's part of the difference from the best model. Left of zero, the best model does worse."
    )
    columns = {
        "contribution": "Contribution",
        "difference": "Difference",
        "difference_std_err": "Standard error",
    }
    return [
        *parts.tree_section(result, "The tree by whose stages the differences are split."),
        Heading("Differences by stage"),
        parts.figure(
            plots.differences,
            result,
            caption + parts.left_out(len(shown), len(sizes), "stages"),
            stages=shown,
        ),
        *(
            parts.stage_table(
                _stages_of(result, name), f"“{name}” against “{result.best}”, in nats.", columns, sizes
            )
            for name in result.table.index
            if name != result.best
        ),
    ]
