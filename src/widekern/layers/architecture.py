"""A checked sequence of layers, and what follows from it for inputs of a given shape."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

from widekern._errors import InputError
from widekern.compute import duals, lane_duals
from widekern.layers.activation import Activation
from widekern.layers.activations import as_layers
from widekern.layers.base import Layer, LayerLike, LayerState, build_all, follow_all, position
from widekern.layers.graph import Graph
from widekern.layers.pooling import Flatten, Pooling
from widekern.layers.program import compile_program
from widekern.layers.weights import Conv, Dense

MAX_LAYERS = 5000
MAX_SIDE = 1024
"""Pixels along an axis of a network that pools; the tables grow with its square."""


def hyperparameter_paths(value: object, path: str) -> Iterator[str]:
    """Yield the nested name of each hyperparameter inside a layer or a list of layers, which itself has this path."""
    if isinstance(value, Layer):
        for name in value.hyperparameters:
            yield f"{path}__{name}"
        for name, member in vars(value).items():
            if not name.startswith("_"):
                yield from hyperparameter_paths(member, f"{path}__{name}")
    elif isinstance(value, list | tuple):
        for index, item in enumerate(value):
            yield from hyperparameter_paths(item, f"{path}__{index}")


class Architecture:
    """A network's layers, with bare functions made into activations."""

    def __init__(self, layers: Sequence[LayerLike]) -> None:
        self.layers = as_layers(layers)
        self.parts = [part for layer in self.layers for part in layer.parts()]
        """All layers, including those inside others."""
        flattens_late = any(isinstance(part, Flatten) for part in self.parts[1:])
        self.is_spatial = flattens_late or any(part.needs_pixels for part in self.parts)
        """Whether the inputs keep their pixels, rather than being flattened at the start."""

    def check(self) -> None:
        """Refuse a network that has no Gaussian limit."""
        if not 1 <= len(self.parts) <= MAX_LAYERS:
            raise InputError(f"a network needs from 1 to {MAX_LAYERS:,} layers")
        state = follow_all(self.layers, LayerState(spatial=self.is_spatial))
        with position(len(self.layers) - 1, self.layers[-1]):
            if state.spatial:
                raise InputError("the read-out is missing; end with Flatten or GlobalAvgPool, and then Dense")
            if not state.gaussian:
                raise InputError("the read-out is missing; end with Dense")

    def check_differentiable(self) -> None:
        """Refuse a network that has no tangent kernel."""
        for index, layer in enumerate(self.layers):
            with position(index, layer):
                if any(isinstance(part, Activation) and part.family.kind == duals.STEP for part in layer.parts()):
                    raise InputError("the step has no derivative, so the network has no NTK")

    @property
    def is_compiled(self) -> bool:
        """Whether the compiled engines know every layer. Otherwise the layers' NumPy limits are used."""
        return all(part._is_compiled() for part in self.parts)

    @property
    def needs_all_pairs(self) -> bool:
        """Whether covariances between different pixels matter to the result."""
        return any(part.needs_all_pairs for part in self.parts)

    def chain_start(self) -> int | None:
        """Return the position from which the dense engine can take over, or None if it cannot.

        It covers dense layers that alternate with activations whose duals are plain shapes, after an optional Flatten.
        """
        start = int(isinstance(self.layers[0], Flatten))
        covered = all(isinstance(layer, Dense) for layer in self.layers[start::2]) and all(
            isinstance(layer, Activation) and duals.IDENTITY < layer.family.kind < lane_duals.LEAKY
            for layer in self.layers[start + 1 :: 2]
        )
        return start if covered and self.is_compiled else None

    def scaling_positions(self) -> list[int]:
        """List the positions of the layers whose weight variance only multiplies the kernel.

        They are the layers with weights in the longest tail of the network that has no bias and no natural scale.
        """
        positions = []
        for index, layer in reversed(list(enumerate(self.layers))):
            if not (all(part._is_compiled() for part in layer.parts()) and layer._is_homogeneous()):
                break
            if isinstance(layer, Dense | Conv):
                positions.append(index)
        return positions

    def image_shape(self, shape: tuple[int, ...]) -> tuple[tuple[int, int, int], int]:
        """Return the (height, width, channels) of an example of this shape, and its number of spatial axes."""
        if not self.is_spatial or len(shape) == 1:
            return (1, 1, math.prod(shape)), 0
        if len(shape) == 2:
            is_planar = any(part._spatial_axes() == 2 for part in self.parts)
            return ((shape[0], shape[1], 1), 2) if is_planar else ((1, shape[0], shape[1]), 1)
        if len(shape) > 3:
            raise InputError(f"an example has shape {shape}, but convolutions are over one or two spatial axes")
        return (shape[0], shape[1], shape[2]), 2

    def graph(self, shape: tuple[int, ...]) -> Graph:
        """Return the network as sums over pixels, for examples of this shape. It must be compiled."""
        (height, width, _), axes = self.image_shape(shape)
        if max(height, width) > MAX_SIDE and any(isinstance(part, Pooling) for part in self.parts):
            raise InputError(f"a network that pools takes at most {MAX_SIDE:,} pixels along an axis")
        graph = Graph([(height, width)], axes)
        build_all(self.layers, graph)
        return graph

    def cost(self, shape: tuple[int, ...]) -> int:
        """Count the pairs of pixels that one entry of the kernel takes, over all layers."""
        if self.is_compiled:
            graph = self.graph(shape)
            return compile_program(graph.shapes, graph.operations).cost
        (height, width, _), _ = self.image_shape(shape)
        return len(self.parts) * (height * width) ** (2 if self.needs_all_pairs else 1)
