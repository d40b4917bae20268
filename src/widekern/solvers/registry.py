"""The solvers by name, and the choice among them when the user leaves it open."""

from __future__ import annotations

import warnings
from typing import TypeVar

from widekern._checks import check_choice
from widekern._errors import InputError
from widekern.solvers.base import Solver
from widekern.solvers.cholesky import CholeskySolver
from widekern.solvers.iterative import IterativeSolver
from widekern.solvers.low_rank import LowRankSolver

EXACT_ROWS = 200_000
"""Beyond this many rows, each pass over the whole kernel takes minutes or more."""

_SolverClass = TypeVar("_SolverClass", bound=type[Solver])
_BUILT_IN: tuple[type[Solver], ...] = (CholeskySolver, IterativeSolver, LowRankSolver)
_SOLVERS = {kind.name: kind for kind in _BUILT_IN}


def register(kind: _SolverClass) -> _SolverClass:
    """Make a solver available to the ridge models and the Gaussian processes under its `name`.

    Use it as a class decorator. Registering a name again replaces the earlier class, as rerunning a notebook's cell
    should, but a built-in solver cannot be replaced.

    Parameters
    ----------
    kind : subclass of Solver
        The solver's class, which must take no arguments.

    Returns
    -------
    subclass of Solver
        The same class.
    """
    if not (isinstance(kind, type) and issubclass(kind, Solver) and isinstance(getattr(kind, "name", None), str)):
        raise InputError(f"only a subclass of Solver that has a name can be registered; got {kind!r}")
    if kind.name == "auto" or _SOLVERS.get(kind.name) in _BUILT_IN:
        raise InputError(f"the name {kind.name!r} is built in, so {kind.__name__} needs a name of its own")
    _SOLVERS[kind.name] = kind
    return kind


def solver_names() -> tuple[str, ...]:
    """List the registered solvers.

    Returns
    -------
    tuple of str
        Their names. Models also accept "auto".
    """
    return tuple(_SOLVERS)


def get_solver(name: str) -> Solver:
    """Return the solver that has this name."""
    check_choice("solver", name, _SOLVERS)
    return _SOLVERS[name]()


def choose_solver(name: str, n_landmarks: int | str, n_rows: int, factorisation_fits: bool) -> Solver:
    """Return the named solver, or for "auto" the one that suits the job. Approximating without being asked warns.

    `factorisation_fits` says whether the model can afford the time and the memory of a Cholesky factorisation.
    """
    check_choice("solver", name, ("auto", *_SOLVERS))
    if name != "auto":
        return get_solver(name)
    if n_landmarks != "auto":
        return LowRankSolver()
    if n_rows > EXACT_ROWS:
        warnings.warn(
            f"with more than {EXACT_ROWS:,} rows the kernel is approximated. Ask for "
            f'`solver="{LowRankSolver.name}"` to accept that, or `solver="{IterativeSolver.name}"` to use the whole '
            "kernel.",
            UserWarning,
            stacklevel=2,
        )
        return LowRankSolver()
    return CholeskySolver() if factorisation_fits else IterativeSolver()
