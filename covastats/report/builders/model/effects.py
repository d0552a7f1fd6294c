"""Effects on the probability scale: changes, slopes, curves and a split by stage."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import pandas as pd

from covastats import plots
from covastats.plots.inputs import in_reading_order
from covastats.report.builders import parts
from covastats.report.builders.model import budget
from covastats.report.builders.model.contrasts import Contrasts, choose
from covastats.report.builders.model.findings import change_in_words, variable_findings
from covastats.report.builders.model.headlines import Headline, headlines
from covastats.report.builders.model.section import Section, grouped_table
from covastats.report.content import Block, Export, Note, Paragraph
from covastats.results.results import Results, fitted_of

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


def export(results: Results) -> Export:
    """The marginal effects of every variable and level, on all the rows."""
    return Export(partial(_all_effects, results))


def _all_effects(results: Results) -> pd.DataFrame:
    return results.get_margeff().summary_frame()


def section(results: Results, pvalues: pd.Series) -> Section:
    """The effects of the variables that weigh most. ``pvalues`` are those of the terms' tests."""
    chosen = choose(results)
    options: dict[str, Any] = {"variables": list(chosen.values), "between": chosen.values, **chosen.rows}
    changes = in_reading_order(results.get_margeff(**options).summary_frame(), "class", results)
    largest = headlines(results, chosen)
    if not largest:
        text = (
            "Every effect depends on a coefficient that cannot be estimated (see Diagnostics). Merge rare levels, "
            'use a ridge, or call get_margeff(nonestimable="zero") to take such coefficients as zero.'
        )
        return Section(
            [Note(text), export(results)],
            ["No effect on the probabilities can be estimated, because of aliasing."],
        )
    has_stages = largest[0].on_stages is not None
    blocks = [
        Paragraph(_scope(results, chosen)),
        *_change_figures(chosen, changes),
        _marginal_table(results, chosen),
        *(_curve(results, chosen, headline) for headline in largest[:_CURVES]),
        *(_split(results, chosen, largest[0]) if has_stages else []),
    ]
    findings = variable_findings(results, chosen, largest, pvalues)
    return Section(blocks, findings, [_METHODS])


def _scope(results: Results, chosen: Contrasts) -> str:
    total = budget.n_rows(results)
    text = "Effects are averaged over " + (
        "the rows of the fit."
        if chosen.n_rows >= total
        else f"{chosen.n_rows:,} rows drawn at random from {total:,.0f}, to keep the report quick."
    )
    if len(chosen.values) < chosen.n_variables:
        text += f" Of {chosen.n_variables:,} variables, the {len(chosen.values)} that move the logits most are covered."
    variables = fitted_of(results).fit.encoder.variables
    if any(len(variables[name].levels or ()) > len(values) for name, values in chosen.candidates.items()):
        text += " Of a factor with many levels, only the commonest are covered."
    return text + " Over all the classes, the effects of a variable sum to zero."


def _largest(effects: pd.DataFrame, most: int) -> pd.DataFrame:
    """At most ``most`` rows: under each heading, the classes that move most."""
    sizes = effects["estimate"].abs().fillna(0)
    groups = sizes.groupby(effects["group"], sort=False).max().nlargest(most // 3).index
    rank = sizes.groupby(effects["group"]).rank(method="first", ascending=False)
    return effects[effects["group"].isin(groups) & (rank <= most // len(groups))]


def _cut(shown: pd.DataFrame, effects: pd.DataFrame) -> str:
    return (
        ""
        if len(shown) == len(effects)
        else f" Of {len(effects):,} effects, {len(shown)} of the largest are shown."
    )


def _headings(chosen: Contrasts, effects: pd.DataFrame) -> list[str]:
    return [
        f"{name}, for each unit"
        if level is None
        else f"{name} {change_in_words(chosen.values[name][0], level)}"
        for name, level in zip(effects["variable"], effects["level"], strict=True)
    ]


def _change_figures(chosen: Contrasts, changes: pd.DataFrame) -> Sequence[Block]:
    shown = _largest(changes.assign(group=_headings(chosen, changes)), _FIGURE_ROWS)
    caption = "The change in each class's probability as a variable moves, with 95% intervals where the fit has them."
    drawn = shown.assign(variable=shown["group"], level=None)
    caption += _cut(shown, changes)
    return parts.figures(plots.marginal_effects, drawn, "group", drawn["class"], caption, one_scale=True)


def _marginal_table(results: Results, chosen: Contrasts) -> Block:
    variables = fitted_of(results).fit.encoder.variables
    steps = {
        name: values
        for name, values in chosen.values.items()
        if variables[name].levels or len(chosen.grids[name]) == 2
    }
    effects = results.get_margeff(variables=list(chosen.values), between=steps, **chosen.rows).summary_frame()
    effects = in_reading_order(effects, "class", results)
    shown = _largest(effects.assign(group=_headings(chosen, effects)), _TABLE_ROWS)
    caption = (
        "Average marginal effects on each class's probability: the slope for a number, and the change for a "
        f"factor or a number with two values.{_cut(shown, effects)}"
    )
    caption += " A dash marks what cannot be estimated." * bool(shown["estimate"].isna().any())
    return grouped_table(
        export(results), shown.assign(**{"class": shown["class"].map(str)}), caption, _COLUMNS
    )


def _moved(headline: Headline, most: int) -> list[Any]:
    """The classes that a variable moves most."""
    sizes = headline.effects.set_index("class")["estimate"].abs()
    return list(sizes.index[parts.largest(sizes, most)])


def _curve(results: Results, chosen: Contrasts, headline: Headline) -> Block:
    name, classes = headline.variable, _moved(headline, _MOST_CURVES_DRAWN)
    caption = f"Average probabilities with {name} set to each value in every row."
    caption += parts.left_out(len(classes), len(results.classes), "classes")
    curve = in_reading_order(results.get_curve(name, chosen.grids[name], **chosen.rows), "class", results)
    if fitted_of(results).fit.encoder.variables[name].levels:
        curve["value"] = curve["value"].map(str)
    return parts.figure(plots.probabilities, curve, caption, classes=classes)


def _split(results: Results, chosen: Contrasts, headline: Headline) -> Sequence[Block]:
    if len(fitted_of(results).fit.stages) > _MOST_STAGES_SPLIT:
        return [
            Note("With so many stages, an effect's split is too slow for a report. Call decompose_effect().")
        ]
    name, ends = headline.variable, [headline.start, headline.stop]
    pieces = results.decompose_effect(name, between=ends, **chosen.rows).summary_frame()
    numbers = {stage.name: index for index, stage in enumerate(fitted_of(results).fit.stages)}
    change = f"{name} {change_in_words(*ends)}"
    pieces = pieces.assign(variable=change, level=None, stage_number=pieces["stage"].map(numbers))
    pieces = pieces[(pieces["estimate"] != 0) | (pieces["stage"] == "total")]
    acting = pieces["target"].value_counts().max()
    classes = _moved(headline, max(_FIGURE_ROWS // (acting + 1), 2))
    caption = f"The effect of {change}, split into the part that arises at each stage on the way to a class."
    caption += parts.left_out(len(classes), len(results.classes), "classes")
    drawn = in_reading_order(pieces[pieces["target"].isin(classes)], "target", results)
    return parts.figures(plots.effect_by_stage, drawn, "target", drawn["stage"], caption, one_scale=True)
