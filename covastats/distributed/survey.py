"""A survey's strata and PSUs, learned from partitions. Only their hashed ids travel, and one label for each stratum."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from covastats.arrays import Array
from covastats.distributed.clusters import cluster_keys
from covastats.sample.survey import Placement, Strata, StrataSummary, lay_out
from covastats.sample.survey_design import Lonely
from covastats.tables import take

_PLACE = ["strata", "psu", "fpc"]


def hashed_places(placement: Placement) -> pd.DataFrame:
    """Each row's stratum and PSU as keys that all partitions agree on, and its fpc; zeros for what is not given."""
    none = np.zeros(placement.n_rows, dtype=np.uint64)
    strata, psu = (none if ids is None else cluster_keys(ids) for ids in (placement.strata, placement.psu))
    return pd.DataFrame(
        {"strata": strata, "psu": psu, "fpc": none if placement.fpc is None else placement.fpc}
    )


def _cell_keys(places: pd.DataFrame) -> Array:
    return pd.util.hash_pandas_object(places[["strata", "psu"]], index=False).to_numpy()


@dataclass(frozen=True, eq=False)
class Cells:
    """The design, and the cell (``codes``) of each of the sorted ``keys``."""

    strata: Strata
    keys: Array
    codes: Array

    def of(self, placement: Placement, positions: Array | None) -> Array:
        """The cells of some of a partition's rows."""
        return self.codes[np.searchsorted(self.keys, take(_cell_keys(hashed_places(placement)), positions))]


@dataclass(frozen=True, eq=False)
class Census:
    """Some partitions' distinct ``places``, with their ``rows`` and how many are ``used``; and strata's ``labels``."""

    places: pd.DataFrame
    labels: Mapping[int, Any]

    @classmethod
    def of(cls, placement: Placement, used: Array | None) -> "Census":
        """Of one partition, whose rows at the positions ``used`` are in the fit."""
        places = hashed_places(placement)
        is_used = np.zeros(len(places), dtype=np.intp)
        is_used[slice(None) if used is None else used] = 1
        firsts = places["strata"].drop_duplicates()
        labels = [] if placement.strata is None else placement.strata[firsts.index.to_numpy()].tolist()
        return cls(
            _distinct(places.assign(rows=1, used=is_used)), dict(zip(firsts.tolist(), labels, strict=False))
        )

    @classmethod
    def merge(cls, parts: Sequence["Census"]) -> "Census":
        """Of several partitions together."""
        labels = {key: label for part in parts for key, label in part.labels.items()}
        return cls(_distinct(pd.concat([part.places for part in parts])), labels)

    def lay_out(self, columns: Mapping[str, str | None], lonely: Lonely) -> tuple[StrataSummary, Cells, int]:
        """The checked design, its cells, and how many of those have rows in the fit."""
        places = self.places
        strata, psu, fpc = (places[role].to_numpy() if role in columns else None for role in _PLACE)
        placement = Placement(len(places), strata, psu, fpc)
        summary, design, codes = lay_out(placement, columns, lonely, places["rows"].to_numpy(), self.labels)
        keys = _cell_keys(places)
        order = np.argsort(keys)
        return summary, Cells(design, keys[order], codes[order]), int(np.count_nonzero(places["used"]))


def _distinct(places: pd.DataFrame) -> pd.DataFrame:
    return places.groupby(_PLACE, sort=False, as_index=False).sum()
