"""Inputs that break other packages, on every model."""

import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy.special import expit
from sklearn.datasets import load_iris

import covastats as cs
from covastats.errors import AliasingWarning, DataError, SeparationWarning, TreeError
from covastats.results.results import fitted_of
from support.data import frame, simulate
from support.fits import assert_same_estimates, every_model
from support.reference import table


@every_model
@pytest.mark.parametrize(
    ("recode", "labels"),
    [
        (lambda y: y.map({0: "ant", 1: "bee", 2: "cat"}), ["ant", "bee", "cat"]),
        (lambda y: 10 * y + 10, [10, 20, 30]),
        (lambda y: y.astype("Int64"), [0, 1, 2]),
        (
            lambda y: pd.Categorical.from_codes(y, ["low", "mid", "high"], ordered=True),
            ["low", "mid", "high"],
        ),
    ],
)
def test_any_kind_of_response_gives_the_same_fit(kind, recode, labels):
    data = frame(400, 3)
    results = kind.from_formula("y ~ x + w", data.assign(y=recode(data.y))).fit()
    assert_same_estimates(results, kind.from_formula("y ~ x + w", data).fit())
    assert list(results.predict(data).columns) == results.classes == labels
    assert str(labels[0]) in results.params.columns[0]


@every_model
def test_two_classes_equal_a_logit_for_the_first(kind):
    y, x = simulate(300, 2, 4)
    results, logit = kind(y == 1, x).fit(), sm.Logit(y == 0, x).fit(disp=0)
    assert results.classes == [False, True]
    np.testing.assert_allclose(results.params.iloc[:, 0], logit.params, rtol=1e-8)
    np.testing.assert_allclose(results.bse.iloc[:, 0], logit.bse, rtol=1e-7)


@every_model
def test_one_class_is_an_error(kind):
    with pytest.raises(DataError, match="'y'"):
        kind.from_formula("y ~ x", frame(400, 3).assign(y="only"))


@pytest.mark.parametrize(("tree", "culprit"), [((0, (1, 1, 2)), "1"), ((0, (1, 2, 7)), "7"), ((0, 1), "2")])
def test_a_tree_that_disagrees_with_the_data_names_the_class(tree, culprit):
    with pytest.raises(TreeError, match=f"lass {culprit} "):
        cs.COVA.from_formula("y ~ x", frame(400, 3), tree=tree)


def test_a_chain_of_a_thousand_classes():
    y = np.repeat(np.arange(1000), 3)
    prob = cs.COVA(y, np.ones((3000, 1))).fit().predict(np.ones((2, 1)))
    np.testing.assert_allclose(prob, 1e-3, rtol=1e-9)


def test_the_most_probable_class_need_not_be_down_the_most_probable_branch():
    results = cs.COVA.from_formula(
        "y ~ 1", pd.DataFrame({"y": list("AAAABBBCCC")}), tree=("A", ("B", "C"))
    ).fit()
    np.testing.assert_allclose(results.predict().iloc[0], [0.4, 0.3, 0.3])
    assert set(results.predict_class()) == {"A"}


@every_model
def test_a_row_alone_equals_the_row_in_a_batch(kind):
    data = frame(400, 3)
    results = kind.from_formula("y ~ scale(x) * g + w", data).fit()
    np.testing.assert_allclose(results.predict(data.iloc[[7]]), results.predict(data).iloc[[7]], rtol=1e-13)


@every_model
def test_iris_has_finite_labelled_estimates(kind):
    iris = load_iris(as_frame=True)
    x, y = sm.add_constant(iris.data), iris.target_names[iris.target]
    with pytest.warns(SeparationWarning, match="setosa.*Firth"):
        results = kind(y, x).fit()
    assert results.converged
    assert np.isfinite(results.tidy()[["estimate", "std_err"]]).all(axis=None)
    assert np.isfinite(results.predict(x)).all(axis=None)
    assert list(results.stage_table().estimator) == ["firth", "ml", "ml"][: len(results.stage_table())]


def test_a_dummy_within_one_class_touches_only_its_stage():
    data = frame(400, 4)
    data["flag"] = (data.index % 9 == 0) & (data.y != 2)
    with pytest.warns(SeparationWarning, match=r"'2 vs 3' is quasi-completely separated.*flag"):
        results = cs.COVA.from_formula("y ~ x + flag", data).fit()
    assert list(results.stage_table().estimator) == ["ml", "ml", "firth"]
    logit = sm.Logit(data.y == 0, sm.add_constant(data[["x", "flag"]].astype(float))).fit(disp=0)
    np.testing.assert_allclose(results.params.iloc[:, 0], logit.params, rtol=1e-8)
    with pytest.warns(SeparationWarning, match="inf"):
        limit = cs.COVA.from_formula("y ~ x + flag", data).fit(method="ml")
    assert (
        limit.params.iloc[:, 2].to_numpy()[[name.startswith("flag") for name in limit.params.index]]
        == -np.inf
    )
    assert not limit.converged
    assert np.isfinite(limit.predict(data)).all(axis=None)


