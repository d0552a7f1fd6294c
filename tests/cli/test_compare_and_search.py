"""``covastats compare`` and ``covastats search`` give what the library gives."""

import numpy as np
import pandas as pd
import pytest
from statsmodels.miscmodels.ordinal_model import OrderedModel

import covastats as cs
from support.commands import FIT, FORMULA, TREE, run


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


def test_compare_with_proportional_odds_and_boosting(data):
    order = ["car", "bus", "train", "bike"]
    ours = cs.COVA.from_formula(FORMULA, data.assign(mode=pd.Categorical(data["mode"], order, ordered=True)))
    expected = cs.compare([ours, OrderedModel], cv=2).table["log_loss"]
    flags = f"--model cova,ordered,boosting --order {','.join(order)} --cv 2 --table out.csv"
    assert "HistGradientBoostingClassifier" in run(f"compare trips.csv '{FORMULA}' {flags}").out
    np.testing.assert_allclose(pd.read_csv("out.csv")["log_loss"][:2], expected)
    run(
        f"compare trips.csv '{FORMULA}' --model cova,ordered --tree '(car,(bus,(train,bike)))' --cv 2 --table out.csv"
    )
    np.testing.assert_allclose(pd.read_csv("out.csv")["log_loss"], expected)
