"""Kernels of the distance between inputs: one matrix product, then one pass over it."""

import math
from typing import Any

import numpy as np
from numba import types

from widekern._types import Array
from widekern.compute.dense import squared_norms
from widekern.compute.elementary import exp_negative
from widekern.compute.jit import Float, Pointer, address, inline, loop, read, subroutine, summation, write
from widekern.compute.vectors import select

SQUARED_DISTANCE, GAUSSIAN, MATERN_1, MATERN_3, MATERN_5 = range(5)
"""Profiles. MATERN_k has smoothness k / 2."""

_FAR = 1e6  # every profile is 0 beyond this squared distance; stopping here keeps inf * 0 away


@inline
def profile(kind: int, square: Float) -> tuple[Float, Float]:
    """Return a profile at a squared distance, or at a vector of them, and its derivative by that square."""
    real = type(square)
    if kind == GAUSSIAN:
        value = exp_negative(real(0.5) * square)
        return value, real(-0.5) * value
    order = 1 if kind == MATERN_1 else 3 if kind == MATERN_3 else 5
    z = math.sqrt(min(square, real(_FAR)) * real(order))
    decay = exp_negative(z)
    if kind == MATERN_1:  # the cusp at zero distance has no derivative; 0 is the symmetric choice
        return decay, select(z > real(0), real(-0.5) * decay / z, real(0))
    if kind == MATERN_3:
        return (real(1) + z) * decay, real(-1.5) * decay
    return (real(1) + z + z * z * real(1 / 3)) * decay, real(-5 / 6) * (real(1) + z) * decay


@inline
def _sweep(kind: int, row: Pointer, n: int, slope: bool) -> None:
    if slope:
        for j in range(n):
            row[j] = profile(kind, row[j])[1]
    else:
        for j in range(n):
            row[j] = profile(kind, row[j])[0]


@summation
def squared_distance(x: Pointer, y: Pointer, inverse_scale: Pointer, n: int) -> float:
    total = 0.0
    for k in range(n):
        total += ((np.float64(x[k]) - y[k]) * inverse_scale[k]) ** 2
    return total


@subroutine
def expand(row: Pointer, own: Float, others: Pointer, n: int, threshold: Float) -> int:
    """Turn inner products into squared distances. Those lost to cancellation become -1, and are counted."""
    real = type(own)
    lost = 0
    for j in range(n):
        size = own + others[j]
        square = size - real(2) * row[j]
        cancelled = square <= threshold * size
        row[j] = real(-1) if cancelled else square
        lost += cancelled
    return lost


@loop(
    lambda real: (
        write(real, 2),
        *[read(real, 2)] * 2,
        *[read(real, 1)] * 2,
        read(types.float64, 1),
        types.intp,
        types.boolean,
        real,
    )
)
def _apply(
    out: Array, X: Array, Y: Array, a: Array, b: Array, inverse: Array, kind: int, slope: bool, threshold: Any
) -> None:
    n, d = out.shape[1], X.shape[1]
    for i in range(out.shape[0]):
        row = address(out, (i, 0))
        if expand(row, a[i], address(b, (0,)), n, threshold):
            for j in range(n):
                if row[j] < 0:
                    row[j] = squared_distance(address(X, (i, 0)), address(Y, (j, 0)), address(inverse, (0,)), d)
        if kind == GAUSSIAN:
            _sweep(GAUSSIAN, row, n, slope)
        elif kind == MATERN_1:
            _sweep(MATERN_1, row, n, slope)
        elif kind == MATERN_3:
            _sweep(MATERN_3, row, n, slope)
        elif kind == MATERN_5:
            _sweep(MATERN_5, row, n, slope)


def centred(X: Array, Y: Array, length_scale: Array) -> tuple[Array, Array]:
    """Return both sets in units of the length scale, about a common centre that keeps inner products small."""
    centre, inverse = Y.mean(axis=0), (1 / length_scale).astype(X.dtype)
    return (X - centre) * inverse, (Y - centre) * inverse


def operands(X: Array, Y: Array, length_scale: Array) -> tuple[Array, Array, Array, Array, Array, Float]:
    """Return the product's two factors, their squared row lengths, the inverse scales and `expand`'s threshold."""
    with np.errstate(over="ignore", invalid="ignore"):
        U, V = centred(X, Y, length_scale)
    a, b = squared_norms(U), squared_norms(V)
    if not a.max() + b.max() < np.finfo(X.dtype).max / 4:
        # The products would overflow: mark every pair as lost, so that each is computed directly.
        U[...] = V[...] = a[...] = b[...] = 0
    threshold = X.dtype.type(2.0**-6 if X.dtype == np.float32 else 2.0**-10)
    return U, V, a.astype(X.dtype), b.astype(X.dtype), np.ones(X.shape[1]) / length_scale, threshold


def fill(out: Array, X: Array, Y: Array, length_scale: Array, kind: int, *, slope: bool = False) -> None:
    """Write a profile, or its slope, at the squared distances |(x - y) / length_scale|^2 into `out`."""
    U, V, a, b, inverse, threshold = operands(X, Y, length_scale)
    np.matmul(U, V.T, out=out)
    _apply(out, X, Y, a, b, inverse, kind, slope, threshold)
