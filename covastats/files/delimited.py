"""CSV, TSV and their kin. pandas decodes and parses them, as their first lines say that it should."""

import re
import warnings
from collections.abc import Callable, Collection
from dataclasses import replace
from functools import partial
from io import BytesIO
from itertools import dropwhile, filterfalse, islice, pairwise
from pathlib import Path
from typing import Any
from zipfile import ZipFile

import chardet
import clevercsv
import pandas as pd
import pyarrow as pa
from pandas.io.common import get_handle

from covastats.errors import DataError, listing
from covastats.files.cells import NO_NUMBER, clean, likeness, marks_that_fit
from covastats.files.page import COMMENT, HEAD_ROWS, Head, Header, header_row, matching
from covastats.files.request import Grid, Request

# A table has too few words to tell code pages apart: given them all, chardet takes "Québec" for Chinese.
_ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")
_BLOCK_BYTES = 2**16
_SAMPLE_LINES = 1000
_SPARE_FIELDS = 10
_DELIMITERS = ",;\t|"
# A quoted value. A mark that follows a letter or digit, as for inches, opens none.
_QUOTED = re.compile(r'"(?<!\w")[^"]*"')
# R's write.table quotes each name, and puts spaces between them.
_R_HEADER = re.compile(r'"[^"\n]*"( "[^"\n]*")+\n')
# What the parser is given where a file has no delimiter, or no decimal mark that can be trusted.
_NO_DELIMITER, _NO_MARK = "\x1f", "\x1e"
# The parser is slower with ``str``. With "category" it turns 01 into 1, and a rare level makes it start afresh.
_TEXT = pd.ArrowDtype(pa.large_string())
Source = Callable[[], Path | BytesIO]
Parse = Callable[..., pd.DataFrame]


def read(path: Path, request: Request) -> Grid:
    """The table in a text file, which may be compressed."""
    source = _source(path)
    encoding = request.encoding or _encoding(source, request)
    sample = _text(source, encoding, _SAMPLE_LINES)
    # Left to itself, the parser skips too much after a carriage return.
    line_end = "\r" if "\r" in sample and "\n" not in _QUOTED.sub("", sample) else None
    sample = sample.replace("\r\n", "\n").replace("\r", "\n")
    delimiter = request.delimiter or _delimiter(sample, request)
    widths = _widths(sample, delimiter)

    def parse(spare: int = 0, **options: Any) -> pd.DataFrame:
        return pd.read_csv(
            source(),
            sep=delimiter,
            lineterminator=line_end,
            encoding=encoding,
            names=range(max(widths) + spare),
            keep_default_na=False,
            skip_blank_lines=False,
            skipinitialspace=f"{delimiter} " in sample,
            **options,
        )

    head = _as_text(parse, range(1, HEAD_ROWS + 1))
    row = header_row(head, request)
    if _has_row_names(head, row, widths, sample):
        head[row] = ["", *head[row][:-1]]
    elif delimiter == "\t" and _has_row_names(head, row, widths, sample, may_be_words=True):
        request.notify("The header is one field short, so each row's first is taken for its name, as in R.")
        head[row] = ["", *head[row][:-1]]
    header = Header.at(row, head, request, None if delimiter == ";" else ".")
    body = partial(_body, parse, head, request)
    try:
        cells = body(header, request.skip_rows)
    except pd.errors.ParserError:
        # A later row is wider than the first ones. Given room, it is judged like those.
        body = partial(body, spare=_SPARE_FIELDS)
        cells = body(header, request.skip_rows)
    _check_quotes(cells, partial(_text, source, encoding), request)
    _check_widths(cells, header, widths, request)
    if all(dtype.kind in "if" for dtype in cells.dtypes) and cells[0].hasnans:
        # Among numbers, a row that says NA throughout has been parsed as if it were blank.
        empty = _as_text(parse, set(cells.index[cells.isna().all(axis="columns")]))
        request = replace(request, keep_rows=request.keep_rows | {n for n, row in empty.items() if any(row)})
    data = header.data(cells, request)
    _check_short_rows(data, header, widths, lambda: _widths(_text(source, encoding), delimiter), request)
    wanted = header.positions.values()
    rounded = [at for at in wanted if data[at].dtype.kind == "f" and _has_long_integers(head, at)]
    is_mark_in_doubt = not request.decimal and _contradicts_mark(data, header, request)
    if is_mark_in_doubt:
        header = replace(header, mark=None)
    if rounded or is_mark_in_doubt or any(data[at].dtype.kind == "O" for at in wanted):
        # Text stood among numbers. It may have gone with a row of notes; if not, the whole column must be text.
        skipped = {*request.skip_rows, *cells.index.difference(data.index)}
        data = body(header, skipped, as_text=rounded, low_memory=False)
    return header.grid(data)


def _source(path: Path) -> Source:
    """What pandas is to open. It unpacks the other kinds of file, but not a zip with the extras that macOS adds."""
    if path.suffix.lower() != ".zip":
        return lambda: path
    with ZipFile(path) as archive:
        names = [name for name in archive.namelist() if not re.search(r"^__MACOSX/|(/|\.DS_Store)$", name)]
        if len(names) != 1:
            raise DataError(f"The archive must hold one file, but holds {listing(names) or 'none'}.")
        return partial(BytesIO, archive.read(names[0]))


