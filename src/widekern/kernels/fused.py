"""Each engine on a GPU. The inputs and their factors are sent once; each tile is then one launch."""

import numpy as np

from widekern._types import Array
from widekern.compute import dense, radial
from widekern.compute.cuda import dense as cuda_dense
from widekern.compute.cuda import spatial as cuda_spatial
from widekern.gram import threads, tiles
from widekern.gram.gpu import gpu
from widekern.gram.jobs import TileMaker
from widekern.gram.tiles import Tile
from widekern.layers.limit import Limit


def _are_same_array(X: Array, Y: Array) -> bool:
    return X.__array_interface__ == Y.__array_interface__


def _send_both(X: Array, Y: Array) -> tuple[Array, Array]:
    first = gpu().put(X)
    return first, first if _are_same_array(X, Y) else gpu().put(Y)


def _products(X: Array, Y: Array, tile: Tile) -> tuple[Array, int, int]:
    """Return a tile of inner products, and its corner."""
    return X[tile[0]] @ Y[tile[1]].T, tile[0].start, tile[1].start


def dense_network(stages: Array, X: Array, Y: Array, fx: Array, fy: Array, *, ntk: bool) -> TileMaker:
    """Send the dense engine's operands to the GPU, and return a function that computes tiles there."""
    device, rounding, dtype = gpu(), dense.rounding_of(X.dtype), dense.working_precision(X.dtype, fx, fy)
    blocks = device.blocks(device.block * len(stages) * 2 * 8)
    paths = device.arrays.empty((blocks * device.block, len(stages), 2))
    X, Y = (rows.astype(dtype, copy=False) for rows in _send_both(X, Y))
    table, *factors = map(device.put, (stages, fx, fy, fx.astype(dtype), fy.astype(dtype)))
    threshold = dtype.type(dense.near_threshold(dtype))

    def make(tile: Tile) -> Array:
        out, *corner = _products(X, Y, tile)
        device.launch(cuda_dense.network, blocks, out, *corner, paths, table, X, Y, *factors, ntk, threshold, rounding)
        return out

    return make


def radial_profile(X: Array, Y: Array, length_scale: Array, kind: int) -> TileMaker:
    """Send two sets of rows to the GPU, and return a function that computes tiles of a profile of their distance."""
    device, (*arrays, threshold) = gpu(), radial.operands(X, Y, length_scale)
    rows, (U, V, *others) = _send_both(X, Y), map(device.put, arrays)

    def make(tile: Tile) -> Array:
        out, *corner = _products(U, V, tile)
        device.launch(cuda_dense.radial, device.blocks(0), out, *corner, *rows, *others, kind, threshold)
        return out

    return make


def any_network(limit: Limit, X: Array, Y: Array, planes: int) -> TileMaker:
    """Send the general engine's tables and inputs to the GPU, and return a function that computes tiles there."""
    device = gpu()
    rows = X if _are_same_array(X, Y) else np.concatenate([X, Y])
    factors, tables = limit.factors_and_tables(rows, threads.run)
    tables = [device.put(table.astype(np.int32) if table.dtype.kind == "i" else table) for table in tables]
    factors = device.put(factors)
    inputs = *_send_both(X, Y), factors[: len(X)], factors[len(rows) - len(Y) :]
    teams = device.block if limit.is_flat else 1  # in a block
    blocks = device.blocks(teams * planes * limit.positions * X.itemsize)
    works = device.arrays.zeros((blocks * teams, planes, limit.positions), X.dtype)

    def make(tile: Tile) -> Array:
        out = _products(*inputs[:2], tile)[0] if limit.is_flat else device.arrays.empty(tiles.shape(tile), X.dtype)
        corner, channels = (tile[0].start, tile[1].start), 0 if limit.is_flat else limit.channels
        device.launch(cuda_spatial.network, blocks, out, *corner, works, *tables, *inputs, channels)
        return out

    return make
