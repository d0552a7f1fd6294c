"""``cs.class_table`` against pandas, and against the rows that weights stand for."""

import numpy as np
import pandas as pd
import pytest

import covastats as cs
from covastats.errors import CovastatsError, NotAvailableError
from support.data import survey
from support.fits import fitted, quietly, without_rows
from support.imputed import completed, fits_of

FORMULA = "y ~ np.log(size) + C(n) + g + holed + only_a"


def described(data, medians="size", **options):
    return cs.class_table(quietly(cs.COVA.from_formula(FORMULA, data, **options)), medians=medians)


def statistic(table, variable, name):
    rows = table.data[table.data["variable"].str.startswith(variable)]
    return rows[name].to_numpy()


def test_the_complete_rows_as_pandas_describes_them():
    table, rows = described(survey()), survey().dropna(subset="holed")
    both = pd.concat([rows, rows.assign(y="total")])
    by_class = both.groupby("y")
    np.testing.assert_allclose(statistic(table, "holed", "mean"), by_class["holed"].mean())
    np.testing.assert_allclose(statistic(table, "holed", "sd"), by_class["holed"].std())
    np.testing.assert_allclose(statistic(table, "size", "median"), by_class["size"].median())
    np.testing.assert_allclose(statistic(table, "only_a", "percent"), 100 * by_class["only_a"].mean())
    for name in ("n", "g"):
        counts = pd.crosstab(both[name].to_numpy(), both["y"].to_numpy())
        np.testing.assert_array_equal(statistic(table, f"{name},", "n"), counts.to_numpy().ravel())
        shares = (100 * counts / counts.sum()).to_numpy().ravel()
        np.testing.assert_allclose(statistic(table, f"{name},", "percent"), shares)
    assert table.header == ("", *"abcde", "Total")
    assert table.rows[0][-1] == "467 (100.0)"


def test_frequency_weights_stand_for_repeated_rows():
    data = survey()
    repeated = data.loc[data.index.repeat(data["count"])]
    assert described(data, freq_weights="count").rows == described(repeated).rows


@pytest.mark.parametrize("counts", [None, "count"])
def test_sampling_weights_move_all_but_the_counts(counts):
    data = survey().dropna(subset="holed")
    table = described(data, sampling_weights="year", freq_weights=counts)
    weights = data["year"] * (data[counts] if counts else 1)
    plain = described(data, freq_weights=counts)
    np.testing.assert_array_equal(table.data["n"], plain.data["n"])
    assert statistic(table, "holed", "mean")[-1] == pytest.approx(np.average(data["holed"], weights=weights))
    assert statistic(table, "g,", "percent")[5] == pytest.approx(
        100 * np.average(data["g"] == "p", weights=weights)
    )


def test_row_percentages_and_a_large_offset():
    data = survey().assign(x=lambda own: own["x"] + 1e9)
    table = cs.class_table(cs.COVA.from_formula("y ~ x + g", data).fit(), percent="row")
    np.testing.assert_allclose(statistic(table, "g,", "percent").reshape(3, 6)[:, :5].sum(axis=1), 100)
    assert statistic(table, "x", "sd")[-1] == pytest.approx(data["x"].std())


def test_pooled_results_give_the_mean_over_the_sets():
    fits = fits_of(completed())
    expected = np.mean([cs.class_table(each).data[["mean", "percent"]] for each in fits], axis=0)
    np.testing.assert_allclose(cs.class_table(cs.pool(fits)).data[["mean", "percent"]], expected)


def test_partitions_give_the_same_table():
    dd = pytest.importorskip("dask.dataframe")
    data = survey()
    fits = [
        cs.COVA.from_formula("y ~ x + g", each).fit() for each in (data, dd.from_pandas(data, npartitions=2))
    ]
    assert cs.class_table(fits[0]).rows == cs.class_table(fits[1]).rows


@pytest.mark.parametrize("case", ["arrays", "sparse", "LCOVA, moved"])
def test_other_kinds_of_fit(case):
    results = fitted(case)
    assert cs.class_table(results).rows[0][-1] == f"{results.nobs} (100.0)"


def test_refusals():
    with pytest.raises(NotAvailableError, match="data=table"):
        cs.class_table(without_rows(fitted("chain")))
    with pytest.raises(CovastatsError, match="'g' is not one"):
        cs.class_table(fitted("chain"), medians="g")
