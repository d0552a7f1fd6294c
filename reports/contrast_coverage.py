"""How often the intervals of contrasts of effects hold the truth, with clusters, a survey design and imputation.

Run ``python reports/contrast_coverage.py [draws]``. The predictors stay fixed, as the delta method takes them.
Outcomes are correlated within a cluster through a Gaussian copula, which leaves each row's logits as they are.
"""

import sys
import warnings

import numpy as np
import pandas as pd
from scipy.special import expit, ndtr

import covastats as cs

FORMULA = "y ~ x * sex + C(arm)"
N_ROWS, N_CLUSTERS, N_IMPUTATIONS = 800, 16, 10
CORRELATION, MISSING = 0.15, 0.3
# Terms by stages: the intercept, x, sex, arms 1 and 2, and x:sex.
TRUTH = np.array([[-0.6, 0.1], [0.5, -0.4], [0.3, 0.2], [0.4, -0.3], [0.0, 0.5], [-0.4, 0.5]])
TERMS = ["Intercept", "x", "sex", "C(arm)[T.1]", "C(arm)[T.2]", "x:sex"]


def predictors(rng):
    """Clusters of unequal size, which differ in x. The arm is the cluster's."""
    cluster = rng.choice(N_CLUSTERS, N_ROWS, p=rng.dirichlet(np.full(N_CLUSTERS, 5)))
    x = rng.normal(size=N_ROWS) + 0.5 * rng.normal(size=N_CLUSTERS)[cluster]
    columns = {
        "x": x,
        "sex": rng.integers(2, size=N_ROWS),
        "arm": cluster % 3,
        "weight": rng.uniform(1, 4, N_ROWS),
    }
    return pd.DataFrame({**columns, "cluster": cluster, "stratum": cluster % 2})


def stopping(rows, coef):
    """Rows by stages: the chance of stopping at each."""
    x, sex, arm = (rows[name].to_numpy() for name in ("x", "sex", "arm"))
    return expit(np.column_stack([np.ones(len(rows)), x, sex, arm == 1, arm == 2, x * sex]) @ coef)


def outcomes(rows, coef, correlation, rng):
    shared, own = rng.normal(size=(N_CLUSTERS, 2))[rows["cluster"]], rng.normal(size=(len(rows), 2))
    stops = ndtr(np.sqrt(correlation) * shared + np.sqrt(1 - correlation) * own) < stopping(rows, coef)
    return np.where(stops[:, 0], 0, np.where(stops[:, 1], 1, 2))


def true_values(rows, weights):
    def mean(among=True, **settings):
        first, second = stopping(rows.assign(**settings), TRUTH).T
        return np.average([first, (1 - first) * second, (1 - first) * (1 - second)], 1, weights * among)

    def slope(among):
        return (mean(among, x=rows["x"] + 1e-5) - mean(among, x=rows["x"] - 1e-5)) / 2e-5

    arms = [mean(arm=arm) for arm in range(3)]
    return {
        "coefficients of the arm": TRUTH[3:5].T.ravel(),
        "difference between subgroups": slope(rows["sex"] == 1) - slope(rows["sex"] == 0),
        "ratios, in pairs": np.ravel([arms[1] / arms[0], arms[2] / arms[0], arms[2] / arms[1]]),
        "expected score": slope(True) @ np.arange(3),
    }


def tables(results):
    effects = [
        results.get_margeff(variables="x", by="sex").contrast(),
        results.get_margeff(variables="arm", comparison="ratio", pairs=True),
        results.get_margeff(variables="x", scores=range(3)),
    ]
    tidy = results.tidy()
    return [tidy[tidy["term"].isin(TERMS[3:5])], *(each.summary_frame() for each in effects)]


def clustered(rows, rng):
    return cs.COVA.from_formula(FORMULA, rows.assign(y=outcomes(rows, TRUTH, CORRELATION, rng))).fit(
        groups="cluster"
    )


def surveyed(rows, rng):
    design = cs.SurveyDesign(weights="weight", strata="stratum", psu="cluster")
    return cs.COVA.from_formula(
        FORMULA, rows.assign(y=outcomes(rows, TRUTH, CORRELATION, rng)), survey=design
    ).fit()


def imputed(rows, rng):
    """Missing outcomes are drawn from the model, under coefficients drawn from their own normal law."""
    y, lost = outcomes(rows, TRUTH, 0, rng), rng.random(len(rows)) < MISSING
    seen = cs.COVA.from_formula(FORMULA, rows.assign(y=y)[~lost]).fit()
    fits = []
    for draw in rng.multivariate_normal(seen.params.T.to_numpy().ravel(), seen.cov_params(), N_IMPUTATIONS):
        coef = pd.DataFrame(draw.reshape(2, -1).T, seen.params.index).loc[TERMS].to_numpy()
        completed = rows.assign(y=np.where(lost, outcomes(rows, coef, 0, rng), y))
        fits.append(cs.COVA.from_formula(FORMULA, completed).fit())
    return cs.pool(fits)


def coverage(fit, draws):
    rng = np.random.default_rng(0)
    rows = predictors(rng)
    truths = true_values(rows, rows["weight"] if fit is surveyed else np.ones(len(rows)))
    held = [
        [
            np.mean((table["conf_low"] <= truth) & (truth <= table["conf_high"]))
            for table, truth in zip(tables(fit(rows, rng)), truths.values(), strict=True)
        ]
        for _ in range(draws)
    ]
    return pd.Series(100 * np.mean(held, axis=0), list(truths))


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    n_draws = int(sys.argv[1]) if len(sys.argv) > 1 else 1000
    found = {fit.__name__: coverage(fit, n_draws) for fit in (clustered, surveyed, imputed)}
    print(pd.DataFrame(found).T.round(1).to_string())
