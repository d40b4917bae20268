"""A fitted mean, for the inference methods that take the kernel's structure from the rest of the process's kernel."""

from collections.abc import Callable

import numpy as np

from widekern._types import Array
from widekern.kernels import Kernel
from widekern.models.gp.designs.layout import Extended
from widekern.solvers.factor import log_determinant, solve_lower

Basis = Callable[[Array], Array]


def split_trend(kernel: Kernel) -> tuple[Kernel, Basis | None]:
    """Split a process's kernel into the user's kernel and the basis of a fitted mean, if it has one.

    The whole is kernel(x, y) + basis(x) . basis(y), so the mean's coefficients have standard normal priors.
    """
    if isinstance(kernel, Extended) and kernel.factors is None:
        return kernel.kernel, kernel.basis
    return kernel, None


def integrate_trend(products: Array, n_outputs: int) -> tuple[Array, float, float]:
    """Integrate out a fitted mean's coefficients, given Z' M^-1 Z for the residuals r and the basis B in Z = [r | B].

    The coefficients have the posterior covariance C = (I + B' M^-1 B)^-1 and the mean b = C B' M^-1 r. Return
    [b | sqrt(C)], the quadratic form of the residuals under M + B B', and what B B' adds to the log determinant.
    """
    quadratic_form = float(np.trace(products[:n_outputs, :n_outputs]))
    if len(products) == n_outputs:
        return np.empty((0, n_outputs)), quadratic_form, 0.0
    identity = np.eye(len(products) - n_outputs)
    lower = np.linalg.cholesky(identity + products[n_outputs:, n_outputs:])
    root = solve_lower(lower, identity).T
    explained = root.T @ products[n_outputs:, :n_outputs]
    return np.hstack([root @ explained, root]), quadratic_form - float(np.sum(explained**2)), log_determinant(lower)
