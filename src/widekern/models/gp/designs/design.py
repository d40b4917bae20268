"""Everything that ties a user's data and settings to a Gaussian process, apart from the hyperparameters."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from widekern._errors import InputError
from widekern._types import Array
from widekern.kernels import Kernel
from widekern.kernels.derivatives import Derivatives
from widekern.kernels.independent import Independent, stacked
from widekern.kernels.rows import flat
from widekern.models.copies import Copies
from widekern.models.gp.data import TrainingData
from widekern.models.gp.designs.fitted_mean import LinearisedMean
from widekern.models.gp.designs.layout import ByTag, Extended, Layout, WithDerivatives
from widekern.models.gp.designs.prior_mean import GivenMean, given_values
from widekern.models.gp.likelihoods.gaussian import GaussianLikelihood
from widekern.models.gp.likelihoods.pointwise import PointwiseLikelihood, Poisson, StudentT
from widekern.models.gp.likelihoods.varying_noise import Heteroscedastic, NoiseByOutput, NoiseFeatures, NoiseOfGradients
from widekern.models.gp.observations import Observations
from widekern.models.gp.protocols import Likelihood

GAUSSIAN, HETEROSCEDASTIC = "gaussian", "heteroscedastic"
POINTWISE: dict[str, type[PointwiseLikelihood]] = {"student-t": StudentT, "poisson": Poisson}
LIKELIHOODS = (GAUSSIAN, *POINTWISE, HETEROSCEDASTIC)


@dataclass(frozen=True, eq=False)
class Design:
    """The training rows, the observations, the kind of likelihood, the prior mean and the units.

    The measured function is f = mean + offsets + scales * g, where g is the process that the kernel describes.
    """

    X: Array
    observations: Observations
    offsets: Array
    scales: Array
    noise: float | None
    """The noise variance that the search starts from, or None to take it from the data."""
    noise_shares: Array
    """Each output's noise variance per unit of the hyperparameter."""
    likelihood_name: str = GAUSSIAN
    mean: GivenMean | LinearisedMean = None
    mean_values: Array | None = None
    """The prior mean at the training rows, if it has been computed. A low-rank model no longer has those rows."""
    noise_features: NoiseFeatures | None = None
    merged: Copies | None = None
    """The groups of copied rows, if each group is taken as one measurement."""

    @cached_property
    def layout(self) -> Layout:
        """How the measurements become rows of the process."""
        return Layout.of(self.observations)

    @property
    def has_gradients(self) -> bool:
        """Whether derivatives were measured."""
        return self.observations.y_gradient is not None

    @cached_property
    def units(self) -> Array:
        """The unit of g for each of the process's own outputs. Correlated outputs are a single one."""
        return np.sqrt(np.mean(self.scales**2, keepdims=True)) if self.observations.correlated_outputs else self.scales

    @cached_property
    def _spreads(self) -> Array:
        rows = flat(self.X)
        return np.where(np.ptp(rows, axis=0) > 0, rows.std(axis=0), 1.0)

    def prior_mean(self, X: Array) -> Array:
        """Return the prior mean at the rows that make up a prediction at X, with a column for each output."""
        columns, outputs = self.layout.n_columns or 1, len(self.units)
        values = given_values(self.mean, X, columns * outputs).reshape(len(X), columns, outputs)
        return (values + self.offsets.reshape(-1, outputs)).transpose(1, 0, 2).reshape(-1, outputs)

    def prior_mean_with_derivatives(self, rows: Array) -> Array:
        """Return the prior mean, or its derivative, at rows that are tagged as `Derivatives` takes them."""
        return WithDerivatives(self.prior_mean, self._spreads)(rows)

    def training_mean(self) -> Array:
        """Return the prior mean at the training rows, with every tag."""
        if self.mean_values is not None:
            return self.mean_values
        if self.has_gradients:
            return self.prior_mean_with_derivatives(stacked(self.X, 1 + self.X[0].size))
        return self.prior_mean(self.X)

    def data_and_likelihood(self) -> tuple[TrainingData, Likelihood]:
        """Return the training data of the process, and their likelihood."""
        layout, pointwise = self.layout, POINTWISE.get(self.likelihood_name)
        observations = layout.observations
        seen = observations if pointwise is None else replace(observations, y=pointwise.stand_in(observations))
        data = TrainingData(layout.training_rows(self.X), seen, self.training_mean()[layout.measured], self.units)
        if self.merged is not None:
            data, observations = data.subset(self.merged.first), observations.subset(self.merged.first)
        return data, self._likelihood(observations, data.X)

    def _likelihood(self, observations: Observations, rows: Array) -> Likelihood:
        unit, given = float(self.units[0]), self.observations
        if self.likelihood_name in POINTWISE:
            return POINTWISE[self.likelihood_name](observations, unit, self.noise)
        if self.noise_features is not None:
            return Heteroscedastic(observations, rows, unit, self.noise, self.noise_features)
        if given.correlated_outputs:
            return NoiseByOutput(observations, rows, unit, self.noise, self.scales)
        if given.y_gradient is not None:
            size = np.sqrt(self._variance_of_values()) * unit
            sizes = np.append(size, size / self._spreads)
            return NoiseOfGradients(observations, rows, unit, self.noise, sizes, given.y_gradient_std is not None)
        return GaussianLikelihood(observations, self.units, self.noise_shares, self.noise)

    def _variance_of_values(self) -> float:
        """Return the mean square of g at the measured values, which derivatives in other units must not sway."""
        residuals = self.observations.columns - self.training_mean()[: len(self.X)]
        return float(np.mean((residuals / self.units) ** 2)) or 1.0

    def process_kernel(self, kernel: Any, *, with_derivatives: bool = False, with_mean: bool = True) -> Kernel:
        """Turn the user's kernel into one on the process's rows, or on rows that are tagged for derivatives."""
        with_derivatives |= self.has_gradients
        if self.observations.n_latent:
            return Independent(kernel)
        if self.observations.correlated_outputs:
            return Extended(kernel, factors=ByTag(self.scales / self.units))
        basis = self.mean_basis(with_derivatives) if with_mean else None
        if with_derivatives:
            kernel = Derivatives(kernel)
        if basis is None and not self.has_gradients:
            return kernel
        return Extended(kernel, basis=basis, variance=self._variance_of_values() if self.has_gradients else None)

    def mean_basis(self, with_derivatives: bool) -> Callable[[Array], Array] | None:
        """Return the basis of a fitted mean in the kernel's units, or None if the mean is not fitted."""
        if not isinstance(self.mean, LinearisedMean):
            return None
        basis = replace(self.mean, directions=self.mean.directions / self.units[0]).basis
        return WithDerivatives(basis, self._spreads) if with_derivatives else basis

    @staticmethod
    def users_kernel(kernel: Kernel) -> Any:
        """Undo `process_kernel`."""
        while isinstance(kernel, Extended | Derivatives):
            kernel = kernel.kernel
        return kernel.parts if isinstance(kernel, Independent) else kernel

    def check_single_function(self, what: str) -> None:
        """Refuse something that is not defined for several latent functions or correlated outputs."""
        if self.layout.n_columns:
            given = "a Coregional kernel" if self.observations.correlated_outputs else "several latent functions"
            raise InputError(f"{what} cannot be combined with {given}")
