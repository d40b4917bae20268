"""Variational inference, for likelihoods that are not Gaussian.

At the bound's maximum over the sites, its differential by the kernel is that of a Gaussian marginal likelihood:
sum_ij W_ij dK_ij, with W = (coefficients coefficients' - M^-1) / 2.
"""

import warnings
from collections.abc import Collection, Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np
from scipy.linalg import LinAlgError
from sklearn.exceptions import ConvergenceWarning

from widekern._errors import InputError
from widekern._state import State
from widekern._types import Array
from widekern.gram.resources import Resources
from widekern.kernels import Kernel
from widekern.kernels.nesting import nested
from widekern.kernels.operations import hyperparameter_values, kernel_matrix
from widekern.models.gp.data import TrainingData
from widekern.models.gp.inference.kernel_sum import KernelSumPosterior
from widekern.models.gp.inference.marginal import check_factorisable, kernel_gradient
from widekern.models.gp.inference.sites import SiteFactor, Sites, fit_sites
from widekern.models.gp.likelihoods.pointwise import PointwiseLikelihood
from widekern.models.gp.protocols import LeftOut, Process, Solution
from widekern.solvers.cholesky import CholeskySolver
from widekern.solvers.factor import square
from widekern.solvers.report import Report

_MATRICES = 5  # the kernel, two factors, and the inverse of one with its temporary
_NODES, _WEIGHTS = np.polynomial.hermite_e.hermegauss(24)
_WEIGHTS = _WEIGHTS / _WEIGHTS.sum()
_NEARBY = 0.5  # the largest relative change of a hyperparameter across which the last sites are a good start
_CAUTIOUS_NOISE = 0.01  # of the kernel's size; it keeps a fresh start from bending towards outliers
_STAGE = 4.0
_LEAST_STD = 1e-7
_POOR_SHORTFALL = 0.1  # nats


def _tolerance(n: int) -> float:
    """Return the nats by which the bound may fall short. Small problems get a precise gradient at little cost."""
    return float(np.clip(2e-3 * (n / 2000) ** 3, 1e-11, 2e-3))


class VariationalMarginalLikelihood:
    """The lower bound on the log marginal likelihood. It starts each evaluation from the last, if that was nearby."""

    def __init__(self, data: TrainingData, likelihood: PointwiseLikelihood, resources: Resources) -> None:
        self.data = data
        self.likelihood = likelihood
        self.resources = resources.here()
        self.bytes_needed = 8 * _MATRICES * len(data.residuals) ** 2
        self._last: tuple[Array, Array, Array] | None = None

    def check_size(self) -> None:
        """Refuse data that cannot be factorised."""
        check_factorisable(len(self.data.residuals), self.bytes_needed, self.resources, "fit fewer rows")

    def subset(self, rows: Array) -> "VariationalMarginalLikelihood":
        """Return the bound for some of the rows."""
        return VariationalMarginalLikelihood(self.data.subset(rows), self.likelihood.subset(rows), self.resources)

    def _nodes(self, means: Array, variances: Array) -> tuple[Array, Array]:
        """Return the function's values at which expectations are taken, and the standard deviations behind them."""
        stds = np.maximum(np.sqrt(variances), _LEAST_STD)
        return self.data.prior_mean + self.data.scales * (means[:, None] + stds[:, None] * _NODES), stds

    def _expectations(
        self, parameters: Mapping[str, Any], means: Array, variances: Array
    ) -> tuple[float, Array, Array]:
        nodes, stds = self._nodes(means, variances)
        values, slopes = self.likelihood.log_density(nodes, parameters)
        slopes *= self.data.scales
        return float(np.sum(values @ _WEIGHTS)), slopes @ _WEIGHTS, slopes @ (_WEIGHTS * _NODES) / (2 * stds)

    def _fresh_start(self, gram: Array, parameters: Mapping[str, Any]) -> tuple[Array, Array]:
        """Return the precisions and targets of Gaussian measurements whose posterior is near the one that is sought.

        The first are the stand-ins with added noise, so that the fit does not bend towards outliers. If the true noise
        is far smaller, that addition is lowered by stages, as every row would otherwise look like an outlier.
        """
        data, (stand_in,) = self.data, self.likelihood.noises(parameters)
        added, unit = _CAUTIOUS_NOISE, data.scales[0]
        precisions, targets = 1 / (stand_in.variances + added), data.residuals[:, 0]
        while added > _STAGE * np.median(stand_in.variances):
            added /= _STAGE
            try:
                means = gram @ SiteFactor(gram, precisions).solve(targets)
            except LinAlgError:
                break
            f = data.prior_mean[:, 0] + unit * means
            values, variances = self.likelihood.reweighted(f, added * unit**2, parameters)
            precisions, targets = unit**2 / variances, (values - data.prior_mean[:, 0]) / unit
        return precisions, targets

    def sites(self, kernel: Kernel, parameters: Mapping[str, Any]) -> Sites:
        """Fit the Gaussian approximation at these hyperparameters."""
        self.check_size()
        gram = kernel_matrix(kernel, np.ascontiguousarray(self.data.X, np.float64), None, self.resources)
        point = np.hstack([0.0, *map(np.ravel, [*hyperparameter_values(kernel).values(), *parameters.values()])])
        point[~np.isfinite(point)] = 0
        if self._last is not None and np.allclose(point, self._last[0], rtol=_NEARBY, atol=0):
            _, precisions, targets = self._last
        else:
            precisions, targets = self._fresh_start(gram, parameters)
        with np.errstate(over="ignore", invalid="ignore"):  # a trial step may go far, and is then shortened
            sites = fit_sites(gram, precisions, targets, partial(self._expectations, parameters), _tolerance(len(gram)))
        precisions = sites.factor.precisions
        self._last = (
            (point, precisions, sites.means + sites.coefficients / precisions) if np.isfinite(sites.bound) else None
        )
        return sites

    def value(self, kernel: Kernel, parameters: Mapping[str, Any]) -> float:
        """Return the bound."""
        return self.sites(kernel, parameters).bound

    def coefficients(self, kernel: Kernel, parameters: Mapping[str, Any]) -> Array:
        """Return the coefficients, which are the expected slopes of the log likelihood."""
        return self.sites(kernel, parameters).coefficients[:, None]

    def value_and_gradient(
        self, kernel: Kernel, parameters: Mapping[str, Any], names: Collection[str] | None = None
    ) -> tuple[float, dict[str, Any]]:
        """Return the bound and its derivatives, under the estimator's names for hyperparameters."""
        sites = self.sites(kernel, parameters)
        slopes = self.likelihood.parameter_slopes(self._nodes(sites.means, sites.variances)[0], parameters)
        by_likelihood = {name: float(np.sum(values @ _WEIGHTS)) for name, values in slopes.items()}
        order = sites.factor.order
        X, resources = np.ascontiguousarray(self.data.X[order], np.float64), self.resources.less(self.bytes_needed)
        by_kernel = kernel_gradient(
            kernel, X, sites.coefficients[order, None], sites.factor.inverse(), names, resources
        )
        return sites.bound, nested("kernel", by_kernel) | by_likelihood


