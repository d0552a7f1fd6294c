"""Whether each term matters, by the best test that is valid and affordable."""

from collections.abc import Mapping
from functools import partial

import numpy as np
import pandas as pd

from covastats.errors import NotAvailableError, TooLargeError
from covastats.formatting import Format, at_least, in_words, rounded
from covastats.inference.fit import Fit
from covastats.inference.hypotheses.chi_square import WALD_F, ChiSquare, require_unshrunken
from covastats.plots.labels import wrap
from covastats.report import common
from covastats.report.common import Section, grouped_table
from covastats.report.content import Block, Export, Heading, Note
from covastats.report.model.analysis import Analysis
from covastats.report.model.coefficients import column_sizes, stage_numbers

_TABLE_ROWS = 60
_NAME_WIDTH = 70
# Multiplications in one pass of all the refits.
_BUDGET = 3e10
_MOST_WALD_TESTS = 100
_MOST_FITS = 1_500
_MOST_RESTRICTIONS = 600
_COLUMNS = {
    "label": "Stage",
    "statistic": "χ²",
    "df": "df",
    "df_denom": "Denominator df",
    "pvalue": "p",
    "test": "Test",
}
TYPE_TWO = "Tests are of type II: each term is dropped from the model that lacks the terms containing it."
_MARGINAL = (
    "Wald tests ask whether all of a term's coefficients are zero; terms within an interaction have none."
)
_F_TESTS = (
    "A Wald statistic χ² on q df is referred to F on q and m denominator df, as χ² m / (q (m + q − 1)). "
    "That is {}."
)
_BOUND = (
    "Where a term's test over all stages is missing or rests on few clusters, the findings judge it by its "
    "stages' least p-value, times their number (Bonferroni's bound)."
)
UNADJUSTED = "No p-value or interval in a table is adjusted for the number of comparisons."


def section(analysis: Analysis) -> tuple[Section, pd.Series]:
    """The section, and each tested term's p-value over all stages."""
    heading, export = Heading("Tests"), Export(partial(_all_tests, analysis))
    try:
        table, notes = _tests(analysis)
    except NotAvailableError as reason:
        return Section([heading, Note(str(reason))]), pd.Series(dtype=float)
    except TooLargeError as reason:
        return Section([heading, Note(str(reason)), export]), pd.Series(dtype=float)
    blocks: list[Block] = [heading, *map(Note, notes)]
    if len(table):
        blocks.append(tests_table(analysis.fit, table, export if notes else table))
    elif notes:
        blocks.append(export)
    methods = [
        _MARGINAL if notes else TYPE_TWO,
        *_f_methods(analysis.fit, table),
        *bound_methods(table),
        UNADJUSTED,
    ]
    return Section(blocks, methods=[" ".join(methods)]), term_pvalues(table)


def _f_methods(fit: Fit, table: pd.DataFrame) -> list[str]:
    if not (table["test"] == WALD_F).any():
        return []
    htz = "the approximate Hotelling's T² test (HTZ)"
    return [_F_TESTS.format("the adjusted Wald test" if fit.variance.follows_design else htz)]


def term_pvalues(table: pd.DataFrame) -> pd.Series:
    """Each term's p-value over all stages."""
    totals = table[table["stage"] == "total"].set_index("term")["pvalue"]
    return _bounds(table).reindex(totals.index).fillna(totals)


def bound_methods(table: pd.DataFrame) -> list[str]:
    """The sentence that says so, if any of those p-values is a bound from several stages."""
    return [_BOUND] if table["stage"].nunique() > 2 and len(_bounds(table)) else []


def _bounds(table: pd.DataFrame) -> pd.Series:
    """The stages' Bonferroni bound, for terms whose total is missing, or has little power for lack of clusters."""
    is_total = table["stage"] == "total"
    totals, stages = table[is_total].set_index("term"), table[~is_total].groupby("term")["pvalue"]
    bounds = (stages.min() * stages.count()).clip(upper=1).reindex(totals.index)
    return bounds[(totals["test"] == WALD_F) | totals["pvalue"].isna()].dropna()


def _tests(analysis: Analysis) -> tuple[pd.DataFrame, list[str]]:
    """The table of ``anova()``; or Wald tests in its place, with a note that says why."""
    fit = analysis.fit
    if not fit.encoder.terms:
        raise NotAvailableError("The model has no terms to test.")
    require_unshrunken(fit, "A chi-square test")
    analysis.require_joint_covariance("Tests", "anova()")
    if _lacks_rows(analysis):
        reason = "Likelihood-ratio tests need the rows of the fit, which a saved model does not hold"
    elif _is_anova_slow(analysis):
        reason = "The tests by stage that anova() gives would be too slow for a report"
    else:
        return analysis.results.anova(), []
    table = _wald_tests(analysis, _terms_to_test(fit), _MOST_RESTRICTIONS)
    note = f"{reason}, so these are Wald tests over all stages."
    if untested := [f"“{term}”" for term in fit.encoder.terms if term not in set(table["term"])]:
        note += f" Not tested, for their number, size or part in an interaction: {in_words(untested)}."
    return table, [note]


