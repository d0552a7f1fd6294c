"""Formats that are not text: workbooks, and Stata, SPSS, SAS and Parquet files, which store types and value labels."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd
from python_calamine import (
    CalamineWorkbook,
    CellError,
    MergedCellsNotSupported,
    SheetTypeEnum,
    SheetVisibleEnum,
)

from covastats.errors import DataError, import_extra, listing
from covastats.files.cells import clean
from covastats.files.grid import (
    HEAD_ROWS,
    Grid,
    Head,
    Request,
    Role,
    decimal_mark,
    find_header,
    locate_columns,
    note_title,
)

Rows = list[list[Any]]
# The row and column, counted from 0, of a first cell and of a last.
Range = tuple[tuple[int, int], tuple[int, int]]
ValueLabels = Mapping[str, Mapping[Any, str]]


def read_workbook(path: Path, request: Request) -> Grid:
    """The cells of the sheet asked for, or else of the one that holds the table."""
    with path.open("rb") as stream, CalamineWorkbook.from_filelike(stream) as book:
        sheets = {name: _rows(book, name) for name in _candidates(book, request)}
    sheet = _choose(sheets, request)
    rows = sheets[sheet]
    head = _head(rows)
    header_row = find_header(head, request)
    note_title(head, header_row, request)
    header = head[header_row]
    positions = locate_columns(header, request)
    cells = pd.DataFrame(
        rows[header_row:],
        index=range(header_row + 1, len(rows) + 1),
        columns=range(len(header)),
        dtype=object,
    )
    if cells[list(positions.values())].isna().any(axis=None):
        _fill_merged(cells, positions, _merged_ranges(path, sheet), request)
    mark = decimal_mark(head, header_row, positions, request, ".")
    return Grid(cells.infer_objects(), positions, mark, header=header, row_text=lambda n: _text(rows[n - 1]))


def _candidates(book: CalamineWorkbook, request: Request) -> list[str]:
    names = book.sheet_names
    if request.sheet is None:
        usable = (SheetTypeEnum.WorkSheet, SheetVisibleEnum.Visible)
        return [sheet.name for sheet in book.sheets_metadata if (sheet.typ, sheet.visible) == usable]
    by_key = {str(number): name for number, name in enumerate(names, 1)} | {name: name for name in names}
    if str(request.sheet) not in by_key:
        raise DataError(f"There is no sheet {request.sheet!r}. The sheets are {listing(names, 20)}.")
    return [by_key[str(request.sheet)]]


def _rows(book: CalamineWorkbook, name: str) -> Rows:
    sheet = book.get_sheet_by_name(name, load_merged_cells=False)
    rows = sheet.to_python(skip_empty_area=False, preserve_errors=True)
    return [[cell if type(cell) is float else _value(cell) for cell in row] for row in rows]


def _value(cell: Any) -> Any:
    if isinstance(cell, CellError):
        return cell.value
    if isinstance(cell, bool):
        return str(cell).upper()
    return None if isinstance(cell, str) and not cell.strip() else cell


def _text(row: list[Any]) -> list[str]:
    return ["" if cell is None else clean(cell) for cell in row]


def _head(rows: Rows) -> Head:
    return {number: _text(row) for number, row in enumerate(rows[:HEAD_ROWS], 1)}


def _choose(sheets: Mapping[str, Rows], request: Request) -> str:
    """The only sheet with the named columns. Failing that the largest, whose faults are then reported."""
    if not sheets:
        raise DataError("The workbook has no visible sheet of cells.")
    fitting = [name for name, rows in sheets.items() if request.roles and _has_columns(rows, request)]
    if len(fitting) > 1:
        raise DataError(
            f"Sheets {listing(fitting)} all have the columns needed. "
            f"Choose one, as in {request.spell('sheet', fitting[0])}."
        )
    chosen = max(fitting or sheets, key=lambda name: sum(map(len, sheets[name])))
    if sum(map(bool, sheets.values())) > 1:
        request.notify(f"Read sheet {chosen!r} of {listing(sheets)}.")
    return chosen


def _has_columns(rows: Rows, request: Request) -> bool:
    head = _head(rows)
    try:
        locate_columns(head[find_header(head, request)], request)
    except DataError:
        return False
    return True


def _merged_ranges(path: Path, sheet: str) -> list[Range]:
    """Loading them means reading the sheet again, so they are asked for only where cells are empty."""
    with path.open("rb") as stream, CalamineWorkbook.from_filelike(stream) as book:
        try:
            return book.get_sheet_by_name(sheet, load_merged_cells=True).merged_cell_ranges
        except MergedCellsNotSupported:
            return []


def _fill_merged(
    cells: pd.DataFrame, positions: Mapping[str, int], ranges: list[Range], request: Request
) -> None:
    """Give the value of a cell that is merged down a column to each of its rows that has a value of its own.

    The other rows belong to a record that is merely drawn tall, and must not repeat it.
    """
    names = {at: name for name, at in positions.items()}
    has_own = set(cells.index[cells[list(names)].notna().any(axis="columns")])
    last, filled = max(has_own, default=0), {}
    for (top, left), (bottom, right) in ranges:
        first = top + 1
        if left == right and left in names and first in has_own:
            for row in has_own.intersection(range(first + 1, min(bottom + 1, last) + 1)):
                cells.at[row, left] = cells.at[first, left]
                filled[left] = names[left]
    if filled:
        request.notify(
            f"A merged cell in column {listing(filled.values())} counts for each row that it spans."
        )


def read_stata(path: Path, request: Request) -> Grid:
    """A ``.dta`` file. pandas gives either codes or labels, so the labelled columns are read twice."""
    with pd.read_stata(path, convert_categoricals=False, iterator=True) as reader:
        codes = reader.read()
        all_labels = {clean(label) for labels in reader.value_labels().values() for label in labels.values()}
    positions = locate_columns(_names(codes.columns), request)
    # A column of numbers needs its labels only if one of them may mean no value.
    needs_all = not all_labels.isdisjoint(request.missing)
    wanted = [
        codes.columns[at]
        for name, at in positions.items()
        if needs_all or request.role(name) is not Role.NUMBER
    ]
    labels = {}
    if all_labels and wanted:
        for name, texts in pd.read_stata(path, columns=wanted).select_dtypes("category").items():
            firsts = codes[name].dropna().drop_duplicates().sort_values()
            pairs = zip(firsts.tolist(), texts[firsts.index], strict=True)
            labels[name] = {code: text for code, text in pairs if isinstance(text, str)}
    return _grid(codes, labels, request)


def read_spss(path: Path, request: Request) -> Grid:
    """A ``.sav``, ``.zsav`` or ``.por`` file. Values that it declares missing are missing."""
    pyreadstat = import_extra("pyreadstat", "spss", "Reading SPSS files")
    if path.suffix.lower() == ".por":
        return _from_readstat(pyreadstat.read_por(str(path)), request)
    return _from_readstat(pyreadstat.read_sav(str(path), encoding=request.encoding), request)


def read_sas(path: Path, request: Request) -> Grid:
    """A ``.xpt`` file, or a ``.sas7bdat`` file with the value labels of the catalogue beside it."""
    pyreadstat = import_extra("pyreadstat", "sas", "Reading SAS files")
    if path.suffix.lower() == ".xpt":
        return _from_readstat(pyreadstat.read_xport(str(path), encoding=request.encoding), request)
    frame, meta = pyreadstat.read_sas7bdat(str(path), encoding=request.encoding)
    catalogues = (path.with_suffix(".sas7bcat"), path.with_name("formats.sas7bcat"))
    if catalogue := next(filter(Path.is_file, catalogues), None):
        formats = pyreadstat.read_sas7bcat(str(catalogue), encoding=request.encoding)[1].value_labels
        meta.variable_value_labels = {
            name: formats[key] for name, key in meta.variable_to_label.items() if key in formats
        }
        request.notify(f"Took value labels from {catalogue.name}.")
    return _from_readstat((frame, meta), request)


def read_parquet(path: Path, request: Request) -> Grid:
    """A Parquet file, of which only the wanted columns are loaded. Categories keep their order."""
    parquet = import_extra("pyarrow.parquet", "parquet", "Reading Parquet files")
    with parquet.ParquetFile(path) as file:
        names = file.schema_arrow.names
        wanted = dict.fromkeys(names[at] for at in locate_columns(_names(names), request).values())
        frame = file.read(list(wanted)).to_pandas(ignore_metadata=True, integer_object_nulls=True)
    labels = {
        name: {level: clean(level) for level in column.cat.categories}
        for name, column in frame.select_dtypes("category").items()
    }
    return _grid(frame, labels, request)


def _from_readstat(result: tuple[pd.DataFrame, Any], request: Request) -> Grid:
    frame, meta = result
    labels = {
        name: dict(sorted(pairs.items(), key=lambda pair: (isinstance(pair[0], str), pair[0])))
        for name, pairs in meta.variable_value_labels.items()
    }
    return _grid(frame, labels, request)


def _names(columns: Sequence[Any]) -> list[str]:
    return [clean(name) for name in columns]


def _grid(frame: pd.DataFrame, labels: ValueLabels, request: Request) -> Grid:
    return Grid(
        frame.set_axis(range(1, len(frame) + 1)).set_axis(range(frame.shape[1]), axis="columns"),
        locate_columns(_names(frame.columns), request),
        request.decimal or ".",
        {at: labels[name] for at, name in enumerate(frame.columns) if name in labels},
    )
