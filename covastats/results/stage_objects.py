"""statsmodels results at our own estimates, without refitting.

statsmodels takes every result for plain maximum likelihood, and partly ignores weights. Whatever it would
get wrong for that reason is replaced by our figure, or refused.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from types import MappingProxyType
from typing import Any

import numpy as np
import pandas as pd
from statsmodels.base.model import LikelihoodModelResults
from statsmodels.base.wrapper import populate_wrapper
from statsmodels.discrete.discrete_margins import DiscreteMargins
from statsmodels.discrete.discrete_model import MNLogit, MultinomialResults, MultinomialResultsWrapper
from statsmodels.genmod.families import Binomial
from statsmodels.genmod.generalized_linear_model import GLM, GLMResults, GLMResultsWrapper

from covastats.arrays import Array, as_count
from covastats.errors import NotAvailableError
from covastats.inference.factored import Factored
from covastats.inference.fit import Fit, Training, null_loglik
from covastats.linalg import dense
from covastats.results.coefficients import normal_pvalues, normal_quantile
from covastats.results.layout import StatsmodelsSummary, StatsmodelsSummary2
from covastats.results.separated import SeparatedInference
from covastats.solver.solution import StageFit
from covastats.solver.stage import LOGIT

_METHODS = {"ml": "ML", "firth": "Firth", "ridge": "Ridge"}
_CRITERIA = ("aic", "bic", "bic_llf", "bic_deviance", "info_criteria")
_WALD_TESTS = ("t_test", "f_test", "wald_test", "wald_test_terms", "t_test_pairwise")


@dataclass(frozen=True)
class _Refusal:
    reason: str


class _Corrected:
    """Answers from ``corrections`` first, so that statsmodels' own summaries use them too."""

    corrections: Mapping[str, Any] = MappingProxyType({})

    def __getattribute__(self, name: str) -> Any:
        corrections = super().__getattribute__("corrections")
        if name not in corrections:
            return super().__getattribute__(name)
        if isinstance(value := corrections[name], _Refusal):
            raise NotAvailableError(f"This stage has no {name}: {value.reason}")
        return value


class StageMargins(DiscreteMargins):
    """statsmodels' marginal effects of a stage."""

    def summary(self, alpha: float = 0.05) -> StatsmodelsSummary:
        """statsmodels' summary, with the branches' names."""
        summary = super().summary(alpha)
        if isinstance(self.results, MultinomialStageResults):
            headers = [row for row in summary.tables[1] if row.datatype == "header"]
            for header, name in zip(headers, self.results.branch_headings, strict=True):
                header[0].data = name
        return StatsmodelsSummary(summary)


@dataclass(frozen=True)
class _StageProfile:
    """One stage's share of the profile p-values and limits, in statsmodels' layout of columns by vectors."""

    separated: SeparatedInference
    stage: int

    def replace(self, wald: Array, replacing: Callable[[Array], Array]) -> Array:
        """``replacing`` takes and returns vectors by columns of the whole model, on its last two axes."""
        fit = self.separated.fit
        vectors, columns = fit.link.vectors[self.stage], fit.solution.fits[self.stage].estimated
        whole = np.full((*wald.shape[:-2], *fit.solution.coef.shape), np.nan)
        whole[..., vectors, columns] = wald
        return replacing(whole)[..., vectors, columns]


class _StageResults(_Corrected):
    """What the two kinds of stage share. A separated Firth stage has a ``profile``."""

    profile: _StageProfile | None = None
    params: Array
    bse: Array

    @property
    def pvalues(self) -> Array:
        """Two-sided p-values, as the whole model has them."""
        wald = normal_pvalues(self.params / self.bse)
        if self.profile is None:
            return wald
        by_vector = self.profile.replace(np.atleast_2d(wald.T), self.profile.separated.pvalues)
        return by_vector.T.reshape(wald.shape)

    def conf_int(self, alpha: float = 0.05) -> Array:
        """1 - alpha intervals, as the whole model has them: (vectors by) columns by limits."""
        margin = normal_quantile(alpha) * self.bse.T
        limits = np.array([self.params.T - margin, self.params.T + margin])
        if self.profile is not None:
            by_vector = limits.reshape(2, -1, limits.shape[-1])
            replaced = self.profile.replace(by_vector, partial(self.profile.separated.limits, alpha))
            limits = replaced.reshape(limits.shape)
        return np.moveaxis(limits, 0, -1)

    def get_margeff(
        self,
        at: str = "overall",
        method: str = "dydx",
        atexog: Any = None,
        dummy: bool = False,
        count: bool = False,
    ) -> StageMargins:
        """statsmodels' marginal effects on the stage's own probabilities."""
        return StageMargins(self, (at, method, atexog, dummy, count))


