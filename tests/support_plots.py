"""Real results on any tree, with awkward names, and every plot called on them."""

from functools import cache

import numpy as np
import pandas as pd
from scipy.special import softmax

import covastats as cs
from covastats import Tree, plots

HOSTILE = ["<b>x</b>", "$5_a$", "#set", "=1+1", "a,b (c)", "αβγ Ωμέγα", "Привет", "_hidden", 'url(#a) id="b"']
SHORT = ["not.work", "parttime", "fulltime"]


def long_labels(count):
    """The hostile labels, one long word, then long phrases."""
    phrases = [
        f"Professional, scientific and technical activities not elsewhere classified {index}"
        for index in range(count)
    ]
    return [*HOSTILE, "Unbroken_" * 9 + "end", *phrases][:count]


@cache
def simulated(tree):
    """About 60 rows for each class, with a number and a factor; and their true probabilities."""
    rng, classes = np.random.default_rng(2), list(tree.leaves)
    n = 60 * len(classes)
    x, level = rng.uniform(10, 50, n), rng.integers(3, size=n)
    slopes, shifts = rng.normal(0, 0.02, len(classes)), rng.normal(0, 0.2, (3, len(classes)))
    logits = np.outer(x - 30, slopes) + shifts[level]
    y = pd.Categorical.from_codes((logits + rng.gumbel(size=logits.shape)).argmax(axis=1), classes)
    data = pd.DataFrame({"y": y, "$x_1$": x, "_g": pd.Categorical.from_codes(level, HOSTILE[:3])})
    return data, pd.DataFrame(softmax(logits, axis=1), columns=classes)


@cache
def fit_on(tree, terms="`$x_1$` + _g"):
    return cs.COVA.from_formula(f"y ~ {terms}", simulated(tree)[0], tree).fit()


@cache
def regret_on(tree, terms="`$x_1$` + _g"):
    return cs.regret(simulated(tree)[1], fit_on(tree, terms).predict(), tree)


@cache
def audit_on(tree):
    data, truth = simulated(tree)
    return cs.audit(data["y"], fit_on(tree).predict(), tree, baseline=truth)


@cache
def comparison_on(tree):
    terms = {"_chain": "`$x_1$`", "$5_a$": "`$x_1$` + _g", "null": "1"}
    return cs.compare({name: fit_on(tree, each) for name, each in terms.items()}, cv=2, tree=tree)


@cache
def bound_on(tree):
    data, truth = simulated(tree)
    raw = cs.OVA.from_formula("y ~ `$x_1$`", data).fit().get_prediction().stages.prob
    return cs.ova_bound(truth, raw.set_axis(truth.columns, axis="columns"))


@cache
def bayes_loss_on(tree):
    return cs.GaussianClasses(np.arange(len(tree.leaves))[:, None], [[1.0]]).bayes_loss(20_000)


PLOTS = {
    "tree": lambda tree, ax: plots.tree(fit_on(tree), ax=ax),
    "decomposition": lambda tree, ax: plots.decomposition(
        {"_first": regret_on(tree), "$5_a$": regret_on(tree, "1")}, ax=ax
    ),
    "stage_weights": lambda tree, ax: plots.stage_weights(regret_on(tree), ax=ax),
    "ova_bound": lambda tree, ax: plots.ova_bound(bound_on(tree), ax=ax),
    "coefficients": lambda tree, ax: plots.coefficients(fit_on(tree), terms="$x_1$", ax=ax),
    "curves": lambda tree, ax: plots.probabilities(fit_on(tree), "$x_1$", ax=ax),
    "levels": lambda tree, ax: plots.probabilities(fit_on(tree), "_g", ax=ax),
    "marginal_effects": lambda tree, ax: plots.marginal_effects(fit_on(tree), variables="$x_1$", ax=ax),
    "effect_by_stage": lambda tree, ax: plots.effect_by_stage(fit_on(tree), "$x_1$", ax=ax),
    "calibration": lambda tree, ax: plots.calibration(audit_on(tree), ax=ax),
    "comparison": lambda tree, ax: plots.comparison(comparison_on(tree), ax=ax),
    "differences": lambda tree, ax: plots.differences(comparison_on(tree), ax=ax),
    "convergence": lambda tree, ax: plots.convergence(bayes_loss_on(tree), ax=ax),
}
TREES = {"3 classes": Tree.chain(SHORT), "30 classes": Tree.chain(long_labels(30))}
