"""Constants, and the sums and products of kernels."""

from numbers import Real
from typing import Any, ClassVar

import numpy as np

from widekern._checks import check_positive
from widekern._types import Array
from widekern.gram import tiles
from widekern.gram.gpu import gpu
from widekern.gram.jobs import TileMaker
from widekern.kernels.base import BuiltIn, Kernel, check_kernel
from widekern.kernels.gradients import Gradient, Guess, nested

_AMPLITUDE_SPREAD = 2.5


def combined(symbol: str, first: Any, second: Any) -> Any:
    """first + second or first * second, for kernels and numbers."""
    if not all(isinstance(part, Kernel | Real) for part in (first, second)):
        return NotImplemented
    kernels = (part if isinstance(part, Kernel) else Constant(part) for part in (first, second))
    return (Sum if symbol == "+" else Product)(*kernels)


class Constant(BuiltIn):
    """k(x, y) = value. A number in a sum or product of kernels becomes one of these."""

    hyperparameters = ("value",)

    def __init__(self, value: float = 1.0) -> None:
        self.value = value
        self._check()

    def _check(self) -> None:
        check_positive("a kernel's constant", self.value, zero=True)

    def _fill(self, X: Array, Y: Array, out: Array) -> None:
        out[...] = self.value

    def _on_gpu(self, X: Array, Y: Array) -> TileMaker:
        return lambda tile: gpu().arrays.full(tiles.shape(tile), float(self.value), X.dtype)

    def _diag(self, X: Array) -> Array:
        return np.full(len(X), float(self.value))

    def _contract(self, X: Array, Y: Array, weights: Array, inputs: bool) -> Gradient:
        return Gradient({"value": weights.sum()}, np.zeros_like(X), np.zeros_like(Y))

    def _guess(self, X: Array, variance: float | None) -> dict[str, Guess]:
        return {"value": Guess(variance or 1.0, _AMPLITUDE_SPREAD)}


class _Pair(BuiltIn):
    _operation: ClassVar[np.ufunc]

    def __init__(self, k1: Kernel, k2: Kernel) -> None:
        self.k1 = k1
        self.k2 = k2
        self._check()

    def _check(self) -> None:
        check_kernel("k1", self.k1)
        check_kernel("k2", self.k2)

    def _fill(self, X: Array, Y: Array, out: Array) -> None:
        first, second = (self.k2, self.k1) if isinstance(self.k1, Constant) else (self.k1, self.k2)
        first._fill(X, Y, out)
        self._operation(out, _values(second, X, Y), out=out)

    def _on_gpu(self, X: Array, Y: Array) -> TileMaker:
        first, second = self.k1._on_gpu(X, Y), self.k2._on_gpu(X, Y)
        return lambda tile: self._operation(first(tile), second(tile))

    def _diag(self, X: Array) -> Array:
        return self._operation(self.k1._diag(X), self.k2._diag(X), dtype=np.float64)

    def _footprint(self, X: Array) -> tiles.Footprint:
        return self.k1._footprint(X).either(self.k2._footprint(X))

    def _joined(self, first: Gradient, second: Gradient) -> Gradient:
        parameters = nested("k1", first.parameters) | nested("k2", second.parameters)
        return Gradient(parameters, first.x + second.x, first.y + second.y)


def _values(kernel: Kernel, X: Array, Y: Array) -> Array | float:
    """A kernel's tile, or the one number that fills it."""
    return float(kernel.value) if isinstance(kernel, Constant) else tiles.computed_tile(kernel._fill, X, Y, X.dtype)


class Sum(_Pair):
    """k1 + k2."""

    _operation = np.add

    def _contract(self, X: Array, Y: Array, weights: Array, inputs: bool) -> Gradient:
        return self._joined(self.k1._contract(X, Y, weights, inputs), self.k2._contract(X, Y, weights, inputs))

    def _guess(self, X: Array, variance: float | None) -> dict[str, Guess]:
        half = None if variance is None else variance / 2
        return nested("k1", self.k1._guess(X, half)) | nested("k2", self.k2._guess(X, half))

    def __repr__(self) -> str:
        return f"{_term(self.k1)} + {_term(self.k2)}"


class Product(_Pair):
    """k1 * k2."""

    _operation = np.multiply

    def _contract(self, X: Array, Y: Array, weights: Array, inputs: bool) -> Gradient:
        first = self.k1._contract(X, Y, weights * _values(self.k2, X, Y), inputs)
        return self._joined(first, self.k2._contract(X, Y, weights * _values(self.k1, X, Y), inputs))

    def _guess(self, X: Array, variance: float | None) -> dict[str, Guess]:
        """One factor, the one with a constant if there is one, makes up the size that the other leaves."""
        shape, size = ("k1", "k2") if _has_constant(self.k2) and not _has_constant(self.k1) else ("k2", "k1")
        kernel = getattr(self, shape)
        guesses = kernel._guess(X, None)
        if variance is not None:
            variance /= mean_diagonal(kernel._with({name: guess.centre for name, guess in guesses.items()}), X)
        return nested(shape, guesses) | nested(size, getattr(self, size)._guess(X, variance))

    def __repr__(self) -> str:
        return " * ".join(f"({k!r})" if isinstance(k, Sum) else _term(k) for k in (self.k1, self.k2))


def _has_constant(kernel: Kernel) -> bool:
    return isinstance(kernel, Constant) or any(map(_has_constant, kernel._children().values()))


def mean_diagonal(kernel: Kernel, X: Array) -> float:
    """The size of a kernel on a sample of these rows, or 1 if it is zero there."""
    return float(kernel._checked_diag(X[:: max(len(X) // 200, 1)]).mean()) or 1.0


def _term(kernel: Kernel) -> str:
    return f"{kernel.value:.4g}" if isinstance(kernel, Constant) else repr(kernel)
