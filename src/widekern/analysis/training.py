"""An infinite ensemble of infinitely wide networks, trained by gradient descent (Lee et al. 2019)."""

import numpy as np
from numpy.typing import ArrayLike

from widekern._checks import check_positive, finite_array
from widekern._errors import InputError
from widekern._types import Array
from widekern.kernels import NNGP, NTK, Network
from widekern.kernels.base import as_rows


def _both_kernels(network: Network | NNGP | NTK, X: Array, Y: Array | None) -> tuple[Array, Array]:
    if isinstance(network, Network):
        return network.nngp_and_ntk(X, Y)
    if not isinstance(network, NNGP | NTK):
        raise InputError(f"training needs an architecture: kernels.Network, NNGP or NTK; got {network!r}")
    return NNGP(**network.get_params())(X, Y), NTK(**network.get_params())(X, Y)


def trained_ensemble(
    network: Network | NNGP | NTK,
    X: ArrayLike,
    y: ArrayLike,
    X_test: ArrayLike,
    t: ArrayLike = np.inf,
    ridge: float = 0.0,
) -> tuple[Array, Array]:
    """The mean and covariance of the outputs at X_test, over networks trained from random starts for a time t.

    The loss is half the squared error, averaged over examples and summed over outputs, and t is the learning rate
    times the number of steps. All outputs share the covariance. With several times, both results get a first axis.
    `ridge`, relative to the mean of the NTK's diagonal, is a penalty on the weights' distance from their start.
    """
    check_positive("ridge", ridge, zero=True)
    rows, test_rows = as_rows("X", X).astype(np.float64), as_rows("X_test", X_test).astype(np.float64)
    targets, times = finite_array("y", y), np.asarray(t, float)
    if targets.ndim not in (1, 2) or len(targets) != len(rows):
        raise InputError(f"y must have one row for each of the {len(rows)} rows of X, but its shape is {targets.shape}")
    if times.ndim > 1 or not times.size or not np.all(times >= 0):
        raise InputError(f"t must be a time of at least 0, or a list of them; got {t!r}")
    nngp, ntk = _both_kernels(network, rows, None)
    cross_nngp, cross_ntk = _both_kernels(network, test_rows, rows)
    test_nngp = _both_kernels(network, test_rows, None)[0]
    rates, modes = np.linalg.eigh(ntk)
    learnable = rates > len(rows) * np.finfo(float).eps * rates[-1]  # repeated inputs leave modes that nothing moves
    rates, modes = rates[learnable] + ridge * np.trace(ntk) / len(rows), modes[:, learnable]
    means, covariances = [], []
    for time in times.ravel():  # each network ends at f0(X_test) + gain (y - f0(X))
        gain = (cross_ntk @ modes * (-np.expm1(-rates * time / len(rows)) / rates)) @ modes.T
        half = test_nngp / 2 - gain @ cross_nngp.T + gain @ nngp @ gain.T / 2
        covariance = half + half.T
        np.fill_diagonal(covariance, np.maximum(np.diagonal(covariance), 0))
        means.append(gain @ targets)
        covariances.append(covariance)
    return (np.array(means), np.array(covariances)) if times.ndim else (means[0], covariances[0])
