"""The report of a Monte-Carlo estimate."""

from typing import Any

from covastats import plots
from covastats.formatting import count, with_error
from covastats.loss import Estimate
from covastats.report.builders import parts
from covastats.report.builders.dispatch import describe
from covastats.report.content import Block, Bullets, Document, Heading


def convergence_section(result: Any) -> list[Block]:
    """How a result's Monte-Carlo estimate settled."""
    caption = "The estimate as draws were added. The dashed line is its final value."
    return [Heading("Convergence"), parts.figure(plots.convergence, result, caption)]


@describe.register
def _estimate(result: Estimate) -> Document:
    findings = [
        f"From {count(result.nobs, 'draw')}, the estimate is {with_error(result.estimate, result.std_err)}.",
        "Halving the standard error takes four times as many draws.",
    ]
    methods = ["The estimate is a mean over independent draws, and its standard error is that of a mean."]
    blocks = [
        Heading("Findings"),
        Bullets(findings),
        *convergence_section(result),
        *parts.methods_section(methods),
    ]
    return Document("Monte-Carlo estimate", blocks)
