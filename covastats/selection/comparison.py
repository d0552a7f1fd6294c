"""What ``compare`` returns."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from covastats.errors import check_option
from covastats.hooks import Reportable
from covastats.tree import Tree


@dataclass(frozen=True, repr=False, eq=False)
class Comparison(Reportable):
    """Held-out log-loss in nats for each observation, on the same rows and folds for every model.

    table           by ``model``, in the order given: ``log_loss`` and its paired ``difference`` from the
                    ``best`` model's, each with a standard error
    stages          a row for each ``model`` and ``stage`` of ``tree``; ``contribution`` and ``difference``
                    sum to those of ``table``
    n_dropped       the rows of the first model's data that lack a cluster, or a value that some model needs
    held_out        the rows scored, with their ``label``, ``fold`` and ``count``; a row whose count was
                    shared between folds appears once for each
    searched_trees  for each model on a searched tree, the tree that each fold chose
    notes           what a reader must know about the rows and the fits
    """

    table: pd.DataFrame
    stages: pd.DataFrame
    tree: Tree
    best: Any
    cv: int
    nobs: float
    n_dropped: int
    n_clusters: int | None
    held_out: pd.DataFrame
    log_probabilities: Mapping[Any, pd.DataFrame]
    searched_trees: Mapping[Any, tuple[Tree, ...]]
    notes: tuple[str, ...]

    def predict(self, model: Any) -> pd.DataFrame:
        """One model's out-of-fold class probabilities, for the rows of ``held_out``."""
        check_option("model", model, tuple(self.log_probabilities))
        return np.exp(self.log_probabilities[model])

    def summary(self) -> str:
        """The result as text."""
        clusters = "" if self.n_clusters is None else f" in {self.n_clusters:,} clusters"
        head = f"Held-out log-loss in nats: {self.cv} folds, {self.nobs:,.0f} observations{clusters}"
        table = self.table.to_string(float_format="{:.4f}".format)
        return "\n".join([head, table, f"Lowest: {self.best}", *self.notes])

    def __repr__(self) -> str:
        return self.summary()
