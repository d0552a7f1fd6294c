"""Reports of fitted models: what they say, for every kind of fit, in both formats."""

import warnings
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest

import covastats as cs
from covastats.datasets import anes96, anes96_tree
from covastats.errors import SeparationWarning
from covastats.inference.fit import Options
from covastats.penalties.firth import Firth
from covastats.penalties.ridge import Ridge
from covastats.report import Figure, Table, describe
from covastats.report.model import held_out, term_tests
from support.data import HOSTILE, simulate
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


@pytest.mark.parametrize("width", [PHONE, DESKTOP])
def test_the_demo_page_is_sound(browser, demo, tmp_path, width):
    assert_sound(visit(browser, cs.write_report(demo[1], tmp_path / "demo.html"), width))


def test_a_phone_shows_the_whole_heading_of_a_table_that_scrolls(browser, demo, tmp_path):
    page = browser.new_page(viewport={"width": PHONE, "height": 800}, offline=True)
    page.goto(cs.write_report(demo[1], tmp_path / "demo.html").as_uri())
    edges = page.locator(".heading span").evaluate_all("all => all.map(e => e.getBoundingClientRect().right)")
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


def test_no_figure_of_the_demo_needs_much_over_half_a_page(demo):
    figures = [block for block in demo[1].blocks if isinstance(block, Figure)]
    assert max(float(ElementTree.fromstring(each.svg).attrib["viewBox"].split()[3]) for each in figures) < 370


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
