"""An audit of Dask partitions equals the one in memory."""

import dask.array as da
import numpy as np
import pytest

import covastats as cs
from covastats.errors import DataError
from support.fits import assert_same_audit
from support.partitions import partitioned, patchy

FRAME = patchy()
COMPLETE = FRAME.dropna()


@pytest.mark.parametrize(
    "columns",
    [
        {},
        {"freq_weights": "count", "sampling_weights": "weight"},
        {"freq_weights": "count", "groups": "family"},
    ],
)
def test_audits_of_lazy_predictions(columns):
    results = cs.COVA.from_formula("y ~ x + scale(year) + region", FRAME).fit()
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
