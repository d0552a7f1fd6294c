"""What was fitted, and what went amiss."""

from dataclasses import replace

import numpy as np
import pandas as pd

from covastats.formatting import count, percent
from covastats.plots.inputs import in_reading_order
from covastats.report.builders import parts
from covastats.report.builders.model.section import Section, in_words
from covastats.report.content import Block, Bullets, Heading, Note, Paragraph, Table
from covastats.results.lcova import LCOVAResults
from covastats.results.results import Results, fitted_of

_MODELS = {
    "COVA": "COVA (nested dichotomies; on a chain, the sequential logit) fits one logit at each node of the class "
    "tree, to the rows of the classes below that node. A node with more than two branches has a multinomial "
    "logit. A class's probability is the product along its path.",
    "OVA": "OVA fits one logit for each class against the rest, each on all the rows, and divides the "
    "probabilities by their sum. Each logit is called a stage here.",
    "Softmax": "Softmax is the multinomial logit: one stage, whose coefficients compare classes with the first.",
    "LCOVA": "LCOVA gives each node of the class tree a head: a softmax over the classes below it, summed by "
    "branch, which starts at the Softmax fit and is shrunk toward it. A class's probability is the product "
    "along its path.",
}
_ERRORS = {
    "nonrobust": "Standard errors are model-based.",
    "HC0": "Standard errors are robust (the HC0 sandwich).",
    "cluster": "Standard errors are cluster-robust.",
}
_ESTIMATORS = {"ml": "ML", "firth": "Firth"}
_STAGE_COLUMNS = {
    "rows": "Rows",
    "n_params": "Coefficients",
    "log_loss": "Log-loss",
    "pseudo_r2": "Pseudo-R²",
    "estimator": "Estimator",
}
_LEVERAGE_COLUMNS = {
    "strength": "Strength",
    "tried": "Best finite strength",
    "gain": "Its gain",
    "std_err": "Standard error",
    "paid": "Clear gain",
}


def subtitle(results: Results) -> str:
    """The size of the model."""
    fit = fitted_of(results).fit
    shape = f"{count(len(fit.classes), 'class', 'classes')} in {count(len(fit.stages), 'stage')}"
    clusters = "" if fit.sample.n_clusters is None else f" in {count(fit.sample.n_clusters, 'cluster')}"
    return (
        f"{shape}; {count(results.nobs, 'observation')}{clusters}; {count(results.n_params, 'coefficient')}"
    )


def section(results: Results) -> Section:
    """The formula, the tree and each stage's fit."""
    fit, stages = fitted_of(results).fit, results.stage_table()
    has_tree = fit.structure.tree is not None and len(stages) > 1
    caption = "The stages, each with the rows that reach it and its log-loss on them, in nats."
    table = parts.stage_table(
        stages.assign(estimator=stages["estimator"].replace(_ESTIMATORS)),
        "The fit of each stage, on its own training rows. McFadden's pseudo-R² is the share of the log-loss of "
        "the branch frequencies that the stage removes.",
        _STAGE_COLUMNS,
        stages["rows"],
    )
    heading, *drawing = parts.tree_section(results, caption) if has_tree else [Heading("Model")]
    blocks = [heading, Paragraph(_specification(results)), *drawing, replace(table, data=stages)]
    methods = [f"{_MODELS[fit.kind]} {_ERRORS[results.cov_type]} {_intervals(results)}"]
    if not isinstance(results, LCOVAResults):
        return Section(blocks, methods=methods)
    return Section([*blocks, _leverage(results)], [_leverage_finding(results)], methods)


def _intervals(results: Results) -> str:
    text = "Intervals are 95% Wald intervals."
    fits = fitted_of(results).fit.solution.fits
    has_profiles = any(stage.estimator == "firth" and stage.separation != "none" for stage in fits)
    if has_profiles and fitted_of(results).fit.variance.trusts_likelihood:
        text += " A separated stage's coefficients have intervals and p-values from the penalised profile likelihood."
    return text


