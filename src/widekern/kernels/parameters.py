"""A kernel's hyperparameters: their values, the ranges that it declares for them, and their default priors."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import numpy as np

from widekern._errors import InputError
from widekern._types import Array
from widekern.kernels.nesting import nested, value_at, with_values, within

if TYPE_CHECKING:
    from widekern.kernels.base import Kernel

_AnyKernel = TypeVar("_AnyKernel", bound="Kernel")
POSITIVE = 0.0, math.inf
SIGNED = -math.inf, math.inf
_NAMED_RANGES = {"positive": POSITIVE, "signed": SIGNED}


class Guess(NamedTuple):
    """The default prior of one hyperparameter, which is also where a search for it starts.

    Parameters
    ----------
    centre : float or ndarray
        The prior's median.
    spread : float, default=2.0
        The standard deviation of the logarithm if `positive`, and otherwise that of the value.
    positive : bool, default=True
        Whether the prior is log-normal. Otherwise it is normal.
    is_length : bool, default=False
        Whether the value is a distance between inputs.
    is_period : bool, default=False
        Whether the value is a period of the inputs.
    inputs : ndarray or None, default=None
        For a length or a period, the flat rows that its own kernel sees, after any choice of columns, warp or
        scaling. The value is in their units, and a vector has one entry for each of their features.
    bounds : pair of float, default=(-inf, inf)
        The ends of a range that the value must stay within, in its own units.
    off_at_zero : bool, default=True
        Whether a value of exactly zero switches a part of the kernel off, and so is not fitted.
    """

    centre: Any
    spread: float = 2.0
    positive: bool = True
    is_length: bool = False
    is_period: bool = False
    inputs: Array | None = None
    bounds: tuple[float, float] = SIGNED
    off_at_zero: bool = True


def own_values(kernel: Kernel) -> dict[str, Any]:
    """Return the values of the hyperparameters that the kernel itself declares, without those of its subkernels."""
    return {name: np.asarray(value_at(kernel, name), float)[()] for name in kernel.hyperparameters}


def hyperparameter_values(kernel: Kernel) -> dict[str, Any]:
    """Return the value of every hyperparameter under its nested name."""
    values = own_values(kernel)
    for prefix, part in kernel.named_subkernels().items():
        values |= nested(prefix, hyperparameter_values(part))
    return values


def with_hyperparameters(kernel: _AnyKernel, values: Mapping[str, Any]) -> _AnyKernel:
    """Return a copy in which the named hyperparameters have new values. It is much cheaper than `set_params`."""
    parts = kernel.named_subkernels()
    changed = kernel.with_subkernels({name: with_hyperparameters(parts[name], within(name, values)) for name in parts})
    own = {name: values[name] for name in kernel.hyperparameters if name in values}
    plain = {name: value if np.ndim(value) else float(value) for name, value in own.items()}
    return with_values(changed, plain) if plain else changed


def _own_ranges(kernel: Kernel) -> dict[str, tuple[float, float]]:
    """Return the ranges of the kernel's own hyperparameters. One that is only named is signed if it is negative."""
    declarations = kernel.hyperparameters
    if isinstance(declarations, Mapping):
        return {name: _declared_range(kernel, name, declared) for name, declared in declarations.items()}
    return {name: SIGNED if np.any(value < 0) else POSITIVE for name, value in own_values(kernel).items()}


def _declared_range(kernel: Kernel, name: str, declared: Any) -> tuple[float, float]:
    try:
        low, high = _NAMED_RANGES[declared] if isinstance(declared, str) else map(float, declared)
    except (KeyError, TypeError, ValueError):
        low = high = math.nan
    if not low < high:
        raise InputError(
            f"{type(kernel).__name__} must declare its hyperparameter {name!r} as 'positive', as 'signed', or by a "
            f"pair (low, high); got {declared!r}"
        )
    return low, high


def hyperparameter_ranges(kernel: Kernel) -> dict[str, tuple[float, float]]:
    """Return the lowest and highest value of every hyperparameter under its nested name."""
    ranges = _own_ranges(kernel)
    for prefix, part in kernel.named_subkernels().items():
        ranges |= nested(prefix, hyperparameter_ranges(part))
    return ranges


def check_ranges(kernel: Kernel) -> None:
    """Refuse a hyperparameter that lies outside the range declared for it."""
    if not isinstance(kernel.hyperparameters, Mapping):
        return
    values = own_values(kernel)
    for name, (low, high) in _own_ranges(kernel).items():
        value = values[name]
        if not np.all((low <= value) & (value <= high)):
            raise InputError(f"{type(kernel).__name__}'s {name} must be from {low:g} to {high:g}; got {value}")


def default_guess(value: Any, low: float, high: float) -> Guess:
    """Return a wide prior around a hyperparameter's present value, of the family that suits its range."""
    if (low, high) == POSITIVE:
        return Guess(value)
    if low > 0:
        return Guess(value, bounds=(low, high))
    spread = (high - low) / 2 if math.isfinite(high - low) else 2 * max(float(np.abs(value).max()), 1.0)
    return Guess(value, spread, positive=False, bounds=(low, high), off_at_zero=False)


def suggested_priors(kernel: Kernel, X: Array, variance: float | None) -> dict[str, Guess]:
    """Return a default prior for each hyperparameter, given the inputs and the variance that the kernel should have."""
    guesses = dict(kernel.suggest_priors(X, variance))
    for name, declared in _own_ranges(kernel).items():
        if name in guesses and declared not in (POSITIVE, SIGNED):
            guesses[name] = guesses[name]._replace(bounds=declared)
    return guesses
