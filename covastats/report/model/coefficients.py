"""The coefficients, as a plot and a table."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import product
from typing import NamedTuple

import numpy as np
import pandas as pd

from covastats import plots
from covastats.arrays import Array
from covastats.formatting import Format, count, in_words, odds_ratio, rounded
from covastats.inference.fit import Fit
from covastats.inference.hypotheses.wald import restricted_df
from covastats.inference.imputation.fit import PooledFitted
from covastats.report import common
from covastats.report.common import ALPHA, Section, grouped_table
from covastats.report.content import Figure, Heading, Paragraph, Table
from covastats.report.model.analysis import Analysis

_TABLE_ROWS = 120
_FIGURE_ROWS = 36
_LARGEST_COVARIANCE = 3_000
_COLUMNS = {
    "term": "Term",
    "estimate": "Estimate",
    "std_err": "Standard error",
    "df": "df",
    "conf_low": "95% from",
    "conf_high": "to",
    "odds_ratio": "Odds ratio",
    "pvalue": "p",
}
_READING = (
    "A coefficient is the change in the log odds of the first-named branch against the second, among the rows "
    "that reach the stage, for one unit of its term with the others held fixed."
)
_READING_HEADS = (
    "Each head has a vector for each class below it, and only differences within a head have a meaning. "
    "The effects on probabilities, below, are easier to read."
)


def _weighted_coefficients(fit: Fit) -> Array:
    """Vectors by columns, each vector times the root of the share of rows at its stage."""
    weights = ((fit.structure.table >= 0) @ fit.totals.weight)[fit.structure.stage_of_vector]
    coef = np.nan_to_num(fit.params, posinf=1e3, neginf=-1e3)
    return np.asarray(coef * np.sqrt(weights / weights.max())[:, None])


def centred_coefficients(fit: Fit) -> Array:
    """Branches by columns: each stage's weighted coefficients about their mean, which has no reference branch."""
    coef = _weighted_coefficients(fit)
    stages = []
    for stage, vectors in zip(fit.stages, fit.structure.vectors, strict=True):
        branches = np.zeros((sum(stage.branching.vectors), coef.shape[1]))
        branches[stage.branching.free] = coef[vectors]
        stages.append(branches - branches.mean(axis=0))
    return np.vstack(stages)


def column_sizes(fit: Fit) -> Array:
    """The variance that each column gives the logits. It only decides what a large model's report has room for."""
    return np.asarray((centred_coefficients(fit) ** 2).sum(axis=0) * fit.columns.variance)


def section(analysis: Analysis) -> Section:
    """All the coefficients if they fit a few pages, else those of the stages and terms that weigh most."""
    fit, tidy = analysis.fit, analysis.results.tidy(odds_ratios=True)
    reading = _READING_HEADS if fit.structure.has_heads else _READING
    return Section([Heading("Coefficients"), Paragraph(reading), *_figures(fit, tidy), _table(fit, tidy)])


def _figures(fit: Fit, tidy: pd.DataFrame) -> list[Figure]:
    slopes = _chosen(fit, tidy, _FIGURE_ROWS, intercept=False)
    if slopes.empty:
        return []
    all_slopes = _chosen(fit, tidy, len(tidy) ** 2, intercept=False)
    caption = "Coefficients, each in its own term's units, with 95% intervals where the fit has them."
    caption += _left_out(len(slopes), len(all_slopes))
    drawn = slopes.assign(stage_number=slopes["stage"].map(stage_numbers(fit)))
    return common.figures(plots.coefficients, drawn, "term", drawn["contrast"], caption, one_scale=False)


def _table(fit: Fit, tidy: pd.DataFrame) -> Table:
    shown = _chosen(fit, tidy, _TABLE_ROWS, intercept=True)
    columns = dict(_COLUMNS)
    formats: dict[str, Format] = {"odds_ratio": odds_ratio}
    if np.isfinite(shown["df"]).any():
        formats["df"] = partial(rounded, decimals=1)
    else:
        del columns["df"]
    if fit.structure.has_heads:
        del columns["odds_ratio"]
    caption = "Coefficients on the log-odds scale." + _left_out(len(shown), len(tidy))
    if shown["estimate"].isna().any():
        caption += " A dash in place of an estimate means that it is aliased."
    shown = shown.assign(group=shown["contrast"].map(_headings(fit)))
    return grouped_table(tidy, shown, caption, columns, formats)


def stage_numbers(fit: Fit) -> dict[str, int]:
    """Each stage's number, by its name."""
    return {stage.name: index for index, stage in enumerate(fit.stages)}


def _left_out(shown: int, total: int) -> str:
    if shown == total:
        return ""
    return f" Of {count(total)}, the {shown} of the weightiest stages and terms are shown."


