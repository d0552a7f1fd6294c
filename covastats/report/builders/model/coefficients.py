"""The coefficients, as a plot and a table."""

from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

import numpy as np
import pandas as pd

from covastats import plots
from covastats.arrays import Array
from covastats.formatting import odds_ratio
from covastats.inference.estimates import critical_value
from covastats.report.builders import parts
from covastats.report.builders.model import budget
from covastats.report.builders.model.section import LEVEL, Section, grouped_table, in_words
from covastats.report.content import Block, Heading, Paragraph
from covastats.results.results import Results, fitted_of

_TABLE_ROWS = 120
_FIGURE_ROWS = 36
_LARGEST_COVARIANCE = 3_000
_COLUMNS = {
    "term": "Term",
    "estimate": "Estimate",
    "std_err": "Standard error",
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


def _weighted_coefficients(results: Results) -> Array:
    """Vectors by columns, each vector times the root of the share of rows at its stage."""
    fit = fitted_of(results).fit
    reach = ((fit.structure.table >= 0) @ fit.totals.weight)[fit.structure.stage_of_vector]
    coef = np.nan_to_num(results.params.to_numpy().T, posinf=1e3, neginf=-1e3)
    return np.asarray(coef * np.sqrt(reach / reach.max())[:, None])


def centred_coefficients(results: Results) -> Array:
    """Branches by columns: each stage's weighted coefficients about their mean, which has no reference branch."""
    fit, coef = fitted_of(results).fit, _weighted_coefficients(results)
    stages = []
    for stage, vectors in zip(fit.stages, fit.structure.vectors, strict=True):
        branches = np.zeros((sum(stage.branching.vectors), coef.shape[1]))
        branches[stage.branching.free] = coef[vectors]
        stages.append(branches - branches.mean(axis=0))
    return np.vstack(stages)


def column_sizes(results: Results) -> Array:
    """The variance that each column gives the logits. It only decides what a large model's report has room for."""
    return np.asarray(
        (centred_coefficients(results) ** 2).sum(axis=0) * fitted_of(results).fit.columns.variance
    )


def section(results: Results) -> Section:
    """All the coefficients if they fit a few pages, else those of the stages and terms that weigh most."""
    fit, tidy = fitted_of(results).fit, results.tidy(odds_ratios=True)
    has_heads = fit.kind == "LCOVA"
    blocks: list[Block] = [Heading("Coefficients"), Paragraph(_READING_HEADS if has_heads else _READING)]
    slopes = _chosen(results, tidy, _FIGURE_ROWS, intercept=False)
    if len(slopes):
        caption = "Coefficients, each in its own term's units, with 95% intervals where the fit has them."
        caption += _left_out(len(slopes), len(_chosen(results, tidy, len(tidy) ** 2, intercept=False)))
        numbers = {stage.name: index for index, stage in enumerate(fit.stages)}
        drawn = slopes.assign(stage_number=slopes["stage"].map(numbers))
        blocks += parts.figures(
            plots.coefficients, drawn, "term", drawn["contrast"], caption, one_scale=False
        )
    shown = _chosen(results, tidy, _TABLE_ROWS, intercept=True)
    columns = {name: header for name, header in _COLUMNS.items() if not (has_heads and name == "odds_ratio")}
    caption = "Coefficients on the log-odds scale." + _left_out(len(shown), len(tidy))
    caption += " A dash in place of an estimate means that it is aliased." * bool(
        shown["estimate"].isna().any()
    )
    shown = shown.assign(group=shown["contrast"].map(_headings(results)))
    return Section([*blocks, grouped_table(tidy, shown, caption, columns, {"odds_ratio": odds_ratio})])


def _left_out(shown: int, total: int) -> str:
    return (
        "" if shown == total else f" Of {total:,}, the {shown} of the weightiest stages and terms are shown."
    )


def _headings(results: Results) -> dict[str, str]:
    fit = fitted_of(results).fit
    headings = {}
    for contrast, stage in zip(fit.structure.contrasts, fit.structure.stage_of_vector.tolist(), strict=True):
        as_event = fit.stages[stage].branching.n_free == 1 and parts.fits_in_prose(contrast)
        headings[contrast] = f"[{stage}] {fit.structure.event(stage) if as_event else contrast}"
    return headings


def _chosen(results: Results, tidy: pd.DataFrame, most: int, *, intercept: bool) -> pd.DataFrame:
    """At most ``most`` rows: some terms in some contrasts."""
    fit = fitted_of(results).fit
    weights = _weighted_coefficients(results) ** 2 * fit.columns.variance
    terms = pd.Series(weights.sum(axis=0), fit.encoder.names)
    if not intercept and (constant := fit.columns.coordinates.intercept) is not None:
        terms = terms.drop(terms.index[constant])
    n_terms = max(min(len(terms), max(most // len(weights), round(most**0.5))), 1)
    contrasts = [
        fit.structure.contrasts[i] for i in parts.largest(pd.Series(weights.sum(axis=1)), most // n_terms)
    ]
    return tidy[
        tidy["term"].isin(terms.index[parts.largest(terms, n_terms)]) & tidy["contrast"].isin(contrasts)
    ]


def clearest(results: Results) -> list[str]:
    """Findings from the coefficients alone, for a report that has no effects."""
    if fitted_of(results).fit.kind == "LCOVA":
        return []
    slopes = sorted([*_two_way_slopes(results), *_many_way_slopes(results)], key=lambda slope: -slope.z)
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


def _plain_columns(results: Results) -> dict[str, int]:
    return {
        name: each.own_column
        for name, each in fitted_of(results).fit.encoder.variables.items()
        if each.own_column is not None
    }


def _two_way_slopes(results: Results) -> Iterator[_Slope]:
    branches = {
        stage.name: stage.branch_names
        for stage in fitted_of(results).fit.stages
        if len(stage.branch_names) == 2
    }
    tidy = results.tidy()
    wanted = (
        tidy["stage"].isin(branches) & tidy["term"].isin(_plain_columns(results)) & tidy["statistic"].notna()
    )
    for row in tidy[wanted].itertuples():
        first, second = branches[row.stage]
        if row.estimate > 0:
            yield _Slope(row.term, first, second, row.estimate, row.conf_low, row.conf_high, row.statistic)
        else:
            yield _Slope(
                row.term, second, first, -row.estimate, -row.conf_high, -row.conf_low, -row.statistic
            )


def _many_way_slopes(results: Results) -> Iterator[_Slope]:
    """Wald intervals of differences, so none for a separated stage, or where the covariance is too large."""
    fit = fitted_of(results).fit
    stages = [
        (stage.branch_names, vectors)
        for stage, vectors, estimate in zip(fit.stages, fit.structure.vectors, fit.solution.fits, strict=True)
        if len(stage.branch_names) > 2 and estimate.separation == "none"
    ]
    if not stages or fit.solution.coef.size > _LARGEST_COVARIANCE or budget.has_slow_covariance(results):
        return
    coef, covariance = results.params.to_numpy().T, results.cov_params().to_numpy()
    positions = np.arange(coef.size).reshape(coef.shape)
    for (names, vectors), (term, column) in product(stages, _plain_columns(results).items()):
        # The first branch is the reference, whose coefficient is exactly zero.
        own = positions[vectors, column]
        slopes, block = np.pad(coef[vectors, column], (1, 0)), np.pad(covariance[np.ix_(own, own)], (1, 0))
        top, bottom = slopes.argmax(), slopes.argmin()
        variance = block[top, top] + block[bottom, bottom] - 2 * block[top, bottom]
        if variance > 0:
            gap, error = slopes[top] - slopes[bottom], np.sqrt(variance)
            margin = critical_value(LEVEL) * error
            yield _Slope(term, names[top], names[bottom], gap, gap - margin, gap + margin, gap / error)
