"""What the caller asks of a file, and the cells that each format's reader hands back."""

from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from difflib import get_close_matches
from enum import Enum, auto
from typing import Any

import pandas as pd

from covastats.errors import DataError, listing
from covastats.files.cells import clean, likeness


class Role(Enum):
    """How a column is to be read."""

    INFER = auto()
    NUMBER = auto()
    LABEL = auto()
    FACTOR = auto()
    COPY = auto()

    @property
    def may_be_number(self) -> bool:
        return self in (Role.INFER, Role.NUMBER)


@dataclass(frozen=True)
class Request:
    """The arguments of ``read_table``. Columns without a role have that of ``others``, if ``choose`` picks them."""

    roles: Mapping[str, Role]
    others: Role | None
    choose: Callable[[list[str]], Iterable[str]] | None
    levels: Mapping[str, Sequence[Hashable]]
    classes: frozenset[str]
    text: frozenset[str]
    missing: frozenset[str]
    keep_na: bool
    decimal: str | None
    delimiter: str | None
    encoding: str | None
    sheet: str | int | None
    header_row: int | None
    skip_rows: frozenset[int]
    keep_rows: frozenset[int]
    notify: Callable[[str], None]
    spell: Callable[[str, object], str]

    def role(self, name: str) -> Role:
        """The role of a column that is being read."""
        return self.roles.get(name) or self.others or Role.COPY

    def names(self, name: str) -> bool:
        """Whether the caller singled out a column that is being read."""
        return name in self.roles or self.choose is not None

    def locate(self, header: Sequence[str], hidden: Collection[str] = ()) -> dict[str, int]:
        """The position of each column to read, under the caller's name for it. ``hidden`` ones must be named."""
        positions = {name: self._position(name, header) for name in self.roles}
        taken = set(positions.values())
        for at, name in enumerate(header if self.others else ()):
            if name and at not in taken and name not in hidden:
                positions[name if name not in positions else f"{name} [{at + 1}]"] = at
        wanted = positions if self.choose is None else {*self.roles, *self.choose(list(positions))}
        return {
            name: positions[name] for name in sorted(positions, key=positions.__getitem__) if name in wanted
        }

    def _position(self, name: str, header: Sequence[str]) -> int:
        text = clean(name)
        matches = [at for at, cell in enumerate(header) if cell == text]
        matches = matches or [at for at, cell in enumerate(header) if likeness(cell) == likeness(text)]
        if len(matches) > 1:
            raise DataError(
                f"Columns {listing(at + 1 for at in matches)} are all named {name!r}. Rename all but one."
            )
        if matches:
            return matches[0]
        names = [cell for cell in header if cell]
        close = get_close_matches(text, names, n=1)
        hint = f" Did you mean {close[0]!r}?" if close else ""
        if len(names) == 1:
            hint += f" If that is several names, give their separator, as in {self.spell('delimiter', ';')}."
        raise DataError(f"There is no column {name!r}. The columns are {listing(names, 20)}.{hint}")

    def skip(self, cells: pd.DataFrame, rows: Iterable[int], reason: str) -> pd.DataFrame:
        """The cells without those rows, other than any that the caller keeps. A note counts them."""
        rows = sorted(set(rows) - self.keep_rows)
        if not rows:
            return cells
        noun = "row" if len(rows) == 1 else "rows"
        self.notify(f"Skipped {len(rows):,} {reason.format(rows=noun)}: {noun} {listing(rows)}.")
        return cells.drop(index=rows, errors="ignore")


@dataclass(frozen=True)
class Grid:
    """The wanted columns' cells, indexed by the file's row numbers, with empty cells missing.

    ``mark`` is the file's decimal mark, if it shows one. ``value_labels`` maps a column's codes to their labels, in
    order. ``labels`` has the variable labels. ``is_typed`` says that the format stores each column's type.
    """

    cells: Mapping[str, pd.Series]
    rows: pd.Index
    mark: str | None
    value_labels: Mapping[str, Mapping[Any, str]] = field(default_factory=dict)
    is_typed: bool = False
    labels: Mapping[str, str] = field(default_factory=dict)
