"""Inference under Vecchia's approximation, in time and memory proportional to the rows.

Every prediction is the posterior given some of the rows, near and far, of which very close ones are pooled. The report
says how much more neighbours, and finer pools, would have changed.
"""

from __future__ import annotations

import copy
import warnings
from collections.abc import Iterator
from functools import partial
from typing import Any, ClassVar, NamedTuple, cast

import numpy as np

from widekern._checks import check_integer
from widekern._errors import InputError
from widekern._state import State
from widekern._types import Array
from widekern.compute.blocks import SOLVE
from widekern.gram.jobs import itself
from widekern.gram.memory import require
from widekern.gram.resources import Resources
from widekern.kernels import Constant, Kernel, Polynomial
from widekern.kernels.precomputed import Precomputed
from widekern.models.gp.data import TrainingData
from widekern.models.gp.inference.kernel_sum import prior_covariance
from widekern.models.gp.inference.trend import split_trend
from widekern.models.gp.inference.vecchia_marginal import Part, VecchiaMarginalLikelihood
from widekern.models.gp.protocols import LeftOut, NoiseLikelihood, Posterior, Process, Query, Solution
from widekern.solvers.report import Report
from widekern.solvers.vecchia.kriging import POOLING_TOLERANCE, Asked, Kriging

_FOR_PREDICTION = 3  # times as many neighbours as the likelihood has, since each prediction is made only once
_FOR_CHECKING = 4  # times as many again, against which the errors are measured
_MOST_FOR_CHECKING = 800  # further neighbours
_FINER_POOLS = 50  # times less tolerance for checking, which takes a few times as many pools
_CHECKED_POINTS = 16
_POOR_ERROR = 0.5
_DENSE_ROWS = 2000  # up to here, a covariance is conditioned on all the points' neighbours at once
_DENSE_DRAWS = 1000  # points; for more, a root of their covariance costs more than drawing them in turn
_LEAST_VARIANCE = 1e-9  # of the data's; an error below this is not counted as relative


class _Fitted(NamedTuple):
    """What predictions need for the outputs that share one noise."""

    outputs: Array
    kriging: Kriging
    trend: Array
    precisions: Array
    """The diagonal of the approximate inverse of the data's covariance."""

    def with_trend(self, columns: Array, basis: Array) -> tuple[Array, Array]:
        """Turn predicted columns into the means, and a root of the covariance that the trend's uncertainty adds."""
        count = len(self.outputs)
        moves = (basis - columns[:, count:]) @ self.trend
        return columns[:, :count] + moves[:, :count], moves[:, count:]


class _Answer(NamedTuple):
    """The posterior of a query for the outputs that share one noise, in the kernel's units."""

    fitted: _Fitted
    asked: Asked
    means: Array
    variances: Array
    """The variances if the fitted mean were known."""
    trend_spread: Array

    def total_variances(self) -> Array:
        return self.variances + np.sum(self.trend_spread**2, axis=1)

    def covariance(self) -> Array:
        """Return the covariance, whose diagonal is that of the points by themselves."""
        kriging = self.fitted.kriging
        if (local := kriging.covariance(self.asked, _DENSE_ROWS)) is None:
            root = np.eye(len(self.means))
            kriging.correlate(self.asked, root)
            local = root @ root.T
        own = np.diagonal(local)
        factors = np.sqrt(self.variances / np.where(own > 0, own, np.inf))
        local *= np.outer(factors, factors)
        np.fill_diagonal(local, self.variances)
        return local + self.trend_spread @ self.trend_spread.T


