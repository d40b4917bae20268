"""Solving with the covariance M = K + diag(variances) of a Markov process, in time proportional to the rows.

The rows are taken a stretch at a time, and only the states between stretches are kept. So the work stays in the
processor's cache, the memory hardly depends on the number of states, and a prediction revisits only nearby rows.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import LinAlgError

from widekern._types import Array
from widekern.compute import kalman
from widekern.kernels.markov import Functional, MarkovForm
from widekern.solvers.factor import with_jitter

STRETCH_ROWS = 4096
_PROBED_GAPS = 64
_ROUNDING = 32 * float(np.finfo(float).eps)  # of a variance that is found as a difference, relative to the prior's


class Stretch(NamedTuple):
    """Consecutive rows of a series. On a regular grid they share a few distinct gaps, and so a few transitions."""

    rows: slice
    times: Array
    gaps: Array
    steps: Array
    """The position among `gaps` of the one that leads to each row."""


def stretches(times: Array, start: float | None = None) -> list[Stretch]:
    """Cut sorted times into stretches. `start` is the time of the row before them, if there is one."""
    all_gaps, each_its_own = np.diff(times, prepend=times[0] if start is None else start), np.arange(STRETCH_ROWS)
    found = []
    for first in range(0, len(times), STRETCH_ROWS):
        rows = slice(first, min(first + STRETCH_ROWS, len(times)))
        gaps, steps = all_gaps[rows], each_its_own[: rows.stop - first]
        if 2 * len(set(gaps[:_PROBED_GAPS].tolist())) < _PROBED_GAPS:
            gaps, steps = np.unique(gaps, return_inverse=True)
        found.append(Stretch(rows, times[rows], gaps, steps))
    return found


class _Filtered(NamedTuple):
    """What the filter leaves of one stretch. `compute.kalman` describes the arrays."""

    stretch: Stretch
    transitions: tuple[Array, Array, Array, Array]
    """The table, the steps, the blocks and the room."""
    loadings: Array
    states: Array
    updates: Array


class Smoothed(NamedTuple):
    """The posterior of a functional at some sorted times.

    For i >= j, its covariance is later[i]' links[i] ... links[j + 1] earlier[j].
    """

    means: Array
    """Indexed [time, column of targets]."""
    later: Array
    earlier: Array
    links: Array | None
    prior_variance: float
    """The largest variance before any measurement, to which rounding errors are proportional."""

    def variances(self) -> Array:
        """Return the variance at each time."""
        return np.maximum(np.einsum("ij,ij->i", self.later, self.earlier), 0)

    def covariance(self) -> Array:
        """Return the covariance between all the times."""
        assert self.links is not None
        covariance, carried = np.diag(self.variances()), self.earlier.copy()
        for i, link in enumerate(self.links):
            carried[:i] = carried[:i] @ link.T
            covariance[i, :i] = covariance[:i, i] = carried[:i] @ self.later[i]
        return covariance

    def draws(self, count: int, random: np.random.RandomState) -> Array:
        """Draw deviations from the mean, indexed [time, draw], without forming the covariance."""
        assert self.links is not None
        links, variances = self.links, self.variances()
        size = links.shape[1]
        one_block = np.tile(np.array([0, size], np.intp), (size, 1))
        independent = random.standard_normal((len(links), count))

        def correlated(jitter: float) -> Array:
            draws, floor = independent.copy(), (_ROUNDING + jitter / 100) * self.prior_variance
            room = np.zeros((3, size * (size + count)))
            if not kalman.correlate(links, one_block, room, self.later, self.earlier, variances + floor, draws):
                raise LinAlgError
            return draws

        return with_jitter(correlated, np.float64)[0] if self.prior_variance else np.zeros_like(independent)


class Smoother:
    """The passes over one series. A forward pass must come before the first backward one.

    Parameters
    ----------
    form : MarkovForm
        The kernel.
    series : list of Stretch
        The times.
    variances : array of shape (n,)
        The noise of each row, in the order of the times. It is infinite for a row that was not measured.
    targets : array of shape (n, n_columns)
        The right-hand sides, in the same order.
    """

    def __init__(self, form: MarkovForm, series: list[Stretch], variances: Array, targets: Array) -> None:
        self.form = form
        self.series = series
        self.variances = variances
        self.targets = np.ascontiguousarray(targets)
        self._states, self._adjoints = np.zeros((2, len(series) + 1, form.size, form.size + targets.shape[1]))

    def _transitions(self, stretch: Stretch) -> tuple[Array, Array, Array, Array]:
        room = np.zeros((2, self._states[0].size))
        return self.form.transitions(stretch.gaps), stretch.steps, self.form.blocks, room

    def _filtered(self, index: int) -> _Filtered:
        stretch, (size, width) = self.series[index], self._states.shape[1:]
        transitions, loadings = self._transitions(stretch), self.form.loadings(stretch.times)
        count = len(stretch.times)
        states, updates = np.empty((count + 1, size, width)), np.empty((count, width + 1))
        states[0] = self._states[index]
        measured = self.variances[stretch.rows], self.targets[stretch.rows]
        kalman.filter_rows(*transitions, loadings, *measured, states, updates)
        self._states[index + 1] = states[-1]
        return _Filtered(stretch, transitions, loadings, states, updates)

    def _forward(self) -> Iterator[_Filtered]:
        return map(self._filtered, range(len(self.series)))

    def _backward(self) -> Iterator[tuple[_Filtered, Array, Array]]:
        """Yield each stretch, the last first, with the smoother's adjoints at its rows and its rows of the solution."""
        for index in reversed(range(len(self.series))):
            part = self._filtered(index)
            adjoints, solved = np.empty_like(part.states), np.empty_like(part.updates)
            adjoints[-1] = self._adjoints[index + 1]
            kalman.smooth_rows(*part.transitions, part.updates, adjoints, solved)
            self._adjoints[index] = adjoints[0]
            yield part, adjoints, solved

    def whiten(self) -> tuple[Array, float]:
        """Return targets' M^-1 targets and log det M by a forward pass. Raise `LinAlgError` if M is singular."""
        products, log_determinant = np.zeros((self.targets.shape[1],) * 2), 0.0
        for part in self._forward():
            innovations, pivots = part.updates[:, self.form.size : -1], part.updates[:, -1].copy()
            if not pivots.min() > _ROUNDING * (part.loadings[-1] @ self.form.weights):
                raise LinAlgError
            products += innovations.T @ (innovations / pivots[:, None])
            log_determinant += np.log(pivots).sum()
        return products, log_determinant

    def mix(self, matrix: Array) -> None:
        """Multiply the targets on the right by a square matrix, keeping the forward pass, which is linear in them."""
        self.targets = self.targets @ matrix
        self._states[:, :, self.form.size :] = self._states[:, :, self.form.size :] @ matrix

    def solve(self) -> tuple[Array, Array]:
        """Return M^-1 targets and the diagonal of M^-1, by a backward pass."""
        out = np.empty((len(self.targets), self.targets.shape[1] + 1))
        for part, _, solved in self._backward():
            out[part.stretch.rows] = solved[:, self.form.size :]
        return out[:, :-1], out[:, -1]

    def gradient(self, count: int) -> tuple[dict[str, Any], Array]:
        """Differentiate -(trace(targets' M^-1 targets) + count log det M) / 2 by the kernel and by each variance."""
        size, by_variances = self.form.size, np.empty(len(self.targets))
        by_kernel: Counter[str] = Counter()
        for part, adjoints, solved in self._backward():
            stretch, table, solution = part.stretch, part.transitions[0], solved[:, size:-1]
            by_variances[stretch.rows] = (np.einsum("ij,ij->i", solution, solution) - count * solved[:, -1]) / 2
            by_table, by_loadings = np.zeros_like(table), np.empty((len(solved), size))
            kalman.pull_back(*part.transitions, part.states, adjoints, solved, count, by_table, by_loadings)
            by_kernel.update(self.form.gradient(stretch.gaps, table, by_table, stretch.times, by_loadings))
        return dict(by_kernel), by_variances

    def product(self, weights: Array) -> Array:
        """Return K @ weights by two running sums, which owe nothing to the filter and so can check it."""
        out, sums = np.zeros_like(weights), np.zeros((2, self.form.size, weights.shape[1]))
        for backwards in False, True:
            for stretch in reversed(self.series) if backwards else self.series:
                transitions, loadings, rows = (
                    self._transitions(stretch),
                    self.form.loadings(stretch.times),
                    stretch.rows,
                )
                kalman.add_triangle(*transitions, loadings, weights[rows], backwards, sums[int(backwards)], out[rows])
        return out

    def around(self, times: Array) -> Smoother:
        """Return the stretches that span some sorted times, with those as unmeasured rows. It follows `solve`."""
        ends = np.array([stretch.times[-1] for stretch in self.series])
        first, last = np.minimum(np.searchsorted(ends, times[[0, -1]]), len(ends) - 1)
        own = np.concatenate([stretch.times for stretch in self.series[first : last + 1]])
        rows, places = slice(self.series[first].rows.start, self.series[last].rows.stop), np.searchsorted(own, times)
        merged = Smoother(
            self.form,
            stretches(np.insert(own, places, times), ends[first - 1] if first else None),
            np.insert(self.variances[rows], places, np.inf),
            np.insert(self.targets[rows], places, 0.0, axis=0),
        )
        merged._states[0], merged._adjoints[-1] = self._states[first], self._adjoints[last + 1]
        return merged

    def at_unmeasured(self, functional: Functional, *, jointly: bool) -> Smoothed:
        """Return the posterior of a functional at the unmeasured rows. It has its links only if asked `jointly`."""
        (weights, loadings), size, stop = functional, self.form.size, len(functional.loadings)
        links = np.tile(np.eye(size), (stop + 1, 1, 1)) if jointly else None
        done = 0
        for part in self._forward():
            if links is not None:
                done += kalman.link_unmeasured(*part.transitions, part.updates, links[done:])
        means, (later, earlier) = np.empty((stop, self.targets.shape[1])), np.empty((2, stop, size))
        for part, adjoints, _ in self._backward():
            places = 1 + np.flatnonzero(np.isinf(self.variances[part.stretch.rows]))
            wanted, stop = slice(stop - len(places), stop), stop - len(places)
            known = np.einsum("i,nij->nj", weights, part.states[places])
            earlier[wanted] = loadings[wanted] - known[:, :size]
            learned = np.einsum("ni,nij->nj", earlier[wanted], adjoints[places])
            means[wanted], later[wanted] = known[:, size:] + learned[:, size:], weights - learned[:, :size]
        return Smoothed(means, later, earlier, None if links is None else links[:-1], float(loadings[-1] @ weights))
