"""Arithmetic in a term gives the numbers that it would on paper, whatever the types of its operands.

NumPy adds booleans as a logical OR, takes their logarithms in half precision, and lets integers overflow
without a word. Here booleans count as 0 and 1, an integer too large for its type becomes a float, and
``&``, ``|``, ``^`` and ``~`` read a count as true unless it is 0.
"""

import ast
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

# For each operator: Python's function, and the NumPy function that it stands for on arrays.
OPERATORS: dict[type[ast.AST], tuple[Callable[..., Any], np.ufunc]] = {
    ast.Add: (operator.add, np.add),
    ast.Sub: (operator.sub, np.subtract),
    ast.Mult: (operator.mul, np.multiply),
    ast.Div: (operator.truediv, np.divide),
    ast.FloorDiv: (operator.floordiv, np.floor_divide),
    ast.Mod: (operator.mod, np.mod),
    ast.Pow: (operator.pow, np.power),
    ast.UAdd: (operator.pos, np.positive),
    ast.USub: (operator.neg, np.negative),
    ast.BitAnd: (operator.and_, np.bitwise_and),
    ast.BitOr: (operator.or_, np.bitwise_or),
    ast.BitXor: (operator.xor, np.bitwise_xor),
    ast.Invert: (operator.invert, np.invert),
}
_METHODS = {"add": operator.add, "sub": operator.sub, "mul": operator.mul, "pow": operator.pow}
_LOGICAL = (operator.and_, operator.or_, operator.xor, operator.invert)
# Of booleans, these give the right values as booleans, which then stay labels such as True.
_CLOSED_ON_BOOLEANS = (operator.mul, np.multiply, np.minimum, np.maximum, np.absolute)
# A margin below 2**63, since sizes are judged in floats.
_LARGEST_INTEGER = 2.0**62


def operands_of(node: ast.BinOp | ast.UnaryOp) -> list[ast.expr]:
    """The one or two expressions that an operator acts on."""
    return [node.left, node.right] if isinstance(node, ast.BinOp) else [node.operand]


def is_numeric_function(function: Any) -> bool:
    """Whether it is an elementwise function that gives one number from floats, as ``np.add`` does."""
    return isinstance(function, np.ufunc) and not {"d->d", "dd->d"}.isdisjoint(function.types)


def call_function(function: Any, /, *args: Any, **options: Any) -> Any:
    """The value of any call. With a keyword such as ``dtype=``, NumPy's own rules on types apply."""
    if is_numeric_function(function) and not options:
        return calculate(function, *args)
    if function is pow and len(args) == 2:
        return calculate(operator.pow, *args)
    owner = getattr(function, "__self__", None)
    if isinstance(owner, pd.Series) and function.__name__ in _METHODS and len(args) == 1 and not options:
        return calculate(_METHODS[function.__name__], owner, *args)
    return function(*args, **options)


def calculate(function: Callable[..., Any], *operands: Any) -> Any:
    """The value of one of the ``OPERATORS``, or of a numeric function."""
    if function in _LOGICAL:
        return _logical(function, operands)
    kinds = set(map(_kind, operands))
    if not kinds <= {"b", "i", "u"} or (kinds == {"b"} and function in _CLOSED_ON_BOOLEANS):
        return function(*operands)
    floats = [_cast(operand, np.float64) for operand in operands]
    rough = function(*floats)
    is_negative_power = function in (operator.pow, np.power) and np.any(floats[1] < 0)
    fits = all(np.all(abs(value) < _LARGEST_INTEGER) for value in (*floats, rough))
    if is_negative_power or not fits or np.any(rough != np.rint(rough)):
        return rough
    # Integers keep their last digits, can index a table, and name levels without a decimal point.
    return function(*(int(item) if isinstance(item, int) else item.astype(np.int64) for item in operands))


def as_floats(value: Any) -> Any:
    """Integers as floats, whose squares do not overflow; anything else as it is."""
    return _cast(value, np.float64) if _kind(value) in ("i", "u") else value


def _logical(function: Callable[..., Any], operands: tuple[Any, ...]) -> Any:
    """A constant operand is a mask of bits, and keeps Python's meaning."""
    if all(np.ndim(operand) for operand in operands):
        operands = tuple(_cast(item, np.bool_) if _has_truth(item) else item for item in operands)
    return function(*operands)


def _has_truth(values: Any) -> bool:
    """Whether they are integers, or booleans held as objects, whose ``~`` is -1 or -2."""
    return _kind(values) in ("i", "u") or pd.api.types.infer_dtype(values, skipna=False) == "boolean"


def _kind(value: Any) -> str:
    """NumPy's letter for the type of a number, an array or a Series."""
    if isinstance(value, int):
        return "b" if isinstance(value, bool) else "i"
    return getattr(getattr(value, "dtype", None), "kind", "O")


def _cast(value: Any, dtype: type) -> Any:
    return dtype(value) if isinstance(value, int) else value.astype(dtype)
