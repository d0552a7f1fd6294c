"""The report of an audit. The true probabilities are unknown here, so it speaks only of log-loss."""

import math

import numpy as np
import pandas as pd

from covastats import plots
from covastats.formatting import count, percentage, with_error
from covastats.loss import Audit
from covastats.report.builders import parts
from covastats.report.builders.dispatch import describe
from covastats.report.content import Block, Bullets, Document, Heading, Note

_COLUMNS = {
    "rows": "Rows",
    "log_loss": "Log-loss",
    "contribution": "Contribution",
    "std_err": "Standard error",
    "information_gain": "Information gain",
    "calibration_error": "Calibration error",
}
_BASELINE_COLUMNS = {
    "log_loss": "Log-loss",
    "baseline_log_loss": "Baseline's log-loss",
    "difference": "Difference of contributions",
    "difference_std_err": "Standard error",
}
_METHODS = [
    "Log-loss is the mean of minus the natural log of the probability given to the observed class. At each "
    "stage on the way to its class, a row loses minus the log of its branch's share of the stage's "
    "probability, and these losses sum exactly to the row's. A stage's log-loss is the mean over the rows "
    "that reach it; times their share of all rows, that is its contribution.",
    "Information gain is the log-loss of predicting the stage's branch frequencies, minus the classifier's. "
    "Calibration error is the mean gap between observed frequency and predicted probability within bins of "
    "the prediction, on the stage's worst curve: that of a branch, or of the most probable branch. Chance "
    "alone makes it positive, the more so on few rows. Standard errors describe the sampling of the rows scored, "
    "with the classifier held fixed.",
]
_CAUTION = (
    "Log-loss includes noise that no model can remove, so a stage that loses much may be hard rather than "
    "badly modelled. On rows that the classifier was trained on, these figures flatter it."
)


@describe.register
def _audit(result: Audit) -> Document:
    stages, sizes = result.stages, result.stages["contribution"]
    findings = [
        f"The classifier's mean log-loss is {with_error(result.total, result.std_err)}.",
        *parts.largest_share(stages, "log-loss"),
        *_against_baseline(result),
        *_weak_stages(stages),
    ]
    blocks = [
        Heading("Findings"),
        Bullets(findings),
        Note(_CAUTION),
        *parts.tree_section(result, "The stages, each with the rows that reach it and its log-loss in nats."),
        Heading("Log-loss by stage"),
        parts.stage_figure(plots.decomposition, result, "Contributions, which sum to the log-loss.", sizes),
        parts.stage_table(
            stages, "Log-loss by stage, in nats. The standard error is the contribution's.", _COLUMNS, sizes
        ),
        *([] if result.difference is None else _baseline_section(result)),
        Heading("Calibration"),
        parts.stage_figure(
            plots.calibration,
            result,
            parts.CALIBRATION,
            stages["rows"][stages["rows"] > 0],
        ),
        *parts.methods_section(_METHODS),
    ]
    return Document(
        "Audit of a classifier", blocks, f"{parts.shape(result.tree)}; {count(result.nobs, 'row')}"
    )


def _baseline_section(result: Audit) -> list[Block]:
    sizes = result.stages["difference"].abs()
    caption = "Contribution minus the baseline's. Left of zero, the classifier does better."
    return [
        Heading("Against the baseline"),
        parts.stage_figure(plots.differences, result, caption, sizes),
        parts.stage_table(result.stages, "Paired differences by stage, in nats.", _BASELINE_COLUMNS, sizes),
    ]


def _against_baseline(result: Audit) -> list[str]:
    gap, error = result.difference, result.difference_std_err
    if gap is None or error is None:
        return []
    if math.isnan(gap):
        return ["The baseline's log-loss is infinite too, so the two cannot be compared."]
    if not (abs(gap) > 2 * error or math.isinf(gap)):
        return [f"It does not differ clearly from the baseline: the difference is {with_error(gap, error)}."]
    verdict, side = ("better", "lower") if gap < 0 else ("worse", "higher")
    findings = [
        f"It does {verdict} than the baseline: its log-loss is {side} by {with_error(abs(gap), error)}."
    ]
    if len(result.stages) > 1:
        top = int(np.nanargmax(np.sign(gap) * result.stages["difference"]))
        findings.append(
            f"The largest part of that difference arises at {parts.stage_name(result.stages, top)}."
        )
    return findings


def _weak_stages(stages: pd.DataFrame) -> list[str]:
    findings = []
    gain = stages["information_gain"]
    if idle := int((gain < 0).sum()):
        findings.append(
            f"At {idle:,} of {count(len(stages), 'stage')} the classifier loses more than would the branch "
            f"frequencies of these rows, by most at {parts.stage_name(stages, int(np.nanargmin(gain)))}."
        )
    worst = int(np.nanargmax(stages["calibration_error"]))
    findings.append(
        f"Predicted and observed frequencies are furthest apart at {parts.stage_name(stages, worst)}: by "
        f"{percentage(stages['calibration_error'].iloc[worst])} percentage points on average, on "
        f"{count(stages['rows'].iloc[worst], 'row')}."
    )
    return findings
