"""The counterpart of ``design.dataset.Dataset`` for rows that stay in their partitions."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from itertools import accumulate
from operator import add
from typing import Any, NoReturn

import dask.dataframe as dd
import pandas as pd
from dask.base import tokenize

from covastats.arrays import Matrix
from covastats.design.dataset import Dataset, Scope, Training, is_ordered, read_classes
from covastats.design.encoder import Encoder
from covastats.distributed.inputs import align, join_lists, join_rows
from covastats.distributed.partitions import Partitions
from covastats.distributed.readers import ArrayReader, FormulaReader, KeptRows, Reader, by_position
from covastats.distributed.rows import CodedRows, DaskRows, stored_bytes
from covastats.errors import DataError, NotAvailableError
from covastats.formatting import count
from covastats.rows import Rows, centre_step
from covastats.sample.sample import SampleSummary, name_weights
from covastats.tables import Table, Values, refuse_lazy


@dataclass(frozen=True, eq=False, repr=False)
class DaskDataset(Dataset):
    """A dataset whose rows stay in their partitions.

    ``arguments`` are the user's own, partition i of ``kept`` has ``sizes[i]`` rows, and ``mean_weight`` is
    the mean sampling weight.
    """

    reader: Reader
    arguments: Mapping[str, Any]
    kept: Partitions
    sizes: Sequence[int]
    mean_weight: float

    @classmethod
    def read(cls, reader: Reader, arguments: Mapping[str, Any]) -> "DaskDataset":
        """Count the rows, and agree on the classes and levels, in one pass."""
        kept = align(_narrowed(reader, arguments)).map(reader.keep)
        tally = kept.map(partial(_tally, reader)).reduce(partial(_add_tallies, reader))
        tally.sample.check_not_empty()
        response, encoder = reader.learn(tally.digest, kept)
        labels = _classes(reader.response_name, response, max(tally.nobs, sum(tally.sizes)))
        columns = _weight_columns(arguments)
        sample = replace(
            tally.sample,
            missing=_in_order(tally.sample.missing, reader.response_name, encoder),
            weight_names=name_weights(arguments) | columns,
            weight_columns=columns,
        )
        mean_weight = tally.weight / tally.nobs
        return cls(
            sample,
            labels,
            reader.response_name,
            encoder,
            reader,
            arguments,
            kept,
            tally.sizes,
            mean_weight,
            has_stated_order=is_ordered(response),
        )

    def __repr__(self) -> str:
        shape = (
            count(sum(self.sizes), "row"),
            count(len(self.encoder.names), "column"),
            count(len(self.labels), "class", "classes"),
            count(len(self.sizes), "partition"),
        )
        return f"<DaskDataset: {', '.join(shape)}>"

    def in_memory(self) -> NoReturn:
        raise NotAvailableError(
            "This needs the model's rows in memory, but they are in a Dask collection, which is never "
            "collected unasked. Build the model on a sample, such as data.sample(frac=0.01).compute()."
        )

    def arrange(self) -> Training:
        return Training(self, self._rows())

    def clustered(self, groups: Any, rows: Rows) -> Training:
        """See ``Dataset``. Clusters travel with the rows, so the partitions are read again."""
        if groups is None and self.arguments["groups"] is None:
            return Training(self, rows)
        dataset = self.read(self.reader, {**self.arguments, "groups": groups})
        sample, clustered = dataset.sample, dataset._rows()
        if groups is not None:
            name = groups if isinstance(groups, str) else _name(groups, "groups")
            sample = sample.counting_clusters(name, clustered.count_clusters())
        return Training(replace(dataset, sample=sample, stage_keys=self.stage_keys), clustered)

    def _rows(self) -> DaskRows:
        """The solver's rows, in coordinates chosen from the few rows that would choose them in memory."""
        n = sum(self.sizes)
        coded = self.kept.map(partial(_code, self.reader, self.encoder, self.labels, n, self.mean_weight))
        step = centre_step(n)
        firsts = [-start % step for start in accumulate(self.sizes[:-1], initial=0)]
        few = join_rows(coded.map(partial(_every, step), firsts).reduce(join_lists))
        n_bytes = stored_bytes(few) / few.shape[0] * n
        coordinates, has_clusters = self.choose_coordinates(few), self.arguments["groups"] is not None
        return DaskRows(coded, self.sizes, len(self.labels), coordinates, n_bytes, has_clusters=has_clusters)


def _weight_columns(arguments: Mapping[str, Any]) -> dict[str, str]:
    """See ``SampleSummary.weight_columns``. Dask knows a frame's column by its token."""
    data: Any = arguments.get("data")
    found = {}
    for purpose in name_weights(arguments):
        spec = arguments[purpose]
        name: Any = spec if isinstance(spec, str) else getattr(spec, "name", None)
        if name is spec or (name in getattr(data, "columns", ()) and tokenize(spec) == tokenize(data[name])):
            found[purpose] = name
    return found


