"""Checking and reshaping the examples that a kernel is given."""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import ArrayLike

from widekern._checks import finite_array
from widekern._errors import InputError
from widekern._types import Array
from widekern.gram import tiles

_NUMBERS_AT_A_TIME = 2**19


def as_rows(name: str, values: ArrayLike) -> Array:
    """Return finite examples along the first axis. Float32 stays float32, and everything else becomes float64."""
    rows = finite_array(name, values, keep_float32=True)
    if rows.ndim < 2:
        raise InputError(
            f"{name} must have one row per example, but its shape is {rows.shape}. "
            f"If each number is one example, pass {name}.reshape(-1, 1); if they are all one, {name}.reshape(1, -1)."
        )
    return rows


def floats(X: Array) -> Array:
    """Return the rows in memory and in C order. Float32 stays float32, and everything else becomes float64."""
    return np.ascontiguousarray(X, np.float32 if X.dtype == np.float32 else np.float64)


def in_bands(X: Array) -> Iterator[Array]:
    """Yield a few rows at a time as floating-point numbers, since X may be the mapping of a large file."""
    return (floats(X[band]) for band in tiles.split_rows(len(X), X[0].size, _NUMBERS_AT_A_TIME))


def feature_variances(X: Array) -> Array:
    """Return the variance of each feature. That of a constant feature is exactly 0."""
    mean = X.mean(axis=0, dtype=np.float64)
    squares = sum(np.square(rows - mean).sum(axis=0) for rows in in_bands(X))
    return np.where(X.min(axis=0) < X.max(axis=0), squares / len(X), 0).ravel()


def flat(X: Array) -> Array:
    """Return each example as one vector."""
    return X.reshape(len(X), X[0].size)


def column_positions(columns: int | Sequence[int], X: Array | None = None) -> Array:
    """Return one position or a list of them as an array. Given X, each must be one of its features."""
    positions = np.atleast_1d(columns)
    if positions.dtype.kind not in "iu" or positions.ndim > 1 or not positions.size:
        raise InputError(f"columns must be a position or a list of positions, counted from 0; got {columns!r}")
    if X is not None and not -X[0].size <= positions.min() <= positions.max() < X[0].size:
        raise InputError(f"the kernel asks for columns {columns!r}, but the inputs have {X[0].size} features")
    return positions
