"""Running the command line in this process, and the data for it."""

import contextlib
import io
import shlex
from dataclasses import dataclass

import numpy as np
import pandas as pd

from covastats.cli import main

FORMULA = "mode ~ cost + town"
FIT = f'fit trips.csv "{FORMULA}"'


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


def trips(n=240):
    rng = np.random.default_rng(0)
    cost, age = rng.normal(size=n).round(3), rng.integers(18, 80, n)
    scores = np.outer(cost, [0.0, 1.0, -0.5, 0.5]) + rng.gumbel(size=(n, 4))
    mode = pd.Series(np.array(["bike", "bus", "car", "train"])[scores.argmax(axis=1)])
    return pd.DataFrame(
        {
            "id": [f"{row:04d}" for row in range(n)],
            "mode": mode,
            "kind": np.where(mode.isin(["bus", "train"]), "public", "private"),
            "cost": cost,
            "age": age,
            "town": rng.choice(["Québec", "York", "Zürich"], n),
            "home": np.arange(n) // 4,
            "n": rng.integers(0, 4, n),
            "w": rng.uniform(0.5, 2, n).round(2),
        }
    )
