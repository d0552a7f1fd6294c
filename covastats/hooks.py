"""What a layer asks of one above it: results write a report or a model file, and a classifier searches for a tree.

The upper layers import the lower, so cannot be imported by them. The package's ``__init__`` says where each
function lives, and it is loaded on first use, which also keeps matplotlib out of a plain fit.
"""

from os import PathLike
from pathlib import Path
from pkgutil import resolve_name
from typing import Any


class Hook:
    """A function that a higher layer provides."""

    _name: str

    def provide(self, name: str) -> None:
        """Name the function, as ``"module:function"``."""
        self._name = name

    def __call__(self, *args: Any, **options: Any) -> Any:
        return resolve_name(self._name)(*args, **options)


report_writer = Hook()
model_writer = Hook()
tree_searcher = Hook()


class Reportable:
    """A result for which ``covastats.report`` has a builder."""

    def report(self, path: str | PathLike[str], *, title: str | None = None) -> Path:
        """Write a self-contained report of this result: findings, figures, tables and methods.

        Parameters
        ----------
        path : str or path
            The file to write. Its suffix, ``.html`` or ``.pdf``, chooses the format.
        title : str, optional
            The report's title.

        Returns
        -------
        pathlib.Path
            The file written.

        Examples
        --------
        >>> import covastats as cs
        >>> cs.audit([0, 1, 1], [[0.6, 0.4], [0.3, 0.7], [0.5, 0.5]]).report("audit.html").name
        'audit.html'
        """
        return Path(report_writer(self, path, title=title))
