"""Rows that were entered more than once, as after a join or oversampling.

A copy predicts its row perfectly, which would fool every leave-one-out figure. So copies are fitted as one row. But a
table that has them is likely to bring more, so a new row with the inputs of a training row is taken for another copy.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from widekern._types import Array
from widekern.models.committee.encoding import sums_by_code
from widekern.models.copies import are_coincidences, find_copies

_LEAST_TRUST, _SLIGHTEST_TRUST = 0.8, 0.01
_FEWEST_DIFFERENT_ROWS = 20


def _agreement_beyond_chance(sizes: Array, agree: Array, targets: Array) -> float:
    """Return the share of the groups of equal inputs that agree on the target, of those that chance would part.

    One more group that disagrees is imagined, so that a few groups prove nothing.
    """
    chance = np.sum((np.bincount(targets) / len(targets)) ** 2)
    count = np.count_nonzero(sizes > 1)
    return float((np.count_nonzero(agree[sizes > 1]) - chance * count) / ((1 - chance) * count + 1))


@dataclass
class Repeats:
    """Which training rows are copies of others."""

    originals: Array
    """For each training row, the position of the row that it copies, or else its own."""
    trust: float
    """The probability that a row with another's inputs is a copy of it. It is 0 if equal rows arise by chance."""

    @classmethod
    def of(cls, X: Array, y: Array) -> Repeats:
        """Find the copies. Where equal inputs have different targets, they are all separate observations."""
        targets = np.unique(y, return_inverse=True)[1]
        inputs, copies = find_copies(X), find_copies(X, targets)
        agree = np.bincount(inputs.group[copies.first]) == 1
        trust, own = _agreement_beyond_chance(inputs.totals(), agree, targets), np.arange(len(X))
        if (
            trust < _LEAST_TRUST
            or len(copies.first) < _FEWEST_DIFFERENT_ROWS
            or are_coincidences(copies, copies.totals(), X, targets)
        ):
            return cls(own, 0.0)
        return cls(np.where(agree[inputs.group], inputs.first[inputs.group], own), trust)

    def temper(self, X: Array, labels: Array, probabilities: Array) -> None:
        """Lower the trust to the share of the disagreements between equal rows that the model expects, but are absent.

        Where the inputs nearly decide the class, equal rows agree without being copies.
        """
        if self.trust:
            groups, n_classes = find_copies(X).group, probabilities.shape[1]
            sizes, cells = np.bincount(groups)[groups], np.unique(groups * n_classes + labels, return_inverse=True)[1]
            shared = sizes > 1
            seen = np.sum((sizes - np.bincount(cells)[cells])[shared] / (sizes * (sizes - 1))[shared])
            expected = np.sum(((1 - np.square(probabilities).sum(axis=1)) / sizes)[shared])
            self.trust = float(np.clip(1 - (seen + 1) / (expected + 1), _SLIGHTEST_TRUST, self.trust))

    def merged(self, rows: Array) -> Array:
        """Return the entries of the training rows that are no copies."""
        return rows[np.unique(self.originals)] if self.trust else rows

    def spread(self, merged: Array) -> Array:
        """Undo `merged`, by giving each copy the entry of its original."""
        return merged[np.unique(self.originals, return_inverse=True)[1]]

    def recall(self, trained: Array, X: Array, predicted: Array, known: Callable[[Array], Array]) -> Array:
        """Draw the predictions for rows that repeat training rows to what is `known` of those, by their positions."""
        if not self.trust:
            return predicted
        old, new = np.split(find_copies(np.vstack([trained, X])).group, [len(trained)])
        sources, repeats = np.flatnonzero(np.isin(old, new)), np.isin(new, old)
        groups, places, counts = np.unique(old[sources], return_inverse=True, return_counts=True)
        means = sums_by_code(places, known(sources), len(groups)) / counts[:, None]
        recalled = predicted.copy()
        recalled[repeats] += self.trust * (means[groups.searchsorted(new[repeats])] - predicted[repeats])
        return recalled
