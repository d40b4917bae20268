"""Transposing small blocks of numbers in the processor's registers."""

from typing import Any

from llvmlite import ir
from numba import types

from widekern.compute.vectors import VECTOR_BYTES, _primitive

BLOCKS_PER_VECTOR = 4
"""A block's side is this part of a vector, so that a whole block fits in the registers."""


@_primitive(lambda source, start, target, end: types.none)
def transpose_block(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    """transpose_block(source, i, target, j) transposes the block at source[i] into target[j]. Each row is a vector."""
    real, index = signature.args[0].dtype, ir.IntType(32)
    lanes = 8 * VECTOR_BYTES // real.bitwidth
    side = lanes // BLOCKS_PER_VECTOR
    kind = ir.VectorType(context.get_value_type(real), side)

    def place(pointer: Any, start: Any, row: int) -> Any:
        return builder.bitcast(builder.gep(pointer, [builder.add(start, start.type(row * lanes))]), kind.as_pointer())

    rows = [builder.load(place(values[0], values[1], row), align=4) for row in range(side)]
    for bit in (1 << power for power in range(side.bit_length() - 1)):  # Exchange this bit of the row and the column.
        upper = [lane - bit + side if lane & bit else lane for lane in range(side)]
        masks = [ir.VectorType(index, side)([lane + shift for lane in upper]) for shift in (0, bit)]
        rows = [builder.shuffle_vector(rows[row & ~bit], rows[row | bit], masks[row & bit > 0]) for row in range(side)]
    for row, vector in enumerate(rows):
        builder.store(vector, place(values[2], values[3], row), align=4)
    return context.get_dummy_value()
