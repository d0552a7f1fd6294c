"""Predictions stay lazy and audits are streamed; both equal those in memory."""

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import covastats as cs
from covastats.errors import DataError
from support.data import simulate
from support.fits import TOLERANCE, assert_same_audit, assert_same_table
from support.partitions import forbid_computing, partitioned, patchy

FORMULA = "y ~ x + scale(year) + region"
FRAME = patchy()
COMPLETE = FRAME.dropna()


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


@pytest.mark.parametrize(
    "columns",
    [
        {},
        {"freq_weights": "count", "sampling_weights": "weight"},
        {"freq_weights": "count", "groups": "family"},
    ],
)
def test_audits_of_lazy_predictions(results, columns):
    baseline = cs.Softmax.from_formula("y ~ x", FRAME).fit()
    audits = []
    for data in (partitioned(COMPLETE), COMPLETE):
        options = {key: data[name] for key, name in columns.items()}
        audits.append(cs.audit(data["y"], results.predict(data), baseline=baseline.predict(data), **options))
    assert_same_audit(*audits)


@pytest.mark.parametrize("tree", [None, ((0, 2), 1), (0, 1, 2)])
def test_audits_of_bare_arrays_whose_chunks_lack_classes(tree):
    rng = np.random.default_rng(0)
    y, logs = np.sort(rng.integers(0, 3, 400)), np.log(rng.dirichlet(np.ones(3), 400))
    groups = np.arange(400) % 2
    ours = cs.audit(da.from_array(y, 90), da.from_array(logs, (70, 2)), tree, log=True, groups=groups)
    assert_same_audit(ours, cs.audit(y, logs, tree, log=True, groups=groups))


def test_an_audit_names_a_bad_row():
    q = np.full((10, 2), 0.5)
    q[7] = 0.9
    with pytest.raises(DataError, match=r"Row 7 of q sums to 1\.8"):
        cs.audit(np.arange(10) % 2, da.from_array(q, 4))
