"""The estimators. scikit-learn fixes the name ``X``, and wants parameters stored unchecked."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from contextlib import nullcontext
from numbers import Real
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags, check_consistent_length, get_tags
from sklearn.utils.validation import check_is_fitted, validate_data

from covastats.arrays import Array
from covastats.design.dataset import MemoryDataset, dataset_from_arrays
from covastats.errors import CovastatsError, DataError, SeparationWarning, TreeError, listing, silenced
from covastats.frames import for_learner
from covastats.inference.fit import Method
from covastats.inference.prediction import class_probabilities
from covastats.models import COVA, LCOVA, OVA
from covastats.models.lcova import Strength
from covastats.results.results import Results, fitted_of
from covastats.sklearn import reduction
from covastats.sklearn.inputs import FittedTree, Target, as_design, for_solver, tree_to_fit, with_constant
from covastats.structure import OneVsAll, Structure, TreeStructure
from covastats.tables import refuse_lazy
from covastats.tree import Tree

_NUMERIC: dict[str, Any] = {"accept_sparse": "csr", "dtype": (np.float64, np.float32)}


def _tree_to_fit(given: Any, target: Target, *, by_stage: bool = False) -> FittedTree:
    labels = target.distinct()
    used = labels if target.weights is None else target.distinct(weighted=True)
    return tree_to_fit(Tree.coerce(given), labels, set(used), by_stage=by_stage)


class _Classifier(ClassifierMixin, BaseEstimator, ABC):
    """One of our models with an intercept, fitted by our solver."""

    l2: float | Literal["cv"]
    method: Method
    standardize: bool

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit every stage.

        Parameters
        ----------
        X : array-like, data frame or sparse matrix
            Rows by features, with no constant. An ``estimator`` gets it as it is, but Arrow data as pandas'.
        y : array-like
            Each row's class.
        sample_weight : array-like, optional
            If all are whole numbers, each counts as that many copies of its row. Otherwise only their ratios matter.

        Returns
        -------
        self

        Examples
        --------
        >>> from sklearn.datasets import load_iris
        >>> from covastats.sklearn import COVAClassifier
        >>> X, y = load_iris(return_X_y=True)
        >>> COVAClassifier(l2=1.0).fit(X, y).classes_.tolist()
        [0, 1, 2]
        """
        if y is None:
            raise DataError(f"{type(self).__name__} requires y to be passed, but the target y is None.")
        X, target = self._features(X), Target.read(y, sample_weight)
        check_consistent_length(X, target.labels)
        for name in ("classes_", "results_", "estimators_"):
            self.__dict__.pop(name, None)
        classes = self._fit(X, target)
        self.classes_, self._order = np.unique(
            np.array(classes, dtype=target.labels.dtype), return_index=True
        )
        return self

    def _features(self, X: Any) -> Any:
        """``X`` as the stages take it, whichever library's it is."""
        return for_solver(X)

    def _fit(self, X: Any, target: Target) -> tuple[Any, ...]:
        """Returns the classes, in the order of ``_probabilities``."""
        refuse_lazy(X, "X")
        design = as_design(validate_data(self, X, **_NUMERIC), getattr(self, "feature_names_in_", None))
        # Firth's estimates predict soundly, and results_.notes tells of them.
        with silenced(SeparationWarning) if self.method == "auto" else nullcontext():
            self.results_ = self._solve(design, target)
        self.tree_ = self.results_.tree
        return fitted_of(self.results_).fit.classes

    @abstractmethod
    def _solve(self, design: Any, target: Target) -> Results: ...

    def _fit_convex(self, model: COVA | OVA, target: Target) -> Results:
        """The fit of a model that has only the ridge to choose."""
        options = self._options()
        if self.l2 == "cv" and (rows := target.rows_to_keep_whole()) is not None:
            options["l2"] = model.fit(groups=rows, **options).l2
        return model.fit(**options)

    def _options(self) -> dict[str, Any]:
        return {"l2": self.l2, "method": self.method, "standardize": self.standardize}

    def predict_proba(self, X: Any) -> Array:
        """Class probabilities. A coefficient that its stage's rows cannot estimate is taken as zero.

        Parameters
        ----------
        X : array-like, data frame or sparse matrix
            Rows by features, with no constant. An ``estimator`` gets it as it is, but Arrow data as pandas'.

        Returns
        -------
        ndarray
            Rows by ``classes_``.

        Examples
        --------
        >>> from sklearn.datasets import load_iris
        >>> from covastats.sklearn import COVAClassifier
        >>> X, y = load_iris(return_X_y=True)
        >>> COVAClassifier(l2=1.0).fit(X, y).predict_proba(X[[50]]).round(2).tolist()
        [[0.01, 0.83, 0.16]]
        """
        return self._predict(X, log=False)

    def predict_log_proba(self, X: Any) -> Array:
        """The logarithm of ``predict_proba``, accurate however small the probability.

        Parameters
        ----------
        X : array-like, data frame or sparse matrix
            Rows by features, with no constant. An ``estimator`` gets it as it is, but Arrow data as pandas'.

        Returns
        -------
        ndarray
            Rows by ``classes_``.

        Examples
        --------
        >>> from sklearn.datasets import load_iris
        >>> from covastats.sklearn import COVAClassifier
        >>> X, y = load_iris(return_X_y=True)
        >>> COVAClassifier(l2=1.0).fit(X, y).predict_log_proba(X[[50]]).round(2).tolist()
        [[-4.94, -0.19, -1.8]]
        """
        return self._predict(X, log=True)

    def predict(self, X: Any) -> Array:
        """The most probable class, which need not lie down the most probable branch.

        Parameters
        ----------
        X : array-like, data frame or sparse matrix
            Rows by features, with no constant. An ``estimator`` gets it as it is, but Arrow data as pandas'.

        Returns
        -------
        ndarray
            One of ``classes_`` for each row.

        Examples
        --------
        >>> from sklearn.datasets import load_iris
        >>> from covastats.sklearn import COVAClassifier
        >>> X, y = load_iris(return_X_y=True)
        >>> COVAClassifier(l2=1.0).fit(X, y).predict(X[[50]]).tolist()
        [1]
        """
        best = self.predict_proba(X).argmax(axis=1)
        return self.classes_[best]

    def _predict(self, X: Any, *, log: bool) -> Array:
        check_is_fitted(self, "classes_")
        return self._probabilities(self._features(X), log=log)[:, self._order]

    def _probabilities(self, X: Any, *, log: bool) -> Array:
        refuse_lazy(X, "X")
        design = with_constant(validate_data(self, X, reset=False, **_NUMERIC))
        return class_probabilities(fitted_of(self.results_).fit, design, "zero", log=log)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags


