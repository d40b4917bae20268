"""Computing a kernel's values, with the checks that its own methods leave to their callers."""

from __future__ import annotations

from functools import singledispatch
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from widekern._errors import InputError
from widekern._types import Array, MemoryLimit
from widekern.gram import memory, tiles
from widekern.gram.sources import footprint_of
from widekern.kernels.ragged import examples_for, need_packing, packed_alike
from widekern.kernels.rows import in_bands

if TYPE_CHECKING:
    from widekern.kernels.base import Kernel


def kernel_tile(kernel: Kernel, X: Array, Y: Array, dtype: DTypeLike = np.float64) -> Array:
    """Compute the kernel between two sets of checked rows on the calling thread."""
    return tiles.computed_tile(kernel.fill_tile, X, Y, dtype)


def checked_diag(kernel: Kernel, X: Array, dtype: DTypeLike | None = None) -> Array:
    """Return k(x, x) for each row, once the kernel's parameters and the rows have proved valid.

    The result has the precision `dtype`, by default that of X. No entry of a kernel is larger than its diagonal, so
    this also rules out overflow in any tile.
    """
    kernel.validate_arguments()
    with np.errstate(over="ignore", invalid="ignore"):
        exact = np.concatenate([kernel.unchecked_diag(rows) for rows in in_bands(X)])
        diagonal = exact.astype(X.dtype if dtype is None else dtype, copy=False)
    if not np.isfinite(diagonal).all():
        remedy = "Use float64, scale them down," if diagonal.dtype == np.float32 else "Scale them down,"
        raise InputError(f"{kernel!r} overflows {diagonal.dtype} on these inputs. {remedy} or lower its parameters.")
    limits = np.finfo(diagonal.dtype)
    smallest = limits.tiny if dtype is None else limits.tiny / limits.eps  # A solver divides by small eigenvalues.
    if 0 < exact.max() < smallest:
        remedy = "Use float64, scale them up," if diagonal.dtype == np.float32 else "Scale them up,"
        raise InputError(f"{kernel!r} underflows {diagonal.dtype} on these inputs. {remedy} or raise its parameters.")
    return diagonal


def checked_inputs(kernel: Kernel, X: ArrayLike, Y: ArrayLike | None) -> tuple[Array, Array]:
    """Return the rows and the columns of a kernel matrix as finite arrays of one shape and precision."""
    kernel.validate_arguments()
    rows = examples_for(kernel, "X", X)
    if Y is None:
        return rows, rows
    columns = examples_for(kernel, "Y", Y)
    if need_packing(kernel, rows.shape[1:], columns.shape[1:]):
        rows, columns = packed_alike(rows, columns)
    if rows.shape[1:] != columns.shape[1:]:
        raise InputError(f"the examples in X have shape {rows.shape[1:]}, but those in Y {columns.shape[1:]}")
    dtype = np.result_type(rows, columns)
    return rows.astype(dtype, copy=False), columns.astype(dtype, copy=False)


@singledispatch
def checks_its_tiles(kernel: object) -> bool:
    """Tell whether a kernel refuses bad examples in each tile, so that a costly diagonal need not be computed first."""
    return False


def planned(
    kernel: Kernel, X: ArrayLike, Y: ArrayLike | None, limit: MemoryLimit, results: int = 1
) -> tuple[Array, Array, int]:
    """Return checked rows and columns, and the edge of the tiles that fit in memory beside that many matrices."""
    rows, columns = checked_inputs(kernel, X, Y)
    held = results * len(rows) * len(columns) * rows.itemsize
    footprint = footprint_of(kernel, rows).either(footprint_of(kernel, columns))  # Sequences differ in length.
    edge = footprint.choose_edge(max(len(rows), len(columns)), rows.dtype, memory.budget(limit), held)
    if not checks_its_tiles(kernel):
        for part in (rows,) if Y is None else (rows, columns):
            checked_diag(kernel, part)
    return rows, columns, edge
