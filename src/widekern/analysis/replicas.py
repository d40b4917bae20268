"""Error bars as NNPDF makes them: finite networks, each trained on a replica of the data."""

from __future__ import annotations

import warnings
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.exceptions import ConvergenceWarning
from sklearn.neural_network import MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import check_random_state

from widekern._checks import check_integer, check_positive, finite_array
from widekern._errors import InputError
from widekern._progress import track
from widekern._types import Array
from widekern.gram import threads
from widekern.kernels.rows import as_rows, flat


def replica_ensemble(
    X: ArrayLike,
    y: ArrayLike,
    y_std: ArrayLike,
    X_test: ArrayLike | None,
    width: int = 64,
    penalty: float = 0.01,
    depth: int = 1,
    activation: str = "tanh",
    n_replicas: int = 30,
    max_iter: int = 500,
    random_state: Any = 0,
) -> Array:
    """Fit scikit-learn's networks to replicas of the data, each with fresh noise, and return their predictions.

    Each network minimises chi-squared plus a penalty, on standardised inputs and targets, by L-BFGS.

    Parameters
    ----------
    X : array-like of shape (n, ...)
        The training examples.
    y : array-like of shape (n,)
        The measured values.
    y_std : float or array-like of shape (n,)
        Their errors, which are the size of the noise that each replica adds.
    X_test : array-like of shape (m, ...) or None
        The examples at which to predict. None stands for the training examples.
    width : int, default=64
        The number of units in each hidden layer.
    penalty : float, default=0.01
        The weight of the sum of the squared weights.
    depth : int, default=1
        The number of hidden layers.
    activation : {"tanh", "relu", "logistic"}, default="tanh"
        The function of each unit.
    n_replicas : int, default=30
        The number of networks.
    max_iter : int, default=500
        The most steps for each network.
    random_state : int, RandomState or None, default=0
        The source of the noise and of the starting weights.

    Returns
    -------
    ndarray of shape (n_replicas, m)
        Each network's predictions.
    """
    for name, value in {"width": width, "depth": depth, "n_replicas": n_replicas, "max_iter": max_iter}.items():
        check_integer(name, value, 1)
    check_positive("penalty", penalty, zero=True)
    rows = flat(as_rows("X", X))
    test_rows = rows if X_test is None else flat(as_rows("X_test", X_test))
    targets, errors = finite_array("y", y), finite_array("y_std", y_std)
    if targets.shape != (len(rows),) or errors.shape not in ((), targets.shape) or errors.min() <= 0:
        raise InputError("y must have one value for each row of X, and y_std one positive error, or one for each")
    random = check_random_state(random_state)
    centre, spread = targets.mean(), targets.std() or 1.0
    weights = np.broadcast_to(spread / errors, targets.shape) ** 2
    out = np.empty((n_replicas, len(test_rows)))
    with track("Training networks") as update, threads.alone(), warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # stopping at max_iter is part of the method
        for k in range(n_replicas):
            replica = (targets + errors * random.standard_normal(len(targets)) - centre) / spread
            network = MLPRegressor(
                hidden_layer_sizes=(width,) * depth,
                activation=activation,
                solver="lbfgs",
                alpha=penalty,
                max_iter=max_iter,
                tol=1e-7,
                random_state=random,
            )
            model = make_pipeline(StandardScaler(), network).fit(rows, replica, mlpregressor__sample_weight=weights)
            out[k] = centre + spread * model.predict(test_rows)
            update((k + 1) / n_replicas)
    return out
