"""The parameters of a member's scales, warps and metric as one vector, with their priors and derivatives."""

from __future__ import annotations

import numpy as np

from widekern._types import Array
from widekern.kernels import Kernel, Laplacian, Matern, Projected, Stretched
from widekern.kernels.learned_maps import Places
from widekern.models.committee.encoding import Features
from widekern.models.committee.recipes import Recipe

_INTERVALS, _COSINES = 32, 6
_MOST_MIXED = 48
_START_NOISE, _LEAST_NOISE = 0.2, 3e-5
_SPREADS = {"noise": 4.0, "shared": 3.0, "columns": 1.2, "levels": 0.7, "bends": 1.0, "kinks": 1.0}
_METRIC_RATE = 0.25


class FeatureMap:
    """A map from features to the space in which a member's kernel has a length scale of 1.

    The logarithm of a feature's slope is the sum of a shared term, one for its column, one for its category or else a
    curve along its range. Every term has a normal prior around 0, so that a small table moves few of them.
    """

    def __init__(self, recipe: Recipe, features: Features) -> None:
        self.recipe, self.features = recipe, features
        n_features, n_numbers, n_groups = len(features.groups), features.n_numbers, features.groups.max() + 1
        self.n_mixed = min(n_numbers, _MOST_MIXED) if recipe.mixing and n_numbers > 1 else 0
        shapes = {
            "noise": (1,),
            "shared": (1,),
            "columns": (n_groups,),
            "levels": (n_features - n_numbers,),
            "bends": (n_numbers, _COSINES),
            "kinks": (n_numbers, _INTERVALS),
            "metric": (self.n_mixed, self.n_mixed),
        }
        sizes = [int(np.prod(shape)) for shape in shapes.values()]
        self.vector = np.zeros(sum(sizes))
        pieces = np.split(self.vector, np.cumsum(sizes)[:-1])
        self.parts = {name: piece.reshape(shapes[name]) for name, piece in zip(shapes, pieces, strict=True)}
        self.spreads = np.repeat([_SPREADS.get(name, recipe.mixing or 1.0) for name in shapes], sizes)
        self.rates = np.repeat([_METRIC_RATE if name == "metric" else 1.0 for name in shapes], sizes)
        orders = np.arange(1, _COSINES + 1)[:, None]
        self._cosines = (
            np.cos(np.pi * orders * (np.arange(_INTERVALS) + 0.5) / _INTERVALS) * 0.8 * recipe.bend / orders**0.5
        )
        self._start = 2 / n_groups if recipe.by_rank else 0.5 / np.sqrt(n_groups)
        self._width = (features.high - features.low) / _INTERVALS
        self.inner: Kernel = Laplacian() if recipe.smoothness is None else Matern(nu=recipe.smoothness)
        self.refresh()

    def refresh(self) -> None:
        """Work out the slopes and the metric after `vector` has changed."""
        parts, n_numbers = self.parts, self.features.n_numbers
        logs = parts["shared"] + parts["columns"][self.features.groups]
        logs[n_numbers:] += parts["levels"]
        curves = parts["bends"] @ self._cosines + self.recipe.roughness * parts["kinks"]
        self._rises = (self._start * self._width * np.exp(logs[:n_numbers, None] + curves)).astype(np.float32)
        self._heights = (self._start * np.exp(logs[n_numbers:])).astype(np.float32)
        self._metric = (np.eye(self.n_mixed) + parts["metric"]).astype(np.float32)
        self.noise = float(_START_NOISE * np.exp(parts["noise"][0]) + _LEAST_NOISE)

    def places(self, values: Array) -> Places:
        """Locate the numbers among some rows of the features."""
        return Places.of(values[:, : self.features.n_numbers], self.features.low, self.features.high, _INTERVALS)

    def apply(self, values: Array, places: Places) -> tuple[Array, Array]:
        """Return rows of the features after the warps, and after the metric too."""
        warped = np.hstack([places.warped(self._rises), values[:, self.features.n_numbers :] * self._heights])
        mapped = warped.copy()
        mapped[:, : self.n_mixed] = warped[:, : self.n_mixed] @ self._metric
        return warped, mapped

    def pull_back(self, places: Places, warped: Array, by_mapped: Array, by_noise: float) -> Array:
        """Turn the derivatives by the mapped rows and by the noise into those by `vector`."""
        mixed, n_numbers, by_warped = slice(self.n_mixed), self.features.n_numbers, by_mapped.copy()
        by_warped[:, mixed] = by_mapped[:, mixed] @ self._metric.T
        by_curves = places.by_rises(by_warped[:, :n_numbers], self._rises.shape) * self._rises
        by_levels = np.einsum("ij,ij->j", by_warped[:, n_numbers:], warped[:, n_numbers:])
        by_logs = np.r_[by_curves.sum(axis=1), by_levels]
        derivatives = (
            by_noise * (self.noise - _LEAST_NOISE),
            by_logs.sum(),
            np.bincount(self.features.groups, by_logs),
            by_levels,
            by_curves @ self._cosines.T,
            by_curves * self.recipe.roughness,
            warped[:, mixed].T @ by_mapped[:, mixed],
        )
        return np.concatenate([np.ravel(part) for part in derivatives])

    def matrix(self) -> Array:
        """Return the metric as a matrix that acts on all the warped features."""
        matrix = np.eye(len(self.features.groups))
        matrix[: self.n_mixed, : self.n_mixed] = self._metric
        return matrix

    def stretched(self, inner: Kernel) -> Stretched:
        """Return a kernel on the warped features."""
        slopes = np.vstack([self._rises / self._width, np.repeat(self._heights[:, None], _INTERVALS, axis=1)])
        return Stretched(inner, slopes.astype(float), self.features.low, self.features.high)

    def kernel(self) -> Stretched:
        """Return the kernel of the features that the present parameters describe."""
        return self.stretched(Projected(self.inner, self.matrix()) if self.n_mixed else self.inner)
