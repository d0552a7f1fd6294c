"""Whether some fits estimate the same coefficients from completed copies of one data set.

Each check yields what differs between two fits, and how to put it right.
"""

from collections.abc import Iterator, Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np

from covastats.arrays import Array
from covastats.design.encoder import FormulaEncoder
from covastats.design.factors import Factor
from covastats.errors import CovastatsError, listing
from covastats.inference.fit import Fit

_SAME_CALL = "Fit every completed data set by the same call."
# Sums over the same values in another order differ by rounding.
_TOLERANCE = 1e-10


def check_poolable(fits: Sequence[Fit], names: Sequence[Any] | None = None) -> None:
    """Refuse fits that Rubin's rules do not apply to. Messages call them by their ``names``, or count from 1."""
    if len(fits) < 2:
        raise CovastatsError(
            f"Pooling needs the fits of two or more completed data sets, but there is {'one' if fits else 'none'}. "
            "The variance that imputation adds shows only between them."
        )
    for fit in fits:
        _check_kind(fit)
    first, *others = range(1, len(fits) + 1) if names is None else names
    for name, fit in zip(others, fits[1:], strict=True):
        for check in (_models, _formulas, _estimators, _samples):
            for difference in check(fits[0], fit):
                raise CovastatsError(
                    f"Imputations {listing([first])} and {listing([name])} cannot be pooled: {difference}"
                )


def _check_kind(fit: Fit) -> None:
    if fit.sample.has_random_intercepts:
        raise CovastatsError(
            "Fits with random intercepts cannot be pooled. Pool fits that have the groups as clusters: fit(groups=...)."
        )
    if fit.structure.has_heads:
        raise CovastatsError(
            "LCOVA cannot be pooled: its heads are shrunk, and their coefficients are not identified. "
            "Pool COVA or Softmax; or, only to predict, average the fits' probabilities."
        )
    if fit.penalty.shrinks:
        raise CovastatsError(
            f"Fits with a {fit.penalty.name} penalty cannot be pooled: it biases the estimates, and Rubin's rules "
            "need unbiased ones. Fit without it; or, only to predict, average the fits' probabilities."
        )


def _differs(what: str, ours: Any, theirs: Any, remedy: str = _SAME_CALL) -> Iterator[str]:
    if ours != theirs:
        yield f"they differ in {what} ({_shown(ours)} against {_shown(theirs)}). {remedy}"


def _shown(value: Any) -> str:
    if value is None or value == []:
        return "none"
    return f"[{listing(value)}]" if isinstance(value, list) else listing([value])


def _models(ours: Fit, theirs: Fit) -> Iterator[str]:
    yield from _differs("the kind of model", ours.kind, theirs.kind)
    yield from _differs("the response", ours.response, theirs.response)
    yield from _differs(
        "their classes",
        list(ours.classes),
        list(theirs.classes),
        "Every set needs the same classes in the same order. Merge a class that some set lacks with another.",
    )
    if ours.structure.tree is not None and theirs.structure.tree is not None:
        trees = ours.structure.tree.to_newick(), theirs.structure.tree.to_newick()
        yield from _differs("their trees", *trees, "Choose one tree, and give it to every fit.")
    yield from _differs(
        "the labels of their rows",
        list(ours.structure.labels),
        list(theirs.structure.labels),
        "Impute a partly known class in every set, or in none.",
    )


def _formulas(ours: Fit, theirs: Fit) -> Iterator[str]:
    first, second = ours.encoder, theirs.encoder
    if isinstance(first, FormulaEncoder) and isinstance(second, FormulaEncoder):
        if first.formulas[0] != second.formulas[0]:
            yield from _differs("their formulas", first.formula, second.formula)
        yield from _differs("their terms", list(first.terms), list(second.terms))
        yield from _factors(first, second)
    else:
        yield from _differs("their formulas", first.formula, second.formula)
    yield from _differs("their columns", list(first.names), list(second.names))
    yield from _differs("their constant", _constant(ours), _constant(theirs))
    for stage, own, other in zip(ours.stages, ours.structure.allowed, theirs.structure.allowed, strict=True):
        yield from _differs(
            f"the formula of stage {stage.name!r}", _columns(ours, own), _columns(ours, other)
        )
    own, other = (_columns(fit, fit.structure.shared) for fit in (ours, theirs))
    yield from _differs("their shared slopes", own, other)


