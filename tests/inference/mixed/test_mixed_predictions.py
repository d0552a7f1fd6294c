"""Probabilities and effects under random intercepts, against a plain grid and the delta method by brute force."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit

import covastats as cs
from covastats.errors import CovastatsError, DataError
from covastats.intercepts import AveragedStructure, RandomIntercepts
from covastats.results.results import Results, fitted_of
from support.mixed import averaged_probabilities, cholesky_of, grouped, softmax_logs
from support.oracles import brute_errors, slope_of_predictions

pytestmark = pytest.mark.filterwarnings("error")

DATA, FORMULA = grouped(), "y ~ x * f + (1 | g)"
NEW = DATA.iloc[::60]


@pytest.fixture(scope="module", params=["independent", "shared", "correlated", "Softmax"])
def res(request):
    if request.param == "Softmax":
        return cs.Softmax.from_formula(FORMULA, DATA).fit()
    return cs.COVA.from_formula(FORMULA, DATA, random=request.param).fit()


def averaged(res):
    """The averaged model as results of its own, whose coefficients hold the loadings."""
    return Results(fitted_of(res).averaged)


def test_averages_are_those_of_a_plain_grid(res):
    x = fitted_of(res).fit.encoder.encode(NEW).matrix
    logs = {"logs": softmax_logs} if len(res.tree.nodes) == 1 else {}
    expected = averaged_probabilities(x, res.params.T.to_numpy(), cholesky_of(res), **logs)
    assert_allclose(res.predict(NEW), expected, atol=1e-7)
    assert_allclose(res.get_prediction(NEW).prob, expected, atol=1e-7)
    assert res.predict_class(NEW).cat.codes.tolist() == expected.argmax(axis=1).tolist()


def test_a_stages_average_is_among_those_who_reach_it(res):
    prediction = res.get_prediction(NEW)
    prob = prediction.prob
    expected = prob if len(res.tree.nodes) == 1 else np.column_stack([prob["a"], prob["b"] / (1 - prob["a"])])
    assert_allclose(prediction.stages.prob, expected)


def test_errors_of_averages_count_the_variances(res):
    for part in (lambda each: each.get_prediction(NEW), lambda each: each.get_prediction(NEW).stages):
        assert_allclose(
            np.ravel(part(res).se),
            brute_errors(averaged(res), lambda each, part=part: part(each).prob),
            rtol=1e-5,
        )


@pytest.mark.parametrize("options", [{}, {"of": "stage"}, {"by": "f", "scores": [0, 1, 3]}])
def test_errors_of_effects_count_them_too(res, options):
    def effects(each):
        return each.get_margeff(NEW.drop(columns="y"), **options).summary_frame()

    assert_allclose(
        effects(res)["std_err"],
        brute_errors(averaged(res), lambda each: effects(each)["estimate"]),
        rtol=1e-4,
    )


def test_effects_are_those_of_the_averaged_predictions(res):
    effects = res.get_margeff().summary_frame().set_index("variable")["estimate"]
    assert_allclose(effects["x"], slope_of_predictions(res, DATA, "x"), atol=1e-8)
    assert_allclose(effects["f"], (res.predict(DATA.assign(f="q")) - res.predict(DATA.assign(f="p"))).mean())
    pieces = res.decompose_effect("x").summary_frame()
    assert_allclose(pieces.query("stage != 'total'").groupby("target")["estimate"].sum(), effects["x"])


def test_many_columns_take_the_way_through_the_logits():
    data = DATA.assign(**{f"n{j}": np.sin(j * DATA.index) for j in range(1, 4)})
    res = cs.COVA.from_formula("y ~ x + w + n1 + n2 + n3 + (1 | g)", data, random="shared").fit()
    together, alone = (res.get_margeff(variables=names).summary_frame()[:3] for names in (None, "x"))
    assert_allclose(together[["estimate", "std_err"]], alone[["estimate", "std_err"]], rtol=1e-7)


@pytest.mark.parametrize(
    ("sd", "dimensions", "tolerance"),
    [(0.1, 1, 1e-7), (1, 1, 1e-7), (1.9, 1, 1e-7), (4, 1, 1e-7), (20, 1, 1e-7), (1.5, 6, 1e-3)],
)
def test_the_rule_of_an_average_is_as_good_as_it_says(sd, dimensions, tolerance):
    y = np.arange(70) % (dimensions + 1)
    intercepts = RandomIntercepts(cs.COVA(y, np.ones((70, 1))).structure, "correlated")
    nodes, weights = AveragedStructure.over(intercepts, sd * np.eye(dimensions)).rule
    fine = np.linspace(-9, 9, 2001)
    for logit in (-4, -1, 0.3, 2):
        exact = np.average(expit(logit + sd * fine), weights=np.exp(-(fine**2) / 2))
        assert weights @ expit(logit + sd * nodes[:, :3]).prod(axis=1) == pytest.approx(
            exact ** min(dimensions, 3), abs=tolerance
        )


def test_a_new_or_missing_group_gets_the_average(res):
    new = NEW.assign(g=[0, 999, None, 22, 30, 37, 45, 52], x=NEW["x"].where(NEW.index != 240))
    within, average = res.get_prediction(new, effects="group"), res.get_prediction(new)
    assert_allclose(within.prob[1:3], average.prob[1:3])
    assert_allclose(within.se[1:3], average.se[1:3])
    assert np.abs(within.prob - average.prob).iloc[[0, 3]].max(axis=1).min() > 1e-3
    assert within.prob.iloc[4].isna().all()
    assert within.summary_frame()["intercepts"][:12:3].tolist() == [
        "conditional",
        "averaged",
        "averaged",
        "conditional",
    ]


def test_groups_are_found_however_they_are_given(res):
    expected = res.predict(effects="group").loc[NEW.index]
    for ids in (NEW["g"], NEW["g"].astype(float), NEW["g"].astype(str), NEW["g"].astype("category")):
        assert_allclose(res.predict(NEW.assign(g=ids), effects="group"), expected)
        assert_allclose(np.exp(res.predict_log(NEW.drop(columns="g"), effects="group", groups=ids)), expected)
    assert res.predict_class(NEW, effects="group").tolist() == expected.idxmax(axis=1).tolist()
    with pytest.raises(DataError, match="a column 'g', or groups="):
        res.predict(NEW.drop(columns="g"), effects="group")
    with pytest.raises(CovastatsError, match="Add effects='group'"):
        res.predict(NEW, groups="g")


def test_an_effect_in_one_group_is_that_of_its_predictions(res):
    row = NEW.iloc[[2]]
    at = {"g": row["g"].item(), "f": row["f"].item()}
    curve, within = res.get_curve("x", row["x"].tolist(), at=at), res.get_prediction(row, effects="group")
    assert_allclose(curve[["estimate", "std_err"]].T, [within.prob.iloc[0], within.se.iloc[0]])
    assert "conditional on the intercepts of g 15" in curve.attrs["description"]
    new, average = (res.get_margeff(at=at).summary_frame() for at in ({"g": "another"}, None))
    assert_allclose(new[["estimate", "std_err"]], average[["estimate", "std_err"]])
    with pytest.raises(CovastatsError, match="one group"):
        res.get_margeff(at={"g": [1, 2]})


def test_a_large_groups_error_is_that_of_its_own_dummy():
    """Its own rows decide its level, so the errors of the fixed intercept and of its mode must cancel."""
    data = grouped(6, 3000, [[1.5, 0], [0.4, 1.5]])
    new, fixed = data[::3000], cs.COVA.from_formula("y ~ x + C(g)", data).fit()
    res = cs.COVA.from_formula("y ~ x + (1 | g)", data, random="correlated").fit(quadrature=3)
    assert_allclose(res.get_prediction(new, effects="group").se, fixed.get_prediction(new).se, rtol=0.03)


def test_every_table_says_how_it_treats_the_intercepts(res):
    averages = [
        res.get_prediction(NEW).summary_frame(),
        res.get_margeff(NEW).summary_frame(),
        res.get_curve("x", [0], data=NEW),
    ]
    assert all(set(table["intercepts"]) == {"averaged"} for table in averages)
    assert set(res.tidy()["intercepts"]) == {"conditional"}
    texts = [res.predict(NEW).attrs["description"], repr(res.get_prediction(NEW)), repr(res.get_margeff(NEW))]
    assert all(
        "averaged over the intercepts of g" in text
        for text in [*texts, str(cs.table(res.get_margeff(NEW))).replace("\n", " ")]
    )
    texts = [res.params.attrs["description"], str(res.summary()), str(cs.table(res)).replace("\n", " ")]
    assert all("conditional on the intercepts of each g" in text for text in texts)
