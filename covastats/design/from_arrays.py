"""A dataset from a response and a matrix."""

from typing import Any

import numpy as np
import pandas as pd

from covastats.arrays import Matrix
from covastats.design.array_encoder import ArrayEncoder
from covastats.design.columns import read_column
from covastats.design.dataset import Dataset
from covastats.design.encoder import check_distinct
from covastats.design.matrices import as_matrix, find_constant
from covastats.design.rows import read_classes, select_rows, take
from covastats.design.tables import Table, as_vector, check_same_index, vector_name
from covastats.errors import DataError, TooLargeError
from covastats.limits import MAX_COLUMNS


def dataset_from_arrays(
    endog: Any, exog: Any, *, freq_weights: Any = None, sampling_weights: Any = None
) -> Dataset:
    """No constant is added, and the matrix is not searched for NaN: see ``Dataset.without_nonfinite``."""
    response, matrix, table = line_up(endog, exog)
    table = table.beside(freq_weights, sampling_weights)
    name = vector_name(response, "y")
    values, missing = read_column(name, response)
    rows = select_rows(table, {name: missing}, freq_weights, sampling_weights)
    labels, codes = read_classes(name, take(values, rows.positions), rows)
    matrix = take(matrix, rows.positions)
    return Dataset(
        **vars(rows),
        matrix=matrix,
        labels=labels,
        codes=codes,
        response_name=name,
        encoder=array_encoder(matrix, table.data),
        stage_columns=(np.arange(matrix.shape[1]),),
        table=table,
        values={},
    )


def line_up(endog: Any, exog: Any) -> tuple[Any, Matrix, Table]:
    """The response and the matrix, checked to be the same rows, and the table that labels them."""
    if isinstance(endog, str):
        raise DataError(
            f"endog must hold each row's class. For a formula, use from_formula({endog!r}, data)."
        )
    response = as_vector(endog, "endog")
    if isinstance(exog, pd.Series):
        exog = exog.to_frame("x1" if exog.name is None else exog.name)
    matrix = as_matrix(exog)
    _check_shape(matrix, len(response))
    return response, matrix, _table(response, exog)


def _check_shape(matrix: Matrix, n_rows: int) -> None:
    if matrix.shape[0] != n_rows:
        raise DataError(
            f"endog has {n_rows:,} rows, but exog has {matrix.shape[0]:,}. They must be the same rows."
        )
    if not matrix.shape[1]:
        raise DataError("exog has no columns. For an intercept alone, give a column of ones.")
    if matrix.shape[1] > MAX_COLUMNS:
        raise TooLargeError(f"exog has {matrix.shape[1]:,} columns; the limit is {MAX_COLUMNS:,}.")


def _table(response: Any, exog: Any) -> Table:
    if isinstance(exog, pd.DataFrame):
        if isinstance(response, pd.Series):
            check_same_index(response.index, exog.index, "endog and exog")
        return Table.of(exog).snapshot()
    labelled = isinstance(response, pd.Series)
    return Table({}, response.index if labelled else pd.RangeIndex(len(response)), labelled)


def array_encoder(matrix: Matrix, exog: Any) -> ArrayEncoder:
    """The encoder of a matrix, whose columns are named by ``exog`` if that is a DataFrame."""
    constant = find_constant(matrix)
    if isinstance(exog, pd.DataFrame):
        names = [str(name) for name in exog.columns.tolist()]
        check_distinct(names)
    else:
        names = [f"x{number + 1}" for number in range(matrix.shape[1] - bool(constant))]
        if constant:
            names.insert(constant[0], "const")
    return ArrayEncoder(tuple(names), constant, isinstance(exog, pd.DataFrame))
