"""The summary and the stage objects."""

from functools import cached_property
from typing import TYPE_CHECKING, Any

import pandas as pd

from covastats.results.coefficients import Coefficients
from covastats.results.stage_list import StageList

if TYPE_CHECKING:
    from statsmodels.iolib.summary import Summary


class Display(Coefficients):
    """Views of a fit in statsmodels' own types."""

    def summary(self, alpha: float = 0.05, odds_ratios: bool = False) -> "Summary":
        """The fit, the tree, each stage's coefficients with 1 - alpha intervals, and the ``notes``.

        Print it, or call ``as_html``, ``as_latex`` or ``as_csv``. With ``odds_ratios``, the intervals are theirs.
        """
        from covastats.results.summary import summarise

        return summarise(self, alpha, odds_ratios, self._summary_tables())

    def _summary_tables(self) -> dict[str, pd.DataFrame]:
        """Further tables for the summary, by title; a subclass's hook."""
        return {}

    @cached_property
    def stages(self) -> StageList:
        """Each stage as a statsmodels result, by position or name: GLM Binomial, or MNLogit if many-way.

        It holds our estimates and covariance, on the stage's rows and without its aliased columns.
        """
        return StageList(self.fit, self._stage_result)

    def _stage_result(self, index: int) -> Any:
        """The object for one stage; a subclass's hook."""
        from covastats.results.stage_objects import stage_object

        training = self.require_training("A statsmodels stage")
        return stage_object(self.fit, training, index, self.covariance.blocks[index], self.separated)
