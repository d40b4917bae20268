"""The layers whose weights read a window of pixels."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import ClassVar

from widekern._types import Array
from widekern.layers.base import LayerState, Weights
from widekern.layers.covariance import Covariance
from widekern.layers.graph import Graph
from widekern.layers.weights import Affine
from widekern.layers.windows import Size, axes_of, check_axes, check_window, folded_windows, shifted_copies, windows


@dataclass(frozen=True)
class Windowed(Affine):
    """What the convolutions have in common. As it stands, all pixels share one filter."""

    size: Size = 3
    weight_variance: float = 1.0
    bias_variance: float = 0.0
    stride: Size = 1
    padding: str = "same"
    width: int | None = field(default=None, kw_only=True)
    needs_pixels = True
    _is_transposed: ClassVar[bool] = False
    _shares_bias: ClassVar[bool] = True

    def __post_init__(self) -> None:
        super().__post_init__()
        check_window(self.size, self.stride, self.padding)

    def windows(self, shape: tuple[int, ...], axes: int) -> tuple[Array, ...]:
        """Say which input pixels each output pixel reads.

        Parameters
        ----------
        shape : tuple of int
            The height and width of the input, after the depth of a volume. A signal has height 1.
        axes : int
            1 for signals, 2 for images and 3 for volumes.

        Returns
        -------
        tuple of ndarray of int
            For each axis, a table with a row for each output pixel and a column for each tap. Padding is -1.
        """
        return windows(shape, axes, self.size, self.stride, self.padding, transposed=self._is_transposed)

    def follow(self, state: LayerState) -> LayerState:
        check_axes(state.spatial)
        return super().follow(state)

    def limit(self, covariance: Covariance) -> Covariance:
        rows, columns, depth = folded_windows(self.windows(covariance.grid, covariance.axes), covariance.grid)
        averaged = replace(covariance.averaged(rows, columns), depth=depth)
        return self._after_weights(averaged, rows.shape[1] * columns.shape[1])

    def finite(self, x: Array, weights: Weights) -> Array:
        tables = self.windows(x.shape[1:-1], weights.axes)
        rows, columns, _ = folded_windows(tables, x.shape[1:-1])
        taps = rows.shape[1] * columns.shape[1]
        total = sum(self._weighted(part, weights, taps) for part in shifted_copies(x, rows, columns))
        bias = self._bias(weights) if self._shares_bias else self._bias(weights, len(rows), len(columns))
        return (total + bias).reshape(len(x), *map(len, tables), -1)

    def _build(self, graph: Graph) -> None:
        rows, columns, graph.depth = folded_windows(self.windows(graph.grid, graph.axes), graph.grid)
        self._add_weights(graph, (rows, columns), rows.shape[1] * columns.shape[1])

    def _spatial_axes(self) -> int | None:
        return axes_of(self.size)


@dataclass(frozen=True)
class Conv(Windowed):
    """A convolution over signals, images or volumes.

    Parameters
    ----------
    size : int or tuple of int, default=3
        The side of the window, or one for each spatial axis.
    weight_variance : float, default=1.0
        The variance of each weight, times the fan-in, which is the number of taps times the number of channels.
    bias_variance : float, default=0.0
        The variance of each bias. With 0, the layer has no bias.
    stride : int or tuple of int, default=1
        The step between windows, or one for each spatial axis.
    padding : {"same", "valid", "circular"}, default="same"
        "same" pads with zeros, and puts an odd pixel of padding at the end.
    width : int, optional
        The number of output channels in a finite network, as in `Dense`.
    """


@dataclass(frozen=True)
class ConvTranspose(Windowed):
    """A transposed convolution, which enlarges its input: it moves the pixels `stride` apart, and then convolves.

    Parameters
    ----------
    size : int or tuple of int, default=3
        The side of the window, or one for each spatial axis.
    weight_variance : float, default=1.0
        The variance of each weight, times the number of taps times the number of channels. Taps that fall between
        pixels count too, so a stride of s divides the variance by about s for each axis.
    bias_variance : float, default=0.0
        The variance of each bias. With 0, the layer has no bias.
    stride : int or tuple of int, default=1
        The factor by which each axis grows, or one for each spatial axis.
    padding : {"same", "valid", "circular"}, default="same"
        An axis of n pixels becomes n * stride pixels. "valid" keeps every pixel that a window touches, which are
        size - stride more, and "circular" wraps those around.
    width : int, optional
        The number of output channels in a finite network, as in `Dense`.
    """

    _is_transposed = True


@dataclass(frozen=True)
class LocalConv(Windowed):
    """A locally connected layer: a convolution in which each output pixel has its own weights and its own bias.

    Different pixels of its outputs are uncorrelated, so it differs from `Conv` only in a network that pools later.

    Parameters
    ----------
    size : int or tuple of int, default=3
        The side of the window, or one for each spatial axis.
    weight_variance : float, default=1.0
        The variance of each weight, times the fan-in, which is the number of taps times the number of channels.
    bias_variance : float, default=0.0
        The variance of each bias. With 0, the layer has no bias.
    stride : int or tuple of int, default=1
        The step between windows, or one for each spatial axis.
    padding : {"same", "valid", "circular"}, default="same"
        "same" pads with zeros, and puts an odd pixel of padding at the end.
    width : int, optional
        The number of output channels in a finite network, as in `Dense`.
    """

    _shares_bias = False

    def limit(self, covariance: Covariance) -> Covariance:
        shared = super().limit(covariance)
        equal = shared.equal_pixels
        return shared.replace(shared.nngp * equal, shared.ntk * equal)

    def _weighted(self, x: Array, weights: Weights, taps: int) -> Array:
        _, height, width, channels = x.shape
        std = (self.weight_variance / (taps * channels)) ** 0.5
        filters = weights.normal(height, width, channels, self.width or weights.width, std=std)
        return (x.transpose(1, 2, 0, 3) @ filters).transpose(2, 0, 1, 3)

    def _build(self, graph: Graph) -> None:
        super()._build(graph)
        graph.keep_equal_pixels()
