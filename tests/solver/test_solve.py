"""A fit does not depend on the units of its columns, even where the classes are very unequal."""

import numpy as np
import pytest
import statsmodels.api as sm

from support.data import frame
from support.fits import every_model


@every_model
@pytest.mark.parametrize("formula", ["y ~ I(x + 1e6) + I(w * 1e-8)", "y ~ I(x * 1e9) + I(w - 3e5)"])
def test_units_do_not_matter(kind, formula):
    data = frame(400, 3)
    odd, plain = kind.from_formula(formula, data).fit(), kind.from_formula("y ~ x + w", data).fit()
    np.testing.assert_allclose(odd.tvalues.iloc[1:], plain.tvalues.iloc[1:], rtol=1e-7)
    np.testing.assert_allclose(odd.predict(data), plain.predict(data), rtol=1e-7)


@every_model
@pytest.mark.filterwarnings("ignore::covastats.errors.SeparationWarning")
def test_very_unequal_classes(kind):
    rng = np.random.default_rng(0)
    y, x = np.repeat([0, 1, 2], [5000, 3, 2]), sm.add_constant(rng.normal(size=(5005, 2)))
    results, rescaled = kind(y, x).fit(), kind(y, x * [1, 1e6, 1e-8]).fit()
    assert results.converged
    assert np.isfinite(results.bse).all(axis=None)
    np.testing.assert_allclose(results.tvalues, rescaled.tvalues, rtol=1e-6)
