"""Kernels built on another kernel: on scaled, chosen or warped inputs, or under an envelope."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from widekern._checks import check_choice, check_integer, finite_array
from widekern._errors import InputError
from widekern._types import Array
from widekern.kernels.base import BuiltIn, Kernel, check_kernel
from widekern.kernels.classic import RBF, scales, spreads
from widekern.kernels.differences import row_differences
from widekern.kernels.evaluation import kernel_tile
from widekern.kernels.gradients import Gradient, Wanted, like, tile_gradient
from widekern.kernels.nesting import nested
from widekern.kernels.parameters import Guess, suggested_priors, with_hyperparameters
from widekern.kernels.rows import flat

_WARPS: dict[str, tuple[Callable[[Array], Array], Callable[[Array], Array]]] = {
    "log": (np.log, lambda x: 1 / x),
    "log1p": (np.log1p, lambda x: 1 / (1 + x)),
    "logit": (special.logit, lambda x: 1 / (x * (1 - x))),
    "sqrt": (np.sqrt, lambda x: 0.5 / np.sqrt(np.where(x > 0, x, np.inf))),
}


class Mapped(BuiltIn):
    """inner(map(x), map(y))."""

    kernel: Kernel
    _prefix = "kernel"
    """What the names of the inner kernel's hyperparameters begin with."""

    @abstractmethod
    def _map(self, X: Array) -> Array:
        """The inner kernel's inputs. It refuses rows that it cannot map."""

    @abstractmethod
    def _pull_back(self, X: Array, by_mapped: Array) -> tuple[dict[str, Any], Array]:
        """Derivatives by this kernel's own hyperparameters and by X, given those by map(X)."""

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
        wanted = Wanted(wanted.names, wanted.inputs or moves_inputs)
        inner = tile_gradient(self._inner(), self._mapped(X), self._mapped(Y), weights, wanted.within(self._prefix))
        gradient = Gradient(nested(self._prefix, inner.parameters))
        if wanted.inputs:
            (from_x, gradient.x), (from_y, gradient.y) = self._pull_back(X, inner.x), self._pull_back(Y, inner.y)
            gradient.add(from_x)
            gradient.add(from_y)
        return gradient

    def suggest_priors(self, X: Array, variance: float | None) -> dict[str, Guess]:
        return nested(self._prefix, suggested_priors(self._inner(), self._mapped(X), variance))


class Scaled(Mapped):
    """kernel(x / length_scale, y / length_scale). `length_scale` is a number, or one per feature."""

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
        inner = suggested_priors(self.kernel, with_hyperparameters(self, {"length_scale": centre})._mapped(X), variance)
        return {"length_scale": Guess(centre, is_length=True, inputs=flat(X)), **nested(self._prefix, inner)}


class Columns(Mapped):
    """A kernel on some of the features: `columns` is a position, or a list of them."""

    def __init__(self, kernel: Kernel, columns: int | Sequence[int]) -> None:
        self.kernel = kernel
        self.columns = columns
        self.validate_arguments()

    def validate_arguments(self) -> None:
        super().validate_arguments()
        _positions(self.columns)

    def _map(self, X: Array) -> Array:
        return flat(X)[:, _positions(self.columns, X)]

    def _pull_back(self, X: Array, by_mapped: Array) -> tuple[dict[str, Any], Array]:
        by_x = np.zeros_like(flat(X))
        np.add.at(by_x.T, _positions(self.columns), by_mapped.T)
        return {}, by_x.reshape(X.shape)


def _positions(columns: int | Sequence[int], X: Array | None = None) -> Array:
    positions = np.atleast_1d(columns)
    if positions.dtype.kind not in "iu" or positions.ndim > 1 or not positions.size:
        raise InputError(f"columns must be a position or a list of positions, counted from 0; got {columns!r}")
    if X is not None and not -X[0].size <= positions.min() <= positions.max() < X[0].size:
        raise InputError(f"the kernel asks for columns {columns!r}, but the inputs have {X[0].size} features")
    return positions


