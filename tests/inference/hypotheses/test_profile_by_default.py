"""A separated Firth stage has penalised profile p-values and intervals by default."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import brentq
from scipy.stats import chi2

import covastats as cs
from covastats.errors import NotAvailableError
from covastats.inference.hypotheses import profile
from support.data import frame
from support.fits import quietly
from support.oracles import firth_maximum, loglik, maximum

NUMBERS = ["pvalue", "conf_low", "conf_high"]


def separated():
    """Only class 0 has the dummy d."""
    data = frame(150, 3)
    return data.assign(d=1.0 * ((data["y"] == 0) & (data["w"] > 0.8)))


@pytest.mark.parametrize("model", [cs.COVA, cs.OVA])
def test_the_defaults_invert_the_penalised_likelihood_ratio(model):
    data = separated()
    x, y = np.column_stack([np.ones(150), data["x"], data["d"]]), (data["y"] == 0).to_numpy()
    results, top = quietly(model.from_formula("y ~ x + d", data)), firth_maximum(x, y)
    for column, estimate in enumerate(results.params.iloc[:, 0]):

        def ratio(value, column=column):
            others = np.delete(np.eye(3), column, axis=1)
            return 2 * (top - maximum(lambda b: loglik(x, y, b, True), others, value * np.eye(3)[column]))

        ends = (brentq(lambda b: ratio(b) - chi2.isf(0.05, 1), estimate, estimate + step) for step in (-9, 9))
        assert_allclose(
            results.tidy().loc[column, NUMBERS].astype(float), [chi2.sf(ratio(0), 1), *ends], rtol=1e-4
        )


@pytest.mark.parametrize("model", [cs.COVA, cs.Softmax])
def test_every_view_shows_the_same_numbers(model):
    results = quietly(model.from_formula("y ~ x + d", separated()))
    stage, tidy = results.stages[0], results.tidy(0.1)
    own = tidy[tidy["stage"] == tidy["stage"][0]]
    assert_allclose(results.conf_int(0.1), tidy[NUMBERS[1:]])
    assert_allclose(results.pvalues.T.to_numpy().ravel(), tidy["pvalue"])
    assert_allclose(stage.conf_int(0.1), own[NUMBERS[1:]])
    assert_allclose(stage.pvalues.to_numpy().T.ravel(), own["pvalue"])
    assert f"{own['conf_high'].iloc[2]:.4f}" in str(results.summary(0.1))
    assert f"{own['conf_high'].iloc[2]:.3f}" in str(stage.summary(alpha=0.1))
    assert not np.isclose(
        own["conf_high"].iloc[2], results.tidy(0.1, method="wald")["conf_high"][2], rtol=0.05
    )


def test_other_stages_and_sandwiches_keep_walds():
    model = cs.COVA.from_formula("y ~ x + d", separated())
    results, robust = quietly(model), quietly(model, cov_type="HC0")
    pd.testing.assert_frame_equal(results.tidy()[3:], results.tidy(method="wald")[3:])
    pd.testing.assert_frame_equal(robust.tidy(), robust.tidy(method="wald"))


def test_shared_slopes_are_profiled_in_all_stages():
    results = quietly(cs.COVA.from_formula("y ~ x + d", separated(), parallel=["x"]))
    assert_allclose(results.conf_int(), results.conf_int(method="profile"))
    assert_allclose(results.pvalues.loc["x"], results.anova().set_index("term").loc["x", "pvalue"], rtol=1e-5)


def test_a_saved_model_holds_the_95_percent_limits(tmp_path):
    results = quietly(cs.COVA.from_formula("y ~ x + d", separated()))
    results.save(tmp_path / "model.json")
    loaded = cs.load(tmp_path / "model.json")
    assert loaded.tidy().equals(results.tidy())
    assert str(loaded.summary()) == str(results.summary())
    with pytest.raises(NotAvailableError, match="data=table"):
        loaded.conf_int(0.1)
    assert_allclose(cs.load(tmp_path / "model.json", separated()).conf_int(0.1), results.conf_int(0.1))


def test_a_large_model_profiles_what_it_can_afford_and_never_falls_back_on_wald(monkeypatch):
    model = cs.COVA.from_formula("y ~ x + d", separated())
    full, wald = (quietly(model).tidy(method=method)[NUMBERS] for method in ("auto", "wald"))
    monkeypatch.setattr(profile, "MAX_PROFILE_WORK", 3e8)
    assert_allclose(quietly(model).tidy()[NUMBERS], pd.concat([wald[:2], full[2:]]))
    monkeypatch.setattr(profile, "MAX_PROFILE_WORK", 0)
    results = quietly(model)
    assert results.tidy().loc[2, NUMBERS].isna().all()
    assert 'tidy(method="profile")' in " ".join(results.notes)
    assert_allclose(results.tidy(method="profile")[NUMBERS][2:3], full[2:3])


def test_the_stages_that_are_cheap_to_profile_are_not_lost_with_a_slow_one(monkeypatch):
    y = np.repeat([0, 1, 2], [40, 20, 20])
    dummies = np.arange(80)[:, None] == [0, 1, 2, 3, 4, 5, 40]
    model = cs.COVA(y, np.column_stack([np.ones(80), dummies]))
    full = quietly(model).pvalues
    monkeypatch.setattr(profile, "MAX_PROFILE_WORK", 4e8)
    partial = quietly(model).pvalues
    assert partial.iloc[1:, 0].isna().all() and full.iloc[1:, 0].notna().all()
    assert partial.iloc[7, 1] == pytest.approx(full.iloc[7, 1])
