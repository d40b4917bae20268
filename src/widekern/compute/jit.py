"""How functions are compiled: lazily, once per precision, and cached on disk."""

import hashlib
import re
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeAlias, TypeVar, cast

import numba
import numpy as np
from numba import types
from numba.extending import intrinsic

from widekern._types import Array

Float: TypeAlias = Any
"""A float32 or float64 scalar, or a vector of them, inside compiled code."""
Pointer: TypeAlias = Any
"""The address of consecutive floats inside compiled code."""

_Function = TypeVar("_Function", bound=Callable[..., Any])

_SIBLING_IMPORT = re.compile(r"^from widekern\.compute(?:\.(\w+) import| import (.+))", re.MULTILINE)
_OPTIONS: dict[str, Any] = {"error_model": "numpy", "fastmath": {"contract", "nnan", "nsz"}}
_INTERNAL: dict[str, Any] = {**_OPTIONS, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}


def inline(function: _Function) -> _Function:
    """Compile into every caller, so that constant arguments fold and the caller's loop vectorises."""
    return cast(_Function, numba.njit(forceinline=True, **_INTERNAL)(function))


def pasted(function: _Function) -> _Function:
    """Paste into the caller before compiling. Any other function optimises all that it calls once more, for itself."""
    return cast(_Function, numba.njit(inline="always", **_INTERNAL)(function))


def subroutine(function: _Function) -> _Function:
    """Compile for calls from other compiled code."""
    return cast(_Function, numba.njit(**_INTERNAL)(function))


def summation(function: _Function) -> _Function:
    """Compile a subroutine whose additions may be reordered, which lets a sum vectorise."""
    return cast(_Function, numba.njit(**{**_INTERNAL, "fastmath": True})(function))


def read(dtype: Any, ndim: int) -> Any:
    """Return the type of an array argument that is only read. It accepts any strides."""
    return types.Array(dtype, ndim, "A", readonly=True)


def write(dtype: Any, ndim: int) -> Any:
    """Return the type of an array argument that is written. It accepts any strides."""
    return types.Array(dtype, ndim, "A")


@cache
def _digest(module: str) -> str:
    """Hash a module of this package together with those that it imports from the package.

    Numba's cache notices edits only to the file that defines a loop, not to the formulas inlined in it.
    """
    source = Path(__file__).with_name(f"{module}.py").read_text(encoding="utf-8")
    imported = [name for found in _SIBLING_IMPORT.findall(source) for name in "".join(found).split(", ")]
    return hashlib.sha256("".join([source, *map(_digest, imported)]).encode()).hexdigest()[:8]


def loop(signature: Callable[[Any], tuple[Any, ...]]) -> Callable[[_Function], _Function]:
    """Compile a loop that Python calls, and that runs without the interpreter's lock.

    `signature` maps the precision of the first argument to the types of all arguments. Fixing them keeps
    Numba from compiling again for each mix of layouts.
    """

    def decorate(function: _Function) -> _Function:
        function.__qualname__ += "_" + _digest(function.__module__.rpartition(".")[2])

        @cache
        def compiled(dtype: np.dtype[Any]) -> Any:
            arguments = signature(numba.from_dtype(dtype))
            dispatcher = numba.njit(nogil=True, **_OPTIONS)(function)
            with suppress(RuntimeError):  # No folder is writable, so each process has to compile for itself.
                dispatcher.enable_caching()
            dispatcher.compile(arguments)
            dispatcher.disable_compile()
            return dispatcher

        def call(first: Array, *others: Any) -> Any:
            for value in (first, *others):
                if isinstance(value, np.ndarray) and value.size and value.shape[-1] > 1:
                    assert value.strides[-1] == value.itemsize, "compiled loops need consecutive rows"
            return compiled(first.dtype)(first, *others)

        return cast(_Function, call)

    return decorate


@intrinsic
def _address(typing_context: Any, array: Any, index: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        view = context.make_array(array)(context, builder, arguments[0])
        positions = [
            context.cast(builder, builder.extract_value(arguments[1], axis), kind, types.intp)
            for axis, kind in enumerate(index)
        ]
        return numba.core.cgutils.get_item_pointer(context, builder, array, view, positions)

    return types.CPointer(array.dtype)(array, index), generate


address: Callable[[Array, tuple[int, ...]], Pointer] = _address
"""Where `array[index]` lies. Unlike a slice it costs no reference count, and is known to be consecutive."""
