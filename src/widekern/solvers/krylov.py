"""Conjugate gradients for several right-hand sides at once, and what their coefficients say of the spectrum."""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from scipy.linalg import LinAlgError, eigh_tridiagonal

from widekern._types import Array


class Step(NamedTuple):
    """One iteration of conjugate gradients."""

    move: Array
    """What to add to the solution."""
    estimate: float
    """The recurrence's residual, relative to the first."""
    length: Array
    """For each column, the length of the step along the direction."""
    turn: Array
    """For each column, the share of the old direction in the next."""


def steps(apply: Callable[[Array], tuple[Array, Array]], residual: Array) -> Iterator[Step]:
    """Yield the iterations from zero, without end. They overwrite `residual`.

    `apply` gives the preconditioned matrix times a direction, and that direction in the solution's own coordinates.
    """
    direction, squares = residual.copy(), _dots(residual, residual)
    start = float(squares.sum()) or 1.0
    while True:
        image, lifted = apply(direction)
        curvature = _dots(direction, image)
        if not (curvature >= 0).all():
            raise LinAlgError("the matrix is not numerically positive definite")
        length = _ratio(squares, curvature)
        residual -= length * image
        previous, squares = squares, _dots(residual, residual)
        turn = _ratio(squares, previous)
        direction = residual + turn * direction
        yield Step(length * lifted, (float(squares.sum()) / start) ** 0.5, length, turn)


def progress(residual: float, tol: float) -> float:
    """Return the share of the way from a relative residual of 1 to `tol`, if convergence is geometric."""
    return max(math.log(max(residual, tol)) / math.log(tol), 0)


def log_quadrature(lengths: Array, turns: Array) -> float:
    """Estimate z' log(A) z / z'z from conjugate gradients' coefficients on A x = z (Ubaru, Chen and Saad 2017)."""
    lengths, turns = lengths[lengths > 0], turns[lengths > 0][:-1]
    diagonal = 1 / lengths + np.append(0, turns / lengths[:-1])
    values, vectors = eigh_tridiagonal(diagonal, np.sqrt(turns) / lengths[:-1])
    return float(vectors[0] ** 2 @ np.log(values))


def _dots(first: Array, second: Array) -> Array:
    return np.einsum("ij,ij->j", first, second)


def _ratio(top: Array, bottom: Array) -> Array:
    """Return top / bottom, and 0 for an output that is already solved."""
    return top / np.where(bottom > 0, bottom, np.inf)
