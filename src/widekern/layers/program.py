"""From a graph to the tables of `widekern.compute.spatial`, carrying only the pixel pairs that matter.

Working back from the result shows which pairs each node needs: only equal pixels for a network that never
pools, a band for one that pools and then flattens, and all pairs under global pooling. Pairs that never meet
between two poolings then form separate groups.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from widekern._types import Array
from widekern.compute import spatial
from widekern.layers.graph import Operation
from widekern.layers.program_size import ProgramSize, estimated_size

_SMALLEST_GROUP = 4  # pairs; smaller groups are merged, since each costs a fixed overhead
_MOST_GROUPS = 4096  # on one axis, since each also costs the interpreter time while the tables are made
_REMEMBERED_PROGRAMS = 32
_SMALL_TABLES = 2**26  # bytes; tables up to this size are made in under a second


class Program(NamedTuple):
    """The part of the engine's tables that depends only on a graph's structure, and not on its variances."""

    tables: tuple[Array, ...]
    """The tables that hold integers: segments, steps, spans, entries and taps."""
    tap_weights: Array
    order: list[int]
    """For each step after the first, the position of its operation in the graph."""
    vectors: int
    """The size of one plane of the work space."""
    longest_row: int


class _Links(NamedTuple):
    """On one axis, the (target pair, source pair) of each term that an operation adds, as indices into the needs."""

    targets: Array
    sources: Array
    weights: Array


class _Axis:
    """The pairs that each node needs on one axis, coded as first * length + second, and how they are stored."""

    def __init__(self, lengths: Sequence[int], operations: Sequence[Operation], axis: int) -> None:
        self.lengths, result = lengths, operations[-1].target
        self.needs = {result: np.arange(lengths[result]) * (lengths[result] + 1)}
        terms = []
        for operation in reversed(operations):
            targets, codes, weights = self._terms(operation, axis)
            self.needs[operation.source] = np.union1d(self.needs.get(operation.source, codes), codes)
            terms.append((targets, codes, weights))
        self.links = [
            _Links(targets, np.searchsorted(self.needs[operation.source], codes), weights)
            for operation, (targets, codes, weights) in zip(operations, reversed(terms), strict=True)
        ]
        self.groups: dict[int, Array] = {}
        self.positions = {result: np.arange(lengths[result])}

    def _terms(self, operation: Operation, axis: int) -> tuple[Array, Array, Array]:
        """Return the target pair, the code of the source pair, and the weight of each term of an operation."""
        window = operation.windows[axis]
        own_pixels, other_pixels = np.divmod(self.needs[operation.target], len(window))
        first, second = window[own_pixels], window[other_pixels]
        if operation.pooled:
            first, second = np.repeat(first, window.shape[1], axis=1), np.tile(second, window.shape[1])
        has_terms = (own_pixels == other_pixels)[:, None] if operation.local else True
        targets, taps = np.nonzero((first >= 0) & (second >= 0) & has_terms)
        first, second = first[targets, taps], second[targets, taps]
        weights = np.ones(len(targets))
        if operation.matrices and operation.weighted:
            matrix = operation.matrices[axis]
            weights = matrix[own_pixels[targets], first] * matrix[other_pixels[targets], second]
        return targets, first * self.lengths[operation.source] + second, weights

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
        smallest = max(_SMALLEST_GROUP * len(nodes), len(labels) // _MOST_GROUPS)
        merged = np.unique((np.cumsum(sizes) - sizes) // smallest, return_inverse=True)[1][labels]
        for node, groups in zip(nodes, np.split(merged, bounds[1:-1]), strict=True):
            rank = np.argsort(np.argsort(groups, kind="stable"))
            self.groups[node] = groups
            self.positions.setdefault(node, rank if node in whole else rank - np.searchsorted(np.sort(groups), groups))
        return int(merged.max()) + 1

    def extent(self, node: int) -> int:
        """Return the number of positions that a node takes on this axis."""
        return int(self.positions[node].max(initial=0)) + 1


def _sliding(entries: Array, taps: Array) -> tuple[int, int]:
    """Return the size and leading padding of a window that slides one pixel at a time over entries, or zeros."""
    counts = entries[:, spatial.LAST_TAP] - entries[:, spatial.FIRST_TAP]
    if taps.size and np.all(np.diff(entries[:, [spatial.POSITION, spatial.PIXEL, spatial.OTHER_PIXEL]], axis=0) == 1):
        size, padding = counts.max(), counts.max() - counts[0]
        slid = taps.min() - padding + np.arange(len(entries))[:, None] + np.arange(size)
        inside = (slid >= taps.min()) & (slid <= taps.max())
        if np.array_equal(inside.sum(axis=1), counts) and np.array_equal(slid[inside], taps) and counts.min() > 0:
            return size, padding
    return 0, 0


def _by_group(groups: Array, n_groups: int) -> list[Array]:
    """List, for each group, the positions at which it stands, in ascending order."""
    return np.split(np.argsort(groups, kind="stable"), np.cumsum(np.bincount(groups, minlength=n_groups))[:-1])


class _TableWriter:
    """Collects the spans, entries and taps of all steps."""

    def __init__(self) -> None:
        self.spans: list[tuple[int, ...]] = []
        self.entries: list[Array] = []
        self.taps: list[Array] = []
        self.tap_weights: list[Array] = []
        self._n_entries = self._n_taps = 0

    def add(self, axis: _Axis, target: int, operation: Operation | None, links: _Links, n_groups: int) -> int:
        """Write one step's sums on one axis, group by group. Returns the index of its first span."""
        source = operation.source if operation else target
        term_groups, places = axis.groups[source][links.sources], axis.positions[source][links.sources]
        scattered = operation is not None and operation.ends_segment
        members = _by_group(np.zeros(0, int) if scattered else axis.groups[target], n_groups)
        for chosen, own_pairs in zip(_by_group(term_groups, n_groups), members, strict=True):
            owners, taps = links.targets[chosen], places[chosen]
            pairs = np.unique(owners) if scattered else own_pairs
            first, last = (self._n_taps + np.searchsorted(owners, pairs, side) for side in ("left", "right"))
            pixels = np.divmod(axis.needs[target][pairs], axis.lengths[target])
            self.entries.append(np.column_stack([axis.positions[target][pairs], first, last, *pixels]))
            self.taps.append(taps)
            self.tap_weights.append(links.weights[chosen])
            low, high = (taps.min(), taps.max() + 1) if taps.size else (0, 0)
            sliding = _sliding(self.entries[-1], taps)
            self.spans.append((self._n_entries, self._n_entries + len(pairs), low, high, *sliding))
            self._n_entries, self._n_taps = self._n_entries + len(pairs), self._n_taps + len(taps)
        return len(self.spans) - n_groups


