"""The protocol that every kernel follows, whether it is built in or a user's."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from numbers import Real
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.gaussian_process.kernels import Kernel as ScikitLearnKernel

from widekern._checks import finite_array
from widekern._errors import InputError
from widekern._types import Array, Folder, MemoryLimit
from widekern.gram import memory, tiles
from widekern.gram.resources import Resources
from widekern.kernels import nesting, parameters
from widekern.kernels.evaluation import checked_diag, checked_inputs, planned
from widekern.kernels.gradients import Gradient, Wanted, contracted_gradient, gradient_footprint_of
from widekern.kernels.matrices import kernel_matrix
from widekern.kernels.parameters import Guess
from widekern.kernels.ragged import examples_for, laid_out_like

OPERATORS: dict[str, Callable[[Any, Any], Kernel]] = {}
"""What "+", "*" and "named" make of kernels. The modules that define sums, products and names fill this in."""


class Kernel(BaseEstimator, ABC):
    """A covariance function, and the base class of your own.

    A subclass supplies `tile` and `diag`, and stores its constructor's arguments under their own names, as
    scikit-learn's estimators do. It then works with every model and solver, and combines by ``+`` and ``*``.

    The rest is optional. A subclass may override `weighted_gradient` to give derivatives by formula, `fill_tile` to
    save a copy of each tile, `suggest_priors` to start a fit from the data, and `validate_arguments` to refuse bad
    settings. Kernels among its arguments are found by `named_subkernels`, and their hyperparameters are fitted too.
    `widekern.testing.check_kernel` tests the result.

    Attributes
    ----------
    hyperparameters : tuple of str or dict, default=()
        The arguments that a Gaussian process fits. A dictionary gives the range of each as "positive", as "signed",
        or as a pair (low, high). An argument that is only named is positive, unless it starts below zero.
    is_network_limit : bool, default=False
        Whether the kernel is the limit of a neural network. Such a kernel warns if depth has made it constant.

    Examples
    --------
    >>> import numpy as np
    >>> from widekern import kernels
    >>> class Cosine(kernels.Kernel):
    ...     hyperparameters = {"frequency": "positive"}
    ...
    ...     def __init__(self, frequency=1.0):
    ...         self.frequency = frequency
    ...
    ...     def tile(self, X, Y):
    ...         return np.cos(self.frequency * (X[:, :1] - Y[:, 0]))
    ...
    ...     def diag(self, X):
    ...         return np.ones(len(X))
    >>> (2 * Cosine(np.pi))([[0.0], [1.0]])
    array([[ 2., -2.],
           [-2.,  2.]])
    """

    hyperparameters: Sequence[str] | Mapping[str, str | tuple[float, float]] = ()
    is_network_limit: ClassVar[bool] = False
    __array_ufunc__: ClassVar[None] = None  # makes `numpy_scalar * kernel` defer to the kernel
    _warns_of_differences: ClassVar[bool] = False

    # What a subclass supplies.

    @abstractmethod
    def tile(self, X: Array, Y: Array) -> Array:
        """Compute the kernel between two sets of examples. Several threads may call this at once.

        Parameters
        ----------
        X : ndarray of shape (n, ...)
            Examples along the first axis.
        Y : ndarray of shape (m, ...)
            Examples of the same shape and precision.

        Returns
        -------
        ndarray of shape (n, m)
            The entries k(x_i, y_j).
        """

    @abstractmethod
    def diag(self, X: Array) -> Array:
        """Compute the variance of each example, without forming a matrix.

        Parameters
        ----------
        X : ndarray of shape (n, ...)
            Examples along the first axis.

        Returns
        -------
        ndarray of shape (n,)
            The entries k(x_i, x_i).
        """

    # What a subclass may override.

    def fill_tile(self, X: Array, Y: Array, out: Array) -> None:
        """Write a tile in place. Models call this, and by default it copies the result of `tile`.

        Parameters
        ----------
        X, Y : ndarray
            Examples that have been checked already. They are in C order and have the precision of `out`.
        out : ndarray of shape (len(X), len(Y))
            Where the entries go. It may be a view of a larger matrix.
        """
        out[...] = _checked_result(self, "tile", self.tile(X, Y), out.shape)

    def unchecked_diag(self, X: Array) -> Array:
        """Compute the diagonal for finite examples. Models call this, and by default it returns that of `diag`.

        Every example passes through here before it reaches a tile, so this is the place to refuse those that lie
        outside the kernel's domain.

        Parameters
        ----------
        X : ndarray of shape (n, ...)
            Finite examples in float32 or float64.

        Returns
        -------
        ndarray of shape (n,)
            The entries k(x_i, x_i).
        """
        return _checked_result(self, "diag", self.diag(X), (len(X),))

    def weighted_gradient(self, X: Array, Y: Array, weights: Array, wanted: Wanted) -> Gradient:
        """Differentiate ``(weights * tile(X, Y)).sum()`` by formula.

        Whatever the result leaves out is found by finite differences. By default it leaves out everything.

        Parameters
        ----------
        X, Y : ndarray
            Checked examples in float64.
        weights : ndarray of shape (len(X), len(Y))
            The weight of each entry. It must not be written to.
        wanted : Wanted
            What will be used, for a kernel that can save work. ``name in wanted`` tells whether a hyperparameter's
            derivative is needed, and ``wanted.inputs`` whether those by X and Y are.

        Returns
        -------
        Gradient
            The derivatives that the kernel has formulas for.
        """
        return Gradient()

    def suggest_priors(self, X: Array, variance: float | None) -> dict[str, Guess]:
        """Suggest default priors. Unless this is overridden, each is wide and centred on the present value.

        Parameters
        ----------
        X : ndarray of shape (n, ...)
            The training examples.
        variance : float or None
            The size that the kernel's diagonal should have, or None if a constant beside the kernel sees to that.

        Returns
        -------
        dict of str to Guess
            A prior under the nested name of each hyperparameter. One that is left out is not fitted.
        """
        ranges = parameters.hyperparameter_ranges(self)
        values = parameters.hyperparameter_values(self)
        return {name: parameters.default_guess(value, *ranges[name]) for name, value in values.items()}

    def validate_arguments(self) -> None:
        """Refuse invalid settings. This runs before each use, since `set_params` may have changed them.

        By default it checks the ranges that `hyperparameters` declares, and then each subkernel.

        Raises
        ------
        InputError
            If a setting cannot be used.
        """
        parameters.check_ranges(self)
        for part in self.named_subkernels().values():
            part.validate_arguments()

    def named_subkernels(self) -> dict[str, Kernel]:
        """Find the kernels that this one is made of: by default, those among its attributes and in their lists.

        Returns
        -------
        dict of str to Kernel
            Each kernel under the prefix of its hyperparameters, such as "k1" or "terms__0".
        """
        found = {}
        for name, value in vars(self).items():
            if isinstance(value, Kernel):
                found[name] = value
            elif isinstance(value, list | tuple):
                found |= {f"{name}__{index}": item for index, item in enumerate(value) if isinstance(item, Kernel)}
        return found

    def with_subkernels(self, subkernels: Mapping[str, Kernel]) -> Self:
        """Make a copy that has other subkernels.

        Parameters
        ----------
        subkernels : dict of str to Kernel
            A replacement for each of `named_subkernels`.

        Returns
        -------
        Kernel
            The copy, which shares all other attributes with this kernel.
        """
        return nesting.with_values(self, subkernels)

    def subkernel_inputs(self, X: Array) -> dict[str, Array]:
        """Tell which examples each subkernel is given, so that a network among them can be checked by itself.

        Parameters
        ----------
        X : ndarray of shape (n, ...)
            Checked examples.

        Returns
        -------
        dict of str to ndarray
            The inputs of each of `named_subkernels`. By default it is empty, and the kernel is checked as a whole.
        """
        return {}

    # What every kernel inherits.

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
        """Compute the Gram matrix of X, or the kernel between X and Y, on all cores.

        Parameters
        ----------
        X : array-like of shape (n, ...)
            Examples along the first axis.
        Y : array-like of shape (m, ...) or None, default=None
            Other examples of the same shape. None stands for X.
        memory_limit : int, str or None, default=None
            Bytes, or a size such as "2GB", for the result and the work space. None allows most of the free memory.
        cache : path or None, default=None
            A folder in which finished tiles survive an interruption.
        client : dask.distributed.Client or None, default=None
            A cluster whose workers compute the tiles.
        device : {"cpu", "cuda"}, default="cpu"
            Whether this machine's cores or its GPU compute the tiles.

        Returns
        -------
        ndarray of shape (n, m)
            The matrix. It is float32 if all inputs are, and otherwise float64.
        """
        return kernel_matrix(self, X, Y, Resources(memory_limit, cache, client, device))

    def gradient(
        self, X: ArrayLike, Y: ArrayLike | None = None, weights: ArrayLike = 1.0, *, memory_limit: MemoryLimit = None
    ) -> dict[str, Any]:
        """Differentiate sum_ij weights_ij k(x_i, y_j) by each hyperparameter.

        Parameters
        ----------
        X : array-like of shape (n, ...)
            Examples along the first axis.
        Y : array-like of shape (m, ...) or None, default=None
            Other examples of the same shape. None stands for X.
        weights : float or array-like of shape (n, m), default=1.0
            The weight of each entry.
        memory_limit : int, str or None, default=None
            Bytes, or a size such as "2GB", for the result and the work space. None allows most of the free memory.

        Returns
        -------
        dict
            Each derivative, under the nested name of its hyperparameter and in its shape.
        """
        return _checked_gradient(self, X, Y, weights, memory_limit, inputs=False).parameters

    def input_gradient(
        self, X: ArrayLike, Y: ArrayLike, weights: ArrayLike = 1.0, *, memory_limit: MemoryLimit = None
    ) -> Any:
        """Differentiate sum_j weights_ij k(x_i, y_j) by each x_i.

        Parameters
        ----------
        X : array-like of shape (n, ...)
            The examples by which to differentiate.
        Y : array-like of shape (m, ...)
            The examples that are held fixed.
        weights : float or array-like of shape (n, m), default=1.0
            The weight of each entry.
        memory_limit : int, str or None, default=None
            Bytes, or a size such as "2GB", for the result and the work space. None allows most of the free memory.

        Returns
        -------
        ndarray with the shape of X
            The derivatives. Where the kernel has a cusp at x = y, they are the mean of the slopes on both sides.
            For graphs, or sequences of unequal length, it is a list of the derivatives by each one's features.
        """
        return _checked_gradient(self, X, Y, weights, memory_limit, inputs=True).x

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the constructor's arguments.

        Parameters
        ----------
        deep : bool, default=True
            Whether to add those of subkernels and layers, under names such as "layers__0__weight_variance".

        Returns
        -------
        dict
            The value of each argument.
        """
        arguments = dict(super().get_params(deep))
        for name, items in _lists(self).items() if deep else ():
            arguments |= nesting.nested(name, nesting.all_arguments(items))
        return arguments

    def set_params(self, **params: Any) -> Self:
        """Change arguments in place. A list that a nested name leads through is replaced by a changed copy.

        Parameters
        ----------
        **params : dict
            New values, under the names that `get_params` gives.

        Returns
        -------
        Kernel
            This kernel.
        """
        lists = tuple(f"{name}__" for name in _lists(self))
        in_lists = {name: value for name, value in params.items() if name.startswith(lists)}
        super().set_params(**{name: value for name, value in params.items() if name not in in_lists})
        if in_lists:
            nesting.check_names(type(self).__name__, in_lists, self.get_params())
            self.__dict__.update(vars(nesting.with_values(self, in_lists)))
        return self

    def named(self, name: str) -> Kernel:
        """Name this kernel as a part of a larger one.

        A Gaussian process then knows its hyperparameters by short names, such as "season.period", beside their nested
        ones. `GPRegressor.predict_component` gives the posterior of the term that it belongs to.

        Parameters
        ----------
        name : str
            The name, which must not hold a dot.

        Returns
        -------
        Kernel
            The same kernel with that name.
        """
        return OPERATORS["named"](self, name)

    def __add__(self, other: Kernel | float) -> Kernel:
        return _combined("+", self, other)

    def __radd__(self, other: float) -> Kernel:
        starts_a_sum = isinstance(other, Real) and other == 0  # as in `sum(kernels)`
        return self if starts_a_sum else _combined("+", other, self)

    def __mul__(self, other: Kernel | float) -> Kernel:
        return _combined("*", self, other)

    def __rmul__(self, other: float) -> Kernel:
        return _combined("*", other, self)

    def __copy__(self) -> Self:
        kernel = object.__new__(type(self))
        kernel.__dict__.update(self.__dict__)
        return kernel


