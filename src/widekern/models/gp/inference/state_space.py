"""Exact inference on one input in time proportional to the rows, for the kernels of Markov processes.

A fitted mean's basis B is filtered beside the residuals r. If its coefficients have the posterior mean b and
covariance C, all results then follow from the columns r - B b and B sqrt(C).
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, cast

import numpy as np

from widekern._errors import InputError
from widekern._state import State
from widekern._types import Array
from widekern.gram.memory import require
from widekern.gram.resources import Resources
from widekern.gram.tiles import split_rows
from widekern.kernels import Constant, Kernel, Polynomial
from widekern.kernels.derivatives import Derivatives
from widekern.kernels.markov import MarkovForm
from widekern.kernels.nesting import nested
from widekern.kernels.operations import checked_diag
from widekern.kernels.rows import flat
from widekern.models.gp.data import TrainingData
from widekern.models.gp.inference.dense import RESIDUAL_TOLERANCE, warn_if_singular
from widekern.models.gp.inference.kernel_sum import prior_covariance
from widekern.models.gp.inference.trend import Basis, integrate_trend, split_trend
from widekern.models.gp.noise import Noise, by_output
from widekern.models.gp.protocols import (
    LeftOut,
    LinearTimeMarginal,
    NoiseLikelihood,
    Posterior,
    Process,
    Query,
    Solution,
)
from widekern.solvers.factor import with_jitter
from widekern.solvers.kalman import STRETCH_ROWS, Smoothed, Smoother, Stretch, stretches
from widekern.solvers.report import Report

_ARRAYS_OF_ROWS, _ARRAYS_OF_A_COLUMN = 12, 5  # that a fit holds at once
_ARRAYS_OF_STATES = 5  # of one stretch
_BAND_BYTES, _SHARES_OF_THE_BUDGET = 2**25, 4  # for the predictions that are made together


class _Filtered(NamedTuple):
    """The outputs that share one noise, after the forward pass. Their columns come before the fitted mean's."""

    noise: Noise
    smoother: Smoother
    trend: Array
    """A row for each coefficient of the fitted mean: its posterior mean for each output, and its row of sqrt(C)."""
    log_density: float
    jitter: float


