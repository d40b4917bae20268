"""Categories as numbers: the effect that each has on the target once the other columns are allowed for.

Indicators suit a few common categories. An effect serves any number of them, and puts those that act alike together.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from widekern._types import Array
from widekern.models.committee.encoding import Coded, sums_by_code
from widekern.models.committee.scales import NumberScale
from widekern.models.copies import find_copies

_FEWEST_LEVELS, _MOST_DIRECTIONS = 4, 2
_ROWS_OF_A_SURE_EFFECT = 100
_FEWEST_CODES, _MOST_CODED = 16, 4
_LEAST_SCORE, _LEAST_SHARE = 5.0, 0.005  # in standard errors, and of the residuals' variance

FAMILIAR_ROWS = 30
"""From this many rows with a blank, or with a category of their own, the model of the noise knows what that costs."""


@dataclass
class LevelEffects:
    """One column's effects along one direction of the outputs."""

    column: int
    effects: Array
    """The effect of each code, which ends with a 0 for categories that were not seen."""
    of_training_rows: Array
    """The effect that each training row is given.

    A rare category's effect would betray a row's own target, so it is found from the rows before that one in a random
    order (Prokhorenkova et al. 2018). Leaving out only the row or its fold would betray the target too, by its absence.
    """
    scale: NumberScale
    counts: Array
    """The number of training rows with each code, which ends with a 0 too."""
    n_earlier: Array
    """The number of rows from which each training row's effect was found."""

    @property
    def expects_new(self) -> bool:
        """Whether so many categories have one row that new ones are no surprise."""
        return bool(np.count_nonzero(self.counts == 1) >= FAMILIAR_ROWS)


def _shrinkage(residuals: Array, codes: Array, counts: Array) -> float:
    """Return the variance within the categories over that between them, by the method of moments."""
    explained = np.sum(np.bincount(codes, residuals) ** 2 / counts)
    within = (residuals @ residuals - explained) / max(len(codes) - len(counts), 1)
    between = (explained - len(counts) * within) / len(codes)
    return float(np.clip(within / max(between, 1e-12), 0.5, 1000))


def find_effects(coded: Coded, column: int, residuals: Array, random: np.random.Generator) -> list[LevelEffects]:
    """Find the effects of one column, from residuals out of which all the other columns have been taken."""
    codes, n_levels = coded.codes[:, column], int(coded.n_levels[column])
    if not _FEWEST_LEVELS <= n_levels < len(codes):
        return []
    counts, residuals = np.bincount(codes), residuals - residuals.mean(axis=0)
    between = sums_by_code(codes, residuals, n_levels) / np.sqrt(counts[:, None])
    directions = np.linalg.svd(between, full_matrices=False)[2][:_MOST_DIRECTIONS]
    order, firsts = np.lexsort([random.uniform(size=len(codes)), codes]), np.cumsum(counts) - counts
    places, is_rare, found = np.argsort(order), counts[codes] < _ROWS_OF_A_SURE_EFFECT, []
    n_earlier = np.where(is_rare, places - firsts[codes], counts[codes])
    for along in directions @ residuals.T:
        shrinkage, running = _shrinkage(along, codes, counts), np.r_[0, np.cumsum(along[order])]
        effects = np.bincount(codes, along) / (counts + shrinkage)
        so_far = (running[places] - running[firsts[codes]]) / (n_earlier + shrinkage)
        own = np.where(is_rare, so_far, effects[codes]).astype(np.float32)
        if np.ptp(own) > 1e-6:
            found.append(
                LevelEffects(
                    column, np.r_[effects, 0], own, NumberScale.of(own.astype(float)), np.r_[counts, 0], n_earlier
                )
            )
    return found


def numbers_like_codes(X: Array, columns: list[int], residuals: Array) -> list[int]:
    """Return the columns of numbers whose single values have effects that a curve has missed, as a shop's number may.

    The test is of the products of residuals at equal values. Copies of a row would pass it, so they count once.
    """
    rows = find_copies(X).first
    residuals, scores = residuals[rows] - residuals[rows].mean(axis=0), np.zeros(len(columns))
    for index, column in enumerate(columns):
        _, codes, counts = np.unique(X[rows, column], return_inverse=True, return_counts=True)
        if _FEWEST_CODES <= len(counts) <= len(rows) / 3:
            sums, squares, fourths = (
                sums_by_code(codes, part, len(counts)) for part in (residuals, residuals**2, residuals**4)
            )
            products = np.sum((sums**2 - squares) / counts[:, None])
            spread = np.sqrt(2 * np.sum((squares**2 - fourths).clip(0) / counts[:, None] ** 2))
            scores[index] = products / spread if products > _LEAST_SHARE * squares.sum() and spread else 0
    return [columns[index] for index in np.argsort(-scores)[:_MOST_CODED] if scores[index] > _LEAST_SCORE]


def rarities(coded: Coded, effects: list[LevelEffects], n_indicators: int, *, training: bool = False) -> list[Array]:
    """Return how little is known of each row's category, in the columns that have many rare ones.

    Each such column has a measure for its indicators, which only the first `n_indicators` categories have, and
    one for its effects, which give a training row only the rows before it.
    """
    counts = []
    for own in effects:
        if own.expects_new:
            codes = coded.codes[:, own.column]
            others = own.counts[codes] - training
            counts += [np.where(codes < n_indicators, others, 0), own.n_earlier if training else others]
    return [1 / (1 + count) for count in counts]


def with_effects(coded: Coded, effects: list[LevelEffects], *, training: bool = False) -> Coded:
    """Return encoded rows with the effects as further numbers. `training` says that they are the training rows."""
    numbers = np.empty((len(coded.codes), len(effects)))
    for index, own in enumerate(effects):
        numbers[:, index] = own.of_training_rows if training else own.effects[coded.codes[:, own.column]]
    return coded.with_numbers([own.scale for own in effects], numbers)
