"""l2="auto": when there is a ridge, and that it predicts well."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.datasets import make_classification
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss

import covastats as cs
from covastats.errors import CovastatsError
from covastats.penalties.automatic import relevant_scales
from covastats.results.results import fitted_of
from support.data import simulate

FEATURES, LABELS = make_classification(2200, 80, n_informative=5, n_classes=3, random_state=0)
DESIGN = np.column_stack([np.ones(2200), FEATURES])
X, y, NEW_X, NEW_Y = DESIGN[:200], LABELS[:200], DESIGN[200:], LABELS[200:]


def loss(results):
    return log_loss(NEW_Y, results.predict(NEW_X))


@pytest.mark.parametrize("kind", [cs.COVA, cs.OVA, cs.Softmax])
def test_narrow_data_keep_maximum_likelihood(kind):
    model = kind(*simulate(2000, 4, 3))
    ours = model.fit(l2="auto")
    assert ours.l2 == 0
    pd.testing.assert_frame_equal(ours.tidy(), model.fit().tidy())


def test_one_separating_dummy_brings_a_ridge():
    codes, x = simulate(2000, 3, 3)
    dummy = (codes == 0) & (np.arange(2000) < 50)
    ours = cs.COVA(codes, np.column_stack([x, dummy])).fit(l2="auto")
    assert ours.l2 > 0
    assert "chosen by held-out log-loss" in " ".join(ours.notes)


@pytest.mark.parametrize("kind", [cs.COVA, cs.OVA])
def test_among_idle_columns_it_beats_every_plain_ridge(kind):
    model = kind(y, X)
    assert loss(model.fit(l2="auto")) < min(loss(model.fit(l2=l2)) for l2 in (3, 10, 30, 100, 300))


def test_noise_is_not_taken_for_relevance():
    rng = np.random.default_rng(0)
    noise = np.column_stack([np.ones(600), rng.normal(size=(600, 300))])
    prob = cs.COVA(np.arange(90) % 3, noise[:90]).fit(l2="auto").predict(noise[90:])
    assert -np.log(prob).mean(axis=None) < np.log(3) + 0.05


def test_units_order_and_storage_change_nothing():
    rng = np.random.default_rng(0)
    expected = cs.COVA(y, X).fit(l2="auto").predict(NEW_X)
    units, order = np.append(1, 10 ** rng.uniform(-9, 9, 80)), rng.permutation(200)
    for x in (X[order] * units, sparse.csr_array(X[order] * units)):
        assert_allclose(cs.COVA(y[order], x).fit(l2="auto").predict(NEW_X * units), expected, atol=1e-5)


def test_counts_choose_as_repeated_rows_do():
    counts = np.random.default_rng(0).integers(0, 8, 200)
    repeated = cs.COVA(y.repeat(counts), X.repeat(counts, axis=0)).fit(l2="auto")
    assert_allclose(cs.COVA(y, X, freq_weights=counts).fit(l2="auto").params, repeated.params, atol=1e-4)


def test_relevance_is_the_correlation_ratio():
    frame = pd.DataFrame(X[:, 1:])
    ratio = frame.groupby(y).transform("mean").std() / frame.std()
    expected = frame.std(ddof=0) / (ratio / ratio.mean() + 0.05)
    assert_allclose(relevant_scales(cs.COVA(y, X).rows)[1:], expected)


def test_given_scales_are_a_ridge_on_the_rescaled_columns():
    scales, event = np.linspace(0.5, 3, 81), y == 0
    ours = cs.COVA(event, X).fit(l2=2.0, standardize=scales)
    theirs = LogisticRegression(C=0.5, solver="newton-cholesky", tol=1e-12).fit((X / scales)[:, 1:], event)
    assert_allclose(ours.predict(NEW_X), theirs.predict_proba((NEW_X / scales)[:, 1:]), atol=1e-6)


def test_explicit_options_keep_their_meaning():
    model = cs.COVA(y, X[:, :30])
    assert model.fit(l2="auto", method="firth").l2 == model.fit(l2="auto", method="ml").l2 == 0
    own_units = model.fit(l2="auto", standardize=False)
    assert_allclose(own_units.params, model.fit(l2=own_units.l2, standardize=False).params)


def test_a_refit_learns_its_scales_from_its_own_rows():
    whole, part = cs.COVA(y, X).fit(l2="auto"), cs.COVA(NEW_Y[:150], NEW_X[:150])
    assert part.refit(fitted_of(whole)).options == fitted_of(part.fit(l2="auto")).fit.options


def test_the_scales_are_saved(tmp_path):
    ours = cs.COVA(y, X).fit(l2="auto")
    ours.save(tmp_path / "model.json")
    assert fitted_of(cs.load(tmp_path / "model.json")).fit.options == fitted_of(ours).fit.options


@pytest.mark.parametrize(
    ("l2", "scales", "message"),
    [(1, [1, 2], "2 scales"), (1, np.zeros(81), "positive scale"), ("auto", np.ones(81), "use l2='cv'")],
)
def test_bad_scales(l2, scales, message):
    with pytest.raises(CovastatsError, match=message):
        cs.COVA(y, X).fit(l2=l2, standardize=scales)


def test_a_wide_design_is_shrunk_as_well_as_by_the_best_ridge_in_its_own_units():
    rng = np.random.default_rng(0)
    codes, shares = np.arange(1200) % 3, 1 / np.arange(1, 12_001)
    words = rng.choice(12_000, (1200, 20), p=shares / shares.sum())
    words[:, 0] = 20 + 3 * rng.integers(10, size=1200) + codes
    counts = sparse.csr_array(
        (np.ones(words.size), (np.arange(1200).repeat(20), words.ravel())), (1200, 12_000)
    )
    x = sparse.hstack([np.ones((1200, 1)), counts], format="csr")
    model = cs.COVA(codes[:600], x[:600])

    def held_out(**options):
        return log_loss(codes[600:], model.fit(**options).predict(x[600:]))

    assert held_out(l2="auto") < 1.02 * min(held_out(l2=l2, standardize=False) for l2 in (0.1, 1, 10))
