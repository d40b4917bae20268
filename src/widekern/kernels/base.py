"""What a kernel is, and the sums and products of kernels."""

from __future__ import annotations

from abc import ABC, abstractmethod
from numbers import Real
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike, DTypeLike
from sklearn.base import BaseEstimator

from widekern._checks import check_positive, finite_array
from widekern._errors import InputError
from widekern._types import Array, MemoryLimit
from widekern.gram import memory, tiles


def as_rows(name: str, values: ArrayLike) -> Array:
    """Finite examples along the first axis: float32 stays float32, and everything else becomes float64."""
    rows = finite_array(name, values, keep_float32=True)
    if rows.ndim < 2:
        raise InputError(
            f"{name} must have one row per example, but its shape is {rows.shape}. "
            f"If each number is one example, pass {name}.reshape(-1, 1)."
        )
    return rows


def flat(X: Array) -> Array:
    """Each example as one vector."""
    return X.reshape(len(X), -1)


class Kernel(BaseEstimator, ABC):
    """A covariance function.

    A subclass supplies `tile` and `diag`, and stores its constructor's arguments under their own names, as
    scikit-learn's estimators do. It then works with every model and solver.
    """

    __array_ufunc__: ClassVar[None] = None  # makes `numpy_scalar * kernel` defer to the kernel

    @abstractmethod
    def tile(self, X: Array, Y: Array) -> Array:
        """The kernel between the rows of X and those of Y. Several threads may call this at once."""

    @abstractmethod
    def diag(self, X: Array) -> Array:
        """k(x, x) for each row of X."""

    def __call__(self, X: ArrayLike, Y: ArrayLike | None = None, *, memory_limit: MemoryLimit = None) -> Array:
        """The Gram matrix of X, or the kernel between X and Y, on all cores.

        The result is float32 if all inputs are, and otherwise float64. `memory_limit` covers the result and
        the work space; by default it is most of the free memory.
        """
        rows, columns, edge = self._planned(X, Y, memory_limit)
        if Y is None:
            return tiles.symmetric_matrix(self._fill, rows, edge)
        return tiles.matrix(self._fill, rows, columns, edge)

    def __add__(self, other: Kernel | float) -> Kernel:
        return Sum(self, _as_kernel(other)) if isinstance(other, Kernel | Real) else NotImplemented

    def __radd__(self, other: float) -> Kernel:
        if not isinstance(other, Real):
            return NotImplemented
        return self if other == 0 else Sum(Constant(other), self)  # `sum(kernels)` starts from 0

    def __mul__(self, other: Kernel | float) -> Kernel:
        return Product(self, _as_kernel(other)) if isinstance(other, Kernel | Real) else NotImplemented

    def __rmul__(self, other: float) -> Kernel:
        return Product(Constant(other), self) if isinstance(other, Real) else NotImplemented

    def _check(self) -> None:
        """Refuse invalid parameters. It runs again before each use, since `set_params` may intervene."""

    def _fill(self, X: Array, Y: Array, out: Array) -> None:
        """Write `tile(X, Y)` into `out`, for inputs that have been checked."""
        out[...] = self._checked_output("tile", self.tile(X, Y), out.shape)

    def _diag(self, X: Array) -> Array:
        """`diag(X)`, for inputs that have been checked. It refuses rows outside the kernel's domain."""
        return self._checked_output("diag", self.diag(X), (len(X),))

    def _footprint(self, X: Array) -> tiles.Footprint:
        return tiles.Footprint.of_rows(X)

    def _checked_output(self, method: str, values: Array, shape: tuple[int, ...]) -> Array:
        name = f"the result of {type(self).__name__}.{method}"
        if np.shape(values) != shape:
            raise InputError(f"{name} has shape {np.shape(values)}, where {shape} is needed")
        return finite_array(name, values, keep_float32=True)

    def _checked_diag(self, X: Array, dtype: DTypeLike | None = None) -> Array:
        """The diagonal in `dtype`, by default that of X, once the parameters and X have proved valid.

        No entry of a kernel is larger than its diagonal, so this also rules out overflow in any tile.
        """
        self._check()
        with np.errstate(over="ignore", invalid="ignore"):
            diagonal = np.array(self._diag(X), dtype=X.dtype if dtype is None else dtype)
        if not np.isfinite(diagonal).all():
            remedy = "Use float64, scale them down," if diagonal.dtype == np.float32 else "Scale them down,"
            raise InputError(f"{self!r} overflows {diagonal.dtype} on these inputs. {remedy} or lower its parameters.")
        return diagonal

    def _planned(
        self, X: ArrayLike, Y: ArrayLike | None, limit: MemoryLimit, results: int = 1
    ) -> tuple[Array, Array, int]:
        """Checked rows and columns, and the edge of the tiles that fit beside that many results."""
        self._check()
        rows = columns = as_rows("X", X)
        if Y is not None:
            columns = as_rows("Y", Y)
            if rows.shape[1:] != columns.shape[1:]:
                raise InputError(f"the examples in X have shape {rows.shape[1:]}, but those in Y {columns.shape[1:]}")
            dtype = np.result_type(rows, columns)
            rows, columns = rows.astype(dtype, copy=False), columns.astype(dtype, copy=False)
        size = results * len(rows) * len(columns) * rows.itemsize
        edge = self._footprint(rows).choose_edge(max(len(rows), len(columns)), rows.dtype, memory.budget(limit), size)
        for part in (rows,) if Y is None else (rows, columns):
            self._checked_diag(part)
        return rows, columns, edge


