"""Cheap measurements of the scales in data: the spacing of rows, the likeness of neighbours, and periods."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import fft, ndimage
from scipy.spatial.distance import cdist

from widekern._types import Array

_PROBES = 256
_CLOSEST_SHARE = 0.25
_FEWEST_WINDOWS = 4
_OVERSAMPLING = 8  # frequencies for each width of a peak
_BINS_PER_CYCLE = 8  # at the highest frequency
_MOST_BINS = 2**22


def leading_output(values: Array) -> Array:
    """Reduce a column for each output to the combination that varies most, scaled to a size of about 1."""
    centred = np.reshape(values, (len(values), -1)) - np.mean(values, axis=0, dtype=np.float64)
    centred /= np.abs(centred).max() or 1.0
    return centred @ np.linalg.eigh(centred.T @ centred)[1][:, -1]


def without_trend(ordered: Array, window: int) -> Array:
    """Subtract a running mean from values that are in the order of an input."""
    return ordered - ndimage.uniform_filter1d(ordered, window, mode="nearest")


def _standard_errors(products: Array) -> float:
    """Return the sum of these terms over the standard deviation that it would have if their signs were random."""
    return float(products.sum() / (np.linalg.norm(products) or 1.0))


class Neighbours:
    """The nearest distinct row to each of a few hundred rows.

    Attributes
    ----------
    spacing : float
        The median distance to it, or infinity if all the rows are the same.
    """

    def __init__(self, X: Array) -> None:
        self._probes = np.arange(0, len(X), math.ceil(len(X) / _PROBES))
        squares = cdist(X[self._probes], X, "sqeuclidean")
        squares[squares == 0] = np.inf
        self._nearest = squares.argmin(axis=1)
        self.spacing = math.sqrt(np.median(squares.min(axis=1)))

    def scatter(self, values: Array) -> float:
        """Return half the mean squared difference between neighbours, which is at least the variance of the noise."""
        return float(np.mean((values[self._probes] - values[self._nearest]) ** 2) / 2)

    def likeness(self, values: Array) -> float:
        """Return the number of standard errors by which neighbours' values are more alike than noise would be."""
        return _standard_errors(values[self._probes] * values[self._nearest])


class Dependence(NamedTuple):
    """How strongly values that are close in one input resemble each other, and over what distance."""

    standard_errors: float
    distance: float


def dependence(x: Array, ordered: Array) -> Dependence:
    """Measure the correlation of values that are in the order of an input, at several scales, and return the clearest.

    Each statistic is a sum of products of pairs of values. Its variance is exact if the values have independent random
    signs, whatever their sizes, so outliers raise no alarm.
    """
    return max([Dependence(0.0, math.inf), *_between_adjacent_rows(x, ordered), *_within_windows(x, ordered)])


def _between_adjacent_rows(x: Array, ordered: Array) -> Iterator[Dependence]:
    """Correlate all adjacent rows, and then only the closest, in case the others are too far apart to be alike."""
    gaps = np.diff(x)
    products = (ordered[1:] * ordered[:-1])[gaps > 0]
    gaps = gaps[gaps > 0]
    if len(gaps):
        for widest in np.quantile(gaps, [1, _CLOSEST_SHARE]):
            is_close = gaps <= 1.01 * widest
            yield Dependence(_standard_errors(products[is_close]), 2 * float(np.median(gaps[is_close])))


def _within_windows(x: Array, ordered: Array) -> Iterator[Dependence]:
    """Correlate all pairs within windows of 2, 4, 8, ... rows."""
    sums, window = np.array([ordered, ordered**2, ordered**4]), 1
    while sums.shape[1] >= 2 * _FEWEST_WINDOWS:
        sums = sums[:, :-1:2] + sums[:, 1::2]
        window *= 2
        pairs = np.sum(sums[0] ** 2 - sums[1])
        variance = 2 * np.sum(sums[1] ** 2 - sums[2])
        spans = np.diff(x[::window])
        if pairs > 0 and variance > 0 and spans.any():
            yield Dependence(pairs / math.sqrt(variance), float(np.median(spans[spans > 0])))


def period_range(x: Array) -> tuple[float, float]:
    """Return the shortest and longest periods that an input with at least two distinct values can show.

    On a regular grid the shortest is two steps. Irregular inputs resolve periods far below their typical gap.
    """
    gaps = np.diff(np.unique(x))
    return 2 * float(np.quantile(gaps, 0.05)), 2 * float(gaps.sum())


def periodogram(x: Array, values: Array) -> tuple[Array, Array]:
    """Return frequencies and the Lomb-Scargle power at each, which for pure noise is a standard exponential variable.

    The power is half the sum of squares that a sinusoid explains, over the variance. Its sums over the rows come from
    Fourier transforms on a fine grid, to which the inputs are rounded.
    """
    n, span = len(x), float(np.ptp(x))
    step = max(period_range(x)[0] / _BINS_PER_CYCLE, _OVERSAMPLING * span / _MOST_BINS)
    bins = np.rint((x - x.min()) / step).astype(int)
    size = fft.next_fast_len(_OVERSAMPLING * int(bins.max()), real=True)
    wanted = np.arange(_OVERSAMPLING // 2, size // _BINS_PER_CYCLE + 1)
    transform = fft.rfft(np.bincount(bins, values - values.mean()), size)[wanted]
    doubled = fft.rfft(np.bincount(bins), size)[2 * wanted]  # says how far sines and cosines are from orthogonal
    explained = n * np.abs(transform) ** 2 - np.real(transform**2 * doubled.conj())
    determinant = np.maximum(n**2 - np.abs(doubled) ** 2, 1e-6 * n**2)
    return wanted / (size * step), explained / determinant / (values.var() or 1.0)


class Peak(NamedTuple):
    """A peak of a periodogram."""

    surprise: float
    """Its power, less that of the highest peak that noise would typically give."""
    period: float


def strongest_peaks(x: Array, values: Array, count: int, shortest: float, longest: float) -> list[Peak]:
    """Return the highest peaks of the periodogram between two periods, the highest first.

    Every factor of two in the period is taken to be as likely as any other. Short periods have more peaks to share
    that chance, so a period ranks above its aliases on a nearly regular grid.
    """
    frequencies, power = periodogram(x, values)
    is_allowed = (frequencies * shortest <= 1) & (frequencies * longest >= 1)
    is_peak = is_allowed & (power == ndimage.maximum_filter1d(power, 3))
    peaks = np.flatnonzero(is_peak)[np.argsort(np.log(frequencies[is_peak]) - power[is_peak])[:count]]
    by_chance = math.log(len(power) / _OVERSAMPLING)
    return [Peak(float(power[peak] - by_chance), float(1 / frequencies[peak])) for peak in peaks]
