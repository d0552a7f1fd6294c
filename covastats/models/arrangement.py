"""From a dataset to the solver's rows."""

from dataclasses import replace
from functools import partial

import numpy as np

from covastats.arrays import Array, Matrix
from covastats.design import Dataset, Encoder
from covastats.errors import DataError, listing
from covastats.rows import Coordinates, MemoryRows, Rows, Unsorted


def intercept_column(encoder: Encoder) -> int | None:
    """The constant column, if there is one: the first that belongs to no term."""
    in_terms = {column for term in encoder.terms.values() for column in term.columns}
    return next((column for column in range(len(encoder.names)) if column not in in_terms), None)


def first_rows(codes: Array) -> Array:
    """Each row's cluster as the position of its first row, which partitions can find without a list of them.

    ``codes`` count up in order of appearance, so a first row is one that raises the highest so far.
    """
    return np.flatnonzero(np.diff(np.maximum.accumulate(codes), prepend=-1))[codes]


def arrange(dataset: Dataset, coordinates: Coordinates | None = None) -> tuple[Dataset, Rows]:
    """The rows, and the dataset less any incomplete rows that only this pass could notice."""
    if isinstance(dataset, Dataset) and isinstance(dataset.matrix, Unsorted):
        dataset = replace(dataset, matrix=dataset.matrix[:])
    rows = _arrange(dataset, coordinates)
    if not np.isfinite(rows.columns.mean_square).all():
        dataset = dataset.without_nonfinite()
        rows = _arrange(dataset, coordinates)
    max_abs = rows.columns.max_abs
    if (extreme := (max_abs > 1e100) | ((max_abs > 0) & (max_abs < 1e-100))).any():
        names = listing(dataset.encoder.names[column] for column in np.flatnonzero(extreme))
        raise DataError(
            f"The values of {names} are beyond 1e100 or all within 1e-100 of each other. Rescale them."
        )
    if dataset.encoder.formula is None and isinstance(rows, MemoryRows):
        # The matrix may be the caller's own, and they may change it.
        dataset = replace(dataset, matrix=Unsorted(rows))
    return dataset, rows


def _coordinates(dataset: Dataset, x: Matrix) -> Coordinates:
    intercept = intercept_column(dataset.encoder)
    coordinates = Coordinates.choose(x, intercept)
    if not all(intercept in columns for columns in dataset.stage_columns):
        # A stage without the intercept could not absorb a shift.
        return Coordinates(np.zeros(len(coordinates.centre)), intercept, coordinates.level)
    return coordinates


def _arrange(dataset: Dataset, coordinates: Coordinates | None) -> Rows:
    if not isinstance(dataset, Dataset):  # its rows are in Dask partitions
        return dataset.arrange(partial(_coordinates, dataset))
    coordinates = coordinates or _coordinates(dataset, dataset.matrix)
    counts, sampling = dataset.freq_weights, dataset.sampling_weights
    if sampling is not None:
        # Their scale is arbitrary, and must not change the weight of the data against a penalty.
        sampling = sampling / np.average(sampling, weights=counts)
    return MemoryRows.arrange(
        dataset.matrix, dataset.codes, len(dataset.labels), coordinates, counts, sampling
    )
