"""The reverse-mode step of an activation on vectors: the transpose of `widekern.compute.spatial.activated`.

With r = p q k, where p and q are the two pixels' INNER factors, an activation turns the NNGP k and the NTK t into
V(r) and t p q V'(r). The functions here take the derivatives by those results, and return those by k and t. They add
the derivatives by each pixel's factors to tables that are laid out like the factors themselves.
"""

import math
from typing import Any, NamedTuple

from widekern.compute.duals import DERIVATIVE, RELU, STEP, STEP_CURVATURE, STEP_SLOPE, gap_of, shape
from widekern.compute.jit import Float, Pointer, inline, subroutine
from widekern.compute.lane_duals import (
    EXPONENTIAL,
    EXTRA,
    GELU,
    INNER,
    LEAKY,
    OUTER,
    SERIES,
    SINE,
    dual_and_slope,
    first_factor,
    relu_and_slope,
    shape_of_lanes,
    snapped_gap,
)
from widekern.compute.vectors import Lanes, lane_sum, load, select, splat, store


class Sides(NamedTuple):
    """Numbers that belong to the two inputs, such as pixels or factors, and the totals of the derivatives by them.

    The second input's are vectors. The first input's are scalars, unless the inputs are `paired` lane by lane.
    """

    x: Pointer
    y: Pointer
    by_x: Pointer
    by_y: Pointer
    paired: bool
    wants_x: bool
    wants_y: bool


@inline
def add_to_vector(pointer: Pointer, index: int, vector: Lanes) -> None:
    """Add to the index-th vector from `pointer`."""
    store(pointer, index, load(pointer, index) + vector)


@inline
def _add_to_sides(sides: Any, i: int, j: int, by_x: Lanes, by_y: Lanes) -> None:
    if sides.paired:
        add_to_vector(sides.by_x, i, by_x)
    elif sides.wants_x:
        sides.by_x[i] += lane_sum(by_x)
    if sides.wants_y:
        add_to_vector(sides.by_y, j, by_y)


@inline
def product_of(sides: Any, i: int, j: int) -> Lanes:
    """Return x[i] y[j]."""
    return first_factor(sides.x, i, sides.paired) * load(sides.y, j)


@inline
def pull_product(sides: Any, i: int, j: int, by_product: Lanes) -> None:
    """Pass the derivative by x[i] y[j] on to its two factors."""
    _add_to_sides(sides, i, j, by_product * load(sides.y, j), by_product * first_factor(sides.x, i, sides.paired))


@subroutine
def _pull_product(sides: Any, i: int, j: int, by_product: Lanes) -> None:
    pull_product(sides, i, j, by_product)


@inline
def pull_relu(
    k: Lanes, t: Lanes, by_k: Lanes, by_t: Lanes, factors: Any, i: int, j: int, ntk: bool
) -> tuple[Lanes, Lanes]:
    """Reverse a ReLU between the pixels whose factors start at i and j. Most time is spent here."""
    inner, outer = product_of(factors, i + INNER, j + INNER), product_of(factors, i + OUTER, j + OUTER)
    r = k * inner
    value, slope = relu_and_slope(r)
    by_r, by_outer = by_k * outer * slope, by_k * value
    by_inner = by_r * k
    if ntk:
        by_slope = by_t * t
        bend = by_slope * inner * outer * shape(STEP_SLOPE, r, snapped_gap(r))
        by_r += bend
        by_inner += bend * k + by_slope * outer * slope
        by_outer += by_slope * inner * slope
    pull_product(factors, i + INNER, j + INNER, by_inner)
    pull_product(factors, i + OUTER, j + OUTER, by_outer)
    return by_r * inner, by_t * inner * outer * slope


