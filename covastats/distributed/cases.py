"""Rows in Dask partitions as a source of cases, for marginal effects and curves."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from covastats.design.dataset import Response
from covastats.design.encoder import Encoder, FormulaEncoder
from covastats.distributed.dataset import DaskDataset
from covastats.distributed.inputs import Part, align
from covastats.distributed.partitions import Partitions
from covastats.distributed.readers import Kept, Reader, conformed
from covastats.distributed.rows import add_copies
from covastats.inference.effects.cases import Cases, Work


@dataclass(frozen=True, eq=False)
class DaskCases:
    """Each partition's ``Cases``, or None if it has none. They are built afresh in every pass."""

    cases: Partitions

    @classmethod
    def of_dataset(cls, dataset: DaskDataset) -> "DaskCases":
        """As ``Cases.of_dataset``."""
        return cls(
            dataset.kept.map(
                partial(_of_kept, dataset.reader, dataset.encoder, dataset.labels, sum(dataset.sizes))
            )
        )

    @classmethod
    def of_table(
        cls, encoder: Encoder, data: Any, weights: Sequence[Any], response: Response | None
    ) -> "DaskCases":
        """As ``Cases.of_table``."""
        named = dict(zip(("weights", "further weights"), weights, strict=False))
        return cls(align({"data": data, **named}).map(partial(_of_part, encoder, tuple(named), response)))

    def total(self, work: Work, width: int = 1) -> tuple[Any, ...]:
        """See ``CaseSource``."""
        return self.cases.map(partial(_run, work, width)).reduce(add_copies)


def _of_kept(
    reader: Reader, encoder: Encoder, labels: tuple[Any, ...], n_rows: int, kept: Kept
) -> Cases | None:
    if not len(kept):
        return None
    rows, values = kept.sample, conformed(encoder, kept).values if isinstance(encoder, FormulaEncoder) else {}
    matrix = reader.matrix(encoder, n_rows, kept)
    return Cases(encoder, matrix, values, rows.index, rows.weights, reader.codes(labels, kept))


def _of_part(encoder: Encoder, weights: tuple[str, ...], response: Response | None, part: Part) -> Cases:
    return Cases.of_table(encoder, part["data"], [part[name] for name in weights], response)


def _run(work: Work, width: int, cases: Cases | None) -> tuple[Any, ...]:
    return work(iter(())) if cases is None else cases.total(work, width)
