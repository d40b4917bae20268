"""A kernel matrix on a CUDA GPU: CuPy holds the arrays, and Numba launches the fused kernels."""

import os
import warnings
from collections.abc import Callable, Sequence
from functools import cache, singledispatch
from importlib import import_module
from typing import Any

import numpy as np
import scipy.linalg
from numpy.typing import DTypeLike

from widekern._errors import InputError
from widekern._progress import Update
from widekern._types import Array
from widekern.gram import memory, threads, tiles
from widekern.gram.jobs import Job, TileMaker
from widekern.gram.sources import Source
from widekern.gram.tiles import Tile

_SHARE_OF_FREE = 0.8
_SCRATCH_BYTES = 2**29  # for a fused kernel's work space; it is set aside from the budget
_MOST_BLOCKS = 1024


class Gpu:
    """The current CUDA device."""

    block = 256
    """Threads in a block."""

    def __init__(self) -> None:
        try:
            self.arrays: Any = import_module("cupy")
            self.arrays.cuda.runtime.getDeviceCount()
            self._linalg: Any = import_module("cupyx.scipy.linalg")
        except (ImportError, RuntimeError) as error:
            missing = isinstance(error, ModuleNotFoundError)
            cause = "widekern's extra 'gpu' is not installed" if missing else str(error).strip().splitlines()[0]
            raise InputError(f"the device 'cuda' needs an NVIDIA GPU, and none can be used: {cause}") from None

    def budget(self) -> int:
        free = self.arrays.cuda.runtime.memGetInfo()[0] + self.arrays.get_default_memory_pool().free_bytes()
        return max(int(_SHARE_OF_FREE * free) - _SCRATCH_BYTES, 0)

    def put(self, array: Array) -> Array:
        return self.arrays.asarray(array, order="C")

    def get(self, array: Array) -> Array:
        return self.arrays.asnumpy(array)

    def cholesky(self, matrix: Array) -> Array:
        """The lower factor, from the lower triangle. CuPy reports a failure only when asked to."""
        with import_module("cupyx").errstate(linalg="raise"):
            return self.arrays.linalg.cholesky(matrix)

    def solve_triangular(self, lower: Array, right: Array, trans: str) -> Array:
        """CuPy would round `right` to the precision of the matrix."""
        wide = lower.astype(np.promote_types(lower.dtype, right.dtype), copy=False)
        return self._linalg.solve_triangular(wide, right, trans=trans, lower=True)

    def blocks(self, scratch_per_block: int) -> int:
        """How many blocks to launch, if each needs this many bytes."""
        memory.require(scratch_per_block, _SCRATCH_BYTES, "one block of this kernel on the GPU", "use the CPU")
        return min(_SCRATCH_BYTES // max(scratch_per_block, 1), _MOST_BLOCKS)

    def launch(self, kernel: Any, blocks: int, *arguments: Any) -> None:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*Grid size .* under-utilization")
            kernel[blocks, self.block](*arguments)


class SimulatedGpu(Gpu):
    """Numba's simulator, which runs kernels as Python threads. NumPy and SciPy stand in for CuPy."""

    block = 2

    def __init__(self) -> None:
        self.arrays, self._linalg = np, scipy.linalg

    def budget(self) -> int:
        return memory.budget(None)

    def put(self, array: Array) -> Array:
        return np.array(array, order="C")

    def get(self, array: Array) -> Array:
        return array

    def blocks(self, scratch_per_block: int) -> int:
        return 2

    def launch(self, kernel: Any, blocks: int, *arguments: Any) -> None:
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # of branches that are not selected
            super().launch(kernel, blocks, *arguments)


@cache
def gpu() -> Gpu:
    return SimulatedGpu() if os.environ.get("NUMBA_ENABLE_CUDASIM") == "1" else Gpu()


class GpuJob(Job):
    """Tiles are computed on the GPU, and those that are kept stay there. The others are computed at each use."""

    def __init__(self, kernel: Source, X: Array, Y: Array | None, dtype: DTypeLike, grain: int) -> None:
        super().__init__(kernel, X, Y, dtype, grain)
        self._gpu = gpu()
        self._makers: dict[np.dtype, TileMaker] = {}

    def put(self, array: Array) -> Array:
        return self._gpu.put(array)

    def get(self, array: Array) -> Array:
        return self._gpu.get(array)

    def empty(self, shape: tuple[int, ...], dtype: DTypeLike) -> Array:
        return self._gpu.arrays.empty(shape, dtype)

    def run(self, function: Callable[[Any], Any], tasks: Sequence[Any], *args: Any, **options: Any) -> None:
        threads.in_turn(function, tasks, *args, **options)

    def _write(self, piece: Tile, out: Array) -> None:
        if out.dtype not in self._makers:
            X = np.ascontiguousarray(self.X, out.dtype)
            Y = X if self.symmetric else np.ascontiguousarray(self.Y, out.dtype)
            self._makers[out.dtype] = gpu_tiles(self.kernel, X, Y)
        out[...] = self._makers[out.dtype](piece)

    def _is_costly(self, tile: Tile) -> bool:
        return True  # beside reading the GPU's own memory

    def _store_on_disk(self, work: list[Tile]) -> None:
        """No disk is as fast as a GPU."""

    def _write_here(self, tile: Tile, out: Array, update: Update) -> None:
        self._gather(tile, out, update)


def from_processor(kernel: Source, X: Array, Y: Array) -> TileMaker:
    """Return a function that computes a tile on the processor and copies it to the GPU."""
    return lambda tile: gpu().put(tiles.computed_tile(kernel.fill_tile, X[tile[0]], Y[tile[1]], X.dtype))


@singledispatch
def gpu_tiles(kernel: Source, X: Array, Y: Array) -> TileMaker:
    """Return a function that gives tiles of the kernel on the GPU. A class with GPU code of its own registers it."""
    return from_processor(kernel, X, Y)
