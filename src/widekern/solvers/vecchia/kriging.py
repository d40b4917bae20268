"""Predictions from the rows near each new point, and draws in which new points are also conditioned on each other."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from widekern._progress import track
from widekern._types import Array
from widekern.compute import blocks
from widekern.gram.jobs import itself
from widekern.gram.resources import Resources
from widekern.kernels import Kernel
from widekern.kernels.metric import Metric
from widekern.kernels.operations import checked_diag, kernel_tile
from widekern.kernels.radial_terms import RadialTerms
from widekern.solvers.factor import add_to_diagonal, cholesky, pivot_rounding, solve_lower, with_jitter
from widekern.solvers.vecchia.local import LARGEST_COMPILED, NO_DATA, covariance_factor, table_of
from widekern.solvers.vecchia.sites import Pool, close_groups, without_misplaced
from widekern.solvers.vecchia.tree import ABSENT, Tree, padded_to_grains

_WIDTHS = 4, 12, 32  # the new points in a compiled block; a cell with more takes several blocks
_CROWDED = 192  # new points in a cell, beyond which one factorisation by LAPACK is the faster
_LONGEST = 2048  # new points in one product with a cell's factor
_BLOCKS_AT_A_TIME, _CELLS_AT_A_TIME = 128, 16
_IN_A_GAP, _MOST_IN_A_GAP = 3, 1000  # times as many neighbours, and a limit on that number
_DRAWN_TOGETHER = 64
POOLING_TOLERANCE = 0.015
"""It is small because the errors of neighbouring pools have one sign, and so add up."""
_LEAST_JITTER = 1e-11


class Asked(NamedTuple):
    """Functionals of the process at some places."""

    kernel: Kernel
    """Their covariance is kernel(X, X), and that with the process at some rows is kernel(X, support_rows(rows))."""
    X: Array
    places: Array
    """The inputs near which each functional's neighbours are sought."""
    support_rows: Callable[[Array], Array] = itself


