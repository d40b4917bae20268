"""Raw columns as ranks, scores and codes, and those as the features of a kernel."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from widekern._types import Array
from widekern.models.committee.scales import LARGEST_SCORE, NumberScale

FEWEST_BLANKS = 3
"""A column of numbers with this many blanks also gets a category that marks them."""

_INDICATORS_EACH, _INDICATORS_IN_ALL = 16, 400
_BINS = 8


class Coded(NamedTuple):
    """Encoded rows."""

    ranks: Array
    scores: Array
    codes: Array
    """Each category's place by falling frequency. That of one which was not seen is the number of those that were."""
    n_levels: Array
    """The number of categories that were seen in each column of `codes`."""

    def rows(self, chosen: Array | slice) -> Coded:
        """Return some of the rows."""
        return Coded(self.ranks[chosen], self.scores[chosen], self.codes[chosen], self.n_levels)

    def indicators(self, columns: Array, codes: Array) -> Array:
        """Return the indicators of `indicator_layout`. An unknown category lies midway between a column's only two."""
        own = self.codes[:, columns]
        return np.where((own == 2) & (self.n_levels[columns] == 2), np.float32(0.5), own == codes)

    def with_numbers(self, scales: list[NumberScale], numbers: Array) -> Coded:
        """Return these rows with further columns of numbers in front."""
        more = np.empty((2, len(self.ranks), len(scales)), np.float32)
        for index, scale in enumerate(scales):
            more[:, :, index] = scale.apply(numbers[:, index])
        return self._replace(ranks=np.hstack([more[0], self.ranks]), scores=np.hstack([more[1], self.scores]))


@dataclass
class Levels:
    """The categories of one column, of which a blank is one. For a column of numbers, they are blank and not blank."""

    column: int
    marks_blanks: bool
    values: Array
    """The categories in rising order, in which a blank is the largest floating-point number."""
    codes: Array

    @classmethod
    def of(cls, X: Array, column: int, marks_blanks: bool) -> Levels:
        """Find the categories, and number them by falling frequency."""
        values, counts = np.unique(cls._cells(X[:, column], marks_blanks), return_counts=True)
        return cls(column, marks_blanks, values, np.argsort(np.argsort(-counts, kind="stable")))

    @staticmethod
    def _cells(cells: Array, marks_blanks: bool) -> Array:
        return np.where(np.isnan(cells), np.finfo(float).max, 0.0 if marks_blanks else cells)

    def apply(self, X: Array) -> Array:
        """Return each row's code."""
        cells = self._cells(X[:, self.column], self.marks_blanks)
        places = self.values.searchsorted(cells).clip(max=len(self.values) - 1)
        return np.where(self.values[places] == cells, self.codes[places], len(self.values))


@dataclass
class Encoding:
    """How each column that varies is read."""

    numbers: list[int]
    scales: list[NumberScale]
    categories: list[Levels]

    @classmethod
    def of(cls, X: Array, categorical: Collection[int]) -> Encoding:
        """Learn the encoding of the training rows."""
        encoding = cls([], [], [])
        for column, cells in enumerate(X.T):
            known = cells[~np.isnan(cells)]
            is_number = column not in categorical
            if is_number and len(known) and known.min() < known.max():
                encoding.numbers.append(column)
                encoding.scales.append(NumberScale.of(cells))
            if not is_number or len(cells) - len(known) >= FEWEST_BLANKS:
                levels = Levels.of(X, column, is_number)
                encoding.categories += [levels] if len(levels.values) > 1 else []
        return encoding

    def apply(self, X: Array) -> Coded:
        """Encode rows."""
        codes = np.empty((len(X), len(self.categories)), np.int32)
        for index, levels in enumerate(self.categories):
            codes[:, index] = levels.apply(X)
        nothing = np.empty((len(X), 0), np.float32)
        n_levels = np.array([len(levels.values) for levels in self.categories], int)
        return Coded(nothing, nothing, codes, n_levels).with_numbers(self.scales, X[:, self.numbers])

    def strongest_first(self, coded: Coded, targets: Array, most: int) -> Encoding:
        """Order the columns by how much each explains of the targets by itself, and keep at most this many."""
        bins = (coded.ranks * _BINS).clip(0, _BINS - 1).astype(np.int8)
        order = np.argsort([-_explained(codes, targets) for codes in (*bins.T, *coded.codes.T)], kind="stable")[:most]
        numbers, categories = order[order < len(self.numbers)], order[order >= len(self.numbers)] - len(self.numbers)
        return Encoding(
            [self.numbers[index] for index in numbers],
            [self.scales[index] for index in numbers],
            [self.categories[index] for index in categories],
        )


def sums_by_code(codes: Array, values: Array, n_codes: int) -> Array:
    """Return the sum of the rows of `values` that have each code."""
    return np.column_stack([np.bincount(codes, column, n_codes) for column in values.T])


def _explained(codes: Array, targets: Array) -> float:
    """Return the sum of squares between the groups of standardised targets, less that which chance would give."""
    counts = np.bincount(codes)
    squares = np.square(sums_by_code(codes, targets, len(counts))).sum(axis=1)
    return float(np.sum(squares / np.maximum(counts, 1)) - np.count_nonzero(counts))


def indicator_layout(n_levels: Array, most: int) -> tuple[Array, Array]:
    """Return the column and the code of each indicator. Of two categories, only the rarer needs one."""
    codes = [np.arange(min(count, most)) if count > 2 else np.ones(1, int) for count in n_levels]
    columns = np.repeat(np.arange(len(codes)), [len(own) for own in codes])
    return columns, np.concatenate([np.zeros(0, int), *codes])


class Features(NamedTuple):
    """The inputs of a kernel: the numbers on one of their scales, and then indicators of the commonest categories."""

    values: Array
    n_numbers: int
    groups: Array
    """The column, counted among the encoded ones, from which each feature comes."""
    low: float
    high: float

    @classmethod
    def of(cls, coded: Coded, by_rank: bool) -> Features:
        """Lay out encoded rows. Two categories are about as far apart as two random numbers are."""
        most = np.clip(_INDICATORS_IN_ALL // max(len(coded.n_levels), 1), 2, _INDICATORS_EACH)
        columns, codes = indicator_layout(coded.n_levels, most)
        heights = np.where(coded.n_levels[columns] > 2, *((0.25, 0.5) if by_rank else (1.2, 2.0))).astype(np.float32)
        numbers = coded.ranks if by_rank else coded.scores
        if not numbers.shape[1] + len(columns):  # no column varies, but a kernel needs a feature
            numbers = np.zeros((len(numbers), 1), np.float32)
        values = np.hstack([numbers, coded.indicators(columns, codes) * heights])
        groups = np.r_[np.arange(numbers.shape[1]), numbers.shape[1] + columns]
        return cls(values, numbers.shape[1], groups, *((0.0, 1.0) if by_rank else (-LARGEST_SCORE, LARGEST_SCORE)))
