"""Kernels built on another kernel: on inputs that are scaled, chosen, warped or wrapped around a circle."""

from __future__ import annotations

import warnings
from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from widekern._checks import check_choice
from widekern._errors import InputError
from widekern._types import Array
from widekern.kernels.base import BuiltIn, Kernel, check_kernel
from widekern.kernels.classic import RBF, Matern, scales, spreads
from widekern.kernels.collapse import networks_within
from widekern.kernels.gradients import Gradient, Wanted, like, through_function, tile_gradient
from widekern.kernels.nesting import nested
from widekern.kernels.parameters import Guess, suggested_priors, with_hyperparameters
from widekern.kernels.rows import column_positions, feature_variances, flat

_FAR_FROM_ORIGIN = 4.0  # the distance of the rows' mean, in units of their spread
# Each named warp, and its derivative.
_WARPS: dict[str, tuple[Callable[[Array], Array], Callable[[Array], Array]]] = {
    "log": (np.log, lambda x: 1 / x),
    "log1p": (np.log1p, lambda x: 1 / (1 + x)),
    "logit": (special.logit, lambda x: 1 / (x * (1 - x))),
    "sqrt": (np.sqrt, lambda x: 0.5 / np.sqrt(np.where(x > 0, x, np.inf))),
}


class Mapped(BuiltIn):
    """An inner kernel that is applied to mapped inputs: k(x, y) = inner(map(x), map(y))."""

    kernel: Kernel
    _prefix = "kernel"
    """What the names of the inner kernel's hyperparameters begin with."""

    @abstractmethod
    def _map(self, X: Array) -> Array:
        """Return the inner kernel's inputs, or refuse rows that cannot be mapped."""

    @abstractmethod
    def _pull_back(self, X: Array, by_mapped: Array) -> tuple[dict[str, Any], Array]:
        """Return the derivatives by this kernel's own hyperparameters and by X, given those by the mapped rows."""

    def _inner(self) -> Kernel:
        return self.kernel

    def validate_arguments(self) -> None:
        check_kernel("kernel", self.kernel)

    def subkernel_inputs(self, X: Array) -> dict[str, Array]:
        return {name: self._mapped(X) for name in self.named_subkernels()}

    def _mapped(self, X: Array) -> Array:
        return np.ascontiguousarray(self._map(X), dtype=X.dtype)

    def fill_tile(self, X: Array, Y: Array, out: Array) -> None:
        self._inner().fill_tile(self._mapped(X), self._mapped(Y), out)

    def unchecked_diag(self, X: Array) -> Array:
        mapped = self._mapped(X)
        return self._inner().unchecked_diag(mapped) if np.isfinite(mapped).all() else np.full(len(X), np.inf)

    def weighted_gradient(self, X: Array, Y: Array, weights: Array, wanted: Wanted) -> Gradient:
        moves_inputs = any(name in wanted for name in self.hyperparameters)
        wanted = replace(wanted, inputs=True, y_is_fixed=False) if moves_inputs else wanted
        inner = tile_gradient(self._inner(), self._mapped(X), self._mapped(Y), weights, wanted.within(self._prefix))
        gradient = Gradient(nested(self._prefix, inner.parameters))
        if wanted.inputs:
            from_x, gradient.x = self._pull_back(X, inner.x)
            from_y, gradient.y = self._pull_back(Y, inner.y)
            gradient.add(from_x)
            gradient.add(from_y)
        return gradient

    def suggest_priors(self, X: Array, variance: float | None) -> dict[str, Guess]:
        return nested(self._prefix, suggested_priors(self._inner(), self._mapped(X), variance))


class MappedMatern(Mapped):
    """A `Matern` kernel of length scale 1, on inputs that a linear map has given their scales."""

    nu: float
    _prefix = "profile"

    def _inner(self) -> Matern:
        return Matern(1.0, self.nu)

    def weighted_gradient(self, X: Array, Y: Array, weights: Array, wanted: Wanted) -> Gradient:
        gradient = super().weighted_gradient(X, Y, weights, wanted)
        gradient.parameters.pop(f"{self._prefix}__length_scale", None)
        return gradient


