"""Predictions from any posterior, in the units and shapes of the user's targets."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from widekern._errors import InputError
from widekern._types import Array
from widekern.gram.memory import require
from widekern.gram.resources import Resources
from widekern.kernels import Kernel
from widekern.kernels.independent import stacked
from widekern.kernels.operations import checked_diag, kernel_matrix
from widekern.kernels.precomputed import Precomputed, indices
from widekern.models.gp.dense import DensePosterior
from widekern.models.gp.observations import as_operator
from widekern.models.gp.prior_mean import PriorMean
from widekern.models.gp.protocols import Posterior
from widekern.solvers.problem import cross_job


def latent_rows(X: Array, n_latent: int | None) -> Array:
    """Return the kernel's inputs: X itself, or X once for each latent function, labelled with its number."""
    return stacked(X, n_latent) if n_latent else X


def posterior_mean(posterior: Posterior, X: Array, resources: Resources) -> Array:
    """Return the posterior's mean, tile by tile. For a precomputed kernel, X holds its values against the data."""
    kernel: Kernel = posterior.process.kernel
    if isinstance(kernel, Precomputed):
        kernel, X = Precomputed(X), indices(len(X))
    else:
        checked_diag(kernel, X)
    results = 8 * len(X) * posterior.weights.shape[1]
    return cross_job(kernel, X, posterior.support, np.float64, resources, held=results).product(posterior.weights)


def gaussian_draws(mean: Array, covariance: Array, count: int, random: np.random.RandomState) -> Array:
    """Draw samples indexed [point, output, draw]. The covariances, indexed [point, point, output], may be singular."""
    draws = np.empty((*mean.shape, count))
    for output in range(mean.shape[1]):
        values, vectors = np.linalg.eigh(covariance[:, :, output])
        root = vectors * np.sqrt(np.maximum(values, 0))
        draws[:, output] = mean[:, output, None] + root @ random.standard_normal((len(mean), count))
    return draws


def _check_one_spread(return_std: bool, return_cov: bool) -> None:
    if return_std and return_cov:
        raise InputError("ask for return_std or return_cov, not both")


class Predictor(NamedTuple):
    """A posterior with its prior mean. Its methods take checked rows in float64."""

    posterior: Posterior
    prior_mean: PriorMean
    resources: Resources

    def predict(self, X: Array, return_std: bool, return_cov: bool, include_noise: bool) -> Any:
        """Return the mean, and with it the standard deviation or the covariance if that is asked for."""
        _check_one_spread(return_std, return_cov)
        if return_std:
            mean, variance = self.posterior.moments(self._rows_with_variances(X), self.resources)
            spread = self._by_latent(self._squeezed(np.sqrt(variance + include_noise * self._scatter())))
        elif return_cov:
            mean, covariance = self._joint(X, include_noise=include_noise)
            spread = self._by_latent(self._squeezed(covariance), axes=2)
        else:
            mean = posterior_mean(self.posterior, latent_rows(X, self._n_latent), self.resources)
        mean = self._by_latent(self._squeezed(self.prior_mean(X) + mean))
        return (mean, spread) if return_std or return_cov else mean

    def predict_linear(self, grid: Array, operator: ArrayLike, return_std: bool, return_cov: bool) -> Any:
        """Return the mean of operator f(grid), and its standard deviation or covariance if that is asked for."""
        _check_one_spread(return_std, return_cov)
        matrix, _ = as_operator("operator", operator, len(grid), self._n_latent or 1)
        mean, covariance = self._joint(grid, matrix)
        mean = self._squeezed(matrix @ self.prior_mean(grid) + mean)
        if return_std:
            return mean, self._squeezed(np.sqrt(np.einsum("iik->ik", covariance)))
        return (mean, self._squeezed(covariance)) if return_cov else mean

    def sample(
        self, X: Array, count: int, random: np.random.RandomState, *, include_noise: bool = False, prior: bool = False
    ) -> Array:
        """Draw from the posterior, or with `prior` from the process given only its constraints."""
        mean, covariance = self._joint(X, include_noise=include_noise, prior=prior)
        draws = gaussian_draws(self.prior_mean(X) + mean, covariance, count, random)
        return self._by_latent(self._squeezed(draws.swapaxes(1, 2)).swapaxes(1, -1))

    @property
    def _n_latent(self) -> int | None:
        return self.posterior.process.data.observations.n_latent

    def _scatter(self) -> Array:
        process = self.posterior.process
        return process.likelihood.scatter(process.parameters)

    def _rows_with_variances(self, X: Array) -> Array:
        """Return the kernel's inputs, unless the kernel cannot give their variances."""
        if isinstance(self.posterior.process.kernel, Precomputed):
            raise InputError("variances need k(x, x) at the new inputs, which a precomputed kernel does not give")
        return latent_rows(X, self._n_latent)

    def _joint(
        self, X: Array, operator: Array | None = None, *, include_noise: bool = False, prior: bool = False
    ) -> tuple[Array, Array]:
        """Return the mean, less the prior mean, and the full covariance of f(X) or of operator f(X)."""
        process, rows = self.posterior.process, self._rows_with_variances(X)
        scales, count = process.data.scales, len(rows if operator is None else operator)
        needed = 8 * (len(rows) * (len(rows) + 2 * len(self.posterior.support)) + (len(scales) + 2) * count**2)
        job = f"a covariance of {len(rows):,} points"
        require(needed, self.resources.budget, job, "ask for standard deviations only")

        before = kernel_matrix(process.kernel, rows, None, self.resources.without_cache())
        if operator is not None:
            before = operator @ before @ operator.T
        means, covariance = np.zeros((count, len(scales))), np.empty((count, count, len(scales)))
        for noise, (mean, explained) in zip(process.noises, self._explained(rows, operator, prior), strict=True):
            after = before - explained
            after = (after + after.T) / 2
            np.fill_diagonal(after, np.maximum(np.diagonal(after), 0))
            means[:, noise.outputs] = mean
            covariance[:, :, noise.outputs] = after[:, :, None] * scales[noise.outputs] ** 2
        covariance[np.diag_indices(count)] += include_noise * self._scatter()
        return means * scales, covariance

    def _explained(self, rows: Array, operator: Array | None, prior: bool) -> Iterable[tuple[Any, Any]]:
        posterior = self.posterior
        if not prior:
            return posterior.explained(rows, operator, self.resources)
        if n_constraints := posterior.process.data.n_constraints:
            assert isinstance(posterior, DensePosterior)  # no other inference takes constraints
            return posterior.explained(rows, operator, self.resources, n_constraints)
        return [(0.0, 0.0)] * len(posterior.process.noises)

    def _squeezed(self, values: Array) -> Any:
        return self.posterior.process.data.observations.like_y(values)

    def _by_latent(self, values: Array, axes: int = 1) -> Array:
        """Split each of the leading axes, which run over the latent rows, into (point, latent function)."""
        if not (count := self._n_latent):
            return values
        split = values.reshape(*(count, len(values) // count) * axes, *values.shape[axes:])
        return split.swapaxes(0, 1) if axes == 1 else split.swapaxes(0, 1).swapaxes(2, 3)
