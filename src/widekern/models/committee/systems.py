"""The committee's dense linear algebra, which is all in single precision."""

import numpy as np

from widekern._types import Array
from widekern.kernels import Kernel
from widekern.solvers import factor

OFFSET = 1.0
"""A constant that is added to every kernel, so that each batch and cell finds its own mean."""


def gram(kernel: Kernel, X: Array, Y: Array) -> Array:
    """Compute a kernel matrix on the calling thread."""
    out = np.empty((len(X), len(Y)), np.float32)
    kernel.fill_tile(X, Y, out)
    return out


def factor_of(matrix: Array, noise: float) -> Array:
    """Return the Cholesky factor of a Gram matrix with the offset and the noise, and with jitter if it needs that."""

    def factorise(jitter: float) -> Array:
        shifted = matrix + np.float32(OFFSET)
        factor.add_to_diagonal(shifted, noise + jitter * shifted.diagonal().mean())
        return factor.cholesky(shifted, noise / 4)

    return factor.with_jitter(factorise, np.float32)[0]


def inverse_factor_of(matrix: Array, noise: float) -> Array:
    """Return the inverse of `factor_of`."""
    return factor.inverse_factor(factor_of(matrix, noise))
