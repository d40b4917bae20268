"""Compiles the processor's scalar formulas for a GPU, or for Numba's simulator of one.

A formula's own code is reused. Only the few primitives that stand for vectors and pointers are exchanged: on a GPU a
vector is one number, and a pointer is a slice.
"""

import math
from collections.abc import Callable
from functools import cache
from types import FunctionType
from typing import Any

from numba import cuda
from numba.core.registry import CPUDispatcher

from widekern._types import Array
from widekern.compute import jit, vectors
from widekern.compute.jit import Float


def _select(condition: bool, a: Float, b: Float) -> Float:
    return a if condition else b


def _floor(x: Float) -> Float:
    return type(x)(math.floor(x))


def _halved(x: Float, count: Float) -> Float:
    return type(x)(math.ldexp(x, -int(count)))


def _load(pointer: Array, index: int) -> Float:
    return pointer[index]


def _splat(x: Float) -> Float:
    return x


def _address(array: Array, index: tuple[int, int]) -> Array:
    return array[index[0], index[1] :]


_SCALAR: dict[int, Callable[..., Any]] = {
    id(vectors.select): _select,
    id(vectors.floor): _floor,
    id(vectors.halved): _halved,
    id(vectors.load): _load,
    id(vectors.splat): _splat,
    id(jit.address): _address,
}


def _translated(value: Any) -> Any:
    if id(value) in _SCALAR:
        return device_function(_SCALAR[id(value)])
    return device_function(value.py_func) if isinstance(value, CPUDispatcher) else value


def _rebound(function: Any) -> Any:
    """Copy a function so that it calls the GPU's version of each compiled function that it names."""
    known = function.__globals__
    names = {name: _translated(known[name]) for name in ("__name__", *function.__code__.co_names) if name in known}
    return FunctionType(function.__code__, names)


@cache
def device_function(function: Callable[..., Any]) -> Any:
    # A function that is not inlined may not return a slice.
    return cuda.jit(_rebound(function), device=True, inline="always" if function is _address else "never")


def kernel(function: Callable[..., None]) -> Any:
    """Make a function that the host can launch. It is compiled at its first launch in each precision."""
    return cuda.jit(_rebound(function))
