"""Products of a large block with a few vectors, at nearly the speed at which memory delivers the block.

BLAS copies a block into its own layout before multiplying, which for so few vectors costs more than the arithmetic.
These loops read each entry once, where it lies, while the next rows are being fetched.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from widekern._types import Array
from widekern.compute.jit import Pointer, address, inline, loop, read, summation, write
from widekern.compute.vectors import VECTOR_BYTES, advanced, aligned, lane_count, load, splat, store

_FEWEST_ENTRIES = 2**18  # a smaller block is in the cache, and a job of such blocks is not worth compiling for
_MOST_VECTORS = 20  # with more, the arithmetic hides BLAS's copy
_ROWS = 8  # that `_add_rows` takes at a time; `_dot_rows` takes half as many
_CACHE_LINE = 64


@intrinsic
def _prefetch(typing_context: Any, pointer: Any) -> Any:
    """Ask the processor to fetch one vector into its cache. An address that is out of bounds does no harm."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        integer = ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, integer, integer, integer])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch")
        start = builder.bitcast(arguments[0], cgutils.voidptr_t)
        for_reading, keep_close, is_data = integer(0), integer(3), integer(1)
        for offset in range(0, VECTOR_BYTES, _CACHE_LINE):
            builder.call(function, [builder.gep(start, [integer(offset)]), for_reading, keep_close, is_data])
        return context.get_dummy_value()

    return types.none(pointer), generate


@inline
def _fetch(block: Array, row: int, place: int, ahead: int) -> Any:
    """Load one vector of a row, and prefetch the vector that lies `ahead` rows below it."""
    _prefetch(advanced(address(block, (row + ahead, 0)), place))
    return load(address(block, (row, 0)), place)


@inline
def _fetch_four(block: Array, row: int, place: int, ahead: int) -> Any:
    return (
        _fetch(block, row, place, ahead),
        _fetch(block, row + 1, place, ahead),
        _fetch(block, row + 2, place, ahead),
        _fetch(block, row + 3, place, ahead),
    )


@summation
def _total(values: Pointer, n: int) -> Any:
    total = values[0]
    for k in range(1, n):
        total += values[k]
    return total


@loop(lambda real: (read(real, 2), read(real, 2), write(real, 2), types.intp))
def _add_rows(block: Array, weights: Array, out: Array, lanes: int) -> None:
    """Add weights @ block to `out`."""
    for row in range(0, len(block), _ROWS):
        for place in range(block.shape[1] // lanes):
            a, b = _fetch_four(block, row, place, _ROWS), _fetch_four(block, row + 4, place, _ROWS)
            for k in range(len(weights)):
                w, target = address(weights, (k, row)), address(out, (k, 0))
                total = load(target, place) + w[0] * a[0] + w[1] * a[1] + w[2] * a[2] + w[3] * a[3]
                store(target, place, total + w[4] * b[0] + w[5] * b[1] + w[6] * b[2] + w[7] * b[3])


@loop(lambda real: (read(real, 2), read(real, 2), write(real, 2), write(real, 3), types.intp))
def _dot_rows(block: Array, vectors: Array, out: Array, sums: Array, lanes: int) -> None:
    """Write block @ vectors.T to `out`. `sums` holds a partial sum in each lane, for each vector and four rows."""
    for row in range(0, len(block), 4):
        for place in range(0, block.shape[1] // lanes, 2):
            a, b = _fetch_four(block, row, place, 4), _fetch_four(block, row, place + 1, 4)
            for k in range(len(vectors)):
                vector, target = address(vectors, (k, 0)), address(sums, (k, 0, 0))
                x, y = load(vector, place), load(vector, place + 1)
                store(target, 0, load(target, 0) + a[0] * x + b[0] * y)
                store(target, 1, load(target, 1) + a[1] * x + b[1] * y)
                store(target, 2, load(target, 2) + a[2] * x + b[2] * y)
                store(target, 3, load(target, 3) + a[3] * x + b[3] * y)
        for k in range(len(vectors)):
            for offset in range(4):
                target = address(sums, (k, offset, 0))
                out[row + offset, k] = _total(target, lanes)
                store(target, 0, splat(type(target[0])(0)))


def _suits_loops(block: Array, n_vectors: int, dtype: np.dtype[Any]) -> bool:
    if not isinstance(block, np.ndarray) or block.size < _FEWEST_ENTRIES:
        return False
    return 1 < n_vectors <= _MOST_VECTORS and block.dtype == dtype and block.strides[1] == block.itemsize


def _whole_part(block: Array) -> tuple[int, int]:
    """Return the numbers of rows and of columns that the loops can take. BLAS gets the rest."""
    width = 2 * lane_count(block.dtype)
    return len(block) // _ROWS * _ROWS, block.shape[1] // width * width


def times(block: Array, vectors: Array) -> Array:
    """Return block @ vectors."""
    if not _suits_loops(block, vectors.shape[1], vectors.dtype):
        return block @ vectors
    (height, width), count, lanes = _whole_part(block), vectors.shape[1], lane_count(block.dtype)
    by_rows, out = aligned((count, width), block.dtype), np.empty((len(block), count), block.dtype)
    by_rows[...] = vectors[:width].T
    _dot_rows(block[:height, :width], by_rows, out, aligned((count, 4, lanes), block.dtype), lanes)
    out[:height] += block[:height, width:] @ vectors[width:]
    out[height:] = block[height:] @ vectors
    return out


def times_from_left(block: Array, vectors: Array) -> Array:
    """Return vectors @ block."""
    if not _suits_loops(block, len(vectors), vectors.dtype):
        return vectors @ block
    height, width = _whole_part(block)
    whole = aligned((len(vectors), width), block.dtype)
    _add_rows(block[:height, :width], np.ascontiguousarray(vectors), whole, lane_count(block.dtype))
    if height < len(block):
        whole += vectors[:, height:] @ block[height:, :width]
    return np.hstack([whole, vectors @ block[:, width:]])
