"""A classifier's tree, on the labels that scikit-learn hands to ``fit``.

Those need not be the user's. ``cross_val_predict`` and the ensembles replace each label with its position
in sorted order, and a fold or a bootstrap sample may lack a class.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import combinations
from math import comb
from typing import Any, TypeAlias

from covastats.errors import TreeError, listing
from covastats.tree import Tree
from covastats.tree.tree import spellings

# For some leaves of the tree, the label of y that stands for each.
Reading: TypeAlias = Mapping[Any, Any]

# Readings are compared one by one, while they have no more than this many leaves in all.
_MOST_LEAVES_COMPARED = 50_000


@dataclass(frozen=True)
class FittedTree:
    """The tree to fit, and for each of its stages the position in the user's tree."""

    tree: Tree
    origins: tuple[int, ...]

    def splits(self) -> list[frozenset[frozenset[Any]]]:
        """Each stage's branches as sets of classes, whose order changes no probability."""
        return [frozenset(map(frozenset, self.tree.branches(stage))) for stage in range(len(self.origins))]


def tree_to_fit(tree: Tree, labels: Sequence[Any], used: Collection[Any], *, by_stage: bool) -> FittedTree:
    """The tree on the ``used`` labels, which are those of the distinct ``labels`` that have any weight.

    Every way to read the labels must give the same splits and, if options are given ``by_stage``, from the
    same stages. A tree that suits no reading comes back as it is, for the model to refuse.
    """
    found = None
    for reading in _readings(tree, labels, used):
        fitted = _relabelled(tree, {leaf: label for leaf, label in reading.items() if label in used})
        if found is None:
            found = fitted
        elif not _agree(found, fitted, by_stage):
            raise _ambiguous(tree, labels)
    return found or FittedTree(tree, tuple(range(len(tree.nodes))))


def _readings(tree: Tree, labels: Sequence[Any], used: Collection[Any]) -> Iterator[Reading]:
    """The labels as the tree's own, and then as codes for them."""
    if len(used) < 2:
        return
    own = _as_own_labels(tree, used)
    if own is not None:
        yield own
    n_leaves = len(tree.leaves)
    if not all(type(label) is int and 0 <= label < n_leaves for label in labels):
        return
    # Fewer codes than classes: whatever made them may have seen only some of the classes, and any of them.
    n_codes = max(labels) + 1
    if comb(n_leaves, n_codes) * n_leaves > _MOST_LEAVES_COMPARED:
        raise _ambiguous(tree, labels)
    for order in _sorted_orders(tree.leaves):
        for seen in combinations(order, n_codes):
            yield {leaf: code for code, leaf in enumerate(seen)}


def _as_own_labels(tree: Tree, used: Collection[Any]) -> Reading | None:
    """Matched by value or else by text, as in a model. None if a label is neither a leaf nor a node's name."""
    by_value = {label: label for label in used}
    by_text = {text: label for label in used for text in spellings(label)}
    matched = {leaf: by_value.get(leaf, by_text.get(str(leaf))) for leaf in tree.leaves}
    reading = {leaf: label for leaf, label in matched.items() if label is not None}
    names = {node.name for node in tree.nodes}
    is_whole = all(str(label) in names for label in set(used) - set(reading.values()))
    return reading if is_whole and len(reading) > 1 else None


def _sorted_orders(leaves: Sequence[Any]) -> set[tuple[Any, ...]]:
    """How the user's labels may sort. Newick holds only text, so its numerals may stand for numbers."""
    orders = set()
    with suppress(TypeError):
        orders.add(tuple(sorted(leaves)))
    with suppress(TypeError, ValueError):
        orders.add(tuple(sorted(leaves, key=float)))
    return orders


def _relabelled(tree: Tree, reading: Reading) -> FittedTree:
    """The tree of the leaves that are read, under their new labels. A node left with one branch goes."""
    # A name that is a numeral could be taken for a code.
    taken = {str(label) for label in reading.values()}
    nested: dict[int, Any] = {}
    origins = []
    for stage, node in reversed(list(enumerate(tree.nodes))):
        below = zip(node.bounds, node.children, strict=False)
        branches = [reading.get(tree.leaves[start]) if child < 0 else nested[child] for start, child in below]
        branches = [branch for branch in branches if branch is not None]
        if len(branches) < 2:
            nested[stage] = branches[0] if branches else None
            continue
        nested[stage] = branches if node.name is None or node.name in taken else {node.name: branches}
        origins.append(stage)
    fitted = Tree(nested[0])
    if tree.searched:
        fitted = fitted.as_searched(tree.search)
    return FittedTree(fitted, tuple(reversed(origins)))


def _agree(first: FittedTree, second: FittedTree, by_stage: bool) -> bool:
    if first == second:
        return True
    ours, theirs = (dict(zip(each.splits(), each.origins, strict=True)) for each in (first, second))
    return ours == theirs if by_stage else ours.keys() == theirs.keys()


def _ambiguous(tree: Tree, labels: Sequence[Any]) -> TreeError:
    start = f"The labels {listing(sorted(labels))} of y can be read in more than one way on the tree of "
    start += (
        f"{listing(tree.leaves)}, since scikit-learn may have replaced each with its place in sorted order"
    )
    if len(labels) < len(tree.leaves):
        return TreeError(
            f"{start}, and they do not show which class is missing. Use stratified folds with every class in "
            "each training set, or a tree of just these classes."
        )
    return TreeError(
        f"{start}, and numerals sort one way as text and another as numbers. Make y whole numbers, and give "
        "the tree as nested tuples of those numbers."
    )
