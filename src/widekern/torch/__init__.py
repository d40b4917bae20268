"""Kernels and architectures in PyTorch, and PyTorch's networks as kernels. This needs the extra `torch`."""

from importlib.util import find_spec

if find_spec("torch") is None:
    raise ModuleNotFoundError('widekern.torch needs PyTorch: pip install "widekern[torch]"', name="torch")

from widekern.torch.empirical import EmpiricalNTK
from widekern.torch.functions import as_function
from widekern.torch.linearization import linearize
from widekern.torch.modules import as_module
from widekern.torch.surrogates import as_gpytorch

__all__ = ["EmpiricalNTK", "as_function", "as_gpytorch", "as_module", "linearize"]
