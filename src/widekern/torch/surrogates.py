"""The way into GPyTorch, which is imported only when it is asked for."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from importlib.util import find_spec
from typing import TYPE_CHECKING

from widekern.kernels.base import Kernel, check_kernel

if TYPE_CHECKING:
    import gpytorch


def as_gpytorch(
    kernel: Kernel,
    *,
    fixed: Collection[str] = (),
    priors: bool = True,
    input_shape: Sequence[int] | None = None,
    active_dims: Sequence[int] | None = None,
    batch_shape: Sequence[int] = (),
) -> gpytorch.kernels.Kernel:
    """Turn a kernel into one for GPyTorch, which can be the `covar_module` of a BoTorch model.

    Each hyperparameter becomes a parameter ``raw_<name>``, constrained to its range. One that is
    zero or infinite keeps that value.

    Parameters
    ----------
    kernel : Kernel
        Any kernel, built in or your own. It is copied.
    fixed : collection of str, default=()
        The nested names of hyperparameters that are not to be trained.
    priors : bool, default=True
        Whether the logarithm of each positive hyperparameter gets a normal prior, which is centred on its present
        value and has a standard deviation of 2. This steadies a fit to the few points with which a search starts.
    input_shape : sequence of int or None, default=None
        The shape that each of GPyTorch's flat inputs is given first, such as (28, 28, 1) for images.
    active_dims : sequence of int or None, default=None
        The columns that the kernel sees, as in GPyTorch. None stands for all.
    batch_shape : sequence of int, default=()
        The shape of a batch of kernels, each with its own hyperparameters. A BoTorch model of k outputs needs (k,).

    Returns
    -------
    gpytorch.kernels.Kernel
        The kernel. Its attribute `kernel` is a widekern kernel with the present values of the hyperparameters.
        Index a batch first, as in ``covariance[0].kernel``.

    Examples
    --------
    >>> import torch
    >>> from widekern import kernels
    >>> from widekern.torch import as_gpytorch
    >>> covariance = as_gpytorch(kernels.NNGP(depth=2), fixed=["bias_variance"])
    >>> [name for name, _ in covariance.named_parameters()]
    ['raw_weight_variance']
    >>> covariance(torch.rand(7, 5, 3)).to_dense().shape
    torch.Size([7, 5, 5])
    """
    check_kernel("kernel", kernel)
    if find_spec("gpytorch") is None:
        raise ModuleNotFoundError('as_gpytorch needs GPyTorch: pip install "widekern[torch]"', name="gpytorch")
    from widekern.torch.gpytorch_kernel import GPyTorchKernel

    return GPyTorchKernel(kernel, fixed, priors, input_shape, active_dims, batch_shape)
