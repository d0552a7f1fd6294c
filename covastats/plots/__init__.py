"""Plots of results. Each takes ``ax=None``, returns the axes and computes no statistics.

Labels are drawn as typed, and shortened in the middle only where the rows leave no room. ``[i]``
marks stage ``i``, as in ``Tree.draw``. Colours are Okabe and Ito's, and never the only cue.
"""

from covastats.plots.curves import probabilities
from covastats.plots.dendrogram import tree
from covastats.plots.diagnosis import checks, influence
from covastats.plots.estimates import coefficients, effect_by_stage, marginal_effects
from covastats.plots.heterogeneity import random_effects, sensitivity
from covastats.plots.losses import (
    calibration,
    comparison,
    convergence,
    decomposition,
    differences,
    ova_bound,
    stage_weights,
)

__all__ = [
    "calibration",
    "checks",
    "coefficients",
    "comparison",
    "convergence",
    "decomposition",
    "differences",
    "effect_by_stage",
    "influence",
    "marginal_effects",
    "ova_bound",
    "probabilities",
    "random_effects",
    "sensitivity",
    "stage_weights",
    "tree",
]
