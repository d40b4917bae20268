"""Checks on settings and arrays, with messages that name the argument."""

import math
from collections.abc import Collection
from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from widekern._errors import InputError
from widekern._types import Array


def check_choice(name: str, value: object, choices: Collection[object]) -> None:
    if not (isinstance(value, str | Real) and value in choices):
        raise InputError(f"{name} must be one of {', '.join(map(repr, choices))}; got {value!r}")


def check_integer(name: str, value: object, low: int, high: float = math.inf) -> None:
    if isinstance(value, bool) or not isinstance(value, Integral) or not low <= int(value) <= high:
        allowed = f"of at least {low}" if high == math.inf else f"from {low} to {high}"
        raise InputError(f"{name} must be a whole number {allowed}; got {value!r}")


def check_positive(name: str, value: object, *, zero: bool = False, infinite: bool = False) -> None:
    """Require a number above zero; `zero` and `infinite` admit the two ends of that range."""
    number: Any = value if isinstance(value, Real) and not isinstance(value, bool) else math.nan
    if not (0 < number < math.inf or (zero and number == 0) or (infinite and number == math.inf)):
        allowed = ("a number" if infinite else "a finite number") + (" of at least 0" if zero else " above 0")
        raise InputError(f"{name} must be {allowed}; got {value!r}")


def check_level(level: float) -> None:
    """Refuse an interval's level unless it is a probability."""
    check_positive("level", level)
    if level >= 1:
        raise InputError(f"level is a probability, so it must be below 1; got {level}")


def finite_array(name: str, values: ArrayLike, *, keep_float32: bool = False) -> Array:
    """`values` as a C-ordered float64 array that is neither empty nor holds NaN or infinity."""
    try:
        array = np.asarray(values)
        if array.dtype.kind not in "biufO":
            raise TypeError(f"its type is {array.dtype}")
        single = keep_float32 and array.dtype == np.float32
        array = np.asarray(array, dtype=np.float32 if single else np.float64, order="C")
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be a dense array of real numbers: {error}") from None
    if array.size == 0:
        raise InputError(f"{name} is empty: its shape is {array.shape}")
    if not (np.isfinite(array.min()) and np.isfinite(array.max())):
        first = np.unravel_index(np.argmin(np.isfinite(array)), array.shape)
        place = f", first at index {list(map(int, first))}" if first else ""
        raise InputError(f"{name} contains {'NaN' if np.isnan(array[first]) else 'infinity'}{place}")
    return array
