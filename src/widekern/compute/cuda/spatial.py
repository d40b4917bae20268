"""The general engine, on the tables of `widekern.compute.spatial`.

A block of threads takes one pair of images at a time, and shares out the pixel pairs of each group.
"""

from numba import cuda

from widekern._types import Array
from widekern.compute import spatial as at
from widekern.compute.cuda.retarget import kernel
from widekern.compute.jit import Float, inline
from widekern.compute.spatial import activated, merged


@inline
def _window(plane: Array, step: Array, row: Array, column: Array, taps: Array, tap_weights: Array) -> Float:
    """Sum the entries of the source that one pair of pixels reads."""
    total = type(plane[0])(0)
    for down in range(row[at.FIRST_TAP], row[at.LAST_TAP]):
        start = step[at.SOURCE] + taps[down] * step[at.SOURCE_PITCH]
        for across in range(column[at.FIRST_TAP], column[at.LAST_TAP]):
            term = plane[start + taps[across]]
            total += tap_weights[down] * tap_weights[across] * term if step[at.WEIGHTED] else term
    return total


@inline
def _pixels(step: Array, row: Array, column: Array) -> tuple[int, int]:
    width = step[at.WIDTH]
    return row[at.PIXEL] * width + column[at.PIXEL], row[at.OTHER_PIXEL] * width + column[at.OTHER_PIXEL]


@inline
def _place(step: Array, row: Array, column: Array) -> int:
    return step[at.TARGET] + row[at.POSITION] * step[at.TARGET_PITCH] + column[at.POSITION]


@inline
def _product(step: Array, row: Array, column: Array, x: Array, y: Array, channels: int) -> Float:
    i, j = _pixels(step, row, column)
    total = type(x[0])(0)
    for c in range(channels):
        total += x[i * channels + c] * y[j * channels + c]
    return total


@inline
def _advance(
    work: Array,
    step: Array,
    row: Array,
    column: Array,
    taps: Array,
    tap_weights: Array,
    numbers: Array,
    layout: Array,
    fx: Array,
    fy: Array,
) -> None:
    """Run one step for one pair of pixels."""
    weight, place, ntk = numbers[at.WEIGHT], _place(step, row, column), len(work) == 2
    total = _window(work[0], step, row, column, taps, tap_weights)
    k = t = weight * total + numbers[at.BIAS]
    if ntk:
        t = weight * _window(work[1], step, row, column, taps, tap_weights)
        t += numbers[at.TANGENT_WEIGHT] * total + numbers[at.TANGENT_BIAS]
    if step[at.KIND] != at.NO_ACTIVATION:
        (i, j), start, count = _pixels(step, row, column), layout[0], layout[1]
        i, j = start + i * count, start + j * count
        k, t = activated(k, t, step[at.KIND], fx, i, fy, j, count, numbers[at.PARAMETER], False, ntk)
    elif step[at.MERGE]:
        k, t = merged(k, t, work[0, place], work[len(work) - 1, place], step[at.MERGE])
    work[0, place] = k
    if ntk:
        work[1, place] = t


@kernel
def network(
    out: Array,
    top: int,
    left: int,
    works: Array,
    segments: Array,
    steps: Array,
    spans: Array,
    entries: Array,
    taps: Array,
    tap_weights: Array,
    numbers: Array,
    layouts: Array,
    X: Array,
    Y: Array,
    fx: Array,
    fy: Array,
    channels: int,
) -> None:
    """Write the last node's last plane into a tile whose corner is at (top, left).

    `works` is indexed [team, plane, position], and starts as zeros. A team is a block of threads. With no channels,
    `out` holds the inner products already; a node is then one number, and each thread is a team.
    """
    team, teams, member, members = cuda.grid(1), cuda.gridsize(1), 0, 1
    if channels:
        team, teams, member, members = cuda.blockIdx.x, cuda.gridDim.x, cuda.threadIdx.x, cuda.blockDim.x
    work, width = works[team], out.shape[1]
    for index in range(team, out.size, teams):
        a, b = index // width, index % width
        x, y, own, other = X[top + a], Y[left + b], fx[top + a], fy[left + b]
        for segment in range(len(segments)):
            bounds = segments[segment]
            for place in range(bounds[at.CLEAR_FROM] + member, bounds[at.CLEAR_TO], members):
                work[0, place] = work[len(work) - 1, place] = 0
            if channels:
                cuda.syncthreads()
            for group in range(bounds[at.ROW_GROUPS] * bounds[at.COLUMN_GROUPS]):
                for s in range(bounds[at.FIRST_STEP], bounds[at.LAST_STEP]):
                    step = steps[s]
                    rows = spans[step[at.ROW_SPANS] + group // bounds[at.COLUMN_GROUPS]]
                    columns = spans[step[at.COLUMN_SPANS] + group % bounds[at.COLUMN_GROUPS]]
                    across = columns[at.LAST_ENTRY] - columns[at.FIRST_ENTRY]
                    for pair in range(member, (rows[at.LAST_ENTRY] - rows[at.FIRST_ENTRY]) * across, members):
                        row = entries[rows[at.FIRST_ENTRY] + pair // across]
                        column = entries[columns[at.FIRST_ENTRY] + pair % across]
                        if s == 0:
                            product = _product(step, row, column, x, y, channels) if channels else out[a, b]
                            work[0, _place(step, row, column)] = numbers[0, at.WEIGHT] * product
                        else:
                            layout = layouts[step[at.ACTIVATION]]
                            _advance(work, step, row, column, taps, tap_weights, numbers[s], layout, own, other)
                    if channels:
                        cuda.syncthreads()
        if member == 0:
            out[a, b] = work[len(work) - 1, steps[len(steps) - 1, at.TARGET]]
        if channels:
            cuda.syncthreads()
