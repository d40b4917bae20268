"""Choosing the architecture, the mirroring and the ridge by leave-one-out predictions on some training images."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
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
_USUAL_RIDGE = 1e-2
_MOST_STANDARD_ERRORS = 3.0


class Choice(NamedTuple):
    """Some settings, with the loss on each held-out image."""

    recipe: Recipe
    mirroring: float
    ridge: float
    losses: Array

    def beats(self, other: Choice, standard_errors: float) -> bool:
        """Tell whether this mean loss is lower than the other's by so many standard errors of their difference."""
        gains = other.losses - self.losses
        return bool(gains.mean() > standard_errors * gains.std() / len(gains) ** 0.5)


def _best(choices: Iterable[Choice]) -> Choice:
    return min(choices, key=lambda choice: choice.losses.mean())


class Trial:
    """Compares settings on some of the training images, with narrow sketches.

    `loss` takes leave-one-out predictions of the targets, and gives the loss on each image.
    """

    def __init__(self, images: Images, scale: PixelScale, targets: Array, loss: Callable[[Array], Array]) -> None:
        self._images, self._scale, self._targets, self._loss = images, scale, targets, loss
        self._embedded: dict[Recipe, tuple[Array, int]] = {}

    def _embed(self, recipe: Recipe, resources: Resources, random: np.random.Generator) -> None:
        n, prepared = len(self._images), self._scale.prepared(self._images, recipe.size)
        embedding = recipe.embedding(prepared.shape[3], n, TRIAL)
        rows = embedding.fit_transform(prepared, recipe.components(n, TRIAL), resources, random, symmetric=True)
        self._embedded[recipe] = rows, embedding.n_even

    def _scored(self, recipe: Recipe, mirroring: float, ridges: Sequence[float] = (_USUAL_RIDGE,)) -> Choice:
        """Return the best of these ridges for an architecture and a mirroring."""
        rows, n_even = self._embedded[recipe]
        gram = kernel_tile(MirroredGaussian(SHARPNESS, n_even, mirroring), rows, rows, np.float32)
        losses = (self._loss(left_out_predictions(gram, self._targets, ridge)) for ridge in ridges)
        return _best(Choice(recipe, mirroring, *pair) for pair in zip(ridges, losses, strict=True))

    def choose(self, recipes: Sequence[Recipe], n: int, resources: Resources, random: np.random.Generator) -> Choice:
        """Return the best settings for a fit on n images.

        The first recipe is the cheapest, and being the deepest it gains the most from further images. So the more the
        fit has beyond those of the trial, the more clearly another recipe has to beat it.
        """
        choices = []
        with track("Choosing an architecture") as update:
            for done, recipe in enumerate(recipes, start=1):
                self._embed(recipe, resources, random)
                choices.append(_best(self._scored(recipe, mirroring) for mirroring in _MIRRORINGS))
                update(done / (len(recipes) + 1))
            margin = min(math.log(n / len(self._images)), _MOST_STANDARD_ERRORS)
            best = _best(choices) if _best(choices).beats(choices[0], margin) else choices[0]
            if best.mirroring:  # a few classes may still depend on left and right
                best = _best([best, self._scored(best.recipe, _PARTIAL_MIRRORING)])
            return self._scored(best.recipe, best.mirroring, _RIDGES)
