"""Which rows a comparison or a search uses, and how they are paired with their clusters."""

import numpy as np
import pandas as pd
import pytest

import covastats as cs
from covastats.errors import DataError
from support.data import simulate

LABELS, X = simulate(300, 4, 2)
# Class 3 goes with the rows that lack a cluster.
LACKING = (LABELS == 3) | (np.arange(300) < 10)
DATA = pd.DataFrame({"y": LABELS, "x": X[:, 1], "id": np.where(LACKING, np.nan, np.arange(300) % 25)})


def models(data):
    return [kind.from_formula("y ~ scale(x)", data) for kind in (cs.COVA, cs.Softmax, cs.OVA)]


def test_a_comparison_drops_and_counts_rows_without_a_cluster_as_a_fit_does():
    found, expected = (cs.compare(models(data), groups="id", cv=3) for data in (DATA, DATA[~LACKING]))
    pd.testing.assert_frame_equal(found.stages, expected.stages)
    fit = models(DATA)[0].fit(groups="id")
    assert (found.nobs, found.n_dropped, found.tree) == (fit.nobs, LACKING.sum(), fit.tree)
    assert cs.compare([fit], cv=3).n_dropped == fit.n_dropped == LACKING.sum()
    assert f"Only the {fit.nobs} rows" in found.summary()


def test_a_search_drops_and_counts_rows_without_a_cluster_as_a_fit_does():
    found, expected = (cs.search_tree(models(data)[0], groups="id") for data in (DATA, DATA[~LACKING]))
    pd.testing.assert_frame_equal(found.ranking, expected.ranking)
    assert (found.n_dropped, expected.n_dropped) == (LACKING.sum(), 0)
    assert f"{LACKING.sum()} of 300 rows dropped" in found.summary()
    assert found.fit().notes[0] == models(DATA)[0].fit(groups="id").notes[0]


def test_clusters_in_another_order_are_refused():
    labelled, bare = models(DATA)[0], cs.COVA(LABELS, X)
    for ask in (
        lambda ids: cs.compare([labelled], groups=ids),
        lambda ids: cs.compare([bare, labelled], groups=ids),
        lambda ids: cs.search_tree(labelled, groups=ids),
    ):
        with pytest.raises(DataError, match="different indexes"):
            ask(DATA["id"][::-1])


def test_later_changes_to_the_inputs_do_not_reach_a_comparison():
    y, x, counts, ids = LABELS.copy(), X.copy(), np.arange(300) % 3 + 1.0, np.arange(300) % 25
    result = cs.compare([cs.COVA(y, x, freq_weights=counts)], groups=ids, cv=3)
    before = pd.concat([result.held_out, result.predict("COVA")], axis=1).copy()
    for array in (y, x, counts, ids):
        array[:] = 0
    pd.testing.assert_frame_equal(pd.concat([result.held_out, result.predict("COVA")], axis=1), before)