def _headings(fit: Fit) -> dict[str, str]:
    headings = {}
    for contrast, stage in zip(fit.structure.contrasts, fit.structure.stage_of_vector.tolist(), strict=True):
        as_event = fit.stages[stage].branching.n_free == 1 and common.fits_in_prose(contrast)
        headings[contrast] = f"[{stage}] {fit.structure.event(stage) if as_event else contrast}"
    return headings


def _chosen(fit: Fit, tidy: pd.DataFrame, most: int, *, intercept: bool) -> pd.DataFrame:
    """At most ``most`` rows: some terms in some contrasts."""
    weights = _weighted_coefficients(fit) ** 2 * fit.columns.variance
    terms = pd.Series(weights.sum(axis=0), fit.encoder.names)
    if not intercept and (constant := fit.columns.coordinates.intercept) is not None:
        terms = terms.drop(terms.index[constant])
    n_terms = max(min(len(terms), max(most // len(weights), round(most**0.5))), 1)
    contrasts = [
        fit.structure.contrasts[i] for i in common.largest(pd.Series(weights.sum(axis=1)), most // n_terms)
    ]
    return tidy[
        tidy["term"].isin(terms.index[common.largest(terms, n_terms)]) & tidy["contrast"].isin(contrasts)
    ]


def slope_findings(analysis: Analysis) -> list[str]:
    """Findings from the coefficients alone, for a report that has no effects."""
    if analysis.fit.structure.has_heads:
        return []
    slopes = sorted([*_two_way_slopes(analysis), *_many_way_slopes(analysis)], key=lambda slope: -slope.z)
    texts: dict[str, str] = {}
    for slope in filter(lambda slope: slope.low > 0, slopes):
        with np.errstate(over="ignore"):
            ratio, low, high = map(odds_ratio, np.exp([slope.estimate, slope.low, slope.high]))
        text = f"“{slope.term}” multiplies the odds of “{slope.gains} vs {slope.loses}” by {ratio}"
        texts.setdefault(slope.term, f"{text} (95% interval {low} to {high})")
    top = list(texts.values())[:3]
    return [f"The clearest slopes of numeric variables: one unit more of {in_words(top)}."] if top else []


class _Slope(NamedTuple):
    """A term's slope in the log odds of the branch that ``gains`` most against the one that ``loses`` most."""

    term: str
    gains: str
    loses: str
    estimate: float
    low: float
    high: float
    z: float


def _numeric_columns(fit: Fit) -> dict[str, int]:
    """The column of each variable that enters the design as itself, and in no other way."""
    return {
        name: each.own_column for name, each in fit.encoder.variables.items() if each.own_column is not None
    }


def _two_way_slopes(analysis: Analysis) -> Iterator[_Slope]:
    branches = {
        stage.name: stage.branch_names for stage in analysis.fit.stages if len(stage.branch_names) == 2
    }
    tidy = analysis.results.tidy()
    wanted = (
        tidy["stage"].isin(branches)
        & tidy["term"].isin(_numeric_columns(analysis.fit))
        & tidy["statistic"].notna()
    )
    for row in tidy[wanted].itertuples():
        first, second = branches[row.stage]
        if row.estimate > 0:
            yield _Slope(row.term, first, second, row.estimate, row.conf_low, row.conf_high, row.statistic)
        else:
            yield _Slope(
                row.term, second, first, -row.estimate, -row.conf_high, -row.conf_low, -row.statistic
            )


def _many_way_slopes(analysis: Analysis) -> Iterator[_Slope]:
    """Wald intervals of differences, so none for a separated stage, or where the covariance is too large."""
    fit = analysis.fit
    if fit.solution.coef.size > _LARGEST_COVARIANCE or analysis.has_slow_covariance:
        return
    stages = [
        (stage.branch_names, vectors)
        for stage, vectors, estimate in zip(fit.stages, fit.structure.vectors, fit.solution.fits, strict=True)
        if len(stage.branch_names) > 2 and estimate.separation == "none"
    ]
    for (names, vectors), (term, column) in product(stages, _numeric_columns(fit).items()):
        # The first branch is the reference, whose coefficient is exactly zero.
        slopes = np.pad(fit.params[vectors, column], (1, 0))
        top, bottom = slopes.argmax(), slopes.argmin()
        if not slopes[top] > slopes[bottom]:
            continue
        signs = np.zeros(len(slopes))
        signs[[top, bottom]] = 1, -1
        jacobian = np.zeros(fit.params.shape)
        jacobian[vectors, column] = signs[1:]
        gap = analysis.fitted.estimates.map(np.array([signs @ slopes]), jacobian.reshape(1, -1))
        # Pooled estimates come with their own degrees of freedom.
        if analysis.uses_t and not isinstance(analysis.fitted, PooledFitted):
            gap = replace(gap, df=restricted_df(analysis.fitted, jacobian.reshape(1, -1)))
        if gap.std_err[0] > 0:
            low, high = gap.conf_int(ALPHA)[:, 0]
            yield _Slope(term, names[top], names[bottom], gap.value[0], low, high, gap.statistic[0])