class _Reduction(_Classifier):
    """A model whose stages are separate problems, so that any ``estimator`` can learn them."""

    estimator: Any

    def _features(self, X: Any) -> Any:
        return super()._features(X) if self.estimator is None else for_learner(X)

    def _fit(self, X: Any, target: Target) -> tuple[Any, ...]:
        if self.estimator is None:
            return super()._fit(X, target)
        if self._options() != {"l2": 0, "method": "auto", "standardize": True}:
            raise CovastatsError(
                "l2, method and standardize belong to the built-in solver. Leave them out, or leave out estimator."
            )
        # The learners alone judge X, which may be text or a table with gaps.
        validate_data(self, X, skip_check_array=True)
        dataset = dataset_from_arrays(
            target.response, np.ones((len(target.labels), 1)), **target.weight_keywords
        )
        self._structure = self._stages_for(dataset, target)
        self.tree_ = self._structure.tree
        self.estimators_ = reduction.fit_learners(self.estimator, X, dataset, self._structure.stages)
        return self._structure.classes

    @abstractmethod
    def _stages_for(self, dataset: MemoryDataset, target: Target) -> Structure:
        """The stages that the estimator is to learn."""

    def _probabilities(self, X: Any, *, log: bool) -> Array:
        if not hasattr(self, "estimators_"):
            return super()._probabilities(X, log=log)
        with np.errstate(divide="ignore"):
            log_branch = np.log(self._branch_probabilities(X), order="C")
            log_prob = self._structure.combine(log_branch).T
        return log_prob if log else np.exp(log_prob)

    def _branch_probabilities(self, X: Any) -> Array:
        return reduction.branch_probabilities(self.estimators_, self._structure.stages, X)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        if self.estimator is not None:
            own = get_tags(self.estimator)
            tags.input_tags, tags.non_deterministic = own.input_tags, own.non_deterministic
        return tags


