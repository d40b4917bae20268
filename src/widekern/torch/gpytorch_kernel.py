"""A widekern kernel as a subclass of GPyTorch's."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from functools import partial
from typing import Any

import gpytorch
import numpy as np
import torch
from gpytorch.constraints import GreaterThan, Interval, LessThan
from gpytorch.priors import NormalPrior
from sklearn.base import clone

from widekern._errors import InputError
from widekern.kernels.base import Kernel
from widekern.kernels.operations import hyperparameter_ranges, hyperparameter_values
from widekern.kernels.parameters import POSITIVE, default_guess
from widekern.torch.functions import batch_of_matrices, check_hyperparameters, with_tensors

_FLOOR = 1e-10  # as a share of a positive hyperparameter's start, so that a line search never rounds it to 0


class GPyTorchKernel(gpytorch.kernels.Kernel):
    """The kernel that `as_gpytorch` returns. The arguments are described there."""

    def __init__(
        self,
        kernel: Kernel,
        fixed: Collection[str],
        priors: bool,
        input_shape: Sequence[int] | None,
        active_dims: Sequence[int] | None,
        batch_shape: Sequence[int],
    ) -> None:
        super().__init__(active_dims=active_dims, batch_shape=torch.Size(batch_shape))
        held = {fixed} if isinstance(fixed, str) else set(fixed)
        check_hyperparameters(kernel, held)
        self._start = clone(kernel)
        self._input_shape = None if input_shape is None else tuple(input_shape)
        self._trained: list[str] = []
        ranges = hyperparameter_ranges(kernel)
        for name, value in hyperparameter_values(kernel).items():
            low, high = ranges[name]
            if name in held or not np.all((low < value) & (value < high)):
                continue
            is_positive = (low, high) == POSITIVE
            self._register(name, torch.tensor(value), _constraint(_FLOOR * value.min() if is_positive else low, high))
            if priors and is_positive:
                prior = NormalPrior(torch.tensor(value).log(), default_guess(value, low, high).spread)
                self.register_prior(f"{name}_prior", prior, partial(_logarithm, name), partial(_set_logarithm, name))

    def _register(self, name: str, value: torch.Tensor, constraint: Interval) -> None:
        raw = constraint.inverse_transform(value).expand((*self.batch_shape, *value.shape)).clone()
        self.register_parameter(f"raw_{name}", torch.nn.Parameter(raw))
        self.register_constraint(f"raw_{name}", constraint)
        self._trained.append(name)

    def hyperparameter(self, name: str) -> torch.Tensor:
        """Return a trained hyperparameter in its own units."""
        return getattr(self, f"raw_{name}_constraint").transform(getattr(self, f"raw_{name}"))

    @property
    def kernel(self) -> Kernel:
        """The widekern kernel with the present values of the hyperparameters."""
        if self.batch_shape:
            raise InputError("each member of a batch has a kernel of its own; choose one, as in covariance[0].kernel")
        return with_tensors(self._start, self._values(()))

    def _values(self, member: tuple[int, ...]) -> dict[str, torch.Tensor]:
        return {name: self.hyperparameter(name)[member] for name in self._trained}

    def forward(
        self, x1: torch.Tensor, x2: torch.Tensor, diag: bool = False, last_dim_is_batch: bool = False, **params: Any
    ) -> torch.Tensor:
        is_gram = x1 is x2
        if last_dim_is_batch:
            x1, x2 = x1.mT[..., None], x2.mT[..., None]
        if diag:  # Each entry is a matrix of one row and one column.
            x1, x2 = x1[..., None, :], x2[..., None, :]
        own_shape = (*self.batch_shape, *[1] * (last_dim_is_batch + diag))
        batch = torch.broadcast_shapes(x1.shape[:-2], x2.shape[:-2], own_shape)
        matrices = x1.new_zeros(batch.numel(), x1.shape[-2], x2.shape[-2])
        owners = torch.arange(self.batch_shape.numel()).reshape(own_shape).expand(batch).flatten()
        for number, member in enumerate(np.ndindex(self.batch_shape) if matrices.numel() else ()):
            own = owners == number
            rows, columns = self._examples(x1, batch)[own], None if is_gram else self._examples(x2, batch)[own]
            matrices[own] = batch_of_matrices(self._start, rows, columns, self._values(member))
        return matrices.reshape(batch) if diag else matrices.reshape(*batch, *matrices.shape[1:])

    def _examples(self, x: torch.Tensor, batch: torch.Size) -> torch.Tensor:
        """Give the inputs one axis for the whole batch, one for the examples, and then those of an example."""
        shape = self._input_shape or x.shape[-1:]
        if math.prod(shape) != x.shape[-1]:
            raise InputError(f"input_shape is {shape}, but each input has {x.shape[-1]} numbers")
        return x.expand(*batch, -1, -1).reshape(-1, x.shape[-2], *shape)


def _constraint(low: float, high: float) -> Interval:
    if high == math.inf:
        return GreaterThan(low, transform=None) if low == -math.inf else GreaterThan(low)
    return LessThan(high) if low == -math.inf else Interval(low, high)


def _logarithm(name: str, kernel: GPyTorchKernel) -> torch.Tensor:
    return kernel.hyperparameter(name).log()


def _set_logarithm(name: str, kernel: GPyTorchKernel, logarithm: torch.Tensor) -> None:
    constraint = getattr(kernel, f"raw_{name}_constraint")
    kernel.initialize(**{f"raw_{name}": constraint.inverse_transform(logarithm.exp())})
