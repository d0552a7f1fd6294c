"""The plain data of an older format as that of the current one, so that the reader knows only the latter.

A migrated model gives the numbers that it gave when it was saved. Each step changes the data in place, and
reads it through ``Field``, since a file whose checksums fit may still hold anything.
"""

import ast
from contextlib import suppress
from typing import Any

import numpy as np

from covastats.design.encoder import checksum
from covastats.design.expressions import Source, compile_expression, parse_code, unparse_code
from covastats.design.formula import parse_response, split_formula, written_factors
from covastats.design.functions import OPERATORS, is_numeric_function, learns, library_function, operands_of
from covastats.errors import CovastatsError
from covastats.storage.fields import Field

# Besides comparisons, what gives booleans or integers from floats.
_DISCRETE_FUNCTIONS = ("where", "isin", "digitize", "logical_")
_NUMPY_TYPES = ast.keyword("dtype", ast.Constant(None))


def migrate_format_1(model: Field) -> None:
    """Turn a model of format 1, whose file has passed its checksum, into one of format 2."""
    _migrate_design(model["design"])
    for purpose in ("freq_weights", "sampling_weights"):
        if not (weights := model["sample"][purpose]).is_null:
            # Weights without a name of their own were saved under their keyword.
            weights.object()["is_column"] = weights["name"].text() != purpose
    _migrate_estimates(model["estimates"])
    if not model["leverage"].is_null:
        _migrate_estimates(model["leverage"]["start"])


def _migrate_estimates(estimates: Field) -> None:
    """A covariance was multiplied out, so it is a core without bases. All intervals were Wald's."""

    def factored(matrix: Any) -> Any:
        return {"core": matrix, "bases": []} if isinstance(matrix, str) else matrix

    estimates.object()["profiles"] = []
    covariance = estimates["covariance"]
    stages = covariance["stages"].value
    covariance.object()["joint"] = factored(covariance["joint"].value)
    covariance.object()["stages"] = list(map(factored, stages)) if isinstance(stages, list) else stages


def _migrate_design(design: Field) -> None:
    """The design has a checksum of its own, which is checked before the change and renewed after it."""
    stated = design["checksum"].text()
    content = design.object()
    del content["checksum"]
    if checksum(content) != stated:
        design.refuse("has changed since it was saved")
    if design["kind"].text() == "formula":
        _migrate_terms(design)
    content["checksum"] = checksum(content)


def _migrate_terms(design: Field) -> None:
    """Spell out the arithmetic of format 1, which followed NumPy's types: a sum of booleans was their OR.

    Splines and bare powers among the terms need nothing, since the file holds their knots and their columns.
    """
    kinds = {column["name"].text(): column["kind"].text() for column in design["columns"].items()}
    for factor in design["factors"].items():
        if factor["is_code"].flag():
            _migrate_factor(factor, kinds)
    formula = design["formula"].text()
    # Only data= needs the response, so one that cannot be read is refused then.
    with suppress(CovastatsError, RecursionError):
        design.object()["formula"] = _migrate_response(formula)


def _migrate_factor(factor: Field, kinds: dict[str, str]) -> None:
    text, known = factor["text"].text(), frozenset(kinds)
    try:
        before = compile_expression(Source(text, True), known)
        on_floats = all(kinds.get(name) in ("number", "time") for name in before.columns)
        if before.unlisted is not None or (on_floats and not _has_discrete_part(text)):
            return
        if (code := _in_numpy_types(text)) == text:
            return
        after = compile_expression(Source(text, True, code), known)
    except (CovastatsError, RecursionError) as error:
        factor["text"].refuse(f"cannot be read ({error})")
    factor.object()["computed_as"] = code
    # A transform's state is kept under the number of its call, and there are now more calls.
    numbers = dict(zip(before.transforms, after.transforms, strict=True))
    for pair in factor["state"]["items"].items():
        number = pair.items(2)[0].integer()
        pair.value[0] = numbers.get(number, number)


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
