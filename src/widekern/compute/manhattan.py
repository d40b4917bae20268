"""The exponential of the Manhattan distance, and its derivative. Each lane of a vector holds one row of Y."""

from typing import Any

import numpy as np

from widekern._types import Array
from widekern.compute.elementary import exp_negative
from widekern.compute.jit import Pointer, address, inline, loop, read, write
from widekern.compute.vectors import Lanes, aligned, lane_count, load, select, splat, store

_ROWS_AT_ONCE = 128  # their weights for one vector of Y stay in the nearest cache


def _in_lanes(Y: Array) -> Array:
    """Return the rows as an array indexed [block, feature, lane], in which the last block is padded with zeros."""
    lanes = lane_count(Y.dtype)
    padded = np.zeros((-(-len(Y) // lanes) * lanes, Y.shape[1]), Y.dtype)
    padded[: len(Y)] = Y
    blocks = aligned((len(padded) // lanes, Y.shape[1], lanes), Y.dtype)
    blocks[...] = padded.reshape(-1, lanes, Y.shape[1]).transpose(0, 2, 1)
    return np.asarray(blocks)


@inline
def _write_decay(target: Pointer, distances: Lanes, count: int, spare: Array) -> None:
    """Write the first `count` lanes of exp(-distances)."""
    values = exp_negative(distances)
    if count == len(spare):
        store(target, 0, values)
    else:
        store(address(spare, (0,)), 0, values)
        for lane in range(count):
            target[lane] = spare[lane]


@loop(lambda real: (write(real, 2), read(real, 2), read(real, 3), read(real, 1), write(real, 1), real))
def _decays(out: Array, X: Array, blocks: Array, rates: Array, spare: Array, zero: Any) -> None:
    lanes, last = len(spare), len(X) - 1
    for start in range(0, len(X), _ROWS_AT_ONCE):
        for block in range(len(blocks)):
            theirs, column = address(blocks, (block, 0, 0)), block * lanes
            count = min(lanes, out.shape[1] - column)
            for i in range(start, min(start + _ROWS_AT_ONCE, len(X)), 2):  # two rows share each load
                twin = min(i + 1, last)
                first, second = address(X, (i, 0)), address(X, (twin, 0))
                to_first = to_second = splat(zero)
                for k in range(X.shape[1]):
                    y, rate = load(theirs, k), rates[k]
                    to_first += abs(y - first[k]) * rate
                    to_second += abs(y - second[k]) * rate
                _write_decay(address(out, (i, column)), to_first, count, spare)
                _write_decay(address(out, (twin, column)), to_second, count, spare)


@inline
def _signed(weight: Lanes, x: Any, y: Lanes, zeros: Lanes) -> Lanes:
    """Return the weights times the sign of x - y."""
    return select(y < x, weight, zeros) - select(y > x, weight, zeros)


@loop(lambda real: (write(real, 3), read(real, 2), read(real, 3), read(real, 2), write(real, 2), real))
def _pulls(out: Array, features: Array, blocks: Array, weights: Array, near: Array, zero: Any) -> None:
    lanes = near.shape[1]
    for start in range(0, len(weights), _ROWS_AT_ONCE):
        rows = min(_ROWS_AT_ONCE, len(weights) - start)
        for block in range(len(blocks)):
            count = min(lanes, weights.shape[1] - block * lanes)
            for i in range(rows):
                source, target = address(weights, (start + i, block * lanes)), address(near, (i, 0))
                if count == lanes:
                    store(target, 0, load(source, 0))
                else:
                    for lane in range(count):
                        target[lane] = source[lane]
            theirs, totals = address(blocks, (block, 0, 0)), address(out, (block, 0, 0))
            for k in range(
                0, len(features), 2
            ):  # two features share each load, and their sums do not wait for each other
                twin = min(k + 1, len(features) - 1)
                first, second = address(features, (k, start)), address(features, (twin, start))
                y_first, y_second = load(theirs, k), load(theirs, twin)
                of_first, of_second = load(totals, k), load(totals, twin)
                for i in range(rows):
                    weight = load(address(near, (0, 0)), i)
                    of_first += _signed(weight, first[i], y_first, splat(zero))
                    of_second += _signed(weight, second[i], y_second, splat(zero))
                store(totals, k, of_first)
                store(totals, twin, of_second)


def fill(out: Array, X: Array, Y: Array, rates: Array) -> None:
    """Write exp(-sum_k rates_k |x_k - y_k|) into `out`."""
    _decays(out, X, _in_lanes(Y), rates, aligned((lane_count(Y.dtype),), Y.dtype), Y.dtype.type(0))


def pulls(X: Array, Y: Array, weights: Array) -> Array:
    """Return sum_i weights_ij sign(x_ik - y_jk), indexed [j, k]."""
    blocks = _in_lanes(Y)
    out, near = aligned(blocks.shape, Y.dtype), aligned((_ROWS_AT_ONCE, blocks.shape[2]), Y.dtype)
    _pulls(out, np.ascontiguousarray(X.T), blocks, weights, near, Y.dtype.type(0))
    return np.asarray(out.transpose(0, 2, 1).reshape(-1, Y.shape[1])[: len(Y)])
