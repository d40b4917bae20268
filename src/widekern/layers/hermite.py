"""The dual of any function, as a series: sum_k c_k(a) c_k(b) r^k in its normalised Hermite coefficients."""

import warnings
from collections.abc import Callable
from functools import cache

import numpy as np

from widekern._errors import InputError
from widekern._types import Array

MOST_TERMS = 256
_NODES = 1024
_REACH = 10.0  # standard deviations
_NEGLIGIBLE = 1e-10
_POOR = 2e-3
_ROWS_AT_A_TIME = 64


@cache
def _rule() -> tuple[Array, Array, Array]:
    """Nodes and weights of the midpoint rule for a standard normal, and the weights times each polynomial.

    On a smooth function this rule converges geometrically, and unlike Gauss's it has no trouble with a kink.
    """
    nodes = (np.arange(_NODES) + 0.5 - _NODES / 2) * (2 * _REACH / _NODES)
    weights = np.exp(-(nodes**2) / 2)
    weights /= weights.sum()
    table = [weights, weights * nodes]
    for k in range(2, MOST_TERMS):
        table.append((nodes * table[-1] - np.sqrt(k - 1) * table[-2]) / np.sqrt(k))
    return nodes, weights, np.array(table).T


def applied(function: Callable[[Array], Array], z: Array) -> Array:
    """function(z), whether the function takes arrays or only numbers."""
    with np.errstate(all="ignore"):
        try:
            values = np.asarray(function(z), dtype=np.float64)
        except (TypeError, ValueError):
            values = np.vectorize(function, otypes=[np.float64])(z)
    if values.shape != z.shape or not np.isfinite(values).all():
        raise InputError(f"the activation {function!r} must give one finite number for each input")
    return values


def expected(function: Callable[[Array], Array], mean: Array, spread: Array) -> Array:
    """E function(mean + spread e), for a standard normal e."""
    nodes, weights, _ = _rule()
    flat_mean, flat_spread = (part.reshape(-1, 1) for part in np.broadcast_arrays(mean, spread))
    parts = [
        applied(function, flat_mean[start : start + 1024] + flat_spread[start : start + 1024] * nodes[192:-192])
        @ weights[192:-192]
        for start in range(0, len(flat_mean), 1024)
    ]
    return np.concatenate(parts).reshape(mean.shape)


def coefficients(function: Callable[[Array], Array], variance: Array) -> list[Array]:
    """c_0, c_1, ... at each variance, as far as they matter to the dual and its derivative.

    If the series has not converged by then, its last two terms carry all that is left of the function's even
    and odd parts. That keeps the kernel positive semi-definite and its diagonal exact.
    """
    nodes, weights, table = _rule()
    distinct, inverse = np.unique(variance, return_inverse=True)
    series, masses = np.empty((len(distinct), MOST_TERMS)), np.empty((len(distinct), 2))
    for start in range(0, len(distinct), _ROWS_AT_A_TIME):
        rows = slice(start, start + _ROWS_AT_A_TIME)
        values = applied(function, np.sqrt(distinct[rows, None]) * nodes)
        series[rows] = values @ table
        masses[rows] = np.column_stack([((values + sign * values[:, ::-1]) / 2) ** 2 @ weights for sign in (1, -1)])
    power = series**2 * np.arange(1, MOST_TERMS + 1)
    tails = np.cumsum(power[:, ::-1], axis=1)[:, ::-1]
    count = max(int(np.sum(np.any(tails > _NEGLIGIBLE * tails[:, :1], axis=0))), 1)
    if count > MOST_TERMS - 2:
        count = MOST_TERMS
        left = np.maximum(masses - (series[:, :-2] ** 2).reshape(len(series), -1, 2).sum(axis=1), 0)
        series[:, -2:] = np.sqrt(left)
        if np.any(left.sum(axis=1) > _POOR * masses.sum(axis=1)):
            warnings.warn(
                f"the activation {function!r} is too sharp, at these variances, for a series of {MOST_TERMS} terms: "
                f"the kernel between nearly parallel inputs may be off by more than {_POOR:.1%}",
                RuntimeWarning,
                stacklevel=2,
            )
    return [column[inverse].reshape(variance.shape) for column in series[:, :count].T]
