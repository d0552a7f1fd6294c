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


def findings(results, **options):
    return next(block.items for block in outline_of(results, **options).blocks if isinstance(block, Bullets))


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
    size = f"by {100 * (means.max() - means.min()).max():.1f} percentage points"
    assert ("It depends on “x”" if "*" in terms else size) in headline


def test_under_a_ridge_the_findings_do_depend_on_the_reference():
    data = dosed(2)
    backwards = data.assign(dose=pd.Categorical(data["dose"], sorted(set(data["dose"]), reverse=True)))
    one, other = (findings(cs.COVA.from_formula("y ~ dose", rows).fit(l2=50)) for rows in (data, backwards))
    assert one != other


def test_a_weighted_report_weighs_deciles_effects_and_held_out_figures():
    data = dosed(3).assign(w=lambda rows: np.exp(rows["x"]))
    results = cs.COVA.from_formula("y ~ x", data, sampling_weights="w").fit()
    document = outline_of(results)
    shares = data.groupby("y")["w"].sum() / data["w"].sum()
    ordered = data.sort_values("x")
    low, high = ordered["x"].to_numpy()[np.searchsorted(ordered["w"].cumsum() / data["w"].sum(), [0.1, 0.9])]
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


def shaped(logit):
    rng = np.random.default_rng(1)
    data = pd.DataFrame({"x": rng.integers(-3, 4, 1500), "z": rng.normal(size=1500)})
    data = data.assign(
        g=rng.choice(["f", "m"], 1500), rare=rng.geometric(0.5, 1500) * (rng.random(1500) < 0.06)
    )
    is_first = data.eval(logit) + 0.3 * data["z"] + rng.logistic(size=1500) > 0
    return data.assign(y=np.where(is_first, "a", rng.choice(["b", "c"], 1500)))


def points(results, data, start, stop):
    low, high = (results.predict(data.assign(x=x))["a"].mean() for x in (start, stop))
    return f"{'rises' if high > low else 'falls'} by {100 * abs(high - low):.1f} "


@pytest.mark.parametrize("exposure", [None, "x"])
def test_a_curve_is_ranked_by_its_range_and_its_turn_is_named(exposure):
    data = shaped("0.3 * x**2 - 1")
    results = cs.COVA.from_formula("y ~ z + x + I(x**2)", data).fit()
    first = findings(results, exposure=exposure)[0]
    assert first.startswith("“x” has the largest") or exposure
    assert "“a” is lowest where “x” is near 0." in first
    assert points(results, data, -3, 0) in first and points(results, data, 0, 3) in first


@pytest.mark.parametrize("exposure", [None, "x"])
def test_opposite_slopes_are_given_for_each_subgroup(exposure):
    data = shaped("x * ((g == 'f') - 0.5)")
    results = cs.COVA.from_formula("y ~ z + x * g", data).fit()
    (text,) = [item for item in findings(results, exposure=exposure) if "depends on “g”" in item]
    assert all(points(results, data.assign(g=level), -3, 3) in text for level in "fm")


def test_straight_lines_have_no_turn_and_an_idle_interaction_no_mention():
    text = " ".join(findings(cs.COVA.from_formula("y ~ z + x * g + I(x**2)", shaped("0.5 * x")).fit()))
    assert "As it goes from −3 to 3" in text and "near" not in text and "depends" not in text


def test_a_number_that_is_mostly_zero_takes_a_typical_step():
    data = shaped("0.4 * x + 0.6 * rare")
    first, *others = findings(cs.COVA.from_formula("y ~ x + rare", data).fit())
    step = data["rare"][data["rare"] > 0].quantile(0.5, "lower")
    assert first.startswith("“x” has the largest") and f"“rare” goes from 0 to {step}," in others[0]


def test_the_turn_of_a_stage_is_named_though_no_class_shows_it_most():
    results = cs.COVA.from_formula("party ~ ideology + np.abs(ideology - 4)", DATA, TREE).fit()
    assert "“partisan” rather than “nonpartisan” is lowest where “ideology” is near 4" in findings(results)[1]


def test_values_that_are_not_valid_in_every_row_leave_a_reason():
    data = shaped("x").assign(top=lambda rows: rows["z"] + np.exp(rows["x"]))
    assert "which fails here" in prose(outline_of(cs.COVA.from_formula("y ~ np.log(top - z)", data).fit()))


def test_notes_name_terms_in_words():
    text = prose(outline_of(cs.COVA.from_formula("y ~ g", shaped("x"), parallel=True).fit()))
    assert "share the slopes of “g: m”" in text and "[T." not in text
