"""What a kernel is."""

from __future__ import annotations

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from numbers import Real
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike, DTypeLike
from sklearn.base import BaseEstimator

from widekern._checks import finite_array
from widekern._errors import InputError
from widekern._types import Array, Folder, MemoryLimit
from widekern.gram import memory, threads, tiles
from widekern.gram.gpu import from_processor
from widekern.gram.jobs import TileMaker
from widekern.gram.resources import Resources
from widekern.kernels import collapse
from widekern.kernels.gradients import Gradient, Guess, differences, nested, row_differences, within
from widekern.kernels.identity import identity

_NUMBERS_AT_A_TIME = 2**19


def as_rows(name: str, values: ArrayLike) -> Array:
    """Finite examples along the first axis: float32 stays float32, and everything else becomes float64."""
    rows = finite_array(name, values, keep_float32=True)
    if rows.ndim < 2:
        raise InputError(
            f"{name} must have one row per example, but its shape is {rows.shape}. "
            f"If each number is one example, pass {name}.reshape(-1, 1)."
        )
    return rows


def floats(X: Array) -> Array:
    """Rows in this process's memory, in C order: float32 stays float32, and everything else becomes float64."""
    return np.ascontiguousarray(X, np.float32 if X.dtype == np.float32 else np.float64)


