"""Effects on the probability scale: a table of changes, curves and a split by stage, and what they say in words."""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from covastats import plots
from covastats.errors import NotAvailableError, TooLargeError
from covastats.formatting import MISSING, count, in_words, rounded
from covastats.journal.cells import decimals_for
from covastats.journal.effects import target_headings
from covastats.journal.table import table
from covastats.report import common
from covastats.report.common import ALPHA
from covastats.report.content import Block, Note, Paragraph
from covastats.report.model.analysis import Analysis, Section
from covastats.report.model.changes import (
    TIE_DECIMALS,
    EffectPlan,
    LargestEffect,
    largest_effects,
    plan_effects,
)
from covastats.report.model.coefficients import slope_findings
from covastats.report.model.significance import variable_pvalues

_MOST_FINDINGS = 3
_MOST_CLASSES = 7
_MOST_STAGES_SPLIT = 30
_SPLIT_ROWS = 24
_APPENDIX_ROWS = 100
_COLUMNS = {
    "class": "Class",
    "estimate": "Effect",
    "std_err": "Standard error",
    "df": "df",
    "conf_low": "95% from",
    "conf_high": "to",
    "pvalue": "p",
}
_METHODS = (
    "An effect sets one variable to a value in every row, through all the terms that use it, and averages the "
    "predicted probabilities. Numbers move from their lower to their upper quartile, or over their whole range if "
    "those are equal. Any errors are by the delta method, with the rows taken as fixed. The findings quote each "
    "variable's largest changes, between any two levels of a factor, which chance tends to exaggerate."
)
_ALIASED = (
    "Every effect depends on a coefficient that cannot be estimated (aliasing). Merge rare levels, use a ridge, or "
    'call get_margeff(nonestimable="zero") to take such coefficients as zero.'
)


def section(analysis: Analysis) -> Section:
    """The effects of any exposure, or of the variables that weigh most. Without them, slopes give the findings."""
    try:
        plan = plan_effects(analysis)
        if not (largest := largest_effects(analysis, plan)):
            raise NotAvailableError(_ALIASED)
    except (NotAvailableError, TooLargeError) as reason:
        return Section([Note(str(reason))], slope_findings(analysis))
    top, is_hierarchical = largest[0], analysis.fit.structure.is_hierarchical
    blocks = [
        Paragraph(_scope(analysis, plan)),
        _changes(analysis, plan, largest),
        _curve(analysis, plan, top),
    ]
    findings = _findings(analysis, plan, largest)
    appendix = {"Marginal effects": partial(_marginal_effects, analysis, plan)}
    if is_hierarchical and len(analysis.fit.stages) <= _MOST_STAGES_SPLIT:
        blocks.append(_curve(analysis, plan, top, of="stage"))
        if analysis.exposure is None:
            appendix["An effect by stage"] = partial(_split_by_stage, analysis, plan, top)
        else:
            blocks += _split_by_stage(analysis, plan, top)
    if analysis.exposure is not None and is_hierarchical:
        findings += _stage_findings(analysis, plan, top)
    return Section(blocks, findings, [_METHODS], appendix)


def _scope(analysis: Analysis, plan: EffectPlan) -> str:
    text = "Effects are averaged over the rows of the fit."
    if plan.n_rows < analysis.n_rows:
        text = (
            f"Effects are averaged over {count(plan.n_rows, 'row')} drawn at random from "
            f"{count(analysis.n_rows)}, to keep the report quick."
        )
    if scale := analysis.fitted.predictive.scale:
        text += f" All probabilities are {scale}."
    if (n_covered := len(plan.variables)) < plan.n_variables:
        text += (
            f" Of {count(plan.n_variables)} variables, the {n_covered} that move the logits most are covered."
        )
    known = analysis.fit.encoder.variables
    if any(len(known[name].levels or ()) > len(each.candidates) for name, each in plan.variables.items()):
        text += " Of a factor with many levels, only the commonest are covered."
    return f"{text} They are associations with the model's other variables held fixed, not causes."


def _scale(analysis: Analysis) -> str:
    """With random intercepts, the sentence that ends a table's caption."""
    scale = analysis.fitted.predictive.scale
    return f" They are {scale}." if scale else ""


def _most_moved(changes: Iterable[LargestEffect], most: int) -> list[Any]:
    """The classes that some variables move most."""
    effects = pd.concat([change.effects for change in changes])
    sizes = effects["estimate"].abs().groupby(effects["class"], sort=False).max()
    return list(sizes.index[common.largest(sizes, most)])


