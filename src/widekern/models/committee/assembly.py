"""Fitting all the members of a committee, and finding what each predicts for rows that it has not seen."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import special

from widekern._progress import Update
from widekern._types import Array
from widekern.gram import threads
from widekern.models.committee.additive import fit_additive
from widekern.models.committee.encoding import Coded, Encoding, Levels
from widekern.models.committee.levels import LevelEffects, find_effects, numbers_like_codes
from widekern.models.committee.members import Lesson, Member, TargetScale
from widekern.models.committee.panel import Panel
from widekern.models.committee.recipes import ADDITIVE, SMOOTH, Effort, Recipe
from widekern.models.committee.solution import Problem, Solution, Solved
from widekern.models.committee.stacking import by_class

MOST_COLUMNS = 400
"""Of more columns than this, those that explain least of the target by themselves are left out."""

_FOLDS, _LARGEST_FOLD = 3, 10_000
_SHARE_OF_LEARNING = 0.6  # of the time, as progress is shown


class Job(NamedTuple):
    """What a committee is to be fitted to, and how."""

    X: Array
    targets: Array
    """Indexed [row, output]. For classes, they are zeros and ones."""
    categorical: Collection[int]
    classify: bool
    effort: Effort
    random: np.random.Generator


class Fold(NamedTuple):
    """The rows that one copy of each member leaves out, and those that it learns from, in a random order."""

    checked: Array
    rest: Array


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


def _shuffled(job: Job) -> Array:
    """Return the rows in a random order, every stretch of which has its share of each class, even of a rare one."""
    order = job.random.permutation(len(job.X))
    if not job.classify:
        return order
    labels = by_class(job.targets[order]).argmax(axis=1)
    counts = np.bincount(labels)
    places_in_class = np.argsort(np.argsort(labels, kind="stable")) - (np.cumsum(counts) - counts)[labels]
    return order[np.argsort((places_in_class + job.random.uniform(size=len(counts))[labels]) / counts[labels])]


def _folds(job: Job, n_columns: int) -> list[Fold]:
    """Return a fold for each copy of the members. Where columns must be chosen, by the first fold, it is alone."""
    order = _shuffled(job)
    size = min(-(-len(order) // _FOLDS), _LARGEST_FOLD)
    copies = 1 if n_columns > MOST_COLUMNS else min(-(-job.effort.checked_rows // size), _FOLDS)
    starts = range(0, copies * size, size)
    return [Fold(order[start : start + size], np.r_[order[start + size :], order[:start]]) for start in starts]


def _level_effects(job: Job, panel: Panel, coded: Coded) -> list[LevelEffects]:
    """Return the effects of the categories, once the additive member has allowed for the other columns."""
    if not len(coded.n_levels):
        return []
    additive, spread, effects = panel.additive, panel.members[0].scale.spread, []
    fitted = additive.predict(coded)
    residuals = job.targets - panel.additive_outputs(fitted)
    gain = float(np.mean(special.expit(fitted) * special.expit(-fitted))) if additive.logistic else spread
    for column in range(len(coded.n_levels)):
        partial = (residuals + gain * additive.level_effects(coded, column)) / spread
        effects += find_effects(coded, column, partial, job.random)
    return effects


def _learned_and_solved(
    lessons: list[Lesson], effort: Effort, update: Update
) -> dict[tuple[str, Recipe], list[Solved]]:
    """Return the copies of each member, by its name and its recipe."""
    learned: list[tuple[tuple[str, Recipe], Problem]] = []
    threads.run(
        lambda lesson: lesson.problems(effort),
        lessons,
        lambda lesson, found: learned.extend(((name, lesson.recipe), problem) for name, problem in found.items()),
        lambda done: update(done * _SHARE_OF_LEARNING),
    )
    solved = Solution.all_of(
        [problem for _, problem in learned],
        effort.cell_rows,
        lambda done: update(_SHARE_OF_LEARNING + done * (1 - _SHARE_OF_LEARNING)),
    )
    copies: dict[tuple[str, Recipe], list[Solved]] = {}
    for (member, _), own in zip(learned, solved, strict=True):
        copies.setdefault(member, []).append(own)
    return copies


def _add_kernels(job: Job, panel: Panel, folds: list[Fold], base: Array, update: Update) -> LeftOut:
    """Give the panel its members with kernels. `base` holds the additive member's leave-one-out outputs."""
    lessons, scales = [], {}
    for recipe in job.effort.recipes:
        wanted = job.targets - base if recipe.after_additive else job.targets
        scales[recipe] = TargetScale.of(wanted, recipe.compresses and not job.classify)
        features, scaled = panel.training_features(job.X, recipe.by_rank), scales[recipe].apply(wanted)
        lessons += [Lesson(recipe, features, scaled, fold.rest, job.random.spawn(1)[0]) for fold in folds]
    outputs = [base]
    for (name, recipe), copies in _learned_and_solved(lessons, job.effort, update).items():
        left_out, scale = np.mean([own.left_out for own in copies], axis=0), replace(scales[recipe])
        for fold, own in zip(folds, copies, strict=True):
            left_out[fold.checked] = own.left_out[fold.checked]
        scale.correct(left_out, job.targets)
        solutions = [own.solution for own in copies]
        panel.members.append(Member(name, recipe.by_rank, recipe.after_additive, scale, solutions))
        outputs.append(scale.undo(left_out) + (base if recipe.after_additive else 0))
        if recipe is SMOOTH:
            variances = copies[0].variances
            panel.amplitudes = np.mean((job.targets - outputs[-1]) ** 2 / variances[:, None], axis=0)
    return LeftOut(np.array(outputs), variances, [fold.checked for fold in folds])


def assemble(job: Job, update: Update) -> tuple[Panel, LeftOut]:
    """Fit every member."""
    X, targets = job.X, job.targets
    scale, encoding = TargetScale.of(targets), Encoding.of(X, job.categorical)
    folds = _folds(job, len(encoding.numbers) + len(encoding.categories))
    rows = folds[0].rest[: 2 * _LARGEST_FOLD]
    encoding = encoding.strongest_first(encoding.apply(X[rows]), scale.apply(targets[rows]), MOST_COLUMNS)
    coded, logistic = encoding.apply(X), job.classify and targets.shape[1] == 1
    wanted = targets if logistic else scale.apply(targets).astype(float)
    checked = [fold.checked for fold in folds]
    additive, linear = fit_additive(coded, wanted, checked, logistic=logistic)
    misses = wanted - (special.expit(linear) if logistic else linear)
    if like_codes := numbers_like_codes(X[rows], encoding.numbers, misses[rows]):
        encoding.categories += [Levels.of(X, column, marks_blanks=False) for column in like_codes]
        coded = encoding.apply(X)
        additive, linear = fit_additive(coded, wanted, checked, logistic=logistic)
    first = Member(ADDITIVE, by_rank=True, after_additive=False, scale=scale, solutions=[])
    panel = Panel(encoding, additive, effects=[], members=[first], amplitudes=np.empty(0))
    panel.effects = _level_effects(job, panel, coded)
    return panel, _add_kernels(job, panel, folds, panel.additive_outputs(linear), update)
