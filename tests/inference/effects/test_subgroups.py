"""A subgroup's effects are those of its own rows, however the subgroups are named and wherever the rows are."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import covastats as cs
from covastats.errors import AliasingWarning, CovastatsError, CovastatsWarning
from support.data import simulate, survey
from support.fits import FORMULA, MODELS, assert_same_table, fitted, numbers, without_rows
from support.partitions import partitioned

pytestmark = pytest.mark.filterwarnings("error::covastats.errors.CovastatsWarning")


def assert_as_if_alone(results, data, by, **options):
    frame = results.get_margeff(by=by, **options).summary_frame()
    assert frame[f"by_{by}"].unique().tolist() == sorted(data[by].unique())
    for label, rows in data.groupby(by):
        own = frame[frame[f"by_{by}"] == label].drop(columns=f"by_{by}").reset_index(drop=True)
        assert_same_table(own, results.get_margeff(rows, **options).summary_frame())


@pytest.mark.parametrize("model", MODELS)
def test_each_subgroup_is_averaged_alone(model):
    assert_as_if_alone(fitted(model), survey(), "n")


@pytest.mark.parametrize(
    "options",
    [
        {"of": "stage"},
        {"of": "group", "comparison": "ratio"},
        {"at": "mean"},
        {"at": "typical"},
        {"at": {"x": ["mean", 1.0]}, "scores": range(5)},
        {"at": {"x": 0, "u": 0, "size": 1, "g": "p"}, "pairs": True},
    ],
    ids=str,
)
def test_with_the_other_options(options):
    assert_as_if_alone(fitted("clusters"), survey(), "g", **options)


def test_weights_and_the_pass_that_serves_many_columns():
    results = cs.COVA.from_formula("y ~ x + u + size + year", survey(), sampling_weights="count").fit()
    assert_as_if_alone(results, survey(), "g")


def test_curves():
    results, data = fitted("chain"), survey()
    curve = results.get_curve("x", [0, 1], by="n")
    assert_allclose(
        numbers(curve[curve["by_n"] == 2]), numbers(results.get_curve("x", [0, 1], data=data[data["n"] == 2]))
    )


def test_vectors_and_other_tables_give_the_same():
    results, data = fitted("chain"), survey()
    expected = numbers(results.get_margeff(variables="u", by="n"))
    for by in (data["n"], data["n"].to_numpy(), data["n"].tolist(), data["n"].astype(str).tolist(), ["n"]):
        assert_allclose(numbers(results.get_margeff(variables="u", by=by)), expected)
    for rows in (data, pl.from_pandas(data), pl.from_pandas(data).lazy(), partitioned(data)):
        assert_allclose(numbers(without_rows(results).get_margeff(rows, variables="u", by="n")), expected)


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
def test_arrays_take_a_column_or_a_vector(convert):
    y, x = simulate(300, 3, 3)
    x[:, 2] = x[:, 2] > 0
    results = cs.COVA(y, convert(x)).fit()
    by_name, by_vector = (results.get_margeff(by=by).summary_frame() for by in ("x2", x[:, 2]))
    assert by_name["by_x2"].tolist() == by_vector["by_group"].tolist() == [0, 0, 0, 1, 1, 1] * 2
    assert_allclose(numbers(by_name), numbers(by_vector))
    assert_allclose(numbers(by_name)[3:6], numbers(results.get_margeff(x[x[:, 2] == 1]))[:3])


def test_several_columns_keep_the_order_of_their_categories():
    data = survey().assign(band=pd.cut(survey()["u"], [-9, 0, 9, 99], labels=["under", "over", "none"]))
    results = cs.COVA.from_formula("y ~ x + u", data).fit()
    frame = results.get_margeff(variables="x", by=["band", "g"]).summary_frame()
    assert list(zip(frame["by_band"], frame["by_g"], strict=True))[::5] == [
        (b, g) for b in ("under", "over") for g in "pqr"
    ]
    last = data[(data["band"] == "over") & (data["g"] == "r")]
    assert_allclose(numbers(frame)[-5:], numbers(results.get_margeff(last, variables="x")))


@pytest.mark.parametrize("by", ["g", ["n", "g"]], ids=str)
def test_a_fit_in_partitions(by):
    data = survey().sort_values("n", ascending=False, ignore_index=True)
    lazy, eager = (
        cs.COVA.from_formula("y ~ x * g + holed", rows).fit() for rows in (partitioned(data), data)
    )
    ours, theirs = (each.get_margeff(variables="x", by=by, at="mean") for each in (lazy, eager))
    assert_same_table(ours.summary_frame(), theirs.summary_frame())
    assert_same_table(ours.contrast("g").summary_frame(), theirs.contrast("g").summary_frame())


def test_rows_without_a_subgroup_are_left_out_with_a_warning():
    data = survey().assign(m=survey()["n"].mask(survey().index < 7))
    results = cs.COVA.from_formula(FORMULA, data).fit()
    with pytest.warns(CovastatsWarning, match="leave out 7 rows with no value of 'm'"):
        found = results.get_margeff(by="m").summary_frame()
    assert_same_table(found, results.get_margeff(data[7:].astype({"m": int}), by="m").summary_frame())


def test_an_aliased_level_spoils_only_its_own_subgroup():
    data = survey()[(survey()["g"] != "r") | survey()["y"].isin(["a", "b", "c"])]
    with pytest.warns(CovastatsWarning):
        results = cs.COVA.from_formula("y ~ x + g", data).fit()
    with pytest.warns(AliasingWarning):
        effects = results.get_margeff(variables="x", by="g")
    assert effects.summary_frame()["estimate"].isna().tolist() == [False] * 13 + [True] * 2
    assert effects.contrast().summary_frame()["std_err"].isna().tolist() == [False] * 8 + [True] * 2
    assert effects.cov_params().isna().all().tolist() == [False] * 13 + [True] * 2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"by": "sizes"}, "no column 'sizes'. Did you mean 'size'"),
        ({"by": "x"}, "'x' has 500 distinct values, like a measurement"),
        ({"by": "tell"}, "'tell' has 500 distinct values"),
        ({"by": np.ones(7)}, "by has 7 values, but the data has 500 rows"),
        ({"by": np.full(500, np.nan)}, "No row has a value"),
        ({"by": ["g", "g"]}, "two columns named 'g'"),
        ({"by": 3}, "by takes a column's name"),
        ({"by": "n", "data": survey().assign(x=np.nan)}, "no row to average"),
    ],
)
def test_bad_subgroups(options, message):
    with pytest.raises(CovastatsError, match=message):
        fitted("chain").get_margeff(**options)
