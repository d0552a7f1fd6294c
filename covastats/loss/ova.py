"""One-vs-all's regret, against the bound that its binary regrets give."""

from collections.abc import Hashable, Iterable
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import logsumexp

from covastats.arrays import Array, as_count
from covastats.errors import DataError
from covastats.loss.blocks import Observations, UnitBlock
from covastats.loss.moments import Moments
from covastats.loss.results import OVABound
from covastats.loss.tables import ClassTable, align, row_name


def ova_bound(
    p: Any,
    raw_q: Any,
    *,
    classes: Iterable[Hashable] | None = None,
    log: bool = False,
    weights: Any = None,
    freq_weights: Any = None,
    sampling_weights: Any = None,
    groups: Any = None,
) -> OVABound:
    """The regret of raw_q / sum(raw_q), and the sum of the K binary regrets, which is never smaller.

    ``raw_q[:, k]`` is the probability of class k against the rest, before normalising. Its binary
    regret is the mean KL between Bernoulli laws of ``p[:, k]`` and ``raw_q[:, k]``. The slack is the
    mean of sum_k (1 - p_k) log((1 - p_k) / (1 - q_k)) - log sum_k q_k, which stays defined when both
    sides are infinite. The keywords are those of ``regret``.
    """
    chain, order, (truth, raw) = align(
        [ClassTable.read("p", p, log), ClassTable.read("raw_q", raw_q, log)], None, classes
    )
    rows = Observations.read(
        {"p": truth, "raw_q": raw},
        len(truth.values),
        weights=weights,
        freq_weights=freq_weights,
        sampling_weights=sampling_weights,
        groups=groups,
    )
    p_columns, q_columns = truth.columns(chain), raw.columns(chain)

    def block_sums(block: UnitBlock) -> Moments:
        log_p, log_q = truth.normalised_logs(block.rows), _raw_logs(raw, block.rows)
        return block.moments(block.totals(_row_terms(log_p.T[p_columns], log_q.T[q_columns])))

    moments = rows.add_up(block_sums, len(order))
    mean = moments.mean
    std_err = moments.std_err if weights is None else np.zeros_like(mean)
    binary = pd.DataFrame({"regret": mean[:-3], "std_err": std_err[:-3]}, pd.Index(order, name="class"))
    bound, regret, slack = mean[-3:].tolist()
    bound_err, regret_err, slack_err = std_err[-3:].tolist()
    nobs = as_count(rows.nobs)
    return OVABound(binary, bound, regret, slack, bound_err, regret_err, slack_err, nobs, rows.n_dropped)


def _raw_logs(raw: ClassTable, rows: Array) -> Array:
    logs = raw.logs(rows)
    peak = logs.max(axis=1)
    if len(bad := np.flatnonzero(~((peak <= 0) & (peak > -np.inf)))):
        raise DataError(
            f"Row {row_name(raw.index, rows[bad[0]])} of raw_q must hold probabilities from 0 to 1, "
            "not all 0 and none missing (or their logs, with log=True)."
        )
    return logs


def _row_terms(log_p: Array, log_q: Array) -> Array:
    """From classes by rows: each binary regret, then the bound, the regret and the slack, by rows."""
    with np.errstate(divide="ignore"):
        rest = _relative_entropy(*(np.log(-np.expm1(np.minimum(logs, 0.0))) for logs in (log_p, log_q)))
    own, log_sum = _relative_entropy(log_p, log_q), logsumexp(log_q, axis=0)
    binary = own + rest
    return np.vstack([binary, binary.sum(axis=0), own.sum(axis=0) + log_sum, rest.sum(axis=0) - log_sum])


def _relative_entropy(log_p: Array, log_q: Array) -> Array:
    """p log(p / q), with 0 log 0 = 0."""
    with np.errstate(invalid="ignore"):
        value = np.where(log_q == -np.inf, np.inf, np.exp(log_p) * (log_p - log_q))
    return np.where(log_p == -np.inf, 0.0, value)
