"""Coverage with few and unequal clusters, and of LCOVA on few rows: ``python reports/cluster_coverage.py``.

The outcomes of a cluster are tied by a Gaussian copula, which leaves each row's own law that of the chain below.
"""

import argparse
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import expit, ndtr

import covastats as cs
from covastats.errors import CovastatsWarning, NotAvailableError, silenced
from covastats.progress import progress_bar

# x varies within clusters and u between them. z has no effect.
FORMULA = "y ~ x + u + z"
COEF = np.array([[-0.8, 0.5, 0.4, 0], [-0.5, -0.4, 0.3, 0], [0.0, 0.3, -0.4, 0]])
MANY_CLUSTERS = 10


def probabilities(design):
    stops = expit(design @ COEF.T)
    ones = np.ones((len(design), 1))
    return np.hstack([stops, ones]) * np.hstack([ones, np.cumprod(1 - stops, axis=1)])


@dataclass(frozen=True)
class Clusters:
    """So many clusters, of lognormal sizes with this mean. A cluster of few rows seldom reaches the last stage."""

    count: int
    size: float
    spread: float = 0.6
    correlation: float = 0.15

    def draw(self, rng):
        sizes = np.ceil(self.size * rng.lognormal(-(self.spread**2) / 2, self.spread, self.count))
        cluster = np.repeat(np.arange(self.count), sizes.astype(int))

        def tied(correlation, n_columns):
            common, own = (
                rng.normal(size=(self.count, n_columns))[cluster],
                rng.normal(size=(len(cluster), n_columns)),
            )
            return np.sqrt(correlation) * common + np.sqrt(1 - correlation) * own

        (x, z), (u,) = tied(0.3, 2).T, tied(1, 1).T
        design = np.column_stack([np.ones(len(x)), x, u, z])
        stops = np.column_stack([ndtr(tied(self.correlation, 3)) < expit(design @ COEF.T), np.ones(len(x))])
        return pd.DataFrame({"y": stops.argmax(axis=1), "x": x, "u": u, "z": z, "cluster": cluster}), design

    def simulate(self, replicates, rng):
        return (self.outcomes(rng) for _ in range(replicates))

    def outcomes(self, rng):
        """By kind of quantity, 1 for each interval that covers or test that rejects, 0 if not, and NaN for none."""
        data, design = self.draw(rng)
        if data["y"].nunique() < 4:
            return self.outcomes(rng)
        results = cs.COVA.from_formula(FORMULA, data).fit(groups="cluster")
        steps = 1e-5 * np.eye(4)[1:]
        effects = [
            (probabilities(design + step) - probabilities(design - step)).mean(axis=0) / 2e-5
            for step in steps
        ]
        coefficients = covered(results.tidy(), COEF.ravel())
        seen = np.array([data["cluster"][data["y"] >= stage].nunique() for stage in range(3)])
        try:
            rejected = results.wald_test("z")["pvalue"] < 0.05
        except NotAvailableError:
            rejected = np.nan
        return {
            "coefficients": coefficients,
            f"in stages of {MANY_CLUSTERS} clusters or more": coefficients[(seen >= MANY_CLUSTERS).repeat(4)],
            "marginal effects": covered(results.get_margeff().summary_frame(), np.ravel(effects)),
            "joint tests reject": [rejected],
        }


def covered(table, truth):
    hits = (table["conf_low"] <= truth) & (truth <= table["conf_high"])
    return np.where(table["std_err"] > 1e-10, hits, np.nan)


@dataclass(frozen=True)
class Leveraged:
    """LCOVA on 300 rows of Gaussian classes of unlike spread, against its own limit at the same strength per row."""

    n_classes: int
    n_features: int
    strength: float

    def draw(self, n_rows, rng):
        means, log_spreads = np.random.default_rng(1).normal(size=(2, self.n_classes, self.n_features))
        y = rng.integers(self.n_classes, size=n_rows)
        x = 0.7 * means[y] + np.exp(0.5 * log_spreads[y]) * rng.normal(size=(n_rows, self.n_features))
        return y, np.column_stack([np.ones(n_rows), x])

    def simulate(self, replicates, rng):
        limit = cs.LCOVA(*self.draw(90_000, rng)).fit(strength=300 * self.strength)
        profiles = self.draw(5, rng)[1]
        coef, prob = limit.params.to_numpy().T.ravel(), limit.predict(profiles).to_numpy().ravel()
        for _ in range(replicates):
            results = cs.LCOVA(*self.draw(300, rng)).fit(strength=self.strength)
            yield {
                # The reference class's vector may be zero by construction.
                "coefficients": covered(results.tidy(), coef)[np.abs(coef) > 1e-6],
                "class probabilities": covered(results.get_prediction(profiles).summary_frame(), prob),
            }


STUDIES = {
    "6 clusters of 80": Clusters(6, 80),
    "10 clusters of 50": Clusters(10, 50),
    "20 very unequal clusters of 30": Clusters(20, 30, spread=1.0),
    "50 clusters of 20": Clusters(50, 20),
    "30 very unequal clusters of 6": Clusters(30, 6, spread=1.2),
    "12 clusters of 25, few in the last stage": Clusters(12, 25, correlation=0.7),
    **{
        f"LCOVA, {k} classes, strength {strength:g}": Leveraged(k, d, strength)
        for k, d in ((4, 2), (5, 5))
        for strength in (10, 1, 0.1)
    },
}


def cluster_coverage(replicates, seed=0):
    """By study and kind of quantity: the mean, lowest and highest rate, and the share of NaN. LCOVA gets fewer."""
    records = []
    with progress_bar("Clusters and LCOVA", len(STUDIES), "study") as bar, silenced(CovastatsWarning):
        for number, (name, study) in enumerate(STUDIES.items()):
            count = max(replicates // 4, 1) if isinstance(study, Leveraged) else replicates
            found = list(study.simulate(count, np.random.default_rng([seed, number])))
            for kind in found[0]:
                outcomes = [np.asarray(each[kind], dtype=float) for each in found]
                if len(pooled := np.concatenate(outcomes)):
                    is_table = len(set(map(len, outcomes))) == 1
                    rates = np.nanmean(outcomes, axis=0) if is_table else np.array([np.nan])
                    records.append(
                        (name, kind, np.nanmean(pooled), rates.min(), rates.max(), np.isnan(pooled).mean())
                    )
            bar.update()
    return pd.DataFrame(records, columns=["study", "quantity", "rate", "lowest", "highest", "nan_share"])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--replicates", type=int, default=2000)
    print(cluster_coverage(parser.parse_args().replicates).round(3).to_string(index=False))
