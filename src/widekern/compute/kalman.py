"""Kalman's filter and the Bryson-Frazier smoother, over a stretch of rows that are sorted by time.

The covariance of row i with an earlier row j is h' A_i ... A_(j+1) g_j. Each transition A is block diagonal, h picks
the first state of every block, and the loading g is the covariance of the states with the function.

The filter carries [S | m]: the covariance of the states that the rows so far explain, beside the states' mean for each
column of targets. The smoother carries [L | l], which are minus the second and the first derivative of the later rows'
log likelihood by that mean. So one backward pass gives the solution, the smoothed moments and the gradient.

`blocks` holds the start and the stop of each state's block. `table` holds the blocks' entries, row by row, with a
column for each distinct gap, and `steps` says which column leads to each row. `room` has two rows of zeros, each as
long as [S | m]. A row of infinite variance is not measured, and only marks a time at which the states are wanted.
"""

import math
from typing import Any

from numba import types

from widekern._types import Array
from widekern.compute.jit import Pointer, address, inline, loop, read, subroutine, write


def _transitions(real: Any) -> tuple[Any, ...]:
    """Return the types of the table, the steps, the blocks and the room, with which most loops' arguments begin."""
    return read(real, 2), read(types.intp, 1), read(types.intp, 2), write(real, 2)


@inline
def _unpack(table: Array, step: int, blocks: Pointer, size: int, out: Pointer, down: int, across: int) -> None:
    """Copy one transition into a square matrix that has these strides."""
    entry = 0
    for i in range(size):
        for k in range(blocks[2 * i], blocks[2 * i + 1]):
            out[i * down + k * across] = table[entry, step]
            entry += 1


@inline
def _row_times(
    A: Pointer, blocks: Pointer, size: int, i: int, X: Pointer, first: int, stride: int, whole: bool
) -> float:
    """Multiply row i of A, or unless `whole` only the part in its block, by the vector X[first::stride]."""
    k, stop = (0, size) if whole else (blocks[2 * i], blocks[2 * i + 1])
    total = A[i * size + k] * X[first + k * stride]
    while k + 1 < stop:
        k += 1
        total += A[i * size + k] * X[first + k * stride]
    return total


@inline
def _multiply(A: Pointer, blocks: Pointer, size: int, X: Pointer, width: int, out: Pointer, whole: bool) -> None:
    """Write A X, where X has `width` columns."""
    for j in range(width):
        for i in range(size):
            out[i * width + j] = _row_times(A, blocks, size, i, X, j, width, whole)


@inline
def _carry_sized(
    A: Pointer, blocks: Pointer, size: int, X: Pointer, width: int, half: Pointer, out: Pointer, whole: bool
) -> None:
    _multiply(A, blocks, size, X, width, half, whole)
    for i in range(size):
        for j in range(i, size):
            out[i * width + j] = out[j * width + i] = _row_times(A, blocks, size, i, half, j * width, 1, whole)
    for j in range(size, width):
        for i in range(size):
            out[i * width + j] = half[i * width + j]


@subroutine
def _carry(A: Pointer, blocks: Pointer, size: int, X: Pointer, width: int, half: Pointer, out: Pointer) -> None:
    """Write [A S A' | A m], where X is [S | m]. `half` is room for A X.

    The commonest sizes are spelt out, so that their loops unroll. That gains more than skipping the zeros does.
    """
    if size == 2:
        _carry_sized(A, blocks, 2, X, width, half, out, True)
    elif size == 3:
        _carry_sized(A, blocks, 3, X, width, half, out, True)
    elif size == 4:
        _carry_sized(A, blocks, 4, X, width, half, out, True)
    else:
        _carry_sized(A, blocks, size, X, width, half, out, False)


@inline
def _observed(blocks: Pointer, size: int, X: Pointer, width: int, column: int) -> float:
    """Return h' times one column of X."""
    total, i = 0.0, 0
    while i < size:
        total += X[i * width + column]
        i = blocks[2 * i + 1]
    return total


