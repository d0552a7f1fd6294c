"""Which columns the terms get, and the matrix that holds them.

A categorical factor spans the constant and its reduced columns, so a term spans the product of
its numeric factors with each subset of its reduced categorical ones. A term gets the products that
no earlier term spans; where both A and A * reduced(g) are new, they merge into A * full(g).
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from math import prod
from typing import Any

import numpy as np
from scipy import sparse

from covastats.arrays import Matrix
from covastats.design.algebra import Terms
from covastats.design.coding import Entry
from covastats.design.encoder import Term, check_distinct
from covastats.design.expressions import Source
from covastats.design.factors import Factor
from covastats.design.memory import check_memory
from covastats.errors import DataError, TooLargeError
from covastats.limits import MAX_COLUMNS

# Factors multiplied together, each with whether it is reduced.
Product = tuple[tuple[Source, bool], ...]

_MOST_CROSSED_FACTORS = 10
_SPARSE_FROM_COLUMNS = 41
_SPARSE_FROM_CELLS = 100_000
_SPARSE_BELOW_DENSITY = 0.15


@dataclass(frozen=True)
class ColumnBlock:
    """Adjacent columns: all products of its factors' columns, the first factor's varying fastest."""

    product: Product
    widths: tuple[int, ...]
    columns: range


@dataclass(frozen=True)
class Layout:
    """The union of the columns of several formulas, and each formula's share of it."""

    names: tuple[str, ...]
    blocks: tuple[ColumnBlock, ...]
    terms: dict[str, Term]
    formula_columns: tuple[tuple[int, ...], ...]


def lay_out(formulas: Sequence[Terms], factors: Mapping[Source, Factor]) -> Layout:
    names: dict[str, None] = {}
    blocks: dict[frozenset[tuple[Source, bool]], ColumnBlock] = {}
    labels: dict[frozenset[Source], str] = {}
    terms: dict[str, Term] = {}
    shares = []
    for formula in formulas:
        share: list[int] = []
        for term, products in _products(formula, factors):
            label = labels.setdefault(frozenset(term), ":".join(source.text for source in term))
            columns: list[int] = []
            for item in products:
                if frozenset(item) not in blocks:
                    blocks[frozenset(item)] = _add_block(item, factors, names, label)
                columns += blocks[frozenset(item)].columns
            share += columns
            if term:
                earlier = terms[label].columns if label in terms else ()
                texts = frozenset(source.text for source in term)
                terms[label] = Term(tuple(dict.fromkeys([*earlier, *columns])), texts)
        if not share:
            raise DataError("The formula gives no columns. Write 'y ~ 1' for an intercept alone.")
        shares.append(tuple(share))
    return Layout(tuple(names), tuple(blocks.values()), terms, tuple(shares))


def _add_block(
    item: Product, factors: Mapping[Source, Factor], names: dict[str, None], label: str
) -> ColumnBlock:
    parts = [factors[source].names(reduced) for source, reduced in item]
    widths = tuple(map(len, parts))
    columns = range(len(names), len(names) + prod(widths))
    check_width(columns.stop, label)
    own = _crossed_names(parts)
    if not names.keys().isdisjoint(own):
        # Two formulas have the same spline, one of them without its first column.
        own = _crossed_names([factors[source].names(reduced, marked=True) for source, reduced in item])
    check_distinct([*filter(names.__contains__, own), *own])
    names.update(dict.fromkeys(own))
    return ColumnBlock(item, widths, columns)


def _crossed_names(parts: Sequence[Sequence[str]]) -> list[str]:
    return [":".join(reversed(choice)) or "Intercept" for choice in product(*reversed(parts))]


def check_width(n_columns: int, label: str) -> None:
    """Refuse a design that the term of this label brings to too many columns."""
    if n_columns > MAX_COLUMNS:
        raise TooLargeError(
            f"The term {label[:200]} brings the design to {n_columns:,} columns; the limit is "
            f"{MAX_COLUMNS:,}. Use fewer terms or levels."
        )


def _products(
    formula: Terms, factors: Mapping[Source, Factor]
) -> Iterator[tuple[tuple[Source, ...], list[Product]]]:
    spanned: set[frozenset[tuple[Source, bool]]] = set()
    for term in formula:
        choices = [
            ((source, True), None) if factors[source].spans_intercept else ((source, False),)
            for source in term
        ]
        label = ":".join(source.text for source in term)
        if sum(len(choice) > 1 for choice in choices) > _MOST_CROSSED_FACTORS:
            raise TooLargeError(
                f"The term {label[:200]} crosses more than {_MOST_CROSSED_FACTORS} factors, the limit."
            )
        span = [tuple(part for part in choice if part) for choice in product(*choices)]
        new = [item for item in span if frozenset(item) not in spanned]
        spanned.update(map(frozenset, new))
        # Each product has a column, unless it holds a factor of one level.
        check_width(len(spanned), label)
        yield term, _merge(new)


