"""What solvers and models do with a kernel. They reach its values only through these functions."""

from widekern.gram.sources import footprint_of
from widekern.kernels.base import Kernel
from widekern.kernels.collapse import warn_if_collapsed
from widekern.kernels.evaluation import checked_diag, kernel_tile
from widekern.kernels.gradients import contracted_gradient, gradient_footprint_of
from widekern.kernels.matrices import kernel_matrix
from widekern.kernels.parameters import (
    hyperparameter_ranges,
    hyperparameter_values,
    suggested_priors,
    with_hyperparameters,
)

__all__ = [
    "checked_diag",
    "contracted_gradient",
    "footprint_of",
    "gradient_footprint_of",
    "hyperparameter_ranges",
    "hyperparameter_values",
    "is_network",
    "kernel_matrix",
    "kernel_tile",
    "subkernels",
    "suggested_priors",
    "warn_if_collapsed",
    "with_hyperparameters",
]


def subkernels(kernel: Kernel) -> dict[str, Kernel]:
    """Return the kernels that this one is made of, by the prefix of their hyperparameters."""
    return kernel.named_subkernels()


def is_network(kernel: Kernel) -> bool:
    """Tell whether the kernel is itself the limit of a neural network."""
    return kernel.is_network_limit
