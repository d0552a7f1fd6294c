"""What the results of LCOVA and its heads show, and what they refuse."""

import pickle

import numpy as np
import pandas as pd
import pytest

import covastats as cs
from covastats.errors import NotAvailableError
from support.data import unequal_spreads


@pytest.fixture(scope="module")
def data():
    y, x = unequal_spreads(1500)
    return pd.DataFrame(x[:, 1:], columns=list("uvw")).assign(y=np.array(list("abcd"))[y])


@pytest.fixture(scope="module")
def model(data):
    return cs.LCOVA.from_formula("y ~ u + v + w", data)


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


def test_results_survive_pickling():
    y, x = unequal_spreads(200)
    results = cs.LCOVA(y, x).fit(strength=3)
    pd.testing.assert_frame_equal(pickle.loads(pickle.dumps(results)).tidy(), results.tidy())
