"""The inputs and the memory that the built-in kernels take, and how they run on a GPU. Networks register their own."""

import numpy as np

from widekern._types import Array
from widekern.compute import radial
from widekern.gram import tiles
from widekern.gram.gpu import from_processor, gpu, gpu_bytes_per_row, gpu_tiles
from widekern.gram.jobs import TileMaker
from widekern.gram.sources import footprint_of
from widekern.gram.tiles import Footprint
from widekern.kernels.algebra import Constant, Pair
from widekern.kernels.classic import Radial
from widekern.kernels.envelope import Envelope
from widekern.kernels.gradients import gradient_footprint_of
from widekern.kernels.named import Named
from widekern.kernels.ragged import takes_ragged
from widekern.kernels.rows import flat
from widekern.kernels.sampled import NUMBERS_AT_A_TIME, Sampled
from widekern.kernels.wrappers import Mapped

_RECORDED_ARRAYS = 24


@takes_ragged.register(Pair)
@takes_ragged.register(Named)
def _parts_take_ragged(kernel: Pair | Named) -> bool:
    return all(isinstance(part, Constant) or takes_ragged(part) for part in kernel.named_subkernels().values())


@footprint_of.register
def _footprint_of_pair(kernel: Pair, X: Array) -> Footprint:
    return footprint_of(kernel.k1, X).either(footprint_of(kernel.k2, X))


@footprint_of.register
def _footprint_of_mapped(kernel: Mapped, X: Array) -> Footprint:
    return Footprint.of_rows(X).either(footprint_of(kernel._inner(), kernel._mapped(X[:1])))


@footprint_of.register
def _footprint_of_envelope(kernel: Envelope, X: Array) -> Footprint:
    return footprint_of(kernel.kernel, X)


@footprint_of.register
def _footprint_of_sampled(kernel: Sampled, X: Array) -> Footprint:
    return Footprint(fixed_bytes=0, numbers_per_row=4 * X[0].size + 6 * kernel.n_samples, longest_edge=2048)


@gradient_footprint_of.register
def _gradient_footprint_of_sampled(kernel: Sampled, X: Array) -> Footprint:
    """Count what is recorded of the draws, and of one band of features."""
    recorded = 8 * _RECORDED_ARRAYS * (X[0].size * kernel.n_samples + max(NUMBERS_AT_A_TIME, kernel.n_samples))
    return Footprint(recorded, numbers_per_row=8 * X[0].size + 14 * kernel.n_samples, longest_edge=1024)


@gpu_tiles.register
def _constant_on_gpu(kernel: Constant, X: Array, Y: Array) -> TileMaker:
    return lambda tile: gpu().arrays.full(tiles.shape(tile), float(kernel.value), X.dtype)


@gpu_tiles.register
def _pair_on_gpu(kernel: Pair, X: Array, Y: Array) -> TileMaker:
    first, second = gpu_tiles(kernel.k1, X, Y), gpu_tiles(kernel.k2, X, Y)
    return lambda tile: kernel._operation(first(tile), second(tile))


@gpu_tiles.register
def _mapped_on_gpu(kernel: Mapped, X: Array, Y: Array) -> TileMaker:
    rows = kernel._mapped(X)
    return gpu_tiles(kernel._inner(), rows, rows if Y is X else kernel._mapped(Y))


@gpu_tiles.register
def _radial_on_gpu(kernel: Radial, X: Array, Y: Array) -> TileMaker:
    from widekern.kernels import fused  # it imports CUDA

    if kernel._kind() == radial.SQUARED_DISTANCE:
        return from_processor(kernel, X, Y)
    return fused.radial_profile(flat(X), flat(Y), np.asarray(kernel.length_scale, float), kernel._kind())


@gpu_bytes_per_row.register
def _gpu_bytes_of_pair(kernel: Pair, X: Array) -> int:
    return gpu_bytes_per_row(kernel.k1, X) + gpu_bytes_per_row(kernel.k2, X)


@gpu_bytes_per_row.register
def _gpu_bytes_of_mapped(kernel: Mapped, X: Array) -> int:
    return gpu_bytes_per_row(kernel._inner(), kernel._mapped(X[:1]))


@gpu_bytes_per_row.register
def _gpu_bytes_of_radial(kernel: Radial, X: Array) -> int:
    """Count the row itself, and for each side of the product a centred copy with its squared length."""
    return 0 if kernel._kind() == radial.SQUARED_DISTANCE else 3 * X[0].nbytes + 2 * X.itemsize
