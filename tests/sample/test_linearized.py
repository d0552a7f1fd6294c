"""Errors under a survey design, against R's survey package and against the definition written out."""

import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import sparse, stats

import covastats as cs
from covastats.errors import CovastatsWarning, NotAvailableError
from covastats.sample import linearized
from support.reference import assert_matches
from support.surveys import NHANES, survey_case, survey_model, survey_references, survey_table

FORMULA = "race ~ age + sex"
TREE = ("W", ("H", "B"))


@pytest.fixture
def data():
    return survey_table("nhanes_replicates")


@pytest.mark.parametrize(("name", "position"), survey_references())
def test_r_agrees(name, position):
    expected, results = survey_case(name)["fits"][position], survey_model(name, position).fit()
    assert results.nobs == expected["n"]
    columns = {"coef": "estimate", "se": "std_err", "p": "pvalue"}
    for stage, (_, ours) in zip(expected["stages"], results.tidy().groupby("stage", sort=False), strict=True):
        for key in ("coef", "se", "df", "p", "conf_low", "conf_high"):
            assert_matches(ours[columns.get(key, key)], [stage[key][term] for term in ours["term"]])
    vcov = expected["vcov"]
    labels = [(results.params.columns[s], term) for s, term in zip(vcov["stage"], vcov["name"], strict=True)]
    assert_matches(results.cov_params().loc[labels, labels], vcov["matrix"])
    d = min(stage["df"]["Intercept"] for stage in expected["stages"])
    totals = results.anova().groupby("term").last()
    for test in expected["tests"]:
        q = test["df_num"]
        adjusted = test["chisq"] * (d - q + 1) / (d * q)
        assert_matches(totals.loc[test["term"], "pvalue"], stats.f.sf(adjusted, q, d - q + 1))


@pytest.mark.parametrize(("name", "position"), survey_references(replicates=False))
def test_too_many_psus_to_list_give_the_same_errors(name, position, monkeypatch):
    listed = survey_model(name, position).fit().cov_params()
    monkeypatch.setattr(linearized, "_MOST_TOTALS", 0)
    assert_matches(survey_model(name, position).fit().cov_params(), listed, rtol=1e-9, atol=1e-14)


def test_without_psus_each_row_is_one():
    design = cs.SurveyDesign("wt", strata="type", fpc="n_psu")
    case = survey_case("apistrat")
    model = cs.COVA.from_formula(
        case["formula"], survey_table("apistrat"), case["tree"], survey=design, subset="large"
    )
    ours, listed = model.fit(), survey_model("apistrat").fit()
    pd.testing.assert_frame_equal(ours.tidy(), listed.tidy())
    assert_matches(ours.cov_params(), listed.cov_params())


def by_definition(data, scores, information):
    """The covariance from each row's scores, which are zero outside the domain."""
    totals = pd.DataFrame(scores).groupby([data["stratum"], data["psu"]]).sum()
    meat = sum(len(own) * own.cov().to_numpy() for _, own in totals.groupby(level=0))
    return np.linalg.solve(information, np.linalg.solve(information, meat).T)


def design_matrix(data):
    return np.column_stack([np.ones(len(data)), data["age"], data["sex"] == "M"])


def test_softmax(data):
    results = cs.Softmax.from_formula(FORMULA, data, survey=NHANES, subset="adult").fit()
    x, weights = design_matrix(data), (data["wt"] * data["adult"]).to_numpy()
    prob = results.predict(data).to_numpy()[:, 1:]
    residuals = (data[["race"]].to_numpy() == list(results.classes[1:])) - prob
    scores = np.einsum("n,nk,nd->nkd", weights, residuals, x).reshape(len(x), -1)
    curvature = prob[:, :, None] * (np.eye(2) - prob[:, None])
    information = np.einsum("n,nkl,nd,ne->kdle", weights, curvature, x, x).reshape(6, 6)
    assert_matches(results.cov_params(), by_definition(data, scores, information))


