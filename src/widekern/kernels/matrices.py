"""Whole kernel matrices."""

from __future__ import annotations

from typing import TYPE_CHECKING

from numpy.typing import ArrayLike

from widekern._types import Array
from widekern.gram.resources import Resources
from widekern.kernels.collapse import inspect_gram
from widekern.kernels.evaluation import planned

if TYPE_CHECKING:
    from widekern.kernels.base import Kernel


def kernel_matrix(kernel: Kernel, X: ArrayLike, Y: ArrayLike | None, resources: Resources) -> Array:
    """Compute the Gram matrix of X, or the kernel between X and Y, with the given resources."""
    rows, columns, edge = planned(kernel, X, Y, resources.host_budget)
    matrix = resources.matrix(kernel, rows, None if Y is None else columns, edge)
    if Y is None:
        inspect_gram(kernel, rows, matrix)
    return matrix
