"""The row mask, weights, classes and subsets of a formula's dataset, and what it refuses."""

from datetime import date, timedelta
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from covastats.design.dataset import dataset_from_arrays, dataset_from_formula
from covastats.errors import DataError, TooLargeError
from support.data import every_type

DATA = every_type()
LEARNED = ["scale(x)", "center(x):g", "standardize(x)", "poly(x, 3)", "bs(x, df=5)", "cr(x, df=4)"]


def with_value(column, row, value, data=DATA):
    data = data.copy()
    data.loc[row, column] = value
    return data


@pytest.mark.parametrize(
    ("response", "labels"),
    [
        (lambda codes: np.array(["a", "b", "c"])[codes], ("a", "b", "c")),
        (lambda codes: 10 * codes + 10, (10, 20, 30)),
        (lambda codes: codes - 1.0, (-1, 0, 1)),
        (lambda codes: pd.array(codes, dtype="Int8"), (0, 1, 2)),
        (lambda codes: np.array([-128, 0, 127], dtype=np.int8)[codes], (-128, 0, 127)),
        (
            lambda codes: pd.Categorical.from_codes(codes + 1, ["no", "low", "mid", "high"]),
            ("low", "mid", "high"),
        ),
    ],
)
def test_responses_keep_their_labels(response, labels):
    codes = np.arange(len(DATA))[::-1] % 3
    dataset = dataset_from_formula("y ~ x", DATA.assign(y=response(codes)))
    assert repr(dataset.labels) == repr(labels)
    assert_array_equal(dataset.codes, codes)


@pytest.mark.parametrize(
    ("left", "labels"),
    [("flag", (False, True)), ("I(z > 2)", (False, True)), ("C(g, levels=['c', 'a', 'b'])", ("c", "a", "b"))],
)
def test_computed_responses(left, labels):
    assert repr(dataset_from_formula(f"{left} ~ x", DATA).labels) == repr(labels)


def test_one_mask_and_every_missing_value_counted():
    data = DATA.assign(n=1.0)
    gaps = {"y": [100], "x": [100, 101, 110], "g": [102], "nullable": [103], "maybe": [104], "rank": [105]}
    for column, rows in {**gaps, "z": [106]}.items():
        data.loc[rows, column] = None
    data.loc[110, "n"] = 0
    formula = "y ~ scale(x) + g + nullable + maybe + rank"
    dataset = dataset_from_formula(formula, data, freq_weights="n")
    assert (dataset.sample.n_rows, dataset.sample.n_dropped, dataset.sample.n_zero_weight) == (120, 6, 1)
    assert dataset.sample.missing == {**dict.fromkeys(gaps, 1), "x": 2}
    kept = data.drop([*range(100, 106), 110])
    assert dataset.sample.index.equals(kept.index)
    assert_allclose(dataset.matrix, dataset_from_formula(formula, kept).matrix)
    for spec in ("k", data["k"], kept["k"], kept["k"].tolist()):
        assert_array_equal(dataset.column(spec, "groups")[1], kept["k"])


@pytest.mark.parametrize("right", LEARNED)
def test_counts_equal_expanded_rows(right):
    counts = np.arange(len(DATA)) % 4
    expanded = dataset_from_formula(f"y ~ {right}", DATA.loc[DATA.index.repeat(counts)])
    counted = dataset_from_formula(f"y ~ {right}", DATA, freq_weights=counts)
    recounted = dataset_from_formula(f"y ~ {right}", DATA).subset(slice(None), freq_weights=counts)
    for dataset in (counted, recounted):
        assert_allclose(
            dataset.matrix.repeat(dataset.sample.freq_weights.astype(int), 0), expanded.matrix, atol=1e-12
        )


@pytest.mark.parametrize("right", LEARNED)
def test_a_subset_learns_from_its_own_rows_alone(right):
    whole = dataset_from_formula(f"y ~ {right}", DATA)
    part, expected = whole.subset(np.arange(30, 90)), dataset_from_formula(f"y ~ {right}", DATA.iloc[30:90])
    assert_allclose(part.matrix, expected.matrix, atol=1e-12)
    assert_allclose(part.encoder.encode(DATA).matrix, expected.encoder.encode(DATA).matrix, atol=1e-9)
    assert_array_equal(part.column("k", "groups")[1], DATA["k"].iloc[30:90])
    assert_array_equal(whole.encoder.encode(DATA).matrix, whole.matrix)


