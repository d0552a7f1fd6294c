"""Results from the plain data of the current format.

Whatever follows from the tree and the labels, such as the stages and their names, is derived and not read.
"""

from collections.abc import Sequence
from dataclasses import replace
from math import inf
from typing import Any, get_args

import numpy as np

from covastats.arrays import Array
from covastats.design import encoder_from_json
from covastats.errors import CovastatsError
from covastats.inference.fit import CovType, Fit, Options, SampleSummary
from covastats.inference.leverage import Leverage
from covastats.limits import MAX_CLASSES
from covastats.models.lcova.model import as_head
from covastats.models.lcova.start import start_stage
from covastats.models.ova import one_vs_all_stages
from covastats.models.tree_stages import tree_stages
from covastats.results import Results
from covastats.results.lcova import LCOVAResults
from covastats.results.separated import SAVED_ALPHA, SeparatedInference
from covastats.rows import Columns, Coordinates, LabelTotals
from covastats.solver.estimators import Method
from covastats.solver.solution import Problem, Solution, StageFit
from covastats.solver.stage import Stage
from covastats.storage.covariance import StoredCovariance, read_covariance
from covastats.storage.fields import Field
from covastats.tree import Tree


def read_model(model: Field) -> Results:
    """The results, without rows."""
    kind = model["kind"].choice(("COVA", "OVA", "Softmax", "LCOVA"))
    sample, classes = _sample(model)
    tree = None if kind == "OVA" else _tree(model["tree"], classes)
    groups = set() if tree is None else {node.name for node in tree.nodes[1:]}
    if not groups.issuperset(map(str, set(sample.labels) - set(classes))):
        model["labels"].refuse("has a label that is neither a class nor a node of the tree")
    if kind == "Softmax" and tree != Tree.flat(classes):
        model["tree"].refuse("must be flat")
    encoder = encoder_from_json(model["design"].object())
    columns, options = _columns(model["columns"], encoder.names), _options(model["options"], sample)
    problem, solution = Problem((), np.empty(0)), Solution((), 0)
    blank = Fit(kind, classes, tree, encoder, columns, problem, solution, options, sample, 0.0)
    blank = replace(blank, searched=tree is not None and tree.searched)
    stages = one_vs_all_stages(classes) if tree is None else tree_stages(tree, classes, sample.labels)
    if kind == "LCOVA":
        return _leveraged(model, blank, stages)
    results = _noted(Results(*_estimates(model["estimates"], blank, stages), None, None))
    results.separated = _profiles(model["estimates"]["profiles"], results.fit)
    return results


def _profiles(field: Field, fit: Fit) -> SeparatedInference:
    shape = fit.solution.coef.shape
    profiled, numbers = np.zeros(shape, dtype=bool), np.full((3, *shape), np.nan)
    for item in field.items():
        place = item["vector"].integer(0, shape[0]), item["column"].integer(0, shape[1])
        profiled[place] = True
        numbers[:, *place] = [item[key].any_number() for key in ("pvalue", "conf_low", "conf_high")]
    affordable = ~np.isnan(numbers).all(axis=0)
    return SeparatedInference(fit, None, profiled, affordable, numbers[0], {SAVED_ALPHA: numbers[1:]})


def _noted(results: Results) -> Results:
    """The results, with a note of any covariance that the file lacks for a reason not already noted."""
    assert isinstance(results.covariance, StoredCovariance)
    results.file_notes = [reason for reason in results.covariance.omissions if reason not in results.notes]
    return results


