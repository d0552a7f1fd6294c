"""An effect as a sum of one piece for each stage."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import covastats as cs
from covastats.errors import AliasingWarning, CovastatsError, SeparationWarning
from covastats.results.results import fitted_of
from support.data import lacking_level, survey
from support.fits import MODELS, fitted
from support.oracles import brute_errors
from support.reference import assert_matches, references

SCORES = np.array([0.0, 1, 3, 4, 9])


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("name", ["x", "g"])
def test_pieces_and_errors_against_brute_force(model, name):
    results, data = fitted(model), survey()[:10]
    fit, between = fitted_of(results).fit, ["p", "r"] if name == "g" else None
    ends, length = (between, 1) if between else ([data["x"] - 1e-4, data["x"] + 1e-4], 2e-4)
    before, after = (
        fit.columns.coordinates.shift(fit.encoder.encode(data.assign(**{name: end})).matrix) for end in ends
    )

    def brute(results):
        coef, stage = fitted_of(results).fit.solution.coef, fit.structure.stage_of_vector[:, None]

        def mean(switched):
            return np.exp(fit.structure.log_class(np.where(switched, coef @ after.T, coef @ before.T))).mean(
                axis=1
            )

        pieces = [
            (mean(stage <= s) - mean(stage < s) + mean(stage >= s) - mean(stage > s)) / 2
            for s in range(len(fit.stages))
        ]
        by_class = np.transpose([*pieces, mean(True) - mean(False)]) / length
        return np.vstack([by_class, SCORES @ by_class])

    frames = [
        results.decompose_effect(name, data=data, between=between, scores=scores).summary_frame()
        for scores in (None, SCORES)
    ]
    found = np.vstack([frame[["estimate", "std_err"]] for frame in frames])
    assert_allclose(found[:, 0], brute(results).ravel(), rtol=1e-5, atol=1e-8)
    assert_allclose(found[:, 1], brute_errors(results, brute, 1e-4), rtol=1e-5, atol=1e-7)
    assert frames[1]["stage"].tolist() == [*(stage.name for stage in fit.stages), "total"]
    assert set(frames[1]["target"]) == {"score"}


def test_the_weight_is_at_risk_times_variance_times_gain():
    results, person = fitted("chain"), {"x": 0.5, "u": 1.0, "size": 2.0, "g": "q"}
    frame = results.decompose_effect(
        "u", scores=dict(zip("edcba", SCORES[::-1], strict=True)), at=person
    ).summary_frame()[:4]
    p = results.predict(person).to_numpy()[0]
    at_risk = p[::-1].cumsum()[::-1][:4]
    q = p[:4] / at_risk
    gain = [SCORES[s] - np.average(SCORES[s + 1 :], weights=p[s + 1 :]) for s in range(4)]
    assert_allclose(frame[["at_risk", "variance", "gain"]].T, [at_risk, q * (1 - q), gain])
    assert_allclose(frame["coefficient"], results.params.loc["u"])
    assert_allclose(frame["estimate"], results.params.loc["u"] * at_risk * q * (1 - q) * gain)


def test_the_reading_appears_only_where_it_applies():
    frame = fitted("many-way").decompose_effect("u", scores=SCORES).summary_frame()
    assert frame["weight"].notna().tolist() == [True, True, False, False]
    for model, name in [("chain", "x"), ("chain", "g"), ("OVA", "u"), ("LCOVA", "u")]:
        assert "weight" not in fitted(model).decompose_effect(name).summary_frame()


def test_stages_off_a_path_give_exact_zeros_and_swapping_levels_flips_signs():
    there, back = (
        fitted("chain").decompose_effect("g", between=levels).summary_frame()
        for levels in (["p", "q"], ["q", "p"])
    )
    assert_allclose(there["estimate"], -back["estimate"])
    first = there[there["target"] == "a"]
    assert (first[["estimate", "std_err"]] == 0).all(axis=1).tolist() == [False, True, True, True, False]


def test_a_score_needs_an_aliased_stage_only_if_it_tells_that_stage_s_classes_apart():
    with pytest.warns(SeparationWarning):
        results = cs.COVA.from_formula(
            "y ~ x + g", lacking_level(), tree=(("a", "b"), ("c", ("d", "e")))
        ).fit()
    with pytest.warns(AliasingWarning):
        frame = results.decompose_effect("x", scores=SCORES).summary_frame()
    assert frame["estimate"].isna().tolist() == [True, False, True, True, True]
    pooled = results.decompose_effect("x", scores=[0, 1, 2, 3, 3]).summary_frame()
    assert pooled["std_err"].notna().all()
    assert pooled["estimate"][3] == 0


@pytest.mark.parametrize("scores", [[1, 2], {"a": 1}, list("abcde"), [1, 2, 3, 4, np.nan], 3])
def test_bad_scores(scores):
    with pytest.raises(CovastatsError, match="one finite number for each class"):
        fitted("chain").decompose_effect("u", scores=scores)


def test_the_text_leaves_out_stages_off_a_class_path():
    pieces = cs.COVA.from_formula("party ~ age", cs.datasets.anes96()).fit().decompose_effect("age")
    assert len(pieces.summary_frame()) == 7 * (6 + 1)
    assert pieces.summary().count(" vs ") == 1 + 2 + 3 + 4 + 5 + 6 + 6


def test_scores_that_lack_a_class_name_it():
    data = cs.datasets.anes96()
    scores = {label: 1 for label in data["party"].unique() if label != "independent"}
    with pytest.raises(CovastatsError, match="lacks 'independent'"):
        cs.COVA.from_formula("party ~ age", data).fit().decompose_effect("age", scores=scores)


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
