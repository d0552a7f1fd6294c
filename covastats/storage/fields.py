"""The types of the fields in a model file's records, and the checks that their sizes fit together."""

from typing import Annotated, Any, Literal, TypeAlias

import numpy as np
from msgspec import Meta

from covastats.arrays import Array

# A saved model holds the profile limits for this alpha.
SAVED_ALPHA = 0.05

Count: TypeAlias = Annotated[int, Meta(ge=0, le=2**63 - 1)]
Size: TypeAlias = Annotated[float, Meta(ge=0)]
# Strict JSON has no NaN or infinity, so the file has those as text, which float() reads.
Number: TypeAlias = float | Literal["nan", "inf", "-inf"]


def require(condition: Any, fault: str) -> None:
    """Refuse a file in which this does not hold."""
    if not condition:
        raise ValueError(fault)


def as_vector(values: list[float], length: int, name: str) -> Array:
    """A list of that length, as an array."""
    require(len(values) == length, f"{name} must have {length:,} entries, not {len(values):,}")
    return np.array(values, dtype=float)


def as_table(rows: list[list[float]], shape: tuple[int, ...], name: str) -> Array:
    """Lists of that shape, as an array."""
    require(len(rows) == shape[0], f"{name} must have {shape[0]:,} rows, not {len(rows):,}")
    return np.array([as_vector(row, shape[1], f"each row of {name}") for row in rows])
