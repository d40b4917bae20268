"""The exact kernel on top of the images' features."""

from __future__ import annotations

import numpy as np

from widekern._types import Array
from widekern.gram import tiles
from widekern.gram.gpu import gpu, gpu_tiles
from widekern.gram.jobs import TileMaker
from widekern.kernels.base import BuiltIn


class MirroredGaussian(BuiltIn):
    """A Gaussian kernel between rows of length 1, mixed with the same kernel after one image is mirrored.

    Mirroring keeps the first `n_even` features of a row and changes the sign of the others, so both kernels come from
    one matrix product. With `mirroring` at 1, a fit equals one on the images and their mirror images together, without
    doubling the rows. At 0 it is the plain Gaussian kernel exp(sharpness (x . y - 1)).
    """

    def __init__(self, sharpness: float, n_even: int, mirroring: float) -> None:
        self.sharpness = sharpness
        self.n_even = n_even
        self.mirroring = mirroring

    def _mixed(self, even: Array, odd: Array) -> Array:
        """Return the kernel, given the inner products of the even features and of the odd ones."""
        plain = np.exp(self.sharpness * (even + odd - 1))
        if not self.mirroring:
            return plain
        return (plain + self.mirroring * np.exp(self.sharpness * (even - odd - 1))) / (1 + self.mirroring)

    def fill_tile(self, X: Array, Y: Array, out: Array) -> None:
        even = X[:, : self.n_even] @ Y[:, : self.n_even].T
        odd = X[:, self.n_even :] @ Y[:, self.n_even :].T if self.n_even < X.shape[1] else None
        for band in tiles.bands(out):
            out[band] = self._mixed(even[band], even.dtype.type(0) if odd is None else odd[band])

    def unchecked_diag(self, X: Array) -> Array:
        even, odd = (np.einsum("ij,ij->i", part, part) for part in np.split(X, [self.n_even], axis=1))
        return self._mixed(even, odd).astype(np.float64)


@gpu_tiles.register
def _on_gpu(kernel: MirroredGaussian, X: Array, Y: Array) -> TileMaker:
    """The kernel's own code runs on the GPU's arrays."""
    device = gpu()
    rows = device.put(X)
    columns = rows if Y is X else device.put(Y)

    def make(tile: tiles.Tile) -> Array:
        out = device.arrays.empty(tiles.shape(tile), X.dtype)
        kernel.fill_tile(rows[tile[0]], columns[tile[1]], out)
        return out

    return make
