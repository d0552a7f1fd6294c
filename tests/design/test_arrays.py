"""Arrays, DataFrames and sparse matrices as a design."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

from covastats.design.dataset import dataset_from_arrays
from covastats.errors import DataError, TooLargeError
from support.data import dense
from support.documents import through_a_file

X = np.column_stack([np.ones(30), np.arange(30) % 7, np.arange(30) / 4])
Y = np.arange(30) % 3
FRAME = pd.DataFrame(X, columns=["const", "a", "b"], index=np.arange(30) + 100)


@pytest.mark.parametrize("exog", [X, np.asfortranarray(X), X.astype(np.float32)])
def test_float_arrays_are_not_copied(exog):
    dataset = dataset_from_arrays(Y, exog)
    assert dataset.matrix is exog
    assert dataset.encoder.names == ("const", "x1", "x2")


@pytest.mark.parametrize(
    "convert", [np.array, np.ndarray.tolist, sparse.coo_matrix, np.ma.masked_invalid, pd.DataFrame]
)
def test_missing_values_are_dropped_and_counted(convert):
    exog = X.copy()
    exog[[2, 5], 1] = exog[5, 2] = np.nan
    dataset = dataset_from_arrays([None, *Y[1:]], convert(exog)).without_nonfinite()
    assert_array_equal(dense(dataset.matrix), np.delete(X, [0, 2, 5], axis=0))
    assert_array_equal(dataset.codes, np.delete(Y, [0, 2, 5]))
    assert (dataset.sample.n_dropped, list(dataset.sample.missing.values())) == (3, [1, 2, 1])
    assert dataset.encoder.encode(convert(exog)).complete.tolist() == [row not in (2, 5) for row in range(30)]


def test_huge_finite_values_are_not_missing():
    assert dataset_from_arrays(Y, X).encoder.encode(np.full((2000, 3), 1e308)).complete.all()


@pytest.mark.parametrize(
    ("endog", "exog", "message"),
    [
        (Y[1:], X, "29 rows"),
        (pd.Series(Y), FRAME, "different indexes: at position 0 the row labels are 0, 100"),
        (Y, FRAME.assign(a="t"), "'a' must hold numbers.*from_formula"),
        (Y, FRAME.replace(0.25, np.inf), "'b' is infinite.* row 101"),
        (Y, FRAME.set_axis(["a", "a", "b"], axis=1), "named 'a'"),
        (Y, X[:, :0], "no columns"),
        (Y, X[:, :, None], "rows by columns"),
        (X, X, "one value for each row"),
        (0 * Y, X, "only one class"),
        ("y ~ a", FRAME, "from_formula"),
    ],
)
def test_bad_arrays(endog, exog, message):
    with pytest.raises(DataError, match=message):
        dataset_from_arrays(endog, exog).without_nonfinite()


def test_a_measurement_is_no_response():
    with pytest.raises(TooLargeError, match="continuous"):
        dataset_from_arrays(X[:, 2], X)


def test_new_rows_by_name_or_by_position():
    encoder = through_a_file(dataset_from_arrays(Y, FRAME).encoder)
    named = FRAME.iloc[[4], ::-1].assign(extra="t"), FRAME.iloc[[4], 1:], FRAME.iloc[4], {"b": 1, "a": 4}
    for row in (*named, FRAME.iloc[[4]], X[4], X[[4]], X[4].tolist(), sparse.csr_array(X[[4]])):
        assert_array_equal(dense(encoder.encode(row).matrix), X[[4]])
    with pytest.raises(DataError, match="no column 'b'"):
        encoder.encode(FRAME.rename(columns={"b": "c"}))
    with pytest.raises(DataError, match="2 columns, but the model has 3"):
        encoder.encode(X[:, 1:])
