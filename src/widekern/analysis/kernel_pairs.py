"""The two kernels of a training run: the one that drives it, and the covariance of the outputs before it."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import clone

from widekern._checks import finite_array
from widekern._errors import InputError
from widekern._types import Array
from widekern.kernels import NNGP, NTK, Kernel, Network
from widekern.kernels.operations import checked_diag
from widekern.kernels.precomputed import check_symmetric


def of_kind(kernel: Kernel, kind: str) -> Kernel:
    """Return the kernel with the "nngp" or the "ntk" of each network in it. If nothing changes, it is not a copy."""
    if isinstance(kernel, NNGP | NTK):
        wanted = NTK if kind == "ntk" else NNGP
        arguments = kernel.depth, kernel.activation, kernel.weight_variance, kernel.bias_variance
        return kernel if isinstance(kernel, wanted) else wanted(*arguments)
    if isinstance(kernel, Network):
        if kernel.kind == kind:
            return kernel
        other = clone(kernel)
        other.kind = kind
        return other
    parts = kernel.named_subkernels()
    changed = {name: of_kind(part, kind) for name, part in parts.items()}
    return kernel if all(changed[name] is part for name, part in parts.items()) else kernel.with_subkernels(changed)


class KernelPair:
    """Computes both kernels. Unless an initial kernel is given, an NTK starts from its network's NNGP."""

    def __init__(self, kernel: Kernel, initial: Kernel | None) -> None:
        self.kernel = kernel
        self.initial = of_kind(kernel, "nngp") if initial is None else initial
        self.is_single = initial is None and self.initial is kernel
        self._shares_a_pass = initial is None and isinstance(kernel, Network | NTK)

    def matrices(self, X: Array, Y: Array | None, limit: int, *, both: bool = True) -> tuple[Array, Array | None]:
        """Return the matrix that drives training, and the initial one if `both` are wanted and the two differ."""
        if self.is_single or not both:
            return self.kernel(X, Y, memory_limit=limit), None
        if self._shares_a_pass:
            nngp, ntk = self.kernel.nngp_and_ntk(X, Y, memory_limit=limit)
            return ntk, nngp
        driving = self.kernel(X, Y, memory_limit=limit)
        return driving, self.initial(X, Y, memory_limit=limit - driving.nbytes)


class Matrices(NamedTuple):
    """Both kernels, as the caller computed them. They keep their precision."""

    driving: Array
    initial: Array | None

    @classmethod
    def checked(cls, X: Any, n_columns: int | None = None) -> Matrices:
        """Take one matrix or the pair (nngp, ntk): Gram matrices, or others with a given number of columns."""
        is_pair = isinstance(X, tuple) and len(X) == 2 and np.ndim(X[0]) == 2
        *initial, driving = [finite_array("X", matrix, keep_float32=True) for matrix in (X if is_pair else [X])]
        if initial and initial[0].shape != driving.shape:
            raise InputError(f"the two matrices in X differ in shape: {initial[0].shape} and {driving.shape}")
        if n_columns is None:
            for matrix in *initial, driving:
                check_symmetric("a precomputed kernel", matrix)
        elif driving.shape[1:] != (n_columns,):
            raise InputError(
                f"a precomputed kernel needs a row for each new output and the {n_columns} columns of the Gram "
                f"matrix, but its shape is {driving.shape}"
            )
        return cls(driving, initial[0] if initial else None)


class ComputedRows:
    """New examples, whose kernels are computed as they are needed. Only the spread needs `both` kernels."""

    def __init__(self, pair: KernelPair, X: Array, X_train: Array, *, both: bool) -> None:
        self.pair, self.X, self.X_train, self.both = pair, X, X_train, both
        self.size = len(X)

    def cross(self, band: slice, limit: int) -> tuple[Array, Array | None]:
        """Return the kernels between some of these rows and the training rows."""
        return self.pair.matrices(self.X[band], self.X_train, limit, both=self.both)

    def prior(self, limit: int, *, full: bool) -> Array:
        """Return the covariance of these outputs before training, or only its diagonal."""
        return self.pair.initial(self.X, memory_limit=limit) if full else checked_diag(self.pair.initial, self.X)


class GivenRows:
    """New examples whose kernels the caller has computed, with the methods of `ComputedRows`."""

    def __init__(self, matrices: Matrices, prior: ArrayLike | None) -> None:
        self.matrices, self._prior = matrices, prior
        self.size = len(matrices.driving)

    def cross(self, band: slice, limit: int) -> tuple[Array, Array | None]:
        driving, initial = self.matrices
        return driving[band], None if initial is None else initial[band]

    def prior(self, limit: int, *, full: bool) -> Array:
        shapes = [(self.size, self.size)] if full else [(self.size, self.size), (self.size,)]
        values = None if self._prior is None else finite_array("prior", self._prior, keep_float32=True)
        if values is None or values.shape not in shapes:
            raise InputError(
                "with a precomputed kernel, the spread needs `prior`, the covariance of the new outputs before "
                f"training, of shape {' or '.join(map(str, shapes))}; got {None if values is None else values.shape}"
            )
        return values if full or values.ndim == 1 else np.diagonal(values)
