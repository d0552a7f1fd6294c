"""Shared slopes, stage formulas, many-way stages and partly known labels, each against another route."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from hypothesis import given, settings

import covastats as cs
from covastats.errors import CovastatsError, SeparationWarning, TreeError
from support.data import frame, simulate, survey, trees


def stacked(data):
    """The chain's stages one under another, with the first branch as the event."""
    parts = [
        data[data.y >= label].assign(stage=label, event=lambda d: 1.0 * (d.y == d.stage)) for label in "abc"
    ]
    return pd.concat(parts).reset_index(names="row")


@pytest.mark.parametrize("cov_type", ["nonrobust", "HC0"])
def test_some_shared_slopes_equal_one_logit_on_the_stacked_stages(cov_type):
    data = survey(600, 4)
    long = stacked(data)
    robust = {"cov_type": "cluster", "cov_kwds": {"groups": long.row, "use_correction": False}}
    theirs = sm.formula.logit("event ~ 0 + stage + stage:u + year", long).fit(
        disp=0, **(robust if cov_type == "HC0" else {})
    )
    ours = cs.COVA.from_formula("y ~ u + year", data, parallel=["year"]).fit(cov_type=cov_type)
    names = [[f"stage[{s}]" for s in "abc"], [f"stage[{s}]:u" for s in "abc"], ["year"] * 3]
    np.testing.assert_allclose(ours.params, [theirs.params[row] for row in names], rtol=1e-7)
    np.testing.assert_allclose(ours.bse, [theirs.bse[row] for row in names], rtol=1e-7)
    assert (ours.n_params, ours.llf) == (7, pytest.approx(theirs.llf))


def test_shared_slopes_are_judged_on_the_stacked_design():
    data = survey(600, 4).assign(
        flag=lambda d: 1.0 * ((d.index % 7 == 0) & (d.y < "c")), twice=lambda d: 2 * d.u
    )
    results = cs.COVA.from_formula("y ~ u + flag + twice", data, parallel=True).fit()
    assert results.params.isna().all(axis=1).tolist() == [False, False, False, True]
    assert set(results.tidy().estimator) == {"ml"}
    data["flag"] = 1.0 * ((data.index % 7 == 0) & (data.y == "a"))
    model = cs.COVA.from_formula("y ~ u + flag", data, parallel=True)
    with pytest.warns(SeparationWarning, match="flag"):
        firth, limit = model.fit(), model.fit(method="ml")
    long = stacked(data)
    one_logit = cs.COVA.from_formula("event ~ 0 + stage + u + flag", long.assign(event=-long.event)).fit(
        method="firth"
    )
    np.testing.assert_allclose(
        firth.params.loc[["u", "flag"]].iloc[:, 0], one_logit.params.loc[["u", "flag"]].iloc[:, 0], rtol=1e-6
    )
    assert (limit.params.loc["flag"] == np.inf).all()
    assert np.isfinite(limit.bse.drop("flag")).all(axis=None)


def test_shared_slopes_need_a_binary_tree_and_known_terms():
    with pytest.raises(TreeError, match="binary"):
        cs.COVA.from_formula("y ~ u", survey(600, 4), tree=("a", ("b", "c", "d")), parallel=True)
    with pytest.raises(CovastatsError, match="'q'"):
        cs.COVA.from_formula("y ~ u", survey(600, 4), parallel=["q"])


def test_a_stage_may_have_its_own_formula():
    data = survey(600, 4)
    results = cs.COVA.from_formula(
        "y ~ u", data, tree="(a,(b,(c,d)late))", stage_formulas={"late": "~ year + np.log(size)"}
    ).fit()
    late = data[data.y >= "c"]
    theirs = sm.formula.logit("event ~ year + np.log(size)", late.assign(event=1.0 * (late.y == "c"))).fit(
        disp=0
    )
    rows = results.tidy().query("stage == 'c vs d'").set_index("term")
    np.testing.assert_allclose(
        rows.loc[theirs.params.index, ["estimate", "std_err"]].T, [theirs.params, theirs.bse], rtol=1e-7
    )
    assert (len(rows), results.n_params, results.notes) == (3, 7, [])
    assert np.isfinite(results.predict(data)).all(axis=None)


def test_partly_known_labels_enter_the_stages_above_their_node():
    data, tree = survey(600, 4), "(a,(b,(c,d)late))"
    hidden = (data.index % 2 == 0) & (data.y >= "c")
    results = cs.COVA.from_formula("y ~ u", data.assign(y=data.y.mask(hidden, "late")), tree=tree).fit()
    known, rest = (cs.COVA.from_formula("y ~ u", rows, tree=tree).fit() for rows in (data, data[~hidden]))
    np.testing.assert_allclose(
        results.params, np.c_[known.params.iloc[:, :2], rest.params.iloc[:, 2]], rtol=1e-8
    )
    assert (results.classes, results.nobs) == (list("abcd"), len(data))
    assert f"{hidden.sum()} observations are known only to be in 'late'" in results.notes[0]


def test_a_many_way_stage_equals_mnlogit_on_its_rows():
    data = survey(600, 4)
    results = cs.COVA.from_formula("y ~ u + year", data, tree=("a", ("b", "c", "d"))).fit()
    rows = data[data.y > "a"]
    theirs = sm.MNLogit(rows.y, sm.add_constant(rows[["u", "year"]])).fit(disp=0)
    assert list(results.params.columns) == ["a vs {b, c, d}", "c vs b", "d vs b"]
    np.testing.assert_allclose(results.params.iloc[:, 1:], theirs.params, rtol=1e-7)
    np.testing.assert_allclose(results.bse.iloc[:, 1:], theirs.bse, rtol=1e-7)


@settings(max_examples=30, deadline=None, derandomize=True)
@given(trees(range(6)))
def test_stage_log_likelihoods_add_up_to_that_of_the_predictions(tree):
    y, x = simulate(400, 6, 3)
    results = cs.COVA(y, x, tree).fit()
    prob = results.predict(x).to_numpy()
    np.testing.assert_allclose(prob.sum(axis=1), 1, rtol=1e-13)
    assert results.stage_table().llf.sum() == pytest.approx(np.log(prob[np.arange(400), y]).sum(), rel=1e-12)
    assert results.llf == pytest.approx(results.stage_table().llf.sum(), rel=1e-14)


@pytest.mark.parametrize(("tree", "culprit"), [((0, (1, 1, 2)), "1"), ((0, (1, 2, 7)), "7"), ((0, 1), "2")])
def test_a_tree_that_disagrees_with_the_data_names_the_class(tree, culprit):
    with pytest.raises(TreeError, match=f"lass {culprit} "):
        cs.COVA.from_formula("y ~ x", frame(400, 3), tree=tree)
