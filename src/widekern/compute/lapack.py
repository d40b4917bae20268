"""The LAPACK routines that work on a triangle in place, called so that other threads run meanwhile.

SciPy's own wrappers of them hold the interpreter's lock. Its table of functions for Cython does not.
"""

import ctypes
from functools import cache
from typing import Any

import numpy as np
from numba.extending import get_cython_function_address

from widekern._types import Array


@cache
def _routine(name: str, n_arguments: int) -> Any:
    address = get_cython_function_address("scipy.linalg.cython_lapack", name)
    return ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * n_arguments)(address)


def _call(name: str, matrix: Array, *arguments: Any) -> None:
    _routine(("s" if matrix.dtype == np.float32 else "d") + name, len(arguments))(*arguments)


def on_lower_triangle(name: str, matrix: Array) -> tuple[Array, bool]:
    """Run "potrf", "trtri" or "potri" on a square matrix, which may be overwritten. Say whether it succeeded."""
    matrix = np.require(matrix, np.float32 if matrix.dtype == np.float32 else np.float64, ["C", "W", "A"])
    if matrix.shape != (len(matrix),) * 2:
        raise ValueError(f"{name} needs a square matrix, but the shape is {matrix.shape}")
    size, stride, info = ctypes.c_int(len(matrix)), ctypes.c_int(max(len(matrix), 1)), ctypes.c_int()
    options = [b"U", b"N"] if name == "trtri" else [b"U"]  # to Fortran, the lower triangle is the upper one
    _call(name, matrix, *options, ctypes.byref(size), matrix.ctypes.data, ctypes.byref(stride), ctypes.byref(info))
    if name == "potrf" and len(matrix) > 1:  # the other triangle is set to zero
        inner, zero = ctypes.byref(ctypes.c_int(len(matrix) - 1)), ctypes.byref(ctypes.c_double())
        _call("laset", matrix, b"L", inner, inner, zero, zero, matrix[0, 1:].ctypes.data, ctypes.byref(stride))
    return matrix, info.value == 0
