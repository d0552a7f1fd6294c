"""A basis in the model file: each transform by its name, with its arrays."""

from dataclasses import fields
from typing import Annotated, Literal, Self, get_args

import numpy as np
from msgspec import Meta, Struct

from covastats.arrays import Array
from covastats.bases.transforms import Basis, Transform

_KINDS = {kind.__name__: kind for kind in get_args(Transform)}


class SavedArray(Struct):
    """Little-endian floats or whole numbers of eight bytes, row by row."""

    type: Literal["<f8", "<i8"]
    shape: list[Annotated[int, Meta(ge=0)]]
    content: bytes

    @classmethod
    def of(cls, array: Array) -> Self:
        kind: Literal["<f8", "<i8"] = "<i8" if array.dtype.kind == "i" else "<f8"
        return cls(kind, list(array.shape), np.asarray(array, dtype=kind).tobytes())

    def restore(self) -> Array:
        return np.frombuffer(self.content, self.type).reshape(self.shape).copy()


class SavedTransform(Struct):
    """One step of a chain."""

    kind: str
    arrays: dict[str, SavedArray]

    @classmethod
    def of(cls, transform: Transform) -> Self:
        arrays = {each.name: SavedArray.of(getattr(transform, each.name)) for each in fields(transform)}
        return cls(type(transform).__name__, arrays)

    def restore(self) -> Transform:
        return _KINDS[self.kind](**{name: array.restore() for name, array in self.arrays.items()})


class SavedChain(Struct):
    """One candidate of the stack."""

    weight: float
    transforms: list[SavedTransform]


def saved_basis(basis: Basis) -> list[SavedChain]:
    """Its record."""
    pairs = zip(basis.weights, basis.chains, strict=True)
    return [SavedChain(weight, list(map(SavedTransform.of, chain))) for weight, chain in pairs]


def restore_basis(saved: list[SavedChain], n_columns: int, n_classes: int) -> Basis:
    """The basis, once each chain has been seen to take a row of the design to a score for each class."""
    chains = tuple(tuple(each.restore() for each in chain.transforms) for chain in saved)
    for chain in chains:
        with np.errstate(all="ignore"):
            scores = Basis((chain,), (1.0,)).scores(np.zeros((1, n_columns)))
        if scores.shape != (n_classes, 1) or not np.isfinite(scores).all():
            raise ValueError("the basis must give a finite score for each class")
    return Basis(chains, tuple(chain.weight for chain in saved))
