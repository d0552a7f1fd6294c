"""Refuses a design that this machine cannot hold, before any of it is computed."""

import mmap
import os
from contextlib import suppress
from math import inf
from pathlib import Path

from covastats.errors import TooLargeError

# Asking the system takes longer than a prediction for one row, so smaller sizes pass unchecked.
_SURELY_FITS = 2**27
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def check_memory(what: str, n_rows: int, n_columns: int, copies: float) -> None:
    """Refuse ``copies`` of so many rows and columns of floats, if they cannot fit in memory."""
    needed = 8 * n_rows * int(n_columns) * copies
    if needed > _SURELY_FITS and needed > (limit := memory_limit()):
        raise TooLargeError(
            f"{what} has {n_columns:,} numbers in each of {n_rows:,} rows, and would take "
            f"{needed / 1e9:,.1f} GB of memory; the limit here is {limit / 1e9:,.1f} GB. "
            "Use fewer columns, or give the rows as a Dask DataFrame of small partitions."
        )


def memory_limit() -> float:
    """The least of the machine's bytes, its container's, and what a cap on this process leaves.

    Whatever the system does not report is taken to be no limit.
    """
    limits = [inf]
    with suppress(AttributeError, ValueError, OSError):
        limits.append(os.sysconf("SC_PHYS_PAGES") * mmap.PAGESIZE)
    for path in _CONTAINER_LIMITS:
        with suppress(ValueError, OSError):
            limits.append(int(Path(path).read_text()))
    with suppress(ImportError, OSError):
        import resource

        cap = resource.getrlimit(resource.RLIMIT_AS)[0]
        if cap != resource.RLIM_INFINITY:
            pages_in_use = int(Path("/proc/self/statm").read_text().split()[0])
            limits.append(cap - pages_in_use * mmap.PAGESIZE)
    return min(limit for limit in limits if limit >= 0)
