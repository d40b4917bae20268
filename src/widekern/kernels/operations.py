"""What solvers and models do with a kernel. They reach its values only through these functions."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from widekern._types import Array
from widekern.gram import tiles
from widekern.gram.resources import Resources
from widekern.kernels.base import Kernel
from widekern.kernels.collapse import sample_rows
from widekern.kernels.gradients import Gradient, Guess


def checked_diag(kernel: Kernel, X: Array, dtype: DTypeLike | None = None) -> Array:
    """Return k(x, x) for each row, once the kernel's parameters and the rows have proved valid."""
    return kernel._checked_diag(X, dtype)


def kernel_tile(kernel: Kernel, X: Array, Y: Array, dtype: DTypeLike = np.float64) -> Array:
    """Compute the kernel between two sets of checked rows on the calling thread."""
    return tiles.computed_tile(kernel._fill, X, Y, dtype)


def kernel_matrix(kernel: Kernel, X: Array, Y: Array | None, resources: Resources) -> Array:
    """Compute the whole kernel matrix with the given resources."""
    return kernel._matrix(X, Y, resources)


def contracted_gradient(
    kernel: Kernel, X: Array, Y: Array, weights: Callable[[tiles.Tile], Array], work: list[tiles.Tile]
) -> Gradient:
    """Differentiate the sum of weights times the kernel over the tiles in `work`, on all threads."""
    return kernel._contraction(X, Y, weights, work)


def footprint_of(kernel: Kernel, X: Array) -> tiles.Footprint:
    """Return the memory that one thread needs to compute a tile of this kernel."""
    return kernel._footprint(X)


def hyperparameter_values(kernel: Kernel) -> dict[str, Any]:
    """Return the value of every hyperparameter under its nested name."""
    return kernel._hyperparameters()


def with_hyperparameters(kernel: Kernel, values: Mapping[str, Any]) -> Kernel:
    """Return a copy of the kernel in which the named hyperparameters have new values."""
    return kernel._with(values)


def suggested_priors(kernel: Kernel, X: Array, variance: float | None) -> dict[str, Guess]:
    """Return a default prior for each hyperparameter, given the inputs and the variance that the kernel should have."""
    return kernel._guess(X, variance)


def subkernels(kernel: Kernel) -> dict[str, Kernel]:
    """Return the kernels that this one is made of, by the prefix of their hyperparameters."""
    return kernel._children()


def is_network(kernel: Kernel) -> bool:
    """Tell whether the kernel is itself the limit of a neural network."""
    return kernel._is_network


def warn_if_collapsed(kernel: Kernel, X: Array) -> None:
    """Warn if depth has made a network's kernel numerically constant on a sample of these rows."""
    if kernel._is_network:
        kernel(X[sample_rows(len(X))].astype(np.float64))
