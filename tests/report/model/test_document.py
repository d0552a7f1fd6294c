"""Reports of fitted models: what they say, for every kind of fit, in both formats."""

import warnings
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

import covastats as cs
from covastats.datasets import anes96, anes96_tree
from covastats.errors import SeparationWarning
from covastats.inference.fit import Options
from covastats.penalties.firth import Firth
from covastats.penalties.ridge import Ridge
from covastats.report import Bullets, Figure, Table, describe
from covastats.report.model import changes, coefficients, held_out, term_tests
from covastats.report.model.analysis import Analysis
from support.data import HOSTILE, dosed, simulate
from support.documents import DESKTOP, PHONE, assert_sound, outline_of, pdf_text, prose, visit

FORMULA = "party ~ ideology + age + education + income"
SMALL = "party ~ ideology + vote"
DATA, TREE = anes96(), anes96_tree()
PARTLY = DATA.assign(
    party=DATA.party.astype(str).mask((DATA.party <= "weak Democrat") & (DATA.age > 60), "Democrat")
)
SEPARATED = DATA.assign(flag=(DATA.party == "independent") & (DATA.age > 50))


def cova(formula=SMALL, data=DATA, **options):
    return cs.COVA.from_formula(formula, data, TREE, **options)


def on_dask():
    return cova(data=pytest.importorskip("dask.dataframe").from_pandas(DATA, npartitions=2)).fit()


FITS = {
    "shared": (lambda: cova(parallel=True).fit(), "share the slopes"),
    "stage formulas": (lambda: cova(stage_formulas={0: "age"}).fit(), "formula of their own"),
    "partly known": (lambda: cova(data=PARTLY).fit(), "cannot use partly known"),
    "OVA": (lambda: cs.OVA.from_formula(SMALL, DATA).fit(), "a chain in class order"),
    "Softmax": (lambda: cs.Softmax.from_formula(SMALL, DATA).fit(), "COVA on a chain"),
    "LCOVA": (lambda: cs.LCOVA.from_formula("party ~ ideology", DATA, TREE).fit(), "not valid for LCOVA"),
    "wide": (lambda: cs.LCOVA(*simulate(200, 3, 2), width=2).fit(strength=30), "heads moved"),
    "ridge": (lambda: cova().fit(l2=5), "not valid under a ridge"),
    "Firth": (lambda: cova("party ~ age + flag", SEPARATED).fit(), "Firth's estimates"),
    "infinite": (lambda: cova("party ~ age + flag", SEPARATED).fit(method="ml"), "infinite coefficients"),
    "aliased": (lambda: cova("party ~ age + twice", DATA.assign(twice=2 * DATA.age)).fit(), "aliasing"),
    "counts": (lambda: cova(freq_weights="tv_news").fit(), "frequency weights"),
    "survey": (lambda: cova(sampling_weights="education").fit(groups="age"), "cluster-robust"),
    "arrays": (lambda: cs.COVA(*simulate(300, 2, 3)).fit(), "built from arrays"),
    "intercept": (lambda: cova("party ~ 1").fit(), "no terms to test"),
    "Dask": (on_dask, "in a Dask collection"),
}


@pytest.fixture(scope="module")
def demo():
    results = cova(FORMULA).fit()
    return results, describe(results)


@pytest.mark.parametrize("kind", FITS)
def test_every_kind_of_fit_has_a_quiet_report(kind):
    build, phrase = FITS[kind]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        results = build()
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        document = (describe if kind in ("wide", "infinite", "aliased") else outline_of)(results)
    assert phrase in prose(document)
    assert " nan" not in prose(document)
    if results.l2:
        assert not any("p" in block.header for block in document.blocks if isinstance(block, Table))


def test_a_loaded_model_says_what_needs_rows(demo, tmp_path):
    demo[0].save(tmp_path / "model.json")
    text = prose(outline_of(cs.load(tmp_path / "model.json")))
    assert "Cross-validation needs the rows" in text and "these are Wald tests" in text
    assert "“ideology” multiplies the odds" in text


def test_work_beyond_the_budget_is_cut_and_said_to_be(monkeypatch):
    monkeypatch.setattr(held_out, "_BUDGET", 1e6)
    monkeypatch.setattr(term_tests, "_BUDGET", 1e6)
    text = prose(outline_of(cs.COVA(*simulate(8_000, 3, 4)).fit()))
    assert text.count("rows drawn at random from 8,000") == 2 and "these are Wald tests" in text


