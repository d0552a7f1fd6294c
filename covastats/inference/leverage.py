"""What leverage did at each stage, and the covariance of the heads that it gave."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import inf
from typing import Any

import numpy as np

from covastats.arrays import Array
from covastats.errors import NotAvailableError, TooLargeError, listing
from covastats.inference.covariance import FittedCovariance, sandwich_meats, split_blocks
from covastats.inference.factored import Factored
from covastats.inference.fit import Fit, Training
from covastats.linalg import check_matrices
from covastats.solver.aliasing import rebased
from covastats.solver.heads.objective import Whitening
from covastats.solver.likelihood import Likelihood
from covastats.solver.objective import Penalised, Ridge
from covastats.solver.stage import Stage
from covastats.threads import single_threaded_blas
from covastats.tree import Tree

NO_COUNT = (
    "a head's vectors are redundant and shrunk toward Softmax, and its loss is not convex, "
    "so it has no degrees of freedom to count"
)


@dataclass(frozen=True)
class Leverage:
    """LCOVA's own record, with an entry for each stage.

    strength       as used; at infinity the head is its Softmax start
    chosen         whether held-out rows chose the strength
    tried          the finite strength that did best on them; NaN if none was tried
    gain, std_err  its fall in the whole model's held-out log-loss, in nats per observation
    """

    width: int
    seed: int
    strength: tuple[float, ...]
    chosen: tuple[bool, ...]
    tried: tuple[float, ...]
    gain: tuple[float, ...]
    std_err: tuple[float, ...]


def vector_classes(tree: Tree, classes: Sequence[Any], stage: int, width: int) -> Array:
    """The position in ``classes`` of the class of each of a head's vectors."""
    bounds = tree.nodes[stage].bounds
    return np.repeat(tree.leaf_positions(classes)[bounds[0] : bounds[-1]], width)


def why_no_errors(fit: Fit, leverage: Leverage) -> str | None:
    """The reason that a fit has no covariance, if it has none."""
    if leverage.width > 1 and min(leverage.strength) < inf:
        return (
            f"There are no standard errors at width {leverage.width}: the copies of a class's vector can swap "
            "places, so the coefficients are not identified. Fit with width=1 for errors."
        )
    if bare := [stage.name for stage, value in zip(fit.stages, leverage.strength, strict=True) if not value]:
        return (
            f"There are no standard errors at strength 0 (stage {listing(bare, 3)}): without the penalty, a "
            "head's coefficients are not identified. Fit with a positive strength for errors."
        )
    return None