def _segments(operations: Sequence[Operation]) -> Iterator[range]:
    """Yield the runs of operations between poolings."""
    start = 0
    for index, operation in enumerate(operations, start=1):
        if operation.ends_segment or index == len(operations):
            yield range(start, index)
            start = index


def _allocate(
    sizes: dict[int, int], operations: Sequence[Operation], whole: set[int], start: int, keeps_nodes: bool
) -> tuple[dict[int, int], int]:
    """Place each node in the work space, and return its total size. Nodes held a group at a time may share slots."""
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
        if last_use[source] == index and source not in whole and source != 0 and not keeps_nodes:
            free.append(offsets[source])
    return offsets, end


@dataclass(frozen=True)
class _Structure:
    """A graph that equals another if they differ at most in their numbers, and so have the same program."""

    description: tuple[Any, ...]
    keeps_nodes: bool
    shapes: Sequence[tuple[int, int]] = field(compare=False)
    operations: Sequence[Operation] = field(compare=False)


def _describe(operation: Operation) -> tuple[Any, ...]:
    arrays = [*operation.windows, *(operation.matrices or ())]
    kind = operation.activation.family.kind if operation.activation else spatial.NO_ACTIVATION
    flags = operation.adds, operation.multiplies, operation.local, operation.ends_segment
    return operation.source, operation.target, kind, *flags, *((array.shape, array.tobytes()) for array in arrays)


