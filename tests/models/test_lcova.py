"""What LCOVA predicts at its extremes and on awkward data, and the options that it refuses."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.datasets import load_iris

import covastats as cs
from covastats.errors import AliasingWarning, CovastatsError, SeparationWarning, TreeError
from support.data import unequal_spreads


@pytest.mark.parametrize("tree", [None, ((0, 3), (1, 2)), (0, (1, 3), 2)])
@pytest.mark.parametrize("width", [1, 3])
def test_infinite_strength_is_softmax(tree, width):
    y, x = unequal_spreads(400)
    results, softmax = cs.LCOVA(y, x, tree, width=width).fit(strength=np.inf), cs.Softmax(y, x).fit()
    np.testing.assert_allclose(results.predict(x), softmax.predict(x), atol=1e-12)
    np.testing.assert_allclose(results.start.params, softmax.params)
    assert results.llf == pytest.approx(softmax.llf)


def test_a_bare_head_over_two_classes_is_their_logit():
    y, x = unequal_spreads(600)
    head = cs.LCOVA(y, x).fit(strength={0: np.inf, 1: np.inf, "2 vs 3": 0}).stages[2].params
    np.testing.assert_allclose(
        head.iloc[:, 0] - head.iloc[:, 1], cs.COVA(y, x).fit().params["2 vs 3"], atol=1e-7
    )


def test_compare_keeps_a_given_strength():
    y, x = unequal_spreads(300)
    losses = cs.compare([cs.LCOVA(y, x).fit(strength=np.inf), cs.Softmax(y, x)], cv=3).table["log_loss"]
    assert losses["LCOVA"] == pytest.approx(losses["Softmax"], abs=1e-9)


@pytest.mark.parametrize(("width", "l2"), [(1, 0), (2, 0), (1, 5.0)])
def test_units_do_not_matter(width, l2):
    y, x = unequal_spreads(500)
    other = x * [1, 1e-8, -40, 1] + [0, 0, 3, 1e6]
    first, second = (cs.LCOVA(y, design, width=width).fit(l2=l2) for design in (x, other))
    assert first.leverage["paid"].any()
    np.testing.assert_allclose(second.predict(other), first.predict(x), atol=1e-6)


def test_counts_equal_expanded_rows_at_a_given_strength():
    y, x = unequal_spreads(300)
    counts = np.random.default_rng(0).integers(0, 4, 300)
    counted = cs.LCOVA(y, x, freq_weights=counts).fit(strength=5)
    expanded = cs.LCOVA(y.repeat(counts), x.repeat(counts, axis=0)).fit(strength=5)
    np.testing.assert_allclose(counted.params, expanded.params, atol=1e-7)
    np.testing.assert_allclose(counted.bse, expanded.bse, rtol=1e-6)


def test_partly_known_labels_enter_the_heads_but_not_the_start():
    y, x = unequal_spreads(600)
    labels = np.array(list("abcd"), dtype=object)[y]
    vague = (y >= 2) & (np.arange(600) % 3 == 0)
    labels[vague] = "late"
    results = cs.LCOVA(labels, x, "(a,(b,(c,d)late))").fit(strength=5)
    known = cs.Softmax(labels[~vague], x[~vague]).fit(cov_type="HC2")
    np.testing.assert_allclose(results.start.params, known.params, atol=1e-8)
    np.testing.assert_allclose(results.start.bse, known.bse, rtol=1e-6)
    assert (results.nobs, results.start.nobs) == (600, known.nobs)
    assert results.stage_table()["rows"].tolist() == [600, (y >= 1).sum(), ((y >= 2) & ~vague).sum()]
    assert np.isfinite(results.bse).all(axis=None)


def test_iris_has_finite_labelled_estimates():
    iris = load_iris(as_frame=True)
    model = cs.LCOVA(iris.target_names[iris.target], iris.data.assign(const=1.0))
    with pytest.warns(SeparationWarning):
        results = model.fit()
    assert np.isfinite(results.tidy()[["estimate", "std_err"]]).all(axis=None)
    assert results.tidy()["estimator"].str.endswith("firth start").all()
    assert any(note.startswith("Softmax start") for note in results.notes)
    assert (results.predict_class() == iris.target_names[iris.target]).mean() > 0.95
    with pytest.raises(CovastatsError, match="separated"):
        model.fit(method="ml")


def test_an_aliased_column_changes_nothing():
    y, x = unequal_spreads(500)
    padded = np.column_stack([x, x[:, 1] - x[:, 2]])
    results, plain = cs.LCOVA(y, padded).fit(), cs.LCOVA(y, x).fit()
    assert results.params.iloc[-1].isna().all()
    np.testing.assert_allclose(results.predict(padded), plain.predict(x), atol=1e-7)
    np.testing.assert_allclose(results.bse.iloc[:-1], plain.bse, rtol=1e-5)
    with pytest.warns(AliasingWarning):
        assert results.predict(np.ones((1, 5))).isna().all(axis=None)


@pytest.mark.filterwarnings("ignore::covastats.errors.SeparationWarning")
@pytest.mark.parametrize("n", [4, 12, 400])
def test_rare_classes_and_levels(n):
    rng = np.random.default_rng(n)
    data = pd.DataFrame({"y": rng.choice(["a", "b"], n), "x": rng.normal(size=n), "g": "usual"})
    data.loc[:2, "y"], data.loc[3, "g"] = ["a", "b", "once"], "rare"
    results = cs.LCOVA.from_formula("y ~ x + g", data).fit()
    assert np.isfinite(results.params).all(axis=None)
    np.testing.assert_allclose(results.predict(data).sum(axis=1), 1)


def test_sparse_equals_dense():
    y, x = unequal_spreads(400)
    dense, stored = (cs.LCOVA(y, design).fit(strength=3) for design in (x, sparse.csr_array(x)))
    np.testing.assert_allclose(stored.params, dense.params, atol=1e-7)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"strength": -1}, CovastatsError, "strength must be"),
        ({"strength": np.nan}, CovastatsError, "strength must be"),
        ({"strength": "cv"}, CovastatsError, "strength must be"),
        ({"strength": {"nowhere": 1}}, CovastatsError, "nowhere"),
        ({"strength": {2: 1, "2 vs 3": 2}}, TreeError, "twice"),
        ({"cov_type": "nonrobust"}, CovastatsError, "always a sandwich"),
        ({"strenght": 1}, TypeError, "strenght"),
    ],
)
def test_bad_options(options, error, message):
    with pytest.raises(error, match=message):
        cs.LCOVA(*unequal_spreads(100)).fit(**options)


@pytest.mark.parametrize("width", [0, 1.5, True])
def test_bad_width(width):
    with pytest.raises(CovastatsError, match="width must be"):
        cs.LCOVA(*unequal_spreads(100), width=width)
