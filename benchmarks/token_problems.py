"""The sequences and graphs that `tokens.py` and its peer are timed on. This needs only NumPy."""

from typing import NamedTuple

import numpy as np


class Problem(NamedTuple):
    """Examples of `shortest` to `longest` tokens, under `depth` layers of attention or of aggregation, with ReLUs."""

    shortest: int
    longest: int
    channels: int
    depth: int
    count: int
    """The number of examples on each side of widekern's matrix."""
    batches: tuple[int, ...]
    """The numbers that Neural Tangents is tried with."""
    positions: bool = False
    """Whether attention has positional encodings."""
    degree: int = 0
    """The mean number of a node's neighbours. It is 0 for sequences."""
    pooled: bool = True
    """Whether whole examples are compared, rather than the nodes of one graph."""


PROBLEMS = {
    "attention-32": Problem(32, 32, 16, depth=2, count=384, batches=(16, 32, 64)),
    "attention-128": Problem(128, 128, 16, depth=2, count=96, batches=(4, 8, 16)),
    "attention-ragged": Problem(16, 64, 16, depth=2, count=320, batches=(4, 8, 16), positions=True),
    "graphs-32": Problem(32, 32, 16, depth=3, count=384, batches=(8, 16, 32), degree=3),
    "graphs-ragged": Problem(16, 64, 16, depth=3, count=320, batches=(4, 8, 16), degree=3),
    "nodes": Problem(2708, 2708, 64, depth=2, count=1, batches=(1,), degree=4, pooled=False),
}


def examples(problem, count, seed):
    """Draw the features and the edges of some examples. A longer list starts with the same ones."""
    random, drawn = np.random.default_rng(seed), []
    for _ in range(count):
        length = random.integers(problem.shortest, problem.longest + 1)
        edges = random.integers(length, size=(length * problem.degree // 2, 2))
        features = random.standard_normal((length, problem.channels), dtype=np.float32)
        drawn.append((features, edges[edges[:, 0] != edges[:, 1]]))
    return drawn


def normalised_adjacency(n_nodes, edges):
    """Return the dense matrix by which `layers.Aggregate()` multiplies."""
    matrix = np.eye(n_nodes, dtype=np.float32)
    matrix[edges[:, 0], edges[:, 1]] = matrix[edges[:, 1], edges[:, 0]] = 1
    scales = matrix.sum(axis=1) ** -0.5
    return scales[:, None] * matrix * scales