def compile_program(
    shapes: Sequence[tuple[int, int]], operations: Sequence[Operation], *, keeps_nodes: bool = False
) -> Program:
    """Return the tables that compute the last operation's target, between equal pixels of two images.

    The last few are remembered. With `keeps_nodes`, no node overwrites another, as a gradient requires.
    """
    return _compiled(_structure(shapes, operations, keeps_nodes))


def program_size(
    shapes: Sequence[tuple[int, int]], operations: Sequence[Operation], *, keeps_nodes: bool = False
) -> ProgramSize:
    """Return what `compile_program`'s result needs. Large tables are not made, so they can be refused in time."""
    return _measured(_structure(shapes, operations, keeps_nodes))


def _structure(shapes: Sequence[tuple[int, int]], operations: Sequence[Operation], keeps_nodes: bool) -> _Structure:
    return _Structure((*shapes, *map(_describe, operations)), keeps_nodes, shapes, operations)


@lru_cache(_REMEMBERED_PROGRAMS)
def _measured(structure: _Structure) -> ProgramSize:
    size = estimated_size(structure.shapes, [structure.operations[i] for i in _needed_positions(structure.operations)])
    return size if size.table_bytes > _SMALL_TABLES else size._replace(vectors=_compiled(structure).vectors)


def _needed_positions(operations: Sequence[Operation]) -> list[int]:
    """List the operations that the last one depends on. Inside a residual block, the other branch is not needed."""
    nodes = {operations[-1].target}
    for operation in reversed(operations):
        if operation.target in nodes:
            nodes.add(operation.source)
    return [index for index, operation in enumerate(operations) if operation.target in nodes]


@lru_cache(_REMEMBERED_PROGRAMS)
def _compiled(structure: _Structure) -> Program:
    shapes = structure.shapes
    activated = [operation for operation in structure.operations if operation.activation]
    activation_number = {operation: index for index, operation in enumerate(activated)}
    order = _needed_positions(structure.operations)
    operations = [structure.operations[index] for index in order]
    nodes = {0, *(operation.target for operation in operations)}
    whole = {operations[-1].target, *(operation.target for operation in operations if operation.ends_segment)}

    axes = [_Axis([shape[k] for shape in shapes], operations, k) for k in (0, 1)]
    segments = list(_segments(operations))
    counts = [[axis.group([(operations[i], axis.links[i]) for i in span], whole) for axis in axes] for span in segments]
    pitch = {node: axes[1].extent(node) | (node not in whole) for node in nodes}  # odd, to spread over cache sets
    sizes = {node: axes[0].extent(node) * pitch[node] for node in nodes}
    longest_row = max(pitch.values())
    offsets, vectors = _allocate(sizes, operations, whole, 3 * longest_row, structure.keeps_nodes)

    writer = _TableWriter()
    nothing = _Links(np.zeros(0, int), np.zeros(0, int), np.zeros(0))
    first_spans = [writer.add(axis, 0, None, nothing, count) for axis, count in zip(axes, counts[0], strict=True)]
    steps = [(*first_spans, 0, 0, offsets[0], pitch[0], 0, spatial.NO_ACTIVATION, 0, shapes[0][1], 0)]
    bounds = []
    for span, groups in zip(segments, counts, strict=True):
        for index in span:
            op = operations[index]
            first_spans = [writer.add(a, op.target, op, a.links[index], n) for a, n in zip(axes, groups, strict=True)]
            places = offsets[op.source], pitch[op.source], offsets[op.target], pitch[op.target]
            kind = op.activation.family.kind if op.activation else spatial.NO_ACTIVATION
            activation = kind, activation_number.get(op, 0)
            merge = spatial.MULTIPLY if op.multiplies else spatial.ADD if op.adds else 0
            steps.append((*first_spans, *places, merge, *activation, shapes[op.target][1], op.weighted))
        cleared = (offsets[op.target], offsets[op.target] + sizes[op.target]) if op.ends_segment else (0, 0)
        bounds.append((span.start + (span.start > 0), span.stop + 1, *groups, *cleared))

    integers = bounds, steps, writer.spans, np.concatenate(writer.entries), np.concatenate([*writer.taps, [0]])
    tables = tuple(np.array(table, np.int64) for table in integers)
    return Program(tables, np.concatenate([*writer.tap_weights, [0.0]]), order, vectors, longest_row)
