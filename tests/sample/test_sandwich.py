"""Robust and clustered covariances, against statsmodels, the formula written out, and their coverage."""

import numpy as np
import pytest
import statsmodels.api as sm
from scipy.special import expit

import covastats as cs
from covastats.errors import CovastatsError, NotAvailableError
from support.data import simulate, survey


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


def test_sampling_weights_imply_a_sandwich_and_have_no_scale():
    data = survey(600, 2)
    results = cs.COVA.from_formula("y ~ u + year", data, sampling_weights="size").fit()
    x, y = sm.add_constant(data[["u", "year"]]).to_numpy(), (data.y == "a").to_numpy()
    glm = sm.GLM(y, x, family=sm.families.Binomial(), var_weights=data["size"]).fit(tol=1e-12)
    scores = x * (data["size"] * (y - glm.fittedvalues)).to_numpy()[:, None]
    bread = glm.cov_params()
    np.testing.assert_allclose(results.params.iloc[:, 0], glm.params, rtol=1e-8)
    np.testing.assert_allclose(results.cov_params(), bread @ scores.T @ scores @ bread, rtol=1e-6)
    scaled = cs.COVA.from_formula("y ~ u + year", data, sampling_weights=1000 * data["size"])
    np.testing.assert_allclose(scaled.fit().bse, results.bse, rtol=1e-9)
    assert (results.cov_type, results.nobs) == ("HC0", len(data))
    with pytest.raises(CovastatsError, match="sandwich"):
        scaled.fit(cov_type="nonrobust")
    with pytest.raises(NotAvailableError, match="pseudo-likelihood"):
        _ = results.aic


def test_clusters_longer_than_a_block():
    y, x = simulate(60_000, 2, 3)
    groups = np.minimum(np.arange(60_000) % 100, 40)
    theirs = sm.Logit(y == 0, x).fit(
        disp=0, cov_type="cluster", cov_kwds={"groups": groups, "use_correction": False}
    )
    np.testing.assert_allclose(
        cs.COVA(y, x).fit(groups=groups, cov_type="cluster").bse.iloc[:, 0],
        theirs.bse * np.sqrt(41 / 40),
        rtol=1e-6,
    )
