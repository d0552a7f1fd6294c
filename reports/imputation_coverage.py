"""How often pooled 95% intervals cover the truth, and pooled 5% tests reject it.

``python reports/imputation_coverage.py`` prints the table. Rubin's rules presume proper imputations, so these are
drawn from a posterior that is exact here: the predictor x is normal within each class, with a mean that is linear in
u, which makes a multinomial logit in x and u the true model. The truths are written out below.
"""

import argparse
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.optimize import root
from scipy.special import expit, log_ndtr, softmax

import covastats as cs
from covastats.progress import progress_bar

FORMULA = "y ~ x + u + noise"
N_ROWS, N_IMPUTATIONS, N_CLUSTERS, CORRELATION = 600, 10, 20, 0.2
# By class: its log-odds at u = 0 and their slope in u, then the mean of x at u = 0.
PRIOR, SLOPE, MEAN = np.array([0.0, -0.2, -0.4]), np.array([0.0, 0.5, -0.4]), np.array([0.0, 0.6, -0.5])
U_ON_X = 0.5
# Classes by terms, from Bayes' rule.
SOFTMAX = np.column_stack([PRIOR - MEAN**2 / 2, MEAN, SLOPE - U_ON_X * MEAN, np.zeros(3)])
PROFILES = pd.DataFrame({"x": [-1.0, 0.0, 1.2], "u": [0.5, 0.0, -1.0], "noise": 0.0})
KINDS = ("coefficients", "class probabilities", "marginal effects", "tests of a true null")


def design(data):
    return np.column_stack([np.ones(len(data)), data["x"], data["u"], data["noise"]])


def draw(rng, correlation):
    """Rows in clusters. A Gaussian copula ties their u and their classes, and leaves each row's own law as it is."""
    cluster = rng.integers(N_CLUSTERS, size=N_ROWS)
    common, own = rng.normal(size=(4, N_CLUSTERS))[:, cluster], rng.normal(size=(4, N_ROWS))
    u, *latent = np.sqrt(correlation) * common + np.sqrt(1 - correlation) * own
    gumbel = -np.log(-log_ndtr(np.transpose(latent)))
    y = (PRIOR + np.outer(u, SLOPE) + gumbel).argmax(axis=1)
    x = MEAN[y] + U_ON_X * u + rng.normal(size=N_ROWS)
    return pd.DataFrame({"y": y, "x": x, "u": u, "noise": rng.normal(size=N_ROWS), "cluster": cluster})


def completed_sets(data, rng):
    """About 30% of the rows lose x and noise, at random given y and u. Each is drawn from its posterior."""
    missing = rng.random(len(data)) < expit(-1.2 + 0.6 * data["u"] + 0.8 * (data["y"] == 1)).to_numpy()
    sets = []
    for _ in range(N_IMPUTATIONS):
        known = np.column_stack([np.eye(3)[data["y"]], data["u"]])
        for name in ("x", "noise"):
            known = np.column_stack([known, imputed(data[name].to_numpy(), known, missing, rng)])
        sets.append(data.assign(x=known[:, -2], noise=known[:, -1]))
    return sets


def imputed(values, known, missing, rng):
    """The values, with the missing ones drawn by Bayesian linear regression on the known columns."""
    seen = known[~missing]
    coef, (squares,), *_ = np.linalg.lstsq(seen, values[~missing])
    sd = np.sqrt(squares / rng.chisquare(len(seen) - len(coef)))
    coef += sd * np.linalg.cholesky(np.linalg.inv(seen.T @ seen)) @ rng.normal(size=len(coef))
    return np.where(missing, known @ coef + sd * rng.normal(size=len(values)), values)


def chain(logits):
    first, second = expit(logits).T
    return np.column_stack([first, (1 - first) * second, (1 - first) * (1 - second)])


def multinomial(logits):
    return softmax(np.column_stack([np.zeros(len(logits)), logits]), axis=1)


