"""One learned kernel, solved on the training rows."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from widekern._progress import Update
from widekern._types import Array
from widekern.gram import threads, tiles
from widekern.kernels import Kernel
from widekern.kernels.wrappers import Mapped
from widekern.models.committee.cells import Cells, largest_solve
from widekern.models.committee.systems import OFFSET, factor_of, gram, inverse_factor_of
from widekern.solvers import factor

_NUMBERS_AT_A_TIME = 2**19


def unwrapped(kernel: Kernel, values: Array) -> tuple[Kernel, Array]:
    """Return the kernel inside all of a kernel's maps, and the rows that it gets, so that they are mapped only once."""
    bands = [values[band] for band in tiles.split_rows(len(values), values.shape[1], _NUMBERS_AT_A_TIME)]
    while isinstance(kernel, Mapped):
        kernel, bands = kernel.kernel, [kernel.subkernel_inputs(rows)["kernel"] for rows in bands]
    return kernel, np.vstack(bands)


class Problem(NamedTuple):
    """A learned kernel and its relative noise, with the features and the scaled targets of all training rows."""

    kernel: Kernel
    noise: float
    values: Array
    targets: Array


class Solved(NamedTuple):
    """A solution, with each training row's prediction from the other rows and the relative variance of that."""

    solution: Solution
    left_out: Array
    variances: Array


@dataclass
class Solution:
    """The posterior of one kernel in each of its cells."""

    kernel: Kernel
    noise: float
    """The variance of the noise, relative to the kernel."""
    cells: Cells
    duals: Array
    """Indexed [cell, row, output]."""

    @classmethod
    def all_of(cls, problems: Sequence[Problem], cell_rows: int, update: Update) -> list[Solved]:
        """Solve several problems on all threads, which share either the problems or each one's cells."""
        found: list[Solved] = []
        n_rows = len(problems[0].values)
        run = threads.run if largest_solve(n_rows, cell_rows) == n_rows else threads.in_turn
        run(lambda problem: cls._of(problem, cell_rows), problems, lambda _, solved: found.append(solved), update)
        return found

    @classmethod
    def _of(cls, problem: Problem, cell_rows: int) -> Solved:
        (inner, mapped), targets = unwrapped(problem.kernel, problem.values), problem.targets
        cells = Cells.of(mapped, cell_rows)
        duals = np.empty((*cells.rows.shape, targets.shape[1]), np.float32)
        left_out, variances = np.empty(targets.shape), np.empty(len(targets))

        def solve(cell: int) -> None:
            threads.checkpoint()
            rows, core = cells.rows[cell], slice(-cells.core_sizes[cell], None)
            lower = factor_of(gram(inner, mapped[rows], mapped[rows]), problem.noise)
            duals[cell] = factor.solve_lower(lower, factor.solve_lower(lower, targets[rows]), "T")
            # The last rows' block of the inverse matrix needs only their block of the factor.
            root = factor.inverse_factor(np.ascontiguousarray(lower[core, core]))
            variances[rows[core]] = 1 / np.einsum("ij,ij->j", root, root)
            left_out[rows[core]] = targets[rows[core]] - duals[cell, core] * variances[rows[core], None]

        threads.run(solve, range(len(cells.rows)))
        return Solved(cls(problem.kernel, problem.noise, cells, duals), left_out, variances)

    def _in_each_cell(self, trained: Array, mapped: Array, work: Callable[[int, Array, Array], None]) -> None:
        """Call `work` with each cell in which new rows lie, its mapped training rows, and the new rows' positions."""
        homes = self.cells.homes(mapped)
        used = np.unique(homes)
        needed, places = np.unique(self.cells.rows[used], return_inverse=True)
        theirs, places = unwrapped(self.kernel, trained[needed])[1], places.reshape(len(used), -1)
        threads.run(lambda i: work(used[i], theirs[places[i]], np.flatnonzero(homes == used[i])), range(len(used)))

    def _bands(self, positions: Array) -> list[Array]:
        return [positions[band] for band in tiles.split_rows(len(positions), self.duals.shape[1], _NUMBERS_AT_A_TIME)]

    def mean(self, trained: Array, values: Array) -> Array:
        """Predict rows of features, given those of the training rows."""
        (inner, mapped), out = unwrapped(self.kernel, values), np.empty((len(values), self.duals.shape[2]))

        def work(cell: int, theirs: Array, positions: Array) -> None:
            duals = self.duals[cell].astype(float)  # they cancel, more than single precision could bear
            for rows in self._bands(positions):
                out[rows] = gram(inner, mapped[rows], theirs) @ duals + OFFSET * duals.sum(axis=0)

        self._in_each_cell(trained, mapped, work)
        return out

    def variance(self, trained: Array, values: Array) -> Array:
        """Return the variance of a new observation at each row, relative to the kernel."""
        inner, mapped = unwrapped(self.kernel, values)
        out = np.asarray(inner.unchecked_diag(mapped), float) + OFFSET

        def work(cell: int, theirs: Array, positions: Array) -> None:
            root = inverse_factor_of(gram(inner, theirs, theirs), self.noise)
            for rows in self._bands(positions):
                out[rows] -= np.square((gram(inner, mapped[rows], theirs) + np.float32(OFFSET)) @ root.T).sum(axis=1)

        self._in_each_cell(trained, mapped, work)
        return np.maximum(out, 0) + self.noise

    def variance_of_averages(self, trained: Array, groups: Array) -> Array:
        """Return the variance of the function's mean over each group of rows. Cells count as independent."""
        n_groups, size = groups.shape[:2]
        (inner, mapped), parts = unwrapped(self.kernel, np.concatenate(groups)), np.zeros((len(self.duals), n_groups))

        def work(cell: int, theirs: Array, positions: Array) -> None:
            lower = factor_of(gram(inner, theirs, theirs), self.noise)
            for group in np.unique(positions // size):
                rows = mapped[positions[positions // size == group]]
                whitened = factor.solve_lower(lower, (gram(inner, theirs, rows) + np.float32(OFFSET)).sum(axis=1))
                prior = np.sum(gram(inner, rows, rows) + OFFSET, dtype=float)
                parts[cell, group] = prior - np.sum(whitened**2, dtype=float)

        self._in_each_cell(trained, mapped, work)
        return np.asarray(np.maximum(parts, 0).sum(axis=0) / size**2)