def _changes(analysis: Analysis, plan: EffectPlan, largest: list[LargestEffect]) -> Block:
    between = {name: variable.values for name, variable in plan.variables.items()}
    effects = analysis.results.get_margeff(variables=list(between), between=between, **plan.rows)
    classes = _most_moved(largest, _MOST_CLASSES)
    caption = "The change in each class's probability as a variable moves, in percentage points"
    caption += "." if analysis.fit.basis else ", with 95% intervals."
    caption += _scale(analysis) + common.left_out(len(classes), len(analysis.fit.classes), "classes")
    found = table(effects, labels=analysis.given_labels, classes=classes, title=caption)
    # The table of odds ratios has the notes on the errors.
    return replace(found, notes=[note for note in found.notes if note.startswith(MISSING)])


def _in_words(analysis: Analysis, frame: pd.DataFrame, target: str) -> pd.DataFrame:
    """Effects or a curve with their variables and targets as the tables name them, and in the same order."""
    headings = target_headings(analysis.fit, analysis.labels, frame, target)
    places = {key: place for place, key in enumerate(headings)}
    frame = frame.iloc[np.argsort([places[key] for key in frame[target]], kind="stable")]
    words = {target: [headings[key] for key in frame[target]]}
    return frame.assign(variable=frame["variable"].map(analysis.labels.variable), **words)


def _curve(analysis: Analysis, plan: EffectPlan, change: LargestEffect, of: Any = "class") -> Block:
    name, variable = change.variable, plan.variables[change.variable]
    curve = analysis.results.get_curve(name, variable.grid, of=of, **plan.rows)
    ranges = curve.groupby("class", sort=False)["estimate"].agg(np.ptp).fillna(0)
    curve = curve[curve["class"].isin(ranges.index[common.largest(ranges, _MOST_CLASSES)])]
    what = "class" if of == "class" else "first-named branch, among those who reach its stage,"
    caption = (
        f"The average probability of each {what} with {analysis.labels.variable(name)} set to each value."
    )
    caption += common.left_out(curve["class"].nunique(), len(ranges), "curves")
    if (curve["estimate"].notna() & curve["conf_low"].isna()).any() and not analysis.fit.basis:
        caption += (
            " A band has gaps where one cluster or PSU decides the variance, which then cannot be estimated."
        )
    if variable.is_factor:
        curve = curve.assign(value=[analysis.labels.level(name, level) for level in curve["value"]])
    return common.figure(plots.probabilities, _in_words(analysis, curve, "class"), caption)


