"""An infinite ensemble of infinitely wide networks, trained by gradient descent (Lee et al. 2019)."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike

from widekern._checks import check_positive, finite_array
from widekern._errors import InputError
from widekern._types import Array
from widekern.kernels import NNGP, NTK, Network
from widekern.kernels.rows import as_rows


def trained_ensemble(
    network: Network | NNGP | NTK,
    X: ArrayLike,
    y: ArrayLike,
    X_test: ArrayLike | None = None,
    t: ArrayLike = np.inf,
    ridge: float = 0.0,
) -> tuple[Array, Array]:
    """Return the mean and covariance of the outputs of infinitely wide networks that are trained from random starts.

    The loss is half the squared error, averaged over examples and summed over outputs.

    Parameters
    ----------
    network : Network, NNGP or NTK
        The architecture. Both of its kernels are used, whichever of them this one is.
    X : array-like of shape (n, ...)
        The training examples.
    y : array-like of shape (n,) or (n, n_outputs)
        The training targets.
    X_test : array-like of shape (m, ...) or None, default=None
        The examples at which to give the outputs. None stands for the training examples.
    t : float or array-like, default=inf
        The learning rate times the number of steps. With several times, both results get a first axis for them.
    ridge : float, default=0.0
        A penalty on the weights' distance from their start, relative to the mean of the NTK's diagonal.

    Returns
    -------
    mean : ndarray of shape (m,) or (m, n_outputs)
        The mean output over the networks.
    covariance : ndarray of shape (m, m)
        The covariance over the networks, which all outputs share.
    """
    if not isinstance(network, Network | NNGP | NTK):
        raise InputError(f"training needs an architecture: kernels.Network, NNGP or NTK; got {network!r}")
    check_positive("ridge", ridge, zero=True)
    rows = as_rows("X", X).astype(np.float64)
    targets, times = finite_array("y", y), np.asarray(t, float)
    if targets.ndim not in (1, 2) or len(targets) != len(rows):
        raise InputError(f"y must have one row for each of the {len(rows)} rows of X, but its shape is {targets.shape}")
    if times.ndim > 1 or not times.size or not np.all(times >= 0):
        raise InputError(f"t must be a time of at least 0, or a list of them; got {t!r}")
    nngp, ntk = network.nngp_and_ntk(rows)
    if X_test is None:
        test_nngp, cross_nngp, cross_ntk = nngp, nngp, ntk
    else:
        test_rows = as_rows("X_test", X_test).astype(np.float64)
        if test_rows.shape[1:] != rows.shape[1:]:
            raise InputError(
                f"the examples in X have shape {rows.shape[1:]}, but those in X_test {test_rows.shape[1:]}"
            )
        cross_nngp, cross_ntk = network.nngp_and_ntk(test_rows, rows)
        test_nngp = network.nngp_and_ntk(test_rows)[0]

    rates, modes = np.linalg.eigh(ntk)
    learnable = rates > len(rows) * np.finfo(float).eps * rates[-1]  # repeated inputs leave modes that nothing moves
    rates = rates[learnable] + ridge * np.trace(ntk) / len(rows)
    modes = modes[:, learnable]
    means, covariances = [], []
    for time in times.ravel():  # each network ends at f0(X_test) + gain (y - f0(X))
        gain = (cross_ntk @ modes * (-np.expm1(-rates * time / len(rows)) / rates)) @ modes.T
        half = test_nngp / 2 - gain @ cross_nngp.T + gain @ nngp @ gain.T / 2
        covariance = half + half.T
        np.fill_diagonal(covariance, np.maximum(np.diagonal(covariance), 0))
        means.append(gain @ targets)
        covariances.append(covariance)
    return (np.array(means), np.array(covariances)) if times.ndim else (means[0], covariances[0])
