"""LCOVA's choice of strengths on held-out rows: it moves a head only where that pays."""

from copy import copy

import numpy as np
import pandas as pd
import pytest

import covastats as cs
from covastats.design.dataset import Training
from support.data import simulate, unequal_spreads
from support.reference import case, table


def log_loss(results, y, x):
    return -results.predict_log(x).to_numpy()[np.arange(len(y)), y].mean()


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


def test_copies_of_a_row_do_not_leak_nor_do_near_copies_that_are_a_cluster():
    y, x = simulate(150, 4, 8)
    copies = x.repeat(10, axis=0)
    assert not cs.LCOVA(y.repeat(10), copies).fit().leverage["paid"].any()
    copies[:, -1] += np.random.default_rng(0).normal(0, 1e-6, len(copies))
    model = cs.LCOVA(y.repeat(10), copies)
    assert model.fit().leverage["paid"].any()
    assert not model.fit(groups=np.arange(150).repeat(10)).leverage["paid"].any()
