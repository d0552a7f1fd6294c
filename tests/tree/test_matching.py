"""A tree's underscores match the data's spaces, wherever a tree is given."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import LogisticRegression

import covastats as cs
from covastats.errors import DataError, TreeError
from covastats.sklearn import COVAClassifier, LCOVAClassifier
from support.commands import run

NEWICK = "(redder:1,(red_fox:1,'grey\n wolf':NA)wild_dogs:1)100;"
TREE = cs.Tree(("redder", {"wild dogs": ("red fox", "grey wolf")}))
X = np.random.default_rng(0).normal(size=(120, 1))
DATA = pd.DataFrame({"y": ["redder", "red fox", "grey wolf"] * 40, "x": X[:, 0]})
PARTLY_KNOWN = DATA.assign(y=["redder", "red fox", "grey wolf", "wild dogs"] * 30)


@pytest.mark.parametrize("model", [cs.COVA, cs.LCOVA])
def test_classes_and_nodes_take_the_spelling_of_the_data(model, tmp_path):
    model.from_formula("y ~ x", PARTLY_KNOWN, NEWICK).fit().save(tmp_path / "model.json")
    assert cs.load(tmp_path / "model.json").tree == TREE


def test_spaces_in_a_tree_match_underscores_in_the_data():
    assert cs.Tree.parse("('red fox',b)").match(["b", "red_fox"]).leaves == ("red_fox", "b")


def test_a_stage_is_still_found_as_the_tree_spelled_it():
    model = cs.COVA.from_formula("y ~ x", PARTLY_KNOWN, NEWICK, stage_formulas={"wild_dogs": "1"})
    assert model.fit().stage_table()["n_params"].tolist() == [2, 1]


def test_both_spellings_are_two_classes_if_both_sides_have_them():
    tree = cs.Tree.parse("(red_fox,('red fox',b))")
    assert tree.match(["b", "red fox", "red_fox"]) == tree


@pytest.mark.parametrize(
    ("text", "labels"),
    [
        ("(red_fox,b)", ["red fox", "red_fox", "b"]),
        ("(a_b_c,b)", ["a b_c", "a_b c", "b"]),
        ("(a_b_c,'a b_c')", ["a b c", "b"]),
    ],
)
def test_a_clash_is_an_error(text, labels):
    with pytest.raises(TreeError, match="underscore may stand for a space"):
        cs.Tree.parse(text).match(labels)


def test_a_label_that_was_taken_for_support_says_how_to_keep_it():
    y = [1, 2, 3, 23] * 30
    with pytest.raises(TreeError, match=r"\(a,b\)'23'"):
        cs.COVA(y, X, "(1,(2,3)23)")
    assert cs.COVA(y, X, "(1,(2,3)'23')").classes == (1, 2, 3)


def test_audits_and_comparisons():
    results = cs.COVA.from_formula("y ~ x", PARTLY_KNOWN, TREE).fit()
    q = results.predict(DATA)
    for table in (q, q.to_numpy()):
        assert_allclose(cs.audit(PARTLY_KNOWN["y"], table, NEWICK).total, -results.llf / 120)
    assert cs.compare([results], tree=NEWICK, cv=2).tree == TREE


def test_bare_columns_are_sorted_as_the_data_spells_them():
    q = [[0.7, 0.2, 0.1]] * 2
    assert_allclose(cs.audit(["a b", "a1"], q, "(a1,(a_b,z))").total, -np.log([0.7, 0.2]).mean())
    with pytest.raises(DataError, match="classes that y lacks"):
        cs.audit(["a c", "z"], q, "(a_b,(a_c,z))")


@pytest.mark.parametrize(
    "classifier",
    [COVAClassifier(), COVAClassifier(LogisticRegression()), LCOVAClassifier(basis="linear", strength=1.0)],
)
def test_classifiers(classifier):
    found, expected = (
        classifier.set_params(tree=tree).fit(X, DATA["y"]).predict_proba(X) for tree in (NEWICK, TREE)
    )
    assert_allclose(found, expected)


def test_codes_are_refused_if_spaces_would_sort_the_classes_otherwise():
    with pytest.raises(TreeError, match="with underscores"):
        COVAClassifier(tree="(a1,(a_b,z))").fit(X, [0, 1, 2] * 40)


def test_command_line(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    results = cs.COVA.from_formula("y ~ x", PARTLY_KNOWN, TREE).fit()
    PARTLY_KNOWN.join(results.predict(DATA).add_prefix("p_")).to_csv("rows.csv", index=False)
    (tmp_path / "tree.nwk").write_text(NEWICK, "utf-8-sig")
    for tree in ("tree.nwk", f'"{NEWICK}"'):
        run(f'fit rows.csv "y ~ x" --tree {tree} --save model.json')
        assert cs.load("model.json").tree == TREE
        assert f"{-results.llf / 120:.3f}"[:-1] in run(f"audit rows.csv y --prefix p_ --tree {tree}").out
