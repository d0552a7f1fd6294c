"""Lazy tables of predictions, with a partition for each partition of the rows."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import dask.dataframe as dd
import numpy as np
import pandas as pd
from dask.dataframe.utils import make_meta

from covastats.design.encoder import Encoded, Encoder
from covastats.distributed.dataset import DaskDataset
from covastats.distributed.inputs import Part, align
from covastats.distributed.readers import Kept


def lazy_table(table: Callable[[Encoded], Any], encoder: Encoder, source: Any) -> Any:
    """``table`` of the rows of a Dask collection, or of the kept rows of a dataset, as a Dask collection."""
    if isinstance(source, DaskDataset):
        encode = partial(_encode_kept, partial(source.reader.matrix, encoder, sum(source.sizes)), encoder)
        rows = source.arguments.get("data", source.arguments.get("exog"))
        index = make_meta(rows).index if isinstance(rows, dd.DataFrame) else pd.RangeIndex(0)
        return source.kept.map(encode).map(table).to_frame(table(_no_rows(encoder, index)))
    if not isinstance(source, dd.DataFrame | dd.Series):
        tables = align({"new": source}).map(partial(_encode_array, encoder)).map(table)
        # Encoding no rows finds a wrong shape now, rather than when the table is computed.
        return tables.to_frame(table(encoder.encode(np.empty((0, *(source.shape[1:] or (1,)))))))
    frame = source.to_frame() if isinstance(source, dd.Series) else source
    meta = table(encoder.encode(make_meta(frame)))
    if encoder.formula is not None and encoder.variables:
        frame = frame[[name for name in frame.columns if str(name) in encoder.variables]]
    tables = align({"new": frame}).map(partial(_encode_frame, encoder)).map(table)
    # Dask's optimiser may have dropped partitions that a filter empties.
    return tables.to_frame(meta, frame.divisions if len(tables) == frame.npartitions else None)


def _no_rows(encoder: Encoder, index: pd.Index) -> Encoded:
    return Encoded(np.empty((0, len(encoder.names))), np.empty(0, dtype=bool), index)


def _encode_frame(encoder: Encoder, part: Part) -> Encoded:
    return encoder.encode(part["new"])


def _encode_array(encoder: Encoder, part: Part) -> Encoded:
    encoded = encoder.encode(part["new"])
    return replace(encoded, index=part.positions(len(encoded.index)))


def _encode_kept(matrix: Callable[[Kept], Any], encoder: Encoder, kept: Kept) -> Encoded:
    if not len(kept):
        return _no_rows(encoder, kept.sample.index)
    return Encoded(matrix(kept), np.ones(len(kept), dtype=bool), kept.sample.index)
