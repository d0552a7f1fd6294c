"""Models of every shape, and the delta method by brute force: differences of ``predict`` in the coefficients."""

from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd

import covastats as cs
from covastats.results.results import Results, fitted_of
from covastats.rows import Coordinates
from support import simulate

TREE = ({"low": ("a", "b")}, {"high": ("c", "d", "e")})
FORMULA = "y ~ x * g + I(x**2) + u + np.log(size)"


@cache
def survey(n=500):
    codes, x = simulate(n, 5, 4, seed=3)
    rng = np.random.default_rng(4)
    columns = {"y": np.array(list("abcde"))[codes], "x": x[:, 1], "u": x[:, 2], "size": np.exp(x[:, 3])}
    return pd.DataFrame(
        {**columns, "g": rng.choice(list("pqr"), n), "n": rng.integers(1, 4, n), "id": np.arange(n) // 4}
    )


_MODELS = {
    "chain": lambda data: cs.COVA.from_formula(FORMULA, data).fit(),
    "many-way": lambda data: cs.COVA.from_formula(FORMULA, data, tree=TREE).fit(),
    "clusters": lambda data: cs.COVA.from_formula(FORMULA, data, tree=TREE).fit(groups="id"),
    "parallel": lambda data: cs.COVA.from_formula(FORMULA, data, parallel=["u"]).fit(),
    "stage formulas": lambda data: cs.COVA.from_formula(FORMULA, data, stage_formulas={0: "x", 2: "u"}).fit(),
    "OVA": lambda data: cs.OVA.from_formula(FORMULA, data).fit(),
    "Softmax": lambda data: cs.Softmax.from_formula(FORMULA, data).fit(),
    "LCOVA": lambda data: cs.LCOVA.from_formula(FORMULA, data, tree=TREE).fit(strength=20.0),
}
MODELS = list(_MODELS)


@cache
def fitted(name):
    return _MODELS[name](survey())


def with_coef(results, coef):
    """The same results with other working coefficients."""
    whole = fitted_of(results)
    fit = whole.fit
    fits = [
        replace(own, coef=coef[part])
        for own, part in zip(fit.solution.fits, fit.structure.vectors, strict=True)
    ]
    return Results(replace(whole, fit=replace(fit, solution=replace(fit.solution, fits=tuple(fits)))))


def brute_errors(results, quantity, step=1e-5):
    """Standard errors of ``quantity(results)``, flattened."""
    coef, gradient = fitted_of(results).fit.solution.coef, []
    for move in step * np.eye(coef.size).reshape(-1, *coef.shape):
        up, down = (np.ravel(quantity(with_coef(results, coef + sign * move))) for sign in (1, -1))
        gradient.append((up - down) / (2 * step))
    gradient = np.array(gradient)
    covariance = fitted_of(results).covariance.raw_matrix(Coordinates(np.zeros(coef.shape[1]), None))
    return np.sqrt(np.maximum(np.sum(gradient * (covariance @ gradient), axis=0), 0))


def without_rows(results):
    """As loaded from a file."""
    return Results(replace(fitted_of(results), training=None, model=None))


@cache
def lacking_level():
    """Level "rare" has rows of every class but the last two, so the last stage never sees it."""
    data = survey().copy()
    data.loc[(data.index % 5 == 0) & data["y"].isin(["a", "b", "c"]), "g"] = "rare"
    return data
