"""Where a search for hyperparameters starts, judging by the data and by what an earlier climb left unexplained.

A start is a vector of coordinates. Starts come in groups that stand for one explanation of the data each, such as a
smooth trend or a certain period. The search climbs only from the best start of a group.
"""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from widekern._types import Array
from widekern.models.gp.data import TrainingData
from widekern.models.gp.likelihoods.gaussian import NOISE
from widekern.models.gp.search.patterns import leading_output
from widekern.models.gp.search.scales import CYCLE_SLIP, RUNG, Length, Period, periods_of
from widekern.models.gp.search.space import Parameter, Space

Group = list[Array]

_DEFAULT_NOISE = 0.01  # the default prior's median, as a share of the targets' variance
_LITTLE_NOISE, _SOME_NOISE, _MUCH_NOISE = 3.0, 10.0, 30.0  # as multiples of that median
_LESS_NOISE = 0.05  # as a multiple of the noise at a summit that may be mistaking signal for noise
_NOISE_OF_SCATTER = 0.1  # the share of the scatter between neighbours that a short scale starts by calling noise
_SAME_PLACE = 0.7  # in units of `Starts.steps`


def _replaced(point: Array, entries: Any, values: Any) -> Array:
    point = point.copy()
    point[entries] = values
    return point


class Starts:
    """The starts for a search of this space on these data.

    Attributes
    ----------
    bounds : array of shape (space.size, 2)
        The bounds of the search. The default ones are widened to hold every scale that the inputs can show.
    can_follow_up : bool
        Whether the residuals of a summit can suggest further starts.
    """

    def __init__(self, space: Space, data: TrainingData) -> None:
        self.bounds = np.vstack([np.column_stack([free.low, free.high]) for free in space.free])
        self._targets = leading_output(data.residuals) if data.operator is None else None
        self._is_noise = space.joined(free.name == NOISE and not free.is_distribution for free in space.free) > 0
        self._centre = space.joined(map(_middle, space.free))
        given = space.coordinates(space.vector(space.given))
        self._given = np.where(np.isfinite(given), given, self._centre)

        self._lengths: list[Length] = []
        self._periods: list[Period] = []
        for free in space.free:
            if free.guess.inputs is None:
                continue
            inputs = free.guess.inputs[: len(data.X)]  # these data may be the first part of those that gave the guess
            if free.guess.is_length:
                length = Length(free, inputs)
                self._lengths.append(length)
                self._make_room(free, length.entries, length.centre + length.shortening - RUNG, length.centre)
            elif free.guess.is_period:
                for period in periods_of(free, inputs):
                    self._periods.append(period)
                    self._make_room(free, period.entry, *period.resolvable)
        self._period_entries = [period.entry for period in self._periods]
        self.can_follow_up = self._targets is not None and bool(self._lengths or self._periods)

    def _make_room(self, free: Parameter, entries: Any, low: Any, high: Any) -> None:
        """Widen default bounds to reach these coordinates. The user's bounds and the kernel's stay."""
        if free.prior is None:
            lowest, highest = free.coordinates(np.array(free.guess.bounds))
            self.bounds[entries, 0] = np.clip(low, lowest, self.bounds[entries, 0])
            self.bounds[entries, 1] = np.clip(high, self.bounds[entries, 1], highest)

    def steps(self, point: Array) -> Array:
        """Return the size of a sensible first move along each axis. A period that repeats often needs a small one."""
        steps = np.ones(len(point))
        for period in self._periods:
            steps[period.entry] = CYCLE_SLIP * min(math.exp(point[period.entry]) / period.span, 1.0)
        return steps

    def are_alike(self, point: Array, summit: Array) -> bool:
        """Tell whether a point has so nearly a summit's lengths, periods and noise that a climb would end there."""
        scales = [*self._period_entries, *(entry for length in self._lengths for entry in length.entries)]
        distances = np.abs(point - summit) / self.steps(summit)
        return bool(scales) and bool(distances[_replaced(self._is_noise, scales, True)].max() < _SAME_PLACE)

    def first(self, cost: Callable[[Array], float], *, thorough: bool) -> list[Group]:
        """Return the groups for the first climbs. Unless `thorough`, leave the less likely ones to `following`."""
        base, groups = self._centre, []
        given = [self._given]
        if self._periods:
            groups.append([self._given, self._with_noise(self._with_periods_of(self._given), _SOME_NOISE)])
            base, *runners_up = self._best_periods(cost)
            groups += [[self._with_noise(point, _SOME_NOISE)] for point in (base, *runners_up)]
            given = []
        elif any(np.any(self._given[length.entries] != length.centre) for length in self._lengths):
            given.append(self._with_noise(self._given, _MUCH_NOISE))

        long = [self._with_noise(base, _LITTLE_NOISE), self._with_noise(base, _MUCH_NOISE)]
        short = self._ladder(base, self._lengths)
        if not (thorough and any(length.can_be_short for length in self._lengths)):
            groups.append(long + short + given)
        elif any(np.mean(self._given[length.entries] - length.centre) < -RUNG for length in self._lengths):
            groups += [long, short + given]
        else:
            groups += [long + given, short]
        if len(self._lengths) > 1:  # terms that start alike would stay alike
            groups += [self._ladder(base, [length]) for length in self._lengths]
        if thorough:
            groups += [self._few_inputs(base, length) for length in self._lengths]
        return groups

    def following(self, summit: Array, coefficients: Array) -> Iterator[Group]:
        """Yield starts that could explain a pattern left in M^-1 times the residuals. A good fit leaves none."""
        residuals = leading_output(coefficients)
        base = self._with_periods_of(summit)
        quieter = self._with_noise(summit, _LESS_NOISE)
        afresh = np.where(self._is_noise, np.minimum(self._with_noise(base, _LITTLE_NOISE), quieter), base)
        for length in self._lengths:
            if length.has_alike_neighbours(residuals):
                yield self._ladder(base, [length])[-1:]
            entries, scales = length.missed_scales(residuals)
            if len(entries):
                # The pattern may need a new explanation on its own scale, or only an input that counts for more.
                yield _shortened(quieter, entries, scales, summit) + _shortened(afresh, entries, scales, summit)
                milder = [
                    scales + rungs * RUNG for rungs in (1, 2) if scales[0] + (rungs + 1) * RUNG < summit[entries[0]]
                ]
                yield [start for longer in milder for start in _shortened(summit, entries, longer, summit)]
        for period in self._periods:
            values = period.missed(residuals, self.bounds[period.entry])
            yield [_replaced(point, period.entry, value) for point in (summit, afresh) for value in values]

    def _with_noise(self, point: Array, factor: float) -> Array:
        """Multiply a point's noise variance by a factor."""
        return point + math.log(factor) * self._is_noise

    def _with_periods_of(self, point: Array) -> Array:
        """Return the middle of the priors, but with this point's periods."""
        return _replaced(self._centre, self._period_entries, point[self._period_entries])

    def _ladder(self, base: Array, lengths: list[Length]) -> Group:
        """Shorten these lengths together, in even steps from their default medians to the spacing of the inputs."""
        count = max((math.ceil(-length.shortening / RUNG) for length in lengths), default=0)
        noise = min([_LITTLE_NOISE, *map(self._noise_between_neighbours, lengths)])
        rungs = []
        for rung in range(1, count + 1):
            point = self._with_noise(base, noise)
            for length in lengths:
                point[length.entries] = length.centre + length.shortening * rung / count
            rungs.append(point)
        return rungs

    def _noise_between_neighbours(self, length: Length) -> float:
        """Return the multiple of the default noise at which most of the difference between neighbours is signal."""
        if self._targets is None or not (scatter := length.neighbours.scatter(self._targets)):
            return _LITTLE_NOISE
        return float(_NOISE_OF_SCATTER * scatter / (_DEFAULT_NOISE * self._targets.var()))

    def _few_inputs(self, base: Array, length: Length) -> Group:
        """Return a start at which only the inputs that are clearly correlated with the targets matter, if any are."""
        if self._targets is None or not len(entries := length.prominent_entries(self._targets)):
            return []
        point = _replaced(self._with_noise(base, _MUCH_NOISE), length.entries, length.centre + RUNG)
        point[entries] -= RUNG + math.log(len(length.entries) / len(entries)) / 2
        return [point]

    def _best_periods(self, cost: Callable[[Array], float]) -> list[Array]:
        """Choose each period in turn among the periodograms' peaks. Return that point, and then each runner-up's."""
        best, runners_up = self._centre, []
        for period in self._periods:
            values = [best[period.entry]]
            if self._targets is not None:
                values.extend(period.likely(self._targets, self.bounds[period.entry]))
            points = [_replaced(best, period.entry, value) for value in values]
            best, *others = sorted(points, key=lambda point: cost(self._with_noise(point, _SOME_NOISE)))
            runners_up += [(period.entry, other[period.entry]) for other in others[:1]]
        return [best, *(_replaced(best, entry, value) for entry, value in runners_up)]


def _middle(free: Parameter) -> Array:
    """Return the median of the user's distribution, or else that of the default prior, since bounds are only bounds."""
    if free.is_distribution:
        return free.coordinates(free.density.from_normal(np.zeros(free.size)))
    return np.clip(free.centre, free.low, free.high)


def _shortened(point: Array, entries: Array, scales: Array, summit: Array) -> Group:
    """Give the first of these entries its scale, and then all of them theirs, each well below its value at a summit."""
    scales = np.minimum(scales, summit[entries] - RUNG / 2)
    return [_replaced(point, entries[0], scales[0]), _replaced(point, entries, scales)]
