"""Constants, and the sums and products of kernels."""

from __future__ import annotations

import math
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
_SAMPLED_ROWS = 200


class Constant(BuiltIn):
    """The kernel k(x, y) = value. A number in a sum or product of kernels becomes one of these.

    Parameters
    ----------
    value : float, default=1.0
        A variance of at least 0. A Gaussian process fits it, unless it is 0.

    Examples
    --------
    >>> from widekern import kernels
    >>> (2.5 * kernels.RBF()).k1
    Constant(value=2.5)
    """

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
    """Two kernels whose entries are combined by one operation."""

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
        self._operation(out, _tile_or_number(second, X, Y), out=out)

    def unchecked_diag(self, X: Array) -> Array:
        return self._operation(self.k1.unchecked_diag(X), self.k2.unchecked_diag(X), dtype=np.float64)

    def subkernel_inputs(self, X: Array) -> dict[str, Array]:
        return {"k1": X, "k2": X}

    def _operands(self) -> dict[str, Kernel]:
        """Return all the terms of a long sum, or all the factors of a long product, however it is bracketed."""
        operands: dict[str, Kernel] = {}
        for name, part in self.named_subkernels().items():
            if isinstance(part, Pair) and part._operation is self._operation:
                operands |= nested(name, part._operands())
            else:
                operands[name] = part
        return operands


class Sum(Pair):
    """The sum of two kernels, which ``k1 + k2`` makes."""

    _operation = np.add

    def weighted_gradient(self, X: Array, Y: Array, weights: Array, wanted: Wanted) -> Gradient:
        first = tile_gradient(self.k1, X, Y, weights, wanted.within("k1"))
        second = tile_gradient(self.k2, X, Y, weights, wanted.within("k2"))
        return _joined(first, second, wanted)

    def suggest_priors(self, X: Array, variance: float | None) -> dict[str, Guess]:
        terms = self._operands()
        share = None if variance is None else variance / len(terms)
        return _flattened({name: suggested_priors(term, X, share) for name, term in terms.items()})

    def __repr__(self) -> str:
        return f"{_term(self.k1)} + {_term(self.k2)}"


class Product(Pair):
    """The product of two kernels, which ``k1 * k2`` makes."""

    _operation = np.multiply

    def weighted_gradient(self, X: Array, Y: Array, weights: Array, wanted: Wanted) -> Gradient:
        first = tile_gradient(self.k1, X, Y, weights * _tile_or_number(self.k2, X, Y), wanted.within("k1"))
        second = tile_gradient(self.k2, X, Y, weights * _tile_or_number(self.k1, X, Y), wanted.within("k2"))
        return _joined(first, second, wanted)

    def suggest_priors(self, X: Array, variance: float | None) -> dict[str, Guess]:
        # Most factors only give the product its shape. The others share equally in making up the size that is left.
        factors = self._operands()
        guesses = {name: suggested_priors(factor, X, None) for name, factor in factors.items()}
        if variance is not None:
            sizing = _sizing_factors(factors, X)
            shaping = [name for name in factors if name not in sizing]
            left = variance / math.prod(_size_at_centres(factors[name], guesses[name], X) for name in shaping)
            for name in sizing:
                guesses[name] = suggested_priors(factors[name], X, left ** (1 / len(sizing)))
        return _flattened(guesses)

    def __repr__(self) -> str:
        return " * ".join(f"({part!r})" if isinstance(part, Sum) else _term(part) for part in (self.k1, self.k2))


def mean_diagonal(kernel: Kernel, X: Array) -> float:
    """Return the size of a kernel on a sample of these rows, or 1 if it is zero there."""
    return float(checked_diag(kernel, X[:: max(len(X) // _SAMPLED_ROWS, 1)]).mean()) or 1.0


def _size_at_centres(kernel: Kernel, guesses: dict[str, Guess], X: Array) -> float:
    return mean_diagonal(with_hyperparameters(kernel, {name: guess.centre for name, guess in guesses.items()}), X)


def _sizing_factors(factors: dict[str, Kernel], X: Array) -> list[str]:
    """Name the factors that set a product's size: its constants, or else those that hold one, or else any that can."""
    return (
        [name for name, factor in factors.items() if isinstance(factor, Constant)]
        or [name for name, factor in factors.items() if _holds_constant(factor)]
        or [name for name, factor in factors.items() if _follows_variance(factor, X)]
    )


def _holds_constant(kernel: Kernel) -> bool:
    return isinstance(kernel, Constant) or any(map(_holds_constant, kernel.named_subkernels().values()))


def _follows_variance(kernel: Kernel, X: Array) -> bool:
    """Tell whether the kernel's priors move with the variance that is asked of it, as a network's weights do."""
    small, large = suggested_priors(kernel, X, 1e-3), suggested_priors(kernel, X, 1e3)
    return any(np.any(guess.centre != large[name].centre) for name, guess in small.items())


def _flattened(guesses: dict[str, dict[str, Guess]]) -> dict[str, Guess]:
    return {name: guess for prefix, own in guesses.items() for name, guess in nested(prefix, own).items()}


def _joined(first: Gradient, second: Gradient, wanted: Wanted) -> Gradient:
    parameters = nested("k1", first.parameters) | nested("k2", second.parameters)
    return Gradient(parameters, first.x + second.x, first.y + second.y) if wanted.inputs else Gradient(parameters)


def _tile_or_number(kernel: Kernel, X: Array, Y: Array) -> Array | float:
    """Return a kernel's tile, or the one number that would fill it."""
    return float(kernel.value) if isinstance(kernel, Constant) else kernel_tile(kernel, X, Y, X.dtype)


def _term(kernel: Kernel) -> str:
    return f"{kernel.value:.4g}" if isinstance(kernel, Constant) else repr(kernel)


def _as_kernel(term: Kernel | float) -> Kernel:
    return term if isinstance(term, Kernel) else Constant(term)


OPERATORS["+"] = lambda first, second: Sum(_as_kernel(first), _as_kernel(second))
OPERATORS["*"] = lambda first, second: Product(_as_kernel(first), _as_kernel(second))
