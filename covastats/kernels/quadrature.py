"""The likelihood of groups of rows at given intercepts, and its sums over the nodes of a quadrature.

The rows of some stages are laid end to end. ``Stacked`` holds where each stage's rows start and where its vectors
do, and for each row its group, the vector of its branch (-1 for the reference) and its weight. An array by row has
a line for each vector of the row's own stage. An array by group has one for each vector of all the stages.
"""

import numpy as np

from covastats.arrays import Array
from covastats.kernels.elementary import exp
from covastats.kernels.jit import kernel
from covastats.kernels.likelihood import margin_terms, softmax

Stacked = tuple[Array, Array, Array, Array, Array]


@kernel
def _add_by_group(values: Array, groups: Array, totals: Array) -> None:
    """Add each value to its group's total. Rows far apart take turns, so that no sum waits for the one before."""
    quarter = len(values) // 4
    for i in range(quarter):
        for part in range(4):
            row = np.uintp(part * quarter + i)
            totals[groups[row]] += values[row]
    for i in range(4 * quarter, len(values)):
        totals[groups[i]] += values[i]


@kernel
def _logit_terms(logit: Array, chosen: Array, weights: Array, loglik: Array, prob: Array) -> None:
    """Turn ``logit`` into weighted residuals, and fill the last two."""
    for i in range(len(weights)):
        sign = 1.0 + 2.0 * chosen[i]
        value, slope, _ = margin_terms(sign * logit[i])
        loglik[i] = weights[i] * value
        logit[i] = weights[i] * sign * slope
        prob[i] = slope if sign < 0.0 else 1.0 - slope


@kernel
def _multinomial_terms(logits: Array, chosen: Array, weights: Array, loglik: Array, prob: Array) -> None:
    """The same for a many-way stage."""
    n_free, n = logits.shape
    scores, shares = np.zeros((n_free + 1, n)), np.empty((n_free + 1, n))
    for a in range(n_free):
        for i in range(n):
            scores[a + 1, i] = logits[a, i]
    softmax(scores, shares, loglik)
    for i in range(n):
        loglik[i] = weights[i] * scores[chosen[i] + 1, i]
    for a in range(n_free):
        for i in range(n):
            prob[a, i] = shares[a + 1, i]
            logits[a, i] = weights[i] * ((chosen[i] == a) - shares[a + 1, i])


@kernel
def group_terms(
    stacked: Stacked, logits: Array, intercepts: Array, sums: Array, residuals: Array, prob: Array
) -> None:
    """Evaluate the rows with each group's ``intercepts`` added.

    ``sums`` gets each group's log-likelihood, and then its score in each intercept.
    """
    starts, vectors, all_groups, chosen, weights = stacked
    sums.fill(0.0)
    loglik = np.empty(len(weights))
    for s in range(len(starts) - 1):
        rows, first, n_free = slice(starts[s], starts[s + 1]), vectors[s], vectors[s + 1] - vectors[s]
        groups, own = all_groups[rows], loglik[rows]
        for a in range(n_free):
            logit, shift, out = logits[a][rows], intercepts[first + a], residuals[a][rows]
            for i in range(len(groups)):
                out[i] = logit[i] + shift[groups[i]]
        if n_free == 1:
            _logit_terms(residuals[0][rows], chosen[rows], weights[rows], own, prob[0][rows])
        else:
            _multinomial_terms(
                residuals[:n_free, rows], chosen[rows], weights[rows], own, prob[:n_free, rows]
            )
        _add_by_group(own, groups, sums[0])
        for a in range(n_free):
            _add_by_group(residuals[a][rows], groups, sums[1 + first + a])


@kernel
def group_curvatures(stacked: Stacked, prob: Array, out: Array) -> None:
    """Add each group's information on its intercepts: the sum over its rows of W = w (diag(p) - p p')."""
    starts, vectors, all_groups, _, all_weights = stacked
    for s in range(len(starts) - 1):
        rows, first, n_free = slice(starts[s], starts[s + 1]), vectors[s], vectors[s + 1] - vectors[s]
        groups, weights = all_groups[rows], all_weights[rows]
        entry = np.empty(len(groups))
        for a in range(n_free):
            for b in range(n_free):
                left, right = prob[a][rows], prob[b][rows]
                for i in range(len(groups)):
                    entry[i] = weights[i] * left[i] * ((a == b) - right[i])
                _add_by_group(entry, groups, out[first + a, first + b])


