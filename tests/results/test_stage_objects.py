"""Stage objects against statsmodels' own fits, and against the results that they come from."""

import csv
import io
import pickle
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import stats
from statsmodels.discrete.discrete_model import MultinomialResultsWrapper
from statsmodels.genmod.generalized_linear_model import GLMResultsWrapper

import covastats as cs
from covastats.errors import NotAvailableError, TreeError
from covastats.results.results import fitted_of
from support.data import frame
from support.documents import compile_latex
from support.fits import quietly, without_rows
from support.reference import assert_matches, references

DATA = frame(400, 4).assign(x=lambda d: d["x"] + 20, n=lambda d: d["id"] % 4).rename(index=lambda i: f"r{i}")
TREE = "(0,(1,2,3)rest)"
COMMON = ["params", "bse", "pvalues", "llf", "llnull", "aic", "bic", "df_model", "df_resid", "nobs"]


def fit(options=None, data=DATA, tree=TREE, **shape):
    return quietly(cs.COVA.from_formula("y ~ x + g", data, tree, **shape), **(options or {}))


def design(data):
    dummies = {f"g[T.{level}]": 1.0 * (data["g"] == level) for level in "bc"}
    return pd.DataFrame({"Intercept": 1.0, "x": data["x"], **dummies})


def assert_alike(ours, theirs, names):
    for name in names:
        assert_matches(getattr(ours, name), getattr(theirs, name))
    assert_matches(ours.cov_params(), theirs.cov_params())
    assert_matches(ours.conf_int(), theirs.conf_int())
    assert list(ours.params.index) == list(theirs.params.index)


@pytest.mark.parametrize("cov_type", ["nonrobust", "HC0"])
def test_a_two_way_stage_equals_glm(cov_type):
    ours = fit({"cov_type": cov_type}).stages[0]
    theirs = sm.GLM(1.0 * (DATA["y"] == 0), design(DATA), sm.families.Binomial()).fit(
        cov_type=cov_type, tol=1e-13
    )
    assert isinstance(ours, GLMResultsWrapper) and ours.cov_type == cov_type
    assert_alike(ours, theirs, [*COMMON, "deviance", "null_deviance", "pearson_chi2", "resid_deviance"])
    assert ours.fittedvalues.index.equals(DATA.index)
    assert_matches(ours.get_margeff().summary_frame(), theirs.get_margeff().summary_frame())
    assert_matches(ours.get_prediction().summary_frame(), theirs.get_prediction().summary_frame())
    assert_matches(ours.get_influence().cooks_distance, theirs.get_influence().cooks_distance)
    assert_matches(ours.t_test("x = 0").pvalue, theirs.t_test("x = 0").pvalue)


@pytest.mark.parametrize("cov_type", ["nonrobust", "HC0"])
def test_a_many_way_stage_equals_mnlogit(cov_type):
    ours, rows = fit({"cov_type": cov_type}).stages["rest"], DATA[DATA["y"] > 0]
    theirs = sm.MNLogit(rows["y"], design(rows)).fit(disp=0, cov_type=cov_type)
    assert isinstance(ours, MultinomialResultsWrapper)
    assert_alike(ours, theirs, [*COMMON, "prsquared", "llr"])
    assert_matches(ours.predict(), theirs.predict())
    assert ours.cov_params().index.equals(theirs.cov_params().index)
    assert ours.resid_misclassified.index.equals(rows.index)
    assert_matches(ours.get_margeff().margeff_se, theirs.get_margeff().margeff_se)
    assert_matches(ours.llr_pvalue, theirs.llr_pvalue if cov_type == "nonrobust" else np.nan, rtol=1e-5)


def test_counts_give_the_figures_of_the_expanded_rows():
    weighted, expanded = fit(freq_weights="n"), fit(data=DATA.loc[DATA.index.repeat(DATA["n"])])
    for ours, theirs in zip(weighted.stages, expanded.stages, strict=True):
        assert_alike(ours, theirs, COMMON)
        with pytest.raises(NotAvailableError, match="ignores weights"):
            ours.get_margeff()
    assert_matches(weighted.stages[0].pseudo_rsquared(), expanded.stages[0].pseudo_rsquared())
    assert_matches(weighted.stages[0].model.fit().params, weighted.stages[0].params)
    assert_matches(weighted.stages[1].llr_pvalue, expanded.stages[1].llr_pvalue)


def check_agreement(results):
    table = results.stage_table()
    for index, (_, row) in enumerate(table.iterrows()):
        if row["separation"] != "none" and row["estimator"] == "ml":
            with pytest.raises(NotAvailableError, match="infinite"):
                results.stages[index]
            continue
        stage, vectors = results.stages[index], fitted_of(results).fit.structure.vectors[index]
        kept = results.params.iloc[:, vectors].dropna().index
        assert list(stage.params.index) == list(kept)
        for name in ("params", "bse", "pvalues"):
            assert_matches(
                pd.DataFrame(getattr(stage, name)), getattr(results, name).iloc[:, vectors].loc[kept]
            )
        assert_matches(
            [stage.llf, stage.nobs, 1 - stage.llf / stage.llnull], row[["llf", "rows", "pseudo_r2"]]
        )
        assert results.cov_type in str(stage.summary())
        assert kept[-1] in str(stage.summary2())


