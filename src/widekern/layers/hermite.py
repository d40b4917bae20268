"""The dual of any function, as a series: sum_k c_k(a) c_k(b) r^k in its normalised Hermite coefficients."""

import math
import warnings
from collections.abc import Callable
from functools import cache, partial

import numpy as np

from widekern._errors import InputError
from widekern._types import Array
from widekern.compute import tape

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
    if not isinstance(z, np.ndarray | np.generic | tape.Traced):  # The units of a network in PyTorch stay tensors.
        return function(z)
    with np.errstate(all="ignore"):
        try:
            values = function(z)
            values = values if tape.any_traced(values) else np.asarray(values, dtype=np.float64)
        except tape.UntraceableError:
            raise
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
    distinct, inverse = np.unique(np.append(tape.plain(a), tape.plain(b)), return_inverse=True)
    first, second = inverse[: np.size(a)].reshape(np.shape(a)), inverse[np.size(a) :].reshape(np.shape(b))
    traced_terms, rates = _distinct_coefficients(function, distinct)
    terms, point, order = tape.plain(traced_terms), tape.plain(r), int(slope)

    def summed(left: Array, right: Array, order: int) -> Array:
        total = np.zeros(np.shape(point))
        for power in reversed(range(order, len(terms))):
            total *= point
            total += math.perm(power, order) * left[power][first] * right[power][second]
        return total

    def by_terms(by: Array) -> Array:
        totals = np.zeros(terms.shape)
        for power in range(order, len(terms)):
            for own, other in (first, second), (second, first):
                parts = math.perm(power, order) * by * terms[power][other]
                totals[power] += np.bincount(np.broadcast_to(own, parts.shape).ravel(), parts.ravel(), len(distinct))
            by = by * point
        return totals

    return tape.derived(
        summed(terms, terms, order),
        (a, lambda by: by * summed(rates, terms, order)),
        (b, lambda by: by * summed(terms, rates, order)),
        (r, lambda by: by * summed(terms, terms, order + 1)),
        (traced_terms, by_terms),
    )


def coefficients(function: Callable[[Array], Array], variance: Array) -> list[Array]:
    """Return the coefficients c_0, c_1, ... of the series, each in the shape of `variance`."""
    distinct, inverse = np.unique(tape.plain(variance), return_inverse=True)
    inverse = inverse.reshape(variance.shape)
    terms, rates = _distinct_coefficients(function, distinct)
    if not tape.any_traced(variance):
        return [term[inverse] for term in terms]
    change = variance - tape.plain(variance)  # This is zero, and carries the derivative by the variance.
    return list(terms[:, inverse] + rates[:, inverse] * change)


def _moments(function: Callable[[Array], Array], variances: Array) -> Array:
    """Return a row for each variance a: the coefficients, two masses, and the masses' derivatives by log a.

    The masses are the mean squares of the function's even and odd parts.
    """
    nodes, weights, table = _rule()
    values = applied(function, np.sqrt(variances[:, None]) * nodes)
    squares = [((values + sign * values[:, ::-1]) / 2) ** 2 for sign in (1, -1)]
    masses = [square @ rule for rule in (weights, weights * (nodes**2 - 1) / 2) for square in squares]
    return np.concatenate([values @ table, np.stack(masses, axis=1)], axis=1)


def _distinct_coefficients(function: Callable[[Array], Array], distinct: Array) -> tuple[Array, Array]:
    """Return the coefficients that matter to the dual or its derivative, and their own derivatives by the variance.

    Both have a row for each coefficient and a column for each variance. If the series has not converged by then, its
    last two terms carry all that is left of the function's even and odd parts. That keeps the kernel positive
    semi-definite and its diagonal exact.
    """
    bands = (distinct[start : start + _ROWS_AT_A_TIME] for start in range(0, len(distinct), _ROWS_AT_A_TIME))
    moments = np.concatenate([tape.recomputed(partial(_moments, function, band)) for band in bands])
    values = tape.plain(moments)
    power = values[:, :MOST_TERMS] ** 2 * np.arange(1, MOST_TERMS + 1)
    tails = np.cumsum(power[:, ::-1], axis=1)[:, ::-1]
    needed = max(int(np.sum(np.any(tails > _NEGLIGIBLE * tails[:, :1], axis=0))), 2)
    count = min(needed, MOST_TERMS - 2)
    terms, k = moments[:, :count], np.arange(count)
    # Integrating by parts gives the derivatives by log a, so the function itself needs none.
    rates = (k * values[:, :count] + np.sqrt((k + 1) * (k + 2)) * values[:, 2 : count + 2]) / 2
    if needed > count:
        masses = moments[:, -4:-2]
        left = np.maximum(masses - _by_parity(terms**2), 0)
        if np.any(left.sum(axis=1) > _POOR * masses.sum(axis=1)):
            warnings.warn(
                f"the activation {function!r} is too sharp, at these variances, for a series of {MOST_TERMS} terms: "
                f"the kernel between nearly parallel inputs may be off by more than {_POOR:.1%}",
                RuntimeWarning,
                stacklevel=2,
            )
        last = np.sqrt(left)
        last_rates = _divided(values[:, -2:] / 2 - _by_parity(values[:, :count] * rates), tape.plain(last))
        terms, rates = np.concatenate([terms, last], axis=1), np.hstack([rates, last_rates])
    return terms.T, _divided(rates.T, distinct)


def _by_parity(terms: Array) -> Array:
    """Sum each row's even terms, and its odd ones."""
    return terms.reshape(len(terms), -1, 2).sum(axis=1)


def _divided(numerator: Array, denominator: Array) -> Array:
    return numerator / np.where(denominator > 0, denominator, np.inf)