class COVAClassifier(_Reduction):
    """`covastats.COVA` as a classifier: one stage for each node of a class tree [1]_.

        P(class | x) = the product, along the class's path, of P(branch | node, x).

    Parameters
    ----------
    estimator : classifier, optional
        Any with ``predict_proba``, cloned for each stage. By default the stages are our logits, with an intercept.
    tree : Tree, nested tuples or Newick text, optional
        By default, the chain in class order. Labels 0 to K - 1 may stand for its classes in sorted order, and
        it is pruned of any that ``y`` lacks.
    l2, method, standardize
        As in ``fit`` of `covastats.COVA`, and only without ``estimator``.

    Attributes
    ----------
    classes_ : ndarray
        The classes, sorted.
    tree_ : Tree
        The tree that was fitted.
    results_ : Results
        The fit, without ``estimator``.
    estimators_ : list
        Each stage's learner, with ``estimator``.

    References
    ----------
    .. [1] Ben-Yishai and Ordentlich (2021), "Constructing Multiclass Classifiers using Binary Classifiers
       Under Log-Loss", ISIT 2021, arXiv:2102.08184.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from covastats.sklearn import COVAClassifier
    >>> X, y = load_iris(return_X_y=True)
    >>> round(COVAClassifier(tree=(0, (1, 2)), l2=1.0).fit(X, y).score(X, y), 2)
    0.97
    """

    def __init__(
        self,
        estimator: Any = None,
        tree: Any = None,
        *,
        l2: float | Literal["cv"] = 0.0,
        method: Method = "auto",
        standardize: bool = True,
    ) -> None:
        self.estimator = estimator
        self.tree = tree
        self.l2 = l2
        self.method = method
        self.standardize = standardize

    def _tree(self, target: Target) -> Tree | None:
        return None if self.tree is None else _tree_to_fit(self.tree, target).tree

    def _solve(self, design: Any, target: Target) -> Results:
        model = COVA(target.response, design, self._tree(target), **target.weight_keywords)
        return self._fit_convex(model, target)

    def _stages_for(self, dataset: MemoryDataset, target: Target) -> Structure:
        return TreeStructure.of(
            self._tree(target), dataset.labels, f"the usable rows of {dataset.response_name!r}"
        )


class OVAClassifier(_Reduction):
    """`covastats.OVA` as a classifier: q_k for each class against the rest, and P(k | x) = q_k / sum_j q_j.

    Parameters
    ----------
    estimator : classifier, optional
        Any with ``predict_proba``, cloned for each stage. By default the stages are our logits, with an intercept.
    l2, method, standardize
        As in ``fit`` of `covastats.COVA`, and only without ``estimator``.

    Attributes
    ----------
    classes_ : ndarray
        The classes, sorted.
    results_ : Results
        The fit, without ``estimator``.
    estimators_ : list
        Each stage's learner, with ``estimator``.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from covastats.sklearn import OVAClassifier
    >>> X, y = load_iris(return_X_y=True)
    >>> round(OVAClassifier(l2=1.0).fit(X, y).score(X, y), 2)
    0.95
    """

    def __init__(
        self,
        estimator: Any = None,
        *,
        l2: float | Literal["cv"] = 0.0,
        method: Method = "auto",
        standardize: bool = True,
    ) -> None:
        self.estimator = estimator
        self.l2 = l2
        self.method = method
        self.standardize = standardize

    def _solve(self, design: Any, target: Target) -> Results:
        return self._fit_convex(OVA(target.response, design, **target.weight_keywords), target)

    def _stages_for(self, dataset: MemoryDataset, target: Target) -> Structure:
        return OneVsAll.of(dataset.labels)

    def _branch_probabilities(self, X: Any) -> Array:
        branch = super()._branch_probabilities(X)
        # Where every learner rules out its own class, no class is more likely than another.
        branch[:, ~branch[::2].any(axis=0)] = 0.5
        return branch


