"""``covastats fit`` gives what the library gives."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

import covastats as cs
from covastats.sample import sample
from support.commands import CLASSES, FIT, FORMULA, TREE, refusal, run
from support.fits import Inflated


def assert_written(path, expected):
    written = pd.read_csv(path)
    assert list(written.columns) == list(expected.columns)
    numbers = expected.select_dtypes("number").columns
    np.testing.assert_allclose(written[numbers], expected[numbers].astype(float), rtol=1e-12)


@pytest.mark.parametrize(
    ("flags", "kind", "building", "fitting"),
    [
        ("", "COVA", {}, {}),
        ("--model ova", "OVA", {}, {}),
        ("--model Softmax --cov-type hc0", "Softmax", {}, {"cov_type": "HC0"}),
        (f"--tree '{TREE}'", "COVA", {"tree": TREE}, {}),
        ("--tree columns:kind", "COVA", {"tree": TREE}, {}),
        ("--tree balanced", "COVA", {"tree": cs.Tree.balanced(CLASSES)}, {}),
        ("--freq-weights n --groups home", "COVA", {"freq_weights": "n"}, {"groups": "home"}),
        ("--sampling-weights w", "COVA", {"sampling_weights": "w"}, {}),
        ("--method firth", "COVA", {}, {"method": "firth"}),
        ("--l2 3 --no-standardize", "COVA", {}, {"l2": 3, "standardize": False}),
        ("--l2 cv", "COVA", {}, {"l2": "cv"}),
        ("--parallel", "COVA", {"parallel": True}, {}),
        ("--parallel-terms town", "COVA", {"parallel": ["town"]}, {}),
        (
            f"--tree '{TREE}' --stage-formula 'public ~ age' --stage-formula '1 ~ 1'",
            "COVA",
            {"tree": TREE, "stage_formulas": {"public": "age", 1: "1"}},
            {},
        ),
        (
            "--model lcova --strength 1=5 --strength inf",
            "LCOVA",
            {},
            {"strength": {0: np.inf, 1: 5, 2: np.inf}},
        ),
        ("--model lcova --width 2 --strength 30 --seed 4", "LCOVA", {"width": 2}, {"strength": 30, "rng": 4}),
    ],
)
def test_flags_reach_the_model(data, flags, kind, building, fitting):
    expected = getattr(cs, kind).from_formula(FORMULA, data, **building).fit(**fitting)
    outcome = run(f"{FIT} {flags} --table out.csv")
    assert outcome.out == f"{expected.summary()}\n"
    assert outcome.err == "covastats: Wrote out.csv.\n"
    assert_written("out.csv", expected.tidy())


def test_a_new_kind_of_covariance_has_its_flag_and_its_name_in_the_report(data, monkeypatch):
    monkeypatch.setitem(sample.COV_TYPES, "inflated", Inflated)
    assert "inflated" in run(f"{FIT} --cov-type INFLATED --table out.csv --report out.html").out
    robust = cs.COVA.from_formula(FORMULA, data).fit(cov_type="HC0").tidy()
    np.testing.assert_allclose(pd.read_csv("out.csv")["std_err"], 2 * robust["std_err"])
    assert "Standard errors are robust (the inflated sandwich)." in Path("out.html").read_text("utf-8")


def test_the_first_stage_in_a_given_order_is_statsmodels_logit(data):
    run(f"{FIT} --order train,car,bus,bike --table out.tsv")
    logit = smf.logit("first ~ cost + town", data.assign(first=(data["mode"] == "train") * 1)).fit(disp=0)
    stage = pd.read_csv("out.tsv", sep="\t").head(4).set_index("term")
    np.testing.assert_allclose(stage["estimate"], logit.params[stage.index], rtol=1e-7)
    np.testing.assert_allclose(stage["std_err"], logit.bse[stage.index], rtol=1e-7)


def test_tests_effects_and_odds_ratios(data):
    expected = cs.COVA.from_formula(FORMULA, data).fit()
    flags = (
        "--alpha 0.1 --odds-ratios --parallel-test --table c.csv --anova-table a.csv --effects-table e.csv"
    )
    printed = run(f"{FIT} {flags}").out
    assert_written("c.csv", expected.tidy(0.1, odds_ratios=True))
    assert_written("a.csv", expected.anova())
    assert_written("e.csv", expected.get_margeff().summary_frame(0.1))
    assert "odds ratio" in printed
    assert f"{expected.parallel_test()['statistic']:#.4g}" in printed.partition("Test of shared slopes")[2]
    assert printed.endswith(run(f"{FIT} --effects --alpha 0.1").out.partition("Effects on")[2])
    assert "Type II tests" in run(f"{FIT} --anova").out


def test_trees_from_files():
    Path("tree.nwk").write_text(f"\ufeff{TREE};\r\n", "utf-8")
    Path("ranks.csv").write_text("kind;mode\nprivate;bike\nprivate;car\npublic;bus\npublic;train\n")
    assert run(f"{FIT} --tree tree.nwk").out == run(f"{FIT} --tree ranks.csv").out
    assert run(f"{FIT} --tree tree.nwk").out == run(f"{FIT} --tree '{TREE}'").out


def test_a_searched_tree_is_declared(data):
    expected = cs.search_tree(cs.COVA.from_formula(FORMULA, data)).fit()
    assert run(f"{FIT} --tree search").out == f"{expected.summary()}\n"


def test_a_dot_leaves_out_weights_clusters_ranks_and_what_is_subtracted(data):
    data.assign(id=data["id"].replace("0007", "lost")).to_csv("trips.csv", index=False)
    flags = "--tree columns:kind --groups home --freq-weights n --sampling-weights w"
    run(f"fit trips.csv 'mode ~ . - id' {flags} --table out.csv")
    terms = set(pd.read_csv("out.csv")["term"])
    assert terms == {"Intercept", "cost", "age", "town[T.York]", "town[T.Zürich]"}


@pytest.mark.parametrize("formula", ["mode ~ . - idd", "mode ~ cost + age - idd"])
def test_a_misspelt_subtraction_is_refused(formula):
    line = refusal(f"fit trips.csv '{formula}'")
    assert "no column 'idd'" in line
    assert "Did you mean 'id'?" in line


def test_a_column_that_one_formula_subtracts_is_a_number_to_another(data):
    data[["mode", "cost", "w"]].to_csv("trips.csv", index=False)
    run("compare trips.csv 'mode ~ . - w' 'mode ~ .' --model cova --table dots.csv")
    run("compare trips.csv 'mode ~ cost' 'mode ~ cost + w' --model cova --table names.csv")
    assert pd.read_csv("dots.csv")["log_loss"].equals(pd.read_csv("names.csv")["log_loss"])


def test_the_columns_of_a_dot_are_judged_like_named_ones(data):
    data.loc[5, "town"] = "york"
    data[["mode", "town"]].to_csv("trips.csv", index=False)
    assert "--text town" in refusal("fit trips.csv 'mode ~ .'")


def test_clusters_that_are_also_a_predictor_stay_a_number():
    run("fit trips.csv 'mode ~ age' --groups age --table out.csv")
    assert set(pd.read_csv("out.csv")["term"]) == {"Intercept", "age"}


def test_a_class_named_na_is_kept_when_the_tree_has_it(data):
    data.replace("bike", "NA").to_csv("trips.csv", index=False)
    run(f"{FIT} --tree '(NA,(bus,car,train))' --save kept.json")
    run(f"{FIT} --save dropped.json")
    assert cs.load("kept.json").n_dropped == 0
    assert cs.load("dropped.json").n_dropped == (data["mode"] == "bike").sum()


def test_untidy_files_give_the_same_fit(data):
    clean = run(FIT).out
    text = data.to_csv(index=False, sep=";", decimal=",")
    Path("untidy.csv").write_text(f"Travel survey\n\n{text}\n", "utf-16")
    data.to_excel("trips.xlsx", index=False)
    outcome = run(f"fit untidy.csv '{FORMULA}'")
    assert outcome.out == clean == run(f"fit trips.xlsx '{FORMULA}'").out
    assert outcome.err.startswith("covastats: note: The header is row 3")


@pytest.mark.parametrize(
    ("cell", "way_out"),
    [("no answer", "--missing 'no answer'"), ("--", "--missing=--"), ("?", "--skip-rows 7")],
)
def test_the_flag_that_a_message_offers_works_as_typed(data, cell, way_out):
    data.astype({"cost": object}).replace({"cost": {data["cost"][5]: cell}}).to_csv("trips.csv", index=False)
    assert way_out in refusal(FIT)
    run(f"{FIT} {way_out} --save model.json")
    assert cs.load("model.json").nobs == len(data) - 1


def test_a_folder_of_parquet_files_gives_the_same_fit(data):
    Path("parts").mkdir()
    for number, part in enumerate((data[:100], data[100:])):
        part.drop(columns=["id", "n", "w"]).to_parquet(f"parts/{number}.parquet")
    run("fit parts 'mode ~ . - age' --tree columns:kind --groups home --table out.csv")
    expected = cs.COVA.from_formula(FORMULA, data, TREE).fit(groups="home").tidy()
    columns = ["estimate", "std_err"]
    np.testing.assert_allclose(pd.read_csv("out.csv")[columns], expected[columns], rtol=1e-7)
    assert "--decimal applies to a single file" in refusal(f"fit parts '{FORMULA}' --decimal ,")
    assert "is a folder" in refusal(f"compare parts '{FORMULA}'")


def test_separation_is_a_plain_warning(data):
    data.assign(cost=(data["mode"] == "bike") * 1).to_csv("trips.csv", index=False)
    lines = run("fit trips.csv 'mode ~ cost'").err.splitlines()
    assert any("Firth" in line for line in lines)
    assert all(line.startswith("covastats: warning: ") for line in lines)


def test_demo():
    outcome = run("demo")
    assert "strong Democrat" in outcome.out
    assert "National Election Study" in Path("covastats-demo.html").read_text("utf-8")
