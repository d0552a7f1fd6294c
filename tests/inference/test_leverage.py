"""LCOVA's standard errors, against Softmax's, a jackknife and a bootstrap."""

import numpy as np
import pytest

import covastats as cs
from support.data import unequal_spreads
from support.oracles import jacobian


@pytest.mark.parametrize("groups", [None, np.arange(1500) // 6])
def test_infinite_strength_has_the_robust_errors_of_softmax(groups):
    y, x = unequal_spreads(1500)
    model = cs.LCOVA(y, x)
    results = model.fit(strength=np.inf, groups=groups)
    softmax = cs.Softmax(y, x).fit(cov_type=results.cov_type, groups=groups)
    np.testing.assert_allclose(results.bse.iloc[:, 1:4], softmax.bse, rtol=1e-9)
    np.testing.assert_allclose(results.get_prediction(x[:5]).se, softmax.get_prediction(x[:5]).se, rtol=1e-8)
    np.testing.assert_allclose(model.fit(strength=1e9, groups=groups).bse, results.bse, atol=1e-6)


@pytest.mark.parametrize("l2", [0, 2.0])
def test_sandwich_is_the_infinitesimal_jackknife_of_the_whole_procedure(l2):
    """The derivative of the estimate in each cluster's weight, found by refitting, gives its covariance."""
    y, x = unequal_spreads(900, n_classes=3, n_features=2)
    groups, options = np.arange(900) % 30, {"strength": {0: 5.0, 1: np.inf}, "l2": l2}

    def estimate(weights):
        return cs.LCOVA(y, x, freq_weights=weights[groups]).fit(**options).params.to_numpy().T.ravel()

    influence = jacobian(estimate, np.ones(30), 1e-3)
    expected = influence @ influence.T * 30 / 29
    results = cs.LCOVA(y, x).fit(groups=groups, cov_type="cluster", **options)
    errors = np.sqrt(np.diag(expected))
    # The refits also vary the whitening, which the sandwich takes as given.
    np.testing.assert_allclose(results.bse.to_numpy().T.ravel(), errors, rtol=0.03)
    assert np.abs((results.cov_params() - expected) / np.outer(errors, errors)).max(axis=None) < 0.06


def test_errors_of_probabilities_agree_with_a_bootstrap():
    y, x = unequal_spreads(1500)
    rng, new = np.random.default_rng(11), x[:6]
    draws = [
        cs.LCOVA(y, x, freq_weights=counts).fit(strength=20).predict(new).to_numpy()
        for counts in rng.multinomial(1500, np.full(1500, 1 / 1500), 250)
    ]
    prediction = cs.LCOVA(y, x).fit(strength=20).get_prediction(new)
    ratio = (prediction.se / np.std(draws, axis=0, ddof=1)).to_numpy()
    assert np.abs(ratio - 1).max() < 0.15
