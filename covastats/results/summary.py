"""What a summary says: the whole fit, the tree, then each stage."""

import textwrap
from collections.abc import Iterator, Mapping
from contextlib import suppress
from math import isnan
from typing import Any

import numpy as np
import pandas as pd

from covastats.arrays import Array
from covastats.errors import NotAvailableError
from covastats.results.coefficients import Coefficients, normal_quantile
from covastats.results.layout import WIDTH, Drawing, SummaryDocument, SummaryTable
from covastats.tree import Tree

_ESTIMATORS = {"ml": "maximum likelihood", "firth": "Firth's penalised likelihood"}
_FIGURES = {
    "Log-likelihood": ("llf", ",.3f"),
    "Null log-likelihood": ("llnull", ",.3f"),
    "Pseudo-R2 (McFadden)": ("prsquared", ".4f"),
    "AIC": ("aic", ",.3f"),
    "BIC": ("bic", ",.3f"),
    "Parameters": ("n_params", ","),
}
_MOST_LINES_DRAWN = 80


def summarise(
    results: Coefficients, alpha: float, odds_ratios: bool, extra: Mapping[str, pd.DataFrame]
) -> SummaryDocument:
    """The summary, with the ``extra`` tables, by title, ahead of the stages."""
    tables = [_overview(results)]
    if results.tree is not None and len(results.fit.stages) > 1:
        tables.append(_tree(results.tree))
    tables += [_frame(title, frame) for title, frame in extra.items()]
    return SummaryDocument([*tables, *_stages(results, alpha, odds_ratios)], results.notes)


def summarise_stage(
    results: Coefficients, index: int, alpha: float, extra: Mapping[str, pd.DataFrame]
) -> SummaryDocument:
    """The part of the summary that concerns one stage."""
    tables = [_frame(title, frame) for title, frame in extra.items()]
    return SummaryDocument([*tables, *_stages(results, alpha, False, only=index)], results.notes)


def _number(value: float) -> str:
    """Four decimals, unless that would hide a small number or sprawl on a large one."""
    if isnan(value):
        return ""
    return f"{value:.4f}" if value == 0 or 1e-3 <= abs(value) < 1e6 else f"{value:.3e}"


def _count(value: float) -> str:
    return f"{value:,.2f}".removesuffix(".00")


def _overview(results: Coefficients) -> SummaryTable:
    fit, sample = results.fit, results.fit.sample
    clusters = "" if sample.n_clusters is None else f" ({sample.n_clusters:,} of {sample.clusters})"
    left = {
        "Model": fit.kind,
        "Response": sample.response,
        "Classes": f"{len(fit.classes):,}",
        "Observations": _count(results.nobs),
        "Rows dropped": f"{results.n_dropped:,}",
        "Covariance type": results.cov_type + clusters,
    }
    right = dict.fromkeys(_FIGURES, "n/a")
    for label, (name, form) in _FIGURES.items():
        with suppress(NotAvailableError):
            right[label] = format(getattr(results, name), form)
    rows = [[f"{a}:", left[a], f"{b}:", right[b]] for a, b in zip(left, right, strict=True)]
    formula = [] if fit.encoder.formula is None else [f"Formula: {fit.encoder.formula}"]
    return SummaryTable([f"{fit.kind} results", *formula], (), rows, "lrlr")


def _tree(tree: Tree) -> Drawing:
    if len(tree.nodes) + len(tree.leaves) <= _MOST_LINES_DRAWN:
        lines = tree.draw().splitlines()
        if _is_alphabetical_chain(tree):
            lines.append("This chain is alphabetical. If the classes have another order, give it or a tree.")
        return Drawing("Class tree ([i] is stage i)", lines)
    return Drawing("Class tree (Newick)", textwrap.wrap(tree.to_newick(), WIDTH, break_on_hyphens=False))


