"""From results to their document, and from that to a report or to files of its tables."""

import os
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import singledispatch
from pathlib import Path
from typing import Any, Literal

import pandas as pd

from covastats.errors import (
    CovastatsError,
    CovastatsWarning,
    NotAvailableError,
    TooLargeError,
    check_option,
    warn,
)
from covastats.files.atomic import write_atomically
from covastats.files.writer import to_latex_text, write_table
from covastats.loss import Audit, Estimate, OVABound, Regret, Regrets
from covastats.report import losses, render, selection
from covastats.report.content import Block, Document, Export, Heading, Table
from covastats.report.model import model_report, model_tables
from covastats.results.results import Results
from covastats.selection import Comparison, Search

_RENDERERS: dict[str, Callable[[Document], str | bytes]] = {
    ".html": render.as_html,
    ".htm": render.as_html,
    ".pdf": render.as_pdf,
}
# Enough significant digits to restore any double.
_ALL_DIGITS = 17


@singledispatch
def describe(result: object, **options: Any) -> Document:
    """The report of a result, as a document that can be read or added to before it is written.

    A new kind of result gets a report by decorating a function with ``@describe.register``, with the
    result's class as the annotation of its argument.

    Parameters
    ----------
    result : object
        A fit, an audit, a regret, a bound, a Monte-Carlo estimate, a comparison or a search.
    options
        For a fit: ``exposure``, ``labels``, ``appendix`` and ``sensitivity``, as in `Results.report`.

    Returns
    -------
    Document
        `write_report` and `write_tables` take it in place of the result.

    Examples
    --------
    >>> import covastats as cs
    >>> from covastats.report import Heading, describe
    >>> document = describe(cs.audit([0, 1, 1], [[0.6, 0.4], [0.3, 0.7], [0.5, 0.5]]))
    >>> [block.text for block in document.blocks if isinstance(block, Heading)]
    ['Findings', 'Tree', 'Log-loss by stage', 'Confusions', 'Calibration', 'Methods']
    """
    raise CovastatsError(
        f"There is no report for type {type(result).__name__}. Give a result of covastats, such as that of "
        "fit(), regret() or audit(). Wrap text in Paragraph and a DataFrame in Table.from_frame."
    )


describe.register(Document, lambda document: document)
describe.register(Results, model_report)
describe.register(Audit, losses.audit_report)
describe.register(Regret, losses.regret_report)
describe.register(Regrets, losses.regrets_report)
describe.register(OVABound, losses.ova_bound_report)
describe.register(Estimate, losses.estimate_report)
describe.register(Comparison, selection.comparison_report)
describe.register(Search, selection.search_report)


def write_report(
    results: Any,
    path: str | os.PathLike[str],
    *,
    title: str | None = None,
    exposure: str | None = None,
    labels: Any = None,
    appendix: bool = False,
    sensitivity: Any = None,
) -> Path:
    """Write one result, or several, as one self-contained document.

    Parameters
    ----------
    results : result, list or dict
        Each of several results becomes a section, titled by its key in a dict. A `Document`, or a block such
        as a `Paragraph`, may stand wherever a result can.
    path : str or path
        The file to write. Its suffix, ``.html`` or ``.pdf``, chooses the format. A failure leaves an earlier
        file intact.
    title : str, optional
        The report's title.
    exposure, labels, appendix, sensitivity
        For the fits among the results, as in `Results.report`.

    Returns
    -------
    pathlib.Path
        The file written.

    Examples
    --------
    >>> import covastats as cs
    >>> from covastats.report import Paragraph
    >>> audit = cs.audit([0, 1, 1], [[0.6, 0.4], [0.3, 0.7], [0.5, 0.5]])
    >>> cs.write_report({"Aim": Paragraph("Where is the loss?"), "Audit": audit}, "study.html").name
    'study.html'
    """
    renderer = _RENDERERS.get(Path(path).suffix.lower())
    if renderer is None:
        raise CovastatsError(f"Cannot tell the format of {path}: a report's name must end in .html or .pdf.")
    fits: list[Results] = []

    def of_fit(fit: Results) -> Document:
        fits.append(fit)
        return describe(fit, exposure=exposure, labels=labels, appendix=appendix, sensitivity=sensitivity)

    document = _assemble(results, of_fit)
    if not fits and (exposure is not None or labels or appendix or sensitivity is not None):
        raise CovastatsError(
            "exposure, labels, appendix and sensitivity are for the report of a fit, and none was given."
        )
    if title is not None:
        document = replace(document, title=str(title))
    write_atomically(path, renderer(document))
    return Path(path)


