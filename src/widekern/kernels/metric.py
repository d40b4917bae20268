"""Coordinates in which the rows that a kernel finds most alike are the nearest.

A radial kernel divides the inputs by its length scales, and a wrapper maps them first, so a periodic kernel's inputs
lie on a circle. The terms of a sum and the factors of a product stand side by side, each stretched by how much it
changes between close rows. Any other kernel is asked how much it changes along each input.
"""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from widekern._types import Array
from widekern.kernels.algebra import Constant, Pair, Sum, mean_diagonal
from widekern.kernels.base import Kernel
from widekern.kernels.classic import Radial
from widekern.kernels.evaluation import kernel_tile
from widekern.kernels.wrappers import Mapped

_Map: TypeAlias = Callable[[Array], Array]

_PROBES = 128
_MOST_AXES = 10  # in more, a tree is no faster than looking at every row
_NEGLIGIBLE = 1e-7  # of the widest axis
_ROUNDING = 1e-13  # of the kernel's size; a smaller change is no change
_REACH = 4.0  # the distance at which a kernel's changes are measured, in spacings of the rows


def _change(kernel: Kernel, X: Array, Y: Array) -> float:
    """Return the mean squared difference of the kernel's functions between each row of X and that of Y."""
    sizes = kernel.unchecked_diag(X) + kernel.unchecked_diag(Y)
    change = float(np.mean(sizes - 2 * np.diagonal(kernel_tile(kernel, X, Y))))
    return change if change > _ROUNDING * sizes.mean() else 0.0


def _stretched(coordinates: _Map, change: float, X: Array, Y: Array) -> _Map:
    """Scale coordinates so that the mean squared distance between the pairs of rows is `change`."""
    square = np.mean(np.sum((coordinates(X) - coordinates(Y)) ** 2, axis=1))
    factor = np.sqrt(change / square) if square else 0.0
    return lambda rows: factor * coordinates(rows)


def _coordinates(kernel: Kernel, X: Array, Y: Array) -> _Map:
    """Return the map to a kernel's coordinates, given pairs of close rows."""
    if isinstance(kernel, Constant):
        return lambda rows: rows[:, :0]
    if isinstance(kernel, Radial):
        return lambda rows: rows / np.asarray(kernel.length_scale, float)
    if isinstance(kernel, Mapped):
        inner = _coordinates(kernel._inner(), kernel._mapped(X), kernel._mapped(Y))
        return lambda rows: inner(kernel._mapped(rows))
    if isinstance(kernel, Pair):
        parts = [part for part in (kernel.k1, kernel.k2) if not isinstance(part, Constant)] or [kernel.k1]
        if len(parts) == 1:
            return _coordinates(parts[0], X, Y)
        units = [1.0 if isinstance(kernel, Sum) else mean_diagonal(part, X) for part in parts]
        maps = [
            _stretched(_coordinates(part, X, Y), _change(part, X, Y) / unit, X, Y)
            for part, unit in zip(parts, units, strict=True)
        ]
        return lambda rows: np.hstack([coordinates(rows) for coordinates in maps])
    changes = np.array([_change(kernel, X, np.where(moved, Y, X)) for moved in np.eye(X.shape[1], dtype=bool)])
    squares = np.mean((X - Y) ** 2, axis=0)
    factors = np.sqrt(changes / np.where(squares > 0, squares, np.inf))
    return lambda rows: rows * factors


class Metric:
    """A map from rows to a few coordinates, centred on the rows X, whose distances follow the kernel."""

    def __init__(self, kernel: Kernel, X: Array) -> None:
        starts, ends = X[np.random.default_rng(0).integers(len(X), size=(2, _PROBES))]
        # A step towards another row stays inside the kernel's domain.
        self._pairs = starts, starts + (ends - starts) * min(_REACH * len(X) ** (-1 / X.shape[1]), 0.5)
        self._coordinates = _coordinates(kernel, *self._pairs)
        sample = self._coordinates(np.concatenate([starts, ends]))
        if not sample.any():  # the kernel is the same everywhere, so any neighbours will do
            self._coordinates, sample = np.asarray, starts
        self._centre, self._axes = sample.mean(axis=0), np.eye(sample.shape[1])
        if sample.shape[1] > min(X.shape[1], _MOST_AXES):
            _, widths, axes = np.linalg.svd(sample - self._centre, full_matrices=False)
            self._axes = axes[widths >= _NEGLIGIBLE * widths[0]][:_MOST_AXES].T

    def __call__(self, X: Array) -> Array:
        """Return the coordinates of these rows."""
        return np.ascontiguousarray((self._coordinates(X) - self._centre) @ self._axes)

    def distortion(self, other: "Metric") -> float:
        """Return the largest factor by which another metric on the same rows changes the ratio of two distances."""
        starts, ends = self._pairs
        own, others = (np.linalg.norm(metric(starts) - metric(ends), axis=1) for metric in (self, other))
        ratios = others[own > 0] / own[own > 0]
        return float(ratios.max() / ratios.min()) if ratios.size and ratios.all() else np.inf
