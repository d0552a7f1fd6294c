"""The parameters of ``center``, ``scale``, ``standardize`` and ``poly``, from weighted sums over the rows.

All four follow from the monic orthogonal polynomials of their argument x,

    P_0 = 1,  P_(k+1) = (x - a_k) P_k - (n_k / n_(k-1)) P_(k-1),  n_k = sum P_k^2,  a_k = sum x P_k^2 / n_k,

in which a_0 is the mean and n_1 the sum of squares about it. Each degree takes a pass over the rows, which
may lie in partitions.
"""

from collections.abc import Callable, Generator, Mapping, Sequence
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from covastats.arrays import Array
from covastats.design.expressions import Expression, State
from covastats.design.vocabulary import LIBRARY, SCALINGS
from covastats.tables import Values

# Gives two sums from some rows' values and counts.
Summand: TypeAlias = Callable[[Mapping[str, Values], Array | None], Array]
# Yields what to sum over the rows next, and is sent the sums.
Learner: TypeAlias = Generator[Summand, Array, None]


def is_summable(function: Any, arguments: Sequence[Any]) -> bool:
    """Whether this call of a transform can learn from sums."""
    has_moments = function in SCALINGS or function is LIBRARY["poly"]
    return has_moments and bool(arguments) and np.ndim(arguments[0]) == 1


def moment_learner(
    expression: Expression, context: Mapping[str, Any], state: State, number: int, function: Any
) -> Learner:
    """Corrects in place what the summable call ``number`` has learned. The calls inside it must come first."""
    learn = _learn_scaling if function in SCALINGS else _learn_poly
    return learn(partial(_polynomial_sums, expression, context, state, number), state[number])


def next_summand(learner: Learner, sums: Array) -> Summand | None:
    """What a learner asks for once it has these sums; None if it has finished."""
    try:
        return learner.send(sums)
    except StopIteration:
        return None


def _learn_scaling(summand: Callable[..., Array], state: dict[str, Any]) -> Learner:
    # formulaic keeps what it learned as a NumPy scalar, and a number that it was given as an array.
    n, total = yield partial(summand, [], [])
    if isinstance(state["center"], np.floating):
        state["center"] = total / n
    if isinstance(state["scale"], np.floating):
        squares, _ = yield partial(summand, [0.0 if state["center"] is None else state["center"]], [n])
        # Fractional counts, such as shares that sum to 1, may have no degree of freedom to give up.
        state["scale"] = np.sqrt(squares / (n - state["ddof"] if n >= state["ddof"] + 1 else n))


def _learn_poly(summand: Callable[..., Array], state: dict[str, Any]) -> Learner:
    centres: list[float] = []
    norms: list[float] = []
    for _ in state["norms2"]:
        norm, moment = yield partial(summand, centres, norms)
        with np.errstate(all="ignore"):  # too few distinct values are reported when the design is built
            centres, norms = [*centres, moment / norm], [*norms, norm]
    state.update(alpha=dict(enumerate(centres[:-1])), norms2=dict(enumerate(norms)))


def _polynomial_sums(
    expression: Expression,
    context: Mapping[str, Any],
    state: State,
    number: int,
    centres: Sequence[float],
    norms: Sequence[float],
    values: Mapping[str, Values],
    counts: Array | None,
) -> Array:
    """The sums of P^2 and x P^2 for the next polynomial, where x is the argument of call ``number``."""
    calls: dict[int, Any] = {}
    expression.evaluate(values, context, state, calls=calls)
    x = np.asarray(calls[number][1][0], dtype=float)
    before, now = np.zeros(len(x)), np.ones(len(x))
    with np.errstate(all="ignore"):  # a value that is not finite is reported when the design is built
        for k, centre in enumerate(centres):
            before, now = now, (x - centre) * now - (norms[k] / norms[k - 1] if k else 0.0) * before
        squares = now**2 if counts is None else now**2 * counts
        return np.array([squares.sum(), squares @ x])
