"""From the stages' logits to class probabilities, in logs. Rows of data run along the last axis."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from itertools import accumulate, pairwise

import numpy as np

from covastats.arrays import Array
from covastats.kernels.likelihood import add_along_paths, log_sigmoids
from covastats.solver.stage import LOGIT, Stage, normalise
from covastats.tree import Tree


def _slices(sizes: Sequence[int]) -> tuple[slice, ...]:
    return tuple(slice(start, stop) for start, stop in pairwise(accumulate(sizes, initial=0)))


class Link(ABC):
    """Stages side by side: ``vectors[s]`` is stage s's slice of the logits, ``branches[s]`` of the branches."""

    def __init__(self, stages: Sequence[Stage]) -> None:
        self.stages = tuple(stages)
        self.vectors = _slices([stage.branching.n_free for stage in stages])
        self.branches = _slices([len(stage.branching.vectors) for stage in stages])
        is_logit = np.array([stage.branching == LOGIT for stage in stages])
        self._others = np.flatnonzero(~is_logit).tolist()
        self._logit_vectors = np.array([part.start for part in self.vectors])[is_logit]
        self._logit_branches = np.array([part.start for part in self.branches])[is_logit]

    def evaluate(self, logits: Array) -> tuple[Array, Array | None]:
        """``log_branch``, and each vector's share of its branch: None where all those shares are 1."""
        if len(self.stages) == len(self._others) == 1:
            at = self.stages[0].branching.probabilities(logits)
            return at.log_branch, at.within
        out, within = np.empty((self.branches[-1].stop, logits.shape[1])), None
        if len(self._logit_vectors):
            log_sigmoids(np.ascontiguousarray(logits), self._logit_vectors, self._logit_branches, out)
        for s in self._others:
            at = self.stages[s].branching.probabilities(logits[self.vectors[s]])
            out[self.branches[s]] = at.log_branch
            if at.within is not None:
                within = np.ones(logits.shape) if within is None else within
                within[self.vectors[s]] = at.within
        return out, within

    def log_branch(self, logits: Array) -> Array:
        """log P(branch | node) for every branch of every stage."""
        return self.evaluate(logits)[0]

    def log_class(self, logits: Array) -> Array:
        """log P(class), in class order."""
        return self.combine(self.log_branch(logits))

    @abstractmethod
    def combine(self, log_branch: Array) -> Array:
        """``log_class`` from any learner's ``log_branch``, which it may overwrite."""


class TreeLink(Link):
    """A class's probability is the product along its path.

    ``above`` gives, for each branch, the branch that leads to its node (-1 at the root), and
    ``class_branches`` the branch that is each class.
    """

    def __init__(self, stages: Sequence[Stage], tree: Tree, classes: Sequence[Hashable]) -> None:
        super().__init__(stages)
        self.above = np.full(self.branches[-1].stop, -1)
        self.class_branches = np.empty(len(classes), dtype=np.intp)
        positions = tree.leaf_positions(classes)
        for node, branches in zip(tree.nodes, self.branches, strict=True):
            for branch, (child, start) in enumerate(
                zip(node.children, node.bounds, strict=False), branches.start
            ):
                if child < 0:
                    self.class_branches[positions[start]] = branch
                else:
                    self.above[self.branches[child]] = branch

    def log_mass(self, logits: Array) -> Array:
        """log P(branch), unconditionally, for every branch."""
        out = self.log_branch(logits)
        add_along_paths(out, self.above)
        return out

    def combine(self, log_branch: Array) -> Array:
        add_along_paths(log_branch, self.above)
        return log_branch[self.class_branches]


class NormalisedLink(Link):
    """One logit for each class, with the probabilities divided by their sum."""

    def combine(self, log_branch: Array) -> Array:
        scores = np.ascontiguousarray(log_branch[::2])
        normalise(scores)
        return scores
