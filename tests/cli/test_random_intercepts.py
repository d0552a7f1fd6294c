"""Random intercepts and sensitivity on the command line."""

import pandas as pd
import pytest
from numpy.testing import assert_allclose

import covastats as cs
from support.commands import refusal, run
from support.mixed import grouped

FORMULA = "y ~ x + (1 | g)"
ROWS = grouped(30, 6).assign(g=lambda d: d["g"].map("{:03}".format))


@pytest.fixture(autouse=True)
def rows(data):
    ROWS.to_csv("rows.csv", index=False)


def test_a_fit_is_saved_and_predicts_within_groups():
    expected = cs.COVA.from_formula(FORMULA, ROWS, random="shared").fit(quadrature=5)
    printed = run(
        f'fit rows.csv "{FORMULA}" --random shared --quadrature 5 --save m.json --random-effects-table u.csv'
    )
    assert f"{expected.variance_components['sd'][0]:.4f}" in printed.out and "with 5 points" in printed.out
    modes = pd.read_csv("u.csv", dtype={"group": str})
    assert modes["group"].tolist() == expected.random_effects["group"].tolist()
    assert_allclose(modes["estimate"], expected.random_effects["estimate"])
    for flag, effects, word in (("", "average", "averaged"), ("--effects group", "group", "conditional")):
        table = run(f"predict m.json rows.csv {flag}").table
        assert_allclose(table[["a", "b", "c"]], expected.predict(ROWS, effects=effects))
        assert set(table["intercepts"]) == {word}
    assert "rows of the fit" in refusal("predict m.json rows.csv --effects group --errors")


def test_compare_holds_the_groups_out_and_leaves_ova_out():
    printed = run(f'compare rows.csv "{FORMULA}" "y ~ x" --cv 2 --random shared').out
    assert "30 clusters" in printed and "softmax" in printed and "\nova" not in printed


def test_sensitivity_is_printed_and_written():
    printed = run(
        'fit rows.csv "y ~ x" --sensitivity x --sensitivity-sd 0,2 --sensitivity-corr 0.2 --sensitivity-table s.csv'
    )
    expected = cs.sensitivity(cs.COVA.from_formula("y ~ x", ROWS).fit(), "x", sd=[0, 2], corr=0.2)
    assert repr(expected) in printed.out
    assert_allclose(pd.read_csv("s.csv")["estimate"], expected.summary_frame()["estimate"])


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ('fit rows.csv "y ~ x" --random shared', "--random needs random intercepts"),
        ('fit rows.csv "y ~ x" --quadrature 3', "--quadrature needs"),
        ('fit rows.csv "y ~ x" --random-effects-table u.csv', "--random-effects-table needs"),
        ('fit rows.csv "y ~ x" --sensitivity-sd 1', "--sensitivity COLUMN"),
        ('fit rows.csv "y ~ x + (x | g)"', "Random slopes"),
        (f'fit rows.csv "{FORMULA}" --model lcova', "LCOVA takes no random intercepts"),
        (f'fit rows.csv "{FORMULA}" --groups f', "does not go with random intercepts"),
    ],
)
def test_what_does_not_combine_is_refused(command, cause):
    assert cause in refusal(command)
