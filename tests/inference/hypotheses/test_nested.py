"""Tests between nested fits, and of shared slopes."""

import numpy as np
import pytest

import covastats as cs
from covastats.errors import CovastatsError, NotAvailableError
from covastats.results.results import fitted_of
from support.data import frame
from support.fits import quietly
from support.oracles import loglik, maximum
from support.reference import assert_matches, references

DATA = frame(400, 3).assign(year=lambda d: 2000.0 + d["id"] % 6)
OPTIONS = [{}, {"method": "firth"}, {"groups": "id"}]


def fit(formula, data=DATA, options=None, **shape):
    return quietly(cs.COVA.from_formula(formula, data, **shape), **(options or {}))


def assert_same_test(ours, theirs):
    assert (ours["df"], ours["test"]) == (theirs["df"], theirs["test"])
    assert_matches([ours["statistic"], ours["pvalue"]], [theirs["statistic"], theirs["pvalue"]], atol=1e-6)


@pytest.mark.parametrize("reference", references("parallel_test"))
def test_parallel_test_matches_r(reference):
    ours, theirs = reference.results.parallel_test(), reference.expected["parallel_test"]
    assert_matches(ours[["statistic", "df", "pvalue"]], [theirs["statistic"], theirs["df"], theirs["p"]])


@pytest.mark.parametrize("options", OPTIONS)
@pytest.mark.parametrize("parallel", [False, True])
@pytest.mark.parametrize(
    ("larger", "smaller"),
    [
        ("x + w + g", "scale(x) + I(1e-8 * w)"),
        ("year + I(year**2) + g", "poly(year, 2)"),
        ("x + I(2 * x) + g", "I(x + 1e6)"),
    ],
)
def test_dropping_a_term_is_its_anova_total(larger, smaller, parallel, options):
    large, small = (fit(f"y ~ {side}", options=options, parallel=parallel) for side in (larger, smaller))
    expected = large.anova().query("term == 'g'").iloc[-1]
    assert_same_test(large.lr_test(small), expected)
    assert_same_test(small.lr_test(large), expected)


@pytest.mark.parametrize("options", OPTIONS)
def test_softmax_fits_are_nested_too(options):
    large, small = (cs.Softmax.from_formula(f, DATA).fit(**options) for f in ("y ~ x + g", "y ~ x"))
    assert_same_test(large.lr_test(small), large.anova().iloc[-1])


@pytest.mark.parametrize("options", OPTIONS)
@pytest.mark.parametrize("aliased", [False, True])
def test_every_way_to_test_shared_slopes_agrees(options, aliased):
    data = DATA.assign(w=DATA["w"] * (DATA["y"] == 0)) if aliased else DATA
    free, shared = (fit("y ~ x + w + g", data, options, parallel=parallel) for parallel in (False, True))
    expected = shared.parallel_test()
    assert expected["df"] == 4 - aliased
    assert_same_test(free.parallel_test(), expected)
    assert_same_test(free.lr_test(shared), expected)
    if "groups" in options:
        assert_same_test(free.wald_test(["x", "w", "g"], equal=True), expected)


def test_shared_slopes_against_a_separated_stage():
    data = frame(90, 3).assign(d=lambda d: 1.0 * ((d["y"] < 2) & (d["id"] < 9)))
    free = fit("y ~ d", data)
    assert free.stage_table()["estimator"].tolist() == ["ml", "firth"]
    x, y = fitted_of(free).model.dataset.matrix, data["y"].to_numpy()

    def objective(theta):
        return loglik(x, y == 0, theta[:2], False) + loglik(x[y > 0], y[y > 0] == 1, theta[2:], True)

    gain = maximum(objective, np.eye(4)) - maximum(objective, np.eye(3)[[0, 1, 2, 1]])
    ours = fit("y ~ d", data, parallel=True).parallel_test()
    assert ours["test"] == "penalised likelihood ratio"
    assert_matches(ours["statistic"], 2 * gain)


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (lambda: fit("y ~ w"), "not nested"),
        (lambda: fit("y ~ x", DATA.assign(x=DATA["w"])), "not nested"),
        (lambda: fit("y ~ x + g + w + year + id", parallel=True), "not nested"),
        (lambda: fit("y ~ x", DATA[1:]), "different rows"),
        (lambda: fit("y ~ x", DATA.assign(y=DATA["y"].to_numpy()[::-1])), "their response"),
        (lambda: fit("y ~ x", tree=((0, 1), 2)), "different trees"),
        (lambda: fit("y ~ x", options={"cov_type": "HC0"}), "covariance types"),
        (lambda: fit("y ~ x", options={"l2": 1.0}), "ridge"),
        (lambda: cs.OVA.from_formula("y ~ x", DATA).fit(), "no joint likelihood"),
        (lambda: cs.COVA.from_formula("y ~ x", DATA), "results of another fit"),
    ],
)
def test_fits_that_cannot_be_compared(other, message):
    with pytest.raises(CovastatsError, match=message):
        fit("y ~ x + g").lr_test(other())


def test_parallel_test_needs_a_binary_tree():
    with pytest.raises(NotAvailableError, match="binary tree"):
        cs.Softmax.from_formula("y ~ x", DATA).fit().parallel_test()
