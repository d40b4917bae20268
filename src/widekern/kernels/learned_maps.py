"""Kernels that learn their features: a warp of each input, and a metric."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from widekern._checks import finite_array
from widekern._errors import InputError
from widekern._types import Array
from widekern.kernels.base import Kernel
from widekern.kernels.parameters import Guess
from widekern.kernels.rows import flat
from widekern.kernels.wrappers import Mapped


class Places(NamedTuple):
    """Where numbers lie among the equal intervals of their features, for a warp that is linear on each interval.

    A warp is described by its `rises`, indexed [feature, interval]. It is 0 where its first interval starts.
    """

    slots: Array
    """The position of each number's interval among the flattened rises."""
    fractions: Array
    """How far into its interval each number lies. Beyond the first and the last, this is below 0 or above 1."""

    @classmethod
    def of(cls, X: Array, low: ArrayLike, high: ArrayLike, n_intervals: int) -> Places:
        """Locate rows, given the range that the intervals divide."""
        steps = (X - np.asarray(low)) * (n_intervals / np.subtract(high, low))
        intervals = np.floor(steps).clip(0, n_intervals - 1)
        slots = intervals.astype(np.int32) + n_intervals * np.arange(X.shape[1], dtype=np.int32)
        return cls(slots, (steps - intervals).astype(X.dtype))

    def warped(self, rises: Array) -> Array:
        """Return the warped rows."""
        starts = np.cumsum(rises, axis=1) - rises
        return np.asarray(starts.take(self.slots) + rises.take(self.slots) * self.fractions)

    def by_rises(self, by_warped: Array, shape: tuple[int, ...]) -> Array:
        """Turn derivatives by the warped rows into those by the rises, which have this shape."""
        whole, partial = (
            np.bincount(self.slots.ravel(), weights.ravel(), shape[0] * shape[1]).reshape(shape)
            for weights in (by_warped, by_warped * self.fractions)
        )
        return np.asarray(whole.sum(axis=1, keepdims=True) - np.cumsum(whole, axis=1) + partial)


def _matrix(name: str, value: ArrayLike, X: Array | None = None) -> Array:
    """Return an argument as a matrix. Given X, it must have one row for each feature."""
    matrix = finite_array(name, value)
    if matrix.ndim != 2:
        raise InputError(f"{name} must be a matrix with one row for each feature, but its shape is {matrix.shape}")
    if X is not None and len(matrix) != X[0].size:
        raise InputError(f"{name} has {len(matrix)} rows, but the inputs have {X[0].size} features")
    return matrix


