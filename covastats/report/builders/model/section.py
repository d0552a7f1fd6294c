"""A section of a model's report, and the tables and phrases that sections share."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd

from covastats.errors import NotAvailableError, TooLargeError
from covastats.formatting import Format, p_value, shared_format
from covastats.plots.labels import wrap
from covastats.report.builders import parts
from covastats.report.content import Block, Export, Heading, Note, Table
from covastats.results.results import Results, fitted_of

LEVEL = 0.05
_NAME_WIDTH = 70
_ON_ONE_SCALE = ("estimate", "std_err", "conf_low", "conf_high")


@dataclass(frozen=True)
class Section:
    """A section's ``blocks``, and what it adds to the report's opening and closing."""

    blocks: Sequence[Block]
    findings: Sequence[str] = ()
    methods: Sequence[str] = ()


def attempt(
    title: str, build: Callable[[], Section], instead: Callable[[], Sequence[str]], exports: Sequence[Export]
) -> Section:
    """A section under its title, or else the reason that there is none, with the findings ``instead``.

    A section that is only too slow for a report keeps its ``exports``.
    """
    try:
        section = build()
    except NotAvailableError as reason:
        section = Section([Note(str(reason))], instead())
    except TooLargeError as reason:
        section = Section([Note(str(reason)), *exports], instead())
    return replace(section, blocks=[Heading(title), *section.blocks])


def grouped_table(
    data: pd.DataFrame | Export,
    shown: pd.DataFrame,
    caption: str,
    columns: Mapping[str, str],
    formats: Mapping[Any, Format] | None = None,
) -> Table:
    """The rows ``shown``, under the headings in their ``group`` column. All of ``data`` is exported.

    Columns with nothing in them, such as the p-values of a shrunken fit, are left out.
    """
    filled = {name: header for name, header in columns.items() if shown[name].notna().any()}
    common: dict[Any, Format] = {"pvalue": p_value} if "pvalue" in filled else {}
    if scale := [name for name in _ON_ONE_SCALE if name in filled]:
        common |= dict.fromkeys(scale, shared_format(shown[scale].to_numpy(dtype=float)))
    table = Table.from_frame(
        shown.reset_index(drop=True),
        caption,
        columns=filled,
        formats=common | dict(formats or {}),
        max_rows=len(shown),
    )
    return replace(table, groups=list(shown["group"]), data=data)


def stage_numbers(results: Results) -> dict[str, str]:
    """Each stage's name after its number, shortened as in the figures, for a table that repeats it."""
    names = [stage.name for stage in fitted_of(results).fit.stages]
    return {name: wrap(f"[{index}] {name}", _NAME_WIDTH, 1) for index, name in enumerate(names)}


def stage_phrase(results: Results, name: str) -> str:
    """A stage as a sentence names it."""
    return parts.stage_in_prose(fitted_of(results).fit.structure.stage_index(name), name)


def in_words(items: Sequence[str], most: int = 6) -> str:
    """A list as a sentence has it: "a, b and c"."""
    shown = [*items[:most], f"{len(items) - most:,} more"] if len(items) > most + 1 else list(items)
    return " and ".join(filter(None, [", ".join(shown[:-1]), *shown[-1:]]))
