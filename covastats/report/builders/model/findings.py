"""Which variables matter, where and in which direction, in sentences."""

from typing import Any

import numpy as np
import pandas as pd

from covastats.formatting import from_to, p_value, percentage
from covastats.inference.estimates import critical_value
from covastats.report.builders import parts
from covastats.report.builders.model.contrasts import Contrasts
from covastats.report.builders.model.headlines import TIE_DECIMALS, Headline
from covastats.report.builders.model.section import LEVEL, in_words, stage_phrase
from covastats.results.results import Results, fitted_of

_MOST_VARIABLES = 4


def change_in_words(first: Any, last: Any) -> str:
    """Such as "from 3 to 6"."""
    if isinstance(first, float) and isinstance(last, float):
        return from_to(first, last)
    return f"from “{first}” to “{last}”"


def variable_findings(
    results: Results, chosen: Contrasts, headlines: list[Headline], pvalues: pd.Series
) -> list[str]:
    """A finding for each of the first ``headlines`` with a clear effect, then one for the other variables."""
    by_name = {headline.variable: headline for headline in headlines}
    order = list(by_name)
    evidence = {name: _pvalue(results, name, pvalues) for name in order}
    unclear = [name for name in order if _is_unclear(by_name[name], evidence[name])]
    clear = [name for name in order if name not in unclear]
    findings = []
    for name in clear[:_MOST_VARIABLES]:
        headline = by_name[name]
        quartiles = " (its quartiles)" * (name in chosen.quartiled)
        lead = f"“{name}” has the largest effect. As it" if name == order[0] != order[-1] else f"As “{name}”"
        text = f"{lead} goes {change_in_words(headline.start, headline.stop)}{quartiles}, "
        text += _moves(headline.effects)
        findings.append(text if headline.on_stages is None else text + _stages(results, headline.on_stages))
    if rest := clear[_MOST_VARIABLES:]:
        findings.append(f"Smaller effects were estimated for {in_words([f'“{name}”' for name in rest])}.")
    if unclear:
        names = [
            f"“{name}”" + ("" if np.isnan(evidence[name]) else f" (p = {p_value(evidence[name])})")
            for name in unclear
        ]
        findings.append(
            f"There is no clear evidence of an effect of {in_words(names)}, which does not show that there is none."
        )
    if clear:
        findings.append(
            "These effects are associations with the model's other variables held fixed, not causes."
        )
    return findings


def _pvalue(results: Results, name: str, pvalues: pd.Series) -> float:
    """The p-value of the one term that uses a variable; NaN if it has none, or several terms do."""
    encoder = fitted_of(results).fit.encoder
    columns = set(encoder.variables[name].columns)
    terms = [term for term, each in encoder.terms.items() if columns & set(each.columns)]
    return float(pvalues.get(terms[0], np.nan)) if len(terms) == 1 else np.nan


def _excludes_zero(effects: pd.DataFrame) -> pd.Series:
    return effects["conf_low"] * effects["conf_high"] > 0


def _is_unclear(headline: Headline, pvalue: float) -> bool:
    """By the term's test if there is one. Else by the largest z, allowing for how many there are."""
    if not np.isnan(pvalue):
        return pvalue >= LEVEL
    return headline.largest_z < critical_value(LEVEL / headline.n_comparisons)


def _points(effect: pd.Series, unit: str = "points") -> str:
    """Such as "rises by 4.1 points (2.0 to 6.2)"."""
    sign = 1 if effect["estimate"] >= 0 else -1
    size, *limits = (sign * effect[name] for name in ("estimate", "conf_low", "conf_high"))
    text = f"{'rises' if sign > 0 else 'falls'} by {percentage(size)} {unit}"
    if np.isnan(limits).any():
        return text
    low, high = map(percentage, sorted(limits))
    return f"{text} ({'95% interval ' * (unit != 'points')}{low} to {high})"


def _moves(effects: pd.DataFrame) -> str:
    """The class that gains most and the one that loses most, the larger move first."""
    ends = effects.loc[list(dict.fromkeys([effects["estimate"].idxmax(), effects["estimate"].idxmin()]))]
    rows = (row for _, row in ends.iterrows())
    first, *second = sorted(rows, key=lambda row: -round(abs(row["estimate"]), TIE_DECIMALS))
    text = f"the probability of “{first['class']}” {_points(first, 'percentage points')}"
    if second and len(effects) > 2:
        text += f" and that of “{second[0]['class']}” {_points(second[0])}"
    return text + "."


def _stages(results: Results, effects: pd.DataFrame) -> str:
    clear = effects[_excludes_zero(effects)]
    if clear.empty:
        return ""
    top = clear.loc[clear["statistic"].abs().idxmax()]
    text = f" It acts most clearly at {stage_phrase(results, top['stage'])}"
    text += f", where {top['class']} {_points(top)}" * parts.fits_in_prose(str(top["class"]))
    others = [
        f"[{fitted_of(results).fit.structure.stage_index(stage)}]"
        for stage in clear["stage"].unique()
        if stage != top["stage"]
    ]
    return text + (f"; also at {in_words(others)}." if others else ".")
