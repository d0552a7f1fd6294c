"""Every plot, called on real results with awkward names; and what a reader finds on the axes."""

from functools import cache

import numpy as np
import pandas as pd
from scipy.special import softmax

import covastats as cs
from covastats import Tree, plots
from support.data import HOSTILE, long_labels
from support.fits import quietly

SHORT = ["not.work", "parttime", "fulltime"]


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
    "checks": lambda tree, ax: plots.checks(fit_on(tree), ax=ax),
    "influence": lambda tree, ax: plots.influence(fit_on(tree), ax=ax),
    "comparison": lambda tree, ax: plots.comparison(comparison_on(tree), ax=ax),
    "differences": lambda tree, ax: plots.differences(comparison_on(tree), ax=ax),
    "convergence": lambda tree, ax: plots.convergence(bayes_loss_on(tree), ax=ax),
}
TREES = {"3 classes": Tree.chain(SHORT), "30 classes": Tree.chain(long_labels(30))}


SMALL = TREES["3 classes"]
INTERVAL = ["estimate", "conf_low", "conf_high"]


def separated_fit(**options):
    """A fit in which s marks some rows of the first class, and so is aliased in the second stage."""
    data = simulated(SMALL)[0].rename(columns={"$x_1$": "x"})
    data["s"] = ((data["y"] == SHORT[0]) & (data.index % 3 == 0)) * 1.0
    return quietly(cs.COVA.from_formula("y ~ x + s", data), **options)


def texts(ax):
    """Every label that is drawn."""
    found = [*ax.texts, ax.xaxis.label, ax.yaxis.label]
    for axis in (ax.xaxis, ax.yaxis):
        low, high = sorted(axis.get_view_interval())
        found += [
            t for t, at in zip(axis.get_ticklabels(), axis.get_ticklocs(), strict=True) if low <= at <= high
        ]
    if ax.get_legend():
        found += ax.get_legend().get_texts()
    return [text for text in found if text.get_text()]


def words(ax):
    return [text.get_text() for text in texts(ax)]


def drawn(ax):
    """What a reader finds in a plot of rows, from the top: each marker's label, its x, and the ends of its bar."""
    labels = np.array([label.get_text().replace("\n", " ") for label in ax.get_yticklabels()])
    markers = [xy for line in ax.lines if line.get_marker() != "None" for xy in line.get_xydata()]
    bars = {
        start[1]: (start[0], stop[0])
        for lines in ax.collections
        if lines.get_transform() == ax.transData
        for start, stop in lines.get_segments()
    }
    rows = [
        (labels[abs(ax.get_yticks() - y).argmin()], x, *bars.get(y, (np.nan, np.nan)))
        for x, y in sorted(markers, key=lambda xy: xy[1])
    ]
    return pd.DataFrame(rows, columns=["label", *INTERVAL])


def assert_drawn(ax, labels, intervals):
    found = drawn(ax)
    assert list(found["label"]) == list(labels)
    np.testing.assert_allclose(found[INTERVAL], intervals, rtol=1e-10, atol=1e-15)


def numbered(tree):
    return [f"[{stage}] {name}" for stage, name in enumerate(tree.stage_names)]


def band(collection):
    """The lower and the upper edge of a filled band, from left to right."""
    corners = pd.DataFrame(collection.get_paths()[0].vertices, columns=["x", "y"])
    return corners.groupby("x")["y"].agg(["min", "max"])
