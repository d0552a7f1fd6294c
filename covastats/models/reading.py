"""A model's dataset, from data in memory or in Dask collections. Only the latter import Dask."""

from collections.abc import Mapping, Sequence
from types import ModuleType
from typing import Any

from covastats import design
from covastats.design import Dataset
from covastats.errors import import_extra
from covastats.tables import is_lazy


def dataset_from_formula(
    formula: str,
    data: Any,
    *,
    freq_weights: Any,
    sampling_weights: Any,
    context: Mapping[str, Any],
    stage_formulas: Sequence[str] = (),
) -> Dataset:
    """See ``design.dataset_from_formula``."""
    return _home(data).dataset_from_formula(
        formula,
        data,
        freq_weights=freq_weights,
        sampling_weights=sampling_weights,
        context=context,
        stage_formulas=stage_formulas,
    )


def dataset_from_arrays(endog: Any, exog: Any, *, freq_weights: Any, sampling_weights: Any) -> Dataset:
    """See ``design.dataset_from_arrays``."""
    home = _home(endog, exog)
    return home.dataset_from_arrays(endog, exog, freq_weights=freq_weights, sampling_weights=sampling_weights)


def _home(*data: Any) -> ModuleType:
    return (
        import_extra("covastats.distributed.dataset", "dask", "Fitting on Dask") if is_lazy(*data) else design
    )
