"""The marginal likelihood of all the rows under Vecchia's approximation, and its gradient.

Rows with equal inputs are first pooled, which is exact. A fitted mean is not local, so it stays outside the
approximation: its basis is whitened beside the residuals, and its coefficients are then integrated out.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from widekern._types import Array
from widekern.compute.blocks import DIFFERENTIATE, SOLVE, WHITEN
from widekern.gram.memory import require
from widekern.gram.resources import Resources
from widekern.kernels import Gradient, Kernel
from widekern.kernels.metric import Metric
from widekern.kernels.nesting import nested
from widekern.kernels.operations import checked_diag
from widekern.kernels.radial_terms import RadialTerms
from widekern.models.copies import Copies, find_copies
from widekern.models.gp.data import TrainingData
from widekern.models.gp.inference.trend import Basis, integrate_trend, split_trend
from widekern.models.gp.noise import Noise
from widekern.models.gp.protocols import LinearTimeMarginal, NoiseLikelihood
from widekern.solvers.factor import with_jitter
from widekern.solvers.vecchia.factor import Ordering, Totals
from widekern.solvers.vecchia.local import table_of
from widekern.solvers.vecchia.sites import Pool

_COMPILED_BLOCK, _OTHER_BLOCK = (40, 8), (96, 32)  # neighbours and targets; a call of a kernel should do more
_SAME_METRIC = 1.2  # a smaller distortion changes few neighbours
_ARRAYS_OF_ROWS, _ARRAYS_OF_A_COLUMN = 16, 6  # that an evaluation holds at once
_COPIES_OF_A_BLOCK = 8
_SIZED_ROWS = 1000
_NEGLIGIBLE_OF_A_ROW, _MOST_NEGLIGIBLE = 1e-6, 0.25  # nats; another choice of neighbours changes far more


class Part(NamedTuple):
    """The outputs that share one noise. The columns are their residuals, and then the basis of any fitted mean."""

    noise: Noise
    variances: Array
    """The rows' noise variances, with the jitter."""
    jitter: float
    pool: Pool | None
    """How rows become sites, if any inputs are repeated."""
    table: Array
    """The sites' inputs, noise variances and columns."""
    trend: Array
    """For each of the trend's coefficients: its posterior mean for each output, and a root of their covariance."""
    log_density: float
    totals: Totals
    """The results for the sites. Beyond the stage `WHITEN`, the columns are those less the trend's part in them."""


