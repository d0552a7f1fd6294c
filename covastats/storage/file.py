"""The file around a model: its format number and its checksum."""

import hashlib
import json
from os import PathLike
from pathlib import Path
from typing import Any, NoReturn

from covastats.errors import CovastatsError, ModelFileError
from covastats.files.atomic import write_atomically
from covastats.inference.leverage import LeveragedFitted
from covastats.results.lcova import LCOVAResults
from covastats.results.results import Results, fitted_of
from covastats.storage.attaching import attach
from covastats.storage.fields import Field
from covastats.storage.migration import migrate_format_1
from covastats.storage.reading import read_model
from covastats.storage.writing import write_model
from covastats.version import __version__

FORMAT = 2


def save(results: Results, path: str | PathLike[str]) -> None:
    """Write ``results`` as JSON, whole or not at all. What ``load`` could not restore is refused now."""
    model = write_model(fitted_of(results))
    try:
        restored = read_model(Field(model, "model"))
    except ModelFileError as error:
        raise ModelFileError(
            f"The model cannot be saved, since its file could not be read: {error}"
        ) from None
    if restored.fit.structure.tree != results.tree:
        raise ModelFileError("The model cannot be saved: its tree does not survive as Newick text.")
    document = {"format": FORMAT, "covastats": __version__, "checksum": checksum(model), "model": model}
    write_atomically(path, json.dumps(document, allow_nan=False) + "\n")


def load(
    path: str | PathLike[str],
    data: Any = None,
    *,
    freq_weights: Any = None,
    sampling_weights: Any = None,
    groups: Any = None,
) -> Results:
    """Read the results that ``save`` wrote. No code in the file is run.

    Summaries, predictions and intervals need nothing more. Tests, effects and stage objects need ``data``:
    the table of the fit, or ``(endog, exog)`` for a model built from arrays. Other rows are an error.
    Weights and clusters are found in ``data`` by name; give those that were not columns of it.
    """
    given = {"freq_weights": freq_weights, "sampling_weights": sampling_weights, "groups": groups}
    given = {purpose: spec for purpose, spec in given.items() if spec is not None}
    if given and data is None:
        raise CovastatsError(
            f"{next(iter(given))}= describes the rows of the fit, so it needs data= as well."
        )
    try:
        fitted = read_model(_open(_parse(path)))
    except ModelFileError as error:
        raise ModelFileError(f"Cannot load {path}: {error}") from None
    fitted = fitted if data is None else attach(fitted, data, given)
    return LCOVAResults(fitted) if isinstance(fitted, LeveragedFitted) else Results(fitted)


def checksum(model: Any) -> str:
    """Shows accidental damage, whatever the spacing and order of keys. It is no defence against forgery."""
    text = json.dumps(model, sort_keys=True, separators=(",", ":"), allow_nan=False)
    return hashlib.sha256(text.encode()).hexdigest()


def _not_strict(name: str) -> NoReturn:
    raise ValueError(f"{name} is not JSON")


def _parse(path: str | PathLike[str]) -> Any:
    try:
        content = Path(path).read_bytes()
    except (OSError, ValueError) as error:
        raise ModelFileError(f"{getattr(error, 'strerror', None) or error}.") from None
    try:
        return json.loads(content, parse_constant=_not_strict)
    except (ValueError, RecursionError):
        raise ModelFileError(
            "it is not a saved model, or it is damaged or cut short (not valid JSON)."
        ) from None


def _open(document: Any) -> Field:
    """The model, in the current format, of a file that has not changed since it was written."""
    if not isinstance(document, dict) or "format" not in document:
        raise ModelFileError("it is not a saved covastats model. Write one with results.save(path).")
    file = Field(document, "the file")
    if (number := Field(document["format"], "its format").integer(1)) > FORMAT:
        raise ModelFileError(
            f"it has format {number}, from a newer covastats; version {__version__} reads formats up to "
            f"{FORMAT}. Upgrade covastats."
        )
    model, stated = file["model"].value, file["checksum"].text()
    try:
        intact = checksum(model) == stated
    except (ValueError, RecursionError):
        intact = False
    if not intact:
        raise ModelFileError("it is damaged: its content has changed since it was saved (wrong checksum).")
    field = Field(model, "model")
    if number == 1:
        migrate_format_1(field)
    return field
