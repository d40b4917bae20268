"""A penalty that keeps one length scale for each input from overfitting a few rows."""

import numpy as np

from widekern._types import Array

_WIDTH = 0.5  # scales that differ from the common level by less than this, in the logarithm, are held close to it
_FULL_WEIGHT = 1.15
_ROWS_PER_SCALE = 10  # with this many rows for each scale, the penalty has half of its full weight
_ROUNDS = 50


def pooling_penalty(log_scales: Array, n_rows: int) -> tuple[float, Array]:
    """Return the penalty in nats and its gradient, given the logarithms of scales in units of their inputs' spreads.

    The penalty is a weight times the sum of log(1 + (distance from a common level / width)^2), at the level that makes
    it least. It pulls hard on scales near that level and hardly at all on distant ones. So inputs that the data cannot
    tell apart share a scale, and an input that matters more or less than the rest leaves them for a few nats. The
    weight fades as the rows outnumber the scales, since maximum likelihood then needs no help.
    """
    crowding = (_ROWS_PER_SCALE * (len(log_scales) - 1) / n_rows) ** 2
    weight = _FULL_WEIGHT * crowding / (1 + crowding)
    distances = (log_scales - _common_level(log_scales)) / _WIDTH
    return weight * float(np.log1p(distances**2).sum()), 2 * weight * distances / (1 + distances**2) / _WIDTH


def _common_level(log_scales: Array) -> float:
    """Find the level that minimises the penalty, by reweighted means that start from the middle scale."""
    level = float(np.sort(log_scales)[len(log_scales) // 2])
    for _ in range(_ROUNDS):
        weights = 1 / (_WIDTH**2 + (log_scales - level) ** 2)
        previous = level
        level = float(weights @ log_scales / weights.sum())
        if abs(level - previous) < 1e-6:
            break
    return level
