"""Choosing the inference method that goes with a solver."""

import math
from collections.abc import Callable
from functools import singledispatch
from typing import NamedTuple, cast

from widekern._checks import check_choice
from widekern._errors import InputError
from widekern._types import Array
from widekern.gram.resources import Resources
from widekern.kernels import SHO, Brownian, Constant, Kernel, Linear, Matern, Periodic
from widekern.kernels.named import walk
from widekern.kernels.wrappers import MappedMatern
from widekern.models.gp.data import TrainingData
from widekern.models.gp.designs.design import POINTWISE, Design
from widekern.models.gp.inference.dense import DenseInference
from widekern.models.gp.inference.iterative import SolverInference
from widekern.models.gp.inference.low_rank import LowRankInference
from widekern.models.gp.inference.marginal import SHARE_FOR_FACTORS
from widekern.models.gp.inference.state_space import StateSpaceInference
from widekern.models.gp.inference.variational import VariationalInference
from widekern.models.gp.inference.vecchia import VecchiaInference
from widekern.models.gp.protocols import Inference, LinearTimeInference, NoiseLikelihood
from widekern.solvers.base import Solver
from widekern.solvers.cholesky import CholeskySolver
from widekern.solvers.low_rank import LowRankSolver
from widekern.solvers.registry import choose_solver, get_solver, solver_names

CHOLESKY_ROWS = 16_000
"""Up to here one factorisation, which gives exact variances, costs little more than iterating."""
STATE_SPACE, VECCHIA = "state-space", "vecchia"
LINEAR_TIME: dict[str, Callable[[int | str], LinearTimeInference]] = {
    STATE_SPACE: lambda n_neighbours: StateSpaceInference(),
    VECCHIA: VecchiaInference,
}
"""The solvers that only a Gaussian process has, by name."""
_SERIES_ROWS, _MAP_ROWS = 1000, 5000  # up to here a search by Cholesky factorisation takes seconds
_MAP_INPUTS = 3


class Sizes(NamedTuple):
    """The settings of the approximate solvers."""

    n_landmarks: int | str = "auto"
    n_neighbours: int | str = "auto"


def gp_solver_names() -> tuple[str, ...]:
    """List the solvers that a Gaussian process accepts, apart from "auto"."""
    return *solver_names(), STATE_SPACE, VECCHIA


def is_series_or_map(n_rows: int, n_inputs: int) -> bool:
    """Tell whether data have so many rows and so few inputs that the default fits them in linear time."""
    return n_inputs <= _MAP_INPUTS and n_rows > (_SERIES_ROWS if n_inputs == 1 else _MAP_ROWS)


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


def inference_of(solver: str, sizes: Sizes, design: Design) -> Inference:
    """Return the inference method for a design and the solver of this name."""
    if design.likelihood_name in POINTWISE:
        return VariationalInference()
    if solver in LINEAR_TIME:
        return LINEAR_TIME[solver](sizes.n_neighbours)
    return inference_for(get_solver(solver), sizes.n_landmarks)


def _needs_factorisation(design: Design, data: TrainingData) -> str | None:
    """Name what it is about a design that only the Cholesky solver can handle, if anything."""
    if design.likelihood_name in POINTWISE:
        return f'`likelihood="{design.likelihood_name}"` needs'
    return None if data.is_plain else "operators, constraints and correlated errors need"


def _refusal(name: str, design: Design, kernel: Kernel, data: TrainingData) -> str | None:
    """Say why one of the linear-time solvers cannot take a process, or return None if it can."""
    if design.layout.n_tags:
        return "it cannot be combined with y_gradient or a Coregional kernel"
    return LINEAR_TIME[name]("auto").refusal(kernel, data.X)


def _is_screened(kernel: Kernel) -> bool:
    """Tell whether near rows hide far ones, as Vecchia's approximation needs. Smooth or periodic functions do not."""
    for _, part in walk(kernel):
        is_rough = isinstance(part, Matern | MappedMatern) and math.isfinite(part.nu)
        is_harmless = bool(part.named_subkernels()) or isinstance(part, Constant | Linear | Brownian | SHO)
        if isinstance(part, Periodic) or not (is_rough or is_harmless):
            return False
    return True


def linear_time_choice(kernel: Kernel, X: Array, *, is_default: bool = False) -> str | None:
    """Name the linear-time solver that wins on these rows, if one does and their noise is independent and Gaussian.

    A kernel that the user named is not approximated while a factorisation is affordable.
    """
    if X.ndim != 2 or not is_series_or_map(*X.shape):
        return None
    names = [STATE_SPACE]
    if len(X) > (_MAP_ROWS if is_default else CHOLESKY_ROWS) and _is_screened(kernel):
        names.append(VECCHIA)
    return next((name for name in names if not LINEAR_TIME[name]("auto").refusal(kernel, X)), None)


def choose_inference(
    name: str, sizes: Sizes, design: Design, kernel: Kernel, resources: Resources, *, is_default: bool
) -> Inference:
    """Return the inference method of the named solver, or for "auto" the one that suits the data, if it can run.

    `kernel` is the process's, and `is_default` says that the user did not name it.
    """
    check_choice("solver", name, ("auto", *gp_solver_names()))
    data, likelihood = design.data_and_likelihood()
    if reason := _needs_factorisation(design, data):
        if name not in ("auto", CholeskySolver.name):
            raise InputError(f'{reason} `solver="cholesky"`, not {name!r}')
        name = CholeskySolver.name
    elif name in LINEAR_TIME:
        if reason := _refusal(name, design, kernel, data):
            raise InputError(f'`solver="{name}"` cannot be used here: {reason}')
    elif (
        name == sizes.n_landmarks == "auto"
        and not design.layout.n_tags
        and (fast := linear_time_choice(kernel, data.X, is_default=is_default))
    ):
        name = fast
    else:
        n, needed = (
            len(data.residuals),
            DenseInference.objective(data, cast(NoiseLikelihood, likelihood), resources).bytes_needed,
        )
        name = choose_solver(
            name, sizes.n_landmarks, n, n <= CHOLESKY_ROWS and needed <= SHARE_FOR_FACTORS * resources.budget
        ).name
    inference = inference_of(name, sizes, design)
    if not inference.keeps_rows and (design.layout.n_tags or design.noise_features is not None):
        raise InputError(
            f'`solver="{name}"` cannot be combined with y_gradient, a Coregional kernel or heteroscedastic noise; use '
            '`solver="iterative"`'
        )
    inference.check(data, likelihood, resources)
    return inference
