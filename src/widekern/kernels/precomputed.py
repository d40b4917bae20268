"""A matrix that has been computed already, dressed as a kernel so that every solver can use it."""

import numpy as np

from widekern._errors import InputError
from widekern._types import Array
from widekern.gram import tiles
from widekern.gram.cache import Entry
from widekern.kernels.base import BuiltIn


def indices(n: int) -> Array:
    """Return the inputs that stand for the rows of a precomputed matrix."""
    return np.arange(n, dtype=np.float64)[:, None]


def check_symmetric(name: str, matrix: Array) -> None:
    """Refuse a matrix that is not square, or differs from its transpose by more than float32's rounding."""
    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1]:
        raise InputError(f"{name} must be a square matrix, but its shape is {matrix.shape}")
    scale = np.sqrt(np.abs(np.diagonal(matrix)))
    for rows, columns in tiles.lower_tiles(len(matrix), 512):
        if np.any(
            np.abs(matrix[rows, columns] - matrix[columns, rows].T) > 1e-5 * np.outer(scale[rows], scale[columns])
        ):
            raise InputError(f"{name} is not symmetric")


class Precomputed(BuiltIn):
    """The kernel k(i, j) = matrix[i, j] for a matrix in memory, on the inputs that `indices` gives."""

    def __init__(self, matrix: Array) -> None:
        self.matrix = matrix

    def fill_tile(self, X: Array, Y: Array, out: Array) -> None:
        out[...] = self.matrix[np.ix_(_positions(X), _positions(Y))]

    def unchecked_diag(self, X: Array) -> Array:
        if not self.matrix.size:
            raise InputError("this needs the precomputed matrix, which a model file does not keep; fit again")
        return np.diagonal(self.matrix)[_positions(X)]


class Stored(BuiltIn):
    """The kernel k(i, j) = matrix[i, j] for a matrix in a tile cache, on the inputs that `indices` gives."""

    def __init__(self, entry: Entry) -> None:
        self.entry = entry

    def fill_tile(self, X: Array, Y: Array, out: Array) -> None:
        out[...] = self.entry.take(_positions(X), _positions(Y))

    def unchecked_diag(self, X: Array) -> Array:
        return self.entry.diagonal(_positions(X))


def _positions(X: Array) -> Array:
    return X[:, 0].astype(np.intp)
