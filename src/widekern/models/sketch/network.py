"""A network's layers as the steps of a sketch: planning them, fitting them, and running them."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from widekern._errors import InputError
from widekern._types import Array
from widekern.gram import memory, threads, tiles
from widekern.layers import Activation, Conv, ConvTranspose, Dense, Exp, Flatten, LayerNorm, Parallel, Residual
from widekern.layers.activations import as_layers
from widekern.layers.pooling import Pooling
from widekern.models.sketch.mirror import Mirror
from widekern.models.sketch.nystrom import LANDMARKS_AT_A_TIME, Nystrom, PooledMaximum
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


class Branches(NamedTuple):
    """Stands for several lists of layers that have one input, and whose features are joined."""

    branches: list[list[object]]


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
        shape: tuple[int, ...],
        axes: int,
        widths: Sequence[Width],
        dtype: DTypeLike,
    ) -> None:
        if axes > 2:
            raise InputError("there are features for vectors, signals and images, but not for volumes")
        self.shape, self.axes, self.dtype = _Shape(*shape), axes, np.dtype(dtype)
        self._widths = list(widths)
        self._most_channels = max(width.channels for width in widths)
        self._largest = self._largest_kept = math.prod(shape)
        self._scratch = 0
        self._tables: list[tuple[int, _Shape]] = []
        self._wanted_examples = _FEWEST_EXAMPLES
        self.steps, end = self._plan(layers, self.shape)
        self.most_features = math.prod(end)
        self.batch = max(_NUMBERS_PER_BATCH // self._largest, 1)

    def _plan(self, layers: Iterable[object], shape: _Shape) -> tuple[list[Step], _Shape]:
        """Return the steps of some layers, and the shape of their features."""
        steps: list[Step] = []
        remaining = deque(layers)
        while remaining:
            layer = remaining.popleft()
            if isinstance(layer, Activation | SoftMaximum) and not isinstance(layer, LayerNorm):
                shape = self._add_activation(layer, remaining, steps, shape)
            else:
                shape = self._add(layer, steps, shape)
            self._largest = max(self._largest, math.prod(shape))
        return steps, shape

    def _add(self, layer: object, steps: list[Step], shape: _Shape) -> _Shape:
        """Append the steps of a layer that has no landmarks, and return the shape of its features."""
        if isinstance(layer, Conv | ConvTranspose | Dense | Flatten):
            return self._add_patches(layer, steps, shape)
        if isinstance(layer, Pooling):
            pool = Pool(*layer.matrices(shape[:2], self.axes))
            steps.append(pool)
            return _Shape(len(pool.rows), len(pool.columns), shape.channels)
        if isinstance(layer, Residual):
            return self._add_projection(steps, self._add_branches(layer.branches(), steps, shape))
        if isinstance(layer, Parallel):
            if layer.combine != "sum":
                raise InputError(f'there are features for a sum of branches, but not for combine="{layer.combine}"')
            return self._add_projection(steps, self._add_branches([*map(as_layers, layer.branches)], steps, shape))
        if isinstance(layer, Branches):
            return self._add_branches(layer.branches, steps, shape)
        if not isinstance(layer, LayerNorm | Whitening):
            raise InputError(f"there are no features for a network that holds {type(layer).__name__}")
        steps.append(Whiten(*layer) if isinstance(layer, Whitening) else Normalise())
        return shape

    def _add_activation(
        self, layer: Activation | SoftMaximum, later: deque[object], steps: list[Step], shape: _Shape
    ) -> _Shape:
        """Append one step for an activation and for any pooling at the start of the later layers."""
        width, pools, pooled = self._widths.pop(0), list[Step](), shape
        while later and isinstance(later[0], Pooling):
            pooled = self._add(later.popleft(), pools, pooled)
        if isinstance(layer, SoftMaximum):
            steps.append(PooledMaximum(Exp(layer.sharpness), pools, *width, power=layer.power))
        else:
            steps.append(Nystrom(layer, pools, *width, keeps_variance=bool(self._widths) and not pools))
        area = shape.height * shape.width
        self._note_learning(shape, 2 * width.landmarks)
        self._note_learning(pooled._replace(channels=width.landmarks), min(width))
        self._scratch = max(
            self._scratch, area * min(width.landmarks, LANDMARKS_AT_A_TIME), width.landmarks * shape.channels
        )
        return self._kept(pooled._replace(channels=min(width)))

    def _add_branches(self, branches: Sequence[Sequence[object]], steps: list[Step], shape: _Shape) -> _Shape:
        plans = [self._plan(layers, shape) for layers in branches]
        steps.append(Sum([branch for branch, _ in plans]))
        return plans[0][1]._replace(channels=sum(end.channels for _, end in plans))

    def _add_patches(self, layer: Conv | ConvTranspose | Dense | Flatten, steps: list[Step], shape: _Shape) -> _Shape:
        rows: Array = np.arange(shape.height)
        columns: Array = np.arange(shape.width)
        if isinstance(layer, Conv | ConvTranspose):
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
        steps.append(Projection(self._most_channels, keeps_variance=bool(self._widths)))
        self._note_learning(shape, self._most_channels)
        return self._kept(shape._replace(channels=self._most_channels))

    def _note_learning(self, shape: _Shape, unknowns: int) -> None:
        """Allow for a step that finds this many landmarks or axes among pixels of this shape."""
        pixels = pixels_for(unknowns)
        self._wanted_examples = max(self._wanted_examples, -(-pixels // (shape.height * shape.width)))
        self._largest = max(self._largest, math.prod(shape))
        self._tables.append((pixels, shape))

    def _kept(self, shape: _Shape) -> _Shape:
        """Allow for features that a sample keeps, and return their shape."""
        self._largest_kept = max(self._largest_kept, math.prod(shape))
        return shape

    def work_bytes(self, n: int) -> int:
        """Return the memory that a call with n examples needs."""
        batch = _COPIES * min(n, self.batch) * self._largest + 2 * self._scratch
        return (batch + 3 * n * self.most_features) * self.dtype.itemsize

    def sample_size(self, n: int, budget: int) -> int:
        """Return how many of n examples to fit on, or refuse a budget that is too small to fit at all."""
        sizes = (min(pixels * shape.channels, n * math.prod(shape)) for pixels, shape in self._tables)
        table = max(sizes, default=0)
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
