"""Choosing an activation's landmarks among a sample of its inputs, by k-means."""

import numpy as np
from scipy import sparse

from widekern._types import Array
from widekern.gram import threads, tiles
from widekern.layers import Activation
from widekern.models.sketch.mirror import Mirror

_ITERATIONS = 5
_SCORES_AT_A_TIME = 2**19


def is_homogeneous(activation: Activation) -> bool:
    """Tell whether scaling one input only scales the dual. If so, nothing but a landmark's direction matters."""
    variances = np.array([[0.3], [7.0]])
    correlations = np.array([-0.4, 0.5, 0.9])
    first, second = activation.dual(variances, np.ones(3), correlations * variances**0.5)
    return bool(np.allclose(first * second[-1], second * first[-1], rtol=1e-9, atol=0))


def _lengths(vectors: Array) -> Array:
    return np.sqrt(np.einsum("ij,ij->i", vectors, vectors))


def _directions(vectors: Array) -> Array:
    lengths = _lengths(vectors)
    return vectors / np.where(lengths > 0, lengths, 1)[:, None]


def _distinct(points: Array, random: np.random.Generator) -> Array:
    """Return the position of one copy of each point, in random order. Blank patches have thousands of copies."""
    fingerprints = np.einsum("ij,j->i", points, random.standard_normal(points.shape[1]))
    return random.permutation(np.unique(fingerprints, return_index=True)[1])


def _nearest(points: Array, centres: Array) -> Array:
    offsets, nearest = _lengths(centres) ** 2 / 2, np.empty(len(points), np.intp)

    def assign(rows: slice) -> None:
        scores = points[rows] @ centres.T
        scores -= offsets
        nearest[rows] = scores.argmax(axis=1)

    threads.run(assign, tiles.split(len(points), max(_SCORES_AT_A_TIME // len(centres), 64)))
    return nearest


def with_mirror_images(points: Array, mirror: Mirror | None) -> Array:
    """Return the points, followed by their mirror images if there is a mirror."""
    return points if mirror is None else np.concatenate([points, mirror(points)])


def choose_landmarks(
    points: Array, count: int, *, spherical: bool, mirror: Mirror | None, random: np.random.Generator
) -> Array:
    """Return up to `count` landmarks. With few enough distinct points, those points themselves are the landmarks.

    If `spherical`, the landmarks are directions, and long points count for more than short ones. With a mirror, the
    second half of the landmarks are the mirror images of the first.
    """
    weights = _lengths(points) if spherical else np.ones(len(points), points.dtype)
    points = _directions(points) if spherical else points
    count = count if mirror is None else max(count // 2, 1)
    distinct = _distinct(points, random)
    centres = points[distinct[:count]]
    for _ in range(_ITERATIONS if len(distinct) > count else 0):
        candidates = with_mirror_images(centres, mirror)
        places = _nearest(points, candidates), np.arange(len(points))
        members = sparse.csr_array((weights, places), shape=(len(candidates), len(points)))
        sums, totals = members @ points, members.sum(axis=1)
        if mirror is not None:
            sums = sums[:count] + mirror(sums[count:])
            totals = totals[:count] + totals[count:]
        occupied = totals > 0
        centres[occupied] = sums[occupied] / totals[occupied, None]
        centres = _directions(centres) if spherical else centres
    return with_mirror_images(centres, mirror)
