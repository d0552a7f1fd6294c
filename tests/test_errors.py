"""Silencing a warning in one thread."""

import threading

import pytest

from covastats.errors import CovastatsWarning, silenced, warn


def test_a_report_does_not_silence_another_thread():
    with pytest.warns(CovastatsWarning) as caught, silenced(CovastatsWarning):
        warn("the report's", CovastatsWarning)
        other = threading.Thread(target=warn, args=("another thread's", CovastatsWarning))
        other.start()
        other.join()
    assert [str(warning.message) for warning in caught] == ["another thread's"]
