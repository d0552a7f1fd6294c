"""Users' columns: missing values of every type, and Series that are paired by label, never by position."""

from datetime import date, timedelta
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

from covastats.design.dataset import dataset_from_arrays, dataset_from_formula
from covastats.errors import DataError
from support.data import every_type

DATA = every_type()
PLAIN = DATA.reset_index(drop=True)
SERIES = {"y": PLAIN["y"], "x": PLAIN["x"]}
ARRAYS = {name: column.to_numpy() for name, column in SERIES.items()}
WEIGHTS, REVERSED = PLAIN["z"], PLAIN["z"][::-1]


@pytest.mark.parametrize(
    ("values", "dtype"),
    [
        ([False, True], "bool[pyarrow]"),
        ([1, 2], "int8[pyarrow]"),
        ([1, 2**64 - 1], "uint64[pyarrow]"),
        ([1, 2**64 - 1], "UInt64"),
        ([0.5, 1.5], "float[pyarrow]"),
        ([Decimal(1), Decimal(2)], pd.ArrowDtype(pa.decimal128(3, 1))),
        ([date(2020, 1, 1), date(2021, 1, 1)], "date32[pyarrow]"),
        ([timedelta(1), timedelta(2)], "duration[s][pyarrow]"),
    ],
)
def test_a_null_of_any_type_drops_its_row(values, dtype):
    data = DATA.assign(v=pd.array([None, *(values * 60)[1:]], dtype=dtype))
    second = np.arange(1, 120) % 2
    dataset = dataset_from_formula("y ~ C(v)", data)
    assert dataset.sample.missing == {"v": 1}
    assert_array_equal(dataset.matrix[:, 1], second)
    assert_array_equal(dataset_from_formula("v ~ x", data).codes, second)
    assert dataset.encoder.encode(data.head(2)).complete.tolist() == [False, True]
    assert_array_equal(dataset.encoder.encode(data.iloc[[1]]).matrix, [[1, 1]])


@pytest.mark.parametrize(
    "pair",
    [
        lambda last: dataset_from_formula("y ~ x", SERIES, freq_weights=last),
        lambda last: dataset_from_formula("y ~ x", SERIES).column(last, "groups"),
        lambda last: dataset_from_formula("y ~ x + v", SERIES, context={"v": last}),
        lambda last: dataset_from_formula("y ~ x + v", {**SERIES, "y": ARRAYS["y"], "v": last}),
        lambda last: dataset_from_formula("y ~ x", ARRAYS, freq_weights=WEIGHTS, sampling_weights=last),
        lambda last: dataset_from_formula("y ~ v", ARRAYS, context={"v": WEIGHTS}, freq_weights=last),
        lambda last: dataset_from_formula("y ~ x", ARRAYS, freq_weights=WEIGHTS).column(last, "groups"),
        lambda last: dataset_from_arrays(*ARRAYS.values(), freq_weights=WEIGHTS, sampling_weights=last),
        lambda last: dataset_from_arrays(*ARRAYS.values(), freq_weights=WEIGHTS).column(last, "groups"),
    ],
)
def test_series_in_different_orders_are_never_paired_by_position(pair):
    pair(WEIGHTS)
    pair(REVERSED.to_numpy())
    with pytest.raises(DataError, match="different indexes"):
        pair(REVERSED)


def test_the_series_of_a_dict_are_aligned():
    dataset = dataset_from_formula("y ~ x", {**SERIES, "w": REVERSED}, freq_weights="w")
    assert_array_equal(dataset.sample.freq_weights, WEIGHTS)
