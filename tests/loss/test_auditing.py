"""An audit's losses, errors and calibration, against NumPy."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.stats import entropy

import covastats as cs
from covastats.errors import DataError, TreeError
from covastats.loss import audit_sums
from support.fits import assert_same_audit

TREE = (0, {"rest": (1, 2, 3)})
rng = np.random.default_rng(0)
Q, BASE = rng.dirichlet(np.ones(4), (2, 600))
Y, GROUPS, W = rng.integers(4, size=600), rng.integers(30, size=600), rng.random(600)


def clustered(values, kept=slice(None)):
    w = W[kept]
    mean = np.average(values[kept], weights=w)
    scores = np.bincount(GROUPS[kept], w * (values[kept] - mean))
    return mean, np.sqrt(30 / 29 * scores @ scores) / w.sum()


def test_stages_against_numpy():
    result = cs.audit(Y, Q, TREE)
    loss, below = -np.log(Q[np.arange(600), Y]), Y > 0
    assert_allclose([result.total, result.stages.contribution.sum()], loss.mean(), rtol=1e-13)
    assert_allclose(cs.stage_losses(Y, Q, TREE).sum(axis=1), loss)
    inner, row = (loss + np.log(1 - Q[:, 0]))[below].mean(), result.stages.iloc[1]
    expected = [below.mean(), below.sum(), inner, entropy(np.bincount(Y[below])) - inner]
    assert_allclose(row[["weight", "rows", "log_loss", "information_gain"]], expected)
    gaps = np.bincount((Q[:, 0] * 10).astype(int), (Y == 0) - Q[:, 0])
    assert_allclose(result.stages.calibration_error.iloc[0], np.abs(gaps).sum() / 600)
    assert_same_audit(cs.audit(Y, np.log(Q), TREE, log=True), result, bins_atol=1e-7)
    assert result.difference is None
    assert "regret" not in repr(result).lower()


def test_weighted_clustered_difference_and_calibration():
    result = cs.audit(Y, Q, TREE, baseline=BASE, sampling_weights=W, groups=GROUPS)
    gap = np.log(BASE / Q)[np.arange(600), Y]
    assert_allclose([result.difference, result.difference_std_err], clustered(gap))
    assert_allclose(result.stages.difference.sum(), result.difference)
    first = result.calibration.iloc[0]
    assert_allclose([first.observed, first.std_err], clustered(Y == 0, Q[:, 0] < 0.1))


def binned_gap(predicted, happened, weights):
    gaps = np.bincount((predicted * 10).astype(int), weights * (happened - predicted))
    return np.abs(gaps).sum() / weights.sum()


def test_confidence_is_the_curve_of_the_most_probable_branch():
    result = cs.audit(Y, Q, TREE, sampling_weights=W, groups=GROUPS)
    inner = Q[:, 1:] / Q[:, 1:].sum(axis=1, keepdims=True)
    top, right, reached = inner.max(axis=1), inner.argmax(axis=1) + 1 == Y, Y > 0
    assert set(result.confidence.stage) == {"1 vs 2 vs 3"}
    middle = result.confidence.set_index("bin").loc[5]
    rows = reached & (top >= 0.5) & (top < 0.6)
    assert_allclose([middle.observed, middle.std_err], clustered(right, rows))
    assert_allclose([middle.rows, middle.predicted], [rows.sum(), np.average(top[rows], weights=W[rows])])
    curves = [(top, right), *((inner[:, k], k + 1 == Y) for k in range(3))]
    worst = max(binned_gap(*curve, W * reached) for curve in curves)
    assert_allclose(result.stages.calibration_error.iloc[1], worst)


def flat_calibration_error(y, q):
    return cs.audit(y, q, cs.Tree.flat(range(q.shape[1]))).stages.calibration_error.item()


@pytest.mark.parametrize("n_classes", [2, 3, 20, 200])
def test_overconfidence_scores_the_same_with_any_number_of_branches(n_classes):
    said = np.arange(n_classes).repeat(4)
    y = np.where(np.arange(len(said)) % 4 == 0, (said + 1) % n_classes, said)
    q = np.full((len(y), n_classes), 0.05 / (n_classes - 1))
    q[np.arange(len(y)), said] = 0.95
    assert_allclose(flat_calibration_error(y, q), 0.95 - 0.75)


def test_a_bias_against_one_of_many_branches_shows_though_confidence_is_right():
    y = np.repeat([0, 1], 50)
    q = np.tile([0.5, 0.2, *[0.01] * 30], (100, 1))
    assert_allclose(flat_calibration_error(y, q), 0.5 - 0.2)


def test_the_noise_of_many_branches_does_not_add_up():
    generator = np.random.default_rng(1)
    q = generator.dirichlet(np.full(200, 0.02), 5000)
    y = generator.multinomial(1, q).argmax(axis=1)
    assert flat_calibration_error(y, q) < 0.03


@pytest.mark.parametrize("groups", [None, GROUPS])
def test_counts_equal_repeated_rows(groups):
    counts = np.arange(600) % 3
    rows = np.arange(600).repeat(counts)
    expanded = cs.audit(Y[rows], Q[rows], TREE, groups=None if groups is None else groups[rows])
    assert_same_audit(cs.audit(Y, Q, TREE, freq_weights=counts, groups=groups), expanded, bins_atol=1e-7)


def test_partitions_add_up():
    a, b, c = (
        audit_sums(Y[part], Q[part], TREE, baseline=BASE[part], groups=GROUPS[part])
        for part in (GROUPS < 0, GROUPS < 11, GROUPS >= 11)
    )
    assert_same_audit(
        (a + b + c).result(), cs.audit(Y, Q, TREE, baseline=BASE, groups=GROUPS), bins_atol=1e-7
    )


def test_labels_known_only_to_a_node():
    result = cs.audit([0, "rest", 2], Q[:3], TREE)
    assert_allclose(result.total, -np.log([Q[0, 0], 1 - Q[1, 0], Q[2, 2]]).mean())
    assert result.stages.rows.tolist() == [3, 1]


@pytest.mark.parametrize("labels", [list("abcd"), [5, 10, 20, 30], ["1", "10", "2", "3"]])
@pytest.mark.parametrize("dtype", [None, "category"])
def test_kinds_of_label(labels, dtype):
    y = pd.Series(np.array(labels)[Y], dtype=dtype).convert_dtypes()
    for tree in (None, cs.Tree.chain(labels).to_newick()):
        assert_allclose(cs.audit(y, Q, tree).stages, cs.audit(Y, Q).stages)


def test_the_chain_follows_categories_while_bare_columns_are_sorted():
    y = pd.Categorical(["low", "mid"], ["low", "mid", "high"], ordered=True)
    result = cs.audit(y, [[0.1, 0.2, 0.7]] * 2)
    assert result.tree.leaves == ("low", "mid", "high")
    assert_allclose(result.total, -np.log([0.2, 0.7]).mean())


def test_a_ruled_out_label_is_charged_to_one_stage():
    result = cs.audit([0, 1], [[1, 0, 0, 0]] * 2, TREE)
    assert result.stages.contribution.tolist() == [np.inf, 0]
    assert not result.stages.isna().any().any()


def test_bad_input():
    with pytest.raises(TreeError, match="Class 9"):
        cs.audit([0, 9], Q[:2], TREE)
    with pytest.raises(DataError, match="missing in row 1"):
        cs.audit([0, None], Q[:2], TREE)
    with pytest.raises(DataError, match="same number of rows"):
        cs.audit(Y, Q[:2])
    with pytest.raises(DataError, match="of baseline sums to 2"):
        cs.audit(Y, Q, baseline=2 * BASE)


def test_an_infinite_loss_is_explained():
    assert "probability 0" in cs.audit(Y, np.eye(4)[Q.argmax(axis=1)], TREE).summary()
    assert "probability 0" not in cs.audit(Y, Q, TREE).summary()
