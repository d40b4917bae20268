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
    """Return the nodes and weights of the midpoint rule for a standard normal, and the weights times each polynomial.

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
    """Return function(z), whether the function takes arrays or only numbers."""
    with np.errstate(all="ignore"):
        try:
            values = np.asarray(function(z), dtype=np.float64)
        except (TypeError, ValueError):
            values = np.vectorize(function, otypes=[np.float64])(z)
    if values.shape != z.shape or not np.isfinite(values).all():
        raise InputError(f"the activation {function!r} must give one finite number for each input")
    return values


def expected(function: Callable[[Array], Array], mean: Array, spread: Array) -> Array:
    """Return the mean of function(mean + spread e) over a standard normal e."""
    nodes, weights, _ = _rule()
    flat_mean, flat_spread = (part.reshape(-1, 1) for part in np.broadcast_arrays(mean, spread))
    parts = [
        applied(function, flat_mean[start : start + 1024] + flat_spread[start : start + 1024] * nodes[192:-192])
        @ weights[192:-192]
        for start in range(0, len(flat_mean), 1024)
    ]
    return np.concatenate(parts).reshape(mean.shape)


def series(function: Callable[[Array], Array], a: Array, b: Array, r: Array, *, slope: bool = False) -> Array:
    """Sum the series at the variances a and b and the correlation r, or with `slope` its derivative by r."""
    distinct, inverse = np.unique(np.append(a, b), return_inverse=True)
    first, second = inverse[: np.size(a)].reshape(np.shape(a)), inverse[np.size(a) :].reshape(np.shape(b))
    terms = _distinct_coefficients(function, distinct)
    total = np.zeros(np.shape(r))
    for power in reversed(range(int(slope), len(terms))):
        total *= r
        total += (power if slope else 1) * terms[power][first] * terms[power][second]
    return total


def coefficients(function: Callable[[Array], Array], variance: Array) -> list[Array]:
    """Return the coefficients c_0, c_1, ... of the series, each in the shape of `variance`."""
    distinct, inverse = np.unique(variance, return_inverse=True)
    return [term[inverse].reshape(variance.shape) for term in _distinct_coefficients(function, distinct)]


def _distinct_coefficients(function: Callable[[Array], Array], distinct: Array) -> Array:
    """Return a row for each coefficient that matters to the dual or its derivative, and a column for each variance.

    If the series has not converged by then, its last two terms carry all that is left of the function's even
    and odd parts. That keeps the kernel positive semi-definite and its diagonal exact.
    """
    nodes, weights, table = _rule()
    terms = np.empty((len(distinct), MOST_TERMS))
    masses = np.empty((len(distinct), 2))  # The mean squares of the function's even and odd parts.
    for start in range(0, len(distinct), _ROWS_AT_A_TIME):
        rows = slice(start, start + _ROWS_AT_A_TIME)
        values = applied(function, np.sqrt(distinct[rows, None]) * nodes)
        terms[rows] = values @ table
        masses[rows] = np.column_stack([((values + sign * values[:, ::-1]) / 2) ** 2 @ weights for sign in (1, -1)])
    power = terms**2 * np.arange(1, MOST_TERMS + 1)
    tails = np.cumsum(power[:, ::-1], axis=1)[:, ::-1]
    count = max(int(np.sum(np.any(tails > _NEGLIGIBLE * tails[:, :1], axis=0))), 1)
    if count > MOST_TERMS - 2:
        count = MOST_TERMS
        left = np.maximum(masses - (terms[:, :-2] ** 2).reshape(len(terms), -1, 2).sum(axis=1), 0)
        terms[:, -2:] = np.sqrt(left)
        if np.any(left.sum(axis=1) > _POOR * masses.sum(axis=1)):
            warnings.warn(
                f"the activation {function!r} is too sharp, at these variances, for a series of {MOST_TERMS} terms: "
                f"the kernel between nearly parallel inputs may be off by more than {_POOR:.1%}",
                RuntimeWarning,
                stacklevel=2,
            )
    return terms[:, :count].T
