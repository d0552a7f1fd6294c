"""Exactly what rests on an aliased or an infinite coefficient is missing, and a warning says why."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import covastats as cs
from covastats.errors import AliasingWarning, SeparationWarning
from support.data import lacking_level, simulate
from support.fits import numbers

pytestmark = pytest.mark.filterwarnings("error::covastats.errors.CovastatsWarning")


def test_exactly_the_probabilities_that_need_an_aliased_coefficient_are_missing():
    with pytest.warns(SeparationWarning):
        results = cs.COVA.from_formula("y ~ x + g", lacking_level()).fit()
    with pytest.warns(AliasingWarning, match=r"g\[T.rare\].*d vs e"):
        found = results.get_prediction({"x": [0, 0], "g": ["p", "rare"]})
    assert found.se.isna().to_numpy().tolist() == [[False] * 5, [False, False, False, True, True]]
    assert found.groups.se.notna().all(axis=None)


def test_errors_that_need_an_infinite_coefficient_are_missing():
    with pytest.warns(SeparationWarning):
        results = cs.COVA.from_formula("y ~ x + g", lacking_level()).fit(method="ml")
    found = results.get_prediction({"x": [0, 0], "g": ["p", "rare"]}, nonestimable="zero")
    with pytest.warns(SeparationWarning, match="infinite coefficient"):
        assert found.se.isna().to_numpy().tolist() == [[False] * 5, [False, False, True, True, True]]
    assert found.prob.loc[1, ["d", "e"]].sum() < 1e-10


def missing(frame, column):
    return {tuple(row) for row in frame.loc[frame[column].isna(), ["variable", "level", "class"]].to_numpy()}


def test_exactly_the_effects_that_need_an_aliased_coefficient_are_missing():
    with pytest.warns(SeparationWarning):
        results = cs.COVA.from_formula("y ~ x + g", lacking_level()).fit()
    with pytest.warns(AliasingWarning, match=r"4 of the 20 effects.*g\[T.rare\]"):
        frame = results.get_margeff().summary_frame()
    expected = {(*change, label) for change in [("x", None), ("g", "rare")] for label in "de"}
    assert missing(frame, "estimate") == missing(frame, "std_err") == expected
    assert np.isfinite(numbers(results.get_margeff(at={"g": "p"}, variables="x"))).all()


def test_a_repeated_column_has_no_effect_of_its_own():
    y, x = simulate(300, 3, 4)
    with pytest.warns(AliasingWarning):
        found = numbers(cs.COVA(y, np.column_stack([x, 2 * x[:, 3]])).fit().get_margeff())
    assert_allclose(found[:6], numbers(cs.COVA(y, x).fit().get_margeff())[:6], rtol=1e-7)
    assert np.isnan(found[6:]).all()


def test_errors_of_effects_that_need_an_infinite_coefficient_are_missing():
    with pytest.warns(SeparationWarning):
        results = cs.COVA.from_formula("y ~ x + g", lacking_level()).fit(method="ml")
    with pytest.warns(SeparationWarning, match="infinite coefficient"):
        frame = results.get_margeff(nonestimable="zero").summary_frame()
    assert frame["estimate"].notna().all()
    assert missing(frame, "std_err") == {
        (*change, label) for change in [("x", None), ("g", "rare")] for label in "cde"
    }