@pytest.mark.parametrize("reference", references())
def test_reference_fits_are_not_contradicted(reference):
    check_agreement(reference.results)


@pytest.mark.parametrize(
    ("options", "shape", "refused"),
    [
        ({"l2": 3.0}, {}, ["aic", "t_test", "wald_test", "get_margeff", "score_test"]),
        ({"method": "firth"}, {}, ["score_test", "get_influence"]),
        ({"groups": "id"}, {}, ["score_test"]),
        ({}, {"sampling_weights": "n"}, ["aic", "bic", "get_margeff"]),
        ({}, {"freq_weights": DATA["n"] / 0.7}, ["get_margeff"]),
        ({}, {"tree": None, "parallel": True}, ["aic", "get_influence"]),
    ],
)
def test_other_fits_are_not_contradicted(options, shape, refused):
    results = fit(options, **shape)
    check_agreement(results)
    for stage in results.stages:
        for name in refused:
            with pytest.raises(NotAvailableError, match=name):
                getattr(stage, name)


def test_branch_names_are_the_users():
    data = DATA.assign(y=np.array(["z", "50%", "%d", "a"])[DATA["y"]])
    stage = fit(data=data, tree=("z", "50%", "%d", "a")).stages[0]
    assert "y=50%" in str(stage.summary())
    assert list(stage.conf_int().index.unique(0)) == ["50%", "%d", "a"]


MARKED_UP = ["<b>a</b>", "=1+1", 'c, "50%"', "$β_1$ ≥ 2"]


@pytest.fixture(scope="module")
def marked_up():
    """For a two-way and a many-way stage, each kind of summary, with the labels that it must show."""
    data = DATA.assign(y=np.array(MARKED_UP)[DATA["y"]]).rename(columns={"y": "<y>", "x": "@x & <z>"})
    tree = (MARKED_UP[0], tuple(MARKED_UP[1:]))
    stages = cs.COVA.from_formula("`<y>` ~ `@x & <z>`", data, tree).fit().stages
    return [
        (summary, ["@x & <z>", *labels])
        for stage, labels in zip(stages, (MARKED_UP, MARKED_UP[2:]), strict=True)
        for summary in (stage.summary(), stage.summary2(), stage.get_margeff().summary())
    ]


def test_labels_are_text_in_a_stages_html(marked_up):
    for summary, labels in marked_up:
        page = ElementTree.fromstring(summary._repr_html_())
        assert {node.tag for node in page.iter()} <= {"div", "table", "caption", "tr", "th", "td", "p"}
        assert [label for label in labels if label not in "".join(page.itertext())] == []
        assert [label for label in labels if label not in str(summary)] == []
    assert "&lt;z&gt;" in marked_up[0][0].tables[1]._repr_html_()


def test_labels_are_single_inert_cells_in_a_stages_csv(marked_up):
    for summary, labels in marked_up:
        if hasattr(summary, "as_csv"):
            cells = [cell for row in csv.reader(io.StringIO(summary.as_csv())) for cell in row]
            assert "'@x & <z>" in cells
            assert all(any(label in cell for cell in cells) for label in labels)


def test_a_stages_latex_compiles(marked_up, tmp_path):
    text = compile_latex("\n\n".join(summary.as_latex() for summary, _ in marked_up), tmp_path)
    assert text.count("@x & <z>") == 10 and text.count("<b>a</b>") == 3


def test_a_stages_plain_summary_is_statsmodels_own():
    stage = fit().stages[0]
    theirs = sm.GLM(1.0 * (DATA["y"] == 0), design(DATA), sm.families.Binomial()).fit()
    assert str(stage.summary().tables[1]) == str(theirs.summary().tables[1])
    assert str(stage.summary()).endswith(str(theirs.summary().tables[1]))
    assert_matches(stage.summary2().tables[1], theirs.summary2().tables[1], rtol=1e-5)


def test_lookup():
    results = fit()
    stages = results.stages
    assert stages[-1] is stages["rest"] is stages["1 vs 2 vs 3"] is list(stages)[1] is stages[1:][0]
    assert list(dict(stages)) == list(results.stage_table().index)
    assert "rest" in stages and "none" not in stages
    with pytest.raises(TreeError, match="no stage 2"):
        stages[2]
    for again in (pickle.loads(pickle.dumps(results)).stages[1], pickle.loads(pickle.dumps(stages[1]))):
        assert again.bse.equals(stages[1].bse) and again.llf == stages[1].llf
    with pytest.raises(NotAvailableError, match="rows of the fit"):
        without_rows(results).stages[0]