class LogitStageResults(_StageResults, GLMResults):
    """A two-way stage. The response is 1 for its first branch."""

    def summary(self, *args: Any, **options: Any) -> StatsmodelsSummary:
        """statsmodels' summary, with its arguments."""
        return StatsmodelsSummary(super().summary(*args, **options))

    def summary2(self, *args: Any, **options: Any) -> StatsmodelsSummary2:
        """statsmodels' other summary, with its arguments."""
        return StatsmodelsSummary2(super().summary2(*args, **options))


class MultinomialStageResults(_StageResults, MultinomialResults):
    """A many-way stage. The response numbers its branches, and the first is the reference."""

    @property
    def branch_headings(self) -> list[str]:
        """Each branch as "response=name", where statsmodels would give its number."""
        return [f"{self.model.endog_names}={name}" for name in self.branch_names]

    def summary(
        self,
        yname: Any = None,
        xname: Any = None,
        title: Any = None,
        alpha: float = 0.05,
        yname_list: Any = None,
    ) -> StatsmodelsSummary:
        """statsmodels' summary, with the branches' names."""
        names = yname_list or self.branch_headings[1:]
        return StatsmodelsSummary(super().summary(yname, xname, title, alpha, names))

    def summary2(self, alpha: float = 0.05, float_format: str = "%.4f") -> StatsmodelsSummary2:
        """statsmodels' other summary, with the branches' names."""
        summary = super().summary2(alpha, float_format)
        for table, name in zip(summary.tables[1:], self.branch_headings[1:], strict=True):
            table.columns = [name, *table.columns[1:]]
        return StatsmodelsSummary2(summary)


class LogitStageWrapper(GLMResultsWrapper):
    """Puts labels on a two-way stage's results."""


class MultinomialStageWrapper(MultinomialResultsWrapper):
    """Puts labels on a many-way stage's results."""


# A wrapper calls the methods of the class that it was populated with, whatever overrides them.
populate_wrapper(LogitStageWrapper, LogitStageResults)
populate_wrapper(MultinomialStageWrapper, MultinomialStageResults)