def test_subset_keeps_levels_and_without_learns_them_afresh():
    formula = "y ~ g + C(k) + rank + scale(x)"
    whole = dataset_from_formula(formula, DATA)
    mask = ((DATA["g"] == "a") | (DATA["y"] == "u") | (DATA["k"] == 20) | (DATA["rank"] == "low")).to_numpy()
    part = whole.subset(~mask)
    assert (part.labels, part.encoder.names) == (whole.labels, whole.encoder.names)
    rest, expected = whole.without(mask), dataset_from_formula(formula, DATA[~mask])
    assert (rest.labels, rest.encoder.names) == (expected.labels, expected.encoder.names)
    assert rest.sample.n_dropped == mask.sum()
    assert_array_equal(rest.codes, expected.codes)
    assert_allclose(rest.matrix, expected.matrix)


def test_later_changes_to_the_table_do_not_reach_the_dataset():
    data = DATA.copy()
    dataset = dataset_from_formula("y ~ x + np.log(z) + rank", data)
    # Without copy-on-write, a column outside the formula is safe from replacement, but not from edits in place.
    if pd.__version__.startswith("2."):
        data["k"] = 0
    data.loc[:, ["x", "z", "k"]] = 1
    pd.testing.assert_frame_equal(dataset.frame, DATA[["x", "z", "rank"]])
    assert_array_equal(dataset.column("k", "groups")[1], DATA["k"])


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ X", "no column 'X'. Did you mean 'x'"),
        ("y ~ np.log(zz)", "no column 'zz'"),
        ("y ~ my x", "backticks"),
        ("y ~ np.log(not.work)", "backticks"),
        ("y ~ (x", "Cannot read"),
        ("x + z", "one response"),
        ("y + g ~ x", "one response"),
        ("y ~ x ~ z", "one ~"),
        ("y ~", "one ~"),
        ("y ~ 0", "no columns"),
        ("y ~ y + x", "also among the predictors"),
        ("y ~ 2:x", r"inside I\(\)"),
        ("y ~ day", "dates"),
        ("y ~ wiggle(x)", "not a known function"),
        ("y ~ factor(g)", r"Write C\(\)"),
        ("y ~ np.log(x)", r"NaN\) in row 100"),
        ("y ~ poly(k, 4)", "too few distinct values"),
        ("y ~ poly(I(k / 7.3), 5)", "too few distinct values"),
        ("y ~ scale(I(0 * x))", "too few distinct values"),
        ("y ~ I(x - x.mean())", "from that row alone"),
        ("y ~ I(np.cumsum(x))", "from that row alone"),
        ("y ~ C(g, Treatment('d'))", "levels are 'a', 'b', 'c'"),
        ("y ~ C(k, Treatment(1))", "levels are 10, 20, 30, 40"),
        ("y ~ C(g, Sum(7))", "levels are 'a', 'b', 'c'"),
        ("y ~ C(g, ref='b')", r"C\(\) got an unexpected keyword argument 'ref'"),
        ("y ~ C(g, levels=['a', 'b'])", "value 'c'"),
        ("I(scale(z) > 0) ~ x", "only among the predictors"),
        ("I(z > 0) ~ x", "only one class"),
    ],
)
def test_bad_formulas(formula, message):
    with pytest.raises(DataError, match=message):
        dataset_from_formula(formula, DATA)


