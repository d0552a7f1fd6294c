"""The label columns of a table of effects, and the words that describe it."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from covastats.inference.effects.estimates import Averager
from covastats.inference.effects.scenarios import At

TARGET_WORDS = {
    "class": "each class probability",
    "group": "the probability of each group of classes",
    "stage": "each stage's conditional probability",
}

# What one row of estimates is about: the position of its scenario, its variable and its level.
Key = tuple[int, str, Any]


def label_columns(
    keys: Sequence[Key], level: str, cells: Mapping[str, pd.Index], averagers: Sequence[Averager], at: At
) -> dict[str, Any]:
    """Label columns for each key crossed with each cell, and a column ``at_x`` for each x named in ``at``."""
    n_cells = len(next(iter(cells.values())))
    key, cell = np.divmod(np.arange(len(keys) * n_cells), n_cells)
    places, names, levels = zip(*keys, strict=True)
    labels = {
        "variable": pd.Index(names).take(key),
        level: pd.Series(np.fromiter(levels, dtype=object, count=len(keys))[key], dtype=object),
        **{column: values.take(cell) for column, values in cells.items()},
    }
    held = {
        f"at_{name}": pd.Index([averager.held[name] for averager in averagers]).take(np.array(places)[key])
        for name in (averagers[0].held if isinstance(at, Mapping) else ())
    }
    return labels | held


def averaging_words(at: At, n_free: int, by_stage: bool = False) -> str:
    """In words, what the rows were."""
    averaged = "averaged over the rows" + " that reach the stage" * by_stage
    if isinstance(at, Mapping) and at:
        where = f"at the given {', '.join(map(str, at))}"
        return where if len(at) >= n_free else f"{where} and otherwise {averaged}"
    if at == "mean":
        return f"with numbers at their means and any factors {averaged}"
    return "with numbers at their means and factors at their commonest levels" if at else averaged


def base_words(compared: Mapping[str, list[Any] | None]) -> str:
    """A sentence on the values from which changes are measured, if there are any."""
    bases = [f"{name} = {values[0]}" for name, values in compared.items() if values]
    return f" Changes are from {', '.join(bases[:8])}{', ...' * (len(bases) > 8)}." if bases else ""
