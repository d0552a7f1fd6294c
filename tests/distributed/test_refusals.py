"""Bad input is named, and what cannot run on partitions is refused without collecting them."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest

import covastats as cs
from covastats.errors import CovastatsError, DataError, TooLargeError
from covastats.results.results import fitted_of
from support.data import simulate
from support.partitions import forbid_computing, partitioned, patchy

FRAME = patchy(600)
OUTSIDE = da.ones(len(FRAME))  # A formula below names it.


@pytest.mark.parametrize(
    ("formula", "change", "message"),
    [
        ("y ~ year", {"year": np.inf}, r"In partition 6: Column 'year' is infinite \(inf\) in row 650"),
        ("y ~ x", {"weight": -1.0}, r"In partition 6: Column 'weight' .* is negative \(-1\) in row 650"),
        ("y ~ np.log(year)", {"year": -1.0}, r"In partition 6: The term np.log\(year\) .* in row 650"),
        ("y ~ yaer", {}, "no column 'yaer'. Did you mean 'year'"),
        ("y ~ bs(x, df=5)", {}, r"bs\(x, df=5\) learns from all the rows.*knots="),
        ("y ~ cr(x, df=4)", {}, "learns from all the rows"),
        ("y ~ C(scale(x) > 0)", {}, "learns from all the rows"),
        ("y ~ I(x - x.mean())", {}, "from that row alone"),
        ("I(size > 0) ~ x", {}, "only one class"),
    ],
)
def test_faults_are_named(formula, change, message):
    frame = FRAME.copy()
    for column, value in change.items():
        frame.loc[650, column] = value
    with pytest.raises(DataError, match=message):
        cs.COVA.from_formula(formula, partitioned(frame), sampling_weights="weight")


def test_no_rows_and_one_cluster():
    with pytest.raises(DataError, match="No rows are left to fit: 'year' is missing in 600"):
        cs.COVA.from_formula("y ~ year", partitioned(FRAME.assign(year=np.nan)))
    with pytest.raises(DataError, match="two or more clusters, but 'family' has 1"):
        cs.COVA.from_formula("y ~ x", partitioned(FRAME.assign(family=1))).fit(groups="family")


@pytest.mark.parametrize("formula", ["serial ~ x", "y ~ C(serial)"])
def test_an_identifier_is_refused_before_its_values_are_collected(formula):
    frame = pd.DataFrame({"serial": np.arange(12_000), "x": 1.0, "y": np.arange(12_000) % 2})
    with pytest.raises(TooLargeError, match=r"has over .* identifier"):
        cs.COVA.from_formula(formula, partitioned(frame, [4_000, 8_000]))


def test_arguments_that_are_not_the_same_rows():
    y, x = simulate(100, 3, 3)
    with pytest.raises(DataError, match="exog has 100, endog has 99"):
        cs.COVA(y[1:], da.from_array(x, 30))
    with pytest.raises(DataError, match="different indexes"):
        cs.COVA(FRAME["y"].reset_index(drop=True), partitioned(FRAME[["year"]]))
    x[77, 2] = np.inf
    with pytest.raises(DataError, match=r"'exog\[:, 2\]' is infinite \(inf\) in row 77"):
        cs.COVA(y, da.from_array(x, 30))


@pytest.fixture(scope="module")
def fitted():
    return cs.COVA.from_formula("y ~ x", partitioned(FRAME)).fit()


@pytest.mark.parametrize(
    "request_",
    [
        lambda results, data: results.stages[0],
        lambda results, data: results.get_prediction(),
        lambda results, data: results.get_prediction(data),
        lambda results, data: cs.compare([results, fitted_of(results).model]),
        lambda results, data: cs.search_tree(fitted_of(results).model),
        lambda results, data: cs.stage_losses(data["y"], results.predict(data)),
        lambda results, data: cs.stage_losses(data["y"], results.predict(FRAME)),
        lambda results, data: cs.regret(results.predict(data), results.predict(data)),
        lambda results, data: cs.COVA.from_formula("y ~ x", FRAME, freq_weights=data["count"]),
        lambda results, data: cs.COVA.from_formula("y ~ I(x * OUTSIDE)", data),
    ],
)
def test_nothing_is_collected_unasked(fitted, request_):
    with forbid_computing(), pytest.raises(CovastatsError, match="in memory"):
        request_(fitted, partitioned(FRAME))
