"""A table of ranks as y."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import make_blobs
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import KFold, cross_val_predict, cross_val_score

from covastats.errors import DataError
from covastats.sklearn import COVAClassifier, LCOVAClassifier, OVAClassifier, join_ranks

X, CODES = make_blobs(300, 3, centers=5, cluster_std=4.0, random_state=0)
CLASSES = np.array([["gifts", ""], ["men", "hats"], ["men", "shoes"], ["women", "hats"], ["women", "shoes"]])
RANKS = CLASSES[CODES]
TREE = (0, (1, 2), (3, 4))


@pytest.mark.parametrize(
    "y",
    [
        RANKS,
        pd.DataFrame(RANKS).replace("", None),
        pd.DataFrame(RANKS).astype("category"),
        pl.DataFrame(RANKS),
        [[rank for rank in row if rank] for row in RANKS.tolist()],
        pd.Series(list(map(tuple, RANKS))),
    ],
    ids=["array", "missing", "categories", "polars", "ragged", "tuples"],
)
def test_repeated_names_are_distinct_classes_on_the_taxonomys_tree(y):
    ours, plain = COVAClassifier(l2=1.0).fit(X, y), COVAClassifier(tree=TREE, l2=1.0).fit(X, CODES)
    assert ours.tree_.to_newick() == "(gifts,(men/hats,men/shoes)men,(women/hats,women/shoes)women);"
    assert_allclose(ours.predict_proba(X), plain.predict_proba(X))
    assert_array_equal(pd.DataFrame(ours.classes_).fillna(""), CLASSES)
    assert_array_equal(pd.DataFrame(ours.predict(X)).fillna(""), CLASSES[plain.predict(X)])
    assert ours.score(X, y) == ours.score(X, RANKS) == plain.score(X, CODES) < 1


@pytest.mark.parametrize(
    "classifier",
    [OVAClassifier(), COVAClassifier(LogisticRegression()), LCOVAClassifier(basis="linear", strength=5.0)],
    ids=repr,
)
def test_every_classifier_takes_ranks(classifier):
    predicted = classifier.fit(X, RANKS).predict(X)
    assert classifier.score(X, RANKS) == (predicted == RANKS).all(axis=1).mean() > 0.5


def test_cross_validation_takes_the_table_or_its_joined_labels():
    folds, ours = KFold(3), COVAClassifier(l2=1.0)
    predicted = cross_val_predict(ours, X, RANKS, cv=folds)
    assert cross_val_score(ours, X, RANKS, cv=3).mean() == pytest.approx(
        (predicted == RANKS).all(axis=1).mean()
    )
    labels, tree = join_ranks(RANKS)
    prob = cross_val_predict(ours.set_params(tree=tree), X, labels, cv=folds, method="predict_proba")
    assert_array_equal(CLASSES[prob.argmax(axis=1)], predicted)


@pytest.mark.parametrize(
    ("ranks", "nested"),
    [
        ([["a", ""], ["a", "x"], ["b", "x"]], (("a/x", "a"), "b/x")),
        ([["a", "", "x"], ["a", "x", ""], ["a", "x", "x"]], (("a/x/x", "a/x"), "a//x")),
        ([["a/b", "c"], ["a", "b/c"]], ("a/b\\/c", "a\\/b/c")),
        (np.array([[1, 1], [1, 2], [2, np.nan]]), (("1/1", "1/2"), "2")),
    ],
    ids=["ends at a group", "skips a rank", "slashes", "numbers"],
)
def test_awkward_paths_stay_apart(ranks, nested):
    assert join_ranks(ranks)[1].to_nested() == nested


def test_a_class_weight_names_a_path():
    by_path = COVAClassifier(l2=1.0, class_weight={("men", "hats"): 3, "gifts": 2}).fit(X, RANKS)
    by_code = COVAClassifier(tree=TREE, l2=1.0, class_weight={1: 3, 0: 2}).fit(X, CODES)
    assert_allclose(by_path.predict_proba(X), by_code.predict_proba(X))


def test_bad_ranks():
    with pytest.raises(DataError, match="blank in row 4"):
        COVAClassifier().fit(X, np.where(np.arange(300)[:, None] == 4, "", RANKS))
    with pytest.raises(DataError, match="ranks of a taxonomy"):
        COVAClassifier().fit(X, X)
    with pytest.raises(DataError, match="must be one too"):
        COVAClassifier(l2=1.0).fit(X, RANKS).score(X, RANKS[:, 1])
    with pytest.raises(DataError, match="fitted to one column"):
        COVAClassifier(l2=1.0).fit(X, CODES).score(X, RANKS)
