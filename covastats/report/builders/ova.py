"""The report of the bound on one-versus-all regret."""

from dataclasses import replace

from covastats import plots
from covastats.formatting import count, with_error
from covastats.loss import OVABound
from covastats.report.builders import parts
from covastats.report.builders.dispatch import describe
from covastats.report.content import Bullets, Document, Heading, Table

_METHODS = [
    "One-versus-all (OVA) models each class against the rest, and divides the probabilities by their sum. "
    "A class's binary regret is the mean Kullback–Leibler divergence of its own model from the truth, in "
    "nats. The regret of the normalised probabilities is at most the sum of the binary regrets "
    "(Ben-Yishai and Ordentlich, ISIT 2021)."
]


@describe.register
def _ova_bound(result: OVABound) -> Document:
    binary, sizes = result.binary.rename_axis("Class"), result.binary["regret"]
    worst = binary.iloc[sizes.argmax()]
    findings = [
        f"The regret of one-versus-all is {with_error(result.regret, result.regret_std_err)}.",
        f"Its bound, the sum of the binary regrets, is {with_error(result.bound, result.bound_std_err)}, "
        f"which leaves a slack of {with_error(result.slack, result.slack_std_err)}.",
        f"Class “{worst.name}” has the largest binary regret, "
        f"{with_error(worst['regret'], worst['std_err'])}.",
    ]
    drawn, listed = (
        binary.iloc[parts.largest(sizes, most)] for most in (parts.FIGURE_ROWS, parts.TABLE_ROWS)
    )
    table = Table.from_frame(
        listed,
        "Each class against the rest, in nats." + parts.left_out(len(listed), len(binary), "classes"),
        columns={"regret": "Binary regret", "std_err": "Standard error"},
    )
    blocks = [
        Heading("Findings"),
        Bullets(findings),
        Heading("Regret by class"),
        parts.figure(
            plots.ova_bound,
            result,
            "Binary regrets and the bound that they give."
            + parts.left_out(len(drawn), len(binary), "classes"),
            classes=list(drawn.index),
        ),
        replace(table, data=result.binary),
        *parts.methods_section(_METHODS),
    ]
    subtitle = f"{count(len(binary), 'class', 'classes')}; {count(result.nobs, 'row')}"
    return Document("The bound on one-versus-all regret", blocks, subtitle)
