"""An audit by level, against hiclass, pandas and the delta method written out."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax

import covastats as cs
from covastats.errors import CovastatsError
from covastats.loss import audit_sums

TREE = cs.Tree.parse("(((lion,lynx)cat,(fox,wolf)dog)beast,(crow,owl)bird,cod)")
PATHS = {
    "cod": ["cod"],
    "crow": ["bird", "crow"],
    "fox": ["beast", "dog", "fox"],
    "lion": ["beast", "cat", "lion"],
    "lynx": ["beast", "cat", "lynx"],
    "owl": ["bird", "owl"],
    "wolf": ["beast", "dog", "wolf"],
}
N = 300


def scored(seed=0):
    rng = np.random.default_rng(seed)
    logits = 1.5 * rng.normal(size=(N, len(PATHS)))
    y = pd.Series(np.array(list(PATHS))[(logits + rng.gumbel(size=logits.shape)).argmax(axis=1)])
    return y, pd.DataFrame(softmax(logits, axis=1), columns=list(PATHS))


def at_level(level):
    return {label: path[:level][-1] for label, path in PATHS.items()}


def ratio(top, bottom, weights, clusters):
    estimate = weights @ top / (weights @ bottom)
    scores = np.bincount(clusters, weights * (top - estimate * bottom)) / (weights @ bottom)
    return estimate, np.sqrt(len(scores) / (len(scores) - 1) * scores @ scores)


def test_hierarchical_scores_are_those_of_hiclass():
    metrics = pytest.importorskip("hiclass.metrics")
    y, q = scored()
    true, predicted = (
        np.array([[*PATHS[label], "", ""][:3] for label in labels]) for labels in (y, q.idxmax(axis=1))
    )
    expected = [score(true, predicted) for score in (metrics.precision, metrics.recall, metrics.f1)]
    np.testing.assert_allclose(cs.audit(y, q, TREE).hierarchical["estimate"], expected, rtol=1e-12)


@pytest.mark.parametrize("design", ["plain", "weighted", "clustered"])
def test_each_level_is_the_audit_of_its_own_nodes(design):
    (y, q), (_, baseline) = scored(), scored(1)
    weights = np.ones(N) if design == "plain" else np.random.default_rng(2).uniform(1, 5, N)
    clusters = np.arange(N) % 20 if design == "clustered" else np.arange(N)
    sampling = {"sampling_weights": None if design == "plain" else weights}
    sampling["groups"] = clusters if design == "clustered" else None
    found, predicted = cs.audit(y, q, TREE, baseline=baseline, **sampling), q.idxmax(axis=1)
    for level, row in found.levels.iterrows():
        node = at_level(level)
        coarse, other = (table.T.groupby(node).sum().T for table in (q, baseline))
        own = cs.audit(y.map(node), coarse, baseline=other, **sampling)
        accuracy = ratio((y.map(node) == predicted.map(node)).to_numpy(), np.ones(N), weights, clusters)
        expected = [
            coarse.shape[1],
            own.total,
            own.std_err,
            *accuracy,
            own.difference,
            own.difference_std_err,
        ]
        np.testing.assert_allclose(row, expected, rtol=1e-10)
    shared = np.array([len({*PATHS[a]} & {*PATHS[b]}) for a, b in zip(y, predicted, strict=True)])
    claimed, true = (labels.map(PATHS).map(len).to_numpy() for labels in (predicted, y))
    expected = [ratio(shared, bottom, weights, clusters) for bottom in (claimed, true, (claimed + true) / 2)]
    np.testing.assert_allclose(found.hierarchical, expected, rtol=1e-10)


@pytest.mark.parametrize("level", [1, 2, None])
def test_confusions_are_the_heaviest_cells_of_the_cross_table(level):
    (y, q), weights = scored(), np.random.default_rng(2).uniform(1, 5, N)
    node = at_level(level or 3)
    rows = pd.DataFrame({"observed": y.map(node), "predicted": q.idxmax(axis=1).map(node), "w": weights})
    cells = rows.query("observed != predicted").groupby(["observed", "predicted"])["w"].agg(["sum", "size"])
    cells = cells.nlargest(4, "sum")
    found = cs.audit(y, q, TREE, sampling_weights=weights).confusions(level, top=4)
    assert list(zip(found["observed"], found["predicted"], strict=True)) == cells.index.tolist()
    assert found["rows"].tolist() == cells["size"].tolist()
    np.testing.assert_allclose(found["share"], cells["sum"] / weights.sum())
    np.testing.assert_allclose(
        found["rate"], cells["sum"] / rows.groupby("observed")["w"].sum()[found["observed"]].values
    )


def assert_same_levels(first, second):
    pd.testing.assert_frame_equal(first.levels, second.levels)
    pd.testing.assert_frame_equal(first.hierarchical, second.hierarchical)
    pd.testing.assert_frame_equal(first.confusions(top=None), second.confusions(top=None))


def test_counts_are_repeated_rows():
    (y, q), counts = scored(), np.arange(N) % 4
    repeated = np.repeat(np.arange(N), counts)
    assert_same_levels(
        cs.audit(y, q, TREE, freq_weights=counts), cs.audit(y[repeated], q.loc[repeated], TREE)
    )


def test_partitions_add_up_even_if_one_is_empty():
    (y, q), weights = scored(), np.linspace(1, 50, N)
    parts = [
        audit_sums(y[rows], q[rows], TREE, sampling_weights=weights[rows])
        for rows in (slice(0), slice(100), slice(100, None))
    ]
    assert_same_levels(
        sum(parts[1:], start=parts[0]).result(), cs.audit(y, q, TREE, sampling_weights=weights)
    )


def test_a_group_as_the_label_is_judged_only_down_to_its_level():
    q = pd.DataFrame(0.05, range(3), list(PATHS)).assign(lion=0.7)
    found = cs.audit(["beast", "bird", "lynx"], q, TREE)
    assert found.levels["accuracy"].tolist() == pytest.approx([2 / 3, 1, 0])
    assert found.hierarchical["estimate"].tolist() == pytest.approx([3 / 5] * 3)
    assert found.confusions()[["observed", "share", "stage"]].values.tolist() == [
        ["lynx", 1.0, "lion vs lynx"]
    ]
    assert found.confusions(1)[["observed", "predicted"]].values.tolist() == [["bird", "beast"]]
    assert "accuracy" in cs.audit(["beast"] * 3, q, TREE).summary()


def test_a_tie_goes_to_the_first_column_and_no_mistake_leaves_no_confusions():
    found = cs.audit(["a", "a"], np.log([[0.5, 0.5]] * 2), ("b", "a"), log=True)
    assert found.levels[["accuracy", "accuracy_std_err"]].values.tolist() == [[1, 0]]
    assert found.confusions().empty
    assert "confusions" not in found.summary()


@pytest.mark.parametrize("options", [{"level": 0}, {"level": 4}, {"level": "beast"}, {"top": -1}])
def test_a_level_that_the_tree_lacks_is_refused(options):
    with pytest.raises(CovastatsError, match="must be a whole number"):
        cs.audit(*scored(), TREE).confusions(**options)
