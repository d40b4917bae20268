"""The architectures among which an image model chooses, at the widths that each effort allows."""

from __future__ import annotations

import math
from typing import NamedTuple

from widekern.layers import Conv, Exp, Flatten, GaussianPool, GlobalAvgPool, Layer
from widekern.models.images.embedding import Embedding
from widekern.models.images.preparation import working_size
from widekern.models.sketch.network import Branches, SoftMaximum, Whitening, Width

COARSE_SIDE = 32
"""The side of a square with as many pixels as the images are usually shrunk to."""
_FINEST_SIDE = 96
_LARGE_SET = 50_000  # images, for which the numbers of components below are meant
_PATCH_WHITENING = Whitening(power=0.5, floor=0.1)
_PATCHES = (3, 5)
_MAXIMUM = SoftMaximum(sharpness=14.0, power=0.1)


class Effort(NamedTuple):
    """The width of each branch of a wide sketch, those of a deep sketch's layers, and the components kept of each."""

    wide: Width
    wide_components: int
    deep: tuple[Width, Width]
    deep_components: int
    trial_images: int
    """On how many images the architectures are compared."""
    fine_images: int
    """How many images of the coarse size would have as many pixels as a finer view of a small set may take."""


EFFORTS = {
    "quick": Effort(Width(256, 80), 1500, (Width(64, 24), Width(128, 64)), 600, 1000, 4_000),
    "default": Effort(Width(1536, 192), 4000, (Width(64, 32), Width(384, 128)), 1000, 2000, 20_000),
    "best": Effort(Width(4096, 256), 6000, (Width(128, 48), Width(1024, 256)), 2500, 3000, 50_000),
}
TRIAL = Effort(Width(128, 32), 800, (Width(64, 24), Width(128, 48)), 800, 0, 0)
"""The sizes at which the architectures are compared."""


def finest_side(n: int, effort: Effort) -> float:
    """Return the side of a square with as many pixels as are worth keeping of each of n images."""
    return min(max(COARSE_SIDE * math.sqrt(effort.fine_images / n), COARSE_SIDE), _FINEST_SIDE)


def _pooling(size: tuple[int, int], cells: int) -> Layer:
    """Return a pooling that leaves about `cells` x `cells` pixels."""
    return GlobalAvgPool() if cells == 1 else GaussianPool(math.ceil(math.sqrt(size[0] * size[1]) / cells))


class Recipe(NamedTuple):
    """An architecture for images of one size."""

    name: str
    size: tuple[int, int]
    cells: int
    """The side of the grid into which the last layer pools."""

    def embedding(self, channels: int, effort: Effort) -> Embedding:
        """Return an embedding with this architecture that has yet to be fitted."""
        height, width = self.size
        if self.name == "shapes":
            first = [Conv(3), _PATCH_WHITENING, Exp(), GaussianPool(2)]
            second = [Conv(3), Exp(), _pooling((-(-height // 2), -(-width // 2)), self.cells)]
            return Embedding([*first, *second, Flatten()], (height, width, channels), effort.deep)
        branches: list[list[object]] = []
        for patch in _PATCHES:
            pooling = _pooling((height - patch + 1, width - patch + 1), self.cells)
            branches.append([Conv(patch, padding="valid"), _PATCH_WHITENING, _MAXIMUM, pooling, Flatten()])
        return Embedding([Branches(branches)], (height, width, channels), [effort.wide] * len(branches))

    def components(self, n: int, effort: Effort) -> int:
        """Return how many principal components to keep. The exact solve costs n^2 for each."""
        count = effort.deep_components if self.name == "shapes" else effort.wide_components
        return int(count * min(_LARGE_SET / n, 2))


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