@pytest.mark.parametrize("model", ["ova", "shared slopes", "stage formulas"])
def test_logits_side_by_side(data, model):
    """Each is one logit on stacked rows, where ``layout`` takes its parameters to the stages' coefficients."""
    race, layout = data["race"], np.eye(6)
    stages = [(race == "W", 1), (race == "H", race != "W")]
    options = {"survey": NHANES, "subset": "adult"}
    if model == "ova":
        stages, layout = [(race == label, 1) for label in "BHW"], np.eye(9)
        results = cs.OVA.from_formula(FORMULA, data, **options).fit()
    elif model == "shared slopes":
        layout = np.eye(4)[[0, 2, 3, 1, 2, 3]]
        results = cs.COVA.from_formula(FORMULA, data, TREE, parallel=True, **options).fit()
    else:
        layout = layout[:, :5]
        results = cs.COVA.from_formula(FORMULA, data, TREE, stage_formulas={1: "~ age"}, **options).fit()
    x = np.kron(np.eye(len(stages)), design_matrix(data)) @ layout
    y = np.concatenate([event for event, _ in stages]).astype(float)
    weights = np.concatenate([data["wt"] * data["adult"] * inside for _, inside in stages]) / 1e5
    prob = sm.GLM(y, x, sm.families.Binomial(), var_weights=weights + 1e-300).fit(tol=1e-13).mu
    scores = (x * (weights * (y - prob))[:, None]).reshape(len(stages), len(data), -1).sum(axis=0)
    expected = by_definition(data, scores, x.T * (weights * prob * (1 - prob)) @ x)
    assert_matches(results.cov_params().fillna(0), layout @ expected @ layout.T)


@pytest.mark.parametrize("storage", [np.asarray, sparse.csr_array])
def test_arrays_and_vectors_are_as_columns(data, storage):
    design = cs.SurveyDesign(data["wt"].to_numpy(), strata=data["stratum"].astype(str), psu=list(data["psu"]))
    exog = storage(design_matrix(data))
    ours = cs.COVA(data["race"], exog, TREE, survey=design, subset=data["age"] >= 18).fit()
    assert_matches(ours.cov_params(), survey_model("nhanes_replicates").fit().cov_params())


def test_a_psu_outside_the_domain_still_counts(data):
    """Left out by the subset, by a missing value or by a weight of zero, its scores are zero alike."""
    inside = (data["stratum"] != 83) | (data["psu"] != 1)
    fits = [
        cs.COVA.from_formula(FORMULA, table, TREE, survey=NHANES, subset=subset).fit()
        for table, subset in [
            (data, inside),
            (data.assign(age=data["age"].where(inside)), None),
            (data.assign(wt=data["wt"] * inside), None),
        ]
    ]
    for other in fits[1:]:
        pd.testing.assert_frame_equal(other.tidy(), fits[0].tidy())
    assert fits[0].tidy()["df"].iloc[0] == 29 - 15
    with pytest.raises(cs.errors.DataError, match="keep them and use subset="):
        cs.COVA.from_formula(FORMULA, data[inside], TREE, survey=NHANES)


def test_predictions_and_effects_use_t(data):
    results = survey_model("nhanes_replicates").fit()
    effects = results.get_margeff().summary_frame()
    assert_matches((effects["conf_high"] - effects["estimate"]) / effects["std_err"], stats.t.ppf(0.975, 15))
    prediction = results.get_prediction(data.head(3))
    prob, low = prediction.prob["W"], prediction.conf_int()["conf_low"]["W"]
    half_width = np.log(prob / (1 - prob)) - np.log(low / (1 - low))
    assert_matches(half_width * prob * (1 - prob) / prediction.se["W"], stats.t.ppf(0.975, 15))


def test_what_one_psu_alone_determines_has_no_error(data):
    data["here"] = (data["stratum"] == 83) & (data["psu"] == 1)
    data.loc[data.index[data["here"]][:6], "race"] = list("WHBWHB")
    results = cs.COVA.from_formula("race ~ age + here", data, TREE, survey=NHANES).fit()
    with pytest.warns(CovastatsWarning, match="alone determines"):
        errors = results.bse
    assert errors.loc["here"].isna().all()
    assert errors.loc["age"].notna().all()


def test_a_stage_within_one_psu_has_no_errors(data):
    here = (data["stratum"] == 83) & (data["psu"] == 1)
    data["race"] = np.where(here, np.resize(list("WHB"), len(data)), "W")
    results = cs.COVA.from_formula("race ~ age", data, TREE, survey=NHANES).fit()
    with pytest.warns(CovastatsWarning, match="alone determines"):
        table = results.tidy()
    assert table[["std_err", "pvalue", "conf_low"]].iloc[2:].isna().all(axis=None)


def test_a_domain_with_one_psu_in_each_stratum_has_no_degrees_of_freedom(data):
    results = cs.COVA.from_formula(FORMULA, data, TREE, survey=NHANES, subset=data["psu"] == 1).fit()
    assert results.pvalues.isna().all(axis=None)
    assert sum("has no degrees of freedom" in note for note in results.notes) == 2


