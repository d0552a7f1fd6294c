"""What one comparison would hide: that a curve turns, or that an effect depends on another variable."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import comb
from typing import Any

import numpy as np
import pandas as pd

from covastats.report.common import ALPHA
from covastats.report.model.analysis import Analysis
from covastats.report.model.changes import (
    TIE_DECIMALS,
    EffectPlan,
    LargestEffect,
    furthest_apart,
    heights_of,
    least_pvalue,
)

# A curve is searched for turns only among the targets that swing back furthest.
_MOST_TURNS = 3
# A fit on a basis has no errors, so there a turn must have this much change on each side.
_LEAST_UNTESTED = 0.05


@dataclass(frozen=True)
class Turn:
    """A curve's peak or trough at ``value``, with the changes ``before`` and ``after`` it, out to the typical ends.

    It is that of a stage's branch if it ``is_of_stage``, and otherwise of a class.
    """

    value: float
    before: pd.Series
    after: pd.Series
    is_of_stage: bool


@dataclass(frozen=True)
class Dependence:
    """The ``effects`` of going from ``start`` to ``stop`` on one class, at each value of a ``partner``."""

    partner: str
    start: Any
    stop: Any
    effects: pd.DataFrame

    @property
    def size(self) -> float:
        """The largest of those."""
        return float(self.effects["estimate"].abs().max())


def turn_of(analysis: Analysis, plan: EffectPlan, change: LargestEffect) -> Turn | None:
    """A clear turn of the class that a number moves most, or else one that its terms give any stage."""
    name, values = change.variable, plan.variables[change.variable].candidates
    if plan.variables[name].is_factor or len(values) < 3:
        return None
    most_moved = change.trials[change.trials["class"] == change.most_moved]
    turn = _clearest_turn(analysis, plan, name, most_moved, "class")
    if turn is not None or analysis.fit.encoder.variables[name].own_column is not None:
        return turn
    # A middle class peaks even under straight lines, so it is the stages that show a curved term.
    of: Any = "stage" if analysis.fit.structure.is_hierarchical else "class"
    trials = analysis.results.get_margeff(variables=name, between={name: values}, of=of, **plan.rows)
    return _clearest_turn(analysis, plan, name, trials.summary_frame(), of)


def _clearest_turn(
    analysis: Analysis, plan: EffectPlan, name: str, trials: pd.DataFrame, of: Any
) -> Turn | None:
    values = plan.variables[name].candidates
    heights = heights_of(values, trials)
    # How far each point lies above both ends, or below both.
    ends = heights[[0, -1]]
    depths = np.maximum(heights - ends.max(axis=0), ends.min(axis=0) - heights)
    deepest = np.argsort(-depths.max(axis=0), kind="stable")[:_MOST_TURNS]
    found = []
    for target in deepest[depths.max(axis=0)[deepest] > 0]:
        value = values[depths[:, target].argmax()]
        between = {name: [values[0], value, values[-1]]}
        effects = analysis.results.get_margeff(
            variables=name, between=between, pairs=True, of=of, **plan.rows
        )
        frame = effects.summary_frame()
        arms = frame[frame["class"] == trials["class"].iloc[target]].iloc[[0, -1]]
        is_clear, evidence = arms["conf_low"] * arms["conf_high"] > 0, arms["statistic"]
        if analysis.fit.basis:
            is_clear, evidence = arms["estimate"].abs() > _LEAST_UNTESTED, arms["estimate"]
        if is_clear.all():
            clarity = round(evidence.abs().min(), TIE_DECIMALS)
            found.append((clarity, Turn(value, arms.iloc[0], arms.iloc[1], of == "stage")))
    return max(found, key=lambda each: each[0])[1] if found else None


def dependence_of(analysis: Analysis, plan: EffectPlan, name: str) -> Dependence | None:
    """The largest effect that clearly differs with a variable that shares a term with this one."""
    return max(_dependences(analysis, plan, name), key=lambda each: each.size, default=None)


def _dependences(analysis: Analysis, plan: EffectPlan, name: str) -> Iterator[Dependence]:
    values = plan.variables[name].candidates
    for partner, held in plan.partners[name].items():
        keywords = {"variables": name, "at": {partner: held}, **plan.rows}
        trials = analysis.results.get_margeff(between={name: values}, **keywords).summary_frame()
        scenarios = [heights_of(values, rows) for _, rows in trials.groupby(f"at_{partner}", sort=False)]
        start, stop = furthest_apart(values, np.hstack(scenarios))
        effects = analysis.results.get_margeff(between={name: [start, stop]}, **keywords)
        gaps = effects.contrast(f"at_{partner}", pairs=True).summary_frame()
        if least_pvalue(gaps) * comb(len(held), 2) * (len(analysis.fit.classes) - 1) < ALPHA:
            frame = effects.summary_frame()
            target = gaps["class"][gaps["estimate"].abs().round(TIE_DECIMALS).idxmax()]
            yield Dependence(partner, start, stop, frame[frame["class"] == target].dropna(subset="estimate"))
