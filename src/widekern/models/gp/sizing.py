"""Choosing a Gaussian process's solver, and the rows on which its hyperparameters are fitted."""

import math

import numpy as np

from widekern._checks import check_choice, check_integer
from widekern._errors import InputError
from widekern._types import Array
from widekern.models.gp.likelihood import Likelihood
from widekern.solvers.plan import DIRECT_ROWS, SOLVERS, is_low_rank

CHOLESKY_ROWS = 16_000
"""Up to here one factorisation, which gives exact variances, costs little more than iterating."""
SEARCH_ROWS = 2500

_SHARE_FOR_FACTORS = 0.8  # of the budget; tiles and inputs need the rest
_INPUT_COPIES = 2


def _fits(likelihood: Likelihood) -> bool:
    return likelihood.held <= _SHARE_FOR_FACTORS * likelihood.budget


def solver_for(wanted: str, n_landmarks: int | str, likelihood: Likelihood) -> str:
    check_choice("solver", wanted, SOLVERS)
    n = len(likelihood.residuals)
    if not likelihood.is_plain:
        if wanted not in ("auto", "cholesky"):
            raise InputError(f"operators, constraints and correlated errors need the solver 'cholesky', not {wanted!r}")
        return "cholesky"
    if is_low_rank(wanted, n_landmarks, n):
        return "low-rank"
    return wanted if wanted != "auto" else "cholesky" if n <= CHOLESKY_ROWS and _fits(likelihood) else "iterative"


def searched_rows(
    wanted: int | str, solver: str, likelihood: Likelihood, random: np.random.RandomState
) -> Array | None:
    """A random subset of the rows, or None for all of them. `solver` is as the user gave it."""
    n = len(likelihood.residuals)
    if wanted != "auto":
        check_integer('search_rows, unless it is "auto",', wanted, 2)
        count = int(wanted)
        if count < n and not likelihood.is_plain:
            raise InputError("with operators, constraints or correlated errors, search_rows cannot leave rows out")
    elif solver == "cholesky" or not likelihood.is_plain or (n <= DIRECT_ROWS and _fits(likelihood)):
        count = n
    else:
        room = _SHARE_FOR_FACTORS * likelihood.budget
        by_inputs = (likelihood.budget - room) / (8 * _INPUT_COPIES * likelihood.X[0].size)
        count = max(int(min(SEARCH_ROWS, n * math.sqrt(room / likelihood.held), by_inputs)), 2)
    return random.permutation(n)[:count] if count < n else None
