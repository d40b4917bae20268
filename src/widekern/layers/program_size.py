"""The memory of a program, found without making its tables, which for large volumes take gigabytes and many seconds."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from widekern._types import Array
from widekern.layers.graph import Operation

_BYTES_PER_TERM = 104  # while the tables are made, for each term of a sum and for each pair of pixels


class ProgramSize(NamedTuple):
    """What a program needs. Each figure is exact or errs on the large side."""

    table_bytes: int
    """The most that its tables take. All threads share them."""
    vectors: int
    """The size of one plane of the work space."""
    cost: int
    """Pixel pairs computed for one entry, over all steps."""


def _reader(taps: Array, length: int) -> Any:
    """Return the sparse matrix that tells which source pixels each target pixel reads at these taps."""
    targets, places = np.nonzero(taps >= 0)
    return sparse.csr_array((np.ones(len(targets), bool), (targets, taps[targets, places])), (len(taps), length))


def _source_pairs(pairs: Any, window: Array, length: int, *, pooled: bool) -> Any:
    """Return the pairs of source pixels that some pairs of target pixels need. Both are sparse matrices."""
    if pairs.shape[0] == length and pairs.nnz == length**2:
        return pairs
    readers = [_reader(taps, length) for taps in ([window] if pooled else window.T[:, :, None])]
    first, *others = (reader.T.tocsr() @ pairs @ reader for reader in readers)
    return sum(others, start=first)


def _counts(lengths: Sequence[int], operations: Sequence[Operation], axis: int) -> tuple[dict[int, int], int]:
    """Count, on one axis, the pairs that each node needs, and the terms of all sums."""
    result = operations[-1].target
    needs, terms = {result: sparse.eye_array(lengths[result], dtype=bool, format="csr")}, 0
    for operation in reversed(operations):
        window, pairs = operation.windows[axis], needs[operation.target]
        if operation.local:
            pairs = sparse.eye_array(len(window), dtype=bool, format="csr")
        terms += pairs.nnz * window.shape[1] ** (2 if operation.pooled else 1)
        found = _source_pairs(pairs, window, lengths[operation.source], pooled=operation.pooled)
        needs[operation.source] = needs[operation.source] + found if operation.source in needs else found
    return {node: pairs.nnz for node, pairs in needs.items()}, terms


def estimated_size(shapes: Sequence[tuple[int, int]], operations: Sequence[Operation]) -> ProgramSize:
    """Size up the program of some operations, all of which the last one depends on."""
    (rows, row_terms), (columns, column_terms) = (_counts([s[k] for s in shapes], operations, k) for k in (0, 1))
    pairs = {node: rows[node] * columns[node] for node in rows}
    whole = sum(pairs[operation.target] for operation in operations if operation.ends_segment)
    # The other nodes are held a group at a time. A group has the pairs of a few offsets, unless a branch pools.
    groups = [min(rows[node], 2 * shapes[node][0]) * (min(columns[node], 2 * shapes[node][1]) + 1) for node in pairs]
    pools_in_a_branch = any(operation.pooled and not operation.ends_segment for operation in operations)
    slot = 2 * max(pairs.values()) if pools_in_a_branch else max(groups)
    terms = row_terms + column_terms + sum(rows.values()) + sum(columns.values())
    return ProgramSize(_BYTES_PER_TERM * terms, whole + (len(pairs) + 3) * slot, sum(pairs.values()))
