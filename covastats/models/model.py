"""What all models share: their data, and the way from options to results."""

from abc import ABC, abstractmethod
from copy import copy
from dataclasses import replace
from typing import Any, ClassVar, Literal, Self

import numpy as np
import pandas as pd

from covastats.arrays import Array
from covastats.design import Dataset, caller_context
from covastats.errors import DataError
from covastats.inference.covariance import FittedCovariance
from covastats.inference.fit import CovType, Fit, Options, SampleSummary, Training
from covastats.models.arrangement import arrange, first_rows
from covastats.models.options import check_options, ridge_for
from covastats.models.reading import dataset_from_arrays, dataset_from_formula
from covastats.models.ridge_path import choose_l2
from covastats.results import Results
from covastats.results.notes import warn_about
from covastats.rows import Rows
from covastats.solver.estimators import Method
from covastats.solver.solution import Problem, Solution
from covastats.solver.solve import solve
from covastats.tree import Tree


def _enough_clusters(name: str, count: int) -> int:
    if count < 2:
        raise DataError(f"Clustered errors need two or more clusters, but {name!r} has {count}.")
    return count


class Model(ABC):
    """A model bound to its data, which fitting leaves unchanged.

    As in statsmodels, ``endog`` holds the labels and ``exog`` the design, to which no constant is added.
    ``freq_weights`` count repeated rows; ``sampling_weights`` are inverse inclusion probabilities, and
    imply a sandwich covariance. A row with a missing value is dropped, and counted.
    The data may be Dask collections, whose rows then stay in their partitions.
    """

    kind: ClassVar[str]
    dataset: Dataset
    rows: Rows
    classes: tuple[Any, ...]
    tree: Tree | None
    problem: Problem

    def __init__(
        self, endog: Any, exog: Any, *, freq_weights: Any = None, sampling_weights: Any = None
    ) -> None:
        self._bind(
            dataset_from_arrays(endog, exog, freq_weights=freq_weights, sampling_weights=sampling_weights)
        )

    @classmethod
    def from_formula(
        cls, formula: str, data: Any, *, freq_weights: Any = None, sampling_weights: Any = None
    ) -> Self:
        """The model for a formula such as ``"y ~ a + np.log(b)"``. Weights may be column names."""
        dataset = dataset_from_formula(
            formula,
            data,
            freq_weights=freq_weights,
            sampling_weights=sampling_weights,
            context=caller_context(1),
        )
        return cls.__new__(cls)._bind(dataset)

    def _bind(self, dataset: Dataset) -> Self:
        self.dataset, self.rows = arrange(dataset)
        self._pose()
        return self

    @abstractmethod
    def _pose(self) -> None:
        """Set ``classes``, ``tree`` and ``problem`` from the dataset."""

    @property
    def convex_problem(self) -> Problem:
        """The problem that a ridge applies to."""
        return self.problem

    def _allowed(self, n_stages: int) -> Array:
        allowed = np.zeros((n_stages, self.rows.n_columns), dtype=bool)
        allowed[:, self.dataset.stage_columns[0]] = True
        return allowed

    def on(self, dataset: Dataset) -> Self:
        """The same model on other rows, such as a fold."""
        return copy(self)._bind(dataset)

    def __repr__(self) -> str:
        shape = f"{self.rows.n_columns} columns, {self.rows.totals.rows.sum():,.0f} rows"
        return f"<{self.kind} model: {len(self.classes)} classes, {shape}>"

    def fit(
        self,
        *,
        method: Method = "auto",
        l2: float | Literal["cv"] = 0.0,
        standardize: bool = True,
        cov_type: CovType | None = None,
        groups: Any = None,
    ) -> Results:
        """Fit every stage.

        method       ``"auto"`` is maximum likelihood, with Firth's penalty on exactly the separated stages;
                     ``"ml"`` shows infinite coefficients as such; ``"firth"`` penalises every stage
        l2           lambda in (lambda / 2) |b|^2 on the summed loss, with a free intercept; ``"cv"`` chooses it
        standardize  whether the ridge measures each coefficient in standard deviations of its column
        cov_type     ``"nonrobust"``, unless ``groups`` imply ``"cluster"`` or sampling weights ``"HC0"``
        groups       cluster ids: a column name, or one for each row. A row without one is dropped
        """
        model, options, sample, training = self._prepare(method, l2, standardize, cov_type, groups)
        fit = model._record(
            model.problem, solve(training.rows, model.problem, method, training.ridge), options, sample
        )
        warn_about(fit)
        return Results(fit, FittedCovariance(fit, training), training, model)

    def refit(self, like: Results | None = None, groups: Any = None) -> Fit:
        """A quiet fit for prediction, with the options of ``like``, or else the defaults.

        A ridge that held-out loss chose is chosen again, keeping the clusters in ``groups`` whole.
        """
        old = Options() if like is None else like.fit.options
        l2, groups = ("cv", groups) if old.l2_by_cv else (old.l2, None)
        model, options, sample, training = self._prepare(old.method, l2, old.standardize, None, groups)
        solution = solve(training.rows, model.problem, old.method, training.ridge)
        return model._record(model.problem, solution, options, sample)

    def _prepare(
        self, method: Method, l2: Any, standardize: bool, cov_type: CovType | None, groups: Any, seed: int = 0
    ) -> tuple[Self, Options, SampleSummary, Training]:
        """Settle the options, and with them the rows: clusters may drop some, and so give another model."""
        sampled = self.dataset.sampling_weights is not None
        options = check_options(
            method, l2, standardize, cov_type, clustered=groups is not None, sampled=sampled
        )
        model, name, codes, n_clusters = (
            (self, None, None, None) if groups is None else self._clustered(groups)
        )
        dataset, rows = model.dataset, model.rows
        training = Training(dataset, rows, None, codes)
        if options.l2_by_cv:
            l2 = choose_l2(
                model.convex_problem, training, options.standardize, seed, is_ova=model.tree is None
            )
            options = replace(options, l2=l2)
        if options.l2:
            training = replace(training, ridge=ridge_for(rows.columns, options.l2, options.standardize))
        sample = SampleSummary(
            dataset.response_name,
            dataset.labels,
            rows.totals,
            dataset.n_rows,
            dataset.n_dropped,
            dataset.n_zero_weight,
            dataset.missing,
            dataset.freq_weights is not None,
            sampled,
            name,
            n_clusters,
            dataset.weight_names,
            dataset.weight_columns,
        )
        return model, options, sample, training

    def _clustered(self, groups: Any) -> tuple[Self, str, Any, int]:
        """The model on the rows that have a cluster, the clusters' name, their codes and their number."""
        if not isinstance(self.dataset, Dataset):  # in Dask partitions, the codes stay with the rows
            name, dataset = self.dataset.with_clusters(groups)
            model = self.on(dataset)
            return model, name, name, _enough_clusters(name, model.rows.count_clusters())
        name, ids = self.dataset.column(groups, "groups")
        codes, distinct = pd.factorize(ids)
        n_clusters, lacking = _enough_clusters(name, len(distinct)), codes < 0
        codes = first_rows(codes[~lacking])
        if not lacking.any():
            return self, name, codes, n_clusters
        dataset = replace(self.dataset, missing={**self.dataset.missing, name: int(lacking.sum())})
        return self.on(dataset.without(lacking)), name, codes, n_clusters

    def _record(self, problem: Problem, solution: Solution, options: Options, sample: SampleSummary) -> Fit:
        encoder, columns = self.dataset.encoder, self.rows.columns
        return Fit(
            self.kind,
            self.classes,
            self.tree,
            encoder,
            columns,
            problem,
            solution,
            options,
            sample,
            solution.loglik,
        )
