"""Duals on vectors, for the general engine: the plain shapes, and the families that need more than a shape.

Each pixel of each input has a short run of factors: INNER, OUTER, and whatever else its family needs. The
second input's factors are always vectors. The first input's are scalars, unless the inputs are `paired`
lane by lane.
"""

import math
from typing import Any

import numpy as np
from numba import types

from widekern._types import Array
from widekern.compute.duals import DERIVATIVE, RELU, STEP, STEP_CURVATURE, STEP_SLOPE, gap_of, shape
from widekern.compute.elementary import exp_negative
from widekern.compute.jit import Float, Pointer, address, inline, loop, read, subroutine, write
from widekern.compute.polynomials import exp_remainder
from widekern.compute.vectors import Lanes, lane_count, load, select, splat, store

LEAKY, GELU, SINE, SERIES, EXPONENTIAL = range(16, 21)
INNER, OUTER, EXTRA = range(3)

_PARALLEL_ROUNDINGS = 8  # Within this many roundings, r counts as +-1 for a dual that is singular there.


@inline
def first_factor(factors: Pointer, index: int, paired: bool) -> Lanes:
    """Read one of the first input's factors as a vector."""
    return load(factors, index) if paired else splat(factors[index])


@inline
def snapped_gap(r: Lanes) -> Lanes:
    """Return 1 - |r|, or 0 where that is no more than rounding error."""
    real = type(r)
    rounding = real(2.0**-23) if isinstance(real(0), np.float32) else real(2.0**-52)
    gap = real(1) - abs(r)
    return select(gap > real(_PARALLEL_ROUNDINGS) * rounding, gap, real(0))


@inline
def relu_and_slope(r: Lanes) -> tuple[Lanes, Lanes]:
    """Return the shape of the ReLU's dual and its derivative."""
    gap = snapped_gap(r)
    return shape(RELU, r, gap), shape(STEP, r, gap)


@subroutine
def shape_of_lanes(kind: int, r: Lanes, gap: Lanes) -> Lanes:
    """Evaluate `shape` by an ordinary call, which keeps the caller quick to compile."""
    return shape(kind, r, gap)


@subroutine
def dual_and_slope(
    kind: int, r: Lanes, fx: Pointer, x: int, fy: Pointer, y: int, count: int, parameter: Float, paired: bool, ntk: bool
) -> tuple[Lanes, Lanes]:
    """Return a dual and, with `ntk`, its derivative by r. Each pixel has `count` factors, from fx[x] and fy[y]."""
    real = type(r)
    outer = first_factor(fx, x + OUTER, paired) * load(fy, y + OUTER)
    if kind == EXPONENTIAL:  # exp(parameter (r - 1))
        value = outer * exp_negative(parameter * max(real(1) - r, real(0)))
        return value, value * parameter
    if kind == SERIES:  # sum_k c_k(a) c_k(b) r^k, with the Hermite coefficients from OUTER on
        value = slope = splat(real(0))
        r = select(snapped_gap(r) > real(0), r, math.copysign(real(1), r))  # or a chaotic network magnifies rounding
        for k in range(count - 1, INNER, -1):
            slope = slope * r + value
            value = value * r + first_factor(fx, x + k, paired) * load(fy, y + k)
        return value, slope
    if kind == SINE:  # exp(-(a + b) / 2) sinh(g); OUTER holds a / 2
        size = abs(r)
        rising = exp_negative(max(first_factor(fx, x + OUTER, paired) + load(fy, y + OUTER) - size, real(0)))
        twice = real(2) * size
        fall = select(twice < real(0.35), twice * exp_remainder(real(-2) * size), real(1) - exp_negative(twice))
        return math.copysign(real(0.5) * rising * fall, r), rising * (real(1) - real(0.5) * fall)
    if kind == GELU:  # OUTER holds sqrt(1 + a), and EXTRA a / sqrt(1 + a)
        gap, extra = gap_of(r), first_factor(fx, x + EXTRA, paired) * load(fy, y + EXTRA)
        step, density = shape_of_lanes(STEP, r, gap), shape_of_lanes(STEP_SLOPE, r, gap)
        value = outer * r * step + (r * r / outer + extra * gap * (real(2) - gap)) * density
        bend = (real(2) * r * density + r * r * shape_of_lanes(STEP_CURVATURE, r, gap)) / outer
        return value, outer * (step + r * density) + bend - extra * r * density
    if kind == LEAKY:  # f(z) = (1 - parameter) relu(z) + parameter z
        value, slope = relu_and_slope(r)
        bent = (real(1) - parameter) * (real(1) - parameter)
        return outer * (bent * value + parameter * r), outer * (bent * slope + parameter)
    gap = gap_of(r)
    if kind == STEP:  # EXTRA is the r that a pixel of zero variance has with itself, as its square root
        r = r + first_factor(fx, x + EXTRA, paired) * load(fy, y + EXTRA)
        gap = snapped_gap(r)
    value = outer * shape_of_lanes(kind, r, gap)
    return value, outer * shape_of_lanes(DERIVATIVE[kind], r, gap) if ntk else value


@loop(lambda real: (write(real, 3), types.intp, read(real, 3), real))
def _dual_of_equal_factors(r: Array, kind: int, factors: Array, parameter: float) -> None:
    count = factors.shape[1]
    for i in range(len(r)):
        place, own = address(r, (i, 0, 0)), address(factors, (i, 0, 0))
        value, slope = dual_and_slope(kind, load(place, 0), own, 0, own, 0, count, parameter, True, True)
        store(place, 0, value)
        store(address(r, (i, 1, 0)), 0, slope)


def equal_variance_dual(kind: int, r: Array, factors: list[Any], parameter: float) -> tuple[Array, Array]:
    """Return a dual and its derivative by r, in float64, for two inputs that have the same factors."""
    lanes = lane_count(np.dtype(np.float64))
    padded = [np.resize(np.broadcast_to(part, r.shape), (-(-r.size // lanes), lanes)) for part in (r, *factors)]
    results = np.stack([padded[0]] * 2, axis=1, dtype=np.float64)
    _dual_of_equal_factors(results, kind, np.stack(padded[1:], axis=1, dtype=np.float64), parameter)
    values, slopes = (results[:, k].ravel()[: r.size].reshape(r.shape) for k in range(2))
    return values, slopes
