"""From logits to probabilities. Arrays hold one row of data per column, so loops run along the data."""

import numpy as np

from covastats.arrays import Array
from covastats.kernels.elementary import exp, log, log1p
from covastats.kernels.jit import kernel
from covastats.kernels.linalg import TILE_ROWS, add_tile_gram, fill_tile


@kernel
def softmax(scores: Array, prob: Array, log_total: Array) -> None:
    """Normalise each column: ``scores`` becomes log-probabilities, and the other two are filled."""
    n_scores, n = scores.shape
    # The terms below the largest are summed apart from it, to keep log-probabilities near 0 accurate.
    rest = np.empty(n)
    ties = np.empty(n)
    for i in range(n):
        log_total[i] = scores[0, i]
        rest[i] = 0.0
        ties[i] = -1.0
    for k in range(1, n_scores):
        for i in range(n):
            log_total[i] = scores[k, i] if scores[k, i] > log_total[i] else log_total[i]
    for k in range(n_scores):
        for i in range(n):
            gap = scores[k, i] - log_total[i]
            term = exp(gap)
            scores[k, i] = gap
            prob[k, i] = term
            rest[i] += 0.0 if gap == 0.0 else term
            ties[i] += 1.0 if gap == 0.0 else 0.0
    for i in range(n):
        others = rest[i] + ties[i]
        ties[i] = 1.0 / (1.0 + others)
        rest[i] = log1p(others)
        log_total[i] += rest[i]
    for k in range(n_scores):
        for i in range(n):
            scores[k, i] -= rest[i]
            prob[k, i] *= ties[i]


@kernel
def log_sigmoids(logits: Array, vectors: Array, branches: Array, out: Array) -> None:
    """For each logit ``vectors[s]``, the log-probabilities of its two branches, from row ``branches[s]`` on."""
    for s in range(len(vectors)):
        logit, first, second = logits[vectors[s]], out[branches[s]], out[branches[s] + 1]
        for i in range(len(logit)):
            value = logit[i]
            rest = log1p(exp(-abs(value)))
            first[i] = (value if value < 0.0 else 0.0) - rest
            second[i] = (-value if value > 0.0 else 0.0) - rest


@kernel
def add_along_paths(values: Array, above: Array) -> None:
    """Add to each row the row ``above`` it (none at -1), which must come earlier: sums from the root."""
    for row in range(len(above)):
        if above[row] >= 0:
            target, source = values[row], values[above[row]]
            for i in range(len(target)):
                target[i] += source[i]


@kernel
def _end_of_run(codes: Array, start: int, most: int) -> int:
    """Where the rows stop sharing the code at ``start``. Blocks are sorted, so runs are long."""
    stop = start + 1
    while stop < min(start + most, len(codes)) and codes[stop] == codes[start]:
        stop += 1
    return stop


@kernel
def _terms(logit: Array, branch: int, weights: Array, curvature: Array, sums: Array) -> None:
    """For rows of one branch: turn ``logit`` into residuals, and fill ``curvature``."""
    sign = 1.0 - 2.0 * branch
    loglik = working_weight = 0.0
    for i in range(len(weights)):
        margin = sign * logit[i]
        odds = exp(-abs(margin))
        larger = 1.0 / (1.0 + odds)
        smaller = odds * larger
        loglik -= weights[i] * (log1p(odds) + (-margin if margin < 0.0 else 0.0))
        logit[i] = weights[i] * sign * (larger if margin < 0.0 else smaller)
        curvature[i] = weights[i] * larger * smaller
        working_weight += weights[i] * larger * smaller
    sums[0] += loglik
    sums[1] += working_weight


@kernel
def logit_terms(
    logits: Array, table: Array, codes: Array, weights: Array, curvature: Array, sums: Array
) -> None:
    """Turn ``logits`` (stages by rows) into residuals, and fill ``curvature``."""
    start = np.intp(0)
    while start < len(codes):
        stop = _end_of_run(codes, start, len(codes))
        for s in range(len(logits)):
            if table[s, codes[start]] >= 0:
                _terms(
                    logits[s, start:stop],
                    table[s, codes[start]],
                    weights[start:stop],
                    curvature[s, start:stop],
                    sums[s],
                )
            else:
                for i in range(start, stop):
                    logits[s, i] = curvature[s, i] = 0.0
        start = stop


