"""LCOVA's standard errors, and what it refuses."""

import numpy as np
import pandas as pd
import pytest

import covastats as cs
from covastats.errors import NotAvailableError
from support.data import unequal_spreads
from support.oracles import jacobian


@pytest.fixture(scope="module")
def data():
    y, x = unequal_spreads(1500)
    return pd.DataFrame(x[:, 1:], columns=list("uvw")).assign(y=np.array(list("abcd"))[y])


@pytest.fixture(scope="module")
def model(data):
    return cs.LCOVA.from_formula("y ~ u + v + w", data)


@pytest.mark.parametrize("groups", [None, np.arange(1500) // 6])
def test_infinite_strength_has_the_robust_errors_of_softmax(data, model, groups):
    results = model.fit(strength=np.inf, groups=groups)
    softmax = cs.Softmax.from_formula("y ~ u + v + w", data).fit(cov_type=results.cov_type, groups=groups)
    np.testing.assert_allclose(results.bse.iloc[:, 1:4], softmax.bse, rtol=1e-9)
    np.testing.assert_allclose(
        results.get_prediction(data[:5]).se, softmax.get_prediction(data[:5]).se, rtol=1e-8
    )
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
    results = cs.LCOVA(y, x).fit(groups=groups, **options)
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


def test_marginal_effects_are_slopes_of_the_predictions(data, model):
    results = model.fit(strength=10)
    effects = results.get_margeff().summary_frame().query("variable == 'u'")
    slope = jacobian(
        lambda h: results.predict(data.assign(u=data["u"] + h[0])).mean().to_numpy(), np.zeros(1)
    )
    np.testing.assert_allclose(effects["estimate"], slope[:, 0], atol=1e-7)
    assert effects["std_err"].between(1e-3, 0.05).all()


@pytest.mark.filterwarnings("ignore::covastats.errors.ConvergenceWarning")
@pytest.mark.parametrize(("width", "strength", "reason"), [(1, 0, "strength 0"), (2, 10, "width 2")])
def test_unidentified_fits_have_estimates_but_no_errors(data, tmp_path, width, strength, reason):
    results = cs.LCOVA.from_formula("y ~ u", data, width=width).fit(strength=strength)
    tidy = results.tidy()
    assert np.isfinite(tidy["estimate"]).all()
    assert tidy[["std_err", "pvalue", "conf_low"]].isna().all(axis=None)
    assert reason in " ".join(str(results.summary()).split())
    assert reason in " ".join(str(results.stages[0].summary()).split())
    with pytest.raises(NotAvailableError, match=reason):
        results.cov_params()
    results.report(tmp_path / "report.html")
    assert reason in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize(
    "ask",
    [
        lambda results: results.aic,
        lambda results: results.bic,
        lambda results: results.anova(),
        lambda results: results.lr_test(results.start),
        lambda results: results.wald_test("u = 0"),
        lambda results: results.conf_int(method="profile"),
        lambda results: results.stages[0].aic,
        lambda results: results.stages[0].llr_pvalue,
    ],
)
def test_what_needs_degrees_of_freedom_is_refused(model, ask):
    with pytest.raises(NotAvailableError, match="not convex"):
        ask(model.fit(strength=np.inf))


def test_summary_says_whether_leverage_paid(model):
    results = model.fit(strength={"c vs d": 7})
    table = results.leverage
    assert table["paid"].tolist() == [True, True, pd.NA]
    assert table["strength"].iloc[2] == 7
    assert (table["gain"] > 2 * table["std_err"]).tolist() == [True, True, False]
    lines = str(results.summary()).splitlines()
    assert any(f"{table['gain'].iloc[0]:.4f}" in line and line.endswith("yes") for line in lines)


def test_a_head_agrees_with_its_model(data, model):
    results = model.fit(strength=10)
    head = results.stages["b vs {c, d}"]
    assert list(head.params.columns) == ["b", "c", "d"]
    np.testing.assert_array_equal(head.bse, results.bse.iloc[:, 4:7])
    np.testing.assert_allclose(np.diag(head.cov_params()), head.bse.to_numpy().T.ravel() ** 2)
    prob = results.predict(data[:4])
    np.testing.assert_allclose(head.predict(data[:4])["b"], prob["b"] / (1 - prob["a"]))
    assert type(head.start.model).__name__ == "MNLogit"
    np.testing.assert_allclose(head.start.params, results.start.params)
    assert (head.nobs, head.strength) == ((data["y"] != "a").sum(), 10)
    assert f"{head.params.loc['u', 'c']:.4f}" in head.summary().as_html()


def test_a_cubic_in_the_year_has_the_errors_of_the_centred_cubic():
    y, x = unequal_spreads(1000)
    year = np.round(2005 + 5 * x[:, 1])
    designs = [np.column_stack([np.vander(t, 4, increasing=True), x[:, 2]]) for t in (year, year - 2005)]
    raw, centred = (cs.LCOVA(y, design).fit(strength=10) for design in designs)
    np.testing.assert_allclose(raw.predict(designs[0]), centred.predict(designs[1]), atol=1e-7)
    # The cube and the other column have the same coefficients in both designs.
    np.testing.assert_allclose(raw.bse.iloc[-2:], centred.bse.iloc[-2:], rtol=1e-6)
