"""CSV, TSV and their kin. pandas decodes and parses them, as their first lines say that it should."""

import re
import warnings
from collections.abc import Callable, Collection
from dataclasses import replace
from functools import partial
from itertools import filterfalse, islice
from operator import itemgetter
from pathlib import Path
from typing import Any

import chardet
import clevercsv
import pandas as pd
from pandas.io.common import get_handle

from covastats.errors import DataError, listing
from covastats.files.cells import NO_NUMBER, clean
from covastats.files.page import HEAD_ROWS, Head, Header, header_row, matching
from covastats.files.request import Grid, Request, Role

# A table has too few words to tell code pages apart: given them all, chardet takes "Québec" for Chinese.
_ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")
_BLOCK_BYTES = 2**16
_SAMPLE_LINES = 1000
_SPARE_FIELDS = 10
_WORD = re.compile(r"(?!true|false|inf)[^\W\d]", re.IGNORECASE)
# A quoted value. A mark that follows a letter or digit, as for inches, opens none.
_QUOTED = re.compile(r'"(?<!\w")[^"]*"')
# R's write.table quotes each name, and puts spaces between them.
_R_HEADER = re.compile(r'"[^"\n]*"( "[^"\n]*")+\n')
_CODE = re.compile(r"(0|-?[1-9]\d{0,8})?", re.ASCII)
# What the parser is given where a file has no delimiter, or no decimal mark that can be trusted.
_NO_DELIMITER, _NO_MARK = "\x1f", "\x1e"
Parse = Callable[..., pd.DataFrame]


def read(path: Path, request: Request) -> Grid:
    """The table in a text file, which may be compressed."""
    encoding = request.encoding or _encoding(path, request)
    open_text = partial(get_handle, path, "r", encoding=encoding, compression="infer")
    with open_text() as file:
        sample = "".join(islice(file.handle, _SAMPLE_LINES))
    # Left to itself, the parser skips too much after a carriage return.
    line_end = "\r" if "\r" in sample and "\n" not in _QUOTED.sub("", sample) else None
    sample = sample.replace("\r\n", "\n").replace("\r", "\n")
    delimiter = request.delimiter or _delimiter(sample)
    widths = [1 + line.count(delimiter) for line in _QUOTED.sub("", sample).removesuffix("\n").split("\n")]
    parse = partial(
        pd.read_csv,
        path,
        sep=delimiter,
        lineterminator=line_end,
        encoding=encoding,
        header=None,
        names=range(max(widths)),
        keep_default_na=False,
        skip_blank_lines=False,
        skipinitialspace=f"{delimiter} " in sample,
    )
    head = dict(_as_text(parse, range(1, HEAD_ROWS + 1)))
    row = header_row(head, request)
    if _has_row_names(head, row, widths, sample):
        head[row] = ["", *head[row][:-1]]
    header = Header.at(row, head, request, None if delimiter == ";" else ".")
    try:
        cells = _body(parse, head, header, request)
    except pd.errors.ParserError:
        # A later row is wider than the first ones. Given room, it is judged like those.
        cells = _body(partial(parse, names=range(max(widths) + _SPARE_FIELDS)), head, header, request)
    _check_quotes(cells, open_text, request)
    _check_widths(cells, header, widths, request)
    if all(dtype.kind in "if" for dtype in cells.dtypes) and cells[0].hasnans:
        # Among numbers, a row that says NA throughout has been parsed as if it were blank.
        empty = _as_text(parse, set(cells.index[cells.isna().all(axis="columns")]))
        request = replace(request, keep_rows=request.keep_rows | {n for n, row in empty.items() if any(row)})
    return header.table(cells, request)


def _encoding(path: Path, request: Request) -> str:
    """As the file's start shows it, together with the first block that is not plain ASCII."""
    with get_handle(path, "rb", compression="infer", is_text=False) as file:
        blocks = iter(partial(file.handle.read, _BLOCK_BYTES), b"")
        sample = next(blocks, b"")
        if sample.isascii():
            sample += next(filterfalse(bytes.isascii, blocks), b"")
        sample += file.handle.readline()
    encoding = chardet.detect(sample, max_bytes=len(sample) + 1, include_encodings=_ENCODINGS)["encoding"]
    way_out = f"Save it as UTF-8, or name its encoding, as in {request.spell('encoding', 'cp1251')}."
    if encoding is None:
        raise DataError(
            f"The file is not text, and its suffix is not that of another known format. {way_out}"
        )
    if not encoding.lower().startswith(("ascii", "utf")):
        request.notify(f"The file is not Unicode and was read as {encoding}. Do labels look wrong? {way_out}")
    return encoding.replace("ascii", "utf-8")  # which pandas parses on several threads


def _delimiter(sample: str) -> str:
    if _R_HEADER.match(sample):
        return " "
    telling = [
        line for line in sample.split("\n", 2 * HEAD_ROWS)[: 2 * HEAD_ROWS] if re.search('[,;\t|"]', line)
    ]
    dialect = clevercsv.Detector().detect("\n".join(telling[:30]), delimiters=",;\t|") if telling else None
    return (dialect and dialect.delimiter) or _NO_DELIMITER


