"""Class probabilities for rows of a design, and which of them the data can estimate."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Literal, TypeAlias, get_args

import numpy as np

from covastats.arrays import Array, Matrix
from covastats.errors import AliasingWarning, check_option, listing, warn
from covastats.inference.fit import Fit
from covastats.inference.link import Link
from covastats.linalg import project
from covastats.rows import Block, Rows, block_rows
from covastats.threads import map_shares, row_slices

Nonestimable: TypeAlias = Literal["nan", "zero"]


def check_nonestimable(nonestimable: Nonestimable) -> None:
    """Refuse any other value of that keyword."""
    check_option("nonestimable", nonestimable, get_args(Nonestimable))


def loads_on(directions: Array, z: Matrix) -> Array:
    """Whether each row of z has a component, beyond rounding, along any of the directions."""
    return np.any(np.abs(project(z, directions)) > 1e-7 * project(abs(z), np.abs(directions)), axis=0)


def logits_at(fit: Fit, z: Matrix, nonestimable: Nonestimable) -> Array:
    """Vectors by rows. A logit that depends on an aliased coefficient is NaN, or takes that one as zero."""
    logits = project(z, fit.solution.coef)
    if nonestimable == "nan":
        for stage in fit.solution.aliased_stages:
            logits[fit.link.vectors[stage], loads_on(fit.solution.fits[stage].null_space, z)] = np.nan
    return logits


def for_blocks(fit: Fit, x: Matrix, work: Callable[[slice, Matrix], None], width: int = 0) -> None:
    """Call ``work(rows, z)`` on blocks of a design, on all threads; ``width`` is its numbers per row."""

    def run(share: Iterator[slice]) -> None:
        for rows in share:
            work(rows, fit.columns.coordinates.shift(x[rows]))

    size = min(block_rows(x.size / max(x.shape[0], 1)), max(2**17 // max(width, 1), 16))
    if x.shape[0] <= size:
        work(slice(0, x.shape[0]), fit.columns.coordinates.shift(x[:]))
    else:
        map_shares(run, row_slices(x.shape[0], size))


def class_probabilities(fit: Fit, x: Matrix, nonestimable: Nonestimable, *, log: bool = False) -> Array:
    """Rows by classes, for a design in its own (raw) columns."""
    check_nonestimable(nonestimable)
    out = np.empty((len(fit.classes), x.shape[0]))

    def fill(rows: slice, z: Matrix) -> None:
        logs = fit.link.log_class(logits_at(fit, z, nonestimable))
        out[:, rows] = logs if log else np.exp(logs, out=logs)

    if x.shape[0]:
        for_blocks(fit, x, fill, len(fit.classes))
    if fit.solution.aliased_stages and (n_rows := np.count_nonzero(np.isnan(out).any(axis=0))):
        warn_nonestimable(fit, f"Some probabilities of {n_rows:,} of the rows")
    return out.T


def aliased_terms(fit: Fit, stage: int) -> list[str]:
    """The columns that a stage may use, but whose coefficients its rows cannot give."""
    aliased = fit.problem.allowed[stage] & ~fit.solution.fits[stage].estimated
    return [fit.encoder.names[column] for column in np.flatnonzero(aliased)]


def warn_nonestimable(fit: Fit, what: str) -> None:
    """Say why ``what`` is NaN."""
    stages = [stage for stage in fit.solution.aliased_stages if aliased_terms(fit, stage)]
    causes = "; ".join(
        f"{listing(aliased_terms(fit, s), 4)} in stage {fit.stages[s].name!r}" for s in stages[:3]
    )
    warn(
        f"{what} are NaN, because they depend on a coefficient that its stage's rows cannot estimate ({causes}"
        f'{"; and more" if len(stages) > 3 else ""}). nonestimable="zero" takes such coefficients as zero, as R does.',
        AliasingWarning,
    )


def class_loglik(rows: Rows, link: Link, coef: Array) -> float:
    """The weighted sum of log P(observed class), where every label is a class."""
    return float(rows.total(partial(_loglik_pass, link, coef))[0])


def _loglik_pass(link: Link, coef: Array, blocks: Iterator[Block]) -> tuple[float]:
    total = 0.0
    for block in blocks:
        total += (
            link.log_class(project(block.z, coef))[block.codes, np.arange(len(block.codes))] @ block.weights
        )
    return (total,)
