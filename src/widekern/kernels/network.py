"""The kernels of any architecture."""

import math
import threading
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import check_random_state

from widekern._checks import check_choice, check_integer
from widekern._errors import InputError
from widekern._progress import track
from widekern._types import Array, MemoryLimit
from widekern.compute import lane_duals
from widekern.compute.jets import Jet
from widekern.compute.vectors import lane_count
from widekern.gram import memory, threads, tiles
from widekern.gram.gpu import gpu_tiles
from widekern.gram.jobs import TileMaker
from widekern.gram.sources import footprint_of
from widekern.kernels.base import BuiltIn
from widekern.kernels.dense import DenseNetwork
from widekern.kernels.evaluation import planned
from widekern.kernels.gradients import Gradient, Wanted
from widekern.kernels.rows import as_rows, flat
from widekern.layers.activations import Activation, LayerNorm, Step, as_layers
from widekern.layers.base import Layer, LayerLike, LayerState, build_all, follow_all, position
from widekern.layers.finite import FiniteNetwork
from widekern.layers.graph import Graph
from widekern.layers.limit import Limit
from widekern.layers.pooling import AvgPool, Flatten, GlobalAvgPool
from widekern.layers.weights import Conv, Dense
from widekern.layers.windows import axes_of

MAX_LAYERS = 5000
MAX_SIDE = 1024
"""Pixels along an axis of a network that pools; the tables grow with its square."""

_PAIRS_PER_TILE = 2**34  # pixel pairs: enough that preparing a tile's rows is a small part of its cost
_LONGEST_EDGE, _SHORTEST_EDGE = 1536, 96
_REMEMBERED_LIMITS = 8
_limits: dict[tuple[Any, ...], Limit] = {}
_limits_lock = threading.Lock()


class _Chain(DenseNetwork):
    """Dense layers that alternate with plain activations: the case that the dense engine covers."""

    _averages_inputs = True

    def __init__(self, layers: list[Any], ntk: bool) -> None:
        self.layers, self._ntk = layers, ntk

    def _layers(self, values: dict[str, Jet]) -> list[Any]:
        return self.layers

    @staticmethod
    def covers(layers: list[Layer]) -> bool:
        return all(isinstance(layer, Dense) for layer in layers[::2]) and all(
            isinstance(layer, Activation) and not isinstance(layer, LayerNorm) and layer.kind < lane_duals.LEAKY
            for layer in layers[1::2]
        )


