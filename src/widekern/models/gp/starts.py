"""Where a search for hyperparameters starts, judging by the data and by what an earlier climb left unexplained.

A start is a vector of coordinates. Starts come in groups that stand for one explanation of the data each, such as a
smooth trend or a certain period. The search climbs only from the best start of a group.
"""

import math
from collections.abc import Callable, Iterator

import numpy as np

from widekern._types import Array
from widekern.models.gp import patterns
from widekern.models.gp.data import TrainingData
from widekern.models.gp.likelihood import NOISE
from widekern.models.gp.space import Parameter, Space

Group = list[Array]

_RUNG = math.log(5)  # between one trial length and the next
_SPARSE = 0.5  # a distance between neighbours, in default lengths
_SPACINGS = 3.0  # the shortest trial length, in distances between neighbours
_LITTLE_NOISE, _SOME_NOISE, _MUCH_NOISE = np.log([3.0, 10.0, 30.0])  # as multiples of the default prior's median
_LESS_NOISE = math.log(0.05)  # than a summit has that may be mistaking signal for noise
_DEFAULT_NOISE = 0.01  # the default prior's median, as a share of the variance
_NOISE_OF_SCATTER = 0.1
_STANDARD_ERRORS = 3.5  # by which neighbours' residuals must be alike to suggest a missed scale
_MOST_COLUMNS = 5  # whose scales are shortened at once
_PEAKS = 3  # tried from each periodogram
_HARMONICS = (2, 3)
_SURPRISE = 5.0  # that a peak in the residuals must have to suggest a missed period
_PERIODS_CLIMBED = 2
_TREND_WINDOWS = 16  # the running mean that removes a trend spans one of this many parts of the rows
_CYCLE_SLIP = 0.3  # a first move of a period shifts the phase across the data by this share of a cycle
_SAME_PLACE = 0.7  # in units of `Starts.steps`


class _Length:
    """A free length scale, with the spacing of its kernel's inputs."""

    def __init__(self, free: Parameter, inputs: Array) -> None:
        self.free = free
        self.inputs = inputs
        self.neighbours = patterns.Neighbours(inputs / free.values(free.centre))
        self.shortest = min(math.log(_SPACINGS * self.neighbours.spacing), -_RUNG)
        """The logarithm of the factor that takes the prior's median to the shortest length worth trying."""


class _Period:
    """One entry of a free period, with the inputs that it applies to."""

    def __init__(self, index: int, columns: list[Array]) -> None:
        self.index = index
        self.columns = columns
        self.span = max(np.ptp(x) for x in columns)