def in_bands(X: Array) -> Iterator[Array]:
    """`floats` of a few rows at a time, since X may be the mapping of a large file."""
    return (floats(X[band]) for band in tiles.split(len(X), max(_NUMBERS_AT_A_TIME // max(X[0].size, 1), 1)))


def feature_variances(X: Array) -> Array:
    """Exactly 0 for a feature that is constant."""
    mean = X.mean(axis=0, dtype=np.float64)
    squares = sum(np.square(rows - mean).sum(axis=0) for rows in in_bands(X))
    return np.where(X.min(axis=0) < X.max(axis=0), squares / len(X), 0).ravel()


def flat(X: Array) -> Array:
    """Each example as one vector."""
    return X.reshape(len(X), X[0].size)


class Kernel(BaseEstimator, ABC):
    """A covariance function.

    A subclass supplies `tile` and `diag`, and stores its constructor's arguments under their own names, as
    scikit-learn's estimators do. It then works with every model and solver. To have a Gaussian process fit some
    of those arguments, name them in `hyperparameters`: they must be positive, and are differentiated numerically.
    """

    hyperparameters: ClassVar[tuple[str, ...]] = ()
    _is_network: ClassVar[bool] = False
    __array_ufunc__: ClassVar[None] = None  # makes `numpy_scalar * kernel` defer to the kernel

    @abstractmethod
    def tile(self, X: Array, Y: Array) -> Array:
        """The kernel between the rows of X and those of Y. Several threads may call this at once."""

    @abstractmethod
    def diag(self, X: Array) -> Array:
        """k(x, x) for each row of X."""

    def __call__(
        self,
        X: ArrayLike,
        Y: ArrayLike | None = None,
        *,
        memory_limit: MemoryLimit = None,
        cache: Folder = None,
        client: Any = None,
        device: str = "cpu",
    ) -> Array:
        """The Gram matrix of X, or the kernel between X and Y, on all cores.

        The result is float32 if all inputs are, and otherwise float64. `memory_limit` covers the result and
        the work space; by default it is most of the free memory. `cache` is a folder in which finished tiles survive
        an interruption. `client` is a Dask client whose workers do the work; with `device="cuda"`, a GPU does.
        """
        return self._matrix(X, Y, Resources(memory_limit, cache, client, device))

    def _matrix(self, X: ArrayLike, Y: ArrayLike | None, resources: Resources) -> Array:
        rows, columns, edge = self._planned(X, Y, resources.budget)
        matrix = resources.matrix(self, rows, None if Y is None else columns, edge)
        if Y is None and self._is_network:
            sample = collapse.sample_rows(len(rows))
            collapse.warn_if_constant(rows[sample], matrix[np.ix_(sample, sample)])
        return matrix

    def gradient(self, X: ArrayLike, Y: ArrayLike | None = None, weights: ArrayLike = 1.0) -> dict[str, Any]:
        """The derivative of sum_ij weights_ij k(x_i, y_j) by each hyperparameter, under its nested name."""
        return self._public_contraction(X, Y, weights, inputs=False).parameters

    def input_gradient(self, X: ArrayLike, Y: ArrayLike, weights: ArrayLike = 1.0) -> Array:
        """The derivative of sum_j weights_ij k(x_i, y_j) by each x_i, in the shape of X.

        Where the kernel has a cusp at x = y, it gives the mean of the slopes on both sides.
        """
        return np.asarray(self._public_contraction(X, Y, weights, inputs=True).x)

    def _public_contraction(self, X: ArrayLike, Y: ArrayLike | None, weights: ArrayLike, *, inputs: bool) -> Gradient:
        rows, columns, edge = self._planned(finite_array("X", X), Y, None, results=0)
        table, shape = finite_array("weights", weights), (len(rows), len(columns))
        if table.ndim and table.shape != shape:
            raise InputError(f"weights must be a number or have shape {shape}, but its shape is {table.shape}")
        table = np.broadcast_to(table, shape)
        return self._contraction(rows, columns, lambda tile: table[tile], tiles.all_tiles(*shape, edge), inputs=inputs)

    def _contraction(
        self,
        X: Array,
        Y: Array,
        weights: Callable[[tiles.Tile], Array],
        work: list[tiles.Tile],
        *,
        inputs: bool = False,
    ) -> Gradient:
        """`_contract` summed over tiles, on all threads. Of the inputs' derivatives it keeps those by X."""
        total = Gradient(
            {name: 0.0 * value for name, value in self._hyperparameters().items() if np.all(np.isfinite(value))},
            np.zeros_like(X),
        )

        def compute(tile: tiles.Tile) -> Gradient:
            return self._contract(X[tile[0]], Y[tile[1]], np.ascontiguousarray(weights(tile)), inputs)

        def add(tile: tiles.Tile, part: Gradient) -> None:
            total.add(part.parameters)
            total.x[tile[0]] += part.x

        threads.run(compute, work, add)
        return total

    def __add__(self, other: Kernel | float) -> Kernel:
        return _combined("+", self, other)

    def __radd__(self, other: float) -> Kernel:
        starts_a_sum = isinstance(other, Real) and other == 0  # as in `sum(kernels)`
        return self if starts_a_sum else _combined("+", other, self)

    def __mul__(self, other: Kernel | float) -> Kernel:
        return _combined("*", self, other)

    def __rmul__(self, other: float) -> Kernel:
        return _combined("*", other, self)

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

    def _on_gpu(self, X: Array, Y: Array) -> TileMaker:
        return from_processor(self._fill, X, Y)

    def _identity(self, X: Array, Y: Array | None) -> bytes:
        return identity(self, X, Y)

    def _contract(self, X: Array, Y: Array, weights: Array, inputs: bool) -> Gradient:
        """Derivatives of sum(weights * tile(X, Y)), in float64. Without formulas, they are central differences."""

        def weighted(kernel: Kernel, rows: Array, columns: Array) -> Array:
            return weights * tiles.computed_tile(kernel._fill, rows, columns, np.float64)

        def by(name: str, value: Any) -> Any:
            return differences(lambda moved: float(weighted(self._with({name: moved}), X, Y).sum()), value)

        gradient = Gradient({name: by(name, value) for name, value in self._hyperparameters().items()})
        if inputs:
            gradient.x = row_differences(lambda rows: weighted(self, rows, Y).sum(axis=1), X)
            gradient.y = row_differences(lambda columns: weighted(self, X, columns).sum(axis=0), Y)
        return gradient

    def _guess(self, X: Array, variance: float | None) -> dict[str, Guess]:
        """What inputs X suggest for each hyperparameter that can be fitted.

        `variance` is the size that the kernel should have, or None if a constant beside it sees to that.
        """
        return {name: Guess(value) for name, value in self._hyperparameters().items()}

    def _own_hyperparameters(self) -> tuple[str, ...]:
        return self.hyperparameters

    def _children(self) -> dict[str, Kernel]:
        return {name: value for name, value in vars(self).items() if isinstance(value, Kernel)}

    def _with_children(self, children: dict[str, Kernel]) -> Kernel:
        kernel = copy.copy(self)
        kernel.__dict__.update(children)
        return kernel

    def _hyperparameters(self) -> dict[str, Any]:
        """Every hyperparameter's value, under its nested name."""
        values = {name: np.asarray(getattr(self, name), float)[()] for name in self._own_hyperparameters()}
        for prefix, child in self._children().items():
            values |= nested(prefix, child._hyperparameters())
        return values

    def _with(self, values: Mapping[str, Any]) -> Self:
        """A copy with these hyperparameters changed. It is much cheaper than `clone` and `set_params`."""
        children = {prefix: child._with(within(prefix, values)) for prefix, child in self._children().items()}
        kernel: Any = self._with_children(children)
        kernel.__dict__.update({name: _plain(values[name]) for name in self._own_hyperparameters() if name in values})
        return kernel

    def __copy__(self) -> Self:
        kernel = object.__new__(type(self))
        kernel.__dict__.update(self.__dict__)
        return kernel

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
            diagonal = np.concatenate(list(map(self._diag, in_bands(X))), dtype=X.dtype if dtype is None else dtype)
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


def _plain(value: Any) -> Any:
    return value if np.ndim(value) else float(value)


def _combined(symbol: str, first: object, second: object) -> Any:
    from widekern.kernels.algebra import combined

    return combined(symbol, first, second)
