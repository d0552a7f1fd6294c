"""How well a model predicts rows that it has not seen, stage by stage."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from covastats import plots
from covastats.formatting import at_least, count, number, percent, with_error
from covastats.report.builders import parts
from covastats.report.builders.model.section import Section, in_words
from covastats.report.builders.model.validation import Validation, describe_tree, validate, validate_in_full
from covastats.report.content import Block, Export, Note, Paragraph, Table
from covastats.results.results import Results, fitted_of

_MOST_PANELS = 12
_METHODS = (
    "Log-loss is the mean of minus the natural log of the probability given to the observed class; its unit "
    "is the nat, and it splits exactly into the stages' contributions. Held-out figures come from {folds} "
    "folds, stratified by class, with any clusters kept whole. Each model was refitted without each fold, with "
    "this fit's options. Differences are paired by row, and called clear beyond two standard errors. Those "
    "errors describe the sampling of the rows scored, and leave out the variation between fits."
)


@dataclass(frozen=True)
class _InFull:
    """The section's tables without the report's short cuts. One cross-validation serves both."""

    results: Results

    @cached_property
    def _found(self) -> Validation:
        return validate_in_full(self.results)

    def totals(self) -> pd.DataFrame:
        return self._found.comparison.table

    def stages(self) -> pd.DataFrame:
        return self._found.audit.stages


def exports(results: Results) -> list[Export]:
    """The table of the models and, with more than two classes, that of the stages."""
    in_full = _InFull(results)
    return [Export(in_full.totals), *([Export(in_full.stages)] if len(results.classes) > 2 else [])]


def in_sample(results: Results) -> list[str]:
    """The finding about prediction when no rows can be held out."""
    weight = fitted_of(results).fit.totals.weight.sum()
    return [
        f"On the rows it was fitted to, the model's log-loss is {number(-results.llf / weight)} nats, against "
        f"{number(-results.llnull / weight)} for the class frequencies alone. That flatters it: this report has "
        "no held-out figure."
    ]


def section(results: Results) -> Section:
    """The held-out loss of the model and its rival."""
    found = validate(results)
    blocks: list[Block] = [*map(Note, [" ".join(found.notes)] if found.notes else []), _totals(found)]
    if found.audit.tree.stage_names != tuple(stage.name for stage in fitted_of(results).fit.stages):
        text = (
            f"This model has no class tree of its own, but any classifier's loss splits exactly on any tree. "
            f"Stages in this section are those of {describe_tree(found.audit.tree)} in class order."
        )
        blocks.insert(0, Paragraph(text))
    if len(found.audit.stages) > 1:
        blocks += _by_stage(found, fitted_of(results).fit.kind)
    rows = found.audit.stages["rows"]
    shown = list(rows.index[parts.largest(rows, _MOST_PANELS)])
    caption = (
        f"Calibration on held-out rows. {parts.CALIBRATION}{parts.left_out(len(shown), len(rows), 'stages')}"
    )
    blocks.append(parts.figure(plots.calibration, found.audit, caption, stages=shown))
    if found.is_sample or found.holds_tree:
        complete = iter(exports(results))
        blocks = [replace(each, data=next(complete)) if isinstance(each, Table) else each for each in blocks]
    findings = [_skill(found), *_where(found), *_against_rival(found)]
    return Section(blocks, findings, [_METHODS.format(folds=found.comparison.cv)])


def _totals(found: Validation) -> Table:
    columns = {"log_loss": "Log-loss", "std_err": "Standard error"}
    if found.rival is not None:
        columns |= {"difference": "Difference from the best", "difference_std_err": "Its standard error"}
    caption = "Held-out log-loss, in nats for each observation. Lower is better."
    return parts.model_table(found.comparison.table, caption, columns, at_least(4))


def _by_stage(found: Validation, name: str) -> list[Block]:
    audit, stages = found.audit, found.audit.stages
    sizes, caption = stages["contribution"], "Each stage's contribution to the model's held-out log-loss."
    blocks: list[Block] = [parts.stage_figure(plots.decomposition, audit, caption, sizes)]
    columns = {"log_loss": "Log-loss", "information_gain": "Gain", "contribution": "Contribution"}
    caption = (
        "Held-out log-loss by stage, in nats. The log-loss, and its gain over the branch frequencies, are on the "
        "rows that reach the stage; contributions are weighted by their share, and sum to the whole."
    )
    if found.rival is not None:
        columns |= {"difference": f"Minus {found.rival}", "difference_std_err": "Its standard error"}
        gaps = (
            f"Each contribution minus that of the baseline, {found.rival}. Left of zero, {name} does better."
        )
        blocks.append(parts.stage_figure(plots.differences, audit, gaps, stages["difference"].abs()))
    # A table can break across pages, so between two tall figures it fills what the first leaves.
    return [blocks[0], parts.stage_table(stages, caption, columns, sizes), *blocks[1:]]


def _skill(found: Validation) -> str:
    audit = found.audit
    where = "On held-out rows" + f" of a sample of {count(audit.nobs, 'observation')}" * found.is_sample
    if math.isinf(audit.total):
        return f"{where}, the log-loss is infinite: the model gave probability 0 to a class that occurred."
    gain = float((audit.stages["weight"] * audit.stages["information_gain"]).sum())
    null = audit.total + gain
    verdict = f"{percent(gain / null)} below" if gain > 0.0005 * null else "no better than"
    text = (
        f"{where}, the model's log-loss is {with_error(audit.total, audit.std_err)}, {verdict} the "
        f"{number(null, 4)} of the class frequencies alone."
    )
    text += " These rows chose the tree, so that flatters it." * found.holds_tree
    if found.accuracy is None or found.majority is None:
        return text
    return (
        f"{text} Its most probable class is right for {percent(found.accuracy)} of observations; always guessing the "
        f"commonest class is right for {percent(found.majority)}."
    )


def _where(found: Validation) -> list[str]:
    stages = found.audit.stages
    removed = (stages["information_gain"] / (stages["information_gain"] + stages["log_loss"])).to_numpy()
    gains = (stages["weight"] * stages["information_gain"]).to_numpy()
    if len(stages) == 1 or not np.isfinite(found.audit.total) or not np.nansum(gains) > 0:
        return []
    best, costliest = int(np.nanargmax(gains)), int(np.argmax(stages["contribution"]))
    share = stages["contribution"].iloc[costliest] / found.audit.total
    text = (
        f"The predictors help most at {parts.stage_name(stages, best)}, where they remove "
        f"{percent(removed[best], 0)} of the loss. Of the loss that remains, the largest share, "
        f"{percent(share, 0)}, arises "
        f"{'there too' if costliest == best else f'at {parts.stage_name(stages, costliest)}'}."
    )
    if idle := [f"[{stage}]" for stage in np.flatnonzero(gains <= 0)]:
        text += f" At stage{'s' * (len(idle) > 1)} {in_words(idle)} they do no better than the branch frequencies."
    return [text]


def _against_rival(found: Validation) -> list[str]:
    gap, error, stages = found.audit.difference, found.audit.difference_std_err, found.audit.stages
    if gap is None or error is None or not math.isfinite(gap):
        return []
    rival = found.rival
    if abs(gap) < 1e-8:
        return [f"It predicts just as {rival} does."]
    side = f"its held-out log-loss is {'lower' if gap < 0 else 'higher'} by {with_error(abs(gap), error)}"
    if not abs(gap) > 2 * error:
        return [f"It is not clearly better or worse than {rival}: {side}."]
    top = parts.stage_name(stages, int(np.nanargmax(np.sign(gap) * stages["difference"])))
    return [f"It predicts {'better' if gap < 0 else 'worse'} than {rival}: {side}, most of all at {top}."]
