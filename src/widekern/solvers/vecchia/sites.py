"""Rows that share their inputs, or nearly, taken as one more precise measurement.

Many readings at one place would otherwise be each other's only neighbours, and hide every other place.
"""

import numpy as np

from widekern._types import Array
from widekern.kernels import Kernel
from widekern.kernels.metric import Metric
from widekern.kernels.operations import kernel_tile
from widekern.solvers.vecchia.tree import Tree

_PROBES = 24
_MEMBERS = 32  # of a probed cell, that stand for all of it
_MOST_LABELS = 2.0**62


class Pool:
    """Rows in groups, each of which is summarised by its mean, weighted by precision.

    Attributes
    ----------
    noise : array
        The noise variance of each group's mean.
    shares : array
        Each row's weight in that mean.
    """

    def __init__(self, group: Array, noise: Array) -> None:
        self.group = group
        precisions = np.bincount(group, 1 / noise)
        self.noise, self.shares = 1 / precisions, 1 / noise / precisions[group]

    def means(self, columns: Array) -> Array:
        """Return each group's mean of each column."""
        return np.column_stack([np.bincount(self.group, self.shares * column) for column in columns.T])

    def centres(self, X: Array) -> Array:
        """Return each group's mean of the inputs, which is exact for an input that its rows all share."""
        origins = np.empty((len(self.noise), X.shape[1]))
        origins[self.group] = X
        return origins + self.means(X - origins[self.group])


def close_groups(kernel: Kernel, tree: Tree, X: Array, noise: Array, enough: int, tolerance: float) -> Array | None:
    """Label rows by the coarsest grid whose cells can each be taken as one measurement at its centre, if any can.

    Where a function is smooth and the rows are dense and noisy, a prediction needs thousands of them. A cell's mean
    differs from the value at its centre only by the function's curvature, which the kernel gives, and whose variance
    may be `tolerance` times that mean's noise. The grid stops growing once it has no more than `enough` cells.
    """
    points, n = tree.points - tree.points.min(axis=0), len(X)
    probes = np.random.default_rng(0).integers(n, size=_PROBES)
    fourth = tree.gather(tree.points[probes, None], n, [min(4, n)])[:, -1]
    edge = float(np.median(np.linalg.norm(points[fourth] - points[probes], axis=1)))
    groups, count = None, n
    while count > enough and edge > 0 and np.prod(shape := points.max(axis=0) // edge + 1) < _MOST_LABELS:
        labels = np.ravel_multi_index(tuple((points // edge).astype(int).T), shape.astype(int))
        if np.mean([_pooling_error(kernel, X, noise, labels == labels[row]) for row in probes]) > tolerance:
            break
        cells, groups = np.unique(labels, return_inverse=True)
        edge, count = edge * 2 ** (2 / max(points.shape[1], 2)) ** 0.5, len(cells)
    return groups if count < n / 2 else None


def without_misplaced(pool: Pool, metric: Metric, X: Array, points: Array) -> Array:
    """Return the groups, with those taken apart whose mean input is not among their rows, as across the date line.

    `points` are the rows in the metric.
    """
    middles = pool.means(points)
    radii = pool.means(np.linalg.norm(points - middles[pool.group], axis=1, keepdims=True))[:, 0]
    is_misplaced = np.linalg.norm(metric(pool.centres(X)) - middles, axis=1) > radii
    labels = np.where(is_misplaced[pool.group], len(radii) + np.arange(len(X)), pool.group)
    return np.unique(labels, return_inverse=True)[1]


def _pooling_error(kernel: Kernel, X: Array, noise: Array, is_member: Array) -> float:
    """Return the variance of a cell's mean about the function at its centre, over the noise variance of that mean."""
    members = np.flatnonzero(is_member)
    rows = members[:: -(-len(members) // _MEMBERS)]
    pool = Pool(np.zeros(len(rows), int), noise[rows])
    inputs, contrast = np.vstack([X[rows], pool.centres(X[rows])]), np.append(pool.shares, -1.0)
    return float(abs(contrast @ kernel_tile(kernel, inputs, inputs) @ contrast) * np.sum(1 / noise[members]))
