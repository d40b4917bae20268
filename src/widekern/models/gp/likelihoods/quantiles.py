"""Central intervals of distributions that are known by their distribution functions, and of mixtures of those."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
from scipy import special

from widekern._types import Array

Cdf: TypeAlias = Callable[[Array], Array]
"""The probability that each observation is at most a value. The values may have further axes in front."""

_BISECTIONS, _MOST_BISECTIONS = 32, 200


def normal_cdf(deviations: Array, variances: Array) -> Array:
    """Return the distribution function of Gaussians about zero, whose variances may be zero too."""
    return special.ndtr(deviations / np.sqrt(variances + np.finfo(float).tiny))


def quantile(cdf: Cdf, share: float, low: Array, high: Array, *, whole: bool = False) -> Array:
    """Bisect for the least number, or whole number, above `low` and up to `high` at which a share is reached."""
    for _ in range(min(math.ceil(math.log2((high - low).max())), _MOST_BISECTIONS) if whole else _BISECTIONS):
        middle = np.ceil((low + high) / 2) if whole else (low + high) / 2
        reached = cdf(middle) >= share
        low, high = np.where(reached, low, middle), np.where(reached, middle, high)
    return high


def count_interval(cdf: Cdf, level: float, top: Array) -> tuple[Array, Array]:
    """Return whole numbers up to `top`, both included, between which the probability is as near to `level` as can be.

    Each end is the quantile of its tail or one step inside it, since small counts would otherwise cover too much.
    """
    below = np.full_like(top, -1.0)
    low, high = (quantile(cdf, share, below, top, whole=True) for share in ((1 - level) / 2, (1 + level) / 2))
    lows, highs = np.array([low, low + 1, low, low + 1]), np.array([high, high, high - 1, high - 1])
    misses = np.where(lows <= highs, np.abs(cdf(highs) - cdf(lows - 1) - level), np.inf)
    best = misses.argmin(axis=0)
    return np.choose(best, lows), np.choose(best, highs)


class Forecast(NamedTuple):
    """The distribution of new observations, with its central interval at one level."""

    cdf: Cdf
    low: Array
    high: Array
    are_counts: bool


def mixture_interval(weights: Sequence[float], parts: Sequence[Forecast], level: float) -> tuple[Array, Array]:
    """Return the central interval of a mixture. Each of its ends lies among the same ends of its parts."""

    def cdf(values: Array) -> Array:
        return sum(weight * part.cdf(values) for weight, part in zip(weights, parts, strict=True)) / np.sum(weights)

    lows, highs = np.array([part.low for part in parts]), np.array([part.high for part in parts])
    if all(part.are_counts for part in parts):
        return count_interval(cdf, level, highs.max(axis=0) + 1)
    return (
        quantile(cdf, (1 - level) / 2, lows.min(axis=0), lows.max(axis=0)),
        quantile(cdf, (1 + level) / 2, highs.min(axis=0), highs.max(axis=0)),
    )
