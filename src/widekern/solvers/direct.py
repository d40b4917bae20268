"""The direct solver: a blocked Cholesky factorisation."""

from collections.abc import Callable

import numpy as np
from scipy.linalg import solve_triangular

from widekern._progress import track
from widekern._types import Array
from widekern.gram.triangle import Triangle
from widekern.solvers.factor import cholesky, pivot_rounding


class Cholesky:
    """The factor of K + diag(shift), in the panels of a `Triangle`."""

    def __init__(self, gram: Triangle, diagonal: Array, shift: Array) -> None:
        self._blocks, self._dtype = gram.blocks, gram.dtype
        self._panels = [np.array(gram.panel(rows, rows.stop)) for rows in gram.blocks]
        rounding = pivot_rounding(diagonal + shift, gram.dtype)
        with track("Factorising") as update:
            for j, (columns, pivot) in enumerate(zip(self._blocks, self._panels, strict=True)):
                done = pivot[:, : columns.start]
                corner = pivot[:, columns] - done @ done.T
                corner[np.diag_indices_from(corner)] += shift[columns]
                pivot[:, columns] = corner = cholesky(corner, rounding[columns])
                for panel in self._panels[j + 1 :]:
                    rest = panel[:, columns] - panel[:, : columns.start] @ done.T
                    panel[:, columns] = solve_triangular(corner, rest.T, lower=True, check_finite=False).T
                share = (j + 1) / len(self._blocks)
                update(share**2 * (3 - 2 * share))

    def solve(self, right: Array, enough: Callable[[float], bool]) -> Array:
        """The solution, in one step."""
        x = right.astype(self._dtype)
        pairs = list(zip(self._blocks, self._panels, strict=True))
        for rows, panel in pairs:
            x[rows] -= panel[:, : rows.start] @ x[: rows.start]
            x[rows] = solve_triangular(panel[:, rows], x[rows], lower=True, check_finite=False)
        for rows, panel in reversed(pairs):
            x[rows] = solve_triangular(panel[:, rows], x[rows], lower=True, trans="T", check_finite=False)
            x[: rows.start] -= panel[:, : rows.start].T @ x[rows]
        enough(0.0)
        return x
