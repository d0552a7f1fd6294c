"""The search for the class tree that the data support best."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from covastats.arrays import Array, as_counts
from covastats.errors import CovastatsError, NotAvailableError, check_option, listing
from covastats.models import COVA, Model
from covastats.progress import progress_bar
from covastats.selection.entrants import Candidate
from covastats.selection.folds import whole_number
from covastats.selection.programme import best_trees
from covastats.selection.scoring import Criterion, Scores, branch_table
from covastats.selection.search import CRITERIA, Search
from covastats.selection.settings import SearchMethod, Settings, ShapeName
from covastats.selection.shapes import Split, Splits, splits_of


def search_tree(
    model: Any,
    criterion: Criterion = "aic",
    *,
    shape: ShapeName = "binary",
    together: Iterable[Iterable[Any]] | None = None,
    method: SearchMethod = "auto",
    top: int = 10,
    bootstrap: int = 0,
    cv: int = 5,
    groups: Any = None,
    rng: Any = 0,
) -> Search:
    """The binary tree, or the order of a chain, on which a COVA model scores best.

    criterion  ``"aic"`` or ``"bic"``, as of ``fit(method="ml")``, so at the likelihood's supremum on a
               separated split; or ``"cv"``, the held-out log-loss of the default fit over ``cv`` folds
    shape      ``"binary"`` or ``"chain"``
    together   groups of classes, disjoint or nested. Each stays a branch, or in a chain an unbroken run
    method     ``"exact"`` fits every split, about 3^K / 2 (for a chain K 2^(K-1)), and proves its answer;
               ``"heuristic"`` is a local search; ``"auto"`` is exact where that is affordable
    top        the length of the ranking
    bootstrap  the number of resamples on which to repeat the search, for each split's support
    groups     cluster ids, a column name or one for each row: clusters are held out and resampled whole,
               and a row without one is dropped
    rng        a seed or ``numpy.random.Generator`` for folds and resamples

    A tree's score is a sum over its splits, so dynamic programming over sets of classes finds the best.
    """
    check_option("criterion", criterion, tuple(CRITERIA))
    check_option("shape", shape, ("binary", "chain"))
    check_option("method", method, ("auto", "exact", "heuristic"))
    top, bootstrap = whole_number("top", top, 1), whole_number("bootstrap", bootstrap, 0)
    asked = Settings(criterion, shape, _read_together(together), method, whole_number("cv", cv, 2))
    model, clusters = _subject(Candidate.of(model, "search_tree"), groups, criterion)
    settings, splits = asked.settled(model)
    trees, rng = settings.trees_on(model.classes), np.random.default_rng(rng)
    folds = settings.folds(model, clusters, rng)
    with progress_bar("Fitting splits", None if splits is None else len(splits), "split") as bar:
        scores = settings.score(model, folds, splits, bar.update)
        n_splits = len(scores)
        ranked = best_trees(scores, trees.everything, top)
        own = splits_of(model.tree, model.classes) if model.tree.is_binary else []
        scores.polish([*own, *sorted(frozenset().union(*ranked))])
    ranked.sort(key=scores.total)
    winners = Counter[Splits]()
    with progress_bar("Resampling", bootstrap, "resample") as bar:
        for _ in range(bootstrap):
            winners[settings.best(model, folds.resampled(rng), splits)] += 1
            bar.update()
    rivals = [trees.tree(tree, model.classes) for tree in ranked]
    chosen = splits_of(rivals[0], model.classes)
    stages = pd.Index(rivals[0].stage_names, name="stage")
    return Search(
        model=model.with_tree(rivals[0].as_searched(settings)),
        settings=settings,
        ranking=_ranking([tree.to_newick() for tree in rivals], ranked, scores, winners),
        stages=_stages(model, chosen, scores, stages),
        support=_support(chosen, winners, stages) if bootstrap else None,
        bootstrap=bootstrap,
        start=model.tree,
        start_score=scores.total(own) if own else None,
        n_splits=n_splits,
        clusters=None
        if clusters is None
        else pd.Series(clusters, model.dataset.in_memory().sample.index, name="groups"),
    )


def _read_together(together: Any) -> tuple[tuple[Any, ...], ...]:
    def is_list(value: Any) -> bool:
        return isinstance(value, Iterable) and not isinstance(value, str)

    groups = together.values() if isinstance(together, Mapping) else () if together is None else together
    if not is_list(groups) or not all(map(is_list, groups := list(groups))):
        raise CovastatsError(
            f'together takes a list of groups of classes, such as [["a", "b"], ["c", "d"]], not {together!r}.'
        )
    return tuple(map(tuple, groups))


def _subject(candidate: Candidate, groups: Any, criterion: Criterion) -> tuple[COVA, Array | None]:
    """The model to search, without any rows that lack a cluster, and its rows' clusters."""
    model, clusters = searchable(candidate.model, criterion), candidate.cluster_codes(groups)
    options = None if candidate.fitted is None else candidate.fitted.fit.options
    if options and (options.l2 or options.l2_by_cv or options.method == "firth"):
        raise NotAvailableError(
            "search_tree scores unpenalised fits, so it cannot keep this result's penalty. "
            "Search its model, then fit the tree found with the penalty."
        )
    if clusters is None or (clusters >= 0).all():
        return model, clusters
    return searchable(candidate.without(clusters < 0, groups).model, criterion), clusters[clusters >= 0]


