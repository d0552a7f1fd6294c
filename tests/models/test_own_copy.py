"""A model is unaffected by what its caller does to the inputs afterwards."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import covastats as cs
from support.data import simulate


def answers(model):
    results, groups = model.fit(), np.where(np.arange(300) < 5, np.nan, np.arange(300) % 40)
    return [
        results.predict(),
        results.get_prediction().se,
        results.get_margeff().summary_frame()[["estimate", "std_err"]],
        results.stages[0].model.exog,
        model.fit(groups=groups).bse,
        cs.compare({"model": model}, cv=2).table["log_loss"],
    ]


@pytest.mark.parametrize("wrap", [np.asarray, lambda x: pd.DataFrame(x, copy=False), sparse.csr_array])
def test_later_changes_to_the_inputs_change_nothing(wrap):
    y, x = simulate(300, 3, 3)
    x[:, 1] += 1000
    counts = 1.0 + np.arange(300) % 2
    expected = answers(cs.COVA(y.copy(), x.copy(), freq_weights=counts.copy()))
    assert_allclose(expected[3], x, rtol=1e-15)
    exog = wrap(x)
    model = cs.COVA(y, exog, freq_weights=counts)
    for values in (y, counts, exog.data if sparse.issparse(exog) else x):
        values[:] = values[::-1] * 2
    for found, wanted in zip(answers(model), expected, strict=True):
        assert_allclose(found, wanted, rtol=1e-7)
