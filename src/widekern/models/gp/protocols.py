"""The three pieces of a Gaussian process: a likelihood, an inference method and a posterior.

A likelihood says how measurements scatter about the function. An inference method gives the objective by which
hyperparameters are chosen, and conditions the process on the data once they are. A posterior gives the moments of the
function and of its linear functionals. The estimators only check their input and put the pieces together.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Protocol

import numpy as np

from widekern._state import State
from widekern._types import Array
from widekern.gram.resources import Resources
from widekern.kernels import Kernel
from widekern.kernels.gradients import Guess
from widekern.models.gp.data import TrainingData
from widekern.models.gp.noise import Noise
from widekern.solvers.report import Report


class Likelihood(Protocol):
    """The distribution of the measurements given the function. Its parameters are passed to it by name."""

    def parameters(self, variance: float) -> tuple[dict[str, Any], dict[str, Guess]]:
        """Return each parameter's given value (None if there is none) and its default prior for data of this size."""

    def noises(self, parameters: Mapping[str, Any]) -> list[Noise]:
        """Return the density as the covariance of Gaussian noise, once for each set of outputs that share it."""

    def gradient(self, by_variances: list[Array]) -> dict[str, Any]:
        """Turn the derivatives by each noise's independent variances into derivatives by the parameters."""

    def scatter(self, parameters: Mapping[str, Any]) -> Array:
        """Return the variance of a new observation about the function, for each output and in the units of y."""

    def subset(self, rows: Array) -> Likelihood:
        """Return the likelihood of some of the measurements."""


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

    def noise_times(self, coefficients: Array) -> Array:
        """Multiply each output's column by its noise covariance. The constraints' rows, having no noise, give zero."""
        out, measured = np.zeros_like(coefficients), self.data.measured
        for noise in self.noises:
            out[measured, noise.outputs] = noise.times(coefficients[measured, noise.outputs])
        return out


class MarginalLikelihood(Protocol):
    """The log probability of the data as a function of the kernel and of the likelihood's parameters."""

    data: TrainingData
    likelihood: Likelihood
    resources: Resources
    bytes_needed: int
    """The memory that one evaluation takes, apart from the kernel's tiles."""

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
    def moments(self, X: Array, resources: Resources) -> tuple[Array, Array]:
        """Return the mean and the variance at each row, in the units of y."""

    @abstractmethod
    def explained(self, X: Array, operator: Array | None, resources: Resources) -> Iterator[tuple[Array, Array]]:
        """For each noise, yield the means of operator g(X) and the part of their covariance that the data explain."""

    @abstractmethod
    def leave_one_out(self, rows: Array, resources: Resources) -> LeftOut:
        """Predict each of these measurements from all the others."""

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

    def objective(self, data: TrainingData, likelihood: Likelihood, resources: Resources) -> MarginalLikelihood:
        """Return the marginal likelihood by which hyperparameters are chosen."""

    def check(self, data: TrainingData, likelihood: Likelihood, resources: Resources) -> None:
        """Refuse, before any search, data on which `condition` could not run."""

    def condition(self, process: Process, resources: Resources) -> Solution:
        """Condition the process on its data."""

    def warn(self, solution: Solution) -> None:
        """Warn if the final solution is inaccurate."""

    def restore(self, process: Process, weights: Array, report: Report, state: State) -> Posterior:
        """Rebuild a posterior from a model file. Whatever the file lacks is computed at its first use."""
