"""Counts are repeated rows, and one mask serves the rows, their weights and their clusters."""

import numpy as np
import pytest
import statsmodels.api as sm

from covastats.errors import DataError
from support.data import frame
from support.fits import assert_same_estimates, every_model


@every_model
@pytest.mark.parametrize(
    "options", [{}, {"cov_type": "HC0"}, {"groups": "id"}, {"method": "firth"}, {"l2": 3.0}]
)
def test_counts_equal_expanded_rows(kind, options):
    data = frame(400, 3).assign(n=lambda d: d.index % 4)
    counted = kind.from_formula("y ~ x + g", data, freq_weights="n").fit(**options)
    expanded = kind.from_formula("y ~ x + g", data.loc[data.index.repeat(data.n)]).fit(**options)
    assert_same_estimates(counted, expanded)
    assert counted.nobs == expanded.nobs
    np.testing.assert_allclose(counted.cov_params(), expanded.cov_params(), rtol=1e-6, atol=1e-12)


@every_model
def test_one_row_mask_serves_weights_and_clusters(kind):
    data = frame(400, 3).assign(n=lambda d: 1 + d.index % 3, id=lambda d: d.id.astype(float))
    holed = data.copy()
    holed.loc[5, "x"] = holed.loc[9, "id"] = np.nan
    results = kind.from_formula("y ~ x", holed, freq_weights="n").fit(groups="id")
    assert_same_estimates(
        results, kind.from_formula("y ~ x", data.drop([5, 9]), freq_weights="n").fit(groups="id")
    )
    assert "2 of 400 rows dropped" in str(results.summary())
    arrays = kind(holed.y, sm.add_constant(holed[["x"]].fillna(0)).mask(holed.x.isna()), freq_weights=holed.n)
    assert_same_estimates(arrays.fit(groups=holed.id), results)


@every_model
@pytest.mark.parametrize(("column", "value"), [("n", -1.0), ("n", np.nan), ("x", np.inf)])
def test_bad_values_name_their_column_and_row(kind, column, value):
    data = frame(400, 3).assign(n=1.0).set_axis([f"r{i}" for i in range(400)])
    data.loc["r17", column] = value
    with pytest.raises(DataError, match=f"(?s)(?=.*'{column}')(?=.*r17)"):
        kind.from_formula("y ~ x", data, freq_weights="n")
    with pytest.raises(DataError, match=f"(?s)(?=.*'{column}')(?=.*r17)"):
        kind(data.y, data[["x", "w"]], freq_weights=data.n)
