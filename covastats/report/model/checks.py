"""Whether the model fits its rows, by ``diagnose``."""

from functools import partial
from typing import Any

import pandas as pd

from covastats import plots
from covastats.errors import TooLargeError
from covastats.formatting import Format, count, p_value, rounded
from covastats.report import common
from covastats.report.content import Block, Bullets, Figure, Paragraph, Table
from covastats.report.model.analysis import Analysis, PooledAnalysis, Section
from covastats.results.diagnosis.diagnosis import Diagnosis

# Multiplications, and tests, that a report may spend.
_BUDGET = 1e11
_MOST_CHECKS = 2_000
_MOST_FINDINGS = 4
_MOST_PANELS = 6
_LONGEST_QUOTED = 180
_TABLE_ROWS = 30
# In inches. Left to itself, it would take half a page.
_LONE_PANEL = 2.4
_METHODS = (
    "The checks are score tests in each stage, for a curve in each number, for {}calibration, with Holm's "
    "correction over them all."
)


def section(analysis: Analysis) -> Section:
    """What was flagged and what to change, observed shares beside fitted ones, and what sways the fit."""
    is_pooled = isinstance(analysis, PooledAnalysis)
    checked = analysis.sets[0] if isinstance(analysis, PooledAnalysis) else analysis
    with_pairs = _can_afford_pairs(checked)
    diagnosis = checked.results.diagnose(common.ALPHA, interactions=with_pairs)
    made = count(diagnosis.table["pvalue"].notna().sum(), "check") + " of the first imputation" * is_pooled
    flagged, n_flagged = diagnosis.findings, diagnosis.table["flagged"].sum()
    scope = f"Of {made}, {count(n_flagged) if flagged else 'none'} flagged a lack of fit."
    blocks: list[Block] = [Paragraph(scope + " Interactions were too many to check here." * (not with_pairs))]
    if texts := [*map(str, flagged[:_MOST_FINDINGS]), *diagnosis.notes]:
        blocks.append(Bullets(texts))
    if flagged:
        first = f"{flagged[0].problem} " * (len(flagged[0].problem) <= _LONGEST_QUOTED)
        scope = f"The model does not fit throughout, so read these with care. {first}See Checks."
    return Section(
        [*blocks, _figure(checked, diagnosis)],
        findings=[scope] if diagnosis.table["pvalue"].notna().any() else [],
        methods=[_METHODS.format("each pair's interaction and for " * with_pairs)],
        appendix={"Checks and influence": partial(_tables, diagnosis)},
    )


def _can_afford_pairs(analysis: Analysis) -> bool:
    """Whether interactions can be checked too. It refuses a model too large for any check."""
    n_variables, n_stages = len(analysis.fit.encoder.variables), len(analysis.fit.stages)
    one_pass = analysis.pass_cost()[0] * analysis.n_rows
    if one_pass > _BUDGET or n_stages * n_variables > _MOST_CHECKS:
        raise TooLargeError("The checks of so large a model are too slow for a report. Call diagnose().")
    return one_pass * n_variables / 2 <= _BUDGET and n_stages * n_variables**2 / 2 <= _MOST_CHECKS


def _figure(analysis: Analysis, diagnosis: Diagnosis) -> Block:
    caption, stages = "Observed shares with 95% intervals, beside the fitted ones, ", None
    if diagnosis.findings:
        caption += "for the clearest checks that were flagged."
    else:
        rows = analysis.results.stage_table()["rows"]
        stages = common.largest(rows, _MOST_PANELS)
        caption += "in groups of rows by their fitted probability."
        caption += common.left_out(len(stages), len(rows), "stages")
    shares = diagnosis.shares(stages=stages)

    def draw(ax: Any) -> None:
        plots.checks(shares, ax=ax)
        if shares.groupby(["stage", "check", "term"]).ngroups == 1:
            ax.figure.set_figheight(_LONE_PANEL)

    return Figure.draw(draw, caption)


def _tables(diagnosis: Diagnosis) -> list[Block]:
    table, units = diagnosis.table, diagnosis.influence.drop_duplicates("stage")
    clearest = table.nsmallest(_TABLE_ROWS // 3, "pvalue")
    checks = _table(
        clearest.assign(flagged=clearest["flagged"].map({True: "yes", False: "no"})),
        "The checks with the smallest p-values. Those are unadjusted, and flags are after Holm's correction.",
        {"stage": "Stage", "check": "Check", "term": "Term", "df": "df", "pvalue": "p", "flagged": "Flagged"},
        {"pvalue": p_value},
    )
    far = units.iloc[common.largest(units["cooks_distance"], _TABLE_ROWS)]
    influence = _table(
        far.assign(unit=[f"{unit} {label}" for unit, label in zip(far["unit"], far["label"], strict=True)]),
        "What sways each stage most, and how many standard errors a coefficient would move without it.",
        {
            "stage": "Stage",
            "unit": "Unit",
            "term": "Term",
            "shift": "Shift",
            "cooks_distance": "Cook's distance",
        },
        {"shift": partial(rounded, decimals=2)},
    )
    return [checks, influence]


def _table(rows: pd.DataFrame, caption: str, columns: dict[str, str], formats: dict[str, Format]) -> Table:
    return Table.from_frame(rows.reset_index(drop=True), caption, columns=columns, formats=formats)
