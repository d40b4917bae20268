"""Choosing the inference method that goes with a solver."""

from functools import singledispatch

from widekern._checks import check_choice
from widekern._errors import InputError
from widekern.gram.resources import Resources
from widekern.models.gp.data import TrainingData
from widekern.models.gp.dense import DenseInference
from widekern.models.gp.iterative import SolverInference
from widekern.models.gp.low_rank import LowRankInference
from widekern.models.gp.marginal import SHARE_FOR_FACTORS, ExactMarginalLikelihood
from widekern.models.gp.protocols import Inference, Likelihood
from widekern.solvers.base import Solver
from widekern.solvers.cholesky import CholeskySolver
from widekern.solvers.low_rank import LowRankSolver
from widekern.solvers.registry import choose_solver, solver_names

CHOLESKY_ROWS = 16_000
"""Up to here one factorisation, which gives exact variances, costs little more than iterating."""


@singledispatch
def inference_for(solver: Solver, n_landmarks: int | str) -> Inference:
    """Return the inference method for a solver. One that can do more than solve registers its own here."""
    return SolverInference(solver)


@inference_for.register
def _dense(solver: CholeskySolver, n_landmarks: int | str) -> Inference:
    return DenseInference()


@inference_for.register
def _low_rank(solver: LowRankSolver, n_landmarks: int | str) -> Inference:
    return LowRankInference(n_landmarks)


def choose_inference(
    name: str, n_landmarks: int | str, data: TrainingData, likelihood: Likelihood, resources: Resources
) -> Inference:
    """Return the inference method of the named solver, or for "auto" the one that suits the data."""
    check_choice("solver", name, ("auto", *solver_names()))
    if not data.is_plain:
        if name not in ("auto", CholeskySolver.name):
            raise InputError(f'operators, constraints and correlated errors need `solver="cholesky"`, not {name!r}')
        return DenseInference()
    n, needed = len(data.residuals), ExactMarginalLikelihood(data, likelihood, resources).bytes_needed
    factorisation_fits = n <= CHOLESKY_ROWS and needed <= SHARE_FOR_FACTORS * resources.budget
    return inference_for(choose_solver(name, n_landmarks, n, factorisation_fits), n_landmarks)
