"""The three pieces of a Gaussian process: a likelihood, an inference method and a posterior.

A likelihood says how measurements scatter about the function. An inference method gives the objective by which
hyperparameters are chosen, and conditions the process on the data once they are. A posterior gives the moments of the
function and of its linear functionals. The estimators only check their input and put the pieces together.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Protocol, Self

import numpy as np

from widekern._state import State
from widekern._types import Array
from widekern.gram.jobs import itself
from widekern.gram.resources import Resources
from widekern.kernels import Guess, Kernel
from widekern.models.gp.data import TrainingData
from widekern.models.gp.likelihoods.quantiles import Cdf
from widekern.models.gp.noise import Noise
from widekern.solvers.report import Report


class NewRows(NamedTuple):
    """Where new observations would be made."""

    X: Array
    """The kernel's inputs."""
    exposure: Array | None = None


class Query(NamedTuple):
    """Linear functionals of the process, such as its values, its derivatives, or the values of one of its terms.

    Their prior covariance is kernel(X, X), and their covariance with the process at some rows is
    kernel(X, support_rows(rows)).
    """

    kernel: Kernel
    X: Array
    support_rows: Callable[[Array], Array] = itself


class Likelihood(Protocol):
    """The distribution of the measurements given the function. Its parameters are passed to it by name.

    Each also has derivatives for its inference method: a `NoiseLikelihood` those by its variances, and a
    `pointwise.PointwiseLikelihood` those of its log density.
    """

    has_log_link: ClassVar[bool]
    """Whether the process is the logarithm of the measurements' mean, rather than that mean itself."""

    def parameters(self, variance: float) -> tuple[dict[str, Any], dict[str, Guess]]:
        """Return each parameter's given value (None if there is none) and its default prior for data of this size."""

    def noises(self, parameters: Mapping[str, Any]) -> list[Noise]:
        """Return the Gaussian noise that is, or stands in for, the density: one for each set of outputs sharing it."""

    def scatter(self, parameters: Mapping[str, Any], rows: NewRows, values: Array) -> Array:
        """Return the variance of a new observation about these values, which are indexed [point, output]."""

    def distribution(self, parameters: Mapping[str, Any], rows: NewRows, means: Array, variances: Array) -> Cdf:
        """Return the distribution function of a new observation, where the process has these means and variances."""

    def interval(
        self, parameters: Mapping[str, Any], rows: NewRows, means: Array, variances: Array, level: float
    ) -> tuple[Array, Array]:
        """Return the central interval of a new observation, where the process has these means and variances."""

    def draw(self, parameters: Mapping[str, Any], rows: NewRows, values: Array, random: np.random.RandomState) -> Array:
        """Draw a new observation about each of these values, which are indexed [point, output, draw]."""

    def subset(self, rows: Array) -> Self:
        """Return the likelihood of some of the measurements."""


class NoiseLikelihood(Likelihood, Protocol):
    """A likelihood whose density is exactly its Gaussian noise."""

    def gradient(self, parameters: Mapping[str, Any], by_variances: list[Array]) -> dict[str, Any]:
        """Turn the derivatives by each noise's independent variances into derivatives by the parameters."""


@dataclass(frozen=True, eq=False)
class Process:
    """A Gaussian process whose hyperparameters all have values, together with its data."""

    data: TrainingData
    likelihood: Likelihood
    kernel: Kernel
    parameters: Mapping[str, Any]
    """The values of the likelihood's parameters."""

    @cached_property
    def noises(self) -> list[Noise]:
        """The noise at these parameters."""
        return self.likelihood.noises(self.parameters)

    def query(self, X: Array) -> Query:
        """Return the query for the process's own values at these rows."""
        return Query(self.kernel, X)

    def noise_times(self, coefficients: Array) -> Array:
        """Multiply each output's column by its noise covariance. The constraints' rows, having no noise, give zero."""
        out, measured = np.zeros_like(coefficients), self.data.measured
        for noise in self.noises:
            out[measured, noise.outputs] = noise.times(coefficients[measured, noise.outputs])
        return out


class MarginalLikelihood(Protocol):
    """The log probability of the data as a function of the kernel and of the likelihood's parameters."""

    data: TrainingData
    resources: Resources
    bytes_needed: int
    """The memory that one evaluation takes, apart from the kernel's tiles."""

    @property
    def likelihood(self) -> Likelihood:
        """The distribution of the measurements given the function."""

    def check_size(self) -> None:
        """Refuse data on which an evaluation cannot fit in the memory limit."""

    def subset(self, rows: Array) -> MarginalLikelihood:
        """Return the marginal likelihood of some rows of data that have no operator."""

    def value(self, kernel: Kernel, parameters: Mapping[str, Any]) -> float:
        """Return the log marginal likelihood."""

    def coefficients(self, kernel: Kernel, parameters: Mapping[str, Any]) -> Array:
        """Return M^-1 times the residuals, where M is their covariance. They show what the kernel fails to explain."""

    def value_and_gradient(
        self, kernel: Kernel, parameters: Mapping[str, Any], names: Collection[str] | None = None
    ) -> tuple[float, dict[str, Any]]:
        """Return the log marginal likelihood and its derivatives, under the estimator's names for hyperparameters.

        If `names` is given, only those of the kernel's hyperparameters need to be differentiated.
        """


