"""Effects on the probability scale: changes, slopes, curves and a split by stage, and what they say in words."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from covastats import plots
from covastats.formatting import count, from_to, in_words, p_value, percentage
from covastats.inference.fit import Fit
from covastats.plots.inputs import in_reading_order
from covastats.report import common
from covastats.report.common import ALPHA, Section, grouped_table
from covastats.report.content import Block, Export, Note, Paragraph
from covastats.report.model.analysis import Analysis
from covastats.report.model.changes import (
    TIE_DECIMALS,
    EffectPlan,
    LargestEffect,
    largest_effects,
    plan_effects,
)
from covastats.report.model.coefficients import stage_numbers
from covastats.results.results import Results

_FIGURE_ROWS = 42
_TABLE_ROWS = 80
_CURVES = 2
_MOST_STAGES_SPLIT = 30
_MOST_CURVES_DRAWN = 12
_COLUMNS = {
    "class": "Class",
    "estimate": "Effect",
    "std_err": "Standard error",
    "conf_low": "95% from",
    "conf_high": "to",
    "pvalue": "p",
}
_METHODS = (
    "An effect sets one variable to a value in every row, through all the terms that use it, and averages the "
    "predicted probabilities. Numbers move from their lower to their upper quartile (over their whole range, if "
    "those are equal), so that variables in different units can be compared. Errors are by the delta method, "
    "with the rows taken as fixed. The findings quote each variable's largest changes (for a factor, between any "
    "two of the levels covered), which chance tends to exaggerate. An effect at a stage is among the rows that "
    "reach it. Effects describe association given the model's other variables, not cause."
)
_MOST_FINDINGS = 4


def export(results: Results) -> Export:
    """The marginal effects of every variable and level, on all the rows."""
    return Export(lambda: results.get_margeff().summary_frame())


def section(analysis: Analysis, pvalues: pd.Series) -> Section:
    """The effects of the variables that weigh most. ``pvalues`` are those of the terms' tests."""
    results, plan = analysis.results, plan_effects(analysis)
    largest = largest_effects(analysis, plan)
    if not largest:
        text = (
            "Every effect depends on a coefficient that cannot be estimated (see Diagnostics). Merge rare levels, "
            'use a ridge, or call get_margeff(nonestimable="zero") to take such coefficients as zero.'
        )
        return Section(
            [Note(text), export(results)],
            ["No effect on the probabilities can be estimated, because of aliasing."],
        )
    blocks = [
        Paragraph(_scope(analysis, plan)),
        *_change_figures(results, plan),
        _marginal_table(results, plan),
        *(_curve(results, plan, change) for change in largest[:_CURVES]),
        *(_split_by_stage(analysis, plan, largest[0]) if analysis.fit.structure.is_hierarchical else []),
    ]
    return Section(blocks, _findings(analysis, plan, largest, pvalues), [_METHODS])


def _scope(analysis: Analysis, plan: EffectPlan) -> str:
    text = "Effects are averaged over the rows of the fit."
    if plan.n_rows < analysis.n_rows:
        text = (
            f"Effects are averaged over {count(plan.n_rows, 'row')} drawn at random from "
            f"{count(analysis.n_rows)}, to keep the report quick."
        )
    if (n_covered := len(plan.variables)) < plan.n_variables:
        text += (
            f" Of {count(plan.n_variables)} variables, the {n_covered} that move the logits most are covered."
        )
    known = analysis.fit.encoder.variables
    if any(len(known[name].levels or ()) > len(each.candidates) for name, each in plan.variables.items()):
        text += " Of a factor with many levels, only the commonest are covered."
    return text + " Over all the classes, the effects of a variable sum to zero."


