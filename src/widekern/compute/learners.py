"""The learners' updates, one example at a time within a block of the Gram matrix.

`scores[k, i]` is class k's function at the block's example i, and `coefficients[i, k]` is that example's weight
in it. Both are updated in place.
"""

import math
from typing import Any

import numpy as np
from numba import types

from widekern._types import Array
from widekern.compute.jit import address, loop, read, subroutine, write

_HALVINGS = 60
_GROWTH = 1.05


def _block_types(real: Any) -> tuple[Any, ...]:
    """Return the types of the Gram block, the scores, the coefficients, the labels, the costs and the order."""
    return (
        read(real, 2),
        *[write(types.float64, 2)] * 2,
        read(types.int64, 1),
        read(types.float64, 1),
        read(types.int64, 1),
    )


@subroutine
def _move(gram: Array, scores: Array, coefficients: Array, i: int, k: int, change: float) -> None:
    coefficients[i, k] += change
    row, own = address(gram, (i, 0)), address(scores, (k, 0))
    for j in range(len(gram)):
        own[j] += change * row[j]


@loop(_block_types)
def passive_aggressive(
    gram: Array, scores: Array, coefficients: Array, labels: Array, caps: Array, order: Array
) -> int:
    """Give each example a margin of 1 over the best wrong class, by a step of at most its cap. Counts mistakes."""
    mistakes = 0
    for i in order:
        right, wrong = labels[i], 1 if labels[i] == 0 else 0
        for k in range(len(scores)):
            if k != right and scores[k, i] > scores[wrong, i]:
                wrong = k
        margin = scores[right, i] - scores[wrong, i]
        mistakes += margin <= 0
        if margin < 1 and gram[i, i] > 0:
            step = min((1 - margin) / (2 * gram[i, i]), caps[i])
            _move(gram, scores, coefficients, i, right, step)
            _move(gram, scores, coefficients, i, wrong, -step)
    return mistakes


@subroutine
def _normalise(logs: Array) -> None:
    top, total = logs.max(), 0.0
    for value in logs:
        total += math.exp(value - top)
    logs -= top + math.log(total)


@subroutine
def _best_distribution(free: Array, stiffness: float, logs: Array) -> None:
    """Solve log q + stiffness q = free - z, with z such that q sums to 1, for logs = log q.

    Each equation is convex in log q, and so is the sum in z, so Newton's method needs only a start on the right side.
    """
    z = free.max() - stiffness
    for _ in range(100):
        total = slope = 0.0
        for k in range(len(free)):
            target = free[k] - z
            value = min(target, math.log(max(target / stiffness, 1.0))) if target > 0 else target
            for _ in range(100):
                pull = stiffness * math.exp(value)
                change = (value + pull - target) / (1 + pull)
                value -= change
                if change < 1e-7:
                    break
            logs[k] = value
            share = math.exp(value)
            total, slope = total + share, slope + share / (1 + stiffness * share)
        if total - 1 < 1e-13:
            break
        z += (total - 1) / slope
    _normalise(logs)


@subroutine
def _dual_value(logs: Array, free: Array, stiffness: float) -> float:
    """Return the part of the dual objective that depends on one example's distribution."""
    total = 0.0
    for k in range(len(logs)):
        share = math.exp(logs[k])
        total += share * (free[k] - logs[k] - stiffness * share / 2)
    return total


@loop(lambda real: (*_block_types(real), write(types.float64, 2), write(types.float64, 1), types.boolean))
def logistic(
    gram: Array,
    scores: Array,
    coefficients: Array,
    labels: Array,
    costs: Array,
    order: Array,
    logs: Array,
    rates: Array,
    exact: bool,
) -> None:
    """Raise the dual objective in each example's distribution q, whose coefficients are C (indicator - q).

    With `exact`, q goes to its maximiser (dual coordinate ascent). Otherwise it takes an exponentiated-gradient
    step from `logs`, at the example's own rate, which is halved until the step gains (Collins et al. 2008).
    """
    classes = len(scores)
    free, trial = np.empty(classes), np.empty(classes)
    for i in order:
        if costs[i] == 0:
            continue
        stiffness = max(costs[i] * gram[i, i], 1e-300)
        for k in range(classes):  # the scores that would remain if q were 0
            free[k] = scores[k, i] + stiffness * ((k == labels[i]) - coefficients[i, k] / costs[i])
        if exact:
            _best_distribution(free, stiffness, trial)
        else:
            before = _dual_value(logs[i], free, stiffness)
            for _ in range(_HALVINGS):
                for k in range(classes):
                    trial[k] = logs[i, k] + rates[i] * (free[k] - stiffness * math.exp(logs[i, k]) - logs[i, k])
                _normalise(trial)
                if _dual_value(trial, free, stiffness) >= before - 1e-14 * (1 + abs(before)):
                    break
                rates[i] /= 2
            rates[i] = min(rates[i] * _GROWTH, 1.0)
        for k in range(classes):
            logs[i, k] = trial[k]
            change = costs[i] * ((k == labels[i]) - math.exp(trial[k])) - coefficients[i, k]
            if abs(change) * gram[i, i] > 1e-11:
                _move(gram, scores, coefficients, i, k, change)
