"""Finite differences that choose their own steps.

No step can be derived from the point alone: a time stamp near 1e9 may need a step of 1e-5, and so may an input of
1e-17. So each step is lengthened while the function hardly responds, and shortened while the function bends within it.
"""

import math
from collections.abc import Callable

import numpy as np

from widekern._errors import InputError
from widekern._types import Array

_FIRST_STEP, _LONGEST_STEP = 1e-5, 1e-4  # as shares of the point's size
_LEAST_CHANGE, _BEST_CHANGE, _MOST_CHANGE = 1e-6, 1e-5, 1e-4  # as shares of the function's size
_LARGEST_FACTOR = 1e4  # by which a step changes from one attempt to the next
_ATTEMPTS = 7


def _adaptive_slopes(
    function: Callable[[Array, Array], Array],
    points: Array,
    values: Array,
    scale: float,
    bounds: tuple[float, float] = (-math.inf, math.inf),
) -> tuple[Array, Array]:
    """Differentiate several vector-valued functions, each of one number. Return the slopes and the steps taken.

    `function(chosen, moved)` evaluates the functions whose positions are `chosen` at the numbers `moved`, and returns
    a row for each. `values` holds those rows at `points`. No step is longer than a small share of `scale`, and next to
    one of the `bounds` the differences are one-sided.
    """
    longest = _LONGEST_STEP * min(scale, bounds[1] - bounds[0])
    shortest = 4 * np.spacing(np.abs(points))
    steps = np.clip(_FIRST_STEP * np.where(points != 0, np.abs(points), scale), shortest, longest)
    result, taken = np.empty(values.shape), steps.copy()
    chosen = np.arange(len(points))
    for attempt in range(_ATTEMPTS):
        try:
            result[chosen], factors = _attempt(function, chosen, points[chosen], values[chosen], steps[chosen], bounds)
        except InputError:
            if attempt == 0:
                raise
            break  # a longer step has left the function's domain, so the shorter one stands
        taken[chosen] = steps[chosen]
        better = np.clip(steps[chosen] * factors, shortest[chosen], longest)
        moved = better != steps[chosen]
        steps[chosen] = better
        chosen = chosen[moved]
        if not len(chosen):
            break
    return result, taken


def _attempt(
    function: Callable[[Array, Array], Array],
    chosen: Array,
    points: Array,
    values: Array,
    steps: Array,
    bounds: tuple[float, float],
) -> tuple[Array, Array]:
    """Return the slopes of parabolas through three points, and the factors by which the steps should change."""
    first = np.where(points - steps < bounds[0], points + 2 * steps, points - steps)
    second = np.where(points + steps > bounds[1], points - 2 * steps, points + steps)
    first_step, second_step = (first - points)[:, None], (second - points)[:, None]
    first_slope = (function(chosen, first) - values) / first_step
    second_slope = (function(chosen, second) - values) / second_step
    steepest = np.maximum(_largest(first_slope), _largest(second_slope))
    bend = second_slope - first_slope

    change, size = steepest * steps, _largest(values)
    too_short = change <= _LEAST_CHANGE * size
    too_long = (change > _MOST_CHANGE * size) & (_largest(bend) > _MOST_CHANGE * steepest)
    factors = np.divide(_BEST_CHANGE * size, change, out=np.full(len(size), _LARGEST_FACTOR), where=change > 0)
    factors = np.where(too_short | too_long, np.clip(factors, 1 / _LARGEST_FACTOR, _LARGEST_FACTOR), 1.0)
    return first_slope - bend * (first_step / (second_step - first_step)), factors


def _largest(rows: Array) -> Array:
    return np.maximum(rows.max(axis=1), -rows.min(axis=1))


def derivative(
    function: Callable[[float], float],
    sample: Callable[[float], Array],
    point: float,
    scale: float,
    bounds: tuple[float, float],
) -> float:
    """Differentiate a costly sum by one number, with the step that suits a cheap `sample` of its terms."""
    terms = sample(point).reshape(1, -1)
    _, (step,) = _adaptive_slopes(
        lambda chosen, moved: sample(moved[0]).reshape(1, -1), np.array([point]), terms, scale, bounds
    )
    below, above = point - step, point + step
    if bounds[0] <= below and above <= bounds[1]:
        return float((function(above) - function(below)) / (above - below))
    step = step if below < bounds[0] else -step
    return float((4 * function(point + step) - function(point + 2 * step) - 3 * function(point)) / (2 * step))


def row_differences(function: Callable[[Array], Array], X: Array, weights: Array) -> Array:
    """Differentiate sum(weights * function(X)) by every entry of X. Row i of the function depends on X[i] alone."""
    values, result = function(X), np.empty_like(X)
    scale = max(float(np.abs(X).max()), 1.0)
    for feature in np.ndindex(X.shape[1:]):
        column = (slice(None), *feature)

        def with_feature(chosen: Array, moved: Array, column: tuple[slice | int, ...] = column) -> Array:
            rows = X[chosen]
            rows[column] = moved
            return function(rows)

        slopes, _ = _adaptive_slopes(with_feature, X[column], values, scale)
        result[column] = np.einsum("ij,ij->i", weights, slopes)
    return result