class Network(BuiltIn):
    """The infinite-width limit of a sequence of `widekern.layers`.

    Parameters
    ----------
    layers : a list of layers, or of functions to use as activations. It ends in a Dense read-out.
    kind : "nngp", the covariance of the random network; or "ntk", its neural tangent kernel. A Gaussian
        process with the NTK has the mean of the trained networks, but not their variance.

    Signals have the shape (n, length, channels) and images (n, height, width, channels). Where a size is a
    pair, as in the ready-made networks, (n, height, width) is an image with one channel. A network with no
    convolution or pooling flattens its input.
    """

    is_network_limit = True

    def __init__(self, layers: Sequence[LayerLike], kind: str = "nngp") -> None:
        self.layers = layers
        self.kind = kind
        self.validate_arguments()

    def validate_arguments(self) -> None:
        check_choice("kind", self.kind, ("nngp", "ntk"))
        layers = as_layers(self.layers)
        if not 1 <= len(self._parts()) <= MAX_LAYERS:
            raise InputError(f"a network needs from 1 to {MAX_LAYERS:,} layers")
        units = follow_all(layers, LayerState(spatial=self._is_spatial()))
        with position(len(layers) - 1, layers[-1]):
            if units.spatial:
                raise InputError("the read-out is missing; end with Flatten or GlobalAvgPool, and then Dense")
            if not units.gaussian:
                raise InputError("the read-out is missing; end with Dense")
        if self.kind == "ntk":
            self._check_differentiable()

    def _check_differentiable(self) -> None:
        for index, layer in enumerate(as_layers(self.layers)):
            with position(index, layer):
                if any(isinstance(part, Step) for part in layer.parts()):
                    raise InputError("the step has no derivative, so the network has no NTK")

    @property
    def _planes(self) -> int:
        """The NTK is computed beside the NNGP, in a second plane."""
        return 2 if self.kind == "ntk" else 1

    def _parts(self) -> list[Layer]:
        return [part for layer in as_layers(self.layers) for part in layer.parts()]

    def _is_spatial(self) -> bool:
        parts = self._parts()
        late_flatten = any(isinstance(part, Flatten) for part in parts[1:])
        return late_flatten or any(isinstance(part, Conv | AvgPool | GlobalAvgPool) for part in parts)

    def _image_shape(self, X: Array) -> tuple[tuple[int, int, int], int]:
        """(height, width, channels) of an example, and its number of spatial axes."""
        shape = X.shape[1:]
        if not self._is_spatial() or len(shape) == 1:
            return (1, 1, math.prod(shape)), 0
        if len(shape) == 2:
            planar = any(isinstance(part, Conv | AvgPool) and axes_of(part.size) == 2 for part in self._parts())
            return ((shape[0], shape[1], 1), 2) if planar else ((1, shape[0], shape[1]), 1)
        if len(shape) > 3:
            raise InputError(f"an example has shape {shape}, but convolutions are over one or two spatial axes")
        return (shape[0], shape[1], shape[2]), 2

    def _graph(self, X: Array) -> Graph:
        (height, width, _), axes = self._image_shape(X)
        if max(height, width) > MAX_SIDE and any(isinstance(p, AvgPool | GlobalAvgPool) for p in self._parts()):
            raise InputError(f"a network that pools takes at most {MAX_SIDE:,} pixels along an axis")
        graph = Graph([(height, width)], axes)
        build_all(as_layers(self.layers), graph)
        return graph

    def _limit(self, X: Array) -> Limit:
        """The tables for inputs of this shape. They take milliseconds, so the last few are remembered."""
        # A remembered Limit keeps its layers alive, so a function's address in the key cannot be reused.
        key = (repr(self.layers), *(id(getattr(part, "function", None)) for part in self._parts()), X.shape[1:])
        with _limits_lock:
            if key not in _limits:
                if len(_limits) == _REMEMBERED_LIMITS:
                    del _limits[next(iter(_limits))]
                _limits[key] = Limit(self._graph(X), self._image_shape(X)[0][2])
            return _limits[key]

    def _chain(self, *, ntk: bool) -> _Chain | None:
        layers = as_layers(self.layers)
        layers = layers[1:] if isinstance(layers[0], Flatten) else layers
        return _Chain(layers, ntk) if _Chain.covers(layers) else None

    def fill_tile(self, X: Array, Y: Array, out: Array) -> None:
        if chain := self._chain(ntk=self.kind == "ntk"):
            chain.fill_tile(X, Y, out)
        else:
            out[...] = self._general_tile(X, Y, self._planes)[-1]

    def weighted_gradient(self, X: Array, Y: Array, weights: Array, wanted: Wanted) -> Gradient:
        chain = self._chain(ntk=self.kind == "ntk")
        return chain.weighted_gradient(X, Y, weights, wanted) if chain and wanted.inputs else Gradient()

    def _general_tile(self, X: Array, Y: Array, planes: int) -> Array:
        return self._limit(X).tile(np.ascontiguousarray(flat(X)), flat(Y), planes, threads.checkpoint)

    def unchecked_diag(self, X: Array) -> Array:
        if chain := self._chain(ntk=self.kind == "ntk"):
            return chain.unchecked_diag(X)
        limit, out, planes = self._limit(X), np.empty(len(X)), self._planes
        memory.require(limit.work_bytes(planes), memory.budget(None), "this network", "use smaller images")

        def compute(rows: slice) -> None:
            try:
                out[rows] = limit.diagonal(flat(X[rows]), planes)[-1]
            except OverflowError:
                out[rows] = np.inf

        threads.run(compute, tiles.split(len(X), lane_count(np.dtype(np.float32))))
        return out

    def nngp_and_ntk(
        self, X: ArrayLike, Y: ArrayLike | None = None, *, memory_limit: MemoryLimit = None
    ) -> tuple[Array, Array]:
        """Both kernels, from one pass. It takes the inputs of a call to the network."""
        tangent = Network(self.layers, "ntk")
        rows, columns, edge = planned(tangent, X, Y, memory_limit, results=2)
        out = np.empty((2, len(rows), len(columns)), rows.dtype)
        chain = tangent._chain(ntk=True)

        def compute(tile: tiles.Tile) -> None:
            if chain:
                chain.fill_tile(rows[tile[0]], columns[tile[1]], out[1][tile], out[0][tile])
            else:
                out[:, *tile] = tangent._general_tile(rows[tile[0]], columns[tile[1]], planes=2)
            for plane in out if Y is None else ():
                tiles.mirror(plane, tile)

        work = tiles.lower_tiles(len(rows), edge) if Y is None else tiles.all_tiles(len(rows), len(columns), edge)
        with track("Kernel matrices") as update:
            threads.run(compute, work, update=update)
        return out[0], out[1]

    def finite(self, width: int = 512, random_state: Any = None) -> FiniteNetwork:
        """A random network with this architecture: call it for outputs, or its `kernel` for a Monte Carlo estimate."""
        self.validate_arguments()
        check_integer("width", width, 1)
        seed = int(check_random_state(random_state).randint(2**31))
        arrange = partial(_arranged, Network(list(self.layers)))
        return FiniteNetwork(as_layers(self.layers), arrange, self.kind == "ntk", width, seed)


@footprint_of.register
def _footprint_of_network(network: Network, X: Array) -> tiles.Footprint:
    if network._chain(ntk=False):
        return tiles.Footprint.of_rows(X)
    limit = network._limit(X)
    edge = min(max(math.isqrt(_PAIRS_PER_TILE // limit.cost), _SHORTEST_EDGE), _LONGEST_EDGE)
    return tiles.Footprint(
        limit.work_bytes(network._planes), 3 * (limit.factors_per_row + X[0].size), tiles.round_edge(edge), edge // 3
    )


@gpu_tiles.register
def _network_on_gpu(network: Network, X: Array, Y: Array) -> TileMaker:
    from widekern.kernels import fused

    if chain := network._chain(ntk=network.kind == "ntk"):
        return gpu_tiles(chain, X, Y)
    return fused.any_network(network._limit(X), flat(X), flat(Y), network._planes)


def _arranged(network: Network, X: ArrayLike) -> tuple[Array, int]:
    rows = as_rows("X", X).astype(np.float64)
    network._graph(rows)
    shape, axes = network._image_shape(rows)
    return rows.reshape(len(rows), *shape), axes
