"""Probabilities and their errors row by row, against R, statsmodels and the delta method by brute force."""

import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import sparse
from scipy.special import softmax

import covastats as cs
from covastats.errors import AliasingWarning, CovastatsWarning
from support.data import simulate, survey
from support.fits import FORMULA, MODELS, TREE, fitted, with_coef, without_rows
from support.oracles import brute_errors, slope_of_predictions
from support.reference import assert_matches, references


@pytest.mark.parametrize("model", MODELS)
def test_errors_are_those_of_the_delta_method(model):
    results, new = fitted(model), survey()[:4]
    found = without_rows(results).get_prediction(new)
    pd.testing.assert_frame_equal(found.prob, results.predict(new))
    np.testing.assert_allclose(np.ravel(found.se), brute_errors(results, lambda r: r.predict(new)), rtol=1e-6)
    assert found.most_probable.equals(results.predict_class(new))


@pytest.mark.parametrize("model", ["many-way", "clusters", "LCOVA"])
def test_groups_and_stages_follow_from_the_classes(model):
    def derived(results):
        p = results.predict(survey()[:3])
        low, high = p.a + p.b, p.c + p.d + p.e
        return np.column_stack([low, high, low, p.a / low, p.c / high, p.d / high, p.e / high])

    results = fitted(model)
    found = results.get_prediction(survey()[:3])
    prob = pd.concat([found.groups.prob, found.stages.prob], axis=1)
    assert list(prob) == [
        "low",
        "high",
        "P(low | all)",
        "P(a | low)",
        "P(c | high)",
        "P(d | high)",
        "P(e | high)",
    ]
    np.testing.assert_allclose(prob, derived(results))
    errors = np.hstack([found.groups.se, found.stages.se])
    np.testing.assert_allclose(errors.ravel(), brute_errors(results, derived), rtol=1e-6)
    assert set(found.stages.summary_frame()["stage"]) == set(results.tree.stage_names)


def test_two_classes_give_the_intervals_of_a_logit():
    y, x = simulate(200, 2, 3)
    theirs = (
        sm.GLM(y == 0, x, sm.families.Binomial()).fit(tol=1e-13).get_prediction(8 * x[:5]).summary_frame(0.1)
    )
    ours = cs.COVA(y, x).fit().get_prediction(8 * x[:5]).summary_frame(0.1)
    np.testing.assert_allclose(ours[ours["class"] == 0].iloc[:, 2:], theirs, rtol=1e-6)


@pytest.mark.parametrize("model", ["many-way", "OVA"])
def test_intervals_stay_inside_the_unit_interval(model):
    found = fitted(model).get_prediction(survey()[:7].assign(u=[-1e5, -300, -30, 0, 30, 300, 1e5]))
    for table in (found, found.stages):
        low, high = (table.conf_int()[side].to_numpy() for side in ("conf_low", "conf_high"))
        prob = table.prob.to_numpy()
        assert ((low >= 0) & (low <= prob + 1e-15) & (prob <= high + 1e-15) & (high <= 1)).all()
        assert np.isfinite(table.se).all(axis=None)


def test_one_vs_all_survives_tiny_probabilities():
    results = cs.OVA(np.arange(30) % 3, np.ones((30, 1))).fit()
    tiny = with_coef(results, np.array([[-800.0], [-801.0], [-802.0]]))
    found = tiny.get_prediction([[1.0]])
    np.testing.assert_allclose(found.prob, [softmax([0, -1, -2])])
    np.testing.assert_allclose(tiny.predict([[1.0]]), [softmax([0, -1, -2])])
    assert (found.se > 0).all(axis=None)


def test_a_chain_of_a_thousand_classes():
    found = cs.COVA(np.arange(2000) // 2, np.ones((2000, 1))).fit().get_prediction([[1.0]])
    np.testing.assert_allclose(found.prob, 1e-3, rtol=1e-9)
    np.testing.assert_allclose(found.se, np.sqrt(1e-3 * 0.999 / 2000))


def test_blocks_sparse_rows_and_later_changes_to_the_array():
    y, x = simulate(9000, 4, 3)
    results, new = cs.Softmax(y, x).fit(), x[-3:].copy()
    found = results.get_prediction(new)
    new[:] = 0
    np.testing.assert_allclose(found.se, results.get_prediction().se[-3:])
    np.testing.assert_allclose(found.se, results.get_prediction(sparse.csr_array(x)).se[-3:])
    np.testing.assert_allclose(found.se, pickle.loads(pickle.dumps(results)).get_prediction(x[-3:]).se)


def test_without_a_covariance_there_are_estimates_and_a_reason():
    results = cs.LCOVA.from_formula(FORMULA, survey(), tree=TREE, width=2).fit(strength=20.0)
    found = results.get_prediction(survey()[:2])
    with pytest.warns(CovastatsWarning, match="Standard errors are NaN"):
        assert found.se.isna().all(axis=None)
    with pytest.warns(CovastatsWarning, match="Standard errors are NaN"):
        frame = results.get_margeff(variables="u").summary_frame()
    np.testing.assert_allclose(frame["estimate"], slope_of_predictions(results, survey(), "u"), atol=1e-9)
    assert frame["std_err"].isna().all()


@pytest.mark.parametrize("reference", references("predictions"))
def test_matches_r(reference):
    expected = reference.expected["predictions"]
    found = reference.results.get_prediction(reference.newdata, nonestimable="zero")
    assert list(found.prob) == list(found.se) == reference.case["classes"]
    assert_matches(found.prob, expected["prob"])
    if expected["prob_se"] is not None:
        assert_matches(found.se, expected["prob_se"])
    if expected["raw_prob"] is not None:
        assert_matches(found.stages.prob, expected["raw_prob"])
        assert_matches(found.stages.se, expected["raw_prob_se"])
    if not all(expected["estimable"]):
        with pytest.warns(AliasingWarning):
            default = reference.results.get_prediction(reference.newdata)
        assert default.prob.notna().all(axis=1).tolist() == expected["estimable"]
        assert default.se.isna().equals(default.prob.isna())
