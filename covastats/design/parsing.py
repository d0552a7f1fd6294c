"""The text of a formula as a response and terms. Nothing here evaluates any of it."""

from collections import Counter
from collections.abc import Iterable
from functools import lru_cache

from formulaic.errors import FormulaicError
from formulaic.parser.algos.tokenize import tokenize

from covastats.design.algebra import Terms, Token, expand
from covastats.design.expressions import Expression, Source, compile_expression, parse_code, unparse_code
from covastats.design.vocabulary import CONTRASTS
from covastats.errors import DataError, TooLargeError

# Room for as many terms as a design may have columns. formulaic's time grows with the square of a term's length.
MAX_FORMULA_CHARACTERS = 300_000

_ANY_COLUMN = "any other column"
_READ_ERRORS = (FormulaicError, SyntaxError, ValueError, RecursionError)


def _unreadable(formula: str, error: Exception) -> DataError:
    reason = str(error).partition("\n")[0].removesuffix(".")
    return DataError(
        f"Cannot read the formula {formula[:200]!r}: {reason}. Write it like 'y ~ a + b', "
        "with `backticks` around a name that holds spaces or punctuation."
    )


def split_formula(formula: str) -> tuple[str, str]:
    """The text on each side of ``~``; without one, all of it is the right side."""
    if not isinstance(formula, str):
        raise DataError(f"A formula is text such as 'y ~ a + b', not {type(formula).__name__}.")
    if len(formula) > MAX_FORMULA_CHARACTERS:
        raise TooLargeError(
            f"The formula has {len(formula):,} characters; the limit is {MAX_FORMULA_CHARACTERS:,}. "
            "Write . for all other columns, and keep a long list in a variable."
        )
    return _split(formula)


@lru_cache(maxsize=256)
def _split(formula: str) -> tuple[str, str]:
    try:
        marks = [
            formula.index("~", token.source_start)
            for token in tokenize(formula)
            if token.kind is token.Kind.OPERATOR and "~" in token.token
        ]
    except _READ_ERRORS as error:
        raise _unreadable(formula, error) from error
    left, right = (formula[: marks[0]], formula[marks[0] + 1 :]) if marks else ("", formula)
    if len(marks) > 1 or right.lstrip().startswith("~") or not right.strip():
        raise DataError(f"The formula {formula!r} must have one ~, with terms after it ('y ~ 1' for none).")
    return left.strip(), right.strip()


def parse_response(formula: str) -> Source:
    """The one factor on the left of ``~``."""
    left, _ = split_formula(formula)
    terms = _parse(left, (), False) if left else ()
    if len(terms) != 1 or len(terms[0]) != 1:
        raise DataError(
            f"The formula {formula!r} must have one response column before ~, as in 'y ~ a + b'. "
            "Put `backticks` around a name that holds spaces or punctuation."
        )
    return terms[0][0]


def parse_terms(formula: str, others: tuple[str, ...] = ()) -> Terms:
    """The terms on the right of ``~``, lowest order first; ``.`` stands for the ``others``."""
    _, right = split_formula(formula)
    return _parse(right, others if "." in right else (), True)


def subtracted_columns(formula: str) -> tuple[str, ...]:
    """The names on the right of ``~`` that no term keeps, such as ``id`` in ``y ~ . - id``.

    Code that no term keeps, and that is written only once, was never added: subtracting it is an error.
    """
    if "-" not in (right := split_formula(formula)[1]):
        return ()
    kept = {source for term in parse_terms(formula, (_ANY_COLUMN,)) for source in term}
    dropped = Counter(source for source in written_factors(right) if source not in kept)
    if idle := [source.text for source, uses in dropped.items() if source.is_code and uses == 1]:
        raise DataError(
            f"The formula subtracts {idle[0]}, which is not among its terms. To leave out a column, "
            "subtract its name alone, in `backticks` if it holds spaces or punctuation."
        )
    return tuple(source.text for source in dropped if not source.is_code)


def written_factors(side: str) -> list[Source]:
    """The factors on one side of ``~``, each as often as it is written."""
    return [token for token in _tokens(side) if isinstance(token, Source)]


@lru_cache(maxsize=256)
def _tokens(side: str) -> tuple[Token, ...]:
    """The tokens, with code in one spelling, so that equal factors have equal texts."""
    tokens: list[Token] = []
    try:
        for token in tokenize(side):
            if token.kind is token.Kind.PYTHON:
                tokens.append(Source(unparse_code(*parse_code(token.token)), True))
            elif token.kind is token.Kind.NAME:
                tokens.append(Source(token.token, False))
            else:
                tokens.append(token.token)
    except _READ_ERRORS as error:
        raise _unreadable(side, error) from error
    return tuple(tokens)


@lru_cache(maxsize=256)
def _parse(side: str, others: tuple[str, ...], intercept: bool) -> Terms:
    try:
        return expand(_tokens(side), others, intercept)
    except (SyntaxError, RecursionError) as error:
        raise _unreadable(side, error) from error


def _expressions(formula: str, columns: Iterable[str] | None) -> tuple[list[Expression], list[Expression]]:
    names = None if columns is None else tuple(columns)
    known = None if names is None else frozenset(names)
    response = [compile_expression(parse_response(formula), known)] if split_formula(formula)[0] else []
    others = tuple(name for name in names or () if not response or name not in response[0].columns)
    sources = dict.fromkeys(source for term in parse_terms(formula, others) for source in term)
    return response, [compile_expression(source, known) for source in sources]


def formula_variables(
    formula: str, columns: Iterable[str] | None = None
) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The columns that the response uses and those that the terms use, in order of appearance.

    ``.`` stands for the rest of ``columns``, and for nothing if they are not given.
    """
    response, predictors = (
        tuple(
            dict.fromkeys(
                name for item in side for name in (*item.columns, *sorted(item.names.difference(CONTRASTS)))
            )
        )
        for side in _expressions(formula, columns)
    )
    return response, predictors


def check_formula_is_safe(formula: str) -> None:
    """Raise ``DataError`` unless the formula keeps to columns, literals, arithmetic and listed functions."""
    for side in _expressions(formula, None):
        for expression in side:
            if expression.unlisted is not None:
                raise DataError(
                    f"The term {expression.text} uses {expression.unlisted}, which is not among the "
                    "arithmetic and functions allowed here. Compute it as a column of the data instead."
                )
