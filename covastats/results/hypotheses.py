"""Tests of hypotheses."""

from typing import Any

import numpy as np
import pandas as pd

from covastats.arrays import Array
from covastats.errors import CovastatsError, listing
from covastats.inference.hypotheses.anova import type_two_tests
from covastats.inference.hypotheses.nested import Fitted, nested_test, shared_slopes_test
from covastats.inference.hypotheses.outcome import ChiSquare, has_sandwich, require_unshrunken
from covastats.inference.hypotheses.wald import Wald
from covastats.results import restrictions
from covastats.results.coefficients import Coefficients

_FIELDS = {"statistic": float, "df": int, "pvalue": float, "test": str}


def _row(outcome: ChiSquare) -> list[Any]:
    return [getattr(outcome, field) for field in _FIELDS]


class _TestSeries(pd.Series):
    """A Series whose small p-value prints as such; among text, pandas would print it as 0.0."""

    def __repr__(self) -> str:
        return self.map(lambda value: f"{value:.6g}" if isinstance(value, float) else value).to_string()


def _series(outcome: ChiSquare) -> pd.Series:
    return _TestSeries(_row(outcome), index=list(_FIELDS), dtype=object)


class Hypotheses(Coefficients):
    """Tests within and across stages. Each gives a chi-square ``statistic``, ``df``, ``pvalue`` and its ``test``.

    The test is the one that is valid for the fit: the likelihood ratio under maximum likelihood, the
    penalised likelihood ratio on a Firth stage, and Wald's under a sandwich. A ridge allows none.
    """

    def anova(self) -> pd.DataFrame:
        """Type II tests: a row for each ``term`` and ``stage``, and for the stage ``"total"``.

        A term is dropped from the model that lacks the terms containing it, and ``df`` is the loss of rank.
        Softmax and shared slopes have only totals. OVA has no joint likelihood, so its totals are Wald tests.
        """
        require_unshrunken(self.fit, "anova()")
        training = self.training if has_sandwich(self.fit) else self.require_training("anova()")
        rows = [
            [term, "total" if stage is None else self.fit.stages[stage].name, *_row(outcome)]
            for term, stage, outcome in type_two_tests(self.fit, self.covariance, training)
        ]
        table = pd.DataFrame(rows, columns=["term", "stage", *_FIELDS])
        return table if rows else table.astype(_FIELDS)

    def lr_test(self, other: "Hypotheses") -> pd.Series:
        """Test the smaller of two fits against the larger. They must be nested, on the same rows and tree."""
        if not isinstance(other, Hypotheses):
            raise CovastatsError(
                f"lr_test() takes the results of another fit(), not a {type(other).__name__}."
            )
        return _series(nested_test(self._fitted("lr_test()"), other._fitted("lr_test()")))

    def parallel_test(self) -> pd.Series:
        """Test the shared slopes against free ones; or, if none is shared, whether all of them could be."""
        return _series(shared_slopes_test(self._fitted("parallel_test()")))

    def _fitted(self, purpose: str) -> Fitted:
        require_unshrunken(self.fit, purpose)
        return Fitted(self.fit, self.covariance, self.require_training(purpose))

    def wald_test(
        self, hypothesis: Any, value: Any = None, *, stages: Any = None, equal: bool = False
    ) -> pd.Series:
        """Test that linear combinations of the coefficients equal ``value``: zero, a number, or one for each.

        ``"age"`` or ``["age", "sex"]``        the terms' coefficients, in the ``stages`` (by default all)
        ``"age = 0.1"``                        the same, with its value
        ``"age", equal=True``                  their differences between those stages
        ``{(0, "age"): 1, (1, "age"): -2}``    weights by (stage, term); or a list of such
        ``R``, or ``(R, value)``               a matrix with a column for each row of ``cov_params()``

        Of terms, the part that aliasing leaves estimable is tested. ``df`` counts independent restrictions.
        """
        fit = self.fit
        require_unshrunken(fit, "wald_test()")
        if isinstance(hypothesis, str) and value is None:
            hypothesis, value = restrictions.split_equation(hypothesis)
        if by_term := restrictions.names_terms(hypothesis):
            weights = restrictions.from_terms(fit, hypothesis, stages, equal=equal)
        elif stages is not None or equal:
            raise CovastatsError(
                'stages= and equal= go with the names of terms, as in wald_test("age", equal=True).'
            )
        else:
            if value is None and restrictions.includes_value(hypothesis):
                hypothesis, value = hypothesis
            weights = restrictions.from_weights(fit, hypothesis)
            self._check_estimated(weights)
        values = restrictions.numbers(0.0 if value is None else value, "value").ravel()
        if len(values) not in (1, len(weights)):
            raise CovastatsError(
                f"value has {len(values)} numbers, but there are {len(weights)} restrictions."
            )
        wald = Wald(fit, self.covariance, self.training, range(len(fit.stages)))
        return _series(wald.test(weights.reshape(len(weights), -1), values, estimable_part=by_term))

    def _check_estimated(self, weights: Array) -> None:
        if (lacking := weights.any(axis=0) & np.isnan(self._estimates)).any():
            raise CovastatsError(
                f"The restrictions put weight on {listing(self._long_index[lacking.ravel()], 4)}, which is aliased "
                "or not in its stage's formula. Leave it out, or name the term to test its estimable part."
            )
