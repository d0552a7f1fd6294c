"""The matrix of a formula against formulaic's and patsy's, at the fit and on new rows."""

import pickle

import formulaic
import numpy as np
import pandas as pd
import patsy
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from covastats.storage.design import saved_design
from support.data import build, dense, every_type
from support.documents import through_a_file

DATA, NEW = every_type(), every_type(24, seed=1)
NEW["x"] /= 2  # Inside the fitted range, beyond which the peers refuse a spline.

SHARED = """
1; x + g; 0 + g; g - 1 + h; x*g; g*h; g:h; 0 + g:h; x:g; g/h; g/x; (x + g + h)**2; g*h*rank; g:h:rank
x:g:h + h; h:g + g; 0 + x:g + h; x:z; C(k)*x; C(g, Treatment("b")); C(g, Treatment(reference="b"))
C(k, Treatment(20)); C(g, Sum); C(g, Helmert); C(g, Diff); C(rank, Poly); C(g, levels=["c", "b", "a"])
C(g, [[1, 0], [0, 1], [-1, -1]]); Q("my x"); np.log(Q("not.work")); center(x); standardize(x)
standardize(x, ddof=1); I(center(x)**2); center(np.log(z)); bs(x, df=4); bs(x, 5); 0 + cc(x, df=4)
bs(x, knots=[0], degree=1); np.log(z) + np.exp(x); I(x**2); I(x > 0); C(x > 0); I(g == "a"); flag; C(flag)
rank; C(k // 20)
"""
FORMULAIC_ONLY = """
C(g, contr.treatment(base="c")); C(g, contr.sum)*h; 0 + C(g, Sum); C(g, contr.SAS); `my x` + np.log(`my x`)
not.work; scale(x):g; poly(x, 3); poly(x, degree=2, raw=True); poly(x, 2)*h; {x*z}; I(rank > "low")
bs(x, df=5, include_intercept=True); cr(x, df=3, constraints="center"); 0 + cr(x, df=4); flag:g
nullable; C(nullable); maybe; unused; unused:x
"""


def formulas(text):
    return [item.strip() for item in text.strip().replace("\n", ";").split(";")]


@pytest.mark.parametrize("right", formulas(SHARED) + formulas(FORMULAIC_ONLY))
def test_equals_formulaic(right):
    dataset, expected = build(right), formulaic.model_matrix(right, DATA)
    encoder = dataset.encoder
    assert encoder.names == tuple(expected.columns)
    assert_allclose(dataset.matrix, dense(expected), atol=1e-12)

    batch = encoder.encode(NEW).matrix
    assert_allclose(batch, dense(expected.model_spec.get_model_matrix(NEW)), atol=1e-12)
    for row in (NEW.iloc[[3]], NEW.iloc[3], NEW.iloc[3].to_dict(), [NEW.iloc[3].to_dict()]):
        assert_allclose(encoder.encode(row).matrix, batch[[3]], atol=1e-12)
    restored = through_a_file(encoder)
    for twin in (restored, pickle.loads(pickle.dumps(encoder))):
        assert twin.names == encoder.names
        assert_array_equal(twin.encode(NEW).matrix, batch)


@pytest.mark.parametrize("right", formulas(SHARED))
def test_spans_what_patsy_spans(right):
    ours, theirs = build(right).matrix, dense(patsy.dmatrix(right, DATA))
    assert ours.shape == theirs.shape
    assert len({np.linalg.matrix_rank(item) for item in (ours, theirs, np.hstack([ours, theirs]))}) == 1


@pytest.mark.parametrize(
    "right",
    formulas("""
    C(g, Treatment(1)); C(g, Treatment(-1)); C(g, Treatment(reference="b")); C(g, Sum("a")); C(g, Sum(omit=1))
    C(k, Sum(omit=20)); C(g, Sum()); standardize(x); center(x); bs(x, df=4); 0 + cr(x, df=4)
    """),
)
def test_patsy_habits_give_patsys_numbers(right):
    dataset, expected = build(right), patsy.dmatrix(right, DATA)
    assert_allclose(dataset.matrix, expected, atol=1e-12)
    assert_array_equal(through_a_file(dataset.encoder).encode(DATA).matrix, dataset.matrix)
    if right.startswith("C("):
        ours, theirs = dataset.encoder.names, expected.design_info.column_names
        assert [name.split("[")[-1] for name in ours] == [name.split("[")[-1] for name in theirs]


