"""What ``--tree`` can say."""

import os
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from covastats.cli import console
from covastats.cli.tables import Wanted
from covastats.errors import TreeError
from covastats.files.reader import read_table
from covastats.tables import is_lazy
from covastats.tree import Tree

SEARCH = "search"
_SHAPES = {"chain": Tree.chain, "balanced": Tree.balanced}
_COLUMNS = "columns:"
_TABLES = (".csv", ".tsv", ".xlsx", ".xls", ".ods", ".dta", ".parquet")


@dataclass(frozen=True)
class TreeChoice:
    """A tree given in full, the ``ranks`` of a taxonomy in the data, or else a ``text`` that is a keyword."""

    text: str
    given: Tree | None = None
    ranks: tuple[str, ...] = ()

    @classmethod
    def read(cls, text: str | None, *, searchable: bool = False) -> "TreeChoice":
        """The choice that the flag's text makes. With no flag it is the chain."""
        if text is None or text in _SHAPES or (searchable and text == SEARCH):
            return cls(text or "chain")
        if text.startswith(_COLUMNS):
            return cls(text, ranks=tuple(name.strip() for name in text.removeprefix(_COLUMNS).split(",")))
        if os.path.exists(text):
            return cls(text, _from_file(Path(text)))
        if "(" in text or "," in text:
            return cls(text, Tree.parse(text))
        raise TreeError(
            f'--tree {text!r} is no file. Give a file, Newick text such as "(a,(b,c))", chain, balanced, '
            "or columns:A,B for a taxonomy in the data."
        )

    def add_to(self, wanted: Wanted) -> None:
        """Have the reader load the taxonomy's columns, and take the tree's labels as real."""
        wanted.labels += self.ranks
        if self.given is not None:
            wanted.classes += [*self.given.leaves, *(node.name for node in self.given.nodes if node.name)]

    def build(self, data: Any, response: str, classes: Callable[[], Sequence[Hashable]]) -> Tree:
        """The tree for these data. ``classes`` is called only for a shape."""
        if self.given is not None:
            return self.given
        if not self.ranks:
            return _SHAPES[self.text](classes())
        if response not in data.columns:
            raise TreeError(f"--tree {self.text} needs a response that is a column, not {response}.")
        lineages = data[[*dict.fromkeys(rank for rank in self.ranks if rank != response), response]]
        return Tree.from_table(lineages.drop_duplicates().compute() if is_lazy(data) else lineages)


def _from_file(path: Path) -> Tree:
    if path.suffix.lower() in _TABLES:
        ranks = read_table(path, others="copy", notify=lambda _: None).columns
        return Tree.from_table(read_table(path, labels=ranks, notify=console.note))
    try:
        return Tree.parse(path.read_text("utf-8-sig"))
    except UnicodeError as error:
        raise TreeError(f"{path}: A file of Newick text must be saved as UTF-8.") from error
    except TreeError as error:
        raise TreeError(f"{path}: {error}") from error
