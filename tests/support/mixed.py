"""Rows in groups with random intercepts, and a likelihood for them that shares nothing with the package's."""

import json
from functools import cache

import numpy as np
import pandas as pd
from numpy.polynomial.hermite_e import hermegauss
from scipy.special import expit

import covastats as cs
from support.reference import REFERENCE

CLASSES = ["a", "b", "c"]


@cache
def case(name):
    return json.loads((REFERENCE / "mixed" / f"{name}.json").read_text())


def table(name):
    return pd.read_csv(REFERENCE / "mixed" / f"{name}.csv")


@cache
def reference_fit(name, random="independent", quadrature=None):
    spec = case(name)
    formula = f"{spec['formula']} + (1 | {spec['groups']})"
    return cs.COVA.from_formula(formula, table(name), spec["tree"], random=random).fit(quadrature=quadrature)


def grouped(n_groups=60, size=8, loadings=((1.0, 0.0), (0.4, 0.7)), seed=0):
    """A chain of three classes, with a number x, a factor f and a number w that is constant within groups."""
    rng = np.random.default_rng(seed)
    g = np.repeat(np.arange(n_groups), size)
    x, f, w = rng.normal(size=len(g)), rng.choice(["p", "q"], len(g)), rng.normal(size=n_groups)[g]
    u = (rng.normal(size=(n_groups, 2)) @ np.transpose(loadings))[g]
    logits = np.column_stack([-0.7 + 0.8 * x + 0.3 * w, 0.2 - 0.5 * x + 0.6 * (f == "q")]) + u
    stops = np.column_stack([rng.random(logits.shape) < expit(logits), np.ones(len(g), bool)])
    y = pd.Categorical.from_codes(stops.argmax(axis=1), CLASSES, ordered=True)
    return pd.DataFrame({"y": y, "x": x, "f": f, "w": w, "g": g})


@cache
def grid(points):
    """Nodes and weights for two standard normals."""
    nodes, weights = hermegauss(points)
    nodes, weights = np.array(np.meshgrid(nodes, nodes)).reshape(2, -1), np.outer(weights, weights).ravel()
    return nodes[:, weights > 1e-12], weights[weights > 1e-12] / (2 * np.pi)


def chain_logs(logits):
    """Classes by anything: the log-probabilities of a chain of three."""
    passed = -np.log1p(np.exp(logits))
    return np.array([logits[0] + passed[0], passed.sum(axis=0) + logits[1], passed.sum(axis=0)])


def softmax_logs(logits):
    scores = np.concatenate([0 * logits[:1], logits])
    return scores - np.log(np.exp(scores).sum(axis=0))


def marginal_loglik(x, codes, groups, coef, loadings, logs=chain_logs, points=40):
    """By a fixed grid, with no modes and no scaling."""
    nodes, weights = grid(points)
    by_row = logs((coef @ x.T)[..., None] + (loadings @ nodes)[:, None])[codes, np.arange(len(x))]
    members = np.unique(groups)[:, None] == np.asarray(groups)
    return np.log(np.exp(members @ by_row) @ weights).sum()


def averaged_probabilities(x, coef, loadings, logs=chain_logs):
    """Rows by classes."""
    nodes, weights = grid(40)
    return (np.exp(logs((coef @ x.T)[..., None] + (loadings @ nodes)[:, None])) @ weights).T


def cholesky_of(results):
    sd = results.variance_components["sd"].to_numpy()
    return np.linalg.cholesky(
        results.random_correlation.to_numpy() * np.outer(sd, sd) + 1e-14 * np.eye(len(sd))
    )
