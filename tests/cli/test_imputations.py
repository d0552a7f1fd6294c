"""``fit --imputations``, on files as mice and Stata stack them."""

import numpy as np
import pandas as pd
import pytest

import covastats as cs
from support.commands import refusal, run
from support.imputed import completed, fits_of

SETS = [rows.drop(columns="school") for rows in completed(3)]
ORIGINAL = SETS[0].assign(x=SETS[0]["x"].where(SETS[0].index >= 100))
FIT = 'fit stack.csv "y ~ ." --tree "((a,b),(c,d))" --imputations .imp'


def stack(sets, names=(".imp", ".id"), start=0):
    return pd.concat(dict(enumerate(sets, start)), names=list(names)).reset_index()


@pytest.mark.parametrize(
    ("sets", "start"), [([ORIGINAL, *SETS], 0), (SETS, 1), (SETS, 0)], ids=["original", "from 1", "from 0"]
)
def test_the_completed_sets_are_pooled_and_saved(sets, start):
    stack(sets, start=start).to_csv("stack.csv", index=False)
    outcome = run(f"{FIT} --anova --effects --table table.csv --save pooled.json")
    assert ("incomplete original" in outcome.err) == (len(sets) == 4)
    assert "D1" in outcome.out
    assert "Pooled over 3 imputations" in outcome.out
    pooled, columns = cs.pool(fits_of(SETS)), ["estimate", "std_err", "df", "fmi"]
    np.testing.assert_allclose(pd.read_csv("table.csv")[columns], pooled.tidy()[columns], rtol=1e-6)
    SETS[0].to_csv("new.csv", index=False)
    predicted = run("predict pooled.json new.csv --errors").table
    np.testing.assert_allclose(predicted["a_std_err"], pooled.get_prediction(SETS[0]).se["a"], rtol=1e-6)


def test_statas_flong_is_read():
    flong = stack([ORIGINAL, *SETS], ("_mi_m", "_mi_id"))
    flong.assign(_mi_miss=flong["x"].isna().where(flong["_mi_m"] == 0).astype(float)).to_stata(
        "flong.dta", write_index=False
    )
    run('fit flong.dta "y ~ ." --model softmax --imputations _mi_m --save pooled.json')
    np.testing.assert_allclose(
        cs.load("pooled.json").bse, cs.pool(fits_of(SETS, kind=cs.Softmax)).bse, rtol=1e-6
    )


@pytest.mark.parametrize(
    ("sets", "more", "message"),
    [
        ([ORIGINAL, SETS[0][:100], SETS[1][:100]], "", "0 has 400, 1 has 100"),
        (SETS[:1], "", "two or more"),
        (SETS, "--tree search", "Choose one first"),
        (SETS, "--l2 1", "--l2 shrinks"),
        (SETS, "--model lcova", "--model lcova shrinks"),
        (SETS, "--imputations m", "no column 'm'"),
        ([SETS[0], SETS[1].assign(u=SETS[1]["u"].shift())], "", "Imputations 0 and 1 cannot be pooled"),
    ],
)
def test_what_cannot_be_pooled_is_refused(sets, more, message):
    stack(sets).to_csv("stack.csv", index=False)
    assert message in refusal(f"{FIT} {more}")


def test_every_row_needs_its_number():
    stack(SETS).replace({".imp": {2: np.nan}}).to_csv("stack.csv", index=False)
    assert "missing in 400 rows" in refusal(FIT)
