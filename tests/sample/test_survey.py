"""A survey design is read from the data, described, followed by folds, and refused where it is unsound."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest

import covastats as cs
from covastats.errors import CovastatsError, DataError, NotAvailableError
from support.documents import outline_of, prose
from support.surveys import NHANES, survey_model, survey_table

FORMULA = "race ~ age + sex"
FAY = {
    "weights": "wt",
    "replicates": [f"fay{number}" for number in range(1, 17)],
    "method": "Fay",
    "rho": 0.3,
}
LAYOUT = {"weights": "wt", "strata": "stratum", "psu": "psu"}


@pytest.fixture
def data():
    return survey_table("nhanes_replicates")


def model_of(data, subset=None, **design):
    return cs.COVA.from_formula(FORMULA, data, "(W,(H,B))", survey=cs.SurveyDesign(**design), subset=subset)


@pytest.mark.parametrize(
    ("design", "cause"),
    [
        ({}, "needs weights=, strata="),
        ({**LAYOUT, "lonely": "remove"}, "lonely must be one of"),
        ({**LAYOUT, "mse": True}, "mse describes replicate weights"),
        ({"strata": "stratum", "fpc": "wt"}, "Give the design's weights="),
        ({**LAYOUT, "strata": "stratm"}, "Did you mean 'stratum'"),
        ({**LAYOUT, "psu": [1, 2]}, "psu has 2 values"),
        ({**LAYOUT, "strata": "chol"}, r"Column 'chol' \(strata\) is missing in \d+ rows, first in row"),
        ({**LAYOUT, "psu": "chol"}, r"Column 'chol' \(psu\) is missing"),
        ({**LAYOUT, "fpc": "chol"}, r"Column 'chol' \(fpc\) is missing"),
        ({**LAYOUT, "fpc": "sex"}, "must hold numbers"),
        ({**LAYOUT, "fpc": "age"}, "more than one value of fpc"),
        ({**LAYOUT, "psu": "stratum", "lonely": "adjust"}, "Every stratum has only one PSU"),
        ({**FAY, "psu": "psu"}, "replicates= or psu=, not both"),
        ({**FAY, "weights": None}, "full sample's weights="),
        ({**FAY, "method": None}, "need their method"),
        ({**FAY, "method": "jackknife"}, "not 'jackknife'"),
        ({**FAY, "rho": None}, "needs rho="),
        ({**FAY, "rho": 1}, "needs rho="),
        ({**FAY, "method": "BRR"}, "rho= belongs to Fay's method"),
        ({**FAY, "method": "JKn", "rho": None}, "needs rscales="),
        ({**FAY, "method": "other", "rho": None}, "needs scale= or rscales="),
        ({**FAY, "scale": 0}, "scale= must be"),
        ({**FAY, "rscales": [1, 2]}, "2 values, but there are 16 replicates"),
        ({**FAY, "rscales": -1}, "zero or more"),
        ({**FAY, "replicates": ["fay1", "fay77"]}, "no column 'fay77'"),
        ({**FAY, "replicates": ["fay1", "fay1"]}, "'fay1' twice"),
        ({**FAY, "replicates": ["fay1"]}, "two or more"),
        ({**FAY, "replicates": []}, "two or more"),
        ({**FAY, "replicates": "rep*"}, "pattern 'rep\\*'"),
        ({**FAY, "replicates": ["fay1", "chol"]}, r"'chol' \(replicates\) is not a number"),
        ({**FAY, "replicates": np.ones(860)}, "a column for each replicate"),
        ({**FAY, "replicates": np.ones((860, 4))}, "look like multipliers"),
        ({**FAY, "weights": "jk1"}, "no weight in the full sample, but has one in replicate 'fay1'"),
    ],
)
def test_a_bad_design_is_refused(data, design, cause):
    with pytest.raises(CovastatsError, match=cause):
        model_of(data, **design)


def test_a_negative_replicate_weight_is_named(data):
    data.loc[5, "fay3"] = -1
    with pytest.raises(DataError, match=r"'fay3' \(replicates\) is negative \(-1\) in row 5"):
        model_of(data, **FAY)


@pytest.mark.parametrize(
    ("value", "cause"), [(-1, "negative fpc"), (0.5, "a fraction for its fpc"), (1, "2 PSUs in the sample")]
)
def test_a_bad_fpc_names_its_stratum(data, value, cause):
    with pytest.raises(DataError, match=f"Stratum 80 of 'stratum' has .*{cause}"):
        model_of(data, **LAYOUT, fpc=np.where(data["stratum"] == 80, value, 40))


def test_a_lonely_psu_is_named_unless_it_is_its_whole_stratum(data):
    data.loc[data["stratum"] == 80, "psu"] = 1
    with pytest.raises(DataError, match=r"Stratum 80 of 'stratum' has only one PSU.*lonely='adjust'"):
        model_of(data, **LAYOUT)
    certain = model_of(data, **LAYOUT, lonely="certainty").fit()
    whole = model_of(data, **LAYOUT, fpc=np.where(data["stratum"] == 80, 1.0, 0.0)).fit()
    pd.testing.assert_frame_equal(whole.bse, certain.bse)
    assert "In 1 stratum there is only one PSU, which is taken to add no variance." in certain.notes


def test_a_design_admits_no_other_account_of_the_sample(data):
    model = model_of(data, **LAYOUT)
    for call in (
        model.fit,
        lambda **groups: cs.compare([model], **groups),
        lambda **groups: cs.search_tree(model, "cv", **groups),
    ):
        with pytest.raises(CovastatsError, match="groups= does not go with a survey design"):
            call(groups="sex")
    with pytest.raises(CovastatsError, match="design decides the covariance"):
        model.fit(cov_type="HC0")
    for weights in ("freq_weights", "sampling_weights"):
        with pytest.raises(CovastatsError, match=f"Leave {weights}= out"):
            cs.OVA.from_formula(FORMULA, data, survey=NHANES, **{weights: "wt"})
    with pytest.raises(CovastatsError, match=r"must be a cs\.SurveyDesign, not dict"):
        cs.OVA.from_formula(FORMULA, data, survey=LAYOUT)
    with pytest.raises(NotAvailableError, match="LCOVA cannot follow a survey design"):
        cs.LCOVA.from_formula(FORMULA, data, survey=NHANES)


@pytest.mark.parametrize(
    ("design", "scale"),
    [
        ({"method": "JK1"}, 15 / 16),
        ({"method": "JKn", "rscales": 0.5}, 1),
        ({"method": "BRR"}, 1 / 16),
        ({"method": "Fay", "rho": 0.5}, 1 / 4),
        ({"method": "bootstrap"}, 1 / 15),
        ({"method": "SDR"}, 1 / 4),
        ({"method": "other", "scale": 3}, 3),
    ],
)
def test_each_method_has_its_scale(data, design, scale):
    unit = model_of(data, weights="wt", replicates="fay*", method="other", scale=1).fit().cov_params()
    ours = model_of(data, weights="wt", replicates="fay*", **design).fit().cov_params()
    pd.testing.assert_frame_equal(ours, unit * scale * design.get("rscales", 1))


def test_replicates_may_be_names_a_pattern_or_a_table(data):
    expected, table = model_of(data, **FAY).fit().bse, data[FAY["replicates"]]
    for replicates in ("fay*", table.columns, table, table.to_numpy(), pl.from_pandas(table)):
        pd.testing.assert_frame_equal(model_of(data, **{**FAY, "replicates": replicates}).fit().bse, expected)


@pytest.mark.parametrize("design", [LAYOUT, FAY])
def test_polars_and_pickles_keep_the_design(data, design):
    expected = model_of(data, "adult", **design).fit().tidy()
    for model in (
        model_of(pl.from_pandas(data).lazy(), "adult", **design),
        model_of(data, "adult", **design),
    ):
        pd.testing.assert_frame_equal(model.fit().tidy(), expected)
    pd.testing.assert_frame_equal(pickle.loads(pickle.dumps(model)).fit().tidy(), expected)


def test_the_dot_leaves_out_the_design(data):
    table = data[["race", "age", "wt", "adult", *FAY["replicates"]]]
    model = cs.OVA.from_formula("race ~ .", table, survey=cs.SurveyDesign(**FAY), subset="adult")
    assert model.fit().params.index.tolist() == ["Intercept", "age"]


@pytest.mark.parametrize("kind", [cs.COVA, cs.LCOVA])
def test_without_a_design_a_subset_only_selects_rows(data, kind):
    adult = (data["age"] >= 18).astype("boolean").mask(data.index == 0)
    data = data.astype({"wt": float, "age": float})
    data.loc[~adult.fillna(False), ["wt", "age"]] = np.nan, np.inf
    formula, options = "race ~ scale(age)", {"tree": "(W,(H,B))", "sampling_weights": "wt"}
    ours = kind.from_formula(formula, data, subset=adult, **options).fit(groups="stratum")
    selected = kind.from_formula(formula, data[adult], **options).fit(groups="stratum")
    pd.testing.assert_frame_equal(ours.tidy(), selected.tidy())
    assert ours.n_dropped == 0
    assert "The subset has 605 of 860 rows." in ours.notes


@pytest.mark.parametrize(
    ("subset", "cause"),
    [
        ("age", "must be true or false, or 1 or 0, in each row, but row 0 has 30"),
        ("sex", "row 0 has 'M'"),
        ([0, 1, 2], "subset has 3 values"),
        (np.zeros(860, dtype=bool), "the subset leaves out 860"),
    ],
)
def test_a_bad_subset_is_refused(data, subset, cause):
    with pytest.raises(DataError, match=cause):
        model_of(data, subset, **LAYOUT)


@pytest.mark.parametrize("design", [LAYOUT, FAY, {"weights": "wt", "replicates": "jk*", "method": "JK1"}])
def test_folds_keep_psus_whole(data, design):
    model, psus = model_of(data, "adult", **design), data["stratum"] * 10 + data["psu"]
    for given in (model, model.fit(l2="cv"), cs.search_tree(model, "cv")):
        comparison = cs.compare([given])
        assert comparison.n_clusters == 30
        assert (comparison.held_out["fold"].groupby(psus).nunique() == 1).all()
    assert given.fit().cov_type == model.fit().cov_type
    clustered = cs.COVA.from_formula(FORMULA, data, model.tree, sampling_weights="wt", subset="adult")
    assert model.fit(l2="cv").l2 == clustered.fit(l2="cv", groups=psus).l2


@pytest.mark.parametrize(
    ("position", "design"),
    [
        (0, "30 PSUs (psu) in 15 strata (stratum), taken as drawn with replacement"),
        (1, "16 replicate weights (fay1 to fay16), of method Fay, rho 0.3 and scale 0.1276"),
    ],
)
def test_the_summary_and_the_report_describe_the_design(position, design):
    results = survey_model("nhanes_replicates", position).fit()
    for text in (" ".join(str(results.summary()).split()), prose(outline_of(results))):
        assert design in text
        assert "The subset (adult) has 606 of 860 rows. The others still count in the survey design." in text


def test_a_report_on_one_psu_says_why_nothing_is_held_out():
    data = survey_table("nhanes")
    model = cs.OVA.from_formula(
        "race ~ age", data, survey=NHANES, subset=(data["stratum"] == 83) & (data["psu"] == 1)
    )
    assert "these rows are all in one" in prose(outline_of(model.fit()))