class StateSpaceMarginalLikelihood(LinearTimeMarginal):
    """The exact marginal likelihood by Kalman's filter, and its gradient by the smoother."""

    explored_rows = 2 * STRETCH_ROWS

    def __init__(self, data: TrainingData, likelihood: NoiseLikelihood, resources: Resources) -> None:
        self.data = data
        self.likelihood = likelihood
        self.resources = resources.here()
        self.bytes_needed = 8 * (_ARRAYS_OF_ROWS * len(data.X) + _ARRAYS_OF_A_COLUMN * data.residuals.size)
        self._bases: dict[Basis, Array] = {}

    @cached_property
    def order(self) -> Array | slice:
        """The rows in the order of their times."""
        times = flat(self.data.X)[:, 0]
        return slice(None) if np.all(times[:-1] <= times[1:]) else np.argsort(times, kind="stable")

    @cached_property
    def _X(self) -> Array:
        return np.ascontiguousarray(self.data.X[self.order], np.float64)

    @cached_property
    def _series(self) -> list[Stretch]:
        return stretches(self._X.ravel())

    def unsorted(self, values: Array) -> Array:
        """Put values that are in the order of the times back into that of the rows."""
        out = np.empty_like(values)
        out[self.order] = values
        return out

    def check_size(self, n_states: int = 1, n_coefficients: int = 0) -> None:
        """Refuse data that cannot be filtered within the memory limit."""
        n, n_outputs = self.data.residuals.shape
        of_states = _ARRAYS_OF_STATES * min(n, STRETCH_ROWS) * n_states * (n_states + n_outputs + n_coefficients)
        needed = self.bytes_needed + 8 * (of_states + _ARRAYS_OF_A_COLUMN * n * n_coefficients)
        require(needed, self.resources.budget, f"filtering {n:,} rows", "fit fewer rows")

    def subset(self, rows: Array) -> StateSpaceMarginalLikelihood:
        """Return the marginal likelihood of some of the rows."""
        return StateSpaceMarginalLikelihood(self.data.subset(rows), self.likelihood.subset(rows), self.resources)

    def filtered(self, kernel: Kernel, noises: list[Noise]) -> Iterator[_Filtered]:
        """Run the forward pass for each noise, with the least jitter that it needs."""
        kernel, basis = split_trend(kernel)
        size = checked_diag(kernel, self._X[[0, -1]]).mean() or 1.0
        form = MarkovForm(kernel)
        if basis is not None and basis not in self._bases:
            self._bases = {basis: basis(self._X)}
        columns = np.empty((len(self._X), 0)) if basis is None else self._bases[basis]
        self.check_size(form.size, columns.shape[1])
        return (self._filter(form, noise, columns, size) for noise in noises)

    def _filter(self, form: MarkovForm, noise: Noise, basis: Array, size: float) -> _Filtered:
        count, variances = len(noise.outputs), noise.variances[self.order]
        residuals = self.data.residuals[self.order]
        targets = residuals if count == residuals.shape[1] else residuals[:, noise.outputs]
        targets = np.hstack([targets, basis]) if basis.size else targets

        def whitened(jitter: float) -> tuple[Smoother, Array, float]:
            smoother = Smoother(form, self._series, variances + jitter * size if jitter else variances, targets)
            return smoother, *smoother.whiten()

        (smoother, products, log_det), jitter = with_jitter(whitened, np.float64)
        trend, quadratic_form, of_trend = integrate_trend(products, count)
        if basis.size:
            smoother.mix(np.vstack([np.eye(count, len(products)), -trend]))
        log_density = self.data.log_normal_density(noise.outputs, quadratic_form, log_det + of_trend)
        return _Filtered(noise, smoother, trend, log_density, jitter)

    def value(self, kernel: Kernel, parameters: Mapping[str, Any]) -> float:
        """Return the log marginal likelihood."""
        return sum(part.log_density for part in self.filtered(kernel, self.likelihood.noises(parameters)))

    def coefficients(self, kernel: Kernel, parameters: Mapping[str, Any]) -> Array:
        """Return M^-1 times the residuals of each output."""
        return self.solved(kernel, self.likelihood.noises(parameters)).coefficients

    def solved(self, kernel: Kernel, noises: list[Noise]) -> _Solved:
        """Run both passes for each noise."""
        parts = list(self.filtered(kernel, noises))
        coefficients, precisions = np.empty_like(self.data.residuals), np.empty((len(self._X), len(parts)))
        for index, part in enumerate(parts):
            (solution, diagonal), count = part.smoother.solve(), len(part.noise.outputs)
            coefficients[:, part.noise.outputs] = solution[:, :count]
            precisions[:, index] = diagonal - np.sum(solution[:, count:] ** 2, axis=1)
        return _Solved(parts, self.unsorted(coefficients), self.unsorted(precisions))

    def value_and_gradient(
        self, kernel: Kernel, parameters: Mapping[str, Any], names: Collection[str] | None = None
    ) -> tuple[float, dict[str, Any]]:
        """Return the log marginal likelihood and its derivatives by all the hyperparameters, which cost the same."""
        value, by_variances = 0.0, []
        by_kernel: Counter[str] = Counter()
        for part in self.filtered(kernel, self.likelihood.noises(parameters)):
            slopes, by_own_variances = part.smoother.gradient(int(self.data.informative[part.noise.outputs].sum()))
            value += part.log_density
            by_kernel.update(slopes)
            by_variances.append(self.unsorted(by_own_variances))
        return value, nested("kernel", by_kernel) | self.likelihood.gradient(parameters, by_variances)

    def relative_residual(self, solved: _Solved) -> float:
        """Measure how well the coefficients solve the system as it was posed, without any jitter."""
        squares = 0.0
        for noise, smoother, *_ in solved.parts:
            own = np.ascontiguousarray(solved.coefficients[self.order][:, noise.outputs])
            left = smoother.targets[:, : own.shape[1]] - smoother.product(own) - noise.variances[self.order, None] * own
            squares += np.sum(left**2)
        return float(np.sqrt(squares) / (np.linalg.norm(self.data.residuals) or 1.0))


class _Solved(NamedTuple):
    """The outcome of both passes. Its arrays are in the order of the training rows."""

    parts: list[_Filtered]
    coefficients: Array
    precisions: Array
    """The diagonal of the inverse of the data's covariance, indexed [row, noise]."""


def _bytes_of_a_time(smoother: Smoother, *, jointly: bool) -> int:
    """Return the memory that smoothing takes for each time that is asked about."""
    size = smoother.form.size
    return 8 * (_ARRAYS_OF_ROWS + _ARRAYS_OF_A_COLUMN * smoother.targets.shape[1] + size * (4 + size * jointly))


