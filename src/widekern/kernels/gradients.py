"""Gradients of kernels. They are contractions, the derivatives of sum_ij W_ij k(x_i, y_j), and never arrays of dK."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import singledispatch
from typing import TYPE_CHECKING, Any

import numpy as np

from widekern._checks import finite_array
from widekern._types import Array
from widekern.compute import tape
from widekern.gram import threads, tiles
from widekern.gram.sources import footprint_of
from widekern.kernels.differences import derivative, row_differences
from widekern.kernels.evaluation import kernel_tile
from widekern.kernels.nesting import within
from widekern.kernels.parameters import POSITIVE, hyperparameter_ranges, hyperparameter_values, with_hyperparameters

if TYPE_CHECKING:
    from widekern.kernels.base import Kernel

_SAMPLED_ROWS = 12  # of a tile, on which the step of a finite difference is chosen


@dataclass
class Gradient:
    """The derivatives of sum_ij weights_ij k(x_i, y_j) that a kernel has formulas for.

    Parameters
    ----------
    parameters : dict, default={}
        The derivative by each hyperparameter, under its nested name and in its shape.
    x, y : ndarray or None, default=None
        The derivatives by the entries of X and of Y, in their shapes.
    """

    parameters: dict[str, Any] = field(default_factory=dict)
    x: Any = None
    y: Any = None

    def add(self, parameters: Mapping[str, Any], factor: float = 1.0) -> None:
        """Add more terms to the derivatives by hyperparameters, in place.

        Parameters
        ----------
        parameters : dict
            The terms, by name.
        factor : float, default=1.0
            A number by which each term is multiplied first.
        """
        for name, value in parameters.items():
            self.parameters[name] = self.parameters.get(name, 0.0) + factor * value


@dataclass(frozen=True)
class Wanted:
    """The derivatives that are needed: those by the named hyperparameters (None is all), and perhaps by the inputs."""

    names: frozenset[str] | None = None
    inputs: bool = False
    y_is_fixed: bool = False
    """Whether the derivative by Y will go unused, so that a kernel may return zeros for it."""
    single_precision: bool = False
    """Whether the examples came in float32, so that a kernel may work in it."""

    def __contains__(self, name: str) -> bool:
        return self.names is None or name in self.names

    def within(self, prefix: str) -> Wanted:
        """Return what is needed of the subkernel whose names have this prefix."""
        if self.names is None:
            return self
        return replace(self, names=frozenset(within(prefix, dict.fromkeys(self.names))))


def like(value: Any, by_feature: Array) -> Any:
    """Turn the derivatives by each feature's copy of a parameter into one that has the parameter's own shape."""
    return by_feature.reshape(np.shape(value)) if np.size(value) > 1 else np.full(np.shape(value), by_feature.sum())[()]


def tile_gradient(kernel: Kernel, X: Array, Y: Array, weights: Array, wanted: Wanted) -> Gradient:
    """Differentiate sum(weights * tile) by the kernel's own formulas, and by finite differences where it has none."""
    gradient = kernel.weighted_gradient(X, Y, weights, wanted)
    if kernel._warns_of_differences:
        missing = [*_missing(gradient, kernel, wanted), *["the inputs"] * (wanted.inputs and gradient.x is None)]
        if missing:
            warn_of_differences(kernel, f"it has no formula for the derivative by {missing[0]}")
    return completed(gradient, kernel, X, Y, weights, wanted)


def warn_of_differences(kernel: Kernel, reason: str) -> None:
    """Say that a built-in kernel is about to be differentiated numerically."""
    warnings.warn(
        f"this {type(kernel).__name__} is differentiated by finite differences, which are slower and less accurate "
        f"than formulas, because {reason}",
        RuntimeWarning,
        stacklevel=2,
    )


def through_function(kernel: Kernel, function: Callable[[Array], Any], X: Array, by_result: Array) -> Array:
    """Turn the derivatives by the results of a user's function of each row, indexed [row, result], into those by X.

    A single result for each row stands for all of that row's.
    """
    rows = tape.variable(X)
    try:
        terms = np.reshape(function(rows), (len(X), -1)) * by_result
    except Exception as error:  # It has worked on ordinary arrays, and may reject a traced one in any way.
        warn_of_differences(kernel, f"its function cannot be traced: {error}")
    else:
        return np.asarray(tape.pull_back([(terms, 1.0)], [rows])[0])

    def results(moved: Array) -> Array:
        with np.errstate(all="ignore"):
            values = finite_array("the result of the kernel's function", function(moved.copy()))
        return np.broadcast_to(values.reshape(len(moved), -1), (len(moved), by_result.shape[1]))

    return row_differences(results, X, by_result)