def _sample(model: Field) -> tuple[SampleSummary, tuple[Any, ...]]:
    """The description of the rows, and those of its labels that are classes."""
    entries, field = model["labels"].items(), model["sample"]
    labels = tuple(entry["label"].label() for entry in entries)
    classes = tuple(label for label, entry in zip(labels, entries, strict=True) if entry["is_class"].flag())
    if len(set(labels)) < len(labels) or not 2 <= len(classes) <= len(labels) <= MAX_CLASSES:
        model["labels"].refuse(f"must be distinct, with from 2 to {MAX_CLASSES:,} classes")
    totals = LabelTotals(
        np.array([entry["rows"].integer() for entry in entries]),
        np.array([entry["observations"].number(0) for entry in entries]),
        np.array([entry["weight"].number(0) for entry in entries]),
    )
    weights, clusters = {key: field[key] for key in ("freq_weights", "sampling_weights")}, field["clusters"]
    names = {purpose: item["name"].text() for purpose, item in weights.items() if not item.is_null}
    sample = SampleSummary(
        response=model["response"].text(),
        labels=labels,
        totals=totals,
        n_rows=field["rows_given"].integer(),
        n_dropped=field["rows_dropped"].integer(),
        n_zero_weight=field["rows_of_zero_weight"].integer(),
        missing={item["column"].text(): item["rows"].integer() for item in field["missing"].items()},
        has_counts="freq_weights" in names,
        has_sampling_weights="sampling_weights" in names,
        clusters=None if clusters.is_null else clusters["name"].text(),
        n_clusters=None if clusters.is_null else clusters["count"].integer(2),
        weight_names=names,
        weight_columns={
            purpose: name for purpose, name in names.items() if weights[purpose]["is_column"].flag()
        },
    )
    return sample, classes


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


def _options(field: Field, sample: SampleSummary) -> Options:
    options = Options(
        method=field["method"].choice(get_args(Method)),
        l2=field["l2"].number(0),
        l2_by_cv=field["l2_by_cv"].flag(),
        standardize=field["standardize"].flag(),
        cov_type=field["cov_type"].choice(get_args(CovType)),
    )
    if (options.cov_type == "cluster") != (sample.n_clusters is not None):
        field["cov_type"].refuse("disagrees with the clusters of the sample")
    return options


def _estimates(field: Field, blank: Fit, stages: tuple[Stage, ...]) -> tuple[Fit, StoredCovariance]:
    """The fit with these stages and their estimates put in, and its covariance."""
    d, entries = len(blank.encoder.names), field["stages"].items(len(stages))
    fits = tuple(_stage(entry, stage, d) for entry, stage in zip(entries, stages, strict=True))
    allowed = np.array([entry["columns"].mask(d) for entry in entries])
    shared = field["shared_columns"].mask(d)
    if shared.any() and not (blank.kind == "COVA" and blank.tree is not None and blank.tree.is_binary):
        field["shared_columns"].refuse("must be empty for this model")
    fit = replace(
        blank,
        problem=Problem(stages, allowed, shared if shared.any() else None),
        solution=Solution(fits, field["parameters"].integer()),
        loglik=field["loglik"].any_number(),
    )
    return fit, read_covariance(field["covariance"], fit)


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
        inverse=None,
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


def _leveraged(model: Field, blank: Fit, stages: tuple[Stage, ...]) -> Results:
    tree, field = blank.tree, model["leverage"]
    assert tree is not None
    record = _record(field, len(stages))
    # The heads' names take memory in proportion to the width, so the file must first bear that out.
    for node, entry in zip(tree.nodes, model["estimates"]["stages"].items(len(stages)), strict=True):
        entry["coefficients"].items((node.bounds[-1] - node.bounds[0]) * record.width)
    heads = tuple(as_head(stage, tree.branches(s), record.width) for s, stage in enumerate(stages))
    start = _noted(Results(*_estimates(field["start"], *_start(blank)), None, None))
    return _noted(LCOVAResults(*_estimates(model["estimates"], blank, heads), None, None, record, start))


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


def _start(blank: Fit) -> tuple[Fit, tuple[Stage, ...]]:
    """Softmax's blank fit and its stage, which sees only the rows whose label is a class."""
    flat, totals = Tree.flat(blank.classes), blank.sample.totals
    stage = start_stage(blank.classes, blank.sample.labels)
    known: Array = stage.branch_of_code >= 0
    sample = replace(
        blank.sample, totals=LabelTotals(totals.rows * known, totals.nobs * known, totals.weight * known)
    )
    return replace(blank, kind="Softmax", tree=flat, sample=sample, searched=False), (stage,)
