"""Reverse-mode derivatives of sum_ij W_ij K_ij for dense network kernels, in float64."""

from typing import NamedTuple

import numpy as np
from numba import types

from widekern._types import Array
from widekern.compute.dense import near_threshold, tangent_step
from widekern.compute.duals import DERIVATIVE, shape_at, sweep
from widekern.compute.jit import Pointer, address, loop, read, subroutine, summation, write
from widekern.compute.stages import (
    KIND,
    OFFSET,
    OWN,
    SCALE,
    SINGULAR,
    STRIP,
    TRAINABLE,
    count_parallel,
    operand_types,
    trace_pair,
)

# Rows of the tape, for each stage: the shape and two derivatives at its r, then the NTK that enters it.
_VALUE, _SLOPE, _CURVATURE, _TANGENT = range(4)
_R, _ONES, _MARKS, _BY_R, _BY_T, _BY_SCALES = range(6)
_THRESHOLD = near_threshold(np.dtype(np.float64))
_ROUNDING = float(np.finfo(np.float64).eps) / 2


class Adjoint(NamedTuple):
    """Derivatives by the inner products, and by the scales and offsets, indexed [stage, factor, row]."""

    products: Array
    x_factors: Array
    y_factors: Array


@summation
def _spread(by_pair: Pointer, row: float, columns: Pointer, by_columns: Pointer, n: int) -> float:
    """Pass derivatives by row * columns[j] on to the columns, and return the derivative by the row."""
    by_row = 0.0
    for j in range(n):
        by_row += by_pair[j] * columns[j]
        by_columns[j] += by_pair[j] * row
    return by_row


@subroutine
def _record(
    tape: Array, work: Array, stages: Array, fx: Array, fy: Array, i: int, start: int, n: int, orders: int
) -> int:
    """Run a strip forward, keeping each stage's shapes. Returns the number of pairs near r = +-1."""
    r, ones, marks = address(work, (_R, 0)), address(work, (_ONES, 0)), address(work, (_MARKS, 0))
    near = 0
    for s in range(len(stages)):
        if stages[s, SINGULAR]:
            near = count_parallel(r, fx[s - 1, OWN, i], address(fy, (s - 1, OWN, start)), marks, n, _THRESHOLD)
        kind = stages[s, KIND]
        for order in range(orders):
            sweep(kind, r, address(tape, (s, order, 0)), n, 1.0, ones, 0.0, ones)
            kind = DERIVATIVE[kind]
        p, q = fx[s, SCALE, i], address(fy, (s, SCALE, start))
        u, v = fx[s, OFFSET, i], address(fy, (s, OFFSET, start))
        value = address(tape, (s, _VALUE, 0))
        for j in range(n):
            r[j] = p * q[j] * value[j] + u * v[j]
    return near


@subroutine
def _record_tangents(tape: Array, stages: Array, fx: Array, fy: Array, i: int, start: int, n: int) -> None:
    """Add to the tape the NTK that enters each stage."""
    for s in range(len(stages) - 1):
        p, q = fx[s, SCALE, i], address(fy, (s, SCALE, start))
        u, v = fx[s, OFFSET, i], address(fy, (s, OFFSET, start))
        value, slope = address(tape, (s, _VALUE, 0)), address(tape, (s, _SLOPE, 0))
        t, after = address(tape, (s, _TANGENT, 0)), address(tape, (s + 1, _TANGENT, 0))
        trainable = float(stages[s, TRAINABLE])
        for j in range(n):
            after[j] = tangent_step(t[j], p * q[j] * slope[j], p * q[j] * value[j] + u * v[j], trainable)