def _encoding(source: Source, request: Request) -> str:
    """As the file's start shows it, together with the first block that is not plain ASCII."""
    with get_handle(source(), "rb", compression="infer", is_text=False) as file:
        blocks = iter(partial(file.handle.read, _BLOCK_BYTES), b"")
        sample = next(blocks, b"")
        if sample.isascii():
            sample += next(filterfalse(bytes.isascii, blocks), b"")
        sample += file.handle.readline()
    encoding = chardet.detect(sample, max_bytes=len(sample) + 1, include_encodings=_ENCODINGS)["encoding"]
    way_out = f"Save it as UTF-8, or name its encoding, as in {request.spell('encoding', 'cp1251')}."
    if encoding is None:
        raise DataError(f"The file is not text, and its suffix is that of no other format. {way_out}")
    if not encoding.lower().startswith(("ascii", "utf")):
        request.notify(f"The file is not Unicode and was read as {encoding}. Do labels look wrong? {way_out}")
    return encoding.replace("ascii", "utf-8")  # which pandas parses on several threads


def _text(source: Source, encoding: str, lines: int | None = None) -> str:
    with get_handle(source(), "r", encoding=encoding, compression="infer") as file:
        return "".join(islice(file.handle, lines))


def _widths(text: str, delimiter: str) -> list[int]:
    """The number of fields in each row."""
    lines = _QUOTED.sub("", text).replace("\r\n", "\n").replace("\r", "\n").removesuffix("\n").split("\n")
    return [1 + line.count(delimiter) for line in lines]


def _delimiter(sample: str, request: Request) -> str:
    """The delimiter that the lines suggest, unless another brings out more of the named columns."""
    wanted, lines = {likeness(clean(name)) for name in request.roles}, sample.split("\n")[:HEAD_ROWS]

    def found(delimiter: str) -> int:
        rows = (line.replace('"', "").split(delimiter) for line in lines)
        return max(len(wanted.intersection(likeness(clean(cell)) for cell in row)) for row in rows)

    likely = _likely_delimiter(sample)
    if not wanted or found(likely) == len(wanted):
        return likely
    return max([likely, *_DELIMITERS], key=found)


def _likely_delimiter(sample: str) -> str:
    if _R_HEADER.match(sample):
        return " "
    lines = list(filter(re.compile('[,;\t|"]').search, sample.split("\n")))
    telling = (list(dropwhile(lambda line: line.startswith(COMMENT), lines)) or lines)[:30]
    dialect = clevercsv.Detector().detect("\n".join(telling), delimiters=_DELIMITERS) if telling else None
    if (dialect and dialect.delimiter) in (",", "", None) and len(telling) > 1:
        # Cells often hold commas, but hardly the same number of these in the header and in every row.
        for other in ";\t":
            if len(counts := set(_widths("\n".join(telling), other))) == 1 and counts != {1}:
                return other
    return (dialect and dialect.delimiter) or _NO_DELIMITER


def _as_text(parse: Parse, rows: Collection[int]) -> Head:
    """The cleaned cells of some rows."""
    cells = parse(skiprows=lambda n: n + 1 not in rows, nrows=len(rows), dtype=object, na_filter=False)
    return {n: list(map(clean, row)) for n, row in zip(sorted(rows), cells.to_numpy(), strict=False)}


def _has_row_names(head: Head, row: int, widths: list[int], sample: str, may_be_words: bool = False) -> bool:
    """Whether R's ``write.table`` wrote the file: it starts each row, but not the header, with a name."""
    width = widths[row - 1]
    below = [cells for number, cells in head.items() if number > row and any(cells)]
    if {*widths[row:HEAD_ROWS]} - {1} != {width + 1} or not any(cells[width] for cells in below):
        return False
    names = [cells[0] for cells in below]
    if may_be_words:
        return len(set(names)) == len(names) > 1 and all(names) and not any(map(marks_that_fit, names))
    is_quoted = sample.count('\n"') >= len(names) == len(set(names))
    return is_quoted or (len(names) > 2 and names == [str(count + 1) for count in range(len(names))])


def _has_long_integers(head: Head, at: int) -> bool:
    """Whether the column starts with whole numbers that have more digits than a float keeps."""
    return any(cells[at].isdecimal() and len(cells[at]) > 15 for cells in head.values())


def _contradicts_mark(data: pd.DataFrame, header: Header, request: Request) -> bool:
    """Whether a number below the first rows has another decimal mark than they suggest."""
    other = "," if header.mark == "." else "."
    for name, at in header.positions.items() if header.mark else ():
        if data[at].dtype.kind in "if" or not request.role(name).may_be_number:
            continue
        first = map(clean, data[at].iloc[:HEAD_ROWS])
        if all(cell.lower() in NO_NUMBER or marks_that_fit(cell) for cell in first):
            texts = (cell for cell in data[at].unique().tolist() if isinstance(cell, str) and other in cell)
            if any(marks_that_fit(text) == [other] for text in texts):
                return True
    return False


