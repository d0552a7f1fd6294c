"""Running the command line in this process, on the trips.csv that ``cli/conftest.py`` writes."""

import contextlib
import io
import shlex
from dataclasses import dataclass

import pandas as pd

from covastats.cli import main

FORMULA = "mode ~ cost + town"
FIT = f'fit trips.csv "{FORMULA}"'
TREE = "((bike,car)private,(bus,train)public)"
CLASSES = ["bike", "bus", "car", "train"]


@dataclass(frozen=True)
class Outcome:
    status: int
    out: str
    err: str

    @property
    def table(self):
        return pd.read_csv(io.StringIO(self.out))


def attempt(command):
    out, err = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        status = main(shlex.split(command))
    return Outcome(status, out.getvalue(), err.getvalue())


def run(command):
    outcome = attempt(command)
    assert outcome.status == 0, outcome.err
    return outcome


def refusal(command):
    """The one line with which the command fails."""
    outcome = attempt(command)
    assert outcome.status in (1, 2)
    assert outcome.out == ""
    (line,) = outcome.err.splitlines()
    assert line.startswith("covastats: error: ")
    assert "Unexpected" not in line
    return line
