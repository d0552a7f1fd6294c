"""Firth's estimator where a dummy with two ones separates many rows on which other columns act strongly."""

import numpy as np
import pandas as pd
import pytest

import covastats as cs
from support.data import simulate

pytestmark = pytest.mark.filterwarnings("ignore::covastats.errors.SeparationWarning")


def two_ones(seed):
    """A dummy with two ones separates many rows, on which other columns act strongly."""
    y, x = simulate(2000, 5, 3, seed, strength=2.0)
    rare = np.isin(np.arange(len(y)), np.flatnonzero(y == np.bincount(y).argmin())[:2])
    return pd.DataFrame({"y": y, "a": x[:, 1], "b": x[:, 2], "rare": rare, "n": np.where(rare, 1, 25)})


@pytest.mark.parametrize("seed", [0, 2])
def test_firth_stays_next_to_the_limit_of_maximum_likelihood(seed):
    model, smaller = (
        cs.Softmax.from_formula(f, two_ones(seed), freq_weights="n") for f in ("y ~ a + b + rare", "y ~ rare")
    )
    firth, limit = model.fit(), model.fit(method="ml")
    assert firth.converged
    assert 0 < limit.llf - firth.llf < 3
    np.testing.assert_allclose(firth.params.iloc[:3], limit.params.iloc[:3], atol=0.02)
    np.testing.assert_allclose(firth.anova().statistic[:2], limit.anova().statistic[:2], rtol=0.01)
    ratio = limit.lr_test(smaller.fit(method="ml")).statistic
    assert firth.lr_test(smaller.fit()).statistic == pytest.approx(ratio, rel=0.01)


def test_one_vs_all_has_no_total_for_a_separating_term():
    totals = cs.OVA.from_formula("y ~ a + rare", two_ones(0)).fit().anova().query("stage == 'total'")
    assert totals.test.tolist() == ["Wald", "none (separation)"]


def test_heavy_tailed_columns_do_not_throw_a_separating_dummy_out():
    rng = np.random.default_rng(3)
    x = np.c_[np.ones(20_000), rng.standard_t(1.5, size=(20_000, 3)), np.arange(20_000) < 2]
    y = np.argmax(x[:, :4] @ rng.normal(size=(4, 4)) + rng.gumbel(size=(20_000, 4)), axis=1)
    firth, limit = cs.Softmax(y, x).fit(), cs.Softmax(y, x).fit(method="ml")
    assert firth.converged
    assert 0 < limit.llf - firth.llf < 3
