"""The steps of a sketch, and the sample of examples from which they learn.

Each step maps features, indexed [example, row, column, channel], to features. The inner product of two pixels' channels
stands for the covariance of the network's units at those pixels. All steps here but `Projection` keep that exact.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from widekern._types import Array
from widekern.gram import threads, tiles
from widekern.models.sketch.mirror import Mirror, principal_axes

_PIXELS_PER_UNKNOWN = 8
_FEWEST_PIXELS = 8192
_FEWEST_EXAMPLES = 400  # among which those pixels are spread, since the pixels of one example are alike


def pixels_for(unknowns: int) -> int:
    """Return the size of a sample of pixels from which to find this many landmarks or axes."""
    return max(_PIXELS_PER_UNKNOWN * unknowns, _FEWEST_PIXELS)


class Step(ABC):
    """One operation on features."""

    learned: tuple[str, ...] = ()
    """The attributes that `fit` sets, all of them arrays."""
    narrows = False
    """Whether its result is costly and small, so that a sample should keep it rather than compute it again."""

    @abstractmethod
    def __call__(self, x: Array) -> Array: ...

    def fit(self, sample: Sample) -> Mirror | None:
        """Learn from a sample of the inputs, and return the mirror of the outputs."""
        return sample.mirror

    def parts(self) -> Iterator[Step]:
        """Yield this step and those inside it."""
        yield self


def apply_steps(steps: Sequence[Callable[[Array], Array]], x: Array) -> Array:
    """Pass features through each step in turn."""
    for step in steps:
        threads.checkpoint()
        x = step(x)
    return x


@dataclass
class Sample:
    """The features of some examples in random order, with steps that have not been applied to them yet.

    A convolution's patches are far larger than its input, so they are computed for a batch of examples at a time.
    """

    features: Array
    mirror: Mirror | None
    batch: int
    random: np.random.Generator
    pending: list[Step] = field(default_factory=list)

    def fit(self, steps: Sequence[Step]) -> Sample:
        """Fit each step on the outputs of those before it, and return the sample of the last one's outputs."""
        sample = self
        for step in steps:
            mirror = step.fit(sample)
            sample = replace(sample, mirror=mirror, pending=[*sample.pending, step])
        return sample

    def _gathered(self, function: Callable[[slice], Array], n: int) -> Array:
        parts: list[Array] = []
        threads.run(function, tiles.split(n, self.batch), lambda _, part: parts.append(part))
        return np.concatenate(parts)

    def settle(self) -> None:
        """Apply the pending steps, as far as the last that narrows the features."""
        count = max((index + 1 for index, step in enumerate(self.pending) if step.narrows), default=0)
        if count:
            steps, features = self.pending[:count], self.features
            self.features = self._gathered(lambda rows: apply_steps(steps, features[rows]), len(features))
            self.pending = self.pending[count:]

    def pixels(self, count: int, *, then: Callable[[Array], Array] | None = None) -> Array:
        """Return about `count` random pixels as rows, or all that there are, after one further step if it is given."""
        self.settle()
        steps: Sequence[Callable[[Array], Array]] = self.pending if then is None else [*self.pending, then]
        _, height, width, _ = apply_steps(steps, self.features[:1]).shape
        n = min(len(self.features), max(-(-count // (height * width)), min(_FEWEST_EXAMPLES, count)))
        each = min(-(-count // n), height * width)
        places = np.array([self.random.choice(height * width, each, replace=False) for _ in range(n)])

        def chosen(rows: slice) -> Array:
            x = apply_steps(steps, self.features[rows])
            x = x.reshape(len(x), height * width, -1)
            return x[np.arange(len(x))[:, None], places[rows]].reshape(-1, x.shape[-1])

        return self._gathered(chosen, n)


class Patches(Step):
    """A layer with weights: the pixels of each window side by side, and a constant for the bias.

    `rows` and `columns` list the pixels that each window reads along that axis, with -1 for padding.
    """

    def __init__(self, rows: Array, columns: Array, width: int, weight_variance: float, bias_variance: float) -> None:
        self.window = rows.shape[1], columns.shape[1]
        self.scale = (weight_variance / (rows.shape[1] * columns.shape[1])) ** 0.5
        self.bias = bias_variance**0.5
        rows, columns = rows[:, None, :, None], columns[None, :, None, :]
        self.places = np.where((rows < 0) | (columns < 0), 0, 1 + rows * width + columns)

    def fit(self, sample: Sample) -> Mirror | None:
        return sample.mirror and sample.mirror.of_patches(*self.window, constants=int(self.bias > 0))

    def __call__(self, x: Array) -> Array:
        n, height, width, channels = x.shape
        padded = np.zeros((n, 1 + height * width, channels), x.dtype)
        np.multiply(x.reshape(n, -1, channels), self.scale, out=padded[:, 1:])
        patches = padded.take(self.places, axis=1).reshape(n, *self.places.shape[:2], -1)
        if self.bias:
            return np.concatenate([patches, np.full((*patches.shape[:3], 1), self.bias, x.dtype)], axis=-1)
        return patches


class Pool(Step):
    """Weighted sums of pixels, by one matrix for the rows and one for the columns."""

    def __init__(self, rows: Array, columns: Array) -> None:
        self.rows, self.columns = rows, columns

    def __call__(self, x: Array) -> Array:
        n, height, width, channels = x.shape
        x = self.rows.astype(x.dtype) @ x.reshape(n, height, -1)
        return self.columns.astype(x.dtype) @ x.reshape(n, -1, width, channels)


class Normalise(Step):
    """Layer normalisation: each pixel gets the length 1, unless it is blank."""

    def __call__(self, x: Array) -> Array:
        lengths = np.linalg.norm(x, axis=-1, keepdims=True)
        return x / np.where(lengths > 0, lengths, 1)


class Sum(Step):
    """Independent branches, as in a residual block. Their covariances add, so their features are joined."""

    def __init__(self, branches: Sequence[Sequence[Step]]) -> None:
        self.branches = branches

    def parts(self) -> Iterator[Step]:
        yield self
        for branch in self.branches:
            for step in branch:
                yield from step.parts()

    def fit(self, sample: Sample) -> Mirror | None:
        sample.settle()
        mirrors = [sample.fit(branch).mirror for branch in self.branches]
        return sample.mirror and Mirror.joined(list(filter(None, mirrors)))

    def __call__(self, x: Array) -> Array:
        return np.concatenate([apply_steps(branch, x) for branch in self.branches], axis=-1)


def times(x: Array, matrix: Array) -> Array:
    """Multiply each pixel by a matrix, in one product."""
    return (x.reshape(-1, x.shape[-1]) @ matrix).reshape(*x.shape[:-1], -1)


def mean_squares(x: Array) -> Array:
    """Return the variance that each pixel's features stand for."""
    return np.asarray(np.einsum("...c,...c->...", x, x))


def with_variances(x: Array, variances: Array) -> Array:
    """Rescale each pixel to a given variance, in place.

    An approximation loses a little variance. That matters little by itself, but later activations would multiply the
    losses of all the layers.
    """
    own = mean_squares(x)
    x *= np.sqrt(variances / np.where(own > 0, own, 1))[..., None]
    return x


class Projection(Step):
    """The leading principal components of the pixels, which may be rescaled to keep the pixels' variances."""

    learned = ("matrix",)
    narrows = True
    matrix: Array

    def __init__(self, channels: int, *, keeps_variance: bool) -> None:
        self.channels, self.keeps_variance = channels, keeps_variance

    def fit(self, sample: Sample) -> Mirror | None:
        pixels = sample.pixels(pixels_for(self.channels))
        spectrum = principal_axes(pixels, sample.mirror, self.channels)
        self.matrix = spectrum.vectors
        return sample.mirror and Mirror.of_parities(spectrum.parities)

    def __call__(self, x: Array) -> Array:
        components = times(x, self.matrix)
        return with_variances(components, mean_squares(x)) if self.keeps_variance else components


class Whiten(Step):
    """Divides each principal component by its variance to the given power. The result has a mean squared length of 1.

    `floor` times the mean variance is first added to each variance, so that noise is not magnified without bound.
    """

    learned = ("matrix",)
    matrix: Array

    def __init__(self, power: float, floor: float) -> None:
        self.power, self.floor = power, floor

    def fit(self, sample: Sample) -> Mirror | None:
        pixels = sample.pixels(2 * _FEWEST_PIXELS)
        spectrum = principal_axes(pixels, sample.mirror, pixels.shape[1])
        variances = spectrum.values / spectrum.values.mean() if spectrum.values.any() else spectrum.values
        scales = (variances + self.floor) ** -self.power
        self.matrix = spectrum.vectors * (scales / (np.sqrt(spectrum.values @ scales**2) or 1))
        return sample.mirror and Mirror.of_parities(spectrum.parities)

    def __call__(self, x: Array) -> Array:
        return times(x, self.matrix)
