"""The covariance of a fit's coefficients, in working coordinates, computed on first use."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Protocol

import numpy as np
from scipy.linalg import block_diag

from covastats.arrays import Array
from covastats.inference.factored import Factored
from covastats.inference.fit import Fit, Training
from covastats.inference.meat import Bases, meats
from covastats.linalg import check_matrices
from covastats.solver.likelihood import Likelihood
from covastats.solver.solution import StageFit
from covastats.solver.solve import with_inverses
from covastats.solver.stage import Stage
from covastats.threads import single_threaded_blas


class Covariance(Protocol):
    """Covariances of coefficient vectors laid end to end, with zeros where a coefficient is not estimated."""

    @property
    def blocks(self) -> tuple[Factored, ...]:
        """Each stage's own covariance, which gives its standard errors."""

    @property
    def joint(self) -> Factored | None:
        """The covariance across all stages, or None if they are independent."""

    @property
    def effective_params(self) -> float:
        """The number of parameters, less what a ridge takes away."""


def joint_matrix(fit: Fit, covariance: Covariance) -> Array:
    """The covariance across all stages, even where it is block diagonal, in the design's own columns."""
    check_matrices(fit.solution.coef.size, "A joint covariance")
    if covariance.joint is None:
        return block_diag(*(block.matrix(fit.columns.coordinates) for block in covariance.blocks))
    return covariance.joint.matrix(fit.columns.coordinates)


def split_blocks(fit: Fit, joint: Factored) -> tuple[Factored, ...]:
    """Each stage's block of a joint covariance."""
    return tuple(map(joint.part, fit.link.vectors))


def vector_bases(stages: Sequence[StageFit]) -> tuple[Array | None, ...]:
    """The basis of each of the stages' vectors."""
    return tuple(stage.basis for stage in stages for _ in stage.coef)


def sandwich_meats(
    fit: Fit, training: Training, stages: Sequence[Stage], coef: Array, *, joint: bool, bases: Bases = ()
) -> list[Array]:
    """The meat that the fit's options call for: by row, or by cluster with the factor G / (G - 1)."""
    n_clusters = fit.sample.n_clusters
    if n_clusters is None:
        return meats(training.rows, stages, coef, bases, joint=joint, clustered=False)
    parts = meats(training.rows.clustered(training.groups), stages, coef, bases, joint=joint, clustered=True)
    return [part * (n_clusters / (n_clusters - 1)) for part in parts]


def _add_separated_part(sandwich: Array, bread: Array, stages: Sequence[StageFit]) -> None:
    """Add the model-based variance along the separating directions N of a Firth fit, N (N'HN)^-1 N'.

    Separated rows leave almost no residuals, so the sandwich alone is several times too small there.
    """
    spans = [_in_own_basis(stage) if stage.estimator == "firth" else None for stage in stages]
    if not (n_directions := max(0 if span is None else len(span) for span in spans)):
        return
    parts = [
        np.zeros((n_directions, stage.coef.size)) if span is None else span.reshape(n_directions, -1)
        for stage, span in zip(stages, spans, strict=True)
    ]
    used = np.diagonal(bread) > 0
    scale = np.sqrt(np.diagonal(bread)[used])
    span = np.linalg.qr((np.hstack(parts)[:, used] / scale).T)[0]
    # Shared slopes repeat in the bread, which makes it singular.
    pulled = np.linalg.lstsq(bread[np.ix_(used, used)] / np.outer(scale, scale), span, rcond=1e-14)[0]
    sandwich[np.ix_(used, used)] += span @ np.linalg.solve(span.T @ pulled, span.T) * np.outer(scale, scale)


def _in_own_basis(stage: StageFit) -> Array | None:
    """The separating directions, in the coordinates of the stage's inverse information."""
    if stage.separating is None or stage.basis is None:
        return stage.separating
    return np.linalg.solve(stage.basis, stage.separating.mT).mT


class FittedCovariance:
    """B, the inverse information, or the sandwich B M B.

    One-vs-all logits share their rows and have no joint likelihood, so their joint covariance is a
    sandwich whatever the ``cov_type``.
    """

    def __init__(self, fit: Fit, training: Training) -> None:
        self.fit, self.training = fit, training
        self.robust = fit.options.cov_type != "nonrobust"

    @cached_property
    def breads(self) -> tuple[Array, ...]:
        """Each stage's inverse information, with any ridge added to the information."""
        solution = self.fit.solution
        if any(fit.inverse is None for fit in solution.fits):
            solution = with_inverses(self.training.rows, self.fit.problem, solution, self.training.ridge)
        return tuple(fit.inverse for fit in solution.fits if fit.inverse is not None)

    def _meats(self, *, joint: bool) -> list[Array]:
        fit = self.fit
        bases = vector_bases(fit.solution.fits)
        return sandwich_meats(fit, self.training, fit.stages, fit.solution.coef, joint=joint, bases=bases)

    @cached_property
    def blocks(self) -> tuple[Factored, ...]:
        """See ``Covariance``."""
        fits, cores = self.fit.solution.fits, self.breads
        if self.robust:
            if (self.fit.problem.shared is not None or "joint" in vars(self)) and self.joint is not None:
                return split_blocks(self.fit, self.joint)
            with single_threaded_blas():
                cores = tuple(b @ meat @ b for b, meat in zip(cores, self._meats(joint=False), strict=True))
            for core, stage, bread in zip(cores, fits, self.breads, strict=True):
                _add_separated_part(core, bread, [stage])
        return tuple(Factored(core, vector_bases([stage])) for core, stage in zip(cores, fits, strict=True))

    @cached_property
    def joint(self) -> Factored | None:
        """See ``Covariance``."""
        bread, fits = self.fit.solution.joint_inverse, self.fit.solution.fits
        if not self.robust and self.fit.tree is not None:
            return None if bread is None else Factored(bread, vector_bases(fits))
        if len(fits) == 1 and "blocks" in vars(self):
            return self.blocks[0]
        (meat,) = self._meats(joint=True)
        breads = self.breads if bread is None else [bread]
        cuts = np.cumsum([len(each) for each in breads])[:-1]
        for _ in range(2):
            meat = np.concatenate([b @ part for b, part in zip(breads, np.split(meat, cuts), strict=True)]).T
        joint = Factored(meat, vector_bases(fits))
        if bread is not None:
            _add_separated_part(meat, bread, fits)
        else:
            for block, stage, own in zip(split_blocks(self.fit, joint), fits, self.breads, strict=True):
                _add_separated_part(block.core, own, [stage])
        return joint

    @cached_property
    def effective_params(self) -> float:
        """The trace of (H + ridge)^-1 H."""
        fit, ridge = self.fit, self.training.ridge
        if ridge is None:
            return fit.solution.n_params
        # A shared coefficient stands in every stage's block, but is penalised once.
        copies = 1 if fit.problem.shared is None else np.where(fit.problem.shared, len(fit.stages), 1)
        taken = 0.0
        for stage, own, bread in zip(fit.stages, fit.solution.fits, self.breads, strict=True):
            metric = ridge.metric if own.basis is None else own.basis.T @ ridge.matrix @ own.basis
            hessian = replace(ridge, metric=metric).hessian(
                Likelihood(self.training.rows, stage.branching, stage.branch_of_code[None])
            )
            taken += float(ridge.strength * np.sum(bread * hessian / copies))
        return fit.solution.n_params - taken
