"""Trees from tables of ranks."""

import pandas as pd
import pytest

from covastats import Tree
from covastats.errors import TreeError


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
