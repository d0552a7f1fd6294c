"""A model of an older format as one of the current format, which gives the numbers that it gave when saved.

A file whose checksum fits may still hold anything, so any step here may fail as it does on damage.
"""

import ast
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np
from msgspec import convert

from covastats.design.expressions import Source, compile_expression, parse_code, unparse_code
from covastats.design.formula import parse_response, split_formula, written_factors
from covastats.design.functions import OPERATORS, is_numeric_function, learns, library_function, operands_of
from covastats.errors import CovastatsError
from covastats.storage.design import FormulaDesign, SavedFactor
from covastats.storage.schema import SavedModel

# Besides comparisons, what gives booleans or integers from floats.
_DISCRETE_FUNCTIONS = ("where", "isin", "digitize", "logical_")
_QUOTED_OR_BARE = re.compile(r"'[^']*'|([^(),;']+)")
_NUMPY_TYPES = ast.keyword("dtype", ast.Constant(None))


def read_format_1(model: Any) -> SavedModel:
    """The record of a model of format 1, whose JSON is changed in place."""
    model["sample"] = _migrate_sample(model["sample"])
    model["variance"] = {"name": model["options"].pop("cov_type"), "settings": {}}
    if model["tree"] is not None:
        model["tree"]["newick"] = _quote_labels(model["tree"]["newick"])
        model["tree"]["alphabetical"] = False  # the file does not say whether its tree was given
    _migrate_estimates(model["estimates"])
    if model["leverage"] is not None:
        _migrate_estimates(model["leverage"]["start"])
    saved = convert(model, SavedModel)
    if isinstance(saved.design, FormulaDesign):
        _migrate_terms(saved.design)
    return saved


def _migrate_sample(sample: dict[str, Any]) -> dict[str, Any]:
    names = {
        key: sample[key]["name"] for key in ("freq_weights", "sampling_weights") if sample[key] is not None
    }
    clusters = sample["clusters"] or {"name": None, "count": None}
    return {
        "n_rows": sample["rows_given"],
        "n_dropped": sample["rows_dropped"],
        "n_zero_weight": sample["rows_of_zero_weight"],
        "missing": {item["column"]: item["rows"] for item in sample["missing"]},
        "weight_names": names,
        # Weights without a name of their own were saved under their keyword.
        "weight_columns": {key: name for key, name in names.items() if name != key},
        "cluster_name": clusters["name"],
        "n_clusters": clusters["count"],
    }


def _quote_labels(newick: str) -> str:
    """Whatever stood bare was a label as it stood, even a number after a bracket or a word in double quotes."""
    return _QUOTED_OR_BARE.sub(lambda found: f"'{found[1]}'" if found[1] else found[0], newick)


def _migrate_estimates(estimates: dict[str, Any]) -> None:
    """All intervals were Wald's."""
    estimates["profiles"] = []
    covariance = estimates["covariance"]
    for key in ("stages", "joint"):
        covariance[key] = _migrate_matrices(covariance[key])
    if isinstance(covariance["effective_parameters"], dict):
        covariance["effective_parameters"] = _migrate_matrices(covariance["effective_parameters"])


def _migrate_matrices(part: Any) -> Any:
    """A covariance was multiplied out, so it is a core without bases."""
    if isinstance(part, list):
        return list(map(_migrate_matrices, part))
    if isinstance(part, dict):
        return {"type": "omitted", "reason": part["omitted"]}
    return None if part is None else {"type": "factored", "core": part, "bases": []}


def _migrate_terms(design: FormulaDesign) -> None:
    """Spell out the arithmetic of format 1, which followed NumPy's types: a sum of booleans was their OR.

    Splines and bare powers among the terms need nothing, since the file holds their knots and their columns.
    """
    kinds = {column.name: column.kind for column in design.columns}
    for factor in design.factors:
        if factor.is_code:
            _migrate_factor(factor, kinds)
    # Only data= needs the response, so one that cannot be read is refused then.
    with suppress(CovastatsError, RecursionError):
        design.formula = _migrate_response(design.formula)


def _migrate_factor(factor: SavedFactor, kinds: Mapping[str, str]) -> None:
    text, known = factor.text, frozenset(kinds)
    before = compile_expression(Source(text, True), known)
    on_floats = all(kinds.get(name) in ("number", "time") for name in before.columns)
    if before.unlisted is not None or (on_floats and not _has_discrete_part(text)):
        return
    if (code := _in_numpy_types(text)) == text:
        return
    factor.computed_as = code
    # A transform's state is kept under the number of its call, and there are now more calls.
    after = compile_expression(Source(text, True, code), known)
    numbers = dict(zip(before.transforms, after.transforms, strict=True))
    factor.state["items"] = [[numbers.get(number, number), state] for number, state in factor.state["items"]]


def _migrate_response(formula: str) -> str:
    """The formula with a response that gives the old classes, which are read afresh from any data given."""
    left, right = split_formula(formula)
    factors = written_factors(left)
    if not factors:
        return formula
    response = factors[0]
    # The file does not say which of the response's columns were booleans, and only a sum changes its classes.
    if response.is_code and ("+" in response.text or "add(" in response.text):
        response = Source(_in_numpy_types(response.text), True)
    with suppress(CovastatsError):
        if parse_response(formula) == response:
            return formula
    operand = response.as_operand
    return f"I{operand} ~ {right}" if operand.startswith("(") else f"{operand} ~ {right}"


def _has_discrete_part(code: str) -> bool:
    """Whether code can meet booleans or integers although its columns are floats."""
    return any(
        isinstance(node, ast.Compare)
        or (isinstance(node, ast.Attribute) and node.attr.startswith(_DISCRETE_FUNCTIONS))
        for node in ast.walk(parse_code(code)[0])
    )


def _in_numpy_types(code: str) -> str:
    """Code with each operation as a NumPy call that states ``dtype=None``, and so keeps to NumPy's types."""
    tree, quoted = parse_code(code)
    return unparse_code(_spell_out(tree), quoted)


def _spell_out(node: ast.expr) -> ast.expr:
    if not any(isinstance(part, ast.Name | ast.Call) for part in ast.walk(node)):
        return node
    if isinstance(node, ast.Compare):
        return ast.Compare(_spell_out(node.left), node.ops, list(map(_spell_out, node.comparators)))
    if isinstance(node, ast.BinOp | ast.UnaryOp) and type(node.op) in OPERATORS:
        function, operands = OPERATORS[type(node.op)][1], operands_of(node)
        if function is np.power and ast.unparse(operands[1]) == "2":  # NumPy squares, in a narrower type
            function, operands = np.square, operands[:1]
        name = ast.Attribute(ast.Name("np"), function.__name__)
        return ast.Call(name, list(map(_spell_out, operands)), [_NUMPY_TYPES])
    if not isinstance(node, ast.Call):
        return node
    called = library_function(node.func)
    # The later arguments of C() and of a transform are constants.
    count = len(node.args) if called is not None and not learns(called) else 1
    arguments = [*map(_spell_out, node.args[:count]), *node.args[count:]]
    return ast.Call(node.func, arguments, [_NUMPY_TYPES] if is_numeric_function(called) else node.keywords)
