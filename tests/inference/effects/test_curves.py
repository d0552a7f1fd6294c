"""Average probabilities against one variable."""

import pandas as pd
import pytest
from numpy.testing import assert_allclose

from support.data import survey
from support.fits import fitted
from support.oracles import brute_errors

pytestmark = pytest.mark.filterwarnings("error::covastats.errors.CovastatsWarning")


@pytest.mark.parametrize(("name", "values"), [("u", [-1.0, 2.0]), ("g", ["p", "q", "r"])])
def test_curves_average_predictions(name, values):
    results, data = fitted("OVA"), survey()[:8]

    def brute(results):
        rows = pd.concat([data.assign(**{name: value}) for value in values])
        return results.predict(rows).to_numpy().reshape(len(values), 8, 5).mean(axis=1)

    curve = results.get_curve(name, values, data=data)
    assert " ".join(curve) == "variable value class estimate std_err conf_low conf_high"
    assert_allclose(curve["estimate"], brute(results).ravel())
    assert_allclose(curve["std_err"], brute_errors(results, brute), rtol=1e-6)


def test_a_curve_at_typical_values_is_a_prediction():
    results, data = fitted("many-way"), survey()
    curve = results.get_curve("x", at="typical")
    assert (curve["value"].min(), curve["value"].max()) == (data["x"].min(), data["x"].max())
    assert "at their means" in curve.attrs["description"]
    rows = pd.DataFrame(
        {"x": curve["value"].unique(), **data[["u", "size"]].mean(), "g": data["g"].mode()[0]}
    )
    assert_allclose(curve.iloc[:, 3:], results.get_prediction(rows).summary_frame().iloc[:, 2:], rtol=1e-8)
