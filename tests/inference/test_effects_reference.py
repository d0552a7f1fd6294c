"""Predictions and marginal effects against R."""

import numpy as np
import pandas as pd
import pytest

from covastats.errors import AliasingWarning
from support.reference import assert_matches, references


@pytest.mark.parametrize("reference", references("predictions"))
def test_predictions(reference):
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


@pytest.mark.parametrize("reference", references("marginal_effects"))
def test_marginal_effects(reference):
    frame = reference.results.get_margeff(nonestimable="zero").summary_frame()
    expected = reference.expected["marginal_effects"]
    assert len(frame) == len(expected) * len(reference.case["classes"])
    for effect in expected:
        same_level = np.array([level == effect["level"] for level in frame["level"]])
        rows = frame[(frame["variable"] == effect["variable"]) & same_level]
        assert rows["class"].tolist() == reference.case["classes"]
        assert_matches(rows["estimate"], effect["effect"], atol=1e-12)
        if effect["se"] is not None:
            assert_matches(rows["std_err"], effect["se"], atol=1e-12)


@pytest.mark.parametrize("reference", references("marginal_effects"))
def test_pieces_add_up_to_the_effect(reference):
    results = reference.results
    for variable, rows in results.get_margeff(nonestimable="zero").summary_frame().groupby("variable"):
        frame = results.decompose_effect(variable, nonestimable="zero").summary_frame()
        total = frame[frame["stage"] == "total"]
        assert_matches(total[["estimate", "std_err"]], rows[["estimate", "std_err"]], rtol=1e-9, atol=1e-13)
        pieces = frame["estimate"].to_numpy().reshape(len(total), -1)[:, :-1]
        assert_matches(pieces.sum(axis=1), total["estimate"], rtol=1e-9, atol=1e-13)
        assert pd.Index(total["target"]).equals(pd.Index(rows["class"]))
