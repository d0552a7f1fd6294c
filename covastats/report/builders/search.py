"""The report of a search for a tree."""

from dataclasses import replace

from covastats.formatting import Format, at_least, count, number
from covastats.report.builders import parts
from covastats.report.builders.dispatch import describe
from covastats.report.content import Block, Bullets, Document, Heading, Note, Table
from covastats.selection import Search
from covastats.selection.search import CRITERIA
from covastats.tree import Tree

# A difference of AIC or BIC below this is customarily taken as no evidence.
_CLOSE = 2.0
_MOST_CLASSES_WRITTEN = 12
_MOST_SPLITS_NAMED = 4
_CAUTION = (
    "The data chose this tree, so its score flatters it, and p-values of a fit on it ignore the search. "
    "A tree scores well where logits describe its splits well: its branches need not be classes that are "
    "alike. To measure what the search gains, compare it with other models by cross-validation, which "
    "repeats it inside each fold."
)
_SCORES = {
    "aic": "A split's score is the deviance of its logit plus 2 for each coefficient that its rows can "
    "estimate. Under separation the deviance is taken at its limit.",
    "bic": "A split's score is the deviance of its logit plus, for each coefficient that its rows can estimate, "
    "the log of the number of all observations. Under separation the deviance is taken at its limit.",
    "cv": "A split's score is the held-out log-loss of its logit, in nats for each of all the observations, on "
    "folds that are the same for every split. A separated split has Firth's estimate.",
}
_SEARCHES = {
    "exact": "A tree's score is the sum over its splits. Every split that can occur was fitted, and dynamic "
    "programming over sets of classes found the best trees.",
    "heuristic": "A tree's score is the sum over its splits. Trees suggested by the classes' means were improved "
    "by moving and rearranging branches while the score fell. The ranking covers the trees that can be built "
    "from the splits fitted on the way, so a better tree may exist.",
}
_BOOTSTRAP = (
    "The whole search was repeated on resamples of the observations, or of whole clusters. Support says how "
    "stable a split is; it is not the probability that the split is true."
)


@describe.register
def _search(result: Search) -> Document:
    methods = [
        f"{_SCORES[result.criterion]} {_SEARCHES[result.method]}",
        *[_BOOTSTRAP] * bool(result.bootstrap),
    ]
    blocks: list[Block] = [
        Heading("Findings"),
        Bullets([*_findings(result), *_support_findings(result)]),
        Note(_CAUTION),
        *parts.tree_section(result, "The best tree, with the rows that reach each stage."),
        _stage_table(result),
        Heading("Nearest rivals"),
        _rival_table(result),
        *parts.methods_section(methods),
    ]
    size = f"{parts.shape(result.tree)}; {count(result.stages['rows'].iloc[0], 'observation')}"
    return Document("Search for a class tree", blocks, f"{size}; {result.method} search")


def _score(result: Search, value: float) -> str:
    return number(value, 4) if result.criterion == "cv" else at_least(2)(value)


def _findings(result: Search) -> list[str]:
    name, gaps = CRITERIA[result.criterion], result.ranking["difference"].iloc[1:]
    kind = "binary tree" if result.settings.shape == "binary" else "chain"
    kept = " that keeps the given groups together" if result.settings.together else ""
    claim = f"No other {kind}{kept} scores lower" if result.exact else f"A better {kind}{kept} may exist"
    findings = [
        f"The best tree found has {name} {_score(result, result.score)}. {claim}: the search fitted "
        f"{'all' if result.exact else 'only'} {count(result.n_splits, 'split')}."
    ]
    if len(gaps):
        findings.append(f"The runner-up is {_score(result, gaps.iloc[0])} behind.")
        if result.criterion != "cv" and (close := int((gaps < _CLOSE).sum())):
            rivals = f"{'At least ' if close == len(gaps) else ''}{count(close, 'rival')}"
            findings[-1] += f" {rivals} within {_CLOSE:g} of the best cannot be told from it by these data."
    if result.start_score is not None:
        gap = result.start_score - result.score
        side = f"{_score(result, abs(gap))} {'higher' if gap > 0 else 'lower'}"
        same = abs(gap) <= 1e-9 * result.score
        findings.append(f"The tree that the model came with scores {'the same' if same else side}.")
    return findings


def _support_findings(result: Search) -> list[str]:
    if result.support is None:
        return []
    shares = result.support["split"]
    return [
        f"The same tree won {result.ranking['wins'].iloc[0]:.0%} of {count(result.bootstrap, 'resample')}. "
        f"Of its {count(len(shares), 'split')}, {int((shares > 0.5).sum())} recurred in more than half. The "
        f"firmest is {parts.stage_name(result.support, shares.argmax())}, in {shares.max():.0%}."
    ]


def _stage_table(result: Search) -> Table:
    stages, columns = result.stages, {"rows": "Rows", "score": "Score"}
    caption = "The stages, whose scores sum to the tree's."
    if result.support is not None:
        stages = stages.join((100 * result.support).round())
        columns |= {"split": "Split recurs, %", "group": "Group recurs, %"}
        caption += (
            " A group recurs if a resample's best tree has a node with just these classes, however divided."
        )
    table = parts.stage_table(stages, caption, columns, stages["rows"])
    return table if result.support is None else replace(table, data=result.stages.join(result.support))


def _rival_table(result: Search) -> Table:
    frame, header = result.ranking.rename_axis("Rank"), "Tree"
    if len(result.tree.leaves) <= _MOST_CLASSES_WRITTEN:
        frame["tree"] = [text.removesuffix(";") for text in frame["tree"]]
    else:
        best, *rivals = map(Tree.parse, frame["tree"])
        frame["tree"] = ["(the best tree)", *(_new_splits(tree, set(_sides(best))) for tree in rivals)]
        header = "Splits that the best tree lacks"
    columns = {"tree": header, "score": "Score", "difference": "Difference"}
    decimals = at_least(4 if result.criterion == "cv" else 2)
    formats: dict[str, Format] = {"score": decimals, "difference": decimals}
    if result.bootstrap:
        columns["wins"], formats["wins"] = "Resamples won", ".0%"
    table = Table.from_frame(frame, "The best trees, in order.", columns=columns, formats=formats)
    return replace(table, data=result.ranking)


def _sides(tree: Tree) -> list[frozenset[frozenset[str]]]:
    return [frozenset(map(frozenset, tree.branches(stage))) for stage in range(len(tree.nodes))]


def _new_splits(tree: Tree, known: set[frozenset[frozenset[str]]]) -> str:
    new = [stage for stage, sides in enumerate(_sides(tree)) if sides not in known]
    texts = [" vs ".join(map(_branch, tree.branches(stage))) for stage in new[:_MOST_SPLITS_NAMED]]
    return "; ".join(texts) + (f"; and {len(new) - len(texts)} more" if len(new) > len(texts) else "")


def _branch(labels: tuple[str, ...]) -> str:
    shown = labels if len(labels) <= 6 else (*labels[:3], f"and {len(labels) - 3} others")
    return shown[0] if len(shown) == 1 else "{" + ", ".join(shown) + "}"
