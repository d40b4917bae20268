"""Cheap measurements of the scales in data: the spacing of rows, the likeness of neighbours, and periods."""

import math
from typing import NamedTuple

import numpy as np
from scipy import fft, ndimage
from scipy.spatial.distance import cdist

from widekern._types import Array

_PROBES = 256
_FEWEST_WINDOWS = 4
_OVERSAMPLING = 8  # frequencies for each width of a peak
_BINS_PER_CYCLE = 8  # at the highest frequency
_MOST_BINS = 2**22


def leading_output(values: Array) -> Array:
    """Reduce a column for each output to the one combination of them that varies most."""
    centred = np.reshape(values, (len(values), -1)) - np.mean(values, axis=0)
    return centred @ np.linalg.eigh(centred.T @ centred)[1][:, -1]


def without_trend(ordered: Array, window: int) -> Array:
    """Subtract a running mean from values that are in the order of an input."""
    return ordered - ndimage.uniform_filter1d(ordered, window, mode="nearest")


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
        products = values[self._probes] * values[self._nearest]
        return float(products.sum() / (np.linalg.norm(products) or 1.0))


class Dependence(NamedTuple):
    """How strongly values that are close in one input resemble each other, and over what distance."""

    standard_errors: float
    distance: float


def dependence(x: Array, ordered: Array) -> Dependence:
    """Measure the correlation of values within windows of 2, 4, 8, ... rows of a sorted input, and return the clearest.

    The statistic is the sum of the products of all pairs within a window. Its variance is exact if the values have
    independent random signs, whatever their sizes, so outliers raise no alarm.
    """
    sums = np.array([ordered, ordered**2, ordered**4])
    clearest, window = Dependence(0.0, math.inf), 1
    while sums.shape[1] >= 2 * _FEWEST_WINDOWS:
        sums = sums[:, :-1:2] + sums[:, 1::2]
        window *= 2
        pairs = np.sum(sums[0] ** 2 - sums[1])
        variance = 2 * np.sum(sums[1] ** 2 - sums[2])
        if variance > 0 and pairs > clearest.standard_errors * math.sqrt(variance):
            spans = np.diff(x[::window])
            if spans.any():
                clearest = Dependence(pairs / math.sqrt(variance), float(np.median(spans[spans > 0])))
    return clearest


def period_range(x: Array) -> tuple[float, float]:
    """Return the shortest and longest periods that an input with at least two distinct values can show.

    On a regular grid the shortest is two steps. Irregular inputs resolve periods far below their typical gap.
    """
    gaps = np.diff(np.unique(x))
    return 2 * float(np.quantile(gaps, 0.1)), 2 * float(gaps.sum())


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
    """Return the highest peaks of the periodogram between two periods, the highest first."""
    frequencies, power = periodogram(x, values)
    is_allowed = (frequencies * shortest <= 1) & (frequencies * longest >= 1)
    is_peak = is_allowed & (power == ndimage.maximum_filter1d(power, 3))
    peaks = np.flatnonzero(is_peak)[np.argsort(-power[is_peak])[:count]]
    by_chance = math.log(len(power) / _OVERSAMPLING)
    return [Peak(float(power[peak] - by_chance), float(1 / frequencies[peak])) for peak in peaks]