@loop(lambda real: (*_transitions(real), read(real, 2), read(real, 1), read(real, 2), write(real, 3), write(real, 2)))
def filter_rows(
    table: Array,
    steps: Array,
    blocks: Array,
    room: Array,
    loadings: Array,
    variances: Array,
    targets: Array,
    states: Array,
    updates: Array,
) -> None:
    """Run the filter from `states[0]`, and write [S | m] after each row into the other `states`.

    Each row of `updates` gets the states' covariance with the row's innovation, then the innovation of each column of
    targets, and last the innovation's variance.
    """
    size, width = states.shape[1:]
    A, half, bounds = address(room, (0, 0)), address(room, (1, 0)), address(blocks, (0, 0))
    for row in range(len(steps)):
        state, update = address(states, (row + 1, 0, 0)), address(updates, (row, 0))
        loading = address(loadings, (row, 0))
        _unpack(table, steps[row], bounds, size, A, size, 1)
        _carry(A, bounds, size, address(states, (row, 0, 0)), width, half, state)
        for j in range(width):
            known = loading[j] if j < size else targets[row, j - size]
            update[j] = known - _observed(bounds, size, state, width, j)
        update[width] = variances[row] + _observed(bounds, size, update, 1, 0)
        precision = 1 / update[width]
        for i in range(size):
            gain, j = update[i] * precision, 0
            while j < width:
                state[i * width + j] += gain * update[j]
                j += 1


@loop(lambda real: (*_transitions(real), read(real, 2), write(real, 3), write(real, 2)))
def smooth_rows(
    table: Array, steps: Array, blocks: Array, room: Array, updates: Array, adjoints: Array, solved: Array
) -> None:
    """Run the smoother back from `adjoints[-1]`. `adjoints[row + 1]` ends as the [L | l] of the rows from `row` on.

    `adjoints[0]` gets the same, carried back to the time before the first row. Each row of `solved` gets the later
    rows' L times the gain, then the row of M^-1 times the targets, and last the diagonal entry of M^-1.
    """
    size, width = adjoints.shape[1:]
    A, half, bounds = address(room, (0, 0)), address(room, (1, 0)), address(blocks, (0, 0))
    for row in range(len(steps) - 1, -1, -1):
        adjoint, update, out = address(adjoints, (row + 1, 0, 0)), address(updates, (row, 0)), address(solved, (row, 0))
        precision, inverse = 1 / update[width], 1.0
        for j in range(width):
            total = 0.0
            for i in range(size):
                total += update[i] * adjoint[i * width + j]
            if j < size:
                out[j] = total * precision
                inverse += update[j] * out[j]
            else:
                out[j] = (update[j] - total) * precision
        out[width] = inverse * precision
        i = 0
        while i < size:
            for j in range(size):
                adjoint[i * width + j] -= out[j]
                adjoint[j * width + i] -= out[j] - (out[width] if bounds[2 * j] == j else 0.0)
            for j in range(size, width):
                adjoint[i * width + j] += out[j]
            i = bounds[2 * i + 1]
        _unpack(table, steps[row], bounds, size, A, 1, size)
        _carry(A, bounds, size, adjoint, width, half, address(adjoints, (row, 0, 0)))


@loop(lambda real: (*_transitions(real), *[read(real, 3)] * 2, read(real, 2), real, *[write(real, 2)] * 2))
def pull_back(
    table: Array,
    steps: Array,
    blocks: Array,
    room: Array,
    states: Array,
    adjoints: Array,
    solved: Array,
    count: float,
    by_table: Array,
    by_loadings: Array,
) -> None:
    """Add the log likelihood's derivatives by the table to `by_table`, and write those by the loadings.

    The log determinant counts `count` times. For one transition the derivatives are l (m - S A' l)' + count L A S,
    where [S | m] is of the row before.
    """
    size, width = states.shape[1:]
    A, half, bounds = address(room, (0, 0)), address(room, (1, 0)), address(blocks, (0, 0))
    for row in range(len(steps)):
        state, adjoint, step = address(states, (row, 0, 0)), address(adjoints, (row + 1, 0, 0)), steps[row]
        _unpack(table, step, bounds, size, A, size, 1)
        _multiply(A, bounds, size, state, width, half, False)
        for k in range(size):
            for j in range(size, width):
                total = state[k * width + j]
                for i in range(size):
                    total -= half[i * width + k] * adjoint[i * width + j]
                half[k * width + j] = total
        entry = 0
        for i in range(size):
            for k in range(bounds[2 * i], bounds[2 * i + 1]):
                total = 0.0
                for j in range(size):
                    total += adjoint[i * width + j] * half[j * width + k]
                total *= count
                for j in range(size, width):
                    total += adjoint[i * width + j] * half[k * width + j]
                by_table[entry, step] += total
                entry += 1
            share = 0.5 * (bounds[2 * i] == i)  # the diagonal's, which unlike the other entries has no mirror image
            total = count * (solved[row, i] - share * solved[row, width])
            for j in range(size, width):
                total += solved[row, j] * (adjoint[i * width + j] - share * solved[row, j])
            by_loadings[row, i] = total


