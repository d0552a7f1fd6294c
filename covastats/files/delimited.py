"""CSV, TSV and their kin."""

import codecs
import csv
import io
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from itertools import islice
from pathlib import Path

import chardet
import clevercsv
import numpy as np
import pandas as pd

from covastats.errors import DataError, listing
from covastats.files.cells import NO_NUMBER, clean, marks_that_fit
from covastats.files.grid import (
    HEAD_ROWS,
    Grid,
    Head,
    Request,
    decimal_mark,
    find_header,
    locate_columns,
    note_title,
)

# A table has too few words to tell code pages apart: given them all, chardet takes "Québec" for Chinese.
_ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")
_DELIMITERS = ",;\t|"
_UNIT_SEPARATOR = "\x1f"


def read_delimited(path: Path, request: Request) -> Grid:
    """The cells of a text file."""
    data = _as_utf8(path.read_bytes(), request)
    delimiter = request.delimiter or _delimiter(data)
    first = list(islice(_records(data, delimiter, 1), HEAD_ROWS))
    head = {start: [clean(cell) for cell in cells] for start, _, cells in first}
    header_row = find_header(head, request)
    note_title(head, header_row, request)
    start = next(stop for number, stop, _ in first if number == header_row)
    body = b"".join(data.split(b"\n", start - 1)[start - 1 :])
    header = [""] * _has_row_names(head, header_row, body) + head[header_row]
    positions = locate_columns(header, request)
    mark = decimal_mark(head, header_row, positions, request, None if delimiter == ";" else ".")
    index = _row_numbers(body, delimiter, start, len(header), request)
    # Without a decimal mark that can be trusted, pandas must not parse numbers.
    texts = {at for name, at in positions.items() if mark is None or not request.role(name).may_be_number}
    cells = pd.read_csv(
        io.BytesIO(delimiter.join(f"c{at}" for at in range(len(header))).encode() + b"\n" + body),
        sep=delimiter,
        usecols=range(len(header)),
        index_col=False,
        dtype=dict.fromkeys(texts, object)
        | dict.fromkeys(_factors(head, header_row, texts, len(header)), "category"),
        decimal=mark or ".",
        keep_default_na=False,
        na_values={at: [""] if at in texts or request.keep_na else ["", "NA"] for at in range(len(header))},
        skip_blank_lines=False,
        skipinitialspace=b" " in body,  # it slows the parser by a third
        low_memory=False,
    )
    cells = cells.set_axis(index).set_axis(range(len(header)), axis="columns")
    return Grid(cells, positions, mark, header=header, row_text=_row_reader(data, delimiter))


def _factors(head: Head, header_row: int, texts: set[int], width: int) -> Iterator[int]:
    """The columns of text that repeats in the first rows, which pandas reads much faster as categories."""
    rows = [cells[:width] for number, cells in head.items() if number > header_row and any(cells)]
    for at, cells in enumerate(zip(*rows, strict=False)):
        distinct = {cell for cell in cells if cell.lower() not in NO_NUMBER}
        is_text = at in texts or not any(map(marks_that_fit, distinct))
        if is_text and 0 < len(distinct) <= len(cells) / 2:
            yield at


def _as_utf8(data: bytes, request: Request) -> bytes:
    """The file as UTF-8, each line ended by one line feed."""
    encoding = request.encoding
    if encoding is None:
        encoding = chardet.detect(data, max_bytes=len(data) + 1, include_encodings=_ENCODINGS)["encoding"]
    way_out = f"Save it as UTF-8, or name its encoding, as in {request.spell('encoding', 'cp1251')}."
    if encoding is None:
        raise DataError(
            f"The file is not text, and its suffix is not that of another known format. {way_out}"
        )
    try:
        is_ready = request.encoding is None and encoding in ("ascii", "utf-8")
        data = data if is_ready else data.decode(encoding).encode()
    except LookupError as error:
        raise DataError(f"There is no text encoding {encoding!r}.") from error
    except UnicodeError as error:
        raise DataError(f"The file is not valid {encoding} text. {way_out}") from error
    if request.encoding is None and not encoding.lower().startswith(("ascii", "utf")):
        request.notify(f"The file is not Unicode and was read as {encoding}. Do labels look wrong? {way_out}")
    data = data.removeprefix(codecs.BOM_UTF8).replace(b"\0", b"").removesuffix(b"\x1a")
    if b"\r" in data:
        data = data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    return data if data.endswith(b"\n") and not data.endswith(b"\n\n") else data.rstrip(b"\n") + b"\n"


