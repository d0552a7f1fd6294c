"""Copies of a row share a fold; the ties of a discrete design do not."""

import numpy as np
import pytest
from scipy import sparse
from sklearn.datasets import make_blobs
from sklearn.metrics import log_loss

import covastats as cs
from covastats.sample.copies import with_copies_clustered
from covastats.sample.folds import holdouts
from covastats.sklearn import LCOVAClassifier

X, Y = make_blobs(3200, 4, centers=4, cluster_std=6, random_state=0)
REPEATED = np.repeat(np.arange(200), 4)


@pytest.mark.parametrize("rows", [REPEATED, np.random.default_rng(0).integers(0, 200, 200)])
def test_the_default_classifier_is_not_misled(rows):
    assert log_loss(Y[200:], LCOVAClassifier().fit(X[rows], Y[rows]).predict_proba(X[200:])) < 0.78


@pytest.mark.parametrize("store", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("in_any_order", [False, True])
def test_copies_share_a_fold(store, in_any_order):
    for kept, held in holdouts(
        cs.Softmax(Y[REPEATED], store(X[REPEATED])).rows, 0, in_any_order=in_any_order
    ):
        assert not set(REPEATED[kept.whole.ids]) & set(REPEATED[held.whole.ids])


def test_copies_do_not_make_maximum_likelihood_look_sound():
    x = np.c_[np.ones(200), X[:200], np.random.default_rng(0).normal(size=(200, 10))]
    assert cs.Softmax(Y[:200].repeat(20), x.repeat(20, axis=0)).fit(l2="auto").l2 > 0
    assert cs.Softmax(Y[:200], x, freq_weights=np.full(200, 20)).fit(l2="auto").l2 > 0


def test_distinct_rows_and_real_ties_are_left_alone():
    rng = np.random.default_rng(0)
    bits, level = rng.integers(0, 2, (600, 8)), rng.integers(0, 60, 600)
    for x, y in [
        (X, Y),
        (bits, bits.sum(axis=1) % 2),
        (np.eye(60)[level], level % 3),
        (level[:, None], level % 3),
        (np.c_[level, level**2, np.sqrt(level)], Y[:600]),
        (X * (np.arange(3200) % 2)[:, None], Y * (np.arange(3200) % 2)),
    ]:
        rows = cs.Softmax(y, x.astype(float)).rows
        assert with_copies_clustered(rows.whole, rows.columns) is rows.whole