@pytest.mark.parametrize(
    "design", [NHANES, cs.SurveyDesign("wt", replicates="jk*", method="JKn", rscales=0.5)]
)
def test_only_shared_slopes_have_the_degrees_of_freedom_of_all_their_rows(data, design, tmp_path):
    data.loc[data["stratum"] < 80, "race"] = "W"
    apart = cs.COVA.from_formula(FORMULA, data, TREE, survey=design).fit()
    first, second = apart.tidy().groupby("stage", sort=False)["df"].first()
    assert second < first == 15
    fitted = cs.COVA.from_formula(FORMULA, data, TREE, survey=design, parallel=["age"]).fit()
    fitted.save(tmp_path / "model.json")
    for results in (fitted, cs.load(tmp_path / "model.json"), cs.load(tmp_path / "model.json", data)):
        tidy = results.tidy()
        has_all_rows = (tidy["term"] == "age") | (tidy["stage"] == tidy["stage"].iloc[0])
        assert tidy["df"].tolist() == np.where(has_all_rows, first, second).tolist()
        assert results.wald_test("age", stages=1)["df_denom"] == first
        assert results.wald_test("sex", stages=1)["df_denom"] == second
        assert results.wald_test(["age", "sex"], stages=1)["df_denom"] == second - 1
        assert sorted(results.get_prediction(data[:1]).summary_frame()["df"].to_numpy().ravel()) == [
            second,
            second,
            first,
        ]
    assert set(fitted.get_margeff().summary_frame()["df"]) == {first, second}


def test_a_census_says_why_its_errors_are_zero(data):
    def fit(fractions):
        design = cs.SurveyDesign("wt", strata="stratum", psu="psu", fpc="f")
        return cs.COVA.from_formula(FORMULA, data.assign(f=fractions), TREE, survey=design).fit()

    census, partly = fit(1.0), fit(np.where(data["stratum"] == data["stratum"].min(), 1, 0.5))
    assert (census.tidy()["std_err"] == 0).all()
    assert any("A census has no sampling error" in note for note in census.notes)
    assert any("every PSU was sampled in 1 stratum" in note for note in partly.notes)
    assert not any("fpc" in note for note in fit(0.5).notes)


def test_nested_fits_need_the_same_design(data):
    larger = cs.COVA.from_formula(FORMULA, data, TREE, survey=NHANES).fit()
    smaller = cs.COVA.from_formula("race ~ sex", data, TREE, survey=NHANES).fit()
    assert larger.lr_test(smaller)["pvalue"] == pytest.approx(
        larger.anova().groupby("term").last()["pvalue"]["age"]
    )
    unstratified = cs.SurveyDesign("wt", psu=data["stratum"] * 10 + data["psu"])
    with pytest.raises(cs.errors.CovastatsError, match="different survey designs"):
        larger.lr_test(cs.COVA.from_formula("race ~ sex", data, TREE, survey=unstratified).fit())


def test_intervals_cover_in_a_stratified_two_stage_sample():
    study = runpy.run_path(str(Path(__file__).parents[2] / "reports" / "survey_coverage.py"))
    rates = study["survey_coverage"](draws=25).groupby("quantity")["rate"].mean()
    assert rates.pop("joint test rejects") < 0.15
    assert rates.tolist() == pytest.approx([0.95] * 3, abs=0.03)


def test_design_effects(data):
    """With one stratum of single rows and equal weights, the design is simple random sampling."""
    simple = cs.SurveyDesign(np.full(len(data), 7.0))
    table = cs.COVA.from_formula(FORMULA, data, TREE, survey=simple).fit().tidy(design_effects=True)
    assert_matches(table["deff"], 1.0)
    # An intercept is the logit of a share p, whose variance in n draws is estimated by 1 / ((n - 1) p (1 - p)).
    table = cs.COVA.from_formula("race ~ 1", data, TREE, survey=NHANES).fit().tidy(design_effects=True)
    share = np.average(data["race"] == "W", weights=data["wt"])
    assert_matches(table["deff"][0], table["std_err"][0] ** 2 * (len(data) - 1) * share * (1 - share))
    with pytest.raises(NotAvailableError, match="need a survey design"):
        cs.COVA.from_formula(FORMULA, data, TREE).fit().tidy(design_effects=True)
