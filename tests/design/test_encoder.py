"""An encoder gives new rows the columns of the fit, and knows what each column means."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from covastats.design.dataset import dataset_from_formula
from covastats.errors import DataError
from support.data import build, every_type

DATA = every_type()
ENCODER = dataset_from_formula("y ~ x + g + C(k) + flag + rank", DATA).encoder


def test_new_columns_are_matched_by_name_and_levels_by_value():
    new = DATA.iloc[:, ::-1].astype({"k": float, "flag": int, "g": "category", "x": "Float64"})
    new["rank"] = new["rank"].cat.reorder_categories(["mid", "high", "low"])
    assert_array_equal(ENCODER.encode(new).matrix, ENCODER.encode(DATA).matrix)
    assert_array_equal(ENCODER.encode(new.head(1)).matrix, ENCODER.encode(DATA).matrix[:1])


@pytest.mark.parametrize("column", ["x", "g", "k", "rank"])
def test_an_incomplete_new_row_keeps_its_place(column):
    new = DATA.head(3).copy()
    new.loc[101, column] = None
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


def test_the_callers_names_are_kept_as_they_were():
    cuts = [0.0]
    context = {"cuts": cuts, "double": lambda values: 2 * values, "unrelated": 1}
    encoder = build("0 + double(x) + np.digitize(x, cuts)", context=context).encoder
    cuts[0] = 100.0
    assert_array_equal(encoder.encode({"x": [-1, 3]}).matrix, [[-2, 0], [6, 1]])
    assert set(encoder.context) == {"cuts", "double"}


def test_terms_and_variables_know_their_columns():
    encoder = build("z + x + C(g, Treatment('b')) + x:h").encoder
    assert [term.columns for term in encoder.terms.values()] == [(1,), (2,), (3, 4), (5,)]
    assert {
        name: (item.levels, item.columns, item.own_column) for name, item in encoder.variables.items()
    } == {
        "z": (None, (1,), 1),
        "x": (None, (2, 5), None),
        "g": (("b", "a", "c"), (3, 4), None),
        "h": (("p", "q"), (5,), None),
    }
