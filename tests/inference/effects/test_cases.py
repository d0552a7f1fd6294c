"""Which rows an effect is averaged over, with what weights, and at which values of their variables."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

import covastats as cs
from covastats.errors import CovastatsWarning
from support.data import survey
from support.fits import FORMULA, fitted, numbers, without_rows

pytestmark = pytest.mark.filterwarnings("error::covastats.errors.CovastatsWarning")


def all_averages(results, **rows):
    return np.vstack(
        [
            numbers(results.get_margeff(**rows)),
            numbers(results.get_margeff(at="mean", **rows)),
            numbers(results.get_curve("u", [-1, 1], **rows)),
            numbers(results.decompose_effect("x", **rows)),
        ]
    )


@pytest.mark.parametrize("model", [cs.COVA, cs.OVA, cs.Softmax])
@pytest.mark.parametrize(
    "weights",
    [{"freq_weights": "n"}, {"sampling_weights": "size"}, {"freq_weights": "n", "sampling_weights": "size"}],
)
def test_data_is_weighted_by_the_fits_columns(model, weights, tmp_path):
    results = model.from_formula("y ~ x + u + g", survey(), **weights).fit()
    results.save(tmp_path / "model.json")
    for each in (results, cs.load(tmp_path / "model.json")):
        assert_allclose(all_averages(each, data=survey()[::-1]), all_averages(results), rtol=1e-7, atol=1e-12)


@pytest.mark.parametrize("weights", [survey()["size"], 1 / survey()["size"], survey()["size"].to_numpy()])
def test_rows_of_the_fit_keep_weights_that_were_not_named(weights):
    """The reciprocal keeps the column's name, and must not be taken for it."""
    results = cs.COVA.from_formula("y ~ x + u", survey(), sampling_weights=weights).fit()
    high = survey()["x"] > 0
    expected = all_averages(results, data=survey()[high], weights=np.asarray(weights)[high])
    assert_allclose(all_averages(results, data=survey()[high]), expected)


def test_the_fits_own_array_keeps_its_weights():
    exog = sm.add_constant(survey()[["x", "u"]].to_numpy())
    results = cs.Softmax(survey()["y"], exog, freq_weights=survey()["n"]).fit()
    assert_allclose(numbers(results.get_margeff(exog)), numbers(results.get_margeff()))


@pytest.mark.parametrize("weights", ["n", survey()["n"].to_numpy()])
def test_other_rows_without_weights_count_equally_and_say_so(weights):
    results = cs.COVA.from_formula("y ~ x", survey(), freq_weights=weights).fit()
    others = survey()[["x"]] + 1
    with pytest.warns(CovastatsWarning, match="which data lacks"):
        found = results.get_margeff(others)
    assert_allclose(numbers(found), numbers(results.get_margeff(others, weights=False)))
    results.get_margeff(others[:1])


def test_at_given_values():
    results = fitted("many-way")
    frame = results.get_margeff(at={"x": [-1, "mean"], "g": ["r", "q"]}, variables=["x", "u"]).summary_frame()
    assert sorted(set(frame["at_x"])) == pytest.approx([-1, survey()["x"].mean()])
    assert len(frame) == 4 * 2 * 5
    for (x, g), rows in frame.groupby(["at_x", "at_g"]):
        expected = results.get_margeff(survey().assign(x=x, g=g), variables=["x", "u"])
        assert_allclose(rows[["estimate", "std_err"]], numbers(expected), rtol=1e-7)


def test_typical_values_and_no_rows_at_all():
    data = survey()
    typical = {**data[["x", "u", "size"]].mean(), "g": data["g"].mode()[0]}
    expected = numbers(fitted("chain").get_margeff(typical))
    assert_allclose(numbers(fitted("chain").get_margeff(at="typical")), expected, rtol=1e-7)
    assert_allclose(numbers(without_rows(fitted("chain")).get_margeff(at=typical)), expected, rtol=1e-7)


@pytest.mark.parametrize("at", [None, "typical"])
def test_counts_equal_repeated_rows(at):
    data = survey().assign(n=lambda frame: frame["n"] - 1)
    counted = cs.COVA.from_formula(FORMULA, data, freq_weights="n").fit()
    expanded = numbers(
        cs.COVA.from_formula(FORMULA, data.loc[data.index.repeat(data["n"])]).fit().get_margeff(at=at)
    )
    assert_allclose(numbers(counted.get_margeff(at=at)), expanded, rtol=1e-6)
    incomplete = pd.concat([data[:1].assign(x=np.nan, n=5), data])
    assert_allclose(numbers(counted.get_margeff(incomplete, weights="n", at=at)), expanded, rtol=1e-6)


def test_sampling_weights_weight_the_average():
    results = cs.COVA.from_formula(FORMULA, survey(), sampling_weights="n").fit()
    repeated = survey().loc[survey().index.repeat(survey()["n"])]
    expected = numbers(results.get_margeff(repeated, weights=False))
    assert_allclose(numbers(results.get_margeff()), expected, rtol=1e-7)
