"""The low-rank solver: regression on Nystrom's features, reading the rows a chunk at a time.

With F the features of all rows and W their weights, it solves (F' W F + shift I) w = F' W y by conjugate gradients.
As in Falkon (Rudi, Carratino and Rosasco 2017), the preconditioner is that same matrix estimated from a sample of the
rows, so the number of iterations does not grow with n. An iteration is one pass over the rows.
"""

from functools import partial
from itertools import islice

import numpy as np

from widekern._checks import check_integer
from widekern._progress import track
from widekern._types import Array
from widekern.gram import tiles
from widekern.gram.jobs import itself
from widekern.gram.memory import require
from widekern.gram.tiles import Tile
from widekern.kernels.operations import checked_diag
from widekern.solvers import krylov, landmarks
from widekern.solvers.base import PreparedSystem, Settings, Solver
from widekern.solvers.factor import log_determinant, shifted_factor, solve_lower, square
from widekern.solvers.problem import Problem, cross_job
from widekern.solvers.report import Report

USUAL_LANDMARKS = 2000
MOST_LANDMARKS = 20_000

_FEWEST_AUTOMATIC = 16
_SAMPLE_COST = 200  # the preconditioner reads this many rows in every m, for m landmarks
_MARGIN = 0.9  # for the difference between the recurrence's residual and the true one
_CHUNK_ENTRIES, _SHORTEST_CHUNK = 2**20, 128
_MATRICES = landmarks.POOL + 5  # of landmarks x landmarks: the candidates' features, factors and their temporaries
_VECTORS = 6  # of a number for each row and output, and twice as many for each row


def _bytes_needed(n: int, outputs: int, count: int, factors: int) -> int:
    return 8 * (_VECTORS * n * (outputs + 2) + (_MATRICES + factors) * count**2)


def landmark_count(wanted: int | str, n: int, outputs: int, budget: int, factors: int = 1) -> int:
    """Return the number of landmarks, or refuse one that does not fit beside that many factors. "auto" takes fewer."""
    if wanted == "auto":
        count = min(n, USUAL_LANDMARKS)
        while count > _FEWEST_AUTOMATIC and _bytes_needed(n, outputs, count, factors) > 3 * budget // 4:
            count = count * 3 // 4
    else:
        check_integer('n_landmarks, unless it is "auto",', wanted, 1, MOST_LANDMARKS)
        count = min(n, int(wanted))
    job = f"the {LowRankSolver.name} solver with {count:,} landmarks"
    require(_bytes_needed(n, outputs, count, factors), budget, job, "ask for fewer landmarks")
    return count


def _weighted_misfit(block: Array, coefficients: Array, weights: Array, targets: Array | float) -> Array:
    """Return block' W (y - block coefficients) for one chunk of rows."""
    return ((weights[:, None] * (targets - block @ coefficients)).T @ block).T


