"""Completed data sets, and Rubin's rules written out for comparison."""

import json
from functools import cache

import numpy as np
import pandas as pd

import covastats as cs
from support.fits import quietly
from support.reference import REFERENCE

SLID = json.loads((REFERENCE / "imputation" / "slid.json").read_text())
FORMULA = "y ~ x + u + g"
TREE = (("a", "b"), ("c", "d"))


@cache
def slid_sets():
    return [rows for _, rows in pd.read_csv(REFERENCE / "imputation" / "slid.csv").groupby("imputation")]


@cache
def slid():
    return cs.pool(cs.COVA.from_formula(SLID["formula"], rows, SLID["tree"]).fit() for rows in slid_sets())


def completed(m=4, n=400):
    """Sets that differ in a quarter of their x, which is far from zero, so that each has a centre of its own."""
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"x": rng.normal(size=n), "u": rng.normal(size=n), "g": rng.choice(list("pqr"), n)})
    scores = np.outer(data["x"], [0, 0.5, -0.5, 1]) + rng.gumbel(size=(n, 4))
    data = data.assign(y=np.array(list("abcd"))[scores.argmax(axis=1)], school=rng.integers(12, size=n))
    return [data.assign(x=50 + data["x"].mask(data.index < n // 4, 2 * rng.normal(size=n))) for _ in range(m)]


def fits_of(sets, formula=FORMULA, kind=cs.COVA, model=None, **options):
    model = ({"tree": TREE} if kind is cs.COVA else {}) | (model or {})
    return [quietly(kind.from_formula(formula, rows, **model), **options) for rows in sets]


def by_hand(tables):
    """mice's formulas, on the sets' long tables."""
    q, se = (np.array([table[name] for table in tables]) for name in ("estimate", "std_err"))
    m = len(q)
    added = (1 + 1 / m) * q.var(axis=0, ddof=1)
    total = (se**2).mean(axis=0) + added
    share = added / total
    df = (m - 1) / share**2
    if np.isfinite(tables[0].get("df", np.inf)).all():
        complete = m / sum(1 / table["df"].to_numpy() for table in tables)
        observed = (complete + 1) / (complete + 3) * complete * (1 - share)
        df = df * observed / (df + observed)
    riv = share / (1 - share)
    fmi = (riv + 2 / (df + 3)) / (riv + 1)
    return pd.DataFrame({"estimate": q.mean(axis=0), "std_err": np.sqrt(total), "df": df, "fmi": fmi})


def assert_pooled(table, tables):
    expected = by_hand(tables)
    np.testing.assert_allclose(table[list(expected)], expected, rtol=1e-6, atol=1e-10)
