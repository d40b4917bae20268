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
from widekern.gram import tiles
from widekern.gram.jobs import TileMaker
from widekern.kernels.base import BuiltIn, Kernel, check_kernel, flat
from widekern.kernels.classic import RBF, scales, spreads
from widekern.kernels.gradients import Gradient, Guess, like, nested, row_differences

_WARPS: dict[str, tuple[Callable[[Array], Array], Callable[[Array], Array]]] = {
    "log": (np.log, lambda x: 1 / x),
    "log1p": (np.log1p, lambda x: 1 / (1 + x)),
    "logit": (special.logit, lambda x: 1 / (x * (1 - x))),
    "sqrt": (np.sqrt, lambda x: 0.5 / np.sqrt(np.where(x > 0, x, np.inf))),
}


class _Mapped(BuiltIn):
    """inner(map(x), map(y))."""

    kernel: Kernel

    @abstractmethod
    def _map(self, X: Array) -> Array:
        """The inner kernel's inputs. It refuses rows that it cannot map."""

    @abstractmethod
    def _pull_back(self, X: Array, by_mapped: Array) -> tuple[dict[str, Any], Array]:
        """Derivatives by this kernel's own hyperparameters and by X, given those by map(X)."""

    def _inner(self) -> Kernel:
        return self.kernel

    def _named(self, values: dict[str, Any]) -> dict[str, Any]:
        return nested("kernel", values)

    def _check(self) -> None:
        check_kernel("kernel", self.kernel)

    def _mapped(self, X: Array) -> Array:
        return np.ascontiguousarray(self._map(X), dtype=X.dtype)

    def _fill(self, X: Array, Y: Array, out: Array) -> None:
        self._inner()._fill(self._mapped(X), self._mapped(Y), out)

    def _on_gpu(self, X: Array, Y: Array) -> TileMaker:
        return self._inner()._on_gpu(self._mapped(X), self._mapped(Y))

    def _diag(self, X: Array) -> Array:
        mapped = self._mapped(X)
        return self._inner()._diag(mapped) if np.isfinite(mapped).all() else np.full(len(X), np.inf)

    def _footprint(self, X: Array) -> tiles.Footprint:
        return super()._footprint(X).either(self._inner()._footprint(self._mapped(X[:1])))

    def _contract(self, X: Array, Y: Array, weights: Array, inputs: bool) -> Gradient:
        inputs |= bool(self.hyperparameters)
        inner = self._inner()._contract(self._mapped(X), self._mapped(Y), weights, inputs)
        gradient = Gradient(self._named(inner.parameters))
        if inputs:
            (from_x, gradient.x), (from_y, gradient.y) = self._pull_back(X, inner.x), self._pull_back(Y, inner.y)
            gradient.add(from_x)
            gradient.add(from_y)
        return gradient

    def _guess(self, X: Array, variance: float | None) -> dict[str, Guess]:
        return self._named(self._inner()._guess(self._mapped(X), variance))


class Scaled(_Mapped):
    """kernel(x / length_scale, y / length_scale). `length_scale` is a number, or one per feature."""

    hyperparameters = ("length_scale",)

    def __init__(self, kernel: Kernel, length_scale: ArrayLike = 1.0) -> None:
        self.kernel = kernel
        self.length_scale = length_scale
        self._check()

    def _check(self) -> None:
        super()._check()
        scales("length_scale", self.length_scale)

    def _map(self, X: Array) -> Array:
        return (flat(X) / scales("length_scale", self.length_scale, X)).reshape(X.shape)

    def _pull_back(self, X: Array, by_mapped: Array) -> tuple[dict[str, Any], Array]:
        by_x = self._map(by_mapped)
        return {"length_scale": like(self.length_scale, -flat(by_x * self._map(X)).sum(axis=0))}, by_x

    def _guess(self, X: Array, variance: float | None) -> dict[str, Guess]:
        centre = spreads(X, self.length_scale)
        inner = self.kernel._guess(self._with({"length_scale": centre})._mapped(X), variance)
        return {"length_scale": Guess(centre, is_length=True), **self._named(inner)}


