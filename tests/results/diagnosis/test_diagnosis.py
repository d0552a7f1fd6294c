"""Findings whose changes work, influence against refits, shares against pandas, and what is refused."""

import ast
import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy.special import expit
from statsmodels.stats.proportion import proportion_confint

import covastats as cs
from covastats import limits
from covastats.errors import CovastatsError, CovastatsWarning, NotAvailableError, TooLargeError, silenced
from support.data import awkward, frame
from support.fits import quietly


def chain(first_logit, n=2500):
    """Three classes. The second stage is straight in x."""
    rng = np.random.default_rng(0)
    data = pd.DataFrame(
        {"x": rng.uniform(-2, 2, n), "w": rng.normal(size=n), "g": rng.choice(list("abc"), n)}
    )
    stops = rng.random((2, n)) < expit([first_logit(data), 0.5 * data["x"]])
    return data.assign(
        y=np.where(stops[0], 0, 2 - stops[1]), **{"my x": data["x"], "size": np.exp(data["x"])}
    )


def bent(data):
    return 0.5 * data["x"] + 0.5 * data["x"] ** 2 - 1


def crossed(data):
    return data["x"] * (data["g"] == "b")


def cubic(data):
    return 0.5 * data["x"] ** 3 - 0.5 * data["x"]


CASES = [
    (bent, "y ~ x + w", {}, "I(x**2)"),
    (bent, "y ~ `my x` + g", {}, "I(`my x`**2)"),
    (bent, "y ~ np.log(size)", {}, "I(np.log(size)**2)"),
    (bent, "y ~ scale(x) * g", {}, "I(scale(x)**2)"),
    (bent, "y ~ 0 + g + x", {}, "I(x**2)"),
    (bent, "y ~ g / x", {}, "I(x**2)"),
    (bent, "y ~ . - size - `my x`", {}, "I(x**2)"),
    (bent, "y ~ x + w", {"parallel": True}, "I(x**2)"),
    (bent, "y ~ x", {"stage_formulas": {0: "~ x + C(g, Treatment('b')):w"}}, "I(x**2)"),
    (bent, "y ~ x", {"stage_formulas": {0: "~ x"}}, "I(x**2)"),
    (crossed, "y ~ x + g + w", {}, "x:g"),
    (crossed, "y ~ cr(x, df=3) + g", {}, "x:g"),
    (cubic, "y ~ x + I(x**2)", {}, "I(x**3)"),
    (cubic, "y ~ poly(x, 2)", {}, "I(x**3)"),
    (cubic, "y ~ x + w", {}, "fitted log-odds"),
    (cubic, "y ~ w + cr(x, df=3)", {}, "cr(x, df=5)"),
    (lambda data: -data["x"], "y ~ x + w", {"parallel": True}, "x"),
]


@pytest.mark.parametrize(("logit", "formula", "options", "term"), CASES)
def test_the_first_finding_names_the_fault_and_its_change_cures_it(logit, formula, options, term):
    data = chain(logit)
    finding = cs.COVA.from_formula(formula, data, **options).fit().diagnose().findings[0]
    assert finding.term == term and "0 vs {1, 2}" in finding.stages
    pasted = ast.parse(f"f({finding.advice.partition(': ')[2]})", mode="eval").body
    keywords = {"formula": ast.literal_eval(pasted.args[0]) if pasted.args else formula, **options}
    assert keywords | {each.arg: ast.literal_eval(each.value) for each in pasted.keywords} == finding.change
    changed = cs.COVA.from_formula(data=data, **finding.change).fit()
    assert changed.params.notna().all(axis=None) or "stage_formulas" in options
    assert changed.diagnose(0.01).findings == []


def test_arrays_are_told_which_column_to_add():
    data = chain(lambda data: bent(data) + 0.3 * data["x"] * data["w"])
    findings = cs.COVA(data["y"], data[["x", "w"]].assign(const=1.0)).fit().diagnose().findings
    assert [each.advice for each in findings[:2]] == [
        "Add the column x**2 to exog.",
        "Add the column x * w to exog.",
    ]


def test_a_stage_is_checked_only_for_what_it_could_have():
    data = frame(300, 3).assign(flag=lambda d: d["w"] > 0)
    results = cs.COVA.from_formula("y ~ x * g + flag", data, stage_formulas={1: "~ 1"}).fit()
    assert results.diagnose().table["term"].tolist() == ["I(x**2)", "x:flag", "g:flag", "fitted log-odds"]
    assert results.diagnose(interactions=False).table["check"].tolist() == ["curve", "calibration"]
    nothing = cs.COVA.from_formula("y ~ 1", data).fit().diagnose()
    assert nothing.table.empty and nothing.summary().startswith("0 checks of 2 stages: none flagged")


@pytest.mark.parametrize("method", ["auto", "ml"])
def test_separated_and_aliased_stages_are_served(method):
    for seed in range(12):
        y, x = awkward(seed)
        for kind in (cs.COVA, cs.Softmax):
            checks = quietly(kind(y, x), method=method).diagnose(0.01)
            assert checks.table["pvalue"].between(0, 1).all() and "none flagged" in checks.summary()


def test_rows_have_the_cooks_distances_of_statsmodels_under_their_own_labels():
    data = frame(200, 3).set_axis([f"p{row}" for row in range(200)])
    data.loc["p0", "x"] = np.nan
    found = cs.COVA.from_formula("y ~ x + g", data).fit().diagnose().influence.tail(5).set_index("label")
    rows = data.query("y > 0").dropna()
    fit = sm.GLM.from_formula("I(1 * (y == 1)) ~ x + g", rows, family=sm.families.Binomial()).fit(tol=1e-12)
    expected = fit.get_influence().summary_frame().nlargest(5, "cooks_d")
    assert list(found.index) == list(expected.index)
    np.testing.assert_allclose(
        found[["cooks_distance", "leverage"]], expected[["cooks_d", "hat_diag"]], rtol=1e-5
    )


