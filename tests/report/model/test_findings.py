"""What a model's report says in words agrees with the results, and owes nothing to how a factor is coded."""

import numpy as np
import pandas as pd
import pytest

import covastats as cs
from covastats.datasets import anes96, anes96_tree
from covastats.report import Bullets, Table
from covastats.report.model import changes, coefficients, significance
from covastats.report.model.analysis import analysis_of
from support.data import dosed
from support.documents import outline_of, prose

DATA, TREE = anes96(), anes96_tree()


def findings(results):
    return next(block.items for block in outline_of(results).blocks if isinstance(block, Bullets))


def test_a_total_without_power_does_not_hide_clear_stages():
    rng = np.random.default_rng(0)
    x = rng.normal(size=1500)
    y = np.where(x + rng.logistic(size=1500) > 1, 0, rng.integers(1, 8, 1500))
    results = cs.COVA.from_formula("y ~ x", pd.DataFrame({"y": y, "x": x})).fit(groups=np.arange(1500) % 8)
    assert results.anova()["pvalue"].iloc[-1] > 0.01
    assert significance.variable_pvalues(analysis_of(results))["x"] < 1e-5
    (table,) = [
        block for block in outline_of(results).blocks if "p by stages" in getattr(block, "header", ())
    ]
    assert table.rows[0][-2:] == (f"{results.anova()['pvalue'].iloc[-1]:.3f}", "< 0.001")


def test_text_classes_follow_the_tree():
    names = {label: f"{label}, as told to the interviewer on the day" for label in TREE.leaves}
    data, tree = DATA.assign(party=DATA.party.astype(str).map(names)), cs.Tree.chain(names.values())
    document = outline_of(cs.COVA.from_formula("party ~ ideology", data, tree).fit())
    _, effects, *_ = [block for block in document.blocks if isinstance(block, Table)]
    assert effects.header[1:] == tree.leaves
    assert "{" not in findings(cs.COVA.from_formula("party ~ ideology", data, tree).fit())[0]


@pytest.mark.parametrize(("n_classes", "terms"), [(2, "z + x + {}"), (3, "z + x * {}")])
def test_findings_owe_nothing_to_a_factors_order_reference_or_coding(n_classes, terms, monkeypatch):
    monkeypatch.setattr(changes, "_MOST_VARIABLES", 2)
    data = dosed(n_classes)
    shuffled = data.assign(
        dose=pd.Categorical(data["dose"], [f"d{level}" for level in (4, 7, 0, 2, 6, 1, 5, 3)])
    )
    results = cs.COVA.from_formula("y ~ " + terms.format("dose"), data).fit()
    expected = findings(results)[:-1]  # the last is that of the checks, which name the formula's terms
    for factor in ("dose", "C(dose, contr.sum)"):
        assert findings(cs.COVA.from_formula("y ~ " + terms.format(factor), shuffled).fit())[:-1] == expected
    commonest = data["dose"].value_counts().index[:6]
    means = pd.DataFrame([results.predict(data.assign(dose=level)).mean() for level in commonest])
    (headline,) = [item for item in expected if item.startswith("“dose” has the largest effect")]
    assert f"by {100 * (means.max() - means.min()).max():.1f} percentage points" in headline


def test_under_a_ridge_the_findings_do_depend_on_the_reference():
    data = dosed(2)
    backwards = data.assign(dose=pd.Categorical(data["dose"], sorted(set(data["dose"]), reverse=True)))
    one, other = (findings(cs.COVA.from_formula("y ~ dose", rows).fit(l2=50)) for rows in (data, backwards))
    assert one != other


def test_a_weighted_report_weighs_quartiles_effects_and_held_out_figures():
    data = dosed(3).assign(w=lambda rows: np.exp(rows["x"]))
    results = cs.COVA.from_formula("y ~ x", data, sampling_weights="w").fit()
    document = outline_of(results)
    shares = data.groupby("y")["w"].sum() / data["w"].sum()
    ordered = data.sort_values("x")
    low, high = ordered["x"].to_numpy()[
        np.searchsorted(ordered["w"].cumsum() / data["w"].sum(), [0.25, 0.75])
    ]
    change = results.predict(pd.DataFrame({"x": [low, high]})).diff().iloc[1].abs().max()
    held = cs.compare([results]).predict("COVA").loc[data.index].to_numpy()
    loss = np.average(-np.log(held[data.index, data["y"]]), weights=data["w"])
    right = np.average(held.argmax(axis=1) == data["y"], weights=data["w"])
    phrases = [f"to {high:.2f}", f"{100 * change:.1f} percentage", f"is {loss:.3f} nats", f"{right:.1%} of"]
    assert [
        phrase for phrase in [*phrases, f"for {shares.max():.1%}."] if phrase not in prose(document)
    ] == []


def one_cluster_below():
    """The last stage has the rows of a single cluster, while x has a clear effect at the first."""
    rng = np.random.default_rng(0)
    x, g = rng.normal(size=900), np.arange(900) % 12
    y = np.where(x + rng.logistic(size=900) > 0, 0, np.where(g == 0, rng.integers(1, 4, 900), 1))
    return pd.DataFrame({"y": y, "x": x, "g": g})


@pytest.mark.filterwarnings("ignore::covastats.errors.CovastatsWarning")
def test_a_missing_total_does_not_hide_clear_stages():
    results = cs.COVA.from_formula("y ~ x", one_cluster_below()).fit(groups="g")
    *stages, total = results.anova()["pvalue"]
    assert np.isnan(total)
    bound = np.nanmin(stages) * np.isfinite(stages).sum()
    assert significance.variable_pvalues(analysis_of(results))["x"] == pytest.approx(bound)
    text = prose(outline_of(results))
    assert "no clear evidence" not in text
    assert "had coefficients whose errors cannot be estimated" in text


@pytest.mark.parametrize(
    ("shape", "options", "test"),
    [({}, {"groups": "c"}, "(HTZ)"), ({"survey": cs.SurveyDesign(psu="c")}, {}, "adjusted Wald test")],
)
def test_finite_degrees_of_freedom_are_shown_and_named(shape, options, test):
    data = DATA.assign(c=np.arange(len(DATA)) % 20)
    results = cs.COVA.from_formula("vote ~ age", data, **shape).fit(**options)
    document = outline_of(results, appendix=True)
    shown = [
        float(block.rows[-1][block.header.index("Denominator df" if "χ²" in block.header else "df")])
        for block in document.blocks
        if isinstance(block, Table) and {"χ²", "Effect", "Odds ratio"} & set(block.header)
    ]
    df = results.tidy()["df"].iloc[-1]
    effect_df = results.get_margeff().summary_frame()["df"].iloc[-1]
    assert shown == pytest.approx([df, df, effect_df, df], abs=0.05)
    assert "Student's t" in prose(document) and test in prose(document)


@pytest.mark.filterwarnings("ignore::covastats.errors.CovastatsWarning")
def test_a_caption_explains_the_gaps_in_a_band():
    results = cs.COVA.from_formula("y ~ x", one_cluster_below()).fit(groups="g")
    captions = [getattr(block, "caption", "") for block in outline_of(results).blocks]
    assert any("gaps where one cluster" in caption for caption in captions)


def test_slopes_of_a_many_way_stage_follow_t():
    data = DATA.assign(c=np.arange(len(DATA)) % 6)
    results = cs.Softmax.from_formula("party ~ ideology", data, survey=cs.SurveyDesign(psu="c")).fit()
    (slope,) = coefficients._many_way_slopes(analysis_of(results))
    assert (slope.high - slope.estimate) * slope.z / slope.estimate == pytest.approx(2.570582)
