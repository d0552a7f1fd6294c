import numpy as np
import pytest
from scipy import stats

import covastats as cs
from covastats.errors import CovastatsError
from covastats.rows import Block
from covastats.solver.holdout import N_FOLDS, folds, held_rows, kept_rows, seed_from
from support_lcova import unequal_spreads


def block(n, counts=None, groups=None):
    weights = np.ones(n) if counts is None else 2 * counts
    return Block(np.zeros((n, 1)), np.zeros(n, dtype=np.int32), weights, counts, np.arange(n), groups)


def counts_by_row(part, n):
    return np.bincount(part.ids, part.counts, n)


def test_folds_share_out_the_rows_whatever_their_order():
    rows = block(5000)
    held = [held_rows(3, fold, rows).ids for fold in range(N_FOLDS)]
    assert sorted(np.concatenate(held)) == list(range(5000))
    assert all(900 < len(ids) < 1100 for ids in held)
    assert sorted([*kept_rows(3, 1, rows).ids, *held[1]]) == list(range(5000))
    shuffled = rows.take(np.random.default_rng(0).permutation(5000))
    assert sorted(held_rows(3, 0, shuffled).ids) == list(held[0])
    assert list(held_rows(4, 0, rows).ids) != list(held[0])


def test_a_count_is_split_as_its_expanded_rows_would_be():
    n = 4000
    rows = block(n, np.full(n, 12.0))
    held = np.array([counts_by_row(held_rows(0, fold, rows), n) for fold in range(N_FOLDS)])
    assert (held.sum(axis=0) == 12).all()
    for counts in held:
        observed = np.bincount(np.minimum(counts, 6).astype(int))
        expected = np.append(stats.binom.pmf(range(6), 12, 0.2), stats.binom.sf(5, 12, 0.2))
        assert stats.chisquare(observed, n * expected).pvalue > 1e-3


def test_odd_counts_are_conserved_and_keep_their_sampling_weights():
    counts = np.tile([0.3, 1.0, 2.5, 7.1, 1e12], 40)
    rows = block(200, counts)
    held, kept = held_rows(0, 2, rows), kept_rows(0, 2, rows)
    np.testing.assert_allclose(counts_by_row(held, 200) + counts_by_row(kept, 200), counts, rtol=1e-15)
    np.testing.assert_allclose(held.weights, 2 * held.counts)
    np.testing.assert_allclose(counts_by_row(held, 200)[4::5], 2e11, rtol=1e-4)
    assert list(held_rows(0, 2, block(200, np.ones(200))).ids) == list(held_rows(0, 2, block(200)).ids)


def test_clusters_stay_whole():
    y, x = unequal_spreads(600)
    groups = np.arange(600) % 40
    parts = folds(cs.Softmax(y, x, freq_weights=np.full(600, 3)).rows, groups, 0)
    assert len(parts) == N_FOLDS
    for part in parts:
        assert not set(groups[part.kept.whole.ids]) & set(groups[part.held.whole.ids])
        assert part.kept.totals.nobs.sum() + part.held.totals.nobs.sum() == 1800


def test_seeds():
    assert seed_from(np.random.default_rng(1)) == seed_from(np.random.default_rng(1))
    with pytest.raises(CovastatsError, match="rng must be"):
        seed_from("seven")
