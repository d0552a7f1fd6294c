"""How the levels of a categorical factor become columns."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from formulaic.transforms.contrasts import Contrasts, CustomContrasts, SumContrasts, TreatmentContrasts

from covastats.arrays import Array
from covastats.errors import DataError, listing

# In every row, one entry of the matrix: its column and its value. Either may be the same for all rows.
Entry = tuple[Any, Any]


@dataclass(frozen=True)
class Coding:
    """Dummies for all levels but the ``reference``, or else the rows of a contrast ``matrix``."""

    levels: tuple[Any, ...]
    reduced_suffixes: tuple[str, ...]
    reference: int = 0
    matrix: Array | None = None
    full_suffixes: tuple[str, ...] | None = None

    def suffixes(self, reduced: bool) -> tuple[str, ...]:
        if reduced:
            return self.reduced_suffixes
        return self.full_suffixes or tuple(f"[{level}]" for level in self.levels)

    def entries(self, codes: Array, reduced: bool) -> list[Entry]:
        """The entries that can be non-zero in rows with these level codes."""
        codes = codes.astype(np.intp, copy=False)
        if self.matrix is not None and (reduced or self.full_suffixes):
            return [(place, column[codes]) for place, column in enumerate(self.matrix.T)]
        if not reduced:
            return [(codes, 1.0)]
        if len(self.levels) < 3:
            return [(0, codes != self.reference)] * (len(self.levels) - 1)
        return [(np.maximum(codes - (codes >= self.reference), 0), codes != self.reference)]

    @property
    def reference_first(self) -> tuple[Any, ...]:
        return (
            self.levels[self.reference],
            *self.levels[: self.reference],
            *self.levels[self.reference + 1 :],
        )


@dataclass(frozen=True)
class Sum:
    """Sum coding as patsy has it, with a choice of the level to ``omit``."""

    omit: Any = None


def make_coding(text: str, levels: tuple[Any, ...], contrasts: Any) -> Coding:
    """The coding that formulaic's ``contrasts`` give these levels; treatment coding for None."""
    try:
        if contrasts is None or isinstance(contrasts, type):
            contrasts = (contrasts or TreatmentContrasts)()
        if isinstance(contrasts, Sum):
            return _sum_coding(
                levels, levels[-1] if contrasts.omit is None else _level(levels, contrasts.omit)
            )
        if type(contrasts) is TreatmentContrasts and isinstance(contrasts.base, int):
            contrasts = TreatmentContrasts(base=_level(levels, contrasts.base))
        if not isinstance(contrasts, Contrasts):
            contrasts = CustomContrasts(contrasts)
        return _coding(list(levels), contrasts)
    except (ValueError, TypeError, LookupError, AttributeError) as error:
        raise DataError(f"Cannot code {text}, whose levels are {listing(levels)}: {error}") from error


def _level(levels: tuple[Any, ...], key: Any) -> Any:
    """As in patsy, an integer is a position, but only among levels that are text: a wrong code is an error."""
    if key in levels:
        return key
    if type(key) is int and isinstance(levels[0], str) and -len(levels) <= key < len(levels):
        return levels[key]
    raise ValueError(f"{key!r} is not among them.")


def _sum_coding(levels: tuple[Any, ...], omit: Any) -> Coding:
    order = [*(level for level in levels if level != omit), omit]
    coding = _coding(order, SumContrasts())
    assert coding.matrix is not None
    return replace(coding, levels=levels, matrix=coding.matrix[[order.index(level) for level in levels]])


def _coding(levels: list[Any], contrasts: Contrasts) -> Coding:
    fields = list(contrasts.get_coding_column_names(levels, reduced_rank=True))
    template = contrasts.get_factor_format(levels, reduced_rank=True)
    suffixes = tuple(template.format(name="", field=field) for field in fields)
    if isinstance(contrasts, TreatmentContrasts):
        (reference,) = set(levels).difference(fields)
        return Coding(tuple(levels), suffixes, levels.index(reference))
    matrix = np.asarray(contrasts.get_coding_matrix(levels, reduced_rank=True), dtype=np.float64)
    if not np.isfinite(matrix).all():
        raise ValueError("its contrasts are not all finite numbers.")
    # A matrix of the user's own is used as it stands, with an intercept or without.
    return Coding(
        tuple(levels), suffixes, 0, matrix, suffixes if isinstance(contrasts, CustomContrasts) else None
    )
