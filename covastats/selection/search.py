"""What ``search_tree`` returns."""

from dataclasses import dataclass

import pandas as pd

from covastats.hooks import Reportable
from covastats.models import COVA
from covastats.results.results import Results
from covastats.selection.settings import Settings
from covastats.tree import Tree

CRITERIA = {"aic": "AIC", "bic": "BIC", "cv": "cross-validated log-loss"}


@dataclass(frozen=True, repr=False, eq=False)
class Search(Reportable):
    """The best tree found, its nearest rivals, and how firmly the data support it. Lower scores are better.

    model        the model that was searched, now on the best tree
    ranking      by ``rank`` from 1: the ``tree`` as Newick text, its ``score``, its ``difference`` from the
                 best, and after a bootstrap the share of resamples that it ``wins``
    stages       by ``stage``: its ``rows``, and its ``score``; these sum to the tree's
    support      after a bootstrap, by ``stage``: the share of resamples whose best tree has this very
                 ``split``, and the share in which its classes form a ``group``, however divided
    start_score  the score of the model's own tree, ``start``; None unless that is binary
    n_splits     the number of distinct splits that were fitted
    """

    model: COVA
    settings: Settings
    ranking: pd.DataFrame
    stages: pd.DataFrame
    support: pd.DataFrame | None
    bootstrap: int
    start: Tree
    start_score: float | None
    n_splits: int
    clusters: pd.Series | None

    @property
    def tree(self) -> Tree:
        """The best tree, marked as searched: a fit on it says that its p-values ignore the search."""
        return self.model.tree

    @property
    def score(self) -> float:
        """The best tree's AIC or BIC, or its held-out log-loss in nats for each observation."""
        return float(self.ranking["score"].iloc[0])

    @property
    def criterion(self) -> str:
        """``"aic"``, ``"bic"`` or ``"cv"``."""
        return self.settings.criterion

    @property
    def method(self) -> str:
        """``"exact"`` or ``"heuristic"``."""
        return self.settings.method

    @property
    def exact(self) -> bool:
        """Whether the tree is provably the best, and the ranking complete as far as it goes."""
        return self.method == "exact"

    @property
    def n_dropped(self) -> int:
        """The number of rows dropped for a missing value or cluster id."""
        return self.model.dataset.sample.n_dropped

    def fit(self) -> Results:
        """The default fit on the best tree, with the search's clusters. For other options, use ``model.fit``."""
        return self.model.fit(groups=self.clusters)

    def summary(self) -> str:
        """The result as text."""
        kind = "binary tree" if self.settings.shape == "binary" else "chain"
        how = "exact search" if self.exact else "heuristic search, which may miss the optimum"
        lines = [f"Best {kind} by {CRITERIA[self.criterion]} ({how}; {self.n_splits:,} splits fitted)"]
        if self.n_dropped:
            lines.append(
                f"{self.n_dropped:,} of {self.model.dataset.sample.n_rows:,} rows dropped for missing values."
            )
        decimals = "{:.4f}" if self.criterion == "cv" else "{:.2f}"
        numbers = self.ranking.drop(columns="tree").reset_index()
        rows = numbers.to_string(index=False, float_format=decimals.format).splitlines()
        texts = ["tree", *(text if len(text) <= 200 else text[:197] + "..." for text in self.ranking["tree"])]
        lines += [self.tree.draw(), "", *(f"{row}  {text}" for row, text in zip(rows, texts, strict=True))]
        if self.support is not None:
            lines += ["", f"Support in {self.bootstrap:,} bootstrap resamples"]
            lines.append(self.support.to_string(float_format="{:.0%}".format, max_rows=60))
        return "\n".join(lines)

    def __repr__(self) -> str:
        return self.summary()
