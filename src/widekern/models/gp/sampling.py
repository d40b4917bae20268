"""A sample of rows that shows both the long scales of the data and the short ones."""

import numpy as np
from scipy.spatial.distance import cdist

from widekern._types import Array
from widekern.kernels.rows import flat, in_bands
from widekern.models.gp.patterns import dependence, leading_output, without_trend

PARTS = 4
"""A sample is made of this many parts, each of which could stand for the whole."""
_FEWEST_NEIGHBOURS = 10
_CLEAR = 6.0  # standard errors
_ROWS_TO_RESOLVE = 32  # random rows cannot be trusted to show a pattern that spans fewer of them than this


def sample_rows(X: Array, targets: Array, count: int, random: np.random.RandomState) -> Array:
    """Choose `count` distinct rows: half of them at random, and the others in a few neighbourhoods.

    Random rows lie so far apart that anything finer than their spacing looks like noise. So each part of the sample
    also has the rows nearest to a random one. Nearness is measured in all the standardised inputs or, if the targets
    have a fine pattern along one input, in that one for every other part.
    """
    order = random.permutation(len(X))
    size = count // (2 * PARTS)
    if count >= len(X) or size < _FEWEST_NEIGHBOURS:
        return order[:count]
    scattered = np.array_split(order[: count - PARTS * size], PARTS)
    is_taken = np.zeros(len(X), bool)
    is_taken[order[: count - PARTS * size]] = True
    spreads = flat(X[np.sort(scattered[0])]).std(axis=0, dtype=np.float64)
    weights = 1 / np.where(spreads > 0, spreads, np.inf) ** 2
    fine = _finely_patterned(X, leading_output(targets), np.flatnonzero(is_taken))

    parts = []
    for part, rows in enumerate(scattered):
        centre = flat(X[rows[:1]])
        if fine and part % 2 == 0:
            column = fine[part // 2 % len(fine)]
            distances = np.abs(X[:, column] - centre[0, column], dtype=np.float64)
        else:
            distances = np.concatenate(
                [cdist(flat(band), centre, "sqeuclidean", w=weights)[:, 0] for band in in_bands(X)]
            )
        distances[is_taken] = np.inf
        nearest = order[np.argsort(distances[order], kind="stable")[:size]]  # ties are broken at random
        is_taken[nearest] = True
        parts += [rows, nearest]
    return np.concatenate(parts)


def _finely_patterned(X: Array, values: Array, scattered: Array) -> list[int]:
    """Find the inputs along which the values have a pattern too fine for the scattered rows, the clearest first."""
    if X.ndim > 2 or X.shape[1] == 1:
        return []
    window = _ROWS_TO_RESOLVE * len(X) // len(scattered)
    clearness = {}
    for column, x in enumerate(X.T):
        if 2 * len(np.unique(x[scattered])) > len(scattered):  # otherwise, the scattered rows show all that there is
            order = np.argsort(x)
            clearness[column] = dependence(x[order], without_trend(values[order], window)).standard_errors
    return [column for column in sorted(clearness, key=lambda column: -clearness[column]) if clearness[column] > _CLEAR]