@pytest.mark.parametrize(
    ("data", "weights", "message"),
    [
        (with_value("x", 107, np.inf), None, "'x' is infinite.* row 107"),
        (with_value("z", 107, -1), "z", "'z'.* negative.* row 107"),
        (with_value("z", 107, np.nan), "z", "'z'.*NaN.* row 107"),
        (DATA, "g", "must hold numbers"),
        (DATA, [1, 2], "2 values"),
        (DATA, DATA["z"][::-1], "different indexes"),
        (DATA.assign(x=np.nan), None, "'x' is missing in 120"),
        (DATA.head(0), None, "empty"),
        (DATA.assign(x=[1, "?"] * 60), None, "'x' mixes"),
        (DATA.assign(x=1j), None, "complex"),
        (DATA.rename(columns={"z": "x"}), None, "more than one column named 'x'"),
        (DATA.to_numpy(), None, "named columns"),
    ],
)
def test_bad_data(data, weights, message):
    with pytest.raises(DataError, match=message):
        dataset_from_formula("y ~ x", data, freq_weights=weights)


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


ENCODER = dataset_from_formula("y ~ x + g + C(k) + flag + rank", DATA).encoder


def test_new_columns_are_matched_by_name_and_levels_by_value():
    new = DATA.iloc[:, ::-1].astype({"k": float, "flag": int, "g": "category", "x": "Float64"})
    new["rank"] = new["rank"].cat.reorder_categories(["mid", "high", "low"])
    assert_array_equal(ENCODER.encode(new).matrix, ENCODER.encode(DATA).matrix)
    assert_array_equal(ENCODER.encode(new.head(1)).matrix, ENCODER.encode(DATA).matrix[:1])


@pytest.mark.parametrize("column", ["x", "g", "k", "rank"])
def test_an_incomplete_new_row_keeps_its_place(column):
    new = with_value(column, 101, None, DATA.head(3))
    encoded = ENCODER.encode(new)
    assert encoded.complete.tolist() == [True, False, True]
    assert encoded.index.equals(new.index)
    assert_array_equal(encoded.matrix, ENCODER.encode(DATA).matrix[[0, 2]])
    alone = ENCODER.encode(new.iloc[[1]])
    assert (alone.complete.tolist(), alone.index.tolist(), len(alone.matrix)) == ([False], [101], 0)


@pytest.mark.parametrize("n", [1, 5])
@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda new: new.assign(g="d"), "'g' has the value 'd'"),
        (lambda new: new.assign(g=1), "'g' has the value 1.* text"),
        (lambda new: new.assign(k=15), "'k' has the value 15"),
        (lambda new: new.assign(flag=2), "'flag' has the value 2"),
        (lambda new: new.assign(x="1.5"), "'x' must hold numbers.* row 100"),
        (lambda new: new.assign(x=new["day"]), "'x' must hold numbers"),
        (lambda new: new.assign(x=np.inf), "'x' is infinite.* row 100"),
        (lambda new: new.assign(x=[[1, 2]] * len(new)), "'x' must hold one number"),
        (lambda new: new.drop(columns="x"), "no column 'x'"),
        (lambda new: new.rename(columns={"z": "x"}), "more than one column named 'x'"),
    ],
)
def test_bad_new_data(change, message, n):
    with pytest.raises(DataError, match=message):
        ENCODER.encode(change(DATA.head(n)))


SUBTRACTING = {
    "y": [0, 1, 0, 1],
    "x": [1.0, 2, 4, 3],
    "id": [1, 2, 3, 4],
    "my n": [1, 2, 1, 2],
    "1": [5, 3, 4, 4],
}


@pytest.mark.parametrize(
    ("formula", "stage_formulas", "message"),
    [
        ("y ~ . - idd", (), "no column 'idd'. Did you mean 'id'"),
        ("y ~ . - (id + `my m`)", (), "no column 'my m'"),
        ("y ~ x * id - x:idd", (), "no column 'idd'"),
        ("y ~ x", ("~ . - idd",), "no column 'idd'"),
        ("y ~ . - C(id)", (), r"subtracts C\(id\), which is not among its terms"),
    ],
)
def test_a_misspelt_subtraction_is_refused(formula, stage_formulas, message):
    with pytest.raises(DataError, match=message):
        dataset_from_formula(formula, SUBTRACTING, stage_formulas=stage_formulas)


@pytest.mark.parametrize(
    "terms", [". - id - `1`", ". - id - `1` - y - `my n`", "x + I(`my n` - 1) - I( `my n`-1 )", "x + id - id"]
)
def test_any_column_or_added_term_can_be_subtracted(terms):
    dataset = dataset_from_formula(f"y ~ {terms}", SUBTRACTING, freq_weights="my n")
    assert dataset.encoder.names == ("Intercept", "x")