class _Asked(NamedTuple):
    """A query, as the values or slopes of some of the kernel's terms, plus a sum of the fitted mean's coefficients."""

    part: Kernel
    is_slope: bool
    times: Array
    """The distinct times, in order."""
    places: Array
    """The position among them of each functional's time."""
    basis: Array | None

    @classmethod
    def of(cls, query: Query) -> _Asked:
        if isinstance(query.kernel, Polynomial):  # the coefficients themselves, which belong to no time
            return cls(Constant(0.0), False, np.zeros(1), np.zeros(len(query.X), int), query.X)
        (part, basis), rows = split_trend(query.kernel), flat(query.X)
        is_slope = isinstance(part, Derivatives)
        part = part.kernel if isinstance(part, Derivatives) else part
        times, places = np.unique(rows[:, 0], return_inverse=True)
        checked_diag(part, times[[0, -1], None])
        return cls(part, is_slope, times, places, None if basis is None else basis(query.X))

    def smoothed(self, smoother: Smoother, resources: Resources, *, jointly: bool) -> Smoothed:
        """Answer from a smoother whose unmeasured rows are at these times."""
        count = len(self.times)
        needed = count * _bytes_of_a_time(smoother, jointly=jointly)
        require(needed, resources.budget, f"smoothing at {count:,} times", "ask for fewer at once")
        functional = smoother.form.functional(self.part, self.times, slope=self.is_slope)
        return smoother.at_unmeasured(functional, jointly=jointly)


class _Answer(NamedTuple):
    """The posterior of a query, for the outputs that share one noise, in the kernel's units."""

    outputs: Array
    means: Array
    smoothed: Smoothed
    trend_spread: Array
    """A root of the covariance that the fitted mean's uncertainty adds, indexed [functional, coefficient]."""


def _marginal(process: Process, resources: Resources) -> StateSpaceMarginalLikelihood:
    return StateSpaceMarginalLikelihood(process.data, cast(NoiseLikelihood, process.likelihood), resources)


