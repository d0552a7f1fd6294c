"""Effects on a stage's conditional probability are averaged over the rows that reach the stage."""

import dask.dataframe as dd
import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

import covastats as cs
from covastats.errors import CovastatsWarning, DataError
from support.data import lacking_level, survey
from support.fits import FORMULA, TREE, fitted, numbers
from support.oracles import brute_errors

pytestmark = pytest.mark.filterwarnings("error::covastats.errors.CovastatsWarning")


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
