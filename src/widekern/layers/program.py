"""From a graph to the tables of `widekern.compute.spatial`, carrying only the pixel pairs that matter.

Working back from the result shows which pairs each node needs: only equal pixels for a network that never
pools, a band for one that pools and then flattens, and all pairs under global pooling. Pairs that never meet
between two poolings then form separate groups.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from widekern._types import Array
from widekern.compute import spatial
from widekern.layers.graph import Operation

_SMALLEST_GROUP = 4  # pairs; smaller groups are merged, since each costs a fixed overhead


class Program(NamedTuple):
    tables: spatial.Tables
    vectors: int
    """The size of one plane of the work space."""
    cost: int
    """Pixel pairs computed for one entry, over all steps."""


class _Links(NamedTuple):
    """On one axis, the (target pair, source pair) of each term that an operation adds, as indices into the needs."""

    targets: Array
    sources: Array


class _Axis:
    """The pairs that each node needs on one axis, coded as first * length + second, and how they are stored."""

    def __init__(self, lengths: Sequence[int], operations: Sequence[Operation], axis: int) -> None:
        self.lengths, result = lengths, operations[-1].target
        self.needs = {result: np.arange(lengths[result]) * (lengths[result] + 1)}
        terms = []
        for operation in reversed(operations):
            targets, codes = self._terms(operation, operation.windows[axis])
            self.needs[operation.source] = np.union1d(self.needs.get(operation.source, codes), codes)
            terms.append((targets, codes))
        self.links = [
            _Links(targets, np.searchsorted(self.needs[operation.source], codes))
            for operation, (targets, codes) in zip(operations, reversed(terms), strict=True)
        ]
        self.groups: dict[int, Array] = {}
        self.positions = {result: np.arange(lengths[result])}

    def _terms(self, operation: Operation, window: Array) -> tuple[Array, Array]:
        first, second = (window[pixels] for pixels in np.divmod(self.needs[operation.target], len(window)))
        if operation.pooled:
            first, second = (
                part.reshape(len(part), -1) for part in np.broadcast_arrays(first[:, :, None], second[:, None])
            )
        targets, taps = np.nonzero((first >= 0) & (second >= 0))
        return targets, first[targets, taps] * self.lengths[operation.source] + second[targets, taps]

    def group(self, segment: list[tuple[Operation, _Links]], whole: set[int]) -> int:
        """Sort the pairs of a segment's nodes into groups and give them positions. Returns the number of groups."""
        inner = [(operation, links) for operation, links in segment if not operation.ends_segment]
        nodes = sorted({segment[0][0].source, *(operation.target for operation, _ in inner)})
        bounds = np.cumsum([0, *(len(self.needs[node]) for node in nodes)])
        start = dict(zip(nodes, bounds, strict=False))
        ends = [np.stack([start[op.target] + links.targets, start[op.source] + links.sources]) for op, links in inner]
        edges = np.concatenate([np.zeros((2, 0), int), *ends], axis=1)
        _, labels = connected_components(coo_array((np.ones(edges.shape[1]), tuple(edges)), shape=(bounds[-1],) * 2))
        sizes = np.bincount(labels)
        merged = np.unique((np.cumsum(sizes) - sizes) // (_SMALLEST_GROUP * len(nodes)), return_inverse=True)[1][labels]
        for node, groups in zip(nodes, np.split(merged, bounds[1:-1]), strict=True):
            rank = np.argsort(np.argsort(groups, kind="stable"))
            self.groups[node] = groups
            self.positions.setdefault(node, rank if node in whole else rank - np.searchsorted(np.sort(groups), groups))
        return int(merged.max()) + 1

    def extent(self, node: int) -> int:
        return int(self.positions[node].max(initial=0)) + 1


def _sliding(entries: Array, taps: Array) -> tuple[int, int]:
    """The size and leading padding of a window that slides one pixel at a time over these entries, else zeros."""
    counts = entries[:, spatial.LAST_TAP] - entries[:, spatial.FIRST_TAP]
    if taps.size and np.all(np.diff(entries[:, [spatial.POSITION, spatial.PIXEL, spatial.OTHER_PIXEL]], axis=0) == 1):
        size, padding = counts.max(), counts.max() - counts[0]
        slid = taps.min() - padding + np.arange(len(entries))[:, None] + np.arange(size)
        inside = (slid >= taps.min()) & (slid <= taps.max())
        if np.array_equal(inside.sum(axis=1), counts) and np.array_equal(slid[inside], taps) and counts.min() > 0:
            return size, padding
    return 0, 0


class _TableWriter:
    def __init__(self) -> None:
        self.spans: list[tuple[int, ...]] = []
        self.entries: list[Array] = []
        self.taps: list[Array] = []
        self._n_entries = self._n_taps = 0

    def add(self, axis: _Axis, target: int, operation: Operation | None, links: _Links, n_groups: int) -> int:
        """Write one step's sums on one axis, group by group. Returns the index of its first span."""
        source = operation.source if operation else target
        term_groups, places = axis.groups[source][links.sources], axis.positions[source][links.sources]
        for group in range(n_groups):
            chosen = term_groups == group
            owners, taps = links.targets[chosen], places[chosen]
            scattered = operation is not None and operation.ends_segment
            pairs = np.unique(owners) if scattered else np.flatnonzero(axis.groups[target] == group)
            first, last = (self._n_taps + np.searchsorted(owners, pairs, side) for side in ("left", "right"))
            pixels = np.divmod(axis.needs[target][pairs], axis.lengths[target])
            self.entries.append(np.column_stack([axis.positions[target][pairs], first, last, *pixels]))
            self.taps.append(taps)
            low, high = (taps.min(), taps.max() + 1) if taps.size else (0, 0)
            sliding = _sliding(self.entries[-1], taps)
            self.spans.append((self._n_entries, self._n_entries + len(pairs), low, high, *sliding))
            self._n_entries, self._n_taps = self._n_entries + len(pairs), self._n_taps + len(taps)
        return len(self.spans) - n_groups


def _segments(operations: Sequence[Operation]) -> Iterator[range]:
    start = 0
    for index, operation in enumerate(operations, start=1):
        if operation.ends_segment or index == len(operations):
            yield range(start, index)
            start = index


def _allocate(
    sizes: dict[int, int], operations: Sequence[Operation], whole: set[int], start: int
) -> tuple[dict[int, int], int]:
    """Where each node lies in the work space, and its total size. Nodes held a group at a time share slots."""
    slot = max(size for node, size in sizes.items() if node not in whole)
    last_use = {operation.source: index for index, operation in enumerate(operations)}
    free: list[int] = []
    offsets, end = {0: start}, start + slot  # node 0 keeps its slot, whose NTK plane must stay zero
    for index, operation in enumerate(operations):
        target, source = operation.target, operation.source
        if target not in offsets:
            if free and target not in whole:
                offsets[target] = free.pop()
            else:
                offsets[target], end = end, end + (sizes[target] if target in whole else slot)
        if last_use[source] == index and source not in whole and source != 0:
            free.append(offsets[source])
    return offsets, end


def compile_program(shapes: Sequence[tuple[int, int]], operations: Sequence[Operation]) -> Program:
    """The tables that compute the last operation's target, between equal pixels of two images."""
    layer_of = {id(op): index for index, op in enumerate(op for op in operations if op.activation)}
    needed = {operations[-1].target}
    for operation in reversed(operations):  # a target inside a residual block does not need the other branch
        needed |= {operation.source} if operation.target in needed else set()
    operations = [operation for operation in operations if operation.target in needed]
    whole = {operations[-1].target, *(operation.target for operation in operations if operation.ends_segment)}
    axes = [_Axis([shape[k] for shape in shapes], operations, k) for k in (0, 1)]
    segments = list(_segments(operations))
    counts = [[axis.group([(operations[i], axis.links[i]) for i in span], whole) for axis in axes] for span in segments]
    pitch = {node: axes[1].extent(node) | (node not in whole) for node in needed}  # odd, to spread over cache sets
    sizes = {node: axes[0].extent(node) * pitch[node] for node in needed}
    offsets, vectors = _allocate(sizes, operations, whole, start=3 * max(pitch.values()))

    writer, nothing = _TableWriter(), _Links(np.zeros(0, int), np.zeros(0, int))
    first_spans = [writer.add(axis, 0, None, nothing, count) for axis, count in zip(axes, counts[0], strict=True)]
    steps = [(*first_spans, 0, 0, offsets[0], pitch[0], 0, 0, spatial.NO_ACTIVATION, 0, shapes[0][1])]
    numbers, bounds = [(1.0, 0.0, 0.0)], []
    for span, groups in zip(segments, counts, strict=True):
        for index in span:
            op = operations[index]
            first_spans = [writer.add(a, op.target, op, a.links[index], n) for a, n in zip(axes, groups, strict=True)]
            places = offsets[op.source], pitch[op.source], offsets[op.target], pitch[op.target]
            activation = (op.activation.kind, layer_of[id(op)]) if op.activation else (spatial.NO_ACTIVATION, 0)
            steps.append((*first_spans, *places, op.adds, op.trainable, *activation, shapes[op.target][1]))
            numbers.append((op.weight, op.bias, op.activation.parameter if op.activation else 0.0))
        cleared = (offsets[op.target], offsets[op.target] + sizes[op.target]) if op.ends_segment else (0, 0)
        bounds.append((span.start + (span.start > 0), span.stop + 1, *groups, *cleared))
    integers = (bounds, steps, writer.spans, np.concatenate(writer.entries), np.concatenate([*writer.taps, [0]]))
    tables = spatial.Tables._make([*(np.array(table, np.int64) for table in integers), np.array(numbers)])
    return Program(tables, vectors, sum(len(axes[0].needs[node]) * len(axes[1].needs[node]) for node in needed))