class Scaled(Mapped):
    """A kernel on divided inputs, kernel(x / length_scale, y / length_scale). This gives any kernel a scale to fit.

    It does not move the origin. Networks and polynomials depend on that, so centre inputs such as calendar years first.

    Parameters
    ----------
    kernel : Kernel
        The kernel that gets the divided inputs.
    length_scale : float or array-like of shape (n_features,), default=1.0
        A positive scale that all features share, or one for each.

    Examples
    --------
    >>> from widekern import kernels
    >>> kernels.Scaled(kernels.Polynomial(1, 0.0), [1.0, 10.0])([[1.0, 20.0]])
    array([[5.]])
    """

    hyperparameters = ("length_scale",)

    def __init__(self, kernel: Kernel, length_scale: ArrayLike = 1.0) -> None:
        self.kernel = kernel
        self.length_scale = length_scale
        self.validate_arguments()

    def validate_arguments(self) -> None:
        super().validate_arguments()
        scales("length_scale", self.length_scale)

    def _map(self, X: Array) -> Array:
        return (flat(X) / scales("length_scale", self.length_scale, X)).reshape(X.shape)

    def _pull_back(self, X: Array, by_mapped: Array) -> tuple[dict[str, Any], Array]:
        by_x = self._map(by_mapped)
        return {"length_scale": like(self.length_scale, -flat(by_x * self._map(X)).sum(axis=0))}, by_x

    def suggest_priors(self, X: Array, variance: float | None) -> dict[str, Guess]:
        centre = spreads(X, self.length_scale)
        scaled = with_hyperparameters(self, {"length_scale": centre})._mapped(X)
        for network, rows in networks_within(self.kernel, scaled):
            _warn_if_off_centre(network, rows)
        inner = suggested_priors(self.kernel, scaled, variance)
        return {"length_scale": Guess(centre, is_length=True, inputs=flat(X)), **nested(self._prefix, inner)}


def _warn_if_off_centre(network: Kernel, X: Array) -> None:
    """Warn if the rows lie so far from the origin that a network sees them all in nearly one direction."""
    offset = np.linalg.norm(X.mean(axis=0, dtype=np.float64))
    spread = np.sqrt(feature_variances(X).sum())
    if offset > _FAR_FROM_ORIGIN * spread > 0:
        warnings.warn(
            f"the inputs' mean is {offset / spread:.0f} times their spread away from 0, so {type(network).__name__} "
            "can hardly tell them apart. Scaled divides the inputs but does not centre them: subtract each feature's "
            "mean first, or fit sklearn.pipeline.make_pipeline(StandardScaler(), model).",
            RuntimeWarning,
            stacklevel=2,
        )


class Columns(Mapped):
    """A kernel on some of the features. Sums of these make additive models.

    Parameters
    ----------
    kernel : Kernel
        The kernel that gets the chosen features.
    columns : int or list of int
        Their positions, counted from 0. An image's pixels are counted as if it were flattened.

    Examples
    --------
    >>> from widekern import kernels
    >>> kernels.Columns(kernels.RBF(), 0)([[1.0, 5.0]], [[1.0, -7.0]])
    array([[1.]])
    """

    def __init__(self, kernel: Kernel, columns: int | Sequence[int]) -> None:
        self.kernel = kernel
        self.columns = columns
        self.validate_arguments()

    def validate_arguments(self) -> None:
        super().validate_arguments()
        column_positions(self.columns)

    def _map(self, X: Array) -> Array:
        return flat(X)[:, column_positions(self.columns, X)]

    def _pull_back(self, X: Array, by_mapped: Array) -> tuple[dict[str, Any], Array]:
        by_x = np.zeros_like(flat(X))
        np.add.at(by_x.T, column_positions(self.columns), by_mapped.T)
        return {}, by_x.reshape(X.shape)