def _split_by_stage(analysis: Analysis, plan: EffectPlan, change: LargestEffect) -> list[Block]:
    stages = {stage.name: place for place, stage in enumerate(analysis.fit.stages)}
    pieces = analysis.results.decompose_effect(
        change.variable, between=[change.start, change.stop], **plan.rows
    )
    frame = pieces.summary_frame()
    frame = frame[(frame["estimate"] != 0) | (frame["stage"] == "total")]
    classes = _most_moved([change], max(_SPLIT_ROWS // (frame["target"].value_counts().max() + 1), 1))
    frame = _in_words(analysis, frame[frame["target"].isin(classes)], "target")
    title = f"{analysis.labels.variable(change.variable)} {_from_to(analysis, change)}"
    names = {name: analysis.stage_label(place) for name, place in stages.items()} | {"total": "total"}
    frame = frame.assign(
        variable=title, level=None, stage_number=frame["stage"].map(stages), stage=frame["stage"].map(names)
    )
    caption = f"The effect of {title}, split into the part that arises at each stage on the way to a class."
    caption += common.left_out(len(classes), len(analysis.fit.classes), "classes")
    return [common.figure(plots.effect_by_stage, frame, caption)]


def _marginal_effects(analysis: Analysis, plan: EffectPlan) -> list[Block]:
    between = {
        name: each.values for name, each in plan.variables.items() if each.is_factor or len(each.grid) == 2
    }
    frame = analysis.results.get_margeff(
        variables=list(plan.variables), between=between, **plan.rows
    ).summary_frame()
    labels = analysis.labels
    frame["group"] = [
        f"{labels.variable(name)}, "
        + ("for each unit" if level is None else labels.change(name, between[name][0], level))
        for name, level in zip(frame["variable"], frame["level"], strict=True)
    ]
    shown = frame.iloc[common.largest(frame["statistic"].abs().fillna(0), _APPENDIX_ROWS)]
    caption = "Average marginal effects on each class's probability."
    caption += _scale(analysis) + common.left_out(len(shown), len(frame), "effects")
    caption += " A dash marks what cannot be estimated." * bool(shown["std_err"].isna().any())
    return [
        common.grouped_table(
            shown.assign(**{"class": shown["class"].map(analysis.class_label)}), caption, _COLUMNS
        )
    ]


# In words


def _from_to(analysis: Analysis, change: LargestEffect) -> str:
    return analysis.labels.change(change.variable, change.start, change.stop)


def _findings(analysis: Analysis, plan: EffectPlan, largest: list[LargestEffect]) -> list[str]:
    """A finding for each of the first ``largest`` with a clear effect, then one for the other variables."""
    pvalues = variable_pvalues(analysis)
    evidence = {change.variable: _pvalue(change, pvalues) for change in largest}
    clear = [change for change in largest if evidence[change.variable] < ALPHA]
    quoted = clear[:_MOST_FINDINGS] if analysis.exposure is None else largest
    if analysis.fit.basis:  # none can be clear without errors, so size alone decides
        quoted = largest[:_MOST_FINDINGS]
    findings = []
    for change in quoted:
        name = analysis.labels.variable(change.variable)
        quartiles = " (its quartiles)" * plan.variables[change.variable].at_quartiles
        lead = (
            f"“{name}” has the largest effect. As it"
            if change is largest[0] is not largest[-1]
            else f"As “{name}”"
        )
        findings.append(
            f"{lead} goes {_from_to(analysis, change)}{quartiles}, {_class_finding(analysis, change.effects)}"
        )
    others = {
        "Smaller effects were found for {}.": [change.variable for change in clear[_MOST_FINDINGS:]],
        "There is no clear evidence of an effect of {}, which does not show that there is none.": [
            name for name, pvalue in evidence.items() if pvalue >= ALPHA
        ],
        "The effects of {} have no standard errors, so they could not be tested.": [
            name for name, pvalue in evidence.items() if np.isnan(pvalue)
        ],
    }
    texts = [
        text.format(in_words([f"“{analysis.labels.variable(name)}”" for name in names]))
        for text, names in others.items()
        if names
    ]
    return findings + [" ".join(texts)] * bool(texts)


def _pvalue(change: LargestEffect, pvalues: pd.Series) -> float:
    """By the variable's test if there is one. Else by its clearest effect, allowing for how many there are."""
    pvalue = pvalues.get(change.variable, np.nan)
    return change.least_pvalue * change.n_comparisons if np.isnan(pvalue) else float(pvalue)


def _points(effect: pd.Series, unit: str = "points") -> str:
    """Such as "rises by 4.1 points (2.0 to 6.2)"."""
    sign = 1 if effect["estimate"] >= 0 else -1
    size, *limits = (sign * effect[name] for name in ("estimate", "conf_low", "conf_high"))
    decimals = decimals_for(100 * (abs(limits[1] - limits[0]) if np.isfinite(limits).all() else size), 1)
    text = f"{'rises' if sign > 0 else 'falls'} by {rounded(100 * size, decimals)} {unit}"
    if np.isnan(limits).any():
        return text
    low, high = (rounded(100 * limit, decimals) for limit in sorted(limits))
    return f"{text} ({'95% interval ' * (unit != 'points')}{low} to {high})"


def _class_finding(analysis: Analysis, effects: pd.DataFrame) -> str:
    """The class that gains most and the one that loses most, the larger move first."""
    ends = effects.loc[list(dict.fromkeys([effects["estimate"].idxmax(), effects["estimate"].idxmin()]))]
    rows = (row for _, row in ends.iterrows())
    first, *second = sorted(rows, key=lambda row: -round(abs(row["estimate"]), TIE_DECIMALS))
    text = (
        f"the probability of “{analysis.class_label(first['class'])}” {_points(first, 'percentage points')}"
    )
    if second and len(effects) > 2:
        text += f" and that of “{analysis.class_label(second[0]['class'])}” {_points(second[0])}"
    return text + "."


def _stage_findings(analysis: Analysis, plan: EffectPlan, change: LargestEffect) -> list[str]:
    """The stages at which that change acts most clearly."""
    between = {change.variable: [change.start, change.stop]}
    effects = analysis.results.get_margeff(
        variables=change.variable, between=between, of="stage", **plan.rows
    )
    frame = _in_words(analysis, effects.summary_frame(), "class")
    clear = frame[frame["conf_low"] * frame["conf_high"] > 0]
    clearest = clear.iloc[common.largest(clear["statistic"].abs(), _MOST_FINDINGS)]
    texts = [f"in “{row['class']}” {_points(row)}" for _, row in clearest.iterrows()]
    if not texts:
        return []
    return [f"Among those who reach each stage, the probability of the first-named branch {in_words(texts)}."]