class VecchiaPosterior(Posterior):
    """Each prediction solves for its own neighbours. After loading, the rows are ordered again at the first use."""

    def __init__(self, process: Process, weights: Array, n_neighbours: int) -> None:
        self.process = process
        self.support = process.data.X
        self.weights = weights
        self._n_neighbours = n_neighbours
        self._kernel = split_trend(process.kernel)[0]
        self._fitted: list[_Fitted] = []

    def solve(self, resources: Resources) -> tuple[VecchiaMarginalLikelihood, list[Part]]:
        """Solve all the blocks, which gives the weights, and prepare the predictions."""
        process, scales, fitted = self.process, self.process.data.scales, []
        likelihood = cast(NoiseLikelihood, process.likelihood)
        marginal = VecchiaMarginalLikelihood(process.data, likelihood, resources, self._n_neighbours)
        parts = [marginal.part(process.kernel, noise, SOLVE) for noise in process.noises]
        weights = np.empty_like(process.data.residuals)
        for part in parts:
            outputs, (coefficients, precisions) = part.noise.outputs, marginal.solution(part)
            weights[:, outputs] = coefficients * scales[outputs]
            fitted.append(_Fitted(outputs, self._kriging(marginal, part, POOLING_TOLERANCE), part.trend, precisions))
        self.weights, self._fitted = weights, fitted
        return marginal, parts

    def _kriging(self, marginal: VecchiaMarginalLikelihood, part: Part, tolerance: float) -> Kriging:
        ordering, d = marginal.ordering(self.process.kernel), marginal.sites.shape[1]
        rows, count = (
            (marginal.sites, part.table[:-1, d], part.table[:-1, d + 1 :]),
            _FOR_PREDICTION * self._n_neighbours,
        )
        return Kriging(self._kernel, ordering.metric, ordering.tree, *rows, count, tolerance)

    def _prepared(self, resources: Resources) -> list[_Fitted]:
        if not self._fitted:
            self.solve(resources)
        return self._fitted

    def _answers(self, query: Query, resources: Resources, n_neighbours: int | None = None) -> Iterator[_Answer]:
        """Answer a query for each noise, from the usual neighbours or else from this number of them."""
        basis: Array | None
        if isinstance(query.kernel, Polynomial) and query.support_rows is not itself:  # the mean's own coefficients
            anywhere = self.support[np.zeros(len(query.X), int)]
            asked, basis = Asked(Constant(0.0), anywhere, anywhere), query.X
        else:
            kernel, functions = split_trend(query.kernel)
            asked = Asked(kernel, query.X, query.X[:, : self.support.shape[1]], query.support_rows)
            basis = None if functions is None else functions(query.X)
        for fitted in self._prepared(resources):
            if n_neighbours is None:
                columns, variances = fitted.kriging.predict(asked, resources)
            else:
                columns, variances = fitted.kriging.predict_from(asked, n_neighbours, resources)
            means, spread = fitted.with_trend(columns, np.zeros(1) if basis is None else basis)
            yield _Answer(fitted, asked, means, variances, spread)

    def mean(self, query: Query, resources: Resources) -> Array:
        """Return the means, which cost as much as the variances."""
        return self.moments(query, resources)[0]

    def moments(self, query: Query, resources: Resources, n_neighbours: int | None = None) -> tuple[Array, Array]:
        """Return the means and the variances."""
        scales = self.process.data.scales
        means, variances = np.empty((2, len(query.X), len(scales)))
        for answer in self._answers(query, resources, n_neighbours):
            outputs = answer.fitted.outputs
            means[:, outputs], variances[:, outputs] = answer.means, answer.total_variances()[:, None]
        return means * scales, variances * scales**2

    def joint(self, query: Query, operator: Array | None, resources: Resources) -> tuple[Array, Array]:
        """Return the means and the whole covariance."""
        scales, points = self.process.data.scales, len(query.X)
        count = points if operator is None else len(operator)
        needed = 8 * (4 * points**2 + 2 * len(scales) * count**2)
        require(needed, resources.budget, f"a covariance of {points:,} points", "ask for standard deviations or draws")
        means, covariance = np.empty((count, len(scales))), np.empty((count, count, len(scales)))
        for answer in self._answers(query, resources):
            own, outputs = answer.covariance(), answer.fitted.outputs
            means[:, outputs] = answer.means if operator is None else operator @ answer.means
            covariance[:, :, outputs] = (own if operator is None else operator @ own @ operator.T)[:, :, None]
        return means * scales, covariance * scales**2

    def draws(self, query: Query, count: int, random: np.random.RandomState, resources: Resources) -> Array:
        """Draw the functionals together, in time that is proportional to their number."""
        scales, points = self.process.data.scales, len(query.X)
        if points <= max(_DENSE_DRAWS, self._n_neighbours):
            return super().draws(query, count, random, resources)
        needed = 8 * points * count * (len(scales) + 2)
        require(needed, resources.budget, f"drawing {count:,} times at {points:,} points", "ask for fewer at once")
        draws = np.empty((points, len(scales), count))
        for fitted, asked, means, _, spread in self._answers(query, resources):
            errors = random.standard_normal((points, len(fitted.outputs) * count))
            fitted.kriging.correlate(asked, errors)
            errors += spread @ random.standard_normal((spread.shape[1], errors.shape[1]))
            draws[:, fitted.outputs] = means[:, :, None] + errors.reshape(points, -1, count)
        draws *= scales[:, None]
        return draws

    def prior(self, query: Query, resources: Resources) -> tuple[Array, Array]:
        """Return the prior's means, which are zero, and its covariance."""
        scales = self.process.data.scales
        covariance = prior_covariance(query, None, 0, len(scales), resources)
        return np.zeros((len(covariance), len(scales))), covariance[:, :, None] * scales**2

    def leave_one_out(self, rows: Array, resources: Resources) -> LeftOut:
        """Predict each of these measurements from the others, through the diagonal of the approximate inverse."""
        scales = self.process.data.scales
        variances = np.empty((len(rows), len(scales)))
        for fitted in self._prepared(resources):
            variances[:, fitted.outputs] = 1 / fitted.precisions[rows, None]
        return LeftOut.from_precisions(self.weights[rows] / scales, variances, scales)

    def errors(
        self, marginal: VecchiaMarginalLikelihood, parts: list[Part], n_neighbours: int, resources: Resources
    ) -> dict[str, float]:
        """Compare predictions between random pairs of rows with those from this many neighbours, in finer pools."""
        better = copy.copy(self)
        better._fitted = [
            own._replace(kriging=self._kriging(marginal, part, POOLING_TOLERANCE / _FINER_POOLS))
            if own.kriging.is_pooled
            else own
            for own, part in zip(self._fitted, parts, strict=True)
        ]
        starts, ends = self.support[np.random.default_rng(0).integers(len(self.support), size=(2, _CHECKED_POINTS))]
        query, data = self.process.query((starts + ends) / 2), self.process.data
        means, variances = self.moments(query, resources)
        better_means, better_variances = better.moments(query, resources, n_neighbours)
        floor = _LEAST_VARIANCE * data.scales**2 * (np.mean(data.residuals**2) or 1.0)
        stds, better_stds = np.sqrt(variances + floor), np.sqrt(better_variances + floor)
        return {
            "mean_error": float(np.sqrt(np.mean(((means - better_means) / stds) ** 2))),
            "std_error": float(np.abs(stds / better_stds - 1).max()),
        }