def _largest_rows(effects: pd.DataFrame, most: int) -> pd.DataFrame:
    """At most ``most`` rows: under each heading, the classes that move most."""
    sizes = effects["estimate"].abs().fillna(0)
    groups = sizes.groupby(effects["group"], sort=False).max().nlargest(most // 3).index
    rank = sizes.groupby(effects["group"]).rank(method="first", ascending=False)
    return effects[effects["group"].isin(groups) & (rank <= most // len(groups))]


def _left_out(shown: pd.DataFrame, effects: pd.DataFrame) -> str:
    if len(shown) == len(effects):
        return ""
    return f" Of {count(len(effects))} effects, {len(shown)} of the largest are shown."


def _effects(results: Results, plan: EffectPlan, changed: Iterable[str]) -> pd.DataFrame:
    """Changes for the variables ``changed`` and slopes for the others, each with a heading in ``group``."""
    between = {name: plan.variables[name].values for name in changed}
    table = results.get_margeff(variables=list(plan.variables), between=between, **plan.rows)
    effects = in_reading_order(table.summary_frame(), "class", results)
    headings = [
        f"{name}, for each unit" if level is None else f"{name} {_change_in_words(between[name][0], level)}"
        for name, level in zip(effects["variable"], effects["level"], strict=True)
    ]
    return effects.assign(group=headings)


def _change_figures(results: Results, plan: EffectPlan) -> Sequence[Block]:
    changes = _effects(results, plan, plan.variables)
    shown = _largest_rows(changes, _FIGURE_ROWS)
    caption = "The change in each class's probability as a variable moves, with 95% intervals where the fit has them."
    drawn = shown.assign(variable=shown["group"], level=None)
    caption += _left_out(shown, changes)
    return common.figures(plots.marginal_effects, drawn, "group", drawn["class"], caption, one_scale=True)


def _marginal_table(results: Results, plan: EffectPlan) -> Block:
    discrete = [name for name, each in plan.variables.items() if each.is_factor or len(each.grid) == 2]
    effects = _effects(results, plan, discrete)
    shown = _largest_rows(effects, _TABLE_ROWS)
    caption = (
        "Average marginal effects on each class's probability: the slope for a number, and the change for a "
        f"factor or a number with two values.{_left_out(shown, effects)}"
    )
    caption += " A dash marks what cannot be estimated." * bool(shown["estimate"].isna().any())
    return grouped_table(
        export(results), shown.assign(**{"class": shown["class"].map(str)}), caption, _COLUMNS
    )


def _most_moved(change: LargestEffect, most: int) -> list[Any]:
    """The classes that a variable moves most."""
    sizes = change.effects.set_index("class")["estimate"].abs()
    return list(sizes.index[common.largest(sizes, most)])


def _curve(results: Results, plan: EffectPlan, change: LargestEffect) -> Block:
    name, classes = change.variable, _most_moved(change, _MOST_CURVES_DRAWN)
    caption = f"Average probabilities with {name} set to each value in every row."
    caption += common.left_out(len(classes), len(results.classes), "classes")
    curve = results.get_curve(name, plan.variables[name].grid, **plan.rows)
    curve = in_reading_order(curve, "class", results)
    if plan.variables[name].is_factor:
        curve["value"] = curve["value"].map(str)
    return common.figure(plots.probabilities, curve, caption, classes=classes)


def _split_by_stage(analysis: Analysis, plan: EffectPlan, change: LargestEffect) -> Sequence[Block]:
    results, numbers = analysis.results, stage_numbers(analysis.fit)
    if len(numbers) > _MOST_STAGES_SPLIT:
        return [
            Note("With so many stages, an effect's split is too slow for a report. Call decompose_effect().")
        ]
    name, ends = change.variable, [change.start, change.stop]
    pieces = results.decompose_effect(name, between=ends, **plan.rows).summary_frame()
    title = f"{name} {_change_in_words(*ends)}"
    pieces = pieces.assign(variable=title, level=None, stage_number=pieces["stage"].map(numbers))
    pieces = pieces[(pieces["estimate"] != 0) | (pieces["stage"] == "total")]
    acting = pieces["target"].value_counts().max()
    classes = _most_moved(change, max(_FIGURE_ROWS // (acting + 1), 2))
    caption = f"The effect of {title}, split into the part that arises at each stage on the way to a class."
    caption += common.left_out(len(classes), len(results.classes), "classes")
    drawn = in_reading_order(pieces[pieces["target"].isin(classes)], "target", results)
    return common.figures(plots.effect_by_stage, drawn, "target", drawn["stage"], caption, one_scale=True)


# In words


def _change_in_words(first: Any, last: Any) -> str:
    """Such as "from 3 to 6"."""
    if isinstance(first, float) and isinstance(last, float):
        return from_to(first, last)
    return f"from “{first}” to “{last}”"


def _findings(
    analysis: Analysis, plan: EffectPlan, largest: list[LargestEffect], pvalues: pd.Series
) -> list[str]:
    """A finding for each of the first ``largest`` with a clear effect, then one for the other variables."""
    fit = analysis.fit
    by_name = {change.variable: change for change in largest}
    order = list(by_name)
    term_pvalue = {name: _pvalue(fit, name, pvalues) for name in order}
    unclear = [name for name in order if _is_unclear(by_name[name], term_pvalue[name])]
    clear = [name for name in order if name not in unclear]
    untested = [name for name in unclear if np.isnan([term_pvalue[name], by_name[name].least_pvalue]).all()]
    unclear = [name for name in unclear if name not in untested]
    findings = []
    for name in clear[:_MOST_FINDINGS]:
        change = by_name[name]
        quartiles = " (its quartiles)" * plan.variables[name].at_quartiles
        lead = f"“{name}” has the largest effect. As it" if name == order[0] != order[-1] else f"As “{name}”"
        text = f"{lead} goes {_change_in_words(change.start, change.stop)}{quartiles}, "
        text += _class_finding(change.effects)
        findings.append(text if change.on_stages is None else text + _stage_finding(fit, change.on_stages))
    if rest := clear[_MOST_FINDINGS:]:
        findings.append(f"Smaller effects were estimated for {in_words([f'“{name}”' for name in rest])}.")
    if unclear:
        names = [
            f"“{name}”" + ("" if np.isnan(term_pvalue[name]) else f" (p = {p_value(term_pvalue[name])})")
            for name in unclear
        ]
        findings.append(
            f"There is no clear evidence of an effect of {in_words(names)}, which does not show that there is none."
        )
    if untested:
        names = [f"“{name}”" for name in untested]
        findings.append(
            f"The effects of {in_words(names)} have no standard errors, so they could not be tested."
        )
    if clear:
        findings.append(
            "These effects are associations with the model's other variables held fixed, not causes."
        )
    return findings


def _pvalue(fit: Fit, name: str, pvalues: pd.Series) -> float:
    """The p-value of the one term that uses a variable; NaN if it has none, or several terms do."""
    encoder = fit.encoder
    columns = set(encoder.variables[name].columns)
    terms = [term for term, each in encoder.terms.items() if columns & set(each.columns)]
    return float(pvalues.get(terms[0], np.nan)) if len(terms) == 1 else np.nan


def _excludes_zero(effects: pd.DataFrame) -> pd.Series:
    return effects["conf_low"] * effects["conf_high"] > 0


def _is_unclear(change: LargestEffect, pvalue: float) -> bool:
    """By the term's test if there is one. Else by the clearest effect, allowing for how many there are."""
    if not np.isnan(pvalue):
        return pvalue >= ALPHA
    return not change.least_pvalue < ALPHA / change.n_comparisons


def _points(effect: pd.Series, unit: str = "points") -> str:
    """Such as "rises by 4.1 points (2.0 to 6.2)"."""
    sign = 1 if effect["estimate"] >= 0 else -1
    size, *limits = (sign * effect[name] for name in ("estimate", "conf_low", "conf_high"))
    text = f"{'rises' if sign > 0 else 'falls'} by {percentage(size)} {unit}"
    if np.isnan(limits).any():
        return text
    low, high = map(percentage, sorted(limits))
    return f"{text} ({'95% interval ' * (unit != 'points')}{low} to {high})"


def _class_finding(effects: pd.DataFrame) -> str:
    """The class that gains most and the one that loses most, the larger move first."""
    ends = effects.loc[list(dict.fromkeys([effects["estimate"].idxmax(), effects["estimate"].idxmin()]))]
    rows = (row for _, row in ends.iterrows())
    first, *second = sorted(rows, key=lambda row: -round(abs(row["estimate"]), TIE_DECIMALS))
    text = f"the probability of “{first['class']}” {_points(first, 'percentage points')}"
    if second and len(effects) > 2:
        text += f" and that of “{second[0]['class']}” {_points(second[0])}"
    return text + "."


def _stage_finding(fit: Fit, effects: pd.DataFrame) -> str:
    clear = effects[_excludes_zero(effects)]
    if clear.empty:
        return ""
    numbers = stage_numbers(fit)
    top = clear.loc[clear["statistic"].abs().idxmax()]
    text = f" It acts most clearly at {common.stage_in_prose(numbers[top['stage']], top['stage'])}"
    text += f", where {top['class']} {_points(top)}" * common.fits_in_prose(str(top["class"]))
    others = [numbers[stage] for stage in clear["stage"].unique() if stage != top["stage"]]
    return text + (f"; also at {common.stage_list(others)}." if others else ".")
