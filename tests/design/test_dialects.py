"""What users of R and Stata type works as they mean it, or is refused with a spelling that does."""

import re

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import covastats as cs
from covastats.errors import DataError
from support.data import build

RNG = np.random.default_rng(0)
DATA = pd.DataFrame(
    {
        "y": ["p", "q", "r"] * 40,
        "x": RNG.uniform(1, 30, 120),
        "k": RNG.integers(1, 4, 120),
        "a": RNG.integers(0, 2, 120),
        "b": RNG.random(120) < 0.5,
        "g": RNG.choice(list("abc"), 120),
    }
)
# What was typed, and a term that its error must show.
SPELLINGS = {
    "I(x^2)": "I(x**2)",
    "I(x / (10^2))": "I(x**2)",
    "I(a^2)": "I(x**2)",
    "I((x > 5)^b)": "np.logical_xor(a, b)",
    "poly(x, 2^1)": "I(x**2)",
    "I(k == 1 | b)": "I((a > 0) & (b == 1))",
    "I(b & k > 1)": "I((a > 0) & (b == 1))",
    "I(x > 2 & k < 3)": "I((a > 0) & (b == 1))",
    "I(x > 2 && b)": "I((a > 0) & (b > 0))",
    "I(1 < x < 3)": "I((a > 0) & (b > 0))",
    "(x > 2)": "I(x > 0)",
    "I(!a)": "np.logical_not(a)",
    "ns(x, 3)": "cr(x, df=4)",
    "splines::ns(x, 3)": "cr(x, df=4)",
    "s(x)": "cr(x, df=4)",
    "factor(k)": "C(g)",
    "as.factor(k)": "C(g, levels=['c', 'b', 'a'])",
    "relevel(factor(g), ref='b')": "C(g, Treatment('b'))",
    "ifelse(x > 2, 1, 0)": "np.where(x > 0, a, b)",
    "cut(x, c(0, 10, 20, 30))": "C(np.digitize(x, [10, 20], True))",
    "I(g %in% c('a', 'b'))": "np.isin(g, ['a', 'b'])",
    "g %in% c('a', 'b')": "np.isin(g, ['a', 'b'])",
    "log(x, 2)": "log2(x)",
    "log(x, k)": "I(log(x) / log(3))",
    "log1p(x)": "np.log1p(x)",
    "pmin(x, 2)": "np.minimum(x, 2)",
    "I(x - mean(x))": "center(x)",
    "I(k %% 2)": "I(k % 2)",
    "i.k": "C(g)",
    "c.x#c.x": "I(x**2)",
    "i.a##i.b": "a * b",
}


@pytest.mark.parametrize(("typed", "spelling"), SPELLINGS.items())
def test_the_error_shows_a_spelling_that_can_be_fitted_and_saved(typed, spelling, tmp_path):
    with pytest.raises(DataError, match=re.escape(spelling)):
        cs.COVA.from_formula(f"y ~ {typed}", DATA)
    results = cs.COVA.from_formula(f"y ~ {spelling}", DATA).fit(l2=1)
    results.save(tmp_path / "model.json")
    assert cs.load(tmp_path / "model.json").params.equals(results.params)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ poly(x, 2, raw=TRUE)", "Write True and False"),
        ("y ~ scale(x, scale=F)", "Write True and False"),
        ("y ~ as.numeric(b)", "need no conversion"),
        ("y ~ a + offset(log(x))", "no offsets"),
        ("df$y ~ df$x", "name alone"),
        ("I(k^2) ~ x", r"write \*\*"),
        ("y ~ log(None)", "backticks"),
    ],
)
def test_other_refusals(formula, message):
    with pytest.raises(DataError, match=message):
        cs.COVA.from_formula(formula, DATA)


def test_a_stage_formula_is_checked_too():
    with pytest.raises(DataError, match=r"write \*\*"):
        cs.COVA.from_formula("y ~ x", DATA, stage_formulas={1: "I(x / (10^2))"})


@pytest.mark.parametrize(
    ("term", "values"),
    [
        ("I((a | b) == 1)", (DATA["a"] == 1) | DATA["b"]),
        ("I(0 == (a & b))", (DATA["a"] == 0) | ~DATA["b"]),
        ("I((g == 'a^b') | b)", DATA["b"]),
        ("I(`k^2` * sqrt(x))", DATA["k"] * np.sqrt(DATA["x"])),
        ("i.k", DATA["k"]),
    ],
)
def test_what_only_looks_foreign_is_computed(term, values):
    data = DATA.assign(**{"k^2": DATA["k"], "i.k": DATA["k"]})
    assert_allclose(cs.COVA.from_formula(f"y ~ 0 + {term}", data).dataset.matrix[:][:, 0], values)


@pytest.mark.parametrize(
    "name", ["class", "lambda", "yield", "in", "not", "Sepal.Length", "not.work", "x.1", "Income.."]
)
def test_a_name_that_python_rejects_is_a_column_inside_a_call(name, tmp_path):
    data = DATA.rename(columns={"x": name})
    formula = "y ~ {0} + log({0}) + I(2 * ({0} - 1)**2) + C({0} > 9)"
    results = cs.COVA.from_formula(formula.format(name), data).fit()
    results.save(tmp_path / "model.json")
    expected = cs.COVA.from_formula(formula.format("x"), DATA).fit().predict(DATA)
    assert_allclose(cs.load(tmp_path / "model.json", data).predict(data), expected)


def test_keywords_keep_their_meaning_in_python_code():
    matrix = build("0 + I(x.map(lambda v: -v if v not in (1, 2) and v > 9 else -1))", DATA).matrix
    assert_allclose(matrix[:, 0], np.where(DATA["x"] > 9, -DATA["x"], -1))
