"""Every check of a fit's stages."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from math import prod
from typing import NamedTuple

import numpy as np

from covastats.arrays import Array
from covastats.errors import TooLargeError
from covastats.inference.diagnostics.candidates import CALIBRATION, Candidate, Candidates, Predictor
from covastats.inference.diagnostics.regression import Regression
from covastats.inference.diagnostics.scores import NOTHING_NEW, ScoreTest, Tester
from covastats.inference.diagnostics.screen import screen
from covastats.inference.fit import Fitted
from covastats.limits import MAX_CHECK_DF, MAX_CHECK_WORK, check_memory
from covastats.linalg import nonzero
from covastats.rows import MemoryRows

LINK = Candidate(CALIBRATION, "fitted log-odds", (), ())
# Log-odds beyond this belong to separated rows, and would swamp the others.
_LARGEST_LOGIT = 20.0


class Check(NamedTuple):
    """A ``candidate``'s test in one stage. Its statistic is NaN if it has too many degrees of freedom."""

    stage: int
    candidate: Candidate
    test: ScoreTest


@dataclass(frozen=True, eq=False)
class Checker:
    """The checks of a fit whose rows are in memory."""

    fitted: Fitted
    rows: MemoryRows
    candidates: Candidates

    @classmethod
    def of(cls, fitted: Fitted) -> "Checker":
        """It refuses a fit without its rows."""
        training = fitted.require_training("diagnose()")
        dataset = training.dataset.in_memory()
        assert isinstance(training.rows, MemoryRows)
        return cls(fitted, training.rows, Candidates(fitted.fit, dataset, training.rows))

    @property
    def named_clusters(self) -> Array | None:
        """Each row's cluster, if those have ids of the user's. PSUs that replicate weights imply have none."""
        return None if self.candidates.dataset.sample.cluster_ids is None else self.rows.clusters

    def tester(self, stages: Sequence[int]) -> Tester:
        """That of one of the fit's problems. It holds a copy of their rows, so it is not kept."""
        fit = self.fitted.fit
        vectors = np.isin(fit.structure.stage_of_vector, stages)
        error_df = float(self.fitted.covariance.degrees_of_freedom.by_vector[vectors].min())
        return Tester(Regression.of(fit, self.rows, stages), self.rows, fit.variance, error_df)

    def stage(self, tester: Tester, stage: int) -> "StageChecker":
        """The checker of one of a tester's stages."""
        return StageChecker(tester, stage, self.candidates.are_centred)

    def check_work(self, *, interactions: bool) -> None:
        """Refuse checks that would take many minutes."""
        fit, work = self.fitted.fit, 0.0
        for s, stage in enumerate(fit.stages):
            m, k = len(self.candidates.predictors(s)), stage.branching.n_free
            n_rows = self.rows.totals.rows[stage.branch_of_code >= 0].sum()
            n_tests = m * (m + 1) / 2 if interactions else m
            work += (k <= MAX_CHECK_DF) * n_tests * n_rows * k * (k + 1) / 2 * self.rows.entries_per_row
        if work > MAX_CHECK_WORK:
            advice = "Leave out the pairs with interactions=False, or check" if interactions else "Check"
            raise TooLargeError(
                f"diagnose() would take many minutes with {len(fit.encoder.variables):,} variables. "
                f"{advice} a fit to fewer rows or variables."
            )


@dataclass(frozen=True, eq=False)
class StageChecker:
    """The checks of one ``stage``, whose predictors may be ``centred``."""

    tester: Tester
    stage: int
    centred: bool

    def checks(self, candidates: Sequence[Candidate]) -> Iterator[Check]:
        """Those of the candidates that add something to the stage, and then calibration."""
        screened = self._screened(candidates) if self.tester.variance.trusts_likelihood else {}
        tests = [screened.get(each) or self.test([each]) for each in candidates]
        for candidate, test in zip([*candidates, LINK], [*tests, self._calibration()], strict=True):
            if test.df:
                yield Check(self.stage, candidate, test)

    def test(self, candidates: Sequence[Candidate]) -> ScoreTest:
        """The joint test of some candidates, each of whose columns may enter every logit of the stage."""
        parts = [list(map(self._columns, each.parts)) for each in candidates]
        k = self.tester.regression.n_vectors
        if (df := k * sum(prod(map(len, own)) for own in parts)) > MAX_CHECK_DF:
            return ScoreTest(np.nan, df, np.nan)
        columns = np.vstack([reduce(_all_products, own) for own in parts])
        return self._test(np.repeat(columns, k, axis=0), np.tile(np.eye(k), (len(columns), 1)))

    def _test(self, columns: Array, loadings: Array) -> ScoreTest:
        """Test columns that each move the stage's logits in proportion to a row of ``loadings``."""
        regression = self.tester.regression
        if not len(columns):
            return NOTHING_NEW
        check_memory("A check", len(regression.ids), loadings.size, copies=6)
        moves = np.zeros((*loadings.shape, len(regression.ids)))
        moves[:, :, regression.stages[self.stage].span] = loadings[:, :, None] * columns[:, None]
        return self.tester.test(moves)

    def _calibration(self) -> ScoreTest:
        """The square and the cube of each branch's fitted log-odds against the rest, in that branch's logit."""
        regression = self.tester.regression
        k, span = regression.n_vectors, regression.stages[self.stage].span
        if 2 * (k + 1) > MAX_CHECK_DF:
            return ScoreTest(np.nan, 2 * (k + 1), np.nan)
        # Of two branches, the second says the same as the first.
        branches = slice(1 if k == 1 else None)
        rest = np.maximum(1 - regression.prob[branches, span], np.finfo(float).tiny)
        logits = np.clip(regression.log_prob[branches, span] - np.log(rest), -_LARGEST_LOGIT, _LARGEST_LOGIT)
        if self.centred and k == 1:
            logits -= logits.mean()
        sizes = np.sqrt(np.mean(logits**2, axis=1, keepdims=True))
        logits /= nonzero(sizes * (sizes > 1e-8))
        squares = logits * logits
        loadings = np.vstack([np.eye(k), -np.ones(k)])[branches]
        return self._test(np.vstack([squares, squares * logits]), np.tile(loadings, (2, 1)))

    def _screened(self, candidates: Sequence[Candidate]) -> dict[Candidate, ScoreTest | None]:
        """The tests of those that are products of two columns."""
        regression = self.tester.regression
        simple = [
            each
            for each in candidates
            if len(each.parts) == 2 and all(len(self._columns(part)) == 1 for part in each.parts)
        ]
        if not simple or regression.n_vectors > MAX_CHECK_DF:
            return {}
        parts = list(dict.fromkeys(part for each in simple for part in each.parts))
        place = {part: number for number, part in enumerate(parts)}
        first, second = np.array([[place[each.parts[side]] for each in simple] for side in (0, 1)])
        columns = np.vstack(list(map(self._columns, parts)))
        tests = screen(regression, regression.stages[self.stage].span, columns, first, second)
        return dict(zip(simple, tests, strict=True))

    def _columns(self, predictor: Predictor) -> Array:
        if predictor not in self._known:
            rows = self.tester.regression.stages[self.stage].rows
            self._known[predictor] = predictor.columns(rows, centred=self.centred)
        return self._known[predictor]

    @cached_property
    def _known(self) -> dict[Predictor, Array]:
        return {}


def _all_products(first: Array, second: Array) -> Array:
    return (first[:, None] * second).reshape(-1, first.shape[1])
