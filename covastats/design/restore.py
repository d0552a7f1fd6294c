"""An encoder from a model file. Only expressions on the allow-list are ever run."""

from typing import Any, get_args

from covastats.design.arrays import ArrayEncoder
from covastats.design.encoder import Encoder, FormulaEncoder, check_distinct, checksum, lay_out
from covastats.design.expressions import Source, compile_expression
from covastats.design.factors import Factor, categorical_factor
from covastats.design.plain import unpack
from covastats.errors import ModelFileError
from covastats.limits import MAX_COLUMNS
from covastats.tables import ColumnType, Kind


def encoder_from_json(saved: dict[str, Any]) -> Encoder:
    """The encoder that wrote ``saved``, or ``ModelFileError``."""
    try:
        content = {key: value for key, value in saved.items() if key != "checksum"}
        encoder = {"arrays": _array_encoder, "formula": _formula_encoder}[content["kind"]](content)
        if saved["checksum"] != checksum(content):
            raise ValueError("it has changed since it was saved")
    except ModelFileError:
        raise
    except (ValueError, TypeError, LookupError, AttributeError, ArithmeticError, RecursionError) as error:
        raise ModelFileError(f"The saved description of the model's columns is damaged: {error}") from error
    return encoder


def _typed(value: Any, kind: type) -> Any:
    if not isinstance(value, kind):
        raise TypeError(f"expected {kind.__name__}, found {type(value).__name__}")
    return value


def _texts(values: Any) -> tuple[str, ...]:
    return tuple(_typed(value, str) for value in _typed(values, list))


def _levels(saved: Any) -> tuple[Any, ...]:
    levels = unpack(_typed(saved, list))
    if len(set(levels)) < len(levels):
        raise ValueError("a level is repeated")
    return levels


def _array_encoder(content: dict[str, Any]) -> Encoder:
    names = _texts(content["names"])
    check_distinct(names)
    constant = None
    if content["constant"] is not None:
        place, value = content["constant"]
        constant = range(len(names))[place], float(value)
    return ArrayEncoder(names, constant, _typed(content["named"], bool))


def _formula_encoder(content: dict[str, Any]) -> Encoder:
    types = {_typed(item["name"], str): _column_type(item) for item in content["columns"]}
    columns = frozenset(types)
    factors = [_factor(item, columns) for item in content["factors"]]
    sources = [factor.expression.source for factor in factors]
    formulas = tuple(
        tuple(tuple(sources[place] for place in term) for term in terms) for terms in content["terms"]
    )
    by_source = dict(zip(sources, factors, strict=True))
    return FormulaEncoder(
        _typed(content["formula"], str), formulas, types, by_source, {}, lay_out(formulas, by_source)
    )


def _column_type(saved: dict[str, Any]) -> ColumnType:
    if saved["kind"] not in get_args(Kind):
        raise ValueError(f"unknown kind of column {saved['kind']!r}")
    return ColumnType(saved["kind"], _levels(saved["levels"]), _typed(saved["ordered"], bool))


def _factor(saved: dict[str, Any], columns: frozenset[str]) -> Factor:
    computed_as = _typed(saved["computed_as"], str) if "computed_as" in saved else None
    source = Source(_typed(saved["text"], str), _typed(saved["is_code"], bool), computed_as)
    expression = compile_expression(source, columns)
    if expression.unlisted is not None:
        raise ModelFileError(
            f"The saved model is refused: its term {expression.text} uses {expression.unlisted}, which is "
            "not among the arithmetic and functions that a model file may hold."
        )
    if not expression.columns or not columns.issuperset(expression.columns):
        raise ValueError(f"the term {expression.text} does not match the saved columns")
    state = _typed(unpack(saved["state"]), dict)
    if saved["levels"] is None:
        return Factor(
            expression, state, None, _texts(saved["fields"]), _typed(saved["spans_intercept"], bool)
        )
    if not 0 < len(saved["levels"]) <= MAX_COLUMNS:
        raise ValueError(f"the term {expression.text} has {len(saved['levels']):,} levels")
    return categorical_factor(expression, state, _levels(saved["levels"]), {})
