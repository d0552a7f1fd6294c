"""``covastats predict``."""

import sys
from argparse import Namespace
from collections.abc import Iterator
from typing import Any

import pandas as pd

import covastats as cs
from covastats.cli import console, tables
from covastats.cli.outputs import Outputs
from covastats.errors import CovastatsError
from covastats.files.writer import to_csv_text, write_csv_parts
from covastats.results.results import Results, fitted_of
from covastats.tables import is_lazy


def run(args: Namespace, outputs: Outputs) -> str:
    """Write a line of CSV for each row, a partition at a time."""
    results = cs.load(args.saved)
    wanted = tables.Wanted(copy=args.id)
    wanted.add_variables(fitted_of(results).fit.encoder)
    parts = _predictions(results, tables.read(args, wanted), args)
    if path := outputs.draft("output"):
        write_csv_parts(parts, path)
    else:
        console.use_utf8()
        for number, part in enumerate(parts):
            sys.stdout.write(to_csv_text(part, index=False, header=not number))
    return ""


def _predictions(results: Results, data: Any, args: Namespace) -> Iterator[pd.DataFrame]:
    n_incomplete = 0
    for rows in _partitions(data):
        n_incomplete += int(
            rows[list(fitted_of(results).fit.encoder.variables)].isna().any(axis="columns").sum()
        )
        yield _table(results, rows, args)
    if n_incomplete:
        console.note(f"Rows with a missing value, and so with no prediction: {n_incomplete:,}.")


def _partitions(data: Any) -> Iterator[pd.DataFrame]:
    """The rows in memory; or those of each partition in turn, numbered from 1 throughout."""
    if not is_lazy(data):
        yield data
        return
    start = 1
    for partition in data.to_delayed():
        rows = partition.compute()
        yield rows.set_axis(range(start, start + len(rows)))
        start += len(rows)


def _table(results: Results, rows: pd.DataFrame, args: Namespace) -> pd.DataFrame:
    prediction = results.get_prediction(rows, nonestimable=args.nonestimable)
    figures = {"": prediction.prob}
    if args.errors:
        limits = prediction.conf_int(args.alpha)
        figures |= {
            "_std_err": prediction.se,
            **{f"_{end}": limits[end] for end in ("conf_low", "conf_high")},
        }
    columns = {
        f"{args.prefix}{label}{suffix}": frame.iloc[:, position]
        for suffix, frame in figures.items()
        for position, label in enumerate(results.classes)
    }
    if shared := [name for name in args.id if name in columns]:
        raise CovastatsError(f"--id {shared[0]} is also the name of a class's column. Add --prefix p_.")
    taken = {*columns, *args.id}
    ids = {name: rows[name] for name in args.id} or {_free("row", taken): rows.index}
    return pd.DataFrame({**ids, **columns, _free("predicted", taken): prediction.most_probable})


def _free(name: str, taken: set[str]) -> str:
    while name in taken:
        name += "_"
    return name
