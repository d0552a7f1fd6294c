"""Sensitivity to an unobserved variable."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import covastats as cs
from covastats.errors import CovastatsError
from support.mixed import averaged_probabilities, case, grouped, table
from support.oracles import jacobian

pytestmark = pytest.mark.filterwarnings("error")

DATA = grouped(20, 6).assign(n=lambda d: 1 + d.index % 3, level=lambda d: list("uvw") * (len(d) // 3))


def numbers(results, variable="x", **options):
    return cs.sensitivity(results, variable, **options).summary_frame()[["estimate", "std_err"]]


def fit(terms="x", data=DATA, **options):
    return cs.COVA.from_formula(f"y ~ {terms}", data, **options).fit()


@pytest.mark.parametrize(
    "expected", case("chem97")["sensitivity"]["fits"], ids=lambda fit: f"{fit['sd']}-{fit['corr']}"
)
def test_it_matches_r(expected):
    plain = cs.COVA.from_formula(case("chem97")["formula"], table("chem97"), case("chem97")["tree"]).fit()
    found = cs.sensitivity(plain, "gcse", sd=expected["sd"], corr=expected["corr"])
    assert found.loglik.item() == pytest.approx(expected["loglik"], abs=1e-4)
    for (_, ours), theirs in zip(
        found.summary_frame().groupby("stage", sort=False), expected["stages"], strict=True
    ):
        assert_allclose(ours["estimate"], ours["term"].map(theirs["coef"]), atol=1e-5, rtol=0)
        assert_allclose(ours["std_err"], ours["term"].map(theirs["se"]), rtol=1e-4)


@pytest.mark.parametrize(
    ("model", "errors"),
    [
        ({}, {}),
        ({"parallel": ["x"], "stage_formulas": {1: "~ x"}}, {}),
        ({"sampling_weights": "n"}, {}),
        ({"freq_weights": "n"}, {"cov_type": "HC0"}),
        ({}, {"groups": "g", "cov_type": "cluster"}),
        ({"survey": cs.SurveyDesign("n", psu="g")}, {}),
    ],
)
def test_at_zero_it_is_the_fit_itself(model, errors):
    plain = cs.COVA.from_formula("y ~ x + f", DATA, **model).fit(**errors)
    found, columns = cs.sensitivity(plain, "x", sd=0).summary_frame(), ["estimate", "std_err", "conf_low"]
    assert_allclose(found[columns], plain.tidy()[columns], rtol=1e-5)


def test_a_sandwich_is_that_of_the_averaged_likelihood():
    found = numbers(cs.COVA.from_formula("y ~ x", DATA).fit(cov_type="HC0"), sd=1.5)
    x, codes = np.column_stack([np.ones(len(DATA)), DATA["x"]]), DATA["y"].cat.codes

    def logliks(theta):
        prob = averaged_probabilities(x, theta.reshape(2, 2), np.array([[1.5, 0], [1.5, 0]]))
        return np.log(prob[np.arange(len(x)), codes])

    theta = found["estimate"].to_numpy()
    scores = jacobian(logliks, theta)
    bread = np.linalg.inv(jacobian(lambda at: jacobian(logliks, at, 1e-3).sum(axis=0), theta, 1e-3))
    assert_allclose(found["std_err"], np.sqrt(np.diag(bread @ scores.T @ scores @ bread)), rtol=1e-4)


def test_each_counted_observation_has_its_own_unobserved_value():
    repeated = DATA.loc[DATA.index.repeat(DATA["n"])]
    weighted, plain = fit(freq_weights="n"), fit(data=repeated)
    assert_allclose(numbers(weighted, sd=2, corr=0.4), numbers(plain, sd=2, corr=0.4), atol=2e-5)


def test_a_perfect_correlation_only_shifts_the_slope():
    plain = fit("f")
    shift = numbers(plain, "f", sd=1, corr=1)["estimate"] - plain.tidy()["estimate"]
    assert_allclose(shift[1::2], -1 / (DATA["f"] == "q").std(), atol=1e-6)


def test_it_prints_the_variables_own_coefficients():
    text = repr(cs.sensitivity(fit("x + f"), "f", sd=[0, 1]))
    assert "f[T.q]" in text and "sd = 1" in text and "Intercept" not in text


def test_what_it_cannot_take_is_named():
    refused = {
        "binary tree": lambda: numbers(cs.Softmax.from_formula("y ~ x", DATA).fit()),
        "OVA": lambda: numbers(cs.OVA.from_formula("y ~ x", DATA).fit()),
        "random intercepts": lambda: numbers(fit("x + (1 | g)")),
        "penalised": lambda: numbers(cs.COVA.from_formula("y ~ x", DATA).fit(l2=1)),
        "pooled": lambda: numbers(cs.pool([fit(), fit(data=DATA.assign(x=DATA["x"] + DATA["w"] / 9))])),
        "no variable 'z'": lambda: numbers(fit(), "z"),
        r"one of 'level\[T.v\]'": lambda: numbers(fit("level"), "level", corr=0.2),
        "sd must lie between": lambda: numbers(fit(), sd=[1, -1]),
        "corr must lie between": lambda: numbers(fit(), corr=np.nan),
        "results of fit": lambda: numbers(cs.COVA.from_formula("y ~ x", DATA)),
    }
    for message, call in refused.items():
        with pytest.raises(CovastatsError, match=message):
            call()
