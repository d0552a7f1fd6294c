"""From scikit-learn's conventions to ours: ``X``, ``y``, ``sample_weight``, and a tree on the labels of ``y``.

Those labels need not be the user's. ``cross_val_predict`` and the ensembles replace each label with its position
in sorted order, and a fold or a bootstrap sample may lack a class.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import combinations
from math import comb
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.utils import assert_all_finite, column_or_1d
from sklearn.utils.multiclass import check_classification_targets

from covastats.arrays import Array, Matrix
from covastats.errors import TreeError, listing
from covastats.frames import Frame, as_pandas, decoded, is_frame
from covastats.sample.vectors import read_weights
from covastats.tables import Table
from covastats.tree import Tree
from covastats.tree.matching import spellings
from covastats.tree.newick import with_spaces
from covastats.tree.tree import numbered_apart

# From here on every float is a whole number, whatever it was meant to be.
_LARGEST_COUNT = 2.0**53
# check_estimator wants weights up to this to act as repeated rows do, and those are dealt one by one.
_FEW_COPIES = 4
# For some leaves of the tree, the label of y that stands for each.
LabelMap: TypeAlias = Mapping[Any, Any]
# Maps are compared one by one, while they have no more than this many leaves in all.
_MOST_LEAVES_COMPARED = 50_000


@dataclass(frozen=True, eq=False)
class Target:
    """``y`` as an array of ``labels``, and as a ``response`` in which a Categorical keeps its order.

    ``sample_weight`` is either ``counts``, if all are whole, or else ``relative`` weights with a mean of 1
    over the rows that have any. Penalties are set against a sum of losses, so its scale would matter.
    """

    labels: Array
    response: Any
    counts: Array | None = None
    relative: Array | None = None

    @classmethod
    def read(cls, y: Any, sample_weight: Any) -> "Target":
        """Rows pair by position, as everywhere in scikit-learn. One weight stands for every row."""
        y = decoded(as_pandas(y))
        labels = column_or_1d(y, warn=True)
        assert_all_finite(labels, input_name="y")
        if labels.dtype.kind not in "biu":
            # Sorting every row's text is slow. Labels that never repeat would draw a warning.
            check_classification_targets(np.repeat(pd.unique(labels), 3))
        is_categorical = isinstance(getattr(y, "dtype", None), pd.CategoricalDtype)
        response = pd.Categorical(y) if is_categorical else labels
        if sample_weight is None:
            return cls(labels, response)
        weights = _read_weights(sample_weight, len(labels))
        if not (weights % 1).any() and weights.max(initial=0) < _LARGEST_COUNT:
            return cls(labels, response, counts=weights)
        weights /= weights.max()  # so that their sum cannot overflow
        return cls(labels, response, relative=weights / weights[weights > 0].mean())

    @property
    def weight_keywords(self) -> dict[str, Any]:
        """The weights, as a model takes them."""
        return {"freq_weights": self.counts, "sampling_weights": self.relative}

    @property
    def weights(self) -> Array | None:
        """The weights, of whichever kind."""
        return self.relative if self.counts is None else self.counts

    def rows_to_keep_whole(self) -> Array | None:
        """A cluster for each row, for choosing a penalty, if the counts are large or have a common factor.

        Whole weights are often no counts of separate observations: a survey's, a class's or a bootstrap's. Dealt
        to the folds one by one, a row's copies would vouch for each other, and the penalty would be far too weak.
        """
        if self.counts is None:
            return None
        is_scaled = np.gcd.reduce(self.counts.astype(np.int64)) > 1
        return np.arange(len(self.labels)) if is_scaled or self.counts.max() > _FEW_COPIES else None

    def distinct(self, *, weighted: bool = False) -> list[Any]:
        """The labels that occur, as Python values: in any row, or if ``weighted``, in those of positive weight."""
        rows = self.weights > 0 if weighted and self.weights is not None else slice(None)
        return pd.Index(pd.unique(self.labels[rows])).tolist()


def _read_weights(sample_weight: Any, n_rows: int) -> Array:
    given = np.asarray(as_pandas(sample_weight))
    rows = Table({}, pd.RangeIndex(n_rows), labelled=False)
    weights = read_weights(rows, given if given.ndim else np.full(n_rows, given), "sample_weight")
    assert weights is not None
    return weights


def for_solver(x: Any) -> Any:
    """Features for scikit-learn's checks of numbers: polars and Arrow data as pandas', if possible in one block."""
    if not is_frame(x):
        return as_pandas(x)
    frame = Frame(x)
    numbers = frame.numbers()
    return (
        frame.to_pandas() if numbers is None else pd.DataFrame(numbers, columns=frame.own_names, copy=False)
    )


def with_constant(x: Matrix) -> Matrix:
    """A column of ones, then ``x``, as sparse and as precise as it was."""
    ones = np.ones((x.shape[0], 1), dtype=x.dtype)
    if sparse.issparse(x):
        return sparse.hstack([sparse.csr_array(ones), x], format="csr")
    return np.concatenate([ones, x], axis=1)


def as_design(x: Matrix, names: Sequence[str] | None) -> Any:
    """``with_constant``, under the features' names if it is dense and they have any."""
    matrix = with_constant(x)
    if names is None or sparse.issparse(matrix):
        return matrix
    return pd.DataFrame(matrix, columns=numbered_apart(["const", *names]), copy=False)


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
    tree = tree.respelled(used, "y")
    found = None
    for label_map in _label_maps(tree, labels, used):
        fitted = _relabelled(tree, {leaf: label for leaf, label in label_map.items() if label in used})
        if found is None:
            found = fitted
        elif not _agree(found, fitted, by_stage):
            raise _ambiguous(tree, labels)
    return found or FittedTree(tree, tuple(range(len(tree.nodes))))


