"""The file around a model: its format number and its checksum.

The text is the standard library's JSON, which defines the checksum and can hold any Python string.
"""

import hashlib
import json
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from msgspec import MsgspecError, convert, to_builtins

from covastats.errors import CovastatsError, ModelFileError
from covastats.files.atomic import write_atomically
from covastats.inference.imputation.fit import PooledFitted
from covastats.inference.leverage import LeveragedFitted
from covastats.inference.mixed.fit import MixedFitted
from covastats.results.lcova import LCOVAResults
from covastats.results.mixed.results import MixedResults
from covastats.results.pooled.results import PooledResults
from covastats.results.results import Results, fitted_of
from covastats.sample.survey_design import SurveyDesign
from covastats.storage.attaching import attach
from covastats.storage.migration import read_format_1
from covastats.storage.pooled import SavedPool, attach_sets
from covastats.storage.schema import SavedModel
from covastats.version import __version__

FORMAT = 2
# What content that is not a model can raise on its way to becoming one.
_DAMAGE = (MsgspecError, ValueError, TypeError, LookupError, AttributeError, ArithmeticError, RecursionError)


def save(results: Results, path: str | PathLike[str]) -> None:
    """Write ``results`` as JSON, whole or not at all. What ``load`` could not restore is refused now."""
    fitted = fitted_of(results)
    saved = SavedPool.of(fitted) if isinstance(fitted, PooledFitted) else SavedModel.of(fitted)
    try:
        model = _as_json(saved)
        document = {"format": FORMAT, "covastats": __version__, "checksum": checksum(model), "model": model}
        restored = convert(model, type(saved)).restore()
    except _DAMAGE as error:
        raise ModelFileError(
            f"The model cannot be saved, since its file could not be read: {_fault(error)}"
        ) from error
    if restored.fit.structure.tree != results.tree:
        raise ModelFileError("The model cannot be saved: its tree does not survive as Newick text.")
    write_atomically(path, json.dumps(document) + "\n")


def load(
    path: str | PathLike[str],
    data: Any = None,
    *,
    freq_weights: Any = None,
    sampling_weights: Any = None,
    groups: Any = None,
    survey: SurveyDesign | None = None,
    subset: Any = None,
) -> Results:
    """Read the results that `Results.save` wrote. No code in the file is run.

    Summaries, predictions and intervals need only the file. Most tests, effects on the fit's own rows and stage
    objects need ``data`` as well.

    Parameters
    ----------
    path : str or path
        A model file, of this version's format or an earlier one.
    data : DataFrame or tuple, optional
        The rows of the fit, in any order: its table, or ``(endog, exog)`` for a model built from arrays.
        Pooled results take a list, with the rows of each completed data set.
    freq_weights, sampling_weights, groups : str or array-like, optional
        The fit's weights, and its clusters or the groups of its random intercepts.
        Those that were columns of ``data`` are found there by name.
    survey, subset : optional
        Likewise its survey design and its subset. ``data`` is then the whole table, not the subset's rows.

    Returns
    -------
    Results
        With the numbers of the results that were saved.

    Raises
    ------
    ModelFileError
        If the file cannot be read, is damaged, or has a newer format.
    DataError
        If ``data`` are not the rows of the fit.

    Examples
    --------
    >>> import covastats as cs
    >>> data = cs.datasets.anes96()
    >>> res = cs.COVA.from_formula("party ~ ideology + age", data).fit()
    >>> res.save("party.json")
    >>> cs.load("party.json").predict(data).equals(res.predict(data))
    True
    >>> cs.load("party.json", data=data).predict().shape
    (944, 7)
    """
    given = {"freq_weights": freq_weights, "sampling_weights": sampling_weights, "groups": groups}
    given |= {"survey": survey, "subset": subset}
    given = {purpose: spec for purpose, spec in given.items() if spec is not None}
    if given and data is None:
        raise CovastatsError(
            f"{next(iter(given))}= describes the rows of the fit, so it needs data= as well."
        )
    try:
        fitted = _read(_parse(path)).restore()
    except _DAMAGE as error:
        raise ModelFileError(f"Cannot load {path}: {_fault(error)}") from error
    if isinstance(fitted, PooledFitted):
        return PooledResults(fitted if data is None else attach_sets(fitted, data, given))
    fitted = fitted if data is None else attach(fitted, data, given)
    if isinstance(fitted, MixedFitted):
        return MixedResults(fitted)
    return LCOVAResults(fitted) if isinstance(fitted, LeveragedFitted) else Results(fitted)


def checksum(model: Any) -> str:
    """Shows accidental damage, whatever the spacing and order of keys. It is no defence against forgery.

    NaN and infinity are a ``ValueError``, so every float of a model that has a checksum is finite.
    """
    text = json.dumps(model, sort_keys=True, separators=(",", ":"), allow_nan=False)
    return hashlib.sha256(text.encode()).hexdigest()


def _as_json(saved: SavedModel | SavedPool) -> Any:
    """The values of strict JSON, in which NaN and the infinities are text."""
    text = json.dumps(to_builtins(saved, enc_hook=_python_scalar))
    return json.loads(text, parse_constant=lambda name: str(float(name)))


def _python_scalar(value: Any) -> Any:
    if isinstance(value, np.generic):
        return value.item()
    raise ModelFileError(f"it cannot hold a value of type {type(value).__name__}.")


def _fault(error: Exception) -> str:
    if isinstance(error, ModelFileError):
        return str(error)
    cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error).removesuffix(".")
    return f"it is damaged: {cause}."


def _parse(path: str | PathLike[str]) -> Any:
    try:
        content = Path(path).read_bytes()
    except (OSError, ValueError, TypeError) as error:
        raise ModelFileError(f"{getattr(error, 'strerror', None) or error}.") from None
    try:
        return json.loads(content)
    except (ValueError, RecursionError):
        raise ModelFileError(
            "it is not a saved model, or it is damaged or cut short (not valid JSON)."
        ) from None


def _read(content: Any) -> SavedModel | SavedPool:
    """The model, in the current format, of a file that has not changed since it was written."""
    if not isinstance(content, dict) or type(number := content.get("format")) is not int or number < 1:
        raise ModelFileError("it is not a saved covastats model. Write one with results.save(path).")
    if number > FORMAT:
        raise ModelFileError(
            f"it has format {number}, from a newer covastats; version {__version__} reads formats up to "
            f"{FORMAT}. Upgrade covastats."
        )
    model = content["model"]
    if checksum(model) != content["checksum"]:
        raise ValueError("its content has changed since it was saved (wrong checksum)")
    if number == 1:
        return read_format_1(model)
    return convert(model, SavedPool) if "imputations" in model else convert(model, SavedModel)