@pytest.mark.filterwarnings("ignore::covastats.errors.SeparationWarning")
@pytest.mark.parametrize("formula", ["party ~ age", "party ~ age + flag"])
def test_a_pickled_stage_keeps_its_intervals_and_none_of_the_users_table(formula):
    data = cs.datasets.anes96().assign(name="a private name")
    data["flag"] = (data["party"] == "strong Democrat") & (data["age"] > 80)
    stage = cs.COVA.from_formula(formula, data).fit().stages[0]
    pickled = pickle.dumps(stage)
    assert b"a private name" not in pickled
    again = pickle.loads(pickled)
    assert again.conf_int().equals(stage.conf_int()) and again.pvalues.equals(stage.pvalues)


CLUSTERED = DATA.assign(c=np.arange(len(DATA)) ** 2 % 23)
FINITE_DF = [
    ({"groups": "c"}, {}),
    ({"cov_type": "HC2"}, {}),
    ({"groups": "c", "cov_type": "bootstrap", "draws": 50, "rng": 0}, {}),
    ({}, {"survey": cs.SurveyDesign(psu="c")}),
    ({}, {"survey": cs.SurveyDesign(psu="c"), "parallel": ["x"], "tree": "(0,(1,(2,3)))"}),
]


@pytest.mark.parametrize(("options", "shape"), FINITE_DF)
@pytest.mark.parametrize("index", [0, 1])
def test_tests_on_finite_degrees_of_freedom_are_the_whole_models(options, shape, index):
    results = fit(options, CLUSTERED, **shape)
    stage = results.stages[index]
    unit = np.eye(stage.params.size)
    each = stage.t_test(unit)
    assert_matches(each.pvalue, np.ravel(stage.pvalues, order="F"))
    assert_matches(each.conf_int(), np.reshape(stage.conf_int(), (-1, 2)))
    whole = results.wald_test("g", stages=index)
    of_g = unit[np.arange(len(unit)) % 4 >= 2]
    for test in (stage.wald_test(of_g), stage.f_test(of_g)):
        assert_matches(
            [test.pvalue, test.df_num, test.df_denom], whole[["pvalue", "df", "df_denom"]].tolist()
        )
    for summary in (stage.summary(), stage.summary2(), each, stage.t_test(unit[1])):
        assert "P>|t|" in str(summary) and "P>|z|" not in str(summary)


@pytest.mark.parametrize("index", [0, 1])
def test_effects_take_the_least_degrees_of_freedom(index):
    results = fit({"groups": "c"}, CLUSTERED)
    df = results.tidy().groupby("stage", sort=False)["df"].min().iloc[index]
    effects = results.stages[index].get_margeff()
    table = effects.summary_frame()
    assert_matches(table["Pr(>|t|)"], 2 * stats.t.sf(table["t"].abs(), df))
    assert_matches(table.iloc[:, -1], table["dy/dx"] + stats.t.ppf(0.975, df) * table["Std. Err."])
    assert "P>|t|" in str(effects.summary()) and "P>|z|" not in str(effects.summary())


def test_predictions_and_named_restrictions_follow_t():
    results = fit({"groups": "c"}, CLUSTERED)
    stage, critical = results.stages[0], stats.t.ppf(0.975, results.tidy()["df"][:4].min())
    linear = stage.get_prediction(which="linear")
    upper = linear.predicted + critical * linear.se
    assert_matches(linear.conf_int()[:, 1], upper)
    for prediction in (stage.get_prediction(), stage.get_prediction(which="mean")):
        assert_matches(prediction.conf_int()[:, 1], stats.logistic.cdf(upper))
    mean = stage.get_prediction(which="mean", average=True)
    assert_matches(mean.conf_int()[:, 1], mean.predicted + critical * mean.se)
    assert_matches(stage.wald_test_terms().table["pvalue"].astype(float), stage.pvalues)
    at_limit = f"x = {stage.conf_int().loc['x', 1]:.15f}"
    assert_matches([float(stage.t_test(at_limit).pvalue), float(stage.f_test(at_limit).pvalue)], [0.05, 0.05])
    with pytest.raises(NotAvailableError, match="whole result's wald_test"):
        pickle.loads(pickle.dumps(stage)).t_test("x = 0")


@pytest.mark.filterwarnings("ignore::covastats.errors.CovastatsWarning")
def test_what_one_cluster_determines_has_no_error():
    results = fit({"groups": "c"}, CLUSTERED.assign(g=np.where(CLUSTERED["c"] == 1, "b", "a")))
    stage = results.stages[0]
    assert stage.bse.isna().tolist() == [False, False, True]
    assert_matches(stage.cov_params().to_numpy(), results.cov_params().to_numpy()[:3, :3])
    assert_matches(stage.t_test(np.eye(3)).pvalue, stage.pvalues.to_numpy())
    assert_matches(stage.wald_test_terms().table["pvalue"].astype(float), stage.pvalues)
    assert "nan" in str(stage.summary())
    with pytest.raises(NotAvailableError, match="no Wald test"):
        stage.wald_test(np.eye(3)[2])
    for name in ("get_prediction", "get_margeff"):
        with pytest.raises(NotAvailableError, match=f"whole result's {name}"):
            getattr(stage, name)()