def _lacks_rows(analysis: Analysis) -> bool:
    return analysis.fitted.training is None and analysis.fit.variance.trusts_likelihood


def are_too_many(fit: Fit) -> bool:
    """Whether the tests of each term in each stage are too many for a report, or too large."""
    widest = max(len(term.columns) for term in fit.encoder.terms.values()) * len(fit.structure.contrasts)
    return len(fit.encoder.terms) * len(fit.stages) > _MOST_FITS or widest > _MOST_RESTRICTIONS


def _is_anova_slow(analysis: Analysis) -> bool:
    fit = analysis.fit
    n_terms = len(fit.encoder.terms)
    if are_too_many(fit):
        return True
    # A likelihood ratio refits the model for each term, and a Wald test does not.
    per_row, factoring = analysis.pass_cost()
    return fit.variance.trusts_likelihood and n_terms * (per_row * analysis.n_rows + factoring) > _BUDGET


def _all_tests(analysis: Analysis) -> pd.DataFrame:
    """``anova()``, or for a model that lacks the rows for it, Wald tests of any number and size."""
    if _lacks_rows(analysis):
        return _wald_tests(analysis, list(analysis.fit.encoder.terms), analysis.fit.solution.coef.size)
    return analysis.results.anova()


def _terms_to_test(fit: Fit) -> list[str]:
    """The terms to test. Those of several columns all come first, as their columns' sizes depend on the coding."""
    by_column = column_sizes(fit)
    sizes = pd.Series(
        {
            name: by_column[term.columns[0]] if len(term.columns) == 1 else np.inf
            for name, term in fit.encoder.terms.items()
        }
    )
    return list(sizes.index[common.largest(sizes, _MOST_WALD_TESTS)])


def _wald_tests(analysis: Analysis, names: list[str], most_restrictions: int) -> pd.DataFrame:
    terms = analysis.fit.encoder.terms
    rows = [
        (name, "total", test.statistic, test.df, test.df_denom, test.pvalue, test.test)
        for name in names
        if not any(other.factors > terms[name].factors for other in terms.values())
        and (test := _wald(analysis, name, most_restrictions)) is not None
    ]
    table = pd.DataFrame(rows, columns=["term", "stage", "statistic", "df", "df_denom", "pvalue", "test"])
    return table if (table["test"] == WALD_F).any() else table.drop(columns="df_denom")


def _wald(analysis: Analysis, term: str, most_restrictions: int) -> ChiSquare | None:
    """A term's test. Where stages are independent their statistics add, which keeps the matrices small."""
    fit = analysis.fit
    columns = list(fit.encoder.terms[term].columns)
    stages = np.flatnonzero(fit.structure.allowed[:, columns].any(axis=1)).tolist()
    sizes = [len(columns) * fit.stages[stage].branching.n_free for stage in stages]
    independent = fit.has_independent_stages
    if sum(sizes) <= (_MOST_RESTRICTIONS if independent else most_restrictions):
        batches = [stages]
    elif independent and sum(size**3 for size in sizes) <= 4 * most_restrictions**3:
        batches = [[stage] for stage in stages]
    else:
        return None
    try:
        found = pd.DataFrame([analysis.results.wald_test(term, stages=batch) for batch in batches])
    except NotAvailableError:
        return ChiSquare(np.nan, 0, "none possible")
    df = int(found["df"].sum())
    error_df = found["df_denom"].iloc[0] + df - 1 if "df_denom" in found else np.inf
    return ChiSquare.wald(float(found["statistic"].sum()), df, error_df)


def tests_table(
    fit: Fit, table: pd.DataFrame, data: pd.DataFrame | Export, headers: Mapping[str, str] = _COLUMNS
) -> Block:
    """The tests by stage if they fit, and else those over all stages."""
    by_stage = len(fit.stages) > 1 and len(table) <= _TABLE_ROWS and (table["stage"] != "total").any()
    kinds = table["test"].unique()
    columns = {name: header for name, header in headers.items() if name != "test" or len(kinds) > 1}
    if "df_denom" not in table or table["pvalue"].isna().all():
        del columns["df_denom"]
    caption = "Tests that a term has no effect" + (f" ({kinds[0]})." if len(kinds) == 1 else ".")
    if by_stage:
        names = {
            name: wrap(f"[{index}] {name}", _NAME_WIDTH, 1) for name, index in stage_numbers(fit).items()
        }
        names["total"] = "All stages"
        shown = table.assign(group=table["term"], label=table["stage"].map(names))
    else:
        totals = table[table["stage"] == "total"]
        shown = totals.iloc[common.largest(totals["statistic"] - totals["df"], _TABLE_ROWS // 2)]
        shown = shown.assign(group="", label=shown["term"])
        columns["label"] = "Term"
        caption += " Each covers all stages." * (len(fit.stages) > 1)
        caption += common.left_out(len(shown), len(totals), "terms")
    if "df_denom" in columns:
        shown = shown.assign(df_denom=shown["df_denom"].where(shown["pvalue"].notna()))
    formats: dict[str, Format] = {"statistic": at_least(2), "df_denom": partial(rounded, decimals=1)}
    return grouped_table(
        data, shown, caption, columns, {name: formats[name] for name in formats.keys() & columns}
    )
