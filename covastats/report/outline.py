"""A document as plain data with its sections, tables and figures numbered, for both templates."""

from collections import Counter
from itertools import pairwise
from typing import Any

from covastats.report.content import Document, Export, Figure, Heading, Table
from covastats.version import __version__

_FEWEST_IN_CONTENTS = 2
_LONGEST_BESIDE_NUMBERS = 70


def outline(document: Document) -> dict[str, Any]:
    """The title, the blocks, each with its ``type``, and the headings that the contents list."""
    blocks: list[dict[str, Any]] = []
    section: list[int] = []
    seen: Counter[str] = Counter()
    for block in document.blocks:
        if isinstance(block, Export):
            continue
        kind = type(block).__name__
        data = {**vars(block), "type": kind.lower()}
        if isinstance(block, Heading):
            # A heading can be only one level below the one before it.
            level = min(block.level, len(section) + 1)
            section = [*section, 0][:level]
            section[-1] += 1
            data |= {"level": level, "number": ".".join(map(str, section))}
        elif isinstance(block, Table | Figure):
            seen[kind] += 1
            data["number"] = f"{kind} {seen[kind]}"
        if isinstance(block, Table):
            del data["data"]
            data |= {"own_line": _own_lines(block), "opens": _openings(block)}
        blocks.append(data)
    contents = [block for block in blocks if block["type"] == "heading" and block["level"] <= 2]
    return {
        "title": document.title,
        "subtitle": document.subtitle,
        "footer": f"covastats {__version__}",
        "contents": contents if len(contents) >= _FEWEST_IN_CONTENTS else [],
        "blocks": blocks,
    }


def _own_lines(table: Table) -> list[bool]:
    """Which rows have so long a name that it goes above their numbers, across the whole table."""
    crowded = not table.numeric[0] and sum(table.numeric) >= 3
    return [crowded and len(row[0]) > _LONGEST_BESIDE_NUMBERS for row in table.rows]


def _openings(table: Table) -> list[str]:
    """For each row, the heading of the group that it opens, if it opens one."""
    groups = table.groups or [""] * len(table.rows)
    return [group if group != before else "" for before, group in pairwise(["", *groups])]
