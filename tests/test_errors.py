"""Where warnings point, how they are silenced in one thread, and the wording of messages."""

import threading

import numpy as np
import pytest

import covastats as cs
from covastats.errors import CovastatsWarning, classes_that, silenced, warn
from support.data import frame


def test_a_report_does_not_silence_another_thread():
    with pytest.warns(CovastatsWarning) as caught, silenced(CovastatsWarning):
        warn("the report's", CovastatsWarning)
        other = threading.Thread(target=warn, args=("another thread's", CovastatsWarning))
        other.start()
        other.join()
    assert [str(warning.message) for warning in caught] == ["another thread's"]


def test_a_warning_from_a_cached_property_points_at_the_user():
    data = frame(400, 2).assign(c=np.arange(400) % 10)
    results = cs.COVA.from_formula("y ~ x + alone", data.assign(alone=data["c"] == 0)).fit(groups="c")
    with pytest.warns(CovastatsWarning, match="errors are NaN") as caught:
        results.tidy()
    assert caught[0].filename == __file__


def test_the_verb_agrees_with_the_classes():
    assert classes_that(["d"], "lies", "lie") == "Class 'd' lies"
    assert classes_that(["d", "e"], "lies", "lie") == "Classes 'd', 'e' lie"
