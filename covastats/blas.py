"""Holds BLAS to one thread, and puts the user's setting back however the work ends.

The OpenBLAS of NumPy's and SciPy's wheels has one setting for the whole process, which the last thread to
leave restores. Others, such as MKL, may have one for each thread, so whoever lowers it restores it.
"""

import os
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any, TypeAlias

from threadpoolctl import LibController, ThreadpoolController

# The libraries that have been lowered, with the thread counts to give back to them.
Lowered: TypeAlias = dict[LibController, int]


@dataclass
class _Holder:
    """A thread that is inside ``single_threaded_blas``."""

    watcher: weakref.ref[Any]
    allowed: int = 1
    lowered: Lowered = field(default_factory=dict)


_lock = threading.RLock()
_holders: dict[int, _Holder] = {}
_lowered_for_all: Lowered = {}


def single_threaded_blas() -> AbstractContextManager[int]:
    """Hold BLAS to one thread in a ``with`` block, whose value is the number that the caller had allowed it.

    That number is our own thread count, so threadpoolctl, ``OMP_NUM_THREADS``, joblib and Dask all
    govern covastats too.
    """
    thread = threading.get_ident()
    if thread in _holders:
        return nullcontext(_holders[thread].allowed)
    return _Hold(_release, thread)


@contextmanager
def single_threaded_worker() -> Iterator[None]:
    """For a thread that works within another's hold: lower what that hold may not reach."""
    lowered: Lowered = {}
    _lower(_libraries().per_thread, lowered)
    try:
        yield
    finally:
        _restore(lowered)


class _Hold(partial[None]):
    """A call of ``_release``, as a context manager that Ctrl-C cannot get past.

    An interrupt can strike as ``__exit__`` starts, before any ``try``. The ``with`` statement then drops
    this object, and a weak reference calls ``_release`` again. A method written in Python would leave
    ``self`` in the traceback, which a notebook keeps; that of ``partial`` does not.
    """

    __exit__ = partial.__call__

    def __enter__(self) -> int:
        (thread,) = self.args
        try:
            return _acquire(thread, self)
        except BaseException:
            _release(thread)
            raise


def _acquire(thread: int, hold: _Hold) -> int:
    libraries = _libraries()
    with _lock:
        holder = _holders[thread] = _Holder(weakref.ref(hold, partial(_release, thread)))
        counts = _lower(libraries.process_wide, _lowered_for_all)
        counts += _lower(libraries.per_thread, holder.lowered)
    holder.allowed = min(counts, default=os.cpu_count() or 1)
    return holder.allowed


def _release(thread: int, *_: object) -> None:
    """End a thread's hold. A call that was cut short can be repeated."""
    with _lock:
        if thread not in _holders:
            return
        _restore(_holders[thread].lowered)
        if len(_holders) == 1:
            _restore(_lowered_for_all)
        del _holders[thread]


def _release_after_fork() -> None:
    """A child starts afresh: the parent's other threads are not there to leave, or to free the lock."""
    global _lock
    _lock = threading.RLock()
    _release(threading.get_ident())
    _holders.clear()
    _restore(_lowered_for_all)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_release_after_fork)


@dataclass(frozen=True)
class _Libraries:
    """The loaded BLAS libraries, by the reach of their setting. Any in doubt count as ``per_thread``."""

    process_wide: list[LibController]
    per_thread: list[LibController]


@cache
def _libraries() -> _Libraries:
    import scipy.linalg  # noqa: F401 - SciPy has its own BLAS, which must be loaded to be found

    loaded = ThreadpoolController().select(user_api="blas").lib_controllers
    process_wide = [library for library in loaded if _is_process_wide(library)]
    return _Libraries(process_wide, [library for library in loaded if library not in process_wide])


def _is_process_wide(library: LibController) -> bool:
    return library.internal_api == "openblas" and library.threading_layer == "pthreads"


def _lower(libraries: Iterable[LibController], lowered: Lowered) -> list[int]:
    """Set the libraries to one thread, and return the user's counts, which ``lowered`` keeps."""
    counts = []
    for library in libraries:
        count = library.num_threads
        if count > 1:
            lowered.setdefault(library, count)
            _setter(library)(1)
        counts.append(lowered.get(library, 1))
    return counts


def _restore(lowered: Lowered) -> None:
    for library, count in lowered.items():
        _setter(library)(count)
    lowered.clear()


@cache
def _setter(library: LibController) -> Callable[[int], Any]:
    """The function that sets a library's thread count, from any thread."""
    if not _is_process_wide(library):
        return library.set_num_threads
    # threadpoolctl 3.8 gives this setting to the first thread that changes it, and silently ignores every
    # other. The last thread to leave need not be the first that came, so we call OpenBLAS itself.
    getter = next(name for name in library.check_symbols if hasattr(library.dynlib, name))
    return getattr(library.dynlib, getter.replace("_get_", "_set_"))