def _is_alphabetical_chain(tree: Tree) -> bool:
    """Whether the tree is the default for words, which is seldom the order that they stand for."""
    words = all(isinstance(leaf, str) and len(leaf) > 1 and leaf[0].isalpha() for leaf in tree.leaves)
    return words and tree == Tree.chain(sorted(tree.leaves))


def _frame(title: str, frame: pd.DataFrame) -> SummaryTable:
    flat = frame.reset_index()
    rows = [
        [_number(cell) if isinstance(cell, float) else str(cell) for cell in row]
        for row in flat.itertuples(index=False)
    ]
    aligns = "".join("r" if dtype.kind in "iuf" else "l" for dtype in flat.dtypes)
    return SummaryTable([title], [str(name) for name in flat.columns], rows, aligns)


def _cells(results: Coefficients, alpha: float, odds_ratios: bool) -> dict[str, Any]:
    """For each heading, text by vector and column. With odds ratios, the interval is theirs."""
    normal_quantile(alpha)
    coef = results.params.to_numpy().T
    try:
        errors = results.bse.to_numpy().T
    except NotAvailableError:
        errors = np.full(coef.shape, np.nan)
    has_errors = not np.isnan(errors).all()
    numbers = {"coef": (coef, _number)}
    if has_errors:
        numbers["std err"] = errors, _number
        if results.has_pvalues:
            numbers["z"] = results.tvalues.to_numpy().T, "{:.3f}".format
            numbers["P>|z|"] = results.pvalues.to_numpy().T, "{:.3f}".format
    low, high = results._limits(alpha, "auto") if has_errors else (errors, errors)
    if odds_ratios:
        with np.errstate(over="ignore"):
            numbers["odds ratio"], low, high = (np.exp(coef), _number), np.exp(low), np.exp(high)
    if has_errors:
        numbers |= {f"[{alpha / 2:g}": (low, _number), f"{1 - alpha / 2:g}]": (high, _number)}
    return {
        heading: [["" if isnan(value) else form(value) for value in vector] for vector in values.tolist()]
        for heading, (values, form) in numbers.items()
    }


def _stages(
    results: Coefficients, alpha: float, odds_ratios: bool, only: int | None = None
) -> Iterator[SummaryTable]:
    fit, cells = results.fit, _cells(results, alpha, odds_ratios)
    names, stages = fit.encoder.names, results.stage_table()

    def table(caption: list[str], vector: int, columns: Array) -> SummaryTable:
        rows = [[names[j], *(text[vector][j] for text in cells.values())] for j in np.flatnonzero(columns)]
        for row in rows:
            row[1] = row[1] or "aliased"
        return SummaryTable(caption, ["", *cells], rows, "l" + "r" * len(cells))

    own = fit.problem.allowed
    # Without an intercept, a stage may have nothing of its own to show.
    if (shared := fit.problem.shared) is not None and only is None and (own & ~shared).any(axis=1).all():
        yield table(["Slopes shared by all stages"], 0, shared)
        own = own & ~shared
    for index, (name, stage) in enumerate(zip(stages.index, stages.to_dict("records"), strict=True)):
        if only not in (None, index):
            continue
        caption = [f"Stage {index}: {name}", stage["event"], _facts(stage)]
        vectors = range(len(fit.contrasts))[fit.link.vectors[index]]
        for vector in vectors:
            if len(vectors) > 1:
                caption = [*caption, f"Coefficients of {fit.contrasts[vector]}"]
            yield table(caption, vector, own[index])
            caption = []


def _facts(stage: Mapping[str, Any]) -> str:
    facts = [f"{_count(stage['rows'])} rows", _ESTIMATORS.get(stage["estimator"], stage["estimator"])]
    if stage["separation"] != "none":
        facts.append("completely separated" if stage["separation"] == "complete" else "quasi-separated")
    elif not stage["converged"]:
        facts.append("NOT CONVERGED")
    return "; ".join([*facts, f"log-likelihood {stage['llf']:,.3f}", f"pseudo-R2 {stage['pseudo_r2']:.4f}"])
