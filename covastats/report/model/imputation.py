"""What the missing values cost pooled results."""

from functools import partial

from covastats.formatting import Format, percent, rounded
from covastats.report import common
from covastats.report.content import Block, Paragraph
from covastats.report.model.analysis import Analysis, PooledAnalysis, Section

_ROWS = 10
_COLUMNS = {"contrast": "Stage", "term": "Term", "fmi": "Missing information", "df": "df"}
_METHODS = (
    "Every coefficient, probability and effect was computed in each of {m} completed data sets, and pooled by "
    "Rubin's rules, with Barnard and Rubin's degrees of freedom. Joint tests are D1. They are valid if the "
    "imputations are: drawn at random, from a model that has the response and all of these terms, for values "
    "that are missing at random. No log-loss is given, since imputed values carry information about the response."
)


def section(analysis: Analysis) -> Section:
    """The coefficients that lose most information."""
    assert isinstance(analysis, PooledAnalysis)
    m, tidy = len(analysis.sets), analysis.named_coefficients().dropna(subset="fmi")
    finding = f"The estimates pool {m} imputations of the missing values."
    blocks: list[Block] = [Paragraph(finding)]
    if len(tidy):
        worst = tidy.loc[tidy["fmi"].idxmax()]
        finding += (
            f" The missing information is largest for “{worst['term']}”, at {percent(worst['fmi'], 0)}."
        )
        caption = "The coefficients that lose the largest share of their information to missing values."
        formats: dict[str, Format] = {"fmi": percent, "df": partial(rounded, decimals=1)}
        blocks = [
            common.grouped_table(tidy.nlargest(_ROWS, "fmi").assign(group=""), caption, _COLUMNS, formats)
        ]
    return Section(blocks, [finding], [_METHODS.format(m=m)], is_folded=True)