def write_tables(
    results: Any,
    folder: str | os.PathLike[str],
    *,
    format: Literal["csv", "tex"] = "csv",
    digits: int = _ALL_DIGITS,
) -> list[Path]:
    """Write each table of a report as a file of its own, unrounded and complete.

    A fit gives its stages, held-out log-loss, coefficients, tests, effects and classes. They are computed on all the
    rows, which for a large model takes longer than its report.

    Parameters
    ----------
    results : result, list or dict
        As in `write_report`.
    folder : str or path
        Where to write. It is made if need be.
    format : {"csv", "tex"}
        CSV, or a LaTeX ``tabular`` for the booktabs package.
    digits : int
        The significant digits of LaTeX's numbers, from 1 to 17.

    Returns
    -------
    list of pathlib.Path
        The files, named by number and section, as in ``table-04-coefficients.csv``.

    Examples
    --------
    >>> import covastats as cs
    >>> audit = cs.audit([0, 1, 1], [[0.6, 0.4], [0.3, 0.7], [0.5, 0.5]])
    >>> [path.name for path in cs.write_tables(audit, "tables", format="tex", digits=3)]
    ['table-01-log-loss-by-stage.tex', 'table-02-confusions.tex']
    """
    check_option("format", format, ("csv", "tex"))
    check_option("digits", digits, tuple(range(1, _ALL_DIGITS + 1)))
    frames = {}
    for number, (section, frame) in enumerate(_tables(_assemble(results, model_tables)), 1):
        name = "-".join(re.findall("[a-z0-9]+", f"table {number:02} {section[:40].lower()}"))
        frames[Path(folder, f"{name}.{format}")] = frame
    try:
        Path(folder).mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise CovastatsError(f"Cannot make the folder {folder}: {error.strerror}.") from error
    for path, frame in frames.items():
        if format == "csv":
            write_table(frame, path)
        else:
            write_atomically(path, to_latex_text(frame, digits=int(digits)))
    return list(frames)


def _assemble(results: Any, of_fit: Callable[[Results], Document]) -> Document:
    """The one document of whatever ``write_report`` takes. ``of_fit`` makes that of each fit."""
    if isinstance(results, Mapping):
        sections = [_section(result, str(name), of_fit) for name, result in results.items()]
    elif isinstance(results, list | tuple):
        sections = [_section(result, None, of_fit) for result in results]
    elif isinstance(results, Block):
        sections = [[results]]
    else:
        return of_fit(results) if isinstance(results, Results) else describe(results)
    if not sections:
        raise CovastatsError("There is nothing to report. Give one result, or a list or dict of them.")
    return Document("Report", [block for section in sections for block in section])


def _section(result: Any, name: str | None, of_fit: Callable[[Results], Document]) -> list[Block]:
    if isinstance(result, Block):
        return [result] if name is None else [Heading(name), result]
    document = _assemble(result, of_fit)
    return (document if name is None else replace(document, title=name)).as_section()


def _tables(document: Document) -> Iterator[tuple[str, pd.DataFrame]]:
    """Each table in full, with the heading that it stands under."""
    section = ""
    for block in document.blocks:
        if isinstance(block, Heading):
            section = block.text
        elif isinstance(block, Table | Export):
            try:
                yield section, _in_full(block)
            except (NotAvailableError, TooLargeError) as reason:
                warn(f"A table of the section {section!r} is not written. {reason}", CovastatsWarning)


def _in_full(block: Table | Export) -> pd.DataFrame:
    if isinstance(block, Export):
        return block.compute()
    return pd.DataFrame(block.rows, columns=block.header) if block.data is None else block.data
