"""What leverage did at each stage, and the covariance of the heads that it gave."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from math import inf

import numpy as np

from covastats.arrays import Array
from covastats.errors import NotAvailableError, TooLargeError, listing
from covastats.inference.covariance import CoefficientCovariance, VectorCovariance
from covastats.inference.fit import Fit, Fitted
from covastats.linalg import check_matrices
from covastats.rows import Rows, intercept_first
from covastats.sample.variance import Equations
from covastats.solver.likelihood import Likelihood, Pooled
from covastats.solver.objective import Objective, Penalty, Quadratic
from covastats.solver.whitening import Whitening, whitened
from covastats.structure import Stage, Structure, TreeStructure
from covastats.threads import single_threaded_blas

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


@dataclass(frozen=True, eq=False, kw_only=True)
class LeveragedFitted(Fitted):
    """Fitted heads, with the record of their ``leverage`` and their Softmax ``start``."""

    leverage: Leverage
    start: Fitted


def why_no_errors(structure: Structure, leverage: Leverage) -> str | None:
    """The reason that a fit has no covariance, if it has none."""
    if leverage.width > 1 and min(leverage.strength) < inf:
        return (
            f"There are no standard errors at width {leverage.width}: the copies of a class's vector can swap "
            "places, so the coefficients are not identified. Fit with width=1 for errors."
        )
    if bare := [
        stage.name for stage, value in zip(structure.stages, leverage.strength, strict=True) if not value
    ]:
        return (
            f"There are no standard errors at strength 0 (stage {listing(bare, 3)}): without the penalty, a "
            "head's coefficients are not identified. Fit with a positive strength for errors."
        )
    return None


def head_whitening(rows: Rows, start: Fit) -> Whitening:
    """The coordinates in which heads are pulled toward their start. Its ridge counts as further rows."""
    order = intercept_first(rows.n_columns, rows.columns.coordinates.intercept)
    ridge = start.penalty.quadratic
    penalty = None if ridge is None else ridge.strength * ridge.metric
    everyone = np.ones(len(rows.totals.rows), dtype=bool)
    return Whitening.of(rows, everyone, order[start.solution.fits[0].estimated[order]], penalty)


@dataclass(frozen=True, eq=False)
class StackedCovariance(CoefficientCovariance):
    """The sandwich of the stacked estimating equations: Softmax's, and each head's.

    With S the scores, B Softmax's inverse information, H a head's information, and E the map from
    Softmax's coefficients to the head's centre, its error in whitened coordinates is to first order

        (H + strength I)^-1 (S_head + strength E B S_softmax),

    which at infinite strength is E B S_softmax. The strength and the whitening are taken as given.
    """

    structure: TreeStructure
    fit: Fit
    rows: Rows
    leverage: Leverage
    start: Fitted

    @cached_property
    def blocks(self) -> tuple[VectorCovariance, ...]:
        if "joint" in vars(self):
            return tuple(map(self.joint.part, self.structure.vectors))
        return tuple(self._sandwich([stage]) for stage in range(len(self.structure.stages)))

    @cached_property
    def joint(self) -> VectorCovariance:
        return self._sandwich(range(len(self.structure.stages)))

    @property
    def effective_params(self) -> float:
        raise NotAvailableError(f"LCOVA has no AIC, BIC or degrees of freedom: {NO_COUNT}. Use cs.compare.")

    def _sandwich(self, stages: Sequence[int]) -> VectorCovariance:
        if reason := why_no_errors(self.structure, self.leverage):
            raise NotAvailableError(reason)
        fit, start = self.fit, self.start.fit
        n_vectors = sum(len(fit.solution.fits[s].coef) for s in stages)
        try:
            size = start.solution.coef.size + n_vectors * self.rows.n_columns
            check_matrices(size, "The covariance of LCOVA's heads and their start")
        except TooLargeError as error:
            raise NotAvailableError(f"There are no standard errors. {error}") from None
        if not (moved := [s for s in stages if self.leverage.strength[s] < inf]):
            (origin,) = self.start.covariance.blocks
            core = self.centres(self.centres(origin.core, stages).T, stages)
            return VectorCovariance(core, origin.bases[:1] * n_vectors)
        coef = np.concatenate([start.solution.coef, *(fit.solution.fits[s].coef for s in moved)])
        stacked = Pooled.of_stages([*start.stages, *(fit.stages[s] for s in moved)])
        residuals = partial(stacked.residuals, self._whitened_coef(coef))
        equations = Equations(
            self._whitened, residuals, [None] * len(coef), [len(coef)], [_Influence(self, stages)]
        )
        with single_threaded_blas():
            (core,) = fit.variance.covariances(equations)
        return VectorCovariance(core, (self._whitening.basis,) * n_vectors)

    def centres(self, matrix: Array, stages: Sequence[int]) -> Array:
        """E times a matrix whose rows are Softmax's coefficients."""
        branching = self.start.fit.stages[0].branching
        by_class = branching.scores(matrix.reshape(branching.n_free, -1))
        classes = np.concatenate([self.structure.vector_classes(s) for s in stages])
        return by_class[classes].reshape(-1, matrix.shape[1])

    @cached_property
    def start_bread(self) -> Array:
        """B, in the heads' coordinates."""
        start = self.start.fit
        penalties = (start.penalty.in_basis(self._whitening.basis),) if start.penalty.shrinks else ()
        return self._inverse_information(start.stages[0], start.solution.coef, penalties)

    @cached_property
    def head_breads(self) -> dict[int, Array]:
        """(H + strength I)^-1 for each head that moved."""
        fit, identity = self.fit, np.ones(self.rows.n_columns)
        return {
            s: self._inverse_information(
                fit.stages[s], fit.solution.fits[s].coef, (Quadratic(identity, strength),)
            )
            for s, strength in enumerate(self.leverage.strength)
            if strength < inf
        }

    @cached_property
    def _whitening(self) -> Whitening:
        return head_whitening(self.rows, self.start.fit)

    @cached_property
    def _whitened(self) -> Rows:
        return whitened(self.rows, self._whitening)

    def _whitened_coef(self, coef: Array) -> Array:
        whitened = np.zeros(coef.shape)
        whitened[:, self._whitening.order] = coef @ self._whitening.dual
        return whitened

    def _inverse_information(self, stage: Stage, coef: Array, penalties: tuple[Penalty, ...]) -> Array:
        """A head's optimum need not be a sharp maximum, so this takes no Cholesky factor."""
        likelihood = Likelihood.of(self._whitened, stage.branching, stage.branch_of_code[None])
        theta, one = self._whitened_coef(coef).reshape(1, -1), np.ones(1, dtype=bool)
        (information,) = Objective(likelihood, penalties).evaluate(theta, one, one).curvature
        free = np.tile(self.start.fit.solution.fits[0].estimated, len(coef))
        inverse = np.zeros(information.shape)
        inverse[np.ix_(free, free)] = np.linalg.inv(information[np.ix_(free, free)])
        return inverse


@dataclass(frozen=True)
class _Influence:
    """The bread of some heads. It multiplies a matrix whose rows are Softmax's scores, then the moved heads'."""

    covariance: StackedCovariance
    stages: Sequence[int]

    def __matmul__(self, scores: Array) -> Array:
        covariance = self.covariance
        of_start, scores = np.split(scores, [len(covariance.start_bread)])
        start_errors, errors = covariance.start_bread @ of_start, []
        for s in self.stages:
            error = covariance.centres(start_errors, [s])
            if (strength := covariance.leverage.strength[s]) < inf:
                own, scores = np.split(scores, [len(error)])
                error = covariance.head_breads[s] @ (own + strength * error)
            errors.append(error)
        return np.concatenate(errors)
