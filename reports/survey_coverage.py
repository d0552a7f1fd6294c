"""Coverage of linearised 95% intervals in a stratified two-stage sample: ``python reports/survey_coverage.py``.

Each stage of the tree is decided by a latent normal variable, of which a part belongs to the stratum and a part to the
PSU. In the whole population it is standard normal, so the logits below hold exactly, and the truth never comes from
covastats. Rows are sampled according to their class, so an unweighted fit is biased.
"""

import argparse

import numpy as np
import pandas as pd
from scipy.special import expit, ndtr, ndtri

import covastats as cs
from covastats.progress import progress_bar

FORMULA = "y ~ x + area + g + noise"
TREE = (0, ((1, 2), 3))
# Stages by terms. ``area`` is the same throughout a PSU, and ``noise`` has no effect.
COEF = pd.DataFrame(
    [[-1.0, 0.6, -0.4, 0.4, 0.0], [0.5, -0.5, 0.3, -0.3, 0.0], [0.0, 0.4, 0.5, 0.6, 0.0]],
    columns=["Intercept", "x", "area", "g", "noise"],
)
PROFILES = pd.DataFrame({"x": [-1.0, 0.0, 1.2], "area": [0.5, 0.0, -0.5], "g": [0.0, 1.0, 0.0], "noise": 0.0})
DESIGN = cs.SurveyDesign(weights="weight", strata="stratum", psu="psu")
# The shares of a latent variable's variance that belong to the stratum and to the PSU.
OF_STRATUM, OF_PSU = 0.1, 0.1
CHANCE_BY_CLASS = np.array([0.35, 0.7, 0.7, 0.5])
# The PSUs drawn in each stratum, and whether the model is of a subpopulation.
SAMPLES = {
    "15 strata of 2 PSUs": ([2] * 15, False),
    "25 strata of 4 PSUs": ([4] * 25, False),
    "25 strata of 4 PSUs, a subpopulation": ([4] * 25, True),
    "20 strata of 2 to 5 PSUs": ([2, 3, 4, 5] * 5, False),
}


def stage_probabilities(rows):
    return expit(rows.assign(Intercept=1.0)[COEF.columns].to_numpy() @ COEF.to_numpy().T)


def class_probabilities(rows):
    first, second, third = stage_probabilities(rows).T
    pair = (1 - first) * second
    return np.column_stack([first, pair * third, pair * (1 - third), 1 - first - pair])


def true_effects():
    """Variables by classes: the average slopes in the population, by Gauss-Legendre quadrature."""
    nodes, weights = np.polynomial.legendre.leggauss(20)
    x, area, g = (axis.ravel() for axis in np.meshgrid(2 * nodes, nodes, [0.0, 1.0]))
    rows, mass = (
        pd.DataFrame({"x": x, "area": area, "g": g, "noise": 0.0}),
        np.outer(weights, weights).repeat(2),
    )

    def slope(name, step=1e-5):
        up, down = (class_probabilities(rows.assign(**{name: rows[name] + h})) for h in (step, -step))
        return np.average((up - down) / (2 * step), axis=0, weights=mass)

    return np.array([slope("x"), slope("area")])


def draw(rng, psus_by_stratum):
    """PSUs with replacement from strata of equal size, then each of their rows with a chance set by its class."""
    n_strata = len(psus_by_stratum)
    stratum = np.repeat(np.arange(n_strata), psus_by_stratum)
    n_psus = len(stratum)
    psu = np.repeat(np.arange(n_psus), rng.integers(60, 140, n_psus))
    n_rows = len(psu)
    rows = pd.DataFrame(
        {
            "stratum": stratum[psu],
            "psu": psu - np.searchsorted(stratum, stratum)[psu],
            "x": rng.uniform(-2, 2, n_rows),
            "area": rng.uniform(-1, 1, n_psus)[psu],
            "g": rng.integers(2, size=n_rows).astype(float),
            "noise": rng.normal(size=n_rows) + rng.normal(size=n_psus)[psu] / 2,
            # Some PSUs have none of the subpopulation.
            "member": rng.random(n_rows) < rng.choice([0.0, 0.5, 0.8], n_psus, p=[0.1, 0.45, 0.45])[psu],
        }
    )
    # A stratum is a band of quantiles of the first stage's part. For the other stages that part is the PSU's own.
    banded = rng.normal(size=(n_psus, 3))
    banded[:, 0] = ndtri((stratum + rng.random(n_psus)) / n_strata)
    shared = np.sqrt(OF_STRATUM) * banded + np.sqrt(OF_PSU) * rng.normal(size=(n_psus, 3))
    latent = shared[psu] + np.sqrt(1 - OF_STRATUM - OF_PSU) * rng.normal(size=(n_rows, 3))
    first, second, third = (ndtr(latent) < stage_probabilities(rows)).T
    rows["y"] = np.select([first, second & third, second], [0, 1, 2], 3)
    chance = CHANCE_BY_CLASS[rows["y"]]
    rows["weight"] = 1000 / np.array(psus_by_stratum)[rows["stratum"]] / chance
    return rows[rng.random(n_rows) < chance]


def trial(rows, is_subpopulation, effects):
    """For each kind of quantity, whether each interval covers the truth; and whether the joint test rejects."""
    subset = "member" if is_subpopulation else None
    results = cs.COVA.from_formula(FORMULA, rows, TREE, survey=DESIGN, subset=subset).fit()
    margins = results.get_margeff().summary_frame()
    limits = results.get_prediction(PROFILES).conf_int()
    tests = results.anova()

    def covers(table, truth):
        low, high = (np.ravel(table[end]) for end in ("conf_low", "conf_high"))
        return np.where(np.isnan(low), np.nan, (low <= np.ravel(truth)) & (np.ravel(truth) <= high))

    total = tests.loc[tests["term"] == "noise", "pvalue"].iloc[-1]
    return {
        "coefficients": covers(results.tidy(), COEF),
        "class probabilities": covers(limits, class_probabilities(PROFILES)),
        "marginal effects": covers(margins[margins["variable"].isin(["x", "area"])], effects),
        "joint test rejects": np.array([np.nan if np.isnan(total) else total < 0.05], dtype=float),
    }


def survey_coverage(draws=1000, seed=0):
    """By sample and kind of quantity: the mean, lowest and highest rate over its quantities, and the NaN share."""
    effects, records = true_effects(), []
    with progress_bar("Drawing surveys", draws * len(SAMPLES), "sample") as bar:
        for number, (name, (psus_by_stratum, is_subpopulation)) in enumerate(SAMPLES.items()):
            rng, trials = np.random.default_rng([seed, number]), []
            for _ in range(draws):
                trials.append(trial(draw(rng, psus_by_stratum), is_subpopulation, effects))
                bar.update()
            for kind in trials[0]:
                outcomes = np.array([each[kind] for each in trials])
                rates = np.nanmean(outcomes, axis=0)
                records.append(
                    (name, kind, rates.mean(), rates.min(), rates.max(), np.isnan(outcomes).mean())
                )
    return pd.DataFrame(records, columns=["sample", "quantity", "rate", "lowest", "highest", "nan_share"])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--draws", type=int, default=1000)
    print(survey_coverage(parser.parse_args().draws).round(3).to_string(index=False))
