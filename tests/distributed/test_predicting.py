"""Predictions stay lazy, and equal those in memory."""

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import covastats as cs
from covastats.errors import DataError
from support.data import simulate
from support.fits import TOLERANCE, assert_same_table
from support.partitions import forbid_computing, partitioned, patchy

FORMULA = "y ~ x + scale(year) + region"
FRAME = patchy()


@pytest.fixture(scope="module")
def results():
    return cs.COVA.from_formula(FORMULA, FRAME).fit()


@pytest.mark.parametrize("method", ["predict", "predict_log", "predict_class"])
def test_predictions_are_lazy_and_keep_incomplete_rows_in_place(results, method):
    with forbid_computing():
        lazy = getattr(results, method)(partitioned(FRAME))
    assert isinstance(lazy, dd.Series if method == "predict_class" else dd.DataFrame)
    assert_same_table(pd.DataFrame(lazy.compute()), pd.DataFrame(getattr(results, method)(FRAME)))


def test_predictions_can_join_their_rows(results):
    data = dd.from_pandas(FRAME, npartitions=3)
    joined = data.assign(bus=results.predict(data)["bus"]).compute()
    np.testing.assert_allclose(joined["bus"], results.predict(FRAME)["bus"], **TOLERANCE)


def test_predicting_the_rows_of_a_fit(results):
    fitted = cs.COVA.from_formula(FORMULA, partitioned(FRAME)).fit()
    with forbid_computing():
        lazy = fitted.predict()
    assert_same_table(lazy.compute(), results.predict())
    assert_same_table(fitted.predict(FRAME.head(3)), results.predict(FRAME.head(3)))


def test_predictions_for_an_array():
    y, x = simulate(300, 3, 4)
    fitted = cs.OVA(y, x).fit()
    with forbid_computing():
        lazy = fitted.predict(da.from_array(x, (70, 3)))
        with pytest.raises(DataError, match="has 3 columns, but the model has 4"):
            fitted.predict(da.from_array(x[:, :3], 70))
    assert_same_table(lazy.compute(), fitted.predict(x))


def test_faults_in_new_rows(results):
    with forbid_computing(), pytest.raises(DataError, match="no column 'region'"):
        results.predict(partitioned(FRAME.drop(columns="region")))
    lazy = results.predict(partitioned(FRAME.replace({"region": {"west": "moon"}}), []))
    with pytest.raises(DataError, match="In partition 0: Column 'region' has the value 'moon'"):
        lazy.compute()