@subroutine
def _unwind(
    tape: Array,
    work: Array,
    stages: Array,
    fx: Array,
    fy: Array,
    dx: Array,
    dy: Array,
    i: int,
    start: int,
    n: int,
) -> None:
    """Carry the derivatives by r and t from the last stage to the first."""
    by_r, by_t, by_scales = (
        address(work, (_BY_R, 0)),
        address(work, (_BY_T, 0)),
        address(work, (_BY_SCALES, 0)),
    )
    for s in range(len(stages) - 1, -1, -1):
        p, q = fx[s, SCALE, i], address(fy, (s, SCALE, start))
        u, v = fx[s, OFFSET, i], address(fy, (s, OFFSET, start))
        value, slope = address(tape, (s, _VALUE, 0)), address(tape, (s, _SLOPE, 0))
        curvature, t = address(tape, (s, _CURVATURE, 0)), address(tape, (s, _TANGENT, 0))
        if stages[s, TRAINABLE]:
            for j in range(n):
                by_r[j] += by_t[j]
        for j in range(n):
            by_scales[j] = by_r[j] * value[j] + by_t[j] * slope[j] * t[j]
        dx[s, SCALE, i] += _spread(by_scales, p, q, address(dy, (s, SCALE, start)), n)
        dx[s, OFFSET, i] += _spread(by_r, u, v, address(dy, (s, OFFSET, start)), n)
        for j in range(n):
            by_r[j] = p * q[j] * (by_r[j] * slope[j] + by_t[j] * curvature[j] * t[j])
        for j in range(n):
            by_t[j] *= p * q[j] * slope[j]


@loop(
    lambda real: (
        write(real, 2),
        read(real, 2),
        *operand_types(real),
        *[write(real, 3)] * 3,
        *[write(real, 2)] * 2,
        types.boolean,
    )
)
def _differentiate(
    products: Array,
    weights: Array,
    stages: Array,
    X: Array,
    Y: Array,
    fx: Array,
    fy: Array,
    dx: Array,
    dy: Array,
    tape: Array,
    work: Array,
    path: Array,
    ntk: bool,
) -> None:
    """Replace the inner products with the derivatives by them, and add those by the factors to dx and dy."""
    r, marks = address(work, (_R, 0)), address(work, (_MARKS, 0))
    by_r, by_t = address(work, (_BY_R, 0)), address(work, (_BY_T, 0))
    seeded, unseeded = (by_t, by_r) if ntk else (by_r, by_t)
    orders = 3 if ntk else 2
    for i in range(products.shape[0]):
        for start in range(0, products.shape[1], STRIP):
            n = min(STRIP, products.shape[1] - start)
            strip, weight = address(products, (i, start)), address(weights, (i, start))
            for j in range(n):
                r[j], marks[j] = strip[j], 0.0
            for j in range(n):
                seeded[j], unseeded[j] = weight[j], 0.0
            near = _record(tape, work, stages, fx, fy, i, start, n, orders)
            for j in range(n if near else 0):
                if marks[j] > 0:
                    trace_pair(path, stages, X, Y, fx, fy, i, start + j, _ROUNDING)
                    for s in range(len(stages)):
                        kind = stages[s, KIND]
                        for order in range(orders):
                            tape[s, order, j] = shape_at(kind, path[s, 0], path[s, 1])
                            kind = DERIVATIVE[kind]
            if ntk:
                _record_tangents(tape, stages, fx, fy, i, start, n)
            _unwind(tape, work, stages, fx, fy, dx, dy, i, start, n)
            for j in range(n):
                strip[j] = by_r[j]


def adjoint(weights: Array, stages: Array, X: Array, Y: Array, fx: Array, fy: Array, *, ntk: bool) -> Adjoint:
    """Differentiate sum(weights * K), for the kernel that `widekern.compute.dense.fill` computes."""
    depth = len(stages)
    products, dx, dy = X @ Y.T, np.zeros((depth, 2, len(X))), np.zeros((depth, 2, len(Y)))
    tape, work, path = np.zeros((depth, 4, STRIP)), np.ones((6, STRIP)), np.empty((depth, 2))
    _differentiate(products, weights, stages, X, Y, fx, fy, dx, dy, tape, work, path, ntk)
    return Adjoint(products, dx, dy)
