"""Tensors that pass for NumPy arrays, so that a layer's finite form is written once and trains in PyTorch."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.lib.mixins import NDArrayOperatorsMixin
from scipy import sparse
from torch.nn import functional


def _method(function: Any) -> Callable[..., Any]:
    return lambda self, *arguments, **options: function(self, *arguments, **options)


class TensorArray(NDArrayOperatorsMixin):
    """A tensor to which NumPy hands its operations. It never changes: ``a += b`` makes a new one.

    `precision` is the floating-point type of the network, which NumPy's constants are given.
    """

    def __init__(self, tensor: torch.Tensor, precision: torch.dtype) -> None:
        self.tensor, self.precision = tensor, precision
        self.shape, self.ndim, self.size = tuple(tensor.shape), tensor.ndim, tensor.numel()

    def _unwrapped(self, value: Any) -> Any:
        """Turn the arrays in an argument into tensors."""
        if isinstance(value, TensorArray):
            return value.tensor
        if isinstance(value, np.ndarray) and value.ndim:
            dtype = self.precision if value.dtype.kind == "f" else None
            return torch.tensor(np.ascontiguousarray(value), dtype=dtype, device=self.tensor.device)
        if isinstance(value, list | tuple):
            return type(value)(map(self._unwrapped, value))
        return value.item() if isinstance(value, np.generic | np.ndarray) else value

    def _wrapped(self, result: Any) -> Any:
        if isinstance(result, list | tuple):
            return [self._wrapped(item) for item in result]
        return TensorArray(result, self.precision) if torch.is_tensor(result) else result

    def __array_function__(self, function: Any, kinds: Any, arguments: Sequence[Any], options: dict[str, Any]) -> Any:
        name = function.__name__
        if name not in _FUNCTIONS or options.get("out") is not None:
            raise TypeError(f"{name}{' with out=' if name in _FUNCTIONS else ''} has no counterpart on tensors")
        operands = self._unwrapped(list(arguments))
        if name in _CONTRACTIONS:  # These need all their operands in one precision.
            operands = [item.to(self.precision) if torch.is_tensor(item) else item for item in operands]
        return self._wrapped(_FUNCTIONS[name](*operands, **{key: self._unwrapped(options[key]) for key in options}))

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, dtype: Any = None, **options: Any) -> Any:
        if method != "__call__":
            raise TypeError(f"{ufunc.__name__}.{method} has no counterpart on tensors")
        is_zero = [isinstance(item, int) and item == 0 for item in operands]
        if ufunc is np.add and is_zero[0]:  # the start of Python's `sum`
            return operands[1]
        if ufunc is np.maximum and is_zero[1]:  # Its backward pass is several times faster than a general maximum's.
            return self._wrapped(torch.relu(self.tensor))
        precision = self.precision if dtype is None else getattr(torch, np.dtype(dtype).name)
        # Some of PyTorch's functions take no plain numbers. A product does, and `ProductWatcher` looks for those.
        converted = [
            self.tensor.new_tensor(item, dtype=precision) if np.isscalar(item) and ufunc is not np.multiply else item
            for item in operands
        ]
        if dtype is not None:
            converted = [self._unwrapped(item).to(precision) for item in converted]
        return self.__array_function__(ufunc, (), converted, options)

    def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
        if dtype is not None:
            raise TypeError("a tensor that is being trained cannot become a NumPy array")
        return np.array(object())  # This tells SciPy's sparse matrices to leave their product to `__rmatmul__`.

    def __rmatmul__(self, matrix: Any) -> Any:
        if not sparse.issparse(matrix):
            return np.matmul(matrix, self)
        entries = matrix.tocoo()
        rows, columns, values = self._unwrapped([entries.row, entries.col, entries.data.astype(float)])
        terms = values[:, None] * self.tensor.index_select(0, columns)
        return self._wrapped(terms.new_zeros(matrix.shape[0], self.shape[1]).index_add(0, rows, terms))

    def __getitem__(self, index: Any) -> Any:
        is_whole = (
            isinstance(index, tuple)
            and len(index) == self.ndim
            and all(
                isinstance(part, slice) and part.indices(n) == (0, n, 1)
                for part, n in zip(index, self.shape, strict=True)
            )
        )
        return self if is_whole else self._wrapped(self.tensor[self._unwrapped(index)])

    def __len__(self) -> int:
        return self.shape[0]

    def __bool__(self) -> bool:
        return bool(self.tensor)

    def reshape(self, *shape: Any) -> Any:
        return np.reshape(self, shape[0] if len(shape) == 1 else shape)

    def transpose(self, *axes: Any) -> Any:
        return np.transpose(self, axes[0] if len(axes) == 1 else axes or None)

    def astype(self, dtype: Any) -> Any:
        name = np.dtype(dtype).name
        return self._wrapped(self.tensor.to(self.precision if name.startswith("float") else getattr(torch, name)))

    T = property(transpose)
    sum, mean, max, min, var, std = map(_method, (np.sum, np.mean, np.max, np.min, np.var, np.std))
    clip, cumsum, swapaxes = map(_method, (np.clip, np.cumsum, np.swapaxes))
    __iadd__, __isub__, __imul__, __itruediv__ = map(_method, (np.add, np.subtract, np.multiply, np.divide))


def _reduced(function: Any, x: torch.Tensor, axis: Any = None, keepdims: bool = False) -> torch.Tensor:
    return function(x, dim=tuple(range(x.ndim)) if axis is None else axis, keepdim=keepdims)


def _sqrt(x: torch.Tensor) -> torch.Tensor:
    """Take a square root whose slope at 0 is 0, so that a blank pixel's spread leaves the gradients finite."""
    is_zero = x == 0
    return x.masked_fill(is_zero, 1).sqrt().masked_fill(is_zero, 0)


