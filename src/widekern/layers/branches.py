"""The layers that give their input to several branches, and combine the results."""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from widekern._checks import check_choice
from widekern._errors import InputError
from widekern._types import Array
from widekern.layers.activations import as_layers
from widekern.layers.base import Layer, LayerLike, LayerState, Weights, build_all, finite_all, follow_all, limit_all
from widekern.layers.covariance import Channels, Covariance
from widekern.layers.graph import Graph


class Branching(Layer):
    """The sum, the product or the concatenation of some lists of layers that have one input."""

    needs_all_pairs = False

    @abstractmethod
    def _named_branches(self) -> dict[str, list[Layer]]:
        """Return each branch under the name that an error should give it."""

    @property
    def _combination(self) -> str:
        return "sum"

    def _check_pixels(self, grids: Sequence[tuple[int, ...]]) -> None:
        if len(set(grids)) > 1:
            raise InputError(f"its branches give {' and '.join(map(str, grids))} pixels, but they must give the same")

    def _shares(self, channels: Sequence[Channels]) -> tuple[list[float], Channels]:
        """Return the factor of each branch's kernels, and the channels of the result."""
        stated = [own for own in channels if own.stated]
        if self._combination != "concat":
            _check_widths([own.number for own in stated])
            return [1.0] * len(channels), (stated or channels)[0]
        if 0 < len(stated) < len(channels):
            raise InputError("each branch counts by its width, so give a width to all of them or to none")
        total = sum(own.number for own in channels)
        return [own.number / total for own in channels], Channels(total, bool(stated))

    def parts(self) -> Sequence[Layer]:
        return [
            self,
            *(part for branch in self._named_branches().values() for layer in branch for part in layer.parts()),
        ]

    def limit(self, covariance: Covariance) -> Covariance:
        results = [limit_all(branch, covariance, name) for name, branch in self._named_branches().items()]
        self._check_pixels([result.grid for result in results])
        shares, channels = self._shares([result.channels for result in results])
        nngp, ntk = shares[0] * results[0].nngp, shares[0] * results[0].ntk
        for share, result in zip(shares[1:], results[1:], strict=True):
            if self._combination == "product":
                nngp, ntk = nngp * result.nngp, ntk * result.nngp + nngp * result.ntk
            else:
                nngp, ntk = nngp + share * result.nngp, ntk + share * result.ntk
        return replace(results[0], nngp=nngp, ntk=ntk, channels=channels)

    def finite(self, x: Array, weights: Weights) -> Array:
        first, *others = results = [
            finite_all(branch, x, weights, name) for name, branch in self._named_branches().items()
        ]
        self._check_pixels([tuple(result.shape[1:-1]) for result in results])
        if self._combination == "concat":
            return np.concatenate(results, axis=-1)
        _check_widths([result.shape[-1] for result in results])
        return math.prod(others, start=first) if self._combination == "product" else sum(others, start=first)

    def _build(self, graph: Graph) -> None:
        start, ends, grids = graph.place, [], []
        graph.open_blocks.append(start.node)
        for name, branch in self._named_branches().items():
            graph.place = start
            build_all(branch, graph, name)
            ends.append(graph.place)
            grids.append(graph.grid)
        graph.open_blocks.pop()
        self._check_pixels(grids)
        shares, channels = self._shares([end.channels for end in ends])

        graph.place = ends[0]
        if graph.node == start.node or shares[0] != 1:  # The others go into this node, so it must be a new one.
            graph.average(None, shares[0])
        result = graph.node
        for share, end in zip(shares[1:], ends[1:], strict=True):
            graph.place = end
            if self._combination == "product":
                graph.multiply_into(result)
            else:
                graph.add_into(result, share)
        graph.channels = channels


def _check_widths(widths: Sequence[int]) -> None:
    if len(set(widths)) > 1:
        raise InputError(f"its branches give {' and '.join(map(str, widths))} channels, but they must give the same")