def _as_text(parse: Parse, rows: Collection[int]) -> Head:
    """The cleaned cells of some rows."""
    cells = parse(skiprows=lambda n: n + 1 not in rows, nrows=len(rows), dtype=object, na_filter=False)
    return {n: list(map(clean, row)) for n, row in zip(sorted(rows), cells.to_numpy(), strict=False)}


def _has_row_names(head: Head, row: int, widths: list[int], sample: str) -> bool:
    """Whether R's ``write.table`` wrote the file: it starts each row, but not the header, with a name."""
    below = [cells for number, cells in head.items() if number > row and any(cells)]
    if {*widths[row:HEAD_ROWS]} - {1} != {widths[row - 1] + 1} or not any(
        cells[widths[row - 1]] for cells in below
    ):
        return False
    names = [cells[0] for cells in below]
    is_quoted = sample.count('\n"') >= len(names) == len(set(names))
    return is_quoted or (len(names) > 2 and names == [str(count + 1) for count in range(len(names))])


def _body(parse: Parse, head: Head, header: Header, request: Request) -> pd.DataFrame:
    """The rows below the header. A column is numbers if its first rows are plainly so, or are short codes."""
    plain = re.compile(rf"[+-]?\d*{re.escape(header.mark or _NO_MARK)}?\d+([eE][+-]?\d+)?", re.ASCII)
    roles = {at: request.role(name) for name, at in header.positions.items()}
    below = [
        cells for number, cells in head.items() if number > header.row and number not in request.skip_rows
    ]
    if not below:
        raise DataError("The table has a header but no rows of data.")
    texts, absent = {}, {at: [""] for at in range(len(header.names) + _SPARE_FIELDS)}
    for at, first in enumerate(map(set, zip(*below, strict=True))):
        filled = {cell for cell in first if cell.lower() not in NO_NUMBER}
        role = roles.get(at, Role.INFER)
        if role.may_be_number and filled and all(map(plain.fullmatch, filled)):
            absent[at] = ["", "NA", *first - filled]
        elif role is Role.COPY or (at in roles and not filled) or not all(map(_CODE.fullmatch, first)):
            # Categories are quicker, but without a word among them pandas would turn 01 into 1.
            is_factor = len(first) <= len(below) / 2 and any(map(_WORD.match, filled))
            texts[at] = "category" if is_factor else str
    skiprows = (
        {*range(header.row), *(row - 1 for row in request.skip_rows)} if request.skip_rows else header.row
    )
    parse = partial(parse, skiprows=skiprows, dtype=texts, na_values=absent, decimal=header.mark or _NO_MARK)
    # pandas is quickest in parts, but types each part alone. Where they disagree it warns, and must read them as one.
    warnings.filterwarnings("ignore", category=pd.errors.DtypeWarning, module=__name__)
    cells = parse()
    if any(cells[at].dtype == object for at in cells if at not in texts):
        cells = parse(low_memory=False)
    rows = pd.RangeIndex(len(cells) + len(request.skip_rows)) + header.row + 1
    return cells.set_axis(rows.difference(list(request.skip_rows))[: len(cells)])


def _check_quotes(cells: pd.DataFrame, open_text: Callable[[], Any], request: Request) -> None:
    """Refuse a stray quotation mark, which has swallowed the rows up to the next one."""
    found = [pair for at in cells for pair in matching(cells[at], r"[^\r\n]*[\r\n]").items()]
    if not (spanning := sorted(found, key=itemgetter(0))):
        return
    with open_text() as file:
        text, start = file.handle.read(), 0
    for row, cell in spanning:
        if (start := text.find('"' + cell.replace('"', '""') + '"', start)) < 0:
            raise DataError(
                f'Row {row} opens a quotation mark (") that is not properly closed. Close or remove it.'
            )
    request.notify(f"A quoted value runs over several lines in row {listing(dict(spanning))}.")


def _check_widths(cells: pd.DataFrame, header: Header, widths: list[int], request: Request) -> None:
    """Refuse a value beyond the header's last field, and note the short rows among the first ones."""
    width = max(at for at, name in enumerate(header.names) if name) + 1
    for at in cells.columns[max(width, widths[header.row - 1]) :]:
        for row, cell in cells[at].dropna().items():
            if clean(cell):
                raise DataError(
                    f"Row {row} has {at + 1} fields ({listing(map(clean, cells.loc[row, :at]))}), but the header has "
                    f"{width}. Put quotation marks around any value that holds the delimiter, "
                    f"or pass {request.spell('skip_rows', [row])}."
                )
    if short := [row for row, count in enumerate(widths[:-1], 1) if row > header.row and 1 < count < width]:
        request.notify(f"There are fewer fields than names in row {listing(short)}; the last count as empty.")
