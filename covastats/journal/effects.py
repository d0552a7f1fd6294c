"""Effects on probabilities as a panel: a row for each variable and level, and a column for each class."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from covastats.errors import CovastatsError, listing
from covastats.formatting import MISSING
from covastats.inference.fit import Fit
from covastats.inference.targets import stage_events
from covastats.journal.cells import Entry
from covastats.journal.labels import Labels, reading_order
from covastats.journal.notes import error_notes, pooled_note
from covastats.journal.panels import REFERENCE, Column, Panel, Request
from covastats.journal.terms import Row
from covastats.results.effect_table import Contents, EffectTable, contents_of
from covastats.results.pooled.estimates import PooledEffects
from covastats.tree.tree import numbered_apart

_SCENARIOS = ("by_", "at_")


def effect_panel(effects: EffectTable, request: Request) -> Panel:
    """Differences of probabilities are in percentage points."""
    contents, frame = contents_of(effects), effects.summary_frame(request.style.alpha)
    assert contents.origin is not None
    fit, compared, is_score = contents.origin
    labels, style = request.labels_over(fit), request.style
    if request.variables is not None:
        frame = frame[frame["variable"].isin(request.variables)]
    if request.stages is not None and "stage" in frame:
        frame = frame[
            frame["stage"].isin([fit.stages[fit.structure.stage_index(key)].name for key in request.stages])
        ]
    frame = frame.assign(pvalue=frame.get("pvalue_holm", frame["pvalue"]))
    target = "class" if "class" in frame else "target"
    if request.classes is not None:
        if unknown := [label for label in request.classes if label not in set(frame[target])]:
            raise CovastatsError(
                f"These effects are not on {listing(unknown)}, but on {listing(frame[target].unique())}."
            )
        frame = frame[frame[target].isin(request.classes)]
    headings = target_headings(fit, labels, frame, target)
    in_points = not (is_score or contents.are_ratios)
    panel = Panel({heading: Column() for heading in headings.values()}, {}, [])
    for record in frame.to_dict("records"):
        name, column = record["variable"], panel.columns[headings[record[target]]]
        row = _row(fit, record, labels, compared[name])
        if (
            record["level"] is not None
            and fit.encoder.variables[name].levels
            and not _is_comparison_named(record)
        ):
            reference = Row(row.heading, labels.level(name, (compared[name] or [None])[0]))
            panel.rows[reference], column.cells[reference] = 1, labels.word(REFERENCE)
        entry = Entry(*(record[key] for key in Entry._fields[:-1])).times(100 if in_points else 1)
        panel.rows[row], column.entries[row] = 1, entry
        column.cells[row] = style.write(entry, is_ratio=contents.are_ratios, least_decimals=2 - in_points)
    panel.notes += [*_notes(effects, contents, request, in_points=in_points), *error_notes(fit, labels)]
    return panel


def target_headings(fit: Fit, labels: Labels, frame: pd.DataFrame, target: str) -> dict[Any, str]:
    """Each class, group or branch of the table in words, in the order of reading."""
    structure, found = fit.structure, list(dict.fromkeys(frame[target]))
    words = {structure.labels[code]: "" for code in reading_order(structure)}
    for stage, branch in stage_events(structure) if target == "class" and "stage" in frame else ():
        name, branches = (
            labels.stage(structure, fit.response, stage),
            labels.branches(structure, fit.response, stage),
        )
        own = structure.conditional_name(stage, branch)
        words[own] = labels.given(own) or (name if len(branches) == 2 else f"{branches[branch]}, of {name}")
    ordered = [*(key for key in words if key in found), *(key for key in found if key not in words)]
    texts = [words.get(key) or labels.level(fit.response, key) for key in ordered]
    return dict(zip(ordered, numbered_apart(texts), strict=True))


def _is_comparison_named(record: Mapping[str, Any]) -> bool:
    """Whether a row says itself what it is compared with, as pairs and the pieces of an effect do."""
    return "reference" in record or "target" in record


def _row(fit: Fit, record: Mapping[str, Any], labels: Labels, values: list[Any] | None) -> Row:
    """The variable, then any subgroup, level and stage. The last of those is the label, and the rest its heading."""
    name = record["variable"]
    parts = [labels.variable(name)]
    if scenario := ", ".join(_scenario(record, labels)):
        parts.append(scenario)
    if values is not None and not fit.encoder.variables[name].levels:
        parts[0] += f", {labels.change(name, record.get('reference', values[0]), record['level'])}"
    elif values is not None:
        against = labels.level(name, record.get("reference", values[0]))
        parts.append(labels.level(name, record["level"]) + f" vs {against}" * _is_comparison_named(record))
    if "target" in record:
        stages = {stage.name: place for place, stage in enumerate(fit.stages)}
        place = stages.get(record["stage"])
        parts.append("Total" if place is None else labels.stage(fit.structure, fit.response, place))
    return Row("; ".join(parts[:-1]), parts[-1])


def _scenario(record: Mapping[str, Any], labels: Labels) -> Iterator[str]:
    """Such as "Sex: female", or for a contrast "Sex: female vs male"."""
    for key, value in record.items():
        if key.startswith(_SCENARIOS) and key != "at_risk":
            name = key.partition("_")[2]
            values = [value, record[f"reference_{key}"]] if f"reference_{key}" in record else [value]
            yield f"{labels.variable(name)}: {' vs '.join(labels.level(name, each) for each in values)}"


def _notes(effects: EffectTable, contents: Contents, request: Request, *, in_points: bool) -> Iterator[str]:
    style, names = request.style, contents.labels.shown
    # Later sentences of the description name the references, which the rows show.
    what = effects.description.partition(". ")[0].removesuffix(".")
    yield f"{what}{', in percentage points' * in_points}, with {style.in_brackets}."
    if any(level is None for level in names["level"]):
        yield "The effect of a number is its slope, for one unit."
    if any(name.startswith("reference_") for name in names):
        yield f"Each cell is one group's effect {'over' if contents.are_ratios else 'less'} that of the other."
    if np.isnan(contents.values).any():
        yield f"{MISSING} Cannot be estimated."
    if isinstance(contents.effects, PooledEffects):
        yield pooled_note(len(contents.effects.parts))
    if style.stars:
        yield style.star_note + " P-values have Holm's adjustment." * bool(contents.families)
