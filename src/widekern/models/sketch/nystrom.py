"""The step that stands for an activation: Nystrom features of its dual.

With landmarks Z and the dual k, the features k(x, Z) k(Z, Z)^-1/2 project each pixel on the span of the landmarks
(Mairal 2016). Pooling is linear, so it is done before the product with k(Z, Z)^-1/2, when fewer pixels are left.
"""

from collections.abc import Sequence

import numpy as np

from widekern._types import Array
from widekern.compute.jets import Jet
from widekern.compute.landmarks import apply_dual
from widekern.compute.vectors import lane_count
from widekern.gram import tiles
from widekern.layers import Activation
from widekern.models.sketch.landmarks import choose_landmarks, is_homogeneous
from widekern.models.sketch.mirror import Mirror, principal_axes, symmetric_mean, symmetric_spectrum
from widekern.models.sketch.steps import Sample, Step, apply_steps, mean_squares, pixels_for, times, with_variances

LANDMARKS_AT_A_TIME = 256
_VALUES_AT_A_TIME = 2**17  # so that the product, the dual and the pooling all work in a core's own cache
_FAINTEST = 1e-9  # is added before a root, so that a blank region is like one that is almost blank
_LEAST_EIGENVALUE = {"float32": 1e-5, "float64": 1e-11}  # over the mean; below it, rounding errors would be magnified


def _padded(table: Array, width: int) -> Array:
    """Add columns of zeros. The series of an activation can be longer for some variances than for others."""
    return table if table.shape[1] == width else np.pad(table, [(0, 0), (0, width - table.shape[1])])


