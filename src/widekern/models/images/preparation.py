"""Checking images, and bringing them to one size and one scale."""

from __future__ import annotations

import math
import warnings
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np

from widekern._checks import finite_array
from widekern._errors import FitWarning, InputError
from widekern._types import Array
from widekern.gram import threads, tiles
from widekern.models.sketch.steps import Pool

Images: TypeAlias = Array | list[Array]
"""Images of shape (height, width, channels): one array, or a list if their sizes differ."""

MAX_CHANNELS = 32
_SHORTEST_SIDE = 16  # smaller images are enlarged, so that a patch is a part of one
_NUMBERS_AT_A_TIME = 2**20
_FARTHEST_PIXEL = 1e4  # in spreads from the background, which float16 can hold
_SHAPES = "images must have the shape (n, height, width) or (n, height, width, channels)"


def _as_stack(X: Any) -> Array:
    stack = np.asarray(X)
    if stack.dtype.kind not in "biuf" or stack.size == 0 or not np.isfinite([stack.min(), stack.max()]).all():
        stack = finite_array("X", stack)
    if stack.ndim not in (3, 4):
        remedy = "; reshape flat rows, or put a single image in a list" if stack.ndim == 2 else ""
        raise InputError(f"{_SHAPES}, but X has the shape {stack.shape}{remedy}")
    if stack.ndim == 4 and stack.shape[1] in (1, 3) and stack.shape[3] > 4:
        raise InputError(
            f"{_SHAPES}, but X has the shape {stack.shape}; move the channels with X.transpose(0, 2, 3, 1)"
        )
    if stack.ndim == 4 and stack.shape[3] > MAX_CHANNELS:
        raise InputError(f"images may have at most {MAX_CHANNELS} channels, but X has the shape {stack.shape}")
    return stack[..., None] if stack.ndim == 3 else stack


def as_images(X: Any) -> Images:
    """Check images, and give each a channel axis. They keep their type, and an array is not copied."""
    if not isinstance(X, list | tuple) or len({np.shape(image) for image in X}) < 2:
        return _as_stack(X)
    images = [_as_stack([image])[0] for image in X]
    if len({image.shape[2] for image in images}) > 1:
        raise InputError("the images must all have the same number of channels; convert them all to grey or to colour")
    return images


def chosen(images: Images, rows: Sequence[int] | Array) -> list[Array]:
    """Return some of the images, without copying them."""
    return [images[row] for row in rows]


def typical_size(sizes: Any) -> tuple[float, float]:
    """Return the median height and the median width of a list of sizes."""
    height, width = np.median(sizes, axis=0)
    return float(height), float(width)


def shrunk_size(size: tuple[float, float], side: float) -> tuple[int, int]:
    """Keep a size's proportions, but limit its area to that of a square with this side."""
    factor = min(side / math.sqrt(size[0] * size[1]), 1)
    return max(round(size[0] * factor), 1), max(round(size[1] * factor), 1)


def working_size(size: tuple[float, float], side: float) -> tuple[int, int]:
    """Return `shrunk_size`, unless the images are so small or so thin that they have to be enlarged."""
    factor = max(_SHORTEST_SIDE / math.sqrt(size[0] * size[1]), 1)
    height, width = shrunk_size((size[0] * factor, size[1] * factor), side)
    return max(height, _SHORTEST_SIDE // 2), max(width, _SHORTEST_SIDE // 2)


@lru_cache(maxsize=256)
def _resampling(old: int, new: int) -> Array:
    """Return the matrix of linear interpolation. When it shrinks, it averages over all the pixels that it merges."""
    centres = (np.arange(new)[:, None] + 0.5) * old / new - 0.5
    weights = np.maximum(1 - np.abs(np.arange(old) - centres) / max(old / new, 1), 0)
    return np.asarray(weights / weights.sum(axis=1, keepdims=True))


def resampled(stack: Array, size: tuple[int, int]) -> Array:
    """Bring floating-point images, indexed [image, row, column, channel], to another height and width."""
    if stack.shape[1:3] == size:
        return stack
    return Pool(_resampling(stack.shape[1], size[0]), _resampling(stack.shape[2], size[1]))(stack)


class PixelScale(NamedTuple):
    """Each channel's median, which makes a plain background blank, and the pixels' spread about it."""

    background: Array
    spread: float

    @classmethod
    def of(cls, images: Sequence[Array]) -> Self:
        """Measure the scale of a few images."""
        pixels = _some_pixels(images)
        background = np.median(pixels, axis=0)
        largest = np.abs(pixels - background).max() or 1.0  # squares of extreme units would leave the range
        return cls(background, float(largest * np.sqrt(np.mean(((pixels - background) / largest) ** 2))) or 1.0)

    def warn_if_unlike(self, images: Sequence[Array]) -> None:
        """Warn if images seem to be in other units, as when bytes and fractions are mixed up."""
        size = math.hypot(self.spread, *self.background / len(self.background) ** 0.5)
        ratio = np.sqrt(np.mean((_some_pixels(images) / size) ** 2))
        if ratio > 50 or 0 < ratio < 1 / 50:
            warnings.warn(
                f"the pixels of these images are {ratio:.2g} times the size of those that the model was fitted on. "
                "Give them in the same units: both from 0 to 255, or both from 0 to 1.",
                FitWarning,
                stacklevel=4,
            )

    def prepared(self, images: Images, size: tuple[int, int]) -> Array:
        """Return the images in this scale and of this size, in float16 to save memory."""
        out = np.empty((len(images), *size, len(self.background)), np.float16)
        is_stack = isinstance(images, np.ndarray)

        def prepare(rows: slice) -> None:
            stack = np.clip(
                (np.asarray(images[rows]) - self.background) / self.spread, -_FARTHEST_PIXEL, _FARTHEST_PIXEL
            )
            out[rows] = resampled(stack.astype(np.float32), size)

        if is_stack:
            threads.run(prepare, tiles.split_rows(len(images), images[0].size, _NUMBERS_AT_A_TIME))
        else:
            threads.in_turn(prepare, tiles.split(len(images), 1))
        return out


def _some_pixels(images: Sequence[Array]) -> Array:
    """Return a regular grid of pixels from each image, as rows."""
    grids = (image[:: -(-image.shape[0] // 32), :: -(-image.shape[1] // 32)] for image in images)
    return np.concatenate([grid.reshape(-1, grid.shape[2]) for grid in grids], dtype=np.float64)
