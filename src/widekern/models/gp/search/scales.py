"""What the data suggest for a kernel's lengths and periods. Every suggestion is a logarithm, as a search moves them."""

import math

import numpy as np

from widekern._types import Array
from widekern.models.gp.search import patterns
from widekern.models.gp.search.space import Parameter

RUNG = math.log(5)
"""The step from one trial length to the next."""
CYCLE_SLIP = 0.3
"""Two periods are practically the same if their phases drift apart by less than this share of a cycle."""

_SPACINGS = 3.0  # the shortest trial length, in distances between neighbours
_SPARSE = 0.5  # a distance between neighbours, in default lengths, at which they show nothing shorter
_STANDARD_ERRORS = 3.5  # by which neighbours must be alike to suggest a scale
_MOST_COLUMNS = 5  # that are singled out at once
_MOST_PERIODIC_COLUMNS = 10
_PEAKS = 3  # that are tried from each periodogram
_MULTIPLES = np.array([1, 2, 3])  # the strongest line of a cycle that is not a sinusoid may be a harmonic
_SURPRISE = 5.0  # that a peak in the residuals must have to suggest a missed period
_TREND_WINDOWS = 16  # the running mean that removes a trend spans one of this many parts of the rows


class Length:
    """A free length scale, shared or with an entry for each input.

    Attributes
    ----------
    entries : array of int
        Its positions in a vector of all the free hyperparameters.
    centre : array
        The default prior's median.
    shortening : float
        What to add to that for the shortest length worth trying.
    can_be_short : bool
        Whether rows lie close enough to show such a length. With many inputs, even the nearest are too far apart.
    """

    def __init__(self, free: Parameter, inputs: Array) -> None:
        self.entries = np.arange(free.entries.start, free.entries.stop)
        self.centre = free.centre
        self.neighbours = patterns.Neighbours(inputs / free.values(free.centre))
        self.shortening = min(math.log(_SPACINGS * self.neighbours.spacing), -RUNG)
        self.can_be_short = self.neighbours.spacing < _SPARSE
        self._inputs = inputs

    def has_alike_neighbours(self, residuals: Array) -> bool:
        """Tell whether rows that are close in all the inputs have clearly similar residuals."""
        return self.neighbours.likeness(residuals) > _STANDARD_ERRORS

    def missed_scales(self, residuals: Array) -> tuple[Array, Array]:
        """Return the entries of the inputs that the residuals depend on, the clearest first, and their scales."""
        found = []
        for x in self._inputs.T:
            order = np.argsort(x)
            found.append(patterns.dependence(x[order], residuals[order]))
        standard_errors, distances = np.transpose(found)
        threshold = _STANDARD_ERRORS + math.log(len(found)) / 2  # more inputs raise more false alarms
        columns = self._clearest(standard_errors, threshold)
        return self.entries[columns % len(self.entries)], np.log(distances[columns])

    def prominent_entries(self, targets: Array) -> Array:
        """Return the entries of the few inputs that are clearly correlated with the targets, if each has its own."""
        if len(self.entries) <= _MOST_COLUMNS:
            return self.entries[:0]
        centred = self._inputs - self._inputs.mean(axis=0)
        sizes = np.linalg.norm(centred, axis=0) * targets.std()
        standard_errors = np.abs(targets @ centred) / np.where(sizes > 0, sizes, np.inf)
        return self.entries[self._clearest(standard_errors, math.sqrt(2 * math.log(len(sizes))) + 1)]

    def _clearest(self, standard_errors: Array, threshold: float) -> Array:
        columns = np.argsort(-standard_errors)[: min(_MOST_COLUMNS, len(self.entries))]
        return columns[standard_errors[columns] > threshold]


class Period:
    """One entry of a free period, with the inputs that it applies to and that vary.

    Attributes
    ----------
    entry : int
        Its position in a vector of all the free hyperparameters.
    span : float
        The extent of those inputs.
    resolvable : pair of float
        The shortest and longest periods that they can show.
    """

    def __init__(self, entry: int, columns: list[Array]) -> None:
        self.entry = entry
        self.span = max(float(np.ptp(x)) for x in columns)
        ranges = np.log([patterns.period_range(x) for x in columns])
        self.resolvable = ranges.min(), ranges.max()
        self._columns = columns

    def likely(self, targets: Array, bounds: Array) -> Array:
        """Return the strongest periods within bounds, both with and without the targets' slow changes."""
        found: list[float] = []
        for column in self._columns:
            order = np.argsort(column)
            x, ordered = column[order], targets[order]
            line = np.polynomial.Polynomial.fit(x, ordered, 1)(x)
            for values in ordered - line, patterns.without_trend(ordered, max(len(x) // _TREND_WINDOWS, 5)):
                peaks = [peak.period for peak in patterns.strongest_peaks(x, values, _PEAKS, *np.exp(bounds))]
                for period in [*peaks, *np.outer(peaks[:1], _MULTIPLES).ravel()]:
                    if all(abs(1 / period - 1 / other) * self.span > CYCLE_SLIP for other in found):
                        found.append(period)
        return np.log(found)

    def missed(self, residuals: Array, bounds: Array) -> Array:
        """Return the period of a clear peak in the residuals and its multiples, or nothing if there is no such peak."""
        peaks = [peak for x in self._columns for peak in patterns.strongest_peaks(x, residuals, 1, *np.exp(bounds))]
        if not peaks or max(peaks).surprise < _SURPRISE:
            return np.zeros(0)
        return np.log(max(peaks).period * _MULTIPLES)


def periods_of(free: Parameter, inputs: Array) -> list[Period]:
    """Return each entry of a period that the inputs say something about. Many inputs at once say nothing."""
    if inputs.shape[1] > _MOST_PERIODIC_COLUMNS:
        return []
    columns_of_entry = [list(inputs.T)] if free.size == 1 else [[x] for x in inputs.T]
    varying = ([x for x in columns if np.ptp(x) > 0] for columns in columns_of_entry)
    return [Period(entry, columns) for entry, columns in enumerate(varying, free.entries.start) if columns]