class LinearTimeMarginal:
    """A marginal likelihood whose cost is proportional to the rows, so that a search can afford all of them."""

    explored_rows: ClassVar[int] = 2500
    """The number of rows on which hundreds of evaluations take about a second."""
    negligible_nats = 0.0
    """A gain that is not worth another evaluation, because an approximation blurs the summit by more."""

    def adapt(self, kernel: Kernel, parameters: Mapping[str, Any]) -> bool:
        """Make any approximation suit these hyperparameters, and tell whether it changed.

        Between such calls, the value is smooth in the hyperparameters.
        """
        return False


def gaussian_draws(mean: Array, covariance: Array, count: int, random: np.random.RandomState) -> Array:
    """Draw samples indexed [point, output, draw]. The covariances, indexed [point, point, output], may be singular."""
    draws = np.empty((*mean.shape, count))
    for output in range(mean.shape[1]):
        values, vectors = np.linalg.eigh(covariance[:, :, output])
        root = vectors * np.sqrt(np.maximum(values, 0))
        draws[:, output] = mean[:, output, None] + root @ random.standard_normal((len(mean), count))
    return draws


class LeftOut(NamedTuple):
    """How well measurements are predicted from all the others. Both arrays are indexed [row, output], in y's units."""

    errors: Array
    variances: Array

    @classmethod
    def from_precisions(cls, coefficients: Array, variances: Array, scales: Array) -> LeftOut:
        """Build it from the rows of M^-1 r and the reciprocals of M^-1's diagonal, both in the kernel's units."""
        return cls(coefficients * variances * scales, variances * scales**2)


class Posterior(ABC):
    """The function given the data, less its prior mean. Outputs lie along the last axis of every result."""

    process: Process
    support: Array
    """The rows on which the mean is a sum of kernels."""
    weights: Array
    """The mean at X is K(X, support) @ weights, in the units of y."""

    @abstractmethod
    def mean(self, query: Query, resources: Resources) -> Array:
        """Return the mean of each functional, in the units of y."""

    @abstractmethod
    def moments(self, query: Query, resources: Resources) -> tuple[Array, Array]:
        """Return the mean and the variance of each functional."""

    @abstractmethod
    def joint(self, query: Query, operator: Array | None, resources: Resources) -> tuple[Array, Array]:
        """Return the means of the functionals, or of an operator times them, and their covariance for each output."""

    @abstractmethod
    def prior(self, query: Query, resources: Resources) -> tuple[Array, Array]:
        """Return the means and the covariance that the functionals have given the constraints, but no measurement."""

    @abstractmethod
    def leave_one_out(self, rows: Array, resources: Resources) -> LeftOut:
        """Predict each of these measurements from all the others."""

    def draws(self, query: Query, count: int, random: np.random.RandomState, resources: Resources) -> Array:
        """Draw the functionals together. The result is indexed [point, output, draw]."""
        return gaussian_draws(*self.joint(query, None, resources), count, random)

    def prior_draws(self, query: Query, count: int, random: np.random.RandomState, resources: Resources) -> Array:
        """Draw the functionals together, given the constraints but no measurement."""
        return gaussian_draws(*self.prior(query, resources), count, random)

    def saved_entries(self) -> dict[str, Any]:
        """Return what a model file must hold, beyond the data and the weights, to restore this posterior."""
        return {}


class Solution(NamedTuple):
    """A posterior, and what else conditioning gives while the training rows are at hand."""

    posterior: Posterior
    coefficients: Array
    """M^-1 times the residuals, where M is the covariance of the constraints and measurements."""
    log_likelihood: float
    report: Report
    leave_one_out: Callable[[Array], LeftOut]
    """Predicts the given measurements from the others, even if the posterior does not keep the rows to do so."""
    support_rows: Array | None = None
    """The positions of the posterior's support among the training rows, unless it is all of them."""


class Inference(Protocol):
    """A way to choose hyperparameters and to condition a process on its data."""

    keeps_rows: bool
    """Whether the posterior holds on to all the training rows."""

    def objective(self, data: TrainingData, likelihood: Any, resources: Resources) -> MarginalLikelihood:
        """Return the marginal likelihood by which hyperparameters are chosen."""

    def check(self, data: TrainingData, likelihood: Any, resources: Resources) -> None:
        """Refuse, before any search, data on which `condition` could not run."""

    def condition(self, process: Process, resources: Resources) -> Solution:
        """Condition the process on its data."""

    def warn(self, solution: Solution) -> None:
        """Warn if the final solution is inaccurate."""

    def restore(self, process: Process, weights: Array, report: Report, state: State) -> Posterior:
        """Rebuild a posterior from a model file. Whatever the file lacks is computed at its first use."""


class LinearTimeInference(Inference, Protocol):
    """An inference method that is a solver of its own, for many rows of few inputs with independent Gaussian noise.

    Its objective is a `LinearTimeMarginal`.
    """

    name: ClassVar[str]
    """The value of `solver` that selects it."""

    def refusal(self, kernel: Kernel, X: Array) -> str | None:
        """Say why it cannot take a process with this kernel on these rows, or return None if it can."""
