"""The one place where compile flags are set.

Full ``fastmath`` is never used, since it lets the compiler assume that nothing is NaN or infinite.
"""

from collections.abc import Callable
from typing import Any

from numba import njit

from covastats.kernels.cache import CachingCompiler

Function = Callable[..., Any]


def kernel(function: Function) -> Function:
    """Compile a loop. Its sums may be reordered, which is what lets them use vector instructions."""
    return njit(
        function,
        nogil=True,
        error_model="numpy",
        fastmath={"reassoc", "contract"},
        pipeline_class=CachingCompiler,
    )


def scalar(function: Function) -> Function:
    """Compile a function of scalars for inlining into kernels, with its arithmetic kept in order."""
    return njit(function, error_model="numpy", fastmath={"contract"}, forceinline=True)
