"""Constants, and the sums and products of kernels."""

from typing import ClassVar

import numpy as np

from widekern._checks import check_positive
from widekern._types import Array
from widekern.kernels.base import OPERATORS, BuiltIn, Kernel, check_kernel
from widekern.kernels.evaluation import checked_diag, kernel_tile
from widekern.kernels.gradients import Gradient, Wanted, tile_gradient
from widekern.kernels.nesting import nested
from widekern.kernels.parameters import Guess, suggested_priors, with_hyperparameters

_AMPLITUDE_SPREAD = 2.5


class Constant(BuiltIn):
    """k(x, y) = value. A number in a sum or product of kernels becomes one of these."""

    hyperparameters = ("value",)

    def __init__(self, value: float = 1.0) -> None:
        self.value = value
        self.validate_arguments()

    def validate_arguments(self) -> None:
        check_positive("a kernel's constant", self.value, zero=True)

    def fill_tile(self, X: Array, Y: Array, out: Array) -> None:
        out[...] = self.value

    def unchecked_diag(self, X: Array) -> Array:
        return np.full(len(X), float(self.value))

    def weighted_gradient(self, X: Array, Y: Array, weights: Array, wanted: Wanted) -> Gradient:
        return Gradient({"value": weights.sum()}, np.zeros_like(X), np.zeros_like(Y))

    def suggest_priors(self, X: Array, variance: float | None) -> dict[str, Guess]:
        return {"value": Guess(variance or 1.0, _AMPLITUDE_SPREAD)}


class Pair(BuiltIn):
    _operation: ClassVar[np.ufunc]

    def __init__(self, k1: Kernel, k2: Kernel) -> None:
        self.k1 = k1
        self.k2 = k2
        self.validate_arguments()

    def validate_arguments(self) -> None:
        check_kernel("k1", self.k1)
        check_kernel("k2", self.k2)

    def fill_tile(self, X: Array, Y: Array, out: Array) -> None:
        first, second = (self.k2, self.k1) if isinstance(self.k1, Constant) else (self.k1, self.k2)
        first.fill_tile(X, Y, out)
        self._operation(out, _values(second, X, Y), out=out)

    def unchecked_diag(self, X: Array) -> Array:
        return self._operation(self.k1.unchecked_diag(X), self.k2.unchecked_diag(X), dtype=np.float64)

    def subkernel_inputs(self, X: Array) -> dict[str, Array]:
        return {"k1": X, "k2": X}

    def _joined(self, first: Gradient, second: Gradient) -> Gradient:
        parameters = nested("k1", first.parameters) | nested("k2", second.parameters)
        if first.x is None or second.x is None:
            return Gradient(parameters)
        return Gradient(parameters, first.x + second.x, first.y + second.y)


def _values(kernel: Kernel, X: Array, Y: Array) -> Array | float:
    """A kernel's tile, or the one number that fills it."""
    return float(kernel.value) if isinstance(kernel, Constant) else kernel_tile(kernel, X, Y, X.dtype)


class Sum(Pair):
    """k1 + k2."""

    _operation = np.add

    def weighted_gradient(self, X: Array, Y: Array, weights: Array, wanted: Wanted) -> Gradient:
        return self._joined(
            tile_gradient(self.k1, X, Y, weights, wanted.within("k1")),
            tile_gradient(self.k2, X, Y, weights, wanted.within("k2")),
        )

    def suggest_priors(self, X: Array, variance: float | None) -> dict[str, Guess]:
        half = None if variance is None else variance / 2
        return nested("k1", suggested_priors(self.k1, X, half)) | nested("k2", suggested_priors(self.k2, X, half))

    def __repr__(self) -> str:
        return f"{_term(self.k1)} + {_term(self.k2)}"


class Product(Pair):
    """k1 * k2."""

    _operation = np.multiply

    def weighted_gradient(self, X: Array, Y: Array, weights: Array, wanted: Wanted) -> Gradient:
        first = tile_gradient(self.k1, X, Y, weights * _values(self.k2, X, Y), wanted.within("k1"))
        return self._joined(first, tile_gradient(self.k2, X, Y, weights * _values(self.k1, X, Y), wanted.within("k2")))

    def suggest_priors(self, X: Array, variance: float | None) -> dict[str, Guess]:
        """One factor, the one with a constant if there is one, makes up the size that the other leaves."""
        shape, size = ("k1", "k2") if _has_constant(self.k2) and not _has_constant(self.k1) else ("k2", "k1")
        kernel = getattr(self, shape)
        guesses = suggested_priors(kernel, X, None)
        if variance is not None:
            variance /= mean_diagonal(
                with_hyperparameters(kernel, {name: guess.centre for name, guess in guesses.items()}), X
            )
        return nested(shape, guesses) | nested(size, suggested_priors(getattr(self, size), X, variance))

    def __repr__(self) -> str:
        return " * ".join(f"({k!r})" if isinstance(k, Sum) else _term(k) for k in (self.k1, self.k2))


def _has_constant(kernel: Kernel) -> bool:
    return isinstance(kernel, Constant) or any(map(_has_constant, kernel.named_subkernels().values()))


def mean_diagonal(kernel: Kernel, X: Array) -> float:
    """The size of a kernel on a sample of these rows, or 1 if it is zero there."""
    return float(checked_diag(kernel, X[:: max(len(X) // 200, 1)]).mean()) or 1.0


def _term(kernel: Kernel) -> str:
    return f"{kernel.value:.4g}" if isinstance(kernel, Constant) else repr(kernel)


def _as_kernel(term: Kernel | float) -> Kernel:
    return term if isinstance(term, Kernel) else Constant(term)


OPERATORS["+"] = lambda first, second: Sum(_as_kernel(first), _as_kernel(second))
OPERATORS["*"] = lambda first, second: Product(_as_kernel(first), _as_kernel(second))
