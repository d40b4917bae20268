"""The marginal likelihood of observations under a kernel, and its gradient.

With M = A K A' + N, log p(y) = -y' M^-1 y / 2 - log det M / 2 - n log(2 pi) / 2, and its differential is
sum_ij W_ij dM_ij with W = (M^-1 y y' M^-1 - M^-1) / 2 (Rasmussen and Williams 2006, section 5.4). The kernel
contracts W tile by tile, so the memory does not depend on the number of hyperparameters.
"""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import cho_solve

from widekern._errors import InputError
from widekern._types import Array
from widekern.gram import tiles
from widekern.gram.memory import require
from widekern.gram.resources import Resources
from widekern.kernels import Kernel
from widekern.kernels.gradients import nested
from widekern.kernels.operations import (
    checked_diag,
    contracted_gradient,
    footprint_of,
)
from widekern.models.gp.observations import Observations
from widekern.solvers.factor import cholesky, inverse_from_factor, log_determinant, pivot_rounding, with_jitter

NOISE = "noise_variance"
_GPU_COPIES = 3  # more, since CuPy neither factorises nor inverts in place
MAX_ROWS = 46_340
"""LAPACK's 32-bit indices reach no further."""


class Group(NamedTuple):
    """Outputs whose noise, in the kernel's units, is the same, so that they share one factorisation."""

    outputs: Array
    scale: float
    """The unit of the first of them."""
    variances: Array
    noise_weight: float
    """Turns the hyperparameter `noise_variance` into these units."""


class Factor(NamedTuple):
    lower: Array
    coefficients: Array
    """M^-1 times the group's residuals."""
    jitter: float


