"""What can be told of any scikit-learn estimator from its parts, and a fresh copy of it."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from sklearn import clone, get_config
from sklearn.compose import ColumnTransformer
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder, TargetEncoder
from sklearn.utils.validation import has_fit_parameter

_ENCODERS = (ColumnTransformer, OneHotEncoder, OrdinalEncoder, TargetEncoder)


def is_frozen(estimator: Any) -> bool:
    """Whether some part would keep what it has learned through a refit."""
    return any(
        isinstance(part, FrozenEstimator) or getattr(part, "cv", None) == "prefit"
        for part in _parts(estimator)
    )


def selected_columns(estimator: Any) -> list[str] | None:
    """The columns that it names, if it selects or encodes columns at all."""
    encoders = [part for part in _parts(estimator) if isinstance(part, _ENCODERS)]
    selections = [each[2] for encoder in encoders for each in getattr(encoder, "transformers", ())]
    names = [name for each in selections for name in np.ravel(each).tolist() if isinstance(name, str)]
    return names if encoders else None


def group_keywords(estimator: Any) -> list[str]:
    """The keyword of ``fit`` that takes the clusters, if it holds rows out by them, as ``GroupKFold`` does."""
    if isinstance(estimator, Pipeline) and not get_config()["enable_metadata_routing"]:
        name, last = estimator.steps[-1]
        return [f"{name}__{keyword}" for keyword in group_keywords(last)]
    splits_by_group = "Group" in type(getattr(estimator, "cv", None)).__name__
    return ["groups"] if splits_by_group or has_fit_parameter(estimator, "groups") else []


def seeded(estimator: Any, seed: int) -> Any:
    """An unfitted copy, with this seed wherever it has none."""
    copy = clone(estimator, safe=False)
    if not hasattr(copy, "get_params"):
        return copy
    unset = [
        name for name, value in copy.get_params().items() if name.endswith("random_state") and value is None
    ]
    return copy.set_params(**dict.fromkeys(unset, seed))


def _parts(estimator: Any) -> Iterator[Any]:
    yield estimator
    if hasattr(estimator, "get_params"):
        yield from estimator.get_params().values()
