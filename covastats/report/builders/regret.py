"""The reports of one regret, and of several on the same draws."""

import math

import numpy as np

from covastats import plots
from covastats.formatting import count, number, with_error
from covastats.loss import Regret, Regrets
from covastats.report.builders import parts
from covastats.report.builders.dispatch import describe
from covastats.report.builders.simulation import convergence_section
from covastats.report.content import Bullets, Document, Heading

_COLUMNS = {
    "weight": "Weight",
    "regret": "Conditional regret",
    "contribution": "Contribution",
    "std_err": "Standard error",
}
_METHODS = [
    "Regret is a model's expected log-loss minus that of the true probabilities: the mean Kullback–Leibler "
    "divergence of the model from the truth. Logs are natural, so the unit is the nat.",
    "By the chain rule of that divergence, regret is exactly the sum over stages of a weight, the true "
    "probability of reaching the stage, times the regret of the stage's choice of branch given that it is "
    "reached (Ben-Yishai and Ordentlich, ISIT 2021). Standard errors describe the sampling of the rows "
    "scored, with the model held fixed.",
]


@describe.register
def _regret(result: Regret) -> Document:
    stages, sizes = result.stages, result.stages["contribution"]
    blocks = [
        Heading("Findings"),
        Bullets(_findings(result)),
        *parts.tree_section(result, "The stages, each with its weight and its conditional regret in nats."),
        Heading("Regret by stage"),
        parts.stage_figure(plots.decomposition, result, "Contributions, which sum to the regret.", sizes),
        parts.stage_table(
            stages, "Regret by stage, in nats. The standard error is the contribution's.", _COLUMNS, sizes
        ),
        parts.stage_figure(
            plots.stage_weights,
            result,
            "Weight against conditional regret. A bar is as thick as its stage's weight, so its area is "
            "the contribution.",
            sizes,
        ),
        *([] if result.trace is None else convergence_section(result)),
        *parts.methods_section(_METHODS),
    ]
    return Document("Regret by stage", blocks, f"{parts.shape(result.tree)}; {count(result.nobs, 'row')}")


def _findings(result: Regret) -> list[str]:
    stages = result.stages
    findings = [
        f"The model's regret is {with_error(result.total, result.std_err)}: "
        "its expected log-loss exceeds that of the true probabilities by this much.",
        *parts.largest_share(stages, "regret"),
    ]
    if len(stages) > 1 and 1e-12 < result.total < math.inf:
        worst = int(np.nanargmax(stages["regret"]))
        findings.append(
            f"Once reached, {parts.stage_name(stages, worst)}, is modelled worst, with a conditional regret "
            f"of {number(stages['regret'].iloc[worst])} nats. "
            f"It is reached with probability {number(stages['weight'].iloc[worst])}."
        )
    return findings


@describe.register
def _regrets(result: Regrets) -> Document:
    first = next(iter(result.models.values()))
    sizes = sum(model.stages["contribution"] for model in result.models.values())
    columns = {
        "regret": "Regret",
        "std_err": "Standard error",
        "difference": "Minus the first",
        "difference_std_err": "Its standard error",
    }
    caption = "Regret in nats. Differences are paired, since all models met the same draws."
    blocks = [
        Heading("Findings"),
        Bullets(_ranking(result)),
        Heading("Models"),
        parts.model_table(result.table, caption, columns),
        Heading("Regret by stage"),
        parts.stage_figure(plots.decomposition, result, "Contributions to each model's regret.", sizes),
        *parts.methods_section(_METHODS),
    ]
    return Document("Regret by model", blocks, f"{parts.shape(first.tree)}; {count(first.nobs, 'draw')}")


def _ranking(result: Regrets) -> list[str]:
    best, *others = sorted(result.models, key=lambda name: result[name].total)
    if math.isinf(result[best].total):
        return ["Every model has infinite regret: each gives probability 0 to a class that can occur."]
    findings = [f"“{best}” has the lowest regret, {with_error(result[best].total, result[best].std_err)}."]
    for name in others:
        gap = result.differences[name, best]
        is_close = gap.estimate <= 2 * gap.std_err < math.inf
        doubt = ", which is within two standard errors of 0" if is_close else ""
        findings.append(
            f"The regret of “{name}” is higher by {with_error(gap.estimate, gap.std_err)}{doubt}."
        )
    return findings
