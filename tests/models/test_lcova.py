"""What LCOVA predicts, and how it chooses its strengths."""

import pickle
from copy import copy

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.datasets import load_iris

import covastats as cs
from covastats.design.dataset import Training
from covastats.errors import AliasingWarning, CovastatsError, SeparationWarning, TreeError
from support.data import simulate, unequal_spreads
from support.reference import case, table


def log_loss(results, y, x):
    return -results.predict_log(x).to_numpy()[np.arange(len(y)), y].mean()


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


def test_leverage_pays_where_softmax_is_wrong_and_width_pays_more():
    (y, x), test = unequal_spreads(2500), unequal_spreads(20_000, seed=1)
    narrow, wide = (cs.LCOVA(y, x, width=width).fit() for width in (1, 2))
    gain = log_loss(narrow.start, *test) - log_loss(narrow, *test)
    paid = narrow.leverage[narrow.leverage["paid"]]
    assert gain > 0.02
    assert paid["gain"].sum() == pytest.approx(gain, abs=3 * paid["std_err"].sum())
    assert log_loss(wide, *test) < log_loss(narrow, *test) - 0.02


def test_softmax_is_kept_where_it_is_right():
    y, x = simulate(22_000, 5, 12)
    results = cs.LCOVA(y[:2000], x[:2000]).fit()
    assert log_loss(results, y[2000:], x[2000:]) < log_loss(results.start, y[2000:], x[2000:]) + 0.002
    assert log_loss(cs.LCOVA(y[:2000], x[:2000]).fit(strength=0.3), y[2000:], x[2000:]) > 0.02 + log_loss(
        results, y[2000:], x[2000:]
    )


@pytest.mark.parametrize("name", ["anes96", "womenlf"])
def test_small_real_data_lose_nothing_to_softmax(name):
    models = [kind.from_formula(case(name)["formula"], table(name)) for kind in (cs.LCOVA, cs.Softmax)]
    losses = cs.compare(models, cv=5).table["log_loss"]
    assert losses["LCOVA"] < losses["Softmax"] + 0.01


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


@pytest.mark.parametrize("clustered", [False, True])
@pytest.mark.parametrize("dear", [False, True])
def test_blocks_and_views_do_not_matter(monkeypatch, clustered, dear):
    y, x = unequal_spreads(700)
    groups = np.arange(700) // 5 if clustered else None
    if dear:
        monkeypatch.setattr("covastats.solver.heads._DEAR_PASS", 0)
    first = cs.LCOVA(y, x).fit(groups=groups)
    monkeypatch.setattr("covastats.rows.block_rows", lambda entries: 300)
    model = cs.LCOVA(y, x)
    if not clustered:
        model = model.with_training(Training(model.dataset, model.rows.mapped(copy)))
    second = model.fit(groups=groups)
    pd.testing.assert_frame_equal(first.leverage, second.leverage, atol=1e-10)
    np.testing.assert_allclose(second.params, first.params, atol=1e-8)


def test_the_seed_decides_the_held_out_rows():
    y, x = unequal_spreads(300)
    gains = [cs.LCOVA(y, x).fit(rng=seed).leverage["gain"].tolist() for seed in (0, 0, 1)]
    assert gains[0] == gains[1] != gains[2]


def test_counts_equal_expanded_rows_at_a_given_strength():
    y, x = unequal_spreads(300)
    counts = np.random.default_rng(0).integers(0, 4, 300)
    counted = cs.LCOVA(y, x, freq_weights=counts).fit(strength=5)
    expanded = cs.LCOVA(y.repeat(counts), x.repeat(counts, axis=0)).fit(strength=5)
    np.testing.assert_allclose(counted.params, expanded.params, atol=1e-7)
    np.testing.assert_allclose(counted.bse, expanded.bse, rtol=1e-6)


def test_copies_of_a_row_do_not_leak_when_they_are_a_cluster():
    y, x = simulate(150, 4, 8)
    model = cs.LCOVA(y.repeat(10), x.repeat(10, axis=0))
    assert model.fit().leverage["paid"].any()
    assert not model.fit(groups=np.arange(150).repeat(10)).leverage["paid"].any()


def test_partly_known_labels_enter_the_heads_but_not_the_start():
    y, x = unequal_spreads(600)
    labels = np.array(list("abcd"), dtype=object)[y]
    vague = (y >= 2) & (np.arange(600) % 3 == 0)
    labels[vague] = "late"
    results = cs.LCOVA(labels, x, "(a,(b,(c,d)late))").fit(strength=5)
    known = cs.Softmax(labels[~vague], x[~vague]).fit(cov_type="HC0")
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


def test_results_survive_pickling():
    y, x = unequal_spreads(200)
    results = cs.LCOVA(y, x).fit(strength=3)
    pd.testing.assert_frame_equal(pickle.loads(pickle.dumps(results)).tidy(), results.tidy())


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
