"""The delta method: errors of probabilities row by row, and of anything whose gradient is known."""

from collections.abc import Iterator
from typing import NamedTuple, TypeAlias

import numpy as np
from scipy.special import expit

from covastats.arrays import Array, Matrix
from covastats.errors import CovastatsWarning, NotAvailableError, warn
from covastats.inference.covariance import Covariance
from covastats.inference.doubts import INFINITE, Estimability, warn_infinite
from covastats.inference.factored import Factored
from covastats.inference.fit import Fit
from covastats.inference.probabilities import Nonestimable, for_blocks, logits_at
from covastats.inference.targets import Targets
from covastats.linalg import project

# Runs of vectors that are independent of one another, each with its covariance.
Parts: TypeAlias = list[tuple[slice, Factored]]

_TARGETS_AT_ONCE = 32


def independent_parts(fit: Fit, covariance: Covariance, *, within_stages: bool) -> Parts | None:
    """The covariance in the smallest pieces that serve these targets; None, with a warning, if there is none.

    What is ``within_stages`` needs only each stage's block, which for one-vs-all is the logit's own.
    """
    try:
        if within_stages or len(fit.stages) == 1 or covariance.joint is None:
            return list(zip(fit.link.vectors, covariance.blocks, strict=True))
        return [(slice(0, len(fit.solution.coef)), covariance.joint)]
    except NotAvailableError as reason:
        warn(f"Standard errors are NaN. {reason}", CovastatsWarning)
        return None


class _Piece(NamedTuple):
    """A share of the variance of some ``targets``, which comes from some ``vectors``."""

    targets: Array
    vectors: Array
    covariance: Factored


def _pieces(parts: Parts, depends: Array) -> Iterator[_Piece]:
    """The parts, each with the targets that depend on it; ``depends`` is targets by vectors.

    On a large tree, neighbouring targets depend on the same few vectors. A joint covariance is then cut
    down to those for each batch of targets, which keeps the work in proportion to the number of classes.
    """
    for run, covariance in parts:
        own, vectors = depends[:, run], np.arange(run.start, run.stop)
        targets = np.flatnonzero(own.any(axis=1))
        if len(vectors) > _TARGETS_AT_ONCE and len(targets) >= 2 * _TARGETS_AT_ONCE:
            # Stages run depth first, so a target's last vector places it in the tree.
            in_order = targets[np.argsort(own[targets, ::-1].argmax(axis=1), kind="stable")]
            batches = np.array_split(in_order, len(targets) // _TARGETS_AT_ONCE)
            used = [np.flatnonzero(own[batch].any(axis=0)) for batch in batches]
            if sum(len(each) ** 2 for each in used) < len(vectors) ** 2:
                for batch, each in zip(batches, used, strict=True):
                    yield _Piece(batch, vectors[each], covariance.part(each))
                continue
        if len(targets):
            yield _Piece(targets, vectors, covariance)


def log_probabilities(fit: Fit, targets: Targets, x: Matrix, nonestimable: Nonestimable) -> Array:
    """Targets by rows, for a design in its own columns."""
    out = np.empty((len(targets), x.shape[0]))

    def fill(rows: slice, z: Matrix) -> None:
        out[:, rows] = targets.at(logits_at(fit, z, nonestimable)).log_prob

    if x.shape[0]:
        for_blocks(fit, x, fill, len(targets))
    return out


def log_errors(fit: Fit, targets: Targets, parts: Parts | None, x: Matrix) -> Array:
    """Targets by rows: the standard error of log q, with aliased coefficients taken as zero."""
    out = np.full((len(targets), x.shape[0]), np.nan)
    if parts is None or not x.shape[0]:
        return out
    estimability, pieces = Estimability(fit, "zero"), list(_pieces(parts, targets.sides != 0))

    def fill(rows: slice, z: Matrix) -> None:
        residuals = targets.at(project(z, fit.solution.coef)).residuals
        errors = np.sqrt(np.maximum(_log_variances(targets, pieces, z, residuals), 0))
        if estimability:
            errors[targets.stages @ estimability.by_row(estimability.loads(z))[INFINITE]] = np.nan
        out[:, rows] = errors

    # Blocks may outgrow the cache, since each one must also read the whole covariance.
    widest = max(len(piece.vectors) for piece in pieces)
    for_blocks(fit, x, fill, max(len(targets), widest * (len(targets) + x.shape[1]) // 16))
    if estimability and np.isnan(out).any():
        warn_infinite(fit, "some probabilities")
    return out


def _log_variances(targets: Targets, pieces: list[_Piece], z: Matrix, residuals: Array) -> Array:
    """The sum over the pieces of r' S r, with r a target's residuals and S the covariance of the row's logits."""
    n_vectors, n_rows = len(residuals) // 2, z.shape[0]
    by_side = np.concatenate([np.zeros((n_vectors, n_rows)), residuals]).reshape(3, n_vectors, n_rows)
    out, lone = np.zeros((len(targets), n_rows)), np.zeros((n_vectors, n_rows))
    for touched, vectors, covariance in pieces:
        spread = covariance.of_logits(z)
        if len(spread) == 1:
            lone[vectors] = spread[0]
            continue
        taken = by_side[targets.sides[np.ix_(touched, vectors)], vectors]
        taken, spread = (np.ascontiguousarray(np.moveaxis(item, 2, 0)) for item in (taken, spread))
        out[touched] += np.einsum("ntv,ntv->tn", taken @ spread, taken)
    return out + targets.incidence @ (by_side[1:] ** 2 * lone).reshape(residuals.shape)


def gradient_errors(gradient: Array, entries: Array, parts: Parts | None) -> Array:
    """Quantities by targets: sqrt(g' V g).

    ``gradient`` is quantities by entries by columns, and ``entries`` (targets by vectors) places them.
    """
    variance = np.zeros((len(gradient), len(entries)))
    if parts is None:
        return variance + np.nan
    for touched, vectors, covariance in _pieces(parts, entries >= 0):
        own = entries[np.ix_(touched, vectors)]
        taken = gradient[:, own]
        taken[:, own < 0] = 0.0
        variances = covariance.variances(taken.reshape(-1, len(covariance.core)))
        variance[:, touched] += variances.reshape(len(gradient), -1)
    return np.sqrt(np.maximum(variance, 0))


def logit_interval(log_prob: Array, log_error: Array, quantile: float) -> tuple[Array, Array]:
    """Limits for a probability that are symmetric in its logit, and so lie inside [0, 1]."""
    rest = np.maximum(-np.expm1(log_prob), np.finfo(float).tiny)
    logit = log_prob - np.log(rest)
    with np.errstate(over="ignore"):
        reach = quantile * log_error / rest
    return expit(logit - reach), expit(logit + reach)
