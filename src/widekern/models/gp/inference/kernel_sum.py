"""What the posteriors share whose mean is a sum of kernels: they answer a query from its covariance with their rows."""

from abc import abstractmethod
from collections.abc import Iterable

import numpy as np

from widekern._types import Array
from widekern.gram import tiles
from widekern.gram.memory import require
from widekern.gram.resources import Resources
from widekern.kernels.operations import checked_diag, kernel_matrix
from widekern.models.gp.noise import by_output
from widekern.models.gp.protocols import Posterior, Query
from widekern.solvers.problem import cross_job

_ENTRIES_AT_A_TIME = 2**22
_COPIES = 8  # of a batch of cross covariances, with the tiles that fill it


class KernelSumPosterior(Posterior):
    """A subclass says how much of a query's prior covariance the data explain. All of it is in the kernel's units."""

    @abstractmethod
    def explained(self, cross: Array, resources: Resources) -> Iterable[Array]:
        """For each noise, give the covariance that the data explain, from that of the support with the query."""

    def variances(self, cross: Array, prior_variances: Array, resources: Resources) -> Array:
        """Return the variances that are left, indexed [point, noise]. A subclass can avoid the whole covariance."""
        return np.column_stack([prior_variances - np.diagonal(part) for part in self.explained(cross, resources)])

    def held_bytes(self, resources: Resources) -> int:
        """Return the memory that the posterior itself needs."""
        return 0

    def batches(self, count: int, resources: Resources) -> list[slice]:
        """Cut some points into batches whose covariances with the support fit beside the posterior and the results."""
        room = (resources.budget - self.held_bytes(resources) - 16 * count * self.weights.shape[1]) // (8 * _COPIES)
        return tiles.split_rows(count, len(self.support), min(_ENTRIES_AT_A_TIME, room))

    def cross(self, query: Query, rows: slice, resources: Resources) -> Array:
        """Return the prior covariance of the support with some of a query's functionals."""
        X, support = query.X[rows], query.support_rows(self.support)
        held = self.held_bytes(resources) + 24 * len(X) * len(support)
        return cross_job(query.kernel, X, support, np.float64, resources.without_cache(), held).matrix().T

    def mean(self, query: Query, resources: Resources) -> Array:
        """Return the means, computed tile by tile."""
        checked_diag(query.kernel, query.X)
        support, results = query.support_rows(self.support), 8 * len(query.X) * self.weights.shape[1]
        return cross_job(query.kernel, query.X, support, np.float64, resources, results).product(self.weights)

    def moments(self, query: Query, resources: Resources) -> tuple[Array, Array]:
        """Return the means and the variances, computed a batch of points at a time."""
        prior_variances = checked_diag(query.kernel, query.X)
        means, variances = np.empty((2, len(query.X), self.weights.shape[1]))
        for rows in self.batches(len(query.X), resources):
            cross = self.cross(query, rows, resources)
            means[rows] = cross.T @ self.weights
            variances[rows] = by_output(self.process.noises, self.variances(cross, prior_variances[rows], resources))
        return means, np.maximum(variances, 0) * self.process.data.scales**2

    def joint(self, query: Query, operator: Array | None, resources: Resources) -> tuple[Array, Array]:
        """Return the means and the whole covariance."""
        before = prior_covariance(query, operator, len(self.support), self.weights.shape[1], resources)
        cross = self.cross(query, slice(None), resources)
        if operator is not None:
            cross = cross @ operator.T
        return cross.T @ self.weights, self.remaining(before, self.explained(cross, resources))

    def remaining(self, before: Array, explained: Iterable[Array | float]) -> Array:
        """Take what each noise explains from a prior covariance. The result is indexed [point, point, output]."""
        scales = self.process.data.scales
        covariance = np.empty((*before.shape, len(scales)))
        for noise, part in zip(self.process.noises, explained, strict=True):
            after = before - part
            after = (after + after.T) / 2
            np.fill_diagonal(after, np.maximum(np.diagonal(after), 0))
            covariance[:, :, noise.outputs] = after[:, :, None] * scales[noise.outputs] ** 2
        return covariance

    def prior(self, query: Query, resources: Resources) -> tuple[Array, Array]:
        """Return the prior's means, which are zero, and its covariance."""
        before = prior_covariance(query, None, 0, self.weights.shape[1], resources)
        return np.zeros((len(before), self.weights.shape[1])), self.remaining(before, [0.0] * len(self.process.noises))


def prior_covariance(
    query: Query, operator: Array | None, n_support: int, n_outputs: int, resources: Resources
) -> Array:
    """Return the prior covariance of a query, if it fits in memory together with the posterior's."""
    points = len(query.X)
    count = points if operator is None else len(operator)
    needed = 8 * (points * (points + 3 * n_support) + (n_outputs + 2) * count**2)
    require(needed, resources.budget, f"a covariance of {points:,} points", "ask for standard deviations only")
    covariance = kernel_matrix(query.kernel, query.X, None, resources.without_cache())
    return covariance if operator is None else operator @ covariance @ operator.T