class BuiltIn(Kernel):
    """A kernel that writes its tiles in place. Its public methods check their input and call the private ones."""

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if "tile" in vars(cls) or "diag" in vars(cls):
            raise TypeError("models do not call a built-in kernel's tile or diag; subclass kernels.Kernel instead")

    def tile(self, X: ArrayLike, Y: ArrayLike) -> Array:
        rows, columns, _ = self._planned(X, Y, None)
        return tiles.computed_tile(self._fill, rows, columns, rows.dtype)

    def diag(self, X: ArrayLike) -> Array:
        return self._checked_diag(as_rows("X", X))

    @abstractmethod
    def _fill(self, X: Array, Y: Array, out: Array) -> None: ...

    @abstractmethod
    def _diag(self, X: Array) -> Array: ...


def check_kernel(name: str, value: object) -> None:
    if not isinstance(value, Kernel):
        raise InputError(f"{name} must be one of widekern.kernels, or a subclass of Kernel; got {value!r}")
    value._check()


def _as_kernel(value: Kernel | float) -> Kernel:
    return value if isinstance(value, Kernel) else Constant(value)


class Constant(BuiltIn):
    """k(x, y) = value. A number in a sum or product of kernels becomes one of these."""

    def __init__(self, value: float = 1.0) -> None:
        self.value = value
        self._check()

    def _check(self) -> None:
        check_positive("a kernel's constant", self.value, zero=True)

    def _fill(self, X: Array, Y: Array, out: Array) -> None:
        out[...] = self.value

    def _diag(self, X: Array) -> Array:
        return np.full(len(X), float(self.value))


class _Pair(BuiltIn):
    _operation: ClassVar[np.ufunc]

    def __init__(self, k1: Kernel, k2: Kernel) -> None:
        self.k1 = k1
        self.k2 = k2
        self._check()

    def _check(self) -> None:
        check_kernel("k1", self.k1)
        check_kernel("k2", self.k2)

    def _fill(self, X: Array, Y: Array, out: Array) -> None:
        first, second = (self.k2, self.k1) if isinstance(self.k1, Constant) else (self.k1, self.k2)
        first._fill(X, Y, out)
        self._operation(out, _values(second, X, Y), out=out)

    def _diag(self, X: Array) -> Array:
        return self._operation(self.k1._diag(X), self.k2._diag(X), dtype=np.float64)

    def _footprint(self, X: Array) -> tiles.Footprint:
        return self.k1._footprint(X).either(self.k2._footprint(X))


def _values(kernel: Kernel, X: Array, Y: Array) -> Array | float:
    """A kernel's tile, or the one number that fills it."""
    return float(kernel.value) if isinstance(kernel, Constant) else tiles.computed_tile(kernel._fill, X, Y, X.dtype)


class Sum(_Pair):
    """k1 + k2."""

    _operation = np.add

    def __repr__(self) -> str:
        return f"{_term(self.k1)} + {_term(self.k2)}"


class Product(_Pair):
    """k1 * k2."""

    _operation = np.multiply

    def __repr__(self) -> str:
        return " * ".join(f"({k!r})" if isinstance(k, Sum) else _term(k) for k in (self.k1, self.k2))


def _term(kernel: Kernel) -> str:
    return f"{kernel.value:.4g}" if isinstance(kernel, Constant) else repr(kernel)
