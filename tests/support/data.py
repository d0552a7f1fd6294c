"""Simulated rows, labels and trees."""

import numpy as np
import pandas as pd
from hypothesis import strategies as st
from scipy import sparse
from scipy.special import expit, softmax

import covastats as cs
from covastats.design.dataset import dataset_from_formula

HOSTILE = ["<b>x</b>", "$5_a$", "#set", "=1+1", "a,b (c)", "αβγ Ωμέγα", "Привет", "_hidden", 'url(#a) id="b"']


def long_labels(count):
    """The hostile labels, one long word, then long phrases."""
    phrases = [
        f"Professional, scientific and technical activities not elsewhere classified {index}"
        for index in range(count)
    ]
    return [*HOSTILE, "Unbroken_" * 9 + "end", *phrases][:count]


def simulate(n, n_classes, n_columns, seed=0, strength=1.0):
    """Labels from a multinomial logit, and its design, whose first column is constant."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(n, n_columns))
    x[:, 0] = 1.0
    logits = x @ rng.normal(scale=strength / np.sqrt(n_columns), size=(n_columns, n_classes))
    return np.argmax(logits + rng.gumbel(size=logits.shape), axis=1), x


def unequal_spreads(n, seed=0, n_classes=4, n_features=3):
    """Labels and a design with a constant. Gaussian classes of unlike covariance have quadratic log-odds."""
    rng = np.random.default_rng(7)
    roots = rng.normal(size=(n_classes, n_features, n_features))
    covs = roots @ roots.transpose(0, 2, 1) / n_features + 0.3 * np.eye(n_features)
    x, y = cs.GaussianClasses(0.7 * rng.normal(size=(n_classes, n_features)), covs).sample(n, rng=seed)
    return np.asarray(y), np.column_stack([np.ones(n), x])


def gaussians(d=3, shift=0.0):
    """A population of three Gaussian classes in ``d`` dimensions."""
    rng = np.random.default_rng(0)
    roots = rng.normal(size=(3, d, d))
    return cs.GaussianClasses(rng.normal(size=(3, d)) + shift, roots @ roots.mT + np.eye(d), [0.2, 0.3, 0.5])


def awkward(seed):
    """Few rows, rare dummies and strong effects, so that about half the sets are separated."""
    rng = np.random.default_rng(seed)
    n, n_classes = rng.integers(12, 90), rng.integers(2, 5)
    numbers = np.round(rng.normal(size=(n, rng.integers(0, 3))), rng.integers(0, 3))
    level = rng.choice(4, size=n, p=[0.1, 0.6, 0.2, 0.1])
    x = np.column_stack([np.ones(n), numbers, level[:, None] == np.arange(1, rng.integers(2, 5))])
    logits = x @ rng.normal(scale=rng.choice([0.3, 1, 3]), size=(x.shape[1], n_classes))
    y = np.argmax(logits + rng.gumbel(size=logits.shape), axis=1)
    y[:n_classes] = np.arange(n_classes)
    return y, x


def frame(n, n_classes, seed=0):
    """A response y that depends on x and the factor g, a noise column w, and 40 clusters."""
    rng = np.random.default_rng(seed)
    x, w = rng.normal(size=(2, n))
    g = rng.integers(3, size=n)
    logits = np.outer(x + 0.5 * g, np.linspace(-0.5, 0.5, n_classes))
    y = np.argmax(logits + rng.gumbel(size=logits.shape), axis=1)
    return pd.DataFrame({"y": y, "x": x, "w": w, "g": np.array(list("abc"))[g], "id": np.arange(n) % 40})


def survey(n=500, n_classes=5):
    """Classes a, b, ... that depend on x, u and size, beside noise and a column for each kind of trouble."""
    codes, x = simulate(n, n_classes, 4, seed=3)
    rng, y = np.random.default_rng(4), np.array(list("abcde"))[codes]
    clusters = np.arange(n) // 4
    columns = {
        "y": y,
        "x": x[:, 1],
        "u": x[:, 2],
        "size": np.exp(x[:, 3]),
        "g": rng.choice(list("pqr"), n),
        "n": rng.integers(1, 4, n),
        "id": clusters,
        "year": rng.integers(1990, 2021, n).astype(float),
        "count": rng.integers(0, 4, n),
        # A number and a cluster, each with gaps.
        "holed": np.where(rng.random(n) < 0.05, np.nan, rng.normal(size=n)),
        "site": np.where(rng.random(n) < 0.03, np.nan, clusters % 40),
        # These separate class a: quasi-completely, and completely.
        "only_a": 1.0 * ((y == "a") & (x[:, 2] > 1)),
        "tell": x[:, 1] + 50 * (y == "a"),
        # The response, with some rows known only to be in b or c.
        "part": np.where(np.isin(y, ["b", "c"]) & (rng.random(n) < 0.2), "inner", y),
    }
    return pd.DataFrame(columns)


def lacking_level():
    """Level "rare" has rows of every class but the last two, so the last stage never sees it."""
    data = survey()
    data.loc[(data.index % 5 == 0) & data["y"].isin(["a", "b", "c"]), "g"] = "rare"
    return data


def dosed(n_classes):
    """Rows whose class rises with x, and more with a dose of eight levels. Dose 0 is the rarest."""
    rng = np.random.default_rng(3)
    x, z = rng.normal(size=(2, 800))
    dose = rng.choice(8, 800, p=[0.06, 0.08, 0.11, 0.13, 0.14, 0.15, 0.16, 0.17])
    y = np.digitize(0.5 * (x + dose - 4) + rng.logistic(size=800), [0] if n_classes == 2 else [-1, 1])
    return pd.DataFrame({"y": y, "x": x, "z": z, "dose": [f"d{level}" for level in dose]})


def last_two_swapped(labels, n=600):
    """Labels, their true probabilities, and a model that is wrong only about the last two classes."""
    rng = np.random.default_rng(0)
    p = softmax(rng.normal(0, 1.5, (n, len(labels))), axis=1)
    q = p[:, [*range(len(labels) - 2), -1, -2]]
    y = [labels[index] for index in (p.cumsum(axis=1) < rng.random((n, 1))).sum(axis=1)]
    return y, pd.DataFrame(p, columns=labels), pd.DataFrame(q, columns=labels)


def every_type(n=120, seed=0):
    """A table with a column of every kind that users bring."""
    rng = np.random.default_rng(seed)

    def draw(*values):
        return rng.permutation(np.resize(values, n))

    return pd.DataFrame(
        {
            "y": draw("u", "v", "w"),
            "x": rng.normal(size=n),
            "z": rng.uniform(1, 5, size=n),
            "k": draw(10, 20, 30, 40),
            "g": draw("a", "b", "c"),
            "h": draw("p", "q"),
            "flag": draw(True, False),
            "nullable": pd.array(draw(1, 2, 5), dtype="Int64"),
            "maybe": pd.array(draw(True, False), dtype="boolean"),
            "text": pd.array(draw("r", "s", "t"), dtype="string"),
            "rank": pd.Categorical(draw("low", "mid", "high"), ["low", "mid", "high"], ordered=True),
            "unused": pd.Categorical(draw("m", "k"), ["m", "never", "k"]),
            "day": pd.to_datetime(draw("2020-01-01", "2021-06-01", "2022-03-05")),
            "my x": rng.uniform(1, 2, size=n),
            "not.work": rng.uniform(1, 2, size=n),
            "Sepal.Length": rng.uniform(1, 2, size=n),
        },
        index=np.arange(n) + 100,
    )


def build(right, data=None, **options):
    """The dataset of ``y ~ right``, by default on ``every_type()``."""
    return dataset_from_formula(f"y ~ {right}", every_type() if data is None else data, **options)


def dense(matrix):
    return matrix.toarray() if sparse.issparse(matrix) else np.asarray(matrix, dtype=float)


def random_tree(n_classes, rng, most_branches=2):
    nodes = list(range(n_classes))
    while len(nodes) > 1:
        size = rng.integers(2, min(len(nodes), most_branches) + 1)
        nodes.append(tuple(nodes.pop(rng.integers(len(nodes))) for _ in range(size)))
    return cs.Tree(nodes[0])


@st.composite
def trees(draw, labels):
    """Nested tuples of the labels, in any order, with two or three branches at a node."""
    nodes = list(draw(st.permutations(labels)))
    while len(nodes) > 1:
        size = draw(st.integers(2, min(3, len(nodes))))
        start = draw(st.integers(0, len(nodes) - size))
        nodes[start : start + size] = [tuple(nodes[start : start + size])]
    return nodes[0]


def simulate_tree(tree, n, n_columns, rng, strength=2.0):
    """Labels from a logit at each node, and their design, whose first column is constant."""
    x = rng.normal(size=(n, n_columns))
    x[:, 0] = 1.0
    y, at = np.empty(n, dtype=int), np.zeros(n, dtype=int)
    for stage, node in enumerate(tree.nodes):
        slopes = rng.normal(size=n_columns - 1)
        first, second = np.diff(node.bounds)
        rows = np.flatnonzero(at == stage)
        logit = np.log(first / second) + x[rows, 1:] @ slopes * strength / np.linalg.norm(slopes)
        branch = (rng.random(len(rows)) > expit(logit)).astype(int)
        at[rows] = np.array(node.children)[branch]
        y[rows] = np.array(tree.leaves)[np.array(node.bounds)[branch]]
    return y, x
