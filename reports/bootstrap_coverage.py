"""How often the cluster bootstrap's 95% intervals cover the truth: ``python reports/bootstrap_coverage.py``.

Each stage is decided by a standard normal variable, of which a part belongs to the cluster. So the logits below hold
exactly in the population, and the truth never comes from covastats. CR2 is judged on the same samples.
"""

import argparse

import numpy as np
import pandas as pd
from scipy.special import expit, ndtr

import covastats as cs
from covastats.errors import CovastatsWarning, silenced
from covastats.progress import progress_bar

FORMULA = "y ~ x + area + noise"
# The stages of a chain, by terms. ``area`` is the same throughout a cluster, and ``noise`` has no effect.
COEF = pd.DataFrame(
    [[-0.6, 0.6, -0.4, 0.0], [0.2, -0.5, 0.3, 0.0], [0.0, 0.4, 0.5, 0.0]],
    columns=["Intercept", "x", "area", "noise"],
)
# The number of clusters, and for each stage the share of its latent variance that belongs to the cluster.
DESIGNS = {f"{n} clusters": (n, np.full(3, 0.1)) for n in (6, 10, 20, 50)}
# Here the second stage nearly goes by cluster, so the third has most of its rows in a few.
DESIGNS["12 clusters, few in the last stage"] = (12, np.array([0.1, 0.8, 0.1]))
# Sizes are lognormal, so that the largest of twenty clusters has some ten times the rows of the smallest.
MEDIAN_SIZE, LOG_SPREAD = 50, 0.6


def logits(rows):
    return rows.assign(Intercept=1.0)[COEF.columns].to_numpy() @ COEF.to_numpy().T


def class_probabilities(logits):
    first, second, third = expit(logits).T
    rest = (1 - first) * (1 - second)
    return np.column_stack([first, (1 - first) * second, rest * third, rest * (1 - third)])


def true_effects(rows, step=1e-5):
    """Variables by classes: the average slopes on these rows."""
    at, moves = logits(rows), step * COEF.to_numpy().T[1:]
    changes = [class_probabilities(at + move) - class_probabilities(at - move) for move in moves]
    return np.mean(changes, axis=1) / (2 * step)


def draw(rng, n_clusters, of_cluster):
    sizes = np.ceil(rng.lognormal(np.log(MEDIAN_SIZE), LOG_SPREAD, n_clusters)).astype(int)
    cluster = np.repeat(np.arange(n_clusters), sizes)
    x, noise = rng.normal(size=(2, len(cluster))) + rng.normal(size=(2, n_clusters))[:, cluster] / 2
    area = rng.uniform(-1, 1, n_clusters)[cluster]
    rows = pd.DataFrame({"cluster": cluster, "x": x, "area": area, "noise": noise})
    shared, own = rng.normal(size=(n_clusters, 3))[cluster], rng.normal(size=(len(rows), 3))
    stops = ndtr(np.sqrt(of_cluster) * shared + np.sqrt(1 - of_cluster) * own) < expit(logits(rows))
    return rows.assign(y=np.select(stops.T, [0, 1, 2], 3))


def trial(results, rows):
    """For each kind of quantity, whether each interval covers the truth; and whether the joint test rejects."""

    def covers(table, truth):
        low, high = table["conf_low"].to_numpy(), table["conf_high"].to_numpy()
        return np.where(np.isnan(low), np.nan, (low <= np.ravel(truth)) & (np.ravel(truth) <= high))

    tests = results.anova()
    total = tests.loc[tests["term"] == "noise", "pvalue"].iloc[-1]
    return {
        "coefficients": covers(results.tidy(), COEF),
        "marginal effects": covers(results.get_margeff().summary_frame(), true_effects(rows)),
        "joint test rejects": np.array([np.nan if np.isnan(total) else total < 0.05], dtype=float),
    }


def bootstrap_coverage(samples=1000, draws=199, seed=0):
    """For each design, kind of error and of quantity: the mean, lowest and highest rate, and the share of NaN.

    ``width`` is the median, over the coefficients and samples, of an interval's width over CR2's.
    """
    records = []
    with progress_bar("Drawing", samples * len(DESIGNS), "sample") as bar, silenced(CovastatsWarning):
        for number, (name, design) in enumerate(DESIGNS.items()):
            rng, trials, widths = np.random.default_rng([seed, number]), {}, {}
            for _ in range(samples):
                rows = draw(rng, *design)
                model = cs.COVA.from_formula(FORMULA, rows)
                for cov_type, options in (("CR2", {}), ("bootstrap", {"draws": draws, "rng": rng})):
                    results = model.fit(groups="cluster", cov_type=cov_type, **options)
                    trials.setdefault(cov_type, []).append(trial(results, rows))
                    widths.setdefault(cov_type, []).append(np.diff(results.conf_int().to_numpy()))
                bar.update()
            for cov_type, own in trials.items():
                width = np.nanmedian(np.divide(widths[cov_type], widths["CR2"]))
                for kind in own[0]:
                    outcomes = np.array([each[kind] for each in own])
                    rates = np.nanmean(outcomes, axis=0)
                    figures = rates.mean(), rates.min(), rates.max(), np.isnan(outcomes).mean(), width
                    records.append((name, cov_type, kind, *figures))
    columns = ["design", "cov_type", "quantity", "rate", "lowest", "highest", "nan_share", "width"]
    return pd.DataFrame(records, columns=columns)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--samples", type=int, default=1000)
    print(bootstrap_coverage(parser.parse_args().samples).round(3).to_string(index=False))
