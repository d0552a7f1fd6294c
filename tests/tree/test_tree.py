"""Building a tree, finding its stages, and matching its classes to the data's."""

import copy
import pickle

import numpy as np
import pandas as pd
import pytest

from covastats import Tree
from covastats.errors import TooLargeError, TreeError
from covastats.limits import MAX_CLASSES

WORK = Tree(("not.work", {"working": ("parttime", "fulltime")}))


@pytest.mark.parametrize(
    ("tree", "nested"),
    [
        (Tree(["a", ["b", "c"]]), ("a", ("b", "c"))),
        (Tree(("a", Tree(("b", "c")))), ("a", ("b", "c"))),
        (Tree(Tree(("b", "c"))), ("b", "c")),
        (Tree.chain(iter("abcd")), ("a", ("b", ("c", "d")))),
        (Tree.chain(pd.Index([30, 10])), (30, 10)),
        (Tree.balanced(range(5)), (((0, 1), 2), (3, 4))),
        (Tree.flat(np.array(["a", "b", "c"])), ("a", "b", "c")),
        (Tree.coerce("(a,(b,c))"), ("a", ("b", "c"))),
        (Tree.coerce([1, [2, 3]]), (1, (2, 3))),
    ],
)
def test_constructors(tree, nested):
    assert tree.to_nested() == nested
    assert tree == Tree(nested)
    assert hash(tree) == hash(Tree(nested))
    assert {type(label) for label in tree.leaves} <= {str, int}


@pytest.mark.parametrize(
    ("build", "spec", "message"),
    [
        (Tree, "(a,b)", "Tree.parse"),
        (Tree, 3, "two or more classes"),
        (Tree, (), "holds nothing"),
        (Tree, ("a", ("b",)), "only 'b'"),
        (Tree, ("a", ("b", "a")), "'a' appears more than once"),
        (Tree, (1, "1"), "more than once"),
        (Tree, (1, 1.0), "more than once"),
        (Tree, ("a", None), "None cannot be a class"),
        (Tree, ("a", np.nan), "nan cannot be a class"),
        (Tree, ("a", pd.NA), "cannot be a class"),
        (Tree, ("a", pd.NaT), "cannot be a class"),
        (Tree, ("a", {"b", "c"}), "cannot be a class"),
        (Tree, ("a", np.array(["b", "c"])), "cannot be a class"),
        (Tree, ("a", range(3)), "cannot be a class"),
        (Tree, ("a", iter("bc")), "cannot be a class"),
        (Tree, {"m": ("a", "b"), "n": ("c", "d")}, "named node"),
        (Tree, ("a", {"n": "b"}), "named node"),
        (Tree, ("a", {"a": ("b", "c")}), "node name 'a'"),
        (Tree, ({"n": ("a", "b")}, {"n": ("c", "d")}), "node name 'n'"),
        (Tree.chain, [], "got none"),
        (Tree.chain, ["a"], "got 'a'"),
        (Tree.chain, ["a", ["b", "c"]], "cannot be a class"),
        (Tree.chain, 5, "list of class labels"),
        (Tree.flat, {"a", "b"}, "list of class labels"),
        (Tree.flat, ["a"], "only 'a'"),
        (Tree.balanced, [], "two or more"),
        (Tree.parse, ("a", "b"), "text"),
        (Tree.from_table, [("a", "b")], "DataFrame"),
    ],
)
def test_errors(build, spec, message):
    with pytest.raises(TreeError, match=message):
        build(spec)


def test_nodes_run_depth_first():
    tree = Tree.parse("((a,b)left,c,(d,(e,f)))")
    assert [node.bounds for node in tree.nodes] == [(0, 2, 3, 6), (0, 1, 2), (3, 4, 6), (4, 5, 6)]
    assert [node.children for node in tree.nodes] == [(1, -1, 2), (-1, -1), (-1, 3), (-1, -1)]
    assert [(node.parent, node.depth) for node in tree.nodes] == [(-1, 0), (0, 1), (0, 1), (2, 2)]
    assert tree.stage_names == ("left vs c vs {d, e, f}", "a vs b", "d vs {e, f}", "e vs f")
    assert tree.branches(2) == (("d",), ("e", "f"))
    assert not tree.is_binary


def test_stages_are_found_by_position_or_either_name():
    assert [WORK.stage_index(key) for key in (1, -1, "working", "parttime vs fulltime")] == [1] * 4
    for key in (2, "resting", None):
        with pytest.raises(TreeError, match="no stage"):
            WORK.stage_index(key)


def test_branch_table_follows_the_classes():
    assert WORK.branch_table(["fulltime", "not.work", "parttime"]).tolist() == [[1, 1], [0, -1], [1, 0]]


def test_drawing():
    assert str(WORK) == "[0]\n|-- not.work\n`-- [1] working\n    |-- parttime\n    `-- fulltime"


@pytest.mark.parametrize("classes", [[1, 2, 10], [1.0, 2.0, 10.0], ["1", "2", "10"]])
def test_match_takes_the_labels_of_the_data(classes):
    matched = Tree.parse("(10,(1,2)low)").as_searched().match(classes)
    assert matched == Tree((classes[2], {"low": classes[:2]}))
    assert {type(label) for label in matched.leaves} == {type(classes[0])}
    assert matched.searched


@pytest.mark.parametrize("classes", [[-1, 2, 10], [-1.0, 2.0, 10.0]])
def test_a_whole_number_matches_with_or_without_its_decimal(classes):
    assert Tree.parse("(10.0,(-1.0,2))").match(classes).to_nested() == (10, (-1, 2))
    with pytest.raises(TreeError, match="more than once"):
        Tree.parse("(10,(-1,2,2.0))").match(classes)


def test_text_matches_only_as_it_is_spelt():
    with pytest.raises(TreeError, match="lacks class '1'"):
        Tree.parse("(1.0,2)").match(["1", "2"])


def test_match_names_the_classes_on_each_side():
    with pytest.raises(TreeError, match=r"lacks class 'retired'.*'fulltime' is in the tree"):
        WORK.match(["not.work", "parttime", "retired"])


def test_a_tree_is_immutable():
    with pytest.raises(AttributeError):
        WORK.leaves = ()
    assert WORK.as_searched() == WORK
    assert not WORK.searched


def test_a_long_chain_needs_no_recursion():
    labels = [f"c{number}" for number in range(1000)]
    tree = Tree.chain(labels)
    rebuilt = Tree.parse(tree.to_newick()), Tree(tree.to_nested())
    for twin in (pickle.loads(pickle.dumps(tree)), copy.deepcopy(tree), *rebuilt):
        assert twin == tree
        assert hash(twin) == hash(tree)
    assert tree != Tree.chain([*labels[:-1], "other"])
    assert len(tree.draw().splitlines()) == 1999
    assert len(set(tree.stage_names)) == 999


def test_endless_input_is_refused():
    loop = []
    loop += [loop, "a"]
    cases = (Tree, loop), (Tree.parse, "(" * 10**7), (Tree.parse, "(a," * 10**6)
    for build, spec in [
        *cases,
        *((build, range(10**12)) for build in (Tree.chain, Tree.flat, Tree.balanced)),
    ]:
        with pytest.raises(TooLargeError, match=f"{MAX_CLASSES:,}"):
            build(spec)


def test_a_wide_root_is_not_named_after_its_first_and_last_classes():
    assert Tree((0, 1, 2, (3, 4, 5, 6))).stage_names == ("within all classes", "within {3, ..., 6}")
    assert Tree({"plants": (0, 1, 2, 3)}).stage_names == ("within plants",)
