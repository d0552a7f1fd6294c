"""The record of a model's random intercepts. Their loadings are saved with the coefficients, as further vectors."""

from dataclasses import replace
from typing import Any, Self

import numpy as np
import pandas as pd
from msgspec import Struct

from covastats.inference.fit import Fit, Fitted
from covastats.inference.mixed.components import sd_limits
from covastats.inference.mixed.fit import GroupModes, MixedFitted, Quadrature
from covastats.intercepts import AveragedStructure, Random, RandomIntercepts
from covastats.storage.fields import SAVED_ALPHA, Number, Size, as_table, as_vector, require
from covastats.structure import TreeStructure


class SavedIntercepts(Struct):
    """How the intercepts vary and were integrated, the 95% limits of their spread, and each group's modes."""

    kind: Random
    scale: list[Size]
    quadrature: Quadrature
    plain_logliks: list[float]
    sd_limits: list[list[Number]]
    groups: list[str | int | float | bool]
    modes: list[list[float]]
    std_err: list[list[Size]]

    @classmethod
    def of(cls, fitted: MixedFitted) -> Self:
        known = fitted.groups
        return cls(
            kind=fitted.intercepts.kind,
            scale=fitted.structure.scale.tolist(),
            quadrature=fitted.quadrature,
            plain_logliks=fitted.plain_logliks.tolist(),
            sd_limits=sd_limits(fitted, SAVED_ALPHA).tolist(),
            groups=list(map(_as_saved, known.labels.tolist())),
            modes=known.modes.tolist(),
            std_err=known.std_err.tolist(),
        )

    def averaging(self, blank: Fit) -> Fit:
        """The ``blank`` fit, with room among its vectors for the loadings."""
        assert isinstance(blank.structure, TreeStructure)
        require(blank.columns.coordinates.intercept is not None, "random_intercepts need columns.intercept")
        intercepts = RandomIntercepts(blank.structure, self.kind)
        scale = as_vector(self.scale, intercepts.pattern.shape[1], "random_intercepts.scale")
        return replace(blank, structure=AveragedStructure.over(intercepts, scale[None]))

    def restore(self, averaged: Fitted) -> MixedFitted:
        n_stages, n_vectors = len(averaged.fit.stages), len(averaged.fit.structure.contrasts)
        labels, shape = pd.Index(self.groups, tupleize_cols=False), (n_vectors, len(self.groups))
        require(
            labels.is_unique and len(labels) == averaged.fit.sample.n_clusters,
            "the groups do not suit the sample",
        )
        require(
            len(self.quadrature.points) == n_stages, "quadrature.points must have an entry for each stage"
        )
        return MixedFitted.of(
            averaged,
            quadrature=self.quadrature,
            groups=GroupModes(
                labels, as_table(self.modes, shape, "modes"), as_table(self.std_err, shape, "std_err")
            ),
            plain_logliks=as_vector(self.plain_logliks, n_stages, "plain_logliks"),
            sd_limits={SAVED_ALPHA: as_table(self.sd_limits, (2, n_vectors), "sd_limits")},  # type: ignore[arg-type]
        )


def _as_saved(label: Any) -> str | int | float | bool:
    """A group such as a date is saved as its text, by which new rows still find it."""
    return (
        label
        if type(label) in (str, int, bool) or (type(label) is float and np.isfinite(label))
        else str(label)
    )
