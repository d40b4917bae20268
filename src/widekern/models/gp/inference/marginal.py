"""The exact marginal likelihood and its gradient, by Cholesky factorisation.

With M = A K A' + N, log p(y) = -y' M^-1 y / 2 - log det M / 2 - n log(2 pi) / 2, and its differential is
sum_ij W_ij dM_ij with W = (M^-1 y y' M^-1 - M^-1) / 2 (Rasmussen and Williams 2006, section 5.4). The kernel
contracts W tile by tile, so the memory does not depend on the number of hyperparameters. Under constraints, the
likelihood is that of the measurements given the constraints.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import cho_solve

from widekern._errors import InputError
from widekern._types import Array
from widekern.gram import tiles
from widekern.gram.memory import require
from widekern.gram.resources import Resources
from widekern.kernels import Kernel
from widekern.kernels.nesting import nested
from widekern.kernels.operations import checked_diag, contracted_gradient, footprint_of, gradient_footprint_of
from widekern.models.gp.data import TrainingData
from widekern.models.gp.noise import Noise
from widekern.models.gp.protocols import Likelihood, NoiseLikelihood
from widekern.solvers.factor import cholesky, inverse_from_factor, log_determinant, pivot_rounding, with_jitter

MAX_ROWS = 46_340
"""LAPACK's 32-bit indices reach no further."""
SHARE_FOR_FACTORS = 0.8
"""The share of the memory budget that factorisations may take, since tiles and inputs need the rest."""
_GPU_COPIES = 3  # further copies of M, since CuPy neither factorises nor inverts in place


def count_noises(likelihood: Likelihood) -> int:
    """Count the sets of outputs that need a factorisation of their own."""
    return len(likelihood.noises({name: guess.centre for name, guess in likelihood.parameters(1.0)[1].items()}))


def check_factorisable(n: int, bytes_needed: int, resources: Resources, remedy: str) -> None:
    """Refuse a factorisation of n rows that LAPACK or the memory limit does not allow."""
    if n > MAX_ROWS:
        raise InputError(f"a Gaussian process factorises at most {MAX_ROWS:,} rows; {remedy}")
    require(bytes_needed, resources.budget, f"factorising a Gaussian process on {n:,} rows", remedy)


def _twice_weights(coefficients: Array, inverses: Array, tile: tiles.Tile) -> Array:
    """Return a tile of 2 W, on or below the diagonal, from the lower triangle of the sum of M^-1 over the outputs."""
    if tile[0] == tile[1]:
        tiles.mirror(inverses, tile)
    block = np.dot(coefficients[tile[0]], coefficients[tile[1]].T)
    block -= inverses[tile]
    return block


def _contracted(
    kernel: Kernel, X: Array, twice: Callable[[tiles.Tile], Array], names: Collection[str] | None, resources: Resources
) -> dict[str, Any]:
    """Contract W with the kernel's derivatives. A tile below the diagonal also stands for its mirror image."""
    edge = gradient_footprint_of(kernel, X).choose_edge(len(X), np.float64, resources.budget)
    work = tiles.lower_tiles(len(X), edge)

    def weights_of(tile: tiles.Tile) -> Array:
        return twice(tile) / 2 if tile[0] == tile[1] else twice(tile)

    return contracted_gradient(kernel, X, X, weights_of, work, names=names).parameters


def kernel_gradient(
    kernel: Kernel, X: Array, coefficients: Array, inverses: Array, names: Collection[str] | None, resources: Resources
) -> dict[str, Any]:
    """Return the likelihood's derivatives by the kernel's hyperparameters, where each measurement is of one row."""
    return _contracted(kernel, X, partial(_twice_weights, coefficients, inverses), names, resources)


class Factor(NamedTuple):
    """The factorisation of M for the outputs that share one noise."""

    noise: Noise
    lower: Array
    coefficients: Array
    """M^-1 times those outputs' residuals."""
    jitter: float


def joined_coefficients(factors: Iterable[Factor]) -> Array:
    """Gather the factors' coefficients into one array, with a column for each output."""
    parts = [(factor.noise.outputs, factor.coefficients) for factor in factors]
    order = np.argsort(np.concatenate([outputs for outputs, _ in parts]))
    return np.hstack([coefficients for _, coefficients in parts])[:, order]


