"""Leveraged conditional one-vs-all: a Softmax start, and a head for each node of a class tree, shrunk toward it."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from math import inf, nan
from numbers import Integral, Real
from typing import Any, Self, TypeAlias

import numpy as np
import pandas as pd

from covastats.arrays import Array
from covastats.errors import (
    CovastatsError,
    DataError,
    NotAvailableError,
    TreeError,
    listing,
)
from covastats.inference.fit import L2, Fit, Fitted, Method, Options
from covastats.inference.leverage import Leverage, LeveragedFitted, StackedCovariance, head_whitening
from covastats.limits import check_heads, check_narrow
from covastats.models.logits import Softmax
from covastats.models.model import TreeModel, read_formula, refuse_quadrature
from covastats.progress import progress_bar
from covastats.results.lcova import LCOVAResults
from covastats.results.notes import warn_about
from covastats.rows import Block, Rows
from covastats.sample.clusters import LeverageAdjusted
from covastats.sample.folds import holdouts, seed_from
from covastats.sample.sample import SampleRequest
from covastats.sample.sandwich import Robust
from covastats.sample.survey_design import SurveyDesign
from covastats.sample.variance import Variance
from covastats.solver.heads import Head, HeadFit, HeadFitter
from covastats.solver.objective import Quadratic
from covastats.solver.solve import MaximumLikelihood, Solution, StageFit, solve
from covastats.solver.strength_path import StrengthPath, Trial
from covastats.solver.whitening import Whitening
from covastats.structure import TreeStructure
from covastats.threads import single_threaded_blas
from covastats.tree.tree import Tree

Strength: TypeAlias = float | Mapping[Any, float | None] | pd.Series | None

_UNTRIED = Trial(nan, nan, nan, False, [])
# Too weak to matter, except that it keeps a start finite on a fold that has lost a class or a level.
_FOLD_STRENGTH = 0.1

# With this many observations for each of Softmax's coefficients, HC2 would move errors by about 1%, at a high price.
_MANY_ROWS = 50


class LCOVA(TreeModel):
    """COVA in which each stage is a head: a softmax over the classes below its node, summed by branch [1]_.

        P(branch | node, x) = sum over the branch of exp(b_k'x) / sum over the node of exp(b_k'x)

    A head minimises the log-loss of the branch label. It starts at the whole model's Softmax fit and is
    shrunk toward it, so the model is Softmax unless held-out rows show that moving pays.

    Parameters
    ----------
    endog : array-like
        Each row's class.
    exog : array, DataFrame or sparse matrix
        The design, to which no constant is added. The data may be Dask collections.
    tree : Tree, nested tuples or Newick text, optional
        By default, the chain in class order. A row whose label is the name of an inner node enters the
        heads above that node, but not the start.
    width : int
        The number of vectors for each class in each head. Above 1, a class can have several modes.
    freq_weights : array-like, optional
        How often each row occurred.
    sampling_weights : array-like, optional
        Inverse inclusion probabilities, which imply a sandwich covariance.
    survey : SurveyDesign, optional
        Refused: LCOVA has no design-based errors.
    subset : array-like of bool, optional
        The rows to fit.

    References
    ----------
    .. [1] Ben-Yishai and Ordentlich (2021), "Constructing Multiclass Classifiers using Binary Classifiers
       Under Log-Loss", ISIT 2021, arXiv:2102.08184.

    Examples
    --------
    >>> import covastats as cs
    >>> data = cs.datasets.anes96()
    >>> res = cs.LCOVA(data["party"], data[["ideology"]].assign(const=1.0)).fit(strength=10)
    >>> res.llf > res.start.llf
    True
    """

    kind = "LCOVA"
    width: int

    def __init__(
        self,
        endog: Any,
        exog: Any,
        tree: Any = None,
        *,
        width: int = 1,
        freq_weights: Any = None,
        sampling_weights: Any = None,
        survey: SurveyDesign | None = None,
        subset: Any = None,
    ) -> None:
        if isinstance(width, bool) or not isinstance(width, Integral) or width < 1:
            raise CovastatsError(f"width must be a whole number, 1 or more, not {width!r}.")
        self.width = int(width)
        super().__init__(
            endog,
            exog,
            tree,
            freq_weights=freq_weights,
            sampling_weights=sampling_weights,
            survey=survey,
            subset=subset,
        )

    @classmethod
    def from_formula(
        cls,
        formula: str,
        data: Any,
        tree: Any = None,
        *,
        width: int = 1,
        freq_weights: Any = None,
        sampling_weights: Any = None,
        survey: SurveyDesign | None = None,
        subset: Any = None,
    ) -> Self:
        """The model for a formula and a table.

        Parameters
        ----------
        formula, data, freq_weights, sampling_weights, survey, subset
            As in `Model.from_formula`.
        tree, width
            As in `LCOVA`.

        Returns
        -------
        LCOVA
            The model, not yet fitted.

        Examples
        --------
        >>> import covastats as cs
        >>> cs.LCOVA.from_formula("party ~ ideology", cs.datasets.anes96(), width=2)
        <LCOVA model: 7 classes, 2 columns, 944 rows>
        """
        return cls(
            read_formula(formula, data, SampleRequest(freq_weights, sampling_weights, survey, subset)),
            None,
            tree,
            width=width,
        )

    def _structure(self) -> TreeStructure:
        if self.dataset.sample.survey is not None:
            raise NotAvailableError(
                "LCOVA cannot follow a survey design. Fit COVA, Softmax or OVA with it, or give LCOVA the "
                "weights as sampling_weights= and the PSUs as groups=, which ignores the strata."
            )
        check_narrow(self.rows.n_columns, "LCOVA")
        structure = self._tree_structure()
        check_heads(
            [node.bounds[-1] - node.bounds[0] for node in structure.tree.nodes],
            self.width,
            self.rows.n_columns,
        )
        return structure.with_heads(self.width).with_columns(self._columns())

    def fit(
        self,
        *,
        strength: Strength = None,
        method: Method = "auto",
        l2: L2 = 0.0,
        standardize: bool | Sequence[float] = True,
        cov_type: str | None = None,
        groups: Any = None,
        draws: int | None = None,
        rng: Any = 0,
        quadrature: int | None = None,
    ) -> LCOVAResults:
        """Fit Softmax, then each head.

        Parameters
        ----------
        strength : float or dict, optional
            Lambda in (lambda / 2) |b - start|^2 on the summed loss, in whitened coordinates. ``inf`` is Softmax,
            and 0 the unpenalised head. A dict gives it for some stages, by position or name. Where it is not
            given, held-out rows choose it.
        method, l2, standardize
            As in `Model.fit`. They apply to the start.
        cov_type : {"HC2", "HC0", "CR2", "cluster"}, optional
            Always a sandwich: ``"HC2"`` on few rows and ``"HC0"`` on many, unless ``groups`` imply ``"CR2"``.
        groups : str or array-like, optional
            Cluster ids: a column name, or one for each row. Clusters are held out whole.
        draws, quadrature : None
            LCOVA has no bootstrap, and no random intercepts.
        rng : int or numpy.random.Generator
            Decides the held-out rows, and the noise that parts a class's vectors at a width above 1.

        Returns
        -------
        Results
            With ``leverage``, what each head gained, and ``start``, the Softmax fit.

        Examples
        --------
        >>> import covastats as cs
        >>> res = cs.LCOVA.from_formula("party ~ ideology", cs.datasets.anes96()).fit(strength={0: 10})
        >>> float(res.leverage["strength"].iloc[0])
        10.0
        """
        refuse_quadrature(quadrature)
        given, seed = _read_strength(strength, self.tree), seed_from(rng)
        options, model = Options.read(method, l2, standardize), self._clustered(groups)
        is_small = model.rows.totals.nobs.sum() < _MANY_ROWS * len(model.classes) * model.rows.n_columns
        if cov_type is None and is_small and type(model.dataset.sample.variance(sandwich=True)) is Robust:
            cov_type = LeverageAdjusted.name
        variance = model.dataset.sample.variance(cov_type, sandwich=True)
        if variance.trusts_likelihood:
            raise CovastatsError(
                "LCOVA's errors are always a sandwich, since its heads and their start share rows. "
                "Use cov_type='HC2' or 'HC0', or leave it out."
            )
        if variance.needs_refits:
            raise NotAvailableError(
                f"cov_type={variance.name!r} cannot be used with LCOVA: its heads have several maxima, so refits need "
                "not find the same one. Use cov_type='CR2'."
            )
        fitted = model._leveraged(options, variance.with_draws(draws, seed), given, seed)
        warn_about(fitted.start.fit)
        warn_about(fitted.fit)
        return LCOVAResults(fitted)

    def refit(self, like: Fitted | None = None, groups: Any = None) -> Fit:
        """See ``Model.refit``. Strengths that were given are kept, and those that rows chose are chosen again."""
        options, seed = Options(), 0
        given: list[float | None] = [None] * len(self.tree.nodes)
        if isinstance(like, LeveragedFitted):
            options, seed, leverage = like.fit.options, like.leverage.seed, like.leverage
            given = [
                None if chosen else s for s, chosen in zip(leverage.strength, leverage.chosen, strict=True)
            ]
            if like.fit.structure.tree != self.tree and len(set(given)) > 1:
                raise CovastatsError(
                    "Strengths given stage by stage belong to one tree, but this tree is searched for again "
                    "in each fold. Give one strength for all the stages, or none."
                )
        model = self._clustered(groups)
        return model._leveraged(options, model.dataset.sample.variance(sandwich=True), given, seed).fit

    def start_model(self) -> Softmax:
        """Softmax on the same columns, and on those of the rows whose label is a class."""
        softmax = Softmax(self.training, None)
        softmax.structure = self.structure.flattened()
        if not (known := softmax.structure.table[0] >= 0).all():
            softmax.training = replace(self.training, rows=self.rows.mapped(partial(_with_codes, known)))
        return softmax

    def _leveraged(
        self, options: Options, variance: Variance, given: Sequence[float | None], seed: int
    ) -> LeveragedFitted:
        softmax = self.start_model()
        start = softmax._fitted(softmax._solve(options, variance, seed))
        _check_start(start.fit.solution)
        structure = self.structure
        heads = [
            Head(stage, structure.vector_classes(s), self.width) for s, stage in enumerate(structure.stages)
        ]
        solution, leverage = _fit_heads(heads, given, start.fit, self.rows, seed)
        fit = self._record(solution, start.fit.options, variance)
        covariance = StackedCovariance(structure, fit, self.rows, leverage, start)
        return LeveragedFitted(fit, covariance, self.training, self, leverage=leverage, start=start)


def _check_start(solution: Solution) -> None:
    if not solution.n_params:
        raise DataError("Every column of the design is zero on the rows used, so there is nothing to fit.")
    if solution.fits[0].infinite_directions is not None:
        raise CovastatsError(
            "The classes are separated, so the Softmax start has no finite maximum-likelihood estimate for "
            'the heads to be shrunk toward. Use method="auto", or a ridge (l2=).'
        )


def _fit_heads(
    heads: Sequence[Head], given: Sequence[float | None], start: Fit, rows: Rows, seed: int
) -> tuple[Solution, Leverage]:
    """Each head at its ``given`` strength. For None, that is infinite unless a finite one clearly gains."""
    (origin,) = start.solution.fits
    with single_threaded_blas(), progress_bar("Fitting LCOVA", unit="pass") as bar:
        whitening = head_whitening(rows, start)
        fitter = HeadFitter(rows, _class_vectors(start, start.solution), whitening, seed, bar.update)
        open_heads = {s: heads[s] for s, value in enumerate(given) if value is None}
        tried = _try_strengths(open_heads, start, fitter)
        trials = [tried.get(s, _UNTRIED) for s in range(len(heads))]
        strengths = [
            trial.strength if trial.is_clear else inf if value is None else value
            for trial, value in zip(trials, given, strict=True)
        ]
        # The loss is not convex, so the last climb starts from the optimum that the held-out rows judged.
        moves = [
            trial.moves[0] if trial.is_clear else fitter.jittered(head)
            for trial, head in zip(trials, heads, strict=True)
        ]
        fitted = fitter.fit(heads, np.array(strengths), moves)
    fits = tuple(_stage_fit(origin, *pair) for pair in zip(fitted, strengths, strict=True))
    record = Leverage(
        heads[0].width,
        seed,
        tuple(strengths),
        tuple(value is None for value in given),
        tuple(trial.strength for trial in trials),
        tuple(trial.gain for trial in trials),
        tuple(trial.std_err for trial in trials),
    )
    return Solution(fits, sum(len(fit.coef) for fit in fits) * int(origin.estimated.sum())), record


def _try_strengths(heads: Mapping[int, Head], start: Fit, whole: HeadFitter) -> dict[int, Trial]:
    """The best finite strength of each stage's head, unless the rows are too few to hold any out."""
    if not heads or not (parts := holdouts(whole.rows, whole.seed)):
        return {}
    fitters = [
        replace(whole, rows=part.kept, start=_fold_start(start, part.kept, whole.whitening)) for part in parts
    ]
    path = StrengthPath(list(heads.values()), fitters, [part.held for part in parts])
    return dict(zip(heads, path.best_trials(), strict=True))