def rare_dummy(rng):
    """Five rows have a dummy with a coefficient of 3.5, so they usually all stop at the first stage."""
    x = np.c_[np.ones(150), rng.normal(size=150), np.arange(150) < 5]
    first, second = rng.random((2, 150)) < expit(x @ [0.0, 0.5, 3.5])
    return np.where(first, 0, 2 - second), x


@pytest.mark.filterwarnings("ignore::covastats.errors.SeparationWarning")
@pytest.mark.parametrize("parallel", [False, True])
def test_a_sandwich_gains_the_model_based_variance_along_a_separating_dummy(parallel):
    y, x = rare_dummy(np.random.default_rng(0))
    results = cs.COVA(y, x, parallel=parallel).fit(cov_type="HC0")
    assert results.stage_table()["separation"].iloc[0] == "quasi"
    coef, reached = results.params.to_numpy(), np.array([y >= 0, y >= 1])
    prob = expit(x @ coef).T
    # Stages by rows by parameters. The dummy comes last, and a second intercept first if the slopes are shared.
    designs = np.array([np.c_[0 * y, x], np.c_[1 + 0 * y, 0 * y, x[:, 1:]]]) if parallel else x[None]
    own = slice(len(designs))
    scores = np.einsum("si,sip->ip", (reached * ((y == [[0], [1]]) - prob))[own], designs)
    information = np.einsum("si,sip,siq->pq", (reached * prob * (1 - prob))[own], designs, designs)
    bread = np.linalg.inv(information)
    sandwich = bread @ scores.T @ scores @ bread
    expected = sandwich.copy()
    expected[-1, -1] += 1 / information[-1, -1]
    np.testing.assert_allclose(results.cov_params().iloc[:3, :3], expected[-3:, -3:], rtol=1e-6)
    assert expected[-1, -1] > 5 * sandwich[-1, -1]


@pytest.mark.filterwarnings("ignore::covastats.errors.SeparationWarning")
def test_sandwich_intervals_for_a_dummy_that_often_separates_keep_their_level():
    rng = np.random.default_rng(0)
    limits = np.array([cs.COVA(*rare_dummy(rng)).fit(cov_type="HC0").conf_int().iloc[2] for _ in range(300)])
    assert np.mean((limits[:, 0] < 3.5) & (limits[:, 1] > 3.5)) > 0.92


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


@every_model
@pytest.mark.parametrize("formula", ["y ~ I(x + 1e6) + I(w * 1e-8)", "y ~ I(x * 1e9) + I(w - 3e5)"])
def test_units_do_not_matter(kind, formula):
    data = frame(400, 3)
    odd, plain = kind.from_formula(formula, data).fit(), kind.from_formula("y ~ x + w", data).fit()
    np.testing.assert_allclose(odd.tvalues.iloc[1:], plain.tvalues.iloc[1:], rtol=1e-7)
    np.testing.assert_allclose(odd.predict(data), plain.predict(data), rtol=1e-7)


@every_model
@pytest.mark.parametrize("cov_type", ["nonrobust", "HC0"])
@pytest.mark.parametrize("degree", [2, 3])
def test_powers_of_a_year(kind, cov_type, degree):
    data = frame(400, 3).assign(year=lambda d: np.round(2005 + 6 * d.x), t=lambda d: d.year - 2005)
    raw, centred = (
        kind.from_formula("y ~ " + " + ".join(f"I({v}**{k + 1})" for k in range(degree)), data).fit(
            cov_type=cov_type
        )
        for v in ("year", "t")
    )
    np.testing.assert_allclose(raw.params.iloc[-1], centred.params.iloc[-1], rtol=1e-6)
    np.testing.assert_allclose(raw.bse.iloc[-1], centred.bse.iloc[-1], rtol=1e-6)
    assert raw.llf == pytest.approx(centred.llf, rel=1e-10)


@pytest.mark.parametrize("method", ["ml", "firth"])
def test_a_year_and_its_square_with_shared_slopes(method):
    data = frame(60, 3).assign(t=lambda d: d.id % 5 - 2.0, year=lambda d: d.t + 2002)
    raw, centred = (
        cs.COVA.from_formula(f"y ~ {v} + I({v}**2) + x", data, parallel=[v, f"I({v}**2)"]).fit(method=method)
        for v in ("year", "t")
    )
    np.testing.assert_allclose(raw.tvalues.iloc[2:], centred.tvalues.iloc[2:], rtol=1e-7)
    np.testing.assert_allclose(
        raw.stage_table().penalized_llf, centred.stage_table().penalized_llf, rtol=1e-9
    )


