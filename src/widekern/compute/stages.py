"""A dense network as data: the table that the compiled loops read.

Stage s takes the number r that belongs to a pair of inputs (at first, their inner product) and gives

    r' = scale[s, x] scale[s, y] shape(r) + offset[s, x] offset[s, y]
    t' = trainable r' + scale[s, x] scale[s, y] shape'(r) t

The last r' is the NNGP kernel, and the last t' is the NTK. In between, r is a correlation, so nothing
overflows on the way.
"""

import math
from typing import Any

import numpy as np
from numba import types

from widekern._types import Array
from widekern.compute.duals import RELU, STEP, gap_of, shape_at
from widekern.compute.jit import Pointer, address, inline, read, subroutine, summation

KIND, TRAINABLE, SINGULAR = range(3)
"""Columns of the stage table. A singular stage magnifies the rounding error of nearly parallel inputs."""
SCALE, OFFSET, OWN = range(3)
"""Factors of a row, indexed [stage, factor, row]. OWN is the stage's r' between the row and itself."""

STRIP = 512
"""Pairs that go through all stages together, while they are in the first-level cache."""

_ROUNDING_64 = float(np.finfo(np.float64).eps)


def operand_types(real: Any) -> tuple[Any, ...]:
    """Return the types of the stage table, X, Y, the factors of X and the factors of Y."""
    return read(types.int64, 2), read(real, 2), read(real, 2), read(types.float64, 3), read(types.float64, 3)


@inline
def nearness(r: Any, own: Any, other: Any, threshold: Any) -> Any:
    """Return a number that is positive where r is nearly as far from 0 as the two rows' own r allow."""
    return r * r - threshold * threshold * own * other


@summation
def count_parallel(r: Pointer, own: Any, others: Pointer, marks: Pointer, n: int, threshold: Any) -> int:
    """Make marks[j] positive where the `nearness` is, and return how many marks are positive."""
    count = 0
    for j in range(n):
        marks[j] = max(marks[j], nearness(r[j], own, others[j], threshold))
        count += marks[j] > 0
    return count


@summation
def _distances(x: Pointer, y: Pointer, n: int, p: float, q: float) -> tuple[float, float, float]:
    """Return |p x - q y|^2, |p x + q y|^2 and x.y, in float64."""
    apart = together = product = 0.0
    for k in range(n):
        apart += (p * x[k] - q * y[k]) ** 2
        together += (p * x[k] + q * y[k]) ** 2
        product += np.float64(x[k]) * y[k]
    return apart, together, product


@inline
def _shortfall(kind: int, own_x: float, own_y: float, r: float, gap: float) -> tuple[float, float, float]:
    """Return the square roots of the shape at each row's own r, and how far below their product it is at r."""
    at_x, at_y = shape_at(kind, own_x, gap_of(own_x)), shape_at(kind, own_y, gap_of(own_y))
    if own_x == 1 and own_y == 1 and r > 0 and kind == STEP:
        drop = shape_at(STEP, -r, gap)
    elif own_x == 1 and own_y == 1 and r > 0 and kind == RELU:
        drop = 0.5 * gap - shape_at(RELU, -r, gap)
    else:
        drop = max((at_x if at_x == at_y else math.sqrt(at_x * at_y)) - shape_at(kind, r, gap), 0.0)
    return math.sqrt(at_x), math.sqrt(at_y), drop


@subroutine
def trace_pair(
    path: Array, stages: Array, X: Array, Y: Array, fx: Array, fy: Array, i: int, j: int, rounding: float
) -> None:
    """Set path[s] to the r that enters stage s and to its gap 1 - |r|, for a pair with r near +-1.

    Subtracting r from 1 would leave only rounding error, which each singular stage then magnifies. So this
    starts from the difference of the two inputs and carries that distance, in float64. Inputs that are
    parallel to within `rounding` count as exactly parallel.
    """
    u, v = fx[0, OFFSET, i], fy[0, OFFSET, j]
    x, y = address(X, (i, 0)), address(Y, (j, 0))
    apart, together, product = _distances(x, y, X.shape[1], fx[0, SCALE, i], fy[0, SCALE, j])
    path[0, 0], path[0, 1] = product, gap_of(product)
    apart, together = 0.5 * (apart + (u - v) ** 2), 0.5 * (together + (u + v) ** 2)
    sign, distance = (1.0, apart) if apart <= together else (-1.0, together)
    for s in range(1, len(stages)):
        if distance < (4 * rounding) ** 2:
            distance = 0.0
        own_x, own_y = fx[s - 1, OWN, i], fy[s - 1, OWN, j]
        own = 0.5 * (own_x + own_y)
        r, gap = sign * (own - distance), min(max(1 - own + distance, 0.0), 1.0)
        if distance > own:
            gap = gap_of(r)
        path[s, 0], path[s, 1] = r, gap
        root_x, root_y, drop = _shortfall(stages[s, KIND], own_x, own_y, r, gap)
        p, q, u, v = fx[s, SCALE, i], fy[s, SCALE, j], fx[s, OFFSET, i], fy[s, OFFSET, j]
        distance = 0.5 * ((p * root_x - q * root_y) ** 2 + (u - v) ** 2) + p * q * drop
        sign, rounding = 1.0, _ROUNDING_64
