"""Monte-Carlo losses and regrets on a population whose probabilities are known."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import entr, expit
from sklearn.linear_model import LogisticRegression
from threadpoolctl import threadpool_limits

import covastats as cs
from covastats.errors import ConvergenceWarning, DataError
from support.data import gaussians


def uniform(x):
    return np.full((len(x), 3), 1 / 3)


def test_guessing_loses_log_k_on_the_same_draws():
    pop = gaussians(14)
    assert_allclose(pop.bayes_loss(3000).estimate + pop.regret(uniform, 3000).total, np.log(3), rtol=1e-12)


def test_run_until_is_the_same_on_any_thread_count():
    traces = []
    for limit in (1, 2):
        with threadpool_limits(limit):
            traces.append(gaussians().bayes_loss(std_err=0.002, rng=np.random.default_rng(3)).trace)
    assert_array_equal(*traces)
    assert traces[0].std_err.iloc[-1] <= 0.002 < traces[0].std_err.iloc[-2]
    with pytest.warns(ConvergenceWarning, match="Raise n"):
        gaussians().regret(uniform, 100, std_err=1e-6)


def test_several_models_are_paired():
    pop = gaussians()
    x, y = pop.sample(500)
    fitted = LogisticRegression().fit(np.column_stack([np.ones(500), x]), y)
    both = pop.regret({"logit": fitted, "twin": fitted, "guess": uniform}, 3000, add_constant=True)
    pd.testing.assert_frame_equal(both["guess"].stages, pop.regret(uniform, 3000).stages)
    assert both.differences["twin", "logit"].std_err == 0 < both["logit"].std_err
    assert_allclose(both.table.difference["guess"], both["guess"].total - both["logit"].total)
    assert 0 < both["logit"].total < both["guess"].total
    with pytest.raises(DataError, match="a column for each class"):
        pop.regret(lambda x: np.zeros(len(x)), 10)


def test_own_population_agrees_with_its_finite_table():
    def posterior(x):
        return np.column_stack([expit(x), expit(-x)])

    pop = cs.Population(lambda n, rng: rng.integers(3, size=n), posterior, ["yes", "no"])
    table = posterior(np.arange(3))
    loss = pop.bayes_loss(20_000)
    assert abs(loss.estimate - entr(table).sum() / 3) < 3 * loss.std_err
    exact = cs.regret(table, [[0.9, 0.1]] * 3, weights=np.ones(3)).total
    result = pop.regret(lambda x: pd.DataFrame({"no": 0.1, "yes": np.full(len(x), 0.9)}), 20_000)
    assert abs(result.total - exact) < 3 * result.std_err
    assert abs((pop.sample(20_000)[1] == "yes").mean() - table[:, 0].mean()) < 0.01


def test_a_model_that_reorders_the_rows_of_a_population_is_refused():
    def posterior(x):
        return pd.DataFrame({"a": x["u"], "b": 1 - x["u"]})

    def sampler(n, generator):
        return pd.DataFrame({"u": generator.random(n)}, np.arange(n) + 1)

    population = cs.Population(sampler, posterior, "ab")
    assert_allclose(population.regret(lambda x: posterior(x).reset_index(drop=True), 50).total, 0, atol=1e-15)
    with pytest.raises(DataError, match="different indexes"):
        population.regret(lambda x: posterior(x.sort_values("u")), 50)
