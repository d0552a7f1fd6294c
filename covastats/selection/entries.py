"""What `compare` is given, as named candidates."""

import sys
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from covastats.errors import CovastatsError, import_extra
from covastats.models import Model
from covastats.results.results import Results
from covastats.selection.candidates import Candidate
from covastats.selection.rivals import Predictors, blaming
from covastats.selection.search import Search, as_candidate
from covastats.tree.tree import numbered_apart

_OURS = (Model, Results, Search)


def named_candidates(models: Any) -> dict[Any, Candidate]:
    """The candidates of a dict, or of a list under the names of their kinds."""
    if not isinstance(models, list | tuple | Mapping) or not models:
        raise CovastatsError('compare takes a dict of models, such as {"chain": a, "softmax": b}, or a list.')
    if not isinstance(models, Mapping):
        models = dict(zip(numbered_apart(list(map(_kind, models))), models, strict=True))
    ours = {
        name: as_candidate(given, "compare") for name, given in models.items() if isinstance(given, _OURS)
    }
    found = {}
    for name, given in models.items():
        with blaming(name):
            found[name] = ours.get(name) or _rival(given, list(ours.values()))
    return found


def _kind(given: Any) -> str:
    if isinstance(given, _OURS):
        return as_candidate(given, "compare").model.kind
    rival = given[0] if _is_pair(given) else given
    if _ordered_model(rival) is not None:
        return "OrderedModel"
    return type(rival.steps[-1][1] if hasattr(rival, "steps") else rival).__name__


def _is_pair(given: Any) -> bool:
    return isinstance(given, tuple) and len(given) == 2


def _ordered_model(given: Any) -> Any:
    """statsmodels' ``OrderedModel``, or the instance that is given or fitted; or None. Whoever has one imported it."""
    module = sys.modules.get("statsmodels.miscmodels.ordinal_model")
    model = getattr(given, "model", given)
    return (
        model if module and (given is module.OrderedModel or isinstance(model, module.OrderedModel)) else None
    )


def _rival(given: Any, ours: list[Candidate]) -> Candidate:
    """Another library's model, on its predictors, beside the model that comes with it or else the first of ``ours``."""
    rival, columns = given if _is_pair(given) else (given, None)
    ordered = _ordered_model(rival)
    if ordered is None and (isinstance(rival, (type, *_OURS)) or not hasattr(rival, "fit")):
        what = f"the class {rival.__name__}" if isinstance(rival, type) else type(given).__name__
        raise CovastatsError(
            "compare takes a model of covastats or its fitted result, statsmodels' OrderedModel, or an instance "
            f"of a scikit-learn classifier, not {what}. To score held-out probabilities, use cs.audit."
        )
    if isinstance(columns, _OURS):
        ours, columns = [as_candidate(columns, "compare")], None
    if not ours:
        raise CovastatsError(
            "it takes its rows and response from a model of covastats. Add one to the comparison."
        )
    beside = ours[0]
    predictors = None if columns is None else Predictors.given(beside.dataset, columns)
    if ordered is not None:
        return _ordinal(ordered, ours, predictors)
    import_extra("sklearn", "sklearn", "Comparing a classifier")
    from covastats.selection.classifier import Classifier

    return replace(beside, rival=Classifier.of(rival, beside.dataset, predictors))


def _ordinal(ordered: Any, ours: list[Candidate], predictors: Predictors | None) -> Candidate:
    from covastats.selection.ordinal import Ordinal  # SciPy's laws are slow to import

    beside, models = ours[0], [each.model for each in ours]
    if isinstance(ordered, type):
        return replace(
            beside, rival=Ordinal.beside(models, predictors or Predictors.of_design(beside.dataset))
        )
    if predictors is not None:
        raise CovastatsError(
            "it has predictors of its own. Give it alone, or give the class, (OrderedModel, columns)."
        )
    rival, lacking = Ordinal.of(ordered, beside.dataset)
    return replace(beside, rival=rival, excluded=lacking)
