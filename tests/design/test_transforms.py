"""Arithmetic, powers and splines mean what they say, against columns computed by other means."""

import formulaic
import numpy as np
import patsy
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.interpolate import BSpline

from covastats.design.dataset import dataset_from_formula
from covastats.errors import DataError
from support.data import build, every_type
from support.documents import through_a_file

DATA = every_type().assign(a=lambda d: d["x"] > 0, b=lambda d: d["z"] > 3, c=lambda d: d["flag"])
A, B, C = (DATA[name].to_numpy(dtype=float) for name in "abc")
X, K, YEAR = (column.to_numpy(dtype=float) for column in (DATA["x"], DATA["k"], DATA["day"].dt.year))


def assert_same_span(ours, theirs):
    """Also that our columns are independent."""
    ranks = [np.linalg.matrix_rank(item) for item in (ours, theirs, np.hstack([ours, theirs]))]
    assert ranks == [ours.shape[1]] * 3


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
    "a ^ b": abs(A - B),
    "~a": 1 - A,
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


@pytest.mark.parametrize(
    ("right", "spelling"),
    [
        ("x + x**2", "I(x**2)"),
        ("x^2", "I(x**2)"),
        ("np.log(z)**2", "I(np.log(z)**2)"),
        ("g:x**3", "I(x**3)"),
        ("(g + x**2)**2", "I(x**2)"),
        ("(x)**2", "I(x**2)"),
        ("z**0.5", "I(z**0.5)"),
        ("z**-1", "I(z**-1)"),
        ("z**(1/3)", "I(z**(1/3))"),
        ("z**x", "I(z**x)"),
        ("`my x`**2", "I(`my x`**2)"),
        ("{x + 1}**2", "I((x + 1)**2)"),
        ("(x:z)**2", "I((x * z)**2)"),
    ],
)
def test_a_bare_power_is_refused_with_a_spelling_that_works(right, spelling):
    for main, stages in ((right, []), ("x", [f"~ {right}"])):
        with pytest.raises(DataError) as caught:
            build(main, stage_formulas=stages)
        assert spelling in str(caught.value)
    assert build(spelling).matrix.shape == (120, 2)


def test_a_dot_for_one_column_may_be_crossed():
    assert build(".**2", DATA[["y", "x"]]).encoder.names == ("Intercept", "x")


def random_terms(rng, depth):
    if depth == 0:
        return rng.choice(["x", "z", "k", "g", "h", "np.exp( x )"])
    left, right = random_terms(rng, depth - 1), random_terms(rng, rng.integers(depth))
    shapes = ["{} + {}", "{} * {}", "{}:{}", "({} + {})", "{} / {}", "{} %in% {}", "({} + flag + {})**3"]
    return rng.choice(shapes).format(left, right)


@pytest.mark.parametrize("seed", range(20))
def test_operators_expand_as_in_formulaic(seed):
    rng = np.random.default_rng(seed)
    right = f"{rng.choice(['', '0 +', '-1 +'])} {random_terms(rng, 4)} {rng.choice(['', '- z', '- 0'])}"
    assert build(right).encoder.names == tuple(formulaic.model_matrix(right, DATA).columns)


@pytest.mark.parametrize("right", ["x +", "x:-z", "x**", "(x + z)**0", "(x + z)**1.5", "x | z", "x)", "'x'"])
def test_operators_out_of_place(right):
    with pytest.raises(DataError, match="Cannot read"):
        build(right)


def b_splines(x, inner, low, high):
    return BSpline.design_matrix(x, [low] * 4 + list(inner) + [high] * 4, 3, extrapolate=True).toarray()


@pytest.mark.parametrize("knots", [[0.5, -0.5, 0], [0, 0.5, 0]])
def test_stated_knots_may_come_in_any_order(knots):
    expected = b_splines(X, sorted(knots), X.min(), X.max())[:, 1:]
    assert_allclose(build(f"0 + bs(x, knots={knots})").matrix, expected, atol=1e-12)
    for spline in ("cr", "cc"):
        expected = patsy.dmatrix(f"0 + {spline}(x, knots={sorted(set(knots))})", DATA)
        assert_allclose(build(f"0 + {spline}(x, knots={knots})").matrix, expected, atol=1e-12)


