"""A slow fit shows a bar on a terminal, and nowhere else."""

import io

import pytest

import covastats as cs
from covastats import progress
from support.data import simulate


class Stream(io.StringIO):
    def __init__(self, is_terminal):
        super().__init__()
        self.isatty = lambda: is_terminal


@pytest.mark.parametrize(
    ("delay", "is_terminal", "shown"), [(0, True, True), (0, False, False), (1e9, True, False)]
)
def test_the_solver_shows_a_bar_once_it_is_slow(monkeypatch, delay, is_terminal, shown):
    monkeypatch.setattr(progress, "DELAY_SECONDS", delay)
    monkeypatch.setattr("sys.stderr", stream := Stream(is_terminal))
    cs.COVA(*simulate(200, 3, 3)).fit()
    assert ("Fitting" in stream.getvalue()) == shown
