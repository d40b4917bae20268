"""Choosing the architecture, the mirroring and the ridge by leave-one-out predictions on some training images."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from widekern._progress import track
from widekern._types import Array
from widekern.gram.resources import Resources
from widekern.kernels.operations import kernel_tile
from widekern.models.images.held_out import left_out_predictions
from widekern.models.images.kernel import MirroredGaussian
from widekern.models.images.preparation import Images, PixelScale
from widekern.models.images.recipes import TRIAL, Recipe

SHARPNESS = 1.5
"""Of the Gaussian kernel on top."""
_MIRRORINGS = (0.0, 1.0)
_PARTIAL_MIRRORING = 0.5
_RIDGES = (1e-3, 1e-2, 1e-1, 1.0)


class Choice(NamedTuple):
    """Some settings, with their loss on held-out images."""

    loss: float
    recipe: Recipe
    mirroring: float
    ridge: float


class _Trial:
    """One architecture at a small width, on the images that are used for the comparison."""

    def __init__(
        self, recipe: Recipe, images: Images, scale: PixelScale, resources: Resources, random: np.random.Generator
    ) -> None:
        self.recipe = recipe
        embedding = recipe.embedding(len(scale.background), TRIAL)
        prepared = scale.prepared(images, recipe.size)
        count = recipe.components(len(images), TRIAL)
        self.rows = embedding.fit_transform(prepared, count, resources, random, symmetric=True)
        self.n_even = embedding.n_even

    def choices(
        self, mirroring: float, ridges: Sequence[float], targets: Array, loss: Callable[[Array], float]
    ) -> list[Choice]:
        """Score each ridge at this mirroring."""
        gram = kernel_tile(MirroredGaussian(SHARPNESS, self.n_even, mirroring), self.rows, self.rows, np.float32)
        losses = [loss(left_out_predictions(gram, targets, ridge)) for ridge in ridges]
        return [Choice(value, self.recipe, mirroring, ridge) for value, ridge in zip(losses, ridges, strict=True)]


def choose(
    recipes: Sequence[Recipe],
    images: Images,
    scale: PixelScale,
    targets: Array,
    loss: Callable[[Array], float],
    resources: Resources,
    random: np.random.Generator,
) -> Choice:
    """Return the best settings. `loss` scores leave-one-out predictions of the targets."""
    trials, choices = {}, []
    with track("Choosing an architecture") as update:
        for done, recipe in enumerate(recipes, start=1):
            trials[recipe] = trial = _Trial(recipe, images, scale, resources, random)
            for mirroring in _MIRRORINGS:
                choices += trial.choices(mirroring, _RIDGES[1:2], targets, loss)
            update(done / (len(recipes) + 1))
        best = min(choices)
        if best.mirroring:  # a few classes may still depend on left and right
            best = min(best, *trials[best.recipe].choices(_PARTIAL_MIRRORING, [best.ridge], targets, loss))
        return min(trials[best.recipe].choices(best.mirroring, _RIDGES, targets, loss))
