"""A kernel matrix as a solver receives it: still to be computed, in a cache, or in memory."""

from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from widekern._types import Array
from widekern.gram.jobs import Job
from widekern.gram.site import Site
from widekern.kernels import Kernel
from widekern.kernels.precomputed import Precomputed, Stored, indices


class Problem(NamedTuple):
    """A kernel, its inputs and where to compute it. The inputs may only stand for the `examples`."""

    kernel: Kernel
    X: Array
    site: Site
    examples: Array

    @classmethod
    def of(cls, kernel: Kernel, X: Array, site: Site) -> "Problem":
        return cls(kernel, X, site.here() if isinstance(kernel, Precomputed) else site, X)

    def cached(self, dtype: DTypeLike) -> "Problem":
        """If there is a cache, complete the Gram matrix in it, and read from it from now on."""
        if self.site.cache is None:
            return self
        entry = self.site.entry(self.kernel, self.X, None, dtype)
        return Problem(Stored(entry), indices(len(self.X)), self.site.here(), self.examples)

    def in_memory(self, dtype: DTypeLike) -> "Problem":
        """Compute the Gram matrix, and read from it from now on."""
        matrix = self.kernel._matrix(self.X.astype(dtype, copy=False), None, self.site)
        return Problem(Precomputed(matrix), indices(len(matrix)), self.site.here().less(matrix.nbytes), self.examples)

    def rows(self, chosen: Array) -> "Problem":
        X = self.X[chosen]
        return self._replace(X=X, examples=X if self.examples is self.X else self.examples[chosen])


def cross_job(kernel: Kernel, X: Array, Y: Array, dtype: DTypeLike, site: Site, held: int = 0) -> Job:
    """K(X, Y), read from the cache if there is one."""
    site = Problem.of(kernel, X, site).site
    if site.cache is not None:
        kernel, X, Y, site = Stored(site.entry(kernel, X, Y, dtype)), indices(len(X)), indices(len(Y)), site.here()
        dtype = np.float64  # float32 could not count the rows
    return site.sized_job(kernel, X, Y, dtype, held)
