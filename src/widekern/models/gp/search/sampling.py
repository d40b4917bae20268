"""A sample of rows that shows both the long scales of the data and the short ones."""

import numpy as np
from scipy.spatial.distance import cdist

from widekern._types import Array
from widekern.kernels.rows import flat, in_bands
from widekern.models.gp.search.patterns import Neighbours, dependence, leading_output, without_trend

PARTS = 4
"""A sample is made of this many parts, each of which could stand for the whole."""
_NEIGHBOURHOODS = 2 * PARTS
_FEWEST_NEIGHBOURS = 5
_USUAL_SHARE, _LARGE_SHARE = 1 / 2, 7 / 8  # of the sample, that lies in neighbourhoods
_FEW_INPUTS = 3
_CLEAR = 6.0  # standard errors
_ROWS_TO_RESOLVE = 32  # random rows cannot be trusted to show a pattern that spans fewer of them than this
_MUCH_CLOSER = 0.5  # the ratio of squared differences between the targets of true neighbours and of random ones


def sample_rows(X: Array, targets: Array, count: int, random: np.random.RandomState) -> Array:
    """Choose `count` distinct rows: some at random, and the others in a few neighbourhoods.

    Random rows lie so far apart that anything finer than their spacing looks like noise. So half of the sample is the
    rows nearest to a few random ones, in the standardised inputs. If the targets do have a finer pattern, seven eighths
    are, since the likelihood of all the rows is then mostly a matter of near neighbours. Where that pattern runs along
    a single input, such as time, nearness is measured in that input. With many inputs and no such pattern, all the rows
    are random: neighbourhoods would then be hardly any denser, and a few of them would misrepresent the whole.
    """
    order = random.permutation(len(X))
    if count >= len(X) or count * _USUAL_SHARE < _NEIGHBOURHOODS * _FEWEST_NEIGHBOURS:
        return order[:count]
    values = leading_output(targets)
    sampler = _Sampler(X, order, count)
    columns = _finely_patterned(X, values, order[: count // 2])
    if not columns:
        if X[0].size > _FEW_INPUTS:
            return order[:count]
        rows = sampler.sample(_USUAL_SHARE, columns)
        near = np.setdiff1d(rows, order[: count // 2])
        if sampler.scatter(near, values) >= _MUCH_CLOSER * sampler.scatter(order[: count // 2], values):
            return rows
    return sampler.sample(_LARGE_SHARE, columns)


class _Sampler:
    """Draws samples of one size, in which the scattered rows are the first of a random order."""

    def __init__(self, X: Array, order: Array, count: int) -> None:
        self._X = X
        self._order = order
        self._count = count
        spreads = flat(X[order[: count // PARTS]]).std(axis=0, dtype=np.float64)
        self._weights = 1 / np.where(spreads > 0, spreads, np.inf)

    def scatter(self, rows: Array, values: Array) -> float:
        """Return half the mean squared difference between the values of nearest neighbours among these rows."""
        return Neighbours(flat(self._X[rows]) * self._weights).scatter(values[rows])

    def sample(self, share: float, columns: list[int]) -> Array:
        """Return a sample with this share in neighbourhoods, which lie along the given columns if there are any."""
        size = int(share * self._count) // _NEIGHBOURHOODS
        n_scattered = self._count - _NEIGHBOURHOODS * size
        others = self._order[n_scattered:]
        parts = []
        for index, scattered in enumerate(np.array_split(self._order[:n_scattered], _NEIGHBOURHOODS)):
            column = columns[index % len(columns)] if columns else None
            nearest = np.argpartition(self._distances(others[0], column)[others], size - 1)[:size]
            parts += [scattered, others[nearest]]
            others = np.delete(others, nearest)
        return np.concatenate(parts)

    def _distances(self, row: int, column: int | None) -> Array:
        """Return numbers that rise with each row's distance from one, along a column or else in all of them."""
        if column is not None:
            return np.abs(np.subtract(self._X[:, column], self._X[row, column], dtype=np.float64))
        centre, weights = self._X[row].reshape(1, -1), self._weights**2
        return np.concatenate([cdist(flat(band), centre, "sqeuclidean", w=weights) for band in in_bands(self._X)])[:, 0]


def _finely_patterned(X: Array, values: Array, scattered: Array) -> list[int]:
    """Find the inputs along which the values have a pattern too fine for the scattered rows, the clearest first."""
    if X.ndim > 2:
        return []
    window = _ROWS_TO_RESOLVE * len(X) // len(scattered)
    clearness = {}
    for column, x in enumerate(X.T):
        if 2 * len(np.unique(x[scattered])) > len(scattered):  # otherwise, the scattered rows show all that there is
            order = np.argsort(x)
            clearness[column] = dependence(x[order], without_trend(values[order], window)).standard_errors
    return [column for column in sorted(clearness, key=lambda column: -clearness[column]) if clearness[column] > _CLEAR]