def _stage_fit(origin: StageFit, head: HeadFit, strength: float) -> StageFit:
    estimator = "leveraged" if strength < inf else "softmax"
    return StageFit(
        head.coef,
        estimator if origin.estimator == MaximumLikelihood.name else f"{estimator}, {origin.estimator} start",
        head.loglik,
        origin.estimated,
        origin.null_space,
        head.converged,
        head.passes,
        head.penalized_loglik,
    )


def _class_vectors(start: Fit, solution: Solution) -> Array:
    """Classes by columns: Softmax's coefficients, with the reference's zeros put in."""
    return start.stages[0].branching.scores(solution.coef)


def _fold_start(start: Fit, kept: Rows, whitening: Whitening) -> Array:
    """The class vectors of the start, fitted again to the ``kept`` rows alone."""
    estimated, penalty = start.solution.fits[0].estimated, start.penalty
    if not penalty.shrinks:
        penalty = Quadratic(whitening.dual @ whitening.dual.T + np.diag(~estimated), _FOLD_STRENGTH)
    return _class_vectors(
        start, solve(kept, start.structure.with_columns(estimated), penalty, start.solution)
    )


def _with_codes(wanted: Array, block: Block) -> Block:
    return block.take(np.flatnonzero(wanted[block.codes]))


def _read_strength(strength: Strength, tree: Tree) -> list[float | None]:
    """Each stage's strength, or None where it is to be chosen."""
    if not isinstance(strength, Mapping | pd.Series):
        return [_checked(strength)] * len(tree.nodes)
    by_stage = {tree.stage_index(key): _checked(value) for key, value in strength.items()}
    if len(by_stage) < len(strength):
        raise TreeError(f"strength names one stage twice, among {listing(strength.keys())}.")
    return [by_stage.get(stage) for stage in range(len(tree.nodes))]


def _checked(strength: Any) -> float | None:
    if strength is None:
        return None
    if isinstance(strength, bool) or not isinstance(strength, Real) or not float(strength) >= 0:
        raise CovastatsError(
            "strength must be a number from 0 to inf, None to have it chosen, or a mapping from stages to "
            f"either; not {strength!r}."
        )
    return float(strength)