def test_the_findings_agree_with_predictions_and_compare(demo):
    results, document = demo
    low, high = (results.predict(DATA.assign(ideology=value)).mean() for value in (3, 6))
    rise = 100 * (high - low)["strong Republican"]
    assert f"“strong Republican” rises by {rise:.1f} percentage points" in prose(document)
    table = cs.compare([results, cs.Softmax.from_formula(FORMULA, DATA)]).table
    assert f"log-loss is {table.log_loss['COVA']:.3f} nats" in prose(document)
    assert f"worse than Softmax: its held-out log-loss is higher by {table.difference['COVA']:.4f}" in prose(
        document
    )


@pytest.mark.parametrize("width", [PHONE, DESKTOP])
def test_the_demo_page_is_sound(browser, demo, tmp_path, width):
    assert_sound(visit(browser, cs.write_report(demo[1], tmp_path / "demo.html"), width))


def test_a_phone_shows_the_whole_heading_of_a_table_that_scrolls(browser, demo, tmp_path):
    page = browser.new_page(viewport={"width": PHONE, "height": 800}, offline=True)
    page.goto(cs.write_report(demo[1], tmp_path / "demo.html").as_uri())
    edges = page.locator(".group span").evaluate_all("all => all.map(e => e.getBoundingClientRect().right)")
    assert max(edges) < PHONE


def test_the_demo_pdf_has_its_sections_and_numbers(demo, tmp_path):
    text = pdf_text(cs.write_report(demo[1], tmp_path / "demo.pdf"))
    assert "P(Democrat | partisan), against Republican" in text and f"numpy {np.__version__}" in text
    assert f"{demo[0].anova().statistic.max():.2f}" in text


def test_hostile_labels_appear_as_typed(browser, tmp_path):
    rng = np.random.default_rng(0)
    classes, levels, names = HOSTILE[:3], HOSTILE[3:7], ["<i>v</i>", "$9_b$"]
    data = pd.DataFrame(
        {"y": rng.choice(classes, 300), names[0]: rng.choice(levels, 300), names[1]: rng.normal(size=300)}
    )
    document = describe(cs.COVA.from_formula(f"y ~ `{names[0]}` + `{names[1]}`", data).fit())
    seen = visit(browser, cs.write_report(document, tmp_path / "a.html"))
    assert_sound(seen)
    for text in (
        seen.text,
        " ".join(seen.figure_text),
        pdf_text(cs.write_report(document, tmp_path / "a.pdf")),
    ):
        assert [label for label in (*classes, *levels, *names) if label not in text] == []


def test_tables_are_exported_unrounded(demo, tmp_path):
    results, document = demo
    cs.write_tables(document, tmp_path)
    cs.write_tables(document, tmp_path, format="tex")
    table = pd.read_csv(tmp_path / "table-04-coefficients.csv", converters={"estimate": float})
    assert table.estimate.tolist() == results.tidy().estimate.tolist()
    assert f"{table.estimate[0]:.17g}" in (tmp_path / "table-04-coefficients.tex").read_text()


def test_a_total_without_power_does_not_hide_clear_stages():
    rng = np.random.default_rng(0)
    x = rng.normal(size=1500)
    y = np.where(x + rng.logistic(size=1500) > 1, 0, rng.integers(1, 8, 1500))
    results = cs.COVA.from_formula("y ~ x", pd.DataFrame({"y": y, "x": x})).fit(groups=np.arange(1500) % 8)
    assert results.anova()["pvalue"].iloc[-1] > 0.01
    assert term_tests.section(Analysis.of(results))[1]["x"] < 1e-6


def test_no_figure_of_the_demo_needs_much_over_half_a_page(demo):
    figures = [block for block in demo[1].blocks if isinstance(block, Figure)]
    assert max(float(ElementTree.fromstring(each.svg).attrib["viewBox"].split()[3]) for each in figures) < 370


def test_text_classes_follow_the_tree_and_long_stage_names_stay_out_of_the_findings():
    names = {label: f"{label}, as told to the interviewer on the day" for label in TREE.leaves}
    data, tree = DATA.assign(party=DATA.party.astype(str).map(names)), cs.Tree.chain(names.values())
    document = outline_of(cs.COVA.from_formula("party ~ ideology", data, tree).fit())
    tables = [block for block in document.blocks if isinstance(block, Table) and block.header[0] == "Class"]
    assert [tuple(row[0] for row in table.rows) for table in tables] == [tree.leaves] * 2
    assert "most clearly at stage [" in prose(document) and "{" not in prose(document)


def findings(results):
    return next(block.items for block in outline_of(results).blocks if isinstance(block, Bullets))


