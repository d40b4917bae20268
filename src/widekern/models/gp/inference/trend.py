"""A fitted mean, for the inference methods that take the kernel's structure from the rest of the process's kernel."""

from collections.abc import Callable

from widekern._types import Array
from widekern.kernels import Kernel
from widekern.models.gp.designs.layout import Extended

Basis = Callable[[Array], Array]


def split_trend(kernel: Kernel) -> tuple[Kernel, Basis | None]:
    """Split a process's kernel into the user's kernel and the basis of a fitted mean, if it has one.

    The whole is kernel(x, y) + basis(x) . basis(y), so the mean's coefficients have standard normal priors.
    """
    if isinstance(kernel, Extended) and kernel.factors is None:
        return kernel.kernel, kernel.basis
    return kernel, None