class VecchiaMarginalLikelihood(LinearTimeMarginal):
    """A product of conditional densities, whose neighbours suit the first kernel that it is given, until `adapt`."""

    def __init__(
        self, data: TrainingData, likelihood: NoiseLikelihood, resources: Resources, n_neighbours: int | None
    ) -> None:
        self.data = data
        self.likelihood = likelihood
        self.resources = resources.without_cache()
        self._n_neighbours = n_neighbours
        self._ordering: Ordering | None = None
        self._bases: dict[Basis, Array] = {}
        n, (m, targets) = len(data.X), _COMPILED_BLOCK
        m = min(n_neighbours or m, n)
        self.negligible_nats = min(_NEGLIGIBLE_OF_A_ROW * n, _MOST_NEGLIGIBLE)
        of_rows = _ARRAYS_OF_ROWS * n + _ARRAYS_OF_A_COLUMN * (data.X.size + data.residuals.size) + n * m // targets
        self.bytes_needed = 8 * (of_rows + _COPIES_OF_A_BLOCK * min(3 * m, n) ** 2)

    @cached_property
    def _copies(self) -> Copies:
        return find_copies(self.data.X)

    @cached_property
    def sites(self) -> Array:
        """The distinct inputs."""
        return np.ascontiguousarray(self.data.X[self._copies.first] if self._copies.count else self.data.X, np.float64)

    def block_shape(self, kernel: Kernel) -> tuple[int, int]:
        """Return the numbers of neighbours and of targets in a block, for a kernel without its trend."""
        m, targets = _OTHER_BLOCK if RadialTerms.of(kernel, self.data.X.shape[1]) is None else _COMPILED_BLOCK
        return min(self._n_neighbours or m, len(self.data.X)), targets

    def adapt(self, kernel: Kernel, parameters: Mapping[str, Any]) -> bool:
        """Find the neighbours again, if this kernel's metric differs enough from the one that they were found in."""
        kernel = split_trend(kernel)[0]
        checked_diag(kernel, self.sites)
        metric = Metric(kernel, self.sites)
        if self._ordering is not None and self._ordering.metric.distortion(metric) <= _SAME_METRIC:
            return False
        self.check_size()
        self._ordering = Ordering(metric, self.sites, *self.block_shape(kernel))
        return True

    def ordering(self, kernel: Kernel) -> Ordering:
        """Return the blocks and their neighbours, which are found for this kernel if there are none yet."""
        if self._ordering is None:
            self.adapt(kernel, {})
        assert self._ordering is not None
        return self._ordering

    def check_size(self) -> None:
        """Refuse data whose neighbours do not fit in the memory limit."""
        job = f"Vecchia's approximation on {len(self.data.X):,} rows"
        require(self.bytes_needed, self.resources.budget, job, "use fewer rows or neighbours")

    def subset(self, rows: Array) -> VecchiaMarginalLikelihood:
        """Return the marginal likelihood of some of the rows."""
        data, likelihood = self.data.subset(rows), self.likelihood.subset(rows)
        return VecchiaMarginalLikelihood(data, likelihood, self.resources.here(), self._n_neighbours)

    def _basis_at_sites(self, basis: Basis | None) -> Array:
        if basis is not None and basis not in self._bases:
            self._bases = {basis: basis(self.sites)}
        return np.empty((len(self.sites), 0)) if basis is None else self._bases[basis]

    def part(self, kernel: Kernel, noise: Noise, stage: int, names: Collection[str] | None = None) -> Part:
        """Solve all the blocks for one noise, as far as this stage, with the least jitter that they need."""
        kernel, basis = split_trend(kernel)
        diagonal = checked_diag(kernel, self.sites[:: -(-len(self.sites) // _SIZED_ROWS)])
        ordering, basis_values = self.ordering(kernel), self._basis_at_sites(basis)
        residuals, d = self.data.residuals[:, noise.outputs], self.sites.shape[1]
        count, n_outputs = float(self.data.informative[noise.outputs].sum()), len(noise.outputs)

        def solved(jitter: float) -> Part:
            variances = noise.variances + jitter * (diagonal.mean() or 1.0)
            pool, site_noise, values, quadratic_form, log_determinant = None, variances, residuals, 0.0, 0.0
            if self._copies.count:
                if not variances.all():
                    raise np.linalg.LinAlgError("repeated inputs need some noise")
                pool = Pool(self._copies.group, variances)
                site_noise, values = pool.noise, pool.means(residuals)
                quadratic_form = np.sum((residuals - values[pool.group]) ** 2 / variances[:, None])
                log_determinant = np.log(variances).sum() - np.log(site_noise).sum()
            table = table_of(self.sites, site_noise, np.hstack([values, basis_values]))
            totals = ordering.sweep(kernel, table, self.resources, stage if basis is None else WHITEN, count, names)
            trend, of_sites, of_trend = integrate_trend(totals.products, n_outputs)
            log_determinant += totals.log_determinant + of_trend
            if basis is not None and stage > WHITEN:
                mixed = table.copy()
                mixed[:, d + 1 + n_outputs :] = 0
                mixed[:-1, d + 1 :] -= basis_values @ trend
                totals = ordering.sweep(kernel, mixed, self.resources, stage, count, names)
            log_density = self.data.log_normal_density(noise.outputs, quadratic_form + of_sites, log_determinant)
            return Part(noise, variances, jitter, pool, table, trend, log_density, totals)

        return with_jitter(solved, np.float64)[0]

    def _deviations(self, part: Part) -> Array:
        """Return the residuals less the mean of those at the same input, over their variances."""
        assert part.pool is not None
        start, outputs = self.sites.shape[1] + 1, part.noise.outputs
        means = part.table[part.pool.group, start : start + len(outputs)]
        return (self.data.residuals[:, outputs] - means) / part.variances[:, None]

    def solution(self, part: Part) -> tuple[Array, Array]:
        """Return M^-1 times the residuals, and the diagonal of M^-1, from a part that has reached the stage `SOLVE`."""
        coefficients, of_trend = np.hsplit(part.totals.solution, [len(part.noise.outputs)])
        precisions = part.totals.precisions - np.sum(of_trend**2, axis=1)
        if (pool := part.pool) is None:
            return coefficients, precisions
        coefficients = self._deviations(part) + pool.shares[:, None] * coefficients[pool.group]
        return coefficients, (1 - pool.shares) / part.variances + pool.shares**2 * precisions[pool.group]

    def _by_variances(self, part: Part) -> Array:
        """Return the log density's derivative by each row's noise variance."""
        if (pool := part.pool) is None:
            return part.totals.by_noise
        deviations, outputs = self._deviations(part), part.noise.outputs
        pulls = pool.shares[:, None] * part.totals.solution[pool.group, : len(outputs)]
        of_determinant = self.data.informative[outputs].sum() * (1 - pool.shares) / part.variances
        within = np.sum(deviations * (deviations / 2 + pulls), axis=1) - of_determinant / 2
        return within + pool.shares**2 * part.totals.by_noise[pool.group]

    def value(self, kernel: Kernel, parameters: Mapping[str, Any]) -> float:
        """Return the log marginal likelihood."""
        return sum(self.part(kernel, noise, WHITEN).log_density for noise in self.likelihood.noises(parameters))

    def coefficients(self, kernel: Kernel, parameters: Mapping[str, Any]) -> Array:
        """Return M^-1 times the residuals of each output."""
        coefficients = np.empty_like(self.data.residuals)
        for noise in self.likelihood.noises(parameters):
            coefficients[:, noise.outputs] = self.solution(self.part(kernel, noise, SOLVE))[0]
        return coefficients

    def value_and_gradient(
        self, kernel: Kernel, parameters: Mapping[str, Any], names: Collection[str] | None = None
    ) -> tuple[float, dict[str, Any]]:
        """Return the log marginal likelihood and its derivatives, under the estimator's names for hyperparameters."""
        value, by_kernel, by_variances = 0.0, Gradient(), []
        for noise in self.likelihood.noises(parameters):
            part = self.part(kernel, noise, DIFFERENTIATE, names)
            value += part.log_density
            by_kernel.add(part.totals.gradient)
            by_variances.append(self._by_variances(part))
        return value, nested("kernel", by_kernel.parameters) | self.likelihood.gradient(parameters, by_variances)
