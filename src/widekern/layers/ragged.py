"""Sequences of unequal length, and graphs, as the rows of one array.

Tiles, solvers, caches and model files all work on arrays with a row for each example. A packed row holds an example's
counts, its features, the entries of its adjacency matrix if it is a graph, and then zeros. Packed rows are told from
images by their number of axes.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from widekern._checks import finite_array
from widekern._errors import InputError
from widekern._types import Array
from widekern.layers.input_graph import Graph, node_numbers

_MARK = (1,) * 5
"""The start of a packed row's shape. No image or volume has that many axes."""
LENGTH, CHANNELS, ENTRIES, _HEADER = range(4)
"""The counts at the start of a row. A sequence has -1 entries, since it has no adjacency matrix."""
_LARGEST_COUNT = 2**24  # float32 holds every whole number up to this


class Example(NamedTuple):
    """One sequence or graph."""

    features: Array
    entries: Array | None = None
    """A graph's adjacency matrix as three rows: the receiving nodes, the sending nodes and the weights."""


def is_packed(shape: tuple[int, ...]) -> bool:
    """Tell whether this is the shape of one packed example."""
    return shape[:-1] == _MARK


def refuse_packed(what: str, X: Array) -> None:
    """Keep packed rows from anything that would take their numbers for inputs."""
    if is_packed(X.shape[1:]):
        raise InputError(f"{what} needs examples of one shape, and not graphs or sequences of unequal length")


def is_ragged(X: Any, axes: int = 2) -> bool:
    """Tell whether X is a graph, a list of graphs, or a list of arrays with this many axes that differ in length."""
    is_list = isinstance(X, list | tuple) or (getattr(X, "dtype", None) == np.dtype(object) and X.ndim == 1)
    if not is_list:
        return isinstance(X, Graph)
    if any(isinstance(item, Graph) for item in X):
        return True
    try:
        return len(X) > 0 and np.ndim(next(iter(X))) == axes and (hasattr(X, "dtype") or len({*map(len, X)}) > 1)
    except (TypeError, ValueError):
        return False


def _example(name: str, item: Any) -> Example:
    if isinstance(item, Graph):
        entries = np.array(item._entries())
        return Example(item.features, entries[:, np.lexsort(entries[1::-1])])
    features = finite_array(name, item, keep_float32=True)
    if features.ndim != 2:
        raise InputError(
            f"{name} must be a sequence of shape (length, channels), but its shape is {features.shape}. "
            "If it has one number at each position, reshape it to (-1, 1)."
        )
    return Example(features)


def pack(name: str, X: Any) -> Array:
    """Return sequences or graphs as packed rows. They are float32 if all the features are."""
    if isinstance(X, Graph):
        raise InputError(f"{name} is one graph. Pass a list of graphs, or compare its nodes with kernels.Nodes.")
    if isinstance(X, np.ndarray) and is_packed(X.shape[1:]):
        return X
    examples = [_example(f"{name}[{index}]", item) for index, item in enumerate(X)]
    if not examples:
        raise InputError(f"{name} is empty")
    rows: list[list[Any]] = []
    for index, (features, entries) in enumerate(examples):
        if (entries is None) != (examples[0].entries is None):
            raise InputError(f"{name} must hold only graphs or only sequences")
        if features.shape[1] != (channels := examples[0].features.shape[1]):
            raise InputError(f"{name}[{index}] has {features.shape[1]} channels, but {name}[0] has {channels}")
        counts = [*features.shape, -1 if entries is None else entries.shape[1]]
        if max(counts) > _LARGEST_COUNT:
            raise InputError(f"{name}[{index}] is too large: the limit is {_LARGEST_COUNT:,} positions, or edges")
        rows.append([counts, features.ravel(), [] if entries is None else entries.ravel()])
    dtype = np.result_type(*{example.features.dtype for example in examples})
    packed = np.zeros((len(rows), max(sum(map(len, parts)) for parts in rows)), dtype)
    for row, parts in zip(packed, rows, strict=True):
        np.concatenate(parts, out=row[: sum(map(len, parts))])
    return packed.reshape(len(rows), *_MARK, -1)


def widened(packed: Array, size: int) -> Array:
    """Pad packed rows with zeros until each has at least this many numbers."""
    missing = size - packed.shape[-1]
    return np.pad(packed, [*[(0, 0)] * (packed.ndim - 1), (0, missing)]) if missing > 0 else packed


def counts_of(packed: Array) -> Array:
    """Return the counts at the start of each row, once they have proved to fit the rows."""
    counts = packed.reshape(len(packed), -1)[:, :_HEADER].astype(np.float64)
    if counts.shape[1] == _HEADER:
        sizes = _HEADER + counts[:, LENGTH] * counts[:, CHANNELS] + 3 * np.maximum(counts[:, ENTRIES], 0)
        alike = np.ptp(counts[:, CHANNELS]) == 0 and np.ptp(np.sign(counts[:, ENTRIES] + 1)) == 0
        if alike and np.all(counts >= [1, 1, -1]) and np.all(counts % 1 == 0) and sizes.max() <= packed.shape[-1]:
            return counts.astype(np.int64)
    raise InputError(f"examples of shape {packed.shape[1:]} are neither images nor sequences or graphs of one kind")


def unpack(packed: Array) -> list[Example]:
    """Return the examples that packed rows hold. Their features are views of the rows."""
    examples = []
    rows = packed.reshape(len(packed), -1)[:, _HEADER:]
    for row, (length, channels, n_entries) in zip(rows, counts_of(packed).tolist(), strict=True):
        features, rest = row[: length * channels].reshape(length, channels), row[length * channels :]
        entries = None if n_entries < 0 else rest[: 3 * n_entries].reshape(3, n_entries)
        if entries is not None:
            node_numbers("a graph's edges", entries[:2], length)
        examples.append(Example(features, entries))
    return examples


def features_in(values: Array, X: Array) -> list[Array]:
    """Return a view of each example's features in an array that is laid out like X, such as a derivative by X."""
    if not is_packed(X.shape[1:]):
        return list(values)
    rows = values.reshape(len(values), -1)[:, _HEADER:]
    return [row[: n * c].reshape(n, c) for row, (n, c, _) in zip(rows, counts_of(X), strict=True)]


def check_alike(first: Array, second: Array, names: tuple[str, str]) -> None:
    """Refuse two sets of packed rows unless both hold sequences, or both graphs, with the same channels."""
    kinds = [
        f"{'sequences' if n_entries < 0 else 'graphs'} with {channels} channels"
        for _, channels, n_entries in (counts_of(first[:1])[0], counts_of(second[:1])[0])
    ]
    if kinds[0] != kinds[1]:
        raise InputError(f"{names[0]} holds {kinds[0]}, but {names[1]} holds {kinds[1]}")
