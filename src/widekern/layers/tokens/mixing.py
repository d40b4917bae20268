"""Sparse matrices that mix tokens, applied to both sides of a covariance."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from widekern._types import Array
from widekern.compute import panels
from widekern.compute.vectors import lane_count


class Mixing:
    """A matrix in compressed rows, with a row for each new token. Both its sides are padded to whole vectors."""

    def __init__(self, weights: Array, columns: Array, starts: Array, n_columns: int, dtype: np.dtype) -> None:
        shape = panels.padded_size(len(starts) - 1, dtype), panels.padded_size(n_columns, dtype)
        starts = np.append(starts, np.full(shape[0] + 1 - len(starts), starts[-1])).astype(np.int32)
        self.matrix = sparse.csr_array((weights.astype(dtype), columns.astype(np.int32), starts), shape)
        blocks = self.matrix.tobsr((panels.GROUP, 1))
        self._tables = blocks.indptr, blocks.indices, blocks.data.reshape(-1)

    @classmethod
    def of(cls, matrix: Any, dtype: np.dtype) -> Mixing:
        """Convert a sparse matrix in compressed rows."""
        return cls(matrix.data, matrix.indices, matrix.indptr, matrix.shape[1], dtype)

    @cached_property
    def transposed(self) -> Mixing:
        """The transposed matrix."""
        return Mixing.of(self.matrix.T.tocsr(), self.matrix.dtype)

    def times(self, source: Array, total: Array | None = None) -> Array:
        """Return (matrix @ source).T in panels, added to `total` in place if there is one."""
        lanes = lane_count(source.dtype)
        shape = len(source), self.matrix.shape[0] // lanes, source.shape[1] * lanes, lanes
        out = panels.empty(shape, source.dtype) if total is None else total
        scratch = panels.empty((2 * lanes, lanes), source.dtype)
        panels.multiply_and_transpose(out, scratch, source, *self._tables, total is not None)
        return out


def mixed(source: Array, left: Sequence[Mixing], right: Sequence[Mixing]) -> Array:
    """Return the sum of A @ source @ B.T over the pairs of A in `left` and B in `right`."""
    total = right[0].times(left[0].times(source))
    for first, second in zip(left[1:], right[1:], strict=True):
        second.times(first.times(source), total)
    return total
