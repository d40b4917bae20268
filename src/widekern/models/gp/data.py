"""The training data of a Gaussian process, in the units that its kernel describes."""

import copy
import math

import numpy as np

from widekern._types import Array
from widekern.models.gp.observations import Observations


class TrainingData:
    """Observations of f = prior mean + scales * g, where g is the Gaussian process that the kernel describes.

    Exact constraints are treated as observations without noise. They come first in `operator` and `residuals`, and the
    measurements follow them.

    Parameters
    ----------
    X : array
        The kernel's inputs.
    observations : Observations
        What was measured, in its own units.
    prior_mean : array of shape (len(X), n_outputs) or (n_outputs,)
        The prior mean of f at X.
    scales : array of shape (n_outputs,)
        The unit of g for each output.

    Attributes
    ----------
    operator : array or None
        The matrix that takes f(X) to the constraints and measurements, or None if that is the identity.
    residuals : array of shape (n_constraints + n_measurements, n_outputs)
        The observed values less the prior mean, in the units of g.
    measured : slice
        The rows of `residuals` that are measurements.
    informative : array of bool
        Whether each output counts in the likelihood. One that equals its prior mean, beside others that do not, would
        only drag the shared variances down.
    """

    def __init__(self, X: Array, observations: Observations, prior_mean: Array, scales: Array) -> None:
        self.X = X
        self.observations = observations
        self.prior_mean = prior_mean
        self.scales = scales
        self.operator = observations.operator
        self.n_constraints = 0

        values = observations.columns
        if observations.constraint_operator is not None and observations.constraint_values is not None:
            measuring = np.eye(len(X)) if observations.operator is None else observations.operator
            self.operator = np.vstack([observations.constraint_operator, measuring])
            self.n_constraints = len(observations.constraint_values)
            values = np.vstack([observations.constraint_values[:, None], values])
        self.measured = slice(self.n_constraints, None)
        self.residuals = (values - self.observe(prior_mean)) / scales
        self.informative = self.residuals.any(axis=0) | ~self.residuals.any()

    @property
    def is_plain(self) -> bool:
        """Whether each measurement is the function's value at one row of X, with independent noise."""
        given = self.observations
        return self.operator is None and given.covariance is None and not given.is_correlated and not given.n_latent

    def observe(self, values: Array) -> Array:
        """Turn values at the rows of X into values of the constraints and measurements."""
        return values if self.operator is None else self.operator @ values

    def with_inputs(self, X: Array) -> "TrainingData":
        """Return the same measurements with other inputs, for a posterior that keeps only its landmarks."""
        data = copy.copy(self)
        data.X = X
        return data

    def subset(self, rows: Array) -> "TrainingData":
        """Return some rows of data that have no operator, in the same units."""
        prior_mean = np.broadcast_to(self.prior_mean, self.residuals.shape)[rows]
        X = np.ascontiguousarray(self.X[rows], np.float64)
        return TrainingData(X, self.observations.subset(rows), prior_mean, self.scales)

    def log_normal_density(self, outputs: Array, quadratic_form: float, log_determinant: float) -> float:
        """Return the log density, in the units of y, of outputs whose residuals r share one covariance M.

        The quadratic form is r' M^-1 r summed over those outputs, and the log determinant is that of M.
        """
        n = len(self.observations.y)
        counted = outputs[self.informative[outputs]]
        normaliser = (log_determinant + n * math.log(2 * math.pi)) / 2
        return float(-quadratic_form / 2 - len(counted) * normaliser - n * np.log(self.scales[counted]).sum())