class Columns(_Mapped):
    """A kernel on some of the features: `columns` is a position, or a list of them."""

    def __init__(self, kernel: Kernel, columns: int | Sequence[int]) -> None:
        self.kernel = kernel
        self.columns = columns
        self._check()

    def _check(self) -> None:
        super()._check()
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


class Warped(_Mapped):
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
        self._check()

    def _check(self) -> None:
        super()._check()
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


class Periodic(_Mapped):
    """exp(-2 sum_k sin^2(pi (x_k - y_k) / period) / length_scale^2). `period` is a number, or one per feature.

    A fit refines the period but does not search for it: give one that is close.
    """

    hyperparameters = ("period", "length_scale")

    def __init__(self, period: ArrayLike = 1.0, length_scale: float = 1.0) -> None:
        self.period = period
        self.length_scale = length_scale
        self._check()

    def _check(self) -> None:
        scales("period", self.period)
        if scales("length_scale", self.length_scale).ndim:
            raise InputError("a periodic kernel has one length_scale; multiply kernels on separate Columns for more")

    def _inner(self) -> Kernel:
        return RBF(self.length_scale)

    def _named(self, values: dict[str, Any]) -> dict[str, Any]:
        return dict(values)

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

    def _guess(self, X: Array, variance: float | None) -> dict[str, Guess]:
        return {"period": Guess(self.period, 0.5), "length_scale": Guess(1.0, 1.5)}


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
        self._check()

    def _own_hyperparameters(self) -> tuple[str, ...]:
        return () if self.function else ("a", "b")

    def _check(self) -> None:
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

    def _fill(self, X: Array, Y: Array, out: Array) -> None:
        self.kernel._fill(X, Y, out)
        out *= self._envelope(X)[:, None]
        out *= self._envelope(Y)

    def _diag(self, X: Array) -> Array:
        return self.kernel._diag(X) * self._envelope(X) ** 2

    def _footprint(self, X: Array) -> tiles.Footprint:
        return self.kernel._footprint(X)

    def _contract(self, X: Array, Y: Array, weights: Array, inputs: bool) -> Gradient:
        ex, ey = self._envelope(X), self._envelope(Y)
        inner = self.kernel._contract(X, Y, weights * ex[:, None] * ey, inputs)
        gradient = Gradient(nested("kernel", inner.parameters), inner.x, inner.y)
        weighted = weights * tiles.computed_tile(self.kernel._fill, X, Y, np.float64)
        for rows, own, by_envelope, by_rows in (X, ex, weighted @ ey, gradient.x), (Y, ey, ex @ weighted, gradient.y):
            if self.function is None:
                x = self._column(rows)
                low, high = np.where(x > 0, x, 1), np.where(x < 1, 1 - x, 1)
                gradient.add({"a": by_envelope * own @ np.log(low), "b": by_envelope * own @ np.log(high)})
                if inputs:
                    with np.errstate(all="ignore"):  # an infinite slope at an end counts as 0, like a cusp's
                        terms = [
                            self.a * x ** (self.a - 1) * (1 - x) ** self.b,
                            -self.b * x**self.a * (1 - x) ** (self.b - 1),
                        ]
                    flat(by_rows)[:, self.column] += by_envelope * np.nan_to_num(terms, posinf=0, neginf=0).sum(axis=0)
            elif inputs:
                flat(by_rows)[...] += by_envelope[:, None] * flat(row_differences(self._envelope, rows))
        return gradient

    def _guess(self, X: Array, variance: float | None) -> dict[str, Guess]:
        size = float(np.mean(self._envelope(X) ** 2)) or 1.0
        guesses = nested("kernel", self.kernel._guess(X, None if variance is None else variance / size))
        if self.function is None:
            x = self._column(X)
            # An exponent must stay positive if an input lies on its zero, and cannot move if one lies beyond.
            for name, value, room in ("a", self.a, x.min()), ("b", self.b, 1 - x.max()):
                if room >= 0:
                    guesses[name] = Guess(value, 1.0, positive=bool(room == 0))
        return guesses
