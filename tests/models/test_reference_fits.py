"""Coefficients, covariances, likelihoods and probabilities against R."""

import numpy as np
import pytest
from formulaic import model_matrix

from support.reference import assert_matches, references, table


@pytest.mark.parametrize("reference", references())
def test_coefficients_and_errors(reference):
    results = reference.results
    assert results.params.shape[1] == len(reference.expected["stages"])
    for contrast, stage in zip(results.params.columns, reference.expected["stages"], strict=True):
        expected = dict(stage["coef"])
        if reference.expected["estimator"] == "ml":
            expected |= {term: float(sign) for term, sign in stage["infinite_under_ml"].items()}
        assert set(expected) == set(results.params.index)
        assert_matches(results.params.loc[list(expected), contrast], list(expected.values()))
        assert_matches(results.bse.loc[list(stage["se"]), contrast], list(stage["se"].values()))


@pytest.mark.parametrize("reference", references())
def test_totals(reference):
    results, expected = reference.results, reference.expected
    assert results.classes == reference.case["classes"]
    assert (results.nobs, results.n_dropped) == (reference.case["n"], reference.case["n_dropped"])
    assert results.n_params == expected["n_params"]
    for theirs, ours in {"loglik": "llf", "deviance": "deviance", "aic": "aic", "bic": "bic"}.items():
        if expected[theirs] is not None:
            assert_matches(getattr(results, ours), expected[theirs])


@pytest.mark.parametrize("reference", [p for p in references() if "multinomial" not in p.id])
def test_stages(reference):
    stages = reference.results.stage_table()
    columns = {"n": "rows", "loglik": "llf", "penalized_loglik": "penalized_llf"}
    for (_, ours), theirs in zip(stages.iterrows(), reference.expected["stages"], strict=True):
        for key, column in columns.items():
            if theirs[key] is not None:
                assert_matches(ours[column], theirs[key])
        assert ours["separation"] == (theirs["separation"] or "none")
        assert ours["estimator"] == reference.expected["estimator"]


@pytest.mark.parametrize("reference", references("parallel_test"))
def test_the_expected_information_at_our_shared_slopes_gives_vgams_errors(reference):
    case, stages = reference.case, reference.expected["stages"]
    data = table(reference.name)
    slopes = model_matrix(case["formula"], data).rhs.drop(columns="Intercept")
    prob, information = reference.results.predict(data), 0.0
    for intercept, stage in zip(np.eye(len(stages)), stages, strict=True):
        left, right = prob[stage["left"]].sum(axis=1), prob[stage["right"]].sum(axis=1)
        x = np.column_stack([np.tile(intercept, (len(data), 1)), slopes])
        information += (x.T * (data[case["weights"]] * left * right / (left + right)).to_numpy()) @ x
    errors = np.sqrt(np.diagonal(np.linalg.inv(information)))
    for position, stage in enumerate(stages):
        theirs = [stage["se_expected"][term] for term in ("Intercept", *slopes)]
        assert_matches([errors[position], *errors[len(stages) :]], theirs)


@pytest.mark.parametrize("reference", references("vcov"))
def test_joint_covariance(reference):
    results, vcov = reference.results, reference.expected["vcov"]
    keys = [
        (results.params.columns[stage], name) for stage, name in zip(vcov["stage"], vcov["name"], strict=True)
    ]
    covariance = results.cov_params()
    assert_matches(covariance.loc[keys, keys], vcov["matrix"])
    assert np.isfinite(np.diagonal(covariance)).sum() == len(keys)


@pytest.mark.parametrize("reference", references("predictions"))
def test_probabilities(reference):
    results, expected = reference.results, reference.expected["predictions"]
    assert_matches(results.predict(reference.newdata, nonestimable="zero"), expected["prob"])
    if all(expected["estimable"]):
        assert_matches(results.predict(reference.newdata), expected["prob"])
    else:
        with pytest.warns(UserWarning, match="cannot estimate"):
            assert results.predict(reference.newdata).notna().all(axis=1).tolist() == expected["estimable"]
