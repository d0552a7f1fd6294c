"""The classes, row mask, weights and subsets of a formula's dataset, and the data that it refuses."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from covastats.design.dataset import dataset_from_formula
from covastats.errors import DataError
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


def test_zero_is_one_level_without_a_sign():
    data = DATA.assign(v=[-0.0, 0.0, 0.5] * 40)
    assert dataset_from_formula("y ~ 0 + C(v)", data).encoder.names == ("C(v)[0.0]", "C(v)[0.5]")
