import numpy as np
import pytest

import covastats as cs
from covastats.errors import CovastatsError
from covastats.sample.folds import holdouts, seed_from
from support.data import unequal_spreads


def test_tuning_folds_are_those_of_a_comparison():
    y, x = unequal_spreads(500)
    model = cs.Softmax(y, x)
    held = [part.held.whole for part in holdouts(model.rows, 3)]
    assert sorted(np.concatenate([block.ids for block in held])) == list(range(500))
    assert np.ptp([np.bincount(block.codes) for block in held], axis=0).max() <= 1
    assert list(holdouts(model.rows, 4)[0].held.whole.ids) != list(held[0].ids)


def test_odd_counts_are_conserved_and_keep_their_sampling_weights():
    y, x = unequal_spreads(200)
    counts, sampling = np.tile([0.3, 1.0, 2.5, 7.1, 1e12], 40), np.linspace(1, 2, 200)
    rows = cs.Softmax(y, x, freq_weights=counts, sampling_weights=sampling).rows
    kept, held = (part.whole for part in holdouts(rows, 0)[2])
    held_counts, kept_counts = (np.bincount(part.ids, part.counts, 200) for part in (held, kept))
    np.testing.assert_allclose(held_counts + kept_counts, counts, rtol=1e-15)
    np.testing.assert_allclose(
        held.weights / held.counts, sampling[held.ids] / np.average(sampling, weights=counts)
    )
    np.testing.assert_allclose(held_counts[4::5], 2e11, rtol=1e-4)


def test_clusters_stay_whole():
    y, x = unequal_spreads(600)
    groups = np.arange(600) % 40
    parts = holdouts(cs.Softmax(y, x, freq_weights=np.full(600, 3)).rows.with_clusters(groups), 0)
    assert len(parts) == 5
    for part in parts:
        assert not set(groups[part.kept.whole.ids]) & set(groups[part.held.whole.ids])
        assert part.kept.totals.nobs.sum() + part.held.totals.nobs.sum() == 1800


def test_large_data_is_tuned_on_a_sample(monkeypatch):
    monkeypatch.setattr("covastats.sample.folds._TUNING_ROWS", 1000)
    kept, held = holdouts(cs.Softmax(*unequal_spreads(10_000)).rows, 0)[0]
    assert 900 < kept.totals.rows.sum() + held.totals.rows.sum() < 1100


def test_seeds():
    assert seed_from(np.random.default_rng(1)) == seed_from(np.random.default_rng(1))
    with pytest.raises(CovastatsError, match="rng must be"):
        seed_from("seven")
