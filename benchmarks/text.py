"""Wide sparse designs, as text gives them, beside the same trees of scikit-learn's logistic regression."""

import re
import subprocess
from collections import Counter
from functools import partial

import numpy as np
from scipy import sparse

import covastats as cs
from benchmarks.harness import Race

N_ROWS, N_COLUMNS, N_CLASSES = 50_000, 65_000, 60
L2 = 1.0
TARGET = 3
# At its default of 1e-4, the peer's objective stays up to 0.4% above the optimum.
TOL = 1e-6


def debian():
    """Each package's section, and the words and pairs of words in its name and description; None without apt."""
    from sklearn.feature_extraction.text import TfidfVectorizer

    try:
        listed = subprocess.run(["apt-cache", "dumpavail"], capture_output=True, check=True).stdout
    except (OSError, subprocess.CalledProcessError):
        return None
    packages = []
    for paragraph in listed.decode(errors="replace").split("\n\n"):
        fields = dict(re.findall(r"(?m)^(Package|Description|Section)(?:-en)?: (.*)$", paragraph))
        if len(fields) == 3:
            packages.append(
                (fields["Section"].split("/")[-1], f"{fields['Package']} {fields['Description']}")
            )
    sizes = Counter(section for section, _ in packages)
    packages = sorted(package for package in packages if sizes[package[0]] >= 5)
    if len(packages) < N_ROWS:
        return None
    sections, texts = np.array(packages, dtype=object)[
        np.random.default_rng(0).permutation(len(packages))[:N_ROWS]
    ].T
    x = TfidfVectorizer(ngram_range=(1, 2), max_features=N_COLUMNS).fit_transform(texts)
    return np.unique(sections, return_inverse=True)[1], sparse.csr_array(x)


def topics(n=N_ROWS, d=N_COLUMNS, n_classes=N_CLASSES, words=60):
    """Documents whose words follow Zipf's law. One word in eight comes from its class's own ranking of them."""
    from sklearn.feature_extraction.text import TfidfTransformer

    rng = np.random.default_rng(0)
    shares, frequencies = 1 / np.arange(3, n_classes + 3), 1 / np.arange(3, d + 3)
    y = rng.choice(n_classes, n, p=rng.permutation(shares / shares.sum()))
    rows = np.repeat(np.arange(n), 1 + rng.poisson(words, n))
    ranks = rng.choice(d, len(rows), p=frequencies / frequencies.sum())
    offsets = rng.integers(d // 20, size=n_classes)[y[rows]] * (rng.random(len(rows)) < 1 / 8)
    counts = sparse.csr_array((np.ones(len(rows)), (rows, (ranks + offsets) % d)), shape=(n, d))
    x = sparse.csr_array(TfidfTransformer().fit_transform(counts))
    x.indices, x.indptr = x.indices.astype(np.int32), x.indptr.astype(np.int32)
    return y, x


def ours(y, x, tree):
    """Our fit, with the time to add its constant."""
    design = sparse.hstack([np.ones((len(y), 1)), x], format="csr")
    return cs.COVA(y, design, tree).fit(l2=L2, standardize=False)


def theirs(y, x, tree, **options):
    """A ``LogisticRegression`` for each stage."""
    from sklearn.linear_model import LogisticRegression

    return [
        LogisticRegression(C=1 / L2, max_iter=10_000, **options).fit(x[rows], branch)
        for rows, branch in stages(y, tree)
    ]


def stages(y, tree):
    for branch in tree.branch_table(range(len(tree.leaves))).T:
        rows = np.flatnonzero(branch[y] >= 0)
        yield rows, branch[y[rows]]


def their_objective(learners, y, x, tree):
    total = 0.0
    for learner, (rows, branch) in zip(learners, stages(y, tree), strict=True):
        total -= learner.predict_log_proba(x[rows])[np.arange(len(rows)), branch].sum()
        total += L2 / 2 * np.sum(learner.coef_**2)
    return total


def our_objective(res):
    return -res.stage_table()["penalized_llf"].sum()


def race(name, y, x, tree):
    def gap(res, learners):
        """How far the peer's objective stays above ours. To end below it would show ours unconverged."""
        excess = their_objective(learners, y, x, tree) / our_objective(res) - 1
        return abs(excess) if excess > -1e-10 else np.inf

    peer = partial(theirs, y, x, tree)
    return Race(
        name,
        partial(ours, y, x, tree),
        {f"scikit-learn lbfgs (tol {TOL:g})": partial(peer, tol=TOL)},
        TARGET,
        1e-5,
        gap,
        {
            "at its default tolerance, stopping short,": (peer, None),
            "newton-cg, at its default tolerance,": (partial(peer, solver="newton-cg"), None),
        },
    ).run()


def trees(n_classes):
    classes = range(n_classes)
    return {
        "balanced": cs.Tree.balanced(classes),
        "chain": cs.Tree.chain(classes),
        "8 groups": cs.Tree([tuple(classes[group::8]) for group in range(8)]),
    }


def text():
    """Sparse text of 50,000 rows by 65,000 columns at l2 = 1, to the same objective value."""
    for name, data in (("Debian's packages", debian()), ("Simulated topics", topics())):
        if data is None:
            yield name, "", "", "", "", "", f"skipped: apt lists fewer than {N_ROWS:,} packages here"
            continue
        n_classes = data[0].max() + 1
        for shape, tree in trees(n_classes).items():
            yield from race(f"{name}, {n_classes} classes, {shape}", *data, tree)
