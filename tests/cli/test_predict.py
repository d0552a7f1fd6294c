"""``covastats predict`` gives what the library gives."""

from pathlib import Path

import numpy as np
import pandas as pd

import covastats as cs
from support.commands import CLASSES, FIT, refusal, run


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
