"""Dense network kernels: one matrix product, then all layers in one pass over it."""

from typing import Any

import numpy as np
from numba import types

from widekern._types import Array
from widekern.compute.duals import DERIVATIVE, shape_at, sweep
from widekern.compute.jit import Pointer, address, inline, loop, read, subroutine, summation, write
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


def near_threshold(dtype: np.dtype[Any]) -> float:
    """Return the correlation above which a singular stage would lose more than about a digit of this precision."""
    return 1 - (2.0**-10 if dtype == np.float32 else 2.0**-16)


@summation
def _sum_of_squares(x: Pointer, n: int) -> float:
    total = 0.0
    for k in range(n):
        total += np.float64(x[k]) ** 2
    return total


@loop(lambda real: (read(real, 2), write(types.float64, 1)))
def _squared_norms(X: Array, out: Array) -> None:
    for i in range(len(X)):
        out[i] = _sum_of_squares(address(X, (i, 0)), X.shape[1])


def squared_norms(X: Array) -> Array:
    """Return |x|^2 for each row, in float64."""
    out = np.empty(len(X))
    _squared_norms(X, out)
    return out


@inline
def tangent_step(t: Any, slope: Any, r: Any, trainable: Any) -> Any:
    """Return the NTK after a stage, from the NTK before it and the stage's slope and result."""
    return trainable * r + slope * t


@subroutine
def careful_value(path: Array, stages: Array, fx: Array, fy: Array, i: int, j: int, ntk: bool) -> tuple[float, float]:
    """Return the NNGP and NTK of a nearly parallel pair, from the path that `trace_pair` found for it."""
    r = t = 0.0
    for s in range(len(stages)):
        kind, scale = stages[s, KIND], fx[s, SCALE, i] * fy[s, SCALE, j]
        r = scale * shape_at(kind, path[s, 0], path[s, 1]) + fx[s, OFFSET, i] * fy[s, OFFSET, j]
        if ntk:
            slope = scale * shape_at(DERIVATIVE[kind], path[s, 0], path[s, 1])
            t = tangent_step(t, slope, r, stages[s, TRAINABLE])
    return r, t


@loop(
    lambda real: (
        *[write(real, 2)] * 2,
        *operand_types(real),
        read(real, 3),
        write(real, 2),
        write(types.float64, 2),
        types.boolean,
        real,
        types.float64,
    )
)
def _activate(
    out: Array,
    nngp: Array,
    stages: Array,
    X: Array,
    Y: Array,
    fx: Array,
    fy: Array,
    columns: Array,
    work: Array,
    path: Array,
    ntk: bool,
    threshold: Any,
    rounding: float,
) -> None:
    """Take a tile of inner products through all stages in place, one strip at a time."""
    real = type(threshold)
    t, slope, marks = address(work, (2, 0)), address(work, (3, 0)), address(work, (4, 0))
    needs_marks = ntk
    for s in range(len(stages)):
        needs_marks |= stages[s, SINGULAR] != 0
    for i in range(out.shape[0]):
        for start in range(0, out.shape[1], STRIP):
            n = min(STRIP, out.shape[1] - start)
            r = result = address(out, (i, start))
            if needs_marks:
                for j in range(n):
                    t[j] = marks[j] = 0
            near = 0
            for s in range(len(stages)):
                kind, after = stages[s, KIND], address(work, (s % 2, 0))
                p, q = real(fx[s, SCALE, i]), address(columns, (s, SCALE, start))
                u, v = real(fx[s, OFFSET, i]), address(columns, (s, OFFSET, start))
                if stages[s, SINGULAR]:
                    near = count_parallel(
                        r, real(fx[s - 1, OWN, i]), address(columns, (s - 1, OWN, start)), marks, n, threshold
                    )
                sweep(kind, r, after, n, p, q, u, v)
                if ntk:
                    sweep(DERIVATIVE[kind], r, slope, n, p, q, real(0), v)
                    trainable = real(stages[s, TRAINABLE])
                    for j in range(n):
                        t[j] = tangent_step(t[j], slope[j], after[j], trainable)
                r = after
            for j in range(n if near else 0):
                if marks[j] > 0:
                    trace_pair(path, stages, X, Y, fx, fy, i, start + j, rounding)
                    r[j], t[j] = careful_value(path, stages, fx, fy, i, start + j, ntk)
            source = t if ntk else r
            for j in range(n):
                result[j] = source[j]
            for j in range(n if len(nngp) else 0):
                nngp[i, start + j] = r[j]


def fill(
    out: Array, stages: Array, X: Array, Y: Array, fx: Array, fy: Array, *, ntk: bool, nngp: Array | None = None
) -> None:
    """Write the kernel between the rows of X and Y, whose factors are fx and fy, into `out`.

    If that is the NTK, the NNGP can go into `nngp` at no further cost.
    """
    rounding = rounding_of(X.dtype)
    targets = results = out, out[:0] if nngp is None else nngp
    if working_precision(out.dtype, fx, fy) != out.dtype:
        X, Y, results = X.astype(np.float64), Y.astype(np.float64), (np.empty(out.shape), np.empty(targets[1].shape))
    np.matmul(X, Y.T, out=results[0])
    columns = fy.astype(X.dtype)
    work, path = np.empty((5, STRIP), X.dtype), np.empty((len(stages), 2))
    _activate(*results, stages, X, Y, fx, fy, columns, work, path, ntk, near_threshold(X.dtype), rounding)
    if results is not targets:
        targets[0][...], targets[1][...] = results


def rounding_of(dtype: np.dtype[Any]) -> float:
    """Return the largest relative error of one rounding in this precision."""
    return float(np.finfo(dtype).eps) / 2


def working_precision(dtype: np.dtype[Any], fx: Array, fy: Array) -> np.dtype[Any]:
    """Return `dtype`, or float64 if the inputs are too large or too small for float32."""
    return dtype if dtype == np.float32 and _suits_float32(fx) and _suits_float32(fy) else np.dtype(np.float64)


def _suits_float32(factors: Array) -> bool:
    """Tell whether the inner products, and the factors that undo their size, are well inside float32's range."""
    scales, own = factors[0, SCALE], factors[0, OWN]
    return bool(np.all((scales == 0) | ((scales > 1e-15) & (scales < 1e15) & (own < 1e3))))
