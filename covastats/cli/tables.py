"""The data that a command's arguments name: a file in memory, or a folder of Parquet files on Dask."""

import os
from argparse import Namespace
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from covastats.cli import console
from covastats.cli.flags import READER_OPTIONS
from covastats.design.encoder import Encoder
from covastats.errors import CovastatsError
from covastats.files.reader import Others, read_table


@dataclass
class Wanted:
    """The columns to read, by their roles in ``read_table``."""

    columns: list[str] = field(default_factory=list)
    labels: list[str] = field(default_factory=list)
    numbers: list[str] = field(default_factory=list)
    copy: list[str] = field(default_factory=list)
    levels: dict[str, Sequence[Hashable]] = field(default_factory=dict)
    classes: list[Hashable] = field(default_factory=list)
    others: Others = "drop"

    def add_response(self, name: str, order: Sequence[str]) -> None:
        """The observed classes, in the user's order if there is one."""
        if len(set(order)) < len(order):
            raise CovastatsError("--order names a class twice.")
        self.labels.append(name)
        self.levels |= {name: order} if order else {}

    def add_weights(self, args: Namespace) -> None:
        """The columns of weights and of clusters."""
        self.numbers += filter(None, (args.freq_weights, args.sampling_weights))
        # Clusters that are also a predictor, such as a year, must not turn it into a factor.
        self.labels += [args.groups] if args.groups and args.groups not in self.columns else []

    def add_variables(self, encoder: Encoder) -> None:
        """The columns that a fitted model needs, with the types and levels that it knows."""
        for name, variable in encoder.variables.items():
            if variable.levels is None:
                self.numbers.append(name)
            else:
                self.levels[name] = list(dict.fromkeys([*self.levels.get(name, ()), *variable.levels]))


def read(args: Namespace, wanted: Wanted, *, quiet: bool = False) -> Any:
    """The wanted columns of ``args.file``, as a pandas or a Dask DataFrame."""
    options = {name: value for name in READER_OPTIONS if (value := getattr(args, name))}
    if os.path.isdir(args.file):
        return _read_folder(args, wanted, options)
    return read_table(
        args.file,
        wanted.columns,
        labels=wanted.labels,
        numbers=[*wanted.numbers, *options.pop("numbers", ())],
        levels=wanted.levels,
        copy=wanted.copy,
        others=wanted.others,
        classes=wanted.classes,
        notify=(lambda _: None) if quiet else console.note,
        spell=console.spell,
        **options,
    )


def require_file(args: Namespace, purpose: str) -> None:
    """Refuse a folder, for work that needs its rows in memory."""
    if os.path.isdir(args.file):
        raise CovastatsError(
            f"{purpose} needs one file, whose rows fit in memory, but {args.file} is a folder."
        )


def _read_folder(args: Namespace, wanted: Wanted, options: Mapping[str, Any]) -> Any:
    from covastats.distributed import read_parquet_folder

    if name := next(iter(options), "order" if getattr(args, "order", None) else None):
        raise CovastatsError(
            f"--{name.replace('_', '-')} applies to a single file, but {args.file} is a folder."
        )
    named = [*wanted.columns, *wanted.labels, *wanted.numbers, *wanted.copy, *wanted.levels]
    if wanted.others != "drop":
        header = read_parquet_folder(args.file).columns.tolist()
        named = [*(wanted.others(header) if callable(wanted.others) else header), *named]
    return read_parquet_folder(args.file, named)
