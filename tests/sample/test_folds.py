import numpy as np
import pandas as pd
import pytest

import covastats as cs
from covastats.sample.folds import Folds


def dataset(y, counts=None):
    return cs.COVA(y, np.ones((len(y), 1)), freq_weights=counts).dataset


def deal(data, n_folds, seed=0, clusters=None):
    return Folds.whole(data.sample.counts, clusters).dealt(data.codes, n_folds, np.random.default_rng(seed))


def by_class_and_fold(data, folds):
    return pd.crosstab(data.codes[folds.rows], folds.fold, folds.counts, aggfunc="sum").fillna(0).to_numpy()


def test_counts_fill_the_folds_as_their_expanded_rows():
    y, counts = np.array([0, 0, 1, 1, 2]), np.array([13, 4, 1, 20, 3])
    table, expanded = dataset(y, counts), dataset(np.repeat(y, counts))
    sizes = by_class_and_fold(table, deal(table, 4))
    np.testing.assert_array_equal(sizes, by_class_and_fold(expanded, deal(expanded, 4)))
    assert np.ptp(sizes, axis=1).max() == np.ptp(sizes.sum(axis=0)) == 1


def test_a_rows_share_of_a_fold_is_hypergeometric():
    table = dataset([0, 0, 1], [30, 70, 50])
    dealt = [deal(table, 5, seed) for seed in range(600)]
    shares = [folds.counts[(folds.rows == 0) & (folds.fold == 2)].sum() for folds in dealt]
    assert np.mean(shares) == pytest.approx(6, abs=0.3)
    assert np.var(shares) == pytest.approx(20 * 0.3 * 0.7 * 80 / 99, rel=0.2)


@pytest.mark.parametrize("counts", [[0.3, 2.5, 7.25, 1], [3e9, 5e9, 2, 4e12]])
def test_fractional_and_huge_counts_are_conserved(counts):
    folds = deal(dataset([0, 0, 1, 1], counts), 3)
    np.testing.assert_allclose(np.bincount(folds.rows, folds.counts), counts, rtol=1e-14)
    assert set(folds.fold) == {0, 1, 2}


def test_clusters_stay_whole_and_spread_a_rare_class():
    clusters = np.arange(400) // 10
    y = np.arange(400) % 2
    y[[5, 15, 25, 35]] = 2
    data = dataset(y)
    folds = deal(data, 4, clusters=clusters)
    assert (pd.Series(folds.fold).groupby(clusters).nunique() == 1).all()
    assert sorted(folds.fold[y == 2]) == [0, 1, 2, 3]
    again = folds.resampled(np.random.default_rng(0))
    copies = pd.Series(again.counts).groupby(again.clusters)
    assert (copies.nunique() == 1).all() and (copies.size() == 10).all() and copies.first().sum() == 40


def test_a_resample_keeps_copies_in_one_fold():
    folds = deal(dataset(np.arange(60) % 3), 5)
    again = folds.resampled(np.random.default_rng(0))
    assert again.counts.sum() == 60 and again.counts.max() > 1
    np.testing.assert_array_equal(again.fold, folds.fold[again.rows])
