"""A checked sequence of layers, and what follows from it for inputs of a given shape."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

from widekern._errors import InputError
from widekern.compute import duals, lane_duals
from widekern.layers.activation import Activation
from widekern.layers.activations import as_layers
from widekern.layers.aggregate import Aggregate
from widekern.layers.base import Layer, LayerLike, LayerState, build_all, follow_all, position
from widekern.layers.covariance import Channels
from widekern.layers.dropout import Dropout
from widekern.layers.graph import Graph
from widekern.layers.pooling import Flatten, Pooling, check_can_pool
from widekern.layers.program import program_size
from widekern.layers.weights import Dense

MAX_LAYERS = 5000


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
    """A network's layers, with bare functions made into activations. `standard` chooses that parameterisation."""

    def __init__(self, layers: Sequence[LayerLike], *, standard: bool = False) -> None:
        self.layers = as_layers(layers)
        self.standard = standard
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
            if state.spatial and not self.needs_graphs:  # A graph network may give an output for each node.
                raise InputError("the read-out is missing; end with Flatten or GlobalAvgPool, and then Dense")
            if not state.gaussian:
                raise InputError("the read-out is missing; end with Dense")

    def check_differentiable(self) -> None:
        """Refuse a network that has no tangent kernel."""
        for index, layer in enumerate(self.layers):
            with position(index, layer):
                if any(isinstance(part, Activation) and part.family.kind == duals.STEP for part in layer.parts()):
                    raise InputError("the step has no derivative, so the network has no NTK")
                is_hidden = index < len(self.layers) - 1
                if self.standard and is_hidden and any(getattr(part, "width", 1) is None for part in layer.parts()):
                    raise InputError(
                        "the NTK of the standard parameterisation depends on the widths, so each hidden layer with "
                        "weights needs one, as in Dense(width=512)"
                    )

    @property
    def is_compiled(self) -> bool:
        """Whether the compiled engines know every layer. Otherwise the layers' NumPy limits are used."""
        return all(part._is_compiled() for part in self.parts)

    @property
    def needs_graphs(self) -> bool:
        """Whether the inputs must have edges."""
        return any(isinstance(part, Aggregate) for part in self.parts)

    @property
    def needs_all_pairs(self) -> bool:
        """Whether covariances between different pixels matter to the result."""
        return any(part.needs_all_pairs for part in self.parts)

    @property
    def has_dropout(self) -> bool:
        """Whether two equal inputs have a larger covariance than two that are only very near each other."""
        return any(isinstance(part, Dropout) for part in self.parts)

    def chain_start(self) -> int | None:
        """Return the position from which the dense engine can take over, or None if it cannot.

        It covers dense layers that alternate with activations whose duals are plain shapes, after an optional Flatten.
        """
        start = int(isinstance(self.layers[0], Flatten))
        covered = all(isinstance(layer, Dense) for layer in self.layers[start::2]) and all(
            isinstance(layer, Activation) and duals.IDENTITY < layer.family.kind < lane_duals.LEAKY
            for layer in self.layers[start + 1 :: 2]
        )
        return start if covered and self.is_compiled and not self.standard else None

    def image_shape(self, shape: tuple[int, ...]) -> tuple[tuple[int, ...], int]:
        """Return the (height, width, channels) of an example of this shape, and its number of spatial axes.

        For a volume, the depth comes first.
        """
        if not self.is_spatial or len(shape) == 1:
            return (1, 1, math.prod(shape)), 0
        if len(shape) > 4:
            raise InputError(f"an example has shape {shape}, but convolutions are over at most three spatial axes")
        if any(part._spatial_axes() == len(shape) for part in self.parts):
            return (*shape, 1), len(shape)
        return ((1, *shape) if len(shape) == 2 else shape), len(shape) - 1

    def graph(self, shape: tuple[int, ...]) -> Graph:
        """Return the network as sums over pixels, for examples of this shape. It must be compiled."""
        (*rows, width, channels), axes = self.image_shape(shape)
        graph = Graph([(math.prod(rows), width)], axes, math.prod(rows[:-1]), Channels.of(channels), self.standard)
        if any(isinstance(part, Pooling) for part in self.parts):
            check_can_pool(graph.shape)
        build_all(self.layers, graph)
        return graph

    def cost(self, shape: tuple[int, ...]) -> int:
        """Count the pairs of pixels that one entry of the kernel takes, over all layers."""
        if self.is_compiled:
            graph = self.graph(shape)
            return program_size(graph.shapes, graph.operations).cost
        (*grid, _), _ = self.image_shape(shape)
        return len(self.parts) * math.prod(grid) ** (2 if self.needs_all_pairs else 1)