@pytest.mark.filterwarnings("ignore::covastats.errors.SeparationWarning")
def test_separation_is_found_among_nearly_dependent_columns():
    t = [-2.2, 0.8, 1.4, -0.5, -0.4, 0.0, 0.5, 0.9, 1.0, 1.2, -1.9, -0.7, 0.3]
    data = pd.DataFrame({"y": list("1121211212221"), "t": t, "g": list("aaabbbbbbbccc")})
    near, plain = (cs.COVA.from_formula(f, data).fit() for f in ("y ~ I(100 + t / 100) * g", "y ~ t * g"))
    assert near.stage_table().separation.item() == plain.stage_table().separation.item() == "quasi"
    np.testing.assert_allclose(near.predict(data), plain.predict(data), rtol=1e-6)


@every_model
@pytest.mark.filterwarnings("ignore::covastats.errors.SeparationWarning")
def test_very_unequal_classes(kind):
    rng = np.random.default_rng(0)
    y, x = np.repeat([0, 1, 2], [5000, 3, 2]), sm.add_constant(rng.normal(size=(5005, 2)))
    results, rescaled = kind(y, x).fit(), kind(y, x * [1, 1e6, 1e-8]).fit()
    assert results.converged
    assert np.isfinite(results.bse).all(axis=None)
    np.testing.assert_allclose(results.tvalues, rescaled.tvalues, rtol=1e-6)


def test_one_vs_all_far_in_the_tail():
    x = np.repeat([[0.0], [1.0]], 6, axis=0)
    results = cs.OVA([0, 1, 2] * 4, np.c_[1 - x, x]).fit()
    fitted_of(results).fit.solution.coef[:, 0] = [-800, -801, -802]
    np.testing.assert_allclose(results.predict([[1.0, 0.0]]).iloc[0], [0.665, 0.245, 0.090], atol=5e-4)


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


@every_model
def test_new_rows(kind):
    data = frame(400, 3)
    results = kind.from_formula("y ~ x + g", data).fit()
    new = pd.DataFrame({"extra": 1, "g": ["a", "b", "c"], "x": [0.5, np.nan, 1.0]}, index=list("xyz"))
    assert results.predict(new).isna().all(axis=1).to_dict() == {"x": False, "y": True, "z": False}
    with pytest.raises(DataError, match=r"(?s)(?=.*'g')(?=.*'zebra')"):
        results.predict(new.assign(g="zebra"))
    with pytest.raises(DataError, match="'x'"):
        results.predict(new.drop(columns="x"))


def test_a_formula_may_use_the_callers_function():
    def squash(x):
        return np.tanh(x)

    data = frame(400, 3)
    own, same = (
        cs.COVA.from_formula("y ~ squash(x)", data).fit(),
        cs.COVA.from_formula("y ~ np.tanh(x)", data).fit(),
    )
    np.testing.assert_allclose(own.predict(data), same.predict(data))


def test_pickled_results_predict_in_a_new_process(tmp_path):
    data = table("womenlf")
    results = cs.COVA.from_formula("partic ~ np.log(hincome) + children", data).fit(cov_type="HC0")
    (tmp_path / "fit").write_bytes(pickle.dumps((results, data)))
    script = "import pickle; r, d = pickle.load(open('fit', 'rb')); print(r.predict(d).iloc[3, 1], r.bse.iloc[1, 1])"
    printed = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True, check=True
    )
    expected = [results.predict(data).iloc[3, 1], results.bse.iloc[1, 1]]
    assert [float(word) for word in printed.stdout.split()] == pytest.approx(expected, rel=1e-12)


@every_model
def test_a_misspelt_keyword_is_a_type_error(kind):
    with pytest.raises(TypeError, match="freq_weight"):
        kind.from_formula("y ~ x", frame(400, 3), freq_weight="id")
    with pytest.raises(TypeError, match="covtype"):
        kind.from_formula("y ~ x", frame(400, 3)).fit(covtype="HC0")


@every_model
def test_changing_the_input_later_changes_nothing(kind):
    y, x = simulate(300, 3, 3)
    expected, results = kind(y, x.copy()).fit(cov_type="HC0"), kind(y, x).fit(cov_type="HC0")
    x[:], y[:] = 0.0, 0
    assert_same_estimates(results, expected)
