"""What scikit-learn's users and tools expect: coefficients, class weights, groups, jobs and a searched tree."""

import numpy as np
import pandas as pd
import pytest
from joblib import parallel_config
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.special import expit
from sklearn import clone, config_context
from sklearn.datasets import make_blobs, make_classification
from sklearn.feature_selection import RFE
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, GroupKFold, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import covastats as cs
from covastats.errors import CovastatsError, DataError, TreeError
from covastats.sklearn import COVAClassifier, LCOVAClassifier, OVAClassifier

X, y = make_classification(300, 5, n_informative=4, n_redundant=0, n_classes=4, flip_y=0.1, random_state=0)
LOGIT = LogisticRegression(C=0.5, solver="newton-cholesky", tol=1e-12)


def test_coefficients_are_those_of_each_stages_logit():
    far = X + 50
    ours = COVAClassifier(tree=((0, 3), (1, 2)), l2=2.0, standardize=False).fit(far, y)
    theirs = COVAClassifier(LOGIT, ((0, 3), (1, 2))).fit(far, y)
    assert_allclose(ours.coef_, [stage.coef_[0] for stage in theirs.estimators_], atol=1e-6)
    assert_allclose(ours.intercept_, [stage.intercept_[0] for stage in theirs.estimators_], atol=1e-4)
    assert ours.contrasts_.tolist() == ["{0, 3} vs {1, 2}", "0 vs 3", "1 vs 2"]
    assert not hasattr(theirs, "coef_")
    assert not hasattr(COVAClassifier(), "intercept_")


def test_coefficients_give_the_probabilities_where_one_is_aliased():
    twice = np.column_stack([X, X[:, 0] + 7])
    ours = OVAClassifier(l2=0).fit(twice, y)
    odds = expit(twice @ ours.coef_.T + ours.intercept_)
    assert_allclose(odds / odds.sum(axis=1, keepdims=True), ours.predict_proba(twice))


def test_feature_selection_reads_the_coefficients():
    padded = np.column_stack([np.random.default_rng(0).normal(size=300), X[:, :4]])
    assert not RFE(OVAClassifier(l2=1.0), n_features_to_select=3).fit(padded, y).support_[0]


@pytest.mark.parametrize("class_weight", ["balanced", {True: 3}, {True: 1.5, False: 5 / 6}])
@pytest.mark.parametrize("estimator", [None, LOGIT])
def test_class_weights_are_scikit_learns(class_weight, estimator):
    event = np.arange(300) % 4 == 0
    options = {} if estimator else {"l2": 2.0, "standardize": False}
    ours = COVAClassifier(estimator, class_weight=class_weight, **options).fit(X, event)
    theirs = clone(LOGIT).set_params(class_weight=class_weight).fit(X, event)
    assert_allclose(ours.predict_proba(X), theirs.predict_proba(X), atol=1e-7)


def test_balanced_weights_count_repeated_rows():
    counts, ours = 1 + (y == 0) * 2, OVAClassifier(l2=3.0, class_weight="balanced")
    repeated = ours.fit(X.repeat(counts, axis=0), y.repeat(counts)).predict_proba(X)
    assert_allclose(ours.fit(X, y, counts).predict_proba(X), repeated, atol=1e-7)


@pytest.mark.parametrize(
    ("options", "keywords", "message"),
    [
        ({"class_weight": "even"}, {}, "'balanced' or a dict"),
        ({"class_weight": {0: -1}}, {}, "class_weight of 0"),
        ({"class_weight": {"0": 2}}, {}, "names '0', which y lacks"),
        ({"n_jobs": 0}, {}, "n_jobs"),
        ({}, {"groups": [1, 2]}, "each of the 300 rows"),
        ({}, {"groups": [None, *range(299)]}, "no id in row 0"),
    ],
)
def test_bad_arguments(options, keywords, message):
    with pytest.raises(CovastatsError, match=message):
        COVAClassifier(**options).fit(X, y, **keywords)


@pytest.mark.parametrize("classifier", [COVAClassifier(), OVAClassifier(LOGIT)], ids=repr)
def test_jobs_change_no_probability(classifier):
    with parallel_config(backend="threading"):
        found = clone(classifier).set_params(n_jobs=2).fit(X, y).predict_proba(X)
    assert_allclose(found, clone(classifier).fit(X, y).predict_proba(X), atol=1e-9)


