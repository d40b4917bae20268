"""The members that have a kernel: how each is learned and solved, and how it predicts."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from widekern._types import Array
from widekern.kernels import Kernel
from widekern.models.committee.encoding import Features
from widekern.models.committee.feature_map import FeatureMap
from widekern.models.committee.learning import POOL_ROWS, choose_network, learn
from widekern.models.committee.recipes import NETWORK, Effort, Recipe
from widekern.models.committee.scales import Compression
from widekern.models.committee.solution import Problem, Solution

_SKEWED_TARGET = 1.0


@dataclass
class TargetScale:
    """The scale on which a member sees the targets. Its outputs have a mean of 0, and their variances sum to 1."""

    compression: Compression
    centre: Array
    spread: float
    highest: float
    """The largest size of a scaled target. A compressed prediction is held near this, since it is exponentiated."""
    correction: Array
    """The intercept and the slope that undo the bias of a mean that was taken on a compressed scale."""

    @classmethod
    def of(cls, targets: Array, compresses: bool = False) -> TargetScale:
        """Learn the scale of targets that are indexed [row, output]."""
        compression = Compression.of(targets[:, 0], _SKEWED_TARGET) if compresses else Compression()
        compressed = compression.apply(targets)
        centre, spread = compressed.mean(axis=0), float(np.sqrt(compressed.var(axis=0).sum())) or 1.0
        return cls(compression, centre, spread, float(np.abs(compressed - centre).max() / spread), np.array([0.0, 1.0]))

    def apply(self, targets: Array) -> Array:
        """Return the scaled targets."""
        return np.asarray((self.compression.apply(targets) - self.centre) / self.spread, np.float32)

    def undo(self, outputs: Array) -> Array:
        """Return outputs in the targets' units."""
        if self.compression.unit:
            outputs = outputs.clip(-1.2 * self.highest, 1.2 * self.highest)
        return np.asarray(
            self.correction[0] + self.correction[1] * self.compression.undo(outputs * self.spread + self.centre)
        )

    def correct(self, outputs: Array, targets: Array) -> None:
        """Set the correction from leave-one-out outputs. It keeps the targets' short end, and matches their mean."""
        if self.compression.unit:
            origin = self.compression.origin
            slope = np.clip((targets.mean() - origin) / ((self.undo(outputs).mean() - origin) or 1.0), 0.5, 4)
            self.correction = np.array([origin * (1 - slope), slope])


@dataclass
class Member:
    """One member of a committee.

    Attributes
    ----------
    name : str
        Its name among the committee's weights.
    by_rank : bool
        Whether its features are ranks, rather than standard scores.
    after_additive : bool
        Whether its outputs are added to those of the additive model.
    scale : TargetScale
        The scale of its outputs.
    solutions : list of Solution
        Its copies, each of which learned its kernel without one third of the rows. The additive member has none.
    """

    name: str
    by_rank: bool
    after_additive: bool
    scale: TargetScale
    solutions: list[Solution]

    @property
    def kernel(self) -> Kernel | None:
        """The first copy's learned kernel, whose inputs are encoded features. None for the additive member."""
        return self.solutions[0].kernel if self.solutions else None


class Lesson(NamedTuple):
    """What one copy of a member is learned from."""

    recipe: Recipe
    features: Features
    targets: Array
    rows: Array
    random: np.random.Generator

    def problems(self, effort: Effort) -> dict[str, Problem]:
        """Learn the member's kernel, and that of a network which borrows its features. Return them by name."""
        rows = self.rows[:POOL_ROWS]
        own, values, targets = FeatureMap(self.recipe, self.features), self.features.values[rows], self.targets[rows]
        learn(own, values, targets, effort, self.random)
        found = {self.recipe.name: (own.kernel(), own.noise)}
        if self.recipe.lends_to_network:
            found[NETWORK] = choose_network(own, values, targets, effort, self.random)
        return {name: Problem(*learned, self.features.values, self.targets) for name, learned in found.items()}