# KernelPCA, Nystroem and pairwise_kernels ask one of these for whole matrices, and any other callable for single pairs.
ScikitLearnKernel.register(Kernel)


class BuiltIn(Kernel):
    """A kernel that supplies `fill_tile` and `unchecked_diag`, so that its `tile` and `diag` can check their input."""

    _warns_of_differences: ClassVar[bool] = True

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        is_foreign = not cls.__module__.startswith("widekern.")
        if is_foreign and vars(cls).keys() & {"tile", "diag", "fill_tile", "unchecked_diag"}:
            raise TypeError(
                "a built-in kernel's gradients and GPU code would not follow a new tile or diag; "
                "subclass kernels.Kernel instead"
            )

    def tile(self, X: ArrayLike, Y: ArrayLike) -> Array:
        """Check two sets of examples, and compute the kernel between them on the calling thread.

        Parameters
        ----------
        X : array-like of shape (n, ...)
            Examples along the first axis.
        Y : array-like of shape (m, ...)
            Examples of the same shape.

        Returns
        -------
        ndarray of shape (n, m)
            The entries k(x_i, y_j).
        """
        rows, columns, edge = planned(self, X, Y, None)
        out = np.empty((len(rows), len(columns)), rows.dtype)
        for part in tiles.all_tiles(*out.shape, edge):
            tiles.write(self.fill_tile, rows[part[0]], columns[part[1]], out[part])
        return out

    def diag(self, X: ArrayLike) -> Array:
        """Check a set of examples, and compute the variance of each.

        Parameters
        ----------
        X : array-like of shape (n, ...)
            Examples along the first axis.

        Returns
        -------
        ndarray of shape (n,)
            The entries k(x_i, x_i).
        """
        return checked_diag(self, examples_for(self, "X", X))

    @abstractmethod
    def fill_tile(self, X: Array, Y: Array, out: Array) -> None: ...

    @abstractmethod
    def unchecked_diag(self, X: Array) -> Array: ...


