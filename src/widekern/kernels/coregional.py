"""A kernel for several outputs that vary together."""

from __future__ import annotations

from typing import ClassVar

import numpy as np
from numpy.typing import ArrayLike

from widekern._checks import check_integer, finite_array
from widekern._errors import InputError
from widekern._types import Array
from widekern.kernels.algebra import Constant, Pair
from widekern.kernels.base import BuiltIn, Kernel, check_kernel
from widekern.kernels.evaluation import kernel_tile
from widekern.kernels.gradients import Gradient, Wanted, tile_gradient
from widekern.kernels.named import Named, walk
from widekern.kernels.nesting import nested
from widekern.kernels.parameters import Guess, suggested_priors


class Coregional(BuiltIn):
    """Outputs that are mixtures of shared functions: the covariance of outputs a and b is B[a, b] kernel(x, y).

    B is ``mixing @ mixing.T + diag(variances)``. A `GPRegressor` with this kernel takes y with a column for each output
    and NaN in its gaps, and fits B together with a noise for each output. A sum of these kernels gives the outputs
    different shares of several scales. Called by itself, it takes rows whose last column is the output's number.

    Parameters
    ----------
    kernel : Kernel
        The covariance of the shared functions. It needs no amplitude, since B is one.
    rank : int, default=1
        The number of functions that the outputs share.
    mixing : array-like of shape (n_outputs, rank), default=None
        How much of each shared function each output has. A fit chooses its own start if this is None.
    variances : array-like of shape (n_outputs,), default=None
        The variance of each output's own, independent function. A fit chooses its own start if this is None.

    Examples
    --------
    >>> import numpy as np
    >>> from widekern import GPRegressor, kernels
    >>> X = np.linspace(0, 9, 30)[:, None]
    >>> Y = np.sin(X) * [1, -2] + np.random.default_rng(0).normal(0, 0.05, (30, 2))
    >>> Y[15:, 1] = np.nan
    >>> gp = GPRegressor(kernels.Coregional(kernels.RBF())).fit(X, Y)
    >>> gp.predict([[7.85]]).round()
    array([[ 1., -2.]])
    """

    hyperparameters: ClassVar[dict[str, str]] = {"mixing": "signed", "variances": "positive"}  # type: ignore[misc]

    def __init__(
        self, kernel: Kernel, rank: int = 1, mixing: ArrayLike | None = None, variances: ArrayLike | None = None
    ) -> None:
        self.kernel = kernel
        self.rank = rank
        self.mixing = mixing
        self.variances = variances
        self.validate_arguments()

    def validate_arguments(self) -> None:
        check_kernel("kernel", self.kernel)
        check_integer("rank", self.rank, 1)
        if self.mixing is not None and finite_array("mixing", self.mixing).shape[1:] != (self.rank,):
            raise InputError(f"mixing must have a row for each output and {self.rank} columns")
        if self.variances is not None:
            variances = finite_array("variances", self.variances)
            if (
                variances.ndim != 1
                or variances.min() < 0
                or (self.mixing is not None and len(np.asarray(self.mixing)) != len(variances))
            ):
                raise InputError("variances must have one entry for each output, and none may be negative")

    def output_covariance(self) -> Array:
        """Compute the covariance between the outputs.

        Returns
        -------
        ndarray of shape (n_outputs, n_outputs)
            The matrix B. After a fit with `normalize_y`, it is in units of each output's `y_scale_`.
        """
        if self.mixing is None or self.variances is None:
            raise InputError("a Coregional kernel needs mixing and variances, unless a GPRegressor is to fit them")
        mixing = np.asarray(self.mixing, float)
        return mixing @ mixing.T + np.diag(np.asarray(self.variances, float))

    def _split(self, X: Array) -> tuple[Array, Array]:
        return np.ascontiguousarray(X[:, :-1]), X[:, -1].astype(np.intp)

    def subkernel_inputs(self, X: Array) -> dict[str, Array]:
        return {"kernel": self._split(X)[0]}

    def fill_tile(self, X: Array, Y: Array, out: Array) -> None:
        (rows, first), (columns, second) = self._split(X), self._split(Y)
        self.kernel.fill_tile(rows, columns, out)
        out *= self.output_covariance()[first][:, second]

    def unchecked_diag(self, X: Array) -> Array:
        variances = np.diagonal(self.output_covariance())
        if X.ndim != 2 or X.shape[1] < 2 or not np.isin(X[:, -1], np.arange(len(variances))).all():
            raise InputError(f"the last column must be an output's number, from 0 to {len(variances) - 1}")
        rows, outputs = self._split(X)
        return self.kernel.unchecked_diag(rows) * variances[outputs]

    def weighted_gradient(self, X: Array, Y: Array, weights: Array, wanted: Wanted) -> Gradient:
        (rows, first), (columns, second), between = self._split(X), self._split(Y), self.output_covariance()
        inner = tile_gradient(self.kernel, rows, columns, weights * between[first][:, second], wanted.within("kernel"))
        one_hot = np.eye(len(between))
        by_between = one_hot[first].T @ (weights * kernel_tile(self.kernel, rows, columns)) @ one_hot[second]
        own = {"mixing": (by_between + by_between.T) @ np.asarray(self.mixing), "variances": np.diagonal(by_between)}
        gradient = Gradient(own | nested("kernel", inner.parameters))
        if wanted.inputs:
            gradient.x, gradient.y = (np.pad(part, [(0, 0), (0, 1)]) for part in (inner.x, inner.y))
        return gradient

    def suggest_priors(self, X: Array, variance: float | None) -> dict[str, Guess]:
        size, count = variance or 1.0, len(self.output_covariance())
        return {
            "mixing": Guess(size**0.5 * _first_mixing(count, self.rank), size**0.5, positive=False, off_at_zero=False),
            "variances": Guess(np.full(count, size / 2), 3.0),
            **nested("kernel", suggested_priors(self.kernel, self._split(X)[0], None)),
        }


def _first_mixing(n_outputs: int, rank: int) -> Array:
    """Return a start whose columns differ, since equal ones would stay equal, and zeros would stay zero."""
    return np.cos(np.pi * np.outer(np.arange(n_outputs) + 0.5, np.arange(rank)) / n_outputs) / np.sqrt(2 * rank)


def has_outputs(kernel: Kernel) -> bool:
    """Tell whether a kernel describes correlated outputs."""
    return any(isinstance(part, Coregional) for _, part in walk(kernel))


def sized_for(kernel: Kernel, n_outputs: int) -> Kernel:
    """Return a copy of a kernel for correlated outputs, with a start for every matrix that was left out."""
    if isinstance(kernel, Coregional):
        mixing = _first_mixing(n_outputs, kernel.rank) if kernel.mixing is None else kernel.mixing
        variances = np.full(n_outputs, 0.5) if kernel.variances is None else kernel.variances
        if len(np.asarray(mixing)) != n_outputs or len(np.asarray(variances)) != n_outputs:
            raise InputError(f"y has {n_outputs} outputs, so mixing and variances need that many rows")
        return Coregional(kernel.kernel, kernel.rank, mixing, variances)
    if not isinstance(kernel, Pair | Named | Constant):
        raise InputError(f"beside a Coregional kernel, {kernel!r} must be put inside a Coregional too")
    return kernel.with_subkernels(
        {step: sized_for(part, n_outputs) for step, part in kernel.named_subkernels().items()}
    )
