"""An infinite ensemble of infinitely wide networks, trained by gradient descent (Lee et al. 2019)."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike

from widekern._errors import InputError
from widekern._types import Array
from widekern.analysis.dynamics import TrainingDynamics
from widekern.analysis.kernel_pairs import of_kind
from widekern.kernels import NNGP, NTK, Network


def trained_ensemble(
    network: Network | NNGP | NTK,
    X: ArrayLike,
    y: ArrayLike,
    X_test: ArrayLike | None = None,
    t: ArrayLike = np.inf,
    ridge: float = 0.0,
) -> tuple[Array, Array]:
    """Return the mean and covariance of the outputs of infinitely wide networks that are trained from random starts.

    The loss is half the squared error, averaged over examples and summed over outputs. This is one call of
    `TrainingDynamics`, which also takes other kernels and losses, and can be asked many times.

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
    dynamics = TrainingDynamics(of_kind(network, "ntk"), ridge=ridge).fit(X, y)
    return dynamics.predict(X_test, t, return_cov=True)
