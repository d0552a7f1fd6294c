"""``predict``, ``compare``, ``search`` and ``audit`` give what the library gives."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import covastats as cs
from support.commands import CLASSES, FIT, FORMULA, TREE, refusal, run


def test_predict_keeps_ids_and_incomplete_rows(fitted):
    Path("new.csv").write_text("town;id;cost\nYork;007;1,5\nYork;008;\nYork;009;-2\n")
    expected = fitted.get_prediction(pd.DataFrame({"town": "York", "cost": [1.5, np.nan, -2]}))
    outcome = run("predict model.json new.csv --id id --errors --alpha 0.2")
    table = outcome.table
    assert [line[:4] for line in outcome.out.splitlines()] == ["id,b", "007,", "008,", "009,"]
    assert "no prediction: 1." in outcome.err
    np.testing.assert_allclose(table[CLASSES], expected.prob, rtol=1e-12)
    np.testing.assert_allclose(table["bus_std_err"], expected.se["bus"], rtol=1e-12)
    np.testing.assert_allclose(table["car_conf_low"], expected.conf_int(0.2)["conf_low"]["car"], rtol=1e-12)
    assert table["predicted"].dropna().tolist() == expected.prob.dropna().idxmax(axis="columns").tolist()


def test_predict_names_an_unseen_level_and_its_row(fitted):
    Path("new.csv").write_text("town,cost\nYork,1\nOslo,2\n")
    assert "'Oslo' in row 3" in refusal("predict model.json new.csv")


def test_predict_reads_a_factor_of_digits_as_the_model_did(data):
    data.assign(town=data["town"].map({"Québec": "01", "York": "1", "Zürich": "x"})).to_csv("trips.csv")
    run(f"{FIT} --text town --save model.json")
    Path("new.csv").write_text("town,cost\n01,0\n1,0\n")
    expected = cs.load("model.json").predict(pd.DataFrame({"town": ["01", "1"], "cost": 0}))
    np.testing.assert_allclose(run("predict model.json new.csv").table[CLASSES], expected, rtol=1e-12)


def test_predict_with_no_predictors_and_awkward_labels(data):
    data.replace({"bike": "row", "bus": "=1+1"}).to_csv("trips.csv", index=False)
    run("fit trips.csv 'mode ~ 1' --save model.json")
    table = run("predict model.json trips.csv").table
    assert list(table.columns) == ["row_", "'=1+1", "car", "row", "train", "predicted"]
    assert table["row_"].tolist() == list(range(2, len(data) + 2))
    np.testing.assert_allclose(table["car"], (data["mode"] == "car").mean())


def test_predict_and_audit_stream_a_folder(data, fitted):
    Path("parts").mkdir()
    data[:100].to_parquet("parts/0.parquet")
    data[100:].to_parquet("parts/1.parquet")
    assert run("predict model.json parts --output out.tsv").out == ""
    table = pd.read_csv("out.tsv", sep="\t")
    assert table["row"].tolist() == list(range(1, len(data) + 1))
    np.testing.assert_allclose(table[CLASSES], fitted.predict(), rtol=1e-12)
    assert (
        run("audit parts mode --model model.json").out == run("audit trips.csv mode --model model.json").out
    )


def test_audit_of_a_model_or_of_its_predictions_is_its_log_likelihood(fitted):
    run("predict model.json trips.csv --id mode --errors --prefix p_ --output scores.csv")
    for source in ("trips.csv mode --model model.json", f"scores.csv mode --prefix p_ --tree '{TREE}'"):
        run(f"audit {source} --table out.csv")
        stages = pd.read_csv("out.csv", index_col="stage")
        expected = -fitted.stage_table()["llf"] / fitted.nobs
        pd.testing.assert_series_equal(
            stages["contribution"], expected, check_names=False, check_index_type=False
        )


def test_audit_with_a_baseline_weights_and_a_class_that_is_never_seen(data, fitted):
    q = fitted.predict()
    flat = q * 0 + 0.25
    rows = pd.concat([data, np.log(q).add_prefix("p_"), np.log(flat).add_prefix("p_flat_")], axis="columns")
    rows.assign(mode=rows["mode"].replace("train", "")).to_csv("scores.csv", index=False)
    kept = data[data["mode"] != "train"]
    expected = cs.audit(
        kept["mode"],
        q.loc[kept.index],
        baseline=flat.loc[kept.index],
        freq_weights=kept["n"],
        groups=kept["home"],
    )
    outcome = run(
        "audit scores.csv mode --prefix p_ --baseline-prefix p_flat_ --log --freq-weights n --groups home"
    )
    assert outcome.out == f"{expected.summary()}\n"
    assert f"Left out {len(data) - len(kept)} of {len(data)} rows" in outcome.err


def test_rounded_probabilities_are_normalised_only_on_request(data, fitted):
    q = fitted.predict().round(2)
    q.assign(mode=data["mode"]).to_csv("scores.csv", index=False)
    assert "--normalize" in refusal("audit scores.csv mode")
    expected = cs.audit(data["mode"], q.div(q.sum(axis="columns"), axis="index"))
    assert run("audit scores.csv mode --normalize").out == f"{expected.summary()}\n"
    assert "no column 'bike'" in refusal("audit trips.csv mode")


def test_compare_crosses_models_with_trees(data):
    models = {
        "cova, chain": cs.COVA.from_formula(FORMULA, data).fit(l2=20),
        "cova, columns:kind": cs.COVA.from_formula(FORMULA, data, TREE).fit(l2=20),
        "softmax": cs.Softmax.from_formula(FORMULA, data).fit(l2=20),
    }
    expected = cs.compare(models, cv=3, groups="home", rng=5)
    flags = "--model cova,softmax --tree chain --tree columns:kind --l2 20 --cv 3 --groups home --seed 5"
    assert run(f"compare trips.csv '{FORMULA}' {flags} --table out.csv").out == f"{expected.summary()}\n"
    np.testing.assert_allclose(pd.read_csv("out.csv", index_col="model"), expected.table, rtol=1e-9)


def test_compare_formulas():
    printed = run("compare trips.csv 'mode ~ age' 'mode ~ cost' --model ova").out
    assert "Lowest: ova, mode ~ cost" in printed


def test_search_saves_a_tree_that_fit_reads(data):
    model = cs.COVA.from_formula(FORMULA, data)
    expected = cs.search_tree(model, "bic", together=[["bike", "bus"]], top=2, bootstrap=3, rng=1)
    flags = "--criterion bic --together bike,bus --top 2 --bootstrap 3 --seed 1"
    outcome = run(
        f"search trips.csv '{FORMULA}' {flags} --save-tree best.nwk --save best.json --table out.csv"
    )
    assert outcome.out == f"{expected.summary()}\n"
    assert pd.read_csv("out.csv")["rank"].tolist() == [1, 2]
    run(f"{FIT} --tree best.nwk --save again.json")
    assert cs.load("again.json").bic == cs.load("best.json").bic == pytest.approx(expected.score)