class Likelihood:
    """Observations of f = prior mean + scales * g, where g is the Gaussian process that the kernel describes.

    The rows of M are the constraints and then the data. The likelihood is that of the data given the constraints.
    """

    def __init__(
        self, X: Array, data: Observations, prior_mean: Array, scales: Array, noise_shares: Array, resources: Resources
    ) -> None:
        """`noise_shares` is each output's noise variance per unit of the hyperparameter."""
        self.X, self.data, self.scales, self.resources = X, data, scales, resources.here()
        self._prior_mean, self._noise_shares = prior_mean, noise_shares
        y = data.y.reshape(len(data.y), -1)
        self.operator, self.n_constraints = data.operator, 0
        if data.constraint_operator is not None and data.constraint_values is not None:
            self.operator = np.vstack(
                [data.constraint_operator, np.eye(len(X)) if data.operator is None else data.operator]
            )
            self.n_constraints, y = len(data.constraint_values), np.vstack([data.constraint_values[:, None], y])
        self.residuals = (y - self.observe(prior_mean)) / scales
        # An output that equals its prior mean, beside others that do not, would only drag the shared variances down.
        self._counts = self.residuals.any(axis=0) | ~self.residuals.any()
        self.rows = slice(self.n_constraints, None)
        """The data's rows."""
        self._sources = data.sources()
        self.groups = self._grouped(noise_shares)
        n, grid = len(y), 0 if self.operator is None else len(X)
        self.held = 8 * ((len(self.groups) + 2 * (len(self.groups) > 1)) * n * n + 2 * grid * (grid + n))
        """The bytes that factorisations take."""
        self.held += 8 * _GPU_COPIES * n * n * (resources.device == "cuda")
        self.is_plain = (
            self.operator is None and data.covariance is None and not data.is_correlated and not data.n_latent
        )
        """Whether each datum is the function at one row, with independent noise."""

    @property
    def budget(self) -> int:
        return self.resources.budget

    def check_size(self) -> None:
        """Refuse data that cannot be factorised."""
        n = len(self.residuals)
        remedy = "use the iterative or the low-rank solver" if self.is_plain else "fit fewer rows"
        if n > MAX_ROWS:
            raise InputError(f"a Gaussian process factorises at most {MAX_ROWS:,} rows; {remedy}")
        require(self.held, self.budget, f"factorising a Gaussian process on {n:,} rows", remedy)

    def subset(self, rows: Array) -> "Likelihood":
        """The likelihood of some rows of plain data, in the same units."""
        data = Observations(self.data.y[rows], None if self.data.y_std is None else self.data.y_std[rows])
        mean = np.broadcast_to(self._prior_mean, self.residuals.shape)[rows]
        return Likelihood(
            np.ascontiguousarray(self.X[rows], np.float64), data, mean, self.scales, self._noise_shares, self.resources
        )

    def _grouped(self, noise_shares: Array) -> list[Group]:
        data, n = self.data, len(self.data.y)
        variances = np.broadcast_to(
            0.0 if data.y_std is None else data.y_std.reshape(n, -1) ** 2, (n, len(self.scales))
        )
        correlated = data.covariance is not None or self._sources.size > 0
        groups: dict[tuple[Any, ...], Group] = {}
        for k, scale in enumerate(self.scales):
            group = Group(np.array([k]), scale, variances[:, k] / scale**2, noise_shares[k] / scale**2)
            key = scale if correlated else None, group.variances.tobytes(), f"{group.noise_weight:.12g}"
            groups[key] = groups[key]._replace(outputs=np.append(groups[key].outputs, k)) if key in groups else group
        return list(groups.values())

    def observe(self, values: Array) -> Array:
        """The constraints' and data's rows, from rows on the grid."""
        return values if self.operator is None else self.operator @ values

    def edge(self, kernel: Kernel, others: int = 0, extra: int = 0) -> int:
        return footprint_of(kernel, self.X).choose_edge(
            max(len(self.X), others), np.float64, self.budget, self.held + extra
        )

    def independent_noise(self, group: Group, noise_variance: float) -> Array:
        """The part of N that is given as a diagonal, in the kernel's units."""
        return group.variances + noise_variance * group.noise_weight

    def noise_times(self, group: Group, noise_variance: float, vectors: Array) -> Array:
        """N @ vectors, over the data's rows and in the kernel's units."""
        correlated = self._sources @ (self._sources.T @ vectors)
        if self.data.covariance is not None:
            correlated += self.data.covariance @ vectors
        return correlated / group.scale**2 + self.independent_noise(group, noise_variance)[:, None] * vectors

    def _signal(self, kernel: Kernel, resources: Resources) -> Array:
        """A K A'. Only its lower triangle is meaningful."""
        gram = resources.matrix(kernel, self.X, None, self.edge(kernel), mirrored=self.operator is not None)
        return gram if self.operator is None else self.operator @ gram @ self.operator.T

    def _factor(self, signal: Callable[[], Array], group: Group, noise_variance: float, jitter: float) -> Array:
        matrix = signal()
        noisy, sources = matrix[self.rows, self.rows], self._sources / group.scale
        for band in tiles.split(len(noisy), 256) if sources.size or self.data.covariance is not None else ():
            noisy[band, : band.stop] += sources[band] @ sources[: band.stop].T
            if self.data.covariance is not None:
                noisy[band, : band.stop] += self.data.covariance[band, : band.stop] / group.scale**2
        diagonal = np.einsum("ii->i", matrix)
        diagonal[self.rows] += self.independent_noise(group, noise_variance)
        # Each row's jitter is relative to its own diagonal, since an operator's rows may differ in units.
        diagonal += jitter * np.where(diagonal > 0, diagonal, diagonal.mean() or 1.0)
        return self.resources.get(cholesky(self.resources.put(matrix), pivot_rounding(diagonal, matrix.dtype)))

    def factors(
        self, kernel: Kernel, noise_variance: float, resources: Resources | None = None
    ) -> Iterator[tuple[Group, Factor]]:
        """Each group's factorisation, with the least jitter that it needs."""
        self.check_size()
        checked_diag(kernel, self.X)
        signal: Callable[[], Array] = partial(self._signal, kernel, resources or self.resources)
        signal = signal().copy if len(self.groups) > 1 else signal
        for group in self.groups:
            lower, jitter = with_jitter(partial(self._factor, signal, group, noise_variance), np.float64)
            coefficients = cho_solve((lower.T, False), self.residuals[:, group.outputs], check_finite=False)
            yield group, Factor(lower, coefficients, jitter)

    def log_density(self, group: Group, factor: Factor) -> float:
        """One group's log likelihood, in y's own units."""
        residuals = self.residuals[:, group.outputs]
        squares = np.sum(residuals * factor.coefficients)
        if self.n_constraints:
            squares -= np.sum(residuals[: self.n_constraints] * self._constraints_alone(group, factor)[1])
        return self.log_density_from(group, squares, log_determinant(factor.lower[self.rows, self.rows]))

    def log_density_from(self, group: Group, squares: float, log_det: float) -> float:
        """The same, from y' M^-1 y summed over the group's outputs and log det M."""
        n, counted = len(self.data.y), group.outputs[self._counts[group.outputs]]
        per_output = (log_det + n * math.log(2 * math.pi)) / 2
        return float(-squares / 2 - len(counted) * per_output - n * np.log(self.scales[counted]).sum())

    def _constraints_alone(self, group: Group, factor: Factor) -> tuple[Array, Array]:
        """The inverse of the constraints' own block of M, and its product with their residuals."""
        own = slice(0, self.n_constraints)
        inverse = cho_solve((factor.lower[own, own], True), np.eye(self.n_constraints), check_finite=False)
        return inverse, inverse @ self.residuals[own, group.outputs]

    def value(self, kernel: Kernel, noise_variance: float) -> float:
        return sum(self.log_density(*pair) for pair in self.factors(kernel, noise_variance))

    def value_and_gradient(self, kernel: Kernel, noise_variance: float) -> tuple[float, dict[str, Any]]:
        """The log likelihood, and its derivatives under the estimator's names for the hyperparameters."""
        value = by_noise = 0.0
        inverses: Any = None  # the lower triangle of the sum over outputs of M^-1
        coefficients = np.empty_like(self.residuals)
        own, correction = slice(0, self.n_constraints), np.zeros((self.n_constraints,) * 2)
        for group, factor in self.factors(kernel, noise_variance):
            value += self.log_density(group, factor)
            coefficients[:, group.outputs] = factor.coefficients
            if self.n_constraints:
                alone, weights = self._constraints_alone(group, factor)
                correction = weights @ weights.T - alone
            inverse = self.resources.get(inverse_from_factor(self.resources.put(factor.lower)))
            if (count := self._counts[group.outputs].sum()) != 1:
                inverse *= count
            trace = np.sum(factor.coefficients[self.rows] ** 2) - np.diagonal(inverse)[self.rows].sum()
            by_noise += group.noise_weight * trace / 2
            inverses = inverse if inverses is None else np.add(inverses, inverse, out=inverses)

        def twice_weights(tile: tiles.Tile) -> Array:
            if tile[0] == tile[1]:
                tiles.mirror(inverses, tile)
            block = np.dot(coefficients[tile[0]], coefficients[tile[1]].T)
            block -= inverses[tile]
            return block

        if self.operator is not None:
            whole = twice_weights((slice(None), slice(None)))
            whole[own, own] -= correction
            on_grid = self.operator.T @ whole @ self.operator

        def weights_of(tile: tiles.Tile) -> Array:  # a tile below the diagonal also stands for its mirror image
            block = twice_weights(tile) if self.operator is None else on_grid[tile]
            return block / 2 if tile[0] == tile[1] else block

        gradient = contracted_gradient(
            kernel, self.X, self.X, weights_of, tiles.lower_tiles(len(self.X), self.edge(kernel))
        )
        return value, nested("kernel", gradient.parameters) | {NOISE: by_noise}