def _merge(products: list[Product]) -> list[Product]:
    """Join each product to the first that lacks only one of its reduced factors, which is then full."""
    merged: dict[frozenset[tuple[Source, bool]], Product] = {}
    for item in sorted(products, key=len):
        parts = frozenset(item)
        partners = {rest: part for part in item if part[1] and (rest := parts - {part}) in merged}
        if not partners:
            merged[parts] = item
            continue
        partner = next(filter(partners.__contains__, merged))
        del merged[partner]
        full = tuple((part[0], False) if part == partners[partner] else part for part in item)
        merged = {frozenset(kept): kept for kept in _merge([*merged.values(), full])}
    return list(merged.values())


def assemble(
    layout: Layout, factors: Mapping[Source, Factor], computed: Mapping[Source, Any], n_rows: int
) -> Matrix:
    """The matrix of the computed factors: CSR if it is large and mostly zero, else dense by columns."""
    width = len(layout.names)
    entries = (entry for block in layout.blocks for entry in _entries(block, factors, computed))
    if is_sparse(layout, factors, n_rows):
        return _sparse(entries, _row_entries(layout, factors), (n_rows, width))
    matrix = np.zeros((n_rows, width), order="F")
    for column, value in entries:
        matrix[slice(None) if isinstance(column, int) else np.arange(n_rows), column] = value
    return matrix


def check_design_fits(layout: Layout, factors: Mapping[Source, Factor], n_rows: int, copies: int) -> None:
    """Refuse so many copies of the matrix if memory cannot hold them."""
    if is_sparse(layout, factors, n_rows):
        # An entry has its column's number as well as its value.
        check_memory("The design", n_rows, _row_entries(layout, factors), 1.5 * copies)
    else:
        check_memory("The design", n_rows, len(layout.names), copies)


def is_sparse(layout: Layout, factors: Mapping[Source, Factor], n_rows: int) -> bool:
    """Whether a matrix of so many rows is large and mostly zero."""
    width = len(layout.names)
    large = width >= _SPARSE_FROM_COLUMNS and n_rows * width >= _SPARSE_FROM_CELLS
    return large and _row_entries(layout, factors) < _SPARSE_BELOW_DENSITY * width


def _row_entries(layout: Layout, factors: Mapping[Source, Factor]) -> int:
    return sum(_count_entries(block, factors) for block in layout.blocks)


def _sparse(entries: Iterator[Entry], count: int, shape: tuple[int, int]) -> Matrix:
    index_type = np.int32 if (shape[0] + 1) * count < 2**31 else np.int64
    columns, values = np.empty((shape[0], count), dtype=index_type), np.empty((shape[0], count))
    for place, (column, value) in enumerate(entries):
        columns[:, place], values[:, place] = column, value
    starts = np.arange(shape[0] + 1, dtype=index_type) * count
    matrix = sparse.csr_array((values.ravel(), columns.ravel(), starts), shape=shape)
    matrix.eliminate_zeros()
    matrix.sum_duplicates()
    return matrix


def _count_entries(block: ColumnBlock, factors: Mapping[Source, Factor]) -> int:
    no_rows = np.empty(0, dtype=np.intp)
    return prod(
        len(coding.entries(no_rows, reduced)) if (coding := factors[source].coding) else width
        for (source, reduced), width in zip(block.product, block.widths, strict=True)
    )


def _entries(
    block: ColumnBlock, factors: Mapping[Source, Factor], computed: Mapping[Source, Any]
) -> Iterable[Entry]:
    """Those of the last factor are computed as they are used, so that no block is held twice."""
    entries: Iterable[Entry] = [(block.columns.start, 1.0)]
    stride = 1
    for place, (source, reduced) in enumerate(block.product):
        coding = factors[source].coding
        own = coding.entries(computed[source], reduced) if coding else enumerate(computed[source][reduced:])
        entries = _times(list(entries), own, stride) if place else _shifted(own, block.columns.start)
        stride *= block.widths[place]
    return entries


def _shifted(entries: Iterable[Entry], start: int) -> Iterator[Entry]:
    return ((start + column, value) for column, value in entries)


def _times(earlier: list[Entry], entries: Iterable[Entry], stride: int) -> Iterator[Entry]:
    for column, value in entries:
        for start, so_far in earlier:
            yield start + stride * column, np.multiply(so_far, value, dtype=np.float64)
