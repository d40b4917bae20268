"""All the members of a committee, fitted to the same rows, before they are given weights."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np
from scipy import special

from widekern._types import Array
from widekern.models.committee.additive import Additive
from widekern.models.committee.encoding import Coded, Encoding, Features
from widekern.models.committee.levels import LevelEffects, rarities, with_effects
from widekern.models.committee.members import Member
from widekern.models.committee.recipes import SMOOTH
from widekern.models.committee.solution import Solution


@dataclass
class Panel:
    """The encoding of a table's columns, and the members. The first of those is the additive one."""

    encoding: Encoding
    additive: Additive
    effects: list[LevelEffects]
    members: list[Member]
    amplitudes: Array
    """For each output, the factor that turns the smooth member's relative variances into the targets' units."""
    _trained: dict[bool, Features] = field(default_factory=dict, init=False, repr=False, compare=False)

    def additive_outputs(self, linear: Array) -> Array:
        """Return the additive model's outputs in the targets' units."""
        return special.expit(linear) if self.additive.logistic else self.members[0].scale.undo(linear)

    def training_features(self, X_train: Array, by_rank: bool) -> Features:
        """Return the features of the training rows, which are kept once they have been computed."""
        if not self._trained:
            coded = with_effects(self.encoding.apply(X_train), self.effects, training=True)
            self._trained = {choice: Features.of(coded, choice) for choice in (False, True)}
        return self._trained[by_rank]

    def _features(self, coded: Coded, by_rank: bool) -> Array:
        return Features.of(with_effects(coded, self.effects), by_rank).values

    def outputs(self, X_train: Array, coded: Coded, used: Array) -> Array:
        """Return what the `used` members predict, indexed [member, row, output]. The others repeat the first."""
        base = self.additive_outputs(self.additive.predict(coded))
        outputs, features = np.repeat(base[None], len(self.members), axis=0), {}
        for index in np.flatnonzero(used[1:]) + 1:
            member = self.members[index]
            if member.by_rank not in features:
                features[member.by_rank] = self._features(coded, member.by_rank)
            trained = self.training_features(X_train, member.by_rank).values
            mean = np.mean([own.mean(trained, features[member.by_rank]) for own in member.solutions], axis=0)
            outputs[index] = member.scale.undo(mean) + (base if member.after_additive else 0)
        return outputs

    def rarities(self, coded: Coded, *, training: bool = False) -> list[Array]:
        """Return how little the members know of each row's categories. `training` marks the training rows."""
        return rarities(coded, self.effects, self.additive.basis.most_levels, training=training)

    def _smooth(self, X_train: Array) -> tuple[Solution, Array]:
        member = next(member for member in self.members if member.name == SMOOTH.name)
        return member.solutions[0], self.training_features(X_train, False).values

    def variance(self, X_train: Array, coded: Coded) -> Array:
        """Return the smooth member's relative variance of a new observation at each row."""
        solution, trained = self._smooth(X_train)
        return solution.variance(trained, self._features(coded, False))

    def variance_of_averages(self, X_train: Array, coded: Coded, n_groups: int) -> Array:
        """Return the variance of the smooth member's mean over each of some equal groups of rows, for each output."""
        solution, trained = self._smooth(X_train)
        groups = np.array(np.split(self._features(coded, False), n_groups))
        return np.outer(solution.variance_of_averages(trained, groups), self.amplitudes)
