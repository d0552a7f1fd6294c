"""``covastats audit``."""

from argparse import Namespace
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import logsumexp

import covastats as cs
from covastats.cli import console, tables
from covastats.cli.outputs import Outputs
from covastats.cli.trees import TreeChoice
from covastats.errors import CovastatsError, DataError, listing
from covastats.files.cells import likeness
from covastats.results.results import Results, fitted_of
from covastats.tables import is_lazy


@dataclass(frozen=True)
class _Columns:
    """A classifier whose probabilities are in the file: the name of each class's column."""

    names: dict[Hashable, str]
    log: bool
    normalize: bool

    @property
    def classes(self) -> list[Hashable]:
        return list(self.names)

    def add_to(self, wanted: tables.Wanted) -> None:
        wanted.numbers += self.names.values()

    def probabilities(self, data: Any, *, log: bool) -> Any:
        convert = partial(self._convert, log=log)
        columns = data[list(self.names.values())]
        return columns.map_partitions(convert) if is_lazy(data) else convert(columns)

    def _convert(self, columns: pd.DataFrame, log: bool) -> pd.DataFrame:
        values = columns.to_numpy(dtype=float)
        with np.errstate(divide="ignore", invalid="ignore"):
            if self.normalize and self.log:
                values = values - logsumexp(values, axis=1, keepdims=True)
            elif self.normalize:
                values = values / np.abs(values).sum(axis=1, keepdims=True)
            values = np.log(values) if log and not self.log else values
        return pd.DataFrame(values, columns.index, self.classes)


@dataclass(frozen=True)
class _Model:
    """A saved model."""

    results: Results

    @property
    def classes(self) -> list[Hashable]:
        return self.results.classes

    def add_to(self, wanted: tables.Wanted) -> None:
        wanted.add_variables(fitted_of(self.results).fit.encoder)

    def probabilities(self, data: Any, *, log: bool) -> Any:
        # Every row needs a loss, so aliased coefficients count as zero, as in cross-validation.
        return (self.results.predict_log if log else self.results.predict)(data, nonestimable="zero")


def run(args: Namespace, outputs: Outputs) -> str:
    """Score one classifier, and perhaps a baseline, on the observed classes."""
    choice = TreeChoice.read(args.tree)
    wanted = tables.Wanted()
    wanted.add_response(args.response, args.order)
    wanted.add_weights(args)
    choice.add_to(wanted)
    classifiers = _classifiers(args, choice, wanted)
    first = classifiers[0]
    for classifier in classifiers:
        classifier.add_to(wanted)
    wanted.classes += first.classes
    data = _complete(tables.read(args, wanted), wanted, choice)
    if (
        args.tree is None
        and isinstance(first, _Model)
        and fitted_of(first.results).fit.kind in ("COVA", "LCOVA")
    ):
        tree = first.results.tree
    else:
        tree = choice.build(data, args.response, lambda: args.order or first.classes)
    log = args.log or all(isinstance(classifier, _Model) for classifier in classifiers)
    q, *baseline = (classifier.probabilities(data, log=log) for classifier in classifiers)
    columns = {
        name: data[column]
        for name in ("freq_weights", "sampling_weights", "groups")
        if (column := getattr(args, name))
    }
    found = cs.audit(
        data[args.response], q, tree, baseline=next(iter(baseline), None), log=log, bins=args.bins, **columns
    )
    outputs.write_table("table", lambda: found.stages)
    outputs.write_report(found, args.title)
    return found.summary()


def _classifiers(args: Namespace, choice: TreeChoice, wanted: tables.Wanted) -> list[_Columns | _Model]:
    """The classifier to audit, then any baseline."""
    sources = [(args.saved, args.prefix)]
    if args.baseline is not None or args.baseline_prefix is not None:
        sources.append((args.baseline, args.baseline_prefix))
    models = {path: _Model(cs.load(path)) for path, _ in sources if path is not None}
    if all(path is not None for path, _ in sources):
        if args.log or args.normalize:
            raise CovastatsError(
                "--log and --normalize describe columns of probabilities, not a saved model."
            )
        return [models[path] for path, _ in sources]
    glance = tables.Wanted(labels=wanted.labels, levels=wanted.levels, classes=wanted.classes, others="copy")
    table = tables.read(args, glance, quiet=True)
    header = [name for name in table.columns if name not in (*wanted.labels, *wanted.numbers)]
    if models:
        classes = next(iter(models.values())).classes
    elif choice.given is not None:
        classes = list(choice.given.leaves)
    else:
        classes = args.order or _classes(table[args.response], header, args)
    return [
        _Columns(_locate(prefix, classes, header), args.log, args.normalize) if path is None else models[path]
        for path, prefix in sources
    ]


def _classes(response: Any, header: Sequence[str], args: Namespace) -> list[Hashable]:
    """The observed classes, then any others for which a column has the prefix."""
    observed = response.dropna().drop_duplicates()
    seen = (observed.compute() if is_lazy(observed) else observed).sort_values().tolist()
    known = {likeness(f"{args.prefix}{label}") for label in seen}
    longer = args.baseline_prefix if len(args.baseline_prefix or "") > len(args.prefix) else None
    return seen + [
        name.removeprefix(args.prefix)
        for name in (header if args.prefix else ())
        if name.startswith(args.prefix)
        and likeness(name) not in known
        and not name.endswith(("_std_err", "_conf_low", "_conf_high"))
        and not (longer and name.startswith(longer))
    ]


def _locate(prefix: str, classes: Sequence[Hashable], header: Sequence[str]) -> dict[Hashable, str]:
    columns = {likeness(name): name for name in header} | {name: name for name in header}
    names = {
        label: columns.get(f"{prefix}{label}") or columns.get(likeness(f"{prefix}{label}"), "")
        for label in classes
    }
    if lacking := [label for label, name in names.items() if not name]:
        raise DataError(
            f"There is no column {f'{prefix}{lacking[0]}'!r} for the probability of class {listing(lacking[:1])}. "
            f"The other columns are {listing(header, 20) or 'none'}. "
            "Give --prefix if their names start with some text, or --model to use a saved model."
        )
    return names


def _complete(data: Any, wanted: tables.Wanted, choice: TreeChoice) -> Any:
    """The rows that have every value needed. A taxonomy may skip ranks."""
    needed = [name for name in (*wanted.labels, *wanted.numbers, *wanted.levels) if name not in choice.ranks]
    kept = data.dropna(subset=list(dict.fromkeys([wanted.labels[0], *needed])))
    n_rows, n_kept = len(data), len(kept)
    if not n_kept:
        raise DataError(f"No row has a value in each of the columns {listing(dict.fromkeys(needed))}.")
    if n_kept < n_rows:
        console.note(f"Left out {n_rows - n_kept:,} of {n_rows:,} rows, for missing values.")
    return kept
