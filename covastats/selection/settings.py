"""One search for a tree: what was asked for, and how to carry it out on any sample."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Literal, TypeAlias

import numpy as np

from covastats.arrays import Array
from covastats.errors import TooLargeError
from covastats.models import COVA
from covastats.sample.folds import Folds
from covastats.selection.heuristic import escape, explore
from covastats.selection.means import ClassMeans
from covastats.selection.moves import BinaryMoves, ChainMoves
from covastats.selection.programme import best_trees
from covastats.selection.scoring import Criterion, Scores
from covastats.selection.shapes import Binary, Chain, Shape, Split, Splits, read_groups
from covastats.tree import Tree

ShapeName: TypeAlias = Literal["binary", "chain"]
SearchMethod: TypeAlias = Literal["auto", "exact", "heuristic"]

# Enough for 13 classes in a binary tree, or 16 in a chain.
MOST_SPLITS = 1_000_000
# Up to 7 classes in a binary tree, a local search would fit about as many splits as there are.
_FEW_SPLITS = 1_000
# In multiplications: roughly half a minute of one core.
_AFFORDABLE = 1e12
# The heuristic's optional effort ends once it has fitted so many times the number of rows:
# the most where that is quick, and never less than the fewest.
_FEWEST_FITS, _MOST_FITS = 1_500, 6_000
# Where fits are cheap, the search goes on to shake its best tree, up to this multiple of the most.
_SHAKING = 3


@dataclass(frozen=True)
class Settings:
    """The keywords of ``search_tree`` that decide its answer."""

    criterion: Criterion
    shape: ShapeName
    together: tuple[tuple[Any, ...], ...]
    method: SearchMethod
    cv: int

    def trees_on(self, classes: tuple[Any, ...]) -> Shape:
        """The trees to choose from."""
        kind = Binary if self.shape == "binary" else Chain
        return kind(len(classes), read_groups(self.together, classes))

    def settled(self, model: COVA) -> tuple["Settings", list[Split] | None]:
        """The settings with their method decided, and for an exact search all the splits."""
        if self.method == "heuristic":
            return self, None
        most = MOST_SPLITS if self.method == "exact" else _FEW_SPLITS + _AFFORDABLE / self._cost(model)
        splits = self.trees_on(model.classes).all_splits(min(most, MOST_SPLITS))
        if splits is None and self.method == "exact":
            raise TooLargeError(
                f"An exact search on {len(model.classes):,} classes would fit over {MOST_SPLITS:,} splits, which "
                'is the limit. Keep some classes together, or use method="heuristic".'
            )
        return replace(self, method="heuristic" if splits is None else "exact"), splits

    def _cost(self, model: COVA) -> float:
        """The time to score one split, in multiplications, from counts of operations fitted to timings."""
        rows = model.rows
        one_fit = (
            rows.totals.rows.sum() * (1_000 + 5 * rows.entries_per_row**2) + 20 * rows.n_columns**3 + 1e6
        )
        return float(one_fit) * (self.cv if self.criterion == "cv" else 1)

    def folds(self, model: COVA, clusters: Array | None, rng: np.random.Generator) -> Folds:
        """The model's observations, in folds if the criterion needs them."""
        dataset = model.dataset.in_memory()
        folds = Folds.whole(dataset.sample.counts, clusters)
        return folds.dealt(dataset.codes, self.cv, rng) if self.criterion == "cv" else folds

    def score(
        self, model: COVA, folds: Folds, splits: list[Split] | None, done: Callable[[int], Any]
    ) -> Scores:
        """The scores of all the ``splits``, or without them, of those that a local search comes by."""
        scores = Scores(model, self.criterion, folds, done)
        if splits is not None:
            scores.require(splits)
        else:
            kind = BinaryMoves if self.shape == "binary" else ChainMoves
            moves = kind(self.trees_on(model.classes), ClassMeans(scores.whole))
            affordable, n_rows = _AFFORDABLE / self._cost(model), float(model.rows.totals.rows.sum())
            explore(scores, moves, n_rows * min(max(affordable / 8, _FEWEST_FITS), _MOST_FITS))
            escape(scores, moves, n_rows * min(affordable / 4, _SHAKING * _MOST_FITS))
        return scores

    def best(self, model: COVA, folds: Folds, splits: list[Split] | None) -> Splits:
        """The best tree, found quietly."""
        scores = self.score(model, folds, splits, lambda _: None)
        return best_trees(scores, self.trees_on(model.classes).everything, 1)[0]

    def repeat(self, model: COVA, clusters: Array | None, rng: np.random.Generator) -> Tree:
        """The tree that this search chooses on another model's rows."""
        best = self.best(model, self.folds(model, clusters, rng), self.settled(model)[1])
        return self.trees_on(model.classes).tree(best, model.classes).as_searched(self)
