"""``decide``, against a walk down the tree."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

import covastats as cs
from covastats.errors import CovastatsError, DataError, TreeError

TREE = cs.Tree.parse("(walk,((bus,train)public,car)ride)any")
BELOW = {"any": ["bus", "car", "train", "walk"], "ride": ["bus", "car", "train"], "public": ["bus", "train"]}


def table(n=200):
    return pd.DataFrame(np.random.default_rng(0).dirichlet([0.3] * 4, n), np.arange(n)[::-1], BELOW["any"])


@pytest.mark.parametrize("confidence", [0.51, 0.9, 1.0 - 1e-9])
def test_it_is_the_deepest_node_that_is_so_sure(confidence):
    q = table()
    nodes = q.assign(**{name: q[classes].sum(axis=1) for name, classes in BELOW.items()})
    depths = pd.Series({"any": 0, "walk": 1, "ride": 1, "car": 2, "public": 2, "bus": 3, "train": 3})
    expected = ((nodes >= confidence) * (depths + 1)).idxmax(axis=1)
    found = cs.decide(q, TREE, confidence)
    assert found.index.equals(q.index)
    assert found["label"].tolist() == expected.tolist()
    assert found["depth"].tolist() == depths[expected].tolist()
    np.testing.assert_allclose(found["prob"], [nodes.loc[cell] for cell in expected.items()])
    np.testing.assert_allclose(found[["P(ride)", "P(public)"]], nodes[["ride", "public"]])


def test_of_several_sure_nodes_the_most_specific_and_then_the_most_probable_is_taken():
    q = table()
    assert cs.decide(q, TREE, 0)["label"].tolist() == q.idxmax(axis=1).tolist()
    rows = [[0.35, 0.0, 0.05, 0.6], [0.2, 0.25, 0.2, 0.35], [0.2, 0.28, 0.24, 0.28]]
    assert cs.decide(rows, TREE, 0.3)["label"].tolist() == ["walk", "walk", "public"]


def test_every_kind_of_table_gives_the_same():
    q = table().reset_index(drop=True)
    expected, turned = cs.decide(q, TREE), q.iloc[:, ::-1]
    for found in (
        cs.decide(turned, TREE),
        cs.decide(q.to_numpy(), TREE),
        cs.decide(turned.to_numpy(), TREE, classes=turned.columns),
        cs.decide(pl.DataFrame(turned.to_dict("list")), TREE),
        cs.decide(np.log(q), TREE, log=True),
    ):
        pd.testing.assert_frame_equal(found, expected)
    assert cs.decide(q.iloc[:0], TREE).shape == (0, 5)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_rounding_hides_no_sure_node_and_unnamed_ones_show_their_classes(dtype):
    q = np.array([[0.1, 0.6, 0.3], [0.9, 0.05, 0.05], [0.4, 0.3, 0.3], [0, 0, 1]], dtype=dtype)
    assert cs.decide(q, (0, (1, 2)))["label"].tolist() == ["{1, 2}", 0, "{0, 1, 2}", 2]
    assert cs.decide(q, (0, (1, 2)), 1)["depth"].tolist() == [0, 0, 0, 2]


def test_a_missing_row_stays_missing():
    q = table(3).set_axis([7, 7, 8])
    q.iloc[1, 2] = np.nan
    found = cs.decide(q, TREE)
    assert found.iloc[1].isna().all()
    assert found.iloc[[0, 2]].notna().all(axis=None)


def test_bad_input_is_refused():
    for confidence in (90, -0.1, np.nan, "high", True):
        with pytest.raises(CovastatsError, match="from 0 to 1"):
            cs.decide(table(), TREE, confidence)
    with pytest.raises(DataError, match="must sum to 1"):
        cs.decide(table() * 2, TREE)
    with pytest.raises(TreeError, match="tram"):
        cs.decide(table().rename(columns={"bus": "tram"}), TREE)
