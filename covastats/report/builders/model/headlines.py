"""Each variable's largest effect, which is the same whatever the order, coding or reference of its levels."""

from dataclasses import dataclass
from math import comb
from typing import Any

import numpy as np
import pandas as pd

from covastats.report.builders.model.contrasts import Contrasts
from covastats.results.results import Results, fitted_of

# Sizes that agree to so many decimals are ties, which rounding error must not decide.
TIE_DECIMALS = 9


@dataclass(frozen=True)
class Headline:
    """A ``variable`` going from ``start`` to ``stop``: its ``effects`` on the classes, and any ``on_stages``.

    ``largest_z`` is the clearest of the ``n_comparisons`` that it was chosen from.
    """

    variable: str
    start: Any
    stop: Any
    effects: pd.DataFrame
    on_stages: pd.DataFrame | None
    largest_z: float
    n_comparisons: int

    @property
    def size(self) -> float:
        """The largest change of a class's probability."""
        return float(self.effects["estimate"].abs().max())


def headlines(results: Results, chosen: Contrasts) -> list[Headline]:
    """One for each variable with an estimable effect, the largest first."""
    several = {name: values for name, values in chosen.candidates.items() if len(values) > 2}
    trials = _effects(results, chosen, several)
    pairs = chosen.candidates | {name: _furthest_apart(several[name], trials[name]) for name in several}
    effects = _effects(results, chosen, pairs)
    has_stages = results.tree is not None and len(fitted_of(results).fit.stages) > 1
    on_stages = _effects(results, chosen, pairs, of="stage") if has_stages else {}
    found = [
        Headline(
            name,
            start,
            stop,
            effects[name],
            on_stages.get(name),
            pd.concat([effects[name], trials.get(name)])["statistic"].abs().max(),
            comb(len(chosen.candidates[name]), 2) * len(results.classes),
        )
        for name, (start, stop) in pairs.items()
    ]
    estimable = [headline for headline in found if not np.isnan(headline.size)]
    return sorted(estimable, key=lambda headline: -round(headline.size, TIE_DECIMALS))


def _effects(
    results: Results, chosen: Contrasts, between: dict[str, list[Any]], **options: Any
) -> dict[str, pd.DataFrame]:
    """For each variable, the changes from its first value to each of the others."""
    if not between:
        return {}
    effects = results.get_margeff(variables=list(between), between=between, **chosen.rows, **options)
    return dict(iter(effects.summary_frame().groupby("variable", sort=False)))


def _furthest_apart(levels: list[Any], changes: pd.DataFrame) -> list[Any]:
    """The two levels between which some class's probability differs most, in their given order."""
    from_first = np.nan_to_num(changes["estimate"].to_numpy()).reshape(len(levels) - 1, -1)
    heights = np.vstack([np.zeros(from_first.shape[1]), from_first]).round(TIE_DECIMALS)
    widest = heights[:, np.ptp(heights, axis=0).argmax()]
    start, stop = sorted([widest.argmin(), widest.argmax()])
    return levels[:2] if start == stop else [levels[start], levels[stop]]
