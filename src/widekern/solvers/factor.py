"""Dense factorisations, and the one policy for matrices that rounding has made indefinite.

Each function works where its matrix is: in this process, or on the GPU. OpenBLAS's threaded `syrk`, on which `potrf`,
`potri` and `A @ A.T` all rest, overruns its buffer from about 15,200 rows with AVX-512, and so kills the process.
Matrices of more than `LARGEST_CALL` rows are therefore worked on in place, a block at a time.
"""

from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import numpy as np
from numpy.typing import DTypeLike
from scipy.linalg import LinAlgError, get_blas_funcs, solve_triangular

from widekern._errors import InputError
from widekern._types import Array
from widekern.compute.lapack import on_lower_triangle
from widekern.gram import tiles
from widekern.gram.gpu import gpu

LARGEST_CALL = 8192
"""The most rows of a symmetric matrix that one call to BLAS or LAPACK is given."""

_BLOCK = 1536
_Factor = TypeVar("_Factor")


def _is_too_large(matrix: Array) -> bool:
    return isinstance(matrix, np.ndarray) and len(matrix) > LARGEST_CALL


def cholesky(matrix: Array, rounding: Array | float = 0.0) -> Array:
    """Return the lower factor of a C-ordered matrix, of which only the lower triangle is read. It may be overwritten.

    A squared pivot at or below `rounding` is no more than rounding error, and raises `LinAlgError`.
    """
    if _is_too_large(matrix):
        blocks, rounding = tiles.split(len(matrix), _BLOCK), np.broadcast_to(rounding, len(matrix))
        for rows in factorise_panels(blocks, [matrix[rows] for rows in blocks], rounding):
            matrix[rows, rows.stop :] = 0
        return matrix
    if isinstance(matrix, np.ndarray):
        lower, succeeded = on_lower_triangle("potrf", matrix)
        pivots = lower.diagonal()
    else:
        lower, succeeded = gpu().cholesky(matrix), True
        pivots = gpu().get(lower.diagonal())
    if not succeeded or not np.all(pivots**2 > rounding):
        raise LinAlgError("the matrix is not numerically positive definite")
    return lower


def factorise_panels(blocks: list[slice], panels: list[Array], rounding: Array) -> Iterator[slice]:
    """Overwrite a symmetric matrix by its Cholesky factor, and yield each block of columns when it is finished.

    Each panel holds one block's rows, from column 0 at least as far as the diagonal.
    """
    for index, (columns, pivot) in enumerate(zip(blocks, panels, strict=True)):
        done = pivot[:, : columns.start]
        corner = cholesky(np.tril(pivot[:, columns]) - done @ done.T, rounding[columns])
        pivot[:, columns] = corner
        for panel in panels[index + 1 :]:
            rest = panel[:, columns] - panel[:, : columns.start] @ done.T
            panel[:, columns] = solve_lower(corner, rest.T).T
        yield columns


def pivot_rounding(diagonal: Array, dtype: np.dtype[Any]) -> Array:
    """Return the rounding error to expect in each squared pivot of a matrix with this diagonal."""
    return (4 + np.sqrt(len(diagonal)) / 4) * float(np.finfo(dtype).eps) * diagonal


def solve_lower(lower: Array, right: Array, trans: str = "N") -> Array:
    """Solve with a lower triangular matrix or, if `trans` is "T", with its transpose."""
    if isinstance(lower, np.ndarray):
        return solve_triangular(lower, right, lower=True, trans=trans, check_finite=False)
    return gpu().solve_triangular(lower, right, trans)


def inverse_factor(lower: Array) -> Array:
    """Return the inverse of a C-ordered lower triangular matrix, which may be overwritten."""
    if not isinstance(lower, np.ndarray):
        return solve_lower(lower, gpu().arrays.eye(len(lower), dtype=lower.dtype))
    if not _is_too_large(lower):
        return on_lower_triangle("trtri", lower)[0]
    blocks = tiles.split(len(lower), _BLOCK)
    for index, rows in enumerate(blocks):  # the rows above are those of the inverse already
        corner = np.tril(lower[rows, rows])
        for columns in blocks[:index]:
            between = slice(columns.start, rows.start)
            lower[rows, columns] = solve_lower(corner, lower[rows, between] @ lower[between, columns])
            lower[rows, columns] *= -1
        lower[rows, rows] = inverse_factor(corner)
    return lower


def inverse_from_factor(lower: Array) -> Array:
    """Return at least the lower triangle of a matrix's inverse, from its Cholesky factor, which may be overwritten."""
    if not isinstance(lower, np.ndarray):
        return square(inverse_factor(lower).T)
    if not _is_too_large(lower):
        return on_lower_triangle("potri", lower)[0]
    inverse = inverse_factor(lower)
    for rows, columns in tiles.lower_tiles(len(inverse), _BLOCK):  # in this order, no tile is needed once it is written
        inverse[rows, columns] = inverse[rows.start :, rows].T @ inverse[rows.start :, columns]
    return inverse


def square(rows: Array, *, mirrored: bool = False) -> Array:
    """Return `rows @ rows.T`. Unless it is `mirrored`, only its lower triangle is meaningful."""
    if _is_too_large(rows):
        out = np.zeros((len(rows), len(rows)), rows.dtype)
        for tile in tiles.lower_tiles(len(rows), _BLOCK):
            np.matmul(rows[tile[0]], rows[tile[1]].T, out=out[tile])
            if mirrored:
                tiles.mirror(out, tile)
        return out
    if mirrored or not isinstance(rows, np.ndarray):
        return rows @ rows.T
    (syrk,) = get_blas_funcs(["syrk"], [rows])
    return (syrk(1.0, rows) if rows.flags.f_contiguous else syrk(1.0, rows.T, trans=True)).T


def add_to_diagonal(matrix: Array, values: Array | float) -> None:
    """Add to the diagonal of a square matrix, in place."""
    matrix.flat[:: len(matrix) + 1] += values


def log_determinant(lower: Array) -> float:
    """Return the log determinant of a matrix, from its Cholesky factor."""
    return 2 * float(np.log(lower.diagonal().astype(np.float64)).sum())


def with_jitter(factorise: Callable[[float], _Factor], dtype: DTypeLike, above: float = -1) -> tuple[_Factor, float]:
    """Return `factorise(jitter)` and the jitter, for the least one beyond `above` at which no `LinAlgError` is raised.

    The jitter is what to add to the diagonal, relative to the diagonal's mean.
    """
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
    """Factorise a copy of matrix + diag(shift). Any jitter is relative to `size`, or else to the diagonal."""
    scale = matrix.diagonal() + (not matrix.any()) if size is None else size

    def factorise(jitter: float) -> Array:
        shifted = matrix.copy()
        add_to_diagonal(shifted, shift + jitter * scale)
        return cholesky(shifted)

    return with_jitter(factorise, np.float64)[0]