def _label_maps(tree: Tree, labels: Sequence[Any], used: Collection[Any]) -> Iterator[LabelMap]:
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


def _as_own_labels(tree: Tree, used: Collection[Any]) -> LabelMap | None:
    """Matched by value or else by text, as in a model. None if a label is neither a leaf nor a node's name."""
    by_value = {label: label for label in used}
    by_text = {text: label for label in used for text in spellings(label)}
    matched = {leaf: by_value.get(leaf, by_text.get(str(leaf))) for leaf in tree.leaves}
    label_map = {leaf: label for leaf, label in matched.items() if label is not None}
    names = {node.name for node in tree.nodes}
    is_whole = all(str(label) in names for label in set(used) - set(label_map.values()))
    return label_map if is_whole and len(label_map) > 1 else None


def _sorted_orders(leaves: Sequence[Any]) -> set[tuple[Any, ...]]:
    """How the user's labels may sort. In Newick, numerals may stand for numbers and underscores for spaces."""
    orders = set()
    with suppress(TypeError):
        orders.add(tuple(sorted(leaves)))
    with suppress(TypeError):
        orders.add(tuple(sorted(leaves, key=with_spaces)))
    with suppress(TypeError, ValueError):
        orders.add(tuple(sorted(leaves, key=float)))
    return orders


def _relabelled(tree: Tree, label_map: LabelMap) -> FittedTree:
    """The tree of the leaves that are mapped, under their new labels. A node left with one branch goes."""
    # A name that is a numeral could be taken for a code.
    taken = {str(label) for label in label_map.values()}
    if all(label_map.get(leaf) == leaf and str(leaf) in taken for leaf in tree.leaves):
        return FittedTree(tree, tuple(range(len(tree.nodes))))
    nested: dict[int, Any] = {}
    origins = []
    for stage, node in reversed(list(enumerate(tree.nodes))):
        below = zip(node.bounds, node.children, strict=False)
        branches = [
            label_map.get(tree.leaves[start]) if child < 0 else nested[child] for start, child in below
        ]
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
    cause = (
        "labels sort one way with underscores and another with the spaces that those may stand for"
        if any("_" in str(leaf) for leaf in tree.leaves)
        else "numerals sort one way as text and another as numbers"
    )
    return TreeError(
        f"{start}, and {cause}. Make y whole numbers, and give the tree as nested tuples of those numbers."
    )
