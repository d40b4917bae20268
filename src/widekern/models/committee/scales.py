"""The two scales on which the committee sees a column of numbers: by rank, and as a standard score."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from widekern._types import Array

LARGEST_SCORE = 5.0
"""Scores approach this smoothly, so that no outlier is far from everything else."""

_KNOTS = 128
_SKEWED = 1.5
_TAIL = 0.01
_SHARES = 0.4, 0.35, 0.25  # of the rank among the rows, the rank among the distinct values, and the value itself


@dataclass
class Compression:
    """The map asinh((x - origin) / unit), which shortens a long tail. With a unit of 0, it changes nothing."""

    origin: float = 0.0
    unit: float = 0.0

    @classmethod
    def of(cls, values: Array, skewed: float = _SKEWED) -> Compression:
        """Start the map from the short end of the values, if their skewness is beyond `skewed`."""
        standard = (values - values.mean()) / (values.std() or 1.0)
        skewness = np.mean(standard * standard * standard)
        if abs(skewness) <= skewed:
            return cls()
        origin = float(np.quantile(values, _TAIL if skewness > 0 else 1 - _TAIL))
        return cls(origin, float(np.median(np.abs(values[values != origin] - origin))))

    def apply(self, values: Array) -> Array:
        """Return the compressed values."""
        return np.arcsinh((values - self.origin) / self.unit) if self.unit else values

    def undo(self, compressed: Array) -> Array:
        """Return the values that were compressed."""
        return np.sinh(compressed) * self.unit + self.origin if self.unit else compressed


@dataclass
class NumberScale:
    """How one column of numbers is mapped. Both maps act on the numbers divided by `size`, and put blanks at `fill`."""

    size: float
    fill: float
    knots: Array
    ranks: Array
    """The rank at each knot. It runs from 0 to 1 over the training values, and a little further beyond them."""
    compression: Compression
    centre: float
    spread: float

    @classmethod
    def of(cls, column: Array) -> NumberScale:
        """Learn the maps of a column that has at least two different numbers."""
        known = np.sort(column[~np.isnan(column)])
        size = float(2.0 ** (np.frexp(np.abs(known).max())[1] - 1))
        known = known / size
        distinct = np.unique(known)
        knots = np.union1d(
            *(own[np.linspace(0, len(own) - 1, _KNOTS).round().astype(int)] for own in (known, distinct))
        )
        parts = known.searchsorted(knots) + known.searchsorted(knots, "right"), distinct.searchsorted(knots), knots
        ranks = sum(share * (part - part[0]) / np.ptp(part) for share, part in zip(_SHARES, parts, strict=True))
        # On a scale of ranks, gaps would vanish. The value's own share keeps them, and leads on beyond the range.
        knots = np.r_[knots[0] - np.ptp(knots), knots, knots[-1] + np.ptp(knots)]
        ranks = np.r_[-_SHARES[-1], ranks, 1 + _SHARES[-1]]
        compression = Compression.of(known)
        compressed = compression.apply(known)
        bulk = compressed.clip(*np.quantile(compressed, [_TAIL / 4, 1 - _TAIL / 4], method="nearest"))
        spread = bulk.std() if np.ptp(bulk) else compressed.std()
        return cls(size, float(np.median(known)), knots, ranks, compression, float(bulk.mean()), float(spread))

    @property
    def median(self) -> float:
        """The median of the training values."""
        return self.fill * self.size

    def excess(self, column: Array) -> Array:
        """Return how far each number lies beyond the training values, over the reach of those from their median."""
        low, high = self.knots[[1, -2]]
        with np.errstate(over="ignore"):
            beyond = np.maximum(low - column / self.size, column / self.size - high)
            return np.asarray(np.fmax(beyond, 0) / max(high - self.fill, self.fill - low))

    def apply(self, column: Array) -> tuple[Array, Array]:
        """Return the ranks and the scores."""
        with np.errstate(over="ignore"):
            values = np.where(np.isnan(column), self.fill, column / self.size)
            scores = ((self.compression.apply(values) - self.centre) / self.spread).clip(-1e6, 1e6)
        return np.interp(values, self.knots, self.ranks), scores / np.hypot(1, scores / LARGEST_SCORE)
