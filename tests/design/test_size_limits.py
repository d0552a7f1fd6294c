"""What is too large is refused before it is built, and what is just small enough is built."""

import numpy as np
import pandas as pd
import pytest

from covastats import limits
from covastats.design.dataset import dataset_from_formula
from covastats.errors import DataError, TooLargeError
from support.data import every_type

RNG = np.random.default_rng(0)
WIDE = pd.DataFrame(RNG.normal(size=(40, 10_001))).add_prefix("v").assign(y=np.arange(40) % 2)
LONG = pd.DataFrame({"y": np.arange(50_000) % 2, "x": RNG.normal(size=50_000), "g": np.arange(50_000) % 900})


def joined(operator, count, pattern="v{}"):
    return operator.join(map(pattern.format, range(count)))


TOO_LARGE = {
    "crossed": (joined("*", 20), "10,000 terms"),
    "summed": (joined("+", 10_001), "10,000 terms"),
    "power": (f"({joined('+', 26)})**15", "10,000 terms"),
    "dot": (".:.", "10,000 terms"),
    "repeating": (f"({joined('*', 13)}):({joined('*', 13)})", "200,000 factors"),
    "nested": (joined("/", 1000), "200,000 factors"),
    "brackets": ("(" * 101 + "v0" + ")" * 101, "100 deep"),
    "long": (f"bs(v0, knots={list(range(60_000))})", "300,000"),
    "degree": ("bs(v0, degree=21)", "limit is 20"),
    "knots": ("cr(v0, knots=range(10**9))", "limit is 1,000"),
    "levels": ("C(v0, levels=range(10**9))", "limit is 10,000"),
    "bases": (joined("+", 1000, "bs(v{}, df=1000, degree=1)"), r"bs\(v10,.* limit is 10,000"),
}


@pytest.mark.parametrize("name", TOO_LARGE)
def test_too_large(name):
    right, message = TOO_LARGE[name]
    with pytest.raises(TooLargeError, match=message):
        dataset_from_formula(f"y ~ {right}", WIDE)


@pytest.mark.parametrize(
    "code", ["v0 + 9**9**9", "v0 + pow(9, 9**9)", "I(" * 500 + "v0" + ")" * 500], ids=range(3)
)
def test_code_that_would_never_end(code):
    with pytest.raises(DataError, match=r"infinite|Cannot read"):
        dataset_from_formula(f"y ~ I({code})", WIDE)


@pytest.mark.parametrize(
    ("right", "width"),
    [
        (joined("+", 9999), 10_000),
        (f"({joined('+', 5)})**1000000000", 32),
        ("(" * 100 + "v0" + ")" * 100, 2),
        (joined(":", 10, "C(v{} > 0)"), 1024),
    ],
    ids=range(4),
)
def test_just_within_the_limits(right, width):
    assert dataset_from_formula(f"y ~ {right}", WIDE).matrix.shape == (40, width)


@pytest.mark.parametrize("right", ["C(g, Sum)", "bs(x, df=900)", "poly(x, 30):bs(x, df=30)"])
def test_a_design_beyond_memory(right, monkeypatch):
    assert limits.memory_limit() > 5e8
    monkeypatch.setattr(limits, "memory_limit", lambda: 5e8)
    with pytest.raises(TooLargeError, match=r"50,000 rows.* the limit here is 0.5 GB"):
        dataset_from_formula(f"y ~ {right}", LONG)
    assert dataset_from_formula("y ~ C(g)", LONG).matrix.shape == (50_000, 900)


@pytest.mark.parametrize("formula", ["y ~ name", "y ~ C(id)", "y ~ C(x)", "name ~ x", "id ~ x", "z ~ x"])
@pytest.mark.parametrize("n", [300, 12_000])
def test_identifiers_are_refused(formula, n):
    data = every_type(n).assign(id=range(n), name=[f"n{row}" for row in range(n)])
    with pytest.raises(TooLargeError, match=r"identifier.*limit"):
        dataset_from_formula(formula, data)


def test_too_wide_an_interaction_is_refused():
    data = every_type(1000).assign(a=np.arange(1000) % 200, b=np.arange(1000) // 5)
    with pytest.raises(TooLargeError, match=r"C\(a\):C\(b\).*limit"):
        dataset_from_formula("y ~ C(a):C(b)", data)
