"""Writing tables for spreadsheets and LaTeX, in which users' text stays text."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from covastats.errors import CovastatsError, listing
from covastats.files.atomic import write_atomically
from covastats.files.cells import guard
from covastats.frames import as_pandas
from covastats.latex import escape_latex

_DELIMITERS = {".csv": ",", ".tsv": "\t"}


def write_table(frame: Any, path: str | os.PathLike[str], *, index: bool | None = None) -> None:
    """Write a table for a spreadsheet or for LaTeX, whole or not at all.

    The text is that of `to_csv_text` or `to_latex_text`. A CSV or TSV file with text beyond ASCII starts with a
    byte-order mark, which Excel needs.

    Parameters
    ----------
    frame : pandas, polars or Arrow table
        The table.
    path : str or path
        A file whose suffix is ``.csv``, ``.tsv`` or ``.tex``.
    index : bool, optional
        Whether to write the index. By default it is written unless it is unnamed integers.

    Examples
    --------
    >>> import covastats as cs
    >>> cs.write_table(cs.datasets.anes96().head(3), "three.csv")
    >>> cs.read_table("three.csv")["age"].tolist()
    [36, 20, 24]
    """
    suffix = Path(path).suffix.lower()
    if suffix == ".tex":
        text = to_latex_text(frame, index=index)
    elif suffix in _DELIMITERS:
        text = with_byte_order_mark(to_csv_text(frame, index=index, delimiter=_DELIMITERS[suffix]))
    else:
        raise CovastatsError(
            f"Cannot write {path}: its suffix must be one of {listing(['.csv', '.tsv', '.tex'])}."
        )
    write_atomically(path, text)


def write_csv_parts(parts: Iterable[pd.DataFrame], path: Path) -> None:
    """Write the pieces of a table, without their index, to a new ``.csv`` or ``.tsv`` file, one at a time.

    The first piece decides whether there is a byte-order mark.
    """
    with path.open("x", encoding="utf-8", newline="") as stream:
        for number, part in enumerate(parts):
            text = to_csv_text(
                part, index=False, delimiter=_DELIMITERS[path.suffix.lower()], header=not number
            )
            stream.write(text if number else with_byte_order_mark(text))


def with_byte_order_mark(text: str) -> str:
    """The text of a CSV file, marked if it is beyond ASCII, or Excel takes UTF-8 for the local code page."""
    return text if text.isascii() else f"\ufeff{text}"


def to_csv_text(frame: Any, *, index: bool | None = None, delimiter: str = ",", header: bool = True) -> str:
    """A table as CSV, with numbers in full precision.

    Parameters
    ----------
    frame : pandas, polars or Arrow table
        The table.
    index : bool, optional
        Whether to write the index. By default it is written unless it is unnamed integers.
    delimiter : str
        The sign between cells.
    header : bool
        Whether to write the row of column names.

    Returns
    -------
    str
        Text that a spreadsheet would run as a formula has a leading apostrophe, which `read_table` removes.

    Examples
    --------
    >>> import pandas as pd
    >>> from covastats.files.writer import to_csv_text
    >>> print(to_csv_text(pd.DataFrame({"label": ["=1+1"], "estimate": [-0.5]})), end="")
    label,estimate
    '=1+1,-0.5
    """
    names, table = _flat(frame, index)
    for position, column in table.items():
        if column.dtype.kind in "OU":
            table[position] = column.astype(object).map(
                lambda cell: _csv_text(cell) if isinstance(cell, str) else cell
            )
    headings = list(map(_csv_text, names)) if header else False
    return table.to_csv(sep=delimiter, header=headings, index=False, lineterminator="\n")


def _csv_text(text: str) -> str:
    # A bare carriage return would go unquoted, and start a new row.
    return guard(text.replace("\r\n", "\n").replace("\r", "\n"))


def to_latex_text(frame: Any, *, index: bool | None = None, digits: int = 4) -> str:
    r"""A table as a LaTeX ``tabular`` for the booktabs package.

    Parameters
    ----------
    frame : pandas, polars or Arrow table
        The table.
    index : bool, optional
        Whether to write the index. By default it is written unless it is unnamed integers.
    digits : int
        The significant digits of each number.

    Returns
    -------
    str
        All text in it is escaped.

    Examples
    --------
    >>> import pandas as pd
    >>> from covastats.files.writer import to_latex_text
    >>> print(to_latex_text(pd.DataFrame({"term": ["R&D"], "share": [1 / 3]})), end="")
    \begin{tabular}{lr}
    \toprule
    term & share \\
    \midrule
    R\&D & $0.3333$ \\
    \bottomrule
    \end{tabular}
    """
    names, table = _flat(frame, index)
    alignment = "".join("r" if dtype.kind in "iuf" else "l" for dtype in table.dtypes)

    def line(cells: Any) -> str:
        return " & ".join(_latex_cell(cell, digits) for cell in cells) + r" \\"

    body = map(line, table.itertuples(index=False, name=None))
    opening = [rf"\begin{{tabular}}{{{alignment}}}", r"\toprule", line(names), r"\midrule"]
    return "\n".join([*opening, *body, r"\bottomrule", r"\end{tabular}", ""])


def _latex_cell(cell: Any, digits: int) -> str:
    if pd.isna(cell) is True:
        return ""
    if isinstance(cell, int | np.integer) and not isinstance(cell, bool):
        return f"${cell}$"
    if not isinstance(cell, float | np.floating):
        return escape_latex(str(cell))
    if np.isinf(cell):
        return r"$\infty$" if cell > 0 else r"$-\infty$"
    text = f"{cell:.0f}" if 10.0**digits <= abs(float(cell)) < 1e12 else f"{cell:.{digits}g}"
    mantissa, _, exponent = text.partition("e")
    return rf"${mantissa} \times 10^{{{int(exponent)}}}$" if exponent else f"${mantissa}$"


def _flat(frame: Any, index: bool | None) -> tuple[list[str], pd.DataFrame]:
    """One row of names, and a copy of the table with numbered columns, the index among them if wanted."""
    frame = as_pandas(frame)
    if index is None:
        index = frame.index.name is not None or frame.index.dtype.kind not in "iu"
    names = [
        " ".join(map(str, name)).strip() if isinstance(name, tuple) else str(name) for name in frame.columns
    ]
    parts = [frame.reset_index(drop=True)]
    if index:
        names = ["" if name is None else str(name) for name in frame.index.names] + names
        parts.insert(0, frame.index.set_names(range(frame.index.nlevels)).to_frame(index=False))
    return names, pd.concat(parts, axis="columns", ignore_index=True)
