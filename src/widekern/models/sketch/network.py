"""A network's layers as the steps of a sketch: planning them, fitting them, and running them."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from widekern._errors import InputError
from widekern._types import Array
from widekern.gram import memory, threads, tiles
from widekern.layers import Activation, Conv, Dense, Exp, Flatten, LayerNorm, Residual
from widekern.layers.pooling import Pooling
from widekern.models.sketch.mirror import Mirror
from widekern.models.sketch.nystrom import Nystrom, PooledMaximum
from widekern.models.sketch.steps import (
    Normalise,
    Patches,
    Pool,
    Projection,
    Sample,
    Step,
    Sum,
    Whiten,
    apply_steps,
    pixels_for,
)

_NUMBERS_PER_BATCH = 2**20  # in the largest array of a batch, which then stays in the shared cache
_COPIES = 4  # of a large array, that may be alive at once
_FEWEST_EXAMPLES = 512
_LARGEST_SAMPLE_BYTES = 2**28


class Width(NamedTuple):
    """The number of an activation's landmarks, and how many principal components of their features are kept."""

    landmarks: int
    channels: int


class Whitening(NamedTuple):
    """Stands among the layers of a sketch where its features are to be whitened; see `steps.Whiten`."""

    power: float
    floor: float


class SoftMaximum(NamedTuple):
    """Stands for `Exp(sharpness)` whose pooled values are raised to a power; see `nystrom.PooledMaximum`."""

    sharpness: float
    power: float


class _Shape(NamedTuple):
    """The features of one example. The steps may find that fewer channels will do."""

    height: int
    width: int
    channels: int


