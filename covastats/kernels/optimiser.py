"""The optimiser's decisions, problem by problem: when to stop, how far to step, and whether a step stands.

They are compiled because small fits would otherwise spend most of their time here.
"""

import numpy as np

from covastats.arrays import Array
from covastats.kernels.jit import kernel

PROGRESS = np.dtype(
    [
        ("value", float),
        ("radius", float),  # the longest step that is trusted
        ("size", float),  # of the latest step proposed
        ("rate", float),  # at which steps have been shrinking
        ("passes", np.int64),
        ("stale", np.int64),  # passes since the curvature was computed
        ("exact", bool),  # whether that was at the current point
        ("converged", bool),
        ("plateaued", bool),
        ("idle", np.int64),  # steps that promised next to nothing, since the last that gained more
    ],
    align=True,
)
# Curvature that costs less than this many plain passes is computed at every step.
CHEAP = 1.6
_NEGLIGIBLE, _MOST_IDLE = 1e-10, 20
# A coefficient that moves some logit by more than this has its steps measured against its own size.
SATURATED = 1000.0
# The cost of curvature, whether it is exact, whether to end on it, the tolerance, and the fewest passes
# before a level objective is given up on, and the most in all.
Policy = tuple[float, bool, bool, float, int, int]


@kernel
def plan_steps(
    progress: Array,
    theta: Array,
    gradient: Array,
    step: Array,
    max_abs: Array,
    policy: Policy,
    active: Array,
    curved: Array,
) -> int:
    """Retire the problems that are done, cut the others' steps, and say which need curvature next.

    Returns the number still active.
    """
    cost, curvature_is_exact, end_exact, tolerance, patience, max_passes = policy
    n_active = 0
    for s in range(len(progress)):
        state, factor = progress[s], 0.0
        size = slope = 0.0
        for j in range(theta.shape[1]):
            unit = max(1.0, abs(theta[s, j]) * max_abs[s, j] / SATURATED)
            size = max(size, abs(step[s, j]) * max_abs[s, j] / unit)
            slope += gradient[s, j] * step[s, j]
        ratio = size / state.size
        # Steps that neither shrink nor gain are rounding if short, and a way to infinity if long.
        flat = slope < 1e-10 + 1e-15 * abs(state.value) and ratio > 0.5
        # Far along that way the curvature can be mere rounding, whose steps promise gains that never come.
        state.idle += min(slope, abs(state.value)) < _NEGLIGIBLE * (1 + abs(state.value)) and size > 1
        diverging = (flat and size > 1e-4) or (state.idle >= _MOST_IDLE and size > 1)
        at_rounding = flat and not diverging and state.exact and curvature_is_exact
        if not active[s] or not abs(slope) < np.inf:
            active[s] = False
        elif (size < tolerance or at_rounding) and (state.exact or not end_exact):
            state.converged, active[s] = True, False
            for j in range(theta.shape[1]):
                theta[s, j] += step[s, j]
        elif diverging and state.passes >= patience and (state.exact or cost == np.inf):
            state.plateaued, active[s] = True, False
        elif state.passes >= max_passes:
            active[s] = False
        else:
            n_active += 1
            factor = state.radius / size if size > state.radius else 1.0
            state.size = max(size, 1e-300)
            state.rate = (state.rate * min(ratio, 2.0)) ** 0.5 if ratio > 0.0 else state.rate
        # Renting or buying: curvature is bought once plain passes have cost as much and are far from done.
        far = size * min(state.rate, 1.0) ** max(cost / 2, 3.0) > tolerance
        curved[s] = active[s] and (
            cost < CHEAP
            or (far and state.stale >= max(cost, 3.0))
            or (diverging and state.stale >= cost / 8)
            or (end_exact and size * state.rate < tolerance / 2)
        )
        for j in range(theta.shape[1]):
            step[s, j] = factor * step[s, j] if active[s] else 0.0
    return n_active


@kernel
def judge_steps(
    progress: Array,
    theta: Array,
    gradient: Array,
    working_weight: Array,
    step: Array,
    trial: tuple[Array, Array, Array],
    free: Array,
    policy: Policy,
    active: Array,
    curved: Array,
    drop: Array,
    inverse_bend: Array,
) -> int:
    """Take each step that gained, given the value, gradient and weights at its end; else shrink the radius.

    ``curved`` is cleared where the step fell. A step that teaches something about the curvature gets its
    fall of gradient in ``drop``, and 1 / (step . drop) in ``inverse_bend``. Returns the number of those.
    """
    values, gradients, trial_weights = trial
    curvature_is_exact, tolerance = policy[1], policy[3]
    n_lessons = 0
    for s in range(len(progress)):
        if not active[s]:
            continue
        state = progress[s]
        state.passes += 1
        state.stale += 1
        before = after = 0.0
        for j in range(step.shape[1]):
            before += gradient[s, j] * step[s, j]
            after += gradients[s, j] * step[s, j]
        gain = values[s] - state.value
        # Close to the top, the change of value is lost in rounding, and the mean slope measures it.
        if before <= 1e-11 * abs(state.value) and abs(gain) <= 1e-11 * abs(state.value):
            gain = (before + after) / 2
        length = min(state.size, state.radius)
        if not (gain >= 1e-4 * before or length < tolerance):
            state.radius, curved[s] = 0.3 * length, False
            continue
        state.value, state.exact, state.radius = values[s], curved[s], max(state.radius, 3 * length)
        state.stale = 0 if curved[s] else state.stale
        state.idle = 0 if gain > _NEGLIGIBLE * (1 + abs(state.value)) else state.idle
        teaches = before > after and not (curved[s] and curvature_is_exact)
        inverse_bend[s] = 1 / (before - after) if teaches else 0.0
        n_lessons += teaches
        for j in range(step.shape[1]):
            if free[s, j]:
                drop[s, j] = gradient[s, j] - gradients[s, j]
                gradient[s, j] = gradients[s, j]
                theta[s, j] += step[s, j]
        for k in range(working_weight.shape[1]):
            working_weight[s, k] = trial_weights[s, k]
    return n_lessons
