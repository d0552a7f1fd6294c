"""Results from the plain data of the current format.

Whatever follows from the tree and the labels, such as the stages and their names, is derived and not read.
"""

from collections.abc import Sequence
from dataclasses import replace
from math import inf
from typing import Any, get_args

import numpy as np

from covastats.design.restore import encoder_from_json
from covastats.errors import CovastatsError
from covastats.inference.fit import Fit, Fitted, Method, Options, Profiles
from covastats.inference.leverage import Leverage, LeveragedFitted
from covastats.limits import MAX_CLASSES
from covastats.rows import Columns, Coordinates, LabelTotals
from covastats.sample.sample import COV_TYPES, SampleSummary
from covastats.sample.variance import Variance
from covastats.solver.solve import Solution, StageFit
from covastats.storage.covariance import read_covariance
from covastats.storage.fields import SAVED_ALPHA, Field
from covastats.structure import OneVsAll, Stage, Structure, TreeStructure
from covastats.tree import Tree


def read_model(model: Field) -> Fitted:
    """The fit, without rows."""
    kind = model["kind"].choice(("COVA", "OVA", "Softmax", "LCOVA"))
    labels, classes, totals = _labels(model["labels"])
    structure = _structure(model, kind, labels, classes)
    encoder, sample = encoder_from_json(model["design"].object()), _sample(model["sample"])
    blank = Fit(
        kind=kind,
        response=model["response"].text(),
        structure=structure,
        encoder=encoder,
        columns=_columns(model["columns"], encoder.names),
        totals=totals,
        sample=sample,
        variance=_variance(model["options"]["cov_type"], sample),
        options=_options(model["options"]),
        solution=Solution((), 0),
        loglik=0.0,
    )
    return _leveraged(model, blank) if kind == "LCOVA" else _estimates(model["estimates"], blank)


def _structure(model: Field, kind: str, labels: tuple[Any, ...], classes: tuple[Any, ...]) -> Structure:
    tree = None if kind == "OVA" else _tree(model["tree"], classes)
    groups = set() if tree is None else {node.name for node in tree.nodes[1:]}
    if not groups.issuperset(map(str, set(labels) - set(classes))):
        model["labels"].refuse("has a label that is neither a class nor a node of the tree")
    if kind == "Softmax" and tree != Tree.flat(classes):
        model["tree"].refuse("must be flat")
    try:
        return OneVsAll.of(classes) if tree is None else TreeStructure.of(tree, labels, "the saved labels")
    except CovastatsError as error:
        model["tree"].refuse(f"is not a tree of the labels ({error})")


def _profiles(field: Field, shape: tuple[int, ...]) -> Profiles | None:
    wanted, numbers = np.zeros(shape, dtype=bool), np.full((3, *shape), np.nan)
    for item in field.items():
        place = item["vector"].integer(0, shape[0]), item["column"].integer(0, shape[1])
        wanted[place] = True
        numbers[:, *place] = [item[key].any_number() for key in ("pvalue", "conf_low", "conf_high")]
    affordable = ~np.isnan(numbers).all(axis=0)
    return Profiles(wanted, affordable, numbers[0], {SAVED_ALPHA: numbers[1:]}) if wanted.any() else None


def _labels(field: Field) -> tuple[tuple[Any, ...], tuple[Any, ...], LabelTotals]:
    """The labels, those of them that are classes, and their totals."""
    entries = field.items()
    labels = tuple(entry["label"].label() for entry in entries)
    classes = tuple(label for label, entry in zip(labels, entries, strict=True) if entry["is_class"].flag())
    if len(set(labels)) < len(labels) or not 2 <= len(classes) <= len(labels) <= MAX_CLASSES:
        field.refuse(f"must be distinct, with from 2 to {MAX_CLASSES:,} classes")
    totals = LabelTotals(
        np.array([entry["rows"].integer() for entry in entries]),
        np.array([entry["observations"].number(0) for entry in entries]),
        np.array([entry["weight"].number(0) for entry in entries]),
    )
    return labels, classes, totals


def _sample(field: Field) -> SampleSummary:
    weights, clusters = {key: field[key] for key in ("freq_weights", "sampling_weights")}, field["clusters"]
    names = {purpose: item["name"].text() for purpose, item in weights.items() if not item.is_null}
    return SampleSummary(
        n_rows=field["rows_given"].integer(),
        n_dropped=field["rows_dropped"].integer(),
        n_zero_weight=field["rows_of_zero_weight"].integer(),
        missing={item["column"].text(): item["rows"].integer() for item in field["missing"].items()},
        weight_names=names,
        weight_columns={
            purpose: name for purpose, name in names.items() if weights[purpose]["is_column"].flag()
        },
        cluster_name=None if clusters.is_null else clusters["name"].text(),
        n_clusters=None if clusters.is_null else clusters["count"].integer(2),
    )


def _variance(field: Field, sample: SampleSummary) -> Variance:
    cov_type = field.choice(COV_TYPES)
    try:
        return sample.variance(cov_type)
    except CovastatsError:
        field.refuse("disagrees with the clusters or weights of the sample")