def _missing(gradient: Gradient, kernel: Kernel, wanted: Wanted) -> dict[str, Any]:
    """Return the values of the hyperparameters whose derivatives are wanted, but are not in a gradient."""
    values = hyperparameter_values(kernel)
    return {name: value for name, value in values.items() if name in wanted and name not in gradient.parameters}


def completed(gradient: Gradient, kernel: Kernel, X: Array, Y: Array, weights: Array, wanted: Wanted) -> Gradient:
    """Fill in, by finite differences, whatever is wanted but missing from a gradient of sum(weights * tile)."""
    if missing := _missing(gradient, kernel, wanted):
        gradient.parameters.update(_parameter_differences(kernel, missing, X, Y, weights))
    if wanted.inputs and gradient.x is None:
        gradient.x = row_differences(lambda rows: kernel_tile(kernel, rows, Y), X, weights)
    if wanted.inputs and gradient.y is None and wanted.y_is_fixed:
        gradient.y = np.zeros_like(Y)
    if wanted.inputs and gradient.y is None:
        gradient.y = row_differences(lambda columns: kernel_tile(kernel, X, columns).T, Y, weights.T)
    return gradient


def _parameter_differences(
    kernel: Kernel, values: Mapping[str, Any], X: Array, Y: Array, weights: Array
) -> dict[str, Any]:
    """Differentiate sum(weights * tile) numerically by these hyperparameters. An infinite one gets the slope 0."""
    ranges = hyperparameter_ranges(kernel)
    few_rows, few_columns = (rows[:: -(-len(rows) // _SAMPLED_ROWS)] for rows in (X, Y))

    def by_entry(name: str, index: int) -> float:
        point = float(np.ravel(values[name])[index])
        if not np.isfinite(point):
            return 0.0

        def moved(entry: float) -> Kernel:
            entries = np.array(values[name], float)
            entries.flat[index] = entry
            return with_hyperparameters(kernel, {name: entries})

        return derivative(
            function=lambda entry: float(np.vdot(weights, kernel_tile(moved(entry), X, Y))),
            sample=lambda entry: kernel_tile(moved(entry), few_rows, few_columns),
            point=point,
            scale=point if ranges[name] == POSITIVE and point > 0 else max(abs(point), 1.0),
            bounds=ranges[name],
        )

    return {
        name: np.reshape([by_entry(name, index) for index in range(np.size(value))], np.shape(value))[()]
        for name, value in values.items()
    }


@singledispatch
def gradient_footprint_of(kernel: Kernel, X: Array) -> tiles.Footprint:
    """Return the memory that one thread needs to differentiate a tile. Networks need more than for its values."""
    footprint, parts = footprint_of(kernel, X), kernel.named_subkernels()
    for name, rows in kernel.subkernel_inputs(X[:1]).items():
        footprint = footprint.either(gradient_footprint_of(parts[name], rows))
    return footprint


def contracted_gradient(
    kernel: Kernel,
    X: Array,
    Y: Array,
    weights: Callable[[tiles.Tile], Array],
    work: list[tiles.Tile],
    *,
    names: Collection[str] | None = None,
    inputs: bool = False,
    single_precision: bool = False,
) -> Gradient:
    """Differentiate the sum of weights times the kernel over the tiles in `work`, on all threads.

    If `names` are given, the result holds the derivatives by those hyperparameters alone. With `inputs`, it also holds
    those by X.
    """
    chosen = None if names is None else frozenset(names)
    wanted = Wanted(chosen, inputs, y_is_fixed=True, single_precision=single_precision)
    finite = {name: value for name, value in hyperparameter_values(kernel).items() if np.all(np.isfinite(value))}
    total = Gradient({name: 0.0 * value for name, value in finite.items() if name in wanted})
    total.x = np.zeros_like(X) if inputs else None

    def compute(tile: tiles.Tile) -> Gradient:
        return tile_gradient(kernel, X[tile[0]], Y[tile[1]], np.ascontiguousarray(weights(tile)), wanted)

    def add(tile: tiles.Tile, part: Gradient) -> None:
        total.add({name: value for name, value in part.parameters.items() if name in wanted})
        if inputs:
            total.x[tile[0]] += part.x

    threads.run(compute, work, add)
    return total
