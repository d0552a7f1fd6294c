"""Pooled results in a model file, which holds the fit of each completed data set. Loading pools them again."""

from collections.abc import Mapping
from typing import Annotated, Any, Self

from msgspec import Meta, Struct

from covastats.errors import DataError
from covastats.inference.imputation.agreement import check_poolable
from covastats.inference.imputation.fit import PooledFitted
from covastats.results.pooled.estimates import vector_for_each_set
from covastats.storage.attaching import attach
from covastats.storage.schema import SavedModel


class SavedPool(Struct):
    """A model for each completed data set."""

    imputations: Annotated[list[SavedModel], Meta(min_length=2)]

    @classmethod
    def of(cls, fitted: PooledFitted) -> Self:
        return cls(list(map(SavedModel.of, fitted.sets)))

    def restore(self) -> PooledFitted:
        """The pooled fit, without rows."""
        sets = [model.restore() for model in self.imputations]
        check_poolable([each.fit for each in sets])
        return PooledFitted.of(sets)


def attach_sets(loaded: PooledFitted, data: Any, given: Mapping[str, Any]) -> PooledFitted:
    """A loaded pooled fit with each set's rows. A vector that is ``given`` serves all, or a list has one for each."""
    m = len(loaded.sets)
    tables = list(data.values()) if isinstance(data, Mapping) else data
    if not isinstance(tables, list | tuple) or len(tables) != m:
        raise DataError(
            f"These results pool {m} imputations, so give data= a list of the {m} completed data sets, "
            "in the order of their fits."
        )
    vectors = {purpose: vector_for_each_set(spec, m, purpose) for purpose, spec in given.items()}
    sets = []
    for number, (each, table) in enumerate(zip(loaded.sets, tables, strict=True), 1):
        try:
            sets.append(attach(each, table, {purpose: own[number - 1] for purpose, own in vectors.items()}))
        except DataError as error:
            raise DataError(f"Imputation {number}: {error}") from error
    return PooledFitted.of(sets)
