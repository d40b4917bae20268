"""Solvers for (K + diag(shift)) x = y. Each answer comes with a report of how well it solves that system.

To add a solver, subclass `Solver` and `PreparedSystem`, and `register` the solver. Models then accept its name.
"""

from widekern.solvers.base import PreparedSystem, Settings, Solver
from widekern.solvers.problem import Problem
from widekern.solvers.registry import register, solver_names
from widekern.solvers.report import Report

__all__ = ["PreparedSystem", "Problem", "Report", "Settings", "Solver", "register", "solver_names"]