def check_kernel(name: str, value: object) -> None:
    """Refuse an argument that is not a kernel, or is one with invalid settings."""
    if not isinstance(value, Kernel):
        raise InputError(f"{name} must be one of widekern.kernels, or a subclass of Kernel; got {value!r}")
    value.validate_arguments()


def _lists(kernel: Kernel) -> dict[str, Any]:
    arguments = BaseEstimator.get_params(kernel, deep=False)
    return {name: value for name, value in arguments.items() if isinstance(value, list | tuple)}


def _combined(symbol: str, first: object, second: object) -> Any:
    if isinstance(first, Kernel | Real) and isinstance(second, Kernel | Real):
        return OPERATORS[symbol](first, second)
    return NotImplemented


def _checked_result(kernel: Kernel, method: str, values: Array, shape: tuple[int, ...]) -> Array:
    name = f"the result of {type(kernel).__name__}.{method}"
    if np.shape(values) != shape:
        raise InputError(f"{name} has shape {np.shape(values)}, where {shape} is needed")
    return finite_array(name, values, keep_float32=True)


def _checked_gradient(
    kernel: Kernel, X: ArrayLike, Y: ArrayLike | None, weights: ArrayLike, limit: MemoryLimit, *, inputs: bool
) -> Gradient:
    given = checked_inputs(kernel, X, Y)
    rows = given[0].astype(np.float64, copy=False)
    columns = rows if Y is None else given[1].astype(np.float64, copy=False)
    shape = len(rows), len(columns)
    table = finite_array("weights", weights)
    if table.ndim and table.shape != shape:
        raise InputError(f"weights must be a number or have shape {shape}, but its shape is {table.shape}")
    table = np.broadcast_to(table, shape)
    single = given[0].dtype == np.float32
    held = inputs * rows.nbytes + single * (rows.nbytes + columns.nbytes)
    footprint = gradient_footprint_of(kernel, rows).either(gradient_footprint_of(kernel, columns))
    edge = footprint.choose_edge(max(shape), np.float64, memory.budget(limit), held)
    for part, in_float64 in zip(given, (rows,) if Y is None else (rows, columns), strict=False):
        try:
            checked_diag(kernel, part)
        except InputError:  # A gradient turns to float64 where the range of float32 is too small.
            checked_diag(kernel, in_float64)
    gradient = contracted_gradient(
        kernel,
        rows,
        columns,
        lambda tile: table[tile],
        tiles.all_tiles(*shape, edge),
        names=() if inputs else None,
        inputs=inputs,
        single_precision=single,
    )
    return Gradient(x=laid_out_like(X, rows, gradient.x)) if inputs else gradient
