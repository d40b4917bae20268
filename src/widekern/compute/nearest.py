"""A k-d tree that finds the nearest points among those that come early enough in some order.

The tree is implicit. Its root covers a power of two of positions, each node's children cover its halves, and the last
positions are empty. So every aligned run of 2^k points is a compact cell, and every 2^k-th point is an even sample.
"""

import numpy as np
from numba import types

from widekern._types import Array
from widekern.compute.jit import Pointer, address, inline, loop, read, write

LEAF = 16
"""The number of points in a leaf."""
_FAR = 1e300
_DEEPEST = 64


@loop(lambda real: (write(real, 2), write(types.intp, 1), write(real, 3), types.intp))
def arrange(points: Array, rows: Array, boxes: Array, capacity: int) -> None:
    """Put points, and `rows` with them, into the tree's order. `boxes` is indexed [node, low or high, axis]."""
    n, d = points.shape
    span = capacity
    while span > 1:
        for start in range(0, n, span):
            stop, node = min(start + span, n), (capacity + start) // span
            widest, width = 0, -1.0
            for axis in range(d):
                low = high = points[start, axis]
                for i in range(start + 1, stop):
                    low, high = min(low, points[i, axis]), max(high, points[i, axis])
                if span >= LEAF:
                    boxes[node, 0, axis], boxes[node, 1, axis] = low, high
                if high - low > width:
                    widest, width = axis, high - low

            # Hoare's selection moves the smaller coordinates into the first half.
            middle, left, right = start + span // 2, start, stop - 1
            while left < right and middle < stop:
                pivot, i, j = points[middle, widest], left, right
                while i <= j:
                    while points[i, widest] < pivot:
                        i += 1
                    while points[j, widest] > pivot:
                        j -= 1
                    if i <= j:
                        rows[i], rows[j] = rows[j], rows[i]
                        for axis in range(d):
                            points[i, axis], points[j, axis] = points[j, axis], points[i, axis]
                        i, j = i + 1, j - 1
                if j < middle:
                    left = i
                if middle < i:
                    right = j
        span //= 2


@inline
def _squared_gap(x: Pointer, low: Pointer, high: Pointer, d: int) -> float:
    """Return the squared distance from a point to a box."""
    total = 0.0
    for axis in range(d):
        gap = max(max(low[axis] - x[axis], x[axis] - high[axis]), 0.0)
        total += gap * gap
    return total


@loop(
    lambda real: (
        *(read(real, 2), read(types.intp, 1), read(real, 3), read(types.intp, 1)),
        *(read(real, 3), read(types.intp, 2), read(types.intp, 1)),
        *(write(types.intp, 2), write(real, 1), write(types.intp, 1), write(real, 1)),
    )
)
def _gather(
    points: Array,
    ranks: Array,
    boxes: Array,
    earliest: Array,
    centres: Array,
    limits: Array,
    quotas: Array,
    found: Array,
    squares: Array,
    nodes: Array,
    gaps: Array,
) -> None:
    n, d = points.shape
    first_leaf = len(boxes) // 2
    for group in range(len(centres)):
        chosen, start = address(found, (group, 0)), 0
        for query in range(len(quotas)):
            x, limit, last = address(centres, (group, query, 0)), limits[group, query], start + quotas[query] - 1
            for slot in range(start, last + 1):
                chosen[slot], squares[slot] = -1, _FAR
            nodes[0], gaps[0], waiting = 1, 0.0, 1 if last >= start else 0
            while waiting:
                waiting -= 1
                node = nodes[waiting]
                if gaps[waiting] >= squares[last]:
                    continue
                if node < first_leaf:
                    below = waiting
                    for child in range(2 * node, 2 * node + 2):
                        if earliest[child] < limit:
                            gap = _squared_gap(x, address(boxes, (child, 0, 0)), address(boxes, (child, 1, 0)), d)
                            place = waiting
                            if waiting > below and gap > gaps[below]:  # the nearer child goes on top
                                nodes[waiting], gaps[waiting], place = nodes[below], gaps[below], below
                            nodes[place], gaps[place] = child, gap
                            waiting += 1
                    continue
                for i in range((node - first_leaf) * LEAF, min((node - first_leaf + 1) * LEAF, n)):
                    if ranks[i] >= limit:
                        continue
                    square = _squared_gap(x, address(points, (i, 0)), address(points, (i, 0)), d)
                    if square >= squares[last]:
                        continue
                    repeats = 0
                    for slot in range(start):
                        repeats += chosen[slot] == i
                    if not repeats:
                        slot = last
                        while slot > start and squares[slot - 1] > square:
                            chosen[slot], squares[slot] = chosen[slot - 1], squares[slot - 1]
                            slot -= 1
                        chosen[slot], squares[slot] = i, square
            start = last + 1


def gather(
    points: Array, ranks: Array, boxes: Array, earliest: Array, centres: Array, limits: Array, quotas: Array
) -> Array:
    """Return the positions of each group's neighbours, with -1 where there are too few.

    A group has several queries, and `centres` is indexed [group, query, axis]. Each query in turn adds, nearest first,
    its quota of the points whose rank is below its limit and which the group does not have yet. `earliest` holds the
    least rank in each node.
    """
    found = np.empty((len(centres), quotas.sum()), np.intp)
    scratch = np.empty(quotas.sum()), np.empty(_DEEPEST, np.intp), np.empty(_DEEPEST)
    _gather(points, ranks, boxes, earliest, centres, limits, quotas, found, *scratch)
    return found
