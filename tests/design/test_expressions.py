"""Arithmetic inside a term is that of numbers, whatever the types of the columns."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from covastats.design.dataset import dataset_from_formula
from covastats.errors import DataError
from support.data import build, every_type

DATA = every_type().assign(a=lambda d: d["x"] > 0, b=lambda d: d["z"] > 3, c=lambda d: d["flag"])
A, B, C = (DATA[name].to_numpy(dtype=float) for name in "abc")
X, K, YEAR = (column.to_numpy(dtype=float) for column in (DATA["x"], DATA["k"], DATA["day"].dt.year))
ARITHMETIC = {
    "a + b + c": A + B + C,
    "a - b": A - B,
    "-a": -A,
    "a * b + c": A * B + C,
    "a + True": A + 1,
    "np.add(a, b)": A + B,
    "np.subtract(a, b)": A - B,
    "(x > 0) + (z > 3)": A + B,
    "np.log1p(a + b)": np.log1p(A + B),
    "center(a + b)": A + B - np.mean(A + B),
    "a + b > 1": A * B,
    "np.exp(a)": np.exp(A),
    "a**2 * 100 + b**2 * 100": 100 * (A + B),
    "(a + 1)**70": (A + 1) ** 70,
    "(a + 1)**-1": 1 / (A + 1),
    "np.reciprocal(a + 1)": 1 / (A + 1),
    "a & b": A * B,
    "a | b": np.maximum(A, B),
    "np.logical_xor(a, b)": abs(A - B),
    "~a": 1 - A,
    "~(a * 1.0) & k": 1 - A,
    "~(a + b)": (1 - A) * (1 - B),
    "(a + b) & c": np.maximum(A, B) * C,
    "g.str.startswith('a') + b": (DATA["g"] == "a") + B,
    "a.add(b)": A + B,
    "day.dt.year**4": YEAR**4,
    "k.abs()**15": K**15,
    "k.pow(15)": K**15,
    "scale(k.abs() * 10**9, center=False)": K / np.sqrt(K @ K / 119),
}


@pytest.mark.parametrize("code", ARITHMETIC)
def test_arithmetic_is_that_of_numbers(code):
    for data in (DATA, DATA.astype({"a": "boolean", "b": "bool[pyarrow]", "k": np.uint8})):
        dataset = build(f"0 + I({code})", data)
        assert_allclose(dataset.matrix[:, 0], ARITHMETIC[code], rtol=1e-14)
        assert_allclose(dataset.encoder.encode(data.iloc[7]).matrix, dataset.matrix[[7]], rtol=1e-14)


def test_unsigned_integers_go_below_zero():
    data = DATA.astype({"k": np.uint64, "nullable": "UInt8"})
    matrix = build("0 + I(nullable - k) + I(nullable.abs() - k)", data).matrix
    assert_array_equal(matrix.T, [DATA["nullable"].to_numpy(dtype=float) - K] * 2)


def test_categories_of_booleans_are_negated():
    assert_array_equal(build("0 + I(~a)", DATA.astype({"a": "category"})).matrix[:, 0], 1 - A)


def test_a_count_is_a_factor_or_a_response_with_whole_levels():
    assert [name[-5:] for name in build("C((x > 0) + b)", DATA).encoder.names[1:]] == ["[T.1]", "[T.2]"]
    assert repr(dataset_from_formula("I(a + b) ~ k", DATA).labels) == "(0, 1, 2)"
    assert repr(dataset_from_formula("I(a * b) ~ k", DATA).labels) == "(False, True)"


def test_the_last_digits_of_long_integers_are_not_rounded_away():
    data = DATA.assign(id=2**60 + np.arange(120))
    with pytest.raises(DataError, match="every digit of column 'id'"):
        build("C(id % 3)", data)
    assert_array_equal(build("0 + I(id.abs() % 3)", data).matrix[:, 0], data["id"] % 3)


def test_integers_do_not_overflow():
    data = DATA.astype({"k": np.int8})
    assert_allclose(build("0 + I(k**20) + k:I(k)", data).matrix, DATA[["k"]].to_numpy(float) ** [20, 2])