def _pad(x: torch.Tensor, pad_width: Any) -> torch.Tensor:
    return functional.pad(x, np.broadcast_to(pad_width, (x.ndim, 2))[::-1].ravel().tolist())


def _take(x: torch.Tensor, indices: Any, axis: int) -> torch.Tensor:
    return x[(*[slice(None)] * (axis % x.ndim), indices)]


_SAME_NAMES = """
    absolute add arccos arcsin arcsinh arctan clip concatenate cos cosh cumsum divide erf erfc exp expm1 flip greater
    greater_equal less less_equal log log1p logaddexp matmul maximum minimum moveaxis multiply negative not_equal
    ones_like reciprocal reshape sign sin sinh square stack subtract swapaxes tan tanh where zeros_like broadcast_to
"""
_variance = partial(_reduced, partial(torch.var, correction=0))
_CONTRACTIONS = {"einsum", "matmul", "tensordot"}
_FUNCTIONS: dict[str, Callable[..., Any]] = {name: getattr(torch, name) for name in _SAME_NAMES.split()} | {
    "bitwise_and": torch.bitwise_and,
    "bitwise_or": torch.bitwise_or,
    "broadcast_arrays": torch.broadcast_tensors,
    "einsum": lambda *operands, optimize=False: torch.einsum(*operands),
    "equal": torch.eq,
    "expand_dims": torch.unsqueeze,
    "expit": torch.sigmoid,
    "max": partial(_reduced, torch.amax),
    "mean": partial(_reduced, torch.mean),
    "min": partial(_reduced, torch.amin),
    "ndtr": torch.special.ndtr,
    "pad": _pad,
    "power": torch.pow,
    "roll": lambda x, shift, axis=(): torch.roll(x, shift, axis),
    "shape": lambda x: x.shape,
    "sqrt": _sqrt,
    "std": lambda *arguments, **options: _sqrt(_variance(*arguments, **options)),
    "sum": partial(_reduced, torch.sum),
    "take": _take,
    "tensordot": lambda a, b, axes=2: torch.tensordot(a, b, axes),
    "transpose": lambda x, axes=None: x.permute(axes or tuple(reversed(range(x.ndim)))),
    "var": _variance,
}
"""PyTorch's counterpart of each of NumPy's and SciPy's functions, by name."""
