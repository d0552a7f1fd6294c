import numpy as np
import pandas as pd
import pytest

import covastats as cs
from support.commands import FORMULA, TREE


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


@pytest.fixture(autouse=True)
def data(tmp_path, monkeypatch):
    """The rows of trips.csv, in a folder of the test's own."""
    monkeypatch.chdir(tmp_path)
    frame = trips()
    frame.to_csv("trips.csv", index=False)
    return frame


@pytest.fixture
def fitted(data):
    """The results that model.json holds."""
    results = cs.COVA.from_formula(FORMULA, data, TREE).fit()
    results.save("model.json")
    return results