def _body(
    parse: Parse,
    head: Head,
    request: Request,
    header: Header,
    skipped: Collection[int],
    as_text: Collection[int] = (),
    **options: Any,
) -> pd.DataFrame:
    """The rows below the header. pandas reads a column as numbers if its first rows plainly are; else it is text."""
    plain = re.compile(rf"(?!0\d+$)[+-]?\d*{re.escape(header.mark or _NO_MARK)}?\d+([eE][+-]?\d+)?", re.ASCII)
    labels = {at for name, at in header.positions.items() if not request.role(name).may_be_number}
    below = [cells for number, cells in head.items() if number > header.row and number not in skipped]
    texts, absent = {}, {at: [""] for at in range(len(header.names) + _SPARE_FIELDS)}
    for at in range(len(header.names)):
        first = {cells[at] for cells in below}
        filled = {cell for cell in first if cell.lower() not in NO_NUMBER}
        if at not in labels and at not in as_text and filled and all(map(plain.fullmatch, filled)):
            absent[at] += ["NA", *first - filled]
        else:
            texts[at] = _TEXT
    # pandas is quickest in parts, and warns if their types disagree. ``read`` sees to that.
    warnings.filterwarnings("ignore", category=pd.errors.DtypeWarning, module=__name__)
    cells = parse(
        skiprows={*range(header.row), *(row - 1 for row in skipped)} if skipped else header.row,
        dtype=texts or None,  # even an empty dict costs a copy of each column
        na_values=absent,
        decimal=header.mark or _NO_MARK,
        **options,
    )
    rows = pd.RangeIndex(len(cells) + len(skipped)) + header.row + 1
    return cells.set_axis(rows.difference(list(skipped))[: len(cells)])


def _check_quotes(cells: pd.DataFrame, whole_text: Callable[[], str], request: Request) -> None:
    """Refuse a stray quotation mark, which has swallowed the rows up to the next one."""
    columns = (column for _, column in cells.items() if _may_span_lines(column))
    spanning = sorted(pair for column in columns for pair in matching(column, r"[\r\n]").items())
    if not spanning:
        return
    text, start = whole_text(), 0
    for row, cell in spanning:
        if (start := text.find('"' + cell.replace('"', '""') + '"', start)) < 0:
            raise DataError(f"Row {row} opens a quotation mark that is not closed. Close or remove it.")
    request.notify(f"A quoted value runs over several lines in row {listing(dict(spanning))}.")


def _may_span_lines(column: pd.Series) -> bool:
    """Arrow keeps a column's texts end to end, where a search takes a fiftieth of the time of one by cell."""
    if column.dtype != _TEXT:
        return column.dtype.kind == "O"
    parts = (bytes(chunk.buffers()[-1]) for chunk in pa.chunked_array(pa.array(column)).chunks)
    return any(b"\n" in part or b"\r" in part for part in parts)


def _check_widths(cells: pd.DataFrame, header: Header, widths: list[int], request: Request) -> None:
    """Refuse a value beyond the header's last field."""
    width = max(at for at, name in enumerate(header.names) if name) + 1
    for at in cells.columns[max(width, widths[header.row - 1]) :]:
        for row in matching(cells[at].astype("string"), r"\S"):
            raise request.doubt(
                f"Row {row} has {at + 1} fields ({listing(map(clean, cells.loc[row, :at]))}), but the header has "
                f"{width}. A value that holds the delimiter needs quotation marks",
                skip_rows=([row], "to leave the row out"),
            )


def _check_short_rows(
    data: pd.DataFrame,
    header: Header,
    widths: list[int],
    all_widths: Callable[[], list[int]],
    request: Request,
) -> None:
    """Refuse short rows that are set apart below full ones, and note any others among the first rows."""
    width = max(at for at, name in enumerate(header.names) if name) + 1
    rows = data.index[-HEAD_ROWS:].tolist()
    gaps = [(above, row) for above, row in pairwise(rows) if {*range(above + 1, row)} - request.skip_rows]
    if gaps and data.loc[gaps[-1][1] :, width - 1].isna().all():
        above, start = gaps[-1]
        counts = dict(enumerate(all_widths(), 1))
        foot = [row for row in rows if row >= start and row not in request.keep_rows]
        if foot and all(counts.get(row, width) < width for row in foot) and counts[above] >= width:
            raise request.doubt(
                f"Row {foot[0]} ({listing(map(clean, data.loc[foot[0]].dropna()))}) is set apart below the "
                "table and has fewer fields than the header, so it looks like a note",
                skip_rows=(foot, "to leave it out"),
                keep_rows=(foot, "if it is data"),
            )
    # The sample may end within a quoted value, which cuts its last row short.
    whole = widths if len(data) and data.index[-1] <= len(widths) else widths[:-1]
    if short := [row for row, count in enumerate(whole, 1) if 1 < count < width and row in data.index]:
        request.notify(f"There are fewer fields than names in row {listing(short)}; the last count as empty.")