@pytest.mark.parametrize(
    ("kind", "options"), [(cs.COVA, {}), (cs.COVA, {"parallel": True}), (cs.Softmax, {})]
)
def test_a_cluster_shifts_a_coefficient_as_a_refit_without_it_does(kind, options):
    data = frame(800, 3).assign(school=lambda d: "s" + d["id"].astype(str))
    data.loc[data["id"] == 7, ["y", "w"]] = 0, 1.5
    results = kind.from_formula("y ~ x + w", data, **options).fit(groups="school")
    top = results.diagnose().influence.iloc[0]
    assert top[["unit", "label", "nobs"]].tolist() == ["school", "s7", 20]
    refit = kind.from_formula("y ~ x + w", data[data["id"] != 7], **options).fit()
    shifts = (refit.params - results.params) / results.bse
    assert top["shift"] == pytest.approx(shifts.loc[top["term"], top["contrast"]], rel=0.05)


def test_a_psu_is_named_with_its_stratum_and_a_far_shift_is_noted():
    data = frame(400, 2).assign(
        stratum=lambda d: d["id"] // 2, psu=lambda d: np.where(d["id"] % 2, "odd", "even")
    )
    data.loc[7, ["x", "y"]] = 12, 0
    design = cs.SurveyDesign(np.ones(400), strata="stratum", psu="psu")
    assert cs.COVA.from_formula("y ~ x", data, survey=design).fit().diagnose().influence["label"][0] == (
        3,
        "odd",
    )
    (note,) = cs.COVA.from_formula("y ~ x", data).fit().diagnose().notes
    assert note.startswith("Without row 7, the coefficient of x in '0 vs 1' would fall")


def test_shares_are_weighted_means_with_wilsons_limits():
    data = cs.datasets.anes96().assign(n=lambda d: 1 + d.index % 3)
    results = cs.Softmax.from_formula("party ~ ideology + vote", data, freq_weights="n").fit()
    found = results.diagnose().shares("ideology:vote").query("branch == 'independent'")
    rows = data.assign(observed=data["party"] == "independent", fitted=results.predict()["independent"])
    groups = rows.loc[rows.index.repeat(rows["n"])].groupby(["ideology", "vote"], observed=True)
    np.testing.assert_allclose(found[["observed", "fitted"]], groups[["observed", "fitted"]].mean())
    limits = proportion_confint(groups["observed"].sum(), groups.size(), method="wilson")
    np.testing.assert_allclose(found[["conf_low", "conf_high"]].T, limits, atol=1e-12)
    with pytest.raises(CovastatsError, match="No check here is of 'age'"):
        results.diagnose().shares("age")


def test_copies_within_a_cluster_do_not_narrow_a_share():
    data = frame(300, 2).assign(id=range(300))
    once = cs.COVA.from_formula("y ~ g + x", data).fit().diagnose().shares("g:x")
    thrice = (
        cs.COVA.from_formula("y ~ g + x", pd.concat([data] * 3)).fit(groups="id").diagnose().shares("g:x")
    )
    widths = [
        (each["conf_high"] - each["conf_low"]).mean() * np.sqrt(300 / len(each)) for each in (once, thrice)
    ]
    assert widths[1] == pytest.approx(widths[0], rel=0.1)


def test_checks_that_cannot_be_made_are_named():
    data = frame(900, 2).assign(
        a=lambda d: d.index % 12, b=lambda d: d.index // 75, three=lambda d: d.index % 3
    )
    assert (
        "100 degrees of freedom: 'C(a):C(b)'"
        in cs.COVA.from_formula("y ~ C(a) + C(b)", data).fit().diagnose().notes[0]
    )
    few = cs.COVA.from_formula("y ~ x + C(b)", data).fit(groups="three").diagnose()
    assert (
        "too few clusters" in few.notes[0] and "'x:C(b)'" in few.notes[0] and not few.table["flagged"].any()
    )


def test_a_saved_model_needs_its_rows(tmp_path):
    data = chain(bent, 400).assign(id=lambda d: d.index % 30)
    results = cs.COVA.from_formula("y ~ x + g", data, stage_formulas={1: "~ x"}).fit(groups="id")
    results.save(tmp_path / "model.json")
    with pytest.raises(NotAvailableError, match=r"diagnose\(\) needs the rows"):
        cs.load(tmp_path / "model.json").diagnose()
    expected = results.diagnose()
    assert cs.load(tmp_path / "model.json", data).diagnose().summary() == expected.summary()
    assert pickle.loads(pickle.dumps(expected)).summary() == expected.summary()


def test_what_it_cannot_serve_is_refused_by_name(monkeypatch):
    data = frame(200, 3)
    model = cs.COVA.from_formula("y ~ x + w", data)
    with silenced(CovastatsWarning):
        refused = {
            "ridge": model.fit(l2=1),
            "LCOVA": cs.LCOVA.from_formula("y ~ x", data).fit(strength=1),
            "Pooled": cs.pool([model.fit(), model.fit()]),
        }
    for name, results in refused.items():
        with pytest.raises(NotAvailableError, match=name):
            results.diagnose()
    with pytest.raises(CovastatsError, match="alpha must lie"):
        model.fit().diagnose(5)
    monkeypatch.setattr(limits, "MAX_CHECK_WORK", 10)
    with pytest.raises(TooLargeError, match="interactions=False"):
        model.fit().diagnose()
