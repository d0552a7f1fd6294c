"""Clusters, levels and labels do not depend on the types that each partition happens to give them."""

from decimal import Decimal

import dask
import dask.array as da
import numpy as np
import pandas as pd
import pytest

import covastats as cs
from covastats.distributed.clusters import cluster_keys
from covastats.errors import DataError
from support.fits import assert_same_fit, assert_same_table
from support.partitions import from_pieces

RNG = np.random.default_rng(0)
FRAME = pd.DataFrame({"y": RNG.choice(list("pqr"), 120), "x": RNG.normal(size=120)})
CODE = pd.Series(RNG.integers(4, size=120))
TEXT, DAY, SPAN = (
    CODE.map(dict(enumerate("abcd"))),
    pd.to_datetime(CODE, unit="D"),
    pd.to_timedelta(CODE, "D"),
)
UTC = DAY.dt.tz_localize("UTC")
HUGE = CODE.astype(np.uint64) * 2**62

SAME_VALUES = {
    "numbers": [
        CODE,
        CODE * 1.0,
        (CODE * 1.0).where(CODE > 0, -0.0),
        CODE.map(Decimal),
        CODE.astype("UInt8"),
    ],
    "huge": [HUGE, HUGE * 1.0, HUGE.astype(object)],
    "halves": [CODE / 2, (CODE / 2).astype(np.float32), CODE.map(Decimal) / 2],
    "booleans": [CODE > 1, (CODE > 1) * 1.0, (CODE > 1).astype(object)],
    "text": [TEXT, TEXT.astype(object), TEXT.astype("string[pyarrow]")],
    "times": [DAY.dt.as_unit("s"), DAY.dt.as_unit("ns"), DAY.dt.date, UTC, UTC.dt.tz_convert("Asia/Tokyo")],
    "durations": [SPAN.dt.as_unit("s"), SPAN.dt.as_unit("ns"), SPAN.astype("duration[ms][pyarrow]")],
}
PAIRS = {
    "category and text": (TEXT.astype("category"), TEXT),
    "text and category": (TEXT, TEXT.astype("category")),
    "ordered and not": (TEXT.astype("category").cat.as_ordered(), TEXT.astype("category")),
    "category and float": (CODE.astype("category"), CODE * 1.0),
    "units": (DAY.dt.as_unit("s"), DAY.dt.as_unit("ns")),
    "zones": (UTC, UTC.dt.tz_convert("Asia/Tokyo")),
}


def halves(first, second):
    with dask.config.set({"dataframe.convert-string": False}):
        return from_pieces([FRAME.assign(v=first)[:60], FRAME.assign(v=second)[60:]])


@pytest.mark.parametrize("kind", SAME_VALUES)
def test_equal_ids_have_equal_keys(kind):
    forms = SAME_VALUES[kind]
    keys = cluster_keys(forms[0])
    np.testing.assert_array_equal(pd.factorize(keys)[0], pd.factorize(forms[0])[0])
    for form in forms:
        np.testing.assert_array_equal(cluster_keys(form), keys)
        np.testing.assert_array_equal(cluster_keys(form.astype("category")), keys)


def test_an_id_keeps_its_key_among_ids_of_other_kinds():
    ids = [7, "7", 0.5, pd.Timestamp(7), pd.Timedelta(7), 10**30, -1]
    keys = cluster_keys(ids)
    assert keys.tolist() == [cluster_keys([item])[0] for item in ids]
    assert len(set(keys)) == len(ids)


@pytest.mark.parametrize("pair", PAIRS)
def test_partitions_of_different_types(pair):
    lazy, frame = halves(*PAIRS[pair]), FRAME.assign(v=PAIRS[pair][0])
    assert_same_fit(*(cs.COVA.from_formula("y ~ x", rows).fit(groups="v") for rows in (lazy, frame)))
    for formula in ("y ~ C(v)", "v ~ x"):
        ours, theirs = (cs.COVA.from_formula(formula, rows).fit() for rows in (lazy, frame))
        np.testing.assert_allclose(ours.params, theirs.params, atol=1e-10)
    q = pd.DataFrame({"p": 0.2, "q": 0.3, "r": 0.5}, FRAME.index)
    assert_same_table(*(cs.audit(rows["y"], q, groups=rows["v"]).stages for rows in (lazy, frame)))


def test_partitions_that_rank_categories_differently():
    first, second = (
        TEXT.astype(pd.CategoricalDtype(list(order), ordered=True)) for order in ("abcd", "dcba")
    )
    with pytest.raises(DataError, match="disagree on the order of the categories of 'v'"):
        cs.COVA.from_formula("v ~ x", halves(first, second))


def test_series_in_different_orders_are_refused():
    weights, lazy = CODE + 1.0, halves(CODE, CODE)
    with pytest.raises(DataError, match="different indexes"):
        cs.COVA.from_formula("y ~ x", lazy, freq_weights=weights[::-1])
    model = cs.COVA(FRAME["y"].to_numpy(), da.ones((120, 1), chunks=50), freq_weights=weights)
    with pytest.raises(DataError, match="different indexes"):
        model.fit(groups=CODE[::-1])