class Warped(Mapped):
    """A kernel on warped inputs.

    `warp` is "log", "log1p", "logit", "sqrt", or a function of each number. It applies to `columns`, by default
    all of them; the others pass through.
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
        return slice(None) if self.columns is None else np.unique(_positions(self.columns, X) % X[0].size)

    def _map(self, X: Array) -> Array:
        out, chosen = flat(X).copy(), self._chosen(X)
        with np.errstate(all="ignore"):
            out[:, chosen] = (_WARPS[self.warp][0] if isinstance(self.warp, str) else self.warp)(out[:, chosen])
        if not np.isfinite(out).all():
            raise InputError(f"the warp {self.warp!r} is not finite at the input {flat(X)[~np.isfinite(out)][0]:g}")
        return out.reshape(X.shape)

    def _pull_back(self, X: Array, by_mapped: Array) -> tuple[dict[str, Any], Array]:
        by_x, chosen = flat(by_mapped).copy(), self._chosen(X)
        values = flat(X)[:, chosen]
        if isinstance(self.warp, str):
            by_x[:, chosen] *= _WARPS[self.warp][1](values)
        else:
            step = 1e-6 * np.where(values != 0, np.abs(values), 1)
            by_x[:, chosen] *= (self.warp(values + step) - self.warp(values - step)) / (2 * step)
        return {}, by_x.reshape(X.shape)


class Periodic(Mapped):
    """exp(-2 sum_k sin^2(pi (x_k - y_k) / period) / length_scale^2). `period` is a number, or one per feature."""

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
        (by_cos, by_sin), phases = np.hsplit(by_mapped, 2), self._phases(X)
        by_phases = by_sin * np.cos(phases) - by_cos * np.sin(phases)
        by_period = -(by_phases * phases).sum(axis=0) / np.asarray(self.period)
        return {"period": like(self.period, by_period)}, self._phases(by_phases).reshape(X.shape)

    def suggest_priors(self, X: Array, variance: float | None) -> dict[str, Guess]:
        return {"period": Guess(self.period, 0.5, is_period=True, inputs=flat(X)), "length_scale": Guess(1.0, 1.5)}


class Envelope(BuiltIn):
    """e(x) kernel(x, y) e(y), with e(x) = x^a (1 - x)^b in one column, which must lie in [0, 1] unless b is 0.

    A `function` of the rows, giving one number for each, replaces that envelope.
    """

    def __init__(
        self,
        kernel: Kernel,
        a: float = 0.0,
        b: float = 0.0,
        column: int = 0,
        function: Callable[[Array], Array] | None = None,
    ) -> None:
        self.kernel = kernel
        self.a = a
        self.b = b
        self.column = column
        self.function = function
        self.validate_arguments()

    @property
    def hyperparameters(self) -> dict[str, str]:  # type: ignore[override]
        """The exponents, unless a function has replaced them."""
        return {} if self.function else {"a": "signed", "b": "signed"}

    def subkernel_inputs(self, X: Array) -> dict[str, Array]:
        return {"kernel": X}

    def validate_arguments(self) -> None:
        check_kernel("kernel", self.kernel)
        check_integer("column", self.column, 0)
        if finite_array("(a, b)", [self.a, self.b]).ndim > 1 or not (self.function is None or callable(self.function)):
            raise InputError("an envelope takes the numbers a and b, or a function")

    def _column(self, X: Array) -> Array:
        return flat(X)[:, _positions(self.column, X)[0]].astype(np.float64)

    def _envelope(self, X: Array) -> Array:
        if self.function:
            values = finite_array("the envelope", self.function(X))
            if values.size != len(X):
                raise InputError(f"the envelope gave {values.size} numbers for {len(X)} rows")
            return values.ravel()
        x = self._column(X)
        with np.errstate(all="ignore"):
            values = x**self.a * (1 - x) ** self.b
        if (undefined := ~np.isfinite(values)).any():
            raise InputError(f"the envelope x^{self.a:g} (1 - x)^{self.b:g} is not finite at x = {x[undefined][0]:g}")
        return values

    def fill_tile(self, X: Array, Y: Array, out: Array) -> None:
        self.kernel.fill_tile(X, Y, out)
        out *= self._envelope(X)[:, None]
        out *= self._envelope(Y)

    def unchecked_diag(self, X: Array) -> Array:
        return self.kernel.unchecked_diag(X) * self._envelope(X) ** 2

    def weighted_gradient(self, X: Array, Y: Array, weights: Array, wanted: Wanted) -> Gradient:
        ex, ey = self._envelope(X), self._envelope(Y)
        inner = tile_gradient(self.kernel, X, Y, weights * ex[:, None] * ey, wanted.within("kernel"))
        gradient = Gradient(nested("kernel", inner.parameters), inner.x, inner.y)
        weighted = weights * kernel_tile(self.kernel, X, Y, np.float64)
        for rows, own, by_envelope, by_rows in (X, ex, weighted @ ey, gradient.x), (Y, ey, ex @ weighted, gradient.y):
            if self.function is None:
                x = self._column(rows)
                low, high = np.where(x > 0, x, 1), np.where(x < 1, 1 - x, 1)
                gradient.add({"a": by_envelope * own @ np.log(low), "b": by_envelope * own @ np.log(high)})
                if wanted.inputs:
                    with np.errstate(all="ignore"):  # an infinite slope at an end counts as 0, like a cusp's
                        terms = [
                            self.a * x ** (self.a - 1) * (1 - x) ** self.b,
                            -self.b * x**self.a * (1 - x) ** (self.b - 1),
                        ]
                    flat(by_rows)[:, self.column] += by_envelope * np.nan_to_num(terms, posinf=0, neginf=0).sum(axis=0)
            elif wanted.inputs:
                by_rows += row_differences(lambda moved: self._envelope(moved)[:, None], rows, by_envelope[:, None])
        return gradient

    def suggest_priors(self, X: Array, variance: float | None) -> dict[str, Guess]:
        size = float(np.mean(self._envelope(X) ** 2)) or 1.0
        guesses = nested("kernel", suggested_priors(self.kernel, X, None if variance is None else variance / size))
        if self.function is None:
            x = self._column(X)
            # An exponent must stay positive if an input lies on its zero, and cannot move if one lies beyond.
            for name, value, room in ("a", self.a, x.min()), ("b", self.b, 1 - x.max()):
                if room >= 0:
                    guesses[name] = Guess(value, 1.0, positive=bool(room == 0))
        return guesses
