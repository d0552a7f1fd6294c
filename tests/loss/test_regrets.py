"""Regret by stage and the bound on one-vs-all's, against scipy's divergences."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import log_softmax, rel_entr

import covastats as cs
from covastats.errors import DataError, TreeError
from support.data import random_tree

TREE = ("a", ("b", "c"))


def pair(n_rows, n_classes=3, seed=0):
    return np.random.default_rng(seed).dirichlet(np.ones(n_classes), (2, n_rows))


@pytest.mark.parametrize("log", [False, True])
@pytest.mark.parametrize("seed", range(20))
def test_stages_match_numpy_and_add_up_to_the_kl(seed, log):
    rng = np.random.default_rng(seed)
    tree = random_tree(rng.integers(2, 14), rng, most_branches=4)
    p, q = pair(300, len(tree.leaves), seed)
    result = cs.regret(*(np.log([p, q]) if log else (p, q)), tree, log=log)
    kl = rel_entr(p, q).sum(axis=1)
    assert_allclose([result.total, result.stages.contribution.sum()], kl.mean(), rtol=0, atol=1e-12)
    assert_allclose(result.std_err, kl.std(ddof=1) / 300**0.5)
    for stage, row in enumerate(result.stages.itertuples()):
        a, b = (np.array([t[:, list(branch)].sum(axis=1) for branch in tree.branches(stage)]) for t in (p, q))
        part = rel_entr(a, b).sum(axis=0) - rel_entr(a.sum(axis=0), b.sum(axis=0))
        expected = [a.sum() / 300, part.sum() / a.sum(), part.mean(), part.std(ddof=1) / 300**0.5]
        assert_allclose(row[1:], expected, atol=1e-12)


@pytest.mark.parametrize("log", [False, True])
@pytest.mark.parametrize(
    ("p", "q", "expected"),
    [
        ([1, 0, 0], [0.5, 0.5, 0], [np.log(2), 0]),
        ([1, 0, 0], [1, 0, 0], [0, 0]),
        ([0.5, 0.25, 0.25], [0.5, 0.5, 0], [0, np.inf]),
        ([0.5, 0.25, 0.25], [1, 0, 0], [np.inf, 0]),
        ([0, 1, 0], [0, 5e-324, 1], [0, -np.log(5e-324)]),
    ],
)
def test_zeros(p, q, expected, log):
    with np.errstate(divide="ignore"):
        p, q = np.log([p, q]) if log else (p, q)
    result = cs.regret([p, p], [q, q], TREE, log=log)
    assert_allclose(result.stages.contribution, expected, atol=1e-15)
    assert_allclose(result.total, sum(expected))
    assert not result.stages.isna().any().any()


def test_logs_far_below_the_range_of_exp():
    p, log_q = np.array([0.5, 0.25, 0.25]), np.array([0.0, -2000, -2001])
    assert_allclose(cs.regret(np.log(p), log_q, log=True).total, p @ (np.log(p) - log_q), rtol=1e-14)


@pytest.mark.parametrize(
    ("row", "message"),
    [([0.5, 0.3, 0.199], "sum to 1"), ([1.5, -0.5, 0], "-0.5"), ([np.nan, 0, 1], "missing")],
)
def test_rows_that_are_not_distributions(row, message):
    good, bad = pair(400)
    bad[333] = row
    with pytest.raises(DataError, match=f"Row 333 of q.*{message}"):
        cs.regret(good, bad)
    with pytest.raises(DataError, match=f"Row 333 of p.*{message}"):
        cs.regret(bad, good)


def test_float32_rounding_is_accepted():
    p, q = pair(50)
    assert_allclose(cs.regret(p.astype("f4"), q.astype("f4")).total, cs.regret(p, q).total, rtol=1e-6)


def test_alignment():
    p, q = pair(20)
    expected = cs.regret(p, q, TREE).stages
    first, second = (pd.DataFrame(t, columns=list("abc")) for t in (p, q))
    for result in (
        cs.regret(first[list("cab")], second[list("bca")], TREE),
        cs.regret(first[list("cab")], q, "(a,(b,c))"),
        cs.regret(p[:, ::-1], q[:, ::-1], TREE, classes=list("cba")),
    ):
        pd.testing.assert_frame_equal(result.stages, expected)
    with pytest.raises(DataError, match="different indexes"):
        cs.regret(first, second[::-1])
    with pytest.raises(TreeError, match="'c'"):
        cs.regret(first, second, ("a", "b"))
    assert_allclose(cs.regret(p, q, "(1,(2,10))").stages, expected)


def test_counts_and_finite_tables_equal_repeated_rows():
    p, q = pair(40)
    counts = np.arange(40) % 4
    q[0] = [1, 0, 0]
    expected = cs.regret(p.repeat(counts, axis=0), q.repeat(counts, axis=0))
    assert_allclose(cs.regret(p, q, freq_weights=counts).stages, expected.stages)
    exact = cs.regret(p, q, weights=counts / 7)
    assert_allclose([exact.total, exact.std_err], [expected.total, 0])
    with pytest.raises(DataError, match=r"freq_weights is negative \(-1\) in row 0"):
        cs.regret(p, q, freq_weights=counts - 1)


def test_a_chain_of_a_thousand_classes():
    p, q = pair(5, 1000)
    assert_allclose(cs.regret(p, q).total, rel_entr(p, q).sum() / 5, rtol=1e-12)


@pytest.mark.parametrize("seed", range(20))
def test_ova_regret_never_exceeds_its_bound(seed):
    p = pair(1 + seed, 2 + seed % 6, seed)[0]
    raw = np.random.default_rng(seed + 100).random(p.shape)
    result = cs.ova_bound(p, raw)
    assert_allclose(result.binary.regret, (rel_entr(p, raw) + rel_entr(1 - p, 1 - raw)).mean(axis=0))
    assert_allclose(result.regret, cs.regret(p, raw / raw.sum(axis=1, keepdims=True)).total)
    assert_allclose(result.slack, result.bound - result.regret)
    assert result.regret <= result.bound


def test_ova_at_extremes():
    logs = np.array([-800.0, -801, -802])
    assert abs(cs.ova_bound(log_softmax(logs), logs, log=True).regret) < 1e-12
    ruled_out = cs.ova_bound([0.5, 0.5], [0.5, 0])
    assert ruled_out.regret == ruled_out.bound == np.inf
    assert np.isfinite(ruled_out.slack)
    with pytest.raises(DataError, match="from 0 to 1"):
        cs.ova_bound([0.5, 0.5], [2, 0.5])
