"""Divisions of a set of classes that their mean rows suggest. They only guide the heuristic search."""

from collections.abc import Sequence
from itertools import compress

import numpy as np

from covastats.arrays import Array
from covastats.selection.scoring import SplitFitter, branch_table
from covastats.selection.shapes import Split, split_of

_MOST_SEEDS = 24


class ClassMeans:
    """The mean rows of sets of classes."""

    def __init__(self, fitter: SplitFitter) -> None:
        self._fitter = fitter

    def of(self, sets: Sequence[int]) -> tuple[Array, Array]:
        """Each set's weight and mean, in coordinates that are centred and white on the rows of them all."""
        fitter, by_class = self._fitter, self._fitter.rows.totals.weight
        member = branch_table([(classes, 0) for classes in sets], len(by_class)) == 0
        inside = member.any(axis=0)
        gram = fitter.grams[inside].sum(axis=0)
        scale = 1 / np.sqrt(np.where(gram.diagonal() > 0, gram.diagonal(), 1.0))
        spread, axes = np.linalg.eigh(gram * np.outer(scale, scale))
        kept = spread > 1e-11
        weight = member @ by_class
        means = member @ fitter.sums / weight[:, None] - inside @ fitter.sums / (inside @ by_class)
        return weight, means * scale @ (axes[:, kept] / np.sqrt(spread[kept]))

    def distances(self, sets: Sequence[int]) -> Array:
        """The Mahalanobis distance between each two sets' means."""
        means = self.of(sets)[1]
        squares = np.vecdot(means, means)
        return np.sqrt(np.maximum(squares[:, None] + squares - 2 * means @ means.T, 0))

    def bisections(self, parts: Sequence[int]) -> list[Split]:
        """Splits of the parts whose R^2 no move of one part can raise, best first: weighted 2-means.

        With s the weighted sum of the means in one branch, R^2 is proportional to |s|^2 / (w_1 w_2).
        """
        if len(parts) == 2:
            return [split_of(*parts)]
        weight, means = self.of(parts)
        sums, total = means * weight[:, None], weight.sum()
        seeds = np.argsort(-np.vecdot(sums, means), kind="stable")[:_MOST_SEEDS]
        side = means[seeds] @ means.T > 0
        side[np.arange(len(seeds)), seeds] = True
        side[side.all(axis=1)] = np.arange(len(parts)) == 0
        while True:
            s, w, sign = side @ sums, side @ weight, 1 - 2 * side
            fit = np.vecdot(s, s) / (w * (total - w))
            moved, size = w[:, None] + sign * weight, side.sum(axis=1, keepdims=True) + sign
            squares = np.vecdot(s, s)[:, None] + 2 * sign * (s @ sums.T) + np.vecdot(sums, sums)
            valid = (size > 0) & (size < len(parts))
            after = np.divide(squares, moved * (total - moved), out=np.zeros(side.shape), where=valid)
            if not len(gaining := np.flatnonzero(after.max(axis=1) > fit * (1 + 1e-9) + 1e-300)):
                break
            side[gaining, after.argmax(axis=1)[gaining]] ^= True
        firsts = [sum(compress(parts, side[row])) for row in np.argsort(-fit, kind="stable")]
        return list(dict.fromkeys(split_of(first, sum(parts) ^ first) for first in firsts))