def test_code_that_a_dot_multiplies_is_not_taken_as_subtracted():
    dataset = dataset_from_formula("y ~ (. - x - `1` - `my n`):log(x) - 1", SUBTRACTING)
    assert dataset.encoder.names == ("id:log(x)",)


@pytest.mark.parametrize(
    ("values", "dtype"),
    [
        ([False, True], "bool[pyarrow]"),
        ([1, 2], "int8[pyarrow]"),
        ([1, 2**64 - 1], "uint64[pyarrow]"),
        ([1, 2**64 - 1], "UInt64"),
        ([0.5, 1.5], "float[pyarrow]"),
        (["a", "b"], pd.ArrowDtype(pa.dictionary(pa.int8(), pa.string()))),
        ([Decimal(1), Decimal(2)], pd.ArrowDtype(pa.decimal128(3, 1))),
        ([date(2020, 1, 1), date(2021, 1, 1)], "date32[pyarrow]"),
        ([timedelta(1), timedelta(2)], "duration[s][pyarrow]"),
    ],
)
def test_a_null_of_any_type_drops_its_row(values, dtype):
    data = DATA.assign(v=pd.array([None, *(values * 60)[1:]], dtype=dtype))
    second = np.arange(1, 120) % 2
    dataset = dataset_from_formula("y ~ C(v)", data)
    assert dataset.sample.missing == {"v": 1}
    assert_array_equal(dataset.matrix[:, 1], second)
    assert_array_equal(dataset_from_formula("v ~ x", data).codes, second)
    assert dataset.encoder.encode(data.head(2)).complete.tolist() == [False, True]
    assert_array_equal(dataset.encoder.encode(data.iloc[[1]]).matrix, [[1, 1]])


PLAIN = DATA.reset_index(drop=True)
SERIES = {"y": PLAIN["y"], "x": PLAIN["x"]}
ARRAYS = {name: column.to_numpy() for name, column in SERIES.items()}
WEIGHTS, REVERSED = PLAIN["z"], PLAIN["z"][::-1]


@pytest.mark.parametrize(
    "pair",
    [
        lambda last: dataset_from_formula("y ~ x", SERIES, freq_weights=last),
        lambda last: dataset_from_formula("y ~ x", SERIES).column(last, "groups"),
        lambda last: dataset_from_formula("y ~ x + v", SERIES, context={"v": last}),
        lambda last: dataset_from_formula("y ~ x + v", {**SERIES, "y": ARRAYS["y"], "v": last}),
        lambda last: dataset_from_formula("y ~ x", ARRAYS, freq_weights=WEIGHTS, sampling_weights=last),
        lambda last: dataset_from_formula("y ~ v", ARRAYS, context={"v": WEIGHTS}, freq_weights=last),
        lambda last: dataset_from_formula("y ~ x", ARRAYS, freq_weights=WEIGHTS).column(last, "groups"),
        lambda last: dataset_from_arrays(*ARRAYS.values(), freq_weights=WEIGHTS, sampling_weights=last),
        lambda last: dataset_from_arrays(*ARRAYS.values(), freq_weights=WEIGHTS).column(last, "groups"),
    ],
)
def test_series_in_different_orders_are_never_paired_by_position(pair):
    pair(WEIGHTS)
    pair(REVERSED.to_numpy())
    with pytest.raises(DataError, match="different indexes"):
        pair(REVERSED)


def test_the_series_of_a_dict_are_aligned():
    dataset = dataset_from_formula("y ~ x", {**SERIES, "w": REVERSED}, freq_weights="w")
    assert_array_equal(dataset.sample.freq_weights, WEIGHTS)


def test_zero_is_one_level_without_a_sign():
    data = DATA.assign(v=[-0.0, 0.0, 0.5] * 40)
    assert dataset_from_formula("y ~ 0 + C(v)", data).encoder.names == ("C(v)[0.0]", "C(v)[0.5]")