@dataclass(frozen=True, eq=False)
class StageView:
    """An ``estimate`` of a logit or multinomial logit, on the rows whose ``branch_of_code`` is not -1.

    ``fit`` says how it and its ``covariance`` were obtained.
    """

    fit: Fit
    training: Training
    branch_names: Sequence[str]
    branch_of_code: Array
    estimate: StageFit
    covariance: Factored

    @cached_property
    def _rows(self) -> Array:
        return np.flatnonzero(self.branch_of_code[self.training.dataset.codes] >= 0)

    def _by_row(self, values: Array, name: str | None = None) -> pd.Series:
        return pd.Series(values[self._rows], index=self.training.dataset.index[self._rows], name=name)

    def _design(self) -> pd.DataFrame:
        dataset, columns = self.training.dataset, np.flatnonzero(self.estimate.estimated)
        return pd.DataFrame(
            dense(dataset.matrix[self._rows][:, columns]).astype(float, copy=False),
            index=dataset.index[self._rows],
            columns=[self.fit.encoder.names[column] for column in columns],
            copy=False,
        )

    @cached_property
    def _raw(self) -> tuple[Array, Array]:
        """The estimated coefficients, columns by vectors, and their covariance."""
        coordinates, estimate = self.fit.columns.coordinates, self.estimate
        kept = np.tile(estimate.estimated, len(estimate.coef))
        covariance = self.covariance.matrix(coordinates)[np.ix_(kept, kept)]
        return coordinates.to_raw(estimate.coef)[:, estimate.estimated].T, covariance

    def as_glm(self) -> GLMResultsWrapper:
        """A GLM Binomial result for the first of two branches."""
        dataset, (coef, covariance) = self.training.dataset, self._raw
        counts, sampling = dataset.freq_weights, dataset.sampling_weights
        event = self._by_row(1.0 * (self.branch_of_code[dataset.codes] == 0), " vs ".join(self.branch_names))
        model = GLM(
            event,
            self._design(),
            family=Binomial(),
            freq_weights=None if counts is None else counts[self._rows],
            var_weights=None
            if sampling is None
            else sampling[self._rows] / np.average(sampling, weights=counts),
        )
        results = LogitStageResults(model, coef[:, 0], covariance, 1.0)
        results.fit_history = {"iteration": self.estimate.passes}
        return LogitStageWrapper(self._corrected(results))

    def as_mnlogit(self) -> MultinomialResultsWrapper:
        """An MNLogit result, for vectors that are contrasts with the first branch."""
        response, (coef, covariance) = self.fit.sample.response, self._raw
        branches = self._by_row(self.branch_of_code[self.training.dataset.codes], response)
        model = MNLogit(branches, self._design(), check_rank=False)
        # MNLogit applies % to the response's values, so the names stay out of it.
        model.data.cov_names = pd.MultiIndex.from_product(
            [self.branch_names[1:], model.exog_names], names=[response, None]
        )
        found = LikelihoodModelResults(model, coef, covariance)
        found.mle_retvals = {"converged": self.estimate.converged, "iterations": self.estimate.passes}
        return MultinomialStageWrapper(self._corrected(MultinomialStageResults(model, found)))

    def _corrected(self, results: Any) -> Any:
        totals, estimate, n_vectors = self.fit.sample.totals, self.estimate, len(self.estimate.coef)
        weights = np.bincount(self.branch_of_code + 1, totals.weight)[1:]
        nobs = float(totals.nobs @ (self.branch_of_code >= 0))
        for each in (results, results.model):
            each.df_model = results.params.size - n_vectors
            each.df_resid = nobs - results.params.size
        results.branch_names, results.converged = list(self.branch_names), estimate.converged
        results.method = _METHODS[estimate.estimator] + ", shared slopes" * (
            self.fit.problem.shared is not None
        )
        results.cov_type = self.fit.options.cov_type
        results.cov_kwds = {"description": f"The {results.cov_type} covariance of the whole model."}
        results.corrections = {
            "nobs": as_count(nobs),
            "llf": estimate.loglik,
            "deviance": -2 * estimate.loglik,
            "llnull": null_loglik(weights),
            **self._invalid(results.params.shape),
        }
        return results

    def _invalid(self, shape: tuple[int, ...]) -> dict[str, Any]:
        """What does not hold for this kind of fit. P-values that a summary prints become NaN."""
        sample, options, shared = self.fit.sample, self.fit.options, self.fit.problem.shared is not None
        invalid: dict[str, Any] = {}

        def refuse(names: Sequence[str], reason: str) -> None:
            invalid.update(dict.fromkeys(names, _Refusal(reason)))

        if self.estimate.estimator != "ml" or shared:
            refuse(["get_influence"], "it assumes that the stage's own likelihood was maximised.")
        if invalid or options.cov_type != "nonrobust":
            refuse(["score_test"], "it assumes plain maximum likelihood. Use the whole result's anova().")
            invalid["llr_pvalue"] = np.nan
        if sample.has_counts or sample.has_sampling_weights:
            refuse(
                ["get_margeff"], "statsmodels ignores weights there. Use the whole result's get_margeff()."
            )
            if len(shape) == 2:
                refuse(
                    ["pred_table", "get_influence", "score_test", "im_ratio", "info_criteria"],
                    "statsmodels' MNLogit has no weights.",
                )
        if sample.has_sampling_weights:
            refuse(_CRITERIA, "sampling weights give a pseudo-likelihood. Use cs.compare.")
        elif shared or options.l2:
            refuse(_CRITERIA, "its coefficients are shared or shrunken. Use the whole result's aic and bic.")
        if options.l2:
            refuse([*_WALD_TESTS, "get_margeff"], "a ridge biases the estimates, so there are no p-values.")
            invalid["pvalues"] = np.full(shape, np.nan)
        return invalid


def stage_object(
    fit: Fit, training: Training, index: int, covariance: Factored, separated: SeparatedInference
) -> Any:
    """GLM Binomial for a two-way stage, MNLogit for a many-way one."""
    stage, estimate = fit.stages[index], fit.solution.fits[index]
    if estimate.infinite_directions is not None:
        raise NotAvailableError(
            f"Stage {stage.name!r} has infinite coefficients, which a statsmodels result cannot hold. "
            'See tidy(), or fit with method="auto".'
        )
    view = StageView(fit, training, stage.branch_names, stage.branch_of_code, estimate, covariance)
    results = view.as_glm() if stage.branching == LOGIT else view.as_mnlogit()
    if separated.profiled[fit.link.vectors[index]].any():
        results._results.profile = _StageProfile(separated, index)
    return results
