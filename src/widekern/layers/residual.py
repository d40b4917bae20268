"""Residual blocks."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from widekern._errors import InputError
from widekern._types import Array
from widekern.layers.activations import as_layers
from widekern.layers.base import Layer, LayerLike, LayerState, Weights, build_all, finite_all, follow_all, limit_all
from widekern.layers.covariance import Covariance
from widekern.layers.graph import Graph


def _check_shapes(branch: tuple[int, ...], shortcut: tuple[int, ...]) -> None:
    if branch != shortcut:
        raise InputError(
            f"its layers give {branch} pixels and its shortcut {shortcut}; "
            "give it a shortcut that changes size in the same way"
        )


@dataclass(frozen=True)
class Residual(Layer):
    """The sum of two branches, layers(x) + shortcut(x).

    Parameters
    ----------
    layers : list of Layer
        The main branch. It ends in `Dense` or `Conv`.
    shortcut : list of Layer, default=()
        The other branch, by default the identity. A block that changes the number of pixels needs one.
    """

    layers: Sequence[LayerLike]
    shortcut: Sequence[LayerLike] = ()
    needs_all_pairs = False

    def __post_init__(self) -> None:
        self.branches()

    def branches(self) -> tuple[list[Layer], list[Layer]]:
        """Return both branches, with any bare function made into an activation.

        Returns
        -------
        layers, shortcut : list of Layer
            The main branch and the shortcut.
        """
        return as_layers(self.layers), as_layers(self.shortcut or (), "shortcut")

    def parts(self) -> Sequence[Layer]:
        return [self, *(part for branch in self.branches() for layer in branch for part in layer.parts())]

    def follow(self, state: LayerState) -> LayerState:
        layers, shortcut = self.branches()
        branch = follow_all(layers, state._replace(fresh=False))
        skipped = follow_all(shortcut, state, "shortcut")
        if not (branch.fresh and branch.gaussian):
            raise InputError("its layers must end in Dense or Conv, or they are correlated with the shortcut")
        if not skipped.wide:
            raise InputError("it adds an infinitely wide branch to the raw input; put Dense or Conv before it")
        if branch.spatial != skipped.spatial:
            raise InputError("only one of its two branches has pixels")
        return skipped

    def limit(self, covariance: Covariance) -> Covariance:
        layers, shortcut = self.branches()
        branch = limit_all(layers, covariance)
        skipped = limit_all(shortcut, covariance, "shortcut")
        _check_shapes(branch.shape, skipped.shape)
        return branch.replace(branch.nngp + skipped.nngp, branch.ntk + skipped.ntk)

    def finite(self, x: Array, weights: Weights) -> Array:
        layers, shortcut = self.branches()
        branch = finite_all(layers, x, weights)
        skipped = finite_all(shortcut, x, weights, "shortcut")
        _check_shapes(branch.shape[1:3], skipped.shape[1:3])
        return branch + skipped

    def _build(self, graph: Graph) -> None:
        layers, shortcut = self.branches()
        start, axes = graph.node, graph.axes
        graph.open_blocks.append(start)
        build_all(layers, graph)
        result = graph.node
        graph.node, graph.axes = start, axes
        build_all(shortcut, graph, "shortcut")
        graph.open_blocks.pop()
        _check_shapes(graph.shapes[result], graph.shape)
        graph.add_into(result)

    def _is_homogeneous(self) -> bool:
        return all(layer._is_homogeneous() for branch in self.branches() for layer in branch)
