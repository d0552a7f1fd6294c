"""The files, columns and trees that a command's arguments name."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import covastats as cs
from support.commands import FIT, FORMULA, TREE, refusal, run


def test_trees_from_files():
    Path("tree.nwk").write_text(f"\ufeff{TREE};\r\n", "utf-8")
    Path("ranks.csv").write_text("kind;mode\nprivate;bike\nprivate;car\npublic;bus\npublic;train\n")
    assert run(f"{FIT} --tree tree.nwk").out == run(f"{FIT} --tree ranks.csv").out
    assert run(f"{FIT} --tree tree.nwk").out == run(f"{FIT} --tree '{TREE}'").out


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
