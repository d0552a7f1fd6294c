"""Values to JSON and back. Reading checks every type and shape before it allocates anything."""

import base64
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from covastats.arrays import Array
from covastats.errors import ModelFileError, listing
from covastats.limits import MAX_JOINT_PARAMETERS

# A saved model holds the profile limits for this alpha.
SAVED_ALPHA = 0.05
_NOT_FINITE = ("nan", "inf", "-inf")


def write_number(value: float) -> float | str:
    """Strict JSON has no NaN or infinity, so those become text."""
    return float(value) if math.isfinite(value) else str(float(value))


def write_matrix(matrix: Array) -> str:
    """Base64 of little-endian doubles, row by row: exact, half the size of digits, and far quicker to read."""
    return base64.b64encode(np.asarray(matrix, dtype="<f8").tobytes()).decode()


def write_directions(directions: Array) -> list[dict[str, Any]]:
    """The non-zero entries of each direction, which are usually few."""
    return [{"at": np.flatnonzero(row).tolist(), "values": row[row != 0].tolist()} for row in directions]


@dataclass(frozen=True)
class Field:
    """A value from a file, with the ``path`` to it that an error names."""

    value: Any
    path: str

    def refuse(self, fault: str) -> NoReturn:
        """Raise the error for a damaged file."""
        raise ModelFileError(f"it is damaged: {self.path} {fault}.")

    def _typed(self, what: str, *kinds: type) -> Any:
        if type(self.value) not in kinds:
            self.refuse(f"must be {what}")
        return self.value

    def __getitem__(self, key: str) -> "Field":
        if key not in self.object():
            self.refuse(f"lacks {key!r}")
        return Field(self.value[key], f"{self.path}.{key}")

    @property
    def is_null(self) -> bool:
        """Whether the value is JSON's null."""
        return self.value is None

    def object(self) -> dict[str, Any]:
        """A JSON object, with its members unchecked."""
        return self._typed("an object", dict)

    def _list(self, length: int | None) -> list[Any]:
        items = self._typed("a list", list)
        if length not in (None, len(items)):
            self.refuse(f"must have {length:,} entries, not {len(items):,}")
        return items

    def items(self, length: int | None = None) -> list["Field"]:
        """The entries of a list."""
        return [Field(item, f"{self.path}[{place}]") for place, item in enumerate(self._list(length))]

    def text(self) -> str:
        """A string."""
        return self._typed("text", str)

    def flag(self) -> bool:
        """True or false."""
        return self._typed("true or false", bool)

    def choice(self, options: Sequence[str]) -> Any:
        """One of the given strings."""
        if self.text() not in options:
            self.refuse(f"must be one of {listing(options)}")
        return self.value

    def label(self) -> Any:
        """Text, a number or a boolean."""
        return self._typed("text, a number or a boolean", str, int, float, bool)

    def integer(self, least: int = 0, below: float = 2**63) -> int:
        """A whole number in a range."""
        if not least <= self._typed("a whole number", int) < below:
            self.refuse("is out of range")
        return self.value

    def number(self, least: float = -math.inf) -> float:
        """A finite number, ``least`` or more."""
        return float(Field([self._typed("a number", int, float)], self.path).vector(1, least)[0])

    def any_number(self) -> float:
        """What ``write_number`` wrote."""
        return float(self.value) if self.value in _NOT_FINITE else self.number()

    def vector(self, length: int, least: float = -math.inf) -> Array:
        """Finite numbers, ``least`` or more."""
        if not set(map(type, self._list(length))) <= {int, float}:
            self.refuse("must hold numbers only")
        try:
            values = np.array(self.value, dtype=float)
        except OverflowError:
            self.refuse("is out of range")
        if not (np.isfinite(values) & (values >= least)).all():
            self.refuse("is out of range")
        return values

    def table(self, n_rows: int, n_columns: int) -> Array:
        """A list of rows of finite numbers."""
        return np.array([row.vector(n_columns) for row in self.items(n_rows)])

    def positions(self, length: int) -> Array:
        """Increasing positions below ``length``."""
        values = self._list(None)
        if not all(type(item) is int and 0 <= item < length for item in values):
            self.refuse(f"must hold positions below {length:,}")
        positions = np.array(values, dtype=np.intp)
        if (np.diff(positions) <= 0).any():
            self.refuse("must be in increasing order")
        return positions

    def mask(self, length: int) -> Array:
        """``positions``, as booleans."""
        mask = np.zeros(length, dtype=bool)
        mask[self.positions(length)] = True
        return mask

    def matrix(self, order: int) -> Array:
        """A square matrix that ``write_matrix`` wrote."""
        text = self.text()
        try:
            return (
                np.frombuffer(base64.b64decode(text, validate=True), "<f8")
                .reshape(order, order)
                .astype(float)
            )
        except ValueError:
            self.refuse(f"must be a matrix of order {order:,}, in base64")

    def directions(self, length: int) -> Array:
        """What ``write_directions`` wrote."""
        if len(self._list(None)) * length > MAX_JOINT_PARAMETERS**2:
            self.refuse("has too many entries")
        directions = np.zeros((len(self.value), length))
        for row, item in zip(directions, self.items(), strict=True):
            at = item["at"].positions(length)
            row[at] = item["values"].vector(len(at))
        return directions
