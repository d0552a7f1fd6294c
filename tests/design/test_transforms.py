"""Splines, polynomials and scalings, against columns computed by other means."""

import numpy as np
import patsy
import pytest
from formulaic.utils.stateful_transforms import stateful_transform
from numpy.testing import assert_allclose, assert_array_equal
from scipy.interpolate import BSpline

from covastats.design.dataset import dataset_from_formula
from covastats.errors import DataError
from support.data import build, every_type
from support.documents import through_a_file

DATA = every_type()
X = DATA["x"].to_numpy()


def assert_same_span(ours, theirs):
    """Also that our columns are independent."""
    ranks = [np.linalg.matrix_rank(item) for item in (ours, theirs, np.hstack([ours, theirs]))]
    assert ranks == [ours.shape[1]] * 3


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


def test_a_spline_extends_beyond_the_fitted_range():
    x = DATA["x"].max() + np.arange(-1, 4) / 100
    basis = build("0 + bs(x, df=4)").encoder.encode({"x": x}).matrix
    assert_allclose(np.diff(basis, 4, axis=0), 0, atol=1e-12)


def test_a_transform_with_formulaics_decorator_remembers_the_fit():
    @stateful_transform
    def above_least(x, _state=None):
        return x - _state.setdefault("least", x.min())

    dataset = dataset_from_formula("y ~ 0 + above_least(x)", DATA, context={"above_least": above_least})
    assert dataset.encoder.encode({"x": 100.0}).matrix.item() == 100 - DATA["x"].min()
