"""The direct solver: a blocked Cholesky factorisation."""

from collections.abc import Callable

from widekern._errors import MemoryLimitError
from widekern._progress import track
from widekern._types import Array
from widekern.gram.triangle import Triangle, panel_sizes
from widekern.solvers.base import Settings
from widekern.solvers.factor import add_to_diagonal, factorise_panels, log_determinant, pivot_rounding, solve_lower
from widekern.solvers.plan import Plan
from widekern.solvers.problem import Problem
from widekern.solvers.system import TriangleSolver


class Cholesky:
    """The factor of K + diag(shift), in the panels of a `Triangle`."""

    def __init__(self, gram: Triangle, diagonal: Array, shift: Array) -> None:
        self._blocks, self._job = gram.blocks, gram.job
        self._panels = [gram.panel(rows, rows.stop) for rows in gram.blocks]
        rounding = pivot_rounding(diagonal + shift, gram.dtype)
        for rows, panel in zip(self._blocks, self._panels, strict=True):
            add_to_diagonal(panel[:, rows], gram.job.put(shift[rows]))
        with track("Factorising") as update:
            for columns in factorise_panels(self._blocks, self._panels, rounding):
                share = columns.stop / len(shift)
                update(share**2 * (3 - 2 * share))

    def solve(self, right: Array, enough: Callable[[float], bool]) -> Array:
        """Return the solution, by one substitution forwards and one backwards."""
        x = self._job.put(right.astype(self._job.dtype))
        pairs = list(zip(self._blocks, self._panels, strict=True))
        for rows, panel in pairs:
            x[rows] -= panel[:, : rows.start] @ x[: rows.start]
            x[rows] = solve_lower(panel[:, rows], x[rows])
        for rows, panel in reversed(pairs):
            x[rows] = solve_lower(panel[:, rows], x[rows], "T")
            x[: rows.start] -= panel[:, : rows.start].T @ x[rows]
        enough(0.0)
        return self._job.get(x)

    def logdet(self) -> tuple[float, float]:
        """Return the exact log determinant, with a standard error of 0."""
        corners = (panel[:, rows] for rows, panel in zip(self._blocks, self._panels, strict=True))
        return sum(map(log_determinant, corners)), 0.0


class CholeskySolver(TriangleSolver):
    """Factorises the matrix, in a time that grows as the cube of the number of rows."""

    name = "cholesky"
    remedy = "use the iterative solver"

    def own_bytes(self, n: int, edge: int, itemsize: int) -> int:
        """Return the size of the factor, and of one more panel."""
        return itemsize * (sum(panel_sizes(n, edge)) + edge * n)

    def wants_float32(self, problem: Problem, plan: Plan) -> bool:
        """Give up float64 only when the factor does not fit."""
        return plan.room < 0

    def fits(self, problem: Problem, settings: Settings) -> bool:
        """Tell whether there is memory for the factorisation."""
        try:
            self.check(problem, settings)
        except MemoryLimitError:
            return False
        return True

    def method(self, gram: Triangle, diagonal: Array, shift: Array) -> Cholesky:
        """Factorise the shifted triangle."""
        return Cholesky(gram, diagonal, shift)
