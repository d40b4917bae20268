"""All the members of a committee, fitted to the same rows, before they are given weights."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
from scipy import special

from widekern._progress import Update
from widekern._types import Array
from widekern.gram import threads
from widekern.models.committee.additive import Additive, fit_additive
from widekern.models.committee.encoding import Coded, Encoding, Features, Levels
from widekern.models.committee.levels import LevelEffects, find_effects, numbers_like_codes, with_effects
from widekern.models.committee.members import Lesson, Member, TargetScale
from widekern.models.committee.recipes import ADDITIVE, SMOOTH, Effort, Recipe
from widekern.models.committee.solution import Problem, Solution
from widekern.models.committee.stacking import by_class

MOST_COLUMNS = 400
"""Of more columns than this, those that explain least of the target by themselves are left out."""

_FOLDS, _LARGEST_FOLD = 3, 10_000
_SHARE_OF_LEARNING = 0.6  # of the time, as progress is shown


class LeftOut(NamedTuple):
    """What the members predict for each training row when they are solved without it."""

    outputs: Array
    """Indexed [member, row, output], in the targets' units."""
    variances: Array
    """The variances of `Panel.variance`."""
    folds: list[Array]
    """The rows from which each copy of the members learned nothing. Only these show their true errors."""

    @property
    def checked(self) -> Array:
        """The rows of all the folds."""
        return np.concatenate(self.folds)


def _stratified(order: Array, indicators: Array, random: np.random.Generator) -> Array:
    """Rearrange shuffled rows so that every stretch of them has its share of each class, even of a rare one."""
    labels = by_class(indicators[order]).argmax(axis=1)
    counts = np.bincount(labels)
    places_in_class = np.argsort(np.argsort(labels, kind="stable")) - (np.cumsum(counts) - counts)[labels]
    return order[np.argsort((places_in_class + random.uniform(size=len(counts))[labels]) / counts[labels])]


def _folds(order: Array, effort: Effort, is_wide: bool) -> list[tuple[Array, Array]]:
    """Return the rows that each copy of a member leaves out, and those that it learns from, in the given order."""
    size = min(-(-len(order) // _FOLDS), _LARGEST_FOLD)
    copies = 1 if is_wide else min(-(-effort.checked_rows // size), _FOLDS)
    return [
        (order[i * size : (i + 1) * size], np.r_[order[(i + 1) * size :], order[: i * size]]) for i in range(copies)
    ]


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

    @classmethod
    def of(
        cls,
        X: Array,
        targets: Array,
        categorical: Collection[int],
        classify: bool,
        effort: Effort,
        random: np.random.Generator,
        update: Update,
    ) -> tuple[Panel, LeftOut]:
        """Fit every member to targets that are indexed [row, output]. For classes, those are zeros and ones."""
        scale, encoding = TargetScale.of(targets), Encoding.of(X, categorical)
        order, is_wide = random.permutation(len(X)), len(encoding.numbers) + len(encoding.categories) > MOST_COLUMNS
        folds = _folds(_stratified(order, targets, random) if classify else order, effort, is_wide)
        rows = folds[0][1][: 2 * _LARGEST_FOLD]
        encoding = encoding.strongest_first(encoding.apply(X[rows]), scale.apply(targets[rows]), MOST_COLUMNS)
        coded, logistic = encoding.apply(X), classify and targets.shape[1] == 1
        wanted = targets if logistic else scale.apply(targets).astype(float)
        left_out = [rows for rows, _ in folds]
        additive, linear = fit_additive(coded, wanted, left_out, logistic=logistic)
        misses = wanted - (special.expit(linear) if logistic else linear)
        if like_codes := numbers_like_codes(X[rows], encoding.numbers, misses[rows]):
            encoding.categories += [Levels.of(X, column, marks_blanks=False) for column in like_codes]
            coded = encoding.apply(X)
            additive, linear = fit_additive(coded, wanted, left_out, logistic=logistic)
        panel = cls(encoding, additive, [], [Member(ADDITIVE, True, False, scale, [])], np.empty(0))
        if len(coded.n_levels):
            fitted = additive.predict(coded)
            residuals = targets - panel._additive_outputs(fitted)
            gain = float(np.mean(special.expit(fitted) * special.expit(-fitted))) if logistic else scale.spread
            for column in range(len(coded.n_levels)):
                partial = (residuals + gain * additive.level_effects(coded, column)) / scale.spread
                panel.effects += find_effects(coded, column, partial, random)
        base = panel._additive_outputs(linear)
        return panel, panel._add_members(X, targets, base, folds, classify, effort, random, update)

    def _additive_outputs(self, linear: Array) -> Array:
        return special.expit(linear) if self.additive.logistic else self.members[0].scale.undo(linear)

    def _add_members(
        self,
        X: Array,
        targets: Array,
        base: Array,
        folds: list[tuple[Array, Array]],
        classify: bool,
        effort: Effort,
        random: np.random.Generator,
        update: Update,
    ) -> LeftOut:
        """Learn and solve the kernels. `base` holds the additive member's leave-one-out outputs."""
        lessons, scales = [], {}
        for recipe in effort.recipes:
            wanted = targets - base if recipe.after_additive else targets
            scales[recipe] = TargetScale.of(wanted, recipe.compresses and not classify)
            features, scaled = self.training_features(X, recipe.smoothness is None), scales[recipe].apply(wanted)
            lessons += [Lesson(recipe, features, scaled, rows, random.spawn(1)[0]) for _, rows in folds]
        learned: list[tuple[str, Recipe, Problem]] = []
        threads.run(
            lambda lesson: lesson.problems(effort),
            lessons,
            lambda lesson, found: learned.extend((name, lesson.recipe, problem) for name, problem in found.items()),
            lambda done: update(done * _SHARE_OF_LEARNING),
        )
        solved = Solution.all_of(
            [problem for _, _, problem in learned],
            effort.cell_rows,
            lambda done: update(_SHARE_OF_LEARNING + done * (1 - _SHARE_OF_LEARNING)),
        )
        outputs = [base]
        for name, recipe in {name: recipe for name, recipe, _ in learned}.items():
            copies = [own for own, entry in zip(solved, learned, strict=True) if entry[0] == name]
            solutions, left_outs, variances = zip(*copies, strict=True)
            left_out, scale = np.mean(left_outs, axis=0), replace(scales[recipe])
            for (rows, _), of_copy in zip(folds, left_outs, strict=True):
                left_out[rows] = of_copy[rows]
            scale.correct(left_out, targets)
            self.members.append(Member(name, recipe.smoothness is None, recipe.after_additive, scale, list(solutions)))
            outputs.append(scale.undo(left_out) + (base if recipe.after_additive else 0))
            if recipe is SMOOTH:
                relative = variances[0]
                self.amplitudes = np.mean((targets - outputs[-1]) ** 2 / relative[:, None], axis=0)
        return LeftOut(np.array(outputs), relative, [rows for rows, _ in folds])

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
        base = self._additive_outputs(self.additive.predict(coded))
        outputs, features = np.repeat(base[None], len(self.members), axis=0), {}
        for index in np.flatnonzero(used[1:]) + 1:
            member = self.members[index]
            if member.by_rank not in features:
                features[member.by_rank] = self._features(coded, member.by_rank)
            trained = self.training_features(X_train, member.by_rank).values
            mean = np.mean([own.mean(trained, features[member.by_rank]) for own in member.solutions], axis=0)
            outputs[index] = member.scale.undo(mean) + (base if member.after_additive else 0)
        return outputs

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
