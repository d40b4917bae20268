"""Approximate posterior variances from landmarks and nearest neighbours.

The process is split into a low-rank part, f = features . w, and a remainder. Given w, the remainder at a point is
predicted from the rows with which it is most correlated. The uncertainty of w comes from all rows, with their
remainders taken as independent noise. With as many landmarks as rows, the result is exact.
"""

import math

import numpy as np

from widekern._types import Array
from widekern.gram import threads
from widekern.gram.memory import require
from widekern.gram.resources import Resources
from widekern.kernels.operations import kernel_tile
from widekern.solvers import landmarks
from widekern.solvers.factor import shifted_factor, solve_lower, square
from widekern.solvers.problem import Problem

LANDMARKS, NEIGHBOURS = 1000, 192

_SHARE_OF_BUDGET = 0.3  # for the features; again for a batch of points; and again for the neighbours' matrices
_COPIES = 5  # of a batch's covariances with all rows, or of those among a point's neighbours
_LARGEST_BATCH = 2**23


def sizes(n: int, groups: int, budget: int) -> tuple[int, int]:
    """Return the numbers of landmarks and of neighbours that there is room for."""
    room = int(_SHARE_OF_BUDGET * budget) // 8
    count = min(LANDMARKS, n, room // (2 * n + groups * min(LANDMARKS, n)))
    near = min(NEIGHBOURS, n - 1, math.isqrt(room // (2 * _COPIES * threads.thread_count())))
    return max(count, 1), max(near, 1)


class Neighbours:
    """Estimates of a Gaussian process's posterior variances.

    `noises` has the variance of each row's noise, above zero, for each of several groups of outputs.
    """

    def __init__(self, problem: Problem, diagonal: Array, noises: list[Array], count: int, near: int) -> None:
        self._kernel, self._X, self._noises = problem.kernel, problem.X, noises
        n, room = len(problem.X), int(_SHARE_OF_BUDGET * problem.resources.budget) // 8
        needed = 8 * count * (2 * n + len(noises) * count)
        job = f"predicting standard deviations with {count:,} landmarks"
        require(needed, problem.resources.budget - 8 * room, job, "fit again under this limit")
        self._near, self._size = near, float(diagonal.max())
        resources = problem.resources.without_cache().less(needed)
        self._basis = landmarks.choose(problem._replace(resources=resources), diagonal, count).basis
        self._features = self._basis.features(problem.X, resources)
        self._remainders = np.maximum(diagonal - np.einsum("ij,ij->i", self._features, self._features), 0)
        self._factors = [
            shifted_factor(square((self._features / np.sqrt(self._remainders + noise)[:, None]).T), 1.0)
            for noise in noises
        ]
        self.batch = max(min(room // _COPIES, _LARGEST_BATCH) // n, 1)
        """How many points to ask about at a time."""

    def covariances(self, X: Array, resources: Resources) -> Array:
        """Compute the kernel between these points and all rows."""
        return resources.sized_job(self._kernel, X, self._X, np.float64).matrix()

    def variances(
        self, X: Array, diagonal: Array, covariances: Array, resources: Resources, left_out: Array | None = None
    ) -> Array:
        """Estimate the function's variance, indexed [point, group]. Training rows may each be `left_out`."""
        features = self._basis.features(X, resources.without_cache())
        own = diagonal - np.einsum("ij,ij->i", features, features)
        remainders = covariances - features @ self._features.T
        strengths = np.square(remainders) / (self._remainders + self._noises[0])
        if left_out is not None:
            strengths[np.arange(len(X)), left_out] = -1
        out, directions = np.empty((len(X), len(self._noises))), np.empty((len(self._noises), *features.shape))

        def condition(point: int) -> None:
            near = np.argpartition(-strengths[point], self._near - 1)[: self._near]
            rows, theirs, between = self._X[near], self._features[near], remainders[point, near]
            among = kernel_tile(self._kernel, rows, rows, np.float64) - theirs @ theirs.T
            for group, noise in enumerate(self._noises):
                # `among` is a difference, whose rounding errors go with the size of the kernel.
                lower = shifted_factor(among, noise[near], self._size)
                weights = solve_lower(lower, solve_lower(lower, between), "T")
                out[point, group] = own[point] - weights @ between
                directions[group, point] = features[point] - weights @ theirs

        threads.run(condition, range(len(X)))
        for group, (factor, noise) in enumerate(zip(self._factors, self._noises, strict=True)):
            whitened = solve_lower(factor, directions[group].T)
            out[:, group] += np.sum(whitened**2, axis=0)
            if left_out is not None:  # take the row's own term out of w's precision
                row = solve_lower(factor, features.T)
                spare = (self._remainders + noise)[left_out] - np.sum(row**2, axis=0)
                out[:, group] += np.sum(whitened * row, axis=0) ** 2 / np.maximum(spare, np.finfo(float).tiny)
        return np.maximum(out, 0)
