"""The cross-validation behind a model's report: its rival, its rows and its tree."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from covastats.arrays import Array
from covastats.design.dataset import MemoryDataset
from covastats.errors import NotAvailableError, TooLargeError
from covastats.formatting import count
from covastats.loss import Audit, audit
from covastats.models import COVA
from covastats.models.model import Model
from covastats.report.builders.model import budget
from covastats.results.results import Results, fitted_of
from covastats.selection import Comparison, compare
from covastats.tree import Tree

_FOLDS = 5
_MOST_ROWS = 50_000
_MOST_PROBABILITIES = 2_000_000
# On a sample with fewer rows for each coefficient, overfitting would swamp what is being measured.
_ROWS_PER_COEFFICIENT = 10
# Choosing a penalty, or the heads' strengths, takes about so many fits.
_PATH = 10
_PAIR = 30
_LARGEST_FIRTH = 150
_ROWS_PER_COLUMN = 5
_LONGEST_CHAIN = 12
_MOST_CLASSES_SEARCHED = 5


@dataclass(frozen=True)
class Validation:
    """A ``comparison`` of the model, under its kind's name, with any ``rival``, and the model's own ``audit``.

    ``accuracy`` is the share of observations whose class was the most probable, and ``majority`` the share
    of the commonest class; both are None if some labels are only partly known. ``is_sample`` and
    ``holds_tree`` name the short cuts taken: only some rows, and a searched tree that is not searched for again.
    """

    comparison: Comparison
    audit: Audit
    rival: str | None
    accuracy: float | None
    majority: float | None
    is_sample: bool
    holds_tree: bool
    notes: list[str]


def validate(results: Results) -> Validation:
    """Cross-validate a model, with its own options, on as many of its rows as the budget allows."""
    _in_memory(results)
    rival, size, notes = _plan(results)
    tree = _tree(results)
    holds_tree = fitted_of(results).fit.structure.is_searched and (
        tree.search is None or len(tree.leaves) > _MOST_CLASSES_SEARCHED
    )
    return _cross_validate(results, rival, size, holds_tree, notes)


def validate_in_full(results: Results) -> Validation:
    """What ``compare`` gives on all the rows, beside the rival that the report has, if any."""
    try:
        rival, _, notes = _plan(results)
    except TooLargeError:
        rival, notes = None, []
    return _cross_validate(results, rival, len(_in_memory(results).codes), False, notes)


def _in_memory(results: Results) -> MemoryDataset:
    dataset = fitted_of(results).require_training("Cross-validation").dataset
    if not isinstance(dataset, MemoryDataset):
        raise NotAvailableError(
            "Cross-validation needs the rows in memory, and these are in a Dask collection. "
            "Use cs.compare on a sample of them."
        )
    return dataset


def _cross_validate(
    results: Results, rival: str | None, size: int, holds_tree: bool, notes: list[str]
) -> Validation:
    whole = _in_memory(results)
    rows = budget.some_rows(whole, size)
    is_sample = len(rows) < len(whole.codes)
    # Positions as row labels tell which row each held-out piece came from.
    dataset = whole.subset(rows)
    dataset = replace(dataset, sample=replace(dataset.sample, index=pd.RangeIndex(len(rows))))
    model, tree = fitted_of(results).model.with_training(dataset.arrange()), _tree(results)
    if holds_tree:
        tree = Tree(tree.to_nested())
        model = model.with_tree(tree)
        notes.append("The tree was chosen on these rows and is held fixed here, which flatters the model.")
    models = {fitted_of(results).fit.kind: model}
    if rival is not None:
        plain = COVA(replace(dataset, stage_keys=()).arrange(), None)
        models[rival] = plain.with_tree(Tree.flat(results.classes) if rival == "Softmax" else tree)
    units = dataset.sample.n_clusters or int(np.ceil(results.nobs))
    entrants = {name: _with_options(results, each) for name, each in models.items()}
    comparison = compare(entrants, cv=max(min(_FOLDS, units), 2), tree=tree)
    if is_sample:
        notes.append(
            f"To keep the report quick, this section uses {len(rows):,} rows drawn at random from "
            f"{len(whole.codes):,}. Fits on fewer rows predict worse, so it understates the model. "
            "cs.compare uses them all."
        )
    scores = _scores(results, comparison, dataset, dataset.sample.clusters, rival)
    return Validation(
        comparison, scores[0], rival, *scores[1:], is_sample, holds_tree, [*notes, *comparison.notes]
    )


def describe_tree(tree: Tree) -> str:
    """In words, the tree that is lent to a model without one."""
    return "a chain" if len(tree.leaves) <= _LONGEST_CHAIN else "a balanced tree"


def _is_softmax(results: Results) -> bool:
    return len(fitted_of(results).fit.stages) == 1 and fitted_of(results).fit.kind != "LCOVA"


def _tree(results: Results) -> Tree:
    """The tree by which losses are split: the model's own, if it has stages, or one in class order."""
    if results.tree is not None and len(results.tree.nodes) > 1:
        return results.tree
    return (Tree.chain if len(results.classes) <= _LONGEST_CHAIN else Tree.balanced)(results.classes)


