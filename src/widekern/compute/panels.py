"""Loops over the covariance between two runs of tokens, which are the positions of sequences or the nodes of graphs.

The matrix is held in panels, indexed [plane, panel, row, lane]. A panel has one vector of columns for every row, so it
stays in the cache while its rows are mixed. Both sides of the matrix are padded to whole vectors.
"""

import math
from typing import Any

import numpy as np
from numba import types

from widekern._types import Array
from widekern.compute.jit import Pointer, address, inline, loop, read, write
from widekern.compute.shuffles import BLOCKS_PER_VECTOR, transpose_block
from widekern.compute.spatial import activated
from widekern.compute.vectors import VECTOR_BYTES, Lanes, advanced, lane_count, load, splat, store

GROUP = 2
"""How many rows of a sparse matrix share one list of columns. The sums of more rows would not fit in the registers."""


def padded_size(count: int, dtype: np.dtype[Any]) -> int:
    """Round a number of tokens up to whole vectors."""
    return count + -count % lane_count(dtype)


def empty(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    """Return an array whose vectors do not straddle cache lines, without spending a pass on filling it."""
    raw = np.empty(math.prod(shape) + lane_count(dtype), dtype)
    start = -raw.ctypes.data % VECTOR_BYTES // dtype.itemsize
    return raw[start : start + math.prod(shape)].reshape(shape)


def keep_freed_memory(size: int) -> None:
    """Have the allocator reuse arrays of up to this many bytes, where it would return each to the system.

    Fresh pages cost more than most passes over them. The GNU C library keeps freed memory in proportion to the largest
    block that it has had to release, up to a size of 32 MiB.
    """
    np.empty(min(size, 30 * 2**20), np.uint8)


def to_panels(matrices: Array, planes: int = 1) -> Array:
    """Rearrange matrices indexed [plane, row, column]. Zeros fill up their sides, and any further planes."""
    given, rows, columns = matrices.shape
    lanes = lane_count(matrices.dtype)
    whole, rest = divmod(columns, lanes)
    out = empty((max(planes, given), whole + (rest > 0), padded_size(rows, matrices.dtype), lanes), matrices.dtype)
    out[given:] = out[:, whole:] = out[:, :, rows:] = 0
    out[:given, :whole, :rows] = matrices[..., : whole * lanes].reshape(given, rows, whole, lanes).swapaxes(1, 2)
    out[:given, whole:, :rows, :rest] = matrices[:, None, :, whole * lanes :]
    return out


def from_panels(panels: Array) -> Array:
    """Return the matrices with their padding, indexed [plane, row, column]."""
    return panels.swapaxes(1, 2).reshape(panels.shape[0], panels.shape[2], -1)


def entries(panels: Array, rows: Array, columns: Array) -> Array:
    """Return some entries of each plane. The arrays of their rows and columns are broadcast together."""
    panel, lane = np.divmod(columns, panels.shape[3])
    places = (panel * panels.shape[2] + rows) * panels.shape[3] + lane
    return np.take(panels.reshape(len(panels), -1), places, axis=1)


@inline
def _transpose(source: Pointer, target: Pointer, lanes: int) -> None:
    """Transpose a square of numbers, whose rows are vectors."""
    side = lanes // BLOCKS_PER_VECTOR
    for down in range(BLOCKS_PER_VECTOR):
        for across in range(BLOCKS_PER_VECTOR):
            transpose_block(source, side * (across * lanes + down), target, side * (down * lanes + across))


@inline
def _group_sums(panel: Pointer, columns: Pointer, weights: Pointer, first: int, last: int, out: Pointer) -> None:
    """Write one group's weighted sums of a panel's rows."""
    upper = lower = splat(type(panel[0])(0))
    for entry in range(first, last):
        row = load(panel, columns[entry])
        upper += weights[GROUP * entry] * row
        lower += weights[GROUP * entry + 1] * row
    store(out, 0, upper)
    store(out, 1, lower)


@loop(
    lambda real: (
        write(real, 4),
        write(real, 2),
        read(real, 4),
        *[read(types.int32, 1)] * 2,
        read(real, 1),
        types.bool_,
    )
)
def multiply_and_transpose(
    out: Array, scratch: Array, source: Array, starts: Array, columns: Array, weights: Array, adds: bool
) -> None:
    """Write (A @ source).T into `out`, or add it. A is in compressed rows of blocks, each `GROUP` by 1.

    Twice over, this mixes the rows and then the columns. `scratch` holds two squares of numbers.
    """
    lanes = out.shape[3]
    square, spare = address(scratch, (0, 0)), address(scratch, (lanes, 0))
    for plane in range(out.shape[0]):
        for panel in range(source.shape[1]):
            rows = address(source, (plane, panel, 0, 0))
            for band in range(out.shape[1]):
                for row in range(0, lanes, GROUP):
                    group = (band * lanes + row) // GROUP
                    first, last, sums = starts[group], starts[group + 1], advanced(square, row)
                    _group_sums(rows, address(columns, (0,)), address(weights, (0,)), first, last, sums)
                target = address(out, (plane, band, panel * lanes, 0))
                _transpose(square, spare if adds else target, lanes)
                for row in range(lanes if adds else 0):
                    store(target, row, load(target, row) + load(spare, row))


@inline
def _scaled(k: Lanes, t: Lanes, numbers: tuple[float, ...]) -> tuple[Lanes, Lanes]:
    weight, bias, tangent_weight, tangent_bias = numbers
    return weight * k + bias, weight * t + (tangent_weight * k + tangent_bias)


@loop(lambda real: (write(real, 4), read(real, 4), types.UniTuple(real, 4)))
def affine(out: Array, source: Array, numbers: tuple[float, ...]) -> None:
    """For the numbers (w, b, u, c), write w K + b, and in a second plane w T + u K + c."""
    ntk = len(out) == 2
    kernel, tangent = address(source, (0, 0, 0, 0)), address(source, (len(out) - 1, 0, 0, 0))
    new_kernel, new_tangent = address(out, (0, 0, 0, 0)), address(out, (len(out) - 1, 0, 0, 0))
    for place in range(out.shape[1] * out.shape[2]):
        k, t = _scaled(load(kernel, place), load(tangent, place), numbers)
        store(new_kernel, place, k)
        if ntk:
            store(new_tangent, place, t)


@loop(
    lambda real: (
        write(real, 4),
        read(real, 4),
        types.UniTuple(real, 4),
        types.intp,
        real,
        read(real, 2),
        read(real, 3),
    )
)
def activate(
    out: Array, source: Array, numbers: tuple[float, ...], kind: int, parameter: float, by_row: Array, by_column: Array
) -> None:
    """Apply `affine`, and then an activation. Its factors are indexed [row, factor] and [panel, factor, lane]."""
    ntk, last = len(out) == 2, len(out) - 1
    count = min(by_row.shape[1], by_column.shape[1])  # The terms that one side's series lacks are zero.
    for panel in range(out.shape[1]):
        fy = address(by_column, (panel, 0, 0))
        kernel, tangent = address(source, (0, panel, 0, 0)), address(source, (last, panel, 0, 0))
        new_kernel, new_tangent = address(out, (0, panel, 0, 0)), address(out, (last, panel, 0, 0))
        for row in range(out.shape[2]):
            fx = address(by_row, (row, 0))
            k, t = _scaled(load(kernel, row), load(tangent, row), numbers)
            k, t = activated(k, t, kind, fx, 0, fy, 0, count, parameter, False, ntk)
            store(new_kernel, row, k)
            if ntk:
                store(new_tangent, row, t)