def searchable(model: Model, criterion: Criterion) -> COVA:
    """The model, if its score is a sum over the splits of any tree."""
    reason = None
    if model.kind == "LCOVA":
        reason = "LCOVA's stages all start from one Softmax fit, so a stage's loss is not its own"
    elif not isinstance(model, COVA):
        reason = f"{model.kind} has no class tree to choose"
    elif model.structure.shared.any():
        reason = "shared slopes tie the stages together, so a stage's loss is not its own"
    elif model.dataset.stage_keys:
        reason = "stage formulas belong to the stages of one tree"
    elif partial := [label for label in model.dataset.labels if label not in model.classes]:
        raise NotAvailableError(
            f"The tree cannot be searched for: rows labelled {listing(partial)} are known only by a node of "
            "this tree, so other trees would not use the same rows. Leave those rows out of the search."
        )
    elif model.dataset.sample.has_sampling_weights and criterion != "cv":
        raise NotAvailableError(
            f'There is no {CRITERIA[criterion]} under sampling weights. Search with criterion="cv".'
        )
    else:
        return model
    raise NotAvailableError(
        f"The tree cannot be searched for: {reason}. Search a plain COVA model of the same data, and use "
        "the tree that it finds."
    )


def _ranking(
    texts: list[str], ranked: list[Splits], scores: Scores, winners: Counter[Splits]
) -> pd.DataFrame:
    totals = np.array([scores.total(tree) for tree in ranked])
    columns = {"tree": texts, "score": totals, "difference": totals - totals[0]}
    if winners:
        columns["wins"] = [winners[tree] / winners.total() for tree in ranked]
    return pd.DataFrame(columns, pd.RangeIndex(1, len(ranked) + 1, name="rank"))


def _stages(model: COVA, splits: list[Split], scores: Scores, index: pd.Index) -> pd.DataFrame:
    rows = (branch_table(splits, len(model.classes)) >= 0) @ model.rows.totals.nobs
    return pd.DataFrame({"rows": as_counts(rows), "score": [scores[s] for s in splits]}, index)


def _support(splits: list[Split], winners: Counter[Splits], index: pd.Index) -> pd.DataFrame:
    by_split, by_group = Counter[Split](), Counter[int]()
    for tree, wins in winners.items():
        by_split.update(dict.fromkeys(tree, wins))
        by_group.update(dict.fromkeys(map(sum, tree), wins))
    counts = [(by_split[split], by_group[sum(split)]) for split in splits]
    return pd.DataFrame(counts, index, ["split", "group"]) / winners.total()