def _plan(results: Results) -> tuple[str | None, int, list[str]]:
    """The rival, the number of rows to use, and why there is no rival."""
    fit = fitted_of(results).fit
    n_classes, n_columns = len(fit.classes), len(fit.encoder.names)
    order = (n_classes - 1) * n_columns
    repeats = _PATH if fit.options.l2_by_cv or fit.kind == "LCOVA" else 1
    row, factors = budget.fit_cost(results)

    def affordable(row: float, factors: float) -> int:
        size = min(
            (budget.ONE_FIT / repeats - factors / 3) / row, _MOST_ROWS, _MOST_PROBABILITIES / n_classes
        )
        return int(size) if size >= min(budget.n_rows(results), _ROWS_PER_COEFFICIENT * order) else 0

    if not (alone := affordable(row, factors)):
        raise TooLargeError(
            f"Cross-validating a model of {count(results.n_params, 'coefficient')} is too slow for a report. "
            "Call cs.compare for it."
        )
    if n_classes == 2:
        return None, alone, []
    if len(fit.structure.labels) > n_classes:
        return None, alone, ["Softmax cannot use partly known labels, so it is not compared."]
    if _is_softmax(results):
        return f"COVA on {describe_tree(_tree(results))}", alone, []
    firth = any(stage.estimator == "firth" or stage.separation != "none" for stage in fit.solution.fits)
    # Besides its products, a row has a weight for each pair of classes.
    softmax = budget.row_cost(order, firth=firth) + _PAIR * n_classes**2
    both = affordable(max(row, softmax), max(factors, order**3))
    # A class with few rows is apt to be separated in some fold, and a large Firth fit is slow.
    rarest = fit.totals.rows.min() * min(both / budget.n_rows(results), 1)
    if both and (order <= _LARGEST_FIRTH or rarest >= _ROWS_PER_COLUMN * n_columns):
        return "Softmax", both, []
    reason = (
        f"Softmax, with {order:,} coefficients in one stage, is too slow for a report; cs.compare can add it."
    )
    return None, alone, [reason]


def _with_options(results: Results, model: Model) -> Results:
    """What ``compare`` reads from a result, which is its options, on another model."""
    return Results(replace(fitted_of(results), model=model, training=model.training))


def _scores(
    results: Results, comparison: Comparison, dataset: MemoryDataset, groups: Array | None, rival: str | None
) -> tuple[Audit, float | None, float | None]:
    held, log_prob = comparison.held_out, comparison.log_probabilities
    rows, counts, own = held.index.to_numpy(), held["count"].to_numpy(), log_prob[fitted_of(results).fit.kind]
    sampling = None if dataset.sample.sampling_weights is None else dataset.sample.sampling_weights[rows]
    audited = audit(
        held["label"],
        own,
        comparison.tree,
        baseline=None if rival is None else log_prob[rival],
        log=True,
        freq_weights=counts,
        sampling_weights=sampling,
        groups=None if groups is None else groups[rows],
    )
    if len(dataset.labels) > len(results.classes):
        return audited, None, None
    weights, codes = counts * (1 if sampling is None else sampling), dataset.codes[rows]
    guessed = np.array([dataset.labels.index(label) for label in own.columns])[own.to_numpy().argmax(axis=1)]
    majority = np.bincount(codes, weights).max() / weights.sum()
    return audited, float(np.average(guessed == codes, weights=weights)), float(majority)
