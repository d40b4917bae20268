"""The duals of the activations, as functions of one number.

The dual of an activation f is E[f(z1) f(z2)] for centred Gaussians with variances a, b and covariance g.
For the activations here it factorises as

    outer(a) outer(b) shape(r),    r = inner(a) inner(b) g.

`widekern.layers` supplies the factors, which cost one evaluation per row. The shapes cost one per pair, and
are below. They are scaled so that each one's derivative is another, which gives tangent kernels and
gradients with no further formulas.
"""

import math

import numpy as np
from numba import types

from widekern._types import Array
from widekern.compute.elementary import arcsin
from widekern.compute.jit import Float, Pointer, inline, loop, read, subroutine, write
from widekern.compute.polynomials import relu_remainder, step_remainder
from widekern.compute.vectors import select

ZERO, ONE, IDENTITY, STEP_CURVATURE, STEP_SLOPE, STEP, RELU, RELU_SQUARED, ARCSIN = range(9)
DERIVATIVE = (ZERO, ZERO, ONE, -1, STEP_CURVATURE, STEP_SLOPE, STEP, RELU, STEP_SLOPE)
"""The shape that is each shape's derivative. Nothing needs a third derivative."""

_INVERSE_TAU = 1 / math.tau


@inline
def _step(r: Float, gap: Float) -> Float:
    real = type(r)
    below = math.sqrt(gap) * step_remainder(gap)
    return select(r > real(0), real(0.5) - below, below)


@inline
def shape(kind: int, r: Float, gap: Float) -> Float:
    """Evaluate one shape at r. The caller supplies gap = 1 - |r|, which it may know more accurately than r."""
    real = type(r)
    if kind == RELU:  # (sin t + (pi - t) r) / (2 pi), with t = arccos r
        return real(0.5) * max(r, real(0)) + gap * math.sqrt(gap) * relu_remainder(gap)
    if kind == STEP:  # (pi - t) / (2 pi)
        return _step(r, gap)
    if kind == ARCSIN:  # arcsin(r) / (2 pi)
        return real(_INVERSE_TAU) * arcsin(r, gap)
    if kind == IDENTITY:
        return r
    if kind <= ONE:
        return real(0) * gap + real(kind)
    sine = math.sqrt(gap * (real(2) - gap))
    if kind == RELU_SQUARED:  # (3 r sin t + (pi - t)(1 + 2 r^2)) / (8 pi)
        return real(0.75 * _INVERSE_TAU) * r * sine + (real(0.25) + real(0.5) * r * r) * _step(r, gap)
    # The step's derivatives are infinite at r = +-1. There r is at an extreme, so it does not move to
    # first order, and 0 is the value that makes the chain rule come out right.
    slope = real(_INVERSE_TAU) / sine
    value = slope if kind == STEP_SLOPE else slope * r / (sine * sine)
    return select(gap > real(0), value, real(0))


@subroutine
def shape_at(kind: int, r: float, gap: float) -> float:
    """Evaluate `shape` by an ordinary call, for code that handles one pair at a time."""
    return shape(kind, r, gap)


@inline
def gap_of(r: Float) -> Float:
    """Return 1 - |r|, or 0 if rounding has taken r beyond 1."""
    real = type(r)
    return max(real(1) - abs(r), real(0))


@inline
def _sweep(kind: int, r: Pointer, out: Pointer, n: int, p: Float, q: Pointer, u: Float, v: Pointer) -> None:
    for j in range(n):
        out[j] = p * q[j] * shape(kind, r[j], gap_of(r[j])) + u * v[j]


@subroutine
def sweep(kind: int, r: Pointer, out: Pointer, n: int, p: Float, q: Pointer, u: Float, v: Pointer) -> None:
    """Set out[j] = p q[j] shape(r[j]) + u v[j]. Each branch compiles to a vector loop of its own."""
    if kind == RELU:
        _sweep(RELU, r, out, n, p, q, u, v)
    elif kind == IDENTITY:
        _sweep(IDENTITY, r, out, n, p, q, u, v)
    elif kind == STEP:
        _sweep(STEP, r, out, n, p, q, u, v)
    elif kind == ARCSIN:
        _sweep(ARCSIN, r, out, n, p, q, u, v)
    elif kind == RELU_SQUARED:
        _sweep(RELU_SQUARED, r, out, n, p, q, u, v)
    elif kind == STEP_SLOPE:
        _sweep(STEP_SLOPE, r, out, n, p, q, u, v)
    elif kind == STEP_CURVATURE:
        _sweep(STEP_CURVATURE, r, out, n, p, q, u, v)
    elif kind == ONE:
        _sweep(ONE, r, out, n, p, q, u, v)
    else:
        _sweep(ZERO, r, out, n, p, q, u, v)


@loop(lambda real: (write(real, 1), types.intp, read(real, 1)))
def _evaluate(out: Array, kind: int, r: Array) -> None:
    for j in range(len(r)):
        out[j] = shape_at(kind, r[j], gap_of(r[j]))


def evaluate(kind: int, r: Array) -> Array:
    """Evaluate one shape at each entry of r, in float64."""
    out = np.empty(np.shape(r))
    _evaluate(out.reshape(-1), kind, np.ravel(r).astype(np.float64))
    return out
