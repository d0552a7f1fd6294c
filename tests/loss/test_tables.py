"""Which rows a loss is taken over, and how the arguments' rows are paired."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import covastats as cs
from covastats.errors import DataError
from covastats.loss import audit_sums

rng = np.random.default_rng(0)
P, Q = (pd.DataFrame(table) for table in rng.dirichlet(np.ones(3), (2, 120)))
Y, W = pd.Series(rng.integers(3, size=120)), pd.Series(rng.random(120))
IDS = pd.Series(np.arange(120) % 11)
LACKING = np.arange(120) % 7 == 3


def lazy(table):
    return dd.from_pandas(table, npartitions=3)


def in_two_parts(rows, **options):
    first = IDS[rows] < 5
    a, b = (
        audit_sums(Y[rows][part], Q[rows][part], **{key: value[part] for key, value in options.items()})
        for part in (first, ~first)
    )
    return (a + b).result()


LOSSES = {
    "audit": lambda rows, **options: cs.audit(Y[rows], Q[rows], **options),
    "audit_sums": in_two_parts,
    "streamed": lambda rows, **options: cs.audit(lazy(Y[rows]), lazy(Q[rows]), **options),
    "regret": lambda rows, **options: cs.regret(P[rows], Q[rows], **options),
    "ova_bound": lambda rows, **options: cs.ova_bound(P[rows], Q[rows], **options),
}
ALL = np.ones(120, dtype=bool)


def by_part(result):
    return result.binary if isinstance(result, cs.OVABound) else result.stages


@pytest.mark.parametrize("name", LOSSES)
@pytest.mark.parametrize(
    "ids", [IDS, IDS.astype("Int64"), IDS.astype(str), IDS.astype("category"), pd.to_datetime(IDS, unit="D")]
)
def test_a_row_without_a_cluster_is_dropped_and_counted(name, ids):
    weights = W.mask(W.index == 3, 0.0)  # This row is left out already, and so is not counted.
    found = LOSSES[name](ALL, groups=ids.mask(LACKING), sampling_weights=weights)
    expected = LOSSES[name](~LACKING, groups=IDS[~LACKING], sampling_weights=W[~LACKING])
    pd.testing.assert_frame_equal(by_part(found), by_part(expected))
    assert (found.nobs, found.n_dropped, expected.n_dropped) == (103, 16, 0)
    assert "n = 103 (16 dropped for a missing cluster id)" in found.summary()


@pytest.mark.parametrize("name", LOSSES)
def test_no_row_has_a_cluster(name):
    with pytest.raises(DataError, match="left to score: 'groups' is missing in 120"):
        LOSSES[name](ALL, groups=IDS * np.nan)


@pytest.mark.parametrize("name", ["audit", "streamed", "regret", "ova_bound"])
@pytest.mark.parametrize("keyword", ["freq_weights", "sampling_weights", "groups"])
def test_a_series_in_another_order_is_refused(name, keyword):
    with pytest.raises(DataError, match=f"{keyword}.* have different indexes"):
        LOSSES[name](ALL, **{keyword: IDS[::-1]})


@pytest.mark.parametrize("name", ["audit", "streamed"])
def test_a_baseline_in_another_order_is_refused(name):
    with pytest.raises(DataError, match=r"baseline.* have different indexes"):
        LOSSES[name](ALL, baseline=P[::-1])


def test_a_masked_weight_is_missing():
    with pytest.raises(DataError, match=r"freq_weights is not a number \(NaN\) in row 3"):
        cs.audit(Y, Q, freq_weights=np.ma.array(W, mask=LACKING))


def test_later_changes_to_the_inputs_do_not_reach_the_results():
    y, p, q, weights, ids = (item.to_numpy(copy=True) for item in (Y, P, Q, W, IDS))
    options = {"sampling_weights": weights, "groups": ids}
    sums = audit_sums(y, q, baseline=p, **options)
    results = [cs.regret(p, q, **options), cs.ova_bound(p, q, **options), cs.stage_losses(y, q)]
    before = [repr(result) for result in (sums.result(), *results)]
    for array in (y, p, q, weights, ids):
        array[:] = 0
    assert [repr(result) for result in (sums.result(), *results)] == before


@pytest.mark.parametrize("name", LOSSES)
@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_only_the_ratios_of_sampling_weights_matter(name, scale):
    found, expected = (LOSSES[name](ALL, sampling_weights=W * each) for each in (scale, 1))
    pd.testing.assert_frame_equal(by_part(found), by_part(expected))


@pytest.mark.parametrize("name", ["audit_sums", "streamed"])
def test_partitions_with_weights_of_different_sizes_add_up(name):
    weights = W * np.where(IDS < 5, 1, 30) * np.where(W.index < 40, 0, 1 + W.index // 80)
    found, expected = LOSSES[name](ALL, sampling_weights=weights), cs.audit(Y, Q, sampling_weights=weights)
    pd.testing.assert_frame_equal(found.stages, expected.stages)
    pd.testing.assert_frame_equal(found.calibration, expected.calibration, atol=1e-7)


@pytest.mark.parametrize("bad", [-1.0, np.inf, np.nan, "heavy"])
def test_a_bad_weight_is_refused_in_the_words_of_a_fit(bad):
    weights = pd.Series([bad if row == 7 or bad == "heavy" else 1.0 for row in range(120)], name="size")
    with pytest.raises(DataError) as in_fit:
        cs.COVA(Y, Q, sampling_weights=weights)
    with pytest.raises(DataError) as in_audit:
        cs.audit(Y, Q, sampling_weights=weights)
    assert str(in_audit.value) == str(in_fit.value)
