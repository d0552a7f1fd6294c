"""Errors from replicate weights, where R's reference cases do not reach: other models, and troubled replicates."""

import numpy as np
import pandas as pd
import pytest
from scipy.linalg import hadamard

import covastats as cs
from covastats.errors import CovastatsWarning

TREE = ("a", ("b", "c"))
N_PSUS = 8


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    x = rng.normal(size=600)
    y = np.array(list("abc"))[np.digitize(x + rng.logistic(size=600), [-0.8, 0.8])]
    return pd.DataFrame({"y": y, "x": x, "psu": np.arange(600) % N_PSUS, "wt": rng.uniform(5, 20, 600)})


def jackknife(data, left=0.0):
    """Each replicate leaves one PSU this share of its weight."""
    factors = np.where(data[["psu"]].to_numpy() == np.arange(N_PSUS), left, N_PSUS / (N_PSUS - 1))
    return factors * data[["wt"]].to_numpy()


def design(weights, **options):
    return cs.SurveyDesign("wt", replicates=weights, **{"method": "JK1", **options})


def coefficients(model):
    return model.fit().params.T.to_numpy().ravel()


@pytest.mark.parametrize("mse", [False, True])
@pytest.mark.parametrize(
    "build",
    [
        cs.Softmax.from_formula,
        cs.OVA.from_formula,
        lambda *given, **options: cs.COVA.from_formula(*given, parallel=True, **options),
    ],
)
def test_the_definition_from_separate_fits(data, build, mse):
    weights, rscales = jackknife(data), np.linspace(0, 1, N_PSUS)
    full, *others = (coefficients(build("y ~ x", data, sampling_weights=w)) for w in ("wt", *weights.T))
    deviations = others - (full if mse else np.mean(others[1:], axis=0))
    survey = design(weights, method="other", scale=0.7, rscales=rscales, mse=mse)
    ours = build("y ~ x", data, survey=survey).fit().cov_params()
    np.testing.assert_allclose(ours, 0.7 * (deviations.T * rscales) @ deviations, rtol=1e-6)


@pytest.mark.parametrize("copies", [1, 150])
def test_a_stages_degrees_of_freedom_count_the_psus_that_it_sees(data, copies):
    data = data.assign(y=data["y"].where(data["psu"] < 5, "a"))
    data = data.loc[data.index.repeat(copies)].reset_index(drop=True)
    results = cs.COVA.from_formula("y ~ x", data, TREE, survey=design(jackknife(data))).fit()
    assert results.tidy()["df"].tolist() == [7, 7, 4, 4]


@pytest.mark.parametrize(
    ("left", "reason"), [(0.0, "stage 'b vs c' had no rows"), (0.5, "as if they were one PSU")]
)
def test_a_stage_within_one_psu_has_no_errors(data, left, reason):
    data = data.assign(y=data["y"].where(data["psu"] == 0, "a"))
    results = cs.COVA.from_formula("y ~ x", data, TREE, survey=design(jackknife(data, left))).fit()
    with pytest.warns(CovastatsWarning, match="The replicates cannot measure"):
        assert results.bse.isna().all().tolist() == [False, True]
    assert reason in " ".join(results.notes)


def test_an_aliased_replicate_spoils_only_what_depends_on_it(data):
    weights = jackknife(data)
    slopes = [
        cs.COVA.from_formula("y ~ x + I(psu == 0)", data, TREE, sampling_weights=w).fit().params.loc["x"]
        for w in weights.T
    ]
    results = cs.COVA.from_formula("y ~ x + I(psu == 0)", data, TREE, survey=design(weights)).fit()
    with pytest.warns(CovastatsWarning, match="The replicates cannot measure"):
        assert results.bse.iloc[2].isna().all()
    np.testing.assert_allclose(results.bse.loc["x"], np.std(slopes, axis=0) * np.sqrt(N_PSUS - 1), rtol=1e-6)
    assert "In 1 of 8 replicates, stage 'b vs c' had coefficients that" in " ".join(results.notes)


def test_a_separated_replicate(data):
    rare = (data.index % 3 == 0) & ((data["y"] != "b") | (data["psu"] == 0))
    model = cs.COVA.from_formula(
        "y ~ x + rare", data.assign(rare=rare * 1.0), TREE, survey=design(jackknife(data))
    )
    with pytest.warns(CovastatsWarning, match="The replicates cannot measure"):
        assert model.fit(method="ml").tidy()["std_err"].isna().tolist() == [False] * 5 + [True]
    by_default = model.fit()
    assert by_default.bse.notna().all(axis=None)
    assert (
        "In 1 of 8 replicates, stage 'b vs c' was separated, and had Firth's estimates." in by_default.notes
    )


def test_fays_replicates_cannot_see_what_one_psu_determines(data):
    stratum, side = np.divmod(data["psu"].to_numpy(), 2)
    signs = hadamard(8)[1:][stratum] * (1 - 2 * side[:, None])
    survey = design((1 + signs / 2) * data[["wt"]].to_numpy(), method="Fay", rho=0.5)
    results = cs.COVA.from_formula("y ~ x + I(psu == 0)", data, TREE, survey=survey).fit()
    with pytest.warns(CovastatsWarning, match="The replicates cannot measure"):
        assert results.bse.isna().all(axis=1).tolist() == [False, False, True]
