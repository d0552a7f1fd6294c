"""Which rows an effect is averaged over, and with what weights."""

import dask.dataframe as dd
import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

import covastats as cs
from covastats.errors import CovastatsError, CovastatsWarning, DataError
from support.data import lacking_level, survey
from support.fits import FORMULA, TREE, fitted, numbers
from support.oracles import brute_errors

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


def test_dask_data_is_weighted_and_reaches_stages_as_in_memory():
    lazy = dd.from_pandas(survey(), npartitions=3)
    expected = cs.COVA.from_formula("y ~ x + g", survey(), freq_weights="n").fit()
    results = cs.COVA.from_formula("y ~ x + g", lazy, freq_weights=lazy["n"]).fit()
    for rows, same in ((None, None), (lazy, None), (lazy.drop(columns="y"), survey().drop(columns="y"))):
        found = results.get_margeff(rows, of="stage")
        assert_allclose(numbers(found), numbers(expected.get_margeff(same, of="stage")), rtol=1e-7)


@pytest.mark.parametrize("given", [False, True])
@pytest.mark.parametrize("terms", ["x", "x + u + size + n + id"])
def test_a_stages_effects_are_statsmodels_on_its_own_rows(terms, given):
    data = survey()
    results = cs.COVA.from_formula(f"y ~ {terms}", data).fit()
    effects = results.get_margeff(data if given else None, of="stage").summary_frame()
    for label, (_, found) in zip("abcd", effects.groupby("stage", sort=False), strict=True):
        own = data[data["y"] >= label]
        logit = sm.Logit(own["y"] == label, sm.add_constant(own[terms.split(" + ")])).fit(disp=0)
        expected = logit.get_margeff()
        assert_allclose(numbers(found), np.column_stack([expected.margeff, expected.margeff_se]), rtol=1e-6)


@pytest.mark.parametrize("model", ["chain", "clusters", "parallel", "LCOVA"])
@pytest.mark.parametrize("n_labelled", [0, 20])
def test_a_row_without_a_label_counts_with_its_chance_of_reaching_the_stage(model, n_labelled):
    results, data = fitted(model), survey()[:30].copy()
    data.loc[n_labelled:, "y"] = None
    tree = results.tree
    stages = [s for s, node in enumerate(tree.nodes) for _ in range(1 if len(node.children) == 2 else 3)]
    below = [[leaf for branch in tree.branches(s) for leaf in branch] for s in stages]
    changes = [{"g": "p"}, {"g": "q"}, {"x": data["x"] - 1e-4}, {"x": data["x"] + 1e-4}]

    def brute(results):
        prob = results.predict(data)
        reach = np.array(
            [np.where(data["y"].isna(), prob[own].sum(axis=1), data["y"].isin(own)) for own in below]
        )
        p, q, down, up = (results.get_prediction(data.assign(**each)).stages.prob.T for each in changes)
        return [np.average(each, axis=1, weights=reach) for each in ((up - down) / 2e-4, q - p, q)]

    rows = data if n_labelled else data.drop(columns="y")
    effects = results.get_margeff(rows, variables=["x", "g"], between={"g": ["p", "q"]}, of="stage")
    found = np.vstack([numbers(effects), numbers(results.get_curve("g", ["q"], data=rows, of="stage"))])
    assert_allclose(found[:, 0], np.ravel(brute(results)), rtol=1e-5)
    assert_allclose(found[:, 1], brute_errors(results, brute, 1e-4), rtol=1e-4)


def test_a_computed_response_tells_which_rows_reach_a_stage():
    results = cs.COVA.from_formula("np.minimum(n, 3) ~ x", survey()).fit()
    expected = numbers(results.get_margeff(of="stage"))
    assert_allclose(numbers(results.get_margeff(survey(), of="stage")), expected)


def test_a_level_that_never_reaches_a_stage_does_not_spoil_its_effects():
    results = cs.COVA.from_formula("y ~ x + g", lacking_level()).fit(method="firth")
    assert np.isfinite(numbers(results.get_margeff(variables="x", of="stage"))).all()
    with pytest.warns(CovastatsWarning, match="cannot estimate"):
        assert np.isnan(numbers(results.get_margeff(variables="x", of="stage", common_rows=True))[-1]).all()


def test_a_stage_that_no_row_reaches():
    results = cs.COVA.from_formula(FORMULA, survey(), TREE).fit()
    with pytest.warns(CovastatsWarning, match="No row of data reaches stage 'c vs d vs e'"):
        found = results.get_margeff(survey().query("y < 'c'"), variables="x", of="stage")
    assert np.isnan(found.summary_frame()["estimate"]).tolist() == [False, False, True, True, True]
    with pytest.raises(DataError, match="'y' has the value 'z'"):
        results.get_margeff(survey().assign(y="z"), of="stage")


def test_a_variable_named_risk_cannot_overwrite_a_column():
    results = cs.COVA.from_formula("y ~ x + risk", survey().rename(columns={"u": "risk"})).fit()
    with pytest.raises(CovastatsError, match="Rename the variable 'risk'"):
        results.decompose_effect("x", at={"risk": [0, 1]})
