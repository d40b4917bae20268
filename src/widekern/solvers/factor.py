"""Cholesky factors of single blocks, and the one policy for matrices that rounding has made indefinite."""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
from numpy.typing import DTypeLike
from scipy.linalg import LinAlgError, get_lapack_funcs

from widekern._errors import InputError
from widekern._types import Array

_Factor = TypeVar("_Factor")


def cholesky(block: Array, rounding: Array | float = 0.0) -> Array:
    """Overwrite a C-ordered matrix, of which only the lower triangle is read, with its lower factor.

    A squared pivot at or below `rounding` is no more than rounding error, and counts as a failure.
    """
    (potrf,) = get_lapack_funcs(["potrf"], [block])
    upper, info = potrf(block.T, lower=False, overwrite_a=True, clean=True)
    if info != 0 or not np.all(np.diagonal(upper) ** 2 > rounding):
        raise LinAlgError("the matrix is not numerically positive definite")
    return upper.T


def pivot_rounding(diagonal: Array, dtype: np.dtype[Any]) -> Array:
    """The rounding error to expect in each squared pivot of a matrix with this diagonal."""
    return (4 + np.sqrt(len(diagonal)) / 4) * float(np.finfo(dtype).eps) * diagonal


def inverse_factor(lower: Array) -> Array:
    """Overwrite a C-ordered lower triangular matrix with its inverse."""
    (trtri,) = get_lapack_funcs(["trtri"], [lower])
    return trtri(lower.T, lower=False, overwrite_c=True)[0].T


def with_jitter(factorise: Callable[[float], _Factor], dtype: DTypeLike, above: float = -1) -> tuple[_Factor, float]:
    """factorise(jitter) for the least jitter, relative to the mean of the diagonal, at which it succeeds."""
    exponents = range(-5, -1) if dtype == np.float32 else range(-10, -3)
    for jitter in (0.0, *(10.0**exponent for exponent in exponents)):
        if jitter > above:
            try:
                return factorise(jitter), jitter
            except LinAlgError:
                continue
    raise InputError(
        f"the kernel matrix is not positive semi-definite, even with {jitter:g} of its diagonal added. "
        "If the kernel or the matrix is your own, check it; otherwise use float64, or regularise more."
    )
