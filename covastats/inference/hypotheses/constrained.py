"""Objectives in other parameters, in which a linear constraint holds some of them still."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from covastats.arrays import Array
from covastats.solver.likelihood import Evaluation
from covastats.solver.optimiser import Objective


@dataclass(frozen=True, eq=False)
class Reparameterised:
    """The sum of the ``parts``, each at theta = M phi, with M from its ``maps`` (problems by theta by phi)."""

    parts: Sequence[Objective]
    maps: Sequence[Array]

    @cached_property
    def max_abs(self) -> Array:
        """The most that each new parameter moves a logit through any one old parameter."""
        return np.max(
            [(np.abs(m) * part.max_abs[:, None]).max(axis=1) for part, m in self._pairs],
            axis=0,
        )

    @property
    def curvature_cost(self) -> float:
        """That of the dearest part."""
        return max(part.curvature_cost for part in self.parts)

    @property
    def curvature_is_exact(self) -> bool:
        """Whether every part's is."""
        return all(part.curvature_is_exact for part in self.parts)

    @cached_property
    def _pairs(self) -> list[tuple[Objective, Array]]:
        return list(zip(self.parts, self.maps, strict=True))

    def evaluate(self, theta: Array, active: Array, curved: Array) -> Evaluation:
        """See ``Likelihood.evaluate``."""
        n, p = theta.shape
        value, gradient, working_weight = np.zeros(n), np.zeros((n, p)), np.zeros((n, 1))
        curvature = np.zeros((np.count_nonzero(curved), p, p))
        for part, m in self._pairs:
            at = part.evaluate((m @ theta[:, :, None])[:, :, 0], active, curved)
            value += at.value
            gradient += (at.gradient[:, None] @ m)[:, 0]
            working_weight += at.working_weight.mean(axis=1, keepdims=True)
            if curved.any():
                curvature += m[curved].mT @ at.curvature @ m[curved]
        return Evaluation(value, gradient, working_weight, curvature)

    def precondition(self, gradient: Array, working_weight: Array, problems: Array) -> Array:
        """Solve as if the columns were orthogonal, and everywhere as large as their max_abs."""
        return gradient / np.maximum(working_weight * self.max_abs[problems] ** 2, 1e-300)
