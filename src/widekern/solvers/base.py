"""The interface between models and solvers: a solver prepares a system once, and the system is then solved."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from widekern._types import Array
from widekern.solvers.problem import Problem
from widekern.solvers.report import Report


@dataclass(frozen=True)
class Settings:
    """What a model asks of its solver. A solver ignores the settings that do not apply to it.

    Parameters
    ----------
    n_outputs : int, default=1
        The most right-hand sides that one call to `solve` will pass, so that memory can be set aside for them.
    dtype : {"auto", "float32", "float64"}, default="auto"
        The precision in which to hold the kernel matrix.
    n_landmarks : int or "auto", default="auto"
        The rank of an approximation to the kernel.
    """

    n_outputs: int = 1
    dtype: str = "auto"
    n_landmarks: int | str = "auto"


class Solver(ABC):
    """A method for linear systems whose matrix is a kernel's Gram matrix plus a diagonal.

    Attributes
    ----------
    name : str
        The value of a model's `solver` parameter that selects this solver.
    exact : bool, default=True
        Whether it uses every entry of the kernel matrix, rather than an approximation.
    direct : bool, default=True
        Whether it factorises the matrix. If it iterates instead, large jobs are given a looser tolerance.
    """

    name: ClassVar[str]
    exact: ClassVar[bool] = True
    direct: ClassVar[bool] = True

    def check(self, problem: Problem, settings: Settings) -> None:  # noqa: B027  (most solvers have nothing to check)
        """Refuse a job that cannot be done, before any time is spent on it. By default, every job is accepted.

        Parameters
        ----------
        problem : Problem
            The kernel, its inputs and the resources to use.
        settings : Settings
            What the model asks for.
        """

    @abstractmethod
    def prepare(self, problem: Problem, shift: Array | float, settings: Settings) -> PreparedSystem:
        """Do the work that does not depend on the right-hand sides.

        Parameters
        ----------
        problem : Problem
            The kernel, its inputs and the resources to use.
        shift : float or ndarray of shape (n,)
            What to add to the diagonal of the kernel matrix, in the kernel's own units.
        settings : Settings
            What the model asks for.

        Returns
        -------
        PreparedSystem
            The matrix K + diag(shift), ready to be solved.
        """


class PreparedSystem(ABC):
    """The matrix K + diag(shift), ready to be solved. A subclass defines `solve` and `logdet`.

    Parameters
    ----------
    solver : Solver
        The solver that prepared it.
    problem : Problem
        The kernel, its inputs and the resources to use.
    shift : float or ndarray of shape (n,)
        What is added to the diagonal of the kernel matrix.
    settings : Settings
        What the model asks for.

    Attributes
    ----------
    shift : ndarray of shape (n,)
        What is added to the diagonal in each row.
    dtype : {"float64", "float32"}
        The precision of the kernel for which the solution holds, and so the one to predict in.
    tolerance : float
        A relative residual that the system reaches cheaply, unless it is large and has to be iterated.
    support : ndarray of int, or None
        The rows to which the coefficients belong, if these are not all the rows.
    """

    dtype: str = "float64"
    tolerance: float = 1e-6
    support: Array | None = None

    def __init__(self, solver: Solver, problem: Problem, shift: Array | float, settings: Settings) -> None:
        self.solver = solver
        self.problem = problem
        self.shift = np.broadcast_to(np.asarray(shift, np.float64), len(problem.X))
        self.settings = settings

    @abstractmethod
    def solve(self, targets: Array, tol: float, max_iter: int) -> tuple[Array, Report]:
        """Solve the system for each column of `targets`.

        Parameters
        ----------
        targets : ndarray of shape (n, n_outputs)
            The right-hand sides.
        tol : float
            The relative residual to reach.
        max_iter : int
            The most iterations to run.

        Returns
        -------
        coefficients : ndarray of shape (n, n_outputs)
            The solution. If the system has a `support`, there is a row for each of those rows only.
        report : Report
            How the solve ended. `measure` makes one.
        """

    @abstractmethod
    def logdet(self) -> tuple[float, float]:
        """Return the logarithm of the determinant of K + diag(shift).

        Returns
        -------
        value : float
            The log determinant, or an estimate of it.
        standard_error : float
            The standard error of an estimate, and 0 for an exact value.
        """

    def with_shift(self, shift: Array | float) -> PreparedSystem:
        """Return the system of the same kernel with another diagonal added.

        By default it is prepared afresh. A subclass may reuse this system's memory, so go on with the result only.

        Parameters
        ----------
        shift : float or ndarray of shape (n,)
            What to add to the diagonal of the kernel matrix.

        Returns
        -------
        PreparedSystem
            The matrix K + diag(shift), ready to be solved.
        """
        return self.solver.prepare(self.problem, shift, self.settings)

    def residuals(self, targets: Array, coefficients: Array) -> Array:
        """Return the targets less the fitted function's values at the training rows.

        A system that has a `support` must override this.

        Parameters
        ----------
        targets : ndarray of shape (n, n_outputs)
            The right-hand sides.
        coefficients : ndarray of shape (n, n_outputs)
            What `solve` returned for them.

        Returns
        -------
        ndarray of shape (n, n_outputs)
            targets - K @ coefficients, as accurate as the solve was.
        """
        return self.shift[:, None] * coefficients

    def measure(self, targets: Array, coefficients: Array, tol: float, iterations: int = 1) -> Report:
        """Report the true residual of a solution, by one pass over the kernel matrix in float64.

        Parameters
        ----------
        targets : ndarray of shape (n, n_outputs)
            The right-hand sides.
        coefficients : ndarray of shape (n, n_outputs)
            The solution that was found.
        tol : float
            The relative residual at which the solve counts as converged.
        iterations : int, default=1
            The iterations that the solve took.

        Returns
        -------
        Report
            The report for `solve` to return.
        """
        size = float(np.abs(targets).max()) or 1.0  # squares of extreme targets would leave the range
        left = targets - self.problem.product(coefficients) - self.shift[:, None] * coefficients
        residual = float(np.linalg.norm(left / size) / (np.linalg.norm(targets / size) or 1.0))
        report = Report.of(self.solver.name, self.dtype, residual <= tol, residual, iterations)
        if not self.solver.exact:
            report.note_approximation()
        return report
