"""The layers that merge pixels."""

from __future__ import annotations

from abc import abstractmethod
from dataclasses import dataclass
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
    axes_of,
    check_axes,
    check_size,
    check_window,
    for_each_axis,
    tap_counts,
    whole_image,
    windows,
)

_GAUSSIAN_REACH = 3.0  # standard deviations


class Pooling(Layer):
    """A fixed weighted sum of pixels, in each channel, that acts on rows and on columns separately."""

    needs_pixels = True
    _leaves_pixels: ClassVar[bool] = True

    @abstractmethod
    def matrices(self, shape: tuple[int, ...], axes: int) -> tuple[Array, Array]:
        """Return the weights of the pooling, which turns each channel x into ``rows @ x @ columns.T``.

        Parameters
        ----------
        shape : tuple of int
            The height and width of the input. A signal has height 1.
        axes : int
            1 for signals and 2 for images.

        Returns
        -------
        rows, columns : ndarray
            For each axis, a matrix with a row for each output pixel and a column for each input pixel.
        """

    def follow(self, state: LayerState) -> LayerState:
        check_axes(state.spatial)
        return state._replace(spatial=self._leaves_pixels)

    def limit(self, covariance: Covariance) -> Covariance:
        pooled = covariance.mixed(*self.matrices(covariance.shape, covariance.axes))
        return pooled if self._leaves_pixels else pooled.replace(pooled.nngp, pooled.ntk, axes=0)

    def finite(self, x: Array, weights: Weights) -> Array:
        rows, columns = self.matrices(x.shape[1:3], weights.axes)
        return np.einsum("ai,nijc,bj->nabc", rows, x, columns, optimize=True)

    def _build(self, graph: Graph) -> None:
        graph.pool(*self.matrices(graph.shape, graph.axes))
        if not self._leaves_pixels:
            graph.axes = 0

    def _is_homogeneous(self) -> bool:
        return True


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

    def matrices(self, shape: tuple[int, ...], axes: int) -> tuple[Array, Array]:
        rows, columns = windows(shape, axes, self.size, self._stride, self.padding)
        return tap_counts(rows, shape[0]) / rows.shape[1], tap_counts(columns, shape[1]) / columns.shape[1]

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

    def matrices(self, shape: tuple[int, ...], axes: int) -> tuple[Array, Array]:
        check_axes(axes, self.stride)
        down, across = for_each_axis(self.stride, axes)
        return self._matrix(shape[0], down), self._matrix(shape[1], across)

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

    def matrices(self, shape: tuple[int, ...], axes: int) -> tuple[Array, Array]:
        check_axes(axes)
        return np.full((1, shape[0]), 1 / shape[0]), np.full((1, shape[1]), 1 / shape[1])


@dataclass(frozen=True)
class Flatten(Layer):
    """All pixels' channels as one vector. Their variances differ, so a `Dense` layer must come next."""

    needs_all_pairs = False

    def follow(self, state: LayerState) -> LayerState:
        return state._replace(gaussian=False, spatial=False) if state.spatial else state

    def limit(self, covariance: Covariance) -> Covariance:
        averaged = covariance.averaged(*whole_image(covariance.shape))
        return averaged.replace(averaged.nngp, averaged.ntk, axes=0)

    def finite(self, x: Array, weights: Weights) -> Array:
        return x.reshape(len(x), 1, 1, -1)

    def _build(self, graph: Graph) -> None:
        if graph.axes:
            graph.average(whole_image(graph.shape))
            graph.axes = 0

    def _is_homogeneous(self) -> bool:
        return True
