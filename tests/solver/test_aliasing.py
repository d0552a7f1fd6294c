"""Which columns a stage's rows can tell apart."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm

import covastats as cs
from covastats.errors import AliasingWarning, SeparationWarning
from support.data import frame, simulate


@pytest.mark.filterwarnings("ignore::covastats.errors.SeparationWarning")
@pytest.mark.parametrize("absent", ["a", "c"])
def test_a_level_absent_from_one_stage_is_aliased_there_alone(absent):
    data = frame(400, 3)
    data = data[(data.y == 0) | (data.g != absent)]
    results = cs.COVA.from_formula("y ~ x + g", data).fit()
    assert results.params.isna().sum().tolist() == [0, 1]
    assert results.n_params == 7
    assert ("changes the meaning of 'g[T.b]'" in results.notes[-1]) == (absent == "a")
    with pytest.warns(AliasingWarning, match="'1 vs 2'"):
        prob = results.predict(pd.DataFrame({"x": 0.0, "g": [absent, "b"]}))
    assert prob.isna().to_numpy().tolist() == [[False, True, True], [False] * 3]


def test_separation_and_aliasing_that_few_rows_show():
    y, x = simulate(50_000, 3, 26)
    x[:, 5] = 0.0
    x[np.flatnonzero(y == 0)[:2], 5] = 1.0
    with pytest.warns(SeparationWarning, match="x5"):
        results = cs.COVA(y, x).fit(method="ml")
    np.testing.assert_array_equal(results.params.iloc[5], [np.inf, np.nan])
    rest = x[:, 5] == 0
    theirs = sm.Logit(y[rest] == 0, np.delete(x[rest], 5, axis=1)).fit(disp=0)
    np.testing.assert_allclose(np.delete(results.bse.iloc[:, 0], 5), theirs.bse, rtol=1e-6)