class StateSpacePosterior(Posterior):
    """The exact posterior. Without `solved`, it runs the filter and the smoother at its first use."""

    def __init__(self, process: Process, weights: Array, solved: _Solved | None = None) -> None:
        self.process = process
        self.support = process.data.X
        self.weights = weights
        self._known = solved

    def _solved(self, resources: Resources) -> _Solved:
        if self._known is None:
            self._known = _marginal(self.process, resources).solved(self.process.kernel, self.process.noises)
        return self._known

    def _answers(self, asked: _Asked, resources: Resources, *, jointly: bool) -> Iterator[_Answer]:
        for noise, smoother, trend, *_ in self._solved(resources).parts:
            smoothed = asked.smoothed(smoother.around(asked.times), resources, jointly=jointly)
            columns, count = smoothed.means[asked.places], len(noise.outputs)
            if asked.basis is not None:
                columns += asked.basis @ trend
            yield _Answer(noise.outputs, columns[:, :count], smoothed, columns[:, count:])

    def mean(self, query: Query, resources: Resources) -> Array:
        """Return the smoothed means."""
        return self.moments(query, resources)[0]

    def moments(self, query: Query, resources: Resources) -> tuple[Array, Array]:
        """Return the smoothed means and variances, for one span of time after another."""
        scales, order = self.process.data.scales, np.argsort(flat(query.X)[:, 0], kind="stable")
        means, variances = np.empty((2, len(order), len(scales)))
        smoother = max((part.smoother for part in self._solved(resources).parts), key=lambda own: own.targets.size)
        room = min(resources.budget // _SHARES_OF_THE_BUDGET, _BAND_BYTES)
        for band in split_rows(len(order), _bytes_of_a_time(smoother, jointly=False), room):
            rows = order[band]
            asked = _Asked.of(query._replace(X=query.X[rows]))
            for answer in self._answers(asked, resources, jointly=False):
                own = answer.smoothed.variances()[asked.places] + np.sum(answer.trend_spread**2, axis=1)
                means[rows[:, None], answer.outputs] = answer.means * scales[answer.outputs]
                variances[rows[:, None], answer.outputs] = own[:, None] * scales[answer.outputs] ** 2
        return means, variances

    def joint(self, query: Query, operator: Array | None, resources: Resources) -> tuple[Array, Array]:
        """Return the means and the whole covariance, in time that is linear in the training rows."""
        asked, scales, points = _Asked.of(query), self.process.data.scales, len(query.X)
        count = points if operator is None else len(operator)
        needed = 8 * (3 * points**2 + 2 * len(scales) * count**2)
        require(needed, resources.budget, f"a covariance of {points:,} points", "ask for standard deviations only")
        means, covariance = np.empty((count, len(scales))), np.empty((count, count, len(scales)))
        for answer in self._answers(asked, resources, jointly=True):
            own = answer.smoothed.covariance()[np.ix_(asked.places, asked.places)]
            own += answer.trend_spread @ answer.trend_spread.T
            means[:, answer.outputs] = answer.means if operator is None else operator @ answer.means
            covariance[:, :, answer.outputs] = (own if operator is None else operator @ own @ operator.T)[:, :, None]
        return means * scales, covariance * scales**2

    def prior(self, query: Query, resources: Resources) -> tuple[Array, Array]:
        """Return the prior's means, which are zero, and its covariance."""
        scales = self.process.data.scales
        covariance = prior_covariance(query, None, 0, len(scales), resources)
        return np.zeros((len(covariance), len(scales))), covariance[:, :, None] * scales**2

    def _room_for_draws(self, query: Query, count: int, resources: Resources) -> Array:
        shape = len(query.X), len(self.process.data.scales), count
        needed = 8 * shape[0] * (shape[1] + 4) * count
        require(needed, resources.budget, f"{count:,} draws at {shape[0]:,} points", "ask for fewer at once")
        return np.empty(shape)

    def draws(self, query: Query, count: int, random: np.random.RandomState, resources: Resources) -> Array:
        """Draw the functionals together, in time that is linear in their number."""
        asked, draws = _Asked.of(query), self._room_for_draws(query, count, resources)
        for outputs, means, smoothed, spread in self._answers(asked, resources, jointly=True):
            for output, mean in zip(outputs, means.T, strict=True):
                draws[:, output] = mean[:, None] + smoothed.draws(count, random)[asked.places]
                draws[:, output] += spread @ random.standard_normal((spread.shape[1], count))
        draws *= self.process.data.scales[:, None]
        return draws

    def prior_draws(self, query: Query, count: int, random: np.random.RandomState, resources: Resources) -> Array:
        """Draw the functionals together from the kernel alone, which is a series with nothing measured."""
        asked, draws = _Asked.of(query), self._room_for_draws(query, count, resources)
        n = len(asked.times)
        unmeasured = Smoother(MarkovForm(asked.part), stretches(asked.times), np.full(n, np.inf), np.zeros((n, 1)))
        smoothed = asked.smoothed(unmeasured, resources, jointly=True)
        for output, scale in enumerate(self.process.data.scales):
            draws[:, output] = scale * smoothed.draws(count, random)[asked.places]
        return draws

    def leave_one_out(self, rows: Array, resources: Resources) -> LeftOut:
        """Predict each of these measurements from the others, exactly, through the diagonal of M^-1."""
        solved = self._solved(resources)
        variances = by_output(self.process.noises, 1 / solved.precisions[rows])
        return LeftOut.from_precisions(solved.coefficients[rows], variances, self.process.data.scales)


class StateSpaceInference:
    """Everything is exact and linear in the rows, for one input and a kernel that has a `MarkovForm`."""

    name: ClassVar[str] = "state-space"
    keeps_rows = True
    objective = StateSpaceMarginalLikelihood

    def refusal(self, kernel: Kernel, X: Array) -> str | None:
        """Say why a process has no state-space form, or return None if it has one."""
        if X[0].size != 1:
            return f"it takes one input, such as time, and these data have {X[0].size}"
        kernel = split_trend(kernel)[0]
        checked_diag(kernel, X[:1])
        try:
            MarkovForm(kernel)
        except InputError as error:
            return str(error)
        return None

    def check(self, data: TrainingData, likelihood: NoiseLikelihood, resources: Resources) -> None:
        """Refuse data that do not fit in memory."""
        self.objective(data, likelihood, resources).check_size()

    def condition(self, process: Process, resources: Resources) -> Solution:
        """Run the filter and the smoother over the data."""
        marginal = _marginal(process, resources)
        solved = marginal.solved(process.kernel, process.noises)
        posterior = StateSpacePosterior(process, solved.coefficients * process.data.scales, solved)
        residual, jitter = marginal.relative_residual(solved), max(part.jitter for part in solved.parts)
        report = Report.of(self.name, "float64", residual <= RESIDUAL_TOLERANCE, residual, 1, jitter)
        log_likelihood = sum(part.log_density for part in solved.parts)
        return Solution(
            posterior,
            solved.coefficients,
            log_likelihood,
            report,
            lambda rows: posterior.leave_one_out(rows, resources),
        )

    def warn(self, solution: Solution) -> None:
        """Warn if the system could not be solved as it was posed."""
        warn_if_singular(solution.report)

    def restore(self, process: Process, weights: Array, report: Report, state: State) -> StateSpacePosterior:
        """Rebuild the posterior. A model file does not hold the filter's states."""
        if reason := self.refusal(process.kernel, process.data.X):
            raise InputError(f"the kernel does not match the solver: {reason}")
        return StateSpacePosterior(process, weights)
