"""Choosing a learner and a kernel to suit the size of a table."""

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from widekern._errors import InputError
from widekern._types import Array, MemoryLimit
from widekern.gram import memory
from widekern.kernels import NNGP, RBF, Kernel, Matern, Scaled, Stochastic
from widekern.kernels.algebra import Constant, Product, mean_diagonal
from widekern.kernels.operations import (
    hyperparameter_values,
    is_network,
    with_hyperparameters,
)
from widekern.models.gp.base import MOST_LENGTH_SCALES
from widekern.models.gp.classifier import GPClassifier
from widekern.models.gp.regressor import GPRegressor
from widekern.models.logistic import KernelLogisticClassifier
from widekern.models.passive_aggressive import PassiveAggressiveClassifier
from widekern.models.ridge import KernelRidgeClassifier, KernelRidgeRegressor

CLASSIFIERS = {
    "ridge": KernelRidgeClassifier,
    "logistic": KernelLogisticClassifier,
    "passive-aggressive": PassiveAggressiveClassifier,
    "gp": GPClassifier,
}
MODELS = ("auto", *CLASSIFIERS)
SEARCH_ROWS = 1200
"""Hyperparameters are fitted on a sample of at most this many rows."""

_EXACT_ROWS = 12_000  # for one factorisation
_MOST_GP_CLASSES = 10
_RELATIVE_C = 1000.0


def fittable(kernel: Kernel, width: int) -> Kernel:
    """The kernel with an amplitude and, for a network, input scales: one for each feature unless there are many."""
    scales = np.ones(width) if width <= MOST_LENGTH_SCALES else 1.0
    if isinstance(kernel, RBF | Matern) and np.ndim(kernel.length_scale) == 0:
        kernel = with_hyperparameters(kernel, {"length_scale": scales * np.asarray(kernel.length_scale)})
    return Product(Constant(), Scaled(kernel, scales) if is_network(kernel) else kernel)


def usual_kernels() -> dict[str, Kernel]:
    """What a comparison ranks. An automatic fit tries the first two."""
    smooth = {"matern": Matern(), "stochastic": Stochastic(bias_variance=1.0), "rbf": RBF()}
    return smooth | {"matern:nu=0.5": Matern(nu=0.5), "nngp": NNGP(), "nngp:activation=erf": NNGP(activation="erf")}


def sample(y: Array, random: np.random.RandomState, *, classify: bool) -> Array:
    """At most about SEARCH_ROWS rows, with every class among them."""
    order = random.permutation(len(y))
    firsts = order[np.unique(y[order], return_index=True)[1]] if classify else order[:0]
    return np.union1d(order[:SEARCH_ROWS], firsts)


def searched(
    kernel: Kernel, X: Array, y: Array, errors: Mapping[str, Array], limit: MemoryLimit, *, classify: bool
) -> Any:
    """A Gaussian process whose hyperparameters are fitted to these rows."""
    kernel = fittable(kernel, X.shape[1])
    # Between an amplitude and input scales, a ReLU network's weight variance has nothing left to do.
    redundant = getattr(getattr(getattr(kernel, "k2", None), "kernel", None), "activation", None) == "relu"
    fixed = [
        f"kernel__{name}" for name in hyperparameter_values(kernel) if redundant and name.endswith("weight_variance")
    ]
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".* ended on its", ConvergenceWarning)  # as an irrelevant column's scale does
        return (GPClassifier if classify else GPRegressor)(kernel, fixed=fixed, memory_limit=limit).fit(X, y, **errors)


def automatic_model(n: int, classes: int, settings: Mapping[str, Any], *, has_errors: bool) -> str:
    """A Gaussian process, unless it would need a large factorisation for each class; `classes` is 0 in regression."""
    budget = memory.budget(settings["memory_limit"])
    affordable = classes * n**3 <= _EXACT_ROWS**3 and 8 * (classes + 3) * n**2 <= budget
    if not (classes or has_errors) and settings.keys() - GPRegressor().get_params().keys():
        return "ridge"
    if has_errors or not classes or (classes <= _MOST_GP_CLASSES and affordable):
        return "gp"
    if settings.get("solver") in ("cholesky", "iterative", "low-rank"):  # logistic regression has none of these
        return "gp" if classes <= _MOST_GP_CLASSES and settings["solver"] == "low-rank" else "ridge"
    return "logistic"


def relative_c(kernel: Kernel | None, X: Array) -> float:
    """A default for logistic regression's C, which means nothing without the kernel's size."""
    return _RELATIVE_C / (1.0 if kernel is None else mean_diagonal(kernel, X))


def learner(model: str, kernel: Kernel | None, settings: Mapping[str, Any], *, classify: bool) -> Any:
    """An unfitted learner, by the name that the command line gives it."""
    if classify:
        made = CLASSIFIERS[model](kernel)
    elif model in ("gp", "ridge"):
        made = GPRegressor(kernel) if model == "gp" else KernelRidgeRegressor(kernel, center_y=True)
    else:
        raise InputError(f"--model {model} classifies, but these targets are for regression; see --task")
    if unused := sorted(settings.keys() - made.get_params().keys()):
        raise InputError(f"--{unused[0].replace('_', '-')} does not apply to --model {model}")
    return made.set_params(**settings)
