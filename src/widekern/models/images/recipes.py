"""The architectures among which an image model chooses, at the widths that each effort allows."""

from __future__ import annotations

import math
from typing import NamedTuple

from widekern.layers import Conv, Exp, Flatten, GaussianPool, GlobalAvgPool, Layer
from widekern.models.images.embedding import Embedding
from widekern.models.images.preparation import working_size
from widekern.models.sketch.mirror import WIDEST_COVARIANCE
from widekern.models.sketch.network import Branches, SoftMaximum, Whitening, Width

COARSE_SIDE = 32
"""The side of a square with as many pixels as the images are usually shrunk to."""
_FINEST_SIDE = 96
_LARGE_SET = 50_000  # images, for which the numbers of components below are meant
_MILD_WHITENING = Whitening(power=0.5, floor=0.1)
_STRONG_WHITENING = Whitening(power=0.5, floor=0.01)
_PATCHES = (3, 5)
_POOLING_SPREAD = 0.58
_MAXIMUM = SoftMaximum(sharpness=14.0, power=0.1)


class Size(NamedTuple):
    """How large a sketch is."""

    landmarks: int
    """Those of its last activation, in each branch."""
    features: int
    """The most that it gives for an image."""
    components: int
    """How many principal components of those are kept, for a large set."""


class Effort(NamedTuple):
    """How much a fit may spend."""

    wide: Size
    deep: Size
    first_layer: Width
    """That of the deep sketch."""
    trial_images: int
    """On how many images the architectures are compared."""
    fine_images: int
    """How many images of the coarse size would have as many pixels as a finer view of a small set may take."""


EFFORTS = {
    "quick": Effort(Size(256, 2560, 1500), Size(128, 1600, 800), Width(64, 24), 1000, 4_000),
    "default": Effort(Size(1024, 6144, 3000), Size(448, 3200, 1200), Width(64, 32), 2000, 20_000),
    "best": Effort(Size(4096, 8192, 6000), Size(1536, 4096, 3000), Width(128, 48), 3000, 50_000),
}
TRIAL = Effort(Size(128, 1024, 512), Size(128, 1024, 512), Width(64, 24), 0, 0)
"""The sizes at which the architectures are compared."""


def finest_side(n: int, effort: Effort) -> float:
    """Return the side of a square with as many pixels as are worth keeping of each of n images."""
    return min(max(COARSE_SIDE * math.sqrt(effort.fine_images / n), COARSE_SIDE), _FINEST_SIDE)


class Recipe(NamedTuple):
    """An architecture for images of one size."""

    name: str
    size: tuple[int, int]
    cells: int
    """The side of the square grid that has about as many cells as the last pooling leaves."""

    def _size(self, effort: Effort) -> Size:
        return effort.deep if self.name == "shapes" else effort.wide

    def _pooling(self, height: int, width: int) -> tuple[Layer, int]:
        """Return the last pooling for features of this size, and how many cells it leaves."""
        if self.cells == 1:
            return GlobalAvgPool(), 1
        stride = math.ceil(math.sqrt(height * width) / self.cells)
        return GaussianPool(stride, _POOLING_SPREAD), math.ceil(height / stride) * math.ceil(width / stride)

    def embedding(self, channels: int, n: int, effort: Effort) -> Embedding:
        """Return an embedding with this architecture, for n images, that has yet to be fitted."""
        (height, width), (landmarks, features, _) = self.size, self._size(effort)
        # A few images cannot use many features. Their principal axes must also span them all, for new images' sake.
        features = min(features, 1024 + 2 * n, max(n, WIDEST_COVARIANCE))
        if self.name == "shapes":
            pooling, cells = self._pooling(math.ceil(height / 2), math.ceil(width / 2))
            layers = [Conv(3), _MILD_WHITENING, Exp(), GaussianPool(2), Conv(3), Exp(), pooling, Flatten()]
            widths = [effort.first_layer, Width(landmarks, max(features // cells, 1))]
            return Embedding(layers, (height, width, channels), widths)
        landmarks //= 2 if channels == 1 else 1  # grey patches vary far less
        branches, widths = list[list[object]](), []
        for patch in _PATCHES:
            pooling, cells = self._pooling(height - patch + 1, width - patch + 1)
            branches.append([Conv(patch, padding="valid"), _STRONG_WHITENING, _MAXIMUM, pooling, Flatten()])
            widths.append(Width(landmarks, max(features // (cells * len(_PATCHES)), 1)))
        return Embedding([Branches(branches)], (height, width, channels), widths)

    def components(self, n: int, effort: Effort) -> int:
        """Return how many principal components to keep. The exact solve costs n^2 for each."""
        return int(self._size(effort).components * min(_LARGE_SET / n, 3))


def candidates(size: tuple[float, float], n: int, effort: Effort) -> list[Recipe]:
    """List the architectures to compare for n images of this size.

    "shapes" has two narrow layers, and keeps the layout. "objects" has one wide layer, and pools it by maxima.
    "textures" pools that layer over the whole image. If the images have the pixels for it, a finer view is tried too.
    """
    coarse, fine = working_size(size, COARSE_SIDE), working_size(size, finest_side(n, effort))
    recipes = [Recipe("shapes", coarse, 5), Recipe("objects", coarse, 4), Recipe("textures", coarse, 1)]
    if math.prod(fine) >= 1.5 * math.prod(coarse):
        recipes += [Recipe("objects", fine, 4), Recipe("textures", fine, 1)]
    return recipes