@loop(lambda real: (*_transitions(real), read(real, 2), read(real, 2), types.boolean, write(real, 2), write(real, 2)))
def add_triangle(
    table: Array,
    steps: Array,
    blocks: Array,
    room: Array,
    loadings: Array,
    weights: Array,
    upper: bool,
    sums: Array,
    out: Array,
) -> None:
    """Multiply weights by the covariance's strictly lower triangle, or else by the rest, and add that to `out`.

    `sums` carries the part of the rows that came earlier, or for the `upper` triangle of those that come later.
    """
    size, width = sums.shape
    A, moved, bounds = address(room, (0, 0)), address(room, (1, 0)), address(blocks, (0, 0))
    for turn in range(len(steps)):
        row = len(steps) - 1 - turn if upper else turn
        for i in range(size if upper else 0):
            for j in range(width):
                sums[i, j] += weights[row, j] * (bounds[2 * i] == i)
                out[row, j] += loadings[row, i] * sums[i, j]
        _unpack(table, steps[row], bounds, size, A, 1 if upper else size, size if upper else 1)
        _multiply(A, bounds, size, address(sums, (0, 0)), width, moved, False)
        for j in range(width):
            out[row, j] += 0.0 if upper else _observed(bounds, size, moved, width, j)
            for i in range(size):
                sums[i, j] = moved[i * width + j] + (0.0 if upper else loadings[row, i] * weights[row, j])


@loop(lambda real: (*_transitions(real), read(real, 2), write(real, 3)))
def link_unmeasured(table: Array, steps: Array, blocks: Array, room: Array, updates: Array, links: Array) -> int:
    """Find the matrices that carry the filter's error from each unmeasured row to the next, and count those rows.

    `links[0]` holds the product so far and the others hold identities. The last is left with the unfinished product.
    """
    size, count = links.shape[1], 0
    A, moved, bounds = address(room, (0, 0)), address(room, (1, 0)), address(blocks, (0, 0))
    for row in range(len(steps)):
        link, variance = address(links, (count, 0, 0)), updates[row, -1]
        _unpack(table, steps[row], bounds, size, A, size, 1)
        _multiply(A, bounds, size, link, size, moved, False)
        for j in range(size):
            seen = _observed(bounds, size, moved, size, j) / variance
            for i in range(size):
                entry = moved[i * size + j] - updates[row, i] * seen
                link[i * size + j] = entry if abs(entry) > 1e-150 else 0.0  # subnormal numbers are slow
        count += math.isinf(variance)
    return count


@loop(lambda real: (read(real, 3), *_transitions(real)[2:], *[read(real, 2)] * 2, read(real, 1), write(real, 2)))
def correlate(
    links: Array, blocks: Array, room: Array, later: Array, earlier: Array, variances: Array, draws: Array
) -> bool:
    """Multiply independent draws by the Cholesky factor of a covariance, and tell whether it has one.

    Its diagonal is `variances`, and below that its entries are later[i]' links[i] ... links[j + 1] earlier[j].
    `room` has three rows here.
    """
    size, width = links.shape[1], links.shape[1] + draws.shape[1]
    state, half, update = address(room, (0, 0)), address(room, (1, 0)), address(room, (2, 0))
    for row in range(len(links)):
        _carry(address(links, (row, 0, 0)), address(blocks, (0, 0)), size, state, width, half, state)
        pivot = variances[row]
        for j in range(width):
            update[j] = 0.0
            for i in range(size):
                update[j] += later[row, i] * state[i * width + j]
            if j < size:
                pivot -= later[row, j] * update[j]
        if pivot <= 0:
            return False
        root = math.sqrt(pivot)
        for j in range(width):
            if j < size:
                update[j] = (earlier[row, j] - update[j]) / root
            else:
                update[j], draws[row, j - size] = draws[row, j - size], update[j] + root * draws[row, j - size]
        for i in range(size):
            for j in range(width):
                state[i * width + j] += update[i] * update[j]
    return True
