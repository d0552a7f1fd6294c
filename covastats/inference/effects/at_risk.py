"""The rows that reach each stage, over which effects on its conditional probability are averaged.

A row whose label is known counts in the stages that the fit would put it in. Any other counts in each stage
with its probability of getting there, at its own values of the variables. That probability is estimated,
so it has a part in the average's error.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from covastats.arrays import Array, Matrix
from covastats.inference.effects.cases import Cases
from covastats.inference.fit import Fit
from covastats.inference.targets import Targets, branch_targets, stage_events
from covastats.linalg import combine
from covastats.structure import TreeStructure


@dataclass(frozen=True, eq=False)
class TargetWeights:
    """A block's ``weights`` for each target. ``slopes`` are those of their logs in the logits at ``z``, by entry."""

    weights: Array
    slopes: Array | None = None
    z: Matrix = None


@dataclass(frozen=True, eq=False)
class AtRisk:
    """Weights for the stages' targets. They are ``modelled`` if some row's label may be unknown."""

    fit: Fit
    modelled: bool

    @cached_property
    def stage_of_target(self) -> Array:
        """The stage of each conditional probability."""
        return np.array([stage for stage, _ in stage_events(self.fit.structure)])

    @cached_property
    def _nodes(self) -> Targets:
        """The probability of each target's node, but for the root's targets, which come first."""
        structure = self.fit.structure
        assert isinstance(structure, TreeStructure)
        first_branches = np.array([part.start for part in structure.branches])
        below_root = self.stage_of_target[self.stage_of_target > 0]
        return branch_targets(structure, structure.above[first_branches[below_root]], structure.above)

    @cached_property
    def entries(self) -> tuple[Array, Array]:
        """The target and the vector of each pair in which the target's weights depend on the vector."""
        if not self.modelled:
            return np.empty(0, dtype=np.intp), np.empty(0, dtype=np.intp)
        return self._nodes.target + np.count_nonzero(self.stage_of_target == 0), self._nodes.vector

    def weigh(self, cases: Cases) -> TargetWeights:
        """The weights of cases whose variables have not been set to anything."""
        assert cases.codes is not None
        at_risk = (self.fit.structure.table[self.stage_of_target][:, cases.codes] >= 0).astype(float)
        if not self.modelled:
            return TargetWeights(at_risk * cases.weights)
        unknown, z = cases.codes < 0, self.fit.columns.coordinates.shift(cases.x)
        nodes = self._nodes.at(self.fit.logits(z))
        at_risk[:, unknown] = 1.0
        at_risk[-len(self._nodes) :, unknown] = nodes.prob[:, unknown]
        return TargetWeights(at_risk * cases.weights, nodes.residuals[self._nodes.slot] * unknown, z)

    def gradient(self, target_weights: TargetWeights, weighted: Array) -> Array:
        """Entries by columns: how the sums of ``weighted`` values (targets by rows) move through the weights."""
        assert target_weights.slopes is not None
        return combine(target_weights.z, weighted[self.entries[0]] * target_weights.slopes)