def test_names_imported_from_patsy_mean_the_same():
    right = "C(g, Treatment('b')) + C(h, Sum) + center(x) + bs(z, df=4) + I(Q('my x'))"
    dataset = build(right, context=vars(patsy))
    assert_array_equal(dataset.matrix, build(right).matrix)
    assert saved_design(dataset.encoder) == saved_design(build(right).encoder)


def test_dotted_names_work_inside_calls():
    assert_array_equal(build("0 + np.log(Sepal.Length)").matrix[:, 0], np.log(DATA["Sepal.Length"]))


@pytest.mark.parametrize("name", ["x", "p", "log", "np", "lambda", "a b", "a b c", "a~b", "it's", "\xb5g"])
def test_any_name_works_in_backticks_inside_a_call(name):
    data = DATA[["y"]].assign(**{name: DATA["x"], "a_b": DATA["z"]})
    term = f"I(`{name}` * np.exp(np.log(`a_b`)))"
    dataset = build(f"0 + {term} + {{`{name}` + 1}}", data)
    assert dataset.encoder.names == (term, f"`{name}` + 1")
    assert_allclose(dataset.matrix.T, [DATA["x"] * DATA["z"], DATA["x"] + 1])
    assert_array_equal(through_a_file(dataset.encoder).encode(data).matrix, dataset.matrix)


def test_names_that_are_not_text():
    data = DATA[["y", "x", "z", "k"]].set_axis(["y", 0, 1, 2020], axis=1)
    assert build(".", data).encoder.names == ("Intercept", "0", "1", "2020")
    for right in (".", "`0` + `1` + `2020`", "`0` + I(`1`) + `2020`", "Q(0) + Q(1) + Q('2020')"):
        dataset = build(right, data)
        assert_array_equal(dataset.matrix[:, 1:], DATA[["x", "z", "k"]])
        assert_array_equal(dataset.encoder.encode(data).matrix, dataset.matrix)


@pytest.mark.parametrize("dtype", ["string", "str", object, "category"])
def test_text_of_any_dtype_is_a_factor(dtype):
    assert_array_equal(build("g", DATA.astype({"g": dtype})).matrix, build("g").matrix)


def test_an_unused_first_level_is_not_the_reference():
    data = DATA.assign(g=pd.Categorical(DATA["g"], ["none", "c", "a", "b"]))
    assert build("g", data).encoder.names == ("Intercept", "g[T.a]", "g[T.b]")


def test_dates_as_factors_and_through_their_parts():
    dataset = build("0 + C(day) + I(day.dt.year)")
    assert_array_equal(dataset.matrix, np.column_stack([pd.get_dummies(DATA["day"]), DATA["day"].dt.year]))
    assert_array_equal(dataset.encoder.encode(DATA.iloc[[5]]).matrix, dataset.matrix[[5]])


def test_many_levels_give_a_sparse_matrix():
    data = every_type(1500).assign(site=[f"s{row % 150}" for row in range(1500)])
    dataset = build("site*x + g", data)
    assert sparse.issparse(dataset.matrix)
    assert dataset.matrix.has_canonical_format
    assert_array_equal(dense(dataset.matrix), dense(formulaic.model_matrix("site*x + g", data)))
    assert_array_equal(dense(dataset.encoder.encode(data.head(2)).matrix), dense(dataset.matrix[:2]))


def test_each_stage_formula_finds_its_own_matrix():
    rights = ["x + g", "0 + g + z", "g:x"]
    dataset = build(rights[0], stage_formulas=[f"~ {right}" for right in rights[1:]])
    for right, columns in zip(rights, dataset.stage_columns, strict=True):
        assert_array_equal(dataset.matrix[:, columns], build(right).matrix)
