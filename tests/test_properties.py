"""Random small formulas, trees and data end in an answer that adds up, or in a covastats error."""

from contextlib import suppress

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import covastats as cs
from covastats.errors import CovastatsError
from support.data import trees

pytestmark = pytest.mark.filterwarnings("ignore::covastats.errors.CovastatsWarning")

FACTORS = [
    "x",
    "z",
    "g",
    "flag",
    "count",
    "year",
    "rare",
    "tiny",
    "huge",
    "constant",
    "C(count)",
    "I(x**2)",
    "I(year**3)",
    "I(x > 0)",
    "np.log(z)",
    "np.sqrt(count)",
    "I(flag + rare)",
    "scale(x)",
    "poly(z, 2)",
    "bs(x, df=5)",
    "cr(z, df=4)",
    "C(g, Sum)",
    "I(2 * x)",
]
TERMS = st.lists(st.sampled_from(FACTORS), min_size=1, max_size=2, unique=True).map(":".join)
RIGHT_SIDES = st.tuples(st.sampled_from(["", "", "0 + "]), st.lists(TERMS, min_size=1, max_size=3)).map(
    lambda parts: parts[0] + " + ".join(parts[1])
)
OPTIONS = [
    {},
    {},
    {"method": "ml"},
    {"method": "firth"},
    {"l2": 0.5},
    {"cov_type": "HC0"},
    {"groups": "site"},
]


def table(seed, n, labels, strength):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=n)
    codes = np.argmax(
        strength * np.outer(x, np.arange(len(labels))) + rng.gumbel(size=(n, len(labels))), axis=1
    )
    codes[: len(labels)] = range(len(labels))
    columns = {
        "y": np.array(labels)[codes],
        "x": np.where(rng.random(n) < 0.03, np.nan, x),
        "z": rng.lognormal(size=n),
        "g": rng.choice(list("pqr"), n, p=[0.1, 0.6, 0.3]),
        "flag": rng.random(n) < 0.5,
        "rare": rng.random(n) < 0.05,
        "count": rng.poisson(1.0, n),
        "year": rng.integers(1990, 2021, n),
        "tiny": 1e-9 * rng.normal(size=n),
        "huge": np.where(np.arange(n) == n - 1, 1e12, rng.normal(size=n)),
        "constant": 3.0,
        "site": rng.integers(6, size=n),
        "weight": rng.integers(0, 4, n),
    }
    return pd.DataFrame(columns)


@st.composite
def analyses(draw):
    labels = list("abcde")[: draw(st.integers(2, 5))]
    data = table(
        draw(st.integers(0, 999)),
        draw(st.sampled_from([6, 25, 80])),
        labels,
        draw(st.sampled_from([0, 1, 8])),
    )
    model = draw(st.sampled_from([cs.COVA, cs.COVA, cs.COVA, cs.OVA, cs.Softmax, cs.LCOVA]))
    keywords = draw(st.sampled_from([{}, {}, {"freq_weights": "weight"}, {"sampling_weights": "z"}])).copy()
    options = draw(st.sampled_from(OPTIONS)).copy()
    if model in (cs.COVA, cs.LCOVA):
        keywords["tree"] = draw(trees(labels))
    if model is cs.COVA:
        keywords |= draw(st.sampled_from([{}, {}, {"parallel": True}, {"stage_formulas": {0: "x + g"}}]))
    if model is cs.LCOVA:
        options["strength"] = 5.0
    return model, f"y ~ {draw(RIGHT_SIDES)}", data, keywords, options


def analyse(model, formula, data, keywords, options):
    try:
        results = model.from_formula(formula, data, **keywords).fit(**options)
    except CovastatsError:
        return
    assert results.llf <= 1e-9
    prediction = results.get_prediction(nonestimable="zero")
    assert_allclose(prediction.prob.sum(axis=1, skipna=False), 1)
    assert not np.isinf(prediction.se).any(axis=None)
    with suppress(CovastatsError):
        effects = (
            results.get_margeff(nonestimable="zero")
            .summary_frame()["estimate"]
            .to_numpy()
            .reshape(-1, len(results.classes))
        )
        assert not (np.abs(effects.sum(axis=1)) > 1e-6 * (1 + np.abs(effects).sum(axis=1))).any()
        assert not np.isinf(
            results.get_margeff(data, of="stage").summary_frame()["estimate"].to_numpy()
        ).any()
    tidy = results.tidy()
    assert (
        not (tidy["conf_low"] > tidy["estimate"]).any() and not (tidy["estimate"] > tidy["conf_high"]).any()
    )


@given(analyses())
@settings(max_examples=150, deadline=None, derandomize=True, database=None)
def test_an_analysis_ends_in_an_answer_or_a_refusal(analysis):
    analyse(*analysis)
