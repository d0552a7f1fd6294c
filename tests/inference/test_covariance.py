"""The covariance of the coefficients is cut down where that is exact, and refused where it is too large."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import covastats as cs
from covastats.errors import TooLargeError
from support.data import simulate
from support.oracles import brute_errors


def test_a_joint_covariance_cut_down_for_neighbouring_classes_gives_the_same_errors():
    y, x = simulate(4000, 130, 2, strength=0.3)
    results = cs.COVA(y, x, cs.Tree.balanced(range(130))).fit(cov_type="HC0")
    expected = brute_errors(results, lambda each: each.predict(x[:2]))
    assert_allclose(results.get_prediction(x[:2]).se.to_numpy().ravel(), expected, rtol=1e-5)
    curve = results.get_curve("x1", x[:2, 1])
    assert_allclose(curve["std_err"], expected, rtol=1e-5)


def test_a_joint_covariance_is_refused_before_any_stages_own_is_computed(monkeypatch):
    results = cs.COVA(*simulate(1000, 6, 4)).fit(cov_type="HC0")
    monkeypatch.setattr(cs.limits, "MAX_JOINT_PARAMETERS", 15)
    monkeypatch.setattr("covastats.inference.covariance.inverse_informations", None)
    with pytest.raises(TooLargeError, match="joint covariance of 20 parameters"):
        results.cov_params()


def test_shared_slopes_need_no_joint_covariance_until_it_is_asked_for(monkeypatch):
    model = cs.COVA(*simulate(1000, 6, 4), parallel=True)
    errors = model.fit().bse
    monkeypatch.setattr(cs.limits, "MAX_JOINT_PARAMETERS", 15)
    results = model.fit()
    assert results.bse.equals(errors)
    with pytest.raises(TooLargeError, match="joint covariance of 20 parameters"):
        results.get_prediction(np.ones((1, 4))).summary_frame()
