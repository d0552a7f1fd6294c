"""A ``y`` that is a table of ranks. Each distinct row is a class, named by its path, so names may repeat.

A row that ends early, in blanks, is a class of its own even where other rows go further. So a class never
depends on which other rows a fold has.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from covastats.arrays import Array
from covastats.errors import DataError
from covastats.frames import as_pandas
from covastats.tree import Tree


def is_ranks(y: Any) -> bool:
    """Whether ``y`` has several columns, or is a list of paths."""
    if isinstance(y, list | tuple) or (isinstance(y, np.ndarray | pd.Series) and y.ndim == 1):
        return _is_path(next(iter(y), None)) and any(_is_path(row) and len(row) > 1 for row in y)
    shape: tuple[int, ...] = getattr(y, "shape", ())
    return len(shape) == 2 and shape[1] > 1 and not sparse.issparse(y)


def _is_path(row: Any) -> bool:
    return isinstance(row, list | tuple) or (isinstance(row, np.ndarray) and row.ndim == 1)


def path_name(ranks: Iterable[Any]) -> str:
    """The ranks joined by slashes, without the blanks at the end."""
    return "/".join(_steps(ranks))


def _steps(ranks: Iterable[Any]) -> list[str]:
    steps = [_text(rank) for rank in ranks]
    while steps and not steps[-1]:
        steps.pop()
    return steps


def _text(rank: Any) -> str:
    """One rank in a path, in which its own slashes are escaped. A blank is empty."""
    if pd.isna(rank):
        return ""
    if isinstance(rank, float | np.floating):
        if not float(rank).is_integer():
            raise DataError(f"y is a table, so it must hold the ranks of a taxonomy, but it has {rank}.")
        rank = int(rank)  # a column of whole numbers turns into floats when it has a blank
    return str(rank).replace("\\", "\\\\").replace("/", "\\/")


@dataclass(frozen=True, eq=False)
class Taxonomy:
    """The path of each row as its label, and the distinct ``rows`` as they were written, with their ``paths``."""

    labels: Array
    rows: Array
    paths: list[str]

    @classmethod
    def read(cls, y: Any) -> "Taxonomy":
        """From a data frame, an array or a list of paths. A blank is empty text or a missing value."""
        table = _as_table(y)
        frame = pd.DataFrame(table)
        codes = frame.groupby(list(frame), sort=False, dropna=False).ngroup().to_numpy()
        first = np.unique(codes, return_index=True)[1]
        paths = [path_name(row) for row in table[first]]
        if "" in paths:
            raise DataError(
                f"Every rank of y is blank in row {first[paths.index('')]:,}, so it has no class."
            )
        return cls(np.array(paths, dtype=object)[codes], table[first], paths)

    def ranks_of(self, paths: Array) -> Array:
        """Classes by ranks."""
        position = {path: row for row, path in enumerate(self.paths)}
        return self.rows[[position[path] for path in paths]]

    def tree(self) -> Tree:
        """The tree of the paths. A node with one child gives way to it."""
        taken = set(self.paths)
        lineages = [
            [*(_node_name(steps[: depth + 1], taken) for depth in range(len(steps))), "/".join(steps)]
            for steps in map(_steps, self.rows)
        ]
        width = self.rows.shape[1]
        padded = [[*nodes, *[None] * (width - len(nodes)), path] for *nodes, path in lineages]
        return Tree.from_table(pd.DataFrame(padded))


def _node_name(steps: list[str], classes: set[str]) -> str | None:
    """The name of the group of classes whose paths start so; None for a rank that is skipped."""
    if not steps[-1]:
        return None
    name = "/".join(steps)
    return f"{name} (group)" if name in classes else name


def _as_table(y: Any) -> Array:
    """Rows by ranks. Paths of unequal length are padded with empty text."""
    if getattr(y, "ndim", 1) == 2:
        return np.asarray(y)
    paths = [list(row) if _is_path(row) else [row] for row in y]
    width = max(map(len, paths))
    return np.array([path + [""] * (width - len(path)) for path in paths], dtype=object)


def join_ranks(ranks: Any) -> tuple[Array, Tree]:
    """A table of ranks as one column of labels and their tree, for the tools that take no table as ``y``.

    Parameters
    ----------
    ranks : data frame, array or list of paths
        Rows by ranks, from the coarsest. A blank is empty text or a missing value.

    Returns
    -------
    labels : ndarray
        Each row's ranks, joined by slashes.
    tree : Tree
        The taxonomy of those labels.

    Examples
    --------
    >>> from covastats.sklearn import join_ranks
    >>> labels, tree = join_ranks([["men", "shoes"], ["men", "hats"], ["women", "shoes"], ["gifts"]])
    >>> tree.to_newick()
    '(gifts,(men/hats,men/shoes)men,women/shoes);'
    """
    ranks = as_pandas(ranks)
    if not is_ranks(ranks):
        raise DataError("join_ranks takes a table with a column for each of two or more ranks.")
    taxonomy = Taxonomy.read(ranks)
    return taxonomy.labels, taxonomy.tree()
