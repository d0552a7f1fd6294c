"""Spreads blocks of work over the cores, with BLAS held to one thread meanwhile.

Plain threads are used rather than numba's parallel loops, whose default threading layer is safe
neither across a fork nor when entered from several threads.
"""

import atexit
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import takewhile
from queue import SimpleQueue
from typing import Any, TypeVar

from covastats.blas import single_threaded_blas as single_threaded_blas
from covastats.blas import single_threaded_worker

Item = TypeVar("Item")
Result = TypeVar("Result")

_N_CORES = os.cpu_count() or 1


class _Pool:
    """Worker threads, started as they are needed, up to one for each core.

    ``ThreadPoolExecutor`` takes its locks in Python code, where Ctrl-C can leave one held and so hang
    every later fit. ``SimpleQueue`` is written in C.
    """

    def __init__(self) -> None:
        self._tasks: SimpleQueue[tuple[Callable[[], Any], SimpleQueue[Any]]] = SimpleQueue()
        self._working: list[Any] = []  # a lock for each worker, which it holds during a task
        self._unfinished: set[SimpleQueue[Any]] = set()

    def submit(self, task: Callable[[], Result]) -> Callable[[], Result]:
        """Start a task. Returns a function that waits for it, and gives its result or raises its error."""
        outcome: SimpleQueue[Any] = SimpleQueue()
        self._unfinished.add(outcome)
        self._tasks.put((task, outcome))
        if len(self._working) < min(len(self._unfinished), _N_CORES):
            working = threading.Lock()
            threading.Thread(target=self._serve, args=(working,), name="covastats", daemon=True).start()
            self._working.append(working)

        def wait() -> Result:
            result, error = outcome.get()
            if error is not None:
                raise error
            return result

        return wait

    def finish(self) -> None:
        """Wait for the tasks that are running, lest the process unload a library under them."""
        for working in self._working:
            with working:
                pass

    def _serve(self, working: Any) -> None:
        while True:
            self._run(working, *self._tasks.get())

    def _run(self, working: Any, task: Callable[[], Any], outcome: SimpleQueue[Any]) -> None:
        try:
            with working, single_threaded_worker():
                ending: tuple[Any, BaseException | None] = task(), None
        except BaseException as error:
            ending = None, error
        self._unfinished.remove(outcome)
        outcome.put(ending)


_pool = _Pool()
_this_thread = threading.local()


def _restart_after_fork() -> None:
    global _pool, _this_thread
    _pool = _Pool()
    _this_thread = threading.local()


atexit.register(lambda: _pool.finish())
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_restart_after_fork)


def map_shares(work: Callable[[Iterator[Item]], Result], items: Sequence[Item]) -> list[Result]:
    """Deal the items out to the threads, and call ``work`` once on each thread's share.

    The deal is fixed, so sums come out the same on every run. After an error or Ctrl-C, the other
    shares end at their next item.
    """
    if getattr(_this_thread, "has_share", False):
        return [work(iter(items))]
    with single_threaded_blas() as allowed:
        n_shares = min(allowed, len(items))
        if n_shares < 2:
            return [work(iter(items))]
        stopped = False

        def run(share: int) -> Result:
            nonlocal stopped
            try:
                _this_thread.has_share = True
                return work(takewhile(lambda _: not stopped, items[share::n_shares]))
            except BaseException:
                stopped = True
                raise
            finally:
                _this_thread.has_share = False

        try:
            others = [_pool.submit(partial(run, share)) for share in range(1, n_shares)]
            return [run(0), *(wait() for wait in others)]
        finally:
            stopped = True


def map_items(work: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """``[work(item) for item in items]``, on all threads."""
    shares = map_shares(lambda share: [work(item) for item in share], items)
    return [shares[i % len(shares)][i // len(shares)] for i in range(len(items))]


def row_slices(n_rows: int, block_rows: int) -> list[slice]:
    """Consecutive slices of at most ``block_rows`` rows that cover ``n_rows``."""
    step = max(block_rows, 1)
    return [slice(start, min(start + step, n_rows)) for start in range(0, n_rows, step)]
