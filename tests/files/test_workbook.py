"""Workbooks as people lay them out."""

import datetime

import pytest
from openpyxl import Workbook

import covastats as cs
from covastats.errors import DataError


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


def test_a_total_below_a_column_of_times(tmp_path):
    rows = [[y, x, datetime.datetime(2024, 1, x, 8)] for y, x in zip("abc", (1, 2, 4), strict=True)]
    path = workbook(tmp_path / "a.xlsx", data=[["y", "x", "seen"], *rows, ["Total", 7]])
    assert cs.read_table(path, ["x"], notify=[].append)["x"].tolist() == [1, 2, 4]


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


@pytest.mark.parametrize("cell", [datetime.date(2024, 1, 31), datetime.time(8), datetime.timedelta(hours=30)])
def test_dates_times_and_durations_are_no_factor_unless_asked(tmp_path, cell):
    path = workbook(tmp_path / "a.xlsx", data=[["shift"], [cell]])
    with pytest.raises(DataError, match="'shift' holds dates or times"):
        cs.read_table(path, ["shift"])
    assert cs.read_table(path, text=["shift"])["shift"].dtype == "category"


def test_a_workbook_that_cannot_be_opened_gets_advice(tmp_path):
    path = workbook(tmp_path / "a.xlsx", data=[["x"], [1]])
    path.write_bytes(path.read_bytes()[:-30])
    with pytest.raises(DataError, match=r"zip archive is irregular.*save it again"):
        cs.read_table(path)
