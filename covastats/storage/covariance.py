"""The covariance of a saved model. A part that is too large to keep is replaced by the reason."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from operator import is_
from typing import Any

import numpy as np

from covastats.arrays import Array
from covastats.errors import NotAvailableError, TooLargeError
from covastats.inference.covariance import CoefficientCovariance, VectorCovariance
from covastats.inference.fit import Fit
from covastats.storage.fields import Field, write_matrix, write_number

# About 107 MB of file.
MOST_NUMBERS = 10_000_000


@dataclass(frozen=True)
class Omitted:
    """Stands for a part that the file does not hold."""

    reason: str


@dataclass(frozen=True, eq=False)
class StoredCovariance(CoefficientCovariance):
    """A covariance read from a file. With the rows at hand, ``recompute`` supplies what was omitted."""

    stored_blocks: tuple[VectorCovariance, ...] | Omitted
    stored_joint: VectorCovariance | Omitted | None
    stored_params: float | Omitted
    recompute: Callable[[], CoefficientCovariance] | None = None

    @property
    def blocks(self) -> tuple[VectorCovariance, ...]:
        part = self.stored_blocks
        return self._instead_of(part).blocks if isinstance(part, Omitted) else part

    @property
    def joint(self) -> VectorCovariance | None:
        part = self.stored_joint
        return self._instead_of(part).joint if isinstance(part, Omitted) else part

    @property
    def effective_params(self) -> float:
        part = self.stored_params
        return self._instead_of(part).effective_params if isinstance(part, Omitted) else part

    @property
    def omissions(self) -> list[str]:
        """Why the matrices are not there; empty if they are."""
        return [part.reason for part in (self.stored_blocks, self.stored_joint) if isinstance(part, Omitted)][
            :1
        ]

    def _instead_of(self, part: Omitted) -> CoefficientCovariance:
        if self.recompute is None:
            raise NotAvailableError(part.reason)
        return self._recomputed

    @cached_property
    def _recomputed(self) -> CoefficientCovariance:
        assert self.recompute is not None
        return self.recompute()


def _orders(fit: Fit) -> list[int]:
    return [stage.coef.size for stage in fit.solution.fits]


def _has_joint(fit: Fit) -> bool:
    """Whether there are several stages whose estimates are correlated."""
    structure = fit.structure
    independent = structure.has_joint_likelihood and structure.is_separable and fit.variance.trusts_likelihood
    return not independent and len(fit.stages) > 1


def _attempt(covariance: CoefficientCovariance, part: str, n_numbers: int, what: str) -> Any:
    """A part of the covariance, which is not even computed if it would outgrow the file."""
    if n_numbers <= MOST_NUMBERS:
        try:
            return getattr(covariance, part)
        except (NotAvailableError, TooLargeError) as error:
            return Omitted(str(error))
    return Omitted(
        f"{what} ({n_numbers:,} numbers) was too large to save. To have it computed from the rows of the fit, "
        "load the model with them: cs.load(path, data=table)."
    )


def _or_reason(part: Any, write: Callable[[Any], Any]) -> Any:
    return {"omitted": part.reason} if isinstance(part, Omitted) else None if part is None else write(part)


def _same(first: VectorCovariance, second: VectorCovariance) -> bool:
    return np.array_equal(first.core, second.core) and all(map(is_, first.bases, second.bases))


def _write(covariance: VectorCovariance) -> dict[str, Any]:
    """The core, and each distinct basis with the vectors that have it."""
    bases: dict[int, dict[str, Any]] = {}
    for vector, basis in enumerate(covariance.bases):
        if basis is not None:
            if id(basis) not in bases:
                bases[id(basis)] = {"vectors": [], "basis": write_matrix(basis)}
            bases[id(basis)]["vectors"].append(vector)
    return {"core": write_matrix(covariance.core), "bases": list(bases.values())}


def _read(field: Field, n_vectors: int, n_columns: int) -> VectorCovariance:
    bases: list[Array | None] = [None] * n_vectors
    for item in field["bases"].items():
        basis = item["basis"].matrix(n_columns)
        for vector in item["vectors"].positions(n_vectors):
            bases[vector] = basis
    return VectorCovariance(field["core"].matrix(n_vectors * n_columns), tuple(bases))


def write_covariance(fit: Fit, covariance: CoefficientCovariance, no_errors: str | None) -> dict[str, Any]:
    """Each stage's matrix, unless the joint one holds it; the joint one, unless the stages are independent.

    ``no_errors`` is the reason that the fit has no covariance at any size, if it has none.
    """

    def matrices(part: str, n_numbers: int, what: str) -> Any:
        return Omitted(no_errors) if no_errors else _attempt(covariance, part, n_numbers, what)

    orders = _orders(fit)
    in_blocks, what = sum(order**2 for order in orders), "The covariance of the coefficients"
    joint = matrices("joint", sum(orders) ** 2, "The covariance across stages") if _has_joint(fit) else None
    blocks = matrices("blocks", in_blocks, what)
    if isinstance(joint, VectorCovariance) and all(
        map(_same, blocks, tuple(map(joint.part, fit.structure.vectors)))
    ):
        blocks = None
    # Only under a ridge does this number need the matrices.
    n_params = _attempt(covariance, "effective_params", in_blocks if fit.options.l2 else 0, what)
    return {
        "stages": _or_reason(blocks, lambda own: [_write(block) for block in own]),
        "joint": _or_reason(joint, _write),
        "effective_parameters": _or_reason(n_params, write_number),
    }


def _or_omitted(field: Field, read: Callable[[Field], Any]) -> Any:
    is_omitted = isinstance(field.value, dict) and "omitted" in field.value
    return Omitted(field["omitted"].text()) if is_omitted else read(field)


def read_covariance(field: Field, fit: Fit) -> StoredCovariance:
    """What ``write_covariance`` wrote."""
    n_vectors, d = fit.solution.coef.shape

    def read_blocks(stages: Field) -> tuple[VectorCovariance, ...]:
        if stages.is_null and isinstance(joint, VectorCovariance):
            return tuple(map(joint.part, fit.structure.vectors))
        pairs = zip(stages.items(len(fit.stages)), fit.solution.fits, strict=True)
        return tuple(_read(item, len(stage.coef), d) for item, stage in pairs)

    joint = _or_omitted(field["joint"], lambda item: _read(item, n_vectors, d)) if _has_joint(fit) else None
    blocks = _or_omitted(field["stages"], read_blocks)
    return StoredCovariance(
        fit.structure, blocks, joint, _or_omitted(field["effective_parameters"], Field.any_number)
    )