@pytest.mark.parametrize("beyond", [-9.0, X.min(), X.max(), 9.0])
def test_a_knot_beyond_the_rows_changes_no_curve_within_them(beyond):
    matrix = build(f"bs(x, knots=[{beyond}, 0])").matrix
    assert_same_span(b_splines(X, [0], X.min(), X.max()), matrix)


def test_knots_are_quantiles_within_the_bounds():
    knots = np.quantile(X[(X >= 0) & (X <= 1)], [1 / 3, 2 / 3])
    matrix = build("0 + bs(x, df=5, lower_bound=0, upper_bound=1)").matrix
    assert_allclose(matrix, b_splines(X, knots, 0, 1)[:, 1:], atol=1e-9)


@pytest.mark.parametrize("tied", [np.maximum(X, 0.3), np.minimum(X, -0.3), np.where(abs(X) < 1.3, 0, X)])
def test_ties_neither_waste_a_column_nor_break_the_curve(tied):
    knots = np.quantile(np.unique(tied), np.arange(1, 5) / 5)
    matrix = build("bs(x, df=7)", DATA.assign(x=tied)).matrix
    assert_same_span(matrix, b_splines(tied, knots, tied.min(), tied.max()))


@pytest.mark.parametrize("spline", ["cr(x, df=4)", "cc(x, df=3)"])
@pytest.mark.parametrize(
    "pattern", ["{}", "0 + {}", "0 + g + {}", "{}*g", "{}:g", "g/{}", "{}*z", "{}:z", "0 + {}*cr(z, df=3)"]
)
def test_a_cubic_spline_spans_what_patsys_does_without_a_spare_column(spline, pattern):
    dataset = build(pattern.format(spline))
    assert_same_span(dataset.matrix, patsy.dmatrix(pattern.format(spline), DATA))
    assert_array_equal(through_a_file(dataset.encoder).encode(DATA).matrix, dataset.matrix)


@pytest.mark.parametrize("order", [1, -1])
def test_stages_may_share_a_spline_with_and_without_an_intercept(order):
    rights = ["cr(x, df=4)", "0 + cr(x, df=4)"][::order]
    dataset = build(rights[0], stage_formulas=rights[1:])
    for right, columns in zip(rights, dataset.stage_columns, strict=True):
        assert_array_equal(dataset.matrix[:, columns], build(right).matrix)


@pytest.mark.parametrize(
    ("right", "message"),
    [
        ("bs(x, knots=[2], lower_bound=0, upper_bound=1)", "strictly between the bounds"),
        ("bs(x, df=5, lower_bound=1, upper_bound=0)", "above the upper bound"),
        ("bs(x, df=5, lower_bound=8, upper_bound=9)", "no value lies between"),
        ("bs(x, knots=[np.nan])", "finite"),
        ("bs(x, df=2)", "at least 3"),
        ("bs(g, df=4)", "must hold numbers"),
        ("cr(x, knots=[9])", "above upper bound"),
        ("cc(x, df=2)", "two or more knots"),
        ("poly(x, z, degree=2)", "one variable"),
    ],
)
def test_bad_bases(right, message):
    with pytest.raises(DataError, match=message):
        build(right)


@pytest.mark.parametrize("total", [1.0, 47.5, 1e9])
def test_fractional_or_huge_counts_give_exact_moments(total):
    counts = DATA["z"].to_numpy() * (total / DATA["z"].sum())
    matrix = build("0 + scale(x) + poly(k, 2)", freq_weights=counts).matrix
    assert_allclose(counts @ matrix / np.sqrt(total), 0, atol=1e-10)
    assert_allclose(counts @ matrix**2, [max(total - 1, 1), 1, 1], rtol=1e-12)
