"""Sizes beyond which a request is refused before it can exhaust memory."""

import mmap
import os
from collections.abc import Sequence
from contextlib import suppress
from math import inf
from pathlib import Path

from covastats.errors import NotAvailableError, TooLargeError

MAX_CLASSES = 5_000
MAX_COLUMNS = 10_000
# A sparse design with more columns than that is wide. It may have a hashing vectoriser's default, and a constant.
MAX_WIDE_COLUMNS = 2**20 + 1
MAX_WIDE_COEFFICIENTS = 100_000_000
MAX_BASIS_FUNCTIONS = 1_000
MAX_DRAWS = 100_000
# Random intercepts that are correlated with each other, which at this number have 78 variances and covariances.
MAX_CORRELATED = 12
# Of a quadrature: the points in each dimension, and the nodes of their grid.
MAX_POINTS, MAX_NODES = 150, 200_000
# The optimiser keeps some fifty copies of them.
MAX_HEAD_COEFFICIENTS = 10_000_000
# A square matrix of this order takes 3.2 GB, and inverting it a few times that.
MAX_JOINT_PARAMETERS = 20_000
# Multiplications, as estimated beforehand. One core does about 1e12 of them in a minute.
MAX_FIRTH_WORK = 1e12
MAX_PROFILE_WORK = 3e11
# The cubes of the orders of the matrices that CR2 may have to diagonalise, each at some ten times that cost.
MAX_LEVERAGE_WORK = 5e11
# Multiplications in all the checks of a fit, and the degrees of freedom of one.
MAX_CHECK_WORK = 3e12
MAX_CHECK_DF = 100
# Asking the system takes longer than a prediction for one row, so smaller sizes pass unchecked.
_SURELY_FITS = 2**27
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def no_errors_if_wide(n_columns: int) -> str:
    """Why a wide fit has no covariance."""
    return (
        f"A fit of {n_columns:,} columns has no standard errors, intervals, tests or AIC: beyond {MAX_COLUMNS:,} "
        "columns, the matrix of columns by columns that they need is not made."
    )


def check_narrow(n_columns: int, purpose: str) -> None:
    """Refuse something that a wide design cannot have."""
    if n_columns > MAX_COLUMNS:
        raise NotAvailableError(
            f"{purpose} is not available beyond {MAX_COLUMNS:,} columns, and this design has {n_columns:,}. "
            "So wide a design gives ridge fits of COVA, OVA and Softmax in memory, with their coefficients and "
            "predictions. cs.compare and cs.audit can judge those."
        )


def check_columns(n_columns: int, *, is_sparse: bool) -> None:
    """Refuse a design of too many columns."""
    if n_columns > (MAX_WIDE_COLUMNS if is_sparse else MAX_COLUMNS):
        raise TooLargeError(
            f"exog has {n_columns:,} columns; the limit is {MAX_COLUMNS:,}, "
            f"or {MAX_WIDE_COLUMNS:,} for a sparse matrix under a ridge."
        )


def check_coefficients(n_classes: int, n_columns: int) -> None:
    """Refuse a wide model of too many slopes."""
    if (n_slopes := (n_classes - 1) * (n_columns - 1)) > MAX_WIDE_COEFFICIENTS:
        raise TooLargeError(
            f"{n_classes:,} classes on {n_columns:,} columns make {n_slopes:,} slopes; the limit is "
            f"{MAX_WIDE_COEFFICIENTS:,}. Use fewer columns or classes."
        )


def check_wide_stage(name: str, n_rows: int, n_columns: int, n_vectors: int) -> None:
    """Refuse a stage of a wide model whose working copies, by row and by column, cannot fit in memory."""
    needed = 8 * 10 * (n_rows + n_columns) * n_vectors
    if needed > _SURELY_FITS and needed > (limit := memory_limit()):
        raise TooLargeError(
            f"Stage {name!r} has {n_vectors:,} vectors on {n_rows:,} rows and {n_columns:,} columns, and would take "
            f"{needed / 1e9:,.1f} GB of memory; the limit here is {limit / 1e9:,.1f} GB. "
            "Use a tree with fewer branches at each node, or fewer columns."
        )


def check_heads(classes: Sequence[int], width: int, n_columns: int) -> None:
    """Refuse LCOVA heads, over these numbers of ``classes``, that are too large to fit."""
    vectors, coefficients = max(classes) * width, sum(classes) * width * n_columns
    if vectors > MAX_CLASSES or coefficients > MAX_HEAD_COEFFICIENTS:
        raise TooLargeError(
            f"LCOVA at width {width:,} would have {vectors:,} vectors in its first head and {coefficients:,} "
            f"coefficients in all; the limits are {MAX_CLASSES:,} and {MAX_HEAD_COEFFICIENTS:,}. "
            "Use a smaller width, a more balanced tree or fewer columns."
        )


def check_draws(draws: int, n_clusters: int) -> None:
    """Refuse a bootstrap whose counts, a byte for each cluster in each draw, cannot fit in memory."""
    if (needed := int(draws) * n_clusters) > _SURELY_FITS and needed > memory_limit() / 2:
        raise TooLargeError(
            f"{draws:,} draws of {n_clusters:,} clusters would take {needed / 1e9:,.1f} GB of memory. "
            "With so many clusters, cov_type='CR2' gives the same errors."
        )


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