class VariationalPosterior(KernelSumPosterior):
    """The Gaussian with these weights and site precisions. It factorises when a variance is first needed."""

    def __init__(self, process: Process, weights: Array, precisions: Array, factor: SiteFactor | None = None) -> None:
        self.process = process
        self.support = process.data.X
        self.weights = weights
        self._precisions = precisions
        self._known_factor = factor

    def _factor(self, resources: Resources) -> SiteFactor:
        if self._known_factor is None:
            check_factorisable(len(self.support), 3 * self.held_bytes(resources), resources, "predict means only")
            gram = kernel_matrix(self.process.kernel, self.support, None, resources.here())
            self._known_factor = SiteFactor(gram, self._precisions)
        return self._known_factor

    def held_bytes(self, resources: Resources) -> int:
        """Return the size of the factor."""
        return 8 * len(self.support) ** 2

    def explained(self, cross: Array, resources: Resources) -> Iterator[Array]:
        """Yield the covariance that the sites explain."""
        positive, negative = self._factor(resources).whitened(cross)
        yield square(positive.T, mirrored=True) - (square(negative.T, mirrored=True) if len(negative) else 0)

    def variances(self, cross: Array, prior_variances: Array, resources: Resources) -> Array:
        """Return the variances that the sites leave."""
        positive, negative = self._factor(resources).whitened(cross)
        return (prior_variances - np.sum(positive**2, axis=0) + np.sum(negative**2, axis=0))[:, None]

    def leave_one_out(self, rows: Array, resources: Resources) -> LeftOut:
        """Predict each of these measurements with its own site removed, and the others left as they are."""
        process, precisions = self.process, self._precisions[rows, None]
        means, variances = self.moments(process.query(self.support[rows]), resources)
        variances /= np.maximum(1 - precisions * variances / process.data.scales**2, np.finfo(float).eps)
        means += process.data.prior_mean[rows] - variances * self.weights[rows] / process.data.scales**2
        assert isinstance(process.likelihood, PointwiseLikelihood)
        return process.likelihood.errors(process.parameters, rows, means, variances)

    def saved_entries(self) -> dict[str, Any]:
        """Return the sites' precisions."""
        return {"site_precisions": self._precisions}


class VariationalInference:
    """Approximates the posterior by the closest Gaussian, with a few factorisations for each set of hyperparameters."""

    keeps_rows = True

    def objective(self, data: TrainingData, likelihood: Any, resources: Resources) -> VariationalMarginalLikelihood:
        """Return the lower bound on the marginal likelihood."""
        return VariationalMarginalLikelihood(data, likelihood, resources)

    def check(self, data: TrainingData, likelihood: Any, resources: Resources) -> None:
        """Refuse data that cannot be factorised."""
        self.objective(data, likelihood, resources).check_size()

    def condition(self, process: Process, resources: Resources) -> Solution:
        """Fit the sites."""
        sites = self.objective(process.data, process.likelihood, resources).sites(process.kernel, process.parameters)
        if not np.isfinite(sites.bound):
            raise InputError("the likelihood overflows under this kernel; give the kernel a smaller amplitude")
        coefficients = sites.coefficients[:, None]
        posterior = VariationalPosterior(
            process, coefficients * process.data.scales, sites.factor.precisions, sites.factor
        )
        report = Report.of(CholeskySolver.name, "float64", sites.shortfall < _POOR_SHORTFALL, sites.shortfall, 1)
        report.approximate = "the posterior, by the closest Gaussian, and the log likelihood, by a lower bound"
        leave_one_out = partial(posterior.leave_one_out, resources=resources)
        return Solution(posterior, coefficients, sites.bound, report, leave_one_out)

    def warn(self, solution: Solution) -> None:
        """Warn if the sites did not settle."""
        if not solution.report.converged:
            warnings.warn(
                f"the approximation to the posterior stopped about {solution.report.residual:.2g} nats short of the "
                "best one. The noise may be too small for this likelihood: raise its lower bound with priors.",
                ConvergenceWarning,
                stacklevel=2,
            )

    def restore(self, process: Process, weights: Array, report: Report, state: State) -> VariationalPosterior:
        """Rebuild the posterior from its sites."""
        precisions = state.take_floats("site_precisions")
        if precisions.shape != (len(weights),):
            raise InputError("the sites do not match the training rows")
        return VariationalPosterior(process, weights, precisions)