def _delimiter(data: bytes) -> str:
    sample = b"".join(islice(io.BytesIO(data), 50)).decode()
    dialect = clevercsv.Detector().detect(sample, delimiters=_DELIMITERS)
    # A file of one column has no delimiter, but the parser needs one.
    return (dialect.delimiter if dialect else "") or _UNIT_SEPARATOR


def _records(data: bytes, delimiter: str, first: int) -> Iterator[tuple[int, int, list[str]]]:
    """Each record's first line, the line after its last, and its cells. ``data`` starts at line ``first``."""
    reader = csv.reader(map(bytes.decode, io.BytesIO(data)), delimiter=delimiter, skipinitialspace=True)
    start = first
    try:
        for cells in reader:
            yield start, first + reader.line_num, cells
            start = first + reader.line_num
    except csv.Error as error:
        raise _open_quote(start) from error


def _open_quote(line: int) -> DataError:
    return DataError(
        f'Row {line} opens a quotation mark (") that is not properly closed. Close or remove it.'
    )


def _has_row_names(head: Head, header_row: int, body: bytes) -> bool:
    """Whether R's ``write.table`` wrote the file: it starts each row, but not the header, with a name."""
    rows = [cells for number, cells in head.items() if number > header_row]
    if not rows or any(len(cells) != len(head[header_row]) + 1 for cells in rows):
        return False
    names = [cells[0] for cells in rows]
    quoted = body.startswith(b'"') and len(set(names)) == len(names)
    counted = len(names) > 2 and names == [str(count + 1) for count in range(len(names))]
    return (quoted or counted) and any(cells[-1] for cells in rows)


def _row_numbers(body: bytes, delimiter: str, first: int, width: int, request: Request) -> pd.Index:
    """The line on which each record starts, once its fields are known to line up with the header."""
    filler = bytes(set(range(256)) - set(f'{delimiter}"\n'.encode()))
    skeleton = body.translate(None, filler)
    count = skeleton.count(b"\n")
    # With an odd number of quotation marks in a field, or three in a row, only parsing can tell.
    if (
        b'"""' not in skeleton
        and skeleton.replace(b'""', b"") == f"{delimiter * (width - 1)}\n".encode() * count
    ):
        return pd.RangeIndex(first, first + count)
    starts, short, spanning = [], [], []
    for start, stop, cells in _records(body + b"\n", delimiter, first):
        starts.append(start)
        if stop - start > 1:
            spanning.append((start, stop))
        if len(cells) == width or start in request.skip_rows:
            continue
        if any(map(str.strip, cells[width:])):
            raise DataError(
                f"Row {start} has {len(cells)} fields ({listing(cells)}), but the header has {width}. "
                f"Put quotation marks around any value that holds {delimiter!r}, "
                f"or pass {request.spell('skip_rows', [start])}."
            )
        if 1 < len(cells) < width:
            short.append(start)
    _check_quotes(body, delimiter, first, spanning)
    if spanning:
        request.notify(
            f"A quoted value runs over several lines in row {listing(row for row, _ in spanning)}."
        )
    if short:
        request.notify(
            f"Row {listing(short)} has fewer fields than the header; the last ones count as empty."
        )
    return pd.Index(np.array(starts[:-1], dtype=np.int64))


def _check_quotes(body: bytes, delimiter: str, first: int, spanning: Sequence[tuple[int, int]]) -> None:
    """Refuse a stray quotation mark, which would swallow the rows up to the next one."""
    lines = body.decode().split("\n") if spanning else []
    for start, stop in spanning:
        record = lines[start - first : stop - first]
        try:
            list(csv.reader(record, delimiter=delimiter, skipinitialspace=True, strict=True))
        except csv.Error as error:
            raise _open_quote(start) from error


def _row_reader(data: bytes, delimiter: str) -> Callable[[int], list[str]]:
    @cache
    def line_starts() -> np.ndarray:
        return np.append(0, np.flatnonzero(np.frombuffer(data, np.uint8) == ord("\n")) + 1)

    def row_text(number: int) -> list[str]:
        line = data[line_starts()[number - 1] : line_starts()[number]]
        return [clean(cell) for cell in next(_records(line, delimiter, number))[2]]

    return row_text