@dataclass(frozen=True)
class Residual(Branching):
    """The sum of two branches, layers(x) + shortcut(x).

    Parameters
    ----------
    layers : list of Layer
        The main branch. It ends in `Dense` or `Conv`.
    shortcut : list of Layer, default=()
        The other branch, by default the identity. A block that changes the number of pixels or the width needs one.
    """

    layers: Sequence[LayerLike]
    shortcut: Sequence[LayerLike] = ()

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

    def _named_branches(self) -> dict[str, list[Layer]]:
        return dict(zip(("layers", "shortcut"), self.branches(), strict=True))

    def _check_pixels(self, grids: Sequence[tuple[int, ...]]) -> None:
        if grids[0] != grids[1]:
            raise InputError(
                f"its layers give {grids[0]} pixels and its shortcut {grids[1]}; "
                "give it a shortcut that changes size in the same way"
            )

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


@dataclass(frozen=True)
class Parallel(Branching):
    """Several branches that have one input, and whose outputs are added, multiplied or concatenated.

    Parameters
    ----------
    branches : list of list of Layer
        The branches. An empty one is the identity. They must all give the same number of pixels.
    combine : {"sum", "product", "concat"}, default="sum"
        In a sum, all branches but one must end in a layer with weights. In a product, which multiplies unit by unit,
        all but one must hold such a layer. A concatenation joins the channels, so its kernel is the mean of the
        branches' kernels, weighted by their widths. A layer with weights must follow a product or a concatenation
        before the next activation.

    Examples
    --------
    >>> from widekern import kernels
    >>> from widekern.layers import Dense, Parallel
    >>> squares = Parallel([[Dense()], [Dense()]], combine="product")
    >>> kernels.Network([squares, Dense()])([[1.0], [2.0]])
    array([[ 1.,  4.],
           [ 4., 16.]])
    """

    branches: Sequence[Sequence[LayerLike]]
    combine: str = "sum"

    def __post_init__(self) -> None:
        check_choice("combine", self.combine, ("sum", "product", "concat"))
        if not isinstance(self.branches, list | tuple) or not self.branches:
            raise InputError(f"branches must be a list that holds at least one list of layers; got {self.branches!r}")
        self._named_branches()

    def _named_branches(self) -> dict[str, list[Layer]]:
        names = (f"branches[{index}]" for index in range(len(self.branches)))
        return {name: as_layers(branch, name) for name, branch in zip(names, self.branches, strict=True)}

    @property
    def _combination(self) -> str:
        return self.combine

    def follow(self, state: LayerState) -> LayerState:
        start = state._replace(fresh=False)
        ends = [follow_all(branch, start, name) for name, branch in self._named_branches().items()]
        if len({end.spatial for end in ends}) > 1:
            raise InputError("only some of its branches have pixels")
        if len({end.wide for end in ends}) > 1:
            raise InputError("it combines an infinitely wide branch with the raw input; put Dense or Conv before it")
        result = ends[0]._replace(fresh=state.fresh or all(end.fresh for end in ends))
        if len(ends) == 1:
            return result
        if self.combine == "concat":
            return result._replace(gaussian=False, joined=True)
        self._check_independent(ends)
        is_gaussian = self.combine == "sum" and all(end.gaussian for end in ends)
        return result._replace(gaussian=is_gaussian, joined=any(end.joined and not end.gaussian for end in ends))

    def _check_independent(self, ends: Sequence[LayerState]) -> None:
        """Refuse a sum or a product whose kernel does not follow from the kernels of its branches."""
        if self.combine == "sum":
            if sum(not (end.fresh and end.gaussian) for end in ends) > 1:
                raise InputError("all its branches but one must end in Dense or Conv, or they are correlated")
        elif sum(not end.fresh for end in ends) > 1:
            raise InputError("all its branches but one must hold Dense or Conv, or they depend on each other")
        elif sum(end.joined and not end.gaussian for end in ends) > 1:
            raise InputError("two of its branches are flattened or concatenated; end one of them in Dense")
