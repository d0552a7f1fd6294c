"""A folder of Parquet files as a Dask DataFrame."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from covastats.errors import DataError, import_extra
from covastats.tables import unknown_column

_SUFFIXES = (".parquet", ".parq", ".pq")


def read_parquet_folder(path: str | os.PathLike[str], columns: Iterable[str] | None = None) -> Any:
    """The Parquet files in a local folder and its subfolders, as one lazy table.

    Only the files' descriptions are read. Files follow in the natural order of their names.

    Parameters
    ----------
    path : str or path
        The folder.
    columns : sequence of str, optional
        The columns to keep. By default, all.

    Returns
    -------
    dask.dataframe.DataFrame

    Examples
    --------
    >>> from pathlib import Path
    >>> import covastats as cs
    >>> from covastats.distributed import read_parquet_folder
    >>> Path("voters").mkdir()
    >>> cs.datasets.anes96().to_parquet("voters/1996.parquet")
    >>> len(read_parquet_folder("voters", ["party", "age"]))
    944
    """
    frames = import_extra("dask.dataframe", "dask", "Reading a folder of Parquet files")
    folder = Path(path)
    if not folder.is_dir():
        raise DataError(f"There is no folder {str(path)!r}.")
    if not any(file.suffix in _SUFFIXES for file in folder.rglob("*")):
        raise DataError(f"The folder {str(path)!r} holds no .parquet, .parq or .pq file.")
    try:
        frame = frames.read_parquet(str(folder.resolve()), parquet_file_extension=_SUFFIXES)
    except (OSError, ValueError) as error:
        reason = error.__cause__ or error
        raise DataError(f"Cannot read {str(path)!r} as a folder of Parquet files: {reason}") from error
    names = frame.columns.tolist()
    if columns is None:
        return frame
    wanted = list(dict.fromkeys(columns))
    if unknown := [name for name in wanted if name not in names]:
        raise unknown_column(unknown[0], names)
    return frame[wanted]