class StackedCovariance:
    """The sandwich of the stacked estimating equations: Softmax's, and each head's.

    With S the scores, B Softmax's inverse information, H a head's information, and E the map from
    Softmax's coefficients to the head's centre, its error in whitened coordinates is to first order

        (H + strength I)^-1 (S_head + strength E B S_softmax),

    which at infinite strength is E B S_softmax. The strength and the whitening are taken as given.
    """

    def __init__(self, fit: Fit, training: Training, leverage: Leverage, start: FittedCovariance) -> None:
        self.fit, self.training, self.leverage, self.start = fit, training, leverage, start

    @cached_property
    def blocks(self) -> tuple[Factored, ...]:
        """See ``Covariance``."""
        if "joint" in vars(self):
            return split_blocks(self.fit, self.joint)
        return tuple(self._sandwich([stage]) for stage in range(len(self.fit.stages)))

    @cached_property
    def joint(self) -> Factored:
        """See ``Covariance``."""
        return self._sandwich(range(len(self.fit.stages)))

    @property
    def effective_params(self) -> float:
        """Never available."""
        raise NotAvailableError(f"LCOVA has no number of parameters: {NO_COUNT}. Use cs.compare.")

    def _sandwich(self, stages: Sequence[int]) -> Factored:
        if reason := why_no_errors(self.fit, self.leverage):
            raise NotAvailableError(reason)
        fit, start, d = self.fit, self.start.fit, len(self.fit.encoder.names)
        moved = [s for s in stages if self.leverage.strength[s] < inf]
        n_vectors = len(start.solution.coef) + sum(fit.stages[s].branching.n_free for s in stages)
        try:
            check_matrices(n_vectors * d, "The covariance of LCOVA's heads and their start")
        except TooLargeError as error:
            raise NotAvailableError(f"There are no standard errors. {error}") from None
        with single_threaded_blas():
            if not moved:
                (origin,) = self.start.blocks
                core = self._spread(self._spread(origin.core, stages).T, stages)
                return Factored(core, origin.bases[:1] * (len(core) // d))
            coef = np.concatenate([start.solution.coef, *(fit.solution.fits[s].coef for s in moved)])
            stacked = [*start.stages, *(fit.stages[s] for s in moved)]
            (meat,) = sandwich_meats(fit, self._whitened, stacked, coef @ self._whitening.dual, joint=True)
            whitened = self._influence(self._influence(meat, stages).T, stages)
            # Aliased columns have no direction of their own, and get rows and columns of zeros.
            n_directions = self._whitening.basis.shape[1]
            core = _transformed(whitened, np.eye(n_directions, d)) if n_directions < d else whitened
            return Factored(core, (self._square_basis,) * (len(core) // d))

    def _spread(self, matrix: Array, stages: Sequence[int]) -> Array:
        """E times a matrix whose rows are Softmax's coefficients."""
        tree, branching = self.fit.tree, self.start.fit.stages[0].branching
        assert tree is not None
        by_class = branching.scores(matrix.reshape(branching.n_free, -1))
        classes = [vector_classes(tree, self.fit.classes, s, self.leverage.width) for s in stages]
        return by_class[np.concatenate(classes)].reshape(-1, matrix.shape[1])

    def _influence(self, scores: Array, stages: Sequence[int]) -> Array:
        """The heads' errors, from a matrix whose rows are Softmax's scores and then the moved heads'."""
        position, parts = len(self._start_bread), []
        of_start = self._start_bread @ scores[:position]
        for s in stages:
            part = self._spread(of_start, [s])
            if (strength := self.leverage.strength[s]) < inf:
                own = scores[position : (position := position + len(part))]
                part = self._breads[s] @ (own + strength * part)
            parts.append(part)
        return np.concatenate(parts)

    @cached_property
    def _whitening(self) -> Whitening:
        return Whitening.of(
            self.training.rows, self.start.fit.solution.fits[0].estimated, self.training.ridge
        )

    @cached_property
    def _square_basis(self) -> Array:
        basis = self._whitening.basis
        return np.pad(basis, [(0, 0), (0, len(basis) - basis.shape[1])])

    @cached_property
    def _whitened(self) -> Training:
        return replace(self.training, rows=rebased(self.training.rows, self._whitening.basis))

    @cached_property
    def _start_bread(self) -> Array:
        """B, computed afresh: carried over from nearly dependent columns, it would have lost digits."""
        start, ridge, basis = self.start.fit, self.training.ridge, self._whitening.basis
        ridges = () if ridge is None else (Ridge(basis.T @ ridge.matrix @ basis, ridge.strength),)
        return self._inverse_information(start.stages[0], start.solution.coef, ridges)

    @cached_property
    def _breads(self) -> dict[int, Array]:
        """(H + strength I)^-1 for each head that moved."""
        fit, unit = self.fit, np.ones(self._whitening.basis.shape[1])
        return {
            s: self._inverse_information(fit.stages[s], fit.solution.fits[s].coef, (Ridge(unit, strength),))
            for s, strength in enumerate(self.leverage.strength)
            if strength < inf
        }

    def _inverse_information(self, stage: Stage, coef: Array, ridges: tuple[Ridge, ...]) -> Array:
        likelihood = Likelihood(self._whitened.rows, stage.branching, stage.branch_of_code[None])
        theta, one = (coef @ self._whitening.dual).reshape(1, -1), np.ones(1, dtype=bool)
        return np.linalg.inv(Penalised(likelihood, ridges).evaluate(theta, one, one).curvature[0])


def _transformed(covariance: Array, change: Array) -> Array:
    """The covariance of vectors after each is multiplied by ``change``."""
    for _ in range(2):
        covariance = (covariance.reshape(-1, len(change)) @ change).reshape(len(covariance), -1).T
    return covariance
