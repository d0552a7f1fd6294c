"""Workbooks, and Stata, SPSS, SAS and Parquet files."""

import numpy as np
import pandas as pd
import pytest
from openpyxl import Workbook

import covastats as cs
from covastats.errors import DataError

CODES = pd.DataFrame({"y": [3, 1, 2, 1], "age": [30, 99, 41, 52], "x": [0.5, np.nan, 1.5, 2.0]})
LABELS = {"y": {1: "low", 2: "mid", 3: "high"}, "age": {99: "refused"}}


def workbook(path, merged=(), **sheets):
    book = Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
        for cells in merged:
            sheet.merge_cells(cells)
    book.save(path)
    return path


def test_workbook_with_a_cover_sheet_title_gap_and_total(tmp_path):
    rows = [["Survey"], [], ["y", "x"], [1, 1.234], [], ["10 ", "2,5"], [2, 3], ["Total", 6.734]]
    notes = []
    path = workbook(tmp_path / "a.xlsx", cover=[["Read me"]], data=rows)
    frame = cs.read_table(path, ["x"], labels=["y"], notify=notes.append)
    assert frame.to_dict("index") == {4: {"y": 1, "x": 1.234}, 6: {"y": 10, "x": 2.5}, 7: {"y": 2, "x": 3}}
    assert len(notes) == 4


def test_two_fitting_sheets_need_a_choice(tmp_path):
    path = workbook(tmp_path / "a.xlsx", old=[["x"], [1]], new=[["x"], [2]])
    with pytest.raises(DataError, match="sheet='old'"):
        cs.read_table(path, ["x"])
    assert [cs.read_table(path, ["x"], sheet=key)["x"].item() for key in ("new", 1)] == [2, 1]
    with pytest.raises(DataError, match="no sheet 'other'"):
        cs.read_table(path, sheet="other")


def test_an_error_cell_is_not_taken_for_an_empty_one(tmp_path):
    with pytest.raises(DataError, match="'#DIV/0!' in row 3"):
        cs.read_table(workbook(tmp_path / "a.xlsx", data=[["x"], [1], ["#DIV/0!"]]))


def test_a_merged_cell_counts_for_each_row_that_it_spans(tmp_path):
    rows = [
        ["Survey"],
        ["site", "x"],
        ["a", 1],
        [None, 2],
        ["b", 3],
        [None, None],
        [None, 4],
        ["Note: by hand"],
    ]
    merged = ["A1:B1", "A3:A4", "A5:A6", "B5:B6", "A8:B9"]
    notes = []
    frame = cs.read_table(
        workbook(tmp_path / "a.xlsx", merged, data=rows), ["site", "x"], notify=notes.append
    )
    assert frame["x"].to_dict() == {3: 1, 4: 2, 5: 3, 7: 4}
    assert frame["site"].dropna().to_dict() == {3: "a", 4: "a", 5: "b"}
    assert any("merged cell in column 'site'" in note for note in notes)


@pytest.fixture(params=["dta", "sav"])
def labelled(request, tmp_path):
    path = tmp_path / f"a.{request.param}"
    if request.param == "dta":
        CODES.to_stata(path, write_index=False, value_labels=LABELS)
    else:
        pytest.importorskip("pyreadstat").write_sav(CODES, str(path), variable_value_labels=LABELS)
    return path


def test_value_labels_keep_their_order(labelled):
    frame = cs.read_table(labelled, ["x"], labels=["y"])
    assert list(frame["y"].cat.categories) == ["low", "mid", "high"]
    assert frame["y"].to_dict() == {1: "high", 2: "low", 3: "mid", 4: "low"}


def test_a_code_for_no_answer_is_an_amount_only_if_the_user_says_so(labelled):
    with pytest.raises(DataError, match=r"'refused' in row 2.*missing=\['refused'\].*numbers=\['age'\]"):
        cs.read_table(labelled, ["age"])
    assert cs.read_table(labelled, notify=[].append)["age"].tolist() == ["30", "refused", "41", "52"]
    assert cs.read_table(labelled, numbers=["age"])["age"].tolist() == [30, 99, 41, 52]
    settled = cs.read_table(labelled, numbers=["age"], missing=["refused"])
    np.testing.assert_equal(settled["age"].to_numpy(), [30, np.nan, 41, 52])


@pytest.mark.parametrize(
    ("values", "codes", "is_scale"),
    [
        ([1, 2, 3, 4, 5], [1, 3, 5], True),
        ([-2, -1, 0, 1, 2], [-2, 2], True),
        ([0, 500, 510, 520], [0], True),
        ([86, 87, 88, 89], [89], True),
        ([1, 2, 3, 4, 5, 6], [1, 5, 6], False),
        ([-1, 0, 1, 2], [-1], False),
        ([95, 96, 97, 98], [98], False),
    ],
)
def test_the_labelled_ends_of_a_scale_are_numbers(values, codes, is_scale, tmp_path):
    labels = {"x": {code: f"code {code}" for code in codes}}
    pd.DataFrame({"x": values}).to_stata(tmp_path / "a.dta", write_index=False, value_labels=labels)
    assert (cs.read_table(tmp_path / "a.dta", notify=[].append)["x"].tolist() == values) == is_scale


def test_labelled_columns_as_codes_missing_values_or_known_levels(labelled):
    frame = cs.read_table(labelled, ["age"], numbers=["y"], missing=["refused"])
    np.testing.assert_equal(frame.to_numpy().T, [[3, 1, 2, 1], [30, np.nan, 41, 52]])
    assert cs.read_table(labelled, levels={"y": ["high", "low", "mid"]})["y"].cat.codes.tolist() == [
        0,
        1,
        2,
        1,
    ]


def test_sas_transport(tmp_path):
    pytest.importorskip("pyreadstat").write_xport(CODES, str(tmp_path / "a.xpt"))
    np.testing.assert_equal(cs.read_table(tmp_path / "a.xpt").to_numpy(), CODES.to_numpy())


def test_parquet_keeps_category_order_and_long_ids(tmp_path):
    pytest.importorskip("pyarrow")
    y = pd.Categorical(["high", "low", None], ["low", "mid", "high"])
    ids = pd.array([2**60 + 1, None, 3], dtype="Int64")
    pd.DataFrame({"y": y, "id": ids, "k": ids % 2}).to_parquet(tmp_path / "a.parquet")
    frame = cs.read_table(tmp_path / "a.parquet", ["k"], labels=["y"], copy=["id"])
    assert list(frame["y"].cat.categories) == ["low", "high"]
    assert frame["id"].tolist() == [str(2**60 + 1), "", "3"]
    np.testing.assert_equal(frame["k"].to_numpy(), [1, np.nan, 1])


@pytest.mark.parametrize("suffix", ["xlsx", "dta", "sav", "sas7bdat", "parquet"])
def test_a_damaged_file_gives_our_error(tmp_path, suffix):
    (tmp_path / f"a.{suffix}").write_text("y,x\na,1\n")
    with pytest.raises(DataError):
        cs.read_table(tmp_path / f"a.{suffix}")
