"""The layers that merge pixels."""

from __future__ import annotations

import math
from abc import abstractmethod
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from widekern._checks import check_positive
from widekern._errors import InputError
from widekern._types import Array
from widekern.layers.base import Layer, LayerState, Weights
from widekern.layers.covariance import Covariance
from widekern.layers.graph import Graph
from widekern.layers.windows import (
    Size,
    as_images,
    axes_of,
    check_axes,
    check_size,
    check_window,
    folded_matrices,
    for_each_axis,
    tap_counts,
    whole_image,
    windows,
)

_GAUSSIAN_REACH = 3.0  # standard deviations
_MAX_SIDE = 1024


def check_can_pool(shape: tuple[int, int]) -> None:
    """Refuse too many rows or columns for a network that pools, whose tables grow with their square."""
    if max(shape) > _MAX_SIDE:
        raise InputError(
            f"a network that pools takes at most {_MAX_SIDE:,} pixels along an axis, "
            "and in a volume as many for the depth times the height"
        )


class Pooling(Layer):
    """A fixed weighted sum of pixels, in each channel, that acts on each axis separately."""

    needs_pixels = True
    _leaves_pixels: ClassVar[bool] = True

    @abstractmethod
    def matrices(self, shape: tuple[int, ...], axes: int) -> tuple[Array, ...]:
        """Return the weights of the pooling, which turns each channel x into ``rows @ x @ columns.T``.

        Parameters
        ----------
        shape : tuple of int
            The height and width of the input, after the depth of a volume. A signal has height 1.
        axes : int
            1 for signals, 2 for images and 3 for volumes.

        Returns
        -------
        tuple of ndarray
            For each axis, a matrix with a row for each output pixel and a column for each input pixel.
        """

    def follow(self, state: LayerState) -> LayerState:
        check_axes(state.spatial)
        return state._replace(spatial=self._leaves_pixels)

    def limit(self, covariance: Covariance) -> Covariance:
        rows, columns, depth = folded_matrices(self.matrices(covariance.grid, covariance.axes))
        return replace(covariance.mixed(rows, columns), depth=depth, axes=covariance.axes if self._leaves_pixels else 0)

    def finite(self, x: Array, weights: Weights) -> Array:
        matrices = self.matrices(x.shape[1:-1], weights.axes)
        rows, columns, _ = folded_matrices(matrices)
        pooled = np.einsum("ai,nijc,bj->nabc", rows, as_images(x), columns, optimize=True)
        return pooled.reshape(len(x), *map(len, matrices), -1) if self._leaves_pixels else pooled

    def _build(self, graph: Graph) -> None:
        check_can_pool(graph.shape)
        rows, columns, graph.depth = folded_matrices(self.matrices(graph.grid, graph.axes))
        graph.pool(rows, columns)
        if not self._leaves_pixels:
            graph.axes = 0


@dataclass(frozen=True)
class AvgPool(Pooling):
    """The mean over each window.

    Parameters
    ----------
    size : int or tuple of int, default=2
        The side of the window, or one for each spatial axis.
    stride : int or tuple of int, optional
        The step between windows. By default it is `size`.
    padding : {"valid", "same", "circular"}, default="valid"
        "valid" drops a remainder. "same" pads with zeros, which count in the mean.
    """

    size: Size = 2
    stride: Size | None = None
    padding: str = "valid"

    def __post_init__(self) -> None:
        check_window(self.size, self._stride, self.padding)

    @property
    def _stride(self) -> Size:
        return self.size if self.stride is None else self.stride

    def matrices(self, shape: tuple[int, ...], axes: int) -> tuple[Array, ...]:
        tables = windows(shape, axes, self.size, self._stride, self.padding)
        return tuple(tap_counts(table, length) / table.shape[1] for table, length in zip(tables, shape, strict=True))

    def _spatial_axes(self) -> int | None:
        return axes_of(self.size)


@dataclass(frozen=True)
class MaxPool(AvgPool):
    """A layer that is always refused. It is here so that an architecture which uses it is told why.

    Parameters
    ----------
    size : int or tuple of int, default=2
        The side of the window.
    stride : int or tuple of int, optional
        The step between windows.
    padding : {"valid", "same", "circular"}, default="valid"
        How the edges are treated.
    """

    def follow(self, state: LayerState) -> LayerState:
        raise InputError("the maximum of Gaussians has no kernel in closed form, nor a Gaussian limit; use AvgPool")


@dataclass(frozen=True)
class GaussianPool(Pooling):
    """A mean with Gaussian weights over overlapping windows, which changes less under small shifts than `AvgPool`.

    An axis of n pixels becomes ceil(n / stride) pixels, on a grid that is centred on the input, so the layer commutes
    with mirroring. A window ends at three standard deviations or at the edge, and its weights sum to 1.

    Parameters
    ----------
    stride : int or tuple of int, default=2
        The step between the windows' centres, or one for each spatial axis.
    spread : float, default=0.55
        The standard deviation of the weights, in strides.
    """

    stride: Size = 2
    spread: float = 0.55

    def __post_init__(self) -> None:
        check_size("stride", self.stride)
        check_positive("spread", self.spread)

    def matrices(self, shape: tuple[int, ...], axes: int) -> tuple[Array, ...]:
        check_axes(axes, self.stride)
        return tuple(map(self._matrix, shape, for_each_axis(self.stride, axes)))

    def _matrix(self, length: int, stride: int) -> Array:
        count = -(-length // stride)
        centres = (length - 1) / 2 + stride * (np.arange(count) - (count - 1) / 2)
        squares = ((np.arange(length) - centres[:, None]) / (self.spread * stride)) ** 2
        nearest = squares.min(axis=1, keepdims=True)  # However narrow a window is, it keeps its nearest pixels.
        weights = np.exp((nearest - squares) / 2) * (squares <= np.maximum(_GAUSSIAN_REACH**2, nearest))
        return weights / weights.sum(axis=1, keepdims=True)

    def _spatial_axes(self) -> int | None:
        return axes_of(self.stride)


@dataclass(frozen=True)
class GlobalAvgPool(Pooling):
    """The mean over all pixels."""

    _leaves_pixels = False

    def matrices(self, shape: tuple[int, ...], axes: int) -> tuple[Array, ...]:
        check_axes(axes)
        return tuple(np.full((1, length), 1 / length) for length in shape)


@dataclass(frozen=True)
class GlobalSumPool(GlobalAvgPool):
    """The sum over all pixels. Unlike their mean, it tells a long sequence from a short one, or a large graph."""

    def matrices(self, shape: tuple[int, ...], axes: int) -> tuple[Array, ...]:
        return tuple(map(np.ones_like, super().matrices(shape, axes)))


@dataclass(frozen=True)
class Flatten(Layer):
    """All pixels' channels as one vector. Their variances differ, so a `Dense` layer must come next."""

    needs_all_pairs = False

    def follow(self, state: LayerState) -> LayerState:
        return state._replace(gaussian=False, spatial=False, joined=True) if state.spatial else state

    def limit(self, covariance: Covariance) -> Covariance:
        averaged = covariance.averaged(*whole_image(covariance.shape))
        return replace(averaged, axes=0, depth=1, channels=covariance.channels.times(math.prod(covariance.shape)))

    def finite(self, x: Array, weights: Weights) -> Array:
        return x.reshape(len(x), 1, 1, -1)

    def _build(self, graph: Graph) -> None:
        if graph.axes:
            graph.channels = graph.channels.times(math.prod(graph.shape))
            graph.average(whole_image(graph.shape))
            graph.axes, graph.depth = 0, 1