class LCOVAClassifier(_Classifier):
    """`covastats.LCOVA` as a classifier, with an intercept: each stage is a softmax summed by branch [1]_.

    Parameters
    ----------
    tree : Tree, nested tuples or Newick text, optional
        By default, the chain in class order. Labels 0 to K - 1 may stand for its classes in sorted order, and
        it is pruned of any that ``y`` lacks.
    width : int
        The number of vectors for each class in a head.
    strength, l2, method, standardize
        As in ``fit`` of `covastats.LCOVA`. Strengths by stage name the stages of ``tree``.
    random_state : int or Generator
        That method's ``rng``.

    Attributes
    ----------
    classes_ : ndarray
        The classes, sorted.
    tree_ : Tree
        The tree that was fitted.
    results_ : Results
        The fit.

    References
    ----------
    .. [1] Ben-Yishai and Ordentlich (2021), "Constructing Multiclass Classifiers using Binary Classifiers
       Under Log-Loss", ISIT 2021, arXiv:2102.08184.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from covastats.sklearn import LCOVAClassifier
    >>> X, y = load_iris(return_X_y=True)
    >>> round(LCOVAClassifier(strength=10.0, l2=1.0).fit(X, y).score(X, y), 2)
    0.97
    """

    def __init__(
        self,
        tree: Any = None,
        *,
        width: int = 1,
        strength: Strength = None,
        l2: float | Literal["cv"] = 0.0,
        method: Method = "auto",
        standardize: bool = True,
        random_state: Any = 0,
    ) -> None:
        self.tree = tree
        self.width = width
        self.strength = strength
        self.l2 = l2
        self.method = method
        self.standardize = standardize
        self.random_state = random_state

    def _solve(self, design: Any, target: Target) -> Results:
        tree, strength = self._tree_and_strength(target)
        model = LCOVA(target.response, design, tree, width=self.width, **target.weight_keywords)
        options: dict[str, Any] = {**self._options(), "strength": strength, "rng": self.random_state}
        is_chosen = self.l2 == "cv" or not isinstance(strength, Real)
        if is_chosen and (rows := target.rows_to_keep_whole()) is not None:
            chosen = model.fit(groups=rows, **options)
            options |= {"l2": chosen.l2, "strength": dict(enumerate(chosen.leverage["strength"]))}
        return model.fit(**options)

    def _tree_and_strength(self, target: Target) -> tuple[Tree | None, Strength]:
        """The tree to fit, with any strengths that are given by stage moved to its stages."""
        if self.tree is None:
            return None, self.strength
        if not isinstance(self.strength, Mapping | pd.Series):
            return _tree_to_fit(self.tree, target).tree, self.strength
        given = Tree.coerce(self.tree)
        by_origin = {given.stage_index(key): value for key, value in self.strength.items()}
        if len(by_origin) < len(self.strength):
            raise TreeError(f"strength names one stage twice, among {listing(self.strength.keys())}.")
        fitted = _tree_to_fit(given, target, by_stage=True)
        return fitted.tree, {stage: by_origin.get(origin) for stage, origin in enumerate(fitted.origins)}
