"""Regret against known probabilities: its split by stage, and one-vs-all's against the bound on it."""

from collections.abc import Hashable, Iterable
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import logsumexp

from covastats.arrays import Array, as_count
from covastats.errors import DataError
from covastats.inference.estimates import Estimates
from covastats.loss.results import OVABound, Regret, mean_estimates
from covastats.loss.stages import Divergence, Vertices, conditional, stage_index
from covastats.loss.tables import ClassTable, align, read_sample, row_name
from covastats.sample.means import Moments, Units, sum_over_units
from covastats.tree import Tree


def regret(
    p: Any,
    q: Any,
    tree: Any = None,
    *,
    classes: Iterable[Hashable] | None = None,
    log: bool = False,
    weights: Any = None,
    freq_weights: Any = None,
    sampling_weights: Any = None,
    groups: Any = None,
) -> Regret:
    """The mean over rows of KL(p || q) in nats, split exactly by the stages of a tree [1]_.

    By the chain rule, the stage at node n contributes the mean of

        sum over its branches b of P(b) log(P(b | n) / Q(b | n)).

    A zero in ``q`` where ``p`` is positive makes that infinite at the first stage that rules the class out.

    Parameters
    ----------
    p, q : DataFrame or array
        Rows by classes: the true probabilities, and the model's. A DataFrame's columns are matched by label.
    tree : Tree, nested tuples or Newick text, optional
        By default, the chain in class order.
    classes : sequence, optional
        The classes of a bare array's columns. By default, the sorted labels.
    log : bool
        Whether the tables hold log-probabilities.
    weights : array-like, optional
        The probability of each row, if the rows are every value of x. Standard errors are then 0.
    freq_weights, sampling_weights, groups : array-like, optional
        As in `audit`, if the rows are a sample of x.

    Returns
    -------
    Regret

    References
    ----------
    .. [1] Ben-Yishai and Ordentlich (2021), "Constructing Multiclass Classifiers using Binary Classifiers
       Under Log-Loss", ISIT 2021, arXiv:2102.08184.

    Examples
    --------
    >>> import covastats as cs
    >>> round(cs.regret([[0.5, 0.25, 0.25]], [[0.25, 0.25, 0.5]]).total, 4)
    0.1733
    """
    tables = [ClassTable.read("p", p, log), ClassTable.read("q", q, log)]
    tree, _, (truth, model) = align(tables, tree, classes)
    sample = read_sample(
        {"p": truth, "q": model},
        len(truth.values),
        weights=weights,
        freq_weights=freq_weights,
        sampling_weights=sampling_weights,
        groups=groups,
    )
    sample.check_not_empty("score")
    divergence = Divergence(truth, model, tree, Vertices.of(tree))

    def block_sums(units: Units) -> tuple[Moments, Array]:
        totals, at_risk = divergence.split(units)
        return units.moments(totals), at_risk

    moments, at_risk = sum_over_units(sample, block_sums, len(tree.leaves))
    means = mean_estimates(moments, exact=weights is not None)
    total, std_err = float(means.value[-1]), float(means.std_err[-1])
    stages = regret_table(tree, means, at_risk)
    return Regret(
        total, std_err, tree, as_count(sample.nobs), stages, n_dropped=sample.n_dropped, df=moments.df(sample)
    )


def regret_table(tree: Tree, means: Estimates, at_risk: Array) -> pd.DataFrame:
    """``Regret.stages``, from the means and the sums of what ``Divergence.split`` gives."""
    weight = at_risk / at_risk[0]
    contribution = means.value[:-1]
    cells = np.column_stack([weight, conditional(contribution, weight), contribution, means.std_err[:-1]])
    return pd.DataFrame(cells, stage_index(tree), ["weight", "regret", "contribution", "std_err"], copy=False)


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
    """One-vs-all's regret, and the sum of its K binary regrets, which is never smaller [1]_.

    The regret is that of q_k / sum_j q_j, and class k's binary regret is the mean KL between Bernoulli laws of
    p_k and q_k. The slack between the two sides, which stays defined when both are infinite, is the mean of

        sum_k (1 - p_k) log((1 - p_k) / (1 - q_k)) - log sum_k q_k.

    Parameters
    ----------
    p : DataFrame or array
        Rows by classes: the true probabilities.
    raw_q : DataFrame or array
        The probability q_k of each class against the rest, before normalising.
    classes, log, weights, freq_weights, sampling_weights, groups
        As in `regret`.

    Returns
    -------
    OVABound

    References
    ----------
    .. [1] Ben-Yishai and Ordentlich (2021), "Constructing Multiclass Classifiers using Binary Classifiers
       Under Log-Loss", ISIT 2021, arXiv:2102.08184.

    Examples
    --------
    >>> import covastats as cs
    >>> result = cs.ova_bound([[0.7, 0.2, 0.1]], [[0.6, 0.3, 0.2]])
    >>> round(result.regret, 4), round(result.bound, 4)
    (0.0528, 0.084)
    """
    chain, order, (truth, raw) = align(
        [ClassTable.read("p", p, log), ClassTable.read("raw_q", raw_q, log)], None, classes
    )
    sample = read_sample(
        {"p": truth, "raw_q": raw},
        len(truth.values),
        weights=weights,
        freq_weights=freq_weights,
        sampling_weights=sampling_weights,
        groups=groups,
    )
    sample.check_not_empty("score")
    p_columns, q_columns = truth.columns(chain), raw.columns(chain)

    def block_sums(units: Units) -> tuple[Moments]:
        log_p, log_q = truth.normalised_logs(units.rows), _raw_logs(raw, units.rows)
        terms = _bound_terms(log_p.T[p_columns], log_q.T[q_columns])
        return (units.moments(units.totals(terms)),)

    (moments,) = sum_over_units(sample, block_sums, len(order))
    means = mean_estimates(moments, exact=weights is not None)
    columns = {"regret": means.value[:-3], "std_err": means.std_err[:-3]}
    bound, ova_regret, slack = means.value[-3:].tolist()
    bound_err, regret_err, slack_err = means.std_err[-3:].tolist()
    return OVABound(
        binary=pd.DataFrame(columns, pd.Index(order, name="class")),
        bound=bound,
        regret=ova_regret,
        slack=slack,
        bound_std_err=bound_err,
        regret_std_err=regret_err,
        slack_std_err=slack_err,
        nobs=as_count(sample.nobs),
        n_dropped=sample.n_dropped,
    )


def _raw_logs(raw: ClassTable, rows: Array) -> Array:
    logs = raw.logs(rows)
    peak = logs.max(axis=1)
    if len(bad := np.flatnonzero(~((peak <= 0) & (peak > -np.inf)))):
        raise DataError(
            f"Row {row_name(raw.index, rows[bad[0]])} of raw_q must hold probabilities from 0 to 1, "
            "not all 0 and none missing (or their logs, with log=True)."
        )
    return logs


def _bound_terms(log_p: Array, log_q: Array) -> Array:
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
