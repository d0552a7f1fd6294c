"""Trees from Newick text, and back."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from covastats import Tree
from covastats.errors import TreeError
from support.data import HOSTILE

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=150)
AWKWARD = [*HOSTILE, "it's", "''", "", " ", "[c]", "a:1", '"q"', "95", "1/2", "NA", "NoName", "\ufeffa"]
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
    if None in branches or not text.startswith(")"):
        return None, ""
    return tuple(branches) if len(branches) > 1 else branches[0], text[1:].lstrip("abcdef")


@seeded
@given(st.lists(st.sampled_from(["(", ")", ",", "a", "b,", ",c", "(d,e)", ",f"]), max_size=6))
def test_agrees_with_recursive_descent(pieces):
    text = "(" + "".join(pieces) + ")"
    nested, rest = reference(text)
    if not isinstance(nested, tuple) or rest:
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
        ("(hedge\r\nhog,red \nfox,'two\nlines')", ("hedgehog", "red fox", "two\nlines")),
        ('("red fox","a" b,5")', ("red fox", '"a" b', '5"')),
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


PLAIN = (("a", "b"), ("c", "d"))
# What ape 5.8, ete3 3.1, Biopython and DendroPy write, and the labels of programs that infer trees.
FROM_OTHER_PROGRAMS = [
    "((a,b)100,(c,d)100);",
    "((a:1,b:2)0.95:1,(c:1,d:1e-07)80.00:1):0;",
    "((a,b)95/100,(c,d)0.9/87/-)/100;",
    "((a,b)1e-04,(c,d)75%);",
    "((a:NA,b:NaN)100:1,(c:-1e-09,d:1)NA:Inf)NaN:0;",
    "((a:1,b:1)NoName:1,(c:1,d:1)NoName:1)NoName:0;",
    '(("a":1,"b":1)"NoName":1,("c":1,"d":1)"":1);',
    "((a:1[&&NHX:dist=1.0:name=a],b:1)1:1[&&NHX:name=:support=1.0],(c,d));",
    r"[&R] ((a[&rate=1]:[&h={1,2}]0.1,b):1[100],(c,d)[a \[b\] c]);",
    "(((a),b),(((c:1)only:1,d)));",
    "((((a,b),(c,d))):0.5);",
    "\ufeff((a,b),(c,d));\r\n",
    "((a:0.\n12,b:1e\r\n-3)9\n5:N\nA,\n  (c,\n  d\n));",
]


@pytest.mark.parametrize("text", FROM_OTHER_PROGRAMS)
def test_text_from_other_programs_gives_the_plain_tree(text):
    assert Tree.parse(text) == Tree(PLAIN)


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("(((a,b)inner)outer,c)", "inner"),
        ("((((a,b)95)middle)outer,c)", "middle"),
        ("(((a,b)inner)95,c)", "inner"),
        ("((a,b)'95',c)", "95"),
        ("((a,b)'NA',c)", "NA"),
        ("((a,b)1st,c)", "1st"),
        ("((a,b)x/y,c)", "x/y"),
        ("((a,b)big\nger,c)", "bigger"),
    ],
)
def test_the_name_that_a_node_keeps(text, name):
    assert Tree.parse(text) == Tree(({name: ("a", "b")}, "c"))


def test_a_root_with_one_child_passes_its_name_on():
    assert Tree.parse("((a,b))life;") == Tree({"life": ("a", "b")})


def test_only_what_would_be_misread_is_quoted():
    tree = Tree(({"2020": (1, "NA")}, {"NoName": ("red_fox", '"q"')}))
    assert tree.to_newick() == """((1,NA)'2020',(red_fox,'"q"')'NoName');"""


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("(a,(b,c));\n(b,(a,c));\n", "more than one tree"),
        ("\ufeff#NEXUS\nBegin Trees;\n Tree tree1=(a,(b,c));\nEnd;", "NEXUS, not Newick"),
        ("((a));", "two or more classes"),
    ],
)
def test_text_that_is_not_one_tree_says_what_it_is(text, message):
    with pytest.raises(TreeError, match=message):
        Tree.parse(text)
