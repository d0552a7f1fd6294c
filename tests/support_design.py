"""A table with a column of every kind that users bring."""

import json

import msgspec
import numpy as np
import pandas as pd
from scipy import sparse

from covastats.storage.design import SavedDesign, saved_design


def table(n=120, seed=0):
    rng = np.random.default_rng(seed)

    def draw(*values):
        return rng.permutation(np.resize(values, n))

    return pd.DataFrame(
        {
            "y": draw("u", "v", "w"),
            "x": rng.normal(size=n),
            "z": rng.uniform(1, 5, size=n),
            "k": draw(10, 20, 30, 40),
            "g": draw("a", "b", "c"),
            "h": draw("p", "q"),
            "flag": draw(True, False),
            "nullable": pd.array(draw(1, 2, 5), dtype="Int64"),
            "maybe": pd.array(draw(True, False), dtype="boolean"),
            "text": pd.array(draw("r", "s", "t"), dtype="string"),
            "rank": pd.Categorical(draw("low", "mid", "high"), ["low", "mid", "high"], ordered=True),
            "unused": pd.Categorical(draw("m", "k"), ["m", "never", "k"]),
            "day": pd.to_datetime(draw("2020-01-01", "2021-06-01", "2022-03-05")),
            "my x": rng.uniform(1, 2, size=n),
            "not.work": rng.uniform(1, 2, size=n),
            "Sepal.Length": rng.uniform(1, 2, size=n),
        },
        index=np.arange(n) + 100,
    )


def dense(matrix):
    return matrix.toarray() if sparse.issparse(matrix) else np.asarray(matrix, dtype=float)


def through_a_file(encoder):
    """The encoder that loading gives back."""
    text = json.dumps(msgspec.to_builtins(saved_design(encoder)), allow_nan=False)
    return msgspec.convert(json.loads(text), SavedDesign).restore()
