"""The doubt about a prediction that the training rows could not show, because its row has cells unlike theirs."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from widekern._types import Array
from widekern.models.committee.levels import FAMILIAR_ROWS
from widekern.models.committee.panel import Panel

_STAND_INS = 8
_LEAST_EXCESS, _LARGEST_EXCESS = 0.05, 1e12


class Novelty(NamedTuple):
    """Finds how far the predictions for some rows could be wrong, by changing their unfamiliar cells."""

    panel: Panel
    trained: Array
    respond: Callable[[Array], Array]
    """Predicts rows, with one column."""
    split: Callable[[int, int], list[slice]]
    """Divides a number of rows, each of so many numbers, into bands."""

    def variance(self, X: Array, mean: Array) -> Array:
        """Return the further variance of each of the predictions `mean`."""
        return np.asarray(self._from_unknowns(X, mean) + self._from_excesses(X, mean))

    def _unknown_cells(self, X: Array) -> Array:
        """Mark new categories in columns that had few rare ones, and blanks in columns that had few or none."""
        unknown = np.isnan(X) & (np.isnan(self.trained).sum(axis=0) < FAMILIAR_ROWS)
        encoding, familiar = self.panel.encoding, {own.column for own in self.panel.effects if own.expects_new}
        for index, levels in enumerate(encoding.categories):
            if index not in familiar and levels.column not in encoding.numbers:
                unknown[:, levels.column] |= levels.apply(X) == len(levels.values)
        return np.asarray(unknown)

    def _from_unknowns(self, X: Array, mean: Array) -> Array:
        """Return the mean squared change of each prediction when its unknown cells take typical values."""
        unknown, typical = self._unknown_cells(X), np.zeros((_STAND_INS, 1, X.shape[1]))
        for column in np.flatnonzero(unknown.any(axis=0)):
            known = np.sort(self.trained[~np.isnan(self.trained[:, column]), column])
            places = (np.random.default_rng(column).permutation(_STAND_INS) + 0.5) * len(known) / _STAND_INS
            typical[:, 0, column] = known[places.astype(int)] if len(known) else np.nan
        rows, variances = np.flatnonzero(unknown.any(axis=1)), np.zeros(len(X))
        for band in self.split(len(rows), typical.size) if len(rows) else ():
            own = rows[band]
            changed = self.respond(np.concatenate(np.where(unknown[own], typical, X[own])))
            variances[own] = np.mean((changed.reshape(_STAND_INS, -1) - mean[own]) ** 2, axis=0)
        return variances

    def _from_excesses(self, X: Array, mean: Array) -> Array:
        """Return the variance from numbers beyond their training range, where the members level off.

        The effect from a column's median to the end of its range may instead go on as a straight line. That line is
        put at least two standard deviations away.
        """
        excesses, medians = np.zeros(X.shape, np.float32), np.zeros(X.shape[1])
        for column, scale in zip(self.panel.encoding.numbers, self.panel.encoding.scales, strict=True):
            excesses[:, column], medians[column] = scale.excess(X[:, column]).clip(max=_LARGEST_EXCESS), scale.median
        cells, variances = np.argwhere(excesses > _LEAST_EXCESS), np.zeros(len(X))
        for band in self.split(len(cells), X.shape[1]) if len(cells) else ():
            rows, columns = cells[band].T
            changed = X[rows]
            changed[np.arange(len(rows)), columns] = medians[columns]
            effects = mean[rows] - self.respond(changed)[:, 0]
            variances += np.bincount(rows, (effects * excesses[rows, columns] / 2) ** 2, len(X))
        return variances
