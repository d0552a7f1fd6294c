"""The example data."""

from covastats.datasets import anes96, anes96_tree


def test_anes96_has_the_published_counts_and_a_tree_of_its_classes():
    party = anes96()["party"]
    assert party.cat.ordered
    assert party.value_counts(sort=False).tolist() == [200, 180, 108, 37, 94, 150, 175]
    assert set(anes96_tree().leaves) == set(party.cat.categories)