class Warped(Mapped):
    """A kernel on inputs that have passed through a function, such as the logarithm.

    Parameters
    ----------
    kernel : Kernel
        The kernel that gets the warped inputs.
    warp : {"log", "log1p", "logit", "sqrt"} or callable, default="log"
        The function. Your own takes an array, and acts on each number in it.
    columns : int, list of int or None, default=None
        The features to warp, by default all of them. The others pass through unchanged.

    Examples
    --------
    Under the logarithm, equal ratios are equal distances.

    >>> from widekern import kernels
    >>> kernels.Warped(kernels.RBF(), "log")([[10.0]], [[5.0], [20.0]]).round(3)
    array([[0.786, 0.786]])
    """

    def __init__(
        self, kernel: Kernel, warp: str | Callable[[Array], Array] = "log", columns: int | Sequence[int] | None = None
    ) -> None:
        self.kernel = kernel
        self.warp = warp
        self.columns = columns
        self.validate_arguments()

    def validate_arguments(self) -> None:
        super().validate_arguments()
        if not callable(self.warp):
            check_choice("warp, unless it is a function,", self.warp, _WARPS)

    def _chosen(self, X: Array) -> Array | slice:
        return slice(None) if self.columns is None else np.unique(column_positions(self.columns, X) % X[0].size)

    def _map(self, X: Array) -> Array:
        out, chosen = flat(X).copy(), self._chosen(X)
        out[:, chosen] = self._warped(out[:, chosen])
        return out.reshape(X.shape)

    def _warped(self, values: Array) -> Array:
        function = _WARPS[self.warp][0] if isinstance(self.warp, str) else self.warp
        warped = np.empty_like(values)
        with np.errstate(all="ignore"):
            warped[...] = function(values.copy())
        if (undefined := ~np.isfinite(warped)).any():
            raise InputError(f"the warp {self.warp!r} is not finite at the input {values[undefined][0]:g}")
        return warped

    def _pull_back(self, X: Array, by_mapped: Array) -> tuple[dict[str, Any], Array]:
        by_x, chosen = flat(by_mapped).copy(), self._chosen(X)
        if isinstance(self.warp, str):
            by_x[:, chosen] *= _WARPS[self.warp][1](flat(X)[:, chosen])
        else:
            by_x[:, chosen] = through_function(self, self.warp, flat(X)[:, chosen], by_x[:, chosen])
        return {}, by_x.reshape(X.shape)


class Periodic(Mapped):
    """The kernel of functions that repeat, exp(-2 sum_k sin^2(pi (x_k - y_k) / period) / length_scale^2).

    Parameters
    ----------
    period : float or array-like of shape (n_features,), default=1.0
        The distance after which a function repeats, shared or one for each feature.
    length_scale : float, default=1.0
        How smooth a function is within one period. It has no units: a large one gives nearly pure sine waves.

    Examples
    --------
    >>> from widekern import kernels
    >>> kernels.Periodic(period=7.0)([[0.0]], [[3.5], [7.0], [14.0]]).round(3)
    array([[0.135, 1.   , 1.   ]])
    """

    hyperparameters = ("period", "length_scale")
    _prefix = ""

    def __init__(self, period: ArrayLike = 1.0, length_scale: float = 1.0) -> None:
        self.period = period
        self.length_scale = length_scale
        self.validate_arguments()

    def validate_arguments(self) -> None:
        scales("period", self.period)
        if scales("length_scale", self.length_scale).ndim:
            raise InputError("a periodic kernel has one length_scale; multiply kernels on separate Columns for more")

    def _inner(self) -> Kernel:
        return RBF(self.length_scale)

    def _phases(self, X: Array) -> Array:
        return flat(X) * (2 * np.pi / scales("period", self.period, X)).reshape(1, -1)

    def _map(self, X: Array) -> Array:
        phases = self._phases(X)
        return np.hstack([np.cos(phases), np.sin(phases)])

    def _pull_back(self, X: Array, by_mapped: Array) -> tuple[dict[str, Any], Array]:
        by_cos, by_sin = np.hsplit(by_mapped, 2)
        phases = self._phases(X)
        by_phases = by_sin * np.cos(phases) - by_cos * np.sin(phases)
        by_period = -(by_phases * phases).sum(axis=0) / np.asarray(self.period)
        return {"period": like(self.period, by_period)}, self._phases(by_phases).reshape(X.shape)

    def suggest_priors(self, X: Array, variance: float | None) -> dict[str, Guess]:
        return {"period": Guess(self.period, 0.5, is_period=True, inputs=flat(X)), "length_scale": Guess(1.0, 1.5)}
