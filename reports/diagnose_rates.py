"""How often diagnose() flags a true model, and finds a square left out: ``python reports/diagnose_rates.py``.

Every study has four predictors and five classes in a chain. The outcomes of a cluster are tied by a Gaussian copula,
which leaves each row's own law that of the model.
"""

import argparse
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from scipy.special import expit, ndtr, softmax

import covastats as cs
from covastats.errors import CovastatsWarning, silenced
from covastats.progress import progress_bar

FORMULA = "y ~ a + b + c + d"
SLOPES = np.array([[0.5, -0.3, 0.2, 0], [-0.4, 0.3, 0, 0.3], [0.3, 0, -0.4, 0.2], [0, 0.4, 0.3, -0.3]])
Z_OF_THE_SQUARE = 4.5


@dataclass(frozen=True)
class Study:
    """``n_rows`` in so many ``clusters``, in which d is constant. ``intercepts`` set the stages' sizes.

    ``weights`` may depend on nothing ("noise"), on a predictor, or on the outcome, as when rare classes are
    oversampled. A ``design`` pairs the clusters in strata.
    """

    n_rows: int = 1000
    intercepts: tuple = (-1.2, -1.0, -0.6, 0.0)
    is_skewed: bool = False
    has_factors: bool = False
    clusters: int = 0
    spread: float = 0.6
    weights: str | None = None
    design: str | None = None
    model: str = "COVA"
    options: dict = field(default_factory=dict)

    def draw(self, rng, square=0.0, stage=0):
        """The data, with ``square`` times a squared in one stage's logit."""
        n = self.n_rows * (3 if self.weights == "outcome" else 1)
        sizes = rng.lognormal(0, self.spread, self.clusters or 1)
        cluster = rng.choice(len(sizes), n, p=sizes / sizes.sum()) if self.clusters else np.arange(n)
        cluster[: self.clusters] = np.arange(self.clusters)

        def tied(correlation):
            common, own = rng.normal(size=(2, n, 4))
            return np.sqrt(correlation) * common[cluster] + np.sqrt(1 - correlation) * own

        x = tied(np.array([0.3, 0.3, 0, 1]))
        if self.is_skewed:
            x = (np.exp(x) - 1.65) / 2.16
        if self.has_factors:
            x[:, 2:] = np.digitize(x[:, 2:], [-1.3, 0, 0.8]) - 1
        logits = self.intercepts + x @ (SLOPES[[0, 0, 0, 0]] if self.model == "shared" else SLOPES).T
        logits[:, stage] += square * (x[:, 0] ** 2 - 1)
        draws = ndtr(tied(0.15))
        if self.model == "Softmax":
            below = softmax(np.column_stack([logits, np.zeros(n)]), axis=1).cumsum(axis=1)
            y = np.sum(draws[:, :1] > below[:, :-1], axis=1)
        else:
            y = np.column_stack([draws < expit(logits), np.ones(n)]).argmax(axis=1)
        data = pd.DataFrame(x, columns=list("abcd")).assign(y=y, cluster=cluster, stratum=cluster // 2)
        data["w"] = np.exp(0.8 * (x[:, 0].clip(-3, 3) if self.weights == "predictor" else rng.normal(size=n)))
        if self.weights == "outcome":
            data["w"] = np.array([1, 1, 2, 5, 10])[y]
            data = data[rng.random(n) < 1 / data["w"]]
        return data if data["y"].nunique() == 5 else self.draw(rng, square, stage)

    def fit(self, data):
        formula = "y ~ a + b + C(c) + C(d)" if self.has_factors else FORMULA
        sampling, options = {"sampling_weights": "w"} if self.weights else {}, self.options
        if self.design == "strata":
            sampling = {"survey": cs.SurveyDesign("w", strata="stratum", psu="cluster")}
        elif self.design == "jackknife":
            kept = data["cluster"].to_numpy()[:, None] != np.arange(self.clusters)
            replicates = data[["w"]].to_numpy() * kept * self.clusters / (self.clusters - 1)
            sampling = {"survey": cs.SurveyDesign("w", replicates=replicates, method="JK1")}
        elif self.clusters:
            options = {"groups": "cluster", **options}
        if self.model == "Softmax":
            return cs.Softmax.from_formula(formula, data, **sampling).fit(**options)
        return cs.COVA.from_formula(formula, data, parallel=self.model == "shared", **sampling).fit(**options)

    def false_alarms(self, replicates, rng):
        """The share of true models with any check flagged."""
        tables = (self.fit(self.draw(rng)).diagnose().table for _ in range(replicates))
        return np.mean([table["flagged"].any() for table in tables])

    def square_with_z(self, z, stage, rng):
        """The coefficient of the square whose Wald statistic, in the model that has it, is z on average."""
        large = Study(200 * self.n_rows, self.intercepts)
        square = 0.2
        for _ in range(3):
            results = cs.COVA.from_formula(f"{FORMULA} + I(a**2)", large.draw(rng, square, stage)).fit()
            square = z * results.bse.iloc[-1, stage] * np.sqrt(200)
        return square

    def detections(self, replicates, stage, rng):
        """The share of models without that square in which the stage and the term are flagged."""
        square = self.square_with_z(Z_OF_THE_SQUARE, stage, rng)
        fits = (self.fit(self.draw(rng, square, stage)) for _ in range(replicates))
        rows = (each.diagnose().table.query("term == 'I(a**2)'") for each in fits)
        return np.mean([each["flagged"].iloc[stage] for each in rows])


RARE = (-3.0, -3.0, -2.5, -2.5)
STUDIES = {
    "1,000 rows": Study(),
    "120 rows, about 25 in the last stage": Study(120),
    "60 rows, often separated": Study(60),
    "Lognormal predictors": Study(is_skewed=True),
    "Lognormal predictors, 150 rows": Study(150, is_skewed=True),
    "Lognormal predictors, rare branches": Study(intercepts=RARE, is_skewed=True),
    "Two factors with a rare level, 400 rows": Study(400, has_factors=True),
    "Softmax, lognormal predictors, 400 rows": Study(400, is_skewed=True, model="Softmax"),
    "Shared slopes, lognormal predictors": Study(is_skewed=True, model="shared"),
    "Firth, lognormal predictors, 150 rows": Study(150, is_skewed=True, options={"method": "firth"}),
    "HC0, lognormal predictors, rare branches": Study(1000, RARE, True, options={"cov_type": "HC0"}),
    "Lognormal weights": Study(weights="noise"),
    "Weights that follow a lognormal predictor": Study(weights="predictor", is_skewed=True),
    "Weights that follow the outcome": Study(weights="outcome"),
    "6 clusters": Study(clusters=6),
    "10 clusters": Study(clusters=10),
    "20 very unequal clusters": Study(clusters=20, spread=1.2),
    "20 clusters, two factors": Study(clusters=20, has_factors=True),
    "20 clusters, Softmax": Study(clusters=20, model="Softmax"),
    "20 clusters, shared slopes": Study(clusters=20, model="shared"),
    "50 clusters, 4,000 rows": Study(4000, clusters=50),
    "50 clusters, weights, lognormal predictors": Study(clusters=50, weights="noise", is_skewed=True),
    "15 strata of 2 PSUs": Study(2000, clusters=30, weights="noise", design="strata"),
    "15 jackknife replicates": Study(clusters=15, weights="noise", design="jackknife"),
}


def diagnose_rates(replicates, seed=0):
    """By study, the share of true models that are flagged; then by stage, the share of squares that are found."""
    rates = {}
    with progress_bar("diagnose", len(STUDIES) + 4, "study") as bar, silenced(CovastatsWarning):
        for number, (name, study) in enumerate(STUDIES.items()):
            rates["flagged", name] = study.false_alarms(replicates, np.random.default_rng([seed, number]))
            bar.update()
        for stage in range(4):
            rng = np.random.default_rng([seed, len(STUDIES) + stage])
            rates["found", f"A square in stage {stage}, 2,000 rows"] = Study(2000).detections(
                replicates, stage, rng
            )
            bar.update()
    return pd.Series(rates)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--replicates", type=int, default=1000)
    print(diagnose_rates(parser.parse_args().replicates).round(3).to_string())
