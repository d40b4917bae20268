"""Cholesky factors of single blocks, and the one policy for matrices that rounding has made indefinite.

Each function works where its matrix is: in this process, or on the GPU.
"""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
from numpy.typing import DTypeLike
from scipy.linalg import LinAlgError, get_blas_funcs, get_lapack_funcs, lapack, solve_triangular

from widekern._errors import InputError
from widekern._types import Array
from widekern.gram.gpu import gpu

_Factor = TypeVar("_Factor")


def cholesky(block: Array, rounding: Array | float = 0.0) -> Array:
    """The lower factor of a C-ordered matrix, of which only the lower triangle is read. It may be overwritten.

    A squared pivot at or below `rounding` is no more than rounding error, and counts as a failure.
    """
    if isinstance(block, np.ndarray):
        (potrf,) = get_lapack_funcs(["potrf"], [block])
        upper, info = potrf(block.T, lower=False, overwrite_a=True, clean=True)
        lower, pivots = upper.T, np.diagonal(upper)
    else:
        lower, info = gpu().cholesky(block), 0
        pivots = gpu().get(lower.diagonal())
    if info != 0 or not np.all(pivots**2 > rounding):
        raise LinAlgError("the matrix is not numerically positive definite")
    return lower


def pivot_rounding(diagonal: Array, dtype: np.dtype[Any]) -> Array:
    """The rounding error to expect in each squared pivot of a matrix with this diagonal."""
    return (4 + np.sqrt(len(diagonal)) / 4) * float(np.finfo(dtype).eps) * diagonal


def solve_lower(lower: Array, right: Array, trans: str = "N") -> Array:
    """lower^-1 right, or with trans="T", lower'^-1 right."""
    if isinstance(lower, np.ndarray):
        return solve_triangular(lower, right, lower=True, trans=trans, check_finite=False)
    return gpu().solve_triangular(lower, right, trans)


def inverse_factor(lower: Array) -> Array:
    """The inverse of a C-ordered lower triangular matrix, which may be overwritten."""
    if not isinstance(lower, np.ndarray):
        return solve_lower(lower, gpu().arrays.eye(len(lower), dtype=lower.dtype))
    (trtri,) = get_lapack_funcs(["trtri"], [lower])
    return trtri(lower.T, lower=False, overwrite_c=True)[0].T


def inverse_from_factor(lower: Array) -> Array:
    """At least the lower triangle of (lower lower')^-1. The factor may be overwritten."""
    if not isinstance(lower, np.ndarray):
        return square(inverse_factor(lower).T)
    return lapack.dpotri(lower.T, lower=False, overwrite_c=True)[0].T


def square(rows: Array) -> Array:
    """At least the lower triangle of rows rows'."""
    if not isinstance(rows, np.ndarray):
        return rows @ rows.T
    (syrk,) = get_blas_funcs(["syrk"], [rows])
    return (syrk(1.0, rows) if rows.flags.f_contiguous else syrk(1.0, rows.T, trans=True)).T


def add_to_diagonal(matrix: Array, values: Array | float) -> None:
    matrix.flat[:: len(matrix) + 1] += values


def log_determinant(lower: Array) -> float:
    """Of lower lower'."""
    return 2 * float(np.log(lower.diagonal().astype(np.float64)).sum())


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


def shifted_factor(matrix: Array, shift: Array | float, size: float | None = None) -> Array:
    """The Cholesky factor of matrix + diag(shift). Any jitter is relative to `size`, or else to the diagonal."""
    scale = matrix.diagonal() + (not matrix.any()) if size is None else size

    def factorise(jitter: float) -> Array:
        shifted = matrix.copy()
        add_to_diagonal(shifted, shift + jitter * scale)
        return cholesky(shifted)

    return with_jitter(factorise, np.float64)[0]