class Sketch:
    """Maps examples of one shape to features whose inner products approximate the covariance after some layers.

    `widths` has an entry for each activation but `LayerNorm`, in the order of the layers. `axes` is the number of
    spatial axes. Once constructed, a sketch has to be fitted or restored.
    """

    def __init__(
        self,
        layers: Sequence[object],
        shape: tuple[int, int, int],
        axes: int,
        widths: Sequence[Width],
        dtype: DTypeLike,
    ) -> None:
        self.shape, self.axes, self.dtype = _Shape(*shape), axes, np.dtype(dtype)
        self._widths = list(widths)
        self._most_channels = max(width.channels for width in widths)
        self._largest = self._largest_kept = math.prod(shape)
        self._largest_table = 0
        self._wanted_examples = _FEWEST_EXAMPLES
        self.steps, end = self._plan(layers, self.shape)
        self.most_features = math.prod(end)
        self.batch = max(_NUMBERS_PER_BATCH // self._largest, 1)

    def _plan(self, layers: Iterable[object], shape: _Shape) -> tuple[list[Step], _Shape]:
        steps: list[Step] = []
        for layer in layers:
            shape = self._add(layer, steps, shape)
            self._largest = max(self._largest, math.prod(shape))
        return steps, shape

    def _add(self, layer: object, steps: list[Step], shape: _Shape) -> _Shape:
        """Append the steps of one layer, and return the shape of its features."""
        if isinstance(layer, Conv | Dense | Flatten):
            return self._add_patches(layer, steps, shape)
        if isinstance(layer, Pooling):
            pool = Pool(*layer.matrices(shape[:2], self.axes))
            (steps[-1].pools if steps and isinstance(steps[-1], Nystrom) else steps).append(pool)
            return _Shape(len(pool.rows), len(pool.columns), shape.channels)
        if isinstance(layer, Residual):
            (branch, end), (shortcut, skipped) = (self._plan(layers, shape) for layers in layer.branches())
            steps.append(Sum([branch, shortcut]))
            return self._add_projection(steps, end._replace(channels=end.channels + skipped.channels))
        if isinstance(layer, LayerNorm):
            steps.append(Normalise())
        elif isinstance(layer, Whitening):
            steps.append(Whiten(*layer))
        elif isinstance(layer, Activation | SoftMaximum):
            width = self._widths.pop(0)
            if isinstance(layer, SoftMaximum):
                steps.append(PooledMaximum(Exp(layer.sharpness), layer.power, *width))
            else:
                steps.append(Nystrom(layer, *width))
            self._note_learning(shape, 2 * width.landmarks, width.landmarks)
            return shape._replace(channels=min(width))
        else:
            raise InputError(f"there are features for widekern's own layers, but not for {type(layer).__name__}")
        return shape

    def _add_patches(self, layer: Conv | Dense | Flatten, steps: list[Step], shape: _Shape) -> _Shape:
        rows, columns = np.arange(shape.height), np.arange(shape.width)
        if isinstance(layer, Conv):
            shape = self._add_projection(steps, shape) if steps else shape
            rows, columns = layer.windows(shape[:2], self.axes)
        elif isinstance(layer, Dense):
            rows, columns = rows[:, None], columns[:, None]
        else:
            rows, columns = rows[None], columns[None]
        weight, bias = (1.0, 0.0) if isinstance(layer, Flatten) else (layer.weight_variance, layer.bias_variance)
        steps.append(Patches(rows, columns, shape.width, weight, bias))
        return _Shape(len(rows), len(columns), rows.shape[1] * columns.shape[1] * shape.channels + (bias > 0))

    def _add_projection(self, steps: list[Step], shape: _Shape) -> _Shape:
        """Limit the channels, which would otherwise multiply with each convolution that has no activation."""
        if shape.channels <= self._most_channels:
            return shape
        steps.append(Projection(self._most_channels))
        self._note_learning(shape, self._most_channels, self._most_channels)
        return shape._replace(channels=self._most_channels)

    def _note_learning(self, shape: _Shape, unknowns: int, channels: int) -> None:
        """Allow for a step that finds `unknowns` vectors among pixels of this shape, and gives `channels` channels."""
        area, pixels = shape.height * shape.width, pixels_for(unknowns)
        self._wanted_examples = max(self._wanted_examples, -(-pixels // area))
        self._largest = max(self._largest, math.prod(shape), area * channels)
        self._largest_kept = max(self._largest_kept, area * min(channels, self._most_channels))
        self._largest_table = max(self._largest_table, pixels * max(shape.channels, channels))

    def work_bytes(self, n: int) -> int:
        """Return the memory that a call with n examples needs."""
        return (_COPIES * min(n, self.batch) * self._largest + 3 * n * self.most_features) * self.dtype.itemsize

    def sample_size(self, n: int, budget: int) -> int:
        """Return how many of n examples to fit on, or refuse a budget that is too small to fit at all."""
        table = min(self._largest_table, n * self._largest)
        fixed = _COPIES * table * self.dtype.itemsize + threads.thread_count() * self.work_bytes(min(n, self.batch))
        each = _COPIES * self._largest_kept * self.dtype.itemsize
        memory.require(fixed + each * min(n, 16), budget, "finding the landmarks", "use fewer of them")
        affordable = min(budget - fixed, _COPIES * _LARGEST_SAMPLE_BYTES) // each
        return min(n, self._wanted_examples, max(affordable, 16))

    def _arranged(self, examples: Array) -> Array:
        """Return examples as features: a network's first covariance is the mean over the input's channels."""
        return np.multiply(examples.reshape(-1, *self.shape), self.shape.channels**-0.5, dtype=self.dtype)

    def fit(self, examples: Array, random: np.random.Generator, *, symmetric: bool = False) -> Mirror | None:
        """Learn from examples in random order. If `symmetric`, treat left and right alike, and return the mirror."""
        mirror = Mirror.of_parities(np.ones(self.shape.channels)) if symmetric else None
        return Sample(self._arranged(examples), mirror, self.batch, random).fit(self.steps).mirror

    def __call__(self, examples: Array) -> Array:
        """Compute a row of features for each example, on the calling thread."""
        parts = [
            apply_steps(self.steps, self._arranged(examples[rows])) for rows in tiles.split(len(examples), self.batch)
        ]
        return np.concatenate(parts).reshape(len(examples), -1)

    def _learned(self) -> list[tuple[Step, str]]:
        return [(part, name) for step in self.steps for part in step.parts() for name in part.learned]

    def arrays(self) -> list[Array]:
        """Return everything that was learned."""
        return [getattr(step, name) for step, name in self._learned()]

    def restore(self, arrays: Sequence[object]) -> None:
        """Take back what `arrays` returned, or raise `ValueError` if it does not suit these layers."""
        if len(arrays) != len(self._learned()):
            raise ValueError("its landmarks do not match its layers")
        for (step, name), array in zip(self._learned(), arrays, strict=True):
            is_matrix = isinstance(array, np.ndarray) and array.ndim == 2 and array.dtype == self.dtype
            if not (isinstance(array, np.ndarray) and is_matrix and array.size and np.isfinite(array).all()):
                raise ValueError("its landmarks are not matrices of finite numbers")
            setattr(step, name, array)
