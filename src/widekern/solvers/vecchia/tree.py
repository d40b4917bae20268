"""Ordering points from coarse to fine, and choosing the neighbours on which each is conditioned."""

import numpy as np
from numpy.typing import ArrayLike

from widekern._types import Array
from widekern.compute import nearest
from widekern.compute.blocks import whole_grains
from widekern.gram import threads, tiles

ABSENT = -1
"""The row of a slot that holds no point."""

_GROUPS_AT_A_TIME = 2048
_THINNING = 4  # from one scale of a new point's neighbours to the next
_NEAR_SHARE = 0.5  # of those neighbours, that are simply the nearest
_FARTHEST = 1e100
_HOLLOW = 0.2  # the empty share of the ball around the nearest points, beyond which its centre is in a gap


def _shares(total: int, count: int) -> Array:
    return np.diff(total * np.arange(count + 1) // count)


class Tree:
    """Points in a k-d tree, each with a rank. The points below any power of two of the ranks are spread evenly.

    The ranks go level by level. The last level is every second point of the tree, the one before is every second of the
    others, and so on, which is the maximum-minimum distance ordering of Guinness (2018) at the cost of a sort.

    Attributes
    ----------
    levels : list of array
        The points of each level, the coarsest first. Within a level, points that follow each other lie together.
    """

    def __init__(self, points: Array) -> None:
        n = len(points)
        capacity = max(1 << (n - 1).bit_length(), nearest.LEAF)
        self._points, self._rows = points.copy(), np.arange(n, dtype=np.intp)
        self._boxes = np.zeros((2 * capacity // nearest.LEAF, 2, points.shape[1]))
        nearest.arrange(self._points, self._rows, self._boxes, capacity)
        self.points = points
        steps = 1 << np.arange((n - 1).bit_length())[::-1]
        self.levels = [self._rows[:1], *(self._rows[step :: 2 * step] for step in steps)]
        self.rank_as(np.concatenate(self.levels))

    def rank_as(self, order: Array) -> None:
        """Rank the points in this order."""
        self.ranks = np.empty(len(order), np.intp)
        self.ranks[order] = np.arange(len(order))
        self._ranks = self.ranks[self._rows]
        padding = len(self._boxes) // 2 * nearest.LEAF - len(order)
        layers = [np.pad(self._ranks, (0, padding), constant_values=len(order)).reshape(-1, nearest.LEAF).min(axis=1)]
        while len(layers[-1]) > 1:
            layers.append(layers[-1].reshape(-1, 2).min(axis=1))
        self._earliest = np.concatenate([[0], *reversed(layers)])

    def gather(self, centres: Array, limits: ArrayLike, quotas: ArrayLike) -> Array:
        """Return each group's neighbours, as `nearest.gather` chooses them, with `ABSENT` where there are too few."""
        quotas = np.array(quotas, np.intp)
        centres = np.broadcast_to(centres, (len(centres), len(quotas), centres.shape[2]))
        limits = np.broadcast_to(np.asarray(limits, np.intp), centres.shape[:2])
        found = np.empty((len(centres), quotas.sum()), np.int32)

        def search(part: slice) -> None:
            queries = centres[part].copy(), limits[part].copy(), quotas
            positions = nearest.gather(self._points, self._ranks, self._boxes, self._earliest, *queries)
            found[part] = np.where(positions < 0, ABSENT, self._rows[positions])

        threads.run(search, tiles.split(len(centres), _GROUPS_AT_A_TIME) if len(centres) else [])
        return found

    def targets(self, n_neighbours: int, width: int) -> tuple[Array, Array]:
        """Split the points into a head, of more than `n_neighbours`, and rows of this width that lie together."""
        count = np.searchsorted(np.cumsum([len(level) for level in self.levels]), n_neighbours + 1) + 1
        padded = [np.pad(level, (0, -len(level) % width), constant_values=ABSENT) for level in self.levels[count:]]
        rest = np.concatenate([self._rows[:0], *padded]).reshape(-1, width)
        return np.concatenate(self.levels[:count]), rest.astype(np.int32)

    def blocks(self, targets: Array, n_neighbours: int) -> Array:
        """Put earlier neighbours before each row of targets. Every target adds its share, so none is left out."""
        centres = self.points[np.where(targets == ABSENT, targets[:, :1], targets)]
        found = self.gather(centres, self.ranks[targets[:, :1]], _shares(n_neighbours, targets.shape[1]))
        return np.hstack([padded_to_grains(found), targets])

    def around(self, centres: Array, count: int, limits: ArrayLike | None = None) -> Array:
        """Choose neighbours on every scale: the nearest points, and the nearest of ever thinner samples.

        In a gap the nearest points all lie on one side, and the thinner samples reach across it.
        """
        n = len(self.points)
        if count >= n and limits is None:
            return np.broadcast_to(np.arange(n, dtype=np.int32), (len(centres), n))
        near = int(np.ceil(_NEAR_SHARE * count))
        sizes = np.array([size for level in range(1, 5) if (size := n // _THINNING**level) >= count], int)
        quotas = [near, *_shares(count - near, len(sizes))] if len(sizes) else [count]
        ends = np.minimum(np.append(n, sizes), n if limits is None else np.reshape(limits, (-1, 1)))
        return self.gather(centres[:, None], ends, quotas)

    def are_in_gaps(self, centres: Array, count: int) -> Array:
        """Tell which centres lie in an empty space that is large beside the spacing of their `count` neighbours."""
        ends = self.gather(centres[:, None], len(self.points), [int(np.ceil(_NEAR_SHARE * count))])[:, [0, -1]]
        first, last = np.linalg.norm(self.points[ends] - centres[:, None], axis=2).T
        return np.asarray(first > _HOLLOW ** (1 / centres.shape[1]) * last)

    def cells(self, points: Array, count: int) -> tuple[Array, Array]:
        """Group new points that can share `count` neighbours. Return the groups' centres, and each point's group.

        Space is halved along every axis until a cell is small beside the distance to its own nearest points. So a
        point's cell, and with it its prediction, does not depend on which other points are asked about.
        """
        n, d = self.points.shape
        if count >= n:
            return np.zeros((1, d)), np.zeros(len(points), int)
        points = np.clip(points, -_FARTHEST, _FARTHEST)
        reach = max(np.abs(points).max(), 8 * np.abs(self._boxes[1]).max(), np.finfo(float).tiny)
        edge = 2.0 ** np.ceil(np.log2(reach) + 1)
        centres, cell = np.zeros((1, d)), np.zeros(len(points), int)
        waiting, labels, finished = np.arange(len(points)), np.empty(len(points), int), []
        near, total = int(np.ceil(_NEAR_SHARE * count)), 0
        while len(waiting):
            corner = (points[waiting] >= centres[cell]) @ (1 << np.arange(d))
            children, cell = np.unique((cell << d) + corner, return_inverse=True)
            centres = centres[children >> d] + edge * ((children[:, None] >> np.arange(d) & 1) - 0.5)
            last = self.gather(centres[:, None], n, [near])[:, -1]
            radii = np.linalg.norm(self.points[last] - centres, axis=1)
            rounding = np.finfo(float).eps * np.abs(centres).max(axis=1)
            is_small = edge * np.sqrt(d) / 2 <= np.maximum(min(0.7, 1.4 / d) * radii, 4 * d * rounding + 1e-30 * reach)
            is_done = is_small[cell]
            labels[waiting[is_done]] = total + (np.cumsum(is_small) - 1)[cell[is_done]]
            finished.append(centres[is_small])
            waiting, cell, edge, total = waiting[~is_done], cell[~is_done], edge / 2, total + is_small.sum()
        return np.concatenate(finished), labels


def padded_to_grains(rows: Array) -> Array:
    """Add absent slots to each row, up to a length that the compiled loop takes."""
    return np.pad(rows, [(0, 0), (0, whole_grains(rows.shape[1]) - rows.shape[1])], constant_values=ABSENT)