class Starts:
    """The starts for a search of this space on these data, and the bounds that contain them."""

    def __init__(self, space: Space, data: TrainingData) -> None:
        self._space = space
        self._targets = patterns.leading_output(data.residuals) if data.operator is None else None
        self._is_noise = space.joined(free.name == NOISE and free.prior is None for free in space.free)
        self.bounds = np.column_stack(
            [space.joined(f.low for f in space.free), space.joined(f.high for f in space.free)]
        )
        self._centre = space.coordinates(space.from_normal(np.zeros(space.size)))
        given = space.coordinates(space.vector(space.given))
        self._given = np.where(np.isfinite(given), given, self._centre)
        self._lengths: list[_Length] = []
        self._periods: list[_Period] = []
        for free in space.free:
            if free.guess.inputs is not None:
                inputs = free.guess.inputs[: len(data.X)]
                if free.guess.is_length:
                    self._add_length(free, inputs)
                elif free.guess.is_period:
                    self._add_periods(free, inputs)

    def _add_length(self, free: Parameter, inputs: Array) -> None:
        length = _Length(free, inputs)
        self._lengths.append(length)
        self._make_room(free, free.entries, free.centre + length.shortest - _RUNG, free.centre)

    def _add_periods(self, free: Parameter, inputs: Array) -> None:
        for entry in range(free.size):
            columns = [x for x in (inputs.T if free.size == 1 else inputs.T[[entry]]) if np.ptp(x) > 0]
            if columns:
                index = free.entries.start + entry
                self._periods.append(_Period(index, columns))
                ranges = np.log([patterns.period_range(x) for x in columns])
                self._make_room(free, slice(index, index + 1), ranges.min(), ranges.max())

    def _make_room(self, free: Parameter, entries: slice, low: Array, high: Array) -> None:
        """Widen default bounds to hold what the data can show. The user's bounds and the kernel's stay."""
        if free.prior is None:
            widened = np.minimum(self.bounds[entries, 0], low), np.maximum(self.bounds[entries, 1], high)
            self.bounds[entries] = np.clip(np.column_stack(widened), *free.coordinates(np.array(free.guess.bounds)))

    def steps(self, point: Array) -> Array:
        """Return the size of a sensible first move along each axis. A period that repeats often needs a small one."""
        steps = np.ones(len(point))
        for period in self._periods:
            steps[period.index] = _CYCLE_SLIP * min(math.exp(point[period.index]) / period.span, 1.0)
        return steps

    def are_alike(self, point: Array, summit: Array) -> bool:
        """Tell whether a point has so nearly a summit's lengths, periods and noise that a climb would end there."""
        distances = np.abs(point - summit) / self.steps(summit)
        return bool(self._lengths or self._periods) and distances[self._telling].max() < _SAME_PLACE

    @property
    def _telling(self) -> Array:
        telling = self._is_noise > 0
        for length in self._lengths:
            telling[length.free.entries] = True
        telling[[period.index for period in self._periods]] = True
        return telling

    def first(self, cost: Callable[[Array], float], *, thorough: bool) -> list[Group]:
        """Return the groups for the first climbs. Long and short scales form separate groups only if `thorough`."""
        base, groups = self._centre, []
        if self._periods:
            groups.append([self._given, self._noisier(self._with_periods(base, self._given), _SOME_NOISE)])
            base, by_period = self._best_periods(cost)
            groups += by_period
        long = [self._noisier(base, _LITTLE_NOISE), self._noisier(base, _MUCH_NOISE)]
        short = self._ladder(base, self._lengths)
        if not self._periods:
            given = [self._given]
            if any(np.any(self._given[each.free.entries] != each.free.centre) for each in self._lengths):
                given.append(self._noisier(self._given, _MUCH_NOISE))
            (short if self._is_short(self._given) else long).extend(given)
        # With many inputs, even the nearest rows are too far apart to show a shorter scale in all of them.
        can_resolve = any(length.neighbours.spacing < _SPARSE for length in self._lengths)
        groups += [long, short] if thorough and can_resolve else [long + short]
        if len(self._lengths) > 1:  # terms that start alike would stay alike
            groups += [self._ladder(base, [length]) for length in self._lengths]
        return groups

    def _noisier(self, point: Array, log_factor: float) -> Array:
        return point + log_factor * self._is_noise

    def _is_short(self, point: Array) -> bool:
        return any(np.mean(point[each.free.entries] - each.free.centre) < -_RUNG for each in self._lengths)

    def _ladder(self, base: Array, lengths: list[_Length]) -> Group:
        """Shorten these lengths together, in even steps from their default medians to the spacing of the inputs."""
        count = max((math.ceil(-length.shortest / _RUNG) for length in lengths), default=0)
        noise = min([_LITTLE_NOISE, *map(self._noise_between_neighbours, lengths)])
        rungs = []
        for rung in range(1, count + 1):
            rungs.append(self._noisier(base, noise))
            for length in lengths:
                rungs[-1][length.free.entries] = length.free.centre + length.shortest * rung / count
        return rungs

    def _noise_between_neighbours(self, length: _Length) -> float:
        """Return the log factor on the default noise at which most of the difference between neighbours is signal."""
        if self._targets is None or not (scatter := length.neighbours.scatter(self._targets)):
            return _LITTLE_NOISE
        return math.log(_NOISE_OF_SCATTER * scatter / (_DEFAULT_NOISE * self._targets.var()))

    def _with_periods(self, point: Array, source: Array) -> Array:
        indices = [period.index for period in self._periods]
        return _replaced(point, indices, source[indices])

    def _best_periods(self, cost: Callable[[Array], float]) -> tuple[Array, list[Group]]:
        """Choose each period in turn among the peaks of the periodograms. Return them, and groups for the best few."""
        base, runners_up = self._centre, []
        for period in self._periods:
            candidates = [base[period.index], *self._likely_periods(period)]
            ranked = sorted(
                candidates, key=lambda value: cost(self._noisier(_replaced(base, period.index, value), _SOME_NOISE))
            )
            base = _replaced(base, period.index, ranked[0])
            runners_up += [(period.index, value) for value in ranked[1:_PERIODS_CLIMBED]]
        points = [base, *(_replaced(base, index, value) for index, value in runners_up)]
        return base, [[self._noisier(point, _SOME_NOISE)] for point in points]

    def _likely_periods(self, period: _Period) -> list[float]:
        """Return the logarithms of the strongest periods in the targets, both with and without their slow changes."""
        if self._targets is None:
            return []
        found: list[float] = []
        for x in period.columns:
            order = np.argsort(x)
            ordered = self._targets[order]
            line = np.polynomial.Polynomial.fit(x[order], ordered, 1)(x[order])
            for values in ordered - line, patterns.without_trend(ordered, max(len(x) // _TREND_WINDOWS, 5)):
                peaks = [peak.period for peak in self._peaks(period, x[order], values, _PEAKS)]
                # The strongest line of a cycle that is not a sinusoid may be a harmonic.
                for value in peaks + [multiple * top for top in peaks[:1] for multiple in _HARMONICS]:
                    if all(abs(1 / value - 1 / other) * period.span > _CYCLE_SLIP for other in found):
                        found.append(value)
        return [math.log(value) for value in found]

    def _peaks(self, period: _Period, x: Array, values: Array, count: int) -> list[patterns.Peak]:
        return patterns.strongest_peaks(x, values, count, *np.exp(self.bounds[period.index]))

    @property
    def can_follow_up(self) -> bool:
        """Whether the residuals of a summit can suggest further starts."""
        return self._targets is not None and bool(self._lengths or self._periods)

    def following(self, summit: Array, coefficients: Array) -> Iterator[Group]:
        """Yield starts that could explain a pattern left in M^-1 times the residuals. A good fit leaves none."""
        residuals = patterns.leading_output(coefficients)
        afresh = self._noisier(self._with_periods(self._centre, summit), _LITTLE_NOISE)
        quieter = self._noisier(summit, _LESS_NOISE)
        afresh = np.where(self._is_noise, np.minimum(afresh, quieter), afresh)
        for length in self._lengths:
            if length.neighbours.likeness(residuals) > _STANDARD_ERRORS:
                yield self._ladder(self._with_periods(self._centre, summit), [length])[-1:]
            # The pattern may call for a new explanation on its own scale, or only for an input to count a little more.
            changes = _shorter_lengths(length, summit, residuals)
            yield [_replaced(point, *change) for change in changes for point in (quieter, afresh)]
            yield [
                _replaced(summit, entries, np.minimum(values + rungs * _RUNG, summit[entries]))
                for entries, values in changes
                for rungs in (1, 2)
                if values[0] + (rungs + 1) * _RUNG < summit[entries[0]]
            ]
        for period in self._periods:
            peaks = [peak for x in period.columns for peak in self._peaks(period, x, residuals, 1)]
            if peaks and max(peaks).surprise > _SURPRISE:
                values = np.log(max(peaks).period * np.array([1, *_HARMONICS]))
                yield [_replaced(point, period.index, value) for point in (summit, afresh) for value in values]


def _replaced(point: Array, entries: int | list[int], values: Array | float) -> Array:
    point = point.copy()
    point[entries] = values
    return point


def _shorter_lengths(length: _Length, summit: Array, residuals: Array) -> list[tuple[list[int], Array]]:
    """Propose entries of a length scale, and new coordinates for them, for the inputs that the residuals depend on."""
    free, width = length.free, length.inputs.shape[1]
    threshold = _STANDARD_ERRORS + math.log(width) / 2  # more inputs raise more false alarms
    found = []
    for column, x in enumerate(length.inputs.T):
        order = np.argsort(x)
        standard_errors, distance = patterns.dependence(x[order], residuals[order])
        if standard_errors > threshold:
            found.append((standard_errors, free.entries.start + column % free.size, math.log(distance)))
    found = sorted(found, reverse=True)[: min(_MOST_COLUMNS, free.size)]
    entries = [entry for _, entry, _ in found]
    values = np.minimum([value for _, _, value in found], summit[entries] - _RUNG / 2)
    return [(entries[:count], values[:count]) for count in {1, len(found)} if found]
