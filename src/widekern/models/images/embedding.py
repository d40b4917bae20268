"""From prepared images to rows of length 1: a sketch of the convolutions, and then partly whitened components."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from widekern._checks import check_integer, check_positive
from widekern._progress import track
from widekern._state import State
from widekern._types import Array
from widekern.gram import memory, tiles
from widekern.gram.resources import Resources
from widekern.models.images.preparation import MAX_CHANNELS
from widekern.models.sketch.features import MAX_LANDMARKS
from widekern.models.sketch.mirror import Mirror, principal_axes, symmetric_mean
from widekern.models.sketch.network import Branches, Sketch, SoftMaximum, Whitening, Width
from widekern.models.sketch.streaming import stream_features

_WHITENING_POWER = 0.22
_ROWS_PER_AXIS = 4  # of a sample; with fewer, an axis's variance is mostly noise
_FEWEST_SAMPLE_ROWS = 10_000
_LONGEST_SIDE = 4096


def _saved_layer(layer: object) -> object:
    """Return one of widekern's layers as it is, and one of the sketch's own as its name followed by its settings."""
    if isinstance(layer, Branches):
        return ["Branches", *([_saved_layer(part) for part in branch] for branch in layer.branches)]
    return [type(layer).__name__, *layer] if isinstance(layer, Whitening | SoftMaximum) else layer


def _restored_layer(saved: object) -> object:
    """Undo `_saved_layer`."""
    if not isinstance(saved, list):
        return saved
    name, *settings = saved
    if name == "Branches":
        return Branches([[_restored_layer(part) for part in branch] for branch in settings])
    for number in settings:
        check_positive(f"a setting of {name}", number)
    return {"Whitening": Whitening, "SoftMaximum": SoftMaximum}[name](*settings)


class Embedding:
    """Maps prepared images of one shape to rows of length 1, whose first `n_even` entries mirroring leaves alone."""

    dtype = np.dtype(np.float32)
    mean: Array
    matrix: Array
    n_even: int

    def __init__(self, layers: Sequence[object], shape: Sequence[int], widths: Sequence[Width]) -> None:
        self.layers, self.widths = list(layers), list(widths)
        self.sketch = Sketch(layers, (shape[0], shape[1], shape[2]), 2, widths, self.dtype)

    def work_bytes(self, n: int) -> int:
        """Return the memory that a call with n images needs."""
        return self.sketch.work_bytes(n)

    @property
    def size(self) -> tuple[int, int]:
        """The height and width of the images."""
        return self.sketch.shape[:2]

    def fit_transform(
        self, images: Array, n_components: int, resources: Resources, random: np.random.Generator, *, symmetric: bool
    ) -> Array:
        """Learn from images in random order, and return their rows. Mirroring needs a `symmetric` embedding."""
        n, most_components = len(images), min(n_components, self.sketch.most_features)
        size = n * most_components * self.dtype.itemsize
        memory.require(size, resources.budget, f"the features of {n:,} images", 'use `effort="quick"`')
        resources = resources.less(size)
        with track("Landmarks"):
            sample = images[: self.sketch.sample_size(n, resources.budget)]
            mirror = self.sketch.fit(sample, random, symmetric=symmetric)
        features = self._sample_features(images, most_components, resources)
        with track("Principal components"):
            self._find_components(features, mirror, most_components)
            rows = np.empty((n, self.matrix.shape[1]), self.dtype)
            for band in tiles.split(len(features), 1024):
                rows[band] = self._rows(features[band])
        done = len(features)
        del features
        if done < n:
            stream_features(self, images[done:], rows[done:], resources)
        return rows

    def _sample_features(self, images: Array, n_components: int, resources: Resources) -> Array:
        """Return the sketch's features of as many images as the principal components need, or as memory allows."""
        width, itemsize = self.sketch(images[:1]).shape[1], self.dtype.itemsize
        matrices, each = 3 * width * width * itemsize, 3 * width * itemsize
        fewest = min(len(images), n_components)
        memory.require(matrices + fewest * each, resources.budget, "the principal components", 'use `effort="quick"`')
        wanted = max(_ROWS_PER_AXIS * n_components, _FEWEST_SAMPLE_ROWS)
        features = np.empty((min(len(images), wanted, (resources.budget - matrices) // each), width), self.dtype)
        stream_features(self.sketch, images[: len(features)], features, resources.less(features.nbytes))
        return features

    def _find_components(self, features: Array, mirror: Mirror | None, count: int) -> None:
        """Set the mean and the matrix that gives the components, each divided by a power of its variance."""
        self.mean = symmetric_mean(features, mirror)
        variances, axes, parities = principal_axes(features, mirror, count, centre=self.mean)
        variances = variances / (variances[0] or 1)
        least = max(variances[min(len(features) // _ROWS_PER_AXIS, len(variances) - 1)], 1e-6)
        even_first = np.argsort(-parities, kind="stable")
        axes *= np.maximum(variances, least) ** -_WHITENING_POWER
        self.matrix, self.n_even = axes.take(even_first, axis=1), int(np.count_nonzero(parities > 0))

    def _rows(self, features: Array) -> Array:
        rows = (features - self.mean) @ self.matrix
        lengths = np.linalg.norm(rows, axis=1, keepdims=True)
        return np.asarray(rows / np.where(lengths > 0, lengths, 1))

    def __call__(self, images: Array) -> Array:
        return self._rows(self.sketch(images))

    def entries(self) -> dict[str, Any]:
        """Return what a model file holds. It has the layers themselves, so that later recipes cannot change them."""
        return {
            "layers": [_saved_layer(layer) for layer in self.layers],
            "shape": list(self.sketch.shape),
            "widths": [list(width) for width in self.widths],
            "sketch": self.sketch.arrays(),
            "mean": self.mean,
            "matrix": self.matrix,
            "n_even": self.n_even,
        }

    @classmethod
    def restored(cls, state: State) -> Self:
        """Take the result of `entries` out of a saved state, and check it."""
        layers = [_restored_layer(layer) for layer in state.take("layers", list)]
        shape, widths = state.take("shape", list), [Width(*width) for width in state.take("widths", list)]
        for length, most in zip(shape, (_LONGEST_SIDE, _LONGEST_SIDE, MAX_CHANNELS), strict=True):
            check_integer("the length of an axis", length, 1, most)
        for number in (number for width in widths for number in width):
            check_integer("the width of a layer", number, 1, MAX_LANDMARKS)
        embedding = cls(layers, shape, widths)
        embedding.sketch.restore(state.take("sketch", list))
        embedding.mean, embedding.matrix = state.take_floats("mean"), state.take_floats("matrix")
        embedding.n_even = state.take("n_even", int)
        row = embedding(np.zeros((1, *shape)))
        if embedding.mean.shape != embedding.matrix.shape[:1] or row.ndim != 2 or row.dtype != cls.dtype:
            raise ValueError("its principal components do not match its layers")
        check_integer("the number of even components", embedding.n_even, 0, row.shape[1])
        return embedding
