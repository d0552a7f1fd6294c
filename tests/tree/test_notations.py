"""Trees from Newick text and from tables of ranks."""

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from covastats import Tree
from covastats.errors import TreeError
from support.data import HOSTILE

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=150)
AWKWARD = [*HOSTILE, "it's", "''", "", " ", "[c]", "a:1", '"q"']
labels = st.sampled_from(AWKWARD) | st.text("(),;:[]'\" \n\\a", max_size=4) | st.text(max_size=3)


@st.composite
def named_trees(draw):
    names = draw(st.lists(labels, min_size=4, max_size=12, unique=True))
    parts, spare = names[::2], names[1::2]
    while len(parts) > 1:
        size = draw(st.integers(2, len(parts)))
        start = draw(st.integers(0, len(parts) - size))
        node = tuple(parts[start : start + size])
        parts[start : start + size] = [{spare.pop(): node} if draw(st.booleans()) else node]
    return Tree(parts[0])


@seeded
@given(named_trees())
def test_round_trip(tree):
    assert Tree.parse(tree.to_newick()) == tree
    assert eval(repr(tree)) == tree


@seeded
@given(
    named_trees(),
    st.integers(0, 200),
    st.integers(0, 2),
    st.text("(),;:[]' a1", max_size=2) | st.text(max_size=2),
)
def test_damaged_text_gives_a_tree_or_our_error(tree, place, n_lost, put_in):
    text = tree.to_newick()
    place %= len(text)
    try:
        found = Tree.parse(text[:place] + put_in + text[place + n_lost :])
    except TreeError:
        return
    assert Tree.parse(found.to_newick()) == found


def reference(text):
    """The grammar of plain labels by recursive descent: the nested form, and the text that is left."""
    if not text.startswith("("):
        label = text[: len(text) - len(text.lstrip("abcdef"))]
        return label or None, text[len(label) :]
    branches = []
    while text.startswith("," if branches else "("):
        branch, text = reference(text[1:])
        branches.append(branch)
    if None in branches or len(branches) < 2 or not text.startswith(")"):
        return None, ""
    return tuple(branches), text[1:].lstrip("abcdef")


@seeded
@given(st.lists(st.sampled_from(["(", ")", ",", "a", "b,", ",c", "(d,e)", ",f"]), max_size=6))
def test_agrees_with_recursive_descent(pieces):
    text = "(" + "".join(pieces) + ")"
    nested, rest = reference(text)
    if nested is None or rest:
        with pytest.raises(TreeError):
            Tree.parse(text)
        return
    try:
        assert Tree.parse(text).to_nested() == nested
    except TreeError as error:
        assert "more than once" in str(error) or "node name" in str(error)


@pytest.mark.parametrize(
    ("text", "spec"),
    [
        (" ( a b ,\n (c_d , e) n ) ; ", ("a b", {"n": ("c_d", "e")})),
        ("[&R](a:0.1,(b:1e-3,c[note]:2):.5);", ("a", ("b", "c"))),
        ("(don't,'it''s')", ("don't", "it's")),
        ("(01,1)", ("01", "1")),
    ],
)
def test_dialect(text, spec):
    assert Tree.parse(text) == Tree(spec)


@pytest.mark.parametrize(
    "text",
    ["", "a", "a,b", "(a,b", "(a,b))", "(a,,b)", "(a,b,)", "(a,'b)", "(a,b);(c,d)", "(a:x,b)", "(a,b)[c"],
)
def test_malformed_text_says_where(text):
    with pytest.raises(TreeError, match=r"at character \d+|the end of the text"):
        Tree.parse(text)


def taxonomy(*rows):
    return pd.DataFrame(rows, columns=["family", "genus", "species"])


def test_from_table_collapses_single_children_and_skips_gaps():
    table = taxonomy(
        ("dogs", "canis", "wolf"),
        ("dogs", "canis", "jackal"),
        ("dogs", "canis", "wolf"),
        ("dogs", None, "fox"),
        ("cats", "felis", "cat"),
        ("bears", "ursus", None),
    )
    assert Tree.from_table(table) == Tree.parse("(cat,((jackal,wolf)canis,fox)dogs)")
    assert Tree.from_table(table, ["family", "species"]) == Tree.parse("(cat,(fox,jackal,wolf)dogs)")
    table["family"] = pd.Categorical(table["family"], ["dogs", "cats", "bears"])
    assert Tree.from_table(table).leaves[-1] == "cat"


def test_from_table_tells_repeated_names_apart():
    rows = [(family, "other", family + end) for family in "ab" for end in "12"]
    assert Tree.from_table(taxonomy(*rows)) == Tree.parse("((a1,a2)a/other,(b1,b2)b/other)")


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        (None, "'s' stands in two places"),
        (["order"], "no column 'order'"),
        ([], "at least one column"),
        (["genus", "genus"], "once"),
        ("family", "list of"),
    ],
)
def test_from_table_errors(columns, message):
    with pytest.raises(TreeError, match=message):
        Tree.from_table(taxonomy(("a", "g", "s"), ("b", "g", "s")), columns)