@kernel
def curvature_slopes(
    stacked: Stacked, prob: Array, shift: Array, metric: Array, out: Array, sums: Array
) -> None:
    """For each row, W (shift - 2 metric p) with its group's own two; ``sums`` adds them up by group.

    With the metric's diagonal as the shift, that is the gradient in the row's logits of trace(metric W).
    """
    starts, vectors, all_groups, _, all_weights = stacked
    for s in range(len(starts) - 1):
        rows, first, n_free = slice(starts[s], starts[s + 1]), vectors[s], vectors[s + 1] - vectors[s]
        groups, weights = all_groups[rows], all_weights[rows]
        mean = np.zeros(len(groups))
        for a in range(n_free):
            value, own, constant = out[a][rows], prob[a][rows], shift[first + a]
            for i in range(len(groups)):
                value[i] = constant[groups[i]]
            for b in range(n_free):
                other, entry = prob[b][rows], metric[first + a, first + b]
                for i in range(len(groups)):
                    value[i] -= 2.0 * entry[groups[i]] * other[i]
            for i in range(len(groups)):
                mean[i] += own[i] * value[i]
        for a in range(n_free):
            value, own = out[a][rows], prob[a][rows]
            for i in range(len(groups)):
                value[i] = weights[i] * own[i] * (value[i] - mean[i])
            _add_by_group(value, groups, sums[first + a])


@kernel
def _place_node(
    node: Array, modes: Array, roots: Array, loadings: Array, intercepts: Array, level: Array
) -> None:
    """Fill in each group's intercepts L v at v = mode + root node, and take |v|^2 / 2 from its ``level``."""
    intercepts.fill(0.0)
    normal = np.empty(len(level))
    for j in range(len(node)):
        for g in range(len(level)):
            normal[g] = modes[j, g]
        for k in range(len(node)):
            for g in range(len(level)):
                normal[g] += roots[j, k, g] * node[k]
        for g in range(len(level)):
            level[g] -= normal[g] * normal[g] / 2
        for a in range(len(loadings)):
            for g in range(len(level)):
                intercepts[a, g] += loadings[a, j] * normal[g]


@kernel
def integrate(
    stacked: Stacked,
    logits: Array,
    loadings: Array,
    modes: Array,
    roots: Array,
    peaks: Array,
    rule: tuple[Array, Array],
    moments: Array,
    mean_residuals: Array,
) -> None:
    """Sum over the nodes z of a ``rule``, moved to each group's mode and scaled by its root.

    A node's mass is its weight, times the integrand there relative to the group's peak, over the normal density of z.
    ``moments`` gains the sums of mass (1, z) (1, z, scores)', and ``mean_residuals`` those of mass times residual.
    """
    nodes, log_weights = rule
    n_groups, n_leading, groups = len(peaks), len(moments), stacked[2]
    intercepts, sums = np.empty((len(loadings), n_groups)), np.empty((1 + len(loadings), n_groups))
    residuals, prob, mass = np.zeros(logits.shape), np.empty(logits.shape), np.empty(n_groups)
    for k in range(len(nodes)):
        node, constant = nodes[k], log_weights[k]
        for value in node:
            constant += value * value / 2
        for g in range(n_groups):
            mass[g] = constant - peaks[g]
        _place_node(node, modes, roots, loadings, intercepts, mass)
        group_terms(stacked, logits, intercepts, sums, residuals, prob)
        for g in range(n_groups):
            mass[g] = exp(mass[g] + sums[0, g])
        for a in range(len(logits)):
            residual, total = residuals[a], mean_residuals[a]
            for i in range(len(groups)):
                total[i] += mass[groups[i]] * residual[i]
        for j in range(n_leading):
            left = node[j - 1] if j else 1.0
            for m in range(n_leading):
                both, total = left * (node[m - 1] if m else 1.0), moments[j, m]
                for g in range(n_groups):
                    total[g] += both * mass[g]
            for a in range(len(loadings)):
                score, total = sums[1 + a], moments[j, n_leading + a]
                for g in range(n_groups):
                    total[g] += left * mass[g] * score[g]