class ExactMarginalLikelihood:
    """The marginal likelihood of all the data at once, with any operator, constraints and correlated errors."""

    def __init__(self, data: TrainingData, likelihood: NoiseLikelihood, resources: Resources) -> None:
        self.data = data
        self.likelihood = likelihood
        self.resources = resources.here()
        n, n_noises = len(data.residuals), count_noises(likelihood)
        grid = 0 if data.operator is None else len(data.X)
        matrices = n_noises + 2 * (n_noises > 1) + _GPU_COPIES * (resources.device == "cuda")
        self.bytes_needed = 8 * (matrices * n * n + 2 * grid * (grid + n))

    @cached_property
    def _X(self) -> Array:
        return np.ascontiguousarray(self.data.X, np.float64)

    def check_size(self) -> None:
        """Refuse data that cannot be factorised."""
        remedy = "use the iterative or the low-rank solver" if self.data.is_plain else "fit fewer rows"
        check_factorisable(len(self.data.residuals), self.bytes_needed, self.resources, remedy)

    def subset(self, rows: Array) -> "ExactMarginalLikelihood":
        """Return the marginal likelihood of some rows of data that have no operator."""
        return ExactMarginalLikelihood(self.data.subset(rows), self.likelihood.subset(rows), self.resources)

    def tile_edge(self, kernel: Kernel) -> int:
        """Return the edge of the fastest tiles that fit beside the factorisations."""
        footprint = footprint_of(kernel, self._X)
        return footprint.choose_edge(len(self._X), np.float64, self.resources.budget, self.bytes_needed)

    def factors(self, kernel: Kernel, noises: list[Noise], resources: Resources | None = None) -> Iterator[Factor]:
        """Factorise M for each noise, with the least jitter that it needs. `resources` may add a cache or a cluster."""
        self.check_size()
        checked_diag(kernel, self._X)
        signal: Callable[[], Array] = partial(self._signal, kernel, resources or self.resources)
        if len(noises) > 1:
            signal = signal().copy
        for noise in noises:
            lower, jitter = with_jitter(partial(self._factorise, signal, noise), np.float64)
            coefficients = cho_solve((lower.T, False), self.data.residuals[:, noise.outputs], check_finite=False)
            yield Factor(noise, lower, coefficients, jitter)

    def _signal(self, kernel: Kernel, resources: Resources) -> Array:
        """Compute A K A'. Only its lower triangle is meaningful."""
        operator = self.data.operator
        gram = resources.matrix(kernel, self._X, None, self.tile_edge(kernel), mirrored=operator is not None)
        return gram if operator is None else operator @ gram @ operator.T

    def _factorise(self, signal: Callable[[], Array], noise: Noise, jitter: float) -> Array:
        matrix = signal()
        noise.add_to(matrix[self.data.measured, self.data.measured])
        # Each row's jitter is relative to its own diagonal, since an operator's rows may differ in units.
        diagonal = np.einsum("ii->i", matrix)
        diagonal += jitter * np.where(diagonal > 0, diagonal, diagonal.mean() or 1.0)
        return self.resources.get(cholesky(self.resources.put(matrix), pivot_rounding(diagonal, matrix.dtype)))

    def log_density(self, factor: Factor) -> float:
        """Return the log likelihood of the outputs that a factor belongs to."""
        data = self.data
        residuals = data.residuals[:, factor.noise.outputs]
        quadratic_form = np.sum(residuals * factor.coefficients)
        if data.n_constraints:
            quadratic_form -= np.sum(residuals[: data.n_constraints] * self._solve_constraints_alone(factor)[1])
        log_det = log_determinant(factor.lower[data.measured, data.measured])
        return data.log_normal_density(factor.noise.outputs, quadratic_form, log_det)

    def _solve_constraints_alone(self, factor: Factor) -> tuple[Array, Array]:
        """Return the inverse of the constraints' own block of M, and its product with their residuals."""
        count = self.data.n_constraints
        inverse = cho_solve((factor.lower[:count, :count], True), np.eye(count), check_finite=False)
        return inverse, inverse @ self.data.residuals[:count, factor.noise.outputs]

    def value(self, kernel: Kernel, parameters: Mapping[str, Any]) -> float:
        """Return the log marginal likelihood."""
        return sum(map(self.log_density, self.factors(kernel, self.likelihood.noises(parameters))))

    def coefficients(self, kernel: Kernel, parameters: Mapping[str, Any]) -> Array:
        """Return M^-1 times the residuals of each output."""
        return joined_coefficients(self.factors(kernel, self.likelihood.noises(parameters)))

    def value_and_gradient(
        self, kernel: Kernel, parameters: Mapping[str, Any], names: Collection[str] | None = None
    ) -> tuple[float, dict[str, Any]]:
        """Return the log marginal likelihood and its derivatives, under the estimator's names for hyperparameters.

        If `names` are given, the kernel is differentiated only by those of its hyperparameters.
        """
        data, value, by_variances = self.data, 0.0, []
        coefficients = np.empty_like(data.residuals)
        inverses: Any = None  # the lower triangle of the sum of M^-1 over the outputs
        of_constraints = np.zeros((data.n_constraints, data.n_constraints))  # twice W, for the constraints alone
        for factor in self.factors(kernel, self.likelihood.noises(parameters)):
            value += self.log_density(factor)
            coefficients[:, factor.noise.outputs] = factor.coefficients
            if data.n_constraints:
                own_inverse, own_coefficients = self._solve_constraints_alone(factor)
                of_constraints = own_coefficients @ own_coefficients.T - own_inverse
            inverse = self.resources.get(inverse_from_factor(self.resources.put(factor.lower)))
            if (count := data.informative[factor.noise.outputs].sum()) != 1:
                inverse *= count
            by_variances.append((np.sum(factor.coefficients**2, axis=1) - np.diagonal(inverse))[data.measured] / 2)
            inverses = inverse if inverses is None else np.add(inverses, inverse, out=inverses)
        spare = self.resources.less(self.bytes_needed)
        if data.operator is None:
            by_kernel = kernel_gradient(kernel, self._X, coefficients, inverses, names, spare)
        else:
            whole = _twice_weights(coefficients, inverses, (slice(None), slice(None)))
            whole[: data.n_constraints, : data.n_constraints] -= of_constraints
            on_grid = data.operator.T @ whole @ data.operator
            by_kernel = _contracted(kernel, self._X, on_grid.__getitem__, names, spare)
        return value, nested("kernel", by_kernel) | self.likelihood.gradient(parameters, by_variances)
