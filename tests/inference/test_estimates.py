"""Intervals and tests of ``Estimates``, against scipy's laws and the covariance multiplied out."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from covastats.inference.estimates import Estimates, Factored

RNG = np.random.default_rng(0)
FACTOR, ROOT = RNG.normal(size=(3, 5)), RNG.normal(size=(5, 5))
COVARIANCE = FACTOR @ ROOT @ ROOT.T @ FACTOR.T
ERRORS = np.sqrt(np.diagonal(COVARIANCE))


def estimates(statistics, df=np.inf):
    return Estimates(ERRORS * statistics, Factored(FACTOR, ROOT @ ROOT.T), df)


@pytest.mark.parametrize(("df", "law"), [(np.inf, stats.norm()), (4.5, stats.t(4.5))])
def test_intervals_and_pvalues_follow_the_law_far_into_its_tail(df, law):
    statistics = np.array([-0.5, 2.0, 30.0])
    table = estimates(statistics, df).table(0.01)
    assert_allclose(table["pvalue"], 2 * law.sf(np.abs(statistics)), rtol=1e-12)
    assert_allclose(table["conf_high"], ERRORS * (statistics + law.isf(0.005)), rtol=1e-12)
    assert_allclose(table["conf_low"], ERRORS * (statistics - law.isf(0.005)), rtol=1e-12)


def test_a_mapped_estimate_has_the_delta_methods_covariance_and_keeps_its_degrees_of_freedom():
    first, jacobian = estimates(np.array([1.0, -2.0, 0.3]), 7), np.array([[1.0, -1.0, 0.0], [0.5, 2.0, 3.0]])
    mapped, expected = first.map(jacobian @ first.value, jacobian), jacobian @ COVARIANCE @ jacobian.T
    assert mapped.df == 7
    assert_allclose(mapped.std_err**2, np.diagonal(expected))
    assert mapped.covariance.squared_distance(mapped.value) == pytest.approx(
        mapped.value @ np.linalg.solve(expected, mapped.value)
    )