class Nystrom(Step):
    """An activation, the pooling that follows it, and a reduction to at most `channels` principal components."""

    learned: tuple[str, ...] = ("landmarks", "matrix")
    narrows = True
    landmarks: Array
    matrix: Array

    def __init__(
        self,
        activation: Activation,
        pools: Sequence[Step],
        n_landmarks: int,
        channels: int,
        *,
        keeps_variance: bool = False,
    ) -> None:
        self.activation, self.n_landmarks, self.channels = activation, n_landmarks, channels
        self.pools, self.keeps_variance = pools, keeps_variance

    def fit(self, sample: Sample) -> Mirror | None:
        points = sample.pixels(pixels_for(2 * self.n_landmarks))
        spherical = is_homogeneous(self.activation)
        self.landmarks = choose_landmarks(
            points, self.n_landmarks, spherical=spherical, mirror=sample.mirror, random=sample.random
        )
        del points
        count = len(self.landmarks)
        swap = sample.mirror and Mirror(np.roll(np.arange(count), count // 2), np.ones(count, np.int8))
        parities = self._fit_matrix(sample, swap)
        return swap and Mirror.of_parities(parities)

    def _fit_matrix(self, sample: Sample, swap: Mirror | None) -> Array:
        """Set the matrix that turns pooled duals into channels, and return the parity of each channel."""
        self.matrix, parities = self._inverse_root(swap)
        if len(parities) <= self.channels:
            return parities
        pixels = sample.pixels(pixels_for(self.channels), then=self)
        spectrum = principal_axes(pixels, swap and Mirror.of_parities(parities), self.channels)
        self.matrix = self.matrix @ spectrum.vectors
        return spectrum.parities

    def _inverse_root(self, swap: Mirror | None) -> tuple[Array, Array]:
        """Return k(Z, Z)^-1/2 without the directions that rounding has lost, and the parity of each column."""
        landmarks, dtype = self.landmarks.astype(np.float64), self.landmarks.dtype
        gram = landmarks @ landmarks.T
        variances = gram.diagonal().copy()
        for rows in tiles.bands(gram):
            gram[rows] = self.activation.dual(variances[rows, None], variances, gram[rows])
        least = _LEAST_EIGENVALUE[dtype.name] * gram.diagonal().mean() or 1.0
        spectrum = symmetric_spectrum(gram, swap)
        spectrum = spectrum.leading(int(np.count_nonzero(spectrum.values > least)) or 1)
        return (spectrum.vectors / np.sqrt(np.maximum(spectrum.values, least))).astype(dtype), spectrum.parities

    def _factors(self, vectors: Array) -> Array:
        """Return what the compiled dual needs to know of each row of `vectors`, indexed [row, factor]."""
        variances = np.einsum("ij,ij->i", vectors, vectors).astype(np.float64)
        variances[variances < np.finfo(vectors.dtype).tiny] = 0
        factors = self.activation.factorised(Jet(variances)).factors(variances)
        return np.stack(np.broadcast_arrays(variances, *factors)[1:], axis=1, dtype=vectors.dtype)

    def _pooled_duals(self, x: Array) -> Array:
        """Return the dual between each pixel and each landmark, pooled."""
        n, height, width, depth = x.shape
        count, lanes, area = len(self.landmarks), lane_count(x.dtype), height * width
        landmarks = self.landmarks if count % lanes == 0 else np.pad(self.landmarks, [(0, -count % lanes), (0, 0)])
        pixels = x.reshape(-1, depth)
        tables = self._factors(pixels), self._factors(landmarks)
        own, theirs = (_padded(table, max(table.shape[1] for table in tables)) for table in tables)
        theirs = np.ascontiguousarray(theirs.reshape(-1, lanes, theirs.shape[1]).transpose(0, 2, 1))
        shape = apply_steps(self.pools, x[:1, :, :, :1]).shape[1:3]
        out = np.empty((n, *shape, len(landmarks)), x.dtype)
        kind, parameter = self.activation.family.kind, x.dtype.type(self.activation.family.parameter)
        batch = -(-_VALUES_AT_A_TIME // (area * min(count, LANDMARKS_AT_A_TIME)))
        for examples in tiles.split(n, batch):
            rows = slice(examples.start * area, examples.stop * area)
            for some in tiles.split(len(landmarks), LANDMARKS_AT_A_TIME):
                values = pixels[rows] @ landmarks[some].T
                apply_dual(values, kind, own[rows], theirs[some.start // lanes : some.stop // lanes], parameter)
                out[examples, :, :, some] = apply_steps(self.pools, values.reshape(-1, height, width, values.shape[1]))
        return out[..., :count]

    def __call__(self, x: Array) -> Array:
        features = times(self._pooled_duals(x), self.matrix)
        if not self.keeps_variance:
            return features
        before = mean_squares(x).astype(np.float64)
        return with_variances(features, self.activation.factorised(Jet(before)).variance(before))


class PooledMaximum(Nystrom):
    """A smooth form of max pooling: a sharp dual is pooled, and then raised to a small power.

    Each landmark then tells how well the best patch of a region matches it, rather than how well all do on average.
    These are not the features of a network's kernel, and a wide network has none like them, but they suit photographs.
    """

    learned = ("landmarks", "mean", "matrix")
    mean: Array

    def __init__(
        self, activation: Activation, pools: Sequence[Step], n_landmarks: int, channels: int, *, power: float
    ) -> None:
        super().__init__(activation, pools, n_landmarks, channels)
        self.power = power

    def _maxima(self, x: Array) -> Array:
        pooled = self._pooled_duals(x)
        pooled += _FAINTEST
        return np.power(pooled, self.power, out=pooled)

    def _fit_matrix(self, sample: Sample, swap: Mirror | None) -> Array:
        pixels = sample.pixels(pixels_for(self.channels), then=self._maxima)
        mean = symmetric_mean(pixels, swap)
        spectrum = principal_axes(pixels, swap, self.channels, centre=mean)
        self.mean, self.matrix = mean[None], spectrum.vectors
        return spectrum.parities

    def __call__(self, x: Array) -> Array:
        maxima = self._maxima(x)
        maxima -= self.mean
        return times(maxima, self.matrix)
