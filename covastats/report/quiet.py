"""Silencing covastats' warnings in one thread."""

import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import cast

from covastats.errors import CovastatsWarning


@contextmanager
def without_warnings() -> Iterator[None]:
    """Ignore the covastats warnings that this thread raises.

    ``warnings.catch_warnings`` would silence every thread, and two that overlap can leave their filters for good.
    A filter matches by ``issubclass``, so this one's category has subclasses only in this thread.
    """
    owner = threading.get_ident()

    class OfThisThread(type):
        def __subclasscheck__(cls, category: type) -> bool:
            return threading.get_ident() == owner and issubclass(category, CovastatsWarning)

    class Ignored(Warning, metaclass=OfThisThread):
        pass

    warnings.simplefilter("ignore", Ignored)
    filters = cast(list[object], warnings.filters)
    try:
        yield
    finally:
        with suppress(ValueError):
            filters.remove(("ignore", None, Ignored, None, 0))
