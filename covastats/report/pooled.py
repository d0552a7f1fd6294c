"""The report of pooled results: a model's sections, with the missing information in place of its log-loss."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import pandas as pd

from covastats.arrays import Array
from covastats.errors import CovastatsWarning, NotAvailableError, TooLargeError, silenced
from covastats.formatting import count, percent, rounded
from covastats.report import common
from covastats.report.common import Section, grouped_table
from covastats.report.content import Document, Export, Heading, Note
from covastats.report.model import (
    coefficients,
    effects_section,
    model_document,
    overview,
    term_tests,
)
from covastats.report.model.analysis import Analysis
from covastats.results.pooled.results import PooledResults

_MISSING_COLUMNS = {"term": "Term", "fmi": "Missing information", "df": "df"}
_TEST_COLUMNS = {
    "label": "Stage",
    "statistic": "F",
    "df": "df",
    "df_denom": "Denominator df",
    "pvalue": "p",
    "test": "Test",
}
_METHODS = (
    "Every coefficient, probability and effect was computed in each of {m} completed data sets, and pooled by "
    "Rubin's rules: its variance is the mean of those within the sets, plus (1 + 1/{m}) times that between them. "
    "Intervals use t, on Barnard and Rubin's degrees of freedom, and joint tests are D1. They are valid if the "
    "imputations are: drawn at random, from a model that has the response and all of these terms, for values "
    "that are missing at random. No log-loss is given, since imputed values carry information about the response."
)
_DEGREES = partial(rounded, decimals=1)


@dataclass(frozen=True, eq=False)
class PooledAnalysis(Analysis):
    """Pooled results, with the analysis of each of their ``sets``."""

    sets: tuple[Analysis, ...]

    @property
    def has_slow_covariance(self) -> bool:
        return self.sets[0].has_slow_covariance

    def random_cases(self, size: int) -> tuple[Any, Array]:
        return self.sets[0].random_cases(size)

    def as_keywords(self, data: Any, weights: Array) -> dict[str, Any]:
        # The draws have one seed, so every set gives the same rows, with its own imputed values.
        tables, own_weights = zip(*(each.random_cases(len(weights)) for each in self.sets), strict=True)
        return {"data": tables, "weights": own_weights}


def pooled_report(results: PooledResults) -> Document:
    """The findings of all the sections, the sections themselves, and then their methods."""
    whole = Analysis.of(results)
    analysis = PooledAnalysis(results, whole.fitted, whole.fit, tuple(map(Analysis.of, results.fits)))
    with silenced(CovastatsWarning):
        tests, pvalues = _tests(analysis)
        sections = [
            overview.section(analysis),
            coefficients.section(analysis),
            tests,
            effects_section(analysis, pvalues),
            _missing_information(results),
            overview.diagnostics(analysis),
        ]
    document = model_document(analysis, sections)
    return replace(document, subtitle=f"{document.subtitle}; {results.n_imputations} imputations")


def _tests(analysis: PooledAnalysis) -> tuple[Section, pd.Series]:
    """The section, and each term's p-value over all stages."""
    heading, untested = Heading("Tests"), pd.Series(dtype=float)
    try:
        if not analysis.fit.encoder.terms:
            raise NotAvailableError("The model has no terms to test.")
        analysis.require_joint_covariance("Tests", "anova()")
        if term_tests.are_too_many(analysis.fit):
            raise TooLargeError("The tests of so large a model are too slow for a report. Call anova().")
        table = analysis.results.anova()
    except NotAvailableError as reason:
        return Section([heading, Note(str(reason))]), untested
    except TooLargeError as reason:
        return Section([heading, Note(str(reason)), Export(analysis.results.anova)]), untested
    shown = term_tests.tests_table(analysis.fit, table, table, _TEST_COLUMNS)
    methods = [term_tests.TYPE_TWO, *term_tests.bound_methods(table), term_tests.UNADJUSTED]
    return Section([heading, shown], methods=[" ".join(methods)]), term_tests.term_pvalues(table)


def _missing_information(results: PooledResults) -> Section:
    m, tidy = results.n_imputations, results.tidy().dropna(subset="fmi")
    finding, methods = f"The estimates pool {m} imputations of the missing values.", [_METHODS.format(m=m)]
    if tidy.empty:
        return Section([], [finding], methods)
    worst = tidy.loc[tidy["fmi"].idxmax()]
    finding += f" The missing information is largest for “{worst['term']}”, at {percent(worst['fmi'], 0)}."
    shown = tidy.iloc[common.largest(tidy["fmi"], common.FIGURE_ROWS)]
    caption = (
        "The fraction of the information about each coefficient that the missing values cost, and the degrees of "
        "freedom of its interval."
    )
    if len(shown) < len(tidy):
        caption += f" Of {count(len(tidy))}, the {len(shown)} largest are shown."
    table = grouped_table(
        tidy[["stage", "contrast", *_MISSING_COLUMNS]],
        shown.assign(group=shown["contrast"]),
        caption,
        _MISSING_COLUMNS,
        {"fmi": percent, "df": _DEGREES},
    )
    return Section([Heading("Missing information"), table], [finding], methods)
