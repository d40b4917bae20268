"""A stand-in for CuPy in the simulator. Like CuPy's arrays, these refuse to mix with NumPy's."""

from types import SimpleNamespace

import numpy as np
import scipy.linalg
from numpy.lib.mixins import NDArrayOperatorsMixin

from widekern.gram.gpu import SimulatedGpu

# What the solvers may call on a device's array: CuPy has each, with these arguments.
FUNCTIONS = {np.concatenate, np.einsum, np.empty_like, np.tril, np.where, np.zeros_like}
ATTRIBUTES = {"T", "all", "astype", "copy", "diagonal", "dtype", "flat", "shape", "size", "sum"}


def unwrapped(value):
    if isinstance(value, np.ndarray):
        raise TypeError("an array of the host was used on the device")
    if isinstance(value, list | tuple):
        return type(value)(map(unwrapped, value))
    return value.values if isinstance(value, DeviceArray) else value


def wrapped(value):
    if isinstance(value, np.ndarray | np.flatiter):
        return DeviceArray(value)
    return on_device(value) if callable(value) else value


def on_device(function):
    return lambda *args, **options: wrapped(function(*unwrapped(args), **{k: unwrapped(v) for k, v in options.items()}))


class DeviceArray(NDArrayOperatorsMixin):
    def __init__(self, values):
        self.values = values

    def __array__(self, *args, **options):
        raise TypeError("an array of the device was used on the host")

    def __array_ufunc__(self, ufunc, method, *args, **options):
        return on_device(getattr(ufunc, method))(*args, **options)

    def __array_function__(self, function, types, args, options):
        return on_device(function)(*args, **options) if function in FUNCTIONS else NotImplemented

    def __getattr__(self, name):
        if name not in ATTRIBUTES:
            raise AttributeError(name)
        return wrapped(getattr(self.values, name))

    def __len__(self):
        return len(self.values)

    def __getitem__(self, index):
        return wrapped(self.values[unwrapped(index)])

    def __setitem__(self, index, value):
        self.values[unwrapped(index)] = unwrapped(value)


def _rounding_solve(matrix, right, **options):
    return scipy.linalg.solve_triangular(matrix, right.astype(matrix.dtype), **options)


class StrictGpu(SimulatedGpu):
    def __init__(self):
        self.arrays = SimpleNamespace(
            **{name: on_device(getattr(np, name)) for name in ("empty", "eye", "full", "zeros")}
        )
        self._linalg, self.launches = SimpleNamespace(solve_triangular=on_device(_rounding_solve)), 0

    def put(self, array):
        return DeviceArray(np.array(array, order="C"))

    def get(self, array):
        return array.values.copy()

    def cholesky(self, matrix):
        return on_device(np.linalg.cholesky)(matrix)

    def launch(self, kernel, blocks, *arguments):
        self.launches += 1
        super().launch(kernel, blocks, *unwrapped(arguments))
