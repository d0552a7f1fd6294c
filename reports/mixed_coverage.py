"""Do the intervals and tests of models with random intercepts keep their level? Prints a table.

python reports/mixed_coverage.py [DRAWS]
"""

import sys
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.polynomial.hermite_e import hermegauss
from scipy.special import expit, softmax
from tqdm import tqdm

import covastats as cs

# Contrasts by the intercept, a predictor of the row and one of the group.
COEFFICIENTS = np.array([[-0.7, 0.8, 0.4], [0.2, -0.5, 0.3]])
NEW = {"x": 0.5, "w": -0.5}


class Design(NamedTuple):
    """Groups of one mean size, whose two intercepts are ``loadings`` times two standard normals."""

    random: str
    n_groups: int
    size: int
    loadings: list

    def probabilities(self, x, normals):
        """Of the three classes, along the last axis."""
        logits = x @ COEFFICIENTS.T + normals @ np.transpose(self.loadings)
        if self.random == "Softmax":
            return softmax(np.insert(logits, 0, 0.0, axis=-1), axis=-1)
        first, second = expit(logits).T
        return np.column_stack([first, (1 - first) * second, (1 - first) * (1 - second)])

    def average(self, x):
        nodes, weights = hermegauss(60)
        normals = np.array(np.meshgrid(nodes, nodes)).reshape(2, -1).T
        return np.outer(weights, weights).ravel() @ self.probabilities(np.array(x), normals) / (2 * np.pi)

    def draw(self, rng):
        """A fit, and the normals of its first group."""
        g = np.repeat(np.arange(self.n_groups), 1 + rng.poisson(self.size - 1, self.n_groups))
        x = np.column_stack([np.ones(len(g)), rng.normal(size=len(g)), rng.normal(size=self.n_groups)[g]])
        normals = rng.normal(size=(self.n_groups, 2))
        y = (self.probabilities(x, normals[g]).cumsum(axis=1) < rng.random((len(g), 1))).sum(axis=1)
        data, formula = pd.DataFrame({"y": y, "x": x[:, 1], "w": x[:, 2], "g": g}), "y ~ x + w + (1 | g)"
        if self.random == "Softmax":
            return cs.Softmax.from_formula(formula, data).fit(), normals[:1]
        return cs.COVA.from_formula(formula, data, random=self.random).fit(), normals[:1]


DESIGNS = [
    Design("independent", 50, 20, [[1.0, 0], [0, 0.6]]),
    Design("independent", 200, 4, [[1.5, 0], [0, 1.0]]),
    Design("shared", 50, 8, [[1.0, 0], [1.0, 0]]),
    Design("correlated", 50, 20, [[1.0, 0], [0.4, 0.7]]),
    Design("Softmax", 100, 8, [[1.0, 0], [0.5, 0.8]]),
]


def covers(table, truth):
    return ((table["conf_low"] <= truth) & (truth <= table["conf_high"])).to_numpy()


def one_draw(design, rng):
    results, own = design.draw(rng)
    x, step = np.array([1, NEW["x"], NEW["w"]]), np.array([0, 1e-4, 0])
    slope = (design.average(x + step) - design.average(x - step)) / 2e-4
    within = results.get_prediction({**NEW, "g": 0}, effects="group").summary_frame()
    return {
        "coefficients": covers(results.tidy(), COEFFICIENTS.ravel()),
        "sd": covers(results.variance_components, np.linalg.norm(design.loadings, axis=1)),
        "averages": covers(results.get_prediction(NEW).summary_frame(), design.average(x)),
        "effects": covers(results.get_margeff(variables="x", at=NEW).summary_frame(), slope),
        "in a group": covers(within, design.probabilities(x, own)[0]),
    }


def study(design, draws):
    """The least and the greatest coverage of each kind of quantity, and the size of the test of no heterogeneity."""
    rng = np.random.default_rng(0)
    found = [one_draw(design, rng) for _ in tqdm(range(draws), disable=None, leave=False)]
    shares = {name: 100 * np.mean([each[name] for each in found], axis=0) for name in found[0]}
    null = design._replace(loadings=np.zeros((2, 2)))
    pvalues = np.array([null.draw(rng)[0].heterogeneity_test()["pvalue"].iloc[-1] for _ in range(draws)])
    ranges = {name: f"{share.min():.1f} to {share.max():.1f}" for name, share in shares.items()}
    return {**ranges, "test": f"{100 * np.mean(pvalues < 0.05):.1f}"}


if __name__ == "__main__":
    n_draws = int(sys.argv[1]) if len(sys.argv) > 1 else 2000
    rows = {f"{each.random}, {each.n_groups} of {each.size}": study(each, n_draws) for each in DESIGNS}
    print(pd.DataFrame(rows).T.to_string())
