"""Choosing the inference method that goes with a solver."""

from functools import singledispatch
from typing import cast

from widekern._checks import check_choice
from widekern._errors import InputError
from widekern.gram.resources import Resources
from widekern.models.gp.data import TrainingData
from widekern.models.gp.designs.design import POINTWISE, Design
from widekern.models.gp.inference.dense import DenseInference
from widekern.models.gp.inference.iterative import SolverInference
from widekern.models.gp.inference.low_rank import LowRankInference
from widekern.models.gp.inference.marginal import SHARE_FOR_FACTORS
from widekern.models.gp.inference.variational import VariationalInference
from widekern.models.gp.protocols import Inference, NoiseLikelihood
from widekern.solvers.base import Solver
from widekern.solvers.cholesky import CholeskySolver
from widekern.solvers.low_rank import LowRankSolver
from widekern.solvers.registry import choose_solver, get_solver, solver_names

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


def inference_of(solver: str, n_landmarks: int | str, design: Design) -> Inference:
    """Return the inference method for a design and the solver of this name."""
    return (
        VariationalInference()
        if design.likelihood_name in POINTWISE
        else inference_for(get_solver(solver), n_landmarks)
    )


def _needs_factorisation(design: Design, data: TrainingData) -> str | None:
    """Name what it is about a design that only the Cholesky solver can handle, if anything."""
    if design.likelihood_name in POINTWISE:
        return f'`likelihood="{design.likelihood_name}"` needs'
    return None if data.is_plain else "operators, constraints and correlated errors need"


def choose_inference(name: str, n_landmarks: int | str, design: Design, resources: Resources) -> Inference:
    """Return the inference method of the named solver, or for "auto" the one that suits the data, if it can run."""
    check_choice("solver", name, ("auto", *solver_names()))
    data, likelihood = design.data_and_likelihood()
    if reason := _needs_factorisation(design, data):
        if name not in ("auto", CholeskySolver.name):
            raise InputError(f'{reason} `solver="cholesky"`, not {name!r}')
        name = CholeskySolver.name
    else:
        n, needed = (
            len(data.residuals),
            DenseInference.objective(data, cast(NoiseLikelihood, likelihood), resources).bytes_needed,
        )
        name = choose_solver(
            name, n_landmarks, n, n <= CHOLESKY_ROWS and needed <= SHARE_FOR_FACTORS * resources.budget
        ).name
    inference = inference_of(name, n_landmarks, design)
    if not inference.keeps_rows and (design.layout.n_tags or design.noise_features is not None):
        raise InputError(
            f'`solver="{name}"` cannot be combined with y_gradient, a Coregional kernel or heteroscedastic noise; use '
            '`solver="iterative"`'
        )
    inference.check(data, likelihood, resources)
    return inference