class LowRank:
    """A choice of landmarks, and the kernel between them and all rows."""

    def __init__(self, problem: Problem, diagonal: Array, count: int, outputs: int, factors: int = 1) -> None:
        n = len(diagonal)
        resources = problem.resources.less(_bytes_needed(n, outputs, count, factors))
        room = min(resources.budget // 2, 8 * n * count)
        resources = resources.less(room)
        self._problem = problem._replace(resources=resources)
        self.choice = landmarks.choose(self._problem, diagonal, count)
        self.basis = self.choice.basis
        m = len(self.choice.rows)
        self._job = cross_job(problem.kernel, problem.X, self.basis.landmarks, np.float64, resources)
        length = max(min(_CHUNK_ENTRIES, 2 * self._job.grain**2) // m, min(_SHORTEST_CHUNK, self._job.grain))
        self._chunks = [(rows, slice(0, m)) for rows in tiles.split(n, tiles.round_edge(length))]
        self._job.keep_if_costly(self._chunks, room)

    def estimated_precision(self, weights: Array) -> Array:
        """Estimate the lower triangle of F' W F from the candidates and as many more rows as cost a few passes."""
        choice = self.choice
        n, m = len(weights), len(choice.rows)
        others = np.setdiff1d(np.arange(n), choice.pool, assume_unique=True)
        count = max(min(n * _SAMPLE_COST // m, n) - len(choice.pool), 0)
        more = np.sort(np.random.default_rng(0).choice(others, count, replace=False))
        rows = np.concatenate([choice.pool, more])
        scales = np.sqrt(weights[rows] * landmarks.multiplicities(rows, choice.rows, n))
        total = np.zeros((m, m))
        with track("Preconditioner") as update:
            for band in tiles.split(len(choice.pool), max(m, _SHORTEST_CHUNK)):
                total += square((choice.features[band] * scales[band, None]).T)
            for band in tiles.split(count, max(m, self._job.grain)):
                features = self.basis.features(self._problem.X[more[band]], self._problem.resources)
                features *= scales[len(choice.pool) :][band, None]
                total += square(features.T)
                update(band.stop / count)
        return total

    def precision(self, weights: Array) -> Array:
        """Compute the lower triangle of F' W F from all rows."""
        if len(self.choice.pool) == len(weights):
            return self.estimated_precision(weights)
        job, m = self._job, len(self.choice.rows)
        root, total = job.put(self.basis.root), job.put(np.zeros((m, m)))
        length = max(m // tiles.shape(self._chunks[0])[0], 1)
        blocks: list[Array] = []
        with track("Features") as update:
            for group in tiles.split(len(self._chunks), length):
                chunks = self._chunks[group]
                job.map(itself, chunks, collect=lambda tile, block: blocks.append(block))
                features = solve_lower(root, np.concatenate(blocks).T)
                blocks.clear()
                features *= job.put(np.sqrt(weights[chunks[0][0].start : chunks[-1][0].stop]))
                total += square(features)
                update(group.stop / len(self._chunks))
        return job.get(total)

    def coefficients(self, solution: Array) -> Array:
        """Turn weights of the features into coefficients of the kernels at the landmarks."""
        return solve_lower(self.basis.root, solution, "T")

    def fitted(self, solution: Array) -> Array:
        """Return F w, the function's values at all rows."""
        parts: list[Array] = []
        placed = self._job.put(self.coefficients(solution))
        self._job.map(
            tiles.times,
            self._chunks,
            lambda tile: (placed,),
            collect=lambda tile, part: parts.append(self._job.get(part)),
        )
        return np.concatenate(parts)

    def _residual(self, weights: Array, shift: float, solution: Array, targets: Array | None) -> Array:
        """Compute F' W (y - F w) - shift w in one pass. No targets stand for y = 0."""
        job = self._job
        coefficients, total = job.put(self.coefficients(solution)), job.put(np.zeros_like(solution))

        def operands(tile: Tile) -> tuple[Array, Array, Array | float]:
            return coefficients, job.put(weights[tile[0]]), 0.0 if targets is None else job.put(targets[tile[0]])

        def add(tile: Tile, part: Array) -> None:
            total[...] += part

        job.map(_weighted_misfit, self._chunks, operands, collect=add)
        return solve_lower(self.basis.root, job.get(total)) - shift * solution

    def solve(
        self, targets: Array, weights: Array, shift: float, factor: Array, tol: float, max_iter: int
    ) -> tuple[Array, Report]:
        """Solve for the features' weights w, given the Cholesky `factor` of the system or of an estimate of it.

        The residual is measured between that factor and its transpose, where it is the relative error of F w.
        """
        size = float(np.abs(targets).max()) or 1.0  # squares of extreme targets would leave the range
        targets = targets / size
        residual_of = partial(self._residual, weights, shift)

        def apply(direction: Array) -> tuple[Array, Array]:
            lifted = solve_lower(factor, direction, "T")
            return -solve_lower(factor, residual_of(lifted, None)), lifted

        solution, iterations = np.zeros((len(factor), targets.shape[1])), 0
        with track("Solving") as update:
            residual = solve_lower(factor, residual_of(solution, targets))
            start = float(np.linalg.norm(residual)) or 1.0
            for step in islice(krylov.steps(apply, residual), max_iter):
                solution += step.move
                iterations += 1
                update(krylov.progress(step.estimate, tol))
                if step.estimate <= _MARGIN * tol:
                    break
            error = float(np.linalg.norm(solve_lower(factor, residual_of(solution, targets)))) / start
        report = Report.of(LowRankSolver.name, "float64", error <= tol, error, iterations)
        report.note_approximation(n_landmarks=len(factor), unexplained=self.choice.unexplained)
        return size * solution, report


class LowRankSolver(Solver):
    """Replaces the kernel by Nystrom's approximation, in a time that grows in proportion to the number of rows."""

    name = "low-rank"
    exact = False
    direct = False

    def check(self, problem: Problem, settings: Settings) -> None:
        """Refuse a number of landmarks that is not valid, or that does not fit in memory."""
        landmark_count(settings.n_landmarks, len(problem.X), settings.n_outputs, problem.resources.budget)

    def prepare(self, problem: Problem, shift: Array | float, settings: Settings) -> PreparedSystem:
        """Choose the landmarks, and make the preconditioner."""
        return LowRankSystem(self, problem, shift, settings)


class LowRankSystem(PreparedSystem):
    """The matrix Q + diag(shift), where Q approximates the kernel matrix. Its coefficients are on the landmarks."""

    tolerance = 1e-4  # nearly dependent landmarks leave rounding errors that a tighter one would meet

    def __init__(self, solver: Solver, problem: Problem, shift: Array | float, settings: Settings) -> None:
        super().__init__(solver, problem, shift, settings)
        count = landmark_count(settings.n_landmarks, len(problem.X), settings.n_outputs, problem.resources.budget)
        self._model = LowRank(problem, checked_diag(problem.kernel, problem.X, np.float64), count, settings.n_outputs)
        self.support = self._model.choice.rows
        self.with_shift(shift)

    def with_shift(self, shift: Array | float) -> PreparedSystem:
        """Change the diagonal that is added, in place. It must be positive in every row, or zero in every row."""
        self.shift = np.broadcast_to(np.asarray(shift, np.float64), len(self.problem.X))
        self._penalty = float(self.shift.min())
        self._weights = self._penalty / self.shift if self.shift.any() else np.ones(len(self.shift))
        self._factor = shifted_factor(self._model.estimated_precision(self._weights), self._penalty)
        return self

    def solve(self, targets: Array, tol: float, max_iter: int) -> tuple[Array, Report]:
        """Return the coefficients of the landmarks, and the report."""
        solution, report = self._model.solve(targets, self._weights, self._penalty, self._factor, tol, max_iter)
        return self._model.coefficients(solution), report

    def residuals(self, targets: Array, coefficients: Array) -> Array:
        """Return the targets less the fitted values, by one pass over the rows."""
        return targets - self._model.fitted(self._model.basis.root.T @ coefficients)

    def logdet(self) -> tuple[float, float]:
        """Return the exact log determinant of the approximation, by the matrix determinant lemma."""
        factor = shifted_factor(self._model.precision(1 / self.shift), 1.0)
        return log_determinant(factor) + float(np.log(self.shift).sum()), 0.0
