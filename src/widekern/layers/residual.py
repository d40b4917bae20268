"""Residual blocks."""

from collections.abc import Sequence
from dataclasses import dataclass

from widekern._errors import InputError
from widekern._types import Array
from widekern.layers.activations import as_layers
from widekern.layers.base import Layer, LayerLike, LayerState, Parameters, build_all, finite_all, follow_all
from widekern.layers.graph import Graph


@dataclass(frozen=True)
class Residual(Layer):
    """layers(x) + shortcut(x). The shortcut is the identity unless given; a block that changes size needs one."""

    layers: Sequence[LayerLike]
    shortcut: Sequence[LayerLike] = ()

    def __post_init__(self) -> None:
        self._branches()

    def _branches(self) -> tuple[list[Layer], list[Layer]]:
        return as_layers(self.layers), as_layers(self.shortcut or (), "shortcut")

    def parts(self) -> Sequence[Layer]:
        return [self, *(part for branch in self._branches() for layer in branch for part in layer.parts())]

    def follow(self, units: LayerState) -> LayerState:
        layers, shortcut = self._branches()
        branch = follow_all(layers, units._replace(fresh=False))
        skipped = follow_all(shortcut, units, "shortcut")
        if not (branch.fresh and branch.gaussian):
            raise InputError("its layers must end in Dense or Conv, or they are correlated with the shortcut")
        if not skipped.wide:
            raise InputError("it adds an infinitely wide branch to the raw input; put Dense or Conv before it")
        if branch.spatial != skipped.spatial:
            raise InputError("only one of its two branches has pixels")
        return skipped

    def build(self, graph: Graph) -> None:
        layers, shortcut = self._branches()
        start, axes = graph.node, graph.axes
        graph.open_blocks.append(start)
        build_all(layers, graph)
        result, graph.node, graph.axes = graph.node, start, axes
        build_all(shortcut, graph, "shortcut")
        graph.open_blocks.pop()
        if graph.shape != graph.shapes[result]:
            raise InputError(
                f"its layers give {graph.shapes[result]} pixels and its shortcut {graph.shape}; "
                "give it a shortcut that changes size in the same way"
            )
        graph.add_into(result)

    def finite(self, x: Array, parameters: Parameters) -> Array:
        layers, shortcut = self._branches()
        return finite_all(layers, x, parameters) + finite_all(shortcut, x, parameters)
