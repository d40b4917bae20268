"""Predictions from any posterior, in the units and shapes of the user's targets."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from widekern._errors import InputError
from widekern._types import Array
from widekern.gram.resources import Resources
from widekern.kernels import Constant
from widekern.kernels.independent import stacked
from widekern.kernels.named import component, part_names
from widekern.kernels.precomputed import Precomputed, indices
from widekern.layers.ragged import refuse_packed
from widekern.models.gp.designs.design import Design
from widekern.models.gp.designs.fitted_mean import LinearisedMean
from widekern.models.gp.likelihoods.pointwise import exponentiated
from widekern.models.gp.likelihoods.quantiles import Forecast
from widekern.models.gp.observations import as_operator, checked_exposure
from widekern.models.gp.protocols import NewRows, Posterior, Query

MEAN_COMPONENT = "mean"


def check_one_spread(return_std: bool, return_cov: bool) -> None:
    """Refuse a request for both kinds of spread."""
    if return_std and return_cov:
        raise InputError("ask for return_std or return_cov, not both")


class Predictor(NamedTuple):
    """A posterior with its design. Its methods take checked rows in float64.

    For a precomputed kernel, the rows are its values against the training data, and give only means.
    """

    posterior: Posterior
    design: Design
    resources: Resources

    def predict(
        self, X: Array, return_std: bool, return_cov: bool, include_noise: bool, exposure: ArrayLike | None = None
    ) -> Any:
        """Return the mean, and with it the standard deviation or the covariance if that is asked for."""
        check_one_spread(return_std, return_cov)
        process, rows = self.posterior.process, self._new_rows(X, exposure)
        mean, spread = self._function(X, rows, return_std, return_cov)
        if include_noise and return_std:
            spread = spread + process.likelihood.scatter(process.parameters, rows, mean)
        elif include_noise and return_cov:
            spread[np.diag_indices(len(mean))] += process.likelihood.scatter(process.parameters, rows, mean)
        return self._shaped(mean, spread, return_std, return_cov)

    def forecast(self, X: Array, level: float, exposure: ArrayLike | None = None) -> Forecast:
        """Return the distribution of a new observation and its central interval, both indexed [point, output]."""
        process, rows = self.posterior.process, self._new_rows(X, exposure)
        given = process.parameters, rows, *self._answer(self._values(X), self.design.prior_mean(X), True, False)
        likelihood = process.likelihood
        return Forecast(likelihood.distribution(*given), *likelihood.interval(*given, level), likelihood.has_log_link)

    def interval(self, X: Array, level: float, exposure: ArrayLike | None = None) -> tuple[Array, Array]:
        """Return the ends of the central interval of a new observation."""
        forecast = self.forecast(X, level, exposure)
        return self.like_y(forecast.low), self.like_y(forecast.high)

    def linear(self, grid: Array, operator: ArrayLike, return_std: bool, return_cov: bool) -> Any:
        """Return the mean of operator f(grid), and its standard deviation or covariance if that is asked for."""
        check_one_spread(return_std, return_cov)
        matrix, _ = as_operator("operator", operator, len(grid), self.design.layout.n_columns or 1)
        if self.posterior.process.likelihood.has_log_link:  # the functionals are of the rate, not of its logarithm
            mean, covariance = self._function(grid, self._new_rows(grid, None), False, True)
            mean, covariance = matrix @ mean, (matrix @ covariance[:, :, 0] @ matrix.T)[:, :, None]
        else:
            mean, covariance = self.posterior.joint(self._values(grid), matrix, self.resources)
            mean += matrix @ self.design.prior_mean(grid)
        like_y = self.design.layout.observations.like_y
        if return_std:
            return like_y(mean), like_y(np.sqrt(np.einsum("iik->ik", covariance)))
        return (like_y(mean), like_y(covariance)) if return_cov else like_y(mean)

    def gradient(self, X: Array, return_std: bool) -> Any:
        """Return the derivatives by each input, indexed [point, input], and their standard deviations if asked."""
        design = self.design
        design.check_single_function("a derivative")
        refuse_packed("a derivative", X)
        query = self._values(X)
        kernel = design.process_kernel(design.users_kernel(query.kernel), with_derivatives=True)
        query = query._replace(kernel=kernel, X=stacked(X, 1 + X[0].size)[len(X) :])
        if not design.has_gradients:
            query = query._replace(support_rows=partial(stacked, count=1))
        mean, variance = self._answer(query, design.prior_mean_with_derivatives(query.X), return_std, False)

        def by_input(values: Array) -> Array:
            return design.observations.like_y(values.reshape(-1, len(X), values.shape[1]).swapaxes(0, 1))

        return (by_input(mean), by_input(np.sqrt(variance))) if return_std else by_input(mean)

    def component(self, X: Array, name: str, return_std: bool, return_cov: bool) -> Any:
        """Return the posterior of one named term of the kernel, or of the prior mean."""
        check_one_spread(return_std, return_cov)
        design, query = self.design, self._values(X)
        if design.observations.n_latent:
            design.check_single_function("a component")
        kernel = design.users_kernel(query.kernel)
        if name == MEAN_COMPONENT and name not in part_names(kernel):
            term, prior_mean = design.process_kernel(Constant(0.0)), design.prior_mean(X)
        else:
            term, prior_mean = design.process_kernel(component(kernel, name), with_mean=False), np.zeros(1)
        mean, spread = self._answer(query._replace(kernel=term), prior_mean, return_std, return_cov)
        return self._shaped(mean, spread, return_std, return_cov)

    def sample(
        self, X: Array, count: int, random: np.random.RandomState, *, include_noise: bool = False, prior: bool = False
    ) -> Array:
        """Draw from the posterior, or with `prior` from the process given only its constraints."""
        posterior, query = self.posterior, self._values(X)
        if prior and isinstance(self.design.mean, LinearisedMean):  # its own prior is too wide to be worth drawing
            query = query._replace(
                kernel=self.design.process_kernel(self.design.users_kernel(query.kernel), with_mean=False)
            )
        draws = (posterior.prior_draws if prior else posterior.draws)(query, count, random, self.resources)
        draws += self.design.prior_mean(X)[:, :, None]
        process = posterior.process
        if process.likelihood.has_log_link:
            draws = np.exp(draws)
        if include_noise:
            draws = process.likelihood.draw(process.parameters, self._new_rows(X, None), draws, random)
        return self._split_columns(draws[:, 0] if self.design.layout.observations.y.ndim == 1 else draws)

    def latent_mean(self, X: Array) -> Array:
        """Return the process's mean, which is all that a precomputed kernel can give."""
        query = Query(Precomputed(X), indices(len(X))) if self._is_precomputed else self._values(X)
        return self.design.prior_mean(X) + self.posterior.mean(query, self.resources)

    @property
    def _is_precomputed(self) -> bool:
        return isinstance(self.posterior.process.kernel, Precomputed)

    def _values(self, X: Array) -> Query:
        if self._is_precomputed:
            raise InputError("variances need k(x, x) at the new inputs, which a precomputed kernel does not give")
        return self.posterior.process.query(self.design.layout.predicted_rows(X))

    def _new_rows(self, X: Array, exposure: ArrayLike | None) -> NewRows:
        if exposure is not None and not self.posterior.process.likelihood.has_log_link:
            raise InputError('an `exposure` needs `likelihood="poisson"`')
        return NewRows(
            self.design.layout.predicted_rows(X), None if exposure is None else checked_exposure(exposure, len(X))
        )

    def _answer(self, query: Query, prior_mean: Array, variances: bool, covariance: bool) -> tuple[Array, Any]:
        """Return a query's means, with their variances, their covariance or None."""
        spread = None
        if covariance:
            mean, spread = self.posterior.joint(query, None, self.resources)
        elif variances:
            mean, spread = self.posterior.moments(query, self.resources)
        else:
            mean = self.posterior.mean(query, self.resources)
        return prior_mean + mean, spread

    def _function(self, X: Array, rows: NewRows, variances: bool, covariance: bool) -> tuple[Array, Any]:
        """Return the moments of the measurements' expected value, which under a log link is not the process itself."""
        if self.posterior.process.likelihood.has_log_link:
            return exponentiated(*self._answer(self._values(X), self.design.prior_mean(X), True, covariance), rows)
        if not (variances or covariance):
            return self.latent_mean(X), None
        return self._answer(self._values(X), self.design.prior_mean(X), variances, covariance)

    def _shaped(self, mean: Array, spread: Any, return_std: bool, return_cov: bool) -> Any:
        if return_cov:
            return self.like_y(mean), self.like_y(spread, axes=2)
        return (self.like_y(mean), self.like_y(np.sqrt(spread))) if return_std else self.like_y(mean)

    def like_y(self, values: Array, axes: int = 1) -> Array:
        """Give values that are indexed [point, output] the shape of the user's targets."""
        return self._split_columns(self.design.layout.observations.like_y(values), axes)

    def _split_columns(self, values: Array, axes: int = 1) -> Array:
        """Split each of the leading axes, which run over tagged rows, into (point, column)."""
        if not (count := self.design.layout.n_columns):
            return values
        split = values.reshape(*(count, len(values) // count) * axes, *values.shape[axes:])
        return split.swapaxes(0, 1) if axes == 1 else split.swapaxes(0, 1).swapaxes(2, 3)