def _constant(fit: Fit) -> list[Any]:
    """The constant column's name and value."""
    coordinates = fit.columns.coordinates
    if coordinates.intercept is None:
        return []
    return [fit.encoder.names[coordinates.intercept], coordinates.level]


def _columns(fit: Fit, mask: Array) -> list[str]:
    return [fit.encoder.names[column] for column in np.flatnonzero(mask)]


def _factors(ours: FormulaEncoder, theirs: FormulaEncoder) -> Iterator[str]:
    for source, factor in ours.factors.items():
        other = theirs.factors.get(source, factor)
        if not _is_same(factor.state, other.state):
            yield (
                f"the term {source.text} learned other knots, centres or scales from each, so its coefficients "
                "mean different things. State those numbers in the formula, as in I(x - 40), "
                "scale(x, center=40, scale=10), poly(x, 2, raw=True) or "
                "bs(x, knots=[30, 50], lower_bound=0, upper_bound=100)."
            )
        remedy = (
            "Give it the same type and order in every set, and round imputed codes. Merge a level that some set "
            "lacks with another, or state them all: C(x, levels=[...])."
        )
        yield from _differs(f"the levels of {source.text}", _levels(factor), _levels(other), remedy)
    for name, value in ours.context.items():
        if not callable(value) and not _is_same(value, theirs.context.get(name)):
            yield f"their formulas use different values of your variable {name!r}. Give it one value for all."


def _levels(factor: Factor) -> list[Any]:
    return list(factor.coding.reference_first) if factor.coding else []


def _is_same(ours: Any, theirs: Any) -> bool:
    """Whether two transforms' states agree, to rounding. Objects that are no data are taken to."""
    if isinstance(ours, Mapping) and isinstance(theirs, Mapping):
        return ours.keys() == theirs.keys() and all(_is_same(ours[key], theirs[key]) for key in ours)
    if np.iterable(ours) and np.iterable(theirs) and not isinstance(ours, str):
        first, second = list(ours), list(theirs)
        return len(first) == len(second) and all(map(_is_same, first, second))
    first, second = (np.asarray(each).tolist() for each in (ours, theirs))
    if isinstance(first, Real) and isinstance(second, Real):
        return bool(np.isclose(float(first), float(second), _TOLERANCE, 1e-13, equal_nan=True))
    return first == second if isinstance(first, str | Real | None) else type(first) is type(second)


def _estimators(ours: Fit, theirs: Fit) -> Iterator[str]:
    yield from _differs("their method", ours.options.method, theirs.options.method)
    yield from _differs("the kind of covariance", ours.variance.name, theirs.variance.name)


def _samples(ours: Fit, theirs: Fit) -> Iterator[str]:
    first, second = ours.sample, theirs.sample
    yield from _differs("their weights", list(first.weight_names), list(second.weight_names))
    own, other = (None if each.survey is None else each.survey.description for each in (first, second))
    yield from _differs("their survey design", own, other)
    yield from _differs("their clusters", first.cluster_name, second.cluster_name)
    yield from _differs("having a subset", first.n_outside is not None, second.n_outside is not None)
    original = (
        "Leave out the incomplete original, which mice and Stata number 0, and impute the same cells in all."
    )
    if first.n_outside is None:
        yield from _differs(
            "the rows dropped for missing values", first.n_dropped, second.n_dropped, original
        )
    # A subset may depend on imputed values, and so hold more or fewer of the incomplete rows.
    yield from _differs(
        "the columns that have missing values", sorted(first.missing), sorted(second.missing), original
    )
    yield from _differs(
        "their number of rows",
        first.n_rows,
        second.n_rows,
        "Each set must be a completed copy of the same rows. To select rows by an imputed variable, use subset=.",
    )