def _specification(results: Results) -> str:
    fit = fitted_of(results).fit
    if fit.encoder.formula is None:
        text = f"The model was built from arrays, with {count(len(fit.encoder.names), 'column')}."
    else:
        text = f"The formula is {fit.encoder.formula}."
    if (fit.structure.allowed != fit.structure.allowed[0]).any():
        text += " Some stages have a formula of their own."
    for kind, name in fit.sample.weight_names.items():
        text += f" Rows have {'frequency' if kind == 'freq_weights' else 'sampling'} weights"
        text += "." if name == kind else f", from “{name}”."
    return text + (f" Clusters are given by “{fit.sample.cluster_name}”." if fit.sample.cluster_name else "")


def _leverage(results: LCOVAResults) -> Table:
    table = results.leverage
    caption = (
        "Leverage. At infinite strength a head stays at Softmax. A gain is the fall in held-out log-loss, in "
        "nats for each observation; as the best of several, it is a little flattering."
    )
    shown = table.assign(paid=table["paid"].astype(object).map({True: "yes", False: "no"}))
    columns = {name: header for name, header in _LEVERAGE_COLUMNS.items() if table[name].notna().any()}
    return replace(parts.stage_table(shown, caption, columns, table["gain"].fillna(0)), data=table)


def _leverage_finding(results: LCOVAResults) -> str:
    moved = [f"[{stage}]" for stage in np.flatnonzero(np.isfinite(results.leverage["strength"]))]
    if not moved:
        return "No head moved from its start, so this model predicts exactly as Softmax does."
    return f"{len(moved):,} of {count(len(results.stages), 'head')} moved from Softmax: {in_words(moved)}."


def cautions(results: Results) -> list[Block]:
    """A warning to stand under the findings, if they rest on a fit that is not an ordinary one."""
    fit, fits = fitted_of(results).fit, fitted_of(results).fit.solution.fits
    troubles = {
        "did not converge": [not stage.converged for stage in fits],
        "had infinite coefficients (separation)": [stage.infinite_directions is not None for stage in fits],
        "had separated rows, and so Firth's estimates": [
            stage.separation != "none" and stage.infinite_directions is None for stage in fits
        ],
        "had coefficients that cannot be estimated (aliasing)": [
            stage in fit.solution.aliased_stages for stage in range(len(fits))
        ],
    }
    texts = [
        f"Stage{'s' * (len(stages) > 1)} {in_words([f'[{stage}]' for stage in stages])} {trouble}."
        for trouble, mask in troubles.items()
        if len(stages := np.flatnonzero(mask))
    ]
    if results.n_dropped:
        texts.append(f"Missing values removed {results.n_dropped:,} of {count(fit.sample.n_rows, 'row')}.")
    if fit.structure.is_searched:
        texts.append("These data chose the tree, which p-values and intervals ignore.")
    return [Note(" ".join([*texts, "See Diagnostics."]), "warning")] if texts else []


def diagnostics(results: Results) -> Section:
    """The fit's notes, what was checked and found sound, and the classes' counts."""
    fit, sound = fitted_of(results).fit, []
    if not results.n_dropped:
        sound.append("No row was dropped for missing values.")
    if results.converged:
        sound.append("Every stage converged.")
    # Fits with a penalty are not checked for either.
    if all(stage.estimator == "ml" and stage.separation == "none" for stage in fit.solution.fits):
        sound.append("No stage is separated.")
        sound += [] if fit.solution.aliased_stages else ["No coefficient is aliased."]
    notes = [*results.notes, *([" ".join(sound)] if sound else [])]
    return Section([Heading("Diagnostics"), Bullets(notes), _counts(results)])


def _counts(results: Results) -> Table:
    fit = fitted_of(results).fit
    index = pd.Index(fit.structure.labels, name="class", tupleize_cols=False)
    share = fit.totals.weight / fit.totals.weight.sum()
    data = pd.DataFrame({"nobs": fit.totals.nobs, "share": share}, index)
    data = in_reading_order(data.assign(label=index), "label", results).drop(columns="label")
    shown = data.iloc[parts.largest(-data["nobs"], parts.FIGURE_ROWS)].rename_axis("Class")
    cut = "" if len(shown) == len(data) else f" Of {len(data):,}, the {len(shown)} rarest are shown."
    columns = {
        "nobs": "Observations",
        "share": "Weighted share" if fit.sample.has_sampling_weights else "Share",
    }
    return replace(
        Table.from_frame(shown, f"The classes.{cut}", columns=columns, formats={"share": percent}), data=data
    )
