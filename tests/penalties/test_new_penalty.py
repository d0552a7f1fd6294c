"""A new penalty is one class, and one line where it is chosen."""

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy.optimize import minimize
from scipy.special import expit, log_expit

import covastats as cs
from covastats.inference.fit import Options
from covastats.solver.objective import Penalty

DATA = cs.datasets.anes96()
MODEL = cs.COVA.from_formula("party ~ ideology + age", DATA)
X, FIRST = sm.add_constant(DATA[["ideology", "age"]].to_numpy(float)), DATA["party"].cat.codes.to_numpy() == 0


class LogF(Penalty):
    """The log-F(2, 2) prior on every coefficient."""

    name = "log-F"

    def add(self, likelihood, theta, active, curved, at):
        at.value[:] += (log_expit(theta) + log_expit(-theta)).sum(axis=1)
        at.gradient[:] += 1 - 2 * expit(theta)
        for curvature, own in zip(at.curvature, theta[curved], strict=True):
            curvature += np.diag(2 * expit(own) * expit(-own))


def test_a_new_penalty_reaches_every_result(monkeypatch, tmp_path):
    monkeypatch.setattr(Options, "penalty", lambda self, columns: LogF())
    results = MODEL.fit()

    def loss(coef):
        return -log_expit((2 * FIRST - 1) * (X @ coef)).sum() - (log_expit(coef) + log_expit(-coef)).sum()

    coef = minimize(loss, np.zeros(3), method="Nelder-Mead", tol=1e-11).x
    information = X.T @ (X * (expit(X @ coef) * expit(-X @ coef))[:, None])
    covariance = np.linalg.inv(information + np.diag(2 * expit(coef) * expit(-coef)))
    assert_allclose(results.params.iloc[:, 0], coef, rtol=1e-5)
    assert_allclose(results.stages[0].cov_params(), covariance, rtol=1e-5)
    alone = cs.COVA(~FIRST, X).fit()
    assert alone.df_model == pytest.approx(np.trace(covariance @ information) - 1, rel=1e-6)
    assert "log-F" in str(results.summary())
    assert "log-F" in results.report(tmp_path / "model.html").read_text("utf-8")
    with pytest.raises(cs.errors.NotAvailableError, match="log-F penalty"):
        results.anova()


def test_a_penalty_that_allows_tests_stays_in_their_refits(monkeypatch):
    monkeypatch.setattr(LogF, "shrinks", False)
    monkeypatch.setattr(Options, "penalty", lambda self, columns: LogF())
    x, first = X[::20], FIRST[::20]

    def best(columns):
        def loss(coef):
            return -log_expit((2 * first - 1) * (x @ (coef * columns))).sum() - np.sum(
                log_expit(coef * columns) + log_expit(-coef * columns)
            )

        return minimize(loss, np.zeros(3), method="Nelder-Mead", tol=1e-11).fun

    test = cs.COVA(~first, x).fit().anova().iloc[0]
    assert test["test"] == "penalised likelihood ratio"
    assert test["statistic"] == pytest.approx(2 * (best(np.array([1, 0, 1])) - best(np.ones(3))), rel=1e-5)
