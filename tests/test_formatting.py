"""How a number is written for a reader."""

import numpy as np
import pandas as pd
import pytest

from covastats import formatting
from covastats.formatting import format_column, percent, with_error


def test_numbers_are_never_rounded_to_a_false_zero():
    cells = format_column(pd.Series([0.5, -0.25, 0.75, 2e-9, 0.0, -np.inf]))
    assert cells == ["0.500", "−0.250", "0.750", "2.00e−09", "0.000", "−∞"]
    assert with_error(1.23456, 0.0123) == "1.235 nats (standard error 0.012)"


def test_numbers_of_any_size_keep_three_digits():
    values = [sign * 1.23456 * 10.0**power for power in range(-15, 16) for sign in (1, -1)]
    cells = format_column(pd.Series(values))
    np.testing.assert_allclose(
        [float(c.replace("−", "-").replace(",", "")) for c in cells], values, rtol=4e-3
    )
    assert with_error(0.00123456, 0.05) == "0.00123 nats (standard error 0.050)"
    assert with_error(1.23456e-8, 4.56e-10) == "1.23e−08 nats (standard error 4.6e−10)"
    assert [percent(share) for share in (0.283, 0.000123456, 0)] == ["28.3%", "0.0123%", "0.0%"]


@pytest.mark.parametrize(
    ("write", "arguments", "text"),
    [
        (formatting.fixed, (-1234.5, 2), "−1,234.50"),
        (formatting.fixed, (0.00049, 4), "0.000490"),
        (formatting.fixed, (2.5e6, 4), "2,500,000"),
        (formatting.rounded, (-1e-17, 3), "0.000"),
        (formatting.count, (1204,), "1,204"),
        (formatting.count, (1, "class", "classes"), "1 class"),
        (formatting.count, (12.5, "row"), "12.50 rows"),
        (formatting.p_value, (3.21e-12,), "< 0.001"),
        (formatting.plain_p_value, (3.21e-12,), "3.2e-12"),
        (formatting.plain_p_value, (0.0456,), "0.046"),
        (formatting.odds_ratio, (1.000234,), "1.00023"),
        (formatting.from_to, (1996.0, 2004.0), "from 1996 to 2004"),
        (formatting.from_to, (100.012, 100.047), "from 100.012 to 100.047"),
    ],
)
def test_each_kind_of_number(write, arguments, text):
    assert write(*arguments) == text


def test_a_plain_table_is_ascii_that_reads_back_and_leaves_labels_alone():
    values = [-1234567.8, 1.23456e-9, -np.inf, np.nan, 0.5]
    frame = pd.DataFrame({"x": values, "pvalue": [3.2e-12, 0, 1, np.nan, 0.25]}, ["−a,∞", *"bcde"])
    _, *lines = formatting.plain_table(frame).splitlines()
    labels, *cells = zip(*map(str.split, lines), strict=True)
    assert list(labels) == list(frame.index)
    np.testing.assert_allclose([list(map(float, column)) for column in cells], frame.T, rtol=5e-4)
