"""A stage: a softmax over coefficient vectors, summed by branch.

With logits eta_v = b_v'z, P(branch) is the sum of exp(eta_v) over the branch's vectors, divided by
that sum over all of them. A logit, a multinomial logit and a leveraged head differ only in how many
vectors each branch has, and in whether one is held at zero.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np

from covastats.arrays import Array
from covastats.kernels.likelihood import softmax
from covastats.linalg import pair_products


class Probabilities(NamedTuple):
    """A stage evaluated on some rows, which run along the last axis.

    log_branch, branch  by branch: the probability given the node
    vector              by free vector: its share of the node
    within              by vector: its share of its branch; None where each branch has one vector
    """

    log_branch: Array
    branch: Array
    vector: Array
    within: Array | None


def normalise(scores: Array) -> tuple[Array, Array]:
    """Turn C-ordered ``scores`` into log-probabilities down each column; return probabilities and log totals."""
    prob, log_total = np.empty(scores.shape), np.empty(scores.shape[1])
    softmax(scores, prob, log_total)
    return prob, log_total


@dataclass(frozen=True)
class Branching:
    """The number of vectors in each branch, and the branch (first or last) whose one vector is zero."""

    vectors: tuple[int, ...]
    reference: int | None

    @classmethod
    def plain(cls, n_branches: int) -> "Branching":
        """A logit for the first of two branches, or a multinomial logit against the first of more."""
        return cls((1,) * n_branches, 1 if n_branches == 2 else 0)

    @cached_property
    def n_free(self) -> int:
        """The number of estimated vectors."""
        return sum(self.vectors) - (self.reference is not None)

    @cached_property
    def free(self) -> slice:
        """The estimated vectors among all vectors."""
        start = int(self.reference == 0)
        return slice(start, start + self.n_free)

    @cached_property
    def branch_of_free(self) -> Array:
        """The branch of each estimated vector."""
        return np.repeat(np.arange(len(self.vectors)), self.vectors)[self.free]

    def scores(self, logits: Array) -> Array:
        """A copy of the free vectors' logits, with the reference's zeros put in."""
        scores = np.zeros((sum(self.vectors), logits.shape[1]))
        scores[self.free] = logits
        return scores

    def probabilities(self, logits: Array) -> Probabilities:
        """Evaluate the stage at the free vectors' logits (vectors by rows)."""
        scores = self.scores(logits)
        if self.reference is not None:
            prob, _ = normalise(scores)
            return Probabilities(scores, prob, prob[self.free], None)
        within = np.ones(scores.shape)
        pooled = np.empty((len(self.vectors), scores.shape[1]))
        for branch, (start, stop) in enumerate(pairwise(accumulate(self.vectors, initial=0))):
            if stop - start > 1:
                softmax(scores[start:stop], within[start:stop], pooled[branch])
            else:
                pooled[branch] = scores[start]
        prob, _ = normalise(pooled)
        return Probabilities(pooled, prob, within * prob[self.branch_of_free], within)

    def _claims(self, at: Probabilities, branch: Array) -> Array:
        """Each free vector's share of the given branch."""
        inside = self.branch_of_free[:, None] == branch
        return inside if at.within is None else inside * at.within

    def residuals(self, at: Probabilities, branch: Array) -> Array:
        """d log P(branch) / d logit, by free vector; ``branch`` is one number or one for each row."""
        return self._claims(at, branch) - at.vector

    def curvatures(self, at: Probabilities, branch: Array, first: Array, second: Array) -> Array:
        """Minus the second derivative of log P(branch) in the logits of each pair of free vectors."""
        same = first == second
        out = pair_products(at.vector, first, second)
        np.negative(out, out=out)
        out[same] += at.vector[first[same]]
        if at.within is not None:
            claims = self._claims(at, branch)
            out += pair_products(claims, first, second)
            out[same] -= claims[first[same]]
        return out


LOGIT = Branching.plain(2)


@dataclass(frozen=True, eq=False)
class Stage:
    """One small likelihood. ``branch_of_code`` is -1 for the labels whose rows it does not see.

    Only a head, whose vectors are not contrasts between branches, has ``vector_names``.
    """

    name: str
    branch_names: tuple[str, ...]
    branching: Branching
    branch_of_code: Array
    vector_names: tuple[str, ...] = ()
