"""The range of variances that a precision can carry through a network."""

from __future__ import annotations

import numpy as np
from numpy.typing import DTypeLike

from widekern._types import Array

_MARGIN = 2.0**16


class UnderflowError(ArithmeticError):
    """Depth has made every variance of some layer too small for a precision."""

    def __init__(self, dtype: DTypeLike) -> None:
        super().__init__(dtype)
        self.dtype = np.dtype(dtype)


def smallest_variance(dtype: DTypeLike) -> float:
    """Return the smallest variance whose covariances are still held to full accuracy."""
    return float(np.finfo(dtype).tiny) * _MARGIN


def check_range(variances: Array, dtype: DTypeLike) -> None:
    """Raise `OverflowError` or `UnderflowError` if a layer's variances have left the range of a precision."""
    largest = variances.max()
    if not largest < np.finfo(dtype).max / _MARGIN:
        raise OverflowError
    if 0 < largest < smallest_variance(dtype):
        raise UnderflowError(dtype)