@kernel
def add_narrow_logits(
    z: Array, codes: Array, weights: Array, table: Array, coef: Array, slots: Array, totals: tuple[Array, ...]
) -> None:
    """A whole pass over a block with few columns, a tile of one label at a time.

    ``totals`` holds the sums, the gradients, and the Gram matrices of the stages whose slot is not -1.
    """
    sums, gradient, grams = totals
    d = z.shape[1]
    tile, logit, curvature = np.zeros((d + 3, TILE_ROWS)), np.empty(TILE_ROWS), np.empty(TILE_ROWS)
    start = np.intp(0)
    while start < len(codes):
        stop = _end_of_run(codes, start, np.intp(TILE_ROWS))
        size = stop - start
        fill_tile(z[start:stop], tile)
        for s in range(len(coef)):
            if table[s, codes[start]] < 0:
                continue
            for i in range(size):
                logit[i] = 0.0
            for j in range(d):
                slope = coef[s, j]
                for i in range(size):
                    logit[i] += slope * tile[j, i]
            _terms(logit, table[s, codes[start]], weights[start:stop], curvature, sums[s])
            for j in range(d):
                total = 0.0
                for i in range(size):
                    total += logit[i] * tile[j, i]
                gradient[s, j] += total
            if slots[s] >= 0:
                add_tile_gram(tile, curvature[:size], grams[slots[s]])
        start = stop


@kernel
def head_terms(
    logit: Array, starts: Array, sides: Array, table: Array, codes: Array, weights: Array, loglik: Array
) -> None:
    """Several heads on one block; ``table[s, code]`` is a label's branch in head s, or -1.

    Head s has the vectors from ``starts[s]`` to ``starts[s + 1]``, and vector v lies in branch ``sides[v]``.
    This fills ``loglik[s]`` with log P(the row's branch), which is 0 outside the head, and overwrites
    ``logit`` with ``weights`` times its derivatives. The row's own branch and the rest are summed
    apart, each about its own largest term, so neither underflows.
    """
    n = len(codes)
    branch = np.empty(n)
    own_top, rest_top, own_sum, rest_sum = np.empty(n), np.empty(n), np.empty(n), np.empty(n)
    for head in range(len(table)):
        for i in range(n):
            branch[i] = table[head, np.uint32(codes[i])]
            own_top[i] = rest_top[i] = -np.inf
            own_sum[i] = rest_sum[i] = 0.0
        for v in range(starts[head], starts[head + 1]):
            side, row = sides[v], logit[v]
            for i in range(n):
                value, own, rest = row[i], own_top[i], rest_top[i]
                own_top[i] = value if (branch[i] == side) & (value > own) else own
                rest_top[i] = value if (branch[i] != side) & (value > rest) else rest
        for v in range(starts[head], starts[head + 1]):
            side, row = sides[v], logit[v]
            for i in range(n):
                inside, own, rest = branch[i] == side, own_top[i], rest_top[i]
                term = exp(row[i] - (own if inside else rest))
                row[i] = term
                own_sum[i] += term if inside else 0.0
                rest_sum[i] += 0.0 if inside else term
        row = loglik[head]
        for i in range(n):
            seen = branch[i] >= 0
            margin = own_top[i] - rest_top[i] + log(own_sum[i] / rest_sum[i])
            odds = exp(-abs(margin))
            missed = weights[i] * (1.0 if margin < 0.0 else odds) / (1.0 + odds)
            value = (margin if margin < 0.0 else 0.0) - log1p(odds)
            row[i] = value if seen else 0.0
            own_sum[i] = missed / own_sum[i]
            rest_sum[i] = -missed / rest_sum[i] if seen else 0.0
        for v in range(starts[head], starts[head + 1]):
            side, row = sides[v], logit[v]
            for i in range(n):
                own, rest = own_sum[i], rest_sum[i]
                row[i] *= own if branch[i] == side else rest