def _tree(field: Field, classes: Sequence[Any]) -> Tree:
    newick = field["newick"].text()
    try:
        tree = Tree.parse(newick).match(classes, "the saved labels")
    except CovastatsError as error:
        field.refuse(f"is not a tree of the classes ({error})")
    return tree.as_searched() if field["searched"].flag() else tree


def _columns(field: Field, names: tuple[str, ...]) -> Columns:
    # The design lays its columns out afresh, and they must be the ones that the coefficients belong to.
    if field["names"].value != list(names):
        field["names"].refuse("differs from the columns that the design gives")
    d = len(names)
    centre, intercept = field["centre"].vector(d), field["intercept"]
    coordinates = Coordinates(centre, None)
    if not intercept.is_null:
        coordinates = Coordinates(centre, intercept["column"].integer(0, d), intercept["value"].number())
    if not d or not coordinates.level or (intercept.is_null and centre.any()):
        field.refuse("has no intercept to absorb its centre")
    return Columns(
        coordinates, field["mean"].vector(d), field["mean_square"].vector(d, 0), field["largest"].vector(d, 0)
    )


def _options(field: Field) -> Options:
    return Options(
        method=field["method"].choice(get_args(Method)),
        l2=field["l2"].number(0),
        l2_by_cv=field["l2_by_cv"].flag(),
        standardize=field["standardize"].flag(),
    )


def _estimates(field: Field, blank: Fit) -> Fitted:
    """The fit with its stages' columns and estimates put in."""
    d, entries = len(blank.encoder.names), field["stages"].items(len(blank.stages))
    fits = tuple(_stage(entry, stage, d) for entry, stage in zip(entries, blank.stages, strict=True))
    allowed = np.array([entry["columns"].mask(d) for entry in entries])
    shared = field["shared_columns"].mask(d)
    if shared.any() and not (blank.kind == "COVA" and blank.structure.can_share_slopes):
        field["shared_columns"].refuse("must be empty for this model")
    fit = replace(
        blank,
        structure=blank.structure.with_columns(allowed, shared),
        solution=Solution(fits, field["parameters"].integer()),
        loglik=field["loglik"].any_number(),
    )
    covariance = read_covariance(field["covariance"], fit)
    profiles = _profiles(field["profiles"], fit.solution.coef.shape)
    return Fitted(fit, covariance, profiles=profiles, file_notes=tuple(covariance.omissions))


def _stage(field: Field, stage: Stage, d: int) -> StageFit:
    coef, penalized = field["coefficients"].table(stage.branching.n_free, d), field["penalized_loglik"]
    fit = StageFit(
        coef=coef,
        estimator=field["estimator"].text(),
        loglik=field["loglik"].any_number(),
        estimated=field["columns"].mask(d) & ~field["aliased_columns"].mask(d),
        null_space=field["null_directions"].directions(d),
        converged=field["converged"].flag(),
        passes=field["passes"].integer(),
        penalized_loglik=None if penalized.is_null else penalized.any_number(),
    )
    if (separation := field["separation"]).is_null:
        return fit
    span = separation["directions"]
    return replace(
        fit,
        separation=separation["kind"].choice(("quasi", "complete")),
        infinite=np.sign(separation["signs"].table(*coef.shape)).astype(int),
        separating=None if span.is_null else span.directions(coef.size).reshape(-1, *coef.shape),
    )


def _leveraged(model: Field, blank: Fit) -> LeveragedFitted:
    structure, field = blank.structure, model["leverage"]
    assert isinstance(structure, TreeStructure)
    record = _record(field, len(blank.stages))
    # The heads' names take memory in proportion to the width, so the file must first bear that out.
    for node, entry in zip(
        structure.tree.nodes, model["estimates"]["stages"].items(len(blank.stages)), strict=True
    ):
        entry["coefficients"].items((node.bounds[-1] - node.bounds[0]) * record.width)
    flat, totals = structure.flattened(), blank.totals
    known = flat.table[0] >= 0
    totals = LabelTotals(totals.rows * known, totals.nobs * known, totals.weight * known)
    start = _estimates(field["start"], replace(blank, kind="Softmax", structure=flat, totals=totals))
    heads = _estimates(model["estimates"], replace(blank, structure=structure.with_heads(record.width)))
    return LeveragedFitted(
        heads.fit, heads.covariance, file_notes=heads.file_notes, leverage=record, start=start
    )


def _record(field: Field, n_stages: int) -> Leverage:
    heads = field["heads"].items(n_stages)
    strength, tried, gain, std_err = (
        tuple(head[key].any_number() for head in heads) for key in ("strength", "tried", "gain", "std_err")
    )
    if not all(value >= 0 for value in strength):
        field["heads"].refuse("has a strength that is not 0 or more")
    chosen = tuple(head["chosen"].flag() for head in heads)
    width, seed = field["width"].integer(1), field["seed"].integer(0, inf)
    return Leverage(width, seed, strength, chosen, tried, gain, std_err)
