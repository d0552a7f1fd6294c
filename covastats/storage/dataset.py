"""The dataset of a saved model, from the user's data and the model's own encoder, which learns nothing anew."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from covastats.design.dataset import MemoryDataset, dataset_from_arrays, dataset_from_formula, formula_fields
from covastats.design.encoder import FormulaEncoder, check_all_finite
from covastats.design.factors import ModelFrame
from covastats.design.formula import check_formula_is_safe, split_formula
from covastats.errors import DataError, listing
from covastats.inference.fit import Fit
from covastats.tables import Labels, Table, read_column, take


def saved_dataset(fit: Fit, data: Any, given: Mapping[str, Any]) -> MemoryDataset:
    """The rows that the fit would keep, with their clusters."""
    encoder = fit.encoder
    read = _from_table if isinstance(encoder, FormulaEncoder) else _from_arrays
    dataset, groups = read(fit, data, given)
    dataset = dataset.with_clusters(groups)
    if isinstance(encoder, FormulaEncoder):
        dataset = _encoded(dataset, encoder)
    if set(dataset.labels) == set(labels := fit.structure.labels):
        # A table read from a file may have lost the order of the response's categories.
        codes = Labels(dataset.codes, dataset.labels).recode(labels, dataset.response_name)
        dataset = replace(dataset, labels=labels, codes=codes.astype(dataset.codes.dtype))
    return replace(dataset, encoder=encoder, sample=replace(dataset.sample, missing=fit.sample.missing))


def _extras(fit: Fit, table: Table | None, given: Mapping[str, Any]) -> tuple[dict[str, Any], Any]:
    """The weights by keyword, and the groups: as ``given``, or else the columns of their saved names."""
    names = dict(fit.sample.weight_names)
    if fit.sample.cluster_name is not None:
        names["groups"] = fit.sample.cluster_name
    for purpose in given.keys() - names.keys():
        raise DataError(f"The model was fitted without {purpose}. Leave {purpose}= out.")
    specs = {**names, **given}
    for purpose in names.keys() - given.keys():
        if table is None or names[purpose] not in table.names:
            named = "" if names[purpose] == purpose else f" {names[purpose]!r}"
            raise DataError(
                f"The model was fitted with {purpose}{named}, which the data lacks. "
                f"Give them too: cs.load(path, data, {purpose}=...)."
            )
    return specs, specs.pop("groups", None)


def _from_arrays(fit: Fit, data: Any, given: Mapping[str, Any]) -> tuple[MemoryDataset, Any]:
    if not isinstance(data, tuple | list) or len(data) != 2:
        raise DataError("This model was built from arrays, so give its rows as data=(endog, exog).")
    endog, exog = data
    names, table = fit.encoder.names, Table.of(exog) if isinstance(exog, pd.DataFrame) else None
    weights, groups = _extras(fit, table, given)
    if table is not None and table.names != names and set(table.names) == set(names):
        exog = exog.iloc[:, [table.names.index(name) for name in names]]
    dataset = dataset_from_arrays(endog, exog, **weights)
    if len(dataset.encoder.names) != len(names):
        raise DataError(
            f"exog has {len(dataset.encoder.names):,} columns, but the model has {len(names):,}: {listing(names)}."
        )
    return dataset.without_nonfinite(), groups


def _from_table(fit: Fit, data: Any, given: Mapping[str, Any]) -> tuple[MemoryDataset, Any]:
    """The response alone, on the rows that have every predictor."""
    assert isinstance(fit.encoder, FormulaEncoder)
    if isinstance(data, tuple):
        raise DataError("This model was built from a formula, so give its rows as one table: data=table.")
    weights, groups = _extras(fit, Table.of(data), given)
    formula = f"{split_formula(fit.encoder.formula)[0]} ~ 1"
    # The response is the one expression of the file that loading has not checked.
    check_formula_is_safe(formula)
    dataset = dataset_from_formula(formula, data, **weights)
    incomplete = np.zeros(dataset.sample.n_rows, dtype=bool)
    for name in fit.encoder.types:
        if (missing := read_column(name, dataset.table[name])[1]) is not None:
            incomplete |= missing
    return dataset.without(take(incomplete, dataset.sample.positions)), groups


def _encoded(dataset: MemoryDataset, encoder: FormulaEncoder) -> MemoryDataset:
    values = {
        name: kind.conform(
            name,
            take(read_column(name, dataset.table[name])[0], dataset.sample.positions),
            dataset.sample.index,
        )
        for name, kind in encoder.types.items()
    }
    check_all_finite(values, dataset.sample.index)
    return replace(
        dataset,
        **formula_fields(encoder, ModelFrame(values, dataset.sample.index, dataset.sample.freq_weights)),
    )
