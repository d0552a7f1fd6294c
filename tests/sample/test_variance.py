"""A new kind of covariance is one class, and one line where it is listed."""

import numpy as np
from numpy.testing import assert_allclose
from scipy import stats

import covastats as cs
from covastats.sample import sample
from covastats.sample.variance import DegreesOfFreedom
from support.fits import Inflated

DATA = cs.datasets.anes96()
MODEL = cs.COVA.from_formula("party ~ ideology + age", DATA)


def test_a_new_covariance_reaches_every_result(monkeypatch, tmp_path):
    monkeypatch.setitem(sample.COV_TYPES, Inflated.name, Inflated)
    results, robust = MODEL.fit(cov_type="inflated"), MODEL.fit(cov_type="HC0")
    results.save(tmp_path / "model.json")
    for each in (results, cs.load(tmp_path / "model.json", data=DATA)):
        assert each.cov_type == "inflated"
        assert_allclose(each.bse, 2 * robust.bse)
        assert_allclose(
            each.get_margeff().summary_frame()["std_err"], 2 * robust.get_margeff().summary_frame()["std_err"]
        )
        assert_allclose(each.anova()["statistic"], robust.anova()["statistic"] / 4)
    assert "The sandwich is inflated." in str(results.summary())
    assert "The sandwich is inflated." in results.report(tmp_path / "model.html").read_text("utf-8")


def test_its_degrees_of_freedom_reach_every_interval(monkeypatch):
    monkeypatch.setitem(sample.COV_TYPES, Inflated.name, Inflated)
    monkeypatch.setattr(
        Inflated, "degrees_of_freedom", lambda _, given: DegreesOfFreedom(np.full(len(given.bases), 5.0))
    )
    results = MODEL.fit(cov_type="inflated")
    for table in (results.tidy(), results.get_margeff().summary_frame()):
        assert_allclose(table["conf_high"] - table["estimate"], stats.t.isf(0.025, 5) * table["std_err"])
        assert_allclose(table["pvalue"], 2 * stats.t.sf(abs(table["estimate"] / table["std_err"]), 5))
