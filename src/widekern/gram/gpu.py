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

from widekern._errors import InputError, MemoryLimitError
from widekern._progress import Update
from widekern._types import Array
from widekern.gram import memory, threads, tiles
from widekern.gram.jobs import Job, TileMaker
from widekern.gram.sources import Source
from widekern.gram.tiles import Tile

_SHARE_OF_FREE = 0.8
_SCRATCH_BYTES = 2**29  # for a fused kernel's work space; it is set aside from the budget
_MOST_BLOCKS = 1024
_TILES_AT_ONCE = 4  # a result, the terms of a sum, and a copy


class Gpu:
    """The current CUDA device."""

    block = 256
    """The number of threads in a block."""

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
        """Return the number of bytes that a job may allocate on the device now."""
        free = self.arrays.cuda.runtime.memGetInfo()[0] + self.arrays.get_default_memory_pool().free_bytes()
        return max(int(_SHARE_OF_FREE * free) - _SCRATCH_BYTES, 0)

    def put(self, array: Array) -> Array:
        """Copy an array to the device."""
        return self.arrays.asarray(array, order="C")

    def get(self, array: Array) -> Array:
        """Copy an array from the device into this process's memory."""
        return self.arrays.asnumpy(array)

    def cholesky(self, matrix: Array) -> Array:
        """Return the lower factor, reading only the lower triangle. CuPy reports a failure only when asked to."""
        with import_module("cupyx").errstate(linalg="raise"):
            return self.arrays.linalg.cholesky(matrix)

    def solve_triangular(self, lower: Array, right: Array, trans: str) -> Array:
        """Solve in the wider of the two precisions. CuPy by itself would round `right` to that of the matrix."""
        wide = lower.astype(np.promote_types(lower.dtype, right.dtype), copy=False)
        return self._linalg.solve_triangular(wide, right, trans=trans, lower=True)

    def blocks(self, scratch_per_block: int) -> int:
        """Return the number of blocks to launch, if each needs this many bytes."""
        memory.require(scratch_per_block, _SCRATCH_BYTES, "one block of this kernel on the GPU", "use the CPU")
        return min(_SCRATCH_BYTES // max(scratch_per_block, 1), _MOST_BLOCKS)

    def launch(self, kernel: Any, blocks: int, *arguments: Any) -> None:
        """Run a compiled kernel on this many blocks of threads."""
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
    """Return the GPU, or Numba's simulator if that is switched on."""
    return SimulatedGpu() if os.environ.get("NUMBA_ENABLE_CUDASIM") == "1" else Gpu()


class GpuJob(Job):
    """Tiles are computed on the GPU, and those that are kept stay there. The others are computed at each use."""

    def __init__(self, kernel: Source, X: Array, Y: Array | None, dtype: DTypeLike, grain: int, spare: int) -> None:
        """`spare` is the number of bytes that the GPU has beyond the budget from which its caller plans."""
        super().__init__(kernel, X, Y, dtype, grain)
        self._gpu = gpu()
        self._spare = spare
        self._makers: dict[np.dtype, TileMaker] = {}
        available = self._gpu.budget()
        while self.grain > 1 and self._input_bytes(self.dtype) + self._tile_bytes(self.dtype) > available:
            self.grain = tiles.round_edge(self.grain // 2)

    def _input_bytes(self, dtype: DTypeLike) -> int:
        """Return the size of the rows and their factors, which stay on the GPU while it computes in this precision."""
        rows = len(self.X) if self.symmetric else len(self.X) + len(self.Y)
        return rows * gpu_bytes_per_row(self.kernel, self.X[:1].astype(dtype))

    def _tile_bytes(self, dtype: DTypeLike) -> int:
        entries = min(self.grain, len(self.X)) * min(self.grain, len(self.Y))
        return _TILES_AT_ONCE * entries * np.dtype(dtype).itemsize

    def keep(self, panels: list[list[Tile]], room: int) -> None:
        # A solve in float32 measures its residual in float64, which needs the inputs in both precisions.
        inputs = sum(map(self._input_bytes, {self.dtype, np.dtype(np.float64)}))
        super().keep(panels, room - max(inputs - self._spare, 0))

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
            needed, available = self._input_bytes(out.dtype) + self._tile_bytes(out.dtype), self._gpu.budget()
            if needed > available:
                raise MemoryLimitError(
                    f"this kernel's inputs need {needed:,} bytes ({memory.format_bytes(needed)}) on the GPU, which has "
                    f'{memory.format_bytes(available)} to spare. Pass fewer or smaller examples, or `device="cpu"`.'
                )
            X = np.ascontiguousarray(self.X, out.dtype)
            Y = X if self.symmetric else np.ascontiguousarray(self.Y, out.dtype)
            self._makers[out.dtype] = gpu_tiles(self.kernel, X, Y)
        out[...] = self._makers[out.dtype](piece)

    def _is_costly(self, tile: Tile) -> bool:
        return True  # reading the GPU's own memory is always faster than computing

    def _store_on_disk(self, work: list[Tile]) -> None:
        """Store nothing, since no disk is as fast as a GPU."""

    def _write_here(self, tile: Tile, out: Array, update: Update) -> None:
        self._gather(tile, out, update)


def from_processor(kernel: Source, X: Array, Y: Array) -> TileMaker:
    """Return a function that computes a tile on the processor and copies it to the GPU."""
    return lambda tile: gpu().put(tiles.computed_tile(kernel.fill_tile, X[tile[0]], Y[tile[1]], X.dtype))


@singledispatch
def gpu_tiles(kernel: Source, X: Array, Y: Array) -> TileMaker:
    """Return a function that gives tiles of the kernel on the GPU. A class with GPU code of its own registers it."""
    return from_processor(kernel, X, Y)


@singledispatch
def gpu_bytes_per_row(kernel: Source, X: Array) -> int:
    """Return the bytes that `gpu_tiles` keeps on the GPU for each row like those of X, in their precision."""
    return 0