@inline
def _pull_series(r: Lanes, by_value: Lanes, by_slope: Lanes, factors: Any, i: int, j: int, count: int) -> Lanes:
    """Pass derivatives on to the coefficients of a series, and return its curvature."""
    real = type(r)
    r = select(snapped_gap(r) > real(0), r, math.copysign(real(1), r))
    power, slope, curvature, total = splat(real(1)), splat(real(0)), splat(real(0)), splat(real(0))
    for k in range(OUTER, count):
        _pull_product(factors, i + k, j + k, by_value * power + by_slope * slope)
        total += product_of(factors, i + k, j + k) * curvature
        power, slope, curvature = power * r, slope * r + power, curvature * r + real(2) * slope
    return total


@inline
def _pull_gelu(r: Lanes, by_value: Lanes, by_slope: Lanes, factors: Any, i: int, j: int) -> Lanes:
    """Pass derivatives on to the factors of the GELU's dual, and return its curvature."""
    real = type(r)
    outer, extra, gap = product_of(factors, i + OUTER, j + OUTER), product_of(factors, i + EXTRA, j + EXTRA), gap_of(r)
    step, density = shape_of_lanes(STEP, r, gap), shape_of_lanes(STEP_SLOPE, r, gap)
    tilt, squared_sine = r * shape_of_lanes(STEP_CURVATURE, r, gap), gap * (real(2) - gap)
    through_inverse = r * (by_value * r * density + by_slope * (real(2) * density + tilt)) / (outer * outer)
    _pull_product(
        factors, i + OUTER, j + OUTER, by_value * r * step + by_slope * (step + r * density) - through_inverse
    )
    _pull_product(factors, i + EXTRA, j + EXTRA, (by_value * squared_sine - by_slope * r) * density)
    bend = select(gap > real(0), tilt * (real(1) + real(2) * r * r) / squared_sine, real(0))
    steep = real(2) * density + tilt
    return outer * steep + (steep + real(3) * tilt + bend) / outer - extra * (density + tilt)


@subroutine
def pull_activation(
    k: Lanes, t: Lanes, by_k: Lanes, by_t: Lanes, kind: int, factors: Any, i: int, j: int, count: int, parameter: Float
) -> tuple[Lanes, Lanes, Lanes]:
    """Reverse any activation. The third result is the derivative by its parameter. With no NTK, by_t is zero."""
    real = type(k)
    inner, outer = product_of(factors, i + INNER, j + INNER), product_of(factors, i + OUTER, j + OUTER)
    r, by_slope, by_parameter = k * inner, by_t * t * inner, splat(real(0))
    value, slope = dual_and_slope(kind, r, factors.x, i, factors.y, j, count, parameter, factors.paired, True)
    both = by_k * value + by_slope * slope
    if kind == SERIES:
        curvature = _pull_series(r, by_k, by_slope, factors, i, j, count)
    elif kind == GELU:
        curvature = _pull_gelu(r, by_k, by_slope, factors, i, j)
    elif kind == SINE:
        curvature = value
        _add_to_sides(factors, i + OUTER, j + OUTER, real(-1) * both, real(-1) * both)
    else:  # The dual is OUTER times a function of r. Only a pixel that is blank and fixed has an OUTER of 0.
        _pull_product(factors, i + OUTER, j + OUTER, select(outer > real(0), both / outer, real(0)))
        if kind == EXPONENTIAL:
            curvature, by_parameter = slope * parameter, both * (r - real(1)) + by_slope * value
        elif kind == STEP:  # It has no NTK.
            curvature = splat(real(0))
            _pull_product(factors, i + EXTRA, j + EXTRA, by_k * slope)
        else:
            bent = real(1) - parameter if kind == LEAKY else real(1)
            second = DERIVATIVE[DERIVATIVE[RELU if kind == LEAKY else kind]]
            curvature = bent * bent * outer * shape_of_lanes(second, r, snapped_gap(r))
    by_r = by_k * slope + by_slope * curvature
    _pull_product(factors, i + INNER, j + INNER, by_r * k + by_t * t * slope)
    return by_r * inner, by_t * inner * slope, by_parameter