@dataclass(frozen=True)
class Study:
    """A model with its large-sample ``coef``. A ``control`` takes one imputation as if it were the data."""

    name: str
    fit: Callable
    coef: np.ndarray
    link: Callable
    correlation: float = 0.0
    control: bool = False

    def outcomes(self, rng):
        """For each kind of quantity, which intervals hold the truth, or which tests reject it."""
        data = draw(rng, self.correlation)
        sets = completed_sets(data, rng)
        results = self.fit(sets[0]) if self.control else cs.pool(map(self.fit, sets))
        logits, h = design(data) @ self.coef.T, 1e-5
        slopes = [
            (self.link(logits + h * rate) - self.link(logits - h * rate)).mean(axis=0) / (2 * h)
            for rate in self.coef.T[1:]
        ]
        tables = results.conf_int(), results.get_prediction(PROFILES).summary_frame()
        tables += (results.get_margeff().summary_frame(),)
        truths = self.coef.ravel(), self.link(design(PROFILES) @ self.coef.T).ravel(), np.ravel(slopes)
        covered = [
            (table["conf_low"].to_numpy() <= truth) & (truth <= table["conf_high"].to_numpy())
            for table, truth in zip(tables, truths, strict=True)
        ]
        slopes_are_true = np.eye(self.coef.size)[np.arange(self.coef.size) % 4 > 0], self.coef[:, 1:].ravel()
        tests = results.wald_test("noise"), results.wald_test(*slopes_are_true)
        return [*covered, np.array([test["pvalue"] < 0.05 for test in tests])]


def chain_limit():
    """The chain's best logits in the population, by Gauss-Hermite quadrature over u and x within each class."""
    nodes, weights = np.polynomial.hermite_e.hermegauss(60)
    y, u, e = (axis.ravel() for axis in np.meshgrid(np.arange(3), nodes, nodes, indexing="ij"))
    shares = softmax(PRIOR + np.outer(u, SLOPE), axis=1)[np.arange(len(y)), y]
    mass = np.tile(np.outer(weights, weights).ravel(), 3) * shares
    columns = np.column_stack([np.ones(len(y)), MEAN[y] + U_ON_X * u + e, u])

    def score(coef, stage):
        return (mass * (y >= stage) * ((y == stage) - expit(columns @ coef))) @ columns

    return np.array([[*root(score, np.zeros(3), args=(stage,), tol=1e-12).x, 0.0] for stage in range(2)])


def studies():
    def cova(data):
        return cs.COVA.from_formula(FORMULA, data)

    limit = chain_limit()
    return (
        Study(
            "Softmax, imputed",
            lambda data: cs.Softmax.from_formula(FORMULA, data).fit(),
            SOFTMAX[1:],
            multinomial,
        ),
        Study("COVA, imputed", lambda data: cova(data).fit(), limit, chain),
        Study(
            f"COVA, imputed, {N_CLUSTERS} clusters",
            lambda data: cova(data).fit(groups="cluster"),
            limit,
            chain,
            CORRELATION,
        ),
        Study("control: one imputation", lambda data: cova(data).fit(), limit, chain, control=True),
    )


def run(replicates, seed=0):
    """One row for each study and kind of quantity, in percent: coverage, or for tests the rejections."""
    rows, all_studies = [], studies()
    with progress_bar("Pooled coverage", replicates * len(all_studies), "fit") as bar:
        for study, rng in zip(all_studies, np.random.default_rng(seed).spawn(len(all_studies)), strict=True):
            hits = []
            for _ in range(replicates):
                hits.append(study.outcomes(rng))
                bar.update()
            for kind, found in zip(KINDS, zip(*hits, strict=True), strict=True):
                rates = 100 * np.mean(found, axis=0)
                rows.append(
                    (study.name, kind, replicates, len(rates), rates.min(), rates.mean(), rates.max())
                )
    return pd.DataFrame(
        rows, columns=["study", "quantities", "replicates", "count", "lowest", "mean", "highest"]
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Simulate the coverage of pooled 95% intervals.")
    parser.add_argument("--replicates", type=int, default=2000)
    print(run(parser.parse_args().replicates).round(1).to_string(index=False))