@pytest.mark.parametrize(("n_classes", "terms"), [(2, "z + x + {}"), (3, "z + x * {}")])
def test_findings_owe_nothing_to_a_factors_order_reference_or_coding(n_classes, terms, monkeypatch):
    monkeypatch.setattr(changes, "_MOST_VARIABLES", 2)
    data = dosed(n_classes)
    shuffled = data.assign(
        dose=pd.Categorical(data["dose"], [f"d{level}" for level in (4, 7, 0, 2, 6, 1, 5, 3)])
    )
    results = cs.COVA.from_formula("y ~ " + terms.format("dose"), data).fit()
    expected = findings(results)
    for factor in ("dose", "C(dose, contr.sum)"):
        assert findings(cs.COVA.from_formula("y ~ " + terms.format(factor), shuffled).fit()) == expected
    commonest = data["dose"].value_counts().index[:6]
    means = pd.DataFrame([results.predict(data.assign(dose=level)).mean() for level in commonest])
    (headline,) = [item for item in expected if item.startswith("“dose” has the largest effect")]
    assert f"by {100 * (means.max() - means.min()).max():.1f} percentage points" in headline


def test_under_a_ridge_the_findings_do_depend_on_the_reference():
    data = dosed(2)
    backwards = data.assign(dose=pd.Categorical(data["dose"], sorted(set(data["dose"]), reverse=True)))
    one, other = (findings(cs.COVA.from_formula("y ~ dose", rows).fit(l2=50)) for rows in (data, backwards))
    assert one != other


def test_a_new_penalty_is_named_and_described_by_its_own_class(monkeypatch):
    class Shrinkage(Ridge):
        name, label, description = "shrinkage", "Shrunk", "a gentle shrinkage"

        def notes(self, *, is_sandwich):
            return ["Estimates are gently shrunk."]

    class Jeffreys(Firth):
        label = "Jeffreys"

    monkeypatch.setattr(Options, "penalty", lambda _, columns: Shrinkage.on(columns, 2.0, standardize=True))
    results = cova().fit()
    document = outline_of(results)
    stages = next(block for block in document.blocks if isinstance(block, Table))
    assert {row[-1] for row in stages.rows} == {"Shrunk"}
    assert "gently shrunk" in prose(document) and "ridge" not in prose(document).lower()
    assert "rows; a gentle shrinkage;" in str(results.summary())

    monkeypatch.setattr(Options, "penalty", lambda _, columns: Jeffreys(only_if_separated=True))
    with pytest.warns(SeparationWarning):
        results = cova("party ~ age + flag", SEPARATED).fit()
    assert "had separated rows, and so Jeffreys's estimates" in prose(outline_of(results))


@pytest.mark.parametrize("n_classes", [2, 3])
def test_the_clearest_slope_owes_nothing_to_the_reference_class(n_classes):
    data, texts = dosed(n_classes), set()
    for first in reversed(range(n_classes)):
        order = np.roll(range(n_classes), -first)
        results = cs.Softmax.from_formula("y ~ x", data.assign(y=pd.Categorical(data["y"], order))).fit()
        texts |= set(coefficients.slope_findings(Analysis.of(results)))
    (text,) = texts
    assert f"“{n_classes - 1} vs 0” by {np.exp(abs(results.params.loc['x'].iloc[-1])):.2f} " in text


def test_the_clearest_slope_between_two_other_classes_has_statsmodels_interval():
    data = dosed(3)
    results = cs.Softmax.from_formula("y ~ x", data.assign(y=pd.Categorical(data["y"], [1, 0, 2]))).fit()
    low, high = np.exp(smf.mnlogit("y ~ x", data).fit(disp=0).conf_int().iloc[-1])
    (text,) = coefficients.slope_findings(Analysis.of(results))
    assert f"(95% interval {low:.2f} to {high:.2f})" in text


def test_a_small_coefficient_and_its_odds_ratio_keep_their_digits():
    results = cs.COVA.from_formula("y ~ x + z", dosed(2).assign(x=lambda rows: 1e4 * rows["x"])).fit()
    (table,) = [block for block in outline_of(results).blocks if "Odds ratio" in getattr(block, "header", ())]
    cells = [float(cell.replace("−", "-")) for cell in table.rows[1][1:6]]
    own = results.tidy().iloc[1]
    np.testing.assert_allclose(
        cells[:4], list(own[["estimate", "std_err", "conf_low", "conf_high"]]), rtol=5e-3
    )
    assert cells[4] - 1 == pytest.approx(own["estimate"], rel=0.05)


def test_a_weighted_report_weighs_shares_quartiles_effects_and_held_out_figures():
    data = dosed(3).assign(w=lambda rows: np.exp(rows["x"]))
    results = cs.COVA.from_formula("y ~ x", data, sampling_weights="w").fit()
    document = outline_of(results)
    shares = data.groupby("y")["w"].sum() / data["w"].sum()
    (table,) = [block for block in document.blocks if "Weighted share" in getattr(block, "header", ())]
    assert [row[-1] for row in table.rows] == [f"{share:.1%}" for share in shares]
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
