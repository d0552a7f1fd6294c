"""The results of LCOVA."""

from functools import cached_property
from math import inf, isnan
from typing import Any, NoReturn

import numpy as np
import pandas as pd

from covastats.arrays import Array
from covastats.errors import NotAvailableError
from covastats.inference.covariance import Covariance
from covastats.inference.fit import Fit, Training
from covastats.inference.leverage import NO_COUNT, Leverage, why_no_errors
from covastats.results import notes
from covastats.results.coefficients import Interval
from covastats.results.head import HeadResults
from covastats.results.results import Results


def _refuse(what: str) -> NoReturn:
    raise NotAvailableError(
        f"LCOVA has no {what}: {NO_COUNT}. See results.leverage, compare held-out log-loss with cs.compare, "
        "or test in the Softmax fit, results.start."
    )


class LCOVAResults(Results):
    """Leveraged heads about a Softmax ``start``, with the ``record`` of their strengths.

    A column of ``params`` is one class's vector in one head: its Softmax coefficients, plus the head's move.
    """

    def __init__(
        self,
        fit: Fit,
        covariance: Covariance,
        training: Training | None,
        model: Any,
        record: Leverage,
        start: Results,
    ) -> None:
        super().__init__(fit, covariance, training, model)
        self.record = record
        self.start = start

    @property
    def leverage(self) -> pd.DataFrame:
        """One row for each stage: its ``strength``, and what held-out rows said.

        ``tried`` is the finite strength that did best on them. ``gain`` is its fall in the whole model's
        log-loss from Softmax's, in nats per observation, with ``std_err``; as the best of several, it is
        a little flattering. ``paid`` says that the gain was clear. All four are missing for a strength given.
        """
        record = self.record
        paid = [
            value < inf if chosen else None
            for value, chosen in zip(record.strength, record.chosen, strict=True)
        ]
        return pd.DataFrame(
            {
                "strength": record.strength,
                "tried": record.tried,
                "gain": record.gain,
                "std_err": record.std_err,
                "paid": pd.array(paid, dtype="boolean"),
            },
            index=pd.Index([stage.name for stage in self.fit.stages], name="stage"),
        )

    def _stage_result(self, index: int) -> HeadResults:
        return HeadResults(self, index)

    def _summary_tables(self) -> dict[str, pd.DataFrame]:
        table = self.leverage
        for name in ("strength", "tried"):
            table[name] = ["" if isnan(value) else f"{value:g}" for value in table[name]]
        table["paid"] = table["paid"].astype(object).map({True: "yes", False: "no"}).fillna("given")
        return {"Leverage: held-out gain over Softmax, in nats per observation": table}

    @property
    def notes(self) -> list[str]:
        """What a reader must know about this fit and its start, in sentences."""
        record, own = self.record, super().notes
        n_moved = sum(value < inf for value in record.strength)
        what = (
            f"Each head has {record.width} vector{'s' * (record.width > 1)} for each class below its node. "
            f"{n_moved} of {len(record.strength)} heads moved from the Softmax start; at infinite strength a "
            "head stays there."
        )
        if any(chosen and isnan(tried) for chosen, tried in zip(record.chosen, record.tried, strict=True)):
            what += " There were too few rows or clusters to hold any out."
        errors = why_no_errors(self.fit, record) or (
            "Errors are the sandwich of Softmax's and the heads' equations together. They are for the shrunken "
            "model at its strengths, and ignore how those were chosen."
        )
        return [what, *own, *notes.start_notes(self.start.fit), errors]

    @property
    def converged(self) -> bool:
        """Whether the start and every head reached an optimum, which for a head is a local one."""
        return super().converged and self.start.converged

    @cached_property
    def _errors(self) -> Array:
        try:
            return super()._errors
        except NotAvailableError:
            return np.full(self._estimates.shape, np.nan)

    def _criterion(self, name: str, price: float) -> NoReturn:
        _refuse(name)

    def _limits(self, alpha: float, method: Interval) -> Array:
        if method == "profile":
            _refuse("profile intervals, which invert a chi-square test")
        return super()._limits(alpha, method)

    def anova(self, *args: Any, **kwargs: Any) -> NoReturn:
        """Refused, like every chi-square test."""
        _refuse("chi-square tests")

    lr_test = parallel_test = wald_test = anova