def _rows_by_label(labels: Array, width: int) -> tuple[Array, Array]:
    """Lay out the positions that share a label in rows of this width. Return each row's label, and the rows."""
    order = np.argsort(labels, kind="stable")
    names, starts, counts = np.unique(labels[order], return_index=True, return_counts=True)
    heights = -(-counts // width)
    rows = np.full((heights.sum(), width), ABSENT)
    rows.ravel()[np.arange(len(order)) + np.repeat((np.cumsum(heights) - heights) * width - starts, counts)] = order
    return np.repeat(names, heights), rows


def _lists_by_label(labels: Array, longest: int) -> list[Array]:
    """List the positions that share a label, in the order of the labels, and at most so many at a time."""
    order = np.argsort(labels, kind="stable")
    groups = np.split(order, np.flatnonzero(np.diff(labels[order])) + 1)
    return [group[start : start + longest] for group in groups for start in range(0, len(group), longest)]


def _whitened(kernel: Kernel, asked: Asked, near: Array) -> tuple[Array, Array]:
    """Return L^-1 times some rows' covariance with the functionals, and L^-1 times those rows' columns."""
    d = asked.places.shape[1]
    X = np.ascontiguousarray(near[:, :d])
    size = float(kernel.unchecked_diag(X).mean()) or 1.0
    lower, _ = with_jitter(lambda jitter: covariance_factor(kernel, X, near[:, d] + jitter * size), np.float64)
    cross = kernel_tile(asked.kernel, asked.X, asked.support_rows(X))
    return solve_lower(lower, cross.T), solve_lower(lower, near[:, d + 1 :])


def _predict_cells(kernel: Kernel, cells: list[tuple[Asked, Array]]) -> tuple[Array, Array]:
    """Predict any functionals from their cells' neighbours, through the kernels' own tiles."""
    means, variances = [], []
    for asked, near in cells:
        cross, columns = _whitened(kernel, asked, near)
        means.append(cross.T @ columns)
        variances.append(asked.kernel.unchecked_diag(asked.X) - np.einsum("ij,ij->j", cross, cross))
    return np.concatenate(means), np.concatenate(variances)


def _predict_blocks(terms: RadialTerms, m: int, table: Array) -> tuple[Array, Array]:
    """Predict the process's values by the compiled loop. The new points follow `m` neighbours, with values of zero."""

    def solved(jitter: float) -> blocks.Solved:
        table[:, :m, terms.profiles.maps.shape[1]] += jitter * terms.profiles.amplitudes.sum()
        return blocks.solve(table, m, terms.profiles, blocks.PREDICT, 1.0)[0]

    table = terms.with_coordinates(table).copy()  # a cluster may send it read-only
    errors, variances, _ = with_jitter(solved, np.float64)[0]
    return -errors.reshape(-1, errors.shape[2]), variances.ravel()


class Kriging:
    """Predicts some columns of values from distinct, noisy rows, of which each new point uses `count`.

    Rows that are too close for the kernel to tell apart, given their noise, are first pooled.
    """

    def __init__(
        self,
        kernel: Kernel,
        metric: Metric,
        tree: Tree,
        X: Array,
        noise: Array,
        columns: Array,
        count: int,
        tolerance: float,
    ) -> None:
        self.is_pooled = False
        if len(X) > count and (groups := close_groups(kernel, tree, X, noise, count, tolerance)) is not None:
            pool = Pool(without_misplaced(Pool(groups, noise), metric, X, tree.points), noise)
            X, noise, columns = pool.centres(X), pool.noise, pool.means(columns)
            tree, self.is_pooled = Tree(metric(X)), True
        self.X = X
        self._kernel, self._metric, self._tree, self._count = kernel, metric, tree, count
        self._table, self._n_columns = table_of(X, noise, columns), columns.shape[1]

    def _cells(self, asked: Asked) -> tuple[Array, Array]:
        """Return the neighbours of each cell that holds some of the functionals, and each functional's cell."""
        centres, labels = self._tree.cells(self._metric(asked.places), self._count)
        return self._tree.around(centres, self._count), labels

    def predict(self, asked: Asked, resources: Resources) -> tuple[Array, Array]:
        """Return the functionals' means for each column, and their variances.

        In a gap no row screens off the others, so more are used. Its cells are large and few, which pays for that.
        """
        centres, labels = self._tree.cells(self._metric(asked.places), self._count)
        counts, more = np.full(len(centres), self._count), min(_IN_A_GAP * self._count, _MOST_IN_A_GAP, len(self.X))
        if more > self._count:
            counts[self._tree.are_in_gaps(centres, self._count)] = more
        means, variances = np.empty((len(labels), self._n_columns)), np.empty(len(labels))
        for count in np.unique(counts).tolist():
            is_chosen = counts == count
            rows, near = np.flatnonzero(is_chosen[labels]), self._tree.around(centres[is_chosen], count)
            own_labels = (np.cumsum(is_chosen) - 1)[labels[rows]]
            means[rows], variances[rows] = self._predict(_some(asked, rows), near, own_labels, resources)
        return means, variances

    def predict_from(self, asked: Asked, count: int, resources: Resources) -> tuple[Array, Array]:
        """Predict a few functionals from another number of neighbours, which are centred on each."""
        return self._predict(
            asked, self._tree.around(self._metric(asked.places), count), np.arange(len(asked.X)), resources
        )

    def _predict(self, asked: Asked, near: Array, labels: Array, resources: Resources) -> tuple[Array, Array]:
        n, d = asked.places.shape
        checked_diag(asked.kernel, asked.X)
        means, variances = np.empty((n + 1, self._n_columns)), np.empty(n + 1)  # the last is for absences
        terms = RadialTerms.of(self._kernel, d) if asked.kernel is self._kernel else None
        crowds = np.bincount(labels)[labels]
        is_compiled = (crowds <= _CROWDED) & (terms is not None and near.shape[1] + _WIDTHS[-1] <= LARGEST_COMPILED)
        tasks: list[tuple[Array, Callable[[], Callable[[], Any]]]] = []

        def of_blocks(cells: Array, rows: Array) -> Callable[[], Any]:
            assert terms is not None
            known, new = (
                self._table.take(padded_to_grains(near[cells]), axis=0),
                np.zeros((*rows.shape, self._table.shape[1])),
            )
            new[:, :, :d] = asked.X[rows]
            return partial(_predict_blocks, terms, known.shape[1], np.hstack([known, new]))

        def of_cells(groups: list[Array]) -> Callable[[], Any]:
            cells = [(_some(asked, rows), self._table[near[labels[rows[0]]]]) for rows in groups]
            return partial(_predict_cells, self._kernel, cells)

        widths = np.take(_WIDTHS, np.searchsorted(_WIDTHS, crowds), mode="clip")
        for width in _WIDTHS:
            points = np.flatnonzero(is_compiled & (widths == width))
            cells, rows = _rows_by_label(labels[points], width)
            rows = np.append(points, ABSENT)[rows]
            for start in range(0, len(rows), _BLOCKS_AT_A_TIME):
                part = slice(start, start + _BLOCKS_AT_A_TIME)
                tasks.append((rows[part].ravel(), partial(of_blocks, cells[part], rows[part])))
        points = np.flatnonzero(~is_compiled)
        groups = [points[group] for group in _lists_by_label(labels[points], _LONGEST)]
        for start in range(0, len(groups), _CELLS_AT_A_TIME):
            some = groups[start : start + _CELLS_AT_A_TIME]
            tasks.append((np.concatenate(some), partial(of_cells, some)))

        def place(task: tuple[Array, Any], result: tuple[Array, Array]) -> None:
            means[task[0]], variances[task[0]] = result

        with track("Predicting") as update:
            resources.run(lambda task: task[1](), tasks, place, update)
        return means[:-1], np.maximum(variances[:-1], 0)

    def covariance(self, asked: Asked, most_rows: int) -> Array | None:
        """Return the functionals' covariance given all their neighbours at once, unless those are too many."""
        rows = np.unique(self._cells(asked)[0])
        if len(rows) > max(most_rows, self._count):
            return None
        cross = _whitened(self._kernel, asked, self._table[rows])[0]
        return kernel_tile(asked.kernel, asked.X, asked.X) - cross.T @ cross

    def correlate(self, asked: Asked, normals: Array) -> None:
        """Turn independent normal numbers, a row for each functional, into draws of the predictions' errors, in place.

        The functionals are drawn from coarse to fine, and each cell's are conditioned on its rows and on earlier draws.
        """
        (near, labels), tree, d = self._cells(asked), Tree(self._metric(asked.places)), asked.places.shape[1]
        stages = np.empty(len(labels), int)
        for level, points in enumerate(tree.levels):
            stages[points] = (level + len(tree.levels) % 2) // 2
        groups = _lists_by_label(stages * len(near) + labels, _DRAWN_TOGETHER)
        tree.rank_as(np.concatenate(groups))
        centres = np.array([tree.points[group].mean(axis=0) for group in groups])
        drawn = tree.around(centres, _DRAWN_TOGETHER, tree.ranks[[group[0] for group in groups]])
        with track("Drawing") as update:
            for done, (group, earlier) in enumerate(zip(groups, drawn, strict=True), start=1):
                rows = np.append(earlier[earlier != ABSENT], group)
                own, known = _some(asked, rows), len(rows) - len(group)
                cross = _whitened(self._kernel, own, self._table[near[labels[group[0]]], : d + 1])[0]
                lower = _root(kernel_tile(own.kernel, own.X, own.X), cross)
                before = solve_lower(lower[:known, :known], normals[rows[:known]])
                normals[group] = lower[known:] @ np.vstack([before, normals[group]])
                update(done / len(groups))


def _some(asked: Asked, rows: Array) -> Asked:
    return asked._replace(X=asked.X[rows], places=asked.places[rows])


def _root(prior: Array, cross: Array) -> Array:
    """Factorise prior - cross' cross, whose rounding errors go with the size of the prior."""
    diagonal = np.maximum(np.diagonal(prior), 1 / NO_DATA)

    def factorise(jitter: float) -> Array:
        matrix = prior - cross.T @ cross
        add_to_diagonal(matrix, (jitter + _LEAST_JITTER) * diagonal)
        return cholesky(matrix, pivot_rounding(diagonal, matrix.dtype))

    return with_jitter(factorise, np.float64)[0]
