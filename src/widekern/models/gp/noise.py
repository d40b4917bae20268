"""The covariance of Gaussian noise, which is how a likelihood presents its density to an inference method."""

from typing import NamedTuple

import numpy as np

from widekern._types import Array
from widekern.gram import tiles

_BAND = 256
_LEAST_NOISE = 1e-14  # relative to the kernel's diagonal


class Noise(NamedTuple):
    """The noise N = diag(variances) + (covariance + sources sources') / scale^2, in the kernel's units.

    Several outputs can have the same noise, and they then share one factorisation.
    """

    outputs: Array
    """The positions of the outputs that have this noise."""
    variances: Array
    """The independent variance of each measurement."""
    sources: Array
    """A column for each fully correlated error, in the units of y."""
    covariance: Array | None
    """Any further covariance, in the units of y."""
    scale: float
    """The kernel's unit, in the units of y."""

    def times(self, vectors: Array) -> Array:
        """Return N @ vectors."""
        correlated = self.sources @ (self.sources.T @ vectors)
        if self.covariance is not None:
            correlated += self.covariance @ vectors
        return correlated / self.scale**2 + self.variances[:, None] * vectors

    def add_to(self, matrix: Array) -> None:
        """Add N to the lower triangle of a matrix, without forming another of its size."""
        sources = self.sources / self.scale
        for band in tiles.split(len(matrix), _BAND):
            if sources.size:
                matrix[band, : band.stop] += sources[band] @ sources[: band.stop].T
            if self.covariance is not None:
                matrix[band, : band.stop] += self.covariance[band, : band.stop] / self.scale**2
        np.einsum("ii->i", matrix)[...] += self.variances

    def positive_variances(self, kernel_diagonal: Array) -> Array:
        """Return the independent variances, raised to where float64 can still divide by them."""
        return np.maximum(self.variances, _LEAST_NOISE * (kernel_diagonal.mean() or 1.0))


def by_output(noises: list[Noise], by_noise: Array) -> Array:
    """Turn an array with a column for each noise into one with a column for each output."""
    out = np.empty((len(by_noise), sum(len(noise.outputs) for noise in noises)))
    for noise, values in zip(noises, by_noise.T, strict=True):
        out[:, noise.outputs] = values[:, None]
    return out