def dataset_from_formula(
    formula: str,
    data: Any,
    *,
    freq_weights: Any = None,
    sampling_weights: Any = None,
    context: Mapping[str, Any] | None = None,
    stage_formulas: Sequence[str] = (),
) -> DaskDataset:
    """As ``design.dataset.dataset_from_formula``, for a Dask DataFrame."""
    if not isinstance(data, dd.DataFrame):
        raise DataError(f"A formula needs named columns: a Dask DataFrame, not {type(data).__name__}.")
    scope = Scope(Table.of(pd.DataFrame(columns=data.columns)), {} if context is None else context)
    response, formulas, expressions = scope.compile_model(
        formula, stage_formulas, (freq_weights, sampling_weights)
    )
    for name, value in scope.captured([response, *expressions]).items():
        refuse_lazy(value, f"The formula's variable {name!r}, which is no column of the data,")
    name = response.columns[0] if response.is_column else response.text
    reader = FormulaReader(
        formula,
        formulas,
        response,
        scope.captured([response]),
        expressions,
        scope.captured(expressions),
        name,
    )
    weights = {"freq_weights": freq_weights, "sampling_weights": sampling_weights}
    # A copy, since assigning a column changes a Dask DataFrame in place.
    return DaskDataset.read(reader, {"data": data.copy(), **weights, "groups": None})


def dataset_from_arrays(
    endog: Any, exog: Any, *, freq_weights: Any = None, sampling_weights: Any = None
) -> DaskDataset:
    """As ``design.dataset.dataset_from_arrays``, where either is a Dask collection."""
    weights = {"freq_weights": freq_weights, "sampling_weights": sampling_weights}
    arguments = {"exog": exog.copy() if isinstance(exog, dd.DataFrame) else exog, "endog": endog}
    return DaskDataset.read(ArrayReader(_name(endog, "y")), {**arguments, **weights, "groups": None})


def _name(vector: Any, default: str) -> str:
    if isinstance(vector, pd.DataFrame | dd.DataFrame) and len(vector.columns) == 1:
        return str(vector.columns[0])
    return (
        str(vector.name) if isinstance(vector, pd.Series | dd.Series) and vector.name is not None else default
    )


def _narrowed(reader: Reader, arguments: Mapping[str, Any]) -> Mapping[str, Any]:
    """With only the columns in use, so that no others are read from disk."""
    if not isinstance(reader, FormulaReader):
        return arguments
    data = arguments["data"]
    table = Table.of(pd.DataFrame(columns=data.columns))
    used = dict.fromkeys([*reader.columns, *(spec for spec in arguments.values() if isinstance(spec, str))])
    return {**arguments, "data": data[[table[name].name for name in used]]}


@dataclass(frozen=True, eq=False)
class _Tally:
    """Some partitions in sum. ``sizes`` has each one's kept rows, and there is no ``digest`` if none has any."""

    sample: SampleSummary
    sizes: list[int]
    nobs: float
    weight: float
    digest: Any


def _tally(reader: Reader, kept: KeptRows) -> _Tally:
    sample = kept.sample
    digest = reader.digest(kept) if len(kept) else None
    return _Tally(sample.summary, [len(kept)], sample.nobs, float(sample.weights.sum()), digest)


def _add_tallies(reader: Reader, tallies: Sequence[_Tally]) -> _Tally:
    digests = [tally.digest for tally in tallies if tally.digest is not None]
    return _Tally(
        sample=reduce(add, (tally.sample for tally in tallies)),
        sizes=join_lists([tally.sizes for tally in tallies]),
        nobs=sum(tally.nobs for tally in tallies),
        weight=sum(tally.weight for tally in tallies),
        digest=reader.merge(digests) if digests else None,
    )


def _classes(name: str, examples: Values, nobs: float) -> tuple[Any, ...]:
    return read_classes(name, examples, pd.RangeIndex(len(examples)), nobs)[0]


def _in_order(missing: Mapping[str, int], response: str, encoder: Encoder) -> dict[str, int]:
    """The counts under their columns' final names, in the model's order."""
    final = dict(zip(by_position(len(encoder.names)), encoder.names, strict=True))
    named = {final.get(name, name): n_rows for name, n_rows in missing.items()}
    return {name: named[name] for name in (response, *encoder.variables, *named) if name in named}


def _code(
    reader: Reader, encoder: Encoder, labels: tuple[Any, ...], n_rows: int, mean_weight: float, kept: KeptRows
) -> CodedRows | None:
    if not len(kept):
        return None
    rows = kept.sample
    codes = reader.codes(labels, kept)
    sampling = None if rows.sampling_weights is None else rows.sampling_weights / mean_weight
    return CodedRows(reader.matrix(encoder, n_rows, kept), codes, rows.freq_weights, sampling, kept.keys)


def _every(step: int, coded: CodedRows | None, first: int) -> list[Matrix]:
    return [] if coded is None else [coded.matrix[first::step].copy()]
