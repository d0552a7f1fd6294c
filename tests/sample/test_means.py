"""The standard errors of weighted means, as audits and regrets give them."""

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from scipy.special import rel_entr
from threadpoolctl import threadpool_limits

import covastats as cs


def test_the_error_of_a_mean_loss_is_that_of_a_weighted_regression_on_a_constant():
    rng = np.random.default_rng(0)
    q, y = rng.dirichlet(np.ones(3), 120), rng.integers(3, size=120)
    weights, ids = rng.random(120), np.arange(120) % 11
    loss = -np.log(q[np.arange(120), y])
    theirs = sm.WLS(loss, np.ones(120), weights=weights).fit(cov_type="cluster", cov_kwds={"groups": ids})
    ours = cs.audit(y, q, sampling_weights=weights, groups=ids)
    assert_allclose([ours.total, ours.std_err], [theirs.params.item(), theirs.bse.item()])


def test_clustered_error_over_many_blocks_on_any_thread_count():
    rng = np.random.default_rng(1)
    p, q = rng.dirichlet(np.ones(10), (2, 60_000))
    groups, w = rng.integers(50, size=len(p)), rng.random(len(p))
    results = []
    for limit in (1, 2):
        with threadpool_limits(limit):
            results.append(cs.regret(p, q, sampling_weights=w, groups=groups))
    assert_array_equal(results[0].stages, results[1].stages)
    kl = rel_entr(p, q).sum(axis=1)
    scores = np.bincount(groups, w * (kl - np.average(kl, weights=w)))
    assert_allclose(results[0].std_err, np.sqrt(50 / 49 * scores @ scores) / w.sum())


def test_an_audits_df_are_those_of_an_intercept_and_widen_its_verdicts():
    rng = np.random.default_rng(0)
    y, groups = rng.integers(2, size=300), (6 * rng.random(300) ** 2).astype(int)
    q = rng.dirichlet([5, 5], 300)
    found = cs.audit(y, q, baseline=q[::-1], groups=groups)
    intercept = cs.COVA(y, np.ones((300, 1))).fit(groups=groups, cov_type="cluster")
    assert found.df == pytest.approx(intercept.tidy()["df"].item())
    margin = stats.t.ppf(0.975, found.df) * found.difference_std_err
    np.testing.assert_allclose(
        found.conf_int().loc["difference"], found.difference + np.array([-margin, margin])
    )
    assert "± 2 s.e." not in cs.plots.decomposition(found).get_xlabel()
    assert cs.audit(y, q).df == np.inf
    models = [cs.COVA(y, np.ones((300, 1))), cs.Softmax(y, np.c_[np.ones(300), q[:, 0]])]
    assert cs.compare(models, groups=groups, cv=3).df == pytest.approx(found.df)
