"""The layers that merge pixels."""

from dataclasses import dataclass

import numpy as np

from widekern._errors import InputError
from widekern._types import Array
from widekern.layers.base import Layer, LayerState, Parameters
from widekern.layers.graph import Graph
from widekern.layers.windows import Size, check_axes, check_window, shifted_copies, whole_image, windows


@dataclass(frozen=True)
class AvgPool(Layer):
    """The mean over each window. `stride` defaults to `size`; with the default padding, a remainder is dropped."""

    size: Size = 2
    stride: Size | None = None
    padding: str = "valid"

    def __post_init__(self) -> None:
        check_window(self.size, self._stride, self.padding)

    @property
    def _stride(self) -> Size:
        return self.size if self.stride is None else self.stride

    def follow(self, units: LayerState) -> LayerState:
        check_axes(units.spatial)
        return units

    def build(self, graph: Graph) -> None:
        check_axes(graph.axes, self.size, self._stride)
        graph.average(windows(graph.shape, graph.axes, self.size, self._stride, self.padding), pooled=True)

    def finite(self, x: Array, parameters: Parameters) -> Array:
        rows, columns = windows(x.shape[1:3], parameters.axes, self.size, self._stride, self.padding)
        return np.asarray(sum(shifted_copies(x, rows, columns))) / (rows.shape[1] * columns.shape[1])


@dataclass(frozen=True)
class MaxPool(AvgPool):
    """Always refused. It is here so that an architecture which uses it is told why."""

    def follow(self, units: LayerState) -> LayerState:
        raise InputError("the maximum of Gaussians has no kernel in closed form, nor a Gaussian limit; use AvgPool")


@dataclass(frozen=True)
class GlobalAvgPool(Layer):
    """The mean over all pixels."""

    def follow(self, units: LayerState) -> LayerState:
        check_axes(units.spatial)
        return units._replace(spatial=False)

    def build(self, graph: Graph) -> None:
        check_axes(graph.axes)
        graph.average(whole_image(graph.shape), pooled=True)
        graph.axes = 0

    def finite(self, x: Array, parameters: Parameters) -> Array:
        return x.mean(axis=(1, 2), keepdims=True)


@dataclass(frozen=True)
class Flatten(Layer):
    """All pixels' channels as one vector. Their variances differ, so a Dense layer must come next."""

    def follow(self, units: LayerState) -> LayerState:
        return units._replace(gaussian=False, spatial=False) if units.spatial else units

    def build(self, graph: Graph) -> None:
        if graph.axes:
            graph.average(whole_image(graph.shape))
            graph.axes = 0

    def finite(self, x: Array, parameters: Parameters) -> Array:
        return x.reshape(len(x), 1, 1, -1)
