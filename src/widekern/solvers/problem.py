"""A kernel matrix as a solver receives it: still to be computed, in a cache, or in memory."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from widekern._types import Array
from widekern.gram.jobs import Job
from widekern.gram.resources import Resources
from widekern.kernels import Kernel
from widekern.kernels.operations import kernel_matrix
from widekern.kernels.precomputed import Precomputed, Stored, indices


class Problem(NamedTuple):
    """A kernel, its inputs, and the resources with which to compute its Gram matrix.

    Parameters
    ----------
    kernel : Kernel
        The kernel. For a matrix that is already computed, it looks its entries up.
    X : ndarray of shape (n, ...)
        The kernel's inputs, which for such a matrix are row numbers.
    resources : Resources
        The memory budget, and the cache, cluster or device to use.
    examples : ndarray of shape (n, ...)
        The examples for which X stands. Usually they are X itself.
    """

    kernel: Kernel
    X: Array
    resources: Resources
    examples: Array

    @classmethod
    def of(cls, kernel: Kernel, X: Array, resources: Resources) -> Problem:
        """Make the problem of a kernel on some examples. A precomputed matrix stays on this machine.

        Parameters
        ----------
        kernel : Kernel
            The kernel.
        X : ndarray of shape (n, ...)
            Its checked inputs.
        resources : Resources
            What the computation may use.

        Returns
        -------
        Problem
            The problem. Nothing is computed yet.
        """
        return cls(kernel, X, resources.here() if isinstance(kernel, Precomputed) else resources, X)

    def cached(self, dtype: DTypeLike) -> Problem:
        """If there is a cache, complete the Gram matrix in it, and read from it from now on.

        Parameters
        ----------
        dtype : dtype
            The precision in which to store the matrix.

        Returns
        -------
        Problem
            A problem that reads the cache, or this one if there is no cache.
        """
        if self.resources.cache is None:
            return self
        entry = self.resources.entry(self.kernel, self.X, None, dtype)
        return Problem(Stored(entry), indices(len(self.X)), self.resources.here(), self.examples)

    def in_memory(self, dtype: DTypeLike) -> Problem:
        """Compute the Gram matrix, and read from it from now on.

        Parameters
        ----------
        dtype : dtype
            The precision in which to hold the matrix.

        Returns
        -------
        Problem
            A problem that reads the matrix, and whose budget is less by its size.
        """
        matrix = kernel_matrix(self.kernel, self.X.astype(dtype, copy=False), None, self.resources)
        return Problem(
            Precomputed(matrix), indices(len(matrix)), self.resources.here().less_on_host(matrix.nbytes), self.examples
        )

    def matrix(self) -> Array:
        """Compute the whole Gram matrix.

        Returns
        -------
        ndarray of shape (n, n)
            A new array in float64.
        """
        return kernel_matrix(self.kernel, self.X.astype(np.float64, copy=False), None, self.resources)

    def product(self, vectors: Array) -> Array:
        """Multiply the Gram matrix by some vectors in float64, a tile at a time, without storing it.

        Parameters
        ----------
        vectors : ndarray of shape (n, n_vectors)
            A vector in each column.

        Returns
        -------
        ndarray of shape (n, n_vectors)
            K @ vectors.
        """
        return self.resources.sized_job(self.kernel, self.X, None, np.float64, vectors.nbytes).product(vectors)

    def rows(self, chosen: Array) -> Problem:
        """Restrict the problem to some of its rows.

        Parameters
        ----------
        chosen : ndarray of int
            The positions of those rows, in the order wanted.

        Returns
        -------
        Problem
            The smaller problem.
        """
        X = self.X[chosen]
        return self._replace(X=X, examples=X if self.examples is self.X else self.examples[chosen])


def cross_job(kernel: Kernel, X: Array, Y: Array, dtype: DTypeLike, resources: Resources, held: int = 0) -> Job:
    """Return a job for K(X, Y) whose tiles fit beside `held` bytes. It reads from the cache if there is one."""
    resources = Problem.of(kernel, X, resources).resources
    if resources.cache is not None:
        kernel = Stored(resources.entry(kernel, X, Y, dtype))
        X, Y = indices(len(X)), indices(len(Y))
        resources = resources.here()
        dtype = np.float64  # float32 could not count the rows
    return resources.sized_job(kernel, X, Y, dtype, held)
