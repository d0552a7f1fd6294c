"""The classifiers on our own solver."""

import warnings

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.datasets import load_iris, make_classification
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import covastats as cs
from covastats.errors import CovastatsError, TreeError
from covastats.results.results import fitted_of
from covastats.sklearn import COVAClassifier, LCOVAClassifier, OVAClassifier

X, y = make_classification(400, 5, n_informative=4, n_redundant=0, n_classes=4, flip_y=0.1, random_state=0)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
@pytest.mark.parametrize(
    "classifier",
    [
        COVAClassifier(),
        OVAClassifier(),
        LCOVAClassifier(),
        COVAClassifier(LogisticRegression()),
        OVAClassifier(LogisticRegression()),
    ],
    ids=repr,
)
def test_check_estimator(classifier):
    assert len(check_estimator(classifier)) > 50


@pytest.mark.parametrize("kind", [COVAClassifier, OVAClassifier])
@pytest.mark.parametrize("l2", [0.0, 4.0])
def test_equals_scikit_learns_logits(kind, l2):
    logit = LogisticRegression(C=1 / l2 if l2 else np.inf, solver="newton-cholesky", tol=1e-12)
    ours = kind(l2=l2, standardize=False).fit(X, y)
    np.testing.assert_allclose(ours.predict_proba(X), kind(logit).fit(X, y).predict_proba(X), atol=1e-7)


def test_lcova_is_the_model_with_an_intercept():
    tree, design = ((0, 3), (1, 2)), np.column_stack([np.ones(len(X)), X])
    ours = LCOVAClassifier(tree, basis="linear", width=2, strength=5.0, random_state=3).fit(X, y)
    expected = cs.LCOVA(y, design, tree, width=2).fit(strength=5.0, rng=3).predict(design)
    np.testing.assert_allclose(ours.predict_proba(X), expected, atol=1e-12)


@pytest.mark.parametrize(
    "classifier", [COVAClassifier(), OVAClassifier(l2=2.0), LCOVAClassifier(basis="linear", strength=20.0)]
)
def test_weights_are_repeated_rows(classifier):
    counts = np.random.default_rng(0).integers(0, 4, len(y))
    repeated = classifier.fit(X.repeat(counts, axis=0), y.repeat(counts)).predict_proba(X)
    np.testing.assert_allclose(classifier.fit(X, y, counts).predict_proba(X), repeated, atol=1e-6)


def test_sparse_stays_sparse():
    thin = np.where(X > 0.5, X, 0)
    ours = COVAClassifier().fit(sparse.csc_matrix(thin), y)
    assert sparse.issparse(fitted_of(ours.results_).model.rows.whole.z)
    expected = COVAClassifier().fit(thin, y).predict_proba(thin)
    np.testing.assert_allclose(ours.predict_proba(sparse.coo_array(thin)), expected, atol=1e-8)


def test_separation_and_aliasing_are_quiet_and_noted():
    frame, species = load_iris(return_X_y=True, as_frame=True)
    frame = frame.assign(const=1.0, twice=2 * frame.iloc[:, 0])
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        ours = COVAClassifier(l2=0).fit(frame, species)
        assert np.isfinite(ours.predict_proba(frame + 1)).all()
    assert ours.score(frame, species) > 0.95
    assert "separated" in " ".join(ours.results_.notes)
    assert ours.results_.params.index[-1] == "twice"


def test_results_take_the_same_table():
    frame = pd.DataFrame(X, columns=list("vwxyz"))
    ours = OVAClassifier().fit(frame, y)
    np.testing.assert_allclose(ours.results_.predict(frame), ours.predict_proba(frame))
    np.testing.assert_allclose(np.exp(ours.predict_log_proba(frame)), ours.predict_proba(frame))


@pytest.mark.parametrize("estimator", [None, LogisticRegression()])
def test_the_chain_follows_the_categories_and_the_columns_are_sorted(estimator):
    order = ["low", "mid", "high", "top"]
    ours = COVAClassifier(estimator).fit(X, pd.Series(pd.Categorical.from_codes(y, order, ordered=True)))
    assert ours.tree_ == cs.Tree.chain(order)
    assert list(ours.classes_) == sorted(order)
    expected = COVAClassifier(estimator).fit(X, y).predict_proba(X)[:, np.argsort(order)]
    np.testing.assert_allclose(ours.predict_proba(X), expected)


@pytest.mark.parametrize("estimator", [None, LogisticRegression()])
def test_predict_is_the_most_probable_class_not_the_most_probable_branch(estimator):
    labels, blank = np.repeat(list("ABC"), [40, 30, 30]), np.zeros((100, 1))
    ours = COVAClassifier(estimator, ("A", ("B", "C"))).fit(blank, labels)
    assert ours.predict(blank[:1]) == ["A"]


def test_grid_search_over_trees_and_penalties():
    grid = {
        "covaclassifier__tree": [None, "((0,1),(2,3))", cs.Tree.flat(range(4))],
        "covaclassifier__l2": [1.0, 1e6],
    }
    pipeline = make_pipeline(StandardScaler(), COVAClassifier())
    search = GridSearchCV(pipeline, grid, scoring="neg_log_loss", cv=3, error_score="raise").fit(X, y)
    assert search.best_params_["covaclassifier__l2"] == 1.0
    assert len(set(search.cv_results_["mean_test_score"])) == 6


def test_bad_parameters():
    with pytest.raises(TreeError, match="lacks class 3"):
        COVAClassifier(tree=(0, (1, 2))).fit(X, y)
    with pytest.raises(CovastatsError, match="built-in solver"):
        COVAClassifier(LogisticRegression(), l2=1.0).fit(X, y)
    with pytest.raises(CovastatsError, match="negative"):
        OVAClassifier().fit(X, y, sample_weight=-np.ones(len(y)))
