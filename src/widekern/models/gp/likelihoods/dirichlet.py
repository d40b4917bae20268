"""Class labels as Gaussian observations of log-rates (Milios et al. 2018), and the way back to probabilities."""

import math
from functools import cache

import numpy as np
from scipy import special
from scipy.optimize import minimize_scalar
from scipy.stats import qmc

from widekern._checks import check_positive
from widekern._types import Array
from widekern.gram import tiles
from widekern.models.gp.observations import Observations

_DRAWS = 512
_NUMBERS_AT_A_TIME = 2**20
_SHARPNESS_SPREAD = 0.7  # of the logarithm's prior, which keeps separable data from making it infinite


def log_rates(labels: Array, n_classes: int, pseudocount: float) -> Observations:
    """Match a log-normal to the gamma distribution of each class's rate, given each label."""
    check_positive("pseudocount", pseudocount)
    counts = pseudocount + (labels[:, None] == np.arange(n_classes))
    variances = np.log1p(1 / counts)
    return Observations(y=np.log(counts) - variances / 2, y_std=np.sqrt(variances))


@cache
def _normal_draws(classes: int) -> Array:
    """Return a row of draws for each class. Sums over classes then run along whole rows, which is much faster."""
    return special.ndtri(qmc.Sobol(classes, seed=0).random(_DRAWS).clip(1e-9, 1 - 1e-9)).T.copy()


def probabilities(means: Array, stds: Array) -> Array:
    """Return the mean of the softmax of independent Gaussians, by quasi-Monte Carlo with fixed draws."""
    draws, out = _normal_draws(means.shape[1]), np.empty_like(means)
    for rows in tiles.split_rows(len(means), draws.size, _NUMBERS_AT_A_TIME):
        out[rows] = special.softmax(means[rows, :, None] + stds[rows, :, None] * draws, axis=1).mean(axis=2)
    return out


def best_sharpness(means: Array, stds: Array, labels: Array) -> float:
    """Return the factor on these predicted log-rates that gives the labels the highest probability."""

    def cost(log_factor: float) -> float:
        factor = math.exp(log_factor)
        right = probabilities(factor * means, factor * stds)[np.arange(len(means)), labels]
        return float(-np.log(np.maximum(right, 1e-12)).sum() + (log_factor / _SHARPNESS_SPREAD) ** 2 / 2)

    return math.exp(minimize_scalar(cost, bounds=(-3, 3), method="bounded", options={"xatol": 0.02}).x)
