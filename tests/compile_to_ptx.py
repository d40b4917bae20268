"""Compiles every CUDA kernel for the arguments that the library really passes. It needs no GPU, and no simulator."""

import json
from types import SimpleNamespace

import numpy as np
from numba import cuda, typeof
from numba.cuda import dispatcher

from widekern import kernels
from widekern.gram import gpu

TARGET = 7, 5
sources = {}


class Compiler(gpu.SimulatedGpu):
    def launch(self, kernel, blocks, *arguments):
        name = f"{kernel.py_func.__module__}.{kernel.py_func.__name__} {arguments[0].dtype}"
        sources[name] = cuda.compile_ptx(kernel.py_func, tuple(map(typeof, arguments)), device=False, cc=TARGET)[0]


gpu.Gpu = Compiler
dispatcher.get_current_device = lambda: SimpleNamespace(compute_capability=TARGET)  # device functions ask for it
for dtype in np.float32, np.float64:
    images = np.random.default_rng(0).standard_normal((2, 8, 8, 1)).astype(dtype)
    for kernel in kernels.NTK(), kernels.Matern(), kernels.myrtle5("ntk"):
        gpu.gpu_tiles(kernel, images, images)((slice(0, 2), slice(0, 2)))
print(json.dumps(sources))