class Stretched(Mapped):
    """A kernel on inputs that each pass through a rising, piecewise linear warp, whose slopes can be fitted.

    A steep piece lets a function change quickly there, as at a threshold. Over a flat one it hardly changes.

    Parameters
    ----------
    kernel : Kernel
        The kernel that gets the warped inputs.
    slopes : array-like of shape (n_features, n_intervals)
        The positive slope of each feature's warp on each of its equal intervals. Start a fit from ones.
    low, high : float or array-like of shape (n_features,), default=0.0 and 1.0
        The range that the intervals divide. Each warp is 0 at `low`, and its end pieces go on beyond the range.

    Examples
    --------
    Here distances count three times as much above 0.5 as below it.

    >>> from widekern import kernels
    >>> kernels.Stretched(kernels.Laplacian(), [[1.0, 3.0]])([[0.5]], [[0.0], [1.0]]).round(3)
    array([[0.607, 0.223]])
    """

    hyperparameters = {"slopes": "positive"}  # noqa: RUF012

    def __init__(self, kernel: Kernel, slopes: ArrayLike, low: ArrayLike = 0.0, high: ArrayLike = 1.0) -> None:
        self.kernel = kernel
        self.slopes = slopes
        self.low = low
        self.high = high
        self.validate_arguments()

    def validate_arguments(self) -> None:
        super().validate_arguments()
        slopes, low, high = (
            _matrix("slopes", self.slopes),
            finite_array("low", self.low),
            finite_array("high", self.high),
        )
        if slopes.min() <= 0:
            raise InputError(f"slopes must be above 0; got {slopes.min():g}")
        if not {low.shape, high.shape} <= {(), slopes.shape[:1]}:
            raise InputError(f"low and high must be numbers, or have one entry for each of {len(slopes)} features")
        if np.any(low >= high):
            raise InputError("low must be below high")

    def _pieces(self, X: Array) -> tuple[Places, Array, Array]:
        """Return where the rows lie, the slopes, and the width of each feature's intervals as a column."""
        slopes = _matrix("slopes", self.slopes, X)
        widths = np.reshape(np.subtract(self.high, self.low) / slopes.shape[1], (-1, 1))
        return Places.of(flat(X), self.low, self.high, slopes.shape[1]), slopes, widths

    def _map(self, X: Array) -> Array:
        places, slopes, widths = self._pieces(X)
        return places.warped(slopes * widths).reshape(X.shape)

    def _pull_back(self, X: Array, by_mapped: Array) -> tuple[dict[str, Any], Array]:
        places, slopes, widths = self._pieces(X)
        by_x = flat(by_mapped) * slopes.take(places.slots)
        return {"slopes": places.by_rises(flat(by_mapped), slopes.shape) * widths}, by_x.reshape(X.shape)

    def suggest_priors(self, X: Array, variance: float | None) -> dict[str, Guess]:
        return {"slopes": Guess(np.asarray(self.slopes, float), 1.0), **super().suggest_priors(X, variance)}


class Projected(Mapped):
    """A kernel on the rows times a matrix that can be fitted. For a kernel of distances, this is a learned metric.

    Unlike a length scale for each feature, it finds the combinations of features along which a function varies.

    Parameters
    ----------
    kernel : Kernel
        The kernel that gets ``(X - origin) @ matrix``.
    matrix : array-like of shape (n_features, n_directions)
        Each column is a direction. Start a fit on standardised inputs from the identity, or from some of its columns.
    origin : float or array-like of shape (n_features,), default=0.0
        What is subtracted from the rows first, which is not fitted. A network's kernel needs their mean.

    Examples
    --------
    Only the sum of the two features matters here.

    >>> from widekern import kernels
    >>> kernels.Projected(kernels.RBF(), [[1.0], [1.0]])([[0.0, 0.0]], [[1.0, -1.0], [1.0, 0.0]]).round(3)
    array([[1.   , 0.607]])
    """

    hyperparameters = {"matrix": "signed"}  # noqa: RUF012

    def __init__(self, kernel: Kernel, matrix: ArrayLike, origin: ArrayLike = 0.0) -> None:
        self.kernel = kernel
        self.matrix = matrix
        self.origin = origin
        self.validate_arguments()

    def validate_arguments(self) -> None:
        super().validate_arguments()
        n_features = len(_matrix("matrix", self.matrix))
        if finite_array("origin", self.origin).shape not in ((), (n_features,)):
            raise InputError(f"origin must be a number, or have one entry for each of {n_features} features")

    def _map(self, X: Array) -> Array:
        matrix = _matrix("matrix", self.matrix, X)
        return np.asarray((flat(X) - np.asarray(self.origin, float)) @ matrix)

    def _pull_back(self, X: Array, by_mapped: Array) -> tuple[dict[str, Any], Array]:
        by_matrix = (flat(X) - np.asarray(self.origin, float)).T @ by_mapped
        return {"matrix": by_matrix}, (by_mapped @ _matrix("matrix", self.matrix).T).reshape(X.shape)

    def suggest_priors(self, X: Array, variance: float | None) -> dict[str, Guess]:
        matrix = _matrix("matrix", self.matrix)
        own = Guess(matrix, float(np.abs(matrix).max()) or 1.0, positive=False, off_at_zero=False)
        return {"matrix": own, **super().suggest_priors(X, variance)}