@pytest.mark.parametrize("classifier", [COVAClassifier(), LCOVAClassifier(basis="linear", width=1)], ids=repr)
def test_groups_keep_copies_from_vouching_for_each_other(classifier):
    rng = np.random.default_rng(0)
    groups = np.arange(40).repeat(5)
    noise, labels, new = rng.normal(size=(40, 20))[groups], groups % 3, rng.normal(size=(200, 20))
    noise += rng.normal(0, 1e-3, noise.shape)  # exact copies are found without groups

    def loss(**keywords):
        return -clone(classifier).fit(noise, labels, **keywords).predict_log_proba(new).mean()

    assert loss(groups=groups) < 1.3
    assert loss() > 2


def test_groups_are_routed():
    groups = np.arange(300) // 10
    with config_context(enable_metadata_routing=True):
        pipeline = make_pipeline(StandardScaler(), LCOVAClassifier().set_fit_request(groups=True))
        found = cross_validate(
            pipeline, X, y, cv=GroupKFold(2), params={"groups": groups}, return_estimator=True
        )
    assert [each[-1].results_.cov_type for each in found["estimator"]] == ["CR2", "CR2"]


def test_groups_reach_a_learner_that_splits_by_them():
    search = GridSearchCV(LogisticRegression(), {"C": [1.0]}, cv=GroupKFold(2))
    ours = COVAClassifier(search).fit(X, y, groups=np.arange(300) % 7)
    assert [stage.n_splits_ for stage in ours.estimators_] == [2, 2, 2]


def test_the_searched_tree_is_that_of_search_tree():
    expected = cs.search_tree(cs.COVA(y, np.column_stack([np.ones(300), X]))).tree
    for classifier in (COVAClassifier(), COVAClassifier(LOGIT), LCOVAClassifier(strength=10.0)):
        assert classifier.set_params(tree="search").fit(X, y).tree_ == expected
        assert classifier.tree_.searched


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_a_search_on_wide_data_does_not_part_a_class_from_both_its_sides(form):
    line, labels = make_blobs(120, centers=[[0], [-3], [3]], random_state=0)
    wide = line + np.random.default_rng(0).normal(scale=0.1, size=(120, 300))
    weights = np.linspace(0.5, 1.5, 120)
    assert (0,) not in COVAClassifier(tree="search").fit(form(wide), labels, weights).tree_.branches(0)


def test_what_a_search_refuses():
    with pytest.raises(CovastatsError, match="numbers without gaps"):
        COVAClassifier(LOGIT, "search").fit(X * np.nan, y)
    with pytest.raises(TreeError, match="belong to one tree"):
        LCOVAClassifier("search", strength={0: 1.0}).fit(X, y)


@pytest.mark.parametrize(
    "x",
    [X, X[:, :1], sparse.csr_array(X), pd.DataFrame(X, columns=["const", *"wxyz"])],
    ids=["array", "one column", "sparse", "table"],
)
def test_a_saved_classifier_predicts_from_x_alone(x, tmp_path):
    ours = COVAClassifier(l2=1.0).fit(x, y)
    ours.results_.save(tmp_path / "model.json")
    loaded = cs.load(tmp_path / "model.json")
    assert_allclose(loaded.predict(x), ours.predict_proba(x))
    with pytest.raises(DataError, match=f"the model has {x.shape[1]}:"):
        loaded.predict(np.full((2, x.shape[1] + 1), 3.0))


def test_mapies_conformal_sets_cover():
    conformal = pytest.importorskip("mapie.classification")
    x, codes = make_classification(2400, 5, n_informative=4, n_redundant=0, n_classes=4, random_state=0)
    words = np.array(["ant", "bee", "cat", "dog"])[codes]
    tree = ("cat", (("dog", "ant"), "bee"))
    split = [
        conformal.SplitConformalClassifier(each, prefit=False)
        .fit(x[:300], words[:300])
        .conformalize(x[300:1200], words[300:1200])
        for each in (COVAClassifier(tree=tree), OVAClassifier(), LCOVAClassifier(tree))
    ]
    cross = conformal.CrossConformalClassifier(COVAClassifier(tree=tree), cv=3, random_state=0)
    for each in (*split, cross.fit_conformalize(x[:1200], words[:1200])):
        sets = each.predict_set(x[1200:])[1][:, :, 0]
        assert sets[np.arange(1200), codes[1200:]].mean() == pytest.approx(0.9, abs=0.04)
        assert sets.sum(axis=1).mean() < 3


def test_a_comparison_gives_its_clusters_to_our_classifier_in_a_pipeline():
    rng = np.random.default_rng(0)
    groups = np.arange(60).repeat(5)
    model = cs.Softmax(groups % 3, np.ones(300))
    rival = make_pipeline(StandardScaler(), COVAClassifier()), rng.normal(size=(60, 20))[groups]
    found = cs.compare({"null": model, "ours": rival}, cv=2, groups=groups)
    assert found.table["difference"].max() < 0.3
