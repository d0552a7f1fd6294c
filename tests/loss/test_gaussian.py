"""Gaussian classes, against scipy's densities and the published Bayes losses."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import log_softmax
from scipy.stats import multivariate_normal

import covastats as cs
from covastats.errors import DataError
from support.data import gaussians


@pytest.mark.parametrize(("d", "shift"), [(1, 0), (12, 0), (29, 1e6)])
def test_posterior_against_scipy(d, shift):
    pop = gaussians(d, shift)
    x = pop.sample(500)[0]
    densities = [multivariate_normal(m, c).logpdf(x) for m, c in zip(pop.means, pop.covs, strict=True)]
    expected = log_softmax(np.transpose(densities) + np.log(pop.priors), axis=1)
    assert_allclose(pop.log_posterior(x), expected, rtol=1e-10, atol=1e-10)


def test_samples_have_the_stated_law():
    pop = gaussians()
    x, y = pop.sample(100_000)
    assert_allclose(np.bincount(y) / len(y), pop.priors, atol=0.01)
    assert_allclose(x[y == 2].mean(axis=0), pop.means[2], atol=0.05)
    assert_allclose(np.cov(x[y == 2].T), pop.covs[2], atol=0.15)


@pytest.mark.parametrize(("name", "expected"), [("A", 1.890), ("B", 1.193)])
def test_bayes_loss_of_the_scenarios(name, expected):
    result = cs.scenario(name).bayes_loss(50_000)
    assert abs(result.estimate - expected) < 3 * result.std_err < 0.008


def test_bad_gaussians():
    with pytest.raises(DataError, match="class 1 is not positive definite"):
        cs.GaussianClasses([[0], [1]], [[[1]], [[0]]])
    with pytest.raises(DataError, match="sum to 1"):
        cs.GaussianClasses([[0], [1]], [[1]], [1, 1])


def test_labelled_priors_go_to_their_own_classes():
    means = pd.DataFrame([[0.0], [1.0]], ["low", "high"])
    assert_allclose(cs.GaussianClasses(means, [[1]], pd.Series({"high": 0.9, "low": 0.1})).priors, [0.1, 0.9])
    assert_allclose(cs.GaussianClasses([[0], [1]], [[1]], pd.Series({1: 0.9, 0: 0.1})).priors, [0.1, 0.9])