class VecchiaInference:
    """Conditions each row on `n_neighbours` earlier ones. With as many neighbours as rows, everything is exact."""

    name: ClassVar[str] = "vecchia"
    keeps_rows = True

    def __init__(self, n_neighbours: int | str = "auto") -> None:
        if n_neighbours != "auto":
            check_integer('n_neighbours, unless it is "auto",', n_neighbours, 1)
        self._n_neighbours = None if n_neighbours == "auto" else int(n_neighbours)

    def refusal(self, kernel: Kernel, X: Array) -> str | None:
        """Say why neighbours cannot be found among these rows, or return None if they can."""
        if isinstance(kernel, Precomputed):
            return "it finds neighbours from the inputs, which a precomputed kernel does not have"
        return None if X.ndim == 2 else "it finds neighbours among rows of a few numbers, and not among images"

    def objective(self, data: TrainingData, likelihood: Any, resources: Resources) -> VecchiaMarginalLikelihood:
        """Return the approximate marginal likelihood of all the rows."""
        return VecchiaMarginalLikelihood(data, likelihood, resources, self._n_neighbours)

    def check(self, data: TrainingData, likelihood: NoiseLikelihood, resources: Resources) -> None:
        """Refuse data that do not fit in memory."""
        self.objective(data, likelihood, resources).check_size()

    def condition(self, process: Process, resources: Resources) -> Solution:
        """Find the neighbours in the final kernel's metric, solve all the blocks, and measure the errors."""
        kernel, data = split_trend(process.kernel)[0], process.data
        m = self.objective(data, process.likelihood, resources).block_shape(kernel)[0]
        posterior = VecchiaPosterior(process, data.residuals, m)
        marginal, parts = posterior.solve(resources)
        report = Report.of(self.name, "float64", True, 0.0, 1, max(part.jitter for part in parts))
        del report["residual"]  # each small system is solved directly, and the whole one is never formed
        report.update(n_neighbours=m)
        if m < len(marginal.sites) - 1:
            ordering, more = marginal.ordering(kernel), partial(_more_than, rows=len(marginal.sites))
            lost = (
                len(part.noise.outputs) * ordering.lost_nats(kernel, part.table, more(m), resources) for part in parts
            )
            errors = posterior.errors(marginal, parts, more(2 * _FOR_PREDICTION * m), resources)  # beyond a gap's
            report.note_approximation(log_likelihood_error=sum(lost), **errors)
        log_likelihood = sum(part.log_density for part in parts)
        leave_one_out = partial(posterior.leave_one_out, resources=resources)
        return Solution(posterior, posterior.weights / data.scales, log_likelihood, report, leave_one_out)

    def warn(self, solution: Solution) -> None:
        """Warn if more neighbours would narrow the error bars much."""
        report = solution.report
        if report.get("std_error", 0.0) > _POOR_ERROR:
            warnings.warn(
                f"with {report.n_neighbours} neighbours, the function's standard deviations are up to "
                f"{report.std_error:.0%} wider than with more, and its means are less precise to match. Raise "
                "`n_neighbours`, or use an exact solver.",
                RuntimeWarning,
                stacklevel=2,
            )

    def restore(self, process: Process, weights: Array, report: Report, state: State) -> VecchiaPosterior:
        """Rebuild the posterior with the number of neighbours for which the report's errors hold."""
        if reason := self.refusal(process.kernel, process.data.X):
            raise InputError(f"the data do not match the solver: {reason}")
        check_integer("n_neighbours", report.get("n_neighbours"), 1, len(weights))
        return VecchiaPosterior(process, weights, report.n_neighbours)


def _more_than(count: int, rows: int) -> int:
    """Return the number of neighbours against which to check this many."""
    return min(_FOR_CHECKING * count, count + _MOST_FOR_CHECKING, rows)
